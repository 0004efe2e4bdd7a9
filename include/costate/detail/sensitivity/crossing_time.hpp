// How the time of a crossing moves. Where g(x, p, t) = 0,  d(tau) = -(g_x dx + g_p dp) / (g_t + g_x xdot).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/forward/parts.hpp"
#include "costate/detail/integrate/error_norm.hpp"

namespace costate::detail {

template <Precision Scalar>
class CrossingTime {
 public:
  explicit CrossingTime(Parts<Scalar>& parts) : parts_(parts) {}

  // Writes d(tau)/d(x, p) at the end of `arc`, where g is the argument of switch k of `mode`, or for Firing::none its
  // value. Returns false if the solution only grazes g = 0, so that the error of the steps would decide the time. For
  // `lead` see Firing.
  bool differentiate(std::size_t arc, const Mode<Scalar>& mode, std::size_t k, Cotangents<Scalar>& delay,
                     double lead = 0) {
    const std::size_t n = parts_.model.states();
    const bool of_value = k == Firing<Scalar>::none;
    Path<Scalar>& path = *mode.path;
    delay.reset(padded(n), parts_.model.definition().parameters);
    if (!of_value && !path.switches()[k].moves_with_p()) {
      return true;
    }
    const Indices& parameters = of_value ? path.parameters() : path.switch_parameters();
    seed_.assign(of_value ? 1 : path.switches().size(), 0);
    seed_[of_value ? 0 : k] = 1;
    compact_.resize(parameters.size());
    Scalar time_slope = 0;
    parts_.model.move_to(parts_.history.extent(arc).end, parts_.history.last_state(arc));
    parts_.model.frame().bind(Slot::regions, mode.regions);
    parts_.model.frame().bind(Slot::seed, seed_.data());
    parts_.model.run(path.pullback(of_value ? Derivative::state_parameters_time : Derivative::switches),
                     delay.state.data(), compact_.data(), &time_slope);
    for (std::size_t i = 0; i < compact_.size(); ++i) {
      delay.parameters[parameters[i]] = compact_[i];
    }
    const Scalar rate = time_slope + static_cast<Scalar>(parts_.pull_back_into(arc, true, 0, delay));
    const double evaluated_rate =
        time_slope + parts_.flow.hamiltonian(parts_.last_slope(arc, true), delay.state.data(), 0);
    for (Buffer<Scalar>* part : {&delay.state, &delay.parameters}) {
      for (Scalar& entry : *part) {
        entry /= -rate;
      }
    }
    return is_decided(arc, delay, std::abs(rate / evaluated_rate), lead) &&
           all_finite(delay.parameters.data(), delay.parameters.size());
  }

 private:
  // A state that passes through zero has no size there, but keeps the error of its earlier steps unless its own decay
  // is what slows the crossing. It is measured halfway through as much of the arc as the window holds.
  bool inherits_error(std::size_t arc, const Scalar* delay, double fraction, double length) {
    const History<Scalar>& history = parts_.history;
    const DenseOutput<Scalar>& window = history.window();
    const std::size_t first = history.place(history.arcs()[arc].first_piece);
    const std::size_t last = history.place(history.arcs()[arc].last_piece);
    const double end = history.extent(arc).end;
    const double halfway = (window.pieces()[first].begin + end) / 2;
    earlier_.resize(padded(parts_.model.states()));
    window.evaluate(window.walk(halfway, last, first, last), halfway, earlier_.data());
    const Scalar* const x = history.last_state(arc);
    double spread = 0;
    for (std::size_t i = 0; i < parts_.model.states(); ++i) {
      const bool vanishes = delay[i] != 0 && std::abs(delay[i] * x[i]) < fraction * fraction * length;
      earlier_[i] = vanishes ? earlier_[i] : x[i];
      spread += vanishes ? std::abs(delay[i] * earlier_[i]) * parts_.settings.rtol : 0;
    }
    if (spread <= fraction * length || parts_.model.is_implicit()) {
      return false;
    }
    const auto rate_at = [&](const Scalar* state) {
      return parts_.flow.hamiltonian(parts_.flow.slope_at(end, state, history.last_rate(arc)), delay, 0);
    };
    return std::abs(rate_at(earlier_.data()) - rate_at(x)) < 1;
  }

  // Whether the error of the steps moves the time by little. `haste` is the rate of g in the step over that in the
  // model.
  [[nodiscard]] bool is_decided(std::size_t arc, const Cotangents<Scalar>& delay, double haste, double lead) {
    const Settings<Scalar>& settings = parts_.settings;
    const Scalar* const x = parts_.history.last_state(arc);
    const double fraction = std::cbrt(settings.rtol);
    const double length = std::abs(parts_.history.end_time() - parts_.span().start);
    const double least =
        underflow<Scalar> + settings.rtol * least_resolved * largest_magnitude(x, parts_.model.states());
    double spread = 0;
    double absolute_spread = 0;
    for (std::size_t i = 0; i < parts_.model.states(); ++i) {
      spread += std::abs(delay.state[i]) * settings.rtol * std::abs(x[i]);
      absolute_spread += std::abs(delay.state[i]) * (settings.atol[i] + least);
    }
    // The rate falls to nothing within the lead, so it is known only as well as that time is.
    if (lead > 0) {
      return spread + absolute_spread <= fraction * lead;
    }
    // An implicit step can carry its own rate across a level at which the model has come to rest. In a brisk crossing
    // the two rates differ only through stiffness.
    const bool is_slow = spread + absolute_spread > fraction * fraction * length;
    return (is_slow && haste > 2 ? haste * (spread + absolute_spread) : spread) <= fraction * length &&
           !inherits_error(arc, delay.state.data(), fraction, length);
  }

  Parts<Scalar>& parts_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> compact_;
  Buffer<Scalar> earlier_;
};

}  // namespace costate::detail
