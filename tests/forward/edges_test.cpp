// Models that reach the edge of the domain of a root or a logarithm, overflow inside a formula, or start at a singular
// point. Values that have no closed form were computed by another solver.
#include "support/edges.hpp"

#include "support/nearby.hpp"

namespace edges {

using costate::ErrorKind;

Real valve(int form, const Real& drop, const Real& k) {
  switch (form) {
    case 0:
      return sign(drop) * sqrt(abs(drop) / k);
    case 1:
      return copysign(sqrt(abs(drop) / k), drop);
    case 2:
      return sign(drop) * pow(abs(drop) / k, 0.5);
    case 3:
      return drop > 0 ? sqrt(drop / k) : -sqrt(-drop / k);
    case 4:
      return drop / sqrt(abs(drop) * k);
    default:
      return sqrt(max(drop, 0) / k) - sqrt(max(-drop, 0) / k);
  }
}

Real inhibition(int form, const Real& c, const Real& half, const Real& n) {
  switch (form) {
    case 0:
      return 1 / (1 + pow(c / half, n));
    case 1:
      return 1 - pow(c, n) / (pow(half, n) + pow(c, n));
    case 2:
      return 1 - 1 / (1 + pow(half / c, n));
    default:
      return 1 / (1 + exp(n * log(c / half)));
  }
}

Real step_down(int form, const Real& z) {
  switch (form) {
    case 0:
      return 1 / (1 + exp(z));
    case 1:
      return 1 - exp(z) / (1 + exp(z));
    case 2:
      return (1 - sinh(z / 2) / cosh(z / 2)) / 2;
    default:
      return exp(-log1p(exp(z)));
  }
}

// A drug that is absorbed, and inhibits a response. p = (rate of absorption, half-effect level, Hill exponent).
costate::Problem<> drug(int form, const std::vector<double>& doses, double end) {
  costate::Problem<> problem = model({0, 0, 1}, 3, end, [=](In x, In p, Real t, Out dxdt) {
    dxdt << -p[0] * x[0], p[0] * x[0] - 0.2 * x[1], (inhibition(form, x[1], p[1], p[2]) - x[2]) / 2;
  });
  problem.event_at(doses, [](In x, In p, Real t, Out after) { after[0] += 10; });
  return problem;
}

costate::Problem<> tank() {
  return model({4}, 1, 20, [](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * sqrt(x[0]); });
}

const std::vector<double> response{0.42814244, 0.01401689, 0.05843422, -0.16902244};

TEST_CASE("the flow through a valve reverses") {
  const int form = GENERATE(range(0, 6));
  CAPTURE(form);
  const auto level = scalar_problem(2, 1, 4, [=](Real x, In p, Real t) { return valve(form, 4 - p[1] * t - x, p[0]); });
  check_both_modes(level, {1, 1}, {0.78211305, 0.44656811, -2.64435});
}

TEST_CASE("a Hill curve waits at zero for a dose") {
  const int form = GENERATE(range(0, 4));
  CAPTURE(form);
  check_both_modes(final_value(drug(form, {1}, 8), 2), {1, 2, 0.5}, response);
}

TEST_CASE("a root does not magnify atol in a long washout", "[slow]") {
  // Of the first dose, a share of exp(-40) is left at the second.
  const int form = GENERATE(0, 3);
  check_both_modes(final_value(drug(form, {1, 201}, 208), 2), {1, 2, 0.5}, response, {.atol = 1e-8});
}

// The response 7 after a dose into an empty body. It is an integral, here by Simpson's rule in the fourth root of
// the time, which takes the singularity away.
double response_to_dose(const Eigen::VectorXd& p) {
  constexpr int parts = 1000;
  double sum = std::exp(-3.5);
  for (int k = 1; k <= parts; ++k) {
    const double root = static_cast<double>(k) / parts;
    const double weight = (k == parts ? 1.0 : 2 + 2 * (k % 2)) / (3 * parts);
    const double t = 7 * std::pow(root, 4);
    const double level = 10 * p[0] * std::exp(-p[0] * t) * std::expm1((p[0] - 0.2) * t) / (p[0] - 0.2);
    sum += weight * 14 * std::pow(root, 3) * std::exp((t - 7) / 2) / (1 + std::pow(level / p[1], p[2]));
  }
  return sum;
}

TEST_CASE("a dose lifts a state from next to the edge", "[slow]") {
  // At several of these values, the estimate of the error of a long first step is small by chance.
  closed_forms::check_nearby(final_value(drug(0, {1, 201}, 208), 2), {1, 2, 0.5}, 12, response_to_dose, 0.05,
                             {.atol = 1e-8});
}

TEST_CASE("a tank runs out under every method", "[slow]") { check_all_methods(area(tank(), 0), 0.5, -64.0 / 3); }

TEST_CASE("an epidemic with powers runs out of susceptibles") {
  const auto epidemic = model({99, 1}, 2, 1000, [](In x, In p, Real t, Out dxdt) {
    const Real infections = p[0] * pow(x[0], 0.9) * pow(x[1], 0.7);
    dxdt << -infections, infections - p[1] * x[1];
  });
  check_both_modes(final_value(epidemic, 1), {1e-3, 1e-3}, {43.058371, -7142.5496, -35915.821});
}

TEST_CASE("an exponential overflows inside a finite formula") {
  const int form = GENERATE(range(0, 4));
  CAPTURE(form);
  const auto problem =
      scalar_problem(2, 3, 2, [=](Real x, In p, Real t) { return p[0] * step_down(form, 1000 * (x - p[1])) - x; });
  check_both_modes(problem, {3, 1}, {1.00069211, 4.9942421e-4, 0.99850276});
}

TEST_CASE("a branch gives the limit of a singular term at the start") {
  // y = sin(s) / s with s = t sqrt(k).
  const auto sphere = model({1, 0}, 1, 2, [](In x, In p, Real t, Out dxdt) {
    dxdt << x[1], t == 0 ? -p[0] * x[0] / 3 : -2 * x[1] / t - p[0] * x[0];
  });
  check_both_modes(final_value(sphere, 0), {1}, {std::sin(2) / 2, (std::cos(2) - std::sin(2) / 2) / 2});
}

TEST_CASE("a pole at the start has no gradient whatever the branch says") {
  const auto pole = scalar_problem(1, 1, 3, [](Real x, In p, Real t) { return t == 0 ? Real(0) : p[0] / t; });
  CHECK_THROWS_AS(costate::gradient(pole, 1), costate::Error);
}

TEST_CASE("a flow that leaves the domain is refused by name") {
  const auto message = [](double x0, double p0, const ScalarModel& rhs) {
    return failure_of(ErrorKind::not_finite, [&] { costate::solve(scalar_problem(1, x0, 30, rhs), p0); });
  };
  CHECK_THAT(message(1, 1, [](Real x, In p, Real t) { return -p[0] - sqrt(x); }), contains("sqrt(x[0]) = sqrt(-"));
  CHECK_THAT(message(1, 1, [](Real x, In p, Real t) { return -p[0] * sqrt(x) - where(t > 3, 1, 0); }),
             contains("at t = 3") && contains("sqrt(x[0])"));
  CHECK_THAT(message(1, 0.5, [](Real x, In p, Real t) { return -1 / (1 + pow(x, p[0])); }),
             contains("pow(x[0], p[0])"));
  CHECK_THAT(message(1, 1, [](Real x, In p, Real t) { return x * log(x) - p[0]; }), contains("log(x[0])"));
  for (const double leak : {1e-3, 1e-5}) {
    CHECK_THAT(message(2, leak, [](Real x, In p, Real t) { return -p[0] - sqrt(x - 1); }), contains("(x[0] - 1)"));
  }
}

TEST_CASE("an infinite derivative at the edge is refused") {
  // The integral of sqrt(p exp(-t)) has no finite slope at p = 0.
  auto problem = model({0, 0}, 1, 3, [](In x, In p, Real t, Out dxdt) { dxdt << -x[0], sqrt(x[0]); });
  problem.initial_state([](In p, Out x0) { x0 << p[0], 0; });
  CHECK_THAT(failure_of(ErrorKind::not_finite, [&] { costate::gradient(final_value(problem, 1), 0); }),
             contains("x[0] rests at 0"));
}

TEST_CASE("second derivatives at the edge are refused") {
  CHECK_THAT(misuse_of([] { costate::hessian(area(tank(), 0), 0.5); }), contains("the edge of the domain"));
}

TEST_CASE("a fit finds the order of a reaction that runs out", "[slow]") {
  // With the rate 1 and the order 1/2, x = (1 - t / 2)^2 until t = 2.
  auto reaction = model({1}, 2, 4, [](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * pow(x[0], p[1]); });
  reaction.least_squares({0.5, 1, 1.5, 3, 4}, std::vector{0.5625, 0.25, 0.0625, 0.0, 0.0},
                         [](In x, In p, Real t, Out y) { y << x[0]; });
  const auto best = costate::minimize(reaction, {0.7, 0.3}, {.lower = 0.01});
  CHECK(best.converged);
  check_close(best.parameters, {1, 0.5});
}

TEST_CASE("a fit finds a Hill exponent and a steep threshold", "[slow]") {
  auto hill = drug(0, {1}, 8);
  hill.least_squares(8, std::vector{response[0]}, [](In x, In p, Real t, Out y) { y << x[2]; });
  check_close(costate::minimize(hill, {1, 2, 0.9}, {.lower = {1, 2, 0.1}, .upper = {1, 2, 4}}).parameters, {1, 2, 0.5});

  auto gate =
      model({3}, 1, 2, [](In x, In p, Real t, Out dxdt) { dxdt << 3 / (1 + exp(1000 * (x[0] - p[0]))) - x[0]; });
  gate.least_squares(2, std::vector{1.00069211}, [](In x, In p, Real t, Out y) { y << x[0]; });
  check_close(costate::minimize(gate, 1.3).parameters, 1);
}

TEST_CASE("the tanks of a batch run out at different times", "[slow]") {
  // The area under a level that starts at h is 2 h^1.5 / (3 p).
  costate::Batch tanks(area(tank(), 0));
  double slope = 0;
  for (int member = 1; member <= 9; ++member) {
    tanks.add().initial_state(member);
    slope -= 8 * std::pow(member, 1.5) / 3;
  }
  check_close(costate::gradient(tanks, 0.5).gradient, slope);
}

TEST_CASE("a solver goes to the edge and back") {
  // The tank is empty at t = 4 / p, and until then its level is (2 - p t / 2)^2.
  costate::Solver solver(final_value(tank(), 0));
  for (int round = 0; round < 2; ++round) {
    check_close(solver.gradient(0.1).gradient, -20);
    CHECK(solver.value(0.5) == 0);
    CHECK_THAT(solver.gradient(0.5).gradient[0], WithinAbs(0, 1e-12));
  }
}

}  // namespace edges
