// The events of SBML on top of those of a Problem. SBML orders the events of one instant by priority, lets them take
// their values when they are triggered, and lets one cancel another. So one jump has to run them all.
//
// The state has a mark for each trigger, and a phase. An instant goes through three kinds of jump:
//   1. Each guard that crosses zero sets the mark of its trigger, and raises the phase from idle to marked.
//   2. That sets off the jump which runs the marked events and all that they trigger. It raises the phase to done, in
//      which the guards that it has carried across zero set no marks.
//   3. That sets off the jump which returns the phase to idle.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/sbml/equations.hpp"
#include "costate/detail/sbml/listing.hpp"
#include "costate/detail/sbml/triggers.hpp"
#include "costate/problem.hpp"

namespace costate::detail::sbml {

class Events {
 public:
  Events(Equations& equations, const std::vector<Formula>& rates, ParameterPlaces& places)
      : first_mark_(equations.states().size()) {
    Formulas& formulas = equations.formulas();
    std::map<Formula, std::size_t> trigger_of;
    std::vector<std::set<std::size_t>> readers(first_mark_);  // the triggers that read each state
    for (const ModelEvent& event : equations.model().events) {
      const Formula condition = equations.running(event.trigger);
      if (!trigger_of.try_emplace(condition, triggers_.size()).second) continue;
      for (const std::size_t state : formulas.reads({condition}, Kind::state)) readers[state].insert(triggers_.size());
      const TriggerGuard found = guard_of(formulas, condition, rates, event.place);
      triggers_.push_back({Listing(formulas, {condition, found.guard, found.size}, places), found.crossing});
    }
    for (const ModelEvent& event : equations.model().events) {
      const std::size_t trigger = trigger_of[equations.running(event.trigger)];
      triggers_[trigger].actions.push_back(actions_.size());
      Action& action = actions_.emplace_back(action_of(event, equations, places));
      action.trigger = trigger;
      for (const std::size_t state : action.targets) action.moves.insert(readers[state].begin(), readers[state].end());
      for (const auto& [state, size] : action.diluted) {
        action.moves.insert(readers[state].begin(), readers[state].end());
      }
    }
  }

  // The names of the states that follow those of the model.
  [[nodiscard]] std::vector<std::string> state_names() const {
    std::vector<std::string> names(triggers_.size());
    for (std::size_t k = 0; k < triggers_.size(); ++k) names[k] = text("(mark of trigger ", k, ")");
    if (!names.empty()) names.emplace_back("(phase of events)");
    return names;
  }

  // Runs the events whose triggers hold at the start, but not before it.
  void start(std::span<Real> x, std::span<const Real> p) const { Instant(*this, x, p, 0).run(true); }

  static void add_to(Problem<>& problem, const std::shared_ptr<const Events>& events) {
    if (events->triggers_.empty()) return;
    const auto phase = static_cast<Eigen::Index>(events->first_mark_ + events->triggers_.size());
    for (std::size_t k = 0; k < events->triggers_.size(); ++k) {
      const std::optional<Crossing> crossing = events->triggers_[k].crossing;
      if (!crossing) continue;
      const auto mark = static_cast<Eigen::Index>(events->first_mark_ + k);
      const auto guard = [=](const Vector<>& x, const Vector<>& p, Real t) {
        const std::vector<Real> found = events->triggers_[k].condition_and_guard({entries(x), entries(p), t});
        return found[1] + where(x[mark] < marked / 2, x[mark], 0) * (boundary_shift * found[2] + least_boundary_shift);
      };
      problem.event(guard, *crossing, [=](const Vector<>& x, const Vector<>&, Real, Vector<>& after) {
        if (x[phase] < (marked + done) / 2) after[mark] = after[phase] = marked;
      });
    }
    const auto reaches = [phase](double level) {
      return [=](const Vector<>& x, const Vector<>&, Real) { return x[phase] - (level - 0.5); };
    };
    problem.event(reaches(marked), Crossing::rising, [=](const Vector<>&, const Vector<>& p, Real t, Vector<>& after) {
      Instant(*events, entries(after), entries(p), t).run(false);
      after[phase] = done;
    });
    problem.event(reaches(done), Crossing::rising,
                  [=](const Vector<>&, const Vector<>&, Real, Vector<>& after) { after[phase] = 0; });
  }

 private:
  static constexpr double marked = 1;
  static constexpr double done = 2;
  // A guard that rests at zero would leave it without firing. So it gets a small mark, with the sign of its condition,
  // which shifts it to that side by more than its rounding.
  static constexpr double on_boundary = 0.25;
  static constexpr double boundary_shift = 1024 * epsilon<double>;
  static constexpr double least_boundary_shift = 1e-100;
  // Events that run this many times more than once each, at one instant, are taken to have no end.
  static constexpr std::size_t longest_cascade = 1000;

  struct Trigger {
    Listing condition_and_guard;
    std::optional<Crossing> crossing;
    std::vector<std::size_t> actions{};
  };

  struct Action {
    ModelEvent event;
    std::size_t trigger = 0;
    Listing priority{};
    Listing values{};
    Listing factors{};  // from a value to its state
    std::vector<std::size_t> targets{};
    std::vector<std::pair<std::size_t, std::size_t>> diluted{};  // a concentration, and the size that is assigned
    std::set<std::size_t> moves{};                               // the triggers that read what it changes
  };

  static Action action_of(const ModelEvent& event, Equations& equations, ParameterPlaces& places) {
    Formulas& formulas = equations.formulas();
    Action action{event};
    std::vector<Formula> values;
    std::vector<Formula> factors;
    for (const EventAssignment& assignment : event.assignments) {
      action.targets.push_back(*equations.state_of(assignment.symbol));
      values.push_back(equations.running(assignment.value));
      factors.push_back(equations.running(equations.state_factor(assignment.symbol)));
      for (std::size_t state = 0; state < equations.states().size(); ++state) {
        const Symbol& other = equations.model().symbols[equations.states()[state]];
        if (other.rate && other.compartment == assignment.symbol) {
          action.diluted.emplace_back(state, action.targets.back());
        }
      }
    }
    action.priority =
        Listing(formulas, {equations.running(event.priority.value_or(formulas.number(-infinity)))}, places);
    action.values = Listing(formulas, values, places);
    action.factors = Listing(formulas, factors, places);
    return action;
  }

  // The queue of events at one time. Its decisions are branches, so each order of events is a path of the jump.
  class Instant {
   public:
    Instant(const Events& events, std::span<Real> x, std::span<const Real> p, const Real& t)
        : events_(events), x_(x), at_{x, p, t}, has_just_crossed_(events.triggers_.size()) {}

    void run(bool is_start) {
      for (std::size_t k = 0; k < events_.triggers_.size() && !is_start; ++k) {
        has_just_crossed_[k] = mark(k) > marked / 2;
      }
      for (std::size_t k = 0; k < events_.actions_.size(); ++k) {
        const Action& action = events_.actions_[k];
        if (is_start ? !action.event.holds_before_start && holds(action.trigger) : has_just_crossed_[action.trigger]) {
          enqueue(k);
        }
      }
      for (std::size_t count = 0; !queue_.empty(); ++count) {
        const Waiting next = take_next();
        if (count > longest_cascade + events_.actions_.size()) {
          fail(ErrorKind::chattering, next.action->event.place,
               "events trigger each other without end at t = ", Recorder::value(at_.t),
               "; let their assignments leave the triggers false");
        }
        execute(*next.action, next.values);
      }
      for (std::size_t k = 0; k < events_.triggers_.size(); ++k) {
        const std::vector<Real> found = evaluate(k);
        const bool may_rest = events_.triggers_[k].crossing == Crossing::rising && !has_just_crossed_[k];
        mark(k) = may_rest ? where(found[1] < 0 || found[1] > 0, 0, on_boundary * (2 * found[0] - 1)) : 0;
      }
    }

   private:
    struct Waiting {
      const Action* action;
      std::vector<Real> values;  // from the time of the trigger
    };

    Real& mark(std::size_t trigger) { return x_[events_.first_mark_ + trigger]; }

    [[nodiscard]] std::vector<Real> evaluate(std::size_t trigger) const {
      return events_.triggers_[trigger].condition_and_guard(at_);
    }

    // Rounding may leave a trigger that has just crossed on either side.
    [[nodiscard]] bool holds(std::size_t trigger) const {
      return has_just_crossed_[trigger] || static_cast<bool>(Condition(evaluate(trigger)[0]));
    }

    void enqueue(std::size_t index) {
      const Action& action = events_.actions_[index];
      queue_.push_back({&action, action.event.takes_values_at_trigger ? action.values(at_) : std::vector<Real>()});
    }

    // Among equal priorities, the event that has waited longest comes first.
    Waiting take_next() {
      auto best = queue_.begin();
      for (auto other = best + 1; other != queue_.end(); ++other) {
        if (other->action->priority(at_)[0] > best->action->priority(at_)[0]) best = other;
      }
      Waiting next = std::move(*best);
      queue_.erase(best);
      return next;
    }

    void execute(const Action& action, const std::vector<Real>& earlier_values) {
      std::map<std::size_t, std::pair<bool, Real>> before;
      for (const std::size_t trigger : action.moves) before[trigger] = {holds(trigger), evaluate(trigger)[1]};

      const std::vector<Real> values = action.event.takes_values_at_trigger ? earlier_values : action.values(at_);
      const std::vector<Real> factors = action.factors(at_);
      const std::vector<Real> old(x_.begin(), x_.end());
      for (std::size_t k = 0; k < values.size(); ++k) x_[action.targets[k]] = values[k] * factors[k];
      for (const auto& [state, size] : action.diluted) x_[state] *= old[size] / x_[size];

      for (const auto& [trigger, known] : before) follow(trigger, known.first, known.second);
    }

    // Triggers or cancels the events of a trigger that an assignment may have changed.
    void follow(std::size_t trigger, bool held, const Real& old_guard) {
      if (has_just_crossed_[trigger]) {
        const Real guard = evaluate(trigger)[1];
        has_just_crossed_[trigger] = guard <= old_guard && guard >= old_guard;
      }
      if (holds(trigger) == held) return;
      if (held) {
        std::erase_if(queue_, [&](const Waiting& waiting) {
          return waiting.action->trigger == trigger && !waiting.action->event.is_persistent;
        });
      } else {
        for (const std::size_t action : events_.triggers_[trigger].actions) enqueue(action);
      }
    }

    const Events& events_;
    std::span<Real> x_;
    Point at_;
    std::vector<bool> has_just_crossed_;
    std::vector<Waiting> queue_;
  };

  std::size_t first_mark_;
  std::vector<Trigger> triggers_;
  std::vector<Action> actions_;
};

}  // namespace costate::detail::sbml
