// Pontryagin's principle asks for the control that minimises H over the whole admissible set. A control can be
// stationary, and even a local minimum, while a distant one is better. This file looks for those on each cell of a
// span. The fall of H towards a control v is
//
//   (H(u) - H(v)) / max(size of H, |L(v) - L(u)| + |w|' |f(v) - f(u)|),
//
// with the largest |w| over the span, so that the errors of the costate do not grow with the distance of v. The change
// to v is a leap if H falls by far more than its slope at u explains. That never happens where H is convex, so the
// errors of a mesh are not mistaken for leaps.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/principle/control_search.hpp"

namespace costate::detail {

// A stretch of time on which the control is taken as constant.
struct ControlCell {
  double from;
  double to;
  std::vector<Hamiltonian::Point> points;  // over which H is averaged; all have the same control
  VectorXd slope;                          // H_u, without the part that bounds and constraints hold back
  MatrixXd walls{};                        // the gradients of the active constraints on the state alone
};

// The sizes of the control, the costate and H over the whole span.
struct HamiltonianSizes {
  VectorXd u;
  VectorXd w;
  double h;
};

class Leaps {
 public:
  // The best control that was found for a cell.
  struct Found {
    double from;
    double to;
    VectorXd present;
    VectorXd best;
    double fall = 0;
    bool is_leap = false;
  };

  Leaps() = default;

  Leaps(Hamiltonian& hamiltonian, const std::vector<ControlCell>& cells, const HamiltonianSizes& sizes) {
    ControlSearch search(hamiltonian.bounds(), sizes.u);
    std::vector<MeanH> means;
    std::vector<ControlSearch::Choice> choices;
    for (const ControlCell& cell : cells) {
      MeanH& mean = means.emplace_back(hamiltonian, cell);
      choices.push_back(search.least(std::ref(mean), {cell.points[0].u, mean.present()}));
      found_.push_back(mean.judge(choices.back(), sizes));
    }
    // A valley that was found on one cell is tried on its neighbours, first forwards and then backwards in time.
    const auto pass_on = [&](std::size_t from, std::size_t to) {
      if (found_[from].is_leap) {
        search.follow(std::ref(means[to]), {found_[to].present, means[to].present()}, found_[from].best, choices[to]);
        found_[to] = means[to].judge(choices[to], sizes);
      }
    };
    for (std::size_t k = 1; k < cells.size(); ++k) {
      pass_on(k - 1, k);
    }
    for (std::size_t k = cells.size(); k-- > 1;) {
      pass_on(k, k - 1);
    }
  }

  // Adds the cells of the next phase.
  void append(const Leaps& later) { found_.insert(found_.end(), later.found_.begin(), later.found_.end()); }

  [[nodiscard]] const std::vector<Found>& cells() const { return found_; }

  // The root mean square over time of the falls that are leaps.
  [[nodiscard]] double size() const {
    double squares = 0;
    for (const Found& cell : found_) {
      squares += cell.is_leap ? (cell.to - cell.from) * cell.fall * cell.fall : 0;
    }
    return found_.empty() ? 0 : std::sqrt(squares / (found_.back().to - found_[0].from));
  }

  // The indices of the cells that leap, the greatest fall first. H predicts the change of the cost only for a short
  // time, so if all these leaps together overshoot, the first few may not.
  [[nodiscard]] std::vector<std::size_t> ranked() const {
    std::vector<std::size_t> indices;
    for (std::size_t k = 0; k < found_.size(); ++k) {
      if (found_[k].is_leap) {
        indices.push_back(k);
      }
    }
    // Falls that are equal but for their errors stay in the order of time, so that the first few make one arc.
    std::ranges::sort(indices, {}, [&](std::size_t k) { return std::pair(-std::round(found_[k].fall / tie), k); });
    return indices;
  }

 private:
  // Falls are rounded to multiples of this before they are ranked.
  static constexpr double tie = 1e-3;
  // A smaller fall is rounding, or the error of a control that has half the digits of its cost.
  static constexpr double least_fall = 1e-6;
  // In a leap, H falls this many times as far as its slope explains.
  static constexpr double beyond_slope = 2;

  // H on one cell as a function of the control.
  class MeanH {
   public:
    MeanH(Hamiltonian& hamiltonian, const ControlCell& cell) : hamiltonian_(&hamiltonian), cell_(&cell) {
      for (const Hamiltonian::Point& at : cell.points) {
        present_.push_back(hamiltonian.without_derivatives(at, at.u));
      }
    }

    [[nodiscard]] double present() const {
      double sum = 0;
      for (const VectorXd& values : present_) {
        sum += values[0];
      }
      return sum / count();
    }

    // A control is admissible if it breaks no path constraint further, and pushes the state into no wall harder.
    double operator()(const VectorXd& u) const {
      const Index n = cell_->points[0].x.size();
      double sum = 0;
      for (std::size_t k = 0; k < present_.size(); ++k) {
        const VectorXd& values = hamiltonian_->without_derivatives(cell_->points[k], u);
        bool admissible = values.allFinite();
        for (Index i = 2 + n; i < values.size(); ++i) {
          admissible = admissible && (hamiltonian_->problem().is_path_equality[i - 2 - n]
                                          ? std::abs(values[i]) <= std::abs(present_[k][i])
                                          : values[i] <= std::max(present_[k][i], 0.0));
        }
        for (Index i = 0; i < cell_->walls.rows(); ++i) {
          admissible = admissible && cell_->walls.row(i).dot((values - present_[k]).segment(2, n)) <= 0;
        }
        sum += admissible ? values[0] : infinity;
      }
      return sum / count();
    }

    [[nodiscard]] Found judge(const ControlSearch::Choice& choice, const HamiltonianSizes& sizes) const {
      Found found{cell_->from, cell_->to, cell_->points[0].u, choice.u};
      if (const double fall = present() - choice.cost; fall > 0) {
        double magnitude = 0;
        for (std::size_t k = 0; k < present_.size(); ++k) {
          const VectorXd change =
              (hamiltonian_->without_derivatives(cell_->points[k], choice.u) - present_[k]).cwiseAbs();
          magnitude += (change[1] + sizes.w.dot(change.segment(2, sizes.w.size()))) / count();
        }
        found.fall = fall / std::max(sizes.h, magnitude);
        found.is_leap = found.fall > least_fall &&
                        fall > beyond_slope * cell_->slope.cwiseProduct(choice.u - found.present).cwiseAbs().sum();
      }
      return found;
    }

   private:
    [[nodiscard]] double count() const { return static_cast<double>(present_.size()); }

    Hamiltonian* hamiltonian_;
    const ControlCell* cell_;
    std::vector<VectorXd> present_;  // H, L, f and c at each point
  };

  std::vector<Found> found_;
};

}  // namespace costate::detail
