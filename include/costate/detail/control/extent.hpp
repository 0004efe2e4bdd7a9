// The sizes against which the errors of a vector along a path are measured. That of an entry is its largest magnitude,
// or 100 times the distance that it moves if that is less, so that a far origin hides no error.
#pragma once

#include <Eigen/Core>
#include <algorithm>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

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
  // entry below the fraction `zero` of the largest has no size of its own, and gets `otherwise`.
  [[nodiscard]] Eigen::VectorXd sizes(double finest, double zero, double otherwise = 1) const {
    Eigen::VectorXd sizes = magnitudes();
    const double noise = zero * sizes.maxCoeff();
    for (Eigen::Index i = 0; i < sizes.size(); ++i) {
      const double motion = 100 * (most_[i] - least_[i]);
      sizes[i] = sizes[i] > noise ? std::min(sizes[i], std::max(motion, finest * sizes[i])) : otherwise;
    }
    return sizes;
  }

 private:
  Eigen::VectorXd least_;
  Eigen::VectorXd most_;
};

}  // namespace costate::detail
