// What an Objective has been told. Nothing here depends on the scalar in which its terms are solved.
#pragma once

#include <Eigen/Core>
#include <vector>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/batch/batch_definition.hpp"

namespace costate::detail {

// Every term is a batch. A single experiment is a batch of one, and so is a term in p alone.
struct ObjectiveTerm {
  BatchDefinition batch;
  Indices places;  // of its parameters in p
  bool is_experiment;
};

struct ObjectiveDefinition {
  Eigen::Index parameters = 0;
  std::vector<ObjectiveTerm> terms{};
};

}  // namespace costate::detail
