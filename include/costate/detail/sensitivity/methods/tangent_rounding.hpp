// The noise of a column of dx/dp in a step of collocation. The column for a rate whose reaction is in balance is all
// rounding, and that for a reaction among states below the floor of error control is as rough as those states. No other
// steps would improve either. A slope that is off by e moves its entry by about  h e / (1 + h r),  where r is the rate
// at which that state drives itself.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/collocation/step_point.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/methods/integrand_rounding.hpp"

namespace costate::detail {

template <Precision Scalar>
class TangentRounding {
 public:
  explicit TangentRounding(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        n_(solution.model().states()),
        width_(padded(n_)),
        values_(2 * width_),
        uncertainties_(2 * width_),
        unit_(solution.model().parameters()),
        bounds_(width_),
        rounding_(n_) {}

  void enter(std::size_t arc) { arc_ = arc; }

  // `tangent` has the column of this parameter at the nodes. No more than `most_damping` is credited for
  // 1 + h r. The result lasts until the next call.
  [[gnu::noinline]] Buffer<double>& of_column(StepPoint& point, std::size_t parameter, const double* tangent,
                                              double most_damping) {
    for (std::size_t i = 0; i < n_; ++i) {
      values_[i] = static_cast<Scalar>(point.solution()[i * node_count + last_node]);
      values_[width_ + i] = static_cast<Scalar>(tangent[i * node_count + last_node]);
    }
    write_uncertainties();
    const Dynamics<Scalar> dynamics = solution_.dynamics(arc_);
    Scalar of_cost = 0;
    unit_[parameter] = 1;
    dynamics.path().kernel(Derived::tangent_rounding)(dynamics.at(point.times()[last_node], values_.data()),
                                                      {{Slot::state_tangent, values_.data() + width_},
                                                       {Slot::parameter_tangent, unit_.data()},
                                                       {Slot::state_error, uncertainties_.data()},
                                                       {Slot::seed_error, uncertainties_.data() + width_}},
                                                      {bounds_.data(), &of_cost});
    unit_[parameter] = 0;
    const double h = std::abs(point.h());
    for (std::size_t i = 0; i < n_; ++i) {
      const double damping = std::min(1 + (point.has_factors() ? h * point.own_rate(i) : 0), most_damping);
      rounding_[i] = std::isfinite(bounds_[i]) ? h * bounds_[i] / damping : 0;
    }
    return rounding_;
  }

 private:
  void write_uncertainties() {
    const double largest = largest_magnitude(values_.data(), n_);
    std::transform(values_.begin(), values_.end(), uncertainties_.begin(),
                   [](Scalar value) { return rounding_at_nodes<Scalar> * std::abs(value); });
    for (std::size_t i = 0; i < n_; ++i) {
      const double floor = solution_.floor_of(i, largest);
      uncertainties_[i] += values_[i] == 0 ? 0 : static_cast<Scalar>(solution_.settings().rtol * floor);
    }
  }

  ForwardSolution<Scalar>& solution_;
  std::size_t n_;
  std::size_t width_;
  std::size_t arc_ = 0;
  Buffer<Scalar> values_;  // x, and then the tangent
  Buffer<Scalar> uncertainties_;
  Buffer<Scalar> unit_;
  Buffer<Scalar> bounds_;  // of the slopes
  Buffer<double> rounding_;
};

}  // namespace costate::detail
