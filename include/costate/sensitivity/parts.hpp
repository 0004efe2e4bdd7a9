#pragma once

#include <cstddef>

#include "costate/sensitivity/boundary.hpp"
#include "costate/sensitivity/flow.hpp"
#include "costate/sensitivity/history.hpp"
#include "costate/sensitivity/options.hpp"
#include "costate/sensitivity/point_costs.hpp"

namespace costate::detail::inline COSTATE_ABI {

// What the forward and the reverse pass share. The parts refer to each other, so they stay where they are made.
template <Precision Scalar>
struct Parts {
  Parts(const Definition& definition, const Options& options)
      : settings(options, definition.states), model(definition, options.backend) {}

  Settings<Scalar> settings;
  Model<Scalar> model;
  Boundary<Scalar> boundary{model};
  Flow<Scalar> flow{model};
  PointCosts<Scalar> costs{model};
  History<Scalar> history;

  [[nodiscard]] const Span& span() const { return history.solution().span(); }

  // Node k of the fixed steps.
  [[nodiscard]] double grid_time(double k) const {
    const auto steps = static_cast<double>(settings.options.steps);
    return k >= steps ? span().end : span().start + (span().end - span().start) * k / steps;
  }

  [[nodiscard]] double max_step() const {
    return settings.options.max_step > 0 ? settings.options.max_step : span().length() / 8;
  }

  void limit_steps(std::size_t steps, double t, const char* pass) const {
    if (steps > static_cast<std::size_t>(settings.options.max_steps)) {
      fail(ErrorKind::too_many_steps, "the ", pass, " pass took more than ", settings.options.max_steps,
           " steps and reached t = ", t, " of the span from ", span().start, " to ", span().end,
           "; the problem may be stiff. Loosen the tolerances or raise Options::max_steps");
    }
  }
};

}  // namespace costate::detail::inline COSTATE_ABI
