// What a switch adds to the gradient. If its time moves by d(tau), F moves by (H_before - H_after) d(tau), with
// H = w' xdot + f taken with the costate after the switch (Galan, Feehery and Barton, Applied Numerical Mathematics 31,
// 1999).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/forward/parts.hpp"
#include "costate/detail/sensitivity/crossing_time.hpp"

namespace costate::detail {

// Each call is for the switch at the start of `arc`.
template <Precision Scalar>
class SwitchJump {
 public:
  explicit SwitchJump(Parts<Scalar>& parts) : parts_(parts), n_(parts.model.states()), time_(parts) {}

  // Takes `bars` from the start of `arc` to the end of the arc before.
  void pull_back(std::size_t arc, Scalar weight, Cotangents<Scalar>& bars) {
    const auto change =
        static_cast<Scalar>(measure(arc) ? parts_.flow.hamiltonian(jump_.data(), bars.state.data(), weight) : 0);
    if (change != 0) {
      differentiate_time(arc);
      add_scaled(bars.state.data(), change, delay_.state.data(), n_);
      add_scaled(bars.parameters.data(), change, delay_.parameters.data(), bars.parameters.size());
    }
  }

  // Whether the switch moves with p, and is of a kind at which the slope can jump.
  [[nodiscard]] bool moves(std::size_t arc) const {
    bool any = false;
    for (const std::size_t k : parts_.history.flipped(arc)) {
      const Switch& flipped = parts_.history.mode(arc - 1).path->switches()[k];
      any = any || (flipped.moves_with_p() && flipped.may_jump);
    }
    return any;
  }

  // Whether it moves and the slope does jump, by more than rounding.
  bool measure(std::size_t arc) {
    if (parts_.history.extent(arc).start == parts_.moving_jump) {
      fail(ErrorKind::not_differentiable, "a Function or a Signal jumps at t = ", parts_.moving_jump,
           ", and that time depends on p, which its derivative cannot express; write the jump as a comparison or as a "
           "Table");
    }
    if (!moves(arc) || is_continuous(arc)) {
      return false;
    }
    const std::size_t width = parts_.flow.shape().width();
    const Scalar* const after = parts_.first_slope(arc);
    jump_.assign(after, after + width);
    const Scalar* const before = parts_.last_slope(arc - 1, true);
    for (std::size_t i = 0; i < width; ++i) {
      jump_[i] = agree(before[i], jump_[i]) ? 0 : before[i] - jump_[i];
    }
    return std::any_of(jump_.begin(), jump_.end(), [](Scalar change) { return change != 0; });
  }

  // After measure(): the slope before less the slope after.
  [[nodiscard]] const Scalar* change_of_slope() const { return jump_.data(); }

  // After measure(): finds d(tau)/d(x, p), which delay() then gives.
  void differentiate_time(std::size_t arc) {
    const Path<Scalar>& path = *parts_.flow.mode().path;
    std::size_t first = path.switches().size();
    for (const std::size_t k : parts_.history.flipped(arc)) {
      if (!path.switches()[k].may_jump) {
        continue;
      }
      first = first < path.switches().size() ? first : k;
      if (!time_.differentiate(arc - 1, parts_.history.mode(arc - 1), k, k == first ? delay_ : other_delay_)) {
        fail(ErrorKind::not_differentiable, path.describe_switch(k), " in ", parts_.flow.name(),
             " flips at t = ", parts_.history.extent(arc).start,
             " where the solution only grazes it or creeps up to it, so the time of the flip has no derivative; move p "
             "a little");
      }
      if (k != first &&
          !(agree(delay_.state, other_delay_.state) && agree(delay_.parameters, other_delay_.parameters))) {
        fail(ErrorKind::not_differentiable, path.describe_switch(first), " and ", path.describe_switch(k), " in ",
             parts_.flow.name(), " flip together at t = ", parts_.history.extent(arc).start,
             " but move differently with p, so their order is undecided; move p a little to part them");
      }
    }
  }

  [[nodiscard]] const Cotangents<Scalar>& delay() const { return delay_; }

 private:
  // Whether the two modes agree to within their rounding at the point of the flip.
  bool is_continuous(std::size_t arc) {
    const History<Scalar>& history = parts_.history;
    const double t = history.extent(arc).start;
    const Scalar* const x = history.first_state(arc);
    const Scalar* const rate = parts_.last_slope(arc - 1);
    const std::size_t width = parts_.flow.shape().width();
    // The errors of x, its rate, and the value and the noise of each mode.
    scratch_.assign(6 * width, 0);
    for (std::size_t i = 0; i < n_; ++i) {
      scratch_[i] = static_cast<Scalar>(epsilon<Scalar> * std::abs(x[i]) + epsilon<double> * std::abs(t * rate[i]));
      scratch_[width + i] = parts_.model.is_implicit() ? rate[i] : 0;
    }
    Scalar* const before = scratch_.data() + 2 * width;
    Scalar* const after = scratch_.data() + 4 * width;
    for (Scalar* const out : {before, after}) {
      parts_.flow.enter(history.mode(out == before ? arc - 1 : arc));
      parts_.flow.residual(0, t, x, scratch_.data() + width, out, true);
      parts_.flow.rounding_error(t, x, scratch_.data() + width, scratch_.data(), 0, out + width);
    }
    for (std::size_t i = 0; i < width; ++i) {
      const Scalar noise = before[width + i] + after[width + i];
      if (!(std::abs(before[i] - after[i]) <= (std::isfinite(noise) ? 16 * noise : 0))) {
        return false;
      }
    }
    return true;
  }

  static bool agree(Scalar a, Scalar b) { return std::abs(a - b) <= 16 * epsilon<Scalar> * std::abs(a); }

  static bool agree(const Buffer<Scalar>& a, const Buffer<Scalar>& b) {
    return std::equal(a.begin(), a.end(), b.begin(), [](Scalar u, Scalar v) { return agree(u, v); });
  }

  Parts<Scalar>& parts_;
  std::size_t n_;
  CrossingTime<Scalar> time_;
  Buffer<Scalar> jump_;
  Buffer<Scalar> scratch_;
  Cotangents<Scalar> delay_;
  Cotangents<Scalar> other_delay_;
};

}  // namespace costate::detail
