// Decides whether a step of an interior-point method makes progress. It must lower the violation of the constraints or
// the barrier function, and must not return to where an earlier point was better in both. Near feasibility a step that
// promises a fall must deliver it (Waechter and Biegler, Mathematical Programming 106, 2006, section 2.3, whose
// constants these are).
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

class StepFilter {
 public:
  struct Merit {
    double violation;
    double value;
  };

  explicit StepFilter(double first_violation = 0) : scale_(std::max(first_violation, 1.0)) {}

  void clear() { forbidden_.clear(); }

  // `slope` is that of the value along the whole step, of which the share `length` is taken.
  bool accepts(const Merit& now, const Merit& trial, double slope, double length) {
    const auto forbids = [&](const Merit& corner) {
      return trial.violation >= corner.violation && trial.value >= corner.value;
    };
    if (!std::isfinite(trial.value) || trial.violation > largest_violation * scale_ ||
        std::ranges::any_of(forbidden_, forbids)) {
      return false;
    }
    if (now.violation <= small_violation * scale_ && slope < 0 &&
        length * std::pow(-slope, power_of_slope) > std::pow(now.violation, power_of_violation)) {
      return falls(now.value, trial.value, length * slope);
    }
    const Merit corner{(1 - margin) * now.violation, now.value - margin * now.violation};
    if (forbids(corner)) {
      return false;
    }
    forbidden_.push_back(corner);
    return true;
  }

  // Armijo's condition, as far as rounding can tell.
  static bool falls(double now, double trial, double predicted_change) {
    return trial <= now + sufficient_share * predicted_change + rounding * (1 + std::abs(now));
  }

 private:
  // These two are multiples of the first violation, or of 1 if that is more.
  static constexpr double largest_violation = 10;
  static constexpr double small_violation = 1e-4;
  static constexpr double power_of_slope = 2.3;
  static constexpr double power_of_violation = 1.1;
  static constexpr double margin = 1e-5;
  static constexpr double sufficient_share = 1e-4;
  // A sum over all points of a mesh is uncertain by about this share.
  static constexpr double rounding = 100 * epsilon<double>;

  double scale_;
  std::vector<Merit> forbidden_;
};

}  // namespace costate::detail
