// usage: bench_petab petab [word...]
// Times the published PEtab problems under $COSTATE_TEST_SUITES/petab_benchmarks whose names hold one of the words.
#include <algorithm>
#include <costate/petab.hpp>
#include <iomanip>
#include <iostream>
#include <string>

#include "clock.hpp"
#include "petab/suites.hpp"

namespace {

void measure(const std::filesystem::path& folder) {
  const double start = now();
  const costate::PetabProblem study = costate::read_petab(public_suites::problem_file(folder));
  const double load = now() - start;
  costate::ObjectiveSolver<> solver(study.likelihood);
  Eigen::VectorXd gradient;
  const double value = solver(study.nominal, gradient);
  // Each call gets a p of its own, so that no steady state is remembered from the last.
  double factor = 1;
  const auto next = [&]() -> Eigen::VectorXd { return study.nominal * (factor += 1e-13); };
  const double for_value = least_seconds([&] { solver.value(next()); });
  const double for_gradient = least_seconds([&] { solver(next(), gradient); });
  std::cout << folder.filename().string() << ',' << study.names.size() << ',' << study.experiments.size() << ','
            << std::setprecision(10) << value << std::setprecision(3) << ',' << 1e3 * load << ',' << 1e3 * for_value
            << ',' << 1e3 * for_gradient << ',' << for_gradient / for_value << '\n'
            << std::flush;
}

}  // namespace

int main(int argc, char** argv) {
  const auto folders = public_suites::cases_of("petab_benchmarks");
  if (folders.empty()) {
    std::cerr << public_suites::missing << "; see docs/petab.md\n";
    return 1;
  }
  std::cout
      << "problem,parameters,experiments,negative_log_likelihood,load_ms,value_ms,gradient_ms,gradient_in_values\n";
  int status = 0;
  for (const auto& folder : folders) {
    const std::string name = folder.filename().string();
    const auto is_in_name = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (argc > 2 && std::none_of(argv + 2, argv + argc, is_in_name)) continue;
    try {
      measure(folder);
    } catch (const std::exception& error) {
      std::cerr << name << ": " << error.what() << '\n';
      status = 1;
    }
  }
  return status;
}
