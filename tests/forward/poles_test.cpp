// Poles in time, beyond which there is no solution, and the singular terms that have one. Expected values are closed
// forms.
#include <cmath>
#include <numbers>
#include <string>

#include "support/daes.hpp"
#include "support/edges.hpp"

namespace poles {

using Term = Real (*)(const Real& x, const Real& u);

constexpr double place = 0.7;

// Four ways to write x' = p term(x, t - place) from x(0) = 1, with F = x(2).
costate::Problem<> written_as(int form, Term term) {
  switch (form) {
    case 0:
      return scalar_problem(1, 1, 2, [=](Real x, In p, Real t) { return p[0] * term(x, t - place); });
    case 1:
      return edges::final_value(
          daes::implicit(1, 1, 2, [=](In x, In v, In p, Real t, Out h) { h << v[0] - p[0] * term(x[0], t - place); }),
          0);
    case 2:
      return edges::final_value(daes::implicit(1, {1, 0}, 2,
                                               [=](In x, In v, In p, Real t, Out h) {
                                                 h << v[0] - x[1], x[1] - p[0] * term(x[0], t - place);
                                               }),
                                0);
    default:
      return edges::final_value(
          edges::model({1, -place}, 1, 2, [=](In x, In p, Real t, Out dxdt) { dxdt << p[0] * term(x[0], x[1]), 1; }),
          0);
  }
}

void check_refused(const costate::Problem<>& problem, double size, const costate::Options& options = {}) {
  const std::string message = failure_of(costate::ErrorKind::blow_up, [&] { costate::solve(problem, size, options); });
  REQUIRE_THAT(message, contains("too steeply to be integrated"));
  CHECK_THAT(std::stod(message.substr(message.find("t = ") + 4)), WithinAbs(place, 1e-6));
}

TEST_CASE("a pole in time is refused however weak it is") {
  const auto [name, term] = GENERATE(
      table<std::string, Term>({{"even", [](const Real& x, const Real& u) { return 1 / abs(u); }},
                                {"odd", [](const Real& x, const Real& u) { return pow(u, -1) - 1e6 * x; }},
                                {"with a state", [](const Real& x, const Real& u) { return 1 / (x * u); }},
                                {"one side", [](const Real& x, const Real& u) { return u > 0 ? 1 / u : Real(0); }},
                                {"tangent", [](const Real& x, const Real& u) { return tan(u + std::numbers::pi / 2); }},
                                {"double zero", [](const Real& x, const Real& u) { return 1e-6 / (1 - cos(u)); }}}));
  const int form = GENERATE(range(0, 4));
  CAPTURE(name, form);
  check_refused(written_as(form, term), 1e-6, {.rtol = form == 0 ? 1e-10 : 1e-6});
}

TEST_CASE("a pole is found in a cost, in the factor of a rate, backwards, in float and in a batch") {
  auto cost = scalar_problem(1, 1, 2, [](Real x, In p, Real t) { return -x; });
  cost.running_cost([](In x, In p, Real t) { return p[0] / (t - place); });
  check_refused(cost, 1e-12);

  check_refused(daes::implicit(1, 1, 2, [](In x, In v, In p, Real t, Out h) { h << (t - place) * v[0] - p[0]; }), 1e-6);

  const ScalarModel odd = [](Real x, In p, Real t) { return p[0] / (t - place); };
  auto backwards = scalar_problem(1, 1, 2, odd);
  backwards.span(2, 0);
  check_refused(backwards, 1e-12);

  CHECK_THROWS_WITH(costate::solve(scalar_problem<float>(1, 1, 2, odd), 1e-6), contains("too steeply"));

  costate::Batch batch(scalar_problem(1, 1, 2, odd));
  for (int member = 1; member <= 8; ++member) {
    batch.add().initial_state(member);
  }
  CHECK_THROWS_WITH(costate::gradient(batch, 1e-15), contains("too steeply"));
}

TEST_CASE("a singular term that can be integrated is no pole") {
  const int form = GENERATE(range(0, 3));
  CAPTURE(form);
  const auto value = [&](Term term) { return costate::solve(written_as(form, term), 1).value; };
  const double after = 2 - place;
  check_close(value([](const Real& x, const Real& u) { return 1 / sqrt(abs(u)); }),
              1 + 2 * (std::sqrt(place) + std::sqrt(after)));
  // This is the derivative of sin(u) / u, and all rounding near u = 0.
  check_close(value([](const Real& x, const Real& u) { return (u * cos(u) - sin(u)) / (u * u); }),
              1 + std::sin(after) / after - std::sin(place) / place);
  check_close(value([](const Real& x, const Real& u) { return x / u; }), -after / place);
  // Beyond its switch this formula grows without bound.
  check_close(value([](const Real& x, const Real& u) { return u < 0 ? exp(1 / u) / (u * u) : Real(0); }),
              1 + std::exp(-1 / place));
}

TEST_CASE("a solution that stops before a pole is not refused") {
  auto problem = written_as(0, [](const Real& x, const Real& u) { return 1 / u; });
  problem.stop_when([](In x, In p, Real t) { return t - 0.699; });
  check_close(costate::solve(problem, 1e-12).value, 1 + 1e-12 * std::log(0.001 / place));
}

}  // namespace poles
