// Random models that slide on several surfaces. Each is made of independent units  y' = a sin(w t + phase) - b sign(y),
// which have a closed form. The states are mixtures of the y, and each sign is written in a way of its own.
#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

#include "support/sliding.hpp"

namespace sliding {
namespace {

constexpr double random_span = 8;

struct Unit {
  double frequency;
  double phase;
  double start;
  std::size_t spelling;

  // The first time after `from` at which `holds` fails, or the end.
  static double first_failure(double from, const std::function<bool(double)>& holds) {
    constexpr double stride = 2e-3;
    double to = from + stride;
    for (; to < random_span && holds(to); to += stride) {
      from = to;
    }
    to = std::min(to, random_span);
    for (int halvings = 0; halvings < 50; ++halvings) {
      const double middle = (from + to) / 2;
      (holds(middle) ? from : to) = middle;
    }
    return to;
  }

  // y at the end plus its integral.
  [[nodiscard]] double cost(double a, double b) const {
    const auto angle = [&](double t) { return frequency * t + phase; };
    double y = start;
    double integral = 0;
    for (double t = 0; t < random_span;) {
      if (y == 0 && std::abs(a * std::sin(angle(t))) <= b) {
        t = first_failure(t, [&](double s) { return std::abs(a * std::sin(angle(s))) <= b; });
      }
      const double side = std::copysign(1, y == 0 ? std::sin(angle(t)) : y);
      const double level = y + a / frequency * std::cos(angle(t));
      const auto moving = [&](double s) { return level - a / frequency * std::cos(angle(s)) - side * b * (s - t); };
      const double end = first_failure(t, [&](double s) { return side * moving(s) > 0; });
      integral += (level - side * b * (end - t) / 2) * (end - t) -
                  a / (frequency * frequency) * (std::sin(angle(end)) - std::sin(angle(t)));
      y = end < random_span ? 0 : moving(end);
      t = end;
    }
    return y + integral;
  }
};

void check_seed(unsigned seed) {
  std::mt19937 random(seed);
  const auto draw = [&](double low, double high) {
    return low + (high - low) * static_cast<double>(random()) / 0x1p32;
  };
  const int n = 1 + static_cast<int>(seed % 4);
  std::vector<Unit> units;
  Eigen::VectorXd p(2 * n);
  Eigen::VectorXd y0(n);
  Eigen::MatrixXd mixing = Eigen::MatrixXd::Identity(n, n);
  for (Eigen::Index i = 0; i < n; ++i) {
    units.push_back({draw(0.5, 2), draw(0, 6), draw(-1, 1), random() % spellings});
    y0[i] = units.back().start;
    p[2 * i] = draw(0.8, 2);
    p[2 * i + 1] = draw(0.5, 1.2);
    for (Eigen::Index j = 0; j < n && seed % 3 != 0; ++j) {
      mixing(i, j) += draw(-0.3, 0.3);
    }
  }
  const Eigen::MatrixXd unmixing = mixing.inverse();

  costate::Problem<> problem(n, 2L * n);
  problem.dynamics([=](In x, In q, Real t, Out dxdt) {
    costate::Vector<> y = unmixing * x;
    for (Eigen::Index i = 0; i < n; ++i) {
      const Unit& unit = units[static_cast<std::size_t>(i)];
      y[i] = q[2 * i] * sin(unit.frequency * t + unit.phase) - signed_like(unit.spelling, q[2 * i + 1], y[i]);
    }
    dxdt = mixing * y;
  });
  problem.initial_state(Eigen::VectorXd(mixing * y0));
  problem.span(0, random_span);
  const auto sum = [=](In x, In q, Real t) { return Real((unmixing * x).sum()); };
  problem.running_cost(sum);
  problem.terminal_cost(sum);

  check_nearby(problem, p, 0, [&](const Eigen::VectorXd& q) {
    double total = 0;
    for (Eigen::Index i = 0; i < n; ++i) {
      total += units[static_cast<std::size_t>(i)].cost(q[2 * i], q[2 * i + 1]);
    }
    return total;
  });
}

TEST_CASE("random models slide as their closed forms do", "[slow]") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    INFO("seed " << seed);
    CHECK_NOTHROW(check_seed(seed));
  }
}

}  // namespace
}  // namespace sliding
