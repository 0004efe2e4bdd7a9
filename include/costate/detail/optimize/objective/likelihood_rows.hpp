// A batch with each likelihood written as rows of least squares, whose J' r is its gradient and whose J' J is its
// information; see model/likelihood/lowering.hpp.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "costate/detail/batch/batch_definition.hpp"
#include "costate/detail/model/likelihood/likelihood.hpp"

namespace costate::detail {

inline bool has_likelihood(const Definition& problem) {
  return std::any_of(problem.observation_costs.begin(), problem.observation_costs.end(),
                     [](const ObservationCost& cost) { return cost.likelihood != nullptr; });
}

inline BatchDefinition with_likelihoods_as_rows(BatchDefinition batch, Information kind) {
  const auto rewrite = [&](List<ObservationCost>& costs) {
    for (ObservationCost& cost : costs) {
      if (cost.likelihood) {
        cost = cost.likelihood->as_rows(cost, kind);
      }
    }
  };
  Definition problem = *batch.problem;
  rewrite(problem.observation_costs);
  batch.problem = std::make_shared<const Definition>(std::move(problem));
  for (Member& member : batch.members) {
    rewrite(Access::inside(member).observation_costs);
  }
  return batch;
}

}  // namespace costate::detail
