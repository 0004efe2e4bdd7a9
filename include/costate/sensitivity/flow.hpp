// The dynamics and the running cost, in one mode, as a system for the integrator: y = (x, integral of the cost).
#pragma once

#include <cstddef>

#include "costate/integrate/system.hpp"
#include "costate/sensitivity/model.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class Flow final : public System<Scalar> {
 public:
  explicit Flow(Model<Scalar>& model)
      : model_(model),
        function_(model.add({model.definition().dynamics, sum_of(model.definition().running_costs, "running_cost")},
                            model.states(), 0, true)),
        shape_{model.states(), model.definition().running_costs.empty() ? 0U : 1U},
        slope_(shape_.width()) {}

  [[nodiscard]] Shape shape() const { return shape_; }
  [[nodiscard]] const Mode<Scalar>& mode() const { return mode_; }
  [[nodiscard]] const char* name() const { return shape_.integrals == 0 ? "dynamics" : "dynamics or running_cost"; }

  // The mode that a point is in. Its regions last until the next call.
  Mode<Scalar> mode_at(double t, const Scalar* x) {
    model_.move_to(t, x);
    return model_.select(function_);
  }

  void enter(const Mode<Scalar>& mode) {
    mode_ = mode;
    kernel_ = &mode.path->value();
  }

  void move_to(double t, const Scalar* x) {
    model_.move_to(t, x);
    model_.frame().bind(Slot::regions, mode_.regions);
  }

  void slope(double t, const Scalar* x, Scalar* dydt, bool /*with_integrals*/) override {
    move_to(t, x);
    model_.run(*kernel_, dydt, shape_.integrals == 0 ? &unused_ : dydt + shape_.state_width());
  }

  void noise(double t, const Scalar* x, const Scalar* errors, Scalar* noise) override {
    move_to(t, x);
    model_.frame().bind(Slot::state_error, errors);
    model_.run(mode_.path->rounding(), noise, shape_.integrals == 0 ? &unused_ : noise + shape_.state_width());
  }

  // Valid until the next call.
  const Scalar* slope(double t, const Scalar* x) {
    slope(t, x, slope_.data(), true);
    return slope_.data();
  }

  // w' rhs + weight * cost, from a slope.
  [[nodiscard]] double hamiltonian(const Scalar* dydt, const Scalar* costate, Scalar weight) const {
    const double cost = shape_.integrals == 0 ? 0 : dydt[shape_.state_width()];
    return dot(dydt, costate, shape_.states) + weight * cost;
  }

 private:
  Model<Scalar>& model_;
  TracedFunction<Scalar>& function_;
  Shape shape_;
  Mode<Scalar> mode_;
  Kernel<Scalar>* kernel_ = nullptr;
  Buffer<Scalar> slope_;
  Scalar unused_ = 0;
};

}  // namespace costate::detail::inline COSTATE_ABI
