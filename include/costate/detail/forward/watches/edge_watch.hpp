// Takes a careful solve onto the edge of a domain and off it again; see derive/edges/rounded_roots.hpp.
//
// The slope of a root is infinite at the edge, and no step can be differentiated up to there. So both passages are cut
// short by an instant. A state that would run out within an instant is set to zero, and a state that leaves zero keeps
// its mode for an instant. Each is the flip of a switch, whose jump gives the derivatives what they would have gathered
// in that instant. The first mode of a solve is kept likewise, because it may hold the limit of a term like x / t.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/forward/watches/edge_probe.hpp"
#include "costate/detail/integrate/integrator.hpp"

namespace costate::detail {

// Where time is coarse, an instant is shortened so as to stay below this share of the span.
inline constexpr double longest_instant = 1e-9;
// Doubles are ever denser towards t = 0, so a time counts as at least this share of the span.
inline constexpr double earliest_share_of_span = 1e-3;

// The length of an instant at the time t.
inline double instant_at(const Span& span, double t) {
  // So many roundings of the time leave room for the steps of a derivative beside a singularity.
  constexpr double usual_roundings = 4e4;
  constexpr double fewest_roundings = 64;
  const double rounding = epsilon<double> * std::max(std::abs(t), earliest_share_of_span * span.length());
  return std::max(std::min(usual_roundings * rounding, longest_instant * span.length()), fewest_roundings * rounding);
}

template <Precision Scalar>
class EdgeWatch {
 public:
  explicit EdgeWatch(ForwardSolution<Scalar>& solution)
      : solution_(solution), model_(solution.model()), span_(solution.span()) {}

  [[nodiscard]] bool is_active() const { return model_.dynamics().care().is_taken() && solution_.settings().adaptive; }

  // Abandons a solve without care, if one of the switches that have flipped is at the edge of a root.
  void require_care(const Path<Scalar>& path, const Indices& flipped, double t) const {
    for (const std::uint32_t k : flipped) {
      if (path.switches()[k].meets_root && lacks_care()) {
        fail(ErrorKind::not_finite, path.describe_switch(k), " in ", model_.dynamics_name(), " flips at t = ", t,
             ", where a root has no finite slope");
      }
    }
  }

  // Whether an arc of this length has ended as one does when explicit steps overshoot a difference that a root holds at
  // zero. That is stiff, but no run of steps lasts long enough to show it.
  [[nodiscard]] bool rattles(const Path<Scalar>& path, const Indices& flipped, double length) const {
    return is_active() && length < rattle * std::sqrt(solution_.settings().rtol) * span_.length() &&
           std::ranges::any_of(flipped, [&](std::uint32_t k) { return path.switches()[k].meets_root; });
  }

  // For a new solve.
  void forget() {
    effort_ = 0;
    looked_at_ = span_.start;
  }

  // To be called before each step. Abandons a solve without care that has come beside the edge of a root, and refuses
  // one with care whose flow leaves the domain. Either could go on for long without any step failing.
  void inspect(const Dynamics<Scalar>& dynamics, const Integrator<Scalar>& integrator) {
    const double t = integrator.time();
    const std::size_t effort =
        (integrator.work().steps + steps_in_rejection * integrator.work().rejected_steps) / effort_between_looks;
    const bool has_toiled = std::exchange(effort_, effort) < effort;
    if (is_active()) {
      if (has_toiled || looks_in_span * std::abs(t - looked_at_) > span_.length()) {
        looked_at_ = t;
        EdgeProbe(solution_, dynamics, t, integrator.y(), integrator.rate()).require_inside();
      }
    } else if (lacks_care() && has_toiled && integrator.proposal() < short_step * span_.length()) {
      const std::size_t lane = integrator.worst_lane();
      if (EdgeProbe(solution_, dynamics, t, integrator.y(), integrator.rate(), lane).is_beside()) {
        abandon(integrator, lane);
      }
    }
  }

  // Abandons a solve without care whose step has taken a state under a root down to its absolute tolerance. This is
  // called at the end of each step, because an event there may lift the state again.
  void require_above_atol(const Dynamics<Scalar>& dynamics, const Integrator<Scalar>& integrator) {
    if (solution_.settings().has_atol() && lacks_care()) {
      if (const std::uint32_t* const state = fallen_to_atol(dynamics, integrator)) {
        abandon(integrator, *state);
      }
    }
  }

  // To be called where the first mode has been kept for an instant and then left. That is sound only if the second mode
  // would have moved the state no differently in that instant, which it does if it has a pole at the start.
  void require_bounded_start(double t, const Scalar* x) {
    if (!is_active() || model_.is_implicit()) {
      return;
    }
    const std::size_t width = model_.shape().width();
    slope_.assign(3 * width, 0);
    Scalar* const kept = slope_.data();
    Scalar* const next = kept + width;
    Scalar* const later = next + width;
    solution_.dynamics(0).slope(t, x, nullptr, kept);
    solution_.dynamics(1).slope(t, x, nullptr, next);
    solution_.dynamics(1).slope(t + direction() * earliest_share_of_span * span_.length(), x, nullptr, later);
    for (std::size_t i = 0; i < width; ++i) {
      const double size = std::abs(x[i]) + span_.length() * (std::abs(kept[i]) + std::abs(later[i]));
      const double tolerance = std::max(solution_.settings().rtol, longest_instant);
      if (std::abs((next[i] - kept[i]) * (t - span_.start)) > tolerance * size) {
        fail(ErrorKind::not_finite, solution_.dynamics(1).describe_not_finite(i), " as t approaches ", span_.start,
             "; start from a state at which the singular term has a limit, or start a little later");
      }
    }
  }

  // The longest step with which an arc should begin after a switch or an event. Beside a singularity the error of a
  // long step cannot be estimated.
  [[nodiscard]] double opening_step(double t) const { return is_active() ? instant(t) : infinity; }

  // The time until which an arc that begins at (t, x) keeps its mode.
  [[nodiscard]] double dwell(double t, const Scalar* x) const {
    const Scalar* const end = x + model_.states();
    const bool dwells = is_active() && (t == span_.start || std::find(x, end, Scalar{0}) != end);
    return dwells ? span_.earlier(t + direction() * instant(t), span_.end) : t;
  }

  // Whether states run out here, so that a root comes to its edge. If so, `after` is x with those states at zero.
  bool arrives(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate, Scalar* after) {
    return is_active() && zero_spent_states(dynamics, t, x, rate, after) && is_at_new_edge(dynamics, t, after);
  }

 private:
  // A solve without care is looked at after so many steps, of which a rejected one counts as several, if its steps are
  // below this share of the span.
  static constexpr std::size_t effort_between_looks = 64;
  static constexpr std::size_t steps_in_rejection = 16;
  static constexpr double short_step = 1e-4;
  // A solve with care is also looked at so many times in its span.
  static constexpr double looks_in_span = 32;
  // A square root holds its argument with a time constant of about sqrt(rtol) of the span, and so many are a rattle.
  static constexpr double rattle = 30;
  // A root magnifies the absolute tolerance of a state that is below this many times that tolerance.
  static constexpr double near_atol = 1e3;

  // `entry` is any state of the member that is at the edge.
  [[noreturn]] void abandon(const Integrator<Scalar>& integrator, std::size_t entry) const {
    integrator.blame_lane({ErrorKind::not_finite, entry});
    fail(ErrorKind::not_finite, model_.dynamics_name(), " reaches the edge of a root at t = ", integrator.time());
  }

  // Returns a state under a root that is falling to its absolute tolerance, or null.
  const std::uint32_t* fallen_to_atol(const Dynamics<Scalar>& dynamics, const Integrator<Scalar>& integrator) {
    const auto& atol = solution_.settings().atol;
    const Scalar* const x = integrator.y();
    const auto is_small = [&](std::uint32_t i) { return x[i] != 0 && std::abs(x[i]) < near_atol * atol[i]; };
    if (std::ranges::none_of(dynamics.path().rooted_states(), is_small)) {
      return nullptr;
    }
    slope_.resize(model_.shape().width());
    dynamics.slope(integrator.time(), x, integrator.rate(), slope_.data());
    const Indices& states = dynamics.path().rooted_states();
    const std::uint32_t* const found =
        std::ranges::find_if(states, [&](std::uint32_t i) { return is_small(i) && outward(x[i], slope_[i]) < 0; });
    return found == states.end() ? nullptr : found;
  }

  [[nodiscard]] bool lacks_care() const { return solution_.settings().adaptive && !is_active(); }
  [[nodiscard]] double direction() const { return span_.before(0, 1) ? 1 : -1; }

  [[nodiscard]] double instant(double t) const { return instant_at(span_, t); }

  // Positive if the slope takes a state of this sign away from zero.
  [[nodiscard]] double outward(Scalar x, Scalar slope) const { return direction() * (x > 0 ? slope : -slope); }

  // Returns whether there are any. A state is not spent if the flow would lift it from zero again.
  bool zero_spent_states(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate,
                         Scalar* after) {
    const std::size_t n = model_.states();
    const double negligible = model_.dynamics().care().negligible();
    slope_.resize(model_.shape().width());
    dynamics.slope(t, x, rate, slope_.data());
    for (std::size_t i = 0; i < n; ++i) {
      after[i] = std::abs(x[i]) <= std::max(negligible, -outward(x[i], slope_[i]) * instant(t)) ? 0 : x[i];
    }
    for (bool has_changed = !model_.is_implicit(); has_changed && !std::equal(x, x + n, after);) {
      dynamics.slope(t, after, rate, slope_.data());
      has_changed = false;
      for (std::size_t i = 0; i < n; ++i) {
        if (after[i] != x[i] && outward(x[i], slope_[i]) > 0) {
          after[i] = x[i];
          has_changed = true;
        }
      }
    }
    return !std::equal(x, x + n, after);
  }

  bool is_at_new_edge(const Dynamics<Scalar>& dynamics, double t, const Scalar* x) {
    const List<Switch>& switches = dynamics.path().switches();
    arguments_.resize(switches.size());
    regions_.resize(switches.size());
    if (!switches.empty()) {
      dynamics.path().kernel(Derived::switches)(dynamics.at(t, x), {arguments_.data(), regions_.data()});
    }
    for (std::size_t k = 0; k < switches.size(); ++k) {
      if (switches[k].kind == SwitchKind::edge && switches[k].depends_on(set_of(Slot::state)) &&
          regions_[k] < dynamics.mode().regions[k]) {
        return true;
      }
    }
    return false;
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const Span& span_;
  std::size_t effort_ = 0;  // these two are of the latest look
  double looked_at_ = 0;
  Buffer<Scalar> slope_;
  Buffer<Scalar> arguments_;
  Buffer<Scalar> regions_;
};

}  // namespace costate::detail
