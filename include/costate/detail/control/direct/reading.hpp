// Reads the polynomials, the costate and the times of a solution from the point at which the solver has ended.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/control/direct/transcript.hpp"

namespace costate::detail {

class TranscriptReader {
  using Ints = BlockProgram::Ints;

 public:
  TranscriptReader(Transcript& transcript, const InteriorPoint& solver) : transcript_(transcript), solver_(solver) {}

  Collocated run(Mesh mesh) && {
    result_.iterations = solver_.iterations();
    result_.value = solver_.value();
    result_.size_of_objective = program_.size_of_objective();
    result_.size_of_value = std::max(least_value_share * program_.size_of_objective(), std::abs(result_.value));
    result_.parameters = values(transcript_.p);
    result_.first_control = values(transcript_.first_control);
    result_.multipliers = multipliers({transcript_.last_rows.begin() + 1, transcript_.last_rows.end()});
    result_.phases = std::move(transcript_.phases);
    for (std::size_t k = 0; k < result_.phases.size(); ++k) {
      result_.phases[k].last_control = values(transcript_.last_controls[k]);
    }
    for (std::size_t k = 0; k < mesh.size(); ++k) {
      result_.pieces.push_back(read(mesh[k], transcript_.intervals[k]));
    }
    stretch(mesh);
    result_.mesh = std::move(mesh);
    return std::move(result_);
  }

 private:
  // The size of the cost is at least this share of the objective's size in the program, since the cost may be zero.
  static constexpr double least_value_share = 1e-3;

  // A junction that has used this share of its reach was held back.
  static constexpr double used_reach = 0.9;

  [[nodiscard]] VectorXd values(const Ints& places) const {
    VectorXd all(places.size());
    std::ranges::transform(places, all.data(), [&](int i) {
      const BlockProgram::Variable& variable = program_.variables()[i];
      return std::clamp(variable.value_at(solver_.point().z[i]), variable.lower, variable.upper);
    });
    return all;
  }

  [[nodiscard]] VectorXd multipliers(const Ints& rows) const {
    VectorXd all(rows.size());
    std::ranges::transform(rows, all.data(), [&](int row) {
      return solver_.point().multipliers[row] * program_.size_of_objective() / program_.rows()[row].size;
    });
    return all;
  }

  [[nodiscard]] Collocated::Piece read(const MeshInterval& interval, const Transcript::Interval& places) const {
    const RadauRule& rule = RadauRule::of(interval.order);
    const Index n = std::ssize(places.x[0]);
    const Index m = std::ssize(places.u[1]);
    Collocated::Piece piece{MatrixXd(n, interval.order + 1), MatrixXd::Zero(n, interval.order + 1),
                            MatrixXd(m, interval.order), MatrixXd::Zero(interval.held.size(), interval.order)};
    piece.x.col(0) = values(places.x[0]);
    for (Index j = 1; j <= interval.order; ++j) {
      piece.x.col(j) = values(places.x[j]);
      piece.u.col(j - 1) = values(places.u[j]);
      const VectorXd nu = multipliers({places.rows[j].begin(), places.rows[j].begin() + n});
      piece.w.col(j) = nu / rule.weight(j);
      piece.w.col(0) -= rule.state_at(rule.node(j)).second[0] * nu;
      for (Index limit = 0; limit < interval.held.size(); ++limit) {
        if (interval.held[limit] && limit < 2 * m) {
          piece.pulls(limit, j - 1) = (limit < m ? -1 : 1) * solver_.slope(places.u[j][limit % m]);
        } else if (interval.held[limit]) {
          const int row = places.rows[j][n + 1 + limit - 2 * m];
          piece.pulls(limit, j - 1) = -solver_.point().multipliers[row] * program_.rows()[row].slot.weight;
        }
      }
    }
    piece.pulls *= program_.size_of_objective() / result_.size_of_value;
    return piece;
  }

  // Moves the intervals of each arc with its ends. These may be out of order by rounding.
  void stretch(Mesh& mesh) const {
    VectorXd times = values(transcript_.times);
    for (Index arc = times.size() - 2; arc > 0; --arc) {
      const BlockProgram::Variable& variable = program_.variables()[transcript_.times[arc]];
      times[arc] = variable.lower < variable.upper ? std::min(times[arc], times[arc + 1]) : times[arc];
    }
    Index arc = 0;
    for (std::size_t first = 0; first < mesh.size(); ++arc) {
      const VectorXd shares = shares_of_arc(mesh, first);
      const BlockProgram::Variable& time = program_.variables()[transcript_.times[arc]];
      mesh[first].lags = mesh[first].seam == Seam::movable &&
                         std::abs(times[arc] - time.guess) > used_reach * (time.upper - time.guess);
      times[arc + 1] = std::max(times[arc + 1], times[arc]);
      for (Index k = 0; k + 1 < shares.size(); ++k, ++first) {
        mesh[first].from = std::lerp(times[arc], times[arc + 1], shares[k]);
        mesh[first].to = std::lerp(times[arc], times[arc + 1], shares[k + 1]);
      }
    }
  }

  Transcript& transcript_;
  BlockProgram& program_ = transcript_.program;
  const InteriorPoint& solver_;
  Collocated result_;
};

}  // namespace costate::detail
