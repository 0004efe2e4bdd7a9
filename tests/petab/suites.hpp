// Finds the public test suites, which are not shipped. See docs/petab.md.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <set>

namespace public_suites {

inline constexpr const char* missing = "COSTATE_TEST_SUITES does not name the folder of the public suites";

// Returns the folder of each case, or none without the suites.
inline std::set<std::filesystem::path> cases_of(const char* suite) {
  const char* const root = std::getenv("COSTATE_TEST_SUITES");
  std::set<std::filesystem::path> cases;
  if (root == nullptr) return cases;
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(root) / suite)) {
    if (entry.is_directory()) cases.insert(entry.path());
  }
  return cases;
}

// A benchmark problem is named after its folder, or else problem.yaml.
inline std::filesystem::path problem_file(const std::filesystem::path& folder) {
  const std::filesystem::path named = folder / (folder.filename().string() + ".yaml");
  return std::filesystem::exists(named) ? named : folder / "problem.yaml";
}

}  // namespace public_suites
