// The checked plan of a NeuralOde, which all its threads share: where each block of weights lies, and which kind of
// step is taken.
//
// The span [0, T] is cut into equal segments, whose ends are the knots. A piecewise constant theta has one block of
// weights for each segment, and a piecewise linear one has a block for each knot. The encoder comes before these, and
// the read-out and the loss after them. The kernels read the blocks packed: in their own precision, each from the start
// of a cache line.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "costate/architecture.hpp"
#include "costate/detail/linear/matrix_product.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/neural/loss.hpp"
#include "costate/detail/neural/tied_weights.hpp"
#include "costate/options.hpp"

namespace costate::detail {

enum class NetworkPart { dynamics, encoder, readout, loss };

// Returns the network that the kernels run, and whose weights are the packed ones.
inline const Network& untied(const Network& network) {
  const auto& tied = Access::inside(network).tied;
  return tied ? *tied->plain : network;
}

// The weights of one part, or theta at one knot.
struct WeightBlock {
  NetworkPart part;
  const Network* network;
  std::size_t parameters;  // where they start in p
  std::size_t packed;      // where they start among all packed weights, and in the packed gradient

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(network->parameters()); }

  template <Precision Scalar>
  void pack(const double* weights, Scalar* out) const {
    if (const auto& tied = Access::inside(*network).tied) {
      tied->spread(weights, out);
    } else {
      std::transform(weights, weights + size(), out, [](double weight) { return static_cast<Scalar>(weight); });
    }
  }

  // Adds `scale` times a packed gradient to that of the weights.
  template <Precision Scalar>
  void unpack(const Scalar* sums, double scale, double* gradient) const {
    if (const auto& tied = Access::inside(*network).tied) {
      tied->collect(sums, scale, gradient);
    } else {
      std::transform(sums, sums + size(), gradient, gradient,
                     [=](double sum, double known) { return known + scale * sum; });
    }
  }
};

template <Precision Scalar>
class NetworkLayout {
 public:
  NetworkLayout(Network flow, const Architecture& given, const Options& options, const LayerParallel& slabs)
      : dynamics(std::move(flow)),
        architecture(validated(given)),
        parallel(slabs),
        settings(options, static_cast<std::size_t>(states()), false, {}),
        segments(count_segments()),
        encoder_(given.inputs > 0 ? Network(given.inputs, {{states()}}) : given.encoder),
        readout_(given.outputs > 0 ? Network(states(), {{given.outputs}}) : given.readout),
        loss_(loss_network(given.loss, outputs())) {
    if (encoder_) {
      add(NetworkPart::encoder, *encoder_);
    }
    first_knot = blocks.size();
    for (std::size_t k = 0; k < segments + (is_linear() ? 1 : 0); ++k) {
      add(NetworkPart::dynamics, dynamics);
    }
    if (readout_) {
      add(NetworkPart::readout, *readout_);
    }
    add(NetworkPart::loss, loss_);
    choose_steps();
    require_slabs();
  }
  NetworkLayout(const NetworkLayout&) = delete;
  NetworkLayout& operator=(const NetworkLayout&) = delete;
  ~NetworkLayout() = default;

  [[nodiscard]] bool is_linear() const { return architecture.weights == WeightProfile::piecewise_linear; }
  [[nodiscard]] bool is_partitioned() const { return Access::inside(dynamics).is_partitioned; }
  [[nodiscard]] Span span() const { return {0, architecture.depth}; }
  [[nodiscard]] double segment_length() const { return architecture.depth / static_cast<double>(segments); }
  [[nodiscard]] double knot_time(std::size_t knot) const {
    return span().node(static_cast<double>(knot), static_cast<double>(segments));
  }

  // The first two may be null.
  [[nodiscard]] const WeightBlock* encoder() const { return encoder_ ? blocks.data() : nullptr; }
  [[nodiscard]] const WeightBlock* readout() const { return readout_ ? &loss() - 1 : nullptr; }
  [[nodiscard]] const WeightBlock& loss() const { return blocks.back(); }
  [[nodiscard]] const WeightBlock& knot(std::size_t k) const { return blocks[first_knot + k]; }

  // The distance between two knots among the packed weights, and how many of those one segment reads.
  [[nodiscard]] std::size_t knot_size() const {
    return padded_row<Scalar>(static_cast<std::size_t>(untied(dynamics).parameters()));
  }
  [[nodiscard]] std::size_t segment_size() const { return knot_size() * (is_linear() ? 2 : 1); }

  // Where the packed weights after the last knot start.
  [[nodiscard]] std::size_t after_knots() const { return (readout_ ? *readout() : loss()).packed; }

  [[nodiscard]] Eigen::Index states() const { return dynamics.inputs(); }
  [[nodiscard]] Eigen::Index inputs() const { return encoder_ ? encoder_->inputs() : states(); }
  [[nodiscard]] Eigen::Index outputs() const { return readout_ ? readout_->outputs() : states(); }
  [[nodiscard]] Eigen::Index targets() const { return loss_.inputs() - outputs(); }  // at each time

  // Returns lambda/2 times the integral of |theta|^2, and adds its gradient to `gradient` unless that is null. A weight
  // that runs linearly from a to b has the mean square (a^2 + a b + b^2) / 3.
  double regularize(const double* p, double* gradient) const {
    const double weight = architecture.regularization * segment_length();
    if (weight == 0) {
      return 0;
    }
    const std::size_t size = knot(0).size();
    const std::size_t first = knot(0).parameters;
    double cost = 0;
    for (std::size_t i = first; i < first + segments * size; ++i) {
      const std::size_t next = is_linear() ? i + size : i;
      const double a = p[i];
      const double b = p[next];
      cost += weight * (a * a + a * b + b * b) / 6;
      if (gradient != nullptr) {
        gradient[i] += weight * (2 * a + b) / 6;
        gradient[next] += weight * (a + 2 * b) / 6;
      }
    }
    return cost;
  }

  Network dynamics;
  Architecture architecture;
  LayerParallel parallel;
  Settings<Scalar> settings;
  std::size_t segments;
  bool implicit = false;            // whether the steps are implicit Euler steps
  std::vector<WeightBlock> blocks;  // in the order of p
  std::size_t first_knot = 0;       // the index of the first block of theta
  std::size_t parameters = 0;
  std::size_t packed_size = 0;

 private:
  // Each segment has its own packed copy of the weights. This bound on all of them together turns an absurd number of
  // segments into a message, before it can exhaust the memory.
  static constexpr Eigen::Index most_packed_weights = 8 * Network::max_parameters;

  [[nodiscard]] std::size_t count_segments() const {
    if (architecture.weights == WeightProfile::constant) {
      if (architecture.pieces != 0 && architecture.pieces != 1) {
        misuse("pieces is ", architecture.pieces,
               " with constant weights; choose WeightProfile::piecewise_constant or piecewise_linear");
      }
      return 1;
    }
    const Eigen::Index count = architecture.pieces == 0 ? settings.options.steps : architecture.pieces;
    const Eigen::Index most = most_packed_weights / static_cast<Eigen::Index>(std::max(knot_size(), line_size<Scalar>));
    if (count < 1 || count > most) {
      misuse("the weights vary over ", count, " pieces, expected 1 to ", most,
             " for this network; set Architecture::pieces");
    }
    return static_cast<std::size_t>(count);
  }

  [[nodiscard]] Architecture validated(const Architecture& given) const {
    if (dynamics.inputs() != dynamics.outputs()) {
      misuse("the dynamics have ", dynamics.inputs(), " inputs and ", dynamics.outputs(),
             " outputs, expected the same number; Architecture::inputs and outputs add layers for other sizes");
    }
    if (given.inputs < 0 || given.outputs < 0) {
      misuse("inputs is ", given.inputs, " and outputs is ", given.outputs, ", expected widths, or 0 for no layer");
    }
    if ((given.inputs > 0 && given.encoder) || (given.outputs > 0 && given.readout)) {
      misuse("Architecture::inputs and outputs add an affine encoder and read-out; leave them out beside your own");
    }
    if (given.encoder && given.encoder->outputs() != states()) {
      misuse("the encoder has ", given.encoder->outputs(), " outputs, expected the ", states(), " states");
    }
    if (given.readout && given.readout->inputs() != states()) {
      misuse("the read-out has ", given.readout->inputs(), " inputs, expected the ", states(), " states");
    }
    if (!(given.depth > 0 && given.regularization >= 0 && std::isfinite(given.depth + given.regularization))) {
      misuse("the depth is ", given.depth, " and the regularization ", given.regularization,
             ", expected a positive number and one that is not negative");
    }
    return given;
  }

  void add(NetworkPart part, const Network& network) {
    const WeightBlock& block = blocks.emplace_back(WeightBlock{part, &network, parameters, packed_size});
    parameters += block.size();
    packed_size += padded_row<Scalar>(static_cast<std::size_t>(untied(network).parameters()));
  }

  // The integrator of a tile takes only explicit steps. An implicit or a Verlet step is therefore handed to it as an
  // Euler step, whose slope is the change of x divided by h; see layer_step.hpp.
  void choose_steps() {
    const Options& options = settings.options;
    const Methods& asked = Access::inside(options.stepper);
    if (is_partitioned() && (settings.adaptive || asked.explicit_method || asked.implicit_method)) {
      misuse("a Hamiltonian or hyperbolic network takes Verlet steps; set Options::steps, and leave out the stepper");
    }
    implicit = asked.implicit_method != nullptr;
    if (implicit && asked.implicit_method->stages() > 1) {
      misuse("a network takes an explicit stepper or Stepper::implicit_euler(), not radau");
    }
    const bool supported = options.method == GradientMethod::automatic ||
                           (settings.adaptive ? options.method == GradientMethod::continuous_adjoint ||
                                                    options.method == GradientMethod::backward_solve
                                              : options.method == GradientMethod::discrete_adjoint);
    if (!supported || options.checkpoints > 0) {
      misuse(
          "a network takes the discrete adjoint with fixed steps, and else the continuous one or backward_solve, "
          "without checkpoints; leave out the method and the checkpoints");
    }
    settings.methods = {implicit || is_partitioned() ? Access::inside(Stepper::euler()).explicit_method
                                                     : settings.methods.explicit_method};
  }

  void require_slabs() const {
    if (parallel.slabs < 1 || parallel.iterations < 0) {
      misuse("slabs is ", parallel.slabs, " and iterations is ", parallel.iterations, ", expected positive numbers");
    }
    if (parallel.slabs > 1 && settings.adaptive) {
      misuse("slabs are made of fixed steps; set Options::steps, with at least one step for each slab");
    }
    if (parallel.slabs > 1 &&
        (settings.steps < parallel.slabs || settings.steps % static_cast<Eigen::Index>(segments) != 0)) {
      misuse("a network of ", settings.steps, " fixed steps and ", segments, " pieces cannot be cut into ",
             parallel.slabs,
             " slabs; set Options::steps to a multiple of the pieces, with at least one step for each slab");
    }
  }

  std::optional<Network> encoder_;
  std::optional<Network> readout_;
  Network loss_;
};

}  // namespace costate::detail
