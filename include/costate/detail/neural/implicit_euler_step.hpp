// The slope k of an implicit Euler step of a network. Newton's method solves  z = x + h f(z, theta(t + h))  for each
// sample, and k = (z - x) / h. With J = df/dz, the cotangent of f is  (I - h J)^-T  times that of k.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "costate/detail/linear/lu.hpp"
#include "costate/detail/linear/newton.hpp"
#include "costate/detail/neural/layer_step.hpp"

namespace costate::detail {

template <Precision Scalar>
class ImplicitEulerStep final : public LayerStep<Scalar>, private Equations<Scalar> {
 public:
  ImplicitEulerStep(const SampleGraph& graph, std::size_t samples, Backend backend)
      : LayerStep<Scalar>(graph, samples, backend),
        n_(graph.states),
        samples_(samples),
        z_(this->width()),
        f_(z_.size()),
        unit_(z_.size()),
        column_(padded(n_)),
        matrices_(samples * n_ * n_) {
    Pattern dense;
    for (std::uint32_t entry = 0; entry < n_ * n_; ++entry) {
      dense.columns.push_back(static_cast<std::uint32_t>(entry % n_));
      if (entry % n_ + 1 == n_) {
        dense.end_row();
      }
    }
    for (std::size_t k = 0; k < samples; ++k) {
      factors_.push_back(Lu<Scalar>(dense, false, dense_pivots));
      transposed_factors_.push_back(Lu<Scalar>(dense, true, dense_pivots));
    }
  }

  // Pivots are chosen afresh for each tile. Old ones would make the last bits depend on which tile this thread ran
  // before.
  void begin() override {
    for (std::size_t k = 0; k < factors_.size(); ++k) {
      factors_[k].forget_pivots();
      transposed_factors_[k].forget_pivots();
    }
  }

  void slope(double t, const Scalar* x, Scalar* out, Scalar* tape) override {
    end_ = t + this->step_length();
    x_ = x;
    tape_ = tape;
    std::copy_n(x, z_.size(), z_.begin());
    if (newton_.solve(*this, z_.data(), z_.size()) != NewtonOutcome::converged) {
      refuse(t);
    }
    LayerStep<Scalar>::slope(end_, z_.data(), f_.data(), tape);
    std::transform(z_.begin(), z_.end(), x, out, [h = h()](Scalar z, Scalar start) { return (z - start) / h; });
  }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) override {
    end_ = t + this->step_length();
    if (!factor(tape, transposed_factors_)) {
      refuse(t);
    }
    std::copy_n(seed, z_.size(), z_.begin());
    solve_with(transposed_factors_, z_.data());
    LayerStep<Scalar>::pull_back(end_, tape, z_.data(), state_bar, gradient);
  }

 private:
  [[nodiscard]] Scalar h() const { return this->step_length(); }

  [[noreturn]] void refuse(double t) const {
    fail(ErrorKind::no_convergence,
         "Newton's method fails in the network's implicit step from t = ", this->true_time(t),
         "; raise Options::steps or the regularization");
  }

  void residual(const Scalar* z, Scalar* g) override {
    LayerStep<Scalar>::slope(end_, z, f_.data(), tape_);
    for (std::size_t i = 0; i < z_.size(); ++i) {
      g[i] = z[i] - x_[i] - h() * f_[i];
    }
  }

  // In a dense layer every entry of a sample feeds every slope, so all share the rounding error of the largest.
  void rounding_error(const Scalar* z, Scalar* noise) override {
    std::fill_n(noise, samples_, 0);
    for (std::size_t i = 0; i < z_.size(); ++i) {
      const Scalar size = std::max(std::abs(z[i]), std::abs(x_[i]));
      noise[i % samples_] = std::max(noise[i % samples_], static_cast<Scalar>(epsilon<Scalar>) * size);
    }
    for (std::size_t i = samples_; i < z_.size(); ++i) {
      noise[i] = noise[i - samples_];
    }
  }

  // Newton's method has just called residual() at the same point, so the tape is current.
  bool linearize(const Scalar* /*z*/) override { return factor(tape_, factors_); }
  void solve(Scalar* b) override { solve_with(factors_, b); }

  // Factors I - h J for each sample, and returns false if one is singular. One pull-back of a unit vector gives row i
  // of J for all samples at once.
  bool factor(const Scalar* tape, std::vector<Lu<Scalar>>& factors) {
    for (std::size_t i = 0; i < n_; ++i) {
      for (std::size_t entry = 0; entry < unit_.size(); ++entry) {
        unit_[entry] = entry / samples_ == i ? 1 : 0;
      }
      LayerStep<Scalar>::pull_back(end_, tape, unit_.data(), f_.data(), nullptr);
      for (std::size_t sample = 0; sample < factors.size(); ++sample) {
        for (std::size_t j = 0; j < n_; ++j) {
          matrices_[(sample * n_ + i) * n_ + j] = (i == j ? 1 : 0) - h() * f_[j * samples_ + sample];
        }
      }
    }
    for (std::size_t sample = 0; sample < factors.size(); ++sample) {
      if (!factors[sample].factor(matrices_.data() + sample * n_ * n_)) {
        return false;
      }
    }
    return true;
  }

  void solve_with(std::vector<Lu<Scalar>>& factors, Scalar* b) {
    for (std::size_t sample = 0; sample < factors.size(); ++sample) {
      for (std::size_t i = 0; i < n_; ++i) {
        column_[i] = b[i * samples_ + sample];
      }
      factors[sample].solve(column_.data());
      for (std::size_t i = 0; i < n_; ++i) {
        b[i * samples_ + sample] = column_[i];
      }
    }
  }

  std::size_t n_;  // the number of states of one sample
  std::size_t samples_;
  double end_ = 0;  // the time at which the step ends
  const Scalar* x_ = nullptr;
  Scalar* tape_ = nullptr;
  Buffer<Scalar> z_;
  Buffer<Scalar> f_;
  Buffer<Scalar> unit_;
  Buffer<Scalar> column_;  // the entries of one sample
  Buffer<Scalar> matrices_;
  std::vector<Lu<Scalar>> factors_;             // I - h J for each sample
  std::vector<Lu<Scalar>> transposed_factors_;  // its transpose, for the reverse pass
  Newton<Scalar> newton_;
};

}  // namespace costate::detail
