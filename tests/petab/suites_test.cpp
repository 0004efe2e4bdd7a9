// The public test suites, from the folder that COSTATE_TEST_SUITES names.
#include "petab/suites.hpp"

#include <costate/io.hpp>
#include <costate/petab.hpp>
#include <map>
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

}  // namespace
}  // namespace public_suites
