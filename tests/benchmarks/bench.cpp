// Time to a gradient with a relative error of at most 1e-6, as CSV. docs/performance.md gives the rule.
#include <sys/resource.h>
#include <array>
#include <memory>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <iterator>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "../support/fits.hpp"
#include "../support/references.hpp"
#include "workloads.hpp"

namespace {

constexpr double required_error = 1e-6;
constexpr double seconds_per_setting = 0.3;

// Rate constants span many decades, so there the error is that of p dF/dp.
enum class Kind { non_stiff, stiff, kinetics, batch, network };

using Evaluate = std::function<Eigen::VectorXd()>;

struct Case {
  std::string name;
  std::function<Evaluate(costate::Options)> set_up;
  Eigen::VectorXd p;
  Kind kind;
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

template <class Solver, class Subject>
Case make_case(std::string name, const Subject& subject, const Eigen::VectorXd& p, Kind kind) {
  const auto set_up = [=](const costate::Options& options) -> Evaluate {
    return [p, solver = std::make_shared<Solver>(subject, options)] { return solver->gradient(p).gradient; };
  };
  return {std::move(name), set_up, p, kind};
}

template <int N, int M>
Case make_case(std::string name, const workloads::Workload<N, M>& workload, Kind kind) {
  return make_case<costate::Solver<>>(std::move(name), workload.problem, workload.p, kind);
}

template <costate::Precision Scalar>
Case make_network_case(std::string name) {
  const auto set_up = [](costate::Options options) -> Evaluate {
    const workloads::NetworkWorkload workload;
    options.stepper = workload.options.stepper;
    options.steps = workload.options.steps;
    return [workload, network = std::make_shared<costate::NeuralOde<Scalar>>(workload.dynamics, costate::Architecture(),
                                                                             options)] {
      return network->gradient(workload.p, workload.data).gradient;
    };
  };
  return {std::move(name), set_up, workloads::NetworkWorkload().p, Kind::network};
}

std::vector<Case> all_cases() {
  return {
      make_case("lotka_volterra", workloads::lotka_volterra(), Kind::non_stiff),
      make_case("pleiades", workloads::pleiades(), Kind::non_stiff),
      make_case("glv", workloads::glv(), Kind::non_stiff),
      make_case("robertson", workloads::robertson(), Kind::kinetics),
      make_case("pollu", workloads::pollu(), Kind::kinetics),
      make_case("brusselator", workloads::brusselator(), Kind::stiff),
      make_network_case<double>("neural_ode"),
      make_network_case<float>("neural_ode_float"),
      make_case<costate::BatchSolver<>>("ensemble", workloads::ensemble(), workloads::lotka_volterra().p, Kind::batch)};
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

// The file holds F and then the gradient.
Eigen::VectorXd reference_gradient(const Case& workload) {
  const std::string path =
      BENCH_REFERENCE_DIR "/" + (workload.kind == Kind::network ? "neural_ode" : workload.name) + ".txt";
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
  const Eigen::VectorXd weights = workload.kind == Kind::kinetics ? workload.p : Eigen::VectorXd::Ones(exact.size());
  const double start = now();
  const Evaluate evaluate = workload.set_up(options);
  const double error = (evaluate() - exact).cwiseProduct(weights).norm() / exact.cwiseProduct(weights).norm();
  const double first_call = now() - start;
  if (!(error <= required_error)) {
    return std::nullopt;
  }
  double fastest = std::numeric_limits<double>::infinity();
  const double deadline = now() + seconds_per_setting;
  for (int calls = 0; calls < 3 || now() < deadline; ++calls) {
    const double before = now();
    evaluate();
    fastest = std::min(fastest, now() - before);
  }
  return Measurement{workload.kind == Kind::network ? method.name : costate::detail::text(method.name, "@", digits),
                     fastest, error, std::max(first_call - fastest, 0.0)};
}

// The fastest of the first two tolerances of each method that are accurate enough.
Measurement sweep(const Case& workload, const std::vector<Method>& methods) {
  std::vector<Measurement> runs;
  for (const Method& method : methods) {
    const std::size_t enough = runs.size() + 2;
    for (int halves = 6; halves <= 24 && runs.size() < enough; ++halves) {
      try {
        if (const std::optional<Measurement> run = measure(workload, method, halves / 2.0)) {
          runs.push_back(*run);
        }
      } catch (const costate::Error& error) {
        std::fprintf(stderr, "# %s %s@%g: %s\n", workload.name.c_str(), method.name.c_str(), halves / 2.0,
                     error.what());
      }
    }
  }
  if (runs.empty()) {
    throw std::runtime_error("no tolerance is enough for " + workload.name);
  }
  return std::ranges::min(runs, {}, &Measurement::seconds);
}

std::vector<Method> candidates(const Case& workload) {
  using costate::Stepper;
  std::vector<Method> methods{{"best/continuous/automatic", {}}, {"best/continuous/automatic/atol=1", {}, 1}};
  if (workload.kind == Kind::network) {
    return {};
  }
  if (workload.kind == Kind::stiff || workload.kind == Kind::kinetics) {
    methods.push_back({"best/continuous/radau/atol=1e-3", {.stepper = Stepper::radau()}, 1e-3});
  } else {
    methods.push_back({"best/continuous/dop853/atol=1", {.stepper = Stepper::dop853()}, 1});
    methods.push_back({"best/continuous/dopri5", {.stepper = Stepper::dopri5()}});
  }
  if (workload.p.size() < 10 && workload.kind != Kind::batch) {
    methods.push_back({"best/forward/automatic", {.method = costate::GradientMethod::forward_sensitivities}});
  }
  return methods;
}

// How the cost of a gradient grows with the size of a stiff problem, under default options.
void print_scaling() {
  std::puts("cells,setup_seconds,steps,seconds_per_step,stored_bytes_per_step,peak_megabytes");
  for (const Eigen::Index cells : {1'000, 10'000, 100'000}) {
    const auto [problem, p] = workloads::diffusion(cells);
    const double start = now();
    costate::Solver solver(problem);
    solver.gradient(p);
    const double warm = now();
    const costate::Stats stats = solver.gradient(p).stats;
    const double seconds = now() - warm;
    const std::size_t steps = stats.forward.steps + stats.reverse.steps;

    std::printf("%td,%.2e,%zu,%.2e,%zu,%.0f\n", cells, warm - start - seconds, steps,
                seconds / static_cast<double>(steps), stats.bytes / stats.forward.steps, peak_megabytes());
  }
}

// A million steps with 100 states: within 64 MB, by the backward solve, and with everything stored.
void print_memory() {
  constexpr Eigen::Index n = 100;
  costate::Problem<> ring(n, 1);
  ring.dynamics([](In x, In p, Real t, Out dxdt) {
    for (Eigen::Index i = 0; i < n; ++i) {
      dxdt[i] = p[0] * (x[(i + 1) % n] - x[(i + n - 1) % n]);
    }
  });
  ring.initial_state(Eigen::ArrayXd::LinSpaced(n, 1, n).square().sin());
  ring.span(0, 1000);
  ring.terminal_cost(references::first_state);
  costate::Options options{.stepper = costate::Stepper::dopri5(), .max_step = 1e-3, .max_steps = 2'000'000};
  std::puts("storage,steps,checkpoints,peak_megabytes,forward_seconds,gradient_seconds,gradient");
  // From small to large, since the peak of the process only rises.
  for (const auto& [name, method, memory] :
       {std::tuple{"backward_solve", costate::GradientMethod::backward_solve, 64e6},
        {"64 MB", costate::GradientMethod::automatic, 64e6},
        {"everything", costate::GradientMethod::automatic, 12e9}}) {
    options.method = method;
    options.memory = static_cast<std::int64_t>(memory);
    costate::Solver solver(ring, options);
    solver.gradient(1);
    const double start = now();
    solver.value(1);
    const double solved = now();
    const auto result = solver.gradient(1);
    std::printf("%s,%zu,%zu,%.0f,%.2f,%.2f,%.17g\n", name, result.stats.forward.steps, result.stats.checkpoints,
                peak_megabytes(), solved - start, now() - solved, result.gradient[0]);
  }
}

// The true error of F and of each entry of the gradient against its error bar, over all problems with known answers.
void print_error_bars() {
  std::puts("rtol,numbers,median_relative_error,most_error_over_estimate,median_estimate_over_error,ninth_decile");
  for (int digits = 4; digits <= 10; ++digits) {
    std::vector<double> errors;
    std::vector<double> ratios;
    for (const Reference& reference : references::all()) {
      const auto result = costate::gradient_with_error(reference.problem, reference.p, {.rtol = std::pow(10, -digits)});
      const auto add = [&](double computed, double exact, double estimate) {
        if (computed != exact) {
          errors.push_back(std::abs(computed / exact - 1));
          ratios.push_back(estimate / std::abs(computed - exact));
        }
      };
      add(result.value, reference.value, result.value_error);
      for (std::size_t i = 0; i < reference.p.size(); ++i) {
        add(result.gradient.data()[i], reference.gradient[i], result.gradient_error.data()[i]);
      }
    }
    std::ranges::sort(errors);
    std::ranges::sort(ratios);
    std::printf("1e-%d,%zu,%.0e,%.2f,%.2f,%.1f\n", digits, ratios.size(), errors[errors.size() / 2], 1 / ratios[0],
                ratios[ratios.size() / 2], ratios[ratios.size() * 9 / 10]);
  }
}

// Whole calls of minimize under default options, with their tracing and standard errors.
void print_fits() {
  const auto folder = fits::data_folder();
  if (!folder) {
    throw std::runtime_error("COSTATE_TEST_DATA does not name the folder of the measurements");
  }
  std::puts("fit,seconds,iterations,sum_of_squares,relative_error");
  for (const fits::Fit& fit : fits::all(*folder)) {
    costate::Minimum<> best;
    double fastest = std::numeric_limits<double>::infinity();
    for (int call = 0; call < 10; ++call) {
      const double start = now();
      best = costate::minimize(fit.objective, fit.start, fit.options);
      fastest = std::min(fastest, now() - start);
    }
    std::printf("%s,%.2e,%d,%.9g,%.0e\n", fit.name.c_str(), fastest, best.iterations, 2 * best.value,
                std::abs(2 * best.value / fit.sum_of_squares - 1));
  }
}

// In turns, so that both see the same load on the machine.
void print_threads() {
  std::puts("workload,one_thread_seconds,two_threads_seconds,ratio");
  for (const Case& workload : all_cases()) {
    std::array<double, 2> fastest{INFINITY, INFINITY};
    for (int turn = 0; turn < 10 && workload.kind >= Kind::batch; ++turn) {
      double& seconds = fastest[turn % 2];
      seconds = std::min(seconds, measure(workload, {"", {.threads = 1 + turn % 2}}, 6).value().seconds);
    }
    if (workload.kind >= Kind::batch) {
      std::printf("%s,%.3e,%.3e,%.2f\n", workload.name.c_str(), fastest[0], fastest[1], fastest[0] / fastest[1]);
    }
  }
}

void print_row(const Case& workload, const std::vector<Method>& methods) {
  if (!methods.empty()) {
    const Measurement row = sweep(workload, methods);
    std::printf("%s,costate,%s,%.3e,%.1e,%.1e\n", workload.name.c_str(), row.label.c_str(), row.seconds, row.error,
                row.setup_seconds);
  }
}

void run(const std::vector<std::string>& requested) {
  for (const auto& [name, print] : {std::pair{"scaling", &print_scaling},
                                    {"memory", &print_memory},
                                    {"error_bars", &print_error_bars},
                                    {"fits", &print_fits},
                                    {"threads", &print_threads}}) {
    if (requested == std::vector<std::string>{name}) {
      print();
      return;
    }
  }
  const std::vector<Case> cases = all_cases();
  for (const std::string& name : requested) {
    if (std::ranges::find(cases, name, &Case::name) == cases.end()) {
      std::string known;
      for (const Case& workload : cases) {
        known += " " + workload.name;
      }
      throw std::runtime_error(
          costate::detail::text("unknown workload ", name, "; choose from", known,
                                ", or one of scaling, memory, error_bars, fits, threads, digits and control"));
    }
  }
  std::puts("workload,peer,method,seconds,gradient_error,setup_seconds");
  for (const Case& workload : cases) {
    if (!requested.empty() && std::ranges::find(requested, workload.name) == requested.end()) {
      continue;
    }
    print_row(workload, {{"default", {}}});
    print_row(workload, candidates(workload));
    print_row(workload, {{"interpreter", {.backend = costate::Backend::interpreter}}});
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
