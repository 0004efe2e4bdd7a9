// The adjoint equation. With the Hamiltonian  H = w' rhs(x, p, t) + f(x, p, t),  the costate w and the gradient so far,
// G, obey
//
//   w' = -dH/dx,    G' = -dH/dp.
//
// For implicit dynamics h takes the place of rhs, a multiplier takes that of w in H, and -dH/dxdot is needed too; see
// methods/continuous_adjoint.hpp.
#pragma once

#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/reverse_mode.hpp"
#include "costate/detail/model/functions/path.hpp"

namespace costate::detail {

// The graph of the derivatives of -H with respect to the `targets`. It reads w from Slot::seed. The running cost is
// multiplied by Slot::second_seed, which is 1, or 0 for a loss that is computed elsewhere.
inline Graph adjoint_equation(const Graph& dynamics, const List<Target>& targets, Products products) {
  const NodeIds& rhs = dynamics.outputs[0];
  const NodeIds& running_cost = dynamics.outputs[1];  // one node, or none

  ReverseMode derivative(dynamics, targets, products);
  for (std::size_t i = 0; i < rhs.size(); ++i) {
    const Real w = derivative.input(Slot::seed, i);
    derivative.seed(rhs[i], -1.0 * w);
  }
  for (const NodeId f : running_cost) {
    derivative.seed(f, -1.0 * derivative.input(Slot::second_seed, 0));
  }
  return std::move(derivative).run();
}

template <Precision Scalar>
PullbackRecipe adjoint_recipe(const Path<Scalar>& dynamics, Derivative derivative) {
  const bool with_gradient = derivative == Derivative::adjoint_state_parameters;
  PullbackRecipe recipe{{dynamics.state_target()}, adjoint_equation, Arithmetics::fastest, with_gradient};
  recipe.targets.push_back(
      {Slot::rate, dynamics.form() == Form::implicit_dynamics ? recipe.targets[0].indices : Indices()});
  if (with_gradient) {
    recipe.targets.push_back({Slot::parameters, dynamics.parameters()});
  }
  return recipe;
}

// The kernel that writes w' and -dH/dxdot.
template <Precision Scalar>
Pullback<Scalar>& costate_equation(Path<Scalar>& dynamics) {
  return dynamics.pullback(Derivative::adjoint_state, adjoint_recipe<Scalar>);
}

// The one that also writes G', with its outer products left as factors; see methods/gradient_integral.hpp.
template <Precision Scalar>
Pullback<Scalar>& costate_and_gradient_equation(Path<Scalar>& dynamics) {
  return dynamics.pullback(Derivative::adjoint_state_parameters, adjoint_recipe<Scalar>);
}

}  // namespace costate::detail
