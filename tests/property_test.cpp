#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "support/checks.hpp"

namespace {

using Formula = std::function<Real(In x, In p, Real t)>;

// Random models in units of order 1. x[0] only rises, so that no branch on it can chatter.
class Models {
 public:
  explicit Models(unsigned seed)
      : random_(seed), states_(2 + pick(3)), kinds_(seed % 3 == 0 ? smooth_kinds : all_kinds) {}

  // Stated in other units: of each state, of the time and of the cost.
  costate::Problem<> problem() {
    const Eigen::VectorXd units = Eigen::VectorXd::NullaryExpr(states_, [&] { return unit(); });
    const double second = unit();
    const double worth = unit();
    const auto scaled = [=](const Formula& formula, double factor) -> Formula {
      return [=](In x, In p, Real t) { return factor * formula(x.cwiseQuotient(units), p, t / second); };
    };
    std::vector<Formula> slopes;
    slopes.reserve(static_cast<std::size_t>(states_));
    for (Eigen::Index i = 0; i < states_; ++i) {
      slopes.push_back(
          scaled([=, term = formula(3)](
                     In x, In p, Real t) { return i == 0 ? 1 + 0.4 * tanh(term(x, p, t)) : term(x, p, t) - x[i]; },
                 units[i] / second));
    }
    costate::Problem<> result(states_, 3);
    result.dynamics([=](In x, In p, Real t, Out dxdt) {
      std::ranges::transform(slopes, dxdt.begin(), [&](const Formula& slope) { return slope(x, p, t); });
    });
    result.initial_state([=](In p, Out x0) { x0 = units * (0.1 + 0.2 * p[0]); });
    result.span(0, 2 * second);
    result.terminal_cost(scaled([](In x, In p, Real t) { return x.squaredNorm() + p.sum(); }, worth));
    if (pick(2) == 0) {
      result.running_cost(scaled(formula(2), worth / second));
    }
    if (pick(2) == 0) {
      result.observation_cost(second * Eigen::VectorXd::LinSpaced(1 + pick(20), 0, 1.9), scaled(formula(2), worth));
    }
    const auto kick = [jump = scaled(formula(1), units[1])](In x, In p, Real t, Out after) {
      after[1] += jump(x, p, t);
    };
    if (kinds_ == all_kinds && pick(2) == 0) {
      result.event(scaled([](In x, In p, Real t) { return x[0] - 0.6 - p[1] * 0.7; }, 1), costate::Crossing::rising,
                   kick);
    }
    if (kinds_ == all_kinds && pick(2) == 0) {
      result.event_at([=](In p) { return second * (0.53 + p[2]); }, kick);
    }
    return result;
  }

  Eigen::VectorXd parameters() {
    return Eigen::VectorXd::NullaryExpr(3, [&] { return 0.3 + 0.6 * number(); });
  }

 private:
  static constexpr Eigen::Index smooth_kinds = 9;
  static constexpr Eigen::Index all_kinds = 14;

  Eigen::Index pick(Eigen::Index count) { return static_cast<Eigen::Index>(random_()) % count; }
  double number() { return static_cast<double>(random_()) / 0x1p32; }
  double unit() { return std::pow(10.0, 4 * (pick(5) - 2)); }

  Formula formula(int depth) {  // NOLINT(misc-no-recursion): bounded by `depth`
    const double c = number();
    const Eigen::Index j = pick(3);
    if (depth == 0) {
      return [=, i = pick(states_ + 1)](In x, In p, Real t) { return (i < x.size() ? x[i] : t) * p[j] - c; };
    }
    const Eigen::Index kind = pick(kinds_);
    const Formula first = formula(depth - 1);
    return [=, second = formula(depth - 1)](In x, In p, Real t) {
      const Real a = first(x, p, t);
      const Real b = second(x, p, t);
      const std::array<std::function<Real()>, all_kinds> choices{[&] { return a - c * b; },
                                                                 [&] { return tanh(a) * b; },
                                                                 [&] { return a / (1 + b * b); },
                                                                 [&] { return sin(a) + cos(b); },
                                                                 [&] { return exp(-a * a) * b; },
                                                                 [&] { return log(1 + a * a) - b; },
                                                                 [&] { return sqrt(1 + a * a + b * b); },
                                                                 [&] { return pow(2 + sin(a), tanh(b)); },
                                                                 [&] { return atan(a) + erf(b); },
                                                                 [&] { return abs(a) - b; },
                                                                 [&] { return max(a, b); },
                                                                 [&] { return clamp(a, -c, c) + b; },
                                                                 [&] { return where(t < c + p[j], a, b); },
                                                                 [&] { return x[0] < 0.3 + c + p[j] ? a : b; }};
      return choices[static_cast<std::size_t>(kind)]();
    };
  }

  std::mt19937 random_;
  Eigen::Index states_;
  Eigen::Index kinds_;
};

}  // namespace

TEST_CASE("every gradient method, back end and finite differences agree on random models", "[slow]") {
  const unsigned seed = GENERATE(range(0U, 90U));
  Models models(seed);
  const costate::Problem<> problem = models.problem();
  const Eigen::VectorXd p = models.parameters();
  const costate::GradientCheck check = costate::check_gradient(problem, p);
  INFO("seed " << seed << '\n' << check);
  CHECK(check.passed);
  const auto agrees = [&](const Eigen::VectorXd& gradient) { return gradient.isApprox(check.finite_difference, 1e-6); };
  std::vector<Method> methods = adaptive_methods();
  methods.push_back({"continuous", {.method = costate::GradientMethod::continuous_adjoint}});
  methods.push_back({"backward solve", {.method = costate::GradientMethod::backward_solve}});
  methods.push_back({"avx2", {.backend = costate::Backend::avx2}});
  for (const Method& method : methods) {
    INFO(method.name);
    CHECK(agrees(costate::gradient(problem, p, method.options).gradient));
  }
  const costate::Gradients many = costate::gradients(problem, Eigen::MatrixXd{{0.5, 0.6, 0.7}, {p[0], p[1], p[2]}});
  CHECK(agrees(many.gradients.row(1)));
  CHECK((seed % 3 != 0 || many.stats.together == 2));
}
