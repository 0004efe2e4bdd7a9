// Products of the Hessian of F with a vector, as gradients of the tangent problem; see tangent_problem.hpp.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <memory>

#include "costate/detail/sensitivity/gradient.hpp"
#include "costate/detail/sensitivity/tangent_problem.hpp"

namespace costate::detail {

// The tangent problem lacks the terms of a jump that moves with p. Refuses a solution that has one, and returns whether
// any switch moves.
template <Precision Scalar>
bool refuse_moving_jumps(ForwardSolution<Scalar>& solution) {
  bool moves = false;
  const ArcList<Scalar>& arcs = solution.arcs();
  SwitchJump<Scalar> jump(solution);
  solution.rewind(false);
  for (std::size_t arc = 1; arc < arcs.size(); ++arc) {
    const double t = arcs[arc].extent.start;
    solution.visit(arc - 1, arcs[arc - 1].extent.end);
    if (arcs[arc].firing.moves) {
      refuse_hessian(text("an event whose time depends on p, as at t = ", t));
    }
    moves = moves || jump.moves(arc);
    if (jump.measure(arc)) {
      refuse_hessian(text("a switch that moves with p and makes the model jump, as ",
                          arcs[arc - 1].path->describe_switch(arcs.flipped(arc)[0]), " does at t = ", t));
    }
  }
  return moves;
}

template <Precision Scalar>
class HessianProducts {
 public:
  // Refuses a problem that has no Hessian at p. The arguments must outlive this object.
  HessianProducts(Engine<Scalar>& engine, const Values& p) : tangent_(tangent_of(engine)), p_(p) {
    // A jump that has the size zero at p, by chance, shows at a point this near.
    constexpr double distance = 1e-3;
    engine.solve(p, {.storage = Storage::what_fits});
    if (!refuse_moving_jumps(engine.solution())) {
      return;
    }
    for (const double step : {distance, -distance}) {
      if (succeeds([&] { engine.solve(nearby(p, step), {.storage = Storage::what_fits}); })) {
        refuse_moving_jumps(engine.solution());
        return;
      }
    }
  }

  Eigen::VectorX<Scalar> times(const Values& v) {
    tangent_.set(tangent_.definition().constants.back(), v);
    return compute_gradient(tangent_, p_).gradient;
  }

 private:
  static Engine<Scalar>& tangent_of(Engine<Scalar>& engine) {
    engine.definition().require_cost();
    std::unique_ptr<Engine<Scalar>>& tangent = engine.passes().second_order;
    if (!tangent) {
      const TangentProblem problem(engine.definition());
      tangent = std::make_unique<Engine<Scalar>>(problem.definition(), problem.options_for(engine.options()));
    }
    tangent->take_constants(engine.constants());
    return *tangent;
  }

  Engine<Scalar>& tangent_;
  const Values& p_;
};

}  // namespace costate::detail
