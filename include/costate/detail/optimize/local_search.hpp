// The search for a minimum from one start after another. Each thread has its own.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/optimize/curvature_test.hpp"
#include "costate/detail/optimize/information.hpp"
#include "costate/detail/optimize/lbfgs.hpp"
#include "costate/detail/optimize/levenberg_marquardt.hpp"
#include "costate/detail/optimize/multi_start.hpp"
#include "costate/detail/optimize/saddle_escape.hpp"
#include "costate/detail/optimize/second_opinion.hpp"

namespace costate::detail {

template <Precision Scalar>
class LocalSearch {
  using Point = typename ObjectiveSolver<Scalar>::Point;
  using Working = typename Point::Scalar;

 public:
  // `solver` replaces that of the options.
  LocalSearch(const Objective<Scalar>& objective, const MinimizeOptions& options, const Options& solver,
              const Coordinates<Working>& coordinates, MultiStart<Working>& starts)
      : options_(options),
        coordinates_(coordinates),
        starts_(starts),
        solver_(objective, solver),
        information_(objective, solver_),
        rtol_(effective_rtol<Scalar>(solver)),
        noise_(noise_of_objective<Scalar>(solver)) {}

  [[nodiscard]] const char* algorithm() const { return information_.has_jacobian() ? "Levenberg-Marquardt" : "L-BFGS"; }
  Information<Scalar>& information() { return information_; }
  [[nodiscard]] int evaluations() const { return evaluations_; }

  LocalMinimum<Scalar> from(const Point& z, int iterations = 0) {
    solver_.forget_pivots();
    information_.forget();
    const int evaluations_before = evaluations_;
    LocalMinimum<Scalar> local = descend_from(z, iterations);
    while (!starts_.has_stopped() && (local.converged || local.stop == Stop::blocked)) {
      std::optional<Point> lower;
      succeeds([&] { lower = look_lower(local, z, evaluations_ - evaluations_before); });
      if (!lower) {
        break;
      }
      LocalMinimum<Scalar> next;
      if (!succeeds([&] { next = descend_from(*lower, local.iterations); }, &failure_)) {
        end_as_blocked(local);
        break;
      }
      if (!(next.value < local.value - least_real_gain(local.value, noise_))) {
        break;
      }
      local = std::move(next);
    }
    return local;
  }

 private:
  // Of a search from a point beside a saddle. At a true minimum they are spent in vain.
  static constexpr int short_search_steps = 20;
  // A search that stops below this was stopped by overflow.
  static constexpr double bottomless = 1e-8 * std::numeric_limits<Scalar>::lowest();

  // For least squares this gives the curvature too, and `information` remembers it.
  Iterate<Working> evaluate_in_p(const Point& p, Information<Scalar>& information) {
    ++evaluations_;
    if (information.has_jacobian()) {
      const auto& squares = information.at(p);
      return {p, squares.value, squares.gradient, squares.matrix};
    }
    Iterate<Working> at{p, 0, {}};
    at.value = solver_(p, at.gradient);
    return at;
  }

  // The same point, with derivatives with respect to z.
  [[nodiscard]] Iterate<Working> in_z(Iterate<Working> at, const Point& z) const {
    const Point slopes = coordinates_.slopes(at.p);
    at.p = z;
    at.gradient.array() *= slopes.array();
    if (at.curvature.size() > 0) {
      at.curvature = slopes.asDiagonal() * at.curvature * slopes.asDiagonal();
    }
    if (!at.gradient.allFinite() || !at.curvature.allFinite()) {
      fail(ErrorKind::not_finite, "the derivatives of F overflow; scale the model, or start elsewhere");
    }
    return at;
  }

  Iterate<Working> evaluate(const Point& z) { return in_z(evaluate_in_p(coordinates_.to_p(z), information_), z); }

  std::optional<double> try_value(const Point& p) {
    std::optional<double> value;
    ++evaluations_;
    succeeds([&] { value = solver_.value(p); }, &failure_);
    return value;
  }

  // A z with a lower F than the end of a search from `start`, which has taken `evaluations`.
  std::optional<Point> look_lower(const LocalMinimum<Scalar>& end, const Point& start, int evaluations) {
    Iterate<Working> at = evaluate_in_p(end.parameters.template cast<double>(), information_);
    if (information_.is_affordable()) {
      at.curvature = information_.at(at.p).matrix;
      if (const auto lower = find_lower_point<Working>(at, coordinates_, least_real_gain(end.value, noise_),
                                                       [&](const Point& trial) { return try_value(trial); })) {
        return coordinates_.to_z(*lower);
      }
    }
    if (!at.curvature.allFinite()) {
      at.curvature.resize(0, 0);
    }
    const Point z = coordinates_.bounds().project(coordinates_.to_z(at.p));
    return leave_saddle({in_z(std::move(at), z), coordinates_, rtol_, noise_}, start, evaluations);
  }

  std::optional<Point> leave_saddle(const StationaryPoint<Working>& point, const Point& start, int evaluations) {
    // A sum of squares cannot fall below zero.
    if (information_.has_jacobian() && point.at.value <= point.least_gain) {
      return std::nullopt;
    }
    // A copy, so that the standard errors still find the matrix of the best point in the original.
    Information<Scalar> beside = information_;
    const auto gradient = [&](const Point& z) {
      std::optional<Iterate<Working>> at;
      succeeds([&] { at = in_z(evaluate_in_p(coordinates_.to_p(z), beside), z); });
      return at;
    };
    const std::optional<Point> doubtful =
        CurvatureTest<Working>(point, gradient).run(shows_symmetry(start, point), evaluations);
    if (!doubtful) {
      return std::nullopt;
    }
    return SaddleEscape<Working>(
               point, [&](const Point& z) { return try_value(coordinates_.to_p(z)).value_or(infinity); },
               [&](const Point& z, double target) { return search_briefly(z, target); })
        .along(*doubtful);
  }

  std::optional<Point> search_briefly(const Point& z, double target) {
    std::optional<Point> lower;
    const auto take_steps = [&](auto search) {
      for (int steps = 0;
           search.best().value >= target && steps < short_search_steps && search.step() == StepOutcome::moved;) {
        ++steps;
      }
      lower = search.best().value < target ? std::optional(search.best().p) : std::nullopt;
    };
    succeeds([&] { with_search_from(z, take_steps); });
    return lower;
  }

  // Calls `use` with the search that suits the objective. A failure at z itself is thrown.
  template <std::invocable<Lbfgs<Working>> Use>
  auto with_search_from(const Point& z, Use use) {
    const auto try_evaluate = [&](const Point& trial) {
      std::optional<Iterate<Working>> at;
      succeeds([&] { at = evaluate(trial); }, &failure_);
      return at;
    };
    if (information_.has_jacobian()) {
      const auto value = [&](const Point& trial) { return try_value(coordinates_.to_p(trial)); };
      return use(LevenbergMarquardt<Working>(value, try_evaluate, evaluate(z), coordinates_.bounds(),
                                             coordinates_.reach(), noise_));
    }
    return use(Lbfgs<Working>(try_evaluate, evaluate(z), coordinates_.bounds(), noise_));
  }

  LocalMinimum<Scalar> descend_from(const Point& z, int iterations) {
    return with_search_from(z, [&](auto search) { return this->descend(std::move(search), iterations); });
  }

  template <class Search>
  LocalMinimum<Scalar> descend(Search search, int iterations) {
    LocalMinimum<Scalar> local{.stop = Stop::max_iterations, .reason = "max_iterations was reached"};
    local.iterations = iterations;
    while (local.stop == Stop::max_iterations && local.iterations < options_.max_iterations) {
      const StepOutcome outcome = search.step();
      const bool requested = starts_.should_stop(++local.iterations, search.best().value, search.best().p);
      if (outcome != StepOutcome::moved && search.best().value < bottomless) {
        local.stop = Stop::blocked;
        local.reason = "F falls without bound";
      } else if (outcome == StepOutcome::converged) {
        local.stop = Stop::converged;
        local.reason = "F no longer falls";
      } else if (outcome == StepOutcome::stuck) {
        end_as_blocked(local);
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

  void end_as_blocked(LocalMinimum<Scalar>& local) const {
    local.converged = false;
    local.stop = Stop::blocked;
    local.reason = "F falls towards points where the solve fails (" + failure_ + ")";
  }

  const MinimizeOptions& options_;
  const Coordinates<Working>& coordinates_;
  MultiStart<Working>& starts_;
  ObjectiveSolver<Scalar> solver_;
  Information<Scalar> information_;
  double rtol_;
  double noise_;  // relative, of F
  int evaluations_ = 0;
  std::string failure_;  // of the last trial that failed
};

}  // namespace costate::detail
