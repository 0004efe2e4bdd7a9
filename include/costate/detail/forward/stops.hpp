// The times at which the steps of a forward pass must end: given ones, and the nodes of fixed steps.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/forward/forward_solution.hpp"

namespace costate::detail {

template <Precision Scalar>
class Stops {
 public:
  explicit Stops(const ForwardSolution<Scalar>& solution) : solution_(solution) {}

  // For the discrete adjoint or fixed steps, each observation is a stop too.
  void plan(std::span<const double> given) {
    times_.assign(given.data(), given.data() + given.size());
    if (solution_.settings().steps_to_observations()) {
      for (const Sample& sample : solution_.costs().samples()) {
        times_.push_back(sample.time);
      }
    }
    std::sort(times_.begin(), times_.end(), [&](double a, double b) { return solution_.span().before(a, b); });
  }

  [[nodiscard]] bool are_given() const { return !times_.empty(); }

  void start() {
    next_ = 0;
    next_node_ = 1;
  }

  void save_or_restore(Snapshot& snapshot) { snapshot(next_, next_node_); }

  // The first one after t, or else the end of the span. The calls come in the order of time.
  double after(double t) {
    const Span& span = solution_.span();
    const Settings<Scalar>& settings = solution_.settings();
    while (next_ < times_.size() && !span.before(t, times_[next_])) {
      ++next_;
    }
    const double stop = next_ == times_.size() ? span.end : times_[next_];
    if (settings.adaptive) {
      return stop;
    }
    // A group saves the step between a node and a stop that differ only by rounding. Its nodes never move with p.
    const double rounding = 4 * epsilon<double> * (std::abs(span.start) + std::abs(span.end));
    const double slack = solution_.model().lanes().is_group() ? std::copysign(rounding, span.end - span.start) : 0;
    while (next_node_ < static_cast<double>(settings.steps) &&
           !span.before(t + slack, settings.fixed_step_time(span, next_node_))) {
      ++next_node_;
    }
    const double node = settings.fixed_step_time(span, next_node_);
    return span.before(node + slack, stop) ? node : stop;
  }

 private:
  const ForwardSolution<Scalar>& solution_;
  Buffer<double> times_;
  std::size_t next_ = 0;
  double next_node_ = 1;
};

}  // namespace costate::detail
