// minimize and maximize for a ConstrainedProblem. Link Ipopt, through the target costate::ipopt or pkg-config.
#pragma once

#include "costate/kkt.hpp"
#include "costate/optimize/constrained_optimum.hpp"
