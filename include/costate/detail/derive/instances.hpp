// What the compiled form of the library holds of the transformations of graphs: those that a model can call.
#pragma once

#include "costate/detail/derive/inner_derivatives.hpp"
