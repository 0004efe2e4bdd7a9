// A network as a control problem, with one control theta(t) for all N samples:
//
//   minimise  (1/N) sum_i loss(Q(x_i(T)), y_i) + lambda/2 integral of |theta(t)|^2 dt,
//   where  x_i' = f(x_i, theta(t)),  x_i(0) = P(input_i),  and P and Q are affine
//
// (E, Han and Li, A mean-field optimal control formulation of deep learning, Research in the Mathematical Sciences 6,
// 2019).
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

#include "costate/detail/neural/packing.hpp"
#include "costate/options.hpp"

namespace costate {

enum class WeightProfile { constant, piecewise_constant, piecewise_linear };

enum class Loss {
  squared_error,  // |output - target|^2
  cross_entropy,  // of the softmax of the output; the target is the number of a class
};

struct Architecture {
  Eigen::Index inputs = 0;   // of an affine layer before the flow; 0 for none
  Eigen::Index outputs = 0;  // of one after it
  double depth = 1;          // T
  WeightProfile weights = WeightProfile::constant;
  Eigen::Index pieces = 0;  // of equal length; by default one for each fixed step
  Loss loss = Loss::squared_error;
  double regularization = 0;  // lambda
};

// A matrix with a row for each sample, made from one of any type of number.
class SampleMatrix : public Eigen::MatrixXd {
 public:
  SampleMatrix() = default;

  template <class Derived>
  SampleMatrix(const Eigen::DenseBase<Derived>& rows) : Eigen::MatrixXd(rows.derived().template cast<double>()) {}
};

struct Dataset {
  SampleMatrix inputs{};
  SampleMatrix targets{};  // those of each time side by side; NaN where there is none
  Values times{};          // at which the output is compared; by default only T
};

namespace detail {

// The weights of one affine layer, or theta at one knot.
template <Precision Scalar>
struct Block {
  const Packing<Scalar>* packing;
  std::size_t parameters;  // where they start in p
  std::size_t packed;      // among all packed weights
  std::size_t gradient;    // and in the packed gradient
};

template <Precision Scalar>
class Blueprint {
 public:
  Blueprint(const Network& dynamics, const Architecture& given, const Options& options)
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
  Blueprint(const Blueprint&) = delete;
  Blueprint& operator=(const Blueprint&) = delete;
  ~Blueprint() = default;

  [[nodiscard]] bool is_linear() const { return architecture.weights == WeightProfile::piecewise_linear; }
  [[nodiscard]] bool is_hamiltonian() const { return flow.stacks().size() == 2; }
  [[nodiscard]] std::size_t knots() const { return segments + (is_linear() ? 1 : 0); }
  [[nodiscard]] double segment_length() const { return architecture.depth / static_cast<double>(segments); }
  [[nodiscard]] const Block<Scalar>* input() const { return input_ ? blocks.data() : nullptr; }
  [[nodiscard]] const Block<Scalar>* output() const { return output_ ? &blocks.back() : nullptr; }
  [[nodiscard]] Eigen::Index states() const { return flow.network().inputs(); }
  [[nodiscard]] Eigen::Index inputs() const { return input_ ? architecture.inputs : states(); }
  [[nodiscard]] Eigen::Index outputs() const { return output_ ? architecture.outputs : states(); }

  // Returns the running cost, and adds its gradient unless that is null.
  double regularize(const double* p, double* gradient) const {
    const double weight = architecture.regularization * segment_length();
    const std::size_t size = flow.parameters();
    const std::size_t first = blocks[first_knot].parameters;
    double cost = 0;
    for (std::size_t i = first; weight > 0 && i < first + segments * size; ++i) {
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
  Packing<Scalar> flow;
  std::size_t segments;
  bool implicit = false;
  std::vector<Block<Scalar>> blocks;  // in the order of p
  std::size_t first_knot = 0;
  std::size_t parameters = 0;
  std::size_t packed_size = 0;
  std::size_t gradient_size = 0;

 private:
  [[nodiscard]] std::size_t count_segments() const {
    if (architecture.weights == WeightProfile::constant) {
      if (architecture.pieces != 0 && architecture.pieces != 1) {
        misuse("pieces is ", architecture.pieces,
               " with constant weights; choose WeightProfile::piecewise_constant or piecewise_linear");
      }
      return 1;
    }
    const Eigen::Index count = architecture.pieces == 0 ? settings.options.steps : architecture.pieces;
    if (count < 1 || static_cast<double>(count) * static_cast<double>(flow.size()) > 16.0 * Network::max_parameters) {
      misuse("the weights vary over ", count, " pieces, expected 1 to ",
             16 * Network::max_parameters / static_cast<Eigen::Index>(flow.size()),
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
    blocks.push_back({&packing, parameters, packed_size, gradient_size});
    parameters += packing.parameters();
    packed_size += packing.size();
    gradient_size += packing.gradient_size();
  }

  // An implicit or a Verlet step is run as an Euler step on the slope that it amounts to.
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
    const bool usual = options.method == GradientMethod::automatic ||
                       (settings.adaptive ? options.method == GradientMethod::continuous_adjoint ||
                                                options.method == GradientMethod::backward_solve
                                          : options.method == GradientMethod::discrete_adjoint);
    if (!usual || options.checkpoints > 0) {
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

}  // namespace detail
}  // namespace costate
