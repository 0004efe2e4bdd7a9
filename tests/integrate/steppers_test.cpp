#include <array>
#include <boost/numeric/odeint/stepper/euler.hpp>
#include <boost/numeric/odeint/stepper/extrapolation_stepper.hpp>
#include <boost/numeric/odeint/stepper/modified_midpoint.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4_classic.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_cash_karp54_classic.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta_dopri5.hpp>
#include <cmath>
#include <tuple>
#include <vector>

#include "support/checks.hpp"

namespace {

namespace odeint = boost::numeric::odeint;
using costate::GradientMethod;
using costate::Stepper;

// x = 1 / (2 - p sin t)
costate::Problem<> riccati() {
  return scalar_problem(1, 0.5, 4, [](Real x, In p, Real t) { return p[0] * cos(t) * x * x; });
}

struct Order {
  const char* name;
  Stepper stepper;
  int order;
  int steps;
};

std::vector<Order> orders() {
  return {{"euler", Stepper::euler(), 1, 400},
          {"midpoint", Stepper::midpoint(), 2, 200},
          {"rk4", Stepper::rk4(), 4, 100},
          {"dopri5", Stepper::dopri5(), 5, 60},
          {"dop853", Stepper::dop853(), 8, 12},
          {"implicit_euler", Stepper::implicit_euler(), 1, 400},
          {"modified_midpoint", odeint::modified_midpoint<std::array<double, 3>>(4), 2, 100},
          {"runge_kutta4", odeint::runge_kutta4<Eigen::VectorXd>(), 4, 100},
          {"cash_karp54", odeint::runge_kutta_cash_karp54<std::vector<double>>(), 5, 60},
          {"extrapolation", odeint::extrapolation_stepper<6, std::vector<double>>(), 6, 30},
          {"fehlberg78", odeint::runge_kutta_fehlberg78<Eigen::Vector2d>(), 8, 12}};
}

using TwoStages = odeint::explicit_generic_rk<2, 2, double, double, double, double, odeint::vector_space_algebra,
                                              odeint::default_operations, odeint::initially_resizer>;

// A user's own method of two stages. It has order 2 if b2 * c2 = 1/2 and a21 = c2.
TwoStages two_stages(double a21, double c2, double b2) {
  const TwoStages::coef_a_type a(boost::array<double, 1>{a21});
  return {a, {{1 - b2, b2}}, {{0, c2}}};
}

// This looks like Euler's method as long as the slopes are 0 and 1.
struct CubedEuler : odeint::euler<double> {
  template <class System>
  void do_step_impl(System /*system*/, double y, double slope, double /*t*/, double& y_next, double h) const {
    y_next = y + h * slope * slope * slope;
  }
};

}  // namespace

TEST_CASE("every stepper shows its order, in the state between steps and in both adjoints") {
  for (const Order& expected : orders()) {
    for (const auto method : {GradientMethod::discrete_adjoint, GradientMethod::continuous_adjoint}) {
      // The largest errors over several end times, since one of them may happen to vanish.
      const auto errors = [&](int steps) {
        std::array<double, 2> largest{};
        for (const double end : {2.5, 3.0, 3.5, 4.0}) {
          auto problem = riccati();
          problem.span(0, end);
          const auto result = costate::gradient(
              problem, 1, {.stepper = expected.stepper, .method = method, .steps = steps, .keep_trajectory = true});
          CHECK(result.stats.forward.steps == static_cast<std::size_t>(steps));
          for (int k = 0; k <= 997; ++k) {
            const double t = end * k / 997;
            largest[0] = std::max(largest[0], std::abs(result.state(t)[0] - 1 / (2 - std::sin(t))));
          }
          largest[1] =
              std::max(largest[1], std::abs(result.gradient[0] - std::sin(end) / std::pow(2 - std::sin(end), 2)));
        }
        return largest;
      };
      const auto coarse = errors(expected.steps);
      const auto fine = errors(2 * expected.steps);
      for (std::size_t k = 0; k < 2; ++k) {
        const double observed = std::log2(coarse[k] / fine[k]);
        CAPTURE(expected.name, method, k, fine[k]);
        CHECK(observed > expected.order - 0.4);
        CHECK(observed < expected.order + 1.5);
      }
    }
  }
}

TEST_CASE("a step is the one that Odeint takes") {
  const auto compare = [](auto method, double tolerance = 1e-14) {
    double x = 0.5;
    for (int k = 0; k < 8; ++k) {
      method.do_step([](double y, double& dydt, double t) { dydt = std::cos(t) * y * y; }, x, 0.5 * k, 0.5);
    }
    CHECK_THAT(costate::solve(riccati(), 1, {.stepper = method, .steps = 8}).value, WithinRel(x, tolerance));
  };
  compare(odeint::euler<double>());
  compare(odeint::runge_kutta4<double>());
  compare(odeint::runge_kutta4_classic<double>());
  compare(odeint::runge_kutta_cash_karp54<double>());
  compare(odeint::runge_kutta_cash_karp54_classic<double>());
  compare(odeint::runge_kutta_dopri5<double>());
  compare(odeint::runge_kutta_fehlberg78<double>());
  compare(two_stages(2.0 / 3, 2.0 / 3, 0.75));
  for (const int substeps : {1, 2, 3, 9, 50}) {
    compare(odeint::modified_midpoint<double>(static_cast<unsigned short>(substeps)));
  }
}

TEST_CASE("an extrapolation stepper gives Odeint's steps, and meets the tolerance with its own estimate") {
  using State = std::array<double, 1>;
  const auto check = [](auto method) {
    CAPTURE(method.order());
    State x = {0.5};
    for (int k = 0; k < 8; ++k) {
      const State before = x;
      method.do_step([](const State& y, State& dydt, double t) { dydt[0] = std::cos(t) * y[0] * y[0]; }, before,
                     0.5 * k, x, 0.5);
    }
    CHECK_THAT(costate::solve(riccati(), 1, {.stepper = method, .steps = 8}).value, WithinRel(x[0], 1e-13));
    for (const auto how : {GradientMethod::discrete_adjoint, GradientMethod::continuous_adjoint,
                           GradientMethod::forward_sensitivities}) {
      check_close(costate::gradient(riccati(), 1, {.stepper = method, .method = how}).gradient,
                  std::sin(4) / std::pow(2 - std::sin(4), 2));
    }
  };
  check(odeint::extrapolation_stepper<4, State>());
  check(odeint::extrapolation_stepper<8, State>());
  check(odeint::extrapolation_stepper<12, State>());
}

TEST_CASE("rounded coefficients serve only as far as they are accurate") {
  const double exact = 1 / (2 - std::sin(4));
  for (const Stepper& stepper :
       {Stepper(odeint::runge_kutta_dopri5<float, float>()), Stepper(odeint::runge_kutta_dopri5<double, float>()),
        Stepper(odeint::runge_kutta_dopri5<std::vector<float>>())}) {
    CHECK_THAT(misuse_of([&] { costate::solve(riccati(), 1, {.stepper = stepper, .steps = 100}); }),
               contains("runge_kutta_dopri5") && contains("types double"));
    check_close(costate::solve(riccati(), 1, {.rtol = 1e-6, .stepper = stepper}).value, exact, 1e-4);
    const auto in_float = scalar_problem<float>(1, 0.5, 4, [](Real x, In p, Real t) { return p[0] * cos(t) * x * x; });
    check_close(costate::solve(in_float, 1, {.stepper = stepper}).value, exact, 1e-4);
  }
  // Euler's one coefficient is exact in a float.
  CHECK(costate::solve(riccati(), 1, {.stepper = odeint::euler<float, float>(), .steps = 8}).value ==
        costate::solve(riccati(), 1, {.stepper = Stepper::euler(), .steps = 8}).value);
}

TEST_CASE("a stepper that is not what it claims is refused by name") {
  const auto refusal = [](const auto& method) { return misuse_of([&] { std::ignore = Stepper(method); }); };
  CHECK_THAT(refusal(two_stages(0.5, 0.5, 0.9)), contains("explicit_generic_rk") && contains("condition of order 2"));
  CHECK_THAT(refusal(two_stages(0.5, 1, 1)), contains("c_i = sum_j a_ij"));
  CHECK_THAT(refusal(two_stages(2, 2, 0.25)), contains("stage 2 outside the step"));
  CHECK_THAT(refusal(two_stages(0, 0, 0.5)), contains("stage 2 at the same point"));
  CHECK_THAT(refusal(CubedEuler()), contains("CubedEuler does not step as an explicit Runge-Kutta method"));
  CHECK_THAT(refusal(odeint::modified_midpoint<double>(5000)), contains("the limit is 1000"));
  CHECK_THAT(refusal(odeint::extrapolation_stepper<18, double>()), contains("order 18, and the limit is 16"));
}

TEST_CASE("with fixed steps the gradient is that of the computed value") {
  // Euler's method on x' = p x gives (1 + p (T - t0) / n)^n.
  auto growth = scalar_problem(3, 1, 1, [](Real x, In p, Real t) { return p[0] * x; });
  growth.span([](In p) { return p[1]; }, [](In p) { return p[2]; });
  const double power = std::pow(1.3, 4);
  check_close(costate::gradient(growth, {0.5, 1, 4}, {.stepper = Stepper::euler(), .steps = 5}).gradient,
              {3 * power, -0.5 * power, 0.5 * power}, 1e-14);

  auto problem = scalar_problem(3, 0.5, 1, [](Real x, In p, Real t) { return p[0] * cos(t) * x * x; });
  problem.span([](In p) { return p[1]; }, [](In p) { return p[2]; });
  problem.running_cost([](In x, In p, Real t) { return t * p[0] * x[0]; });
  problem.observation_cost({1.234, 2.1}, [](In x, In p, Real t) { return sin(x[0]); });
  for (const Order& order : orders()) {
    if (costate::detail::Access::inside(order.stepper).implicit_method) {
      continue;
    }
    const auto check = costate::check_gradient(problem, {0.8, 0.1, 3}, {.stepper = order.stepper, .steps = 4});
    INFO(order.name << '\n' << check);
    CHECK(check.max_error < 1e-8);
  }
}

TEST_CASE("the error follows the tolerance") {
  const double exact = std::sin(4) / std::pow(2 - std::sin(4), 2);
  for (Method method : adaptive_methods()) {
    std::size_t evaluations = 0;
    for (const double rtol : {1e-5, 1e-8, 1e-11}) {
      CAPTURE(method.name, rtol);
      method.options.rtol = rtol;
      const auto result = costate::gradient(riccati(), 1, method.options);
      check_close(result.gradient, exact, 100 * rtol);
      CHECK(result.stats.forward.evaluations > evaluations);
      evaluations = result.stats.forward.evaluations;
    }
  }
}

TEST_CASE("atol and max_step are obeyed") {
  const auto decay = scalar_problem(1, 1, 100, [](Real x, In p, Real t) { return -p[0] * x; });
  const auto relative = costate::solve(decay, 1);
  const auto absolute = costate::solve(decay, 1, {.rtol = 1e-10, .atol = 1e-8});
  check_close(relative.value, std::exp(-100));
  CHECK_THAT(absolute.value, WithinAbs(0, 1e-7));
  CHECK(absolute.stats.forward.steps < relative.stats.forward.steps / 3);
  CHECK(costate::solve(decay, 0, {.max_step = 0.1}).stats.forward.steps >= 990);
}
