// The discrete adjoint: the exact derivative of each step that computed F. An explicit step is reversed stage by stage.
// The stages of a Radau step lie on its dense output, so its derivative is one step on the adjoint equations with the
// method that adjoint_of() gives.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "costate/detail/sensitivity/methods/continuous_adjoint.hpp"
#include "costate/detail/sensitivity/methods/reversed_runge_kutta.hpp"

namespace costate::detail {

template <Precision Scalar>
class DiscreteAdjoint final : public AdjointMethod<Scalar> {
 public:
  // `watch` is told of each step.
  DiscreteAdjoint(ForwardSolution<Scalar>& solution, CostateWatch<Scalar>& watch) : solution_(solution), watch_(watch) {
    const Methods& methods = solution.settings().methods;
    if (methods.explicit_method) {
      explicit_ = std::make_unique<ReversedRungeKutta<Scalar>>(solution);
    }
    if (methods.implicit_method) {
      const Methods reversed{nullptr, std::make_shared<const CollocationTableau>(adjoint_of(*methods.implicit_method))};
      implicit_ = std::make_unique<ContinuousAdjoint<Scalar>>(solution, reversed, false, nullptr);
    }
  }

  void start(Scalar weight) override {
    piece_ = solution_.arcs().back().last_piece;
    if (explicit_) {
      explicit_->start(weight);
    }
    if (implicit_) {
      implicit_->start(weight);
    }
  }

  double run(std::size_t arc, double from, double to, Adjoint<Scalar>& adjoint) override {
    piece_ = std::min(piece_, solution_.arcs()[arc].last_piece);
    for (double t = from; solution_.span().before(to, t);) {
      solution_.visit(arc, t);
      const double end = std::exchange(t, solution_.time(--piece_));
      if (solution_.window().pieces()[solution_.place(piece_)].implicit) {
        implicit_->run(arc, end, t, adjoint);
      } else {
        explicit_->run(arc, piece_, adjoint);
      }
      watch_.add_step(arc, t, adjoint.costate.data());
    }
    return to;
  }

  [[nodiscard]] Work work() const override {
    Work sum = explicit_ ? explicit_->work() : Work();
    return sum += implicit_ ? implicit_->work() : Work();
  }

 private:
  ForwardSolution<Scalar>& solution_;
  CostateWatch<Scalar>& watch_;
  std::unique_ptr<ReversedRungeKutta<Scalar>> explicit_;
  std::unique_ptr<ContinuousAdjoint<Scalar>> implicit_;
  std::size_t piece_ = 0;
};

}  // namespace costate::detail
