// The sizes against which the errors of a vector along a path are measured. The size of an entry is its largest
// magnitude, or 100 times the distance that it moves if that is less, so that a far origin hides no error.
#pragma once

#include <Eigen/Core>
#include <algorithm>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// A size that will be divided by is raised to this, so that zero over zero gives zero.
inline constexpr double least_divisor = 1e-300;

// Such sizes for the state and the control.
struct VariableSizes {
  Eigen::VectorXd x;
  Eigen::VectorXd u;
};

// The least and the greatest value of each entry over the points that have been added.
class Extent {
 public:
  explicit Extent(Eigen::Index size)
      : least_(Eigen::VectorXd::Constant(size, infinity)), most_(Eigen::VectorXd::Constant(size, -infinity)) {}

  void add(const Eigen::VectorXd& point) {
    least_ = least_.cwiseMin(point);
    most_ = most_.cwiseMax(point);
  }

  [[nodiscard]] Eigen::VectorXd magnitudes() const { return most_.cwiseMax(-least_); }
  [[nodiscard]] Eigen::VectorXd motions() const { return most_ - least_; }

  // No size is below the fraction `finest` of its magnitude, since rounding and the integrator's errors follow that. An
  // entry below the fraction `negligible` of the largest has no size of its own, and gets `otherwise`.
  [[nodiscard]] Eigen::VectorXd sizes(double finest, double negligible, double otherwise = 1) const {
    Eigen::VectorXd sizes = magnitudes();
    const double cutoff = negligible * sizes.maxCoeff();
    for (Eigen::Index i = 0; i < sizes.size(); ++i) {
      const double motion = motions_per_size * (most_[i] - least_[i]);
      sizes[i] = sizes[i] > cutoff ? std::min(sizes[i], std::max(motion, finest * sizes[i])) : otherwise;
    }
    return sizes;
  }

 private:
  // A size is at most this many times the distance that its entry moves. Measured by its magnitude, a state near 6.4e6
  // could break an inequality by 0.03 and still count as converged.
  static constexpr double motions_per_size = 100;

  Eigen::VectorXd least_;
  Eigen::VectorXd most_;
};

}  // namespace costate::detail
