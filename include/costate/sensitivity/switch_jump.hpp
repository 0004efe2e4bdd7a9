// The jump of the costate at a switch. Where g(x, p, t) = 0 divides two modes, the time of crossing moves by
// d(tau) = -(g_x dx + g_p dp) / (g_t + g_x rhs), and F by (H_before - H_after) d(tau), with H = w' rhs + f taken with
// the costate after the switch (Galan, Feehery and Barton, Applied Numerical Mathematics 31, 1999).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/sensitivity/parts.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class SwitchJump {
 public:
  explicit SwitchJump(Parts<Scalar>& parts) : parts_(parts), n_(parts.model.states()) {}

  // Takes `bars` from the start of `arc` to the end of the arc before.
  void apply(std::size_t arc, Scalar weight, Cotangents<Scalar>& bars) {
    const History<Scalar>& history = parts_.history;
    Path<Scalar>& path = *history.mode(arc - 1).path;
    const auto moves = [&](std::size_t k) {
      return path.switches()[k].moves_with_p() && path.switches()[k].kind != SwitchKind::equality;
    };
    if (std::ranges::none_of(history.flipped(arc), moves)) {
      return;
    }
    const double change = change_of_hamiltonian(arc, weight, bars.state.data());
    if (change == 0) {
      return;
    }
    const double t = history.extent(arc - 1).end;
    const std::size_t first = history.flipped(arc)[0];
    for (const std::size_t k : history.flipped(arc)) {
      differentiate_time(path, k, t, history.last_state(arc - 1), k == first ? delay_ : other_delay_);
      if (k != first && !std::ranges::equal(delay_, other_delay_, agree)) {
        fail(ErrorKind::not_differentiable, path.describe_switch(first), " and ", path.describe_switch(k), " in ",
             parts_.flow.name(), " flip together at t = ", t,
             " but move differently with p, so their order is undecided; move p a little to part them");
      }
    }
    add_scaled(bars.state.data(), static_cast<Scalar>(change), delay_.data(), n_);
    for (std::size_t i = 0; i < path.switch_parameters().size(); ++i) {
      bars.parameters[path.switch_parameters()[i]] += static_cast<Scalar>(change) * delay_[n_ + i];
    }
  }

 private:
  static bool agree(Scalar a, Scalar b) { return std::abs(a - b) <= 16 * epsilon<Scalar> * std::abs(a); }

  // Zero if the two modes agree to rounding. Leaves the flow in the mode before, and its slope in `before_`.
  double change_of_hamiltonian(std::size_t arc, Scalar weight, const Scalar* w) {
    const History<Scalar>& history = parts_.history;
    Flow<Scalar>& flow = parts_.flow;
    const std::size_t width = flow.shape().width();
    flow.enter(history.mode(arc));
    jump_.resize(width);
    before_.resize(width);
    flow.slope(history.extent(arc).start, history.first_state(arc), jump_.data(), true);
    flow.enter(history.mode(arc - 1));
    flow.slope(history.extent(arc - 1).end, history.last_state(arc - 1), before_.data(), true);
    for (std::size_t i = 0; i < width; ++i) {
      jump_[i] = agree(before_[i], jump_[i]) ? 0 : before_[i] - jump_[i];
    }
    return flow.hamiltonian(jump_.data(), w, weight);
  }

  // Writes d(tau)/d(x, switch parameters) for switch k.
  void differentiate_time(Path<Scalar>& path, std::size_t k, double t, const Scalar* x, Buffer<Scalar>& delay) {
    seed_.assign(path.switches().size(), 0);
    seed_[k] = 1;
    delay.assign(n_ + path.switch_parameters().size(), 0);
    if (!path.switches()[k].moves_with_p()) {
      return;
    }
    Scalar rate = 0;
    parts_.flow.move_to(t, x);
    parts_.model.frame().bind(Slot::seed, seed_.data());
    parts_.model.run(path.pullback(Derivative::switches), delay.data(), delay.data() + n_, &rate);
    rate += dot(delay.data(), before_.data(), n_);
    for (Scalar& entry : delay) {
      entry /= -rate;
    }
    if (!all_finite(delay.data(), delay.size())) {
      fail(ErrorKind::not_differentiable, path.describe_switch(k), " in ", parts_.flow.name(), " flips at t = ", t,
           " where the solution only grazes it, so the time of the flip has no derivative; move p a little");
    }
  }

  Parts<Scalar>& parts_;
  std::size_t n_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> before_;
  Buffer<Scalar> jump_;
  Buffer<Scalar> delay_;
  Buffer<Scalar> other_delay_;
};

}  // namespace costate::detail::inline COSTATE_ABI
