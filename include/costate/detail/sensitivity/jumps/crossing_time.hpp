// How the time of a crossing moves. Where g(x, p, t) = 0,  d(tau) = -(g_x dx + g_p dp) / (g_t + g_x xdot).
#pragma once

#include <cmath>
#include <cstddef>

#include "costate/detail/integrate/error_norm.hpp"
#include "costate/detail/sensitivity/jumps/arc_ends.hpp"

namespace costate::detail {

template <Precision Scalar>
class CrossingTime {
 public:
  explicit CrossingTime(ForwardSolution<Scalar>& solution)
      : solution_(solution), settings_(solution.settings()), states_(solution.model().states()), ends_(solution) {}

  // Writes d(tau)/d(x, p) at the end of `arc`, where g is the argument of switch k of `mode`, or for Firing::none its
  // value. Returns false if the solution only grazes g = 0, so that the error of the steps would decide the time. For
  // `lead` see Firing.
  bool differentiate(std::size_t arc, const Mode<Scalar>& mode, std::size_t k, Adjoint<Scalar>& time_derivative,
                     double lead = 0) {
    const bool of_value = k == Firing<Scalar>::none;
    Path<Scalar>& path = *mode.path;
    time_derivative.reset(padded(states_), solution_.model().parameters());
    if (!of_value && !path.switches()[k].moves_with_p()) {
      return true;
    }
    const Indices& parameters = of_value ? path.parameters() : path.switch_parameters();
    seed_.assign(of_value ? 1 : path.switches().size(), 0);
    seed_[of_value ? 0 : k] = 1;
    by_parameters_.resize(parameters.size());
    Scalar g_t = 0;
    path.pullback(of_value ? Derivative::state_parameters_time : Derivative::switches)(
        inputs_at_end(arc, mode), {{Slot::seed, seed_.data()}},
        {time_derivative.costate.data(), by_parameters_.data(), &g_t});
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      time_derivative.gradient[parameters[i]] = by_parameters_[i];
    }
    const Scalar rate = g_t + static_cast<Scalar>(ends_.pull_back_into(arc, true, 0, time_derivative));
    const double rate_in_model =
        g_t + ends_.hamiltonian(ends_.last_slope(arc, true), time_derivative.costate.data(), 0).value;
    feels_p_ = std::ranges::any_of(time_derivative.gradient, [](Scalar entry) { return entry != 0; });
    divide(time_derivative, -rate);
    rate_ratio_ = rate / rate_in_model;
    const bool is_edge = !of_value && path.switches()[k].kind == SwitchKind::edge;
    return is_decided(arc, time_derivative.costate.data(), std::abs(rate_ratio_), lead) &&
           (is_edge || !is_cut_short(arc, time_derivative.costate.data())) &&
           all_finite(time_derivative.gradient.data(), time_derivative.gradient.size());
  }

  // Whether the g of the latest call changes with p while the differential states stay.
  [[nodiscard]] bool feels_p() const { return feels_p_; }

  // Changes the latest result to what the rate of g in the model gives, in place of its rate in the step. Returns
  // whether that is finite.
  bool use_rate_in_model(Adjoint<Scalar>& time_derivative) const {
    divide(time_derivative, static_cast<Scalar>(1 / rate_ratio_));
    return all_finite(time_derivative.costate.data(), states_) &&
           all_finite(time_derivative.gradient.data(), time_derivative.gradient.size());
  }

  // For a guard, or for the dynamics, in this mode.
  Inputs<Scalar> inputs_at_end(std::size_t arc, const Mode<Scalar>& mode) {
    return solution_.dynamics(mode).at(solution_.arcs()[arc].extent.end, solution_.last_state(arc),
                                       solution_.arcs().last_rate(arc));
  }

 private:
  static void divide(Adjoint<Scalar>& derivative, Scalar divisor) {
    for (Buffer<Scalar>* part : {&derivative.costate, &derivative.gradient}) {
      for (Scalar& entry : *part) {
        entry /= divisor;
      }
    }
  }

  // Whether the error of the steps moves the time by little, which is a cube root of rtol as a share of the run. A
  // grazing solution moves it by the square root. `by_state` is d(tau)/dx, and `rate_ratio` is the rate of g in the
  // step over that in the model.
  [[nodiscard]] bool is_decided(std::size_t arc, const Scalar* by_state, double rate_ratio, double lead) {
    const Scalar* const x = solution_.last_state(arc);
    const double share = std::cbrt(settings_.rtol);
    const double length = std::abs(solution_.end_time() - solution_.span().start);
    const double least = underflow<Scalar> + settings_.rtol * least_resolved * largest_magnitude(x, states_);
    // The uncertainty of the time, from the relative and from the absolute tolerance.
    double spread = 0;
    double absolute_spread = 0;
    for (std::size_t i = 0; i < states_; ++i) {
      spread += std::abs(by_state[i]) * settings_.rtol * std::abs(x[i]);
      absolute_spread += std::abs(by_state[i]) * (settings_.atol[i] + least);
    }
    // In a soft landing the rate falls to nothing within the lead, so it is known only as well as that time is.
    if (lead > 0) {
      return spread + absolute_spread <= share * lead;
    }
    // An implicit step can carry its own rate across a level at which the model has come to rest. In a brisk crossing
    // the two rates differ only through stiffness.
    const bool is_slow = spread + absolute_spread > share * share * length;
    return (is_slow && rate_ratio > 2 ? rate_ratio * (spread + absolute_spread) : spread) <= share * length &&
           !inherits_error(arc, by_state, share, length);
  }

  // Whether a state has been taken to have run out because it was negligible, long before it would have reached zero.
  [[nodiscard]] bool is_cut_short(std::size_t arc, const Scalar* by_state) const {
    const Scalar* const x = solution_.last_state(arc);
    const double negligible = solution_.model().dynamics().care().negligible();
    for (std::size_t i = 0; i < states_; ++i) {
      if (std::abs(x[i]) <= negligible && std::abs(by_state[i] * x[i]) > settings_.rtol * solution_.span().length()) {
        return true;
      }
    }
    return false;
  }

  // A state that passes through zero has no size there, but keeps the error of its earlier steps unless its own decay
  // is what slows the crossing. It is measured halfway through as much of the arc as the window holds.
  bool inherits_error(std::size_t arc, const Scalar* by_state, double share, double length) {
    const DenseOutput<Scalar>& window = solution_.window();
    const std::size_t first = solution_.place(solution_.arcs()[arc].first_piece);
    const std::size_t last = solution_.place(solution_.arcs()[arc].last_piece);
    const double halfway = (window.pieces()[first].begin + solution_.arcs()[arc].extent.end) / 2;
    earlier_.resize(padded(states_));
    window.evaluate(window.walk(halfway, last, first, last), halfway, earlier_.data());
    const Scalar* const x = solution_.last_state(arc);
    double spread = 0;
    for (std::size_t i = 0; i < states_; ++i) {
      const bool vanishes = by_state[i] != 0 && std::abs(by_state[i] * x[i]) < share * share * length;
      earlier_[i] = vanishes ? earlier_[i] : x[i];
      spread += vanishes ? std::abs(by_state[i] * earlier_[i]) * settings_.rtol : 0;
    }
    if (spread <= share * length || solution_.model().is_implicit()) {
      return false;
    }
    const auto rate_at = [&](const Scalar* state) {
      return ends_.hamiltonian(ends_.slope_at_end(arc, state), by_state, 0).value;
    };
    return std::abs(rate_at(earlier_.data()) - rate_at(x)) < 1;
  }

  ForwardSolution<Scalar>& solution_;
  const Settings<Scalar>& settings_;
  std::size_t states_;
  ArcEnds<Scalar> ends_;
  double rate_ratio_ = 1;  // of the latest crossing
  bool feels_p_ = false;
  Buffer<Scalar> seed_;
  Buffer<Scalar> by_parameters_;  // those that g reads
  Buffer<Scalar> earlier_;
};

}  // namespace costate::detail
