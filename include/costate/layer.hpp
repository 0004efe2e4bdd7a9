// How a dense layer of a Network is specified.
#pragma once

#include <Eigen/Core>

namespace costate {

enum class Activation { identity, tanh, relu, softplus, sigmoid };

struct Layer {
  Eigen::Index width = 0;  // the number of its outputs
  Activation activation = Activation::identity;
};

}  // namespace costate
