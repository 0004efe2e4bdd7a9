// The observations that a reverse pass has yet to meet, and the jump of the costate at each.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/sensitivity/cost_derivatives.hpp"
#include "costate/detail/sensitivity/trust/inspector.hpp"

namespace costate::detail {

// A loss that is computed elsewhere, given as its derivative with respect to the state at some times.
struct ExternalLoss {
  Timetable timetable;
  DataTable cotangents;
};

template <Precision Scalar>
ExternalLoss external_loss(const ForwardSolution<Scalar>& solution, const Values& times, DataTable cotangents) {
  const std::size_t states = solution.model().definition().states;
  if (std::cmp_not_equal(cotangents.rows(), times.size()) || std::cmp_not_equal(cotangents.cols(), states)) {
    misuse("the cotangents are ", cotangents.rows(), " x ", cotangents.cols(), ", expected ", times.size(), " x ",
           states, ": a row for each time");
  }
  if (!cotangents.allFinite()) {
    misuse("the cotangents hold NaN or infinity, expected finite numbers");
  }
  require_finite(times, "times");
  ExternalLoss loss{{}, std::move(cotangents)};
  loss.timetable.add(times, 0);
  loss.timetable.fit_to<Scalar>(solution.span());
  return loss;
}

template <Precision Scalar>
class ObservationJumps {
 public:
  ObservationJumps(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions,
                   CostateWatch<Scalar>& watch)
      : solution_(solution), costs_(solution, functions), watch_(watch) {}

  // For `loss`, or for the problem's own costs if that is null.
  void choose(const ExternalLoss* loss) { loss_ = loss; }
  [[nodiscard]] bool are_of_costs() const { return loss_ == nullptr; }
  [[nodiscard]] std::span<const Sample> samples() const {
    return loss_ != nullptr ? loss_->timetable.samples() : solution_.costs().samples();
  }

  // Starts a pass.
  void start() { pending_ = samples(); }

  // The latest of those that are left, or null if it belongs to an earlier arc.
  [[nodiscard]] const Sample* next_in(std::size_t arc) const {
    const bool is_in = !pending_.empty() && (arc == 0 || !solution_.is_seen_by(arc - 1, pending_.back().time));
    return is_in ? &pending_.back() : nullptr;
  }
  void drop_next() { pending_ = pending_.first(pending_.size() - 1); }

  // Removes those of this arc that lie after the time t, and returns them.
  std::span<const Sample> take_after(std::size_t arc, double t) {
    const double horizon = arc == 0 ? t : solution_.span().later(t, solution_.arcs()[arc - 1].horizon);
    std::size_t rest = pending_.size();
    while (rest > 0 && solution_.span().before(horizon, pending_[rest - 1].time)) {
      --rest;
    }
    return std::exchange(pending_, pending_.first(rest)).subspan(rest);
  }

  // Adds to the gradient, and returns the jump of the costate, which lasts until the next call. `t` is the time of the
  // sample, moved into its arc.
  const Scalar* differentiate(const Sample& sample, std::size_t arc, double t, const Scalar* x,
                              Adjoint<Scalar>& adjoint, Scalar stands_for = 1) {
    jump_.assign(adjoint.costate.size(), 0);
    if (loss_ == nullptr) {
      jump_.swap(adjoint.costate);
      costs_.add_observation(sample, x, adjoint);
      jump_.swap(adjoint.costate);
    } else {
      for (Eigen::Index i = 0; i < loss_->cotangents.cols(); ++i) {
        jump_.data()[i] = static_cast<Scalar>(loss_->cotangents(sample.row, i));
      }
    }
    watch_.add_cost(arc, t, jump_.data(), stands_for);
    return jump_.data();
  }

  void expect_alike(bool are_alike) { stride_ = are_alike ? sampling_in_lanes : 1; }

  // Adds to the gradient and to the costate, and drops the sample. Of like observations only every few are measured.
  void add_next_of_group(const Sample& sample, std::size_t arc, double t, const Scalar* x, Adjoint<Scalar>& adjoint) {
    if (stride_ == 1 || (samples().size() - pending_.size()) % sampling_in_lanes == 0) {
      const auto stands_for = static_cast<Scalar>(std::min(pending_.size(), stride_));
      const Scalar* const jump = differentiate(sample, arc, t, x, adjoint, stands_for);
      add_scaled(adjoint.costate.data(), 1, jump, adjoint.costate.size());
    } else {
      costs_.add_observation(sample, x, adjoint);
    }
    drop_next();
  }

 private:
  ForwardSolution<Scalar>& solution_;
  CostDerivatives<Scalar> costs_;
  CostateWatch<Scalar>& watch_;
  const ExternalLoss* loss_ = nullptr;
  std::span<const Sample> pending_;
  std::size_t stride_ = 1;  // between the observations that are measured
  Buffer<Scalar> jump_;
};

}  // namespace costate::detail
