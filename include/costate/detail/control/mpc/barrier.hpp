// The constraints of a StageProgram in a primal-dual interior-point method. Each entry becomes
//
//   c + s - e = 0,    s, e >= 0,    with the multiplier y.
//
// The excess e has a price. For a soft constraint that is the user's. For a hard one it is so high that e stays zero if
// it can, and an equality puts the same price on s (the exact penalty of Gould, Orban and Toint, RAL-TR-2003-022). So
// Newton's step always exists, and an infeasible problem ends at the plan that breaks its constraints least. Only the
// bounds of the controls have no excess.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/control/mpc/sizes.hpp"
#include "costate/detail/control/mpc/slacks.hpp"

namespace costate::detail::mpc {

class Barrier {
 public:
  // The longest steps that keep the slacks and their duals from turning negative.
  struct Room {
    double primal;
    double dual;
    bool releases;  // whether a constraint that held the plan is letting go of it
  };

  Barrier(const StageProgram& program, const Sizes& sizes)
      : program_(program),
        sizes_(sizes),
        multipliers_(program.rows().size(), program.horizon()),
        excesses_(multipliers_),
        weights_(multipliers_),
        pulls_(multipliers_) {
    for (std::size_t row = 0; row < program.rows().size(); ++row) {
      for (std::size_t k = 0; k < program.group_of(row).columns; ++k) {
        add_entry(row, k);
      }
    }
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const StageArray& multipliers() const { return multipliers_; }

  void forget() {
    multipliers_.clear();
    excesses_.clear();
  }

  void shift(double distance) {
    for (std::size_t row = 0; row < multipliers_.rows(); ++row) {
      multipliers_.shift(row, program_.group_of(row).columns, distance);
      excesses_.shift(row, program_.group_of(row).columns, distance);
    }
  }

  // Moves the controls to the distance from their bounds that suits mu and their multipliers.
  void move_inside(StageArray& z, double mu) const {
    const Bounds<double>& bounds = program_.control_bounds();
    for (const Entry& entry : entries_) {
      if (const ConstraintRow& row = program_.rows()[entry.row]; entry.kind == Kind::control_bound) {
        const double lower = bounds.lower.data()[row.control];
        const double upper = bounds.upper.data()[row.control];
        double& u = z.row(program_.states() + row.control)[entry.column];
        const double distance = row.is_upper ? upper - u : u - lower;
        const double wanted = centred(entry, distance, multipliers_.data()[entry.place], mu);
        const double least = least_distance * std::abs(row.is_upper ? upper : lower);
        if (const double inside = std::min(std::max(wanted, least), (upper - lower) / 2);
            distance <= (upper - lower) / 2) {
          u = row.is_upper ? upper - inside : lower + inside;
        }
      }
    }
  }

  // Puts all slacks on the central path for mu, near the values of the constraints and the last multipliers. The price
  // of a hard constraint is given in units of the sizes.
  void start(const StageArray& constraints, double mu, double price) {
    for (Entry& entry : entries_) {
      const double c = constraints.data()[entry.place];
      double& y = multipliers_.data()[entry.place];
      Slack& s = entry.slacks[0];
      Slack& e = entry.slacks[1];
      if (entry.kind == Kind::soft) {
        const double last = excesses_.data()[entry.place];
        const double guess = y > 0 ? last : std::max(c, 0.0);
        e.value =
            e.has_barrier ? centred(entry, guess, std::max(0.0, e.linear + 2 * e.quadratic * guess - y), mu) : guess;
      } else {
        e.linear = price * sizes_.cost() / sizes_.rows()[entry.row];
        e.value = 0;
      }
      if (entry.kind == Kind::equality) {
        s.linear = e.linear;
        y = std::clamp(y, -e.linear / 2, e.linear / 2);
        s.value = mu / (s.linear + y);
      } else {
        s.value = entry.kind == Kind::control_bound ? -c : centred(entry, e.value - c, y, mu);
        s.value = entry.kind == Kind::inequality ? std::max(s.value, 2 * mu / e.linear) : s.value;
        y = mu / s.value;
      }
      if (entry.kind == Kind::inequality || entry.kind == Kind::equality) {
        e.value = mu / (e.linear - y);
      }
      s.dual = mu / s.value;
      e.dual = e.has_barrier ? mu / e.value : 0;
    }
  }

  // Raises the prices of the hard constraints, and all duals with them, as if the cost had shrunk.
  void raise_prices(double factor) {
    for (Entry& entry : entries_) {
      multipliers_.data()[entry.place] *= factor;
      for (Slack& slack : entry.used()) {
        slack.linear *= entry.is_hard() ? factor : 1;
        slack.dual *= factor;
      }
    }
  }

  // The lowest price of a hard constraint, in units of the present sizes.
  [[nodiscard]] double price() const {
    double lowest = infinity;
    for (const Entry& entry : entries_) {
      lowest = entry.is_hard() ? std::min(lowest, entry.slacks[1].linear * sizes_.rows()[entry.row]) : lowest;
    }
    return lowest / sizes_.cost();
  }

  // The mean of v d after these shares of the step.
  [[nodiscard]] double complementarity(double primal = 0, double dual = 0) const {
    double sum = 0;
    for (const Entry& entry : entries_) {
      for (const Slack& slack : entry.used()) {
        sum += (slack.value + primal * slack.step) * (slack.dual + dual * slack.dual_step);
      }
    }
    return sum / static_cast<double>(std::max<std::size_t>(barriers_, 1));
  }

  const StageArray& weigh(const StageArray& constraints) {
    const double softness = least_softness / sizes_.cost();
    for (Entry& entry : entries_) {
      const double size = sizes_.rows()[entry.row];
      weights_.data()[entry.place] = entry.weigh(constraints.data()[entry.place], softness * size * size);
    }
    return weights_;
  }

  // Returns the pulls.
  const StageArray& aim(double mu, double correction) {
    for (Entry& entry : entries_) {
      const double y = multipliers_.data()[entry.place];
      entry.aim(y, mu, correction);
      pulls_.data()[entry.place] = y + weights_.data()[entry.place] * entry.offset;
    }
    return pulls_;
  }

  // Completes the step, given C dz.
  Room follow(const StageArray& changes) {
    double primal = 0;
    double dual = 0;
    double growth = 0;
    for (Entry& entry : entries_) {
      entry.follow(weights_.data()[entry.place] * (changes.data()[entry.place] + entry.offset));
      for (const Slack& slack : entry.used()) {
        const double share = slack.step * slack.reciprocal;
        primal = std::max(primal, -share);
        dual = -slack.dual_step > dual * slack.dual ? -slack.dual_step / slack.dual : dual;
        growth = std::max(growth, slack.linear == 0 || entry.kind == Kind::soft ? share : 0);
      }
    }
    return {1 / primal, 1 / dual, growth > 1};
  }

  // The terms of the merit function at the present point.
  struct Terms {
    double slope = 0;     // of the prices and the barrier along the step
    double residual = 0;  // the sum of the magnitudes, in units of the sizes
    double weighted = 0;  // the sum of the residuals times the new multipliers
  };

  [[nodiscard]] Terms terms(double mu) const {
    Terms sums;
    for (const Entry& entry : entries_) {
      sums.residual += std::abs(entry.residual) / sizes_.rows()[entry.row];
      sums.weighted += entry.residual * (multipliers_.data()[entry.place] + entry.step);
      for (const Slack& slack : entry.used()) {
        sums.slope += slack.step * (slack.slope() - mu * slack.reciprocal);
      }
    }
    return sums;
  }

  // Tries a share of the step, at which the constraints have these values. Returns the change of the prices and the
  // barrier, plus `penalty` times the new residuals. Where that is lower for it, s takes up the curvature of c.
  double try_step(double share, const StageArray& constraints, double mu, double penalty) {
    constexpr double largest_product = 1e100;  // one logarithm serves many factors, as long as they do not overflow
    double change = 0;
    double product = 1;
    for (Entry& entry : entries_) {
      const double weight = penalty / sizes_.rows()[entry.row];
      double residual = constraints.data()[entry.place];
      for (Slack& slack : entry.used()) {
        slack.trial = slack.value + share * slack.step;
        residual += slack.sign * slack.trial;
      }
      if (double& s = entry.slacks[0].trial; entry.kind == Kind::inequality || entry.kind == Kind::soft) {
        if (residual < 0 || (residual < s / 2 && (s - residual) * weight > mu)) {
          s -= std::exchange(residual, 0);
        }
      }
      change += weight * std::abs(residual);
      for (const Slack& slack : entry.used()) {
        change += (slack.trial - slack.value) * (slack.linear + slack.quadratic * (slack.trial + slack.value));
        product *= slack.has_barrier ? slack.trial * slack.reciprocal : 1;
      }
      if (product > largest_product || product < 1 / largest_product) {
        change -= mu * std::log(std::exchange(product, 1));
      }
    }
    return change - mu * std::log(product);
  }

  // Takes the step that was tried last, and this share of the step of the duals.
  void accept(double dual) {
    for (Entry& entry : entries_) {
      multipliers_.data()[entry.place] += dual * entry.step;
      for (Slack& slack : entry.used()) {
        slack.value = slack.trial;
        slack.dual += dual * slack.dual_step;
      }
      excesses_.data()[entry.place] = entry.slacks[1].value;
    }
  }

  // What the soft constraints add to the cost.
  [[nodiscard]] double penalties(const StageArray& constraints) const {
    double sum = 0;
    for (const Entry& entry : entries_) {
      const double e = entry.kind == Kind::soft ? std::max(constraints.data()[entry.place], 0.0) : 0;
      sum += e * (entry.slacks[1].linear + entry.slacks[1].quadratic * e);
    }
    return sum;
  }

 private:
  using Kind = ConstraintRow::Kind;
  using Entry = ConstraintEntry;

  // No entry is stiffer than this, in units of the sizes, so the recursion keeps six digits of the other curvatures.
  // It only damps the change of y, and does not move the solution.
  static constexpr double least_softness = 1e-10;
  // A control stays this far from its bound, relative to the bound, so that the distance survives rounding.
  static constexpr double least_distance = 1e-13;

  void add_entry(std::size_t row, std::size_t k) {
    const Horizon& horizon = program_.horizon();
    const ConstraintRow& given = program_.rows()[row];
    Entry& entry = entries_.push_back({given.kind, row, k, row * horizon.stride + k});
    // The penalty of a soft constraint on the state is integrated by the trapezoidal rule.
    const double length = program_.group_of(row).first_node + k == horizon.intervals ? horizon.h / 2 : horizon.h;
    entry.slacks[1] = {-1, given.kind != Kind::soft || given.linear > 0, length * given.linear,
                       length * given.quadratic};
    barriers_ += given.kind == Kind::control_bound || !entry.slacks[1].has_barrier ? 1 : 2;
  }

  // The slack v with  v d = mu  for which  v - d  is that of the given pair, all in units of the sizes. A constraint
  // that is clearly active or clearly inactive hardly moves.
  [[nodiscard]] double centred(const Entry& entry, double value, double dual, double mu) const {
    const double scale = sizes_.rows()[entry.row] * sizes_.rows()[entry.row] / sizes_.stage_cost();
    const double half = (value - scale * dual) / 2;
    const double root = std::sqrt(half * half + scale * mu);
    return half > 0 ? half + root : scale * mu / (root - half);
  }

  const StageProgram& program_;
  const Sizes& sizes_;
  List<Entry> entries_;
  std::size_t barriers_ = 0;
  StageArray multipliers_;
  StageArray excesses_;
  StageArray weights_;
  StageArray pulls_;
};

}  // namespace costate::detail::mpc
