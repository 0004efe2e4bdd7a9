// Gradients of ODE-constrained objectives, their check, and minimize.
#pragma once

#include "costate/autodiff/external.hpp"
#include "costate/autodiff/gamma.hpp"
#include "costate/autodiff/table.hpp"
#include "costate/sensitivity/solver.hpp"
