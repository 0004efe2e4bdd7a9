// What an Objective has been told. Nothing here depends on the scalar in which its terms are solved.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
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

  // Whether a batch is spread over ranks. They must all ask for the same points in the same order.
  [[nodiscard]] bool is_sharded() const {
    return std::any_of(terms.begin(), terms.end(),
                       [](const ObjectiveTerm& term) { return term.batch.ranks != nullptr; });
  }

  // Each parameter has the name that the first experiment gives it, among those that give it one.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> all = Names().parameters.list(static_cast<std::size_t>(parameters));
    for (std::size_t later = terms.size(); later > 0; --later) {
      const ObjectiveTerm& term = terms[later - 1];
      for (std::size_t k = 0; k < term.places.size(); ++k) {
        if (std::string name = term.batch.problem->names.parameters.given(k); !name.empty()) {
          all[term.places[k]] = std::move(name);
        }
      }
    }
    // Experiments that are copies of one problem call their own parameters alike.
    std::map<std::string, int> uses;
    for (const std::string& name : all) {
      ++uses[name];
    }
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i] += uses[all[i]] > 1 ? text("[", i, "]") : "";
    }
    return all;
  }
};

}  // namespace costate::detail
