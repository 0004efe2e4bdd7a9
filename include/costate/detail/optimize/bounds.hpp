// Bounds on the entries of a vector. Here and in the optimisers the vector type is a template parameter, so that only
// programs that minimise compile its Eigen expressions.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <random>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/values.hpp"

namespace costate::detail {

// Uniform in [0, 1). Unlike the distributions of the standard library, it is the same with every compiler.
inline double random_fraction(std::mt19937_64& random) { return std::ldexp(static_cast<double>(random() >> 11), -53); }

template <Precision Working>
struct Bounds {
  using VectorX = Eigen::VectorX<Working>;

  VectorX lower;
  VectorX upper;

  static Bounds none(Eigen::Index size) {
    return {VectorX::Constant(size, -infinity), VectorX::Constant(size, infinity)};
  }

  [[nodiscard]] VectorX project(const VectorX& p) const { return p.cwiseMax(lower).cwiseMin(upper); }

  // An entry beyond a bound is reflected in it, so that points do not pile up on the bound.
  [[nodiscard]] VectorX mirror(const VectorX& p) const {
    return project((p.array() < lower.array()).select(2 * lower - p, p.cwiseMin(2 * upper - p)));
  }

  // Each entry by its distance towards its farther bound, and not beyond it, where a model may be undefined.
  [[nodiscard]] VectorX moved(const VectorX& p, const VectorX& distances) const {
    return project(p + ((upper - p).array() >= (p - lower).array()).select(distances, -distances));
  }

  // 0 for a variable that the gradient presses against its bound, else 1.
  [[nodiscard]] VectorX free_variables(const VectorX& p, const VectorX& gradient) const {
    return VectorX::NullaryExpr(
        p.size(), [&](Eigen::Index i) { return p[i] == (gradient[i] > 0 ? lower[i] : upper[i]) ? 0.0 : 1.0; });
  }
};

template <Precision Working>
Bounds<Working> read_bounds(const Values& lower, const Values& upper, std::size_t size, const char* name = "p") {
  Bounds<Working> bounds{to_eigen(broadcast(lower, size, -infinity, "lower").data(), size),
                         to_eigen(broadcast(upper, size, infinity, "upper").data(), size)};
  for (Eigen::Index i = 0; i < bounds.lower.size(); ++i) {
    if (!(bounds.lower[i] <= bounds.upper[i] && bounds.lower[i] < infinity && bounds.upper[i] > -infinity)) {
      misuse("the bounds of ", name, "[", i, "] are ", bounds.lower[i], " and ", bounds.upper[i],
             ", expected lower <= upper");
    }
  }
  return bounds;
}

}  // namespace costate::detail
