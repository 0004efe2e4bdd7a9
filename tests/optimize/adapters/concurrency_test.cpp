// Ipopt and Ceres from several threads at once. Expected values are closed forms.
#include <array>
#include <ceres/problem.h>
#include <ceres/solver.h>
#include <cmath>
#include <costate/ceres.hpp>
#include <costate/control.hpp>
#include <costate/ipopt.hpp>
#include <future>
#include <vector>

#include "support/checks.hpp"
#include "support/controls.hpp"

namespace {

// The least |p|^2 with a sum of 1 is 1 / count.
double shortest_with_unit_sum(int count, const costate::MinimizeOptions& options = {}) {
  costate::ConstrainedProblem problem(count, [](In p) { return p.squaredNorm(); });
  problem.equality([](In p) { return p.sum(); }, 1);
  return costate::minimize(problem, Eigen::VectorXd::Zero(count), options).value;
}

}  // namespace

TEST_CASE("several threads run Ipopt at once") {
  const auto problem = controls::double_integrator();
  const double alone = costate::optimal_control(problem).value;
  check_close(alone, 1 + 2 * std::sqrt(1.5));
  std::array<std::future<std::array<double, 2>>, 4> results;
  for (auto& result : results) {
    result = std::async(std::launch::async, [&] {
      return std::array{costate::optimal_control(problem).value, shortest_with_unit_sum(5)};
    });
  }
  for (auto& result : results) {
    const auto [time, length] = result.get();
    CHECK(time == alone);
    check_close(length, 0.2);
  }
}

TEST_CASE("a callback of Ipopt may run Ipopt, or wait for a thread that does") {
  const std::launch where = GENERATE(std::launch::deferred, std::launch::async);
  double inner = 0;
  const auto search_inside = [&](const costate::Iteration&) {
    inner = std::async(where, [] { return shortest_with_unit_sum(4); }).get();
    return false;
  };
  check_close(shortest_with_unit_sum(2, {.stop_if = search_inside}), 0.5);
  check_close(inner, 0.25);
}

TEST_CASE("one CeresCost serves many residual blocks on several threads") {
  // x = p0 exp(p1 t), with exact data from (2, -0.5).
  costate::Problem<> problem(1, 2);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << p[1] * x[0]; });
  problem.initial_state([](In p, Out x0) { x0 << p[0]; });
  problem.span(0, 3);
  const Eigen::VectorXd times = Eigen::VectorXd::LinSpaced(20, 0, 3);
  problem.least_squares(times, Eigen::VectorXd(2 * (-times / 2).array().exp()));

  std::vector<Eigen::Vector2d> blocks(32);
  ceres::Problem fit;
  auto* const cost = new costate::CeresCost(problem);
  double start = 1;
  for (Eigen::Vector2d& p : blocks) {
    p << (start += 0.05), 0;
    fit.AddResidualBlock(cost, nullptr, p.data());
  }
  ceres::Solver::Options options;
  options.linear_solver_type = ceres::DENSE_QR;
  options.num_threads = 2;
  options.parameter_tolerance = 1e-12;
  ceres::Solver::Summary summary;
  ceres::Solve(options, &fit, &summary);
  for (const Eigen::Vector2d& p : blocks) {
    check_close(p, {2, -0.5});
  }
}
