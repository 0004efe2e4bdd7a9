// The public test suites, from the folder that COSTATE_TEST_SUITES names.
#include "petab/suites.hpp"

#include <algorithm>
#include <cmath>
#include <costate/io.hpp>
#include <costate/petab.hpp>
#include <map>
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

TEST_CASE("A verification whose solves fail says so", "[slow]") {
  const auto cases = cases_of("petab_benchmarks");
  if (cases.empty()) SKIP(missing);
  const costate::PetabProblem study =
      costate::read_petab(problem_file(cases.begin()->parent_path() / "Okuonghae_ChaosSolitonsFractals2020"));
  Eigen::VectorXd gradient;
  CHECK_THAT(failure_of(costate::ErrorKind::ill_conditioned,
                        [&] { costate::ObjectiveSolver<>(study.likelihood)(random_point(study, 44), gradient); }),
             contains("the solve at rtol = ") && contains("fails: "));
}

}  // namespace
}  // namespace public_suites
