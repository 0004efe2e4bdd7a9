#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <vector>

#include "support/checks.hpp"

namespace {

using Formula = std::function<Real(In x, In p, Real t)>;

// What a model has besides its random formulas.
enum class Kind {
  plain,
  stiff,      // the last state follows its formula a thousand to a hundred thousand times as fast
  algebraic,  // it equals its formula, in implicit dynamics
  at_rest,    // it is fast, and stays at zero unless a further parameter moves from zero
  pulse,      // a narrow Gaussian or tanh pulse drives it
};

// Random models in units of order 1. x[0] only rises, so that no branch on it can chatter.
class Models {
 public:
  Models(unsigned seed, Kind kind)
      : random_(seed), states_(2 + pick(3)), kinds_(seed % 3 == 0 ? smooth_kinds : all_kinds), kind_(kind) {}

  // Stated in other units: of each state, of the time and of the cost.
  costate::Problem<> problem() {
    const Eigen::VectorXd units = Eigen::VectorXd::NullaryExpr(states_, [&] { return unit(); });
    const double second = second_ = unit();
    const double worth = unit();
    const auto scaled = [=](const Formula& formula, double factor) -> Formula {
      return [=](In x, In p, Real t) { return factor * formula(x.cwiseQuotient(units), p, t / second); };
    };
    std::vector<Formula> slopes;
    slopes.reserve(static_cast<std::size_t>(states_));
    for (Eigen::Index i = 0; i < states_; ++i) {
      slopes.push_back(
          scaled(i + 1 < states_ || kind_ == Kind::plain ? ordinary_slope(i) : last_slope(), units[i] / second));
    }
    costate::Problem<> result(states_, count_parameters());
    const auto dynamics = [=](In x, In p, Real t, Out dxdt) {
      std::ranges::transform(slopes, dxdt.begin(), [&](const Formula& slope) { return slope(x, p, t); });
    };
    if (kind_ == Kind::algebraic) {
      result.implicit_dynamics([=](In x, In xdot, In p, Real t, Out h) {
        dynamics(x, p, t, h);
        h.head(h.size() - 1) -= xdot.head(h.size() - 1);
      });
    } else {
      result.dynamics(dynamics);
    }
    result.initial_state([=, at_rest = kind_ == Kind::at_rest](In p, Out x0) {
      x0 = units * (0.1 + 0.2 * p[0]);
      x0[x0.size() - 1] *= at_rest ? 0 : 1;
    });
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

  // Steps this short cannot miss the pulse of the latest problem, whatever the library does. Zero without a pulse.
  [[nodiscard]] double safe_step() const { return pulse_width_ * second_; }

  Eigen::VectorXd parameters() {
    return Eigen::VectorXd::NullaryExpr(count_parameters(),
                                        [&](Eigen::Index k) { return k < 3 ? 0.3 + 0.6 * number() : 0; });
  }

 private:
  static constexpr Eigen::Index smooth_kinds = 9;
  static constexpr Eigen::Index all_kinds = 14;

  [[nodiscard]] Eigen::Index count_parameters() const { return kind_ == Kind::at_rest ? 4 : 3; }

  Formula ordinary_slope(Eigen::Index i) {
    return [=, term = formula(3)](In x, In p, Real t) {
      return i == 0 ? 1 + 0.4 * tanh(term(x, p, t)) : term(x, p, t) - x[i];
    };
  }

  // The formula that the last state follows does not read that state, so that it has one solution.
  Formula last_slope() {
    const Eigen::Index last = states_ - 1;
    const Formula target = [=, term = formula(2)](In x, In p, Real t) {
      costate::Vector<> others = x;
      others[last] = x[0];
      return term(others, p, t);
    };
    const double rate = kind_ == Kind::algebraic ? 1 : std::pow(10.0, 3 + 2 * number());
    if (kind_ == Kind::at_rest) {
      return [=](In x, In p, Real t) { return rate * (p[3] * target(x, p, t) - x[last]); };
    }
    if (kind_ != Kind::pulse) {
      return [=](In x, In p, Real t) { return rate * (target(x, p, t) - x[last]); };
    }
    pulse_width_ = std::pow(10.0, -2 - 1.3 * number());
    return [=, centre = 0.1 + 1.7 * number(), width = pulse_width_, is_gaussian = pick(2) == 0](In x, In p, Real t) {
      const Real s = (t - centre) / width;
      return target(x, p, t) - x[last] + p[1] * (is_gaussian ? exp(-s * s) : tanh(s) - tanh(s - 3)) / width;
    };
  }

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
  Kind kind_;
  double second_ = 1;
  double pulse_width_ = 0;
};

// Those that can take the kind of model.
std::vector<Method> methods_for(Kind kind) {
  using costate::GradientMethod;
  if (kind != Kind::plain && kind != Kind::pulse) {
    return {{"default", {}},
            {"discrete", {.method = GradientMethod::discrete_adjoint}},
            {"forward", {.method = GradientMethod::forward_sensitivities}},
            {"radau", {.stepper = costate::Stepper::radau()}},
            {"checkpoints", {.checkpoints = 20}},
            {"interpreter", {.backend = costate::Backend::interpreter}}};
  }
  std::vector<Method> methods = adaptive_methods();
  methods.push_back({"continuous", {.method = GradientMethod::continuous_adjoint}});
  methods.push_back({"backward solve", {.method = GradientMethod::backward_solve}});
  methods.push_back({"avx2", {.backend = costate::Backend::avx2}});
  return methods;
}

}  // namespace

TEST_CASE("every gradient method, back end and finite differences agree on random models", "[slow]") {
  const Kind kind = GENERATE(Kind::plain, Kind::stiff, Kind::algebraic, Kind::at_rest, Kind::pulse);
  const unsigned seed = GENERATE_COPY(range(0U, kind == Kind::plain ? 45U : 9U));
  INFO("kind " << static_cast<int>(kind) << ", seed " << seed);
  Models models(seed, kind);
  const costate::Problem<> problem = models.problem();
  const Eigen::VectorXd p = models.parameters();
  const costate::GradientCheck check = costate::check_gradient(problem, p, {.max_step = models.safe_step()});
  INFO(check);
  CHECK(check.passed);
  const auto agrees = [&](const Eigen::VectorXd& gradient) { return gradient.isApprox(check.finite_difference, 1e-6); };
  for (const Method& method : methods_for(kind)) {
    INFO(method.name);
    CHECK(agrees(costate::gradient(problem, p, method.options).gradient));
  }
  Eigen::MatrixXd rows(2, p.size());
  rows << 0.9 * p.transpose(), p.transpose();
  const costate::Gradients many = costate::gradients(problem, rows);
  CHECK(agrees(many.gradients.row(1)));
  CHECK((kind != Kind::plain || seed % 3 != 0 || many.stats.together == 2));
}
