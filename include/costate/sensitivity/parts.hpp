#pragma once

#include <cmath>
#include <cstddef>
#include <memory>
#include "costate/sensitivity/consistency.hpp"

#include "costate/sensitivity/boundary.hpp"
#include "costate/sensitivity/flow.hpp"
#include "costate/sensitivity/history.hpp"
#include "costate/sensitivity/options.hpp"
#include "costate/sensitivity/point_costs.hpp"

namespace costate::detail::inline COSTATE_ABI {

// What the forward and the reverse pass share. The parts refer to each other, so they stay where they are made.
template <Precision Scalar>
struct Parts {
  Parts(const Definition& definition, const Options& options, const LinearAlgebra<Scalar>& algebra)
      : settings(options, definition, algebra),
        model(definition, settings),
        consistency(definition.implicit ? std::make_unique<Consistency<Scalar>>(model) : nullptr) {}

  Settings<Scalar> settings;
  Model<Scalar> model;
  Boundary<Scalar> boundary{model};
  Flow<Scalar> flow{model};
  PointCosts<Scalar> costs{model};
  History<Scalar> history;
  std::unique_ptr<Consistency<Scalar>> consistency;  // for implicit dynamics

  [[nodiscard]] const Span& span() const { return history.solution().span(); }

  // Node k of the fixed steps.
  [[nodiscard]] double grid_time(double k) const {
    const auto steps = static_cast<double>(settings.options.steps);
    return k >= steps ? span().end : span().start + (span().end - span().start) * k / steps;
  }

  [[nodiscard]] double max_step() const {
    return settings.options.max_step > 0 ? settings.options.max_step : span().length() / 8;
  }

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

  // Adds the terminal cost and the motion of the end, dF/dT = H(T) + Phi_t. `weight` is 1, or 0 to leave the costs out.
  void pull_back_end(Scalar weight, Cotangents<Scalar>& bars) {
    const std::size_t arc = history.arcs().size() - 1;
    const Scalar* const x = history.last_state(arc);
    flow.enter(history.mode(arc));
    if (weight != 0) {
      costs.pull_back_terminal(span().end, x, boundary.end_moves(), bars);
    }
    if (Consistency<Scalar>* const algebra = algebraic_part(span().end, x, history.last_rate(arc))) {
      bars.end += algebra->pull_back(bars.state.data(), bars.parameters.data(), boundary.end_moves());
    }
    if (boundary.end_moves()) {
      bars.end += flow.hamiltonian(flow.slope_at(span().end, x, history.last_rate(arc)), bars.state.data(), weight);
    }
  }

  void require_finite(const Cotangents<Scalar>& bars) const {
    if (const std::size_t i = first_not_finite(bars.parameters.data(), bars.parameters.size());
        i < bars.parameters.size()) {
      fail(ErrorKind::not_finite, "the derivative of ", flow.name(), " with respect to p[", i,
           "] is NaN or infinite between t = ", span().start, " and ", span().end, "; ", domain_remedy);
    }
  }

  void limit_steps(std::size_t steps, double t, const char* pass) const {
    if (steps > static_cast<std::size_t>(settings.options.max_steps)) {
      fail(ErrorKind::too_many_steps, "the ", pass, " pass took more than ", settings.options.max_steps,
           " steps and reached t = ", t, " of the span from ", span().start, " to ", span().end,
           settings.methods.implicit_method ? "; loosen"
                                            : "; if the problem is stiff leave the stepper to the library, else loosen",
           " the tolerances or raise Options::max_steps");
    }
  }
};

}  // namespace costate::detail::inline COSTATE_ABI
