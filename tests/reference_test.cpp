// Values from closed forms, or from collocation checked by a second method.
#include <cmath>
#include <vector>

#include "benchmarks/workloads.hpp"
#include "support/checks.hpp"

namespace {

struct Reference {
  std::vector<double> p;
  double value;
  std::vector<double> gradient;
};

template <int N, int M>
void check_reference(const costate::Problem<N, M>& problem, const Reference& reference) {
  for (Method method : adaptive_methods()) {
    INFO(method.name);
    const auto result = costate::gradient(problem, reference.p, method.options);
    check_close(result.value, reference.value);
    check_close(result.gradient, reference.gradient);

    method.options.rtol = 1e-13;
    const auto tight = costate::gradient(problem, reference.p, method.options);
    check_close(tight.value, reference.value, 1e-9);
    check_close(tight.gradient, reference.gradient, 1e-9);
  }
  const auto check = costate::check_gradient(problem, reference.p);
  INFO(check);
  CHECK(check.passed);
  CHECK(check.max_error < 1e-6);
}

template <int N, int M, class Scalar = double>
costate::Problem<N, M, Scalar> sincos() {
  costate::Problem<N, M, Scalar> problem(2, 3);
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[2] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0], p[1]; });
  problem.running_cost(
      [](const auto& x, const auto& p, auto t) { return 0.5 * (pow(x[0] - sin(t), 2) + pow(x[1] - cos(t), 2)); });
  problem.span(0.0, 2.0);
  return problem;
}

std::vector<Reference> sincos_references() {
  return {
      Reference{{1, 1, 1}, 21.08022531914387, {21.402184007538317, 25.477116328177672, 74.35641666389367}},
      Reference{{0.5, -0.3, 0.2}, 0.9089744328290169, {-0.2874205705136014, -1.9117987089837212, 0.147932803666787}},
      Reference{{1, 2, 0}, 2.765258309801494, {0.5838531634528576, 3.0907025731743185, 7.453512865871591}},
      Reference{{2, 1, -1.5}, 0.7598913827669327, {0.37184128790229315, -0.152523486518209, -0.14574522115299368}},
      Reference{{0, 0, 0.5}, 1.0, {-2.6936541758073784, -1.1248995841011298, 0.0}}};
}

}  // namespace

TEST_CASE("the integral of an exponential") {
  costate::Problem<1, 2> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt = p[1] * x; });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[0]; });
  problem.running_cost([](const auto& x, const auto& p, auto t) { return x[0]; });
  problem.span(0, 2);
  for (const Reference& reference :
       {Reference{{1, 1}, 6.38905609893065, {6.38905609893065, 8.38905609893065}},
        Reference{{2, 0.5}, 6.873127313836181, {3.4365636569180906, 8.0}}, Reference{{1.5, 0}, 3.0, {2.0, 3.0}},
        Reference{{1.5, 1e-09}, 3.000000003, {2.000000002, 3.000000004}},
        Reference{{3, -0.7}, 3.228870154535972, {1.0762900515119906, 2.498983386980476}},
        Reference{{-2, -20}, -0.1, {0.05, -0.004999999999999999}},
        Reference{{0.5, 5}, 2202.5465794806714, {4405.093158961343, 3964.7838430652087}}}) {
    CAPTURE(reference.p);
    check_reference(problem, reference);
  }
}

TEST_CASE("regression on a sine and a cosine, with fixed and run-time sizes") {
  for (const Reference& reference : sincos_references()) {
    CAPTURE(reference.p);
    check_reference(sincos<2, 3>(), reference);
    check_close(costate::gradient(sincos<Eigen::Dynamic, Eigen::Dynamic>(), reference.p).gradient, reference.gradient);
  }
}

TEST_CASE("float reaches 1e-4 by default") {
  const auto problem = sincos<2, 3, float>();
  for (const Reference& reference : sincos_references()) {
    CAPTURE(reference.p);
    const costate::Gradient<float> result = costate::gradient(problem, reference.p);
    check_close(result.value, reference.value, 1e-4);
    check_close(result.gradient, reference.gradient, 1e-4);
    CHECK(costate::check_gradient(problem, reference.p).passed);
  }
  const auto minimum = costate::minimize(problem, {1, 1, 1});
  CHECK(minimum.converged);
  check_close(minimum.value, std::pow(std::cos(1.0), 2), 1e-4);
}

TEST_CASE("minimize finds the minimum of the regression") {
  const auto minimum = costate::minimize(sincos<2, 3>(), {1, 1, 1});
  CHECK(minimum.converged);
  check_close(minimum.parameters, {std::pow(std::sin(1.0), 2), std::sin(1.0) * std::cos(1.0), 0});
  check_close(minimum.value, std::pow(std::cos(1.0), 2), 1e-9);
}

TEST_CASE("an end time that is a parameter") {
  costate::Problem<1, 4> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt[0] = p[0] * x[0] * (1 - x[0] / p[1]); });
  problem.initial_state([](const auto& p, auto& x0) { x0[0] = p[2]; });
  problem.span(0, [](const auto& p) { return p[3]; });
  problem.running_cost([](const auto& x, const auto& p, auto t) { return exp(-t / 10) * x[0]; });
  problem.terminal_cost([](const auto& x, const auto& p, auto t) { return x[0] * x[0] / t; });
  check_reference(problem, Reference{{0.9, 10, 0.5, 4},
                                     19.511557946234003,
                                     {42.1324555517545, 1.6959662224288612, 26.769269334687, 8.367796004145575}});
}

TEST_CASE("Lotka-Volterra at a hundred times") {
  check_reference(workloads::lotka_volterra().problem,
                  Reference{{1.5, 1, 3, 1},
                            508.91529923461457,
                            {26.471494486674082, -393.07683571831666, 440.12594169357453, -1474.3138384935319}});
}

TEST_CASE("the Pleiades are right under default options") {
  const auto [problem, p] = workloads::pleiades();
  const auto result = costate::gradient(problem, p);
  check_close(result.value, 43.71851215457288);
  check_close(result.gradient.head(7), {-5.502067129757686, -5.9483206502251935, 6.560332963879935, 2.797553038124402,
                                        -0.8682332373754956, 3.1135404903271713, -15.024539946614594});
}

TEST_CASE("a matrix of parameters") {
  const auto [problem, p] = workloads::glv();
  for (const Method& method : adaptive_methods()) {
    if (method.options.method == costate::GradientMethod::forward_sensitivities) {
      continue;
    }
    INFO(method.name);
    const Eigen::VectorXd g = costate::gradient(problem, p, method.options).gradient;
    check_close({g[0], g[49], g[50], g[51], g[100], g[1234], g[2549]},
                {19.806435950534286, 5.064507096897535, 17.691993905014918, 20.582530298532923, 2.2722140435833094,
                 -0.3813336945019425, 5.010601080601086});
    check_close(g.norm(), 455.27645741059064);
  }
}
