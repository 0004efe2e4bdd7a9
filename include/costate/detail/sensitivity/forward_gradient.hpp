// Derivatives by forward sensitivities: the gradient of F, and dx(t)/dp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

#include "costate/detail/sensitivity/engine.hpp"
#include "costate/detail/sensitivity/methods/forward_sensitivities.hpp"

namespace costate::detail {

template <Precision Scalar>
ForwardSensitivities<Scalar>& sensitivities_of(Engine<Scalar>& engine) {
  if (engine.forward().solves_backwards()) {
    misuse("backward_solve keeps no solution for forward sensitivities; choose another method");
  }
  std::shared_ptr<ForwardSensitivities<Scalar>>& pass = engine.passes().sensitivities;
  if (!pass) {
    pass = std::make_shared<ForwardSensitivities<Scalar>>(engine.solution());
  }
  return *pass;
}

template <Precision Scalar>
class SensitivitySteps : public DerivativePass<Scalar> {
 public:
  // With `keeps_columns` the pass stores dx(t)/dp. For `jacobian` see ForwardSensitivities::run.
  SensitivitySteps(Engine<Scalar>& engine, bool keeps_columns, Scalar* jacobian = nullptr)
      : engine_(engine),
        solution_(engine.solution()),
        pass_(sensitivities_of(engine)),
        keeps_columns_(keeps_columns),
        jacobian_(jacobian) {}

  [[nodiscard]] Conditioning run() const final { return run_at(0); }

  // The sensitivities cannot show an instability in states that p does not reach, so a second solve measures that.
  [[nodiscard]] Conditioning run_at(double least_rtol) const {
    Conditioning conditioning = differentiate_by_suited_method(
        solution_, engine_.forward(), [&] { return pass_.run(keeps_columns_, jacobian_, least_rtol); });
    const Buffer<Scalar> unreached = pass_.unreached_states();
    const Span run{solution_.span().start, solution_.end_time()};
    if (!unreached.empty() && engine_.settings().adaptive &&
        may_amplify(solution_, unreached, run, solution_.summary().final_state.data())) {
      const double growth = measure_growth(solution_, engine_.settings(), engine_.forward());
      conditioning.amplification.growth = std::max(conditioning.amplification.growth, growth);
      conditioning.amplification.instability = std::max(conditioning.amplification.instability, growth);
    }
    return conditioning;
  }

  [[nodiscard]] const ForwardSensitivities<Scalar>& pass() const { return pass_; }

  [[nodiscard]] Outcome outcome(const Amplification& found) const override {
    Outcome outcome = outcome_of_cost(solution_.summary().value, pass_.gradient(), found);
    if (keeps_columns_) {
      add_states(solution_.window(), pass_.columns(), solution_.summary().excursion.peaks(), outcome);
    }
    return outcome;
  }

  [[nodiscard]] const CostSize<Scalar>& cost_size() const final { return pass_.cost_size(); }
  [[nodiscard]] Work work() const final { return pass_.work(); }
  [[nodiscard]] bool is_of_cost() const final { return jacobian_ == nullptr; }

 private:
  Engine<Scalar>& engine_;
  ForwardSolution<Scalar>& solution_;
  ForwardSensitivities<Scalar>& pass_;
  bool keeps_columns_;
  Scalar* jacobian_;
};

// Of the latest solution. With `keeps_columns` the result also gives state(t) and sensitivity(t).
template <Precision Scalar>
Gradient<Scalar> differentiate_forward(Engine<Scalar>& engine, bool keeps_columns, Doubt doubt = Doubt::verify) {
  const SensitivitySteps<Scalar> steps(engine, keeps_columns);
  engine.differentiate(steps, doubt);
  const ForwardSensitivities<Scalar>& pass = steps.pass();
  Gradient<Scalar> result{
      .value = engine.value(),
      .gradient = to_eigen(pass.gradient().data(), pass.gradient().size()),
      .stats = engine.stats(GradientMethod::forward_sensitivities, pass.work(), pass.linear_solver()),
      .events = engine.events(),
      .final_time = engine.solution().end_time()};
  if (keeps_columns) {
    const std::size_t stride = padded(engine.solution().model().states());
    result.state = engine.state();
    result.sensitivity = Access::make<Sensitivity<Scalar>>(Access::make<Trajectory<Scalar>>(pass.columns()),
                                                           engine.definition().states, stride);
  }
  return result;
}

template <Precision Scalar>
Gradient<Scalar> forward_gradient(Engine<Scalar>& engine, const Values& p, Doubt doubt) {
  engine.solve(p, Changes::of_parameters);
  engine.definition().require_cost();
  return differentiate_forward(engine, engine.options().keep_trajectory, doubt);
}

}  // namespace costate::detail
