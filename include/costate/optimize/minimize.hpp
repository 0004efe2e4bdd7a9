#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "costate/optimize/lbfgs.hpp"
#include "costate/optimize/levenberg_marquardt.hpp"
#include "costate/optimize/multi_start.hpp"
#include "costate/optimize/second_opinion.hpp"
#include "costate/optimize/uncertainty.hpp"

namespace costate {
namespace detail::inline COSTATE_ABI {

template <Precision Scalar>
class Minimizer {
  using Point = typename ObjectiveSolver<Scalar>::Point;

 public:
  Minimizer(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options)
      : objective_(objective),
        options_(options),
        coordinates_(start, static_cast<std::size_t>(objective.parameters()), options, Units::as_given),
        solver_(objective, options.solver),
        uncertainty_(objective, options),
        starts_(coordinates_, options) {}

  Minimum<Scalar> run() && {
    result_.algorithm = uncertainty_.has_jacobian() ? "Levenberg-Marquardt" : "L-BFGS";
    if (options_.starts > 1 && options_.solver.steps == 0 && options_.solver.rtol < exploring_rtol) {
      explore();
    } else {
      starts_.run([&](const Point& z) { return search_from(z, solver_, options_.solver.rtol); }, result_);
    }
    starts_.report_best(result_);
    uncertainty_.add_to(result_, solver_, coordinates_.start_of_p(), {0, result_.parameters.size()});
    return std::move(result_);
  }

 private:
  static constexpr double exploring_rtol = 1e-6;

  // Most starts lead nowhere, so only the best is followed to the full tolerance.
  void explore() {
    Options loose = options_.solver;
    loose.rtol = exploring_rtol;
    ObjectiveSolver<Scalar> explorer(objective_, loose);
    starts_.run([&](const Point& z) { return search_from(z, explorer, loose.rtol); }, result_);
    LocalMinimum<Scalar>& best = result_.starts[0];
    if (!starts_.has_stopped()) {
      best = search_from(coordinates_.to_z(best.parameters.template cast<double>()), solver_, options_.solver.rtol,
                         best.iterations);
    }
  }

  Iterate<Point> evaluate_in_p(const Point& p, ObjectiveSolver<Scalar>& solver) {
    ++result_.evaluations;
    if (uncertainty_.has_jacobian()) {
      auto normal = solver.normal_equations(p);
      return {p, normal.value, std::move(normal.gradient), std::move(normal.matrix)};
    }
    Iterate<Point> at{p, 0, {}};
    at.value = solver(p, at.gradient);
    return at;
  }

  Iterate<Point> evaluate(const Point& z, ObjectiveSolver<Scalar>& solver) {
    Iterate<Point> at = evaluate_in_p(coordinates_.to_p(z), solver);
    const Point slopes = coordinates_.slopes(at.p);
    at.p = z;
    at.gradient.array() *= slopes.array();
    if (uncertainty_.has_jacobian()) {
      at.curvature = slopes.asDiagonal() * at.curvature * slopes.asDiagonal();
    }
    if (!at.gradient.allFinite() || !at.curvature.allFinite()) {
      fail(ErrorKind::not_finite, "the derivatives of F overflow; scale the model, or start elsewhere");
    }
    return at;
  }

  std::optional<double> try_value(const Point& p, ObjectiveSolver<Scalar>& solver) {
    std::optional<double> value;
    ++result_.evaluations;
    succeeds([&] { value = solver.value(p); }, &failure_);
    return value;
  }

  LocalMinimum<Scalar> search_from(const Point& z, ObjectiveSolver<Scalar>& solver, double rtol, int iterations = 0) {
    const double noise = std::max(1e-3 * rtol, 8 * epsilon<Scalar>);
    LocalMinimum<Scalar> local = descend_from(z, solver, noise, iterations);
    bool gained = true;
    while (gained && !starts_.has_stopped() && (local.converged || local.stop == Stop::blocked)) {
      const double least_gain = 1e3 * noise * std::abs(local.value);
      gained = false;
      succeeds([&] {
        if (const auto lower = second_opinion(local.parameters.template cast<double>(), solver, least_gain)) {
          LocalMinimum<Scalar> next = descend_from(coordinates_.to_z(*lower), solver, noise, local.iterations);
          gained = next.value < local.value - least_gain;
          local = gained ? std::move(next) : local;
        }
      });
    }
    return local;
  }

  std::optional<Point> second_opinion(const Point& p, ObjectiveSolver<Scalar>& solver, double least_gain) {
    if (!uncertainty_.has_jacobian() && p.size() > Uncertainty<Scalar>::most_for_hessian) {
      return std::nullopt;
    }
    Iterate<Point> at = evaluate_in_p(p, solver);
    if (!uncertainty_.has_jacobian()) {
      at.curvature = solver.hessian_by_differences(p);
    }
    return find_lower_point<Point>(at, coordinates_, least_gain,
                                   [&](const Point& trial) { return try_value(trial, solver); });
  }

  LocalMinimum<Scalar> descend_from(const Point& z, ObjectiveSolver<Scalar>& solver, double noise, int iterations) {
    const auto try_evaluate = [&](const Point& trial) {
      std::optional<Iterate<Point>> at;
      succeeds([&] { at = evaluate(trial, solver); }, &failure_);
      return at;
    };
    if (uncertainty_.has_jacobian()) {
      const auto value = [&](const Point& trial) { return try_value(coordinates_.to_p(trial), solver); };
      return descend(LevenbergMarquardt<Point>(value, try_evaluate, evaluate(z, solver), coordinates_.bounds(),
                                               coordinates_.reach(), noise),
                     iterations);
    }
    return descend(Lbfgs<Point>(try_evaluate, evaluate(z, solver), coordinates_.bounds(), noise), iterations);
  }

  template <class Search>
  LocalMinimum<Scalar> descend(Search search, int iterations) {
    LocalMinimum<Scalar> local{.stop = Stop::max_iterations, .reason = "max_iterations was reached"};
    local.iterations = iterations;
    while (local.stop == Stop::max_iterations && local.iterations < options_.max_iterations) {
      const StepOutcome outcome = search.step();
      const bool requested = starts_.should_stop(++local.iterations, search.best().value, search.best().p);
      if (outcome == StepOutcome::converged) {
        local.stop = Stop::converged;
        local.reason = "F no longer falls";
      } else if (outcome == StepOutcome::stuck) {
        local.stop = Stop::blocked;
        local.reason = "F falls towards points where the solve fails (" + failure_ + ")";
      } else if (requested) {
        local.stop = Stop::requested;
        local.reason = "stop_if asked for the end";
      }
    }
    local.parameters = coordinates_.to_p(search.best().p).template cast<Scalar>();
    local.value = static_cast<Scalar>(search.best().value);
    local.converged = local.stop == Stop::converged;
    return local;
  }

  const Objective<Scalar>& objective_;
  const MinimizeOptions& options_;
  Coordinates<Point> coordinates_;
  ObjectiveSolver<Scalar> solver_;
  Uncertainty<Scalar> uncertainty_;
  MultiStart<Point> starts_;
  Minimum<Scalar> result_;
  std::string failure_;  // of the last trial that failed
};

}  // namespace detail::inline COSTATE_ABI

inline namespace COSTATE_ABI {

// A local minimum of F near `start`, by Levenberg-Marquardt for least squares and L-BFGS otherwise. The search backs
// away from points where the solve fails; at the start itself a failure is thrown.
template <Precision Scalar>
Minimum<Scalar> minimize(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options = {}) {
  return detail::Minimizer<Scalar>(objective, start, options).run();
}

template <int N, int M, Precision Scalar>
Minimum<Scalar> minimize(const Problem<N, M, Scalar>& problem, const Values& start,
                         const MinimizeOptions& options = {}) {
  return minimize(Objective<Scalar>(problem), start, options);
}

}  // namespace COSTATE_ABI
}  // namespace costate
