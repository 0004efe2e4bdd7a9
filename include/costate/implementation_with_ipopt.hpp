// The code of the compiled form, with the parts of ipopt.hpp and control.hpp that call Ipopt. Include it in exactly one
// translation unit, in place of implementation.hpp, and link Ipopt.
#pragma once

#include "costate/implementation.hpp"

// These must follow it, because it may be what defines COSTATE_COMPILED.
#include "costate/detail/control/direct/ipopt_instances.hpp"
#include "costate/detail/optimize/constrained/ipopt_instances.hpp"
