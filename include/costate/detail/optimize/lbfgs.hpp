// Limited-memory BFGS with bounds. The direction is -H g on the variables that are free to move, with H built from the
// last pairs (s, y) of steps and changes of gradient by the two-loop recursion (Nocedal and Wright, Numerical
// Optimization, algorithm 7.4). The step is projected onto the bounds and meets the weak Wolfe conditions.
//
// A trial point at which the ODE blows up is normal in a fit, and the line search has to back away from it. That is why
// the library has an L-BFGS of its own: the bounded solver of LBFGS++ 0.1.0 never tests for a value that is not finite,
// and an infinite one can end its whole search with an exception.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/base/vectors.hpp"
#include "costate/detail/optimize/descent.hpp"

namespace costate::detail {

template <Precision Working>
class Lbfgs {
  using VectorX = Eigen::VectorX<Working>;

 public:
  // `noise` is the relative error of the objective.
  Lbfgs(Evaluate<Working> objective, Iterate<Working> start, Bounds<Working> bounds, double noise)
      : objective_(std::move(objective)), bounds_(std::move(bounds)), now_(std::move(start)), noise_(noise) {
    restart();
  }

  [[nodiscard]] const Iterate<Working>& best() const { return now_; }

  // Returns all that a search which starts at best() needs in order to go on as this one would.
  [[nodiscard]] std::vector<double> save() const {
    std::vector<double> numbers{static_cast<double>(idle_steps_), value_at_restart_};
    numbers.insert(numbers.end(), scale_.begin(), scale_.end());
    for (const Pair& pair : pairs_) {
      numbers.insert(numbers.end(), pair.s.begin(), pair.s.end());
      numbers.insert(numbers.end(), pair.y.begin(), pair.y.end());
    }
    return numbers;
  }

  // Returns false if save() cannot have given these numbers.
  bool restore(const std::vector<double>& numbers) {
    const Eigen::Index m = now_.p.size();
    if (std::ssize(numbers) < 2 + m || (std::ssize(numbers) - 2 - m) % (2 * m) != 0) {
      return false;
    }
    idle_steps_ = static_cast<int>(std::fmin(std::abs(numbers[0]), most_idle_steps));
    value_at_restart_ = numbers[1];
    scale_ = VectorX::Map(numbers.data() + 2, m);
    for (const double* next = numbers.data() + 2 + m; next != numbers.data() + numbers.size(); next += 2 * m) {
      pairs_.push_back({VectorX::Map(next, m), VectorX::Map(next + m, m)});
    }
    return true;
  }

  // The pairs can model the curvature so poorly that the search stalls. It then forgets them and starts afresh, and
  // ends only if that gains nothing either.
  StepOutcome step() {
    const VectorX free = bounds_.free_variables(now_.p, now_.gradient);
    const VectorX direction = -inverse_hessian_times(now_.gradient.cwiseProduct(free), free);
    std::optional<Iterate<Working>> next = search(direction);
    idle_steps_ = next && now_.value - next->value > noise_ * now_.size() ? 0 : idle_steps_ + 1;
    if (next) {
      pairs_.push_back({next->p - now_.p, next->gradient - now_.gradient});
      now_ = std::move(*next);
      scale_ = scale_.cwiseMax(now_.p.cwiseAbs());
    }
    if (pairs_.size() > memory) {
      pairs_.pop_front();
    }
    if (next && idle_steps_ < most_idle_steps) {
      return StepOutcome::moved;
    }
    if (value_at_restart_ - now_.value > least_real_gain(now_.size(), noise_)) {
      restart();
      return StepOutcome::moved;
    }
    return blocked_ ? StepOutcome::stuck : StepOutcome::converged;
  }

 private:
  // The number of pairs that are kept. A gradient costs a solve, beside which a long memory costs nothing.
  static constexpr std::size_t memory = 20;
  // The search has stalled after this many steps in a row that gain no more than the noise.
  static constexpr int most_idle_steps = 3;
  // Without any pair the curvature is unknown, and the step is this share of the scales of the variables.
  static constexpr double first_step = 0.1;
  // The two constants of the Wolfe conditions, with their usual values for a quasi-Newton method.
  static constexpr double sufficient_decrease = 1e-4;
  static constexpr double curvature_condition = 0.9;
  // A length that is too short grows by this factor, until one is too long. From then on each trial cuts the interval
  // between the two at this share, nearer to the end that is known to be safe.
  static constexpr double extension = 4;
  static constexpr double cut = 0.3;
  // A line search gives up after this many trials, or once the gain that the slope predicts is below this share of the
  // noise, since no comparison of values could confirm it.
  static constexpr int most_trials = 40;
  static constexpr double least_predicted_gain = 1e-3;

  struct Pair {
    VectorX s;
    VectorX y;
  };

  // A variable near zero takes its scale from the distance over which it would double F, up to 1.
  void restart() {
    pairs_.clear();
    idle_steps_ = 0;
    value_at_restart_ = now_.value;
    scale_ = now_.p.binaryExpr(now_.gradient, [&](double p, double slope) {
      return std::max(std::abs(p), now_.size() == 0 ? 1 : std::min(std::abs(now_.size() / slope), 1.0));
    });
  }

  [[nodiscard]] VectorX inverse_hessian_times(VectorX q, const VectorX& free) const {
    std::vector<std::pair<Pair, double>> used;
    for (auto pair = pairs_.rbegin(); pair != pairs_.rend(); ++pair) {
      Pair part{pair->s.cwiseProduct(free), pair->y.cwiseProduct(free)};
      if (part.s.dot(part.y) > 0) {
        const double alpha = part.s.dot(q) / part.s.dot(part.y);
        q -= alpha * part.y;
        used.emplace_back(std::move(part), alpha);
      }
    }
    if (used.empty()) {
      const double length = q.cwiseProduct(scale_).stableNorm();
      q *= length > 0 ? first_step / length : 0;
    } else {
      const Pair& newest = used.front().first;
      q *= newest.s.dot(newest.y) / newest.y.cwiseProduct(scale_).squaredNorm();
    }
    q.array() *= scale_.array().square();
    for (auto entry = used.rbegin(); entry != used.rend(); ++entry) {
      const auto& [pair, alpha] = *entry;
      q += (alpha - pair.y.dot(q) / pair.s.dot(pair.y)) * pair.s;
    }
    return q;
  }

  // The line search. A length at which the objective fails counts as too long.
  std::optional<Iterate<Working>> search(const VectorX& direction) {
    std::optional<Iterate<Working>> found;
    double short_length = 0;
    double long_length = infinity;
    double length = 1;
    blocked_ = false;
    for (int trial = 0; trial < most_trials; ++trial) {
      const VectorX p = bounds_.project(now_.p + length * direction);
      if (p == (found ? found->p : now_.p) ||
          (!found && -now_.gradient.dot(direction) * length <= least_predicted_gain * noise_ * now_.size())) {
        break;
      }
      std::optional<Iterate<Working>> next = objective_(p);
      const double expected = now_.gradient.dot(p - now_.p);
      blocked_ = !next;
      if (next && expected < 0 && next->value <= now_.value + sufficient_decrease * expected) {
        short_length = length;
        found = std::move(next);
        if (found->gradient.dot(p - now_.p) >= curvature_condition * expected) {
          break;
        }
      } else {
        long_length = length;
      }
      length = std::isinf(long_length) ? extension * length : short_length + cut * (long_length - short_length);
    }
    return found;
  }

  Evaluate<Working> objective_;
  Bounds<Working> bounds_;
  Iterate<Working> now_;
  double noise_;
  VectorX scale_;  // the typical size of each variable
  double value_at_restart_ = 0;
  std::deque<Pair> pairs_;
  int idle_steps_ = 0;
  bool blocked_ = false;  // even the shortest step of the last search made the objective fail
};

}  // namespace costate::detail
