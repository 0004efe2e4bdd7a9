// Follows a derivative pass along the stored solution, and now and then inspects the model there: for formulas that
// cancel, for the size of the running cost, and for fixed steps that are too long to be stable.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <limits>

#include "costate/detail/sensitivity/adjoint_equation.hpp"
#include "costate/detail/sensitivity/function_derivatives.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"
#include "costate/detail/sensitivity/trust/costate_growth.hpp"
#include "costate/detail/sensitivity/trust/fastest_rate.hpp"

namespace costate::detail {

template <Precision Scalar>
class Inspector {
 public:
  Inspector(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions)
      : solution_(solution),
        model_(solution.model()),
        settings_(solution.settings()),
        functions_(functions),
        width_(padded(model_.states())),
        x_(width_),
        rate_(width_),
        seed_(width_),
        derivatives_(2 * width_) {}

  // Starts a pass at t. The running cost, times `weight`, is added to `costs`.
  void start(double t, Scalar weight, CostSize<Scalar>& costs) {
    costs_ = &costs;
    weight_ = model_.shape().integrals > 0 ? weight : 0;
    inspected_at_ = t;
    steps_ = 0;
    step_rate_ = 0;
    if (has_fixed_explicit_steps()) {
      fastest_.start(model_.states(), width_, model_.shape().lanes);
    }
  }

  // The step of the solution that holds the time t of `arc`.
  StepOfState<Scalar> step_at(std::size_t arc, double t) {
    const auto& pieces = solution_.arcs()[arc];
    const std::size_t first = solution_.place(pieces.first_piece);
    const std::size_t last = solution_.place(std::max(pieces.first_piece + 1, pieces.last_piece) - 1);
    place_ = solution_.window().walk(t, std::clamp(place_, first, last), first, last);
    return step_of(solution_.window(), place_);
  }

  // After a step of the pass that has ended at the time t of `arc`.
  void follow(std::size_t arc, double t) {
    const Span& extent = solution_.arcs()[arc].extent;
    const bool begins_arc = steps_ == 0 || arc != arc_;
    if (begins_arc || steps_ % steps_between_inspections == 0 || t == extent.start || t == extent.end) {
      inspect(arc, t, step_at(arc, t));
    }
    arc_ = arc;
    ++steps_;
  }

  // `excused` is that of the pass.
  [[nodiscard]] Conditioning conclude(const Amplification& amplification, double rtol, double excused) const {
    const bool adaptive = settings_.adaptive;
    return {.amplification = amplification,
            .tolerance = adaptive ? rtol : epsilon<Scalar>,
            .excused = adaptive ? std::max(excused, solution_.summary().excused_error) : 0,
            .of_formulas = functions_.doubtful_digits(),
            .step_rate = step_rate_};
  }

 private:
  // A state may pass through a singular point of a formula unharmed. It counts as settled there if it stays for this
  // share of the run. In a float the zone that has lost its digits is far wider.
  static constexpr double settled = std::same_as<Scalar, float> ? 1e-2 : 1e-4;

  [[nodiscard]] bool has_fixed_explicit_steps() const {
    return !settings_.adaptive && settings_.methods.explicit_method;
  }

  [[gnu::noinline]] void inspect(std::size_t arc, double t, const StepOfState<Scalar>& step) {
    Path<Scalar>& path = *solution_.arcs()[arc].path;
    if (weight_ == 0 && !has_fixed_explicit_steps() && path.divisors().empty()) {
      return;
    }
    solution_.window().evaluate(place_, t, x_.data());
    if (model_.is_implicit()) {
      solution_.window().evaluate_rate(place_, t, rate_.data());
    }
    const Inputs<Scalar> inputs = solution_.dynamics(arc).at(t, x_.data(), rate_.data());
    if (weight_ != 0) {
      pull_back(path, inputs, seed_.data(), weight_, derivatives_.data());
      if (all_finite(derivatives_.data(), width_)) {
        // A short step in a fast transition does not stand for all the time since the last inspection.
        const double gap = std::abs(t - inspected_at_);
        StepOfState<Scalar> typical = step;
        typical.inverse_length = std::min(std::abs(step.inverse_length), steps_between_inspections / gap);
        costs_->add(derivatives_.data(), typical, t - solution_.span().start, static_cast<Scalar>(gap));
      }
    }
    inspected_at_ = t;
    if (has_fixed_explicit_steps() && step.inverse_length != 0) {
      const double rate = fastest_.measure([&](const Scalar* v, Scalar* out) { pull_back(path, inputs, v, 0, out); });
      step_rate_ = std::max(step_rate_, rate / std::abs(step.inverse_length));
    }
    if (functions_.lost_digits(path, inputs).possible > 0) {
      const double stay = settled * std::abs(solution_.end_time() - solution_.span().start);
      add_scaled(x_.data(), static_cast<Scalar>(-stay * std::abs(step.inverse_length)), step.change, width_);
      functions_.check_digits(path, solution_.dynamics(arc).at(t, x_.data(), rate_.data()), model_.dynamics_name());
    }
  }

  // Writes -(rhs_x' seed + weight f_x).
  void pull_back(Path<Scalar>& path, const Inputs<Scalar>& inputs, const Scalar* seed, Scalar weight, Scalar* out) {
    costate_equation(path)(inputs, {{Slot::seed, seed}, {Slot::second_seed, &weight}},
                           {out, derivatives_.data() + width_});
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const Settings<Scalar>& settings_;
  FunctionDerivatives<Scalar>& functions_;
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
  Buffer<Scalar> seed_;         // zeros
  Buffer<Scalar> derivatives_;  // with respect to the state, and to its rate
};

// `by_end` is dF/dT, if the end moves.
template <Precision Scalar>
ResultSize size_of_result(const ForwardSolution<Scalar>& solution, double value, const Scalar* gradient,
                          double by_end) {
  return {.value = std::abs(value),
          .derivatives = largest_response(solution.parameters().data(), gradient, solution.parameters().size()),
          .moving_end = std::abs(by_end * (solution.end_time() - solution.span().start)),
          .steps = solution.summary().ordinary_steps()};
}

// Measures the growth of the costate in a reverse pass.
template <Precision Scalar>
class CostateWatch {
 public:
  CostateWatch(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions)
      : solution_(solution), inspector_(solution, functions) {}

  [[nodiscard]] const CostSize<Scalar>& costs() const { return growth_.costs(); }

  void start(Scalar weight) {
    growth_.start(padded(solution_.model().states()), solution_.model().shape().lanes);
    slack_effect_ = 0;
    steps_ = 0;
    inspector_.start(solution_.end_time(), weight, growth_.costs());
  }

  // `slopes` is the derivative of a cost with respect to the state at the time t of `arc`. It stands for `count` costs.
  void add_cost(std::size_t arc, double t, const Scalar* slopes, Scalar count = 1) {
    growth_.costs().add(slopes, inspector_.step_at(arc, t), t - solution_.span().start, count);
  }

  void add_step(std::size_t arc, double t, const Scalar* costate) {
    inspector_.follow(arc, t);
    if (solution_.model().shape().lanes == 1 || steps_++ % sampling_in_lanes == 0) {
      growth_.add_step(costate, inspector_.step_at(arc, t), t - solution_.span().start, bound_terms(costate));
    }
  }

  // For a piece of collocation in the window, and the costate at its end; see collocation/slack.hpp.
  void add_slack(std::size_t piece, const Scalar* costate) {
    const Slack& slack = solution_.summary().slack;
    if (slack.is_given() && solution_.window().pieces()[solution_.place(piece)].implicit) {
      slack.for_each(solution_.state(piece + 1), Slack::is_opening(piece),
                     [&](std::size_t i, double size) { slack_effect_ += std::abs(costate[i]) * size; });
    }
  }

  // The factor by which that slack has widened the tolerance, as far as F is concerned.
  [[nodiscard]] double widening() const { return slack_effect_ > 0 ? 1 + slack_effect_ / growth_.effect() : 1; }

  // These terms of  w' xdot  have gone into the gradient, through a time that moves.
  void add_rates(double terms) { growth_.add_rates(terms * solution_.span().length()); }

  [[nodiscard]] Conditioning conclude(const ResultSize& result, double excused, std::size_t lane = 0) const {
    return inspector_.conclude(growth_.amplification(solution_.summary().excursion, result, lane),
                               widening() * solution_.settings().rtol, excused);
  }

 private:
  // Bounds |w|' |p dx/dp| by the probe, if there is one. A fast transient that an input starts at a fixed time looks
  // like the jump of a relaxation oscillation, but only the latter moves with p and makes the probe large.
  [[nodiscard]] Scalar bound_terms(const Scalar* costate) const {
    // The shifts that the parameters cause may partly cancel in the probe.
    constexpr double margin = 10;
    const SolutionSummary<Scalar>& summary = solution_.summary();
    if (!summary.is_collocated || summary.probe_peaks.empty() || !solution_.is_stored_whole()) {
      return std::numeric_limits<Scalar>::infinity();
    }
    double sum = 0;
    for (std::size_t i = 0; i < summary.probe_peaks.size(); ++i) {
      sum += std::abs(costate[i]) * summary.probe_peaks[i];
    }
    return static_cast<Scalar>(margin * sum);
  }

  ForwardSolution<Scalar>& solution_;
  Inspector<Scalar> inspector_;
  CostateGrowth<Scalar> growth_;
  std::size_t steps_ = 0;
  double slack_effect_ = 0;  // the sum over the steps of |w|' times their slack
};

}  // namespace costate::detail
