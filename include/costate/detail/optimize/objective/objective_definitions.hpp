// Defines what costate/objective.hpp declares: checks each term, and stores it as a batch.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "costate/objective.hpp"

namespace costate {

template <Precision Scalar>
Objective<Scalar>::Objective(Eigen::Index parameters) : definition_{parameters} {
  if (parameters < 1) {
    detail::misuse("an objective has ", parameters, " parameters, expected at least 1");
  }
}

template <Precision Scalar>
Objective<Scalar>::Objective(const Batch<Scalar>& batch)
    : Objective(static_cast<Eigen::Index>(detail::Access::inside(batch).problem->parameters)) {
  add(batch);
}

template <Precision Scalar>
void Objective<Scalar>::add(const Batch<Scalar>& batch, const std::vector<int>& places) {
  add_experiments(detail::Access::inside(batch), places);
}

template <Precision Scalar>
void Objective<Scalar>::add_prior(Eigen::Index parameter, double mean, double sigma) {
  if (parameter < 0 || parameter >= parameters() || !std::isfinite(mean) || !(sigma > 0)) {
    detail::misuse("a prior on p[", parameter, "] has the mean ", mean, " and sigma ", sigma, ", expected one of ",
                   parameters(), " parameters, a finite mean and a positive sigma");
  }
  add_residuals(1, adapt_residuals(1, [=](const auto& p, auto& r) { r[0] = (p[parameter] - mean) / sigma; }), true);
}

template <Precision Scalar>
void Objective<Scalar>::add_problem(const detail::Definition& problem, const std::vector<int>& places) {
  problem.require_complete();
  add_experiments(detail::batch_of_one(problem), places);
}

template <Precision Scalar>
void Objective<Scalar>::add_experiments(detail::BatchDefinition batch, const std::vector<int>& places) {
  const auto count = places.empty() ? static_cast<std::size_t>(parameters()) : places.size();
  if (batch.problem->parameters != count) {
    detail::misuse("the experiment has ", batch.problem->parameters, " parameters, expected ", count,
                   "; give the place of each in p as a second argument");
  }
  batch.problem->require_cost();
  detail::Indices indices(count);
  for (std::uint32_t k = 0; k < count; ++k) {
    indices[k] = places.empty() ? k : static_cast<std::uint32_t>(places[k]);
    if (indices[k] >= parameters()) {
      detail::misuse("the place of parameter ", k, " is ", places[k], ", expected 0 to ", parameters() - 1);
    }
  }
  definition_.terms.push_back({std::move(batch), std::move(indices), true});
}

template <Precision Scalar>
void Objective<Scalar>::add_cost(detail::Callable cost) {
  add_in_p({.terminal_costs = {std::move(cost)}});
}

// The residuals are predictions for one row of data that are all zero.
template <Precision Scalar>
void Objective<Scalar>::add_residuals(Eigen::Index count, detail::Callable residuals, bool knows_sigma) {
  detail::DataTable zeros(1, count);
  std::fill_n(zeros.data(), count, 0.0);
  detail::Definition costs;
  costs.observation_costs.push_back({.callable = std::move(residuals),
                                     .least_squares = true,
                                     .times = {0.0},
                                     .data = std::move(zeros),
                                     .sigma_is_absolute = knows_sigma});
  add_in_p(std::move(costs));
}

// Completes the costs to a problem whose span has no length. A term in p alone then gets its derivatives in the same
// way as an experiment.
template <Precision Scalar>
void Objective<Scalar>::add_in_p(detail::Definition costs) {
  detail::Definition problem = std::move(costs);
  problem.states = 1;
  problem.parameters = static_cast<std::size_t>(parameters());
  problem.dynamics = {"dynamics", [](const detail::Arguments&) { return detail::Reals(1); }};
  problem.initial.values = {0.0};
  problem.start.time = 0;
  problem.end.time = 0;
  detail::Indices places(problem.parameters);
  std::iota(places.begin(), places.end(), 0U);
  definition_.terms.push_back({detail::batch_of_one(problem), std::move(places), false});
}

}  // namespace costate
