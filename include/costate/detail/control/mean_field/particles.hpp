// A cloud that has been checked, with a column for each particle, and smaller clouds that are drawn from it.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "costate/control/cloud.hpp"
#include "costate/detail/control/control_model.hpp"

namespace costate::detail::cloud {

struct Particles {
  MatrixXd states;
  MatrixXd labels;
  VectorXd weights;  // their sum is 1

  [[nodiscard]] Index size() const { return weights.size(); }
};

inline void require_table(const MatrixXd& table, Index rows, Index columns, const char* name, const char* column) {
  if (table.cols() != columns || (table.rows() != rows && columns > 0)) {
    misuse("the ", name, " of the cloud are ", table.rows(), " x ", table.cols(), ", expected ", rows, " x ", columns,
           ": a row for each particle, and a column for each ", column, " of the problem");
  }
  for (Index k = 0; k < table.size(); ++k) {
    if (!std::isfinite(table.data()[k])) {
      misuse(name, "(", k % rows, ", ", k / rows, ") of the cloud is ", table.data()[k], ", expected a finite number");
    }
  }
}

inline Particles read_cloud(const Cloud& given, const ControlModel& problem) {
  const Index count = given.states.rows();
  if (count == 0) {
    misuse("the cloud has no particles; give its states a row for each");
  }
  require_table(given.states, count, problem.n, "states", "state");
  require_table(given.labels, count, problem.parameters, "labels", "parameter");
  VectorXd weights = given.weights.size() == 0 ? VectorXd::Ones(count) : given.weights;
  require_size(weights, static_cast<std::size_t>(count), "the vector of weights");
  require_finite(weights, "weights");
  if (weights.minCoeff() < 0 || weights.maxCoeff() == 0) {
    misuse("the weights range from ", weights.minCoeff(), " to ", weights.maxCoeff(),
           ", expected none that is negative and one that is positive");
  }
  weights /= weights.maxCoeff();  // so that their sum cannot overflow
  weights /= weights.sum();
  return {given.states.transpose(), problem.parameters > 0 ? MatrixXd(given.labels.transpose()) : MatrixXd(0, count),
          std::move(weights)};
}

// Cuts the total weight into equal parts, and draws one particle from each.
inline Particles draw_from(const Particles& all, Index count) {
  Particles drawn{MatrixXd(all.states.rows(), count), MatrixXd(all.labels.rows(), count),
                  VectorXd::Constant(count, 1 / static_cast<double>(count))};
  std::mt19937_64 random;
  Index i = 0;
  double passed = all.weights[0];
  for (Index k = 0; k < count; ++k) {
    const double share = (static_cast<double>(k) + random_fraction(random)) / static_cast<double>(count);
    while (passed <= share && i + 1 < all.size()) {
      passed += all.weights[++i];
    }
    drawn.states.col(k) = all.states.col(i);
    drawn.labels.col(k) = all.labels.col(i);
  }
  return drawn;
}

// The cloud, followed by ever smaller samples of it. The control of each is a close guess for the one before it.
inline std::vector<Particles> with_samples(Particles all) {
  // A sample is so much smaller that a whole search on it costs about one step on the cloud.
  constexpr Index shrinkage = 16;
  // Fewer particles would not fill the SIMD lanes, and so would save little.
  constexpr Index smallest = 16;
  std::vector<Particles> levels;
  levels.push_back(std::move(all));
  while (levels.back().size() > 2 * smallest) {
    levels.push_back(draw_from(levels.back(), std::max(smallest, levels.back().size() / shrinkage)));
  }
  return levels;
}

}  // namespace costate::detail::cloud
