// The type in which optimal control takes and returns controls, states and costates.
#pragma once

#include <Eigen/Core>
#include <functional>

namespace costate {

// A vector as a function of time.
using Curve = std::function<Eigen::VectorXd(double)>;

}  // namespace costate
