// The code of the compiled form. Define COSTATE_COMPILED in every translation unit of a program, and include this
// header in exactly one of them. The CMake target costate::compiled does both. A program that uses ipopt.hpp
// includes implementation_with_ipopt.hpp instead.
#pragma once

#ifdef COSTATE_HEADER_ONLY
#error "costate was already included in its header-only form. Define COSTATE_COMPILED before any of its headers."
#else

#ifndef COSTATE_COMPILED
#define COSTATE_COMPILED
#endif

#include "costate/detail/base/instances.hpp"
#include "costate/detail/batch/instances.hpp"
#include "costate/detail/control/direct/instances.hpp"
#include "costate/detail/control/instances.hpp"
#include "costate/detail/derive/instances.hpp"
#include "costate/detail/integrate/instances.hpp"
#include "costate/detail/io/instances.hpp"
#include "costate/detail/neural/instances.hpp"
#include "costate/detail/optimize/instances.hpp"
#include "costate/detail/sensitivity/instances.hpp"
#include "costate/detail/trace/instances.hpp"

#endif
