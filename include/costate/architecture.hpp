// What surrounds the dynamics of a NeuralOde. Training it is a control problem, with one control theta(t) for all N
// samples:
//
//   minimise  (1/N) sum_i loss(Q(x_i(T)), y_i) + lambda/2 integral of |theta(t)|^2 dt,
//   where  x_i' = f(x_i, theta(t), t),  x_i(0) = P(input_i),  P is the encoder and Q the read-out
//
// (E, Han and Li, A mean-field optimal control formulation of deep learning, Research in the Mathematical Sciences 6,
// 2019).
#pragma once

#include <Eigen/Core>
#include <optional>

#include "costate/loss.hpp"
#include "costate/network.hpp"

namespace costate {

// How theta depends on t.
enum class WeightProfile { constant, piecewise_constant, piecewise_linear };

struct Architecture {
  Eigen::Index inputs = 0;   // the width of the data before an affine P, or 0 for no such layer
  Eigen::Index outputs = 0;  // the width of the data after an affine Q, or 0 for no such layer
  double depth = 1;          // T
  WeightProfile weights = WeightProfile::constant;
  Eigen::Index pieces = 0;  // how many equal intervals theta varies over; by default one for each fixed step
  LossFunction loss{};
  double regularization = 0;         // lambda
  std::optional<Network> encoder{};  // any other P
  std::optional<Network> readout{};  // any other Q
};

// Cuts the layers into slabs, whose parts of a gradient are computed at the same time.
struct LayerParallel {
  Eigen::Index slabs = 1;
  int iterations = 0;  // the coarse corrections after which a rough result will do, or 0 to meet Options::rtol
};

}  // namespace costate
