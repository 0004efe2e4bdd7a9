#include <cmath>
#include <costate/detail/compile/kernel.hpp>
#include <costate/detail/derive/reverse_mode.hpp>
#include <cstring>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::Backend;
using costate::detail::Slot;

constexpr std::size_t input_count = 6;
constexpr std::size_t result_count = 5;

// A seeded formula with every kind of operation, and more live values than there are registers.
template <class T>
std::vector<T> random_formula(unsigned seed, std::vector<T> values) {
  using std::abs, std::atan, std::atan2, std::cos, std::exp, std::hypot, std::log, std::max, std::min, std::pow,
      std::sin, std::sqrt, std::tanh;
  static const costate::Function cube([](double u) { return u * u * u; }, [](double u) { return 3 * u * u; });
  std::mt19937 random(seed);
  const auto pick = [&] { return values[random() % values.size()]; };
  for (unsigned k = 0; k < 20 + seed % 200; ++k) {
    const T a = pick();
    const T b = pick();
    const T c = pick();
    T chosen;
    T called;
    if constexpr (std::is_same_v<T, Real>) {
      chosen = where(a < b + 0.3 || c >= 0.9, b, -c);
      called = cube(sin(a));
    } else {
      chosen = a < b + 0.3 || c >= 0.9 ? b : -c;
      called = pow(sin(a), 3);
    }
    const std::vector<T> candidates{a + b,
                                    a - b,
                                    b - a,
                                    -a,
                                    tanh(a * b) - c,
                                    a / (1 + b * b),
                                    c / (1 + b * b),
                                    sqrt(1 + a * a),
                                    abs(a - 0.1),
                                    min(a, b + 0.01),
                                    max(a, b - 0.01),
                                    sin(a),
                                    cos(a),
                                    exp(-a * a),
                                    log(2 + sin(a)),
                                    pow(2 + cos(a), sin(b)),
                                    atan2(a, 1 + b * b),
                                    hypot(a, 1.0),
                                    atan(a) * 0.7,
                                    chosen,
                                    called};
    values.push_back(candidates[random() % candidates.size()]);
  }
  std::vector<T> results(result_count, T(0));
  for (std::size_t i = 0; i < values.size(); ++i) {
    results[i % result_count] += values[i];
  }
  return results;
}

template <class Scalar>
std::vector<Scalar> run(const costate::detail::Graph& graph, Backend backend, const std::vector<double>& x,
                        const std::vector<double>& seed) {
  const std::vector<Scalar> state(x.begin(), x.end());
  const std::vector<Scalar> cotangent(seed.begin(), seed.end());
  std::vector<Scalar> out(graph.outputs[0].size());
  costate::detail::Kernel<Scalar>(graph, backend)({.state = state.data()}, {{Slot::seed, cotangent.data()}},
                                                  {out.data()});
  return out;
}

template <class Fn>
void check_function(double at, Fn fn) {
  CAPTURE(at);
  const auto problem = scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return fn(p[0]); });
  const double h = 1e-4;
  const double slope = (8 * (fn(at + h) - fn(at - h)) - (fn(at + 2 * h) - fn(at - 2 * h))) / (12 * h);
  for (const Backend backend : {Backend::native, Backend::interpreter}) {
    const auto result = costate::gradient(problem, at, {.backend = backend});
    check_close(result.value, fn(at), 1e-13);
    check_close(result.gradient, slope, 1e-8);
  }
}

}  // namespace

TEST_CASE("both back ends give the same bits on random graphs, and agree with finite differences", "[slow]") {
  namespace detail = costate::detail;
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<double> x(input_count);
    std::vector<double> weights(result_count);
    for (auto* vector : {&x, &weights}) {
      std::ranges::generate(*vector, [&] { return static_cast<double>(random()) / std::mt19937::max() * 2 - 1; });
    }
    detail::Graph recorded;
    {
      detail::Recorder recorder(recorded);
      const detail::Reals inputs = recorder.inputs(Slot::state, x.data(), x.size());
      recorder.output(random_formula(seed, std::vector(inputs.begin(), inputs.end())));
    }
    const detail::Graph graph = detail::share_reciprocals(detail::simplify(recorded));
    const detail::List<detail::Target> targets{{Slot::state, {0, 1, 2, 3, 4, 5}}};
    const detail::Graph plain = detail::pull_back(graph, targets);
    const detail::Graph masked = detail::pull_back(graph, targets, detail::Products::masked);
    for (const detail::Graph& each : {recorded, graph, plain, masked}) {
      CHECK(run<double>(each, Backend::native, x, weights) == run<double>(each, Backend::interpreter, x, weights));
      CHECK(run<float>(each, Backend::native, x, weights) == run<float>(each, Backend::interpreter, x, weights));
    }
    check_close(run<double>(graph, Backend::native, x, weights), random_formula(seed, x), 1e-11);

    for (const detail::Graph& derivative : {plain, masked}) {
      const std::vector<double> gradient = run<double>(derivative, Backend::native, x, weights);
      for (std::size_t i = 0; i < input_count; ++i) {
        const auto at = [&](double step) {
          std::vector<double> moved = x;
          moved[i] += step;
          return std::inner_product(weights.begin(), weights.end(), random_formula(seed, moved).begin(), 0.0);
        };
        CHECK_THAT(gradient[i], WithinAbs((at(1e-6) - at(-1e-6)) / 2e-6, 1e-6));
      }
    }
  }
}

TEST_CASE("the functions of cmath") {
  using namespace std;

  check_function(0.3, [](auto u) { return sqrt(u) + 2 * cbrt(-u) + hypot(u, 2.0) + hypot(1.0, u, 2 * u); });
  check_function(0.3, [](auto u) {
    return exp(u) + 2 * exp2(u) + 3 * expm1(u) + log(u) + 2 * log2(u) + 3 * log10(u) + 4 * log1p(u);
  });
  check_function(0.3,
                 [](auto u) { return sin(u) + 2 * cos(u) + 3 * tan(u) + 4 * asin(u) + 5 * acos(u) + 6 * atan(u); });
  check_function(
      0.3, [](auto u) { return sinh(u) + 2 * cosh(u) + 3 * tanh(u) + 4 * asinh(u) + 5 * acosh(1 + u) + 6 * atanh(u); });
  check_function(0.3, [](auto u) {
    return erf(u) + 3 * erfc(u) + fma(u, u, u) + fdim(u, 0.1) + fmin(u, 1.0) + fmax(u, 1.0) + lerp(1.0, u, u);
  });
  check_function(0.7, [](auto u) {
    return pow(u, 0) + pow(u, 3) + pow(u, -2) + pow(u, 7.5) + pow(u, -0.5) + pow(u, 0.3) + pow(2, u) + pow(u, u);
  });
  for (const double at : {-2.6, -0.4, 0.3, 4.2, 150.3}) {
    check_function(at, [](auto u) { return lgamma(u) + lgamma(-u); });
    check_function(at, [](auto u) { return tgamma(u); });
    check_function(
        at, [](auto u) { return atan2(u, 1.0) + 2 * atan2(u, -1.0) + 4 * atan2(0.5, u) + 8 * atan2(-0.5, u) + u; });
    check_function(at, [](auto u) {
      return u * (floor(u) + 2 * ceil(u) + 4 * round(u) + 8 * trunc(u)) + fmod(u, 0.73) + copysign(u, -1.0) +
             fabs(2 * u);
    });
    check_function(at, [](auto u) { return min(u, 1.0) + 2 * max(u, 0.0) + 4 * clamp(u, -1.0, 1.0) + abs(u * u * u); });
  }
}

TEST_CASE("all-zero bytes are the constant zero") {
  Real zero = 5;
  std::memset(static_cast<void*>(&zero), 0, sizeof zero);
  CHECK(static_cast<bool>(zero + 1 == 1));
  STATIC_REQUIRE_FALSE(std::is_constructible_v<double, Real>);
}

TEST_CASE("a black-box function of time") {
  const costate::Signal signal([](double t) { return std::cyl_bessel_j(1, t); });
  const ScalarModel rhs = [=](Real x, In p, Real t) { return p[0] * signal(t); };
  check_all_methods(scalar_problem(1, 0, 3, rhs), 2, 1 - std::cyl_bessel_j(0, 3));
  check_close(costate::gradient(scalar_problem<float>(1, 0, 3, rhs), 2).gradient, 1 - std::cyl_bessel_j(0, 3), 1e-4);

  const auto delayed = scalar_problem(1, 0, 3, [=](Real x, In p, Real t) { return signal(t + p[0]); });
  CHECK_THAT(misuse_of([&] { costate::gradient(delayed, 1); }), contains("derivative of a Signal"));
}

TEST_CASE("a hand-written derivative of a vector function") {
  const costate::Function polar(
      2, 2, [](const auto& u, auto& y) { y << u[0] * std::cos(u[1]), u[0] * std::sin(u[1]); },
      [](const auto& u, const auto& y_bar, auto& u_bar) {
        u_bar << y_bar[0] * std::cos(u[1]) + y_bar[1] * std::sin(u[1]),
            u[0] * (y_bar[1] * std::cos(u[1]) - y_bar[0] * std::sin(u[1]));
      });
  const auto problem = scalar_problem(2, 0, 1, [=](Real x, In p, Real t) { return polar(p).sum(); });
  check_all_methods(problem, {2, 1}, {std::cos(1) + std::sin(1), 2 * (std::cos(1) - std::sin(1))});
}

TEST_CASE("an exception from a black box passes through the kernel") {
  double limit = 0.5;
  const costate::Signal signal([&](double t) { return t > limit ? throw std::out_of_range("no data") : 1.0; });
  const Backend backend = GENERATE(Backend::native, Backend::interpreter);
  costate::Solver solver(scalar_problem(1, 0, 1, [=](Real x, In p, Real t) { return p[0] * signal(t); }),
                         {.backend = backend});
  CHECK_THROWS_AS(solver.gradient(1), std::out_of_range);
  limit = 2;
  check_close(solver.gradient(1).gradient, 1);
}

TEST_CASE("a long sum is not too deep a graph") {
  const auto problem = scalar_problem(1, 0, 1, [](Real x, In p, Real t) {
    Real sum = 0;
    for (int i = 0; i < 100'000; ++i) {
      sum += p[0];
    }
    return sum;
  });
  check_close(costate::gradient(problem, 1, {.stepper = costate::Stepper::euler(), .steps = 1}).gradient, 1e5);
}

TEMPLATE_TEST_CASE("many independent roots and quotients, with every remainder of four", "", double, float) {
  // x' = p / sqrt(x) from 1, so x^1.5 = 1 + 1.5 p t.
  const Eigen::Index n = GENERATE(8, 9, 10, 11);
  const Backend backend = GENERATE(Backend::native, Backend::avx2);
  costate::Problem<Eigen::Dynamic, Eigen::Dynamic, TestType> problem(n, n);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = p.array() / x.array().sqrt(); });
  problem.initial_state(Eigen::VectorXd::Ones(n));
  problem.span(0, 2);
  problem.terminal_cost([](In x, In p, Real t) { return x.sum(); });
  const Eigen::VectorXd p = Eigen::VectorXd::LinSpaced(n, 1, 3);
  check_close(costate::gradient(problem, p, {.backend = backend}).gradient, 2 * (1 + 3 * p.array()).pow(-1.0 / 3),
              std::same_as<TestType, float> ? 1e-4 : 1e-8);
}
