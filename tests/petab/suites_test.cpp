// The public test suites, from the folder that COSTATE_TEST_SUITES names. See docs/petab.md.
#include <cstdlib>
#include <filesystem>
#include <set>

#include "petab/sbml_suite.hpp"
#include "support/checks.hpp"

namespace public_suites {
namespace {

// Returns the folder of each case, or none if the suite is missing.
std::set<std::filesystem::path> cases_of(const char* suite) {
  const char* const root = std::getenv("COSTATE_TEST_SUITES");
  std::set<std::filesystem::path> cases;
  if (root == nullptr) return cases;
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(root) / suite)) {
    if (entry.is_directory()) cases.insert(entry.path());
  }
  return cases;
}

TEST_CASE("The time courses of the SBML Test Suite are met", "[slow]") {
  const auto cases = cases_of("sbml_cases");
  if (cases.empty()) SKIP("COSTATE_TEST_SUITES does not name the folder of the public suites");
  for (const auto& folder : cases) {
    INFO(folder);
    CHECK_THAT(sbml_suite::first_difference(folder), Catch::Matchers::Equals(""));
  }
}

}  // namespace
}  // namespace public_suites
