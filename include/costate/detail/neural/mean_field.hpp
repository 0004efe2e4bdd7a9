// The mean-field Hamiltonian of one block of weights, augmented as in control/sweeps.hpp. Over the points x at which a
// reverse pass met the block, with w the costate of its output there,
//
//   H(theta) = mean of  w' f(x, theta) + rho/2 |change of f|^2 + rho/2 |change of w' df/dx|^2,
//              plus  lambda/2 |theta|^2.
//
// The last term of the mean has the gradient  rho d/de (w' df/dtheta)(x + e r),  where r is that change. It only steers
// the search, so a central difference will do.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "costate/detail/neural/field.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

template <Precision Scalar>
class MeanFieldHamiltonian {
 public:
  MeanFieldHamiltonian(const Packing<Scalar>& packing, std::size_t tile_size, Backend backend)
      : packing_(packing), tile_size_(tile_size), packed_(packing.size()) {
    for (const auto& stack : packing.stacks()) {
      parts_.push_back({Layers<Scalar>(stack, tile_size, backend)});
    }
  }

  // `length` is that of the block in time. `visits` must outlive its use.
  void enter(const BlockVisits<Scalar>& visits, const Eigen::VectorXd& present, double samples, double length,
             double regularization) {
    weight_ = 1 / (samples * length);
    regularization_ = regularization;
    packing_.pack(present.data(), packed_.data());
    for (std::size_t stack = 0; stack < parts_.size(); ++stack) {
      Part& part = parts_[stack];
      part.visits = &visits[stack];
      part.values.resize(part.visits->seeds.size());
      part.slopes.resize(part.visits->inputs.size());
      const std::size_t tiles = part.slopes.size() / part.layers.input_size();
      part.duration = length * std::ceil(samples / static_cast<double>(tile_size_)) / static_cast<double>(tiles);
      for (std::size_t k = 0; k < tiles; ++k) {
        linearize(part, k, &part.values[k * part.layers.output_size()], &part.slopes[k * part.layers.input_size()]);
      }
    }
  }

  // Its value leaves out a constant.
  std::optional<Iterate<double>> operator()(const Eigen::VectorXd& theta, double rho) {
    packing_.pack(theta.data(), packed_.data());
    gradient_.assign(packing_.gradient_size(), 0);
    double sum = 0;
    for (Part& part : parts_) {
      for (std::size_t k = 0; k * part.layers.input_size() < part.slopes.size(); ++k) {
        sum += add_tile(part, k, rho);
      }
    }
    Iterate<double> at{theta, weight_ * sum + regularization_ / 2 * theta.squaredNorm(), regularization_ * theta};
    packing_.unpack(gradient_.data(), weight_, at.gradient.data());
    return std::isfinite(at.value) && at.gradient.allFinite() ? std::optional(at) : std::nullopt;
  }

 private:
  // The seeds of its visits are w times their duration.
  struct Part {
    Layers<Scalar> layers;
    const Visits<Scalar>* visits = nullptr;
    double duration = 0;
    Buffer<Scalar> values{};  // f under the present weights
    Buffer<Scalar> slopes{};  // and seed' df/dx
  };

  void linearize(Part& part, std::size_t tile, Scalar* values, Scalar* slopes) {
    tape_.resize(part.layers.tape_size());
    part.layers.evaluate(packed_.data(), &part.visits->inputs[tile * part.layers.input_size()], values, tape_.data());
    part.layers.pull_back(packed_.data(), tape_.data(), &part.visits->seeds[tile * part.layers.output_size()], slopes,
                          nullptr);
  }

  double add_tile(Part& part, std::size_t tile, double rho) {
    const std::size_t in = part.layers.input_size();
    const std::size_t out = part.layers.output_size();
    const Scalar* const x = &part.visits->inputs[tile * in];
    const Scalar* const seed = &part.visits->seeds[tile * out];
    change_.resize(out);
    slope_change_.resize(in);
    linearize(part, tile, change_.data(), slope_change_.data());
    add_scaled(change_.data(), -1, &part.values[tile * out], out);
    add_scaled(slope_change_.data(), -1, &part.slopes[tile * in], in);
    const double squares = dot(slope_change_.data(), slope_change_.data(), in);
    const double value = dot(seed, change_.data(), out) +
                         rho / 2 * (part.duration * dot(change_.data(), change_.data(), out) + squares / part.duration);

    seed_.assign(seed, seed + out);
    add_scaled(seed_.data(), static_cast<Scalar>(rho * part.duration), change_.data(), out);
    part.layers.pull_back(packed_.data(), tape_.data(), seed_.data(), nullptr, gradient_.data());
    const double distance = std::cbrt(epsilon<Scalar>) * std::sqrt((dot(x, x, in) + 1) / squares);
    for (double side = -1; rho > 0 && squares > 0 && side <= 1; side += 2) {
      point_.assign(x, x + in);
      add_scaled(point_.data(), static_cast<Scalar>(side * distance), slope_change_.data(), in);
      seed_.assign(out, 0);
      add_scaled(seed_.data(), static_cast<Scalar>(side * rho / (2 * distance * part.duration)), seed, out);
      part.layers.evaluate(packed_.data(), point_.data(), change_.data(), tape_.data());
      part.layers.pull_back(packed_.data(), tape_.data(), seed_.data(), nullptr, gradient_.data());
    }
    return value;
  }

  const Packing<Scalar>& packing_;
  std::size_t tile_size_;
  std::vector<Part> parts_;
  double weight_ = 0;
  double regularization_ = 0;
  Buffer<Scalar> packed_;
  Buffer<Scalar> gradient_;
  Buffer<Scalar> tape_;
  Buffer<Scalar> change_;
  Buffer<Scalar> slope_change_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> point_;
};

}  // namespace costate::detail
