// The probe of a forward pass: the tangent of x for one generic change of p. Steps that suit x need not suit its
// derivatives, as at an equilibrium. Steps that also meet the tolerance for the probe do.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <span>
#include <utility>

#include "costate/detail/collocation/stage_solver.hpp"
#include "costate/detail/collocation/step_error.hpp"
#include "costate/detail/integrate/error_norm.hpp"

namespace costate::detail {

// The probe is resolved down to this share of its state. See sensitivity/trust/conditioning.hpp for a result below.
inline constexpr double probe_share = 1e-4;
// And to this share of the slack of that state, which gives both about the same absolute tolerance.
inline constexpr double probe_share_of_slack = 0.02;

// What the probe needs to know of the step of x.
struct ProbedStep {
  Iteration iteration;
  Reading reading;
  bool damps;
  double rtol;
  const double* floors;  // the size of each entry below which it is not resolved
  double floor_of_cost;
};

class Probe {
 public:
  Probe(StepPoint& point, std::size_t states, bool has_cost)
      : point_(point),
        solver_(point, true),
        n_(states),
        has_cost_(has_cost),
        value_(padded(states)),
        legendre_(padded(states) * node_count),
        last_legendre_(legendre_.size()),
        errors_(padded(states)),
        damped_(padded(states)) {}

  // Starts a pass at zero. Each parameter changes by about its own size, or by about 1 if it is zero.
  template <Precision Scalar>
  void begin_pass(const Buffer<Scalar>& p) {
    for (std::size_t k = generic_.size(); k < p.size() + n_; ++k) {
      generic_.push_back(generic_weight(k));
    }
    direction_.resize(p.size());
    for (std::size_t k = 0; k < p.size(); ++k) {
      direction_[k] = generic_[k] * (p[k] == 0 ? 1 : p[k]);
    }
    solver_.set(Slot::parameter_tangent, direction_.data());
    std::fill(value_.begin(), value_.end(), 0);
    memory_ = {};
  }

  // After begin_pass(). It lifts parameters with a faint effect to where the steps must resolve them.
  void emphasize(std::span<const double> factors) {
    std::transform(factors.begin(), factors.end(), direction_.begin(), direction_.begin(), std::multiplies<>());
  }

  Buffer<double>& value() { return value_; }
  [[nodiscard]] const Buffer<double>& direction() const { return direction_; }

  // Adds a generic change of every state, which covers whatever tangent it may have. One that is zero takes the size of
  // the largest.
  template <Precision Scalar>
  void disturb(const Scalar* x) {
    const double largest = largest_magnitude(x, n_);
    const double without_size = largest > 0 ? largest : 1;
    for (std::size_t i = 0; i < n_; ++i) {
      value_[i] += generic_[direction_.size() + i] * (x[i] != 0 ? x[i] : without_size);
    }
  }

  // At the start of an arc. The kernels wait for the first step, which may never come.
  void enter() { has_entered_ = false; }
  void restart() { memory_.last_h = 0; }
  void save_or_restore(Snapshot& snapshot) { snapshot(memory_, value_, last_legendre_); }

  // Follows the step that x has found. Returns the root mean square of its error against its tolerance, or NaN if the
  // iteration has failed.
  double step(const ProbedStep& step) {
    if (!std::exchange(has_entered_, true)) {
      solver_.enter(point_.path().tangents(1, direction_.size()));
    }
    solver_.begin_step();
    const double least = floor_from_zero * largest_magnitude(value_.data(), n_) + underflow<double>;
    for (std::size_t i = 0; i < n_; ++i) {
      solver_.start()[i] = value_[i];
      solver_.sizes()[i] = std::abs(value_[i]) + step.floors[i] + least;
    }
    solver_.continue_from(last_legendre_.data(), memory_.last_h, step.iteration);
    const double tolerance = looser * step.rtol;
    const bool keeps_errors = step.iteration == Iteration::newton && !step.damps;
    if (!solver_.solve(step.iteration, keeps_errors ? undamped_goal * tolerance : tolerance)) {
      return not_a_number;
    }
    solver_.write_legendre(legendre_.data());
    worst_ = {};
    const double error = std::max(error_of_states(step), has_cost_ ? error_of_cost(step) : 0) / tolerance;
    worst_.error /= tolerance;
    return error;
  }

  void carry_on() {
    for (std::size_t i = 0; i < n_; ++i) {
      value_[i] += legendre_[i * node_count];
    }
    memory_.cost += has_cost_ ? extent(solver_.integrands()) : 0;
    memory_.last_h = point_.h();
    legendre_.swap(last_legendre_);
  }

  // Whether the entry with the largest error in the latest step is rough, and has more than this share of its
  // tolerance.
  [[nodiscard]] bool is_rough(double share) const { return worst_.error > share && detail::is_rough(worst_.legendre); }

  StageSolver& solver() { return solver_; }

 private:
  // The errors of a tangent are not amplified as those of x are, so it has this multiple of the tolerance.
  static constexpr double looser = 50;
  // It is resolved down to this share of its largest entry, as a state that starts at zero is.
  static constexpr double floor_from_zero = 1e-30;

  // What Newton's method leaves in a stiff or algebraic variable shows in the next estimate, unless that is damped. The
  // iteration then aims for this share of the tolerance.
  static constexpr double undamped_goal = 0.01;
  // Each damping costs a solve, and only a jump starts a transient that needs many.
  static constexpr int dampings_after_jump = 4;

  struct Memory {
    double last_h = 0;  // zero after a jump
    double cost = 0;    // the integral of the magnitude of the running cost's tangent
  };

  struct Entry {
    double error = 0;
    const double* legendre = nullptr;
  };

  double error_of_states(const ProbedStep& step) {
    if (step.damps) {
      // Where nothing is read, what a step leaves of a stiff mode dies out unseen, unless the next mode is not stiff.
      // For x that would not do, since a transient that is stepped over can drive other states nonlinearly.
      const bool dies_out = step.reading == Reading::nowhere && !point_.newton().depends_on_mode();
      const int times = memory_.last_h == 0 ? dampings_after_jump : 2;
      point_.damp(legendre_.data(), dies_out ? times : 1, damped_.data());
    }
    // The looser tolerance leaves no room for a credit at observations.
    const Reading reading = step.reading == Reading::at_observations ? Reading::everywhere : step.reading;
    estimate_errors(legendre_.data(), n_, reading, step.damps ? damped_.data() : nullptr, errors_.data());
    double top = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      top = std::max(top, std::abs(legendre_[i * node_count]));
    }
    double sum = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      const double ratio =
          errors_[i] / (solver_.sizes()[i] + std::abs(legendre_[i * node_count]) + floor_from_zero * top);
      sum += ratio * ratio;
      worst_ = ratio > worst_.error ? Entry{ratio, &legendre_[i * node_count]} : worst_;
    }
    return std::sqrt(sum / static_cast<double>(n_));
  }

  double error_of_cost(const ProbedStep& step) {
    double* const cost = solver_.integrands();
    mix_all(schemes().forward.slopes.to_legendre.data(), point_.h(), cost, 1, cost);
    estimate_errors(cost, 1, std::min(step.reading, Reading::at_end), nullptr, errors_.data());
    const double ratio = errors_[0] / (memory_.cost + extent(cost) + step.floor_of_cost + underflow<double>);
    worst_ = ratio > worst_.error ? Entry{ratio, cost} : worst_;
    return ratio;
  }

  StepPoint& point_;
  StageSolver solver_;
  std::size_t n_;
  bool has_cost_;
  Buffer<double> generic_;  // a weight for each parameter, and then for each state
  Buffer<double> direction_;
  bool has_entered_ = false;

  Memory memory_;
  Entry worst_;
  Buffer<double> value_;
  Buffer<double> legendre_;
  Buffer<double> last_legendre_;
  Buffer<double> errors_;
  Buffer<double> damped_;
};

}  // namespace costate::detail
