// The choices of a training run.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <functional>

#include "costate/dataset.hpp"
#include "costate/progress.hpp"
#include "costate/sweep_kind.hpp"
#include "costate/training.hpp"

namespace costate {

// The first two work on minibatches, and the last two on all samples at once.
enum class Optimizer { adam, sgd, lbfgs, successive_approximations };

struct TrainOptions {
  Optimizer optimizer = Optimizer::adam;
  int epochs = 100;  // counts those of a resumed run too; without minibatches, an epoch is one iteration

  // These four are for adam and sgd.
  Eigen::Index batch_size = 32;  // 0 for all samples
  double learning_rate = 0.01;
  double decay = 1;  // multiplies the learning rate after each epoch
  double momentum = 0.9;

  std::uint64_t seed = 0;  // decides the minibatches and the first parameters

  // These two are for successive approximations.
  SweepKind sweep = SweepKind::extended;
  double rho = 1;  // the first weight of the penalty that keeps a sweep short

  std::function<bool(const Training&)> stop_if{};  // is called after each epoch, and ends the run by returning true
  Progress progress = Progress::on_terminal;

  Dataset validation{};  // samples on which each epoch is judged, and from which nothing is learnt
  int patience = 0;      // if positive, the run ends once so many epochs have not lowered the loss on them
};

}  // namespace costate
