// Callables with so many paths that these are merged. Every answer is a closed form.
#include <algorithm>
#include <cmath>
#include <vector>

#include "support/checks.hpp"

namespace {

constexpr int cells = 120;

// The time at which cell i passes zero if p = 1. The cells do so in no particular order.
double onset(int i) { return (i * 37 % cells + 0.5) / cells; }

// x[i] = p t - onset(i) up to t = 1, with this running cost.
costate::Problem<> rising_cells(const std::function<Real(In x)>& cost) {
  costate::Problem<> problem(cells, 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt.setConstant(p[0]); });
  problem.initial_state(Eigen::VectorXd::NullaryExpr(cells, [](int i) { return -onset(i); }).eval());
  problem.span(0, 1);
  problem.running_cost([=](In x, In p, Real t) { return cost(x); });
  return problem;
}

// At p = 1, for the cost that is g(x) in each cell above zero. `integral` is that of g from zero.
double sum_over_cells(const std::function<double(double)>& g, const std::function<double(double)>& integral) {
  double derivative = 0;
  for (int i = 0; i < cells; ++i) {
    derivative += g(1 - onset(i)) - integral(1 - onset(i));
  }
  return derivative;
}

// x' = -x / 50, and `rate` * p[i] more from t = i to i + 1.5.
costate::Problem<> infusions(const double& rate) {
  costate::Problem<> problem = scalar_problem(cells, 0, cells + 1, [&](Real x, In p, Real t) {
    Real input = 0;
    for (int i = 0; i < cells; ++i) {
      if (t >= i && t < i + 1.5) {
        input += rate * p[i];
      }
    }
    return input != 0 ? input - x / 50 : -x / 50;
  });
  return problem;
}

Eigen::VectorXd gradient_of_infusions() {
  return Eigen::VectorXd::NullaryExpr(cells,
                                      [](int i) { return 50 * std::exp((i - cells - 1) / 50.0) * std::expm1(0.03); });
}

}  // namespace

TEST_CASE("branches in time share their kernels") {
  const double rate = 1;
  for (const costate::Options& options : {costate::Options{}, costate::Options{.checkpoints = 20}}) {
    const auto result = costate::gradient(infusions(rate), Eigen::VectorXd::Ones(cells), options);
    check_close(result.gradient, gradient_of_infusions());
    CHECK(result.stats.traces < cells / 2);
  }
}

TEST_CASE("merged paths follow a captured value, and do not depend on earlier solves") {
  double rate = 1;
  costate::Solver solver(infusions(rate));
  const Eigen::VectorXd first = solver.gradient(Eigen::VectorXd::Ones(cells)).gradient;
  const auto again = solver.gradient(Eigen::VectorXd::Ones(cells));
  CHECK(again.gradient == first);
  CHECK(again.stats.traces == 0);
  rate = 2;
  check_close(solver.gradient(Eigen::VectorXd::Ones(cells)).gradient, (2 * gradient_of_infusions()).eval());
}

TEST_CASE("independent branches add up, and a side that is not taken may be undefined") {
  // Without a margin the root is at the edge of its domain, and the solve is repeated with care.
  const double margin = GENERATE(0.01, 0.0);
  const std::size_t solves = margin == 0 ? 2 : 1;
  const auto problem = rising_cells([=](In x) {
    Real sum = 0;
    for (const Real& level : x) {
      if (level > 0) {
        const Real u = level + margin;
        sum += level < 0.31 ? u * u * sqrt(u) : 1 / level * abs(level);
      }
    }
    return sum;
  });
  const auto result = costate::gradient(problem, 1);
  const auto g = [&](double x) { return x < 0.31 ? std::pow(x + margin, 2.5) : 1; };
  const auto integral = [&](double x) {
    return (std::pow(std::min(x, 0.31) + margin, 3.5) - std::pow(margin, 3.5)) / 3.5 + std::max(x - 0.31, 0.0);
  };
  check_close(result.gradient, sum_over_cells(g, integral));
  CHECK(result.stats.traces < solves * cells / 2);
}

TEST_CASE("a callable may keep plain numbers between its branches") {
  const auto problem = rising_cells([](In x) {
    int count = 0;
    for (const Real& level : x) {
      count += level > 0 ? 1 : 0;
    }
    return Real(count * count);
  });
  // The cost rises by 2 k + 1 at the time (k + 1/2) / (cells p).
  double derivative = 0;
  for (int k = 0; k < cells; ++k) {
    derivative += (2 * k + 1) * (k + 0.5) / cells;
  }
  check_close(costate::gradient(problem, 1).gradient, derivative);
}

TEST_CASE("a callable is not run where its comparisons keep it from going", "[slow]") {
  bool has_strayed = false;
  const costate::Function root(
      [&](double x) {
        has_strayed = has_strayed || x < -0.5;
        return x * x;
      },
      [](double x) { return 2 * x; });
  const std::vector<std::function<Real(Real)>> costs{[&](Real x) {
                                                       has_strayed = has_strayed || x > 2;
                                                       return x > 0 ? x * x : 0;
                                                     },
                                                     [&](Real x) {
                                                       x = x < 0 ? 0 : x;
                                                       for (double knot = 0.5; x < knot; knot -= 0.5) {
                                                         has_strayed = has_strayed || knot <= 0;
                                                       }
                                                       return x * x;
                                                     },
                                                     [&](Real x) { return root(x < 0 ? 0 : x); }};
  for (const auto& cost : costs) {
    const auto problem = rising_cells([&](In x) {
      Real sum = 0;
      for (const Real& level : x) {
        sum += cost(level);
      }
      return sum;
    });
    check_close(costate::gradient(problem, 1).gradient,
                sum_over_cells([](double x) { return x * x; }, [](double x) { return x * x * x / 3; }));
    CHECK_FALSE(has_strayed);
  }
}

TEST_CASE("a callable is not run at times that stop_when keeps it from") {
  int furthest = 0;
  auto problem = scalar_problem(1, 0, 1e6, [&](Real x, In p, Real t) {
    int day = 0;
    while (t >= day + 1) {
      furthest = std::max(furthest, ++day);
    }
    return p[0] * day;
  });
  problem.stop_when([](In x, In p, Real t) { return t - 100.5; });
  check_close(costate::gradient(problem, 1).gradient, 99 * 50 + 50);
  CHECK(furthest == 100);
}

// The inflow to x[0] is the constant 0.1 until t = 0.803, and x[1] only serves to make many paths.
TEST_CASE("a function whose result goes unused still gets its true argument") {
  double least = 1e9;
  const costate::Function inflow(
      [&](double temperature) {
        least = std::min(least, temperature);
        return 0.1;
      },
      [](double) { return 0.0; });
  costate::Problem<> problem(2, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) {
    const Real y = inflow(300 * sqrt(1 + x[0] * x[0]));
    dxdt << -p[0] * x[0], -x[1];
    for (int i = 0; i < 100; ++i) {
      dxdt[1] += t > (i + 0.5) / 100 ? 0.01 * x[0] : 0;
    }
    dxdt[0] += t < 0.803 ? y : 0;
  });
  problem.initial_state({1, 0});
  problem.span(0, 1);
  problem.terminal_cost([](In x, In p, Real t) { return x[0]; });
  check_close(costate::gradient(problem, {1}).value, std::exp(-1) * (1 + 0.1 * std::expm1(0.803)));
  CHECK(least >= 300);
}
