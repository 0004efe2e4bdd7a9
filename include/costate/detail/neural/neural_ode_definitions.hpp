// Defines the members of NeuralOde, most of which hand their work to a NetworkSolver.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/detail/neural/network_solver.hpp"
#include "costate/neural_ode.hpp"

namespace costate {

template <Precision Scalar>
NeuralOde<Scalar>::NeuralOde(const Network& dynamics, const Architecture& architecture, const Options& options)
    : solver_(std::make_unique<detail::NetworkSolver<Scalar>>(dynamics, architecture, options)) {}

template <Precision Scalar>
NeuralOde<Scalar>::NeuralOde(const NeuralOde& other)
    : NeuralOde(other.solver_->layout().flow.network(), other.solver_->layout().architecture,
                other.solver_->layout().settings.options) {}

template <Precision Scalar>
NeuralOde<Scalar>::NeuralOde(NeuralOde&& other) noexcept = default;

template <Precision Scalar>
NeuralOde<Scalar>& NeuralOde<Scalar>::operator=(NeuralOde other) noexcept {
  solver_ = std::move(other.solver_);
  return *this;
}

template <Precision Scalar>
NeuralOde<Scalar>::~NeuralOde() = default;

template <Precision Scalar>
Eigen::Index NeuralOde<Scalar>::parameters() const {
  return static_cast<Eigen::Index>(solver_->layout().parameters);
}

template <Precision Scalar>
Eigen::VectorXd NeuralOde<Scalar>::initial_parameters(std::uint64_t seed) const {
  // The dynamics, the input layer and the output layer each draw from a random stream of their own.
  constexpr std::uint64_t streams = 3;
  const detail::NetworkLayout<Scalar>& layout = solver_->layout();
  Eigen::VectorXd p(parameters());
  for (const detail::WeightBlock<Scalar>& block : layout.blocks) {
    std::uint64_t stream = 0;
    if (&block == layout.input()) {
      stream = 1;
    } else if (&block == layout.output()) {
      stream = 2;
    }
    const Eigen::VectorXd weights = block.packing->network().initial_weights(streams * seed + stream);
    std::copy_n(weights.data(), weights.size(), p.data() + block.parameters);
  }
  return p;
}

template <Precision Scalar>
double NeuralOde<Scalar>::value(const Values& p, const Dataset& data) {
  return solver_->evaluate(p, data, nullptr, false).value;
}

template <Precision Scalar>
BatchGradient NeuralOde<Scalar>::gradient(const Values& p, const Dataset& data) {
  return solver_->evaluate(p, data, nullptr, true);
}

template <Precision Scalar>
BatchGradient NeuralOde<Scalar>::gradient(const Values& p, const Dataset& data, Subset samples) {
  return solver_->evaluate(p, data, &samples.indices, true);
}

template <Precision Scalar>
Eigen::MatrixXd NeuralOde<Scalar>::predict(const Values& p, const SampleMatrix& inputs, const Values& times) {
  return solver_->predict(p, inputs, times);
}

template <Precision Scalar>
double NeuralOde<Scalar>::accuracy(const Values& p, const Dataset& data) {
  if (solver_->layout().architecture.loss != Loss::cross_entropy) {
    detail::misuse("accuracy is for classes; set Architecture::loss to Loss::cross_entropy");
  }
  solver_->require_targets(data);
  detail::require_some_target(data);
  const Eigen::MatrixXd y = predict(p, data.inputs, data.times);
  const Eigen::Index classes = solver_->layout().outputs();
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

}  // namespace costate
