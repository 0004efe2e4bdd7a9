// Where a solve begins and ends, and how that moves with p. For an initial condition g(x0, p) = 0 the implicit function
// theorem gives  w' dx0/dp = -(g_x^-T w)' g_p.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/linear/newton.hpp"
#include "costate/detail/model/compiled_model.hpp"

namespace costate::detail {

template <Precision Scalar>
class Boundary final : private Equations<Scalar> {
 public:
  explicit Boundary(Model<Scalar>& model) : model_(model), x0_(model.states()), seed_(model.states()) {
    const Definition& definition = model.definition();
    start_ = model.add_if_given(definition.start.callable, 0);
    end_ = model.add_if_given(definition.end.callable, 0);
    initial_ = model.add_if_given(definition.initial.callable, definition.initial.is_condition() ? model.states() : 0);
  }

  [[nodiscard]] bool start_moves() const { return start_ != nullptr; }
  [[nodiscard]] bool end_moves() const { return end_ != nullptr; }

  Span span() {
    model_.move_to(not_a_number, nullptr);
    return {start_moves() ? model_.evaluate_finite(*start_) : model_.definition().start.time,
            end_moves() ? model_.evaluate_finite(*end_) : model_.definition().end.time};
  }

  const Scalar* initial_state(double t0) {
    t0_ = t0;
    const InitialState& initial = model_.definition().initial;
    std::transform(initial.values.begin(), initial.values.end(), x0_.begin(),
                   [](double value) { return static_cast<Scalar>(value); });
    if (initial.is_condition()) {
      if (const NewtonOutcome outcome = newton_.solve(*this, x0_.data(), x0_.size());
          outcome != NewtonOutcome::converged) {
        report(outcome);
      }
    } else if (initial.callable) {
      model_.move_to(t0, nullptr);
      model_.evaluate(*initial_, x0_.data());
      model_.require_finite(*initial_, "x0", x0_.data(), x0_.size());
    }
    if (const std::size_t i = first_not_finite(x0_.data(), x0_.size()); i < x0_.size()) {
      fail(ErrorKind::not_finite, "x0[", i, "] overflows at t = ", t0, "; scale the state down, or use double");
    }
    return x0_.data();
  }

  // Adds the cotangents of the ends of the span to the gradient.
  void pull_back_span(Cotangents<Scalar>& bars) {
    for (const auto& [function, bar] : {std::pair{start_, bars.start}, std::pair{end_, bars.end}}) {
      if (function != nullptr) {
        const auto seed = static_cast<Scalar>(bar);
        model_.move_to(t0_, nullptr);
        model_.pull_back(*function, &seed, nullptr, bars.parameters.data());
      }
    }
  }

  // Adds w' dx0/dp to the gradient.
  void pull_back_initial_state(const Scalar* costate, Scalar* gradient) {
    const InitialState& initial = model_.definition().initial;
    if (!initial.callable) {
      return;
    }
    std::fill(seed_.begin(), seed_.end(), 0);
    add_scaled(seed_.data(), initial.is_condition() ? -1 : 1, costate, seed_.size());
    if (initial.is_condition()) {
      factored(true).solve(seed_.data());
    }
    model_.move_to(t0_, x0_.data());
    model_.pull_back(*initial_, seed_.data(), nullptr, gradient);
  }

  // Writes dx0/dp_k to zeroed columns that are `stride` apart.
  void push_forward_initial_state(Scalar* columns, std::size_t stride) {
    const InitialState& initial = model_.definition().initial;
    if (!initial.callable) {
      return;
    }
    Lu<Scalar>* const lu = initial.is_condition() ? &factored(false) : nullptr;
    model_.move_to(t0_, x0_.data());
    const Mode<Scalar> mode = model_.select(*initial_);
    refuse_held_equality(mode, true, initial_->name(), t0_);
    model_.check_digits(*mode.path, initial_->name());
    Buffer<Scalar> unit(model_.definition().parameters);
    std::fill(seed_.begin(), seed_.end(), 0);
    model_.frame().bind(Slot::seed, seed_.data());
    model_.frame().bind(Slot::second_seed, unit.data());
    for (const std::size_t k : mode.path->parameters()) {
      unit[k] = lu != nullptr ? -1 : 1;
      model_.run(mode.path->tangent(Tangent::of_state_parameters), columns + k * stride);
      unit[k] = 0;
      if (lu != nullptr) {
        lu->solve(columns + k * stride);
      }
      if (!all_finite(columns + k * stride, seed_.size())) {
        model_.fail_derivative(*initial_, set_of(Slot::parameters));
      }
    }
  }

 private:
  void residual(const Scalar* x, Scalar* g) override {
    model_.move_to(t0_, x);
    model_.evaluate(*initial_, g);
  }

  void rounding_error(const Scalar* x, Scalar* noise) override {
    model_.move_to(t0_, x);
    model_.estimate_rounding(*model_.select(*initial_).path, x, noise);
  }

  bool linearize(const Scalar* x) override {
    model_.move_to(t0_, x);
    jacobian_ = &model_.jacobian(model_.select(*initial_));
    jacobian_->evaluate(model_.frame());
    return lu(false).factor(jacobian_->by_state.data());
  }

  void solve(Scalar* b) override { lu(false).solve(b); }

  Lu<Scalar>& lu(bool transposed) {
    return jacobian_->lu(transposed ? Unknown::cotangent : Unknown::state,
                         model_.algebra().pivot_search(jacobian_->pattern));
  }

  // At the root.
  Lu<Scalar>& factored(bool transposed) {
    if (!lu(transposed).factor(jacobian_->by_state.data())) {
      report(NewtonOutcome::singular);
    }
    return lu(transposed);
  }

  [[noreturn]] void report(NewtonOutcome outcome) {
    std::string point = text("x0 = (", x0_[0]);
    for (std::size_t i = 1; i < std::min<std::size_t>(x0_.size(), 6); ++i) {
      point += text(", ", x0_[i]);
    }
    point += text(x0_.size() > 6 ? ", ..." : "", ") for t = ", t0_);
    if (outcome == NewtonOutcome::not_finite) {
      model_.move_to(t0_, x0_.data());
      fail(ErrorKind::not_finite, "initial_condition is NaN or infinite at ", point,
           model_.culprit_in_value(*model_.select(*initial_).path), "; give a guess inside its domain");
    }
    if (outcome == NewtonOutcome::singular) {
      fail(ErrorKind::singular, "the Jacobian of initial_condition is singular at ", point,
           "; give another guess, or, if the equations are not independent, replace one by what is conserved");
    }
    fail(ErrorKind::no_convergence, "Newton's method found no root of initial_condition and stopped at ", point,
         "; check that one exists, and give a closer guess");
  }

  Model<Scalar>& model_;
  TracedFunction<Scalar>* start_;
  TracedFunction<Scalar>* end_;
  TracedFunction<Scalar>* initial_;
  double t0_ = 0;
  Buffer<Scalar> x0_;
  Buffer<Scalar> seed_;
  SparseJacobian<Scalar>* jacobian_ = nullptr;
  Newton<Scalar> newton_;
};

}  // namespace costate::detail
