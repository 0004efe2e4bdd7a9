// What a Solver and a ForwardIntegrator share: a copy of the problem, whose constants and data can be changed.
#pragma once

#include <Eigen/Core>
#include <memory>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/problem.hpp"
#include "costate/results.hpp"

namespace costate {

template <Precision Scalar = double>
class Solver;
template <Precision Scalar = double>
class ForwardIntegrator;

// It keeps kernels and memory between calls, so each thread needs its own.
template <Precision Scalar>
class SolverBase {
 public:
  // As given.
  [[nodiscard]] const Options& options() const;

  // None of the calls below needs a new trace. Each discards the solution.
  void set(const Constants& constants, const Values& values);

  // A constant start, which replaces any callable or condition.
  void initial_state(const Values& x0);

  template <class Data>
  void set(const Observations& observations, const Eigen::DenseBase<Data>& data) {
    replace(observations, nullptr, detail::to_table(data), {});
  }

  // Without `sigma`, the old one stays.
  template <class Data>
  void set(const Observations& observations, const Values& times, const Eigen::DenseBase<Data>& data,
           const Sigma& sigma = {}) {
    replace(observations, &times, detail::to_table(data), sigma);
  }

  // Without `data`, the old rows stay. Times that are a function of p stay too, and `times` is then empty.
  void set(const Schedule& schedule, const Values& times) { replace(schedule, times, nullptr); }

  template <class Data>
  void set(const Schedule& schedule, const Values& times, const Eigen::DenseBase<Data>& data) {
    const detail::DataTable table = detail::to_table(data);
    replace(schedule, times, &table);
  }

  // A copy has the same problem, constants and data, and no solution yet.
  SolverBase(const SolverBase& other);
  SolverBase(SolverBase&& other) noexcept;
  SolverBase& operator=(const SolverBase& other);
  SolverBase& operator=(SolverBase&& other) noexcept;
  ~SolverBase();

 private:
  friend detail::Access;
  friend class Solver<Scalar>;
  friend class ForwardIntegrator<Scalar>;

  SolverBase(const detail::Definition& definition, const Options& options);

  [[nodiscard]] detail::Engine<Scalar>& inside() const { return *engine_; }

  void replace(const Observations& observations, const Values* times, detail::DataTable data, const Sigma& sigma);
  void replace(const Schedule& schedule, const Values& times, const detail::DataTable* data);

  std::unique_ptr<detail::Engine<Scalar>> engine_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/definitions/solver_base.hpp"
#endif
