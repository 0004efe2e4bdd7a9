// Built with NDEBUG: every refusal must work without assertions.
#include <cmath>
#include <limits>

#include "support/checks.hpp"

namespace {

using costate::ErrorKind;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

costate::Problem<> decay() {
  return scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return -p[0] * x; });
}

template <int N, class Fn>
std::string misuse_of_dynamics(Fn fn) {
  costate::Problem<N, 1> problem(2, 1);
  problem.dynamics(fn);
  problem.initial_state({1, 1});
  problem.span(0, 1);
  return misuse_of([&] { costate::solve(problem, 1); });
}

}  // namespace

TEST_CASE("missing parts") {
  costate::Problem<> problem(1, 1);
  const auto message = [&] { return misuse_of([&] { costate::gradient(problem, 1); }); };
  CHECK_THAT(message(), contains("no dynamics"));
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = x; });
  CHECK_THAT(message(), contains("no initial state"));
  problem.initial_state(1);
  CHECK_THAT(message(), contains("no time span"));
  problem.span(0, 1);
  CHECK_THAT(message(), contains("no cost"));
}

TEST_CASE("wrong sizes of arguments") {
  auto problem = decay();
  CHECK_THAT(misuse_of([&] { costate::gradient(problem, {1, 2}); }), contains("p has 2 entries, expected 1"));
  CHECK_THAT(misuse_of([&] { costate::solve(problem, Eigen::Matrix2d::Zero()); }), contains("2 x 2 matrix"));
  CHECK_THAT(misuse_of([&] { problem.initial_state({1, 2}); }), contains("has 2 entries, expected 1"));
  CHECK_THAT(misuse_of([&] {
               problem.least_squares({0, 1}, Eigen::Vector3d::Zero());
             }),
             contains("3 rows, expected 2"));
  CHECK_THAT(misuse_of([&] {
               problem.least_squares({0, 1}, Eigen::Matrix2d::Zero());
             }),
             contains("columns of the data is 2, expected 1"));
  CHECK_THAT(misuse_of([&] {
               problem.least_squares({0, 1}, Eigen::Vector2d::Zero(), {1, 1, 1});
             }),
             contains("sigma is 3 x 1"));
  CHECK_THAT(misuse_of([&] {
               problem.least_squares({0, 1}, Eigen::Vector2d::Zero(), 0);
             }),
             contains("expected a positive"));
  CHECK_THAT(misuse_of([&] { costate::solve(problem, 1, {.atol = {1, 1}}); }), contains("atol has 2 entries"));
  CHECK_THAT(misuse_of([&] { costate::Solver(problem).pullback(1, 0.5, Eigen::Vector2d::Zero()); }),
             contains("expected 1 x 1"));
  CHECK_THAT(misuse_of([] { costate::Problem<>(0, 1); }), contains("0 states"));
  CHECK_THAT(misuse_of([] { costate::Problem<2, 1>(3, 1); }), contains("Problem<2, 1> was given the sizes 3 and 1"));
  CHECK_THAT(misuse_of([] { costate::Table({0, 1}, {1}); }), contains("1 entries, expected 2"));
  CHECK_THAT(misuse_of([] { costate::Table({0, 0}, {1, 1}); }), contains("times[1] is 0, expected more than 0"));
}

TEMPLATE_TEST_CASE("wrong sizes inside a model", "", (std::integral_constant<int, 2>),
                   (std::integral_constant<int, Eigen::Dynamic>)) {
  constexpr int n = TestType::value;
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt[0] = 1; }),
             contains("dynamics leaves dxdt[1] unset"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto dxdt) { dxdt = x; }), contains("by reference"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt += x; }),
             contains("before setting it"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt << 1; }), contains("dxdt[1] unset"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt << 1, 2, 3; }),
             contains("more than 2 values"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt = p[1] * x; }),
             contains("index 1 of a vector with 1"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt(2) = 0; }),
             contains("index 2 of a vector with 2"));
  CHECK_THAT(misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt = x.head(1); }),
             contains(n == 2 ? "1 x 1 value with one that is 2 x 1" : "1 entries, expected 2"));
  CHECK_THAT(
      misuse_of_dynamics<n>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt = Eigen::MatrixXd::Ones(2, 3) * x; }),
      contains("2 x 3 matrix by a 2 x 1"));
}

TEST_CASE("wrong sizes in a sum or a segment") {
  const Eigen::VectorXd three = Eigen::VectorXd::Ones(3);
  CHECK_THAT(misuse_of_dynamics<2>([=](auto& x, auto& p, auto t, auto& dxdt) { dxdt = x + three; }),
             contains("2 x 1 value with one that is 3 x 1"));
  CHECK_THAT(misuse_of_dynamics<2>([=](auto& x, auto& p, auto t, auto& dxdt) { dxdt.setConstant(x.dot(three)); }),
             contains("3 x 1"));
  CHECK_THAT(misuse_of_dynamics<2>([=](auto& x, auto& p, auto t, auto& dxdt) { dxdt.setZero() += three; }),
             contains("3 x 1"));
  CHECK_THAT(misuse_of_dynamics<2>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt = x.segment(1, 2); }),
             contains("2 entries from index 1 of a vector with 2"));
  CHECK_THAT(misuse_of_dynamics<2>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt = p.reshaped(2, 1); }),
             contains("reshapes 1 entries to 2 x 1"));
  CHECK_THAT(misuse_of_dynamics<2>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt << x.head(1)[1], 0; }),
             contains("index 1 of a vector with 1"));
  CHECK_THAT(misuse_of_dynamics<2>([](auto& x, auto& p, auto t, auto& dxdt) { dxdt << x.array()[5], 0; }),
             contains("index 5 of a vector with 2"));
}

TEST_CASE("numbers that are not allowed") {
  auto problem = decay();
  CHECK_THAT(misuse_of([&] { costate::gradient(problem, not_a_number); }), contains("p[0] is nan"));
  CHECK_THAT(misuse_of([&] { problem.initial_state(not_a_number); }), contains("initial state[0] is nan"));
  CHECK_THAT(misuse_of([&] { problem.span(0, not_a_number); }), contains("end of span is nan"));
  for (const double tolerance : {0.0, -1.0, not_a_number}) {
    CHECK_THAT(misuse_of([&] { costate::solve(problem, 1, {.rtol = tolerance}); }), contains("rtol is"));
    CHECK_THAT(misuse_of([&] { costate::solve(problem, 1, {.atol = tolerance}); }), contains("atol is"));
  }
  CHECK_THAT(misuse_of([&] { costate::solve(problem, 1, {.stepper = costate::Stepper::rk4()}); }),
             contains("Options::steps"));
  CHECK_THAT(misuse_of([&] { costate::solve(problem, 1, {.steps = -1}); }), contains("steps is -1"));
}

TEST_CASE("times outside the span") {
  auto problem = decay();
  CHECK_THAT(misuse_of([&] { costate::solve(problem, 1).state(1.1); }),
             contains("1.1 is outside the span from 0 to 1"));
  CHECK_THAT(misuse_of([&] { costate::gradient(problem, 1).costate(0.5); }), contains("keep_trajectory"));
  problem.observation_cost(-0.1, [](In x, In p, Real t) { return x[0]; });
  CHECK_THAT(misuse_of([&] { costate::solve(problem, 1); }), contains("time -0.1 is outside the span"));
}

TEST_CASE("values from another problem or another call") {
  auto other = decay();
  const auto c = other.constants(1);
  CHECK_THAT(misuse_of([&] { costate::solve(scalar_problem(1, 1, 1, [=](Real x, In p, Real t) { return c[0]; }), 1); }),
             contains("another problem"));
  CHECK_THAT(misuse_of([&] { c[0]; }), contains("outside the problem's callables"));
  CHECK_THAT(misuse_of([&] { costate::Solver(other).set(c, {1, 2}); }), contains("2 entries, expected 1"));

  Real kept = 1;
  costate::Solver solver(scalar_problem(1, 1, 1, [&](Real x, In p, Real t) { return kept *= p[0]; }));
  solver.solve(1);
  CHECK_THAT(misuse_of([&] { solver.solve(1); }), contains("kept from an earlier call"));
}

TEST_CASE("after each numerical failure the solver is usable") {
  costate::Problem<> problem(1, 6);
  problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt[0] = p[0] * x[0] * x[0] + sqrt(p[1] - t) - sqrt(2 - t) + cos(p[2] * t) - 1;
  });
  problem.initial_state([](In p, Out x0) { x0[0] = sqrt(p[3]); });
  problem.span(0, 1);
  problem.running_cost([](In x, In p, Real t) { return log(p[4]); });
  problem.terminal_cost([](In x, In p, Real t) { return x[0] * sqrt(p[5]); });
  costate::Solver solver(problem, {.max_steps = 2000});
  const auto message = [&](ErrorKind kind, std::size_t index, double value) {
    std::vector<double> p{0, 2, 0, 1, 1, 1};
    const double good = std::exchange(p[index], value);
    std::string text = failure_of(kind, [&] { solver.gradient(p); });
    p[index] = good;
    check_close(solver.gradient(p).gradient, {1, std::sqrt(2) - 1, 0, 0.5, 1, 0.5});
    return text;
  };
  CHECK_THAT(message(ErrorKind::blow_up, 0, 2), contains("blows up at t = 0.5"));
  CHECK_THAT(message(ErrorKind::not_finite, 1, 0.25), contains("dxdt[0] at t = 0.25"));
  CHECK_THAT(message(ErrorKind::too_many_steps, 2, 1e6), contains("more than 2000 steps"));
  CHECK_THAT(message(ErrorKind::not_finite, 3, -1), contains("initial_state gives x0[0]"));
  CHECK_THAT(message(ErrorKind::not_finite, 3, 0), contains("derivative of initial_state"));
  CHECK_THAT(message(ErrorKind::not_finite, 4, -1), contains("running_cost is NaN or infinite at t = 0"));
  CHECK_THAT(message(ErrorKind::not_finite, 5, -1), contains("terminal_cost is"));
  CHECK_THAT(message(ErrorKind::not_finite, 5, 0), contains("derivative of terminal_cost"));
}

TEST_CASE("an infinite derivative of the dynamics is an error under every method") {
  const auto problem = scalar_problem(1, 1, 1, [](Real x, In p, Real t) { return sqrt(p[0]); });
  std::vector<Method> methods = adaptive_methods();
  methods.push_back({"fixed", {.steps = 3}});
  for (const Method& method : methods) {
    CHECK_THAT(failure_of(ErrorKind::not_finite, [&] { costate::gradient(problem, 0, method.options); }),
               contains("with respect to p[0]"));
  }
}
