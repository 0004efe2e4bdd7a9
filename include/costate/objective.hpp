// A sum of terms that share parameters: experiments, and terms in p alone.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "costate/batch.hpp"
#include "costate/detail/model/large_systems.hpp"
#include "costate/problem.hpp"

namespace costate {

template <Precision Scalar = double>
class Objective {
 public:
  struct Term {
    Batch<Scalar> batch;
    detail::Indices places;  // of its parameters in p
    bool is_experiment;
  };

  explicit Objective(Eigen::Index parameters) : parameters_(parameters) {
    if (parameters < 1) {
      detail::misuse("an objective has ", parameters, " parameters, expected at least 1");
    }
  }

  template <int N, int M>
  Objective(const Problem<N, M, Scalar>& problem)
      : Objective(static_cast<Eigen::Index>(detail::Access::inside(problem).parameters)) {
    add(problem);
  }

  Objective(const Batch<Scalar>& batch)
      : Objective(static_cast<Eigen::Index>(detail::Access::inside(batch).problem->parameters)) {
    add(batch);
  }

  // A copy of an experiment. Its parameter k is p[places[k]]; by default it takes all of p.
  template <int N, int M>
  void add(const Problem<N, M, Scalar>& problem, const std::vector<int>& places = {}) {
    detail::Access::inside(problem).require_complete();
    add(detail::Access::make<Batch<Scalar>>(detail::batch_of_one(detail::Access::inside(problem))), places);
  }

  // Experiments on one problem.
  void add(const Batch<Scalar>& batch, const std::vector<int>& places = {}) {
    const detail::Definition& definition = *detail::Access::inside(batch).problem;
    const auto count = places.empty() ? static_cast<std::size_t>(parameters_) : places.size();
    if (definition.parameters != count) {
      detail::misuse("the experiment has ", definition.parameters, " parameters, expected ", count,
                     "; give the place of each in p as a second argument");
    }
    definition.require_cost();
    detail::Indices indices(count);
    for (std::uint32_t k = 0; k < count; ++k) {
      indices[k] = places.empty() ? k : static_cast<std::uint32_t>(places[k]);
      if (indices[k] >= parameters_) {
        detail::misuse("the place of parameter ", k, " is ", places[k], ", expected 0 to ", parameters_ - 1);
      }
    }
    terms_.push_back({batch, std::move(indices), true});
  }

  // A term in p alone.
  template <ModelPart Fn>
    requires(!std::derived_from<Fn, Batch<Scalar>>)
  void add(Fn fn) {
    constexpr bool valid = detail::ReturnsScalar<Fn, P>;
    static_assert(valid, "costate: a term in p alone takes (const auto& p) and returns a scalar");
    if constexpr (valid) {
      detail::Definition definition = without_dynamics();
      definition.terminal_costs.push_back(detail::adapt_scalar<P>("a term in p", std::move(fn)));
      add_in_p(definition);
    }
  }

  // Half the sum of `count` squares in p alone. Unlike add(), this keeps a least-squares problem one.
  template <ModelPart Fn>
  void add_squares(Eigen::Index count, Fn fn) {
    static_assert(detail::Writes<Fn, Vector<>, P>, "costate: add_squares takes (const auto& p, auto& r)");
    if (count < 1) {
      detail::misuse("add_squares was given ", count, " residuals, expected at least 1");
    }
    add_residuals(count, std::move(fn), false);
  }

  // A normal prior on one parameter.
  void add_prior(Eigen::Index parameter, double mean, double sigma) {
    if (parameter < 0 || parameter >= parameters_ || !std::isfinite(mean) || !(sigma > 0)) {
      detail::misuse("a prior on p[", parameter, "] has the mean ", mean, " and sigma ", sigma, ", expected one of ",
                     parameters_, " parameters, a finite mean and a positive sigma");
    }
    add_residuals(
        1, [=](const Vector<>& p, Vector<>& r) { r[0] = (p[parameter] - mean) / sigma; }, true);
  }

  [[nodiscard]] Eigen::Index parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }

 private:
  using P = detail::VectorArgument<detail::Slot::parameters, Eigen::Dynamic>;

  // A problem whose span has no length, so that terms in p alone get their derivatives as all others do.
  [[nodiscard]] detail::Definition without_dynamics() const {
    return {.states = 1,
            .parameters = static_cast<std::size_t>(parameters_),
            .dynamics = {"dynamics", [](const detail::Arguments&) { return detail::Reals(1); }},
            .initial = {0},
            .start = {0},
            .end = {0}};
  }

  template <ModelPart Fn>
  void add_residuals(Eigen::Index count, Fn fn, bool knows_sigma) {
    detail::Definition definition = without_dynamics();
    definition.observation_costs.push_back({.callable = detail::adapt_vector<Eigen::Dynamic, P>(
                                                "add_squares", "r", static_cast<std::size_t>(count), std::move(fn)),
                                            .least_squares = true,
                                            .times = 0,
                                            .data = detail::DataTable::Zero(1, count),
                                            .sigma_is_absolute = knows_sigma});
    add_in_p(definition);
  }

  void add_in_p(const detail::Definition& definition) {
    detail::Indices places(definition.parameters);
    std::iota(places.begin(), places.end(), 0U);
    terms_.push_back({detail::Access::make<Batch<Scalar>>(detail::batch_of_one(definition)), std::move(places), false});
  }

  Eigen::Index parameters_;
  std::vector<Term> terms_;
};

}  // namespace costate
