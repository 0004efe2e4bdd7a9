// What surrounds the dynamics of a NeuralOde. Training it is a control problem, with one control theta(t) for all N
// samples:
//
//   minimise  (1/N) sum_i loss(Q(x_i(T)), y_i) + lambda/2 integral of |theta(t)|^2 dt,
//   where  x_i' = f(x_i, theta(t)),  x_i(0) = P(input_i),  and P and Q are affine
//
// (E, Han and Li, A mean-field optimal control formulation of deep learning, Research in the Mathematical Sciences 6,
// 2019).
#pragma once

#include <Eigen/Core>

namespace costate {

// How theta depends on t.
enum class WeightProfile { constant, piecewise_constant, piecewise_linear };

enum class Loss {
  squared_error,  // |output - target|^2
  cross_entropy,  // of the softmax of the output; the target is the number of a class
};

struct Architecture {
  Eigen::Index inputs = 0;   // the width of the data before P, or 0 for no such layer
  Eigen::Index outputs = 0;  // the width of the data after Q, or 0 for no such layer
  double depth = 1;          // T
  WeightProfile weights = WeightProfile::constant;
  Eigen::Index pieces = 0;  // how many equal intervals theta varies over; by default one for each fixed step
  Loss loss = Loss::squared_error;
  double regularization = 0;  // lambda
};

}  // namespace costate
