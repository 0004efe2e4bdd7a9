// Second derivatives of F. A product of the Hessian with a vector is a gradient of the tangent problem; see
// tangent_problem.hpp. The whole Hessian is one product for each parameter, unless methods/hessian_integral.hpp
// applies.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "costate/detail/sensitivity/forward_gradient.hpp"
#include "costate/detail/sensitivity/gradient.hpp"
#include "costate/detail/sensitivity/methods/hessian_integral.hpp"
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
    if (jump.measure(arc) && !jump.is_lag()) {
      refuse_hessian(text("a switch that moves with p and makes the model jump, as ",
                          arcs[arc - 1].path->describe_switch(arcs.flipped(arc)[0]), " does at t = ", t));
    }
  }
  return moves;
}

template <Precision Scalar>
class HessianProducts {
 public:
  // The engine has been solved for a Hessian at p. Refuses a problem that has none there. The arguments must outlive
  // this object.
  HessianProducts(Engine<Scalar>& engine, const Values& p) : p_(p), tangent_(tangent_of(engine)) {
    // A jump that has the size zero at p, by chance, shows at a point this near.
    constexpr double distance = 1e-3;
    const auto any_switch_moves = [&] {
      return engine.definition().names.use_in_errors([&] { return refuse_moving_jumps(engine.solution()); });
    };
    if (engine.caretaker().is_at_steep_edge()) {
      refuse_hessian("a solution that reaches the edge of the domain of a root, a power or a logarithm");
    }
    if (!any_switch_moves()) {
      return;
    }
    for (const double step : {distance, -distance}) {
      if (succeeds([&] { engine.solve(nearby(p, step), {.storage = Storage::what_fits}); })) {
        any_switch_moves();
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
    const Definition& original = engine.definition();
    const ArcList<Scalar>& arcs = engine.solution().arcs();
    const Span smooth = last_smooth_part(arcs);
    const bool with_rates = original.end.callable && engine.settings().adaptive &&
                            engine.forward().work().implicit_steps > 0 && smooth.length() > 0;
    std::unique_ptr<Engine<Scalar>>& tangent = engine.passes().second_order;
    if (!tangent || with_rates != (tangent->definition().states > 2 * original.states)) {
      const TangentProblem problem(original, with_rates);
      tangent = std::make_unique<Engine<Scalar>>(problem.definition(), problem.options_for(engine.options()));
    }
    tangent->take_constants(engine.constants());
    // Nothing else is likely to happen at this share of the way.
    constexpr double share = 0.0618;
    const double way = smooth.end - smooth.start;
    tangent->set(tangent->definition().constants[original.constants.size()],
                 {smooth.start + share * way, std::copysign(1.0, way)});
    return *tangent;
  }

  // From the last time at which x or its rate may have jumped.
  static Span last_smooth_part(const ArcList<Scalar>& arcs) {
    std::size_t arc = arcs.size() - 1;
    const auto may_jump = [&](std::uint32_t k) { return arcs.may_jump(arc, k); };
    while (!arcs.flipped(arc).empty() && !arcs.begins_with_event(arc) &&
           std::ranges::none_of(arcs.flipped(arc), may_jump)) {
      --arc;
    }
    return {arcs[arc].extent.start, arcs.back().extent.end};
  }

  const Values& p_;
  Engine<Scalar>& tangent_;
};

template <Precision Scalar>
Eigen::VectorX<Scalar> hessian_product(Engine<Scalar>& engine, const Values& p, const Values& v) {
  require_hessian(engine.definition());
  // A moving end needs to know whether the derivatives are stiff.
  engine.solve(p, {Storage::what_fits, engine.definition().end.callable ? Changes::of_parameters : Changes::none});
  return HessianProducts(engine, p).times(v);
}

template <Precision Scalar>
Eigen::MatrixX<Scalar> hessian_matrix(Engine<Scalar>& engine, const Values& p) {
  require_hessian(engine.definition());
  engine.solve(p, {Storage::what_fits, Changes::of_parameters, true});
  std::optional<Eigen::MatrixX<Scalar>> whole;
  if (HessianIntegral<Scalar>::applies_to(engine.solution())) {
    succeeds([&] {
      whole = HessianIntegral<Scalar>(engine.solution(), sensitivities_of(engine), reverse_pass_of(engine)).run();
    });
  }
  if (whole) {
    return *whole;
  }
  HessianProducts products(engine, p);
  const auto m = static_cast<Eigen::Index>(p.size());
  Eigen::MatrixX<Scalar> matrix(m, m);
  for (Eigen::Index k = 0; k < m; ++k) {
    matrix.col(k) = products.times(Eigen::VectorXd(Eigen::VectorXd::Unit(m, k)));
  }
  return (matrix + matrix.transpose()) / 2;
}

}  // namespace costate::detail
