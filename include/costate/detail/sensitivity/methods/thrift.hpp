// The continuous adjoint resolves each entry of the costate and of the gradient relative to itself. That can take any
// number of steps, if a stiff entry dies out after each of many observations, or if an integral is a small remainder of
// fast fluxes. So a pass that takes far more steps than the forward one gets absolute tolerances too, which grow with
// its effort. They stay below what a result is judged against: what the costs read, and the largest |p dF/dp|.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/trust/amplification.hpp"

namespace costate::detail {

template <Precision Scalar>
class Thrift {
 public:
  explicit Thrift(const ForwardSolution<Scalar>& solution) : solution_(solution) {}

  void begin_pass() {
    steps_ = 0;
    peaks_.clear();
  }

  // Counts a step, and returns whether the tolerances should be renewed.
  bool count_step() { return ++steps_ % steps_between_renewals == 0 && effort() > 1; }

  // Calls allow(i, size) with the size below which entry i of the costate `w` need not be resolved.
  template <std::invocable<std::size_t, double> Allow>
  void size_costate(const Scalar* w, const CostSize<Scalar>& costs, Allow allow) {
    const std::size_t n = solution_.model().states();
    const Buffer<Scalar>& states = solution_.summary().excursion.peaks();
    const double largest = largest_magnitude(states.data(), n);
    peaks_.resize(n);
    for (std::size_t i = 0; i < n; ++i) {
      peaks_[i] = std::max<double>({peaks_[i], std::abs(w[i]), costs.slopes()[i]});
      const double state = states[i] > 0 ? states[i] : largest;
      allow(i, state > 0 ? share_of_costate * std::min(peaks_[i], costs.where_read()[0] / state) : 0);
    }
  }

  // The same for the `integrals`, which belong to these `parameters`.
  template <std::invocable<std::size_t, double> Allow>
  void size_integrals(const Scalar* integrals, const Indices& parameters, Allow allow) const {
    const auto size_of = [&](std::size_t k) { return parameter_size(solution_.parameters()[parameters[k]]); };
    double largest = 0;
    for (std::size_t k = 0; k < parameters.size(); ++k) {
      largest = std::max(largest, size_of(k) * std::abs(integrals[k]));
    }
    const double multiple = std::pow(effort(), steepness) - 1;
    for (std::size_t k = 0; k < parameters.size(); ++k) {
      allow(k, std::min(multiple * std::abs(integrals[k]), largest / size_of(k)));
    }
  }

 private:
  // A pass is ordinary up to so many steps, and so many more for each forward step.
  static constexpr double free_steps = 1000;
  static constexpr double for_each_forward_step = 2;
  static constexpr std::size_t steps_between_renewals = 16;
  // The tolerance of an integral grows with this power of the effort. Even one that is all noise then ends the pass
  // after some tens of times the ordinary steps.
  static constexpr double steepness = 4;
  // The margin is for a state whose derivative is far larger than the state.
  static constexpr double share_of_costate = 1e-6;

  [[nodiscard]] double effort() const {
    return static_cast<double>(steps_) /
           (free_steps + for_each_forward_step * static_cast<double>(solution_.summary().steps));
  }

  const ForwardSolution<Scalar>& solution_;
  std::size_t steps_ = 0;
  Buffer<double> peaks_;  // of the costate, since the pass has been costly
};

}  // namespace costate::detail
