// Checks the conditions where one phase ends and the next begins. With the terminal cost Phi and multipliers nu of the
// active constraints e there, G = Phi + nu' e must satisfy
//
//   w = G_x,    w_next = -G_next,    0 = G_u,    and for a free time  H - H_next + G_t = 0
//
// (Bryson and Ho, Applied Optimal Control, section 3.7). The last phase is followed by the start, where H_next is 0 and
// only the free states have a condition. The multipliers are fitted by least squares, together with those of the path
// constraints and the limits that are active on either side.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "costate/detail/control/principle/sampled_candidate.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate::detail {

struct JunctionErrors {
  double feasibility;
  double transversality;
};

class Transversality {
  using Sample = SampledCandidate::Sample;

 public:
  // For the end of phase k.
  Transversality(Phases phases, const SampledCandidate& samples, const Candidate& candidate, std::size_t k)
      : phases_(phases),
        phase_(k),
        samples_(samples),
        candidate_(candidate),
        problem_(phases[k]->problem()),
        is_last_(k + 1 == phases.size()),
        span_(span_of(candidate, phases[0]->problem().start, k)),
        next_span_(span_of(candidate, phases[0]->problem().start, (k + 1) % phases.size())),
        end_(samples.cells_of(phases[k]).back().back()),
        next_(samples.cells_of(phases[(k + 1) % phases.size()])[0][0]) {}

  [[nodiscard]] JunctionErrors errors() && {
    const double length = samples_.length();
    const double t = span_.to;
    const MatrixXd junction = junction_of(phases_, candidate_, phase_);
    const VectorXd sizes = stack(scales_.x, length, scales_.u, scales_.x, scales_.u);
    const MatrixXd slopes = junction.rightCols(sizes.size()) * sizes.asDiagonal();
    double feasibility = std::max({problem_.earliest_end - t, t - problem_.latest_end, 0.0}) / length;
    for (Index k = 0; k < problem_.terminal_count(); ++k) {
      const double excess = junction(k + 1, 0) / std::max(slopes.row(k + 1).lpNorm<1>(), least_divisor);
      const bool equality = problem_.is_equality[k];
      feasibility = std::isnan(excess) ? infinity : std::max(feasibility, equality ? std::abs(excess) : excess);
      if (equality || excess >= -SampledCandidate::nearness) {
        add_normal(slopes.row(k + 1), equality);
      }
    }
    add_limits_of_time();
    add_paths(end_, 0, n_ + 1);
    add_paths(next_, n_ + 1 + m_, 2 * n_ + 1 + m_);
    const VectorXd none = VectorXd::Zero(m_);
    const VectorXd mismatch =
        stack(end_.at.w, (is_last_ ? 0 : next_.values.h) - end_.values.h, none, -next_.at.w, none).cwiseProduct(sizes) -
        slopes.row(0).transpose();
    return {feasibility, unexplained(mismatch) / scales_.cost};
  }

 private:
  // A time counts as at its limit, or at the other end of its phase, within this share of the span.
  static constexpr double same_time = 1e-6;

  [[nodiscard]] Index columns() const { return 2 * (n_ + m_) + 1; }

  void add_normal(const VectorXd& normal, bool can_pull) {
    normals_.push_back(normal);
    can_pull_.push_back(can_pull);
  }

  void add_limits_of_time() {
    const double margin = same_time * samples_.length();
    if (span_.to >= problem_.latest_end - margin) {
      add_normal(VectorXd::Unit(columns(), n_), false);
    }
    if (span_.to <= problem_.earliest_end + margin) {
      add_normal(-VectorXd::Unit(columns(), n_), false);
    }
    // The control of a phase that has vanished is arbitrary, and so is its H.
    if (span_.length() <= margin || (!is_last_ && next_span_.length() <= margin)) {
      add_normal(VectorXd::Unit(columns(), n_), true);
    }
  }

  // The state and the control of this side have their columns from these places on.
  void add_paths(const Sample& side, Index first_state, Index first_control) {
    for (const Index k : SampledCandidate::active_in(std::span(&side, 1))) {
      VectorXd normal = VectorXd::Zero(columns());
      normal.segment(first_state, n_) = side.values.c_x.row(k).transpose().cwiseProduct(scales_.x);
      normal.segment(first_control, m_) = side.values.c_u.row(k).transpose().cwiseProduct(scales_.u);
      add_normal(normal, side.phase->problem().is_path_equality[k]);
    }
    const MatrixXd bounds = samples_.bound_normals(side);
    for (Index k = 0; k < bounds.rows(); ++k) {
      if (!bounds.row(k).isZero(0)) {
        add_normal(bounds.row(k).sum() * VectorXd::Unit(columns(), first_control + k % m_), false);
      }
    }
  }

  [[nodiscard]] double unexplained(const VectorXd& mismatch) const {
    // What is given has no condition.
    Eigen::ArrayX<bool> is_free = Eigen::ArrayX<bool>::Constant(columns(), true);
    is_free[n_] = problem_.has_free_end();
    for (Index i = 0; i < n_ && is_last_; ++i) {
      is_free[n_ + 1 + m_ + i] = next_.phase->problem().starts_freely(i);
    }
    MatrixXd normals(std::ssize(normals_), columns());
    for (Index k = 0; k < normals.rows(); ++k) {
      normals.row(k) = is_free.select(normals_[k], 0);
    }
    const VectorXd target = is_free.select(mismatch, 0);
    const VectorXd rest = target - normals.transpose() * pushes_for(target, normals, can_pull_);
    return rest.allFinite() ? rest.cwiseAbs().maxCoeff() : infinity;
  }

  Phases phases_;
  std::size_t phase_;
  const SampledCandidate& samples_;
  const SampledCandidate::Scales& scales_ = samples_.scales();
  const Candidate& candidate_;
  const ControlModel& problem_;
  Index n_ = problem_.n;
  Index m_ = problem_.controls;
  bool is_last_;
  TimeSpan span_;
  TimeSpan next_span_;
  const Sample& end_;
  const Sample& next_;
  std::vector<VectorXd> normals_;
  std::vector<bool> can_pull_;
};

}  // namespace costate::detail
