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

#include "costate/detail/sensitivity/crossing_time.hpp"

namespace costate::detail {

template <Precision Scalar>
class EventJump {
 public:
  explicit EventJump(Parts<Scalar>& parts) : parts_(parts), history_(parts.history), time_(parts) {}

  // Starts a pass.
  void start() {
    time_bars_.assign(parts_.events.computed_times(), 0);
    guard_bars_.clear();
  }

  // Takes `bars` from the start of `arc`, which an event began, to the end of the arc before. What comes through the
  // time of the event is added by the two calls below.
  void pull_back(std::size_t arc, Scalar weight, Cotangents<Scalar>& bars) {
    const Firing<Scalar>& firing = history_.firing(arc);
    double bar = firing.moves ? -parts_.flow.hamiltonian(parts_.first_slope(arc), bars.state.data(), weight) : 0;
    if (parts_.is_stop(arc)) {
      bar += std::exchange(bars.end, 0);
    } else {
      scratch_.assign(bars.state.size(), 0);
      scratch_.swap(bars.state);
      bar += parts_.model.pull_back(move_to_jump(arc), scratch_.data(), bars.state.data(), bars.parameters.data(),
                                    firing.moves ? Derivative::state_parameters_time : Derivative::state_parameters);
    }
    bar += parts_.pull_back_into(arc - 1, firing.moves, weight, bars);
    const std::size_t origin = history_.timed_by(arc);
    if (history_.firing(origin).guard.path != nullptr) {
      guard_bars_.resize(std::max(guard_bars_.size(), arc + 1));
      guard_bars_[origin] += static_cast<Scalar>(bar);
    } else if (firing.moves) {
      time_bar(history_.firing(origin)) += static_cast<Scalar>(bar);
    }
  }

  // For the guards that crossed at the end of the arc `trigger`.
  void pull_back_guards(std::size_t trigger, Cotangents<Scalar>& bars) {
    for (std::size_t later = trigger + 1; later <= history_.arcs()[trigger].triggered; ++later) {
      if (has_moving_guard(later) && guard_bars_[later] != 0) {
        const Cotangents<Scalar>& delay = differentiate_guard(trigger, later);
        add_scaled(bars.state.data(), guard_bars_[later], delay.state.data(), delay.state.size());
        add_scaled(bars.parameters.data(), guard_bars_[later], delay.parameters.data(), delay.parameters.size());
      }
    }
  }

  void pull_back_times(Scalar* gradient) { parts_.events.pull_back_times(time_bars_.data(), gradient); }

  [[nodiscard]] bool has_moving_guard(std::size_t arc) const {
    return history_.firing(arc).moves && history_.firing(arc).guard.path != nullptr;
  }

  // d(tau)/d(x, p) of the guard that crossed at the end of `trigger` and began `arc`.
  const Cotangents<Scalar>& differentiate_guard(std::size_t trigger, std::size_t arc) {
    const Firing<Scalar>& firing = history_.firing(arc);
    if (!time_.differentiate(trigger, history_.guard(arc), firing.guard_switch, delay_, firing.lead)) {
      parts_.flow.move_to(history_.extent(trigger).end, history_.last_state(trigger), history_.last_rate(trigger));
      parts_.model.frame().bind(Slot::regions, history_.guard(arc).regions);
      fail(ErrorKind::not_differentiable, parts_.events[firing.event].guard->name(),
           " crosses zero at t = ", history_.extent(arc).start,
           parts_.model.culprit_in_derivative(*history_.guard(arc).path, set_of(Slot::state, Slot::parameters), 0),
           ", but that time has no derivative: the solution grazes the guard or creeps up to it, or the guard has no "
           "slope; move p a little, or write the guard so that it crosses cleanly",
           parts_.settings.options.atol.empty() ? "" : ", or leave out atol");
    }
    return delay_;
  }

  // Adds d(tau)/dp of the timed event that began `arc`.
  void differentiate_time(std::size_t arc, Scalar* delay) {
    time_bar(history_.firing(arc)) = 1;
    pull_back_times(delay);
    time_bar(history_.firing(arc)) = 0;
  }

  // Replaces each column dx/dp_k by its image under the jump. The time moves by `delay` unless that is null.
  void push_forward(std::size_t arc, Scalar* columns, std::size_t stride, const Scalar* delay) {
    Model<Scalar>& model = parts_.model;
    TracedFunction<Scalar>& jump = move_to_jump(arc);
    const Mode<Scalar> mode = model.select(jump);
    refuse_held_equality(mode, true, jump.name(), model.time());
    model.check_digits(*mode.path, jump.name());
    scratch_.resize(stride);
    delay_.reset(0, model.definition().parameters);
    Buffer<Scalar>& unit = delay_.parameters;
    model.frame().bind(Slot::seed, scratch_.data());
    model.frame().bind(Slot::second_seed, unit.data());
    for (std::size_t k = 0; k < unit.size(); ++k) {
      std::copy_n(columns + k * stride, stride, scratch_.begin());
      unit[k] = 1;
      model.frame().bind(Slot::time_tangent, delay == nullptr ? nullptr : delay + k);
      model.run(mode.path->tangent(delay == nullptr ? Tangent::of_state_parameters : Tangent::of_state_parameters_time),
                columns + k * stride);
      unit[k] = 0;
      if (!all_finite(columns + k * stride, stride)) {
        model.fail_derivative(jump, set_of(Slot::state, Slot::parameters));
      }
    }
  }

 private:
  TracedFunction<Scalar>& move_to_jump(std::size_t arc) {
    return parts_.events.move_to(history_.firing(arc), history_.extent(arc - 1).end, history_.last_state(arc - 1));
  }

  Scalar& time_bar(const Firing<Scalar>& firing) {
    return time_bars_[parts_.events[firing.event].first_time + static_cast<std::size_t>(firing.row)];
  }

  Parts<Scalar>& parts_;
  const History<Scalar>& history_;
  CrossingTime<Scalar> time_;
  Cotangents<Scalar> delay_;
  Buffer<Scalar> time_bars_;   // of each time that is computed from p
  Buffer<Scalar> guard_bars_;  // of the time at which each arc began
  Buffer<Scalar> scratch_;
};

}  // namespace costate::detail
