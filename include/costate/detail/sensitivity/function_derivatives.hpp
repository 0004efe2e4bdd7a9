// Differentiates the callables that are read at single points of a solution: costs, jumps, the initial state and the
// ends of the span. A derivative that does not exist there, or that rounding has spoilt, is refused.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string_view>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/adjoint.hpp"
#include "costate/detail/sensitivity/trust/cancellation_check.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"
#include "costate/detail/sensitivity/trust/lane_cancellation.hpp"

namespace costate::detail {

// Refuses an `==` that holds in this mode between values that depend on p, unless it holds only for an instant.
template <Precision Scalar>
void refuse_held_equality(const Mode<Scalar>& mode, bool lasting, std::string_view name, double t) {
  const List<Switch>& switches = mode.path->switches();
  for (std::size_t k = 0; k < switches.size(); ++k) {
    const Switch& test = switches[k];
    if (test.kind == SwitchKind::equality && mode.regions[k] != 0 && test.moves_with_p() &&
        (lasting || !test.depends_on(set_of(Slot::state, Slot::time)))) {
      fail(ErrorKind::not_differentiable, "the comparison ", mode.path->describe_switch(k), " in ", name,
           " holds at t = ", t,
           ", and a special case for equal values hides their derivative; use one formula on "
           "both sides, such as a series under abs(a - b) < 1e-4");
    }
  }
}

template <Precision Scalar>
void require_differentiable_arc(const ForwardSolution<Scalar>& solution, std::size_t arc) {
  const Span extent = solution.arcs()[arc].extent;
  // At a tangency an equality may hold, to rounding, for a time that goes with a root of the precision.
  const bool lasting = extent.length() > std::cbrt(epsilon<Scalar>) * solution.span().length();
  refuse_held_equality(solution.arcs().mode(arc), lasting, solution.model().dynamics_name(), extent.start);
}

template <Precision Scalar>
class FunctionDerivatives {
 public:
  explicit FunctionDerivatives(const ForwardSolution<Scalar>& solution)
      : solution_(solution),
        by_state_(solution.model().states()),
        by_parameters_(solution.model().parameters()),
        cancellation_(by_state_.size(), by_parameters_.size()),
        in_lanes_(solution.model().lanes().count) {}

  // Starts a pass.
  void start() {
    doubtful_digits_ = 0;
    cancellation_.forget_parameters();
    in_lanes_.start();
  }

  // The largest relative error that check_digits() has let through in this pass.
  [[nodiscard]] double doubtful_digits() const { return doubtful_digits_; }

  // For a group: whether a formula may have cancelled in this member.
  [[nodiscard]] bool is_suspect(std::size_t lane) const { return in_lanes_.is_suspect(lane); }

  // Adds seed' d(function)/d(x, p) to `costate` and `gradient`, of which the first may be null. Returns the same for t
  // if `with_time`.
  Scalar pull_back(TracedFunction<Scalar>& function, const Inputs<Scalar>& point, const Scalar* seed, Scalar* costate,
                   Scalar* gradient, bool with_time = false) {
    const Mode<Scalar> mode = function.select(point);
    const Inputs<Scalar> inputs = point.with_regions(mode.regions);
    refuse_held_equality(mode, true, function.name(), point.time);
    Scalar by_time = 0;
    mode.path->pullback(with_time ? Derivative::state_parameters_time : Derivative::state_parameters)(
        inputs, {{Slot::seed, seed}}, {by_state_.data(), by_parameters_.data(), &by_time});
    const std::size_t states = costate == nullptr ? 0 : by_state_.size();
    add_scaled(costate, 1, by_state_.data(), states);
    mode.path->add_to_gradient(by_parameters_.data(), gradient);
    // The results of a group are checked at the end, member by member.
    if (!solution_.model().lanes().is_group() && (!std::isfinite(by_time) || !all_finite(by_state_.data(), states) ||
                                                  !all_finite(by_parameters_.data(), mode.path->parameters().size()))) {
      fail_derivative(function, point,
                      set_of(Slot::parameters) | (costate == nullptr ? 0 : set_of(Slot::state)) |
                          (with_time ? set_of(Slot::time) : 0));
    }
    check_digits(*mode.path, inputs, function.name());
    return by_time;
  }

  // The mode of a function whose tangents are to be taken at this point.
  Mode<Scalar> differentiable_mode(TracedFunction<Scalar>& function, const Inputs<Scalar>& point) {
    const Mode<Scalar> mode = function.select(point);
    refuse_held_equality(mode, true, function.name(), point.time);
    check_digits(*mode.path, point.with_regions(mode.regions), function.name());
    return mode;
  }

  // What the derivative of a path loses to a removable 0 / 0 at this point.
  typename CancellationCheck<Scalar>::Loss lost_digits(Path<Scalar>& path, const Inputs<Scalar>& inputs) {
    if (path.divisors().empty() || solution_.summary().excursion.peaks().empty()) {
      return {};
    }
    const Scalar* const peaks = solution_.summary().excursion.peaks().data();
    if (solution_.model().lanes().is_group()) {
      in_lanes_.inspect(path, inputs, peaks);
      return {};
    }
    return cancellation_.measure(path, inputs, peaks);
  }

  // Refuses such a loss if it is certain and too large.
  void check_digits(Path<Scalar>& path, const Inputs<Scalar>& inputs, std::string_view name) {
    // The estimate is a bound, about this many times the usual error.
    constexpr double pessimism = 4;
    const auto [possible, certain] = lost_digits(path, inputs);
    if (certain > 0 && certain > pessimism * required_accuracy(effective_rtol<Scalar>(solution_.settings().options))) {
      refuse_cancellation(name, inputs.time, cancellation_.culprit(path));
    }
    doubtful_digits_ = std::max(doubtful_digits_, possible / pessimism);
  }

  [[noreturn]] static void fail_derivative(TracedFunction<Scalar>& function, const Inputs<Scalar>& point,
                                           SlotSet active) {
    const Mode<Scalar> mode = function.select(point);
    fail_not_finite(text("the derivative of ", function.name(), " is NaN or infinite"), point.time,
                    culprit_in_derivative(*mode.path, point.with_regions(mode.regions), active));
  }

 private:
  const ForwardSolution<Scalar>& solution_;
  Buffer<Scalar> by_state_;
  Buffer<Scalar> by_parameters_;
  CancellationCheck<Scalar> cancellation_;
  LaneCancellation<Scalar> in_lanes_;
  double doubtful_digits_ = 0;
};

}  // namespace costate::detail
