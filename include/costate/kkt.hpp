// Constrained problems, and the check of their optimality conditions at any point. Needs no Ipopt.
#pragma once

#include "costate/costate.hpp"
#include "costate/detail/optimize/constrained/kkt.hpp"
