// Where a solve begins and ends, and how that moves with p. For an initial condition g(x0, p) = 0 the implicit function
// theorem gives  w' dx0/dp = -(g_x^-T w)' g_p.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include "costate/core/dense_lu.hpp"
#include "costate/core/newton.hpp"
#include "costate/integrate/trajectory.hpp"
#include "costate/sensitivity/model.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class Boundary final : private Equations<Scalar> {
 public:
  explicit Boundary(Model<Scalar>& model) : model_(model), x0_(model.states()), seed_(model.states()) {
    const Definition& definition = model.definition();
    const auto add = [&](const Callable& callable, std::size_t states) {
      return callable ? &model.add({callable}, states) : nullptr;
    };
    start_ = add(definition.start.callable, 0);
    end_ = add(definition.end.callable, 0);
    initial_ = add(definition.initial.callable, definition.initial.is_condition() ? model.states() : 0);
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
      solve_condition();
    } else if (initial.callable) {
      model_.move_to(t0, nullptr);
      model_.evaluate(*initial_, x0_.data());
    }
    if (const std::size_t i = first_not_finite(x0_.data(), x0_.size()); i < x0_.size()) {
      model_.move_to(t0, nullptr);
      model_.fail_not_finite("initial_state gives x0[", i, "] = ", x0_[i]);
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
    std::ranges::fill(seed_, 0);
    add_scaled(seed_.data(), initial.is_condition() ? -1 : 1, costate, seed_.size());
    if (initial.is_condition()) {
      lu_.solve_transposed(seed_.data());
    }
    model_.move_to(t0_, x0_.data());
    model_.pull_back(*initial_, seed_.data(), nullptr, gradient);
  }

 private:
  static constexpr std::size_t max_unknowns = 10'000;

  void residual(const Scalar* x, Scalar* g) override {
    model_.move_to(t0_, x);
    model_.evaluate(*initial_, g);
  }

  bool linearize(const Scalar* x) override {
    const std::size_t n = x0_.size();
    jacobian_.resize(n * n);
    model_.move_to(t0_, x);
    Pullback<Scalar>& row = model_.select(*initial_).path->pullback(Derivative::state);
    model_.frame().bind(Slot::seed, seed_.data());
    std::ranges::fill(seed_, 0);
    for (std::size_t i = 0; i < n; ++i) {
      seed_[i] = 1;
      model_.run(row, jacobian_.data() + i * n);
      seed_[i] = 0;
    }
    return lu_.factor(jacobian_.data(), n);
  }

  void solve(Scalar* b) override { lu_.solve(b); }

  void solve_condition() {
    if (x0_.size() > max_unknowns) {
      fail(ErrorKind::limit, "initial_condition has ", x0_.size(), " unknowns, and its dense Jacobian allows ",
           max_unknowns, "; give the state by initial_state");
    }
    const NewtonOutcome outcome = newton_.solve(*this, x0_.data(), x0_.size());
    if (outcome == NewtonOutcome::converged) {
      return;
    }
    std::string point = text("x0 = (", x0_[0]);
    for (std::size_t i = 1; i < std::min<std::size_t>(x0_.size(), 6); ++i) {
      point += text(", ", x0_[i]);
    }
    point += text(x0_.size() > 6 ? ", ..." : "", ") for t = ", t0_);
    if (outcome == NewtonOutcome::not_finite) {
      fail(ErrorKind::not_finite, "initial_condition is NaN or infinite at ", point,
           "; give a guess inside its domain");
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
  Buffer<Scalar> jacobian_;
  DenseLu<Scalar> lu_;
  Newton<Scalar> newton_;
};

}  // namespace costate::detail::inline COSTATE_ABI
