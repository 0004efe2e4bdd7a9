// Fits with the real Ceres and NLopt. Expected values are closed forms.
#include <ceres/problem.h>
#include <ceres/solver.h>
#include <cmath>
#include <costate/ceres.hpp>
#include <nlopt.hpp>
#include <vector>

#include "support/checks.hpp"

namespace {

// x = p0 exp(p1 t), with exact data from (2, -0.5) and one missing value.
costate::Problem<> exponential_fit() {
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[1] * x[0]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 3);
  problem.least_squares({0, 1, 2, 3}, Eigen::Vector4d(2, 2 * std::exp(-0.5), NAN, 2 * std::exp(-1.5)));
  return problem;
}

}  // namespace

TEST_CASE("Ceres fits through the adapter") {
  const costate::Problem<> problem = exponential_fit();
  std::vector<double> p{1, 1};
  ceres::Problem fit;
  fit.AddResidualBlock(new costate::CeresCost(problem), nullptr, p.data());
  ceres::Solver::Options options;
  options.linear_solver_type = ceres::DENSE_QR;
  ceres::Solver::Summary summary;
  ceres::Solve(options, &fit, &summary);
  CHECK(summary.termination_type == ceres::CONVERGENCE);
  CHECK(summary.num_residuals == 3);
  check_close(p, {2, -0.5});

  const std::vector<double> blows_up{1, 1e6};
  const double* const block = blows_up.data();
  Eigen::Vector3d residuals;
  CHECK_FALSE(costate::CeresCost(problem).Evaluate(&block, residuals.data(), nullptr));
  const auto other = scalar_problem(1, 0, 1, [](Real x, In p, Real t) { return p[0]; });
  CHECK_THAT(misuse_of([&] { const costate::CeresCost cost(other); }), contains("all least_squares"));
}

TEST_CASE("NLopt minimises with a Solver") {
  const costate::Problem<> problem = exponential_fit();
  std::vector<double> p{1, 0};
  costate::Solver solver(problem);
  nlopt::opt optimizer(nlopt::LD_LBFGS, 2);
  optimizer.set_min_objective(
      [](const std::vector<double>& at, std::vector<double>& gradient, void* data) {
        auto& objective = *static_cast<costate::Solver<>*>(data);
        return gradient.empty() ? objective.value(at) : objective(at, gradient);
      },
      &solver);
  optimizer.set_xtol_rel(1e-8);
  double value = 0;
  optimizer.optimize(p, value);
  check_close(p, {2, -0.5});
}
