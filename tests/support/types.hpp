// Plain types for the callables keep the tests quick to compile.
#pragma once

// The benchmarks compile the library themselves.
#ifdef TESTS_DIR
#include "support/instances.hpp"
#else
#include <costate/costate.hpp>
#endif

using Real = costate::Real;
using In = const costate::Vector<>&;
using Out = costate::Vector<>&;
