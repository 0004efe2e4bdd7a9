// Optimal control apart from the direct method, for the compiled form. It works in double alone and has no templates to
// instantiate, so including its definitions compiles it.
#pragma once

#include "costate/detail/control/control_solution_definitions.hpp"
#include "costate/detail/control/grid_solver_definitions.hpp"
#include "costate/detail/control/hjb_definitions.hpp"
#include "costate/detail/control/mean_field/mean_field_definitions.hpp"
#include "costate/detail/control/mpc/mpc_definitions.hpp"
#include "costate/detail/control/nearest_solution_definitions.hpp"
#include "costate/detail/control/principle/pontryagin_definitions.hpp"
#include "costate/detail/control/shooting/shooting_definitions.hpp"
#include "costate/detail/control/successive_approximations_definitions.hpp"
