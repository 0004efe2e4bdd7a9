// What a derivative pass has learnt about the trustworthiness of its result, and the accuracy that is expected of it.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/sensitivity/trust/amplification.hpp"

namespace costate::detail {

// An ordinary problem amplifies the error of a step by up to this factor. So the default rtol stands for six digits.
inline constexpr double ordinary_amplification = 1e4;

// The relative error that a result may have at this tolerance. Even the loosest must give one digit.
inline double wanted_accuracy(double rtol) { return std::min(ordinary_amplification * rtol, 0.1); }

// This tolerance of a Jacobian is ample to steer a fit.
inline constexpr double rough_rtol = 1e-7;
// A rough Jacobian also gives the standard errors, so it is held to the accuracy of this tolerance.
inline constexpr double rough_standard = rough_rtol / 10;

// A result that misses this is refused. A tighter rtol asks for more digits, but is never the reason for a refusal.
inline double required_accuracy(double rtol) { return std::max(wanted_accuracy(rtol), 1e-6); }

// Euler's method is stable up to this product of the step length and the fastest rate, and other explicit methods
// beyond it.
inline constexpr double surely_stable = 2;

// A formula that has lost its digits stays so for many steps, and looking at one costs about half a step.
inline constexpr std::size_t steps_between_inspections = 16;

// In lanes a step costs so little that measuring the sizes at each would show in the time. Sizes
// change little over this many.
inline constexpr std::size_t sampling_in_lanes = 3;

// Collocation resolves a derivative only down to a share of the state; see collocation/collocation.hpp. Returns whether
// the largest change of a result with a parameter is too small for that, beside what the costs read of the state.
// Slack raises that share, if it has widened the tolerance by this factor.
inline bool is_faint(double response, double cost_size, double widening = 1) {
  constexpr double least_share = 1e-4;
  constexpr double share_for_slack = 1e-3;
  return !(response >= (least_share + share_for_slack * (widening - 1)) * cost_size);
}

struct Conditioning {
  Amplification amplification{};
  double tolerance = 0;    // of the steps, or the precision of the numbers if the steps are fixed
  double excused = 0;      // the relative error of a step that rounding has excused; see rounding_ledger.hpp
  double of_formulas = 0;  // the relative error that a derivative may have near a removable 0 / 0
  double step_rate = 0;    // of fixed explicit steps: their length times the fastest rate of the model

  bool is_resolved = true;    // by steps of collocation, which were chosen before the derivative was known
  Buffer<double> emphasis{};  // if not, the factors for a probe that may resolve it; see Purpose

  [[nodiscard]] double estimated_error() const {
    return std::max(std::max(tolerance, excused) * amplification.largest(), of_formulas);
  }

  // `rtol` is the one that the user has asked for.
  [[nodiscard]] bool is_doubtful(double rtol) const {
    // No tolerance removes rounding, so that is a reason to verify only if the result may have to be refused.
    return !(tolerance * amplification.largest() <= wanted_accuracy(rtol) &&
             estimated_error() <= required_accuracy(rtol)) ||
           step_rate > surely_stable;
  }
};

}  // namespace costate::detail
