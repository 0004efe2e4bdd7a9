#include <array>
#include <cmath>
#include <costate/detail/integrate/methods/stabilized_tableau.hpp>
#include <numbers>
#include <utility>

#include "support/checks.hpp"

namespace {

using Eigen::Index;
using Eigen::VectorXd;

constexpr Index side = 20;
constexpr double angle = 2 * std::numbers::pi / side;

VectorXd wave() {
  return VectorXd::NullaryExpr(side * side, [](Index k) {
    const Index diagonal = k % side + k / side;
    return 2 + std::cos(angle * static_cast<double>(diagonal));
  });
}

// u' = p0 L u + drift D u - p1 cos(t) u on a periodic grid, and F = |u(1)|^2.
costate::Problem<> heat_on_grid(double drift = 0) {
  costate::Problem<> problem(side * side, 2);
  problem.dynamics([=](In u, In p, Real t, Out dudt) {
    const auto at = [&](Index i, Index j) { return u[(i + side) % side * side + (j + side) % side]; };
    for (Index k = 0; k < side * side; ++k) {
      const Index i = k / side;
      const Index j = k % side;
      dudt[k] = p[0] * (at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * u[k]) +
                drift * (at(i + 1, j) - at(i - 1, j)) - p[1] * cos(t) * u[k];
    }
  });
  problem.initial_state(wave());
  problem.span(0, 1);
  problem.terminal_cost([](In u, In p, Real t) { return u.squaredNorm(); });
  return problem;
}

}  // namespace

TEST_CASE("the stabilised method is stable over its reach, and has order 4") {
  for (std::size_t stages = 6; stages <= 64; ++stages) {
    const costate::detail::StabilizedTableau method(stages);
    // One step of length 1 on y' = f(t, y) from y = 1.
    const auto step = [&](const auto& f) {
      double before = 1;
      double g = 1;
      for (std::size_t j = 0; j < method.mu.size(); ++j) {
        before = std::exchange(g, g + method.kappa[j] * (g - before) + method.mu[j] * f(method.c[j], g));
      }
      std::array<double, 4> k{};
      double y = g;
      for (std::size_t i = 0; i < 4; ++i) {
        k[i] = f(method.c[method.mu.size() + i], y);
        y = g + costate::detail::dot(method.a[i].data(), k.data(), i + 1);
      }
      return y;
    };
    double largest = 0;
    for (int k = 0; k <= 500; ++k) {
      const double z =
          -costate::detail::StabilizedTableau::reach(stages) * (1 - std::cos(k * std::numbers::pi / 500)) / 2;
      largest = std::max(largest, std::abs(step([&](double, double y) { return z * y; })));
    }
    // y' = (1 + t) y^2
    const auto error = [&](double h) {
      return step([&](double c, double y) { return h * (1 + h * c) * y * y; }) - 1 / (1 - h - h * h / 2);
    };
    CAPTURE(stages);
    CHECK(largest <= 1);
    CHECK(std::log2(error(0.02) / error(0.01)) > 4.8);
  }
}

TEST_CASE("diffusion on a grid takes stabilised steps, and has its closed-form gradient", "[slow]") {
  const double drift = GENERATE(0, 1000);
  const Eigen::Vector2d p(drift == 0 ? 400 : 10, 0.7);
  const double rate = 4 * (std::cos(angle) - 1);
  const double fading = side * side * std::exp(-2 * p[1] * std::sin(1));
  const double of_wave = fading / 2 * std::exp(2 * rate * p[0]);
  const Eigen::Vector2d expected(2 * rate * of_wave, -2 * std::sin(1) * (4 * fading + of_wave));
  const auto result = costate::gradient(heat_on_grid(drift), p);
  CHECK(result.gradient.isApprox(expected, 1e-7));
  if (drift == 0) {
    CHECK(result.stats.forward.stabilized_steps > 0);
    CHECK(result.stats.forward.implicit_steps + result.stats.reverse.implicit_steps == 0);
    CHECK(costate::gradient(heat_on_grid(), p, {.checkpoints = 9}).gradient == result.gradient);
    for (const auto method :
         {costate::GradientMethod::discrete_adjoint, costate::GradientMethod::forward_sensitivities}) {
      CHECK(costate::gradient(heat_on_grid(), p, {.method = method}).gradient.isApprox(expected, 1e-7));
    }
  }
}

TEST_CASE("very stiff diffusion turns to implicit steps, and rounding does not hold them back", "[slow]") {
  const double diffusion = GENERATE(1e5, 1e6, 1e8);
  CAPTURE(diffusion);
  // Stabilised steps alone would number 0.2 for each unit of diffusion.
  const auto result = costate::gradient(heat_on_grid(), {diffusion, 0.7}, {.max_steps = 3000});
  const double value = 4 * side * side * std::exp(-2 * 0.7 * std::sin(1));
  check_close(result.value, value);
  check_close(result.gradient, {0, -2 * std::sin(1) * value});
  CHECK(result.stats.forward.implicit_steps > 0);
}

TEST_CASE("rounding that rejects no step does not keep the steps short", "[slow]") {
  // The derivative with respect to the diffusion is a sum that cancels. The mean is (1 - exp(-p1)) / p1.
  constexpr Index n = 30;
  costate::Problem<> plate(n * n, 2);
  plate.dynamics([](In u, In p, Real t, Out dudt) {
    const auto at = [&](Index i, Index j) {
      return u[std::clamp<Index>(i, 0, n - 1) * n + std::clamp<Index>(j, 0, n - 1)];
    };
    for (Index k = 0; k < n * n; ++k) {
      const Index i = k / n;
      const Index j = k % n;
      dudt[k] = p[0] * (at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * u[k]) - p[1] * u[k];
    }
    dudt[0] += n * n;
  });
  plate.initial_state(VectorXd::Zero(n * n));
  plate.span(0, 1);
  plate.terminal_cost([](In u, In p, Real t) { return u[n + 2]; });
  check_close(costate::gradient(plate, {GENERATE(9e7, 9e9), 1}, {.max_steps = 5000}).gradient[1], 2 * std::exp(-1) - 1);
}

TEST_CASE("the loops of a grid give what the interpreter does") {
  const Index n = GENERATE(31, 32, 45, 70);
  const VectorXd weights = VectorXd::LinSpaced(n, 1, 2);
  costate::Problem<> problem(n, n + 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    const Real mean = x.mean();
    for (Index i = 0; i < n; ++i) {
      dxdt[i] = weights[i] * sin(x[(i + 1) % n] - x[i] + t) + p[i] * exp(-x[i] * x[i]) - p[n] * mean * atan(x[i]);
    }
  });
  problem.initial_state(weights);
  problem.span(0, 1);
  problem.running_cost([](In x, In p, Real t) { return x.squaredNorm(); });
  const VectorXd p = VectorXd::LinSpaced(n + 1, -1, 1);
  const VectorXd expected = costate::gradient(problem, p, {.backend = costate::Backend::interpreter}).gradient;
  check_close(costate::gradient(problem, p).gradient, expected, 1e-9);
  check_close(costate::gradient(problem, p, {.backend = costate::Backend::avx2}).gradient, expected, 1e-9);
}

TEST_CASE("loops read the result of a matrix product") {
  // x' = x (A x) with a diagonal A, so x_i = 1 / (1 - a_i t).
  const Index n = GENERATE(32, 45);
  costate::Problem<> problem(n, n * n);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt = x.cwiseProduct(p.reshaped(n, n) * x); });
  problem.initial_state(VectorXd::Ones(n));
  problem.span(0, 1);
  problem.running_cost([](In x, In p, Real t) { return x.cwiseInverse().sum(); });
  const VectorXd a = VectorXd::LinSpaced(n, -2, -1);
  const VectorXd p = Eigen::MatrixXd(a.asDiagonal()).reshaped();
  const auto result = costate::gradient(problem, p);
  check_close(result.value, (1 - a.array() / 2).sum(), 1e-9);
  check_close(result.gradient.reshaped(n, n).diagonal(), VectorXd::Constant(n, -0.5), 1e-8);
  check_close(result.gradient, costate::gradient(problem, p, {.backend = costate::Backend::interpreter}).gradient,
              1e-9);
}

TEST_CASE("stabilised steps keep near a loose tolerance") {
  const double rtol = GENERATE(1e-3, 1e-5);
  const double rate = 4 * (std::cos(angle) - 1);
  const double expected = side * side * std::exp(-2 * 10 * std::sin(1)) * (4 + std::exp(2 * rate * 400) / 2);
  const auto result = costate::gradient(heat_on_grid(), {400, 10}, {.rtol = rtol});
  CHECK(result.stats.forward.stabilized_steps > 0);
  check_close(result.gradient[1], -2 * std::sin(1) * expected, 20 * rtol);
}
