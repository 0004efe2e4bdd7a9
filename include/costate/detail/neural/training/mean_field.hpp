// The mean-field Hamiltonian of one block of weights, augmented as in optimize/sweeps.hpp. Over the points x at which a
// reverse pass met the block, with w the costate of its output there,
//
//   H(theta) = mean of  w' f(x, theta) + rho/2 |change of f|^2 + rho/2 |change of w' df/dx|^2,
//              plus  lambda/2 |theta|^2.
//
// Both f and w' df/dx are one traced function of theta, so reverse mode gives the gradient of H.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "costate/detail/neural/tile_function.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

template <Precision Scalar>
class MeanFieldHamiltonian {
 public:
  // It serves all blocks of the same part as this one.
  MeanFieldHamiltonian(const WeightBlock& block, const SampleGraph& graph, std::size_t tile_size, Backend backend)
      : block_(block),
        tile_size_(tile_size),
        function_(value_and_slope(graph), tile_size, backend),
        in_(function_.input_size()),
        out_(function_.output_size() - in_),
        packed_(graph.weights),
        tape_(function_.tape_size()),
        change_(out_ + in_) {}

  // Turns to another block, whose weights are now `present` and which acts for a time `length`. `points` must outlive
  // the evaluations that follow.
  void enter(const BlockPoints<Scalar>& points, const Eigen::VectorXd& present, double samples, double length,
             double regularization) {
    points_ = &points;
    weight_ = 1 / (samples * length);
    regularization_ = regularization;
    duration_ =
        length * std::ceil(samples / static_cast<double>(tile_size_)) / static_cast<double>(points.moments.size());
    pack(present);
    present_.resize(points.moments.size() * change_.size());
    for (std::size_t tile = 0; tile < points.moments.size(); ++tile) {
      function_.evaluate(at(tile), &points.inputs[tile * in_], &present_[tile * change_.size()], tape_.data());
    }
  }

  // Returns H up to a constant and its gradient, or nothing if they overflow.
  std::optional<Iterate<double>> operator()(const Eigen::VectorXd& theta, double rho) {
    pack(theta);
    gradient_.assign(packed_.size(), 0);
    double sum = 0;
    for (std::size_t tile = 0; tile < points_->moments.size(); ++tile) {
      sum += add_tile(tile, rho);
    }
    Iterate<double> at{theta, weight_ * sum + regularization_ / 2 * theta.squaredNorm(), regularization_ * theta};
    block_.unpack(gradient_.data(), weight_, at.gradient.data());
    return std::isfinite(at.value) && at.gradient.allFinite() ? std::optional(at) : std::nullopt;
  }

 private:
  // The output is f, followed by its cotangent with respect to x for the seed in Slot::costate.
  static SampleGraph value_and_slope(const SampleGraph& graph) {
    const auto in = static_cast<std::uint32_t>(graph.states);
    const std::uint32_t out = graph.arrays.lengths[0];
    const Graph both = value_and_pullback(graph.arrays, in, 0, Slot::costate).graph;
    Replay replay(both);
    replay.run();
    const Real value = scatter_add(replay[both.outputs[2][0]], consecutive(0, out), out + in);
    replay.output({value + scatter_add(replay[both.outputs[0][0]], consecutive(out, in), out + in)});
    return {{simplify(replay.graph()), {out + in}}, graph.states, graph.data, graph.weights};
  }

  void pack(const Eigen::VectorXd& theta) {
    block_.pack(theta.data(), packed_.data());
    ++revision_;
  }

  [[nodiscard]] TileInputs<Scalar> at(std::size_t tile) const {
    return {packed_.data(), &revision_, points_->moments[tile], points_->data.data() + tile * function_.data_size(),
            &points_->seeds[tile * out_]};
  }

  // Returns the sum of H over one tile of points, and adds its gradient to gradient_. The seed at each point is w times
  // the duration.
  double add_tile(std::size_t tile, double rho) {
    const Scalar* const seed = at(tile).costate;
    Scalar* const change = change_.data();
    function_.evaluate(at(tile), &points_->inputs[tile * in_], change, tape_.data());
    add_scaled(change, -1, &present_[tile * change_.size()], change_.size());
    cotangent_.assign(seed, seed + out_);
    cotangent_.resize(change_.size(), 0);
    add_scaled(cotangent_.data(), static_cast<Scalar>(rho * duration_), change, out_);
    add_scaled(cotangent_.data() + out_, static_cast<Scalar>(rho / duration_), change + out_, in_);
    function_.pull_back(at(tile), tape_.data(), cotangent_.data(), nullptr, gradient_.data());
    return dot(seed, change, out_) +
           rho / 2 * (duration_ * dot(change, change, out_) + dot(change + out_, change + out_, in_) / duration_);
  }

  WeightBlock block_;
  std::size_t tile_size_;
  TileFunction<Scalar> function_;
  std::size_t in_;   // the size of x on a tile
  std::size_t out_;  // and that of f
  const BlockPoints<Scalar>* points_ = nullptr;
  double duration_ = 0;  // the time that one point stands for
  double weight_ = 0;
  double regularization_ = 0;
  Buffer<Scalar> packed_;
  std::uint64_t revision_ = 0;  // of those weights
  Buffer<Scalar> present_;      // the outputs at each point, under the present weights
  Buffer<Scalar> gradient_;
  Buffer<Scalar> tape_;
  Buffer<Scalar> change_;
  Buffer<Scalar> cotangent_;
};

}  // namespace costate::detail
