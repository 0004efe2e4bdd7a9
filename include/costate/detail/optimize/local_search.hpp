// The search for a minimum from one start. It descends until F stops falling, which does not prove a minimum. So it
// then looks for a lower point, first by a second opinion and then by a test for a saddle, and descends again from any
// that it finds. Each thread has its own LocalSearch, and uses it for one start after another.
//
// Levenberg-Marquardt takes few steps, but with m parameters each costs m sensitivities and m^3 operations. L-BFGS
// takes cheap steps, and how many depends on the problem. So with many parameters L-BFGS goes first, for about as long
// as one step of the other would take, and hands over if it has not finished by then.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/optimize/curvature_test.hpp"
#include "costate/detail/optimize/lbfgs.hpp"
#include "costate/detail/optimize/levenberg_marquardt.hpp"
#include "costate/detail/optimize/multi_start.hpp"
#include "costate/detail/optimize/objective/curvature.hpp"
#include "costate/detail/optimize/saddle_escape.hpp"
#include "costate/detail/optimize/second_opinion.hpp"
#include "costate/detail/optimize/uncertainty.hpp"

namespace costate::detail {

template <Precision Working>
class LocalSearch {
  using VectorX = Eigen::VectorX<Working>;

 public:
  // The solves use the options `solver`, and not those in `options`.
  LocalSearch(const ObjectiveDefinition& objective, const ProblemScalar& scalar, const MinimizeOptions& options,
              const Options& solver, const Coordinates<Working>& coordinates, MultiStart<Working>& starts)
      : scalar_(scalar),
        options_(options),
        coordinates_(coordinates),
        starts_(starts),
        solver_(objective, scalar, solver),
        curvature_(objective, solver_),
        rtol_(scalar.rtol(solver)),
        noise_(scalar.noise(solver)),
        opening_steps_(opening_steps(objective.parameters, options.max_iterations)),
        exact_value_(curvature_.is_least_squares() ? rtol_ * rtol_ * curvature_.squares_of_data() / 2 : -infinity) {}

  // Names what a search of this many iterations has used.
  [[nodiscard]] const char* algorithm(int iterations) const {
    if (!uses_jacobian_at(iterations - 1)) {
      return "L-BFGS";
    }
    return opening_steps_ == 0 ? "Levenberg-Marquardt" : "L-BFGS, then Levenberg-Marquardt";
  }
  Curvature<Working>& curvature() { return curvature_; }
  [[nodiscard]] int evaluations() const { return evaluations_; }

  std::optional<double> try_value(const VectorX& p) {
    std::optional<double> value;
    ++evaluations_;
    succeeds([&] { value = solver_.value(p); }, &failure_);
    return value;
  }

  // What is left of the start before would make the last bits depend on which thread ran it.
  void forget() {
    solver_.forget_pivots();
    curvature_.forget();
  }

  // Only descends, and only until less than `tolerance` is left to gain.
  LocalMinimum<Working> roughly_from(const VectorX& z, double tolerance) {
    forget();
    return descend_from(z, 0, tolerance);
  }

  // `iterations` is the number that this start has already taken.
  LocalMinimum<Working> from(const VectorX& z, int iterations = 0) {
    forget();
    const int evaluations_before = evaluations_;
    LocalMinimum<Working> local = descend_from(z, iterations);
    while (!starts_.has_stopped() && (local.converged || local.stop == Stop::blocked) && !is_exact(local.value)) {
      std::optional<VectorX> lower;
      succeeds([&] { lower = look_lower(local, z, evaluations_ - evaluations_before); });
      if (!lower) {
        break;
      }
      LocalMinimum<Working> next;
      if (!succeeds([&] { next = descend_from(*lower, local.iterations); }, &failure_)) {
        end_as_blocked(local);
        break;
      }
      if (!(next.value < local.value - least_gain(local.value))) {
        break;
      }
      local = std::move(next);
    }
    return local;
  }

 private:
  // A search from a point beside a possible saddle takes at most this many steps, since at a true minimum they are
  // spent in vain.
  static constexpr int short_search_steps = 20;
  // A search that ends below this share of the lowest number that the scalar can hold was stopped by overflow.
  static constexpr double bottomless_share = 1e-8;
  // An exact fit goes on only while each step divides F by this. That finishes the fit of small data beside large ones.
  static constexpr double exact_progress = 100;

  // A Hessian by differences costs two gradients for each parameter. An end point is checked with one if that is no
  // more than the search has cost, or than this many gradients.
  static constexpr Eigen::Index gradients_for_hessian = 128;

  // The number of steps that L-BFGS takes first.
  static int opening_steps(Eigen::Index parameters, int max_iterations) {
    // Measured on chains of reactions, a step of Levenberg-Marquardt costs two to four gradients for each parameter.
    constexpr double steps_for_each_parameter = 2;
    // Below this many parameters those steps are cheap, and the opening fades out.
    constexpr double fading_below = 200;
    // In fewer steps L-BFGS learns too little of the curvature to finish.
    constexpr double fewest = 42;
    // This many of max_iterations are always left to Levenberg-Marquardt.
    constexpr double reserved = 200;
    const auto m = static_cast<double>(parameters);
    const double steps =
        std::min(steps_for_each_parameter * m * std::min(m / fading_below, 1.0), max_iterations - reserved);
    return steps < fewest ? 0 : static_cast<int>(steps);
  }

  // Whether N is worth forming at the end of a search that took this many evaluations.
  [[nodiscard]] bool affords_matrix(Eigen::Index parameters, int evaluations) const {
    // The standard errors need the same matrix, and find it remembered.
    const bool is_needed = curvature_.has_jacobian() && wants_covariance(options_, parameters);
    return uses_jacobian_ || is_needed ||
           (2 * parameters <= std::max<Eigen::Index>(gradients_for_hessian, evaluations) &&
            curvature_.fits_in_memory());
  }

  [[nodiscard]] bool uses_jacobian_at(int iteration) const {
    return curvature_.has_jacobian() && std::max(iteration, 0) >= opening_steps_;
  }

  [[nodiscard]] double least_gain(double value) const {
    return least_real_gain(std::max(std::abs(value), curvature_.likelihood_data()), noise_);
  }

  // Whether the residuals are within the tolerance of the solve.
  [[nodiscard]] bool is_exact(double value) const { return value <= exact_value_; }

  // With a Jacobian this also gives J' J, and `curvature` remembers it.
  Iterate<Working> evaluate_in_p(const VectorX& p, Curvature<Working>& curvature) {
    ++evaluations_;
    if (uses_jacobian_) {
      const auto& squares = curvature.at(p);
      return {p, squares.value, squares.gradient, squares.matrix, curvature.likelihood_data()};
    }
    Iterate<Working> at{p, 0, {}, {}, curvature.likelihood_data()};
    at.value = solver_.value_and_gradient(p, at.gradient);
    return at;
  }

  // Turns derivatives with respect to p into those with respect to z.
  [[nodiscard]] Iterate<Working> in_z(Iterate<Working> at, const VectorX& z) const {
    const VectorX slopes = coordinates_.slopes(at.p);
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

  Iterate<Working> evaluate(const VectorX& z) { return in_z(evaluate_in_p(coordinates_.to_p(z), curvature_), z); }

  // Looks for a z with a lower F than at `end`. The search that ended there began at `start`, and took `evaluations`.
  std::optional<VectorX> look_lower(const LocalMinimum<Working>& end, const VectorX& start, int evaluations) {
    Iterate<Working> at = evaluate_in_p(end.parameters, curvature_);
    if (affords_matrix(at.p.size(), evaluations)) {
      at.curvature = curvature_.at(at.p).matrix;
      if (const auto lower =
              find_lower_point<Working>(at, coordinates_, least_gain(end.value), curvature_.has_jacobian(),
                                        [&](const VectorX& trial) { return try_value(trial); })) {
        return coordinates_.to_z(*lower);
      }
    }
    if (!at.curvature.allFinite()) {
      at.curvature.resize(0, 0);
    }
    const VectorX z = coordinates_.bounds().project(coordinates_.to_z(at.p));
    return leave_saddle({in_z(std::move(at), z), coordinates_, rtol_, noise_}, start, evaluations);
  }

  std::optional<VectorX> leave_saddle(const StationaryPoint<Working>& point, const VectorX& start, int evaluations) {
    // A sum of squares cannot fall below zero.
    if (curvature_.is_least_squares() && point.at.value <= point.least_gain) {
      return std::nullopt;
    }
    // The test works on a copy, so that the standard errors still find the matrix of the best point in the original.
    Curvature<Working> beside = curvature_;
    const auto gradient = [&](const VectorX& z) {
      std::optional<Iterate<Working>> at;
      succeeds([&] { at = in_z(evaluate_in_p(coordinates_.to_p(z), beside), z); });
      return at;
    };
    const std::optional<VectorX> doubtful =
        CurvatureTest<Working>(point, gradient).run(shows_symmetry(start, point), evaluations);
    if (!doubtful) {
      return std::nullopt;
    }
    return SaddleEscape<Working>(
               point, [&](const VectorX& z) { return try_value(coordinates_.to_p(z)).value_or(infinity); },
               [&](const VectorX& z, double target) { return search_briefly(z, target); })
        .along(*doubtful);
  }

  // Returns the point that a few steps from z reach, if F there is below the target.
  std::optional<VectorX> search_briefly(const VectorX& z, double target) {
    std::optional<VectorX> lower;
    const auto take_steps = [&](auto search) {
      for (int steps = 0; steps < short_search_steps && search.best().value >= target; ++steps) {
        if (search.step() != StepOutcome::moved) {
          break;
        }
      }
      if (search.best().value < target) {
        lower = search.best().p;
      }
    };
    succeeds([&] { with_search_from(z, take_steps); });
    return lower;
  }

  // Calls `use` with the search that suits the objective. A failure at z itself is thrown.
  template <std::invocable<Lbfgs<Working>> Use>
  auto with_search_from(const VectorX& z, Use use, double tolerance = 0) {
    const auto try_evaluate = [&](const VectorX& trial) {
      std::optional<Iterate<Working>> at;
      succeeds([&] { at = evaluate(trial); }, &failure_);
      return at;
    };
    Iterate<Working> start = evaluate(z);
    const double noise = tolerance < start.size() ? std::max(noise_, tolerance / start.size()) : noise_;
    if (uses_jacobian_) {
      const auto value = [&](const VectorX& trial) { return try_value(coordinates_.to_p(trial)); };
      return use(LevenbergMarquardt<Working>(value, try_evaluate, std::move(start), coordinates_.bounds(),
                                             coordinates_.reach(), noise));
    }
    return use(Lbfgs<Working>(try_evaluate, std::move(start), coordinates_.bounds(), noise));
  }

  LocalMinimum<Working> descend_from(const VectorX& z, int iterations, double tolerance = 0) {
    const auto use = [&](auto search) { return this->descend(std::move(search), iterations); };
    uses_jacobian_ = uses_jacobian_at(iterations);
    LocalMinimum<Working> local = with_search_from(z, use, tolerance);
    if (local.stop == Stop::max_iterations && local.iterations < options_.max_iterations) {
      uses_jacobian_ = true;
      iterations = local.iterations;
      local = with_search_from(coordinates_.bounds().project(coordinates_.to_z(local.parameters)), use, tolerance);
    }
    return local;
  }

  // It also ends, as if at max_iterations, where L-BFGS has to hand over.
  template <class Search>
  LocalMinimum<Working> descend(Search search, int iterations) {
    LocalMinimum<Working> local{.stop = Stop::max_iterations, .reason = "max_iterations was reached"};
    local.iterations = iterations;
    while (local.stop == Stop::max_iterations && local.iterations < options_.max_iterations &&
           uses_jacobian_ == uses_jacobian_at(local.iterations)) {
      const double before = search.best().value;
      const StepOutcome outcome = search.step();
      const bool requested = starts_.should_stop(++local.iterations, search.best().value, search.best().p);
      if (outcome != StepOutcome::moved && search.best().value < bottomless_share * scalar_.lowest) {
        local.stop = Stop::blocked;
        local.reason = "F falls without bound";
      } else if (is_exact(search.best().value) && search.best().value >= before / exact_progress) {
        local.stop = Stop::converged;
        local.reason = "the fit is exact, to the tolerance of the solve";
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
    // The result is rounded to the problem's scalar at once, so that all later checks are made where the user gets it.
    local.parameters = coordinates_.to_p(search.best().p).unaryExpr(scalar_.round);
    local.value = scalar_.round(search.best().value);
    local.converged = local.stop == Stop::converged;
    return local;
  }

  void end_as_blocked(LocalMinimum<Working>& local) const {
    local.converged = false;
    local.stop = Stop::blocked;
    local.reason = "F falls towards points where the solve fails (" + failure_ + ")";
  }

  ProblemScalar scalar_;
  const MinimizeOptions& options_;
  const Coordinates<Working>& coordinates_;
  MultiStart<Working>& starts_;
  ObjectiveEngine<Working> solver_;
  Curvature<Working> curvature_;
  double rtol_;
  double noise_;  // the relative error of F
  int opening_steps_;
  double exact_value_;
  bool uses_jacobian_ = false;  // in the latest descent
  int evaluations_ = 0;
  std::string failure_;  // the message of the last trial that failed
};

}  // namespace costate::detail
