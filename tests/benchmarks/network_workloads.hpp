// The workloads of peers/workloads.md that are networks. Each takes fixed steps of the classical Runge-Kutta method.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <costate/neural.hpp>
#include <initializer_list>
#include <string>
#include <vector>

#include "workloads.hpp"

namespace workloads {

struct NetworkWorkload {
  std::string name;
  costate::Network dynamics;
  costate::Architecture architecture;
  int steps;
  costate::Dataset data;
  Eigen::VectorXd p;
};

inline Eigen::MatrixXd hashed_table(Eigen::Index rows, Eigen::Index columns, Eigen::Index first) {
  return Eigen::MatrixXd::NullaryExpr(rows, columns, [=](Eigen::Index b, Eigen::Index i) {
    return sine_hash(static_cast<double>(first + columns * b + i));
  });
}

inline costate::Dataset hashed_samples(Eigen::Index rows, Eigen::Index columns) {
  return {hashed_table(rows, columns, 10'000), hashed_table(rows, columns, 20'000)};
}

// Each pair is the number of outputs of a layer, and how many numbers each of them reads.
inline Eigen::VectorXd hashed_weights(std::initializer_list<std::pair<int, int>> layers) {
  std::vector<double> all;
  for (const auto& [outputs, inputs] : layers) {
    for (int entry = 0; entry < outputs * (inputs + 1); ++entry) {
      all.push_back((entry < outputs * inputs ? std::sqrt(2.0 / inputs) : 0.1) *
                    sine_hash(static_cast<double>(all.size() + 1)));
    }
  }
  return Eigen::VectorXd::Map(all.data(), std::ssize(all));
}

inline NetworkWorkload neural_ode() {
  return {"neural_ode",           {{8, 64, 64, 8}, costate::Activation::tanh}, {}, 20,
          hashed_samples(256, 8), hashed_weights({{64, 8}, {64, 64}, {8, 64}})};
}

inline NetworkWorkload hybrid() {
  const costate::Network term({2, 64, 64, 2}, costate::Activation::tanh);
  const costate::Network pendulum(2, 2, term, [=](const auto& x, const auto& theta, auto& dxdt) {
    dxdt << x[1], -sin(x[0]);
    dxdt += term(theta, x);
  });
  return {"hybrid", pendulum, {}, 20, hashed_samples(256, 2), hashed_weights({{64, 2}, {64, 64}, {2, 64}})};
}

inline NetworkWorkload flow() {
  const costate::Network field({3, 64, 64, 2}, costate::Activation::tanh);
  const costate::Network dynamics(3, 3, field, [=](const auto& x, const auto& theta, auto t, auto& dxdt) {
    const auto at_this_time = [&](const auto& z) { return field(theta, {z[0], z[1], t}); };
    const auto [velocity, divergence] = costate::jacobian_trace(at_this_time, x.head(2));
    dxdt << velocity, divergence;
  });
  costate::Dataset data{Eigen::MatrixXd::Zero(512, 3)};
  data.inputs.leftCols(2) = hashed_table(512, 2, 10'000);
  return {"flow",
          dynamics,
          {.loss = {0, [](const auto& x, const auto& /*target*/) { return x.head(2).squaredNorm() / 2 - x[2]; }}},
          20,
          data,
          hashed_weights({{64, 3}, {64, 64}, {2, 64}})};
}

inline NetworkWorkload convolutions(int channels) {
  const costate::Image image{channels, 6, 6};
  return {"convolution" + std::to_string(channels),
          costate::Network::convolution(image, {channels}, costate::Activation::tanh)
              .then(costate::Network::convolution(image, {channels})),
          {},
          4,
          hashed_samples(128, image.size()),
          hashed_weights({{channels, 9 * channels}, {channels, 9 * channels}})};
}

inline std::vector<NetworkWorkload> networks() {
  return {neural_ode(), hybrid(), flow(), convolutions(16), convolutions(64)};
}

}  // namespace workloads
