// A DAE of index 1, made from one of a higher index; or explicit dynamics, made from implicit ones that slide. See
// derivative_array.hpp for both. The start, and the state after each event, are moved onto the constraints, and those
// moves are differentiated. What the errors of adaptive steps add to the constraints is removed in the same way. The
// exact solution needs no such move, so neither do its derivatives.
//
// Fixed steps are a map that the discrete adjoint differentiates exactly, so there the equations damp the drift
// instead.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numbers>
#include <optional>
#include <utility>

#include "costate/detail/linear/row_reduction.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/reduction/hidden_constraints.hpp"
#include "costate/detail/model/reduction/projection.hpp"
#include "costate/detail/model/reduction/projection_rule.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

template <Precision Scalar>
class ReducedProblem final : public IndexReduction<Scalar> {
 public:
  ReducedProblem(const CompiledModel<Scalar>& model, const AnalyzedEquations& analyzed, const LinearAlgebra& algebra,
                 const Options& options, bool is_explicit = false)
      : problem_(model.definition()),
        is_explicit_(is_explicit),
        steps_(options.steps),
        rtol_(effective_rtol<Scalar>(options)),
        array_(analyzed.equations, analyzed.offsets),
        projection_(array_, problem_, algebra, options.backend),
        rule_(std::make_shared<ProjectionRule<Scalar>>(*this, model.constants(), states() + problem_.parameters + 1)) {
    if (algebra.requested() == LinearSolver::krylov) {
      unsupported(
          "implicit_dynamics has an index above 1, and its reduced equations need a direct linear solver; leave out "
          "the preconditioner and LinearSolver::krylov");
    }
    if (analyzed.has_sums && analyzed.has_switches) {
      if (steps_ > 0) {
        unsupported(
            "implicit_dynamics has switches and a constraint that is a sum of its equations, which fixed steps "
            "cannot check; leave out Options::steps");
      }
      written_.emplace(Signature{.outputs = {written_equations()},
                                 .states = states(),
                                 .parameters = problem_.parameters,
                                 .constants = problem_.constants,
                                 .merges_paths = true},
                       options.backend);
    }
  }

  [[nodiscard]] std::size_t states() const override { return array_.states(); }

  [[nodiscard]] bool is_explicit() const override { return is_explicit_; }

  [[nodiscard]] Callable dynamics() const override {
    return {problem_.dynamics.name, [this](const Arguments& arguments) {
              return is_explicit_ ? rates(arguments) : array_.reduced_dynamics(arguments, damping(arguments));
            }};
  }

  [[nodiscard]] Callable constraints() const override {
    if (written_) {
      return written_equations();
    }
    return {problem_.dynamics.name, [this](const Arguments& arguments) { return array_.constraints(arguments); }};
  }

  [[nodiscard]] Callable reading(const Callable& written) const override {
    return {written.name,
            [run = written.run, n = array_.written_states()](const Arguments& arguments) {
              Arguments shorter = arguments;
              shorter[Slot::state].resize(n);
              return run(shorter);
            },
            written.is_adapted};
  }

  // The hidden states from before the jump are the guess for those after it.
  [[nodiscard]] Callable jump(const Callable& written) override {
    return {written.name, [run = reading(written).run, rule = rule_, n = states()](const Arguments& arguments) {
              Reals point = run(arguments);
              point.append(arguments[Slot::state].begin() + point.size(), arguments[Slot::state].end());
              append(point, arguments[Slot::parameters]);
              append(point, arguments[Slot::time]);
              Reals after = call(rule, std::move(point));
              after.resize(n);
              return after;
            }};
  }

  [[nodiscard]] TracedFunction<Scalar>& projection_equations() override { return projection_.equations(); }

  void expire() override {
    projection_.expire();
    if (written_) {
      written_->expire();
    }
    peaks_.assign(states(), 0);
  }

  void project(const Inputs<Scalar>& given, Scalar* x) override {
    std::copy_n(projection_.solve(given), states(), x);
    raise_peaks(x);
  }

  Scalar pull_back(const Inputs<Scalar>& given, Scalar* costate, Scalar* gradient) override {
    projection_.solve(given);
    return projection_.pull_back(costate, gradient);
  }

  void push_forward(const Inputs<Scalar>& given, const Scalar* direction, Scalar delay, Scalar* tangent) override {
    projection_.solve(given);
    projection_.push_forward(direction, delay, tangent);
  }

  bool remove_drift(const Inputs<Scalar>& point, double rtol, Scalar* x) override {
    raise_peaks(x);
    // Velocities that stick are all rounding, and moving them would take them off their switch.
    const Scalar* const sizes = is_explicit_ ? peaks_.data() : x;
    const Scalar* const moved = array_.has_constraints() && projection_.is_violated(point, sizes, drift_share * rtol)
                                    ? projection_.try_solve(point)
                                    : nullptr;
    // A long move means that the point is singular, or is taken for one beyond a switch.
    const double farthest = std::sqrt(rtol) * largest_magnitude(x, states());
    const auto moves = [&](std::size_t i) { return !is_explicit_ || !array_.is_highest(i); };
    bool is_near = moved != nullptr;
    for (std::size_t i = 0; is_near && i < states(); ++i) {
      is_near = !moves(i) || std::abs(x[i] - moved[i]) <= farthest;
    }
    for (std::size_t i = 0; is_near && i < states(); ++i) {
      x[i] = moves(i) ? moved[i] : x[i];
    }
    if (written_) {
      require_written_equations(point);
    }
    return is_near;
  }

  void require_constraints(const Inputs<Scalar>& point) override {
    raise_peaks(point.state);
    const double share = steps_ > 0 ? fixed_step_drift : adaptive_drift();
    if (const auto equation = projection_.jumped(point, peaks_.data(), share)) {
      unsupported(
          "a switch makes the constraint h[", *equation,
          "] of implicit_dynamics, or its rate, jump at t = ", point.time,
          ", which takes an impulse; hold what jumps in a state of its own and change that by an event, or smooth "
          "the switch");
    }
  }

  DenseOutput<Scalar> written_costate(const Inputs<Scalar>& fixed, const DenseOutput<Scalar>& solution,
                                      const DenseOutput<Scalar>& costate) override {
    const std::size_t width = padded(array_.written_states());
    const Buffer<double> weights = interpolation_weights();
    Buffer<Scalar> x(padded(states()));
    Buffer<Scalar> w(x.size());
    Buffer<Scalar> gradient(problem_.parameters);
    DenseOutput<Scalar> written;
    written.start(costate.span(), array_.written_states(), 0);
    for (std::size_t piece = 0; piece < costate.pieces().size(); ++piece) {
      const Span step{costate.pieces()[piece].begin, costate.pieces()[piece].end};
      const std::size_t count = step.length() > 0 ? costate_nodes : 1;
      Scalar* const r = written.append(step.start, step.end, count - 1, true);
      std::fill_n(r, count * width, 0);
      for (std::size_t node = 0; node < count; ++node) {
        const double t = step.start + chebyshev_node(node) * (step.end - step.start);
        solution.evaluate(solution.find(t), t, x.data());
        costate.evaluate(piece, t, w.data());
        pull_back(fixed.at(t, x.data()), w.data(), gradient.data());
        for (std::size_t k = 0; k < count; ++k) {
          add_scaled(r + k * width, static_cast<Scalar>(count > 1 ? weights[k * count + node] : 1), w.data(), width);
        }
      }
    }
    return written;
  }

 private:
  // The constraints may be off by this share of the tolerance before the state is moved back.
  static constexpr double drift_share = 0.01;
  // At a switch, a constraint has jumped if it is off by more than so many tolerances, or after fixed steps by this
  // share of its terms.
  static constexpr double drift_within_step = 1e3;
  static constexpr double fixed_step_drift = 0.03;
  // Under fixed steps, a violation of the constraints decays by a factor of e in so many of them.
  static constexpr double damping_steps = 2;
  // In explicit dynamics, the algebraic variables lag by this share of the span. Steps can still resolve that.
  static constexpr double lag_share = std::same_as<Scalar, float> ? 1e-5 : 1e-11;
  // So many values determine a piece of the written costate, whose degree is then well above that of the steps.
  static constexpr std::size_t costate_nodes = 9;

  static double chebyshev_node(std::size_t node) {
    return (1 - std::cos(std::numbers::pi * (static_cast<double>(node) + 0.5) / costate_nodes)) / 2;
  }

  // The matrix that takes the values at those nodes to the coefficients of a piece.
  static Buffer<double> interpolation_weights() {
    Buffer<double> basis;
    for (std::size_t node = 0; node < costate_nodes; ++node) {
      const double s = chebyshev_node(node);
      for (std::size_t k = 0; k < costate_nodes; ++k) {
        const double value = k == 0 ? 1 : basis.back() * (k % 2 == 1 ? s : 1 - s);
        basis.push_back(value);
      }
    }
    return inverse(basis, costate_nodes);
  }

  [[nodiscard]] Real span_length(const Arguments& arguments) const {
    const auto time = [&](const SpanEnd& end) {
      return end.callable ? end.callable.run(arguments)[0] : Real(end.time);
    };
    return time(problem_.end) - time(problem_.start);
  }

  [[nodiscard]] Real damping(const Arguments& arguments) const {
    const Real length = steps_ == 0 ? Real() : span_length(arguments);
    return Recorder::is_constant(length, 0) ? Real() : static_cast<double>(steps_) / damping_steps / length;
  }

  [[nodiscard]] Reals rates(const Arguments& arguments) const {
    const Real lag = Recorder::record(Op::held, lag_share * span_length(arguments));
    std::optional<Reals> solved = array_.explicit_dynamics(arguments, damping(arguments), lag);
    if (!solved) {
      fail(ErrorKind::chattering,
           "the solution slides along a switch, so implicit_dynamics must be solved for xdot and its algebraic "
           "variables; but it is not linear in them, or has an `if` on one. Smooth the switch, with tanh for example");
    }
    return std::move(*solved);
  }

  [[nodiscard]] Callable written_equations() const {
    return {problem_.dynamics.name, [this](const Arguments& arguments) {
              return array_.evaluate(problem_.dynamics, arguments, arguments[Slot::state]);
            }};
  }

  // What cancels in a sum of equations was found at the start, and may stop cancelling beyond a switch.
  void require_written_equations(const Inputs<Scalar>& point) {
    Buffer<Scalar> h(array_.written_states());
    Buffer<Scalar> roundings(h.size());
    evaluate(*written_, point, h.data());
    ValueRounding<Scalar>(states()).estimate(written_->select(point), point, peaks_.data(), roundings.data());
    for (std::size_t i = 0; i < h.size(); ++i) {
      if (std::abs(h[i]) > adaptive_drift() / epsilon<Scalar> * roundings[i]) {
        fail(ErrorKind::singular, "a branch of implicit_dynamics changes its index before t = ", point.time, ": h[", i,
             "] no longer adds up with others to a constraint; keep the same constraints on both sides, or solve each "
             "part of the span by itself");
      }
    }
  }

  [[nodiscard]] double adaptive_drift() const { return std::min(drift_within_step * rtol_, std::sqrt(rtol_)); }

  void raise_peaks(const Scalar* x) {
    std::transform(peaks_.begin(), peaks_.end(), x, peaks_.begin(),
                   [](Scalar peak, Scalar value) { return std::max(peak, std::abs(value)); });
  }

  const Definition& problem_;
  bool is_explicit_;
  std::int64_t steps_;
  double rtol_;
  DerivativeArray array_;
  Projection<Scalar> projection_;
  std::shared_ptr<const Rule> rule_;
  std::optional<TracedFunction<Scalar>> written_;  // empty unless there are both sums of equations and switches
  Buffer<Scalar> peaks_;                           // the largest that each state has been in this solve
};

}  // namespace costate::detail
