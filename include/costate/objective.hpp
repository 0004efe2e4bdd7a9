// A sum of terms that share parameters: experiments, and terms in p alone.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/batch.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/detail/optimize/objective/terms.hpp"
#include "costate/problem.hpp"

namespace costate {
namespace detail {

// A problem, a batch, or a class derived from one. These are copyable like a callable, but have overloads of their own.
template <class T>
concept Experiment = requires(const T& object) { Batch(object); };

}  // namespace detail

template <Precision Scalar = double>
class Objective {
 public:
  explicit Objective(Eigen::Index parameters);

  template <int N, int M>
  Objective(const Problem<N, M, Scalar>& problem)
      : Objective(static_cast<Eigen::Index>(detail::Access::inside(problem).parameters)) {
    add(problem);
  }

  Objective(const Batch<Scalar>& batch);

  // Adds a copy of an experiment. Its parameter k is p[places[k]]; by default it takes all of p.
  template <int N, int M>
  void add(const Problem<N, M, Scalar>& problem, const std::vector<int>& places = {}) {
    add_problem(detail::Access::inside(problem), places);
  }

  // Adds a copy of many experiments on one problem.
  void add(const Batch<Scalar>& batch, const std::vector<int>& places = {});

  // Adds a term in p alone.
  template <ModelPart Fn>
    requires(!detail::Experiment<Fn>)
  void add(Fn fn) {
    constexpr bool valid = detail::ReturnsScalar<Fn, P>;
    static_assert(valid, "costate: a term in p alone takes (const auto& p) and returns a scalar");
    if constexpr (valid) {
      add_cost(detail::adapt_scalar<P>("a term in p", std::move(fn)));
    }
  }

  // Adds half the sum of `count` squares in p alone. Unlike add(), this keeps a least-squares problem one.
  template <ModelPart Fn>
  void add_squares(Eigen::Index count, Fn fn) {
    static_assert(detail::Writes<Fn, Vector<>, P>, "costate: add_squares takes (const auto& p, auto& r)");
    if (count < 1) {
      detail::misuse("add_squares was given ", count, " residuals, expected at least 1");
    }
    add_residuals(count, adapt_residuals(count, std::move(fn)), false);
  }

  // Adds a normal prior on one parameter.
  void add_prior(Eigen::Index parameter, double mean, double sigma);

  [[nodiscard]] Eigen::Index parameters() const { return definition_.parameters; }

 private:
  friend detail::Access;
  using P = detail::VectorArgument<detail::Slot::parameters, Eigen::Dynamic>;

  [[nodiscard]] const detail::ObjectiveDefinition& inside() const { return definition_; }

  template <ModelPart Fn>
  static detail::Callable adapt_residuals(Eigen::Index count, Fn fn) {
    return detail::adapt_vector<Eigen::Dynamic, P>("add_squares", "r", static_cast<std::size_t>(count), std::move(fn));
  }

  void add_problem(const detail::Definition& problem, const std::vector<int>& places);
  void add_experiments(detail::BatchDefinition batch, const std::vector<int>& places);
  void add_cost(detail::Callable cost);
  void add_residuals(Eigen::Index count, detail::Callable residuals, bool knows_sigma);
  void add_in_p(detail::Definition costs);

  detail::ObjectiveDefinition definition_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/objective/objective_definitions.hpp"
#endif
