// The part of the compiled form that solves batches. Only one translation unit of a program may include it.
#pragma once

#include "costate/detail/batch/batch_solver_definitions.hpp"

namespace costate {

template class BatchSolver<double>;
template class BatchSolver<float>;

template detail::QuadraticPair<double> detail::sum_squares<double>(BatchSolver<double>&, const Values&, Jacobian);
template detail::QuadraticPair<double> detail::sum_squares<double>(BatchSolver<float>&, const Values&, Jacobian);

}  // namespace costate
