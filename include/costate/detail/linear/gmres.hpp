// Restarted GMRES: the x in the Krylov space of A and b that minimises |b - A x|, by Arnoldi's process and Givens
// rotations (Saad and Schultz, SIAM Journal on Scientific and Statistical Computing 7, 1986). Eigen's GMRES allocates
// in every iteration and has no absolute tolerance.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/base/pack.hpp"

namespace costate::detail {

template <Precision Scalar>
class Gmres {
 public:
  // b <- A^-1 b, until the residual is `relative` times b or below `absolute`. `apply(v, out)` multiplies by A.
  template <std::invocable<const Scalar*, Scalar*> Apply>
  bool solve(Apply apply, Scalar* b, std::size_t size, double relative, double absolute) {
    size_ = size;
    basis_.resize((dimension + 1) * size);
    x_.assign(size, 0);
    std::copy_n(b, size, vector(0));
    const double target = std::max(relative * length(b), absolute);
    bool converged = false;
    for (int cycle = 0; cycle < max_cycles && !converged; ++cycle) {
      if (cycle > 0) {
        apply(x_.data(), vector(1));
        std::copy_n(b, size, vector(0));
        add_scaled(vector(0), -1, vector(1), size);
      }
      residual_[0] = normalize(vector(0));
      std::size_t k = 0;
      // At least one iteration is taken, so that a small b does not pass for a solution of zero.
      for (; k < dimension && std::abs(residual_[k]) > (k == 0 ? 0 : target); ++k) {
        apply(vector(k), vector(k + 1));
        orthogonalize(k);
      }
      if (!std::isfinite(residual_[k])) {
        return false;
      }
      converged = std::abs(residual_[k]) <= target;
      update(k);
    }
    std::copy(x_.begin(), x_.end(), b);
    return converged;
  }

 private:
  // The basis is restarted at this size, which bounds its memory and the work of keeping it orthogonal.
  static constexpr std::size_t dimension = 30;
  // A system that needs more cycles is better served by a shorter step, which makes it easier.
  static constexpr int max_cycles = 3;

  Scalar* vector(std::size_t k) { return basis_.data() + k * size_; }
  [[nodiscard]] double length(const Scalar* v) const { return std::sqrt(dot(v, v, size_)); }

  double normalize(Scalar* v) const {
    const double norm = length(v);
    const auto factor = static_cast<Scalar>(norm == 0 ? 0 : 1 / norm);
    std::transform(v, v + size_, v, [=](Scalar entry) { return factor * entry; });
    return norm;
  }

  void orthogonalize(std::size_t k) {
    std::array<double, dimension + 1>& column = hessenberg_[k];
    for (std::size_t i = 0; i <= k; ++i) {
      column[i] = dot(vector(i), vector(k + 1), size_);
      add_scaled(vector(k + 1), static_cast<Scalar>(-column[i]), vector(i), size_);
    }
    column[k + 1] = normalize(vector(k + 1));
    for (std::size_t i = 0; i < k; ++i) {
      rotate(i, column);
    }
    const double radius = std::hypot(column[k], column[k + 1]);
    rotations_[k] = {column[k] / radius, column[k + 1] / radius};
    residual_[k + 1] = 0;
    rotate(k, column);
    rotate(k, residual_);
  }

  void rotate(std::size_t i, std::array<double, dimension + 1>& v) const {
    const auto [cosine, sine] = rotations_[i];
    const double first = cosine * v[i] + sine * v[i + 1];
    v[i + 1] = cosine * v[i + 1] - sine * v[i];
    v[i] = first;
  }

  void update(std::size_t count) {
    for (std::size_t k = count; k-- > 0;) {
      const double weight = residual_[k] / hessenberg_[k][k];
      for (std::size_t i = 0; i < k; ++i) {
        residual_[i] -= weight * hessenberg_[k][i];
      }
      add_scaled(x_.data(), static_cast<Scalar>(weight), vector(k), size_);
    }
  }

  std::size_t size_ = 0;
  Buffer<Scalar> basis_;
  Buffer<Scalar> x_;
  std::array<std::array<double, dimension + 1>, dimension> hessenberg_{};  // by columns
  std::array<std::array<double, 2>, dimension> rotations_{};
  std::array<double, dimension + 1> residual_{};
};

}  // namespace costate::detail
