// The search for a minimum from one start after another. Each thread has its own.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "costate/optimize/information.hpp"
#include "costate/optimize/lbfgs.hpp"
#include "costate/optimize/levenberg_marquardt.hpp"
#include "costate/optimize/multi_start.hpp"
#include "costate/optimize/second_opinion.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class LocalSearch {
  using Point = typename ObjectiveSolver<Scalar>::Point;

 public:
  // `solver` replaces that of the options.
  LocalSearch(const Objective<Scalar>& objective, const MinimizeOptions& options, const Options& solver,
              const Coordinates<Point>& coordinates, MultiStart<Point>& starts)
      : options_(options),
        coordinates_(coordinates),
        starts_(starts),
        solver_(objective, solver),
        information_(objective, solver_),
        noise_(noise_of_objective<Scalar>(solver)) {}

  [[nodiscard]] const char* algorithm() const { return information_.has_jacobian() ? "Levenberg-Marquardt" : "L-BFGS"; }
  Information<Scalar>& information() { return information_; }
  [[nodiscard]] int evaluations() const { return evaluations_; }

  LocalMinimum<Scalar> from(const Point& z, int iterations = 0) {
    solver_.forget_pivots();
    information_.forget();
    LocalMinimum<Scalar> local = descend_from(z, iterations);
    bool gained = true;
    while (gained && !starts_.has_stopped() && (local.converged || local.stop == Stop::blocked)) {
      const double least_gain = 1e3 * noise_ * std::abs(local.value);
      gained = false;
      succeeds([&] {
        if (const auto lower = second_opinion(local.parameters.template cast<double>(), least_gain)) {
          LocalMinimum<Scalar> next = descend_from(coordinates_.to_z(*lower), local.iterations);
          gained = next.value < local.value - least_gain;
          local = gained ? std::move(next) : local;
        }
      });
    }
    return local;
  }

 private:
  Iterate<Point> evaluate_in_p(const Point& p) {
    ++evaluations_;
    if (information_.has_jacobian()) {
      const auto& squares = information_.at(p);
      return {p, squares.value, squares.gradient, squares.matrix};
    }
    Iterate<Point> at{p, 0, {}};
    at.value = solver_(p, at.gradient);
    return at;
  }

  Iterate<Point> evaluate(const Point& z) {
    Iterate<Point> at = evaluate_in_p(coordinates_.to_p(z));
    const Point slopes = coordinates_.slopes(at.p);
    at.p = z;
    at.gradient.array() *= slopes.array();
    if (information_.has_jacobian()) {
      at.curvature = slopes.asDiagonal() * at.curvature * slopes.asDiagonal();
    }
    if (!at.gradient.allFinite() || !at.curvature.allFinite()) {
      fail(ErrorKind::not_finite, "the derivatives of F overflow; scale the model, or start elsewhere");
    }
    return at;
  }

  std::optional<double> try_value(const Point& p) {
    std::optional<double> value;
    ++evaluations_;
    succeeds([&] { value = solver_.value(p); }, &failure_);
    return value;
  }

  std::optional<Point> second_opinion(const Point& p, double least_gain) {
    if (!information_.is_affordable()) {
      return std::nullopt;
    }
    Iterate<Point> at = evaluate_in_p(p);
    at.curvature = information_.at(p).matrix;
    return find_lower_point<Point>(at, coordinates_, least_gain, [&](const Point& trial) { return try_value(trial); });
  }

  LocalMinimum<Scalar> descend_from(const Point& z, int iterations) {
    const auto try_evaluate = [&](const Point& trial) {
      std::optional<Iterate<Point>> at;
      succeeds([&] { at = evaluate(trial); }, &failure_);
      return at;
    };
    if (information_.has_jacobian()) {
      const auto value = [&](const Point& trial) { return try_value(coordinates_.to_p(trial)); };
      return descend(LevenbergMarquardt<Point>(value, try_evaluate, evaluate(z), coordinates_.bounds(),
                                               coordinates_.reach(), noise_),
                     iterations);
    }
    return descend(Lbfgs<Point>(try_evaluate, evaluate(z), coordinates_.bounds(), noise_), iterations);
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

  const MinimizeOptions& options_;
  const Coordinates<Point>& coordinates_;
  MultiStart<Point>& starts_;
  ObjectiveSolver<Scalar> solver_;
  Information<Scalar> information_;
  double noise_;  // relative, of F
  int evaluations_ = 0;
  std::string failure_;  // of the last trial that failed
};

}  // namespace costate::detail::inline COSTATE_ABI
