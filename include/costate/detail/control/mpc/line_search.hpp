// Shortens a Newton step of the interior-point method until it lowers the merit function
//
//   cost + prices of the slacks - mu sum log(slacks) + penalty * sum |residuals| / sizes
//
// (Nocedal and Wright, Numerical Optimization, sections 18.3 and 19.4), and takes it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <utility>

#include "costate/detail/control/mpc/barrier.hpp"
#include "costate/detail/control/mpc/resolution_choice.hpp"
#include "costate/detail/control/mpc/riccati.hpp"

namespace costate::detail::mpc {

// A plan, and the multipliers of its dynamics.
struct Iterate {
  StageArray z;
  StageArray times;
  StageArray costates;

  [[nodiscard]] StagePoint point() const { return {z, times}; }
};

class LineSearch {
 public:
  LineSearch(StageProgram& program, const Sizes& sizes, const ResolutionChoice& resolution, Barrier& barrier)
      : program_(program),
        sizes_(sizes),
        resolution_(resolution),
        barrier_(barrier),
        z_(program.variables(), program.horizon()),
        values_(program.blank_values()) {}

  // Forgets the earlier steps, because the problem has changed.
  void restart() {
    penalty_ = 0;
    shortest_ = infinity;
  }

  // Returns the share of the step that will do, which is at most `longest`, or else zero. `length` is that of the
  // whole step, in units of the sizes. With `favours_duals`, a short step is taken for the sake of its duals.
  double find(const Iterate& iterate, const ProgramValues& values, const NewtonStep& step, double length,
              double longest, double mu, bool favours_duals) {
    Barrier::Terms terms = barrier_.terms(mu);
    terms.slope += step.slope;
    terms.residual += defect_sum(values);
    for (std::size_t i = 0; i < program_.states(); ++i) {
      terms.weighted += dot(step.costates.row(i), values.defects.row(i), intervals());
    }
    // With this penalty the step lowers the merit function, and so does the quadratic model of the cost along it.
    const double needed =
        terms.residual > 0 ? (terms.slope + std::max(terms.slope, terms.weighted)) / terms.residual : 0;
    penalty_ = std::max({needed, penalty_ / 2, least_penalty * sizes_.cost()});
    const double slope = std::min(0.0, terms.slope - penalty_ * terms.residual);
    const bool is_local =
        length < std::min(local_length, shortest_ / 2) || length < (favours_duals ? dual_length : rounding_length);
    double share = longest;
    for (int halvings = 0; halvings <= most_halvings; ++halvings, share /= 2) {
      if (!try_share(iterate, step, share)) {
        continue;
      }
      const double change = values_.cost - values.cost + penalty_ * (defect_sum(values_) - terms.residual) +
                            barrier_.try_step(share, values_.constraints, mu, penalty_);
      if (is_local || change <= armijo_share * share * slope) {
        shortest_ = std::min(shortest_, length);
        return share;
      }
    }
    return 0;
  }

  // Moves to the point that was found. The duals of the slacks have a share of their own.
  void take(const NewtonStep& step, double share, double dual_share, Iterate& iterate, ProgramValues& values) {
    std::swap(iterate.z, z_);
    std::swap(values, values_);
    barrier_.accept(dual_share);
    for (std::size_t i = 0; i < program_.states(); ++i) {
      double* const costates = iterate.costates.row(i);
      for (std::size_t k = 0; k < intervals(); ++k) {
        costates[k] += share * (step.costates.row(i)[k] - costates[k]);
      }
    }
  }

 private:
  // The least weight of the residuals, in units of the sizes. With ten times as much, swinging up a pole on a cart took
  // twice the iterations.
  static constexpr double least_penalty = 0.01;
  // The share of the predicted decrease that a step must achieve, and the halvings after which the Hessian is blamed.
  static constexpr double armijo_share = 1e-4;
  static constexpr int most_halvings = 12;
  // Near the solution the merit function would refuse good steps for their curvature. So a step needs no test if it is
  // shorter than this, and than half of each earlier one.
  static constexpr double local_length = 0.05;
  // What a shorter step than this gains can be lost in the rounding of the cost.
  static constexpr double rounding_length = 1e-5;
  // A constraint that no control can mend moves only the duals, which the merit function does not see.
  static constexpr double dual_length = 1e-2;

  [[nodiscard]] std::size_t intervals() const { return program_.horizon().intervals; }

  [[nodiscard]] double defect_sum(const ProgramValues& values) const {
    double total = 0;
    for (std::size_t i = 0; i < program_.states(); ++i) {
      double sum = 0;
      for (std::size_t k = 0; k < intervals(); ++k) {
        sum += std::abs(values.defects.row(i)[k]);
      }
      total += sum / sizes_.variables()[i];
    }
    return total;
  }

  // Returns whether the program is finite there.
  bool try_share(const Iterate& iterate, const NewtonStep& step, double share) {
    z_ = iterate.z;
    add_scaled(z_.data(), share, step.z.data(), z_.rows() * program_.horizon().stride);
    return program_.evaluate(z_, iterate.times, resolution_.chosen(), sizes_.variables().data(), values_);
  }

  StageProgram& program_;
  const Sizes& sizes_;
  const ResolutionChoice& resolution_;
  Barrier& barrier_;
  StageArray z_;
  ProgramValues values_;
  double penalty_ = 0;
  double shortest_ = infinity;
};

}  // namespace costate::detail::mpc
