// Defines train(), which checks its arguments and hands a loss to the Trainer.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/neural/training/network_sweeps.hpp"
#include "costate/detail/neural/training/trainer.hpp"
#include "costate/train.hpp"

namespace costate {

template <Precision Scalar>
Training train(NeuralOde<Scalar>& network, const Dataset& data, const TrainOptions& options, Training from) {
  const detail::MaskedTraps traps;
  if (from.parameters.size() == 0) {
    from.parameters = network.initial_parameters(options.seed);
  }
  detail::require_size(from.parameters, static_cast<std::size_t>(network.parameters()), "p");
  detail::NetworkSolver<Scalar>& solver = detail::Access::inside(network);
  solver.require_targets(data);
  detail::require_some_target(data);
  const auto loss = [&](const Eigen::VectorXd& p, std::span<const std::size_t> samples) {
    return network.gradient(p, data, samples);
  };
  detail::Validation::Loss validation;
  if (options.validation.inputs.size() > 0) {
    validation = [&](const Eigen::VectorXd& p) {
      return detail::on_validation_data(
          [&] { return solver.evaluate(p, options.validation, nullptr, false).values.mean(); });
    };
    detail::on_validation_data([&] {
      solver.require_targets(options.validation);
      detail::require_some_target(options.validation);
    });
  }
  detail::Trainer trainer(loss, validation, static_cast<std::size_t>(data.inputs.rows()),
                          detail::noise_of_objective<Scalar>(solver.layout().settings.options), options,
                          std::move(from));
  if (options.optimizer == Optimizer::successive_approximations) {
    return detail::NetworkSweeps<Scalar>(solver, data, options).run(trainer);
  }
  return std::move(trainer).run();
}

template <Precision Scalar>
Training train(BatchSolver<Scalar>& solver, const TrainOptions& options, Training from) {
  const detail::MaskedTraps traps;
  if (options.optimizer == Optimizer::successive_approximations) {
    detail::misuse("successive approximations train a NeuralOde, not a batch; choose adam, sgd or lbfgs");
  }
  if (options.validation.inputs.size() > 0) {
    detail::misuse("validation samples are for a NeuralOde; judge a batch in stop_if, with a second BatchSolver");
  }
  if (from.parameters.size() == 0) {
    detail::misuse("a batch has no parameters to start from; call train(solver, options, {.parameters = p0})");
  }
  detail::require_size(from.parameters, detail::Access::inside(solver.batch()).problem->parameters, "p");
  const auto loss = [&](const Eigen::VectorXd& p, std::span<const std::size_t> members) {
    const BatchGradient result = solver.gradient(p, members);
    const double count = solver.batch().reduction() == Reduction::sum ? static_cast<double>(members.size()) : 1;
    return BatchGradient{result.value / count, result.gradient / count};
  };
  return detail::Trainer(loss, {}, solver.batch().size(), detail::noise_of_objective<Scalar>(solver.options()), options,
                         std::move(from))
      .run();
}

}  // namespace costate
