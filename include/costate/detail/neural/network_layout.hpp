// The checked plan of a NeuralOde, which all its threads share: where each block of weights lies, and which kind of
// step is taken.
//
// The span [0, T] is cut into equal segments, whose ends are the knots. A piecewise constant theta has one block of
// weights for each segment, and a piecewise linear one has a block for each knot. The affine layers P and Q are one
// more block each.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "costate/architecture.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/neural/packing.hpp"
#include "costate/options.hpp"

namespace costate::detail {

// The weights of one affine layer, or theta at one knot.
template <Precision Scalar>
struct WeightBlock {
  const Packing<Scalar>* packing;
  std::size_t parameters;  // where they start in p
  std::size_t packed;      // where they start among all packed weights, and in the packed gradient
};

template <Precision Scalar>
class NetworkLayout {
 public:
  NetworkLayout(const Network& dynamics, const Architecture& given, const Options& options)
      : architecture(given),
        settings(options, static_cast<std::size_t>(dynamics.inputs()), false, {}),
        flow(dynamics),
        segments(count_segments()) {
    validate();
    if (given.inputs > 0) {
      add(input_.emplace(Network(given.inputs, {{dynamics.inputs()}})));
    }
    first_knot = blocks.size();
    for (std::size_t k = 0; k < knots(); ++k) {
      add(flow);
    }
    if (given.outputs > 0) {
      add(output_.emplace(Network(dynamics.inputs(), {{given.outputs}})));
    }
    choose_steps();
  }
  NetworkLayout(const NetworkLayout&) = delete;
  NetworkLayout& operator=(const NetworkLayout&) = delete;
  ~NetworkLayout() = default;

  [[nodiscard]] bool is_linear() const { return architecture.weights == WeightProfile::piecewise_linear; }
  [[nodiscard]] bool is_hamiltonian() const { return flow.stacks().size() == 2; }
  [[nodiscard]] std::size_t knots() const { return segments + (is_linear() ? 1 : 0); }
  [[nodiscard]] double segment_length() const { return architecture.depth / static_cast<double>(segments); }
  [[nodiscard]] const WeightBlock<Scalar>* input() const { return input_ ? blocks.data() : nullptr; }
  [[nodiscard]] const WeightBlock<Scalar>* output() const { return output_ ? &blocks.back() : nullptr; }
  [[nodiscard]] Eigen::Index states() const { return flow.network().inputs(); }
  [[nodiscard]] Eigen::Index inputs() const { return input_ ? architecture.inputs : states(); }
  [[nodiscard]] Eigen::Index outputs() const { return output_ ? architecture.outputs : states(); }

  // Returns lambda/2 times the integral of |theta|^2, and adds its gradient to `gradient` unless that is null. A weight
  // that runs linearly from a to b has the mean square (a^2 + a b + b^2) / 3.
  double regularize(const double* p, double* gradient) const {
    const double weight = architecture.regularization * segment_length();
    if (weight == 0) {
      return 0;
    }
    const std::size_t size = flow.parameters();
    const std::size_t first = blocks[first_knot].parameters;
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

  Architecture architecture;
  Settings<Scalar> settings;
  Packing<Scalar> flow;  // the dynamics f
  std::size_t segments;
  bool implicit = false;                    // whether the steps are implicit Euler steps
  std::vector<WeightBlock<Scalar>> blocks;  // in the order of p
  std::size_t first_knot = 0;               // the index of the first block of theta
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
    if (count < 1 || static_cast<double>(count) * static_cast<double>(flow.size()) > most_packed_weights) {
      misuse("the weights vary over ", count, " pieces, expected 1 to ",
             most_packed_weights / static_cast<Eigen::Index>(flow.size()),
             " for this network; set Architecture::pieces");
    }
    return static_cast<std::size_t>(count);
  }

  void validate() const {
    if (flow.network().inputs() != flow.network().outputs()) {
      misuse("the dynamics have ", flow.network().inputs(), " inputs and ", flow.network().outputs(),
             " outputs, expected the same number; Architecture::inputs and outputs add layers for other sizes");
    }
    if (architecture.inputs < 0 || architecture.outputs < 0) {
      misuse("inputs is ", architecture.inputs, " and outputs is ", architecture.outputs,
             ", expected widths, or 0 for no layer");
    }
    if (!(architecture.depth > 0 && architecture.regularization >= 0 &&
          std::isfinite(architecture.depth + architecture.regularization))) {
      misuse("the depth is ", architecture.depth, " and the regularization ", architecture.regularization,
             ", expected a positive number and one that is not negative");
    }
  }

  void add(const Packing<Scalar>& packing) {
    blocks.push_back({&packing, parameters, packed_size});
    parameters += packing.parameters();
    packed_size += packing.size();
  }

  // The integrator of a tile takes only explicit steps. An implicit or a Verlet step is therefore handed to it as an
  // Euler step, whose slope is the change of x divided by h; see layer_step.hpp.
  void choose_steps() {
    const Options& options = settings.options;
    const Methods& asked = Access::inside(options.stepper);
    if (is_hamiltonian() && (settings.adaptive || asked.explicit_method || asked.implicit_method)) {
      misuse("a Hamiltonian network takes Verlet steps; set Options::steps, and leave out the stepper");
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
    settings.methods = {implicit || is_hamiltonian() ? Access::inside(Stepper::euler()).explicit_method
                                                     : settings.methods.explicit_method};
  }

  std::optional<Packing<Scalar>> input_;
  std::optional<Packing<Scalar>> output_;
};

}  // namespace costate::detail
