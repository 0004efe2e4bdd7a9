// The mean-field Hamiltonian of one block of weights, augmented as in optimize/sweeps.hpp. Over the points x at which a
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

#include "costate/detail/neural/layer_step.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

template <Precision Scalar>
class MeanFieldHamiltonian {
 public:
  MeanFieldHamiltonian(const Packing<Scalar>& packing, std::size_t tile_size, Backend backend)
      : packing_(packing), tile_size_(tile_size), packed_(packing.size()) {
    for (const auto& stack : packing.stacks()) {
      stacks_.push_back({Layers<Scalar>(stack, tile_size, backend)});
    }
  }

  // Turns to another block, whose weights are now `present` and which acts for a time `length`. `points` must outlive
  // the evaluations that follow.
  void enter(const BlockPoints<Scalar>& points, const Eigen::VectorXd& present, double samples, double length,
             double regularization) {
    weight_ = 1 / (samples * length);
    regularization_ = regularization;
    packing_.pack(present.data(), packed_.data());
    for (std::size_t stack = 0; stack < stacks_.size(); ++stack) {
      StackTerms& terms = stacks_[stack];
      terms.points = &points[stack];
      terms.values.resize(terms.points->seeds.size());
      terms.slopes.resize(terms.points->inputs.size());
      const std::size_t tiles = terms.slopes.size() / terms.layers.input_size();
      terms.duration = length * std::ceil(samples / static_cast<double>(tile_size_)) / static_cast<double>(tiles);
      for (std::size_t k = 0; k < tiles; ++k) {
        linearize(terms, k, &terms.values[k * terms.layers.output_size()],
                  &terms.slopes[k * terms.layers.input_size()]);
      }
    }
  }

  // Returns H up to a constant and its gradient, or nothing if they overflow.
  std::optional<Iterate<double>> operator()(const Eigen::VectorXd& theta, double rho) {
    packing_.pack(theta.data(), packed_.data());
    gradient_.assign(packing_.gradient_size(), 0);
    double sum = 0;
    for (StackTerms& terms : stacks_) {
      for (std::size_t k = 0; k * terms.layers.input_size() < terms.slopes.size(); ++k) {
        sum += add_tile(terms, k, rho);
      }
    }
    Iterate<double> at{theta, weight_ * sum + regularization_ / 2 * theta.squaredNorm(), regularization_ * theta};
    packing_.unpack(gradient_.data(), weight_, at.gradient.data());
    return std::isfinite(at.value) && at.gradient.allFinite() ? std::optional(at) : std::nullopt;
  }

 private:
  // What one stack adds to H. The seed at each of its points is w times the duration.
  struct StackTerms {
    Layers<Scalar> layers;
    const CostatePoints<Scalar>* points = nullptr;
    double duration = 0;      // the time that one point stands for
    Buffer<Scalar> values{};  // f at each point, under the present weights
    Buffer<Scalar> slopes{};  // seed' df/dx at each point, under the present weights
  };

  // Writes f and seed' df/dx for one tile of points, under the packed weights.
  void linearize(StackTerms& terms, std::size_t tile, Scalar* values, Scalar* slopes) {
    tape_.resize(terms.layers.tape_size());
    terms.layers.evaluate(packed_.data(), &terms.points->inputs[tile * terms.layers.input_size()], values,
                          tape_.data());
    terms.layers.pull_back(packed_.data(), tape_.data(), &terms.points->seeds[tile * terms.layers.output_size()],
                           slopes, nullptr);
  }

  // Returns the sum of H over one tile of points, and adds its gradient to gradient_.
  double add_tile(StackTerms& terms, std::size_t tile, double rho) {
    const std::size_t in = terms.layers.input_size();
    const std::size_t out = terms.layers.output_size();
    const Scalar* const x = &terms.points->inputs[tile * in];
    const Scalar* const seed = &terms.points->seeds[tile * out];
    change_.resize(out);
    slope_change_.resize(in);
    linearize(terms, tile, change_.data(), slope_change_.data());
    add_scaled(change_.data(), -1, &terms.values[tile * out], out);
    add_scaled(slope_change_.data(), -1, &terms.slopes[tile * in], in);
    const double squares = dot(slope_change_.data(), slope_change_.data(), in);
    const double value =
        dot(seed, change_.data(), out) +
        rho / 2 * (terms.duration * dot(change_.data(), change_.data(), out) + squares / terms.duration);

    seed_.assign(seed, seed + out);
    add_scaled(seed_.data(), static_cast<Scalar>(rho * terms.duration), change_.data(), out);
    terms.layers.pull_back(packed_.data(), tape_.data(), seed_.data(), nullptr, gradient_.data());
    if (rho > 0 && squares > 0) {
      add_central_difference(terms, x, seed, rho, squares);
    }
    return value;
  }

  // Adds the gradient of the last term of the mean. r is in slope_change_, and `squares` is |r|^2.
  void add_central_difference(StackTerms& terms, const Scalar* x, const Scalar* seed, double rho, double squares) {
    const std::size_t in = terms.layers.input_size();
    const std::size_t out = terms.layers.output_size();
    // A relative step of cbrt(epsilon) balances the error of the difference against rounding.
    const double distance = std::cbrt(epsilon<Scalar>) * std::sqrt((dot(x, x, in) + 1) / squares);
    for (const double side : {-1.0, 1.0}) {
      point_.assign(x, x + in);
      add_scaled(point_.data(), static_cast<Scalar>(side * distance), slope_change_.data(), in);
      seed_.assign(out, 0);
      add_scaled(seed_.data(), static_cast<Scalar>(side * rho / (2 * distance * terms.duration)), seed, out);
      terms.layers.evaluate(packed_.data(), point_.data(), change_.data(), tape_.data());
      terms.layers.pull_back(packed_.data(), tape_.data(), seed_.data(), nullptr, gradient_.data());
    }
  }

  const Packing<Scalar>& packing_;
  std::size_t tile_size_;
  std::vector<StackTerms> stacks_;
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
