// The calculus of variations as the control problem x' = u. There H = w' v + L is least where L_v = -w, so the momentum
// is -w, and the Hamiltonian of mechanics, v' L_v - L, is -H.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <memory>
#include <utility>

#include "costate/detail/control/hamiltonian.hpp"
#include "costate/extremal.hpp"

namespace costate::detail {

COSTATE_INLINE Extremal find_extremal(ControlDefinition lagrangian, const Values& from, const Values& to,
                                      const ControlOptions& options) {
  const auto problem = std::make_shared<ControlModel>(std::move(lagrangian));
  problem->dynamics = {"dynamics", [](const Arguments& at) { return at[Slot::control]; }};
  problem->set_initial_state(from);
  problem->terminal_constraints = {{"terminal_constraint", [to](const Arguments& at) {
                                      Reals miss = at[Slot::state];
                                      for (std::size_t i = 0; i < miss.size(); ++i) {
                                        miss[i] = miss[i] - to[i];
                                      }
                                      return miss;
                                    }}};
  problem->is_equality.assign(to.size(), true);
  const VectorXd distance = to_eigen(to.begin(), to.size()) - problem->x0;
  problem->control_guess = [velocity = VectorXd(distance / (problem->end - problem->start))](double) {
    return velocity;
  };

  Extremal result{Access::make<ControlSolver>(*problem, options).solve()};
  result.momentum = [costate = result.costate](double t) -> VectorXd { return -costate(t); };
  // The function keeps the problem alive, because the Hamiltonian refers to it.
  result.hamiltonian = [problem, model = std::make_shared<Hamiltonian>(*problem), path = Candidate(result)](double t) {
    return -(*model)({path.state(t), path.control(t), path.costate(t), {}, t}).h;
  };
  return result;
}

}  // namespace costate::detail
