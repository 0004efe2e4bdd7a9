// Defines the members of NeuralOde, most of which hand their work to a NetworkSolver.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/detail/neural/network_solver.hpp"
#include "costate/neural_ode.hpp"

namespace costate {

template <Precision Scalar>
NeuralOde<Scalar>::NeuralOde(const Network& dynamics, const Architecture& architecture, const Options& options,
                             const LayerParallel& parallel) {
  const detail::MaskedTraps traps;
  solver_ = std::make_unique<detail::NetworkSolver<Scalar>>(dynamics, architecture, options, parallel);
}

template <Precision Scalar>
NeuralOde<Scalar>::NeuralOde(const NeuralOde& other)
    : NeuralOde(other.solver_->layout().dynamics, other.solver_->layout().architecture,
                other.solver_->layout().settings.options, other.solver_->layout().parallel) {
  solver_->ranks = other.solver_->ranks;
}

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
  // Each part draws from a random stream of its own. The first three take turns, and the loss is far from them.
  const std::array<std::uint64_t, 4> streams{3 * seed, 3 * seed + 1, 3 * seed + 2, ~seed};
  Eigen::VectorXd p(parameters());
  for (const detail::WeightBlock& block : solver_->layout().blocks) {
    const Eigen::VectorXd weights = block.network->initial_weights(streams[static_cast<std::size_t>(block.part)]);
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
  return solver_->predict(p, inputs, times, {});
}

template <Precision Scalar>
Eigen::MatrixXd NeuralOde<Scalar>::predict(const Values& p, const Dataset& data) {
  return solver_->predict(p, data.inputs, data.times, data.own_times);
}

template <Precision Scalar>
double NeuralOde<Scalar>::accuracy(const Values& p, const Dataset& data) {
  const detail::MaskedTraps traps;
  if (solver_->layout().architecture.loss == Loss::squared_error || solver_->layout().targets() != 1) {
    detail::misuse(
        "accuracy is for classes; set Architecture::loss to Loss::cross_entropy, or to a loss whose one target is the "
        "class");
  }
  solver_->require_targets(data);
  detail::require_some_target(data);
  const Eigen::MatrixXd y = predict(p, data);
  const Eigen::Index classes = solver_->layout().outputs();
  double right = 0;
  double count = 0;
  for (Eigen::Index k = 0; k < data.targets.size(); ++k) {
    const Eigen::Index row = k % y.rows();
    const auto scores = y.row(row).segment(k / y.rows() * classes, classes);
    if (const double target = detail::checked_target<double>(data, row, k / y.rows(), classes);
        !std::isnan(target) && !scores.hasNaN()) {
      Eigen::Index best = 0;
      scores.maxCoeff(&best);
      right += static_cast<double>(best) == target ? 1 : 0;
      ++count;
    }
  }
  return right / count;
}

template <Precision Scalar>
void detail::share_slabs(NeuralOde<Scalar>& network, std::shared_ptr<const Ranks> ranks) {
  NetworkSolver<Scalar>& solver = Access::inside(network);
  if (solver.layout().parallel.slabs == 1) {
    misuse("the ranks share the slabs of a network, and this one has none; give it a LayerParallel with several");
  }
  solver.ranks = std::move(ranks);
}

}  // namespace costate
