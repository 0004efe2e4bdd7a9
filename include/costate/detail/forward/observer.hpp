// Adds up the observation costs from each window of the solution in turn.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "costate/detail/forward/parts.hpp"

namespace costate::detail {

template <Precision Scalar>
class Observer {
 public:
  explicit Observer(Parts<Scalar>& parts) : parts_(parts), x_(padded(parts.model.states())) {}

  void start() {
    pending_ = parts_.costs.timetable().samples();
    arc_ = 0;
    sum_ = 0;
  }

  // Unless the solution is `finished`, its last arc is still open and has reached `time`.
  void read_window(bool finished, double time) {
    const History<Scalar>& history = parts_.history;
    const std::size_t open_arc = history.arcs().size() - (finished ? 0 : 1);
    for (std::size_t place = 0; !pending_.empty(); pending_ = pending_.subspan(1)) {
      const Sample& sample = pending_[0];
      while (arc_ < open_arc && !history.is_seen_by(arc_, sample.time)) {
        ++arc_;
      }
      if (arc_ == open_arc && (finished || !history.span().before(sample.time, time))) {
        return;
      }
      const auto& arc = history.arcs()[arc_];
      const double t =
          arc_ == open_arc ? history.span().later(sample.time, arc.extent.start) : arc.extent.clamp(sample.time);
      const std::size_t first = history.place(arc.first_piece);
      place = history.window().walk(t, std::max(place, first), first, history.place(arc.last_piece));
      history.window().evaluate(place, t, x_.data());
      sum_ += parts_.costs.value(sample, x_.data());
    }
  }

  // After the last window.
  [[nodiscard]] double sum() const {
    if (!pending_.empty()) {
      parts_.history.require_seen(pending_[0].time);
    }
    return sum_;
  }

 private:
  Parts<Scalar>& parts_;
  std::span<const Sample> pending_;
  std::size_t arc_ = 0;
  double sum_ = 0;
  Buffer<Scalar> x_;
};

}  // namespace costate::detail
