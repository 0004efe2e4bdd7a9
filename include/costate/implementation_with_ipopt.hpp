// The code of the compiled form, with the part of ipopt.hpp that calls Ipopt. Include it in exactly one
// translation unit, in place of implementation.hpp, and link Ipopt.
#pragma once

#include "costate/implementation.hpp"

// This must follow it, because it may be what defines COSTATE_COMPILED.
#include "costate/detail/optimize/constrained/ipopt_instances.hpp"
