// Solves an initial condition g(x0, p) = 0 by Newton's method.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "costate/detail/forward/boundary.hpp"
#include "costate/detail/linear/newton.hpp"
#include "costate/detail/model/linear_algebra.hpp"

namespace costate::detail {

template <Precision Scalar>
class InitialCondition final : public InitialRoot<Scalar>, private Equations<Scalar> {
 public:
  InitialCondition(const CompiledModel<Scalar>& model, const LinearAlgebra& algebra)
      : condition_(*model.initial()), algebra_(algebra), states_(model.definition().states), rounding_(states_) {}

  void solve(const Inputs<Scalar>& start, Scalar* x0) override {
    root_ = start.at(start.time, x0);
    if (const NewtonOutcome outcome = newton_.search(*this, x0, states_); outcome != NewtonOutcome::converged) {
      report(outcome);
    }
  }

  Lu<Scalar>& factors(bool transposed) override {
    if (!lu(transposed).factor(jacobian_->by_state.data())) {
      report(NewtonOutcome::singular);
    }
    return lu(transposed);
  }

 private:
  static constexpr std::size_t most_entries_shown = 6;

  [[nodiscard]] Inputs<Scalar> at(const Scalar* x) const { return root_.at(root_.time, x); }

  void residual(const Scalar* x, Scalar* g) override { evaluate(condition_, at(x), g); }

  void rounding_error(const Scalar* x, Scalar* errors) override {
    rounding_.estimate(condition_.select(at(x)), at(x), x, errors);
  }

  bool linearize(const Scalar* x) override {
    const Mode<Scalar> mode = condition_.select(at(x));
    path_ = mode.path;
    regions_.assign(mode.regions, mode.regions + path_->switches().size());
    jacobian_ = &mode.path->required_jacobian();
    jacobian_->evaluate(at(x).with_regions(mode.regions));
    return lu(false).factor(jacobian_->by_state.data());
  }

  void solve(Scalar* b) override { lu(false).solve(b); }

  // Two points can be compared only on one path, so this takes that of the latest Jacobian.
  void divisors(const Scalar* x, Buffer<Scalar>& values) override {
    evaluate_divisors(*path_, at(x).with_regions(regions_.data()), values);
  }

  Lu<Scalar>& lu(bool transposed) {
    return jacobian_->lu(transposed ? Unknown::cotangent : Unknown::state, algebra_.pivot_search(jacobian_->pattern));
  }

  [[noreturn]] void report(NewtonOutcome outcome) const {
    std::string point = text("x0 = (", root_.state[0]);
    for (std::size_t i = 1; i < std::min(states_, most_entries_shown); ++i) {
      point += text(", ", root_.state[i]);
    }
    point += text(states_ > most_entries_shown ? ", ..." : "", ") for t = ", root_.time);
    if (outcome == NewtonOutcome::not_finite) {
      fail(ErrorKind::not_finite, "initial_condition is NaN or infinite at ", point,
           culprit_in_value(condition_, root_), "; give a guess inside its domain");
    }
    if (outcome == NewtonOutcome::singular) {
      fail(ErrorKind::singular, "the Jacobian of initial_condition is singular at ", point,
           "; give another guess, or, if the equations are not independent, replace one by what is conserved");
    }
    fail(ErrorKind::no_convergence, "Newton's method found no root of initial_condition and stopped at ", point,
         "; check that one exists, and give a closer guess");
  }

  TracedFunction<Scalar>& condition_;
  LinearAlgebra algebra_;
  std::size_t states_;
  Inputs<Scalar> root_;  // where Newton's method is, or has stopped
  Path<Scalar>* path_ = nullptr;
  Buffer<Scalar> regions_;
  SparseJacobian<Scalar>* jacobian_ = nullptr;
  ValueRounding<Scalar> rounding_;
  Newton<Scalar> newton_;
};

}  // namespace costate::detail
