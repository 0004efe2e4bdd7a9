// The equations of an extremal, derived from the model, as an index-1 DAE in (x, w, u):
//
//   x' = f,    w' = -H_x,    and for each control either  u = a bound  or  u = clamp(u - H_u / k).
//
// For any k > 0 the last says that u minimises a convex H within its bounds, and the integrator locates where it
// saturates.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <string>
#include <utility>

#include "costate/detail/control/control_model.hpp"
#include "costate/solver.hpp"

namespace costate::detail {

class CanonicalSystem {
 public:
  // `curvature` holds k for each control.
  CanonicalSystem(const ControlModel& problem, const VectorXd& curvature, const Options& options)
      : problem_(problem),
        constants_(VectorXd::Zero(2 * problem.controls)),
        solver_(Access::make<Solver<>>(with_every_part<double>(define(curvature)), options)) {}

  // Integrates from y = (x, w) at `from` to `to`. Each control stays at its entry of `held`. Where that is NaN, the
  // control is solved for, starting from `u`. The sensitivities are with respect to y and `from`, and the value is the
  // running cost.
  Gradient<> run(const VectorXd& y, double from, double to, const VectorXd& held, const VectorXd& u,
                 bool with_sensitivities) {
    solver_.set(constants_,
                stack(held.array().isNaN().select(u, held).matrix(), held.array().isFinite().cast<double>().matrix()));
    if (with_sensitivities) {
      return solver_.sensitivities(stack(y, from, to));
    }
    Solution<> solution = solver_.solve(stack(y, from, to));
    return {.value = solution.value, .state = std::move(solution.state)};
  }

 private:
  [[nodiscard]] Arguments point_of(const Arguments& all) const {
    const auto n = static_cast<std::size_t>(problem_.n);
    const Reals& y = all[Slot::state];
    return arguments_of(slice(y, 0, n), slice(y, 2 * n, y.size() - 2 * n), {}, all[Slot::time][0]);
  }

  // The residuals of the DAE. The constants hold a value for each control, and then a flag that says if it is held.
  [[nodiscard]] Reals equations(const Arguments& all, const VectorXd& curvature) const {
    const auto n = static_cast<std::size_t>(problem_.n);
    const Arguments at = point_of(all);
    const Reals& u = at[Slot::control];
    const Reals& given = all[Slot::constants];
    const Reals slopes = partials({problem_.hamiltonian(at, slice(all[Slot::state], n, n))}, join(at[Slot::state], u));
    Reals h = join(problem_.rate(at), slopes);
    for (std::size_t i = 0; i < 2 * n; ++i) {
      h[i] = all[Slot::rate][i] + (i < n ? -h[i] : h[i]);
    }
    const Bounds<double> bounds = problem_.control_bounds();
    for (std::size_t j = 0; j < u.size(); ++j) {
      Real excess = h[2 * n + j] / curvature.data()[j];
      if (given[u.size() + j] > 0) {
        h[2 * n + j] = u[j] - given[j];
        continue;
      }
      excess = std::isfinite(bounds.lower.data()[j]) ? min(excess, u[j] - bounds.lower.data()[j]) : excess;
      h[2 * n + j] = std::isfinite(bounds.upper.data()[j]) ? max(excess, u[j] - bounds.upper.data()[j]) : excess;
    }
    return h;
  }

  [[nodiscard]] Definition define(const VectorXd& curvature) const {
    const auto size = static_cast<std::size_t>(2 * problem_.n);
    const auto controls = static_cast<std::size_t>(problem_.controls);
    const auto time = [](std::size_t k) {
      return SpanEnd{
          .callable = {"an end of an arc", [k](const Arguments& all) { return Reals{all[Slot::parameters][k]}; }}};
    };
    return {.states = size + controls,
            .parameters = size + 2,
            .dynamics = {"the equations of the extremal",
                         [this, curvature](const Arguments& all) { return equations(all, curvature); }},
            .implicit = true,
            .initial = {{},
                        {"the start of an arc",
                         [=](const Arguments& all) {
                           return join(slice(all[Slot::parameters], 0, size), slice(all[Slot::constants], 0, controls));
                         }}},
            .start = time(size),
            .end = time(size + 1),
            .running_costs = {{"running_cost",
                               [this](const Arguments& all) { return Reals{problem_.running_cost(point_of(all))}; }}},
            .constants = problem_.constants_after(constants_),
            .large_systems = problem_.large_systems,
            .names = {EntryNames("x", [this](std::size_t i) { return name_of_state(i); }),
                      EntryNames("p", [this, size](std::size_t k) {
                        return k < size ? "the initial value of " + name_of_state(k) : "an end of the arc";
                      })}};
  }

  [[nodiscard]] std::string name_of_state(std::size_t i) const {
    const auto n = static_cast<std::size_t>(problem_.n);
    return i < 2 * n ? text(i < n ? "" : "the costate of ", problem_.names.states[i % n])
                     : problem_.control_names[i - 2 * n];
  }

  const ControlModel& problem_;
  Constants constants_;
  Solver<> solver_;
};

}  // namespace costate::detail
