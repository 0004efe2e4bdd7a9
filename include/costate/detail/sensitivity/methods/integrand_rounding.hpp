// The rounding of dH/dp in a step of collocation. The derivative for a rate whose reaction is in balance is all
// rounding. It looks as rough as one that the steps do not resolve, but no other steps would improve it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/collocation/step_point.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/adjoint_equation.hpp"

namespace costate::detail {

// The relative rounding of the values at the nodes. The matrices that mix the nodes magnify that of the numbers.
template <Precision Scalar>
inline constexpr auto rounding_at_nodes = static_cast<Scalar>(std::max<double>(1e3 * epsilon<double>, epsilon<Scalar>));

template <Precision Scalar>
class IntegrandRounding {
 public:
  explicit IntegrandRounding(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        width_(padded(solution.model().states())),
        values_(2 * width_),
        uncertainties_(2 * width_) {}

  // Takes that rounding off the `errors` of the step, which has an entry for each parameter of the path of this arc.
  [[gnu::noinline]] void excuse(std::size_t arc, StepPoint& point, const double* multipliers, double weight,
                                double* errors) {
    const Dynamics<Scalar> dynamics = solution_.dynamics(arc);
    Pullback<Scalar>& equation = costate_and_gradient_equation(dynamics.path());
    const std::size_t count = dynamics.path().parameters().size();
    if (equation.layout().plain.size() != count || !equation.layout().products.empty()) {
      return;
    }
    for (std::size_t i = 0; i < solution_.model().states(); ++i) {
      values_[i] = static_cast<Scalar>(point.solution()[i * node_count + middle_node]);
      values_[width_ + i] = static_cast<Scalar>(multipliers[i * node_count + middle_node]);
    }
    std::transform(values_.begin(), values_.end(), uncertainties_.begin(),
                   [](Scalar value) { return rounding_at_nodes<Scalar> * std::abs(value); });
    const auto seed = static_cast<Scalar>(weight);
    bounds_.resize(2 * width_ + padded(count));
    equation.rounding()(dynamics.at(point.times()[middle_node], values_.data()),
                        {{Slot::seed, values_.data() + width_},
                         {Slot::second_seed, &seed},
                         {Slot::state_error, uncertainties_.data()},
                         {Slot::seed_error, uncertainties_.data() + width_}},
                        {bounds_.data(), bounds_.data() + width_, bounds_.data() + 2 * width_});
    for (std::size_t k = 0; k < count; ++k) {
      const double bound = std::abs(point.h()) * bounds_[2 * width_ + k];
      errors[k] -= std::isfinite(bound) ? std::min(errors[k], bound) : 0;
    }
  }

 private:
  ForwardSolution<Scalar>& solution_;
  std::size_t width_;
  Buffer<Scalar> values_;  // x, and then the multipliers
  Buffer<Scalar> uncertainties_;
  Buffer<Scalar> bounds_;
};

}  // namespace costate::detail
