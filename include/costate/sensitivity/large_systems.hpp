// The linear solvers that only large problems need: sparse LU, and GMRES with left preconditioning. A complex system
// (a + i b) A + B is solved as a real one of twice the size, with the preconditioner for |a + i b| on each half.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>

#include "costate/core/gmres.hpp"
#include "costate/core/sparse_pivots.hpp"
#include "costate/integrate/stabilized.hpp"
#include "costate/sensitivity/linear_algebra.hpp"

namespace costate::detail {

template <Precision Scalar>
class Krylov final : public IterativeSolver<Scalar> {
 public:
  explicit Krylov(std::size_t size) : n_(size), weights_(size), rhs_(2 * size), plain_(2 * size), shifted_(size) {}

  [[nodiscard]] double products() const override { return products_; }

  bool solve(ShiftedOperator<Scalar>& matrix, const Shifts<Scalar>& shifts, Scalar* b, std::size_t count,
             std::size_t stride, const Scalar* weights) override {
    // An entry at zero has an enormous weight, which would overflow in a norm.
    least_weight_ = *std::min_element(weights, weights + n_);
    const auto widest = static_cast<Scalar>(1 / iterative_resolution<Scalar>());
    std::transform(weights, weights + n_, weights_.begin(),
                   [&](Scalar weight) { return std::min(weight / least_weight_, widest); });
    products_ = count > 1 ? 0 : products_;
    bool solved = solve_one(matrix, shifts.real[0], 0, b, 1, stride);
    for (std::size_t lane = 1; solved && 2 * lane < count; ++lane) {
      solved = solve_one(matrix, shifts.real[lane], shifts.imaginary[lane], b + (2 * lane - 1) * stride, 2, stride);
    }
    return solved;
  }

 private:
  bool solve_one(ShiftedOperator<Scalar>& matrix, Scalar real, Scalar imaginary, Scalar* b, std::size_t parts,
                 std::size_t stride) {
    const auto condition = [&](Scalar* v) {
      matrix.precondition(std::copysign(std::hypot(real, imaginary), real), v);
      std::transform(v, v + n_, weights_.begin(), v, std::multiplies<>());
    };
    for (std::size_t part = 0; part < parts; ++part) {
      condition(std::copy_n(b + part * stride, n_, rhs_.data() + part * n_) - n_);
    }
    const Scalar largest = largest_magnitude(rhs_.data(), parts * n_);
    const Scalar size = largest > 0 ? largest : 1;
    std::transform(rhs_.begin(), rhs_.end(), rhs_.begin(), [&](Scalar value) { return value / size; });

    const auto apply = [&](const Scalar* v, Scalar* out) {
      for (std::size_t part = 0; part < parts; ++part) {
        std::transform(v + part * n_, v + (part + 1) * n_, weights_.begin(), plain_.data() + part * n_,
                       std::divides<>());
      }
      for (std::size_t part = 0; part < parts; ++part) {
        std::fill(shifted_.begin(), shifted_.end(), 0);
        add_scaled(shifted_.data(), real, plain_.data() + part * n_, n_);
        add_scaled(shifted_.data(), part == 0 ? -imaginary : imaginary, plain_.data() + (1 - part) * n_,
                   parts == 2 ? n_ : 0);
        matrix.apply(shifted_.data(), plain_.data() + part * n_, out + part * n_);
        condition(out + part * n_);
        ++products_;
      }
    };
    const double tolerance = 0.005 * std::sqrt(static_cast<double>(n_)) / least_weight_ / size;
    const bool solved = gmres_.solve(apply, rhs_.data(), parts * n_, 0.03, tolerance);
    for (std::size_t part = 0; part < parts; ++part) {
      for (std::size_t i = 0; i < n_; ++i) {
        b[part * stride + i] = size * rhs_[part * n_ + i] / weights_[i];
      }
    }
    return solved;
  }

  std::size_t n_;
  double products_ = 0;
  Scalar least_weight_ = 1;
  Gmres<Scalar> gmres_;
  Buffer<Scalar> weights_;
  Buffer<Scalar> rhs_;
  Buffer<Scalar> plain_;
  Buffer<Scalar> shifted_;
};

// For a problem with N states.
template <int N, Precision Scalar>
LinearAlgebra<Scalar> linear_algebra_for() {
  if constexpr (N != Eigen::Dynamic && N <= static_cast<int>(largest_small_system)) {
    return {};
  } else {
    using Value = std::common_type_t<Scalar, double>;
    return {sparse_pivots<Value>, sparse_operations<Value>,
            [](std::size_t size) -> std::unique_ptr<IterativeSolver<Scalar>> {
              return std::make_unique<Krylov<Scalar>>(size);
            },
            [](Work& work) -> std::unique_ptr<StabilizedMethod<Value>> {
              return std::make_unique<Stabilized<Value>>(work);
            }};
  }
}

}  // namespace costate::detail
