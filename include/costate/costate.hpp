// Gradients of ODE-constrained objectives, their check, batches, and minimize.
#pragma once

#include "costate/batch_solver.hpp"
#include "costate/check_gradient.hpp"
#include "costate/convolution.hpp"
#include "costate/derivatives.hpp"
#include "costate/external.hpp"
#include "costate/integrators.hpp"
#include "costate/minimize.hpp"
#include "costate/solver.hpp"
#include "costate/table.hpp"
