// Bounds on the entries of a vector. Here and in the optimisers, `Working` is the precision in which a search computes.
// The library always chooses double, whatever the scalar of the problem.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <limits>
#include <random>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/names.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/values.hpp"

namespace costate::detail {

// Draws a number uniformly from [0, 1). Unlike the distributions of the standard library, it gives the same number with
// every compiler.
inline double random_fraction(std::mt19937_64& random) {
  constexpr int kept_bits = std::numeric_limits<double>::digits;
  constexpr unsigned spare_bits = std::mt19937_64::word_size - kept_bits;
  return std::ldexp(static_cast<double>(random() >> spare_bits), -kept_bits);
}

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

  // Moves each entry by its distance towards its farther bound. No entry passes a bound, since a model may be undefined
  // there.
  [[nodiscard]] VectorX moved(const VectorX& p, const VectorX& distances) const {
    return project(p + ((upper - p).array() >= (p - lower).array()).select(distances, -distances));
  }

  // Gives 0 for a variable that the gradient presses against its bound, and 1 for any other.
  [[nodiscard]] VectorX free_variables(const VectorX& p, const VectorX& gradient) const {
    return VectorX::NullaryExpr(
        p.size(), [&](Eigen::Index i) { return p[i] == (gradient[i] > 0 ? lower[i] : upper[i]) ? 0.0 : 1.0; });
  }
};

// Checks the bounds that a user has given for `size` entries. The names are for messages.
template <Precision Working>
Bounds<Working> read_bounds(const Values& lower, const Values& upper, std::size_t size, const EntryNames& names) {
  Bounds<Working> bounds{to_eigen(broadcast(lower, size, -infinity, "lower").data(), size),
                         to_eigen(broadcast(upper, size, infinity, "upper").data(), size)};
  for (Eigen::Index i = 0; i < bounds.lower.size(); ++i) {
    if (!(bounds.lower[i] <= bounds.upper[i] && bounds.lower[i] < infinity && bounds.upper[i] > -infinity)) {
      misuse("the bounds of ", names[static_cast<std::size_t>(i)], " are ", bounds.lower[i], " and ", bounds.upper[i],
             ", expected lower <= upper");
    }
  }
  return bounds;
}

}  // namespace costate::detail
