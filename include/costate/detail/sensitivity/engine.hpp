// What a Solver or a ForwardIntegrator keeps between calls: the compiled model, its latest solution, and the passes
// that write and read that solution. The calls themselves are in gradient.hpp and the files beside it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/forward/forward_pass.hpp"
#include "costate/detail/model/variation.hpp"
#include "costate/detail/sensitivity/care.hpp"
#include "costate/detail/sensitivity/slopes.hpp"
#include "costate/detail/sensitivity/trust/verification.hpp"
#include "costate/results.hpp"

namespace costate::detail {

template <Precision Scalar>
class ReversePass;
template <Precision Scalar>
class ForwardSensitivities;

// What becomes of a doubtful derivative. Error bars accept it, since they say themselves how far it can be trusted.
enum class Doubt { verify, accept };

// Has each cost with an infinite time run the dynamics on to rest; see steady/steady_state.hpp.
inline Definition with_observations_at_rest(Definition definition) {
  if (std::none_of(definition.observation_costs.begin(), definition.observation_costs.end(),
                   [](const ObservationCost& cost) { return cost.may_be_at_rest; })) {
    return definition;
  }
  if (definition.observe_at_rest == nullptr) {
    misuse(
        "an observation time is infinite; call observe_at_rest() on the problem, which compiles the search for the "
        "steady state");
  }
  // An engine that is made from the result finds the work done.
  std::exchange(definition.observe_at_rest, [](Definition&) {})(definition);
  return definition;
}

template <Precision Scalar>
class Engine {
 public:
  // Each is made by the first call that needs it. A shared_ptr can be destroyed without its class, so a program
  // compiles only the passes that it uses.
  struct Passes {
    std::shared_ptr<ReversePass<Scalar>> reverse;
    std::shared_ptr<ForwardSensitivities<Scalar>> sensitivities;
    std::unique_ptr<Engine> second_order;  // of the tangent problem, until the data change
  };

  // Fixed steps are not cut at kinks, so that they stay the map that the user asked for.
  Engine(const Definition& definition, const Options& options)
      : settings_(options, definition),
        model_(with_observations_at_rest(definition), options.backend, settings_.adaptive) {
    make_forward_pass();
  }

  [[nodiscard]] const Definition& definition() const { return model_.definition(); }
  [[nodiscard]] const Options& options() const { return settings_.options; }
  [[nodiscard]] const Buffer<Scalar>& constants() const { return model_.constants(); }
  Settings<Scalar>& settings() { return settings_; }
  ForwardPass<Scalar>& forward() { return *forward_; }
  [[nodiscard]] const Caretaker<Scalar>& caretaker() const { return caretaker_; }
  Passes& passes() { return passes_; }

  [[nodiscard]] ForwardSolution<Scalar>& solution() {
    if (!is_solved_) {
      misuse("there is no forward solution; call integrate(p) first");
    }
    return *solution_;
  }

  // Returns F(p).
  Scalar solve(const Values& p, const Purpose& purpose) {
    is_solved_ = false;
    forget_verification();
    has_changed_method_ = false;
    earlier_traces_ = model_.traces();
    caretaker_.take_care(false);
    const auto attempt = [&] { solve_or_reduce(p, purpose, true); };
    definition().names.use_in_errors([&] { caretaker_.run(attempt, attempt); });
    is_solved_ = true;
    return value();
  }

  // Stores as much as a gradient under these options needs.
  Scalar solve(const Values& p, Changes changes, bool reads_trajectory = false) {
    const bool keeps = options().keep_trajectory;
    return solve(p, {keeps ? Storage::everything : Storage::for_gradient, changes, keeps || reads_trajectory});
  }

  // The parts of a result.

  [[nodiscard]] Scalar value() { return static_cast<Scalar>(solution().summary().value); }

  [[nodiscard]] Trajectory<Scalar> state() {
    return Access::make<Trajectory<Scalar>>(solution().window(), solution_->is_stored_whole(), definition().states);
  }

  [[nodiscard]] std::vector<Event> events() {
    const ArcList<Scalar>& arcs = solution().arcs();
    std::vector<Event> list;
    list.reserve(count_events());
    for (std::size_t arc = 1; arc < arcs.size(); ++arc) {
      if (arcs.begins_with_event(arc)) {
        list.push_back(
            {arcs[arc].extent.start, arcs[arc].firing.event, static_cast<std::size_t>(arcs[arc].firing.row)});
      }
    }
    return list;
  }

  [[nodiscard]] Stats stats() {
    const ArcList<Scalar>& arcs = solution().arcs();
    const Work work = first_work_ ? first_work_->forward : forward_->work();
    return {
        .forward = work,
        .switches = arcs.size() - 1 - count_events(),
        .bytes = forward_->peak_bytes(),
        .traces = model_.traces() - earlier_traces_,
        .stepper = stepper_name(work),
        .backend = arcs[0].path->value().backend(),
        .linear_solver = work.implicit_steps == 0 ? LinearSolver::automatic : solver_used(forward_->linear_solver()),
        .checkpoints = forward_->peak_checkpoints(),
        .verifications = verifications_,
        .rtol = settings_.rtol,
        .estimated_error = estimated_error_};
  }

  // With those of a derivative pass.
  [[nodiscard]] Stats stats(GradientMethod method, const Work& latest_work, LinearSolver solver) {
    Stats result = stats();
    result.reverse = first_work_ ? first_work_->derivative : latest_work;
    result.reverse_stepper = stepper_name(result.reverse);
    result.method = method;
    if (result.reverse.implicit_steps > 0 && solver_used(solver) != LinearSolver::automatic) {
      result.linear_solver = solver_used(solver);
    }
    return result;
  }

  // Differentiates the solution by `pass`. A doubtful result is then solved again or refused; see verification.hpp.
  void differentiate(const DerivativePass<Scalar>& pass, Doubt doubt) {
    // What an earlier derivative has left behind must not change this result.
    if (first_work_ || has_changed_method_) {
      solve(solution().parameters(), forward_->purpose());
    }
    is_solved_ = false;  // until it is known that each repeated forward pass has finished
    p_.assign(solution_->parameters().begin(), solution_->parameters().end());
    const auto attempt = [&] { run_or_give_slopes(pass, doubt); };
    const auto again = [&] {
      forget_verification();
      solve_or_reduce(p_, forward_->purpose(), false);
      attempt();
      has_changed_method_ = true;
    };
    definition().names.use_in_errors([&] { caretaker_.run(attempt, again); });
    is_solved_ = true;
  }

  // None of the changes below needs a new trace. Each discards the solution.

  template <Precision Other>
  void take_constants(const Buffer<Other>& values) {
    std::copy(values.begin(), values.end(), model_.constants().begin());
    is_solved_ = false;
  }

  void set(const Constants& constants, const Values& values) {
    const std::size_t offset = offset_of(constants.key(), definition().constants);
    require_size(values, constants.initial_values().size(), "the vector of constants");
    std::transform(values.begin(), values.end(), model_.constants().data() + offset,
                   [](double value) { return static_cast<Scalar>(value); });
    is_solved_ = false;
  }

  void set_initial_state(const Values& x0) {
    model_.definition().set_initial_state(x0);
    forget_derived();
  }

  // Null leaves the times as they are.
  void set(const Observations& handle, const Values* times, DataTable data, const Sigma& sigma) {
    ObservationCost& cost = model_.definition().observation_costs[place_in(definition().observation_costs, handle)];
    cost = with_data(cost, times != nullptr ? *times : cost.times, std::move(data), sigma);
    read_data();
  }

  // Null leaves the data as they are.
  void set(const Schedule& handle, const Values& times, const DataTable* data) {
    EventRule& event = model_.definition().events[place_in(definition().events, handle)];
    event = with_data(event, times, data != nullptr ? *data : event.data);
    read_data();
  }

  // Makes this the engine of a member of a batch, when it was that of the member `before`.
  void vary(const Definition& problem, const Variation& member, const Variation& before) {
    Definition& own = model_.definition();
    const bool start_differs = !member.initial_state.empty() || !before.initial_state.empty();
    const bool costs_differ = !member.observation_costs.empty() || !before.observation_costs.empty();
    const bool events_differ = !member.events.empty() || !before.events.empty();
    if (start_differs) {
      own.initial = member.initial_state.empty() ? problem.initial : InitialState{member.initial_state};
    }
    for_each_constant(own_or(member.constants, problem.constants),
                      [&](std::size_t i, double value) { model_.constants()[i] = static_cast<Scalar>(value); });
    if (costs_differ) {
      List<ObservationCost> costs = own_or(member.observation_costs, problem.observation_costs);
      for (std::size_t k = 0; k < costs.size(); ++k) {
        costs[k].callable = own.observation_costs[k].callable;  // It may run on to rest.
      }
      own.observation_costs = std::move(costs);
    }
    if (events_differ) {
      own.events = own_or(member.events, problem.events);
    }
    if (costs_differ || events_differ) {
      read_data();
    } else if (start_differs) {
      forget_derived();
    }
  }

  void forget_pivots() { model_.forget_pivots(); }

 private:
  // Of the solve that was asked for, when a verification has repeated it.
  struct FirstWork {
    Work forward;
    Work derivative;
    bool is_collocated;
  };

  void forget_verification() {
    first_work_.reset();
    verifications_ = 0;
    estimated_error_ = 0;
    settings_.restore();
  }

  void make_forward_pass() {
    forward_.reset();
    solution_.emplace(model_, settings_);
    forward_.emplace(*solution_, options().method == GradientMethod::backward_solve
                                     ? definition().template parts<Scalar>().make_backward_solve(*solution_)
                                     : nullptr);
  }

  // A DAE shows at its start that its index is above 1, so one of index 1 pays nothing for the analysis. Likewise it
  // shows by chattering that it slides. The model may not change while a derivative pass holds it.
  void solve_or_reduce(const Values& p, Purpose purpose, bool may_reduce) {
    model_.stand_in({});
    while (true) {
      try {
        forward_->solve(p, purpose);
        return;
      } catch (const PoleError&) {
        throw;
      } catch (const Error& error) {
        std::unique_ptr<IndexReduction<Scalar>> reduction = may_reduce ? reduction_for(error) : nullptr;
        if (!reduction) {
          retry_with_slopes(model_, *solution_, [&] { forward_->solve(p, purpose); });
          return;
        }
        reduce(std::move(reduction));
      }
    }
  }

  void reduce(std::unique_ptr<IndexReduction<Scalar>> reduction) {
    const bool is_careful = caretaker_.is_careful();
    passes_.reverse.reset();
    passes_.sensitivities.reset();
    model_.reduce(std::move(reduction));
    settings_.atol.resize(model_.states());
    caretaker_.take_care(is_careful);
    earlier_traces_ = 0;
    make_forward_pass();
  }

  // Null if there is none that could mend this error.
  std::unique_ptr<IndexReduction<Scalar>> reduction_for(const Error& error) {
    AlgebraicPart<Scalar>* const algebra = solution_->algebraic_part();
    if (algebra == nullptr) {
      return nullptr;
    }
    const ArcList<Scalar>& arcs = solution_->arcs();
    const bool slides =
        error.kind() == ErrorKind::chattering && arcs.size() > 0 && !arcs.begins_with_event(arcs.size() - 1);
    return slides ? algebra->solve_for_rates(solution_->given_start(), options()) : algebra->reduce_index(options());
  }

  void run_or_give_slopes(const DerivativePass<Scalar>& pass, Doubt doubt) {
    const auto again = [&] {
      forget_verification();
      forward_->solve(p_, forward_->purpose());
      run_and_verify(pass, doubt);
      has_changed_method_ = true;
    };
    if (!model_.has_stand_in() && closes_in(*solution_)) {
      if (std::exception_ptr ignored; try_slopes(model_, *solution_, again, ignored)) {
        return;
      }
      if (model_.has_stand_in()) {
        model_.stand_in({});
        again();
        return;
      }
    }
    try {
      run_and_verify(pass, doubt);
    } catch (const Error&) {
      retry_with_slopes(model_, *solution_, again);
    }
  }

  void run_and_verify(const DerivativePass<Scalar>& pass, Doubt doubt) {
    if (caretaker_.is_careful()) {
      caretaker_.require_finite_limits(*solution_);
    }
    const int retreats = forward_->retreats();
    const Conditioning conditioning = pass.run();
    has_changed_method_ = retreats != forward_->retreats();
    estimated_error_ = conditioning.estimated_error();
    if (doubt == Doubt::verify && conditioning.is_doubtful(effective_rtol<Scalar>(options()))) {
      first_work_ = {forward_->work(), pass.work(), solution_->summary().is_collocated};
      const auto verdict = Verification<Scalar>(*solution_, settings_, *forward_, pass, conditioning).run();
      verifications_ = verdict.solves;
      estimated_error_ = verdict.difference;
    }
  }

  [[nodiscard]] bool reports_collocation() const {
    return first_work_ ? first_work_->is_collocated : solution_->summary().is_collocated;
  }
  [[nodiscard]] std::string stepper_name(const Work& work) const {
    return reports_collocation() ? "radau15" : settings_.methods.name(work);
  }
  [[nodiscard]] LinearSolver solver_used(LinearSolver otherwise) const {
    return reports_collocation() ? LinearSolver::dense : otherwise;
  }

  void read_data() {
    solution_->costs().read_data();
    solution_->event_times().read_data();
    forget_derived();
  }

  // All that was computed from the old start or the old data.
  void forget_derived() {
    is_solved_ = false;
    passes_.second_order.reset();
  }

  [[nodiscard]] std::size_t count_events() const {
    std::size_t count = 0;
    for (std::size_t arc = 0; arc < solution_->arcs().size(); ++arc) {
      count += solution_->arcs().begins_with_event(arc) ? 1U : 0U;
    }
    return count;
  }

  Settings<Scalar> settings_;
  CompiledModel<Scalar> model_;
  // These two are never empty. They are made anew when the model is reduced.
  std::optional<ForwardSolution<Scalar>> solution_;
  std::optional<ForwardPass<Scalar>> forward_;
  Caretaker<Scalar> caretaker_{model_, settings_};
  Buffer<Scalar> p_;  // of the solution that is being differentiated, which a verification may leave
  Passes passes_;
  bool is_solved_ = false;
  std::size_t earlier_traces_ = 0;
  std::optional<FirstWork> first_work_;
  bool has_changed_method_ = false;  // in the latest derivative
  std::size_t verifications_ = 0;
  double estimated_error_ = 0;
};

}  // namespace costate::detail
