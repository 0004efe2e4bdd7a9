// One problem over many initial states, constants and data sets:  F(p) = the sum or the mean of the members' F_k(p).
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "costate/detail/base/access.hpp"
#include "costate/detail/batch/batch_definition.hpp"
#include "costate/member.hpp"
#include "costate/problem.hpp"

namespace costate {

enum class Reduction { sum, mean };

template <Precision Scalar = double>
class Batch {
 public:
  // Copies the problem, which needs no initial state if every member has one.
  template <int N, int M>
  explicit Batch(const Problem<N, M, Scalar>& problem, Reduction reduction = Reduction::sum)
      : definition_{std::make_shared<const detail::Definition>(detail::Access::inside(problem)),
                    reduction == Reduction::mean} {}

  // Adds a member. The reference stays valid as long as the batch.
  Member& add() { return definition_.add(); }

  [[nodiscard]] std::size_t size() const { return definition_.size(); }
  [[nodiscard]] Reduction reduction() const { return definition_.is_mean ? Reduction::mean : Reduction::sum; }

 private:
  friend detail::Access;

  explicit Batch(detail::BatchDefinition definition) : definition_(std::move(definition)) {}

  [[nodiscard]] const detail::BatchDefinition& inside() const { return definition_; }
  detail::BatchDefinition& inside() { return definition_; }

  detail::BatchDefinition definition_;
};

}  // namespace costate
