// Time to a gradient with a relative error of at most 1e-6, as CSV. docs/performance.md gives the rule.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <iterator>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "workloads.hpp"

namespace {

constexpr double required_error = 1e-6;
constexpr double seconds_per_setting = 0.3;

struct Case {
  std::string name;
  std::function<costate::Solver<>(const costate::Options&)> make_solver;
  Eigen::VectorXd p;
};

struct Method {
  std::string name;
  costate::Options options;
  double atol_ratio = 0;  // atol as a multiple of rtol; zero for the default
};

struct Measurement {
  std::string label;
  double seconds;
  double error;
  double setup_seconds;
};

template <int N, int M>
Case make_case(std::string name, const workloads::Workload<N, M>& workload) {
  return {std::move(name),
          [problem = workload.problem](const costate::Options& options) { return costate::Solver(problem, options); },
          workload.p};
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// The file holds F and then the gradient.
Eigen::VectorXd reference_gradient(const Case& workload) {
  const std::string path = BENCH_REFERENCE_DIR "/" + workload.name + ".txt";
  std::ifstream file(path);
  const std::vector<double> numbers{std::istream_iterator<double>(file), {}};
  if (std::ssize(numbers) != workload.p.size() + 1) {
    throw std::runtime_error("cannot read " + path);
  }
  return Eigen::VectorXd::Map(numbers.data() + 1, workload.p.size());
}

// Nothing if the setting is not accurate enough.
std::optional<Measurement> measure(const Case& workload, const Method& method, double digits) {
  const Eigen::VectorXd exact = reference_gradient(workload);
  costate::Options options = method.options;
  options.rtol = std::pow(10.0, -digits);
  if (method.atol_ratio > 0) {
    options.atol = method.atol_ratio * options.rtol;
  }
  const double start = now();
  costate::Solver solver = workload.make_solver(options);
  const double error = (solver.gradient(workload.p).gradient - exact).norm() / exact.norm();
  const double first_call = now() - start;
  if (!(error <= required_error)) {
    return std::nullopt;
  }
  double fastest = std::numeric_limits<double>::infinity();
  const double deadline = now() + seconds_per_setting;
  for (int calls = 0; calls < 3 || now() < deadline; ++calls) {
    const double before = now();
    solver.gradient(workload.p);
    fastest = std::min(fastest, now() - before);
  }
  return Measurement{costate::detail::text(method.name, "@", digits), fastest, error,
                     std::max(first_call - fastest, 0.0)};
}

// The fastest of the first two tolerances of each method that are accurate enough.
Measurement sweep(const Case& workload, const std::vector<Method>& methods) {
  std::vector<Measurement> runs;
  for (const Method& method : methods) {
    const std::size_t enough = runs.size() + 2;
    for (int halves = 6; halves <= 24 && runs.size() < enough; ++halves) {
      if (const std::optional<Measurement> run = measure(workload, method, halves / 2.0)) {
        runs.push_back(*run);
      }
    }
  }
  if (runs.empty()) {
    throw std::runtime_error("no tolerance is enough for " + workload.name);
  }
  return std::ranges::min(runs, {}, &Measurement::seconds);
}

std::vector<Method> candidates() {
  std::vector<Method> methods;
  for (const auto& [name, stepper] :
       {std::pair{"dop853", costate::Stepper::dop853()}, std::pair{"dopri5", costate::Stepper::dopri5()}}) {
    const std::string prefix = std::string("best/continuous/") + name;
    methods.push_back({prefix, {.stepper = stepper}});
    methods.push_back({prefix + "/atol=1", {.stepper = stepper}, 1});
  }
  return methods;
}

void run(const std::vector<std::string>& requested) {
  const std::vector<Case> cases{make_case("lotka_volterra", workloads::lotka_volterra()),
                                make_case("pleiades", workloads::pleiades()), make_case("glv", workloads::glv())};
  for (const std::string& name : requested) {
    if (std::ranges::find(cases, name, &Case::name) == cases.end()) {
      std::string known;
      for (const Case& workload : cases) {
        known += " " + workload.name;
      }
      throw std::runtime_error(costate::detail::text("unknown workload ", name, "; choose from", known));
    }
  }
  std::puts("workload,peer,method,seconds,gradient_error,setup_seconds");
  for (const Case& workload : cases) {
    if (!requested.empty() && std::ranges::find(requested, workload.name) == requested.end()) {
      continue;
    }
    for (const Measurement& row : {sweep(workload, {{"default", {}}}), sweep(workload, candidates())}) {
      std::printf("%s,costate,%s,%.3e,%.1e,%.1e\n", workload.name.c_str(), row.label.c_str(), row.seconds, row.error,
                  row.setup_seconds);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench: %s\n", error.what());
    return 1;
  }
}
