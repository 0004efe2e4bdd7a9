// Declares the KKT check for the constrained search. The part of the compiled form that needs Ipopt is built apart, and
// so can call the check without compiling it a second time.
#pragma once

#include <Eigen/Core>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/optimize/bounds.hpp"
#include "costate/detail/optimize/constrained/constrained_solver.hpp"
#include "costate/kkt_report.hpp"

namespace costate::detail {

struct KktFindings {
  KktReport report;
  Eigen::VectorXd softest;  // see KktCheck::softest_direction
};

// Each parameter is measured by |p| or by its `scale`, whichever is larger. `sign` is -1 if a maximum is wanted.
COSTATE_INLINE KktFindings examine_kkt(ConstrainedSolver& solver, const Eigen::VectorXd& p,
                                       const Bounds<double>& bounds, const Eigen::VectorXd& scale, double tolerance,
                                       double sign);

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/constrained/kkt_definitions.hpp"
#endif
