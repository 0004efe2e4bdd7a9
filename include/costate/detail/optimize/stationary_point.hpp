// A point at which a search has stopped, with the scales against which the tests for a saddle measure steps and gains.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <random>
#include <utility>

#include "costate/detail/optimize/coordinates.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

// Returns a vector with random signs, and magnitudes between 1/2 and 1. No symmetry of a model maps it onto itself, and
// no entry is small. It is the same in every call, so that results can be repeated.
template <Precision Working>
Eigen::VectorX<Working> generic_vector(Eigen::Index size) {
  std::mt19937_64 random(static_cast<std::uint64_t>(size));
  Eigen::VectorX<Working> vector(size);
  for (double& entry : vector) {
    const double share = random_fraction(random);
    entry = share < 0.5 ? share - 1 : share;
  }
  return vector;
}

template <Precision Working>
struct StationaryPoint {
  using VectorX = Eigen::VectorX<Working>;

  // `point` is in z, and its curvature may be empty. `rtol` is the relative error of a solve, and `noise` that of F.
  StationaryPoint(Iterate<Working> point, const Coordinates<Working>& coordinates, double rtol, double noise_of_value)
      : at(std::move(point)),
        bounds(coordinates.bounds()),
        magnitudes(coordinates.magnitudes(at.p)),
        sizes(coordinates.sizes(at.p)),
        noise(noise_of_value) {
    if (at.curvature.size() > 0) {
      response = at.curvature.diagonal().cwiseAbs().dot(magnitudes.cwiseAbs2());
    }
    // Where predictions nearly cancel the data, the errors of the solve weigh more than their share of F. An error of
    // rtol in the predictions changes F by about rtol sqrt(F response), and a gain must be this many times that.
    constexpr double solve_error_margin = 3;
    least_gain = least_real_gain(at.size(), noise) + solve_error_margin * rtol * std::sqrt(at.size() * response);
  }

  Iterate<Working> at;
  Bounds<Working> bounds;
  VectorX magnitudes;  // see Coordinates, for this and the next
  VectorX sizes;
  double noise;         // the relative error of F
  double response = 0;  // about how much F would change if every parameter were doubled; 0 if that is not known
  double least_gain;    // a smaller change of F may be noise
};

}  // namespace costate::detail
