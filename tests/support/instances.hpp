// The library's large templates, which instances.cpp compiles once and with optimisation for all tests. The tests
// themselves then need none.
#pragma once

#include <costate/neural.hpp>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a keyword and a type
#define COSTATE_TEST_SOLVERS(prefix, Scalar)                 \
  prefix template class costate::ForwardIntegrator<Scalar>;  \
  prefix template class costate::AdjointIntegrator<Scalar>;  \
  prefix template class costate::Solver<Scalar>;             \
  prefix template class costate::detail::Dispatcher<Scalar>; \
  prefix template class costate::detail::NetworkSolver<Scalar>;

#define COSTATE_TEST_SEARCHES(prefix)                                \
  prefix template class costate::detail::GradientChecker<double>;    \
  prefix template class costate::detail::ProductRule<costate::Real>; \
  prefix template class costate::BatchSolver<double>;                \
  prefix template class costate::ObjectiveSolver<double>;            \
  prefix template class costate::detail::Minimizer<double>;          \
  prefix template class costate::detail::Trainer<Eigen::VectorXd>;   \
  prefix template class costate::detail::NetworkSweeps<double>;
// NOLINTEND(bugprone-macro-parentheses)

COSTATE_TEST_SOLVERS(extern, double)
COSTATE_TEST_SOLVERS(extern, float)
COSTATE_TEST_SEARCHES(extern)
