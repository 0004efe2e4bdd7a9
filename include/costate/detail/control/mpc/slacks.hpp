// One entry  c + s - e = 0  of the constraints, with its multiplier y, as the Barrier holds it.
//
// A slack v with the sign +1 for s or -1 for e, the cost  a v + b v^2  and the dual d  satisfies
//
//   a + 2 b v + sign y = d,    v d = target.
//
// Newton's method gives  dv = free - sign give dy,  with  give = 1 / (2 b + d / v).  What remains of the entry is
// y + dy = pull + weight C dz,  which is all that the Riccati recursion sees.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "costate/detail/control/mpc/stage_model.hpp"

namespace costate::detail::mpc {

struct Slack {
  double sign;
  bool has_barrier = true;  // An excess with a purely quadratic price needs none, since it never pays to be negative.
  double linear = 0;
  double quadratic = 0;
  double value = 0;
  double dual = 0;
  double reciprocal = 0;  // of the value
  double give = 0;
  double aim = 0;  // the target over the value
  double free = 0;
  double step = 0;
  double dual_step = 0;
  double trial = 0;

  [[nodiscard]] double slope() const { return linear + 2 * quadratic * value; }
};

struct ConstraintEntry {
  using Kind = ConstraintRow::Kind;

  Kind kind;
  std::size_t row;
  std::size_t column;
  std::size_t place;  // in a StageArray
  std::array<Slack, 2> slacks{{{1}, {-1}}};
  double residual = 0;  // c + s - e
  double offset = 0;    // the same after the free steps of the slacks
  double step = 0;      // dy

  [[nodiscard]] bool is_hard() const { return kind == Kind::inequality || kind == Kind::equality; }
  [[nodiscard]] std::span<Slack> used() { return {slacks.data(), kind == Kind::control_bound ? 1U : 2U}; }
  [[nodiscard]] std::span<const Slack> used() const { return {slacks.data(), kind == Kind::control_bound ? 1U : 2U}; }

  // Returns the weight at the value c. The bound of a control takes no `softness`, so that it holds exactly.
  double weigh(double c, double softness) {
    double give = kind == Kind::control_bound ? 0 : softness;
    residual = c;
    for (Slack& slack : used()) {
      slack.reciprocal = slack.has_barrier ? 1 / slack.value : 0;
      slack.give = 1 / (2 * slack.quadratic + slack.dual * slack.reciprocal);
      give += slack.give;
      residual += slack.sign * slack.value;
    }
    return 1 / give;
  }

  // The target is mu, less a share of the product of the last steps (Mehrotra, SIAM J. Optim. 2, 1992).
  void aim(double y, double mu, double correction) {
    offset = residual;
    for (Slack& slack : used()) {
      slack.aim = (correction > 0 ? mu - correction * slack.step * slack.dual_step : mu) * slack.reciprocal;
      slack.free = slack.give * (slack.aim - (slack.slope() + slack.sign * y));
      offset += slack.sign * slack.free;
    }
  }

  void follow(double dy) {
    step = dy;
    for (Slack& slack : used()) {
      slack.step = slack.free - slack.sign * slack.give * dy;
      slack.dual_step = slack.aim - slack.dual * (1 + slack.step * slack.reciprocal);
    }
  }
};

}  // namespace costate::detail::mpc
