// Plain types for the callables keep the tests quick to compile.
#pragma once

#include <costate/costate.hpp>

using Real = costate::Real;
using In = const costate::Vector<>&;
using Out = costate::Vector<>&;
