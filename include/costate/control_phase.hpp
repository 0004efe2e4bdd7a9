// The calls that describe one stretch of time in an optimal control problem. A ControlProblem has them for its whole
// span, and a ControlPhase for a part of it.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <functional>
#include <type_traits>
#include <utility>

#include "costate/curve.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/detail/control/control_definition.hpp"
#include "costate/detail/control/forms.hpp"

namespace costate {

// A guess for a time that the solver chooses, and its limits.
struct FreeTime {
  double guess;
  double earliest;
  double latest;
};

inline FreeTime free_time(double guess, double earliest = -detail::infinity, double latest = detail::infinity) {
  return {guess, earliest, latest};
}

// A soft constraint that is broken by e adds  linear e + quadratic e^2  to the running cost.
struct Penalty {
  double linear = 0;
  double quadratic = 0;
};

// N states, U controls and M design parameters. If M is not 0, each callable takes p after u, or after x where there is
// no u. Costs and constraints accumulate; the other calls replace. `Held` is the definition, or a reference to it.
template <int N, int U, int M, std::convertible_to<const detail::ControlDefinition&> Held>
class ControlCalls {
  using Along = typename detail::ControlForms<N, U, M>::Along;
  using AtTime = typename detail::ControlForms<N, U, M>::AtTime;

 public:
  template <ModelPart Fn>
  void dynamics(Fn fn) {
    static_assert(Along::template writes<Fn, N>,
                  "costate: dynamics takes (const auto& x, const auto& u, [const auto& p,] auto t, auto& dxdt)");
    definition().dynamics = Along::template vector<N>("dynamics", "dxdt", definition().n, std::move(fn));
  }

  template <ModelPart Fn>
  void running_cost(Fn fn) {
    static_assert(
        Along::template returns<Fn>,
        "costate: running_cost takes (const auto& x, const auto& u, [const auto& p,] auto t) and returns a scalar");
    definition().running_costs.push_back(Along::scalar("running_cost", std::move(fn)));
  }

  template <ModelPart Fn>
  void terminal_cost(Fn fn) {
    static_assert(AtTime::template returns<Fn>,
                  "costate: terminal_cost takes (const auto& x, [const auto& p,] auto t) and returns a scalar");
    definition().terminal_costs.push_back(AtTime::scalar("terminal_cost", std::move(fn)));
  }

  // Requires c = 0 at the end. The callable may take u too.
  template <ModelPart Fn>
  void terminal_constraint(Eigen::Index count, Fn fn) {
    definition().add_at_end(at_instant("terminal_constraint", count, std::move(fn), true));
  }

  // Requires c <= 0 at the end.
  template <ModelPart Fn>
  void terminal_inequality(Eigen::Index count, Fn fn) {
    definition().add_at_end(at_instant("terminal_inequality", count, std::move(fn), false));
  }

  // Requires c <= 0 at all times.
  template <ModelPart Fn>
  void path_constraint(Eigen::Index count, Fn fn) {
    definition().add_along_path(along("path_constraint", count, std::move(fn)), count, false);
  }

  // Requires c = 0 at all times.
  template <ModelPart Fn>
  void path_equality(Eigen::Index count, Fn fn) {
    definition().add_along_path(along("path_equality", count, std::move(fn)), count, true);
  }

  // Asks for c <= 0 at all times, and charges for each entry that is above 0.
  template <ModelPart Fn>
  void soft_constraint(Eigen::Index count, Fn fn, const Penalty& penalty) {
    const double sum = penalty.linear + penalty.quadratic;
    if (!(penalty.linear >= 0 && penalty.quadratic >= 0 && sum > 0 && std::isfinite(sum))) {
      detail::misuse("the penalty of a soft constraint has the weights ", penalty.linear, " and ", penalty.quadratic,
                     ", expected a positive one and no negative one");
    }
    definition().soft_constraints.push_back(
        {along("soft_constraint", count, std::move(fn)), count, penalty.linear, penalty.quadratic});
  }

  // Each bound is one number, or one for each entry.
  void control_bounds(const Values& lower, const Values& upper) {
    definition().lower = lower;
    definition().upper = upper;
  }

  void state_bounds(const Values& lower, const Values& upper) {
    definition().state_lower = lower;
    definition().state_upper = upper;
  }

  // If there is no guess for the state, the solver integrates the guess for the control.
  void guess(Curve control, Curve state = {}) {
    definition().control_guess = std::move(control);
    definition().state_guess = std::move(state);
  }

 protected:
  explicit ControlCalls(Held held) : held_(std::move(held)) {}

  [[nodiscard]] detail::ControlDefinition& definition() { return held_; }
  [[nodiscard]] const detail::ControlDefinition& inside() const { return held_; }

  template <ModelPart Fn>
  static detail::Restriction at_instant(const char* name, Eigen::Index count, Fn fn, bool is_equality) {
    constexpr bool reads_control = !AtTime::template writes<Fn, Eigen::Dynamic>;
    using Form = std::conditional_t<reads_control, Along, AtTime>;
    static_assert(Form::template writes<Fn, Eigen::Dynamic>,
                  "costate: a constraint at one time takes (const auto& x, [const auto& u,] [const auto& p,] auto t, "
                  "auto& c)");
    return {Form::template vector<Eigen::Dynamic>(name, "c", count, std::move(fn)), count, is_equality, reads_control};
  }

 private:
  template <ModelPart Fn>
  static detail::Callable along(const char* name, Eigen::Index count, Fn fn) {
    static_assert(Along::template writes<Fn, Eigen::Dynamic>,
                  "costate: a path constraint takes (const auto& x, const auto& u, [const auto& p,] auto t, auto& c)");
    return Along::template vector<Eigen::Dynamic>(name, "c", count, std::move(fn));
  }

  Held held_;
};

// A handle to one phase of a problem, which add_phase returns. It is valid while that problem lives. Its dynamics,
// bounds and guess replace those of the problem, and its costs and constraints add to them.
template <int N = Eigen::Dynamic, int U = Eigen::Dynamic, int M = 0>
class ControlPhase : public ControlCalls<N, U, M, std::reference_wrapper<detail::ControlDefinition>> {
  using AtTime = typename detail::ControlForms<N, U, M>::AtTime;
  using Across = typename detail::ControlForms<N, U, M>::Across;

 public:
  // At the end of the phase, `fn` changes `after`, which starts as x. The next phase starts there.
  template <ModelPart Fn>
  void jump(Fn fn) {
    static_assert(AtTime::template writes<Fn, N>,
                  "costate: the jump of a phase takes (const auto& x, [const auto& p,] auto t, auto& after)");
    this->definition().jump =
        AtTime::template vector<N>("jump", "after", this->definition().n, std::move(fn), detail::Preset::state);
  }

  // Requires c = 0 between the last state of this phase and the first of the next, which need not be equal then.
  template <ModelPart Fn>
  void linkage(Eigen::Index count, Fn fn) {
    link("linkage", count, std::move(fn), true);
  }

  // Likewise requires c <= 0.
  template <ModelPart Fn>
  void linkage_inequality(Eigen::Index count, Fn fn) {
    link("linkage_inequality", count, std::move(fn), false);
  }

 private:
  friend struct detail::Access;

  explicit ControlPhase(detail::ControlDefinition& definition) : ControlPhase::ControlCalls(std::ref(definition)) {}

  template <ModelPart Fn>
  void link(const char* name, Eigen::Index count, Fn fn, bool is_equality) {
    static_assert(Across::template writes<Fn, Eigen::Dynamic>,
                  "costate: a linkage takes (const auto& before, const auto& after, [const auto& p,] auto t, auto& c)");
    this->definition().links.push_back(
        {Across::template vector<Eigen::Dynamic>(name, "c", count, std::move(fn)), count, is_equality});
  }
};

}  // namespace costate
