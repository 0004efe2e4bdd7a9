// Solves with the matrices of an implicit step without forming them, by GMRES with left preconditioning. A complex
// system (a + i b) A + B is solved as a real one of twice the size, with the preconditioner for |a + i b| on each half.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>

#include "costate/detail/linear/gmres.hpp"
#include "costate/detail/linear/lu.hpp"

namespace costate::detail {

// The matrices  shift * A + B,  known by their action.
template <Precision Scalar>
class ShiftedOperator {
 public:
  virtual ~ShiftedOperator() = default;
  // out = A a + B b
  virtual void apply(const Scalar* a, const Scalar* b, Scalar* out) = 0;
  // v <- roughly (shift * A + B)^-1 v
  virtual void precondition(double shift, Scalar* v) = 0;
};

// An iterative solver works in a norm, which cannot weigh entries more unevenly than this.
template <Precision Scalar>
double iterative_resolution() {
  return std::sqrt(epsilon<Scalar>);
}

template <Precision Scalar>
class Krylov {
 public:
  explicit Krylov(std::size_t size) : n_(size), weights_(size), rhs_(2 * size), plain_(2 * size), shifted_(size) {}

  // The number of products with the matrix that a recent solve took.
  [[nodiscard]] double products() const { return products_; }

  // See System::solve.
  bool solve(ShiftedOperator<Scalar>& matrix, const Shifts<Scalar>& shifts, Scalar* b, std::size_t count,
             std::size_t stride, const Scalar* weights) {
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
  // Newton's method corrects what a solve leaves, so GMRES stops once the residual has fallen to this share,
  static constexpr double relative_tolerance = 0.03;
  // or to this share of the tolerance of the step.
  static constexpr double absolute_tolerance = 0.005;

  // Solves for one shift. `parts` is 1 for a real vector, and 2 for a complex one.
  bool solve_one(ShiftedOperator<Scalar>& matrix, Scalar real, Scalar imaginary, Scalar* b, std::size_t parts,
                 std::size_t stride) {
    const auto condition = [&](Scalar* v) {
      matrix.precondition(std::copysign(std::hypot(real, imaginary), real), v);
      std::transform(v, v + n_, weights_.begin(), v, std::multiplies<>());
    };
    for (std::size_t part = 0; part < parts; ++part) {
      std::copy_n(b + part * stride, n_, rhs_.data() + part * n_);
      condition(rhs_.data() + part * n_);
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
        if (parts == 2) {
          add_scaled(shifted_.data(), part == 0 ? -imaginary : imaginary, plain_.data() + (1 - part) * n_, n_);
        }
        matrix.apply(shifted_.data(), plain_.data() + part * n_, out + part * n_);
        condition(out + part * n_);
        ++products_;
      }
    };
    const double tolerance = absolute_tolerance * std::sqrt(static_cast<double>(n_)) / least_weight_ / size;
    const bool solved = gmres_.solve(apply, rhs_.data(), parts * n_, relative_tolerance, tolerance);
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

}  // namespace costate::detail
