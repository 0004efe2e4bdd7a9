#pragma once

#include <cmath>
#include <cstddef>
#include <memory>

#include "costate/detail/forward/events/event_queue.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/model/boundary.hpp"
#include "costate/detail/model/consistency.hpp"
#include "costate/detail/model/dynamics.hpp"
#include "costate/detail/model/point_costs.hpp"
#include "costate/options.hpp"

namespace costate::detail {

// What the forward and the reverse pass share. The parts refer to each other, so they stay where they are made.
template <Precision Scalar>
struct Parts {
  Parts(const Definition& definition, const Options& options)
      : settings(options, definition),
        model(definition, settings),
        consistency(definition.implicit ? std::make_unique<Consistency<Scalar>>(model) : nullptr) {}

  Settings<Scalar> settings;
  Model<Scalar> model;
  Boundary<Scalar> boundary{model};
  Flow<Scalar> flow{model};
  PointCosts<Scalar> costs{model};
  Events<Scalar> events{model};
  History<Scalar> history;
  Recall* recall = nullptr;                          // if the window does not hold the whole solution
  std::unique_ptr<Consistency<Scalar>> consistency;  // for implicit dynamics
  Buffer<Scalar> final_state;                        // which the window may no longer hold
  std::size_t steps = 0;                             // of the forward solution
  double excused_error = 0;                          // in those steps; see rounding_ledger.hpp
  double moving_jump = not_a_number;                 // see BoxRecords

  [[nodiscard]] const Span& span() const { return history.span(); }

  void rewind(bool backwards) const {
    if (recall != nullptr) {
      recall->rewind(backwards);
    }
  }

  void visit(std::size_t arc, double t) const {
    if (recall != nullptr) {
      recall->visit(arc, t);
    }
  }

  [[nodiscard]] bool is_stop(std::size_t arc) const {
    return history.begins_with_event(arc) && events[history.firing(arc).event].jump == nullptr;
  }

  // Node k of the fixed steps.
  [[nodiscard]] double grid_time(double k) const { return span().node(k, static_cast<double>(settings.steps)); }

  [[nodiscard]] double max_step() const { return settings.max_step(span()); }

  // Puts the flow in the mode of an arc that is to be differentiated.
  void enter(std::size_t arc) {
    const Span extent = history.extent(arc);
    flow.enter(history.mode(arc));
    refuse_held_equality(history.mode(arc), extent.length() > std::cbrt(epsilon<Scalar>) * span().length(), flow.name(),
                         extent.start);
  }

  // Linearised at a point of the solution in the flow's mode, or null if no variable is algebraic.
  Consistency<Scalar>* algebraic_part(double t, const Scalar* x, const Scalar* rate) {
    if (!consistency || !consistency->has_algebraic_part()) {
      return nullptr;
    }
    consistency->require_differentiable();
    consistency->linearize_at(flow.mode(), t, x, rate);
    return consistency.get();
  }

  // The same at the end of an arc, whose mode the flow enters.
  Consistency<Scalar>* algebraic_part_at_end(std::size_t arc) {
    flow.enter(history.mode(arc));
    return algebraic_part(history.extent(arc).end, history.last_state(arc), history.last_rate(arc));
  }

  // The flow enters the mode of the arc. The slope is valid until the next call.
  const Scalar* first_slope(std::size_t arc) {
    flow.enter(history.mode(arc));
    return flow.slope_at(history.extent(arc).start, history.first_state(arc), history.first_rate(arc));
  }

  // A stiff right-hand side magnifies the error of the state, and the rate of an implicit step does not. In the
  // difference of two right-hand sides that error cancels, so there the slope is wanted `as_evaluated`.
  const Scalar* last_slope(std::size_t arc, bool as_evaluated = false) {
    flow.enter(history.mode(arc));
    return flow.slope_at(history.extent(arc).end, history.last_state(arc), history.last_rate(arc),
                         !as_evaluated && history.arcs()[arc].has_last_rate);
  }

  // Takes the algebraic part out of a cotangent of the last state of an arc. If that end `moves`, returns the
  // cotangent of its time, H. `weight` is 1, or 0 to leave the costs out.
  double pull_back_into(std::size_t arc, bool moves, Scalar weight, Cotangents<Scalar>& bars) {
    Consistency<Scalar>* const algebra = algebraic_part_at_end(arc);
    const double bar = algebra == nullptr ? 0 : algebra->pull_back(bars.state.data(), bars.parameters.data(), moves);
    return moves ? bar + flow.hamiltonian(last_slope(arc), bars.state.data(), weight) : 0;
  }

  // Adds the terminal cost and the motion of the end, dF/dT = H(T) + Phi_t.
  void pull_back_end(Scalar weight, Cotangents<Scalar>& bars) {
    const std::size_t arc = history.arcs().size() - 1;
    const bool moves = is_stop(arc) ? history.firing(arc).moves : boundary.end_moves();
    if (weight != 0) {
      costs.pull_back_terminal(history.end_time(), history.last_state(arc), moves, bars);
    }
    bars.end += pull_back_into(arc, moves, weight, bars);
  }

  // `end_slope` is dF/dT, if the end moves.
  [[nodiscard]] ResultSize size_of(double value, const Scalar* gradient, double end_slope) {
    return {
        .value = std::abs(value),
        .derivatives = largest_response(model.frame().input(Slot::parameters), gradient, model.definition().parameters),
        .moving_end = std::abs(end_slope * (history.end_time() - span().start)),
        .steps = steps};
  }

  void require_finite(const Cotangents<Scalar>& bars) const {
    if (const std::size_t i = first_not_finite(bars.parameters.data(), bars.parameters.size());
        i < bars.parameters.size()) {
      fail(ErrorKind::not_finite, "the derivative of ", flow.name(), " with respect to p[", i,
           "] is NaN or infinite between t = ", span().start, " and ", span().end, "; ", domain_remedy);
    }
  }

  void limit_steps(std::size_t steps, double t, const char* pass) const {
    if (steps > static_cast<std::size_t>(settings.max_steps)) {
      fail(ErrorKind::too_many_steps, "the ", pass, " pass took more than ", settings.max_steps,
           " steps and reached t = ", t, " of the span from ", span().start, " to ", span().end,
           settings.methods.implicit_method ? "; loosen"
                                            : "; if the problem is stiff leave the stepper to the library, else loosen",
           " the tolerances or raise Options::max_steps");
    }
  }
};

}  // namespace costate::detail
