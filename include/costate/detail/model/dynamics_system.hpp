// The dynamics as a system for the integrator. Its unknown is y = (x, the integral of the running cost).
#pragma once

#include <cstddef>

#include "costate/detail/model/dynamics.hpp"
#include "costate/detail/model/fused_stages.hpp"
#include "costate/detail/model/iteration_matrix.hpp"

namespace costate::detail {

template <Precision Scalar>
class DynamicsSystem final : public ModelSystem<Scalar> {
 public:
  DynamicsSystem(const CompiledModel<Scalar>& model, const Settings<Scalar>& settings)
      : ModelSystem<Scalar>(model, settings, Unknown::state),
        reduction_(model.reduction()),
        shape_(model.shape()),
        adaptive_(settings.adaptive) {}

  [[nodiscard]] const Dynamics<Scalar>& dynamics() const { return dynamics_; }

  // The steps that follow are of these dynamics.
  void enter(const Dynamics<Scalar>& dynamics) {
    dynamics_ = dynamics;
    fused_.enter(dynamics.path());
  }

  // While strict, an evaluation that is not finite throws and names its cause, instead of rejecting the step.
  void set_strict(bool strict) { strict_ = strict; }

  void slope(Instant t, const Scalar* x, Scalar* dydt, bool /*with_integrals*/) override {
    evaluate(t, x, nullptr, dydt);
  }

  bool slopes(const StageRun<Scalar>& stages) override {
    if (strict_ || !fused_.applies(stages)) {
      return false;
    }
    Path<Scalar>& path = dynamics_.path();
    fused_(path, stages, dynamics_.at(stages.t, stages.y), {Slot::state, stages.y},
           [&]() -> const Graph& { return path.graph(); });
    return true;
  }

  void residual(std::size_t /*stage*/, Instant t, const Scalar* x, const Scalar* rate, Scalar* out,
                bool /*with_integrals*/) override {
    evaluate(t, x, rate, out);
    if (!this->is_implicit()) {
      subtract_from_rate(rate, out, shape_.state_width());
    }
  }

  void rounding_error(double t, const Scalar* x, const Scalar* rate, const Scalar* errors, Scalar /*fraction*/,
                      Scalar* out) override {
    dynamics_.rounding_error(t, x, rate, errors, out);
  }

  void remove_drift(double t, Scalar* x, double rtol) override {
    if (reduction_ != nullptr) {
      reduction_->remove_drift(dynamics_.at(t, x), rtol, x);
    }
  }

  void linearize(double t, const Scalar* x, const Scalar* rate) override {
    this->matrix().linearize(dynamics_, t, x, rate);
  }

  bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) override {
    return this->matrix().solve(b, count, stride, weights);
  }

 private:
  [[gnu::always_inline]] void evaluate(double t, const Scalar* x, const Scalar* rate, Scalar* out) const {
    dynamics_.evaluate(t, x, rate, out);
    if (strict_) [[unlikely]] {
      require_finite(dynamics_.at(t, x, rate), out);
    }
  }

  // A state that is not finite itself is the fault of an earlier stage.
  [[gnu::cold]] void require_finite(const Inputs<Scalar>& inputs, const Scalar* out) const {
    const std::size_t entry = first_not_finite(out, shape_.width());
    if (entry < shape_.width() && first_not_finite(inputs.state, shape_.states) == shape_.states) {
      fail_not_finite(dynamics_.describe_not_finite(entry), inputs.time,
                      culprit_in_value(dynamics_.path(), inputs, entry < shape_.states ? 0 : 1),
                      adaptive_ ? "" : ", or raise Options::steps");
    }
  }

  IndexReduction<Scalar>* reduction_;  // may be null
  Shape shape_;
  bool adaptive_;
  Dynamics<Scalar> dynamics_;
  FusedStages<Scalar> fused_;
  bool strict_ = false;
};

}  // namespace costate::detail
