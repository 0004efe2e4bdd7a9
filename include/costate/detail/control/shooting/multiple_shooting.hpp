// Solves the equations of shooting by a damped Newton's method, and then judges whether the extremal that it has found
// can be a minimum.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/control/ending.hpp"
#include "costate/detail/control/nearest_solution.hpp"
#include "costate/detail/control/principle/pontryagin.hpp"
#include "costate/detail/control/shooting/equations.hpp"
#include "costate/detail/control/shooting/guess_reader.hpp"
#include "costate/detail/control/violations.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

class MultipleShooting {
 public:
  MultipleShooting(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& guess,
                   const Options& options)
      : problem_(problem), hamiltonian_(hamiltonian), guess_(guess), options_(options), n_(problem.n) {}

  ControlSolution run() && {
    result_.method = "indirect shooting";
    if (const std::string obstacle = GuessReader(problem_, hamiltonian_, guess_, unknowns_).read(); !obstacle.empty()) {
      end_with(result_, Stop::stalled, "shooting cannot handle " + obstacle + "; use optimal_control");
      return std::move(result_);
    }
    equations_.emplace(problem_, hamiltonian_, unknowns_, fixed_end(), options_);
    if (std::string failure; !succeeds([&] { solve(); }, &failure)) {
      end_with(result_, Stop::blocked,
               "the equations of the extremal cannot be solved from this guess (" + failure + ")");
    }
    return std::move(result_);
  }

 private:
  // From a close guess Newton's method needs only a few iterations. One that needs this many is not close.
  static constexpr int most_iterations = 40;
  // A step is divided by this until the residual falls by the share `sufficient_fall` of what the linear model
  // predicts.
  static constexpr double damping_divisor = 3;
  static constexpr double sufficient_fall = 0.25;
  // If even this share of a step fails, the iteration has stalled.
  static constexpr double least_damping = 1e-4;
  // A constraint that has no equation may be broken by this many times the goal for those that have one.
  static constexpr double violation_slack = 10;
  // A final time may pass its limit, and the multiplier of an inequality may be negative, by these shares of their
  // sizes. So an extremal that lies just on that border is not refused for its errors.
  static constexpr double time_margin = 1e-9;
  static constexpr double multiplier_margin = 1e-8;

  [[nodiscard]] double fixed_end() const {
    return std::clamp(guess_.final_time, problem_.earliest_end, problem_.latest_end);
  }

  void solve() {
    const double goal = shooting_slack * effective_rtol<double>(options_);
    const double error = iterate(goal);
    collect();
    judge(error, goal);
  }

  // Returns the norm of the residual before the last step. Each unknown is measured in its own size, and each equation
  // is scaled to a largest derivative of 1.
  double iterate(double goal) {
    double error = infinity;
    while (result_.iterations < most_iterations) {
      const MatrixXd all = equations_->evaluate(unknowns_.z, true);
      const MatrixXd jacobian = all.rightCols(unknowns_.z.size()) * unknowns_.scale.asDiagonal();
      const VectorXd weights = jacobian.cwiseAbs().rowwise().maxCoeff().cwiseMax(least_divisor).cwiseInverse();
      const VectorXd residual = weights.cwiseProduct(all.col(0));
      const VectorXd step = unknowns_.scale.cwiseProduct(nearest_solution(weights.asDiagonal() * jacobian, residual));
      error = residual.norm();
      ++result_.iterations;
      if (!step.allFinite()) {
        fail(ErrorKind::not_finite, "Newton's step is not finite");
      }
      if (error <= goal) {
        // One more full step usually takes the residual down to rounding.
        try_step(step, 1, weights, error);
        break;
      }
      if (!take_damped_step(step, weights, error)) {
        break;
      }
    }
    return error;
  }

  bool take_damped_step(const VectorXd& step, const VectorXd& weights, double error) {
    for (double damping = 1; damping > least_damping; damping /= damping_divisor) {
      if (try_step(step, damping, weights, error)) {
        return true;
      }
    }
    return false;
  }

  // Moves the unknowns if the segments can be integrated from there and the residual falls enough.
  bool try_step(const VectorXd& step, double damping, const VectorXd& weights, double error) {
    const VectorXd trial = unknowns_.z - damping * step;
    bool falls = false;
    succeeds([&] {
      falls = weights.cwiseProduct(equations_->evaluate(trial, false).col(0)).norm() <
              (1 - sufficient_fall * damping) * error;
    });
    if (falls) {
      unknowns_.z = trial;
    }
    return falls;
  }

  void judge(double error, double goal) {
    // An inequality that the guess left inactive has no equation, and Pontryagin's check forgives more than the
    // integrator does. So the constraints are measured again here.
    const Violation violation = largest_violation(std::array{&hamiltonian_}, result_, unknowns_.scale.head(n_));
    result_.constraint_error = violation.absolute;
    if (error > goal) {
      end_with(result_, Stop::stalled,
               "Newton's method found no extremal near this guess; give a closer one, or use optimal_control");
    } else if (result_.pontryagin.leap > pontryagin_tolerance) {
      end_with(result_, Stop::stalled,
               "this extremal makes H stationary, but a distant control makes it lower; use optimal_control");
    } else if (!result_.pontryagin.passed || violation.relative > violation_slack * goal || !has_signs_of_minimum()) {
      end_with(result_, Stop::stalled,
               "this extremal has the wrong order of arcs or the wrong active constraints; use optimal_control");
    } else {
      end_with(result_, Stop::converged, "the boundary conditions of the extremal hold");
    }
  }

  // Whether the final time is within its limits, and no inequality has a negative multiplier.
  [[nodiscard]] bool has_signs_of_minimum() const {
    bool right = result_.final_time >= problem_.earliest_end - time_margin * unknowns_.scale[unknowns_.time(0)] &&
                 result_.final_time <= problem_.latest_end + time_margin * unknowns_.scale[unknowns_.time(0)];
    for (Index k = 0; k < problem_.terminal_count(); ++k) {
      right = right && (problem_.is_equality[k] ||
                        unknowns_.z[unknowns_.nu() + k] >= -multiplier_margin * unknowns_.scale[unknowns_.nu() + k]);
    }
    return right;
  }

  // Integrates the segments once more, and joins them into the result.
  void collect() {
    unknowns_.z[unknowns_.time(0)] = problem_.start;
    if (!unknowns_.free_end) {
      unknowns_.z[unknowns_.last_time()] = fixed_end();
    }
    equations_->evaluate(unknowns_.z, false);
    std::vector<double> starts;
    result_.value = 0;
    for (std::size_t k = 0; k < unknowns_.segments.size(); ++k) {
      starts.push_back(unknowns_.start_of(k));
      result_.value += equations_->solutions()[k].value;
    }
    const auto part = [starts, solutions = std::make_shared<const std::vector<Gradient<>>>(equations_->solutions())](
                          Index first, Index count) -> Curve {
      return [=](double t) -> VectorXd {
        return (*solutions)[std::upper_bound(starts.begin() + 1, starts.end(), t) - starts.begin() - 1]
            .state(t)
            .segment(first, count);
      };
    };
    result_.state = part(0, n_);
    result_.costate = part(n_, n_);
    result_.control = [all = part(2 * n_, problem_.controls), bounds = problem_.control_bounds()](double t) {
      return bounds.project(all(t));
    };
    result_.final_time = unknowns_.z[unknowns_.last_time()];
    result_.switch_times.assign(unknowns_.z.data() + unknowns_.time(1), unknowns_.z.data() + unknowns_.last_time());
    result_.multipliers = unknowns_.z.tail(problem_.terminal_count());
    result_.value += hamiltonian_.at_end(result_.state(result_.final_time), {}, result_.final_time)(0, 0);
    result_.pontryagin = check_principle(std::array{&hamiltonian_}, result_);
  }

  const ControlModel& problem_;
  Hamiltonian& hamiltonian_;
  const Candidate& guess_;
  const Options& options_;
  Index n_;
  ShootingUnknowns unknowns_;
  std::optional<ShootingEquations> equations_;
  ControlSolution result_;
};

}  // namespace costate::detail
