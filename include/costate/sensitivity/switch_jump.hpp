// How a switch moves. Where g(x, p, t) = 0 divides two modes, the time of crossing moves by
// d(tau) = -(g_x dx + g_p dp) / (g_t + g_x xdot), and F by (H_before - H_after) d(tau), with H = w' xdot + f taken with
// the costate after the switch (Galan, Feehery and Barton, Applied Numerical Mathematics 31, 1999).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/core/compact_code.hpp"
#include "costate/sensitivity/parts.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail::inline COSTATE_ABI {

// Each call is for the switch at the start of `arc`.
template <Precision Scalar>
class SwitchJump {
 public:
  explicit SwitchJump(Parts<Scalar>& parts) : parts_(parts), n_(parts.model.states()) {}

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

  // Whether the switch moves with p and the slope jumps there by more than rounding.
  bool measure(std::size_t arc) {
    const History<Scalar>& history = parts_.history;
    const auto moves = [&](std::size_t k) {
      const Switch& flipped = history.mode(arc - 1).path->switches()[k];
      return flipped.moves_with_p() && flipped.may_jump;
    };
    if (std::none_of(history.flipped(arc).begin(), history.flipped(arc).end(), moves)) {
      return false;
    }
    Flow<Scalar>& flow = parts_.flow;
    const std::size_t width = flow.shape().width();
    flow.enter(history.mode(arc));
    const Scalar* slope = flow.slope_at(history.extent(arc).start, history.first_state(arc), history.first_rate(arc));
    jump_.assign(slope, slope + width);
    flow.enter(history.mode(arc - 1));
    slope = flow.slope_at(history.extent(arc - 1).end, history.last_state(arc - 1), history.last_rate(arc - 1));
    before_.assign(slope, slope + width);
    for (std::size_t i = 0; i < width; ++i) {
      jump_[i] = agree(before_[i], jump_[i]) ? 0 : before_[i] - jump_[i];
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
      differentiate(arc - 1, k, k == first ? delay_ : other_delay_);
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
  static bool agree(Scalar a, Scalar b) { return std::abs(a - b) <= 16 * epsilon<Scalar> * std::abs(a); }

  static bool agree(const Buffer<Scalar>& a, const Buffer<Scalar>& b) {
    return std::equal(a.begin(), a.end(), b.begin(), [](Scalar u, Scalar v) { return agree(u, v); });
  }

  // For switch k at the end of `arc`.
  void differentiate(std::size_t arc, std::size_t k, Cotangents<Scalar>& delay) {
    const History<Scalar>& history = parts_.history;
    Path<Scalar>& path = *history.mode(arc).path;
    const double t = history.extent(arc).end;
    delay.reset(padded(n_), parts_.model.definition().parameters);
    if (!path.switches()[k].moves_with_p()) {
      return;
    }
    seed_.assign(path.switches().size(), 0);
    seed_[k] = 1;
    compact_.resize(path.switch_parameters().size());
    Scalar rate = 0;
    parts_.flow.move_to(t, history.last_state(arc), history.last_rate(arc));
    parts_.model.frame().bind(Slot::seed, seed_.data());
    parts_.model.run(path.pullback(Derivative::switches), delay.state.data(), compact_.data(), &rate);
    for (std::size_t i = 0; i < compact_.size(); ++i) {
      delay.parameters[path.switch_parameters()[i]] = compact_[i];
    }
    if (Consistency<Scalar>* const algebra =
            parts_.algebraic_part(t, history.last_state(arc), history.last_rate(arc))) {
      rate += algebra->pull_back(delay.state.data(), delay.parameters.data(), true);
    }
    rate += dot(delay.state.data(), before_.data(), n_);
    for (Buffer<Scalar>* part : {&delay.state, &delay.parameters}) {
      std::transform(part->begin(), part->end(), part->begin(), [&](Scalar entry) { return entry / -rate; });
      if (!all_finite(part->data(), part->size())) {
        fail(ErrorKind::not_differentiable, path.describe_switch(k), " in ", parts_.flow.name(), " flips at t = ", t,
             " where the solution only grazes it, so the time of the flip has no derivative; move p a little");
      }
    }
  }

  Parts<Scalar>& parts_;
  std::size_t n_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> compact_;
  Buffer<Scalar> before_;
  Buffer<Scalar> jump_;
  Cotangents<Scalar> delay_;
  Cotangents<Scalar> other_delay_;
};

}  // namespace costate::detail::inline COSTATE_ABI
COSTATE_COMPACT_END
