// Trains a NeuralOde on a data set, or any model on the members of a batch. See docs/networks.md.
#pragma once

#include "costate/batch_solver.hpp"
#include "costate/concepts.hpp"
#include "costate/dataset.hpp"
#include "costate/neural_ode.hpp"
#include "costate/train_options.hpp"
#include "costate/training.hpp"

namespace costate {

// `from` is a run to resume, or just its parameters. By default training starts at initial_parameters(options.seed).
template <Precision Scalar>
Training train(NeuralOde<Scalar>& network, const Dataset& data, const TrainOptions& options = {}, Training from = {});

// The members of the batch are the samples, and the loss is their mean. `from` must hold the first parameters.
template <Precision Scalar>
Training train(BatchSolver<Scalar>& solver, const TrainOptions& options = {}, Training from = {});

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/neural/training/train_definitions.hpp"
#endif
