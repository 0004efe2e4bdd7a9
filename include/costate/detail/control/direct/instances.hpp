// The direct method, for the compiled form. It calls what detail/control/instances.hpp compiles, which may be in the
// same translation unit or in another.
#pragma once

#include "costate/detail/control/direct/extremal_definitions.hpp"
#include "costate/detail/control/direct/optimal_control_definitions.hpp"
