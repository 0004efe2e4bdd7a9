// The residuals of the least-squares costs, and their Jacobian by forward sensitivities.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/sensitivity/forward_gradient.hpp"

namespace costate::detail {

// Visits each residual with its prediction, both over sigma, and its place among the predictions.
template <Precision Scalar, std::invocable<double, double, std::size_t> Visit>
void for_each_residual(const ForwardSolution<Scalar>& solution, Visit visit) {
  const ObservationCosts<Scalar>& costs = solution.costs();
  solution.model().definition().for_each_residual([&](std::size_t cost, Eigen::Index row, Eigen::Index column) {
    const Sample sample{0, cost, row};
    const std::size_t place = costs.place(sample, column);
    visit(costs.residual(sample, column),
          costs.predictions().data()[place] / costs.cost_of(sample).sigma_of(row, column), place);
  });
}

// Writes the derivatives of each prediction over sigma, one prediction after another.
template <Precision Scalar>
class JacobianSteps final : public SensitivitySteps<Scalar> {
 public:
  JacobianSteps(Engine<Scalar>& engine, Scalar* derivatives)
      : SensitivitySteps<Scalar>(engine, false, derivatives), solution_(engine.solution()), derivatives_(derivatives) {}

  [[nodiscard]] Outcome outcome(const Amplification& found) const override {
    // A prediction below this share of the largest may be zero in truth, and is not held to its own size.
    constexpr double small_prediction = 1e-3;
    const Definition& definition = solution_.model().definition();
    double largest = 0;
    for_each_residual(
        solution_, [&](double, double prediction, std::size_t) { largest = std::max(largest, std::abs(prediction)); });
    const auto count = static_cast<double>(definition.count_residuals());
    const double least = std::max(small_prediction * largest, found.cost_balance / count);
    Outcome rows(definition.parameters);
    for_each_residual(solution_, [&](double residual, double prediction, std::size_t place) {
      rows.add({residual, std::abs(prediction) + least, largest}, derivatives_ + place * definition.parameters);
    });
    return rows;
  }

 private:
  const ForwardSolution<Scalar>& solution_;
  const Scalar* derivatives_;
};

template <Precision Scalar>
Residuals<Scalar> compute_residuals(Engine<Scalar>& engine, const Values& p, Jacobian jacobian) {
  const Purpose purpose{Storage::what_fits, jacobian == Jacobian::none ? Changes::none : Changes::of_parameters};
  engine.solve(p, purpose);
  const auto m = static_cast<Eigen::Index>(jacobian == Jacobian::none ? 0 : p.size());
  Eigen::MatrixX<Scalar> derivatives(m, engine.solution().costs().predictions().size());
  if (m > 0) {
    const JacobianSteps<Scalar> steps(engine, derivatives.data());
    const bool may_be_rough =
        jacobian == Jacobian::rough && engine.options().rtol < rough_standard && !engine.caretaker().is_careful();
    // Where a rough pass fails, the engine may know a remedy.
    bool is_done = false;
    if (may_be_rough && !succeeds([&] { is_done = !steps.run_at(rough_rtol).is_doubtful(rough_standard); })) {
      engine.solve(p, purpose);
    }
    if (!is_done) {
      engine.differentiate(steps, Doubt::verify);
    }
  }
  const Eigen::Index count = engine.definition().count_residuals();
  Residuals<Scalar> result{Eigen::VectorX<Scalar>(count), Eigen::MatrixX<Scalar>(count, m)};
  Eigen::Index next = 0;
  for_each_residual(engine.solution(), [&](double residual, double /*prediction*/, std::size_t place) {
    result.values[next] = static_cast<Scalar>(residual);
    result.jacobian.row(next++) = derivatives.col(static_cast<Eigen::Index>(place));
  });
  return result;
}

}  // namespace costate::detail
