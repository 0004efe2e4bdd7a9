#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/detail/neural/network_solver.hpp"

namespace costate {

// It keeps kernels and memory between calls, so each thread needs its own. Parameters, data and sums are in double.
template <Precision Scalar = double>
class NeuralOde {
 public:
  // The stepper and the steps of the options are the rest of the architecture.
  explicit NeuralOde(const Network& dynamics, const Architecture& architecture = {}, const Options& options = {})
      : solver_(std::make_unique<detail::NetworkSolver<Scalar>>(dynamics, architecture, options)) {}

  NeuralOde(const NeuralOde& other)
      : NeuralOde(other.blueprint().flow.network(), other.blueprint().architecture,
                  other.blueprint().settings.options) {}
  NeuralOde(NeuralOde&&) noexcept = default;
  NeuralOde& operator=(NeuralOde other) noexcept {
    solver_ = std::move(other.solver_);
    return *this;
  }
  ~NeuralOde() = default;

  // p holds the input layer, theta at each knot, and the output layer.
  [[nodiscard]] Eigen::Index parameters() const { return static_cast<Eigen::Index>(blueprint().parameters); }

  // theta starts the same at every knot, so the flow does not depend on how finely it is cut.
  [[nodiscard]] Eigen::VectorXd initial_parameters(std::uint64_t seed = 0) const {
    Eigen::VectorXd p(parameters());
    for (const detail::Block<Scalar>& block : blueprint().blocks) {
      const std::uint64_t part =
          &block == blueprint().input() ? 1 : 2 * static_cast<std::uint64_t>(&block == blueprint().output());
      std::copy_n(block.packing->network().initial_weights(3 * seed + part).data(), block.packing->parameters(),
                  p.data() + block.parameters);
    }
    return p;
  }

  double value(const Values& p, const Dataset& data) { return solver_->evaluate(p, data, nullptr, false).value; }

  BatchGradient gradient(const Values& p, const Dataset& data) { return solver_->evaluate(p, data, nullptr, true); }

  // Of these rows alone, which may repeat.
  BatchGradient gradient(const Values& p, const Dataset& data, Subset samples) {
    return solver_->evaluate(p, data, &samples.indices, true);
  }

  // A row for each sample, with the outputs at each time side by side.
  Eigen::MatrixXd predict(const Values& p, const SampleMatrix& inputs, const Values& times = {}) {
    return solver_->predict(p, inputs, times);
  }

  // The share of the targets whose class has the largest output.
  double accuracy(const Values& p, const Dataset& data) {
    if (blueprint().architecture.loss != Loss::cross_entropy) {
      detail::misuse("accuracy is for classes; set Architecture::loss to Loss::cross_entropy");
    }
    solver_->require_targets(data);
    solver_->require_some_target(data);
    const Eigen::MatrixXd y = predict(p, data.inputs, data.times);
    const Eigen::Index classes = blueprint().outputs();
    double right = 0;
    double count = 0;
    for (Eigen::Index k = 0; k < data.targets.size(); ++k) {
      const Eigen::Index row = k % y.rows();
      if (const double target = data.targets(k); !std::isnan(target)) {
        detail::SampleLoss(Loss::cross_entropy, classes).require_valid(target, row, k / y.rows());
        Eigen::Index best = 0;
        y.row(row).segment(k / y.rows() * classes, classes).maxCoeff(&best);
        right += static_cast<double>(best) == target ? 1 : 0;
        ++count;
      }
    }
    return right / count;
  }

  detail::NetworkSolver<Scalar>& solver() { return *solver_; }

 private:
  [[nodiscard]] const detail::Blueprint<Scalar>& blueprint() const { return solver_->blueprint(); }

  std::unique_ptr<detail::NetworkSolver<Scalar>> solver_;
};

}  // namespace costate
