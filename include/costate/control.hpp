// Optimal control. Link Ipopt, through the target costate::control or pkg-config. The headers of shooting, successive
// approximations and the HJB equation need no Ipopt by themselves.
#pragma once

#include "costate/control/hjb.hpp"
#include "costate/control/mpc.hpp"
#include "costate/control/shooting.hpp"
#include "costate/control/successive_approximations.hpp"
#include "costate/costate.hpp"
#include "costate/extremal.hpp"
#include "costate/optimal_control.hpp"
