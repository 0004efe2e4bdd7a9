// The slope k of an implicit Euler step of a network. Newton's method solves  z = x + h f(z, theta(t + h))  for each
// sample, and k = (z - x) / h. With J = df/dz, the cotangent of f is  (I - h J)^-T  times that of k.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "costate/detail/linear/lu.hpp"
#include "costate/detail/linear/newton.hpp"
#include "costate/detail/neural/field.hpp"

namespace costate::detail {

template <Precision Scalar>
class ImplicitField final : public Field<Scalar>, private Equations<Scalar> {
 public:
  ImplicitField(const Blueprint<Scalar>& blueprint, std::size_t samples)
      : Field<Scalar>(blueprint, samples),
        n_(static_cast<std::size_t>(blueprint.states())),
        row_(padded_row<Scalar>(n_)),
        z_(this->width()),
        f_(z_.size()),
        unit_(z_.size()),
        matrices_(samples * n_ * n_) {
    Pattern dense;
    for (std::uint32_t entry = 0; entry < n_ * n_; ++entry) {
      dense.columns.push_back(static_cast<std::uint32_t>(entry % n_));
      if (entry % n_ + 1 == n_) {
        dense.end_row();
      }
    }
    for (std::size_t k = 0; k < 2 * samples; ++k) {
      factors_[k / samples].push_back(Lu<Scalar>(dense, k >= samples, dense_pivots));
    }
  }

  // Pivots that are kept would make the last bits depend on the tile before.
  void begin(const Scalar* packed, BlockVisits<Scalar>* visits) override {
    Field<Scalar>::begin(packed, visits);
    for (std::vector<Lu<Scalar>>& factors : factors_) {
      std::for_each(factors.begin(), factors.end(), [](Lu<Scalar>& lu) { lu.forget_pivots(); });
    }
  }

  void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) override {
    end_ = t + this->step();
    x_ = x;
    tape_ = tape;
    std::copy_n(x, z_.size(), z_.begin());
    if (newton_.solve(*this, z_.data(), z_.size()) != NewtonOutcome::converged) {
      refuse(t);
    }
    this->evaluate(0, end_, z_.data(), f_.data(), tape);
    std::transform(z_.begin(), z_.end(), x, out, [h = h()](Scalar z, Scalar start) { return (z - start) / h; });
  }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) override {
    end_ = t + this->step();
    if (!factor(tape, factors_[1])) {
      refuse(t);
    }
    std::copy_n(seed, z_.size(), z_.begin());
    solve_with(factors_[1], z_.data());
    this->pull_back_stack(0, end_, tape, z_.data(), state_bar, gradient);
  }

 private:
  [[nodiscard]] Scalar h() const { return static_cast<Scalar>(this->step()); }

  [[noreturn]] static void refuse(double t) {
    fail(ErrorKind::no_convergence, "Newton's method fails in the network's implicit step from t = ", t,
         "; raise Options::steps or the regularization");
  }

  void residual(const Scalar* z, Scalar* g) override {
    this->evaluate(0, end_, z, f_.data(), tape_);
    for (std::size_t i = 0; i < z_.size(); ++i) {
      g[i] = z[i] - x_[i] - h() * f_[i];
    }
  }

  // Every entry of a sample feeds every slope.
  void rounding_error(const Scalar* z, Scalar* noise) override {
    for (std::size_t first = 0; first < z_.size(); first += row_) {
      Scalar size = 0;
      for (std::size_t i = first; i < first + n_; ++i) {
        size = std::max({size, std::abs(z[i]), std::abs(x_[i])});
      }
      std::fill_n(noise + first, row_, static_cast<Scalar>(epsilon<Scalar>) * size);
    }
  }

  // After residual() at the same point.
  bool linearize(const Scalar* /*z*/) override { return factor(tape_, factors_[0]); }
  void solve(Scalar* b) override { solve_with(factors_[0], b); }

  // Row i of every sample's J is one product.
  bool factor(const Scalar* tape, std::vector<Lu<Scalar>>& factors) {
    for (std::size_t i = 0; i < n_; ++i) {
      for (std::size_t entry = 0; entry < unit_.size(); ++entry) {
        unit_[entry] = entry % row_ == i ? 1 : 0;
      }
      this->pull_back_stack(0, end_, tape, unit_.data(), f_.data(), nullptr);
      for (std::size_t sample = 0; sample < factors.size(); ++sample) {
        for (std::size_t j = 0; j < n_; ++j) {
          matrices_[(sample * n_ + i) * n_ + j] = unit_[j] - h() * f_[sample * row_ + j];
        }
      }
    }
    bool regular = true;
    for (std::size_t sample = 0; regular && sample < factors.size(); ++sample) {
      regular = factors[sample].factor(matrices_.data() + sample * n_ * n_);
    }
    return regular;
  }

  void solve_with(std::vector<Lu<Scalar>>& factors, Scalar* b) const {
    for (std::size_t sample = 0; sample < factors.size(); ++sample) {
      factors[sample].solve(b + sample * row_);
    }
  }

  std::size_t n_;
  std::size_t row_;
  double end_ = 0;  // of the step
  const Scalar* x_ = nullptr;
  Scalar* tape_ = nullptr;
  Buffer<Scalar> z_;
  Buffer<Scalar> f_;
  Buffer<Scalar> unit_;
  Buffer<Scalar> matrices_;
  std::array<std::vector<Lu<Scalar>>, 2> factors_;  // of I - h J for each sample, and of its transpose
  Newton<Scalar> newton_;
};

}  // namespace costate::detail
