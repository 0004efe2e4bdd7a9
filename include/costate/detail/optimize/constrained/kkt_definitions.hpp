// Defines check_kkt and examine_kkt, which both run a KktCheck.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/constrained/kkt_check.hpp"
#include "costate/detail/optimize/constrained/kkt_findings.hpp"
#include "costate/kkt.hpp"

namespace costate {

COSTATE_INLINE detail::KktFindings detail::examine_kkt(ConstrainedSolver& solver, const Eigen::VectorXd& p,
                                                       const Bounds<double>& bounds, const Eigen::VectorXd& scale,
                                                       double tolerance, double sign) {
  KktCheck check(solver, p, bounds, scale, tolerance);
  KktReport report = check.run();
  return {std::move(report), check.softest_direction(sign)};
}

template <Precision Scalar>
KktReport check_kkt(const ConstrainedProblem<Scalar>& problem, const Values& p, const KktOptions& options) {
  const detail::MaskedTraps traps;
  const auto size = static_cast<std::size_t>(problem.objective().parameters());
  detail::require_size(p, size, "p");
  const Eigen::VectorXd scale = detail::to_eigen(detail::broadcast(options.scale, size, 1, "scale").data(), size);
  if (!(options.tolerance > 0 && scale.allFinite() && scale.minCoeff() > 0)) {
    detail::misuse("the tolerance is ", options.tolerance, " and the least scale ", scale.minCoeff(),
                   ", expected positive numbers");
  }
  detail::ConstrainedSolver solver(problem, options.solver);
  const std::vector<std::string> names = detail::Access::inside(problem.objective()).names();
  const auto bounds = detail::read_bounds<double>(options.lower, options.upper, size, detail::EntryNames(names));
  KktReport report =
      detail::KktCheck(solver, detail::to_eigen(p.begin(), size), bounds, scale, options.tolerance).run();
  report.names = names;
  return report;
}

}  // namespace costate
