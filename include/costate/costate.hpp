// Gradients of ODE-constrained objectives, their check, batches, and minimize.
#pragma once

#include "costate/autodiff/external.hpp"
#include "costate/autodiff/table.hpp"
#include "costate/batch/batch_solver.hpp"
#include "costate/optimize/minimize.hpp"
#include "costate/sensitivity/check_gradient.hpp"
#include "costate/sensitivity/solver.hpp"
