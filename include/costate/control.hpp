// Optimal control and model-predictive control, by all methods.
#pragma once

#include "costate/control/hjb.hpp"
#include "costate/control/mean_field.hpp"
#include "costate/control/mpc.hpp"
#include "costate/control/shooting.hpp"
#include "costate/control/successive_approximations.hpp"
#include "costate/costate.hpp"
#include "costate/extremal.hpp"
#include "costate/optimal_control.hpp"
