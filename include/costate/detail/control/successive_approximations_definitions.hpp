// Successive approximations for a ControlProblem; see sweeps.hpp. Each sweep minimises H only locally, so where the
// sweeps settle, the control leaps to any distant one that is better (leaps.hpp), and they go on.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "costate/control/successive_approximations.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/ending.hpp"
#include "costate/detail/control/principle/pontryagin.hpp"
#include "costate/detail/control/principle/pontryagin_check.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/optimize/sweeps.hpp"

namespace costate::detail {

class SuccessiveApproximations {
 public:
  SuccessiveApproximations(const ControlModel& problem, const SweepOptions& options)
      : problem_(problem),
        options_(options),
        solver_(Access::make<GridSolver>(problem, options.solver)),
        bounds_(problem.control_bounds()),
        augmented_(with_jacobian(augmented_hamiltonian(problem)), problem.controls,
                   2 * problem.n + problem.controls + 2, problem.constants),
        rule_{options.kind, options.rho} {
    problem.require_unconstrained("successive_approximations");
    if (options.intervals < 1 || !(options.rho > 0 && options.tolerance > 0)) {
      misuse("intervals is ", options.intervals, ", rho ", options.rho, " and the tolerance ", options.tolerance,
             ", expected positive numbers");
    }
  }

  ControlSolution run() && {
    ControlSolution result;
    result.method = "successive approximations";
    SolvedControl now = solve(sample_control(
        problem_, [&](double t) { return problem_.first_control(t); }, problem_.end, options_.intervals));
    // The check is made on the first trajectory, so it needs a problem that starts where that does.
    ControlModel first = problem_;
    first.set_initial_state(now.runs[0].state(problem_.start));
    Hamiltonian hamiltonian(first);
    bool leapt = true;
    while (leapt) {
      settle(now, result);
      const std::array phases{&hamiltonian};
      PontryaginCheck check(phases, result);
      const Leaps leaps(hamiltonian, cells_of(now), check.sizes());
      result.pontryagin = std::move(check).run(pontryagin_tolerance);
      leapt = result.stop != Stop::max_iterations && leaps.size() > pontryagin_tolerance && leap(leaps, now);
      // A jump of the control can be off by half an interval, which leaves a fall of that order.
      if (result.converged &&
          leaps.size() > std::max(pontryagin_tolerance, 1 / static_cast<double>(options_.intervals))) {
        end_with(result, Stop::stalled,
                 "a distant control makes H lower, but not the cost on this grid; use more intervals, bound the "
                 "control, or use optimal_control");
      }
    }
    return result;
  }

 private:
  // The fall of the cost is the square of the slope, so it meets rounding first. If the cost no longer falls, a slope
  // within this factor of the goal still counts as converged.
  static constexpr double slack_at_rounding = 100;
  // The limit on the iterations of L-BFGS for the control of one interval. It needs no solves, so they are cheap.
  static constexpr int iterations_on_interval = 50;
  // The mean of H is a formula at fixed points, so its only error is rounding.
  static constexpr double relative_error_of_h = 1e-15;

  // H is averaged over these two points of each interval, (3 -+ sqrt(3)) / 6.
  static constexpr std::array gauss_nodes{0.21132486540518713, 0.7886751345948129};

  // A control with its trajectories, their mean cost, and the gradient of that.
  struct SolvedControl {
    ControlGrid control;
    std::vector<ControlGradient> runs;
    double value = 0;
    MatrixXd gradient;

    [[nodiscard]] double slope_towards(const SolvedControl& next) const {
      return gradient.cwiseProduct(next.control.values - control.values).sum();
    }
  };

  // Sweeps until the control is stationary, and writes the outcome.
  void settle(SolvedControl& now, ControlSolution& result) {
    end_with(result, Stop::max_iterations, "max_iterations was reached");
    rule_ = {options_.kind, options_.rho};
    goal_ = std::max(goal_, options_.tolerance * slope(now));
    for (; result.stop == Stop::max_iterations && result.iterations < options_.max_iterations; ++result.iterations) {
      if (std::optional<SolvedControl> next = rule_.improve(now, [&] { return solve(update(now)); })) {
        now = std::move(*next);
      } else if (options_.kind == SweepKind::basic) {
        end_with(result, Stop::stalled, "the basic sweep diverges; use SweepKind::extended");
      } else {
        end_with(result, slope(now) <= slack_at_rounding * goal_ ? Stop::converged : Stop::stalled,
                 "the cost no longer falls");
      }
      if (slope(now) <= goal_) {
        end_with(result, Stop::converged, "the control minimises the mean of H on each interval");
      }
    }
    result.value = now.value;
    result.constraint_error = 0;
    result.control = now.control;
    result.state = now.runs[0].state;
    result.costate = now.runs[0].costate;
    result.final_time = problem_.end;
  }

  // The two Gauss points of interval k in each trajectory.
  [[nodiscard]] std::vector<Hamiltonian::Point> points_of(const SolvedControl& now, Index k) const {
    std::vector<Hamiltonian::Point> points;
    for (const ControlGradient& run : now.runs) {
      for (const double node : gauss_nodes) {
        const double t = now.control.times[k] + node * step();
        points.push_back({run.state(t), now.control.values.row(k), run.costate(t), {}, t});
      }
    }
    return points;
  }

  [[nodiscard]] std::vector<ControlCell> cells_of(const SolvedControl& now) const {
    std::vector<ControlCell> cells;
    cells.reserve(static_cast<std::size_t>(options_.intervals));
    for (Index k = 0; k < options_.intervals; ++k) {
      cells.push_back(
          {now.control.times[k], now.control.times[k] + step(), points_of(now, k), free_gradient(now, k) / step()});
    }
    return cells;
  }

  // Makes as many of the best leaps as lower the cost, and returns false if not even one does.
  bool leap(const Leaps& leaps, SolvedControl& now) {
    const std::vector<std::size_t> ranked = leaps.ranked();
    for (std::size_t count = ranked.size(); count > 0; count /= 2) {
      ControlGrid control = now.control;
      for (const std::size_t k : std::span(ranked).first(count)) {
        control.values.row(static_cast<Index>(k)) = leaps.cells()[k].best;
      }
      std::optional<SolvedControl> next;
      succeeds([&] { next = solve(std::move(control)); });
      if (next && next->value < now.value - least_real_gain(now.value, noise_of_objective<double>(options_.solver))) {
        // The guess had no slope to measure the tolerance by, and the leap may have landed on almost none.
        const double mean_slope = (now.value - next->value) / (next->control.values - now.control.values).norm();
        goal_ = std::max(goal_, options_.tolerance * mean_slope);
        now = std::move(*next);
        return true;
      }
    }
    return false;
  }

  // H with its penalty, as a function of u. The data are x, w, the present control, t and rho.
  static PointFormula augmented_hamiltonian(const ControlModel& problem) {
    return [&problem](const Reals& u, const Reals& data) {
      Unstack given(data);
      const Reals x = given.take(problem.n);
      const Reals w = given.take(problem.n);
      const Reals present = given.take(problem.controls);
      const Real t = given.one();
      const auto motion = [&](const Reals& control) {
        const Arguments at = arguments_of(x, control, {}, t);
        return join(problem.rate(at), partials({problem.hamiltonian(at, w)}, x));
      };
      Reals change = motion(u);
      const Reals before = motion(present);
      std::transform(change.begin(), change.end(), before.begin(), change.begin(), std::minus<>());
      return Reals{problem.hamiltonian(arguments_of(x, u, {}, t), w) + given.one() / 2 * inner(change, change)};
    };
  }

  [[nodiscard]] double step() const {
    return (problem_.end - problem_.start) / static_cast<double>(options_.intervals);
  }

  SolvedControl solve(ControlGrid control) {
    const Index count = std::max<Index>(options_.initial_states.rows(), 1);
    SolvedControl result{std::move(control), {}, 0, MatrixXd::Zero(options_.intervals, problem_.controls)};
    for (Index k = 0; k < count; ++k) {
      const Values x0 = options_.initial_states.rows() == 0 ? Values() : Values(options_.initial_states.row(k));
      const ControlGradient& run = result.runs.emplace_back(solver_.gradient(result.control, {.initial_state = x0}));
      result.value += run.value / static_cast<double>(count);
      result.gradient += run.gradient / static_cast<double>(count);
    }
    return result;
  }

  // The gradient on interval k, without the entries that press against a bound.
  [[nodiscard]] VectorXd free_gradient(const SolvedControl& now, Index k) const {
    const VectorXd gradient = now.gradient.row(k);
    return bounds_.free_variables(now.control.values.row(k), gradient).cwiseProduct(gradient);
  }

  [[nodiscard]] double slope(const SolvedControl& now) const {
    double sum = 0;
    for (Index k = 0; k < options_.intervals; ++k) {
      sum += free_gradient(now, k).squaredNorm();
    }
    return std::sqrt(sum);
  }

  ControlGrid update(const SolvedControl& now) {
    ControlGrid control = now.control;
    for (Index k = 0; k < options_.intervals; ++k) {
      control.values.row(k) = update(now, k);
    }
    return control;
  }

  VectorXd update(const SolvedControl& now, Index k) {
    const VectorXd present = now.control.values.row(k);
    std::vector<VectorXd> points;
    for (const Hamiltonian::Point& at : points_of(now, k)) {
      points.push_back(stack(at.x, at.w, present, at.t, rule_.penalty()));
    }
    VectorXd correction = VectorXd::Zero(present.size());
    const auto mean = [&](const VectorXd& u) {
      VectorXd sum = stack(correction.dot(u - present), correction);
      for (const VectorXd& point : points) {
        sum += augmented_(u, point) / static_cast<double>(points.size());
      }
      return sum.allFinite() ? std::optional(Iterate<double>{u, sum[0], sum.tail(u.size())}) : std::nullopt;
    };
    // The exact slope replaces that of the quadrature, so that the sweeps settle where the gradient is zero.
    correction = now.gradient.row(k).transpose() / step() - mean(present).value().gradient;
    return rule_.update(mean, mean(present).value(), bounds_, iterations_on_interval, relative_error_of_h);
  }

  const ControlModel& problem_;
  const SweepOptions& options_;
  GridSolver solver_;
  Bounds<double> bounds_;
  PointFunction augmented_;
  SweepRule rule_;
  double goal_ = 0;  // the slope at which the sweeps have converged
};

COSTATE_INLINE ControlSolution run_successive_approximations(const ControlDefinition& definition,
                                                             const SweepOptions& options) {
  const MaskedTraps traps;
  const ControlModel problem(definition);
  return SuccessiveApproximations(problem, options).run();
}

}  // namespace costate::detail
