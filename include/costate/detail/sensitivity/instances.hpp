// What this layer adds to the compiled form of the library; see detail/base/linkage.hpp.
#pragma once

#include "costate/detail/sensitivity/checks/gradient_checker.hpp"
#include "costate/detail/sensitivity/definitions/integrators.hpp"
#include "costate/detail/sensitivity/definitions/odeint.hpp"
#include "costate/detail/sensitivity/definitions/solver.hpp"
#include "costate/detail/sensitivity/definitions/solver_base.hpp"
#include "costate/detail/sensitivity/optional_parts.hpp"
#include "costate/detail/sensitivity/steady/steady_state.hpp"

namespace costate {

template class SolverBase<double>;
template class Solver<double>;
template class ForwardIntegrator<double>;
template class AdjointIntegrator<double>;
template class OdeintProblem<double>;
template detail::LargeSystemSolvers detail::large_system_solvers<double>();
template void detail::bring_loops<double>(Definition&);
template void detail::bring_events<double>(Definition&);
template void detail::bring_implicit_dynamics<double>(Definition&);
template void detail::bring_initial_condition<double>(Definition&);
template void detail::start_at_rest<double>(Definition&, Callable, InitialState, Callable);
template void detail::bring_observations_at_rest<double>(Definition&);
template detail::Definition detail::with_named_methods<double>(Definition);
template detail::Definition detail::with_every_part<double>(Definition);
template GradientCheck detail::check_against_differences<double>(const MakeDifferentiable&, std::vector<std::string>,
                                                                 const Values&, const Options&, const Values&, double);
template GradientCheck detail::check_against_differences<double>(const Definition&, const Values&, const Options&,
                                                                 const Values&);

template class SolverBase<float>;
template class Solver<float>;
template class ForwardIntegrator<float>;
template class AdjointIntegrator<float>;
template class OdeintProblem<float>;
template detail::LargeSystemSolvers detail::large_system_solvers<float>();
template void detail::bring_loops<float>(Definition&);
template void detail::bring_events<float>(Definition&);
template void detail::bring_implicit_dynamics<float>(Definition&);
template void detail::bring_initial_condition<float>(Definition&);
template void detail::start_at_rest<float>(Definition&, Callable, InitialState, Callable);
template void detail::bring_observations_at_rest<float>(Definition&);
template detail::Definition detail::with_named_methods<float>(Definition);
template detail::Definition detail::with_every_part<float>(Definition);
template GradientCheck detail::check_against_differences<float>(const Definition&, const Values&, const Options&,
                                                                const Values&);

}  // namespace costate
