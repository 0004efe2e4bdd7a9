// Least squares over the members of a group.
#include <Eigen/LU>
#include <cmath>
#include <limits>

#include "support/checks.hpp"

using Eigen::VectorXd;

TEST_CASE("a fit to a group has the estimates and the covariance of the closed form") {
  // x' = -p[0] c x from x(0) = p[1], with a dose at t = 1, is measured as p[2] + x.
  int traces = 0;
  costate::Problem<> problem(1, 3);
  const auto c = problem.constants(1);
  problem.dynamics([&](In x, In p, Real t, Out dxdt) {
    ++traces;
    dxdt << -p[0] * c[0] * x[0];
  });
  problem.initial_state([](In p, Out x0) { x0 << p[1]; });
  problem.span(0, 3);
  const auto dose =
      problem.event_at({1}, VectorXd::Ones(1), [](In x, In p, Real t, In size, Out after) { after[0] += size[0]; });
  const auto seen =
      problem.least_squares({1, 2, 3}, VectorXd::Zero(3), [](In x, In p, Real t, Out y) { y << p[2] + x[0]; });

  constexpr Eigen::Index count = 40;
  const bool has_stiff_member = GENERATE(false, true);
  const Eigen::Vector3d truth(0.7, 2, 0.3);
  const Eigen::Vector3d sigma(0.1, 0.2, 0.05);
  Eigen::MatrixXd times(3, count);
  VectorXd rates(count);
  VectorXd exact(3 * count);
  Eigen::MatrixXd jacobian(3 * count, 3);
  for (Eigen::Index k = 0; k < count; ++k) {
    rates[k] = has_stiff_member && k == 3 ? 1e6 : 1 + static_cast<double>(k) / count;
    times.col(k) << (k % 2 == 0 ? 0.25 : 0.5), 2, 3;
    for (Eigen::Index i = 0; i < 3; ++i) {
      const double t = times(i, k);
      const double first = std::exp(-truth[0] * rates[k] * t);
      const double second = t > 1 ? static_cast<double>(k) * std::exp(-truth[0] * rates[k] * (t - 1)) : 0;
      exact[3 * k + i] = truth[2] + truth[1] * first + second;
      jacobian.row(3 * k + i) << -rates[k] * (t * truth[1] * first + (t - 1) * second), first, 1;
      jacobian.row(3 * k + i) /= sigma[i];
    }
  }
  // One datum is missing. Noise that is orthogonal to the Jacobian leaves the optimum at the truth.
  VectorXd noise = VectorXd::LinSpaced(3 * count, 0, 1000).array().sin();
  exact[4] = std::numeric_limits<double>::quiet_NaN();
  noise[4] = 0;
  jacobian.row(4).setZero();
  const Eigen::Matrix3d covariance = Eigen::Matrix3d(jacobian.transpose() * jacobian).inverse();
  noise -= jacobian * (covariance * (jacobian.transpose() * noise));

  costate::Batch batch(problem);
  for (Eigen::Index k = 0; k < count; ++k) {
    const VectorXd data = exact.segment(3 * k, 3) + sigma.cwiseProduct(noise.segment(3 * k, 3));
    batch.add()
        .set(c, rates[k])
        .set(dose, {1}, VectorXd::Constant(1, static_cast<double>(k)))
        .set(seen, times.col(k), data, sigma);
  }
  const auto best = costate::minimize(batch, {1, 1, 0});
  CHECK(best.converged);
  check_close(best.value, noise.squaredNorm() / 2, 1e-8);
  check_close(best.parameters, truth, 1e-7);
  check_close(best.covariance.reshaped(), covariance.reshaped(), 1e-6);
  // Each solve of a member alone traces the dynamics once.
  CHECK(traces < best.evaluations * count / 4);
}
