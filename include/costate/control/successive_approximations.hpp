// Successive approximations for a ControlProblem; see sweeps.hpp.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "costate/control/grid_solver.hpp"
#include "costate/control/pontryagin.hpp"
#include "costate/control/sweeps.hpp"

namespace costate {

struct SweepOptions {
  SweepKind kind = SweepKind::extended;
  Eigen::Index intervals = 100;  // on each of which the control is constant
  double tolerance = 1e-6;       // of the gradient within the bounds, relative to that of the guess
  int max_iterations = 2000;
  double rho = 1;                    // at first
  Eigen::MatrixXd initial_states{};  // a row for each trajectory that the control serves; by default the problem's own
  Options solver{};
};

namespace detail::inline COSTATE_ABI {

class SuccessiveApproximations {
 public:
  SuccessiveApproximations(const ControlDefinition& problem, const SweepOptions& options)
      : problem_(problem),
        options_(options),
        solver_(problem, options.solver),
        bounds_(problem.control_bounds()),
        augmented_(with_jacobian(augmented_hamiltonian(problem)), problem.controls,
                   2 * problem.n + problem.controls + 2),
        sweeps_{options.kind, options.rho} {
    problem.require_unconstrained("successive_approximations");
    if (options.intervals < 1 || !(options.rho > 0 && options.tolerance > 0)) {
      misuse("intervals is ", options.intervals, ", rho ", options.rho, " and the tolerance ", options.tolerance,
             ", expected positive numbers");
    }
  }

  ControlSolution run() && {
    ControlSolution result;
    result.method = "successive approximations";
    result.end_with(Stop::max_iterations, "max_iterations was reached");
    Sweep now = sweep(sample_control(
        problem_, [&](double t) { return problem_.first_control(t); }, problem_.end, options_.intervals));
    const double goal = options_.tolerance * slope(now);
    for (; result.stop == Stop::max_iterations && result.iterations < options_.max_iterations; ++result.iterations) {
      if (std::optional<Sweep> next = sweeps_.improve(now, [&] { return sweep(update(now)); })) {
        now = std::move(*next);
      } else if (options_.kind == SweepKind::basic) {
        result.end_with(Stop::stalled, "the basic sweep diverges; use SweepKind::extended");
      } else {
        // The fall of the cost is the square of the slope, and meets rounding first.
        result.end_with(slope(now) <= 100 * goal ? Stop::converged : Stop::stalled, "the cost no longer falls");
      }
      if (slope(now) <= goal) {
        result.end_with(Stop::converged, "the control minimises the mean of H on each interval");
      }
    }
    result.value = now.value;
    result.constraint_error = 0;
    result.control = now.control;
    result.state = now.runs[0].state;
    result.costate = now.runs[0].costate;
    result.final_time = problem_.end;
    ControlDefinition first = problem_;
    first.set_initial_state(result.state(problem_.start));
    Hamiltonian hamiltonian(first);
    result.pontryagin = PontryaginCheck(first, hamiltonian, result).run(pontryagin_tolerance);
    if (result.converged && now.runs.size() == 1 && goal == 0 && result.pontryagin.optimality > pontryagin_tolerance) {
      result.end_with(Stop::stalled,
                      "the guess is a stationary point of H that is not its minimum; give another guess");
    }
    return result;
  }

 private:
  struct Sweep {
    ControlGrid control;
    std::vector<ControlGradient> runs;
    double value = 0;
    MatrixXd gradient;

    [[nodiscard]] double slope_towards(const Sweep& next) const {
      return gradient.cwiseProduct(next.control.values - control.values).sum();
    }
  };

  // Of u. The data are x, w, the present control, t and rho.
  static Formula augmented_hamiltonian(const ControlDefinition& problem) {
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

  Sweep sweep(ControlGrid control) {
    const Index count = std::max<Index>(options_.initial_states.rows(), 1);
    Sweep result{std::move(control), {}, 0, MatrixXd::Zero(options_.intervals, problem_.controls)};
    for (Index k = 0; k < count; ++k) {
      const Values x0 = options_.initial_states.rows() == 0 ? Values() : Values(options_.initial_states.row(k));
      const ControlGradient& run = result.runs.emplace_back(solver_.gradient(result.control, {.initial_state = x0}));
      result.value += run.value / static_cast<double>(count);
      result.gradient += run.gradient / static_cast<double>(count);
    }
    return result;
  }

  // The norm of the gradient, without the entries that press against a bound.
  [[nodiscard]] double slope(const Sweep& now) const {
    double sum = 0;
    for (Index k = 0; k < options_.intervals; ++k) {
      const VectorXd gradient = now.gradient.row(k);
      sum += bounds_.free_variables(now.control.values.row(k), gradient).cwiseProduct(gradient).squaredNorm();
    }
    return std::sqrt(sum);
  }

  ControlGrid update(const Sweep& now) {
    ControlGrid control = now.control;
    for (Index k = 0; k < options_.intervals; ++k) {
      control.values.row(k) = update(now, k);
    }
    return control;
  }

  // Over the two Gauss points of interval k in each trajectory.
  VectorXd update(const Sweep& now, Index k) {
    const VectorXd present = now.control.values.row(k);
    std::vector<VectorXd> points;
    for (const ControlGradient& run : now.runs) {
      for (const double node : {0.21132486540518713, 0.7886751345948129}) {
        const double t = now.control.times[k] + node * step();
        points.push_back(stack(run.state(t), run.costate(t), present, t, sweeps_.penalty()));
      }
    }
    VectorXd correction = VectorXd::Zero(present.size());
    const auto mean = [&](const VectorXd& u) {
      VectorXd sum = stack(correction.dot(u - present), correction);
      for (const VectorXd& point : points) {
        sum += augmented_(u, point) / static_cast<double>(points.size());
      }
      return sum.allFinite() ? std::optional(Iterate<VectorXd>{u, sum[0], sum.tail(u.size())}) : std::nullopt;
    };
    // The exact slope replaces that of the quadrature, so that the sweeps settle where the gradient is zero.
    correction = now.gradient.row(k).transpose() / step() - mean(present).value().gradient;
    return sweeps_.update(mean, mean(present).value(), bounds_, 50, 1e-15);
  }

  const ControlDefinition& problem_;
  const SweepOptions& options_;
  GridSolver solver_;
  Bounds<VectorXd> bounds_;
  PointFunction augmented_;
  Sweeps sweeps_;
};

}  // namespace detail::inline COSTATE_ABI

inline namespace COSTATE_ABI {

// With several trajectories the value is their mean, and the state, the costate and the check are those of the first.
template <int N, int U, int M>
ControlSolution successive_approximations(const ControlProblem<N, U, M>& problem, const SweepOptions& options = {}) {
  return detail::SuccessiveApproximations(problem.definition(), options).run();
}

}  // namespace COSTATE_ABI
}  // namespace costate
