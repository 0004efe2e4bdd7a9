// The dynamics and the running cost, in one mode, as a system for the integrator: y = (x, integral of the cost).
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "costate/detail/integrate/system.hpp"
#include "costate/detail/model/box_records.hpp"
#include "costate/detail/model/fused_stages.hpp"
#include "costate/detail/model/iteration_matrix.hpp"

namespace costate::detail {

// A system whose implicit steps solve with the iteration matrix of the model.
template <Precision Scalar>
class ModelSystem : public System<Scalar> {
 public:
  ModelSystem(Model<Scalar>& model, Unknown unknown) : matrix_(model, unknown), implicit_(model.is_implicit()) {}

  [[nodiscard]] bool is_implicit() const final { return implicit_; }
  bool factor(const Shifts<Scalar>& shifts) final { return matrix_.factor(shifts); }
  [[nodiscard]] double factor_cost() const override { return matrix_.factor_cost(); }
  [[nodiscard]] double solve_cost() const final { return matrix_.solve_cost(); }

  [[nodiscard]] double resolution() const final { return matrix_.resolution(); }
  [[nodiscard]] double fastest_rate() const final { return matrix_.fastest_rate(); }

  IterationMatrix<Scalar>& matrix() { return matrix_; }
  [[nodiscard]] LinearSolver linear_solver() const { return matrix_.solver(); }

 private:
  IterationMatrix<Scalar> matrix_;
  bool implicit_;
};

// Traced with the dynamics, so that steps end at the switches inside a guard and none of its pulses is passed over.
inline Callable guards_of(const Definition& definition) {
  return {"a guard", [&definition](const Arguments& arguments) {
            Reals values;
            for (const EventRule& event : definition.events) {
              if (event.guard) {
                Recorder::active().rename(event.guard.name);
                values.push_back(event.guard.run(arguments)[0]);
              }
            }
            return values;
          }};
}

template <Precision Scalar>
class Flow final : public ModelSystem<Scalar> {
 public:
  explicit Flow(Model<Scalar>& model)
      : ModelSystem<Scalar>(model, Unknown::state),
        model_(model),
        function_(model.add(
            {.outputs = {model.definition().dynamics, sum_of(model.definition().running_costs, "running_cost"),
                         guards_of(model.definition())},
             .states = model.states(),
             .form = model.is_implicit() ? Form::implicit_flow : Form::explicit_flow})),
        shape_{model.states(), model.definition().running_costs.empty() ? 0U : 1U},
        name_(function_.name() + (shape_.integrals == 0 ? "" : " or running_cost")),
        slope_(shape_.width()) {}

  [[nodiscard]] Shape shape() const { return shape_; }
  [[nodiscard]] const Mode<Scalar>& mode() const { return mode_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] BoxRecords<Scalar>& box_records() { return box_records_; }

  [[nodiscard]] bool reads_time() const { return !used_inputs(mode_.path->graph(), Slot::time).empty(); }

  // The mode that a point is in. Its regions last until the next call.
  Mode<Scalar> mode_at(double t, const Scalar* x, const Scalar* rate) {
    model_.move_to(t, x);
    model_.frame().bind(Slot::rate, rate);
    const Mode<Scalar> mode = model_.select(function_);
    box_records_.bind_noise(mode.path->timed_boxes(), model_.frame());
    for (std::size_t k = 0; k < mode.path->switches().size(); ++k) {
      if (mode.path->switches()[k].depends_on(set_of(Slot::rate))) {
        misuse("implicit_dynamics switches on xdot in ", mode.path->describe_switch(k),
               "; compare states instead, by making that velocity a state, or use abs, min or max");
      }
    }
    return mode;
  }

  void enter(const Mode<Scalar>& mode) {
    mode_ = mode;
    box_records_.bind_noise(mode.path->timed_boxes(), model_.frame());
    kernel_ = &mode.path->value();
    fused_.enter(shape_.states, mode.path->size(), mode.path->is_native());
  }

  // Only implicit dynamics read the rate.
  void move_to(double t, const Scalar* x, const Scalar* rate) {
    model_.move_to(t, x);
    model_.frame().bind(Slot::rate, rate);
    model_.frame().bind(Slot::regions, mode_.regions);
  }

  void slope(Instant t, const Scalar* x, Scalar* dydt, bool /*with_integrals*/) override {
    move_to(t, x, nullptr);
    evaluate(dydt);
  }

  bool slopes(const StageRun<Scalar>& stages) override {
    if (strict_ || !fused_.applies(stages)) {
      return false;
    }
    move_to(stages.t, stages.y, nullptr);
    fused_(*mode_.path, stages, model_.frame(), Slot::state, [&]() -> const Graph& { return mode_.path->graph(); });
    return true;
  }

  void residual(std::size_t /*stage*/, Instant t, const Scalar* x, const Scalar* rate, Scalar* out,
                bool /*with_integrals*/) override {
    move_to(t, x, rate);
    evaluate(out);
    if (!this->is_implicit()) {
      subtract_from_rate(rate, out, shape_.state_width());
    }
  }

  void rounding_error(double t, const Scalar* x, const Scalar* rate, const Scalar* errors, Scalar /*fraction*/,
                      Scalar* noise) override {
    move_to(t, x, rate);
    model_.frame().bind(Slot::state_error, errors);
    run(mode_.path->rounding(), noise);
  }

  void linearize(double t, const Scalar* x, const Scalar* rate) override {
    move_to(t, x, rate);
    this->matrix().linearize(mode_);
  }

  bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) override {
    return this->matrix().solve(b, count, stride, weights);
  }

  // The rate and the running cost at a point of the solution, valid until the next call. Explicit dynamics
  // compute the rate, unless it is `known`.
  const Scalar* slope_at(double t, const Scalar* x, const Scalar* rate, bool known = false) {
    move_to(t, x, rate);
    run(*kernel_, slope_.data());
    if (rate != nullptr && (known || this->is_implicit())) {
      std::copy_n(rate, shape_.states, slope_.begin());
    }
    return slope_.data();
  }

  // w' xdot + weight * cost, from a slope.
  [[nodiscard]] double hamiltonian(const Scalar* dydt, const Scalar* costate, Scalar weight) const {
    const double cost = shape_.integrals == 0 ? 0 : dydt[shape_.state_width()];
    return dot(dydt, costate, shape_.states) + weight * cost;
  }

  [[nodiscard]] std::string describe_not_finite(std::size_t entry) const {
    return entry < shape_.states
               ? text(function_.name(), " gives NaN or infinity in ", this->is_implicit() ? "h[" : "dxdt[", entry, "]")
               : "running_cost is NaN or infinite";
  }

  // While strict, an evaluation that is not finite throws and names its cause.
  void set_strict(bool strict) { strict_ = strict; }

  // Throws if a derivative with respect to the `active` slots is not finite at the model's point.
  void require_finite_derivative(SlotSet active, std::string_view which = "") const {
    for (std::size_t output = 0; output <= shape_.integrals; ++output) {
      if (const std::string culprit = model_.culprit_in_derivative(*mode_.path, active, output); !culprit.empty()) {
        model_.fail_not_finite(
            text("the derivative of ", output == 0 ? function_.name() : "running_cost", which, " is NaN or infinite"),
            culprit);
      }
    }
  }

 private:
  void evaluate(Scalar* out) {
    run(*kernel_, out);
    if (strict_) [[unlikely]] {
      require_finite_value(out);
    }
  }

  [[gnu::cold]] void require_finite_value(const Scalar* out) const {
    const std::size_t entry = first_not_finite(out, shape_.width());
    if (entry < shape_.width() && first_not_finite(model_.frame().input(Slot::state), shape_.states) == shape_.states) {
      model_.fail_not_finite(describe_not_finite(entry),
                             model_.culprit_in_value(*mode_.path, entry < shape_.states ? 0 : 1),
                             model_.settings().adaptive ? "" : ", or raise Options::steps");
    }
  }

  void run(Kernel<Scalar>& kernel, Scalar* out) {
    model_.run(kernel, out, shape_.integrals == 0 ? &unused_ : out + shape_.state_width());
  }

  Model<Scalar>& model_;
  TracedFunction<Scalar>& function_;
  Shape shape_;
  std::string name_;
  Mode<Scalar> mode_;
  Kernel<Scalar>* kernel_ = nullptr;
  FusedStages<Scalar> fused_;
  BoxRecords<Scalar> box_records_;
  Buffer<Scalar> slope_;
  Scalar unused_ = 0;
  bool strict_ = false;
};

}  // namespace costate::detail
