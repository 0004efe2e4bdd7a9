// Small networks and data for the tests.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <costate/neural.hpp>

#include "support/catch.hpp"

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

inline double distance(const Eigen::VectorXd& actual, const Eigen::VectorXd& expected) {
  return (actual - expected).norm() / expected.norm();
}

// Compares the gradient along a few directions with differences of the fourth order.
inline void check_differences(costate::NeuralOde<>& network, const costate::Dataset& data, double tolerance,
                              double h = 1e-3) {
  const Eigen::VectorXd p = network.initial_parameters() + 0.2 * table(network.parameters(), 1);
  const costate::BatchGradient result = network.gradient(p, data);
  CHECK(result.value == network.value(p, data));
  for (const Eigen::Index first : {7, 900}) {
    const Eigen::VectorXd v = table(p.size(), 1, first).normalized();
    const auto change = [&](double step) {
      return network.value(p + step * v, data) - network.value(p - step * v, data);
    };
    CHECK_THAT(result.gradient.dot(v),
               WithinAbs((8 * change(h) - change(2 * h)) / (12 * h), tolerance * result.gradient.norm()));
  }
}

}  // namespace networks
