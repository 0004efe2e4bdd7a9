// The calls of control/mean_field.hpp: what they refuse, how a characteristic becomes their result, and how that
// prints.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <iomanip>
#include <memory>
#include <ostream>
#include <sstream>
#include <utility>
#include <vector>

#include "costate/control/mean_field.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/mean_field/search.hpp"

namespace costate {
namespace detail::cloud {

inline ControlModel checked_particle(const ControlDefinition& definition) {
  ControlModel problem(definition);
  const auto refuse = [](bool present, const char* what, const char* remedy) {
    if (present) {
      misuse("the problem of a particle in a cloud cannot have ", what, "; ", remedy);
    }
  };
  const auto has = [](const Selection& states) { return !Access::inside(states).empty(); };
  refuse(problem.path_count > 0 || problem.has_state_bounds() || !problem.points.empty(),
         "path constraints, state bounds or constraints at interior points, since one control cannot in general meet "
         "them for all particles",
         "use control_bounds, or a penalty in running_cost");
  refuse(problem.terminal_count() > 0 || !problem.control_at_end.empty() || !problem.links.empty() ||
             has(problem.periodic_states),
         "terminal, boundary or periodic constraints, since one control cannot in general meet them for all particles",
         "use a penalty in terminal_cost");
  refuse(!problem.soft_constraints.empty(), "soft constraints, since each particle would need controls of its own",
         "write their penalty in running_cost");
  refuse(problem.has_free_end(), "a free final time, since the HJB equation starts from a given one",
         "give span() a number");
  refuse(!problem.phases.empty(), "phases, since the HJB equation has one H", "branch on t in the callables");
  refuse(has(problem.free_states) || !problem.initial_constraints.empty() || !problem.initial_costs.empty(),
         "a free initial state, or costs and constraints at the start, since the cloud is the start", "leave them out");
  refuse(problem.has_rate_bounds(), "bounds on the rate of the control, since V would then depend on the control too",
         "make the control a state, and its rate the control");
  refuse(!problem.parameter_lower.empty() || !problem.parameter_upper.empty(),
         "bounds on its parameters, since they are its label and are not optimised", "leave the bounds out");
  problem.set_initial_state(VectorXd::Zero(problem.n));  // The cloud takes its place.
  problem.require_complete();
  return problem;
}

inline const MeanFieldOptions& checked_options(const MeanFieldOptions& options) {
  if (!(options.tolerance > 0 && options.tolerance < 1) || options.starts < 1 || options.max_iterations < 0) {
    misuse("the tolerance is ", options.tolerance, ", starts ", options.starts, " and max_iterations ",
           options.max_iterations, ", expected a tolerance between 0 and 1, a start, and no negative count");
  }
  return options;
}

inline Curve curve_of(const Characteristic& path, const ControlModel& problem) {
  return [control = path.control, bounds = problem.control_bounds(), start = path.start, end = problem.end](double t) {
    if (!(start <= t && t <= end)) {
      misuse("the control was asked for at t = ", t, ", expected a time from ", start, " to ", end);
    }
    return bounds.project(control.at(t == start ? 0 : (t - start) / (end - start)));
  };
}

// The minimiser of H is more accurate than the end of a polynomial. But on a singular arc H is flat and any control
// minimises it, so there the characteristic's own control is the feedback.
inline VectorXd feedback_of(const Characteristic& path, const MeanHamiltonian::Least& least,
                            const Bounds<double>& bounds, double flat_fall) {
  // The two agree this closely, relative to the size of the control, wherever H determines it.
  constexpr double agreement = 1e-2;
  const VectorXd own = path.control.at(0);
  const bool agrees = ((least.control - own).array().abs() <= agreement * sizes_of(path.control, bounds).array()).all();
  return agrees || least.fall > flat_fall ? least.control : own;
}

inline MeanFieldValue evaluate(Search& search, double t, const Cloud& given) {
  const ControlModel& problem = search.problem();
  if (!(problem.start <= t && t <= problem.end)) {
    misuse("the time of the cloud is ", t, ", expected one from ", problem.start, " to ", problem.end);
  }
  const std::vector<Particles> levels = with_samples(read_cloud(given, problem));
  const Attempt best = search.run(t, levels);
  const Characteristic& path = best.path;
  const MeanHamiltonian::Least least = search.least_at_start(path);
  // The gap bounds a mean over the span, and a single time can be further off.
  const double allowed =
      std::sqrt(search.options().tolerance) * std::max(least.size, path.span > 0 ? best.size / path.span : 0);
  MeanFieldValue result{.value = path.value,
                        .derivative = path.w(0).transpose(),
                        .flat_derivative = path.costs.array() - path.value,
                        .feedback = feedback_of(path, least, problem.control_bounds(), allowed),
                        .time_derivative = path.time_derivative(),
                        .hamiltonian = least.value,
                        .residual = path.time_derivative() + least.value,
                        .gap = best.gap,
                        .control = curve_of(path, problem),
                        .final_states = path.states.back().transpose(),
                        .stop = best.stop,
                        .reason = best.reason,
                        .iterations = search.iterations()};
  if (result.stop == Stop::converged && !(std::abs(result.residual) <= allowed)) {
    result.stop = Stop::stalled;
    result.reason =
        "the HJB equation does not hold at this time; bound the control if H has no minimum, or use more starts";
  }
  result.converged = result.stop == Stop::converged;
  return result;
}

}  // namespace detail::cloud

COSTATE_INLINE MeanFieldSolver::MeanFieldSolver(const detail::ControlDefinition& particle,
                                                const MeanFieldOptions& options) {
  const detail::MaskedTraps traps;
  search_ = std::make_unique<detail::cloud::Search>(detail::cloud::checked_particle(particle),
                                                    detail::cloud::checked_options(options));
}

COSTATE_INLINE MeanFieldSolver::MeanFieldSolver(MeanFieldSolver&& other) noexcept = default;
COSTATE_INLINE MeanFieldSolver& MeanFieldSolver::operator=(MeanFieldSolver&& other) noexcept = default;
COSTATE_INLINE MeanFieldSolver::~MeanFieldSolver() = default;

COSTATE_INLINE MeanFieldValue MeanFieldSolver::solve(double t, const Cloud& cloud) {
  const detail::MaskedTraps traps;
  return detail::cloud::evaluate(*search_, t, cloud);
}

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const MeanFieldValue& result) {
  const detail::MaskedTraps traps;
  std::ostringstream text;
  const Eigen::Index count = result.derivative.rows();
  text << "the mean-field value of " << count << (count == 1 ? " particle" : " particles")
       << (result.converged ? " converged" : " has NOT converged") << " after " << result.iterations
       << " iterations: " << result.reason << std::setprecision(10) << "\n  V             " << result.value
       << "\n  feedback     ";
  for (const double u : result.feedback) {
    text << ' ' << u;
  }
  text << "\n  dV/dt         " << result.time_derivative << "\n  least mean H  " << result.hamiltonian
       << std::setprecision(2) << "\n  HJB residual  " << result.residual << "\n  gap           " << result.gap << '\n';
  return out << text.str();
}

}  // namespace costate
