// Adds up the observation costs from each window of the solution in turn.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "costate/detail/forward/forward_solution.hpp"

namespace costate::detail {

template <Precision Scalar>
class Observer {
 public:
  explicit Observer(ForwardSolution<Scalar>& solution) : solution_(solution), x_(padded(solution.model().states())) {}

  void start() {
    pending_ = solution_.costs().samples();
    arc_ = 0;
    sum_ = 0;
  }

  // Unless the solution is `finished`, its last arc is still open and has reached `time`.
  void read_window(bool finished, double time) {
    const std::size_t open_arc = solution_.arcs().size() - (finished ? 0 : 1);
    for (std::size_t place = 0; !pending_.empty(); pending_ = pending_.subspan(1)) {
      const Sample& sample = pending_[0];
      while (arc_ < open_arc && !solution_.is_seen_by(arc_, sample.time)) {
        ++arc_;
      }
      if (arc_ == open_arc && (finished || !solution_.span().before(sample.time, time))) {
        return;
      }
      const auto& arc = solution_.arcs()[arc_];
      const double t =
          arc_ == open_arc ? solution_.span().later(sample.time, arc.extent.start) : arc.extent.clamp(sample.time);
      const std::size_t first = solution_.place(arc.first_piece);
      place = solution_.window().walk(t, std::max(place, first), first, solution_.place(arc.last_piece));
      solution_.window().evaluate(place, t, x_.data());
      sum_ += solution_.costs().value(sample, solution_.fixed_inputs(), x_.data());
    }
  }

  // After the last window.
  [[nodiscard]] double sum() const {
    if (!pending_.empty()) {
      solution_.require_seen(pending_[0].time);
    }
    return sum_;
  }

 private:
  ForwardSolution<Scalar>& solution_;
  std::span<const Sample> pending_;
  std::size_t arc_ = 0;
  double sum_ = 0;
  Buffer<Scalar> x_;
};

}  // namespace costate::detail
