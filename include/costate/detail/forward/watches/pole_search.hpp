// Finds the times at which a suspect of derive/poles.hpp has no bound. Stretches of time are halved until bounds clear
// them, so a model without such a time pays for one stretch in each arc.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/base/span.hpp"
#include "costate/detail/derive/poles.hpp"
#include "costate/detail/forward/watches/stretch.hpp"

namespace costate::detail {

// The rounding of the time t inside a model. Near zero it is that of the shortest step.
template <Precision Scalar>
double tick_at(const Span& span, double t) {
  return epsilon<Scalar> * std::max(std::abs(t), epsilon<double> * span.length());
}

// A time this close to t counts as t. An arc that ends at a pole misses it by several roundings.
template <Precision Scalar>
double nearness_at(const Span& span, double t) {
  constexpr double ticks = 64;
  return ticks * tick_at<Scalar>(span, t);
}

template <Precision Scalar>
class PoleSearch final : private Motion {
 public:
  // Begins a search of the span from the time t on. `poles` must outlive it.
  void start(Poles& poles, const Span& span, double t) {
    poles_ = &poles;
    span_ = span;
    cleared_ = ahead(t, -nearness_at<Scalar>(span, t));
    width_ = 2 * span.length();
    gap_ = 0;
  }

  // Whether the search has passed the time t, and all that is near it.
  [[nodiscard]] bool has_passed(double t) const { return !span_.before(cleared_, just_after(t)); }

  // Returns the next such time, if there is one before the search has passed `until`. The clocks run on from the time,
  // the state and the rate of `anchor`.
  std::optional<double> next(const Inputs<Scalar>& anchor, double until, Lane lane = {}) {
    anchor_ = anchor;
    lane_ = lane;
    for (int stretches = 0; !has_passed(until); ++stretches) {
      stretch_ = {cleared_, span_.earlier(ahead(cleared_, width_), just_after(span_.end))};
      if (stretches == most_stretches) {
        cleared_ = just_after(until);
      } else if (!poles_->may_lie_in(*this)) {
        cleared_ = stretch_.end;
        gap_ = width_ > gap_ ? 0 : gap_;
        width_ *= 2;
      } else if (stretch_.length() > narrowest_ticks * tick_at<Scalar>(span_, cleared_)) {
        width_ = stretch_.length() / 2;
      } else {
        // Rounding can make a divisor zero over a whole range, which growing gaps soon leave.
        const double found = stretch_.node(1, 2);
        gap_ = std::max(2 * gap_, nearness_at<Scalar>(span_, found));
        cleared_ = ahead(found, gap_);
        return found;
      }
    }
    return std::nullopt;
  }

 private:
  // Half of a stretch that is longer than this still has two different ends.
  static constexpr double narrowest_ticks = 3;
  // Narrowing the span to one tick takes a tenth of this. Bounds that never get sharp must not stall the solve.
  static constexpr int most_stretches = 2000;

  [[nodiscard]] double ahead(double t, double distance) const {
    return span_.before(0, 1) ? t + distance : t - distance;
  }
  [[nodiscard]] double just_after(double t) const { return ahead(t, nearness_at<Scalar>(span_, t)); }

  [[nodiscard]] Enclosure of(Slot slot, std::size_t index, Sampling /*sampling*/) const override {
    const std::size_t entry = lane_.place(slot, index);
    if (slot != Slot::time && slot != Slot::state) {
      return Enclosure::fixed(anchor_.value(slot, entry));
    }
    const auto at = [&](double t) {
      return slot == Slot::time ? t : anchor_.state[entry] + anchor_.rate[entry] * (t - anchor_.time);
    };
    return Enclosure::line(at(stretch_.start), at(stretch_.end));
  }

  Poles* poles_ = nullptr;
  Span span_;
  Inputs<Scalar> anchor_;
  Lane lane_;
  Span stretch_;        // It is the one that is being bounded.
  double cleared_ = 0;  // The search has come this far.
  double width_ = 0;    // The next stretch has this length.
  double gap_ = 0;      // So much was left out after the latest find.
};

}  // namespace costate::detail
