// What an event adds to the derivatives. With the jump  x+ = J(x-, p, tau)  and a time that moves by d(tau),
//
//   S+ = J_x (S- + xdot- d(tau)) + J_p + (J_t - xdot+) d(tau),
//
// and so in reverse  w- = J_x' w+  and  G += J_p' w+,  while the cotangent of tau is  H-(w-) - H+(w+) + J_t' w+ (Galan,
// Feehery and Barton, Applied Numerical Mathematics 31, 1999). Events that fire together follow each other in arcs of
// length zero, but the time of each comes from the state before them all. An event that a jump sets off has the time
// of the event that began the chain, so the cotangents of their times add up.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "costate/detail/sensitivity/jumps/crossing_time.hpp"
#include "costate/detail/sensitivity/jumps/event_derivatives.hpp"

namespace costate::detail {

template <Precision Scalar>
class EventJump final : public EventDerivatives<Scalar> {
 public:
  EventJump(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions)
      : solution_(solution),
        model_(solution.model()),
        arcs_(solution.arcs()),
        functions_(functions),
        ends_(solution),
        crossing_(solution) {}

  void start() override {
    by_computed_time_.assign(solution_.event_times().count_computed(), 0);
    by_arc_start_.clear();
  }

  void pull_back(std::size_t arc, Scalar weight, Adjoint<Scalar>& adjoint) override {
    const Firing<Scalar>& firing = arcs_[arc].firing;
    // -H+(w+)
    double by_time = firing.moves ? -ends_.first_hamiltonian(arc, weight, adjoint) : 0;
    if (solution_.is_stop(arc)) {
      by_time += std::exchange(adjoint.by_end, 0);
    } else {
      // w- = J_x' w+,  G += J_p' w+,  and  J_t' w+
      after_.assign(adjoint.costate.size(), 0);
      after_.swap(adjoint.costate);
      by_time += functions_.pull_back(jump_of(arc), inputs_of_jump(arc), after_.data(), adjoint.costate.data(),
                                      adjoint.gradient.data(), firing.moves);
    }
    // H-(w-)
    by_time += ends_.pull_back_into(arc - 1, firing.moves, weight, adjoint);

    const std::size_t origin = arcs_.timed_by(arc);
    if (arcs_[origin].firing.guard.path != nullptr) {
      by_arc_start_.resize(std::max(by_arc_start_.size(), arc + 1));
      by_arc_start_[origin] += static_cast<Scalar>(by_time);
    } else if (firing.moves) {
      by_time_of(origin) += static_cast<Scalar>(by_time);
    }
  }

  void pull_back_guards(std::size_t trigger, Adjoint<Scalar>& adjoint) override {
    for (std::size_t arc = trigger + 1; arc <= arcs_[trigger].triggered; ++arc) {
      if (has_moving_guard(arc) && by_arc_start_[arc] != 0) {
        const Adjoint<Scalar>& time = differentiate_guard(trigger, arc);
        add_scaled(adjoint.costate.data(), by_arc_start_[arc], time.costate.data(), time.costate.size());
        add_scaled(adjoint.gradient.data(), by_arc_start_[arc], time.gradient.data(), time.gradient.size());
      }
    }
  }

  void pull_back_times(Scalar* gradient) override {
    for (std::size_t event = 0; event < model_.definition().events.size(); ++event) {
      const auto& [first, count, move_with_p] = solution_.event_times().computed(event);
      const Scalar* const seed = by_computed_time_.data() + first;
      if (move_with_p && std::any_of(seed, seed + count, [](Scalar entry) { return entry != 0; })) {
        functions_.pull_back(*model_.event(event).times, solution_.fixed_inputs(), seed, nullptr, gradient);
      }
    }
  }

  [[nodiscard]] bool has_moving_guard(std::size_t arc) const override {
    return arcs_[arc].firing.moves && arcs_[arc].firing.guard.path != nullptr;
  }

  const Adjoint<Scalar>& differentiate_guard(std::size_t trigger, std::size_t arc) override {
    const Firing<Scalar>& firing = arcs_[arc].firing;
    const Mode<Scalar> guard = arcs_.mode_of_guard(arc);
    if (!crossing_.differentiate(trigger, guard, firing.guard_switch, time_derivative_, firing.lead)) {
      fail(ErrorKind::not_differentiable, model_.event(firing.event).guard->name(),
           " crosses zero at t = ", arcs_[arc].extent.start,
           culprit_in_derivative(*guard.path, crossing_.inputs_at_end(trigger, guard),
                                 set_of(Slot::state, Slot::parameters)),
           ", but that time has no derivative: the solution grazes the guard or creeps up to it, or the guard has no "
           "slope; move p a little, or write the guard so that it crosses cleanly",
           solution_.settings().options.atol.empty() ? "" : ", or leave out atol");
    }
    return time_derivative_;
  }

  void differentiate_time(std::size_t arc, Scalar* time_derivative) override {
    by_time_of(arc) = 1;
    pull_back_times(time_derivative);
    by_time_of(arc) = 0;
  }

  void push_forward(std::size_t arc, Scalar* columns, std::size_t stride, const Scalar* time_derivative) override {
    const Inputs<Scalar> point = inputs_of_jump(arc);
    const Mode<Scalar> mode = functions_.differentiable_mode(jump_of(arc), point);
    const Derived tangent =
        time_derivative == nullptr ? Derived::tangent_of_state_parameters : Derived::tangent_of_state_parameters_time;
    unit_.assign(model_.parameters(), 0);
    for (std::size_t k = 0; k < unit_.size(); ++k) {
      Scalar* const column = columns + k * stride;
      before_.assign(column, column + stride);
      unit_[k] = 1;
      mode.path->kernel(tangent)(point.with_regions(mode.regions),
                                 {{Slot::state_tangent, before_.data()},
                                  {Slot::parameter_tangent, unit_.data()},
                                  {Slot::time_tangent, time_derivative == nullptr ? nullptr : time_derivative + k}},
                                 {column});
      unit_[k] = 0;
      if (!all_finite(column, stride)) {
        functions_.fail_derivative(jump_of(arc), point, set_of(Slot::state, Slot::parameters));
      }
    }
  }

 private:
  [[nodiscard]] TracedFunction<Scalar>& jump_of(std::size_t arc) const {
    return *model_.event(arcs_[arc].firing.event).jump;
  }

  Inputs<Scalar> inputs_of_jump(std::size_t arc) {
    const Firing<Scalar>& firing = arcs_[arc].firing;
    const Scalar* const row = read_row(model_.definition().events[firing.event].data, firing.row, row_);
    return solution_.fixed_inputs().at(arcs_[arc - 1].extent.end, solution_.last_state(arc - 1)).with_data(row);
  }

  Scalar& by_time_of(std::size_t arc) {
    const Firing<Scalar>& firing = arcs_[arc].firing;
    return by_computed_time_[solution_.event_times().computed(firing.event).first +
                             static_cast<std::size_t>(firing.row)];
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const ArcList<Scalar>& arcs_;
  FunctionDerivatives<Scalar>& functions_;
  ArcEnds<Scalar> ends_;
  CrossingTime<Scalar> crossing_;
  Adjoint<Scalar> time_derivative_;
  Buffer<Scalar> by_computed_time_;  // the derivative of F with respect to each time that is computed from p
  Buffer<Scalar> by_arc_start_;      // and with respect to the time at which a guard began each arc
  Buffer<Scalar> after_;             // w+
  Buffer<Scalar> before_;            // a column of S-
  Buffer<Scalar> unit_;
  Buffer<Scalar> row_;
};

}  // namespace costate::detail
