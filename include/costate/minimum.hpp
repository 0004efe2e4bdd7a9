// The result of minimize: the best point, why the search ended there, and how well the data determine it.
#pragma once

#include <Eigen/Core>
#include <iosfwd>
#include <limits>
#include <string>
#include <vector>

#include "costate/concepts.hpp"

namespace costate {

// Why a search ended.
enum class Stop {
  converged,
  max_iterations,
  requested,   // by stop_if
  blocked,     // F falls towards points where the solve fails, or without bound
  infeasible,  // no point nearby meets the constraints
  stalled,     // at a point that is not the optimum asked for
  time_limit,
};

// Where the search from one start ended.
template <Precision Scalar = double>
struct LocalMinimum {
  Eigen::VectorX<Scalar> parameters{};
  Scalar value = 0;
  bool converged = false;
  Stop stop = Stop::stalled;
  std::string reason{};  // in words
  int iterations = 0;
  bool feasible = true;  // it meets the constraints, if there are any
};

// The best end of all starts.
template <Precision Scalar = double>
struct Minimum : LocalMinimum<Scalar> {
  int evaluations = 0;  // of F, from all starts
  std::string algorithm{};
  std::vector<LocalMinimum<Scalar>> starts{};  // best first, without those at which the solve failed
  std::vector<std::string> names{};
  std::vector<int> fixed{};
  std::vector<int> at_bound{};
  std::vector<int> undetermined{};  // by the data
  // These are NaN where a parameter is fixed or at a bound, or if F says nothing about uncertainty.
  Eigen::VectorX<Scalar> standard_errors{};
  Eigen::MatrixX<Scalar> covariance{};
  Eigen::MatrixX<Scalar> correlations{};
  // The standard deviation of the residuals of least squares, in units of sigma if that was given.
  double residual_sd = std::numeric_limits<double>::quiet_NaN();
  double degrees_of_freedom = std::numeric_limits<double>::infinity();  // of residual_sd, if the covariance rests on it
  // For functions of p, which the data may determine where single parameters are not. The first is the covariance along
  // the directions that they determine. Each column of the second is a change of p that they would not notice.
  Eigen::MatrixX<Scalar> determined_covariance{};
  Eigen::MatrixX<Scalar> open_directions{};
};

// Prints a summary, with a line for each parameter.
template <Precision Scalar>
std::ostream& operator<<(std::ostream& out, const Minimum<Scalar>& minimum);

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/minimum_definitions.hpp"
#endif
