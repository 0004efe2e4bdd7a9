// The adjoint method, in its three steps. For
//
//   F(p) = the integral of f(x, p, t) + the costs at single times,    where  x' = rhs(x, p, t),
//
// the costate w(t) is the derivative of the costs from t on with respect to x(t). It obeys the adjoint equation, which
// is in adjoint_equation.hpp, and one backward integration of it gives the derivative for every parameter at once
// (Bradley, PDE-constrained optimization and the adjoint method).
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "costate/detail/sensitivity/engine.hpp"
#include "costate/detail/sensitivity/reverse_pass.hpp"

namespace costate::detail {

template <Precision Scalar>
ReversePass<Scalar>& reverse_pass_of(Engine<Scalar>& engine) {
  std::shared_ptr<ReversePass<Scalar>>& reverse = engine.passes().reverse;
  if (!reverse) {
    reverse = std::make_shared<ReversePass<Scalar>>(engine.solution(), engine.forward());
  }
  return *reverse;
}

// The steps that follow the forward pass. The engine may run them again at another tolerance, to verify the result.
template <Precision Scalar>
class AdjointSteps final : public DerivativePass<Scalar> {
 public:
  // `loss` is null for the problem's own costs.
  AdjointSteps(Engine<Scalar>& engine, const ExternalLoss* loss)
      : solution_(engine.solution()), forward_(engine.forward()), reverse_(reverse_pass_of(engine)), loss_(loss) {}

  [[nodiscard]] Conditioning run() const override {
    return differentiate_by_suited_method(solution_, forward_, [&] { return run_once(); });
  }

  [[nodiscard]] const ReversePass<Scalar>& reverse() const { return reverse_; }

  [[nodiscard]] Outcome outcome(const Amplification& found) const override {
    return outcome_of_cost(is_of_cost() ? solution_.summary().value : 0, reverse_.gradient(), found);
  }

  [[nodiscard]] const CostSize<Scalar>& cost_size() const override { return reverse_.cost_size(); }
  [[nodiscard]] Work work() const override { return reverse_.work(); }
  [[nodiscard]] bool is_of_cost() const override { return loss_ == nullptr; }

 private:
  [[nodiscard]] Conditioning run_once() const {
    // 2. Integrate the costate w backward from T to t0, and with it the gradient integral G.
    reverse_.integrate(loss_);

    // 3. Add what comes through the initial state:  dF/dp = G + (dx(t0)/dp)' w(t0).
    reverse_.add_initial_state();

    // Steps 2 and 3 are repeated if the gradient needs a costate that has decayed, or the discrete adjoint.
    if (reverse_.needs_decay()) {
      reverse_.integrate(loss_, Decay::followed);
      reverse_.add_initial_state();
    }
    Conditioning conditioning = reverse_.conditioning();
    if (!reverse_.needs_discrete(conditioning)) {
      return conditioning;
    }
    reverse_.integrate_discretely();
    reverse_.add_initial_state();
    return reverse_.conditioning();
  }

  const ForwardSolution<Scalar>& solution_;
  ForwardPass<Scalar>& forward_;
  ReversePass<Scalar>& reverse_;
  const ExternalLoss* loss_;
};

// w(t), if the options keep it.
template <Precision Scalar>
Trajectory<Scalar> costate_of(Engine<Scalar>& engine, const ReversePass<Scalar>& reverse) {
  if (!engine.options().keep_trajectory) {
    return {};
  }
  const ForwardSolution<Scalar>& solution = engine.solution();
  if (IndexReduction<Scalar>* const reduction = solution.model().reduction()) {
    return Access::make<Trajectory<Scalar>>(
        reduction->written_costate(solution.fixed_inputs(), solution.window(), reverse.costate()));
  }
  return Access::make<Trajectory<Scalar>>(reverse.costate());
}

template <Precision Scalar>
Gradient<Scalar> adjoint_gradient(Engine<Scalar>& engine, const Values& p, Doubt doubt) {
  // 1. Solve for x(t0), and integrate forward to get x(t) and F.
  engine.solve(p, Changes::by_adjoint);
  engine.definition().require_cost();

  // 2 and 3 are above.
  const AdjointSteps<Scalar> steps(engine, nullptr);
  engine.differentiate(steps, doubt);

  const ReversePass<Scalar>& reverse = steps.reverse();
  return {.value = engine.value(),
          .gradient = to_eigen(reverse.gradient().data(), reverse.gradient().size()),
          .state = engine.options().keep_trajectory ? engine.state() : Trajectory<Scalar>(),
          .costate = costate_of(engine, reverse),
          .stats = engine.stats(reverse.method(), reverse.work(), reverse.linear_solver()),
          .events = engine.events(),
          .final_time = engine.solution().end_time()};
}

// What Solver::gradient does: the adjoint method, unless the options name forward sensitivities.
template <Precision Scalar>
Gradient<Scalar> compute_gradient(Engine<Scalar>& engine, const Values& p, Doubt doubt = Doubt::verify) {
  return engine.options().method == GradientMethod::forward_sensitivities
             ? engine.definition().template parts<Scalar>().forward_gradient(engine, p, doubt)
             : adjoint_gradient(engine, p, doubt);
}

}  // namespace costate::detail
