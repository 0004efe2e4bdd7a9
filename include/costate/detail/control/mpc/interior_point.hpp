// The iterations of a primal-dual interior-point method for a StageProgram, with exact second derivatives.
//
// A first solve aims at mu = 0. How far it gets sets mu for a second solve with the same factors (Nocedal, Wachter and
// Waltz, SIAM J. Optim. 19, 2009). Where the problem is not convex, or the last step was far too long, a multiple of
// the identity is added to the Hessian. All lengths, and mu, are in units of the Sizes.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/control/mpc/line_search.hpp"

namespace costate::detail::mpc {

class InteriorPoint {
 public:
  // What an iteration has found.
  struct Progress {
    enum class Kind { moved, not_finite, stalled };

    Kind kind = Kind::moved;
    double length = infinity;  // It estimates the distance to the solution before the step.
    bool is_full = false;      // The step went most of the way, and no constraint let go of the plan.
    bool is_convex = false;    // The Hessian needed no addition beyond rounding.
    double mu = infinity;      // before the step
  };

  InteriorPoint(StageProgram& program, Sizes& sizes, const ResolutionChoice& resolution, Iterate& iterate)
      : program_(program),
        sizes_(sizes),
        resolution_(resolution),
        iterate_(iterate),
        riccati_(program),
        barrier_(program, sizes),
        line_search_(program, sizes, resolution, barrier_),
        values_(program.blank_values()),
        saved_z_(iterate.z),
        step_(riccati_.blank_step()),
        diagonal_(program.variables()) {}

  [[nodiscard]] Barrier& barrier() { return barrier_; }
  [[nodiscard]] const ProgramValues& values() const { return values_; }
  [[nodiscard]] double mu() const { return barrier_.complementarity() / sizes_.stage_cost(); }

  // Evaluates the program and its derivatives at the iterate, and measures the sizes. Returns whether all is finite.
  bool linearize(bool begins_search) {
    if (!program_.evaluate(iterate_.z, iterate_.times, resolution_.chosen(), sizes_.variables().data(), values_)) {
      return false;
    }
    differentiate();
    return measure(begins_search);
  }

  // Begins on the central path, and returns whether all is finite there. The sizes must have been measured near the
  // iterate. A `kick` of 1 or more first pushes the controls, each time in another direction.
  bool start(double mu, double price, bool begins_search, int kick = 0) {
    saved_z_ = iterate_.z;
    push_controls(kick);
    barrier_.move_inside(iterate_.z, mu * sizes_.stage_cost());
    if (!linearize(begins_search)) {
      iterate_.z = saved_z_;
      barrier_.move_inside(iterate_.z, least_mu * sizes_.stage_cost());
      if (!linearize(begins_search)) {
        return false;
      }
    }
    barrier_.start(values_.constraints, mu * sizes_.stage_cost(), price);
    line_search_.restart();
    history_ = {};
    return true;
  }

  // Likewise, but it goes on with a search that was cut short.
  bool resume(double mu, double price) {
    const History before = history_;
    const bool is_finite = start(mu, price, true);
    history_ = {.addition = before.addition, .damping = before.damping, .was_whole = before.was_whole};
    return is_finite;
  }

  void raise_prices(double factor) {
    barrier_.raise_prices(factor);
    std::for_each(iterate_.costates.data(), iterate_.costates.row(program_.states()), [=](double& w) { w *= factor; });
    line_search_.restart();
    history_ = {};
  }

  Progress iterate() {
    if (!is_differentiated_) {
      differentiate();
    }
    if (drift_ > most_drift && !measure(false)) {
      return {Progress::Kind::not_finite};
    }
    const StageArray& weights = barrier_.weigh(values_.constraints);
    for (double added = history_.damping; added <= most_addition; added = next_addition(added)) {
      if (factor(weights, added)) {
        history_.addition = added;
        if (const std::optional<Progress> progress = advance()) {
          return *progress;
        }
        added = std::max(added, first_addition);
      }
    }
    return {program_.has_finite_derivatives() ? Progress::Kind::stalled : Progress::Kind::not_finite};
  }

 private:
  // The sizes are measured again when the plan has moved by this share of them.
  static constexpr double most_drift = 0.3;
  // What is added to the Hessian. The least fills directions in which nothing changes. The second covers the rounding
  // that the stiffest constraints cause; see Barrier::least_softness. Only the others mean that it is not convex.
  static constexpr double least_addition = 1e-9;
  static constexpr double rounding_addition = 1e-5;
  static constexpr double first_addition = 1e-3;
  static constexpr double most_addition = 1e14;
  // After a step that had to be halved twice, the addition grows by this factor, and after a whole one it falls by it.
  // It is dropped below the least damping, and for steps that are short anyway.
  static constexpr double damping_factor = 4;
  static constexpr double least_damping = 1e-4;
  static constexpr double undamped_length = 0.03;
  // Below this mu the slacks of active constraints would be lost in rounding.
  static constexpr double least_mu = 1e-13;
  // While the steps are long, the active constraints are not known yet, and a small mu would jam the plan against them.
  // So mu has a floor of this times the square of the length. The floor has a ceiling, which sinks in each iteration
  // and after each whole step, so that it cannot keep a search from ending.
  static constexpr double mu_per_length = 3e-4;
  static constexpr double first_ceiling = 1e-3;
  static constexpr double ceiling_decay = 0.95;
  static constexpr double fall_after_whole_step = 0.2;
  // Mehrotra's correction holds only as far as the first solve could go. It counts in full from this share on.
  static constexpr double full_correction_share = 1.0 / 3;
  // A step leaves this share of a slack, or its own length if that is less, but stays clear of rounding.
  static constexpr double most_margin = 1e-2;
  static constexpr double least_margin = 1e-6;
  // A kick moves the controls by this share of their sizes.
  static constexpr double kick_share = 0.03;

  // What an iteration leaves for the next.
  struct History {
    double addition = 0;
    double damping = 0;  // the least that the next one adds
    double ceiling = first_ceiling;
    bool was_whole = false;
  };

  [[nodiscard]] std::size_t intervals() const { return program_.horizon().intervals; }

  void push_controls(int kick) {
    for (std::size_t j = program_.states(); j < program_.variables() && kick > 0; ++j) {
      for (std::size_t k = 0; k < intervals(); ++k) {
        const double distance = kick_share * sizes_.variables()[j] * generic_weight(j + k * program_.controls());
        iterate_.z.row(j)[k] += k < intervals() / static_cast<std::size_t>(kick) ? distance : -distance;
      }
    }
  }

  void differentiate() {
    program_.differentiate(iterate_.point(), resolution_.chosen(), iterate_.costates, barrier_.multipliers());
    is_differentiated_ = true;
  }

  bool measure(bool begins_search) {
    if (!program_.has_finite_derivatives()) {
      return false;
    }
    sizes_.update(iterate_.z, values_, begins_search);
    drift_ = 0;
    return true;
  }

  // After zero comes a third of what the last iteration needed, and then steps of a factor of six.
  [[nodiscard]] double next_addition(double added) const {
    if (added == 0) {
      return history_.addition / 3 > rounding_addition ? history_.addition / 3 : least_addition;
    }
    return added < rounding_addition ? rounding_addition : std::max(first_addition, 6 * added);
  }

  bool factor(const StageArray& weights, double added) {
    for (std::size_t j = 0; j < diagonal_.size(); ++j) {
      diagonal_[j] = added * sizes_.stage_cost() / (sizes_.variables()[j] * sizes_.variables()[j]);
    }
    return riccati_.factor(weights, diagonal_.data());
  }

  struct Direction {
    Barrier::Room room;
    double length;

    [[nodiscard]] double share_of(double way) const {
      return std::min(1.0, way * (1 - std::clamp(length, least_margin, most_margin)));
    }
  };

  Direction solve(double mu, double correction) {
    riccati_.solve(values_.defects, barrier_.aim(mu * sizes_.stage_cost(), correction), step_);
    double length = 0;
    for (std::size_t j = 0; j < program_.variables(); ++j) {
      length = std::max(length, largest_magnitude(step_.z.row(j), intervals() + 1) / sizes_.variables()[j]);
    }
    return {barrier_.follow(step_.constraints), length};
  }

  double search(const Direction& direction, double mu, bool is_last_try) {
    return line_search_.find(iterate_, values_, step_, direction.length, direction.share_of(direction.room.primal),
                             mu * sizes_.stage_cost(), is_last_try && history_.addition <= rounding_addition);
  }

  // With the present factors. Returns nothing if no share of the step will do.
  std::optional<Progress> advance() {
    const Direction first = solve(0, 0);
    if (!std::isfinite(step_.slope)) {
      return Progress{Progress::Kind::not_finite};
    }
    // A large addition shortens the step, and brings the solution no nearer.
    Progress progress{.length = first.length * std::max(1.0, history_.addition),
                      .is_convex = history_.addition <= rounding_addition,
                      .mu = mu()};
    const double target = barrier_.empty() ? 0 : choose_mu(first.room, progress);
    const double correction = std::min(1.0, std::min(first.room.primal, first.room.dual) / full_correction_share);
    Direction direction = barrier_.empty() ? first : solve(target, correction);
    double share = search(direction, target, false);
    if (share == 0 && !barrier_.empty()) {
      direction = solve(target, 0);
      share = search(direction, target, true);
    }
    if (share == 0) {
      return std::nullopt;
    }
    line_search_.take(step_, share, direction.share_of(direction.room.dual), iterate_, values_);
    remember(direction, share);
    const bool is_at_least_mu = target == least_mu && progress.mu < 2 * least_mu && progress.is_convex;
    progress.length = std::max(is_at_least_mu ? 0 : progress.length, direction.length);
    progress.is_full = share > 0.5 && !first.room.releases;
    return progress;
  }

  [[nodiscard]] double choose_mu(const Barrier::Room& room, const Progress& progress) const {
    const double left = barrier_.complementarity(std::min(1.0, room.primal), std::min(1.0, room.dual)) /
                        (progress.mu * sizes_.stage_cost());
    const double floor = std::min({mu_per_length * progress.length * progress.length, history_.ceiling,
                                   history_.was_whole ? fall_after_whole_step * progress.mu : infinity});
    return std::max({least_mu, floor, std::min(left * left * left, 1.0) * progress.mu});
  }

  void remember(const Direction& direction, double share) {
    constexpr double nearly_whole = 0.9;
    const double longest = direction.share_of(direction.room.primal);
    double damping = share == longest ? history_.addition / damping_factor : history_.addition;
    if (share < longest / 2) {
      damping = std::max(damping, least_damping) * damping_factor;
    }
    history_.damping = damping < least_damping || direction.length < undamped_length ? 0 : damping;
    history_.ceiling *= ceiling_decay;
    history_.was_whole = share > nearly_whole;
    drift_ += share * direction.length;
    is_differentiated_ = false;
  }

  StageProgram& program_;
  Sizes& sizes_;
  const ResolutionChoice& resolution_;
  Iterate& iterate_;
  Riccati riccati_;
  Barrier barrier_;
  LineSearch line_search_;
  ProgramValues values_;
  StageArray saved_z_;
  NewtonStep step_;
  Buffer<double> diagonal_;
  History history_;
  bool is_differentiated_ = false;
  double drift_ = 0;  // how far the plan has moved since the sizes were measured
};

}  // namespace costate::detail::mpc
