// minimize and maximize for a ConstrainedProblem. Link Ipopt, through the target costate::ipopt or pkg-config.
#pragma once

#include "costate/detail/optimize/constrained/constrained_optimum.hpp"
#include "costate/kkt.hpp"
