// Small networks and data for the tests.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <costate/neural.hpp>

namespace networks {

// Reproducible numbers in [-1, 1].
inline Eigen::MatrixXd table(Eigen::Index rows, Eigen::Index columns, Eigen::Index first = 1) {
  return Eigen::MatrixXd::NullaryExpr(rows, columns, [=](Eigen::Index i, Eigen::Index j) {
    return std::sin(std::pow(static_cast<double>(first + i * columns + j), 2));
  });
}

inline costate::Dataset regression(Eigen::Index samples, Eigen::Index inputs, Eigen::Index outputs) {
  return {table(samples, inputs), table(samples, outputs, 5000)};
}

// Class 0 has radii from 0.3 to 0.9, and class 1 from 1.2 to 1.8.
inline costate::Dataset rings(Eigen::Index samples, Eigen::Index first) {
  const Eigen::MatrixXd draws = table(samples, 2, first);
  costate::Dataset data{Eigen::MatrixXd(samples, 2), Eigen::MatrixXd(samples, 1)};
  for (Eigen::Index k = 0; k < samples; ++k) {
    data.targets(k, 0) = static_cast<double>(k % 2);
    const double radius = 0.6 + 0.9 * data.targets(k, 0) + 0.3 * draws(k, 0);
    data.inputs.row(k) << radius * std::cos(100 * draws(k, 1)), radius * std::sin(100 * draws(k, 1));
  }
  return data;
}

}  // namespace networks
