#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include "costate/core/compact_code.hpp"
#include "costate/sensitivity/forward_sensitivities.hpp"
#include "costate/sensitivity/large_systems.hpp"

#include "costate/problem/problem.hpp"
#include "costate/sensitivity/results.hpp"
#include "costate/sensitivity/reverse_pass.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::inline COSTATE_ABI {

template <Precision Scalar>
class AdjointIntegrator;

// Solves for x(t0), integrates the dynamics, and keeps the solution for an AdjointIntegrator. It holds a copy of the
// problem with all its kernels and memory, so each thread needs its own.
template <Precision Scalar = double>
class ForwardIntegrator {
 public:
  template <int N, int M>
  explicit ForwardIntegrator(const Problem<N, M, Scalar>& problem, const Options& options = {})
      : ForwardIntegrator(problem.definition(), options, detail::linear_algebra_for<N, Scalar>()) {}

  ForwardIntegrator(const detail::Definition& definition, const Options& options,
                    const detail::LinearAlgebra<Scalar>& algebra)
      : engine_(std::make_unique<Engine>(definition, options, algebra)) {}

  // A copy has the same problem, constants and data, and no solution yet.
  ForwardIntegrator(const ForwardIntegrator& other)
      : ForwardIntegrator(other.definition(), other.options(), other.engine_->parts.settings.algebra) {
    std::ranges::copy(other.engine_->parts.model.constants(), engine_->parts.model.constants().begin());
  }
  ForwardIntegrator(ForwardIntegrator&&) noexcept = default;
  ForwardIntegrator& operator=(ForwardIntegrator other) noexcept {
    engine_ = std::move(other.engine_);
    return *this;
  }
  ~ForwardIntegrator() = default;

  // Returns F(p).
  Scalar integrate(const Values& p) {
    engine_->solved = false;
    engine_->earlier_traces = engine_->parts.model.traces();
    engine_->forward.begin(p);
    engine_->forward.run({});
    engine_->solved = true;
    return value();
  }

  [[nodiscard]] Scalar value() const { return static_cast<Scalar>(solved().forward.value()); }
  [[nodiscard]] Trajectory<Scalar> state() const { return Trajectory<Scalar>(solved().parts.history.solution()); }
  [[nodiscard]] Eigen::MatrixX<Scalar> predictions() const { return solved().parts.costs.predictions(); }
  [[nodiscard]] const Options& options() const { return engine_->parts.settings.options; }

  [[nodiscard]] Stats stats() const {
    const auto& parts = solved().parts;
    const Work work = engine_->forward.work();
    return {.forward = work,
            .switches = parts.history.arcs().size() - 1,
            .bytes = parts.history.bytes(),
            .traces = parts.model.traces() - engine_->earlier_traces,
            .stepper = parts.settings.methods.name(work),
            .backend = parts.flow.mode().path->value().backend(),
            .linear_solver = work.implicit_steps == 0 ? LinearSolver::automatic : parts.flow.linear_solver()};
  }

  // The gradient by forward sensitivities. With `keep` the result also gives state(t) and sensitivity(t).
  Gradient<Scalar> differentiate(bool keep) {
    auto& pass = solved().sensitivities;
    if (!pass) {
      pass = std::make_unique<detail::ForwardSensitivities<Scalar>>(engine_->parts);
    }
    pass->run(keep);
    Gradient<Scalar> result{
        .value = value(),
        .gradient = detail::to_eigen(pass->gradient().data(), pass->gradient().size()),
        .stats = stats_with(GradientMethod::forward_sensitivities, pass->work(), pass->linear_solver())};
    if (keep) {
      result.state = state();
      result.sensitivity = {pass->columns(), definition().states};
    }
    return result;
  }

  // (dx(t0)/dp)' costate: the part of the gradient that comes through the initial state.
  [[nodiscard]] Eigen::VectorX<Scalar> through_initial_state(const Eigen::VectorX<Scalar>& costate) {
    if (static_cast<std::size_t>(costate.size()) != definition().states) {
      detail::misuse("the costate has ", costate.size(), " entries, expected ", definition().states);
    }
    Eigen::VectorX<Scalar> gradient = Eigen::VectorX<Scalar>::Zero(static_cast<Eigen::Index>(definition().parameters));
    solved().parts.boundary.pull_back_initial_state(costate.data(), gradient.data());
    return gradient;
  }

  // None of the calls below needs a new trace. Each discards the solution.

  void set(const Constants& constants, const Values& values) {
    const std::size_t offset = detail::offset_of(constants.key(), definition().constants);
    detail::require_size(values, constants.initial_values().size(), "the vector of constants");
    std::transform(values.begin(), values.end(), engine_->parts.model.constants().data() + offset,
                   [](double value) { return static_cast<Scalar>(value); });
    engine_->solved = false;
  }

  void initial_state(const Values& x0) {
    definition().set_initial_state(x0);
    engine_->solved = false;
  }

  template <class Data>
  void set(const Observations& observations, const Eigen::DenseBase<Data>& data) {
    set(observations, Values(find(observations).times), data);
  }

  // Without `sigma`, the old one stays.
  template <class Data>
  void set(const Observations& observations, const Values& times, const Eigen::DenseBase<Data>& data,
           const Sigma& sigma = {}) {
    replace(observations, times, detail::to_table(data), sigma.for_columns(data.cols()));
  }

 protected:
  void require_cost() const {
    if (!definition().has_cost()) {
      detail::misuse(
          "the problem has no cost to differentiate; call running_cost(), terminal_cost(), observation_cost() or "
          "least_squares()");
    }
  }

 private:
  friend class AdjointIntegrator<Scalar>;

  struct Engine {
    Engine(const detail::Definition& definition, const Options& options, const detail::LinearAlgebra<Scalar>& algebra)
        : parts(definition, options, algebra) {}

    detail::Parts<Scalar> parts;
    detail::ForwardPass<Scalar> forward{parts};
    detail::ReversePass<Scalar> reverse{parts};
    std::unique_ptr<detail::ForwardSensitivities<Scalar>> sensitivities;
    bool solved = false;
    std::size_t earlier_traces = 0;
  };

  [[nodiscard]] detail::Definition& definition() const { return engine_->parts.model.definition(); }

  [[nodiscard]] Engine& solved() const {
    if (!engine_->solved) {
      detail::misuse("there is no forward solution; call integrate(p) first");
    }
    return *engine_;
  }

  [[nodiscard]] Stats stats_with(GradientMethod method, const Work& work, LinearSolver solver) const {
    Stats result = stats();
    result.reverse = work;
    result.reverse_stepper = engine_->parts.settings.methods.name(work);
    result.method = method;
    result.linear_solver = work.implicit_steps > 0 && solver != LinearSolver::automatic ? solver : result.linear_solver;
    return result;
  }

  detail::ObservationCost& find(const Observations& observations) {
    auto& costs = definition().observation_costs;
    const auto cost = std::ranges::find(costs, observations, &detail::ObservationCost::handle);
    if (cost == costs.end()) {
      detail::misuse("these observations belong to another problem, or were added after the Solver was made");
    }
    return *cost;
  }

  void replace(const Observations& observations, const Values& times, detail::DataTable data,
               const detail::DataTable& sigma) {
    detail::ObservationCost changed = find(observations);
    if (data.cols() != changed.data.cols()) {
      detail::misuse("the data have ", data.cols(), " columns, expected ", changed.data.cols(), " as before");
    }
    changed.times = times;
    changed.data = std::move(data);
    if (sigma.size() > 0) {
      changed.sigma = sigma;
    }
    changed.validate();
    find(observations) = std::move(changed);
    engine_->parts.costs.read_data();
    engine_->solved = false;
  }

  std::unique_ptr<Engine> engine_;
};

}  // namespace costate::inline COSTATE_ABI
COSTATE_COMPACT_END
