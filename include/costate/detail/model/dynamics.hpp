// The dynamics and the running cost at one p and in one mode, where they are smooth functions of t and x. This is a
// small value, which a ForwardSolution gives out for each of its arcs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "costate/detail/model/box_records.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/functions/evaluation.hpp"

namespace costate::detail {

template <Precision Scalar>
class Dynamics {
 public:
  Dynamics() = default;

  // `fixed` has the parameters and the constants.
  Dynamics(const CompiledModel<Scalar>& model, const Inputs<Scalar>& fixed, const Mode<Scalar>& mode,
           BoxRecords<Scalar>& boxes)
      : model_(&model),
        path_(mode.path),
        fixed_(fixed.with_regions(mode.regions)),
        boxes_(mode.path->timed_boxes().empty() ? nullptr : &boxes),
        cost_offset_(model.shape().integrals == 0 ? 0 : model.shape().state_width()) {}

  [[nodiscard]] Path<Scalar>& path() const { return *path_; }
  [[nodiscard]] Mode<Scalar> mode() const { return {path_, fixed_.regions}; }
  [[nodiscard]] bool has_mode() const { return path_ != nullptr; }

  // For any kernel of the path. Only implicit dynamics read the rate.
  [[nodiscard, gnu::always_inline]] Inputs<Scalar> at(double t, const Scalar* x, const Scalar* rate = nullptr) const {
    Inputs<Scalar> inputs = fixed_.at(t, x, rate);
    if (boxes_ != nullptr) [[unlikely]] {
      inputs.box_noise = boxes_->noise_of(path_->timed_boxes());
    }
    return inputs;
  }

  // Writes rhs, or for implicit dynamics h, and then the running cost. Each `out` has the model's shape.
  [[gnu::always_inline]] void evaluate(double t, const Scalar* x, const Scalar* rate, Scalar* out) const {
    Scalar no_cost = 0;
    path_->value()(at(t, x, rate), {out, cost_offset_ == 0 ? &no_cost : out + cost_offset_});
  }

  // Writes xdot and the running cost at a point of a solution. Explicit dynamics compute xdot, unless `rate_is_known`.
  [[gnu::noinline]] void slope(double t, const Scalar* x, const Scalar* rate, Scalar* out,
                               bool rate_is_known = false) const {
    evaluate(t, x, rate, out);
    if (rate != nullptr && (rate_is_known || model_->is_implicit())) {
      std::copy_n(rate, model_->states(), out);
    }
  }

  // Writes h, which for explicit dynamics is xdot - rhs, and then the running cost.
  [[gnu::noinline]] void residual(double t, const Scalar* x, const Scalar* rate, Scalar* out) const {
    evaluate(t, x, rate, out);
    if (!model_->is_implicit()) {
      subtract_from_rate(rate, out, model_->shape().state_width());
    }
  }

  // How far evaluate() can be off through rounding and through these `errors` of x.
  void rounding_error(double t, const Scalar* x, const Scalar* rate, const Scalar* errors, Scalar* out) const {
    Scalar no_cost = 0;
    path_->kernel(Derived::rounding)(at(t, x, rate), {{Slot::state_error, errors}},
                                     {out, cost_offset_ == 0 ? &no_cost : out + cost_offset_});
  }

  // Says that this entry of a slope is not finite.
  [[nodiscard]] std::string describe_not_finite(std::size_t entry) const {
    return entry < model_->states() ? text(model_->dynamics().name(), " gives NaN or infinity in ",
                                           model_->is_implicit() ? "h[" : "dxdt[", entry, "]")
                                    : "running_cost is NaN or infinite";
  }

  // Throws if a derivative with respect to the `active` slots is not finite at this point.
  void require_finite_derivative(const Inputs<Scalar>& inputs, SlotSet active, std::string_view which = "") const {
    for (std::size_t output = 0; output < (model_->shape().integrals == 0 ? 1U : 2U); ++output) {
      if (const Culprit culprit = culprit_in_derivative(*path_, inputs, active, output); !culprit.clause.empty()) {
        const std::string_view name = output == 0 ? std::string_view(model_->dynamics().name()) : "running_cost";
        fail_not_finite(text("the derivative of ", name, which, " is NaN or infinite"), inputs.time, culprit);
      }
    }
  }

 private:
  const CompiledModel<Scalar>* model_ = nullptr;
  Path<Scalar>* path_ = nullptr;
  Inputs<Scalar> fixed_;
  BoxRecords<Scalar>* boxes_ = nullptr;  // null if the path has no black box of time
  std::size_t cost_offset_ = 0;          // of the running cost in a slope, or 0 if there is none
};

// H = w' xdot + weight * f, from a slope of this shape.
template <Precision Scalar>
double hamiltonian(const Shape& shape, const Scalar* slope, const Scalar* costate,
                   std::type_identity_t<Scalar> weight) {
  const double cost = shape.integrals == 0 ? 0 : slope[shape.state_width()];
  return dot(slope, costate, shape.states) + weight * cost;
}

}  // namespace costate::detail
