// Follows a derivative pass along the stored solution, and now and then inspects the model there: for formulas that
// cancel, for the size of the running cost, and for fixed steps that are too long to be stable.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/forward/parts.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"
#include "costate/detail/sensitivity/trust/costate_growth.hpp"
#include "costate/detail/sensitivity/trust/fastest_rate.hpp"

namespace costate::detail {

template <Precision Scalar>
class Inspector {
 public:
  explicit Inspector(Parts<Scalar>& parts)
      : parts_(parts),
        width_(padded(parts.model.states())),
        x_(width_),
        rate_(width_),
        seed_(width_),
        bars_(2 * width_) {}

  // Starts a pass at t. The running cost, times `weight`, is added to `costs`.
  void start(double t, Scalar weight, CostSize<Scalar>& costs) {
    costs_ = &costs;
    weight_ = parts_.flow.shape().integrals > 0 ? weight : 0;
    inspected_at_ = t;
    steps_ = 0;
    step_rate_ = 0;
    if (has_fixed_explicit_steps()) {
      fastest_.start(parts_.model.states(), width_, 1);
    }
  }

  // The step of the solution that holds the time t of `arc`.
  StepOfState<Scalar> step_at(std::size_t arc, double t) {
    const History<Scalar>& history = parts_.history;
    const auto& pieces = history.arcs()[arc];
    const std::size_t first = history.place(pieces.first_piece);
    const std::size_t last = history.place(std::max(pieces.first_piece + 1, pieces.last_piece) - 1);
    place_ = history.window().walk(t, std::clamp(place_, first, last), first, last);
    return step_of(history.window(), place_);
  }

  // After a step of the pass that has ended at the time t of `arc`, whose mode the flow is in. Returns step_at().
  StepOfState<Scalar> follow(std::size_t arc, double t) {
    const StepOfState<Scalar> step = step_at(arc, t);
    const Span& extent = parts_.history.extent(arc);
    const bool begins_arc = steps_ == 0 || arc != arc_;
    if (begins_arc || steps_ % steps_between_inspections == 0 || t == extent.start || t == extent.end) {
      inspect(t, step);
    }
    arc_ = arc;
    ++steps_;
    return step;
  }

  // `excused` is that of the pass.
  [[nodiscard]] Conditioning conclude(const Amplification& amplification, double rtol, double excused) const {
    const bool adaptive = parts_.settings.adaptive;
    return {.amplification = amplification,
            .tolerance = adaptive ? rtol : epsilon<Scalar>,
            .excused = adaptive ? std::max(excused, parts_.excused_error) : 0,
            .of_formulas = parts_.model.doubtful_digits(),
            .step_rate = step_rate_};
  }

 private:
  // A state may pass through a singular point of a formula unharmed. It counts as settled there if it stays for this
  // share of the run. In a float the zone that has lost its digits is far wider.
  static constexpr double settled = std::same_as<Scalar, float> ? 1e-2 : 1e-4;

  [[nodiscard]] bool has_fixed_explicit_steps() const {
    return !parts_.settings.adaptive && parts_.settings.methods.explicit_method;
  }

  [[gnu::noinline]] void inspect(double t, const StepOfState<Scalar>& step) {
    Path<Scalar>& path = *parts_.flow.mode().path;
    if (weight_ == 0 && !has_fixed_explicit_steps() && path.divisors().empty()) {
      return;
    }
    parts_.history.window().evaluate(place_, t, x_.data());
    if (parts_.model.is_implicit()) {
      parts_.history.window().evaluate_rate(place_, t, rate_.data());
    }
    parts_.flow.move_to(t, x_.data(), rate_.data());
    if (weight_ != 0) {
      pull_back(path, seed_.data(), weight_, bars_.data());
      if (all_finite(bars_.data(), width_)) {
        costs_->add(bars_.data(), step, t - parts_.span().start, static_cast<Scalar>(std::abs(t - inspected_at_)));
      }
    }
    inspected_at_ = t;
    if (has_fixed_explicit_steps() && step.inverse_length != 0) {
      const double rate = fastest_.measure([&](const Scalar* v, Scalar* out) { pull_back(path, v, 0, out); });
      step_rate_ = std::max(step_rate_, rate / std::abs(step.inverse_length));
    }
    if (parts_.model.lost_digits(path).possible > 0) {
      const double stay = settled * std::abs(parts_.history.end_time() - parts_.span().start);
      add_scaled(x_.data(), static_cast<Scalar>(-stay * std::abs(step.inverse_length)), step.change, width_);
      parts_.model.check_digits(path, parts_.flow.name());
    }
  }

  // Writes -(rhs_x' seed + weight f_x).
  void pull_back(Path<Scalar>& path, const Scalar* seed, Scalar weight, Scalar* out) {
    parts_.model.frame().bind(Slot::seed, seed);
    parts_.model.frame().bind(Slot::second_seed, &weight);
    parts_.model.run(path.pullback(Derivative::adjoint_state), out, bars_.data() + width_);
  }

  Parts<Scalar>& parts_;
  std::size_t width_;
  CostSize<Scalar>* costs_ = nullptr;
  Scalar weight_ = 0;
  std::size_t place_ = 0;  // in the window
  std::size_t arc_ = 0;
  std::size_t steps_ = 0;
  double inspected_at_ = 0;
  double step_rate_ = 0;
  FastestRate<Scalar> fastest_;
  Buffer<Scalar> x_;
  Buffer<Scalar> rate_;
  Buffer<Scalar> seed_;  // zeros
  Buffer<Scalar> bars_;  // of the state and of its rate
};

// Measures the growth of the costate in a reverse pass.
template <Precision Scalar>
class CostateWatch {
 public:
  explicit CostateWatch(Parts<Scalar>& parts) : parts_(parts), inspector_(parts) {}

  [[nodiscard]] const CostSize<Scalar>& costs() const { return growth_.costs(); }

  void start(Scalar weight) {
    growth_.start(padded(parts_.model.states()), 1);
    inspector_.start(parts_.history.end_time(), weight, growth_.costs());
  }

  // `slopes` is the derivative of a cost with respect to the state at the time t of `arc`.
  void add_cost(std::size_t arc, double t, const Scalar* slopes) {
    growth_.costs().add(slopes, inspector_.step_at(arc, t), t - parts_.span().start);
  }

  void add_step(std::size_t arc, double t, const Scalar* costate) {
    growth_.add_step(costate, inspector_.follow(arc, t), t - parts_.span().start);
  }

  [[nodiscard]] Conditioning conclude(const ResultSize& result, double excused) const {
    return inspector_.conclude(growth_.amplification(parts_.model.excursion(), result, 0), parts_.settings.rtol,
                               excused);
  }

 private:
  Parts<Scalar>& parts_;
  Inspector<Scalar> inspector_;
  CostateGrowth<Scalar> growth_;
};

}  // namespace costate::detail
