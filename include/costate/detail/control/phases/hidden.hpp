// Makes a smooth phase with plain constraints from the user's, by variables that the user does not see:
//
//   - A control with bounds on its rate becomes a further state, and its rate takes its place among the controls.
//   - The excess of a soft constraint, and each absolute value of kinks.hpp, become further controls.
//   - The bounds of the state are repeated as the last path constraints, for those who judge a solution.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/phases/kinks.hpp"

namespace costate::detail {

// Which variables are hidden. It is the same in all phases.
struct HiddenLayout {
  Index n;  // the user's numbers of states and controls
  Index controls;
  Index hidden_controls = 0;
  std::vector<Index> ramps{};  // the controls that have become states
  Bounds<double> rates{};
  bool is_periodic = false;  // whether these end where they start

  [[nodiscard]] Index all_states() const { return n + std::ssize(ramps); }

  // The user's control, from the state and the control of the solver.
  template <class Entries>
  [[nodiscard]] Entries control_in(const Entries& x, Entries u) const {
    for (Index k = 0; k < std::ssize(ramps); ++k) {
      u.data()[ramps[k]] = x.data()[n + k];
    }
    return u;
  }

  // The arguments as the user's callables take them.
  [[nodiscard]] Arguments seen(const Arguments& at) const {
    Arguments result = at;
    for (const auto& [state, control] : {std::pair(Slot::state, Slot::control), std::pair(next_state, next_control)}) {
      if (!at[control].empty()) {
        result[control] = Unstack(control_in(at[state], at[control])).take(controls);
        result[state] = Unstack(at[state]).take(n);
      }
    }
    return result;
  }

  [[nodiscard]] VectorXd of_ramps(const VectorXd& u) const {
    return VectorXd::NullaryExpr(std::ssize(ramps), [&](Index k) { return u[ramps[k]]; });
  }
};

class HiddenPhase {
 public:
  // The first `kinks` hidden controls stand for absolute values, and the next for the soft constraints.
  HiddenPhase(const ControlModel& phase, const HiddenLayout& layout, Index kinks)
      : parts_(std::make_shared<const Parts>(Parts{phase, layout, kinks})), result_(phase) {}

  static Index count_soft(const ControlModel& phase) {
    Index count = 0;
    for (const SoftConstraint& soft : phase.soft_constraints) {
      count += soft.count;
    }
    return count;
  }

  ControlModel run(bool is_last) && {
    const HiddenLayout& layout = parts_->layout;
    if (layout.hidden_controls > 0 || !layout.ramps.empty()) {
      replace_callables();
      replace_bounds();
      replace_start();
      replace_guess();
    }
    if (!layout.ramps.empty() && (!is_last || layout.is_periodic)) {
      const auto steps = [n = layout.n](const Arguments& at) {
        Reals result;
        for (auto i = static_cast<std::size_t>(n); i < at[Slot::state].size(); ++i) {
          result.push_back(at[Slot::state][i] - at[next_state][i]);
        }
        return result;
      };
      result_.add_terminal({{"the control", steps}, std::ssize(layout.ramps), true});
    }
    repeat_state_bounds();
    return std::move(result_);
  }

 private:
  // The guess for a rate is the change of the guess for its control over this share of the phase.
  static constexpr double difference_share = 1e-3;

  struct Parts {
    ControlModel phase;
    HiddenLayout layout;
    Index kinks;

    [[nodiscard]] Reals hidden(const Arguments& at, Index first, Index count) const {
      return slice(at[Slot::control], static_cast<std::size_t>(layout.controls + first),
                   static_cast<std::size_t>(count));
    }

    // The g of each kink. On another path through the cost there may be more or fewer.
    [[nodiscard]] Reals kinks_at(const Arguments& seen) const {
      Reals all = kinks == 0 ? Reals() : kinks_of(phase.running_cost(seen), seen);
      all.resize(static_cast<std::size_t>(kinks));
      return all;
    }

    [[nodiscard]] Reals rate(const Arguments& at) const {
      const Arguments seen = layout.seen(at);
      Reals rates = phase.rate(seen);
      if (kinks > 0) {
        rates = without_kinks(rates, kinks_of(phase.running_cost(seen), seen), hidden(at, 0, kinks));
      }
      for (const Index j : layout.ramps) {
        rates.push_back(at[Slot::control].data()[j]);
      }
      return rates;
    }

    [[nodiscard]] Reals cost(const Arguments& at) const {
      const Arguments seen = layout.seen(at);
      Reals sum{phase.running_cost(seen)};
      if (kinks > 0) {
        sum = without_kinks(sum, kinks_of(sum[0], seen), hidden(at, 0, kinks));
      }
      Index next = kinks;
      for (const SoftConstraint& soft : phase.soft_constraints) {
        for (const Real& excess : hidden(at, std::exchange(next, next + soft.count), soft.count)) {
          sum[0] += (soft.linear + soft.quadratic * excess) * excess;
        }
      }
      return sum;
    }

    // What the hidden controls must be above: the g of the kinks, and the soft constraints.
    [[nodiscard]] Reals floors(const Arguments& at) const {
      const Arguments seen = layout.seen(at);
      Reals all = kinks_at(seen);
      for (const SoftConstraint& soft : phase.soft_constraints) {
        Recorder::active().rename(soft.callable.name);
        append(all, soft.callable.run(seen));
      }
      return all;
    }

    [[nodiscard]] Reals constraints(const Arguments& at) const {
      const Reals least = floors(at);
      const Reals values = hidden(at, 0, std::ssize(least));
      Reals all;
      for (std::size_t k = 0; k < least.size(); ++k) {
        all.push_back(least[k] - values[k]);
        if (std::cmp_less(k, kinks)) {
          all.push_back(-least[k] - values[k]);
        }
      }
      return all;
    }

    [[nodiscard]] Reals tight_control(const Arguments& at) const {
      Reals u = Unstack(at[Slot::control]).take(layout.controls);
      for (const Real& least : floors(at)) {
        u.push_back(std::ssize(u) < layout.controls + kinks ? abs(least) : max(least, Real(0)));
      }
      u.resize(at[Slot::control].size());
      return u;
    }
  };

  [[nodiscard]] Callable callable(const char* name, Reals (Parts::*member)(const Arguments&) const) const {
    return {name, [parts = parts_, member](const Arguments& at) { return ((*parts).*member)(at); }};
  }

  void replace_callables() {
    for (std::vector<Callable>* list :
         {&result_.terminal_costs, &result_.terminal_constraints, &result_.path_constraints}) {
      for (Callable& user : *list) {
        user.run = [parts = parts_, run = user.run](const Arguments& at) { return run(parts->layout.seen(at)); };
      }
    }
    result_.dynamics = callable("dynamics", &Parts::rate);
    result_.running_costs = {callable("running_cost", &Parts::cost)};
    result_.tight_control = callable("running_cost", &Parts::tight_control);
    result_.add_along_path(callable("soft_constraint", &Parts::constraints), 2 * parts_->kinks + count_soft(result_),
                           false);
    result_.soft_constraints.clear();
  }

  void replace_bounds() {
    const auto& [phase, layout, kinks] = *parts_;
    Bounds<double> controls = phase.control_bounds();
    const Bounds<double> states = phase.state_bounds();
    result_.state_lower = stack(states.lower, layout.of_ramps(controls.lower));
    result_.state_upper = stack(states.upper, layout.of_ramps(controls.upper));
    for (const Index j : layout.ramps) {
      controls.lower[j] = layout.rates.lower[j];
      controls.upper[j] = layout.rates.upper[j];
    }
    // The hidden controls that only other phases need stay at zero.
    const Index used = kinks + count_soft(phase);
    VectorXd least = stack(VectorXd::Constant(kinks, -infinity), VectorXd::Zero(layout.hidden_controls - kinks));
    Index next = kinks;
    for (const SoftConstraint& soft : phase.soft_constraints) {
      // A square alone keeps its excess at zero, where a bound would be active without a force.
      least.segment(std::exchange(next, next + soft.count), soft.count).setConstant(soft.linear > 0 ? 0 : -infinity);
    }
    result_.lower = stack(controls.lower, least);
    result_.upper =
        stack(controls.upper, VectorXd::Constant(used, infinity), VectorXd::Zero(layout.hidden_controls - used));
    result_.n = layout.all_states();
    result_.controls = layout.controls + layout.hidden_controls;
    result_.names.states = EntryNames("x", [parts = parts_](std::size_t i) {
      const auto n = static_cast<std::size_t>(parts->layout.n);
      return i < n ? parts->phase.names.states[i]
                   : parts->phase.control_names[static_cast<std::size_t>(parts->layout.ramps[i - n])];
    });
  }

  void replace_start() {
    const auto& [phase, layout, kinks] = *parts_;
    if (phase.is_free_at_start.empty()) {
      return;
    }
    const VectorXd first = layout.of_ramps(phase.first_control(phase.start));
    result_.is_free_at_start.resize(static_cast<std::size_t>(result_.n), true);
    if (phase.initial) {
      result_.initial.run = [run = phase.initial.run, first](const Arguments& at) {
        return join(run(at), Reals(first.data(), first.data() + first.size()));
      };
    } else {
      result_.x0 = stack(phase.x0, first);
    }
  }

  void replace_guess() {
    result_.control_guess = [parts = parts_](double t) {
      const auto& [phase, layout, kinks] = *parts;
      VectorXd u = stack(phase.first_control(t), VectorXd::Zero(layout.hidden_controls));
      const double step = std::copysign(difference_share * (phase.end - phase.start), phase.start + phase.end - 2 * t);
      for (const Index j : layout.ramps) {
        u[j] = (phase.first_control(t + step)[j] - u[j]) / step;
      }
      return u;
    };
    if (result_.state_guess) {
      result_.state_guess = [parts = parts_](double t) {
        const VectorXd x = parts->phase.state_guess(t);
        require_size(x, static_cast<std::size_t>(parts->layout.n), "the guess for the state");
        return stack(x, parts->layout.of_ramps(parts->phase.first_control(t)));
      };
    }
  }

  void repeat_state_bounds() {
    const Bounds<double> bounds = result_.state_bounds();
    const auto excesses = [bounds](const Arguments& at) {
      Reals all;
      for (Index i = 0; i < bounds.lower.size(); ++i) {
        for (const auto& [sign, bound] : {std::pair(-1, bounds.lower[i]), std::pair(1, bounds.upper[i])}) {
          if (std::isfinite(bound)) {
            all.push_back(sign * (at[Slot::state].data()[i] - bound));
          }
        }
      }
      return all;
    };
    result_.repeated_bounds = bounds.lower.array().isFinite().count() + bounds.upper.array().isFinite().count();
    result_.add_along_path({"state_bounds", excesses}, result_.repeated_bounds, false);
  }

  std::shared_ptr<const Parts> parts_;
  ControlModel result_;
};

}  // namespace costate::detail
