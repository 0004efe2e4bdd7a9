// What the mean-field value function takes and gives; mean_field.hpp has its equations.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <string>

#include "costate/curve.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/minimum.hpp"
#include "costate/options.hpp"

namespace costate {

// A distribution of particles. Each member has a row for each particle.
struct Cloud {
  Eigen::MatrixXd states{};
  Eigen::MatrixXd labels{};   // the particle's own p, such as its target, if the problem has parameters
  Eigen::VectorXd weights{};  // by default equal; they are divided by their sum, and some may be 0
};

struct MeanFieldOptions {
  double tolerance = 1e-9;          // of MeanFieldValue::gap
  int starts = 5;                   // the problem's guess, and then other controls
  int max_iterations = 200;         // from one start, over all meshes
  std::size_t max_intervals = 100;  // of any mesh
  Options solver{};                 // for one interval of the mesh, on which the time runs from 0 to 1
};

// The value function at one time and one cloud.
struct MeanFieldValue {
  double value = detail::not_a_number;
  Eigen::MatrixXd derivative{};       // Lions's: row i is D_rho V(x_i), which is dV/dx_i divided by the weight m_i
  Eigen::VectorXd flat_derivative{};  // dV/drho(x_i) = J_i - V, whose gradient in x is Lions's derivative
  Eigen::VectorXd feedback{};         // the best control at this time

  double time_derivative = detail::not_a_number;  // dV/dt, from differentiating the cost in its initial time
  double hamiltonian = detail::not_a_number;      // the least <H> over all controls
  double residual = detail::not_a_number;         // of the HJB equation: the sum of those two
  double gap = detail::not_a_number;              // the integral of <H> - least <H>, relative to the size of the cost

  Curve control{};                 // along the characteristic, from t to T
  Eigen::MatrixXd final_states{};  // the cloud at T

  bool converged = false;
  Stop stop = Stop::stalled;
  std::string reason{};
  int iterations = 0;  // from all starts
};

}  // namespace costate
