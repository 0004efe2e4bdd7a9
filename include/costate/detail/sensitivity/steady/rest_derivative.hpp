// The derivative S = dx/dp of a point of rest. With W and J as in rest_point.hpp,
//
//   J S = -f_p,    W S = W dx(T)/dp,
//
// for any time T at which the flow has arrived. For a conserved total T may be 0, where the start gives dx/dp. Each
// neutral row takes one adjoint solve along the flow. If the spare rows do not hold for some parameter, then any change
// of it sets off a drift, and the point of rest has no derivative.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/sensitivity/gradient.hpp"
#include "costate/detail/sensitivity/steady/rest_search.hpp"

namespace costate::detail {

// One column of S.
struct RestSlope {
  enum class Flaw { none, drifts, is_unstable, is_not_finite };

  Buffer<double> values{};
  Flaw flaw = Flaw::none;
};

template <Precision Scalar>
class RestDerivative {
 public:
  // The flow has begun. The arguments must outlive this object.
  RestDerivative(FlowEngine<Scalar>& flow, const Rest& rest)
      : flow_(flow),
        rest_(rest),
        equations_(rest.point.equations),
        n_(equations_.jacobian.size()),
        zero_(padded(n_)),
        unit_(padded(flow.inputs().parameters.size())) {}

  // Returns the columns for these entries of p.
  List<RestSlope> columns(const Indices& parameters) {
    ForwardSolution<Scalar>& solution = flow_.engine().solution();
    const std::size_t width = padded(n_);
    Buffer<double> of_start(width * unit_.size());
    FunctionDerivatives<Scalar> functions(solution);
    BoundaryDerivatives<Scalar>(solution, functions).differentiate_initial_state(of_start.data(), width);
    follow_neutral_rows();
    const Dynamics<Scalar> flow = solution.dynamics_at(rest_.time, rest_.point.x.data(), nullptr);
    refuse_held_equality(flow.mode(), true, solution.model().dynamics_name(), rest_.time);
    List<RestSlope> result;
    for (const std::size_t k : parameters) {
      result.push_back(column(flow, k, &of_start[k * width]));
    }
    return result;
  }

 private:
  // What the errors of the adjoint, and the distance that the flow had left, may add to a right-hand side.
  static constexpr double relative_noise = 1e-7;

  void follow_neutral_rows() {
    if (equations_.depends_on_path()) {
      flow_.solve(0, rest_.elapsed, nullptr, {}, Changes::by_adjoint);
    }
    for (std::size_t k = equations_.first_neutral; k < equations_.invariants.size(); ++k) {
      DataTable seed = DataTable::Zero(1, static_cast<Eigen::Index>(n_));
      for (const NoisyEntry& weight : equations_.invariants[k]) {
        seed.data()[weight.index] = weight.value;
      }
      Engine<Scalar>& engine = flow_.engine();
      const ExternalLoss loss = external_loss(engine.solution(), engine.solution().end_time(), std::move(seed));
      const AdjointSteps<Scalar> steps(engine, &loss);
      engine.differentiate(steps, Doubt::verify);
      of_neutral_rows_.push_back(steps.reverse().gradient());
    }
  }

  Buffer<double> rates_by_parameter(const Dynamics<Scalar>& flow, std::size_t k, const Buffer<double>& x) {
    Buffer<double> rates(padded(n_));
    double of_cost = 0;
    unit_[k] = 1;
    flow.path().kernel(Derived::tangent_of_state_parameters)(
        flow.at(rest_.time, x.data()), {{Slot::state_tangent, zero_.data()}, {Slot::parameter_tangent, unit_.data()}},
        {rates.data(), &of_cost});
    unit_[k] = 0;
    return rates;
  }

  RestSlope column(const Dynamics<Scalar>& flow, std::size_t k, const double* of_start) {
    NoisyRow changes;
    for (std::size_t row = 0; row < equations_.invariants.size(); ++row) {
      const double change = row < equations_.totals          ? weighted_sum(equations_.invariants[row], of_start)
                            : row < equations_.first_neutral ? 0
                                                             : of_neutral_rows_[row - equations_.first_neutral][k];
      changes.push_back({row, change, relative_noise * std::abs(change)});
    }
    const Buffer<double> rates = rates_by_parameter(flow, k, rest_.point.x);
    const bool has_spare_rows = equations_.invariants.size() > equations_.totals;
    Buffer<double> noise = has_spare_rows ? rates_by_parameter(flow, k, rest_.point.disturbed) : rates;
    for (std::size_t i = 0; i < n_; ++i) {
      constexpr double margin = 16;
      noise[i] = margin * std::abs(noise[i] - rates[i]) + relative_noise * std::abs(rates[i]);
    }
    RestSlope slope{Buffer<double>(n_)};
    if (!equations_.solve(std::move(changes), rates, noise, slope.values.data())) {
      slope.flaw = RestSlope::Flaw::drifts;
    }
    for (std::size_t i = 0; i < rest_.is_poised.size(); ++i) {
      if (rest_.is_poised[i] && std::abs(slope.values[i] - of_start[i]) > relative_noise * std::abs(of_start[i])) {
        slope.flaw = RestSlope::Flaw::is_unstable;
      }
    }
    if (first_not_finite(slope.values.data(), n_) < n_) {
      slope.flaw = RestSlope::Flaw::is_not_finite;
    }
    return slope;
  }

  FlowEngine<Scalar>& flow_;
  const Rest& rest_;
  const RestEquations& equations_;
  std::size_t n_;
  Buffer<double> zero_;
  Buffer<double> unit_;
  List<Buffer<double>> of_neutral_rows_;
};

}  // namespace costate::detail
