#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/model/large_systems.hpp"
#include "costate/detail/model/variation.hpp"
#include "costate/detail/sensitivity/forward_sensitivities.hpp"
#include "costate/detail/sensitivity/lanes/forward_lanes.hpp"
#include "costate/detail/sensitivity/reverse_pass.hpp"
#include "costate/detail/sensitivity/trust/verification.hpp"
#include "costate/problem.hpp"
#include "costate/results.hpp"

namespace costate {

template <Precision Scalar>
class AdjointIntegrator;

template <Precision Scalar = double>
class Solver;

// Solves for x(t0), integrates the dynamics, and keeps the solution for an AdjointIntegrator. It holds a copy of the
// problem with all its kernels and memory, so each thread needs its own.
template <Precision Scalar = double>
class ForwardIntegrator {
 public:
  template <int N, int M>
  explicit ForwardIntegrator(const Problem<N, M, Scalar>& problem, const Options& options = {})
      : ForwardIntegrator(detail::Access::inside(problem), options) {}

  ForwardIntegrator(const detail::Definition& definition, const Options& options)
      : engine_(std::make_unique<Engine>(definition, options)) {}

  // A copy has the same problem, constants and data, and no solution yet.
  ForwardIntegrator(const ForwardIntegrator& other) : ForwardIntegrator(other.definition(), other.options()) {
    std::ranges::copy(other.engine_->parts.model.constants(), engine_->parts.model.constants().begin());
  }
  ForwardIntegrator(ForwardIntegrator&&) noexcept = default;
  ForwardIntegrator& operator=(ForwardIntegrator other) noexcept {
    engine_ = std::move(other.engine_);
    return *this;
  }
  ~ForwardIntegrator();

  // Returns F(p).
  Scalar integrate(const Values& p) {
    return integrate(p, options().keep_trajectory ? detail::Keep::everything : detail::Keep::for_gradient);
  }

  [[nodiscard]] Scalar value() const { return static_cast<Scalar>(solved().forward.value()); }
  [[nodiscard]] double final_time() const { return solved().parts.history.end_time(); }
  [[nodiscard]] Trajectory<Scalar> state() const {
    return detail::Access::make<Trajectory<Scalar>>(solved().parts.history.window(), engine_->parts.recall == nullptr);
  }
  [[nodiscard]] Eigen::MatrixX<Scalar> predictions() const { return solved().parts.costs.predictions(); }
  [[nodiscard]] const Options& options() const { return engine_->parts.settings.options; }

  [[nodiscard]] std::vector<Event> events() const {
    const auto& history = solved().parts.history;
    std::vector<Event> list(count_events());
    for (std::size_t arc = 1, k = 0; k < list.size(); ++arc) {
      list[k] = {history.extent(arc).start, history.firing(arc).event,
                 static_cast<std::size_t>(history.firing(arc).row)};
      k += history.begins_with_event(arc) ? 1U : 0U;
    }
    return list;
  }

  [[nodiscard]] Stats stats() const {
    const auto& parts = solved().parts;
    const Work work = engine_->first_work ? (*engine_->first_work)[0] : engine_->forward.work();
    return {.forward = work,
            .switches = parts.history.arcs().size() - 1 - count_events(),
            .bytes = engine_->forward.peak_bytes(),
            .traces = parts.model.traces() - engine_->earlier_traces,
            .stepper = parts.settings.methods.name(work),
            .backend = parts.flow.mode().path->value().backend(),
            .linear_solver = work.implicit_steps == 0 ? LinearSolver::automatic : parts.flow.linear_solver(),
            .checkpoints = engine_->forward.peak_checkpoints(),
            .verifications = engine_->verifications,
            .rtol = parts.settings.rtol,
            .estimated_error = engine_->estimated_error};
  }

  // The gradient by forward sensitivities. With `keep` the result also gives state(t) and sensitivity(t).
  Gradient<Scalar> differentiate(bool keep) {
    const detail::MaskedTraps traps;
    auto& pass = sensitivity_pass();
    const auto run = [&] { return run_sensitivities(keep); };
    run_verified(pass, run, [&](const detail::Amplification& found) {
      detail::Outcome outcome = outcome_of_cost(pass.gradient(), found);
      if (keep) {
        detail::add_states(parts().history.window(), pass.columns(), parts().model.excursion().peaks(), outcome);
      }
      return outcome;
    });
    Gradient<Scalar> result{
        .value = value(),
        .gradient = detail::to_eigen(pass.gradient().data(), pass.gradient().size()),
        .stats = stats_with(GradientMethod::forward_sensitivities, pass.work(), pass.linear_solver()),
        .events = events(),
        .final_time = final_time()};
    if (keep) {
      result.state = state();
      result.sensitivity = {pass.columns(), definition().states};
    }
    return result;
  }

  // (dx(t0)/dp)' costate: the part of the gradient that comes through the initial state.
  [[nodiscard]] Eigen::VectorX<Scalar> through_initial_state(const Eigen::VectorX<Scalar>& costate) {
    const detail::MaskedTraps traps;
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
    forget_data();
  }

  template <class Data>
  void set(const Observations& observations, const Eigen::DenseBase<Data>& data) {
    set(observations, Values(find(observations).times), data);
  }

  // Without `sigma`, the old one stays.
  template <class Data>
  void set(const Observations& observations, const Values& times, const Eigen::DenseBase<Data>& data,
           const Sigma& sigma = {}) {
    replace(observations, times, detail::to_table(data), sigma);
  }

  // Without `data`, the old rows stay. Times that are a function of p stay too, and `times` is then empty.
  void set(const Schedule& schedule, const Values& times) { replace(schedule, times, find(schedule).data); }

  template <class Data>
  void set(const Schedule& schedule, const Values& times, const Eigen::DenseBase<Data>& data) {
    replace(schedule, times, detail::to_table(data));
  }

 private:
  friend class AdjointIntegrator<Scalar>;
  template <Precision>
  friend class Solver;

  Scalar integrate(const Values& p, detail::Keep keep) {
    const detail::MaskedTraps traps;
    engine_->solved = false;
    engine_->first_work.reset();
    engine_->verifications = 0;
    engine_->estimated_error = 0;
    engine_->parts.settings.restore();
    engine_->earlier_traces = engine_->parts.model.traces();
    engine_->forward.begin(p, keep);
    engine_->forward.run({});
    engine_->solved = true;
    return value();
  }
  // Nothing unless one forward pass in lanes is the way to it, and succeeds.
  std::optional<Gradient<Scalar>> gradient_in_lanes(const Values& p) {
    const detail::Settings<Scalar>& settings = parts().settings;
    if (!detail::ForwardLanes<Scalar>::is_wanted(definition(), settings)) {
      return std::nullopt;
    }
    const detail::MaskedTraps traps;
    require_cost();
    parts().settings.restore();
    parts().model.begin(p);
    engine_->solved = false;
    if (!engine_->lanes || !engine_->lanes->fits()) {
      engine_->lanes = std::make_unique<detail::ForwardLanes<Scalar>>(definition(), settings);
    }
    detail::ForwardLanes<Scalar>& lanes = *engine_->lanes;
    const std::size_t traces = lanes.traces();
    const Scalar* const values = lanes.run(p, parts().model.constants());
    if (values == nullptr) {
      return std::nullopt;
    }
    if (const detail::Buffer<Scalar> unreached = lanes.unreached_states();
        !unreached.empty() && detail::may_amplify(parts(), unreached, {definition().start.time, definition().end.time},
                                                  lanes.final_state().data())) {
      return std::nullopt;
    }
    const std::string& stepper = settings.methods.explicit_method->name;
    return Gradient<Scalar>{.value = *values,
                            .gradient = detail::to_eigen(values + lanes.lanes(), p.size()),
                            .stats = {.forward = lanes.work(),
                                      .traces = lanes.traces() - traces,
                                      .stepper = stepper,
                                      .reverse_stepper = stepper,
                                      .method = GradientMethod::forward_sensitivities,
                                      .backend = options().backend,
                                      .rtol = settings.rtol,
                                      .estimated_error = lanes.estimated_error()},
                            .final_time = definition().end.time};
  }

  // See ForwardSensitivities::run. The amplification in states that p does not reach is measured by a second solve.
  detail::Conditioning run_sensitivities(bool keep, Scalar* jacobian = nullptr, double least_rtol = 0) {
    auto& pass = *engine_->sensitivities;
    detail::Conditioning conditioning = pass.run(engine_->forward.value(), keep, jacobian, least_rtol);
    const detail::Buffer<Scalar> unreached = pass.unreached_states();
    const detail::Span run{parts().span().start, parts().history.end_time()};
    if (!unreached.empty() && parts().settings.adaptive &&
        detail::may_amplify(parts(), unreached, run, parts().final_state.data())) {
      const double growth = detail::measure_growth(parts(), engine_->forward);
      conditioning.amplification.growth = std::max(conditioning.amplification.growth, growth);
      conditioning.amplification.instability = std::max(conditioning.amplification.instability, growth);
    }
    return conditioning;
  }

  // Differentiates the forward solution by `run`, which returns what it has learnt of the conditioning. A doubtful
  // result is solved again or refused. `outcome` gives the result of the latest run of the `pass`.
  template <class Pass, std::invocable Run, std::invocable<const detail::Amplification&> Result>
  void run_verified(const Pass& pass, Run run, Result outcome, bool of_cost = true) {
    Engine& engine = solved();
    // What an earlier verification has left behind must not change this result.
    if (engine.first_work) {
      integrate(parts().model.parameters(), engine.forward.keep());
    }
    engine.solved = false;  // until it is known that each repeated forward pass has finished
    const detail::Conditioning conditioning = run();
    engine.estimated_error = conditioning.estimated_error();
    if (engine.verifies && conditioning.is_doubtful(detail::effective_rtol<Scalar>(options()))) {
      engine.first_work = {engine.forward.work(), pass.work()};
      const auto verdict =
          detail::Verification<Scalar>(parts(), engine.forward,
                                       {run, outcome, pass.cost_size(), pass.work().steps, of_cost}, conditioning)
              .run();
      engine.verifications = verdict.solves;
      engine.estimated_error = verdict.difference;
    }
    engine.solved = true;
  }

  [[nodiscard]] detail::Outcome outcome_of_cost(const detail::Buffer<Scalar>& gradient,
                                                const detail::Amplification& found, bool with_value = true) const {
    detail::Outcome outcome(gradient.size());
    outcome.add(
        {with_value ? engine_->forward.value() : 0, std::max(found.cost_size, found.cost_balance), found.cost_origin},
        gradient.data());
    return outcome;
  }

  void require_cost() const { definition().require_cost(); }

  [[nodiscard]] detail::Parts<Scalar>& parts() const { return engine_->parts; }

  struct Engine {
    Engine(const detail::Definition& definition, const Options& options) : parts(definition, options) {}

    detail::Parts<Scalar> parts;
    detail::ForwardPass<Scalar> forward{parts};
    detail::ReversePass<Scalar> reverse{parts};
    std::unique_ptr<detail::ForwardSensitivities<Scalar>> sensitivities;
    std::unique_ptr<detail::ForwardLanes<Scalar>> lanes;
    std::unique_ptr<ForwardIntegrator> second_order;  // of the tangent problem, until the data change
    bool solved = false;
    bool verifies = true;
    std::optional<std::array<Work, 2>> first_work;  // of both passes, if a verification has repeated them
    std::size_t verifications = 0;
    double estimated_error = 0;
    std::size_t earlier_traces = 0;
  };

  [[nodiscard]] detail::Definition& definition() const { return engine_->parts.model.definition(); }

  [[nodiscard]] Engine& solved() const {
    if (!engine_->solved) {
      detail::misuse("there is no forward solution; call integrate(p) first");
    }
    return *engine_;
  }

  [[nodiscard]] Stats stats_with(GradientMethod method, const Work& latest_work, LinearSolver solver) const {
    const Work& work = engine_->first_work ? (*engine_->first_work)[1] : latest_work;
    Stats result = stats();
    result.reverse = work;
    result.reverse_stepper = engine_->parts.settings.methods.name(work);
    result.method = method;
    result.linear_solver = work.implicit_steps > 0 && solver != LinearSolver::automatic ? solver : result.linear_solver;
    return result;
  }

  detail::ForwardSensitivities<Scalar>& sensitivity_pass() {
    if (solved().forward.solves_backwards()) {
      detail::misuse("backward_solve keeps no solution for forward sensitivities; choose another method");
    }
    if (!engine_->sensitivities) {
      engine_->sensitivities = std::make_unique<detail::ForwardSensitivities<Scalar>>(engine_->parts);
    }
    return *engine_->sensitivities;
  }

  void forget_data() {
    engine_->solved = false;
    engine_->second_order.reset();
    if (engine_->lanes) {
      engine_->lanes->forget_data();
    }
  }

  [[nodiscard]] std::size_t count_events() const {
    std::size_t count = 0;
    for (std::size_t arc = 0; arc < engine_->parts.history.arcs().size(); ++arc) {
      count += engine_->parts.history.begins_with_event(arc) ? 1U : 0U;
    }
    return count;
  }

  detail::ObservationCost& find(const Observations& handle) {
    return definition().observation_costs[detail::place_in(definition().observation_costs, handle)];
  }
  detail::EventRule& find(const Schedule& handle) {
    return definition().events[detail::place_in(definition().events, handle)];
  }

  void replace(const Schedule& schedule, const Values& times, detail::DataTable data) {
    find(schedule) = detail::with_data(find(schedule), times, std::move(data));
    engine_->parts.events.read_data();
    forget_data();
  }

  void replace(const Observations& observations, const Values& times, detail::DataTable data, const Sigma& sigma) {
    find(observations) = detail::with_data(find(observations), times, std::move(data), sigma);
    engine_->parts.costs.read_data();
    forget_data();
  }

  // Makes this the solver of a member of a batch, which was that of `before`.
  void vary(const detail::Definition& problem, const detail::Variation& member, const detail::Variation& before) {
    if (!member.initial_state.empty() || !before.initial_state.empty()) {
      definition().initial =
          member.initial_state.empty() ? problem.initial : detail::InitialState{member.initial_state};
      forget_data();
    }
    detail::for_each_constant(detail::own_or(member.constants, problem.constants), [&](std::size_t i, double value) {
      parts().model.constants()[i] = static_cast<Scalar>(value);
    });
    if (!member.observation_costs.empty() || !before.observation_costs.empty()) {
      std::ranges::copy(detail::own_or(member.observation_costs, problem.observation_costs),
                        definition().observation_costs.begin());
      parts().costs.read_data();
      forget_data();
    }
    if (!member.events.empty() || !before.events.empty()) {
      std::ranges::copy(detail::own_or(member.events, problem.events), definition().events.begin());
      parts().events.read_data();
      forget_data();
    }
  }

  std::unique_ptr<Engine> engine_;
};

// Not inline, so that `extern template` spares a unit the whole engine.
template <Precision Scalar>
ForwardIntegrator<Scalar>::~ForwardIntegrator() = default;

}  // namespace costate
