// The public test suites, from the folder that COSTATE_TEST_SUITES names.
#include "petab/suites.hpp"

#include <algorithm>
#include <cmath>
#include <costate/io.hpp>
#include <costate/petab.hpp>
#include <map>
#include <numbers>
#include <random>
#include <string>
#include <yaml-cpp/yaml.h>

#include "petab/sbml_suite.hpp"
#include "support/checks.hpp"

namespace public_suites {
namespace {

TEST_CASE("The time courses of the SBML Test Suite are met", "[slow]") {
  const auto cases = cases_of("sbml_cases");
  if (cases.empty()) SKIP(missing);
  for (const auto& folder : cases) {
    INFO(folder);
    CHECK_THAT(sbml_suite::first_difference(folder), Catch::Matchers::Equals(""));
  }
}

TEST_CASE("The cases of the PEtab test suite are met") {
  const auto cases = cases_of("petab_cases");
  if (cases.empty()) SKIP(missing);
  for (const auto& folder : cases) {
    INFO(folder);
    const std::string stem = (folder / ("_" + folder.filename().string())).string();
    const costate::PetabProblem study = costate::read_petab(stem + ".yaml");
    const YAML::Node solution = YAML::LoadFile(stem + "_solution.yaml");
    CHECK_THAT(-costate::ObjectiveSolver<>(study.likelihood).value(study.nominal),
               WithinAbs(solution["llh"].as<double>(), solution["tol_llh"].as<double>()));
    const Eigen::VectorXd expected = costate::read_table(folder / "_simulations.tsv", {"simulation"});
    const Eigen::VectorXd found = study.simulate(study.nominal).predictions;
    REQUIRE(found.size() == expected.size());
    CHECK((found - expected).cwiseAbs().maxCoeff() < solution["tol_simulations"].as<double>());
  }
}

// The values are from tests/benchmark_models/benchmark_models.yaml in github.com/AMICI-dev/AMICI, at 3aebbe84d.
TEST_CASE("Published PEtab problems have their published likelihoods", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const std::map<std::string, double> published{
      {"Bachmann_MSB2011", -418.4057334},         {"Beer_MolBioSystems2014", -58622.91456},
      {"Boehm_JProteomeRes2014", 138.2219969},    {"Brannmark_JBC2010", 141.8891138},
      {"Fujita_SciSignal2010", -53.08377737},     {"Isensee_JCB2018", 3949.375967},
      {"Lucarelli_CellSystems2018", 1681.605988}, {"Zheng_PNAS2012", -278.3335327}};
  for (const auto& [name, value] : published) {
    INFO(name);
    const costate::PetabProblem study = costate::read_petab(problem_file(cases.begin()->parent_path() / name));
    check_close(costate::ObjectiveSolver<>(study.likelihood).value(study.nominal), value, 1e-5);
  }
}

// A point between the bounds, drawn uniformly on the scale of each parameter.
Eigen::VectorXd random_point(const costate::PetabProblem& study, unsigned seed) {
  std::mt19937_64 bits(seed);
  Eigen::VectorXd p(study.nominal.size());
  for (int k = 0; k < p.size(); ++k) {
    const double share = std::ldexp(static_cast<double>(bits()), -64);
    const bool is_log = std::ranges::count(study.log_scale, k) > 0;
    p[k] = is_log ? study.lower[k] * std::pow(study.upper[k] / study.lower[k], share)
                  : std::lerp(study.lower[k], study.upper[k], share);
  }
  return p;
}

// Laske's states span 200 decades there, under logarithms. Beer's growth takes a millionth of the span. Fujita
// has a rate of 1e14, and Perelson's total falls by 17 decades or more.
TEST_CASE("Published PEtab problems have gradients far from their nominal values", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const auto [name, seed, method] = GENERATE(table<std::string, unsigned, costate::GradientMethod>(
      {{"Laske_PLOSComputBiol2019", 4, costate::GradientMethod::automatic},
       {"Laske_PLOSComputBiol2019", 3, costate::GradientMethod::forward_sensitivities},
       {"Laske_PLOSComputBiol2019", 37, costate::GradientMethod::forward_sensitivities},
       {"Fujita_SciSignal2010", 24, costate::GradientMethod::automatic},
       {"Perelson_Science1996", 10, costate::GradientMethod::automatic},
       {"Beer_MolBioSystems2014", 33, costate::GradientMethod::automatic}}));
  CAPTURE(name, seed);
  const costate::PetabProblem study = costate::read_petab(problem_file(cases.begin()->parent_path() / name));
  const Eigen::VectorXd p = random_point(study, seed);
  Eigen::VectorXd gradient;
  costate::ObjectiveSolver<>(study.likelihood, {.method = method})(p, gradient);

  // Differences of the fourth order, along a relative change of every parameter.
  costate::ObjectiveSolver<> tight(study.likelihood, {.rtol = 1e-12});
  const Eigen::VectorXd change = p.array() * Eigen::ArrayXd::LinSpaced(p.size(), 1, 100).sin();
  const auto slope = [&](double h) { return (tight.value(p + h * change) - tight.value(p - h * change)) / (2 * h); };
  const double expected = (4 * slope(1e-4) - slope(2e-4)) / 3;
  CHECK_THAT(gradient.dot(change), WithinAbs(expected, 1e-6 * gradient.cwiseProduct(p).norm()));
}

// Perelson's model is linear. Returns its virus in closed form, with the wide exponents of a long double.
long double virus(long double c, long double delta, long double t) {
  constexpr long double start = 1860000;
  constexpr long double cells = 15061.32075L;
  constexpr long double infection = 3.89999999976204e-7L * 11000.0000010581L;
  constexpr long double burst = 480.000000026982L;
  const long double free = std::exp(-c * t);
  const long double between =
      -std::exp(-std::min(c, delta) * t) * std::expm1(-std::abs(c - delta) * t) / std::abs(c - delta);
  return start * free + burst * delta * (cells * between + infection * start * (t * free - between) / (delta - c));
}

TEST_CASE("Perelson's likelihood is right at random points, unless its virus underflows", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const costate::PetabProblem study =
      costate::read_petab(problem_file(cases.begin()->parent_path() / "Perelson_Science1996"));
  const costate::PetabSeries& series = study.experiments[0].series[0];
  const auto exact = [&](const Eigen::VectorXd& p) {
    long double sum = 0;
    for (int k = 0; k < series.times.size(); ++k) {
      const long double z = std::log10(virus(p[0], p[1], series.times[k]) / series.data[k]) / p[2];
      sum += z * z / 2 + std::log(std::sqrt(2 * std::numbers::pi) * p[2] * series.data[k] * std::numbers::ln10);
    }
    return sum;
  };
  costate::ObjectiveSolver<> solver(study.likelihood);
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const Eigen::VectorXd p = random_point(study, seed);
    Eigen::VectorXd gradient;
    if (virus(p[0], p[1], series.times.maxCoeff()) < 1e-300) {
      // A sigma of more decades than this hides the virus altogether.
      if (p[2] < 1e7) {
        CHECK_THAT(failure_of(costate::ErrorKind::not_finite, [&] { solver.value(p); }), contains("underflowed"));
      }
      continue;
    }
    check_close(solver(p, gradient), static_cast<double>(exact(p)), 1e-8);
    constexpr double h = 1e-5;
    const Eigen::VectorXd change = h * p.cwiseProduct(Eigen::Vector3d(1, -0.6, 0.3));
    CHECK_THAT(gradient.dot(change), WithinAbs(static_cast<double>(exact(p + change) - exact(p - change)) / 2,
                                               1e-6 * h * gradient.cwiseProduct(p).norm()));
  }
}

// Some columns of dx/dp are all rounding there, and others are too faint for the first probe.
TEST_CASE("Forward sensitivities stay in collocation far from the nominal values", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const auto [name, seed, place] = GENERATE(table<std::string, unsigned, std::size_t>(
      {{"Isensee_JCB2018", 0, 0}, {"Bachmann_MSB2011", 11, 11}, {"Lucarelli_CellSystems2018", 1, 1}}));
  CAPTURE(name, seed, place);
  const costate::PetabProblem study = costate::read_petab(problem_file(cases.begin()->parent_path() / name));
  const costate::PetabExperiment& experiment = study.experiments[place];
  const Eigen::VectorXd p = random_point(study, seed)(experiment.places);
  const auto forward =
      costate::gradient(experiment.problem, p, {.method = costate::GradientMethod::forward_sensitivities});
  CHECK(forward.stats.stepper == "radau15");
  const Eigen::VectorXd expected =
      costate::gradient(experiment.problem, p, {.stepper = costate::Stepper::radau()}).gradient;
  CHECK((forward.gradient - expected).cwiseProduct(p).norm() < 1e-7 * expected.cwiseProduct(p).norm());
}

// The states grow by a factor e in 0.002 hours there, and the rates pass 1e16.
TEST_CASE("A model that outruns the rounding of time is refused with that cause", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const costate::PetabProblem study =
      costate::read_petab(problem_file(cases.begin()->parent_path() / "Laske_PLOSComputBiol2019"));
  CHECK_THAT(failure_of(costate::ErrorKind::step_too_small,
                        [&] { costate::ObjectiveSolver<>(study.likelihood).value(random_point(study, 35)); }),
             contains("faster than time can be told apart"));
}

// The times at which the population passes zero are from Taylor series in 70 digits: 2.22838 and 0.12113.
TEST_CASE("A solution that has passed a pole is refused with that cause", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const costate::PetabProblem study =
      costate::read_petab(problem_file(cases.begin()->parent_path() / "Okuonghae_ChaosSolitonsFractals2020"));
  const auto refusal = [&](unsigned seed) {
    Eigen::VectorXd gradient;
    return failure_of(costate::ErrorKind::ill_conditioned,
                      [&] { costate::ObjectiveSolver<>(study.likelihood)(random_point(study, seed), gradient); });
  };
  CHECK_THAT(refusal(4), contains("ends near t = 2.23, where the divisor"));
  CHECK_THAT(refusal(44), contains("the solve at rtol = ") && contains("fails: ") && contains("ends near t = 0.121,"));
}

}  // namespace
}  // namespace public_suites
