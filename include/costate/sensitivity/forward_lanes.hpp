// The gradient of a small smooth problem in one forward pass. Lane k carries x together with s = dx/dp_k,
//
//   s' = rhs_x s + rhs_p e_k,    dF/dp_k = the tangent of each cost, summed,
//
// and the steps meet the tolerance for both. The adjoint must stop at each observation, and this does not.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/core/compact_code.hpp"
#include "costate/sensitivity/lane_bundle.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class ForwardLanes final : public LaneBundle<Scalar, Bundle<Scalar>> {
 public:
  // Whether it is asked for or likely to be the faster.
  static bool is_wanted(const Definition& problem, const Settings<Scalar>& settings) {
    std::size_t observations = 0;
    for (const ObservationCost& cost : problem.observation_costs) {
      observations += cost.times.size();
    }
    const Options& options = settings.options;
    const bool chosen = options.method == GradientMethod::forward_sensitivities ||
                        (options.method == GradientMethod::automatic && observations > 8);
    return chosen && settings.adaptive && !options.keep_trajectory && options.backend != Backend::interpreter &&
           problem.parameters >= 1 && problem.parameters <= 8 && problem.states <= 8 &&
           !problem.initial.is_condition() && may_use_lanes(problem, settings);
  }

  // The arguments must outlive this object.
  ForwardLanes(const Definition& problem, const Settings<Scalar>& settings)
      : LaneBundle<Scalar, Bundle<Scalar>>(problem, settings,
                                           problem.parameters <= fewest_lanes<Scalar> ? fewest_lanes<Scalar> : 8, true),
        problem_(problem),
        directions_(problem.parameters * this->lanes()) {
    for (std::size_t k = 0; k < problem.parameters; ++k) {
      directions_[k * this->lanes() + k] = 1;
    }
    this->model().frame().bind(Slot::rate_seed, directions_.data());
  }

  void forget_data() { this->model().forget_plan(); }

  // False once the initial state has become a function of p, as it does between the members of a batch.
  [[nodiscard]] bool fits() { return !problem_.initial.callable || this->model().initial() != nullptr; }

  // Returns F and then, from lanes() on, the gradient. Null if the problem branches, turns stiff or fails.
  const Scalar* run(const Values& p, const Buffer<Scalar>& constants) {
    LaneModel<Scalar>& model = this->model();
    if (!this->refresh() || !this->value(model.flow()).is_native() || !model.plan({}, this->course())) {
      return nullptr;
    }
    for (std::size_t lane = 0; lane < this->lanes(); ++lane) {
      model.load(lane, p.begin(), {});
    }
    model.share_constants(constants);
    std::fill(this->x0().begin(), this->x0().end(), 0);
    for (std::size_t i = 0; i < problem_.initial.values.size(); ++i) {
      std::fill_n(&this->x0()[i * this->lanes()], this->lanes(), static_cast<Scalar>(problem_.initial.values[i]));
    }
    if (model.initial() != nullptr) {
      this->compute_x0();
    }
    const Buffer<Scalar>& values = this->values();
    return !this->run_forward(Retain::nothing) && all_finite(values.data(), values.size()) ? values.data() : nullptr;
  }

  [[nodiscard]] std::size_t traces() { return this->model().traces(); }
  [[nodiscard]] const Work& work() { return this->forward().work(); }

 private:
  const Definition& problem_;
  Buffer<Scalar> directions_;
};

}  // namespace costate::detail::inline COSTATE_ABI
COSTATE_COMPACT_END
