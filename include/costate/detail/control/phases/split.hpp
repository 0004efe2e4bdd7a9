// Divides a problem into one model for each phase. An interior point ends a phase too.
//
// Whatever happens at a single time becomes a terminal cost or constraint of the phase that ends there, which may also
// read the first state and control of the next phase. The phases form a ring, so the conditions at the start and those
// between both ends belong to the end of the last.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/control_model.hpp"

namespace costate::detail {

class PhaseSplitter {
 public:
  explicit PhaseSplitter(const ControlModel& problem) : problem_(problem) {}

  std::vector<ControlModel> run() && {
    const bool has_last = !problem_.phases.empty() && std::isnan(problem_.phases.back().end);
    for (const ControlDefinition& phase : problem_.phases) {
      add_phase(phase, has_last && &phase == &problem_.phases.back());
    }
    if (!has_last) {
      add_phase(problem_.blank(), true);
    }
    for (const ControlDefinition& point : problem_.points) {
      add_point(point);
    }
    add_start();
    if (std::ranges::all_of(phases_, [](const ControlModel& phase) { return !phase.has_cost(); })) {
      misuse("the control problem has no cost; call running_cost() or terminal_cost()");
    }
    return std::move(phases_);
  }

 private:
  template <class Entry>
  static void extend(std::vector<Entry>& list, const std::vector<Entry>& more) {
    list.insert(list.end(), more.begin(), more.end());
  }

  static void add_to_end(ControlModel& model, const ControlDefinition& part) {
    extend(model.terminal_costs, part.terminal_costs);
    extend(model.terminal_constraints, part.terminal_constraints);
    extend(model.is_equality, part.is_equality);
    for (const std::vector<Restriction>* list : {&part.control_at_end, &part.links}) {
      for (const Restriction& restriction : *list) {
        model.add_terminal(restriction);
        model.reads_last_control = model.reads_last_control || restriction.reads_control;
      }
    }
  }

  static void add_along(ControlModel& model, const ControlDefinition& part) {
    model.dynamics = part.dynamics ? part.dynamics : model.dynamics;
    extend(model.running_costs, part.running_costs);
    extend(model.path_constraints, part.path_constraints);
    extend(model.is_path_equality, part.is_path_equality);
    extend(model.soft_constraints, part.soft_constraints);
    model.path_count += part.path_count;
    if (!part.lower.empty() || !part.upper.empty()) {
      model.lower = part.lower;
      model.upper = part.upper;
    }
    if (part.has_state_bounds()) {
      model.state_lower = part.state_lower;
      model.state_upper = part.state_upper;
    }
    if (part.control_guess || part.state_guess) {
      model.control_guess = part.control_guess;
      model.state_guess = part.state_guess;
    }
  }

  // Requires the chosen entries of the next state to equal those that `source` gives.
  static void tie_next(ControlModel& model, Callable source, const std::vector<bool>& chosen) {
    const auto misses = [run = std::move(source.run), chosen](const Arguments& at) {
      const Reals values = run(at);
      Reals result;
      for (std::size_t i = 0; i < chosen.size(); ++i) {
        if (chosen[i]) {
          result.push_back(values[i] - at[next_state][i]);
        }
      }
      return result;
    };
    model.add_terminal({{std::move(source.name), misses}, std::ranges::count(chosen, true), true});
  }

  static Callable same_state() {
    return {"the state", [](const Arguments& at) { return at[Slot::state]; }};
  }

  [[nodiscard]] std::vector<bool> all_states() const {
    return std::vector<bool>(static_cast<std::size_t>(problem_.n), true);
  }

  [[nodiscard]] std::vector<bool> states_in(const Selection& selection, const char* call) const {
    return Access::inside(selection).among(problem_.names.states.list(static_cast<std::size_t>(problem_.n)), call,
                                           "state", "state_names");
  }

  static void end_like(ControlModel& model, const ControlDefinition& part) {
    model.end = part.end;
    model.earliest_end = part.earliest_end;
    model.latest_end = part.latest_end;
  }

  void add_phase(const ControlDefinition& part, bool is_last) {
    ControlModel model(problem_.blank());
    model.parameter_lower = problem_.parameter_lower;
    model.parameter_upper = problem_.parameter_upper;
    model.parameter_guess = problem_.parameter_guess;
    model.constants = problem_.constants;
    model.large_systems = problem_.large_systems;
    model.names = problem_.names;
    model.control_names = problem_.control_names;
    add_along(model, problem_);
    add_along(model, part);
    model.start = phases_.empty() ? problem_.start : phases_.back().end;
    end_like(model, is_last ? problem_ : part);
    if (!model.dynamics || std::isnan(problem_.start)) {
      misuse("the control problem is not complete; call ", model.dynamics ? "span()" : "dynamics()",
             model.dynamics || problem_.phases.empty() ? "" : text(" on it, or for phase #", phases_.size()));
    }
    if (!(model.start < model.end && (is_last || model.end < problem_.end))) {
      misuse("phase #", phases_.size(), " is from ", model.start, " to ", model.end,
             ", expected the ends to rise inside the span; add only the last phase, and that without an end, to reach ",
             problem_.end);
    }
    if (is_last && (part.jump || !part.links.empty())) {
      misuse("the last phase has a jump or a linkage, but no phase follows it; use boundary_constraint");
    }
    if (is_last) {
      add_to_end(model, problem_);
    }
    add_to_end(model, part);
    if (!is_last && (part.jump || part.links.empty())) {
      tie_next(model, part.jump ? part.jump : same_state(), all_states());
    }
    phases_.push_back(std::move(model));
  }

  // A point divides the phase in which its time lies. At a fixed end of a phase, it joins that end.
  void add_point(const ControlDefinition& point) {
    auto phase = std::ranges::lower_bound(phases_, point.end, {}, &ControlModel::end);
    if (phase == phases_.end() || !(point.end > problem_.start) ||
        (phase->end == point.end && (phase->has_free_end() || point.has_free_end()))) {
      misuse("a point constraint is at t = ", point.end, ", expected a time inside the span from ", problem_.start,
             " to ", problem_.end, " that is not also the guess for another free time");
    }
    if (phase->end > point.end) {
      ControlModel before = *phase;
      before.terminal_costs.clear();
      before.terminal_constraints.clear();
      before.is_equality.clear();
      before.reads_last_control = false;
      end_like(before, point);
      tie_next(before, same_state(), all_states());
      phase->start = point.end;
      phase = phases_.insert(phase, std::move(before));
    }
    add_to_end(*phase, point);
  }

  // Makes a callable that reads the start from one that reads its own time.
  [[nodiscard]] Callable at_start(Callable callable) const {
    return {callable.name, [run = std::move(callable.run), start = problem_.start](const Arguments& at) {
              return run(arguments_of(at[next_state], at[next_control], at[Slot::parameters], start));
            }};
  }

  void add_start() {
    ControlModel& first = phases_.front();
    ControlModel& last = phases_.back();
    first.initial = problem_.initial;
    first.x0 = problem_.x0;
    first.is_free_at_start = states_in(problem_.free_states, "free_initial_state");
    std::vector<bool> given = first.is_free_at_start;
    given.flip();
    if (first.initial) {
      tie_next(last, first.initial, given);
    } else if (first.x0.size() == 0 && std::ranges::count(given, true) > 0) {
      misuse("the control problem is not complete; call initial_state()");
    } else if (first.x0.size() == 0) {
      first.set_initial_state(first.state_guess ? first.state_guess(first.start) : VectorXd::Zero(problem_.n));
    }
    tie_next(last, same_state(), states_in(problem_.periodic_states, "periodic"));
    for (const Callable& cost : problem_.initial_costs) {
      last.terminal_costs.push_back(at_start(cost));
    }
    for (const Restriction& restriction : problem_.initial_constraints) {
      last.add_terminal({at_start(restriction.callable), restriction.count, restriction.is_equality});
      first.reads_first_control = first.reads_first_control || restriction.reads_control;
    }
  }

  const ControlModel& problem_;
  std::vector<ControlModel> phases_;
};

}  // namespace costate::detail
