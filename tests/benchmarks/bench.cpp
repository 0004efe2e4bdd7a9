// Time to a gradient with a relative error of at most 1e-6, as CSV. docs/performance.md gives the rule.

#include <algorithm>
#include <array>
#include <cmath>
#include <costate/detail/base/pack.hpp>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <iterator>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "limits.hpp"
#include "network_workloads.hpp"
#include "studies.hpp"
#include "support/plot.hpp"
#include "workloads.hpp"

namespace {

constexpr double required_error = 1e-6;

// Rate constants span many decades, so there the error is that of p dF/dp.
enum class Kind { non_stiff, stiff, kinetics, batch, network };

// Gives the gradient, or only computes F.
using Evaluate = std::function<Eigen::VectorXd(bool with_gradient)>;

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
  double value_seconds;
};

template <class Solver, class Subject>
Case make_case(std::string name, const Subject& subject, const Eigen::VectorXd& p, Kind kind) {
  const auto set_up = [=](const costate::Options& options) -> Evaluate {
    return [p, solver = std::make_shared<Solver>(subject, options)](bool with_gradient) {
      return with_gradient ? solver->gradient(p).gradient : Eigen::VectorXd::Constant(1, solver->value(p));
    };
  };
  return {std::move(name), set_up, p, kind};
}

template <int N, int M>
Case make_case(std::string name, const workloads::Workload<N, M>& workload, Kind kind) {
  return make_case<costate::Solver<>>(std::move(name), workload.problem, workload.p, kind);
}

template <costate::Precision Scalar>
Case make_network_case(const workloads::NetworkWorkload& workload) {
  const auto set_up = [=](costate::Options options) -> Evaluate {
    options.stepper = costate::Stepper::rk4();
    options.steps = workload.steps;
    const auto network =
        std::make_shared<costate::NeuralOde<Scalar>>(workload.dynamics, workload.architecture, options);
    return [=](bool with_gradient) {
      return with_gradient ? network->gradient(workload.p, workload.data).gradient
                           : Eigen::VectorXd::Constant(1, network->value(workload.p, workload.data));
    };
  };
  return {workload.name + (std::same_as<Scalar, float> ? "_float" : ""), set_up, workload.p, Kind::network};
}

std::vector<Case> all_cases() {
  std::vector<Case> cases{
      make_case("lotka_volterra", workloads::lotka_volterra(), Kind::non_stiff),
      make_case("pleiades", workloads::pleiades(), Kind::non_stiff),
      make_case("glv", workloads::glv(), Kind::non_stiff),
      make_case("robertson", workloads::robertson(), Kind::kinetics),
      make_case("pollu", workloads::pollu(), Kind::kinetics),
      make_case("brusselator", workloads::brusselator(), Kind::stiff),
      make_case<costate::BatchSolver<>>("ensemble", workloads::ensemble(), workloads::lotka_volterra().p, Kind::batch)};
  for (const workloads::NetworkWorkload& workload : workloads::networks()) {
    cases.push_back(make_network_case<double>(workload));
    cases.push_back(make_network_case<float>(workload));
  }
  return cases;
}

// The file of a reference holds F, and then every entry of the gradient, or for a large one every 17th.
double gradient_error(const Case& workload, const Eigen::VectorXd& gradient) {
  const std::string path = BENCH_REFERENCE_DIR "/" + workload.name.substr(0, workload.name.find("_float")) + ".txt";
  std::ifstream file(path);
  const std::vector<double> numbers{std::istream_iterator<double>(file), {}};
  const auto kept = Eigen::seq(0, gradient.size() - 1, std::ssize(numbers) > gradient.size() ? 1 : 17);
  if (std::ssize(numbers) != kept.size() + 1) {
    throw std::runtime_error("cannot read " + path);
  }
  const Eigen::VectorXd exact = Eigen::VectorXd::Map(numbers.data() + 1, kept.size());
  const Eigen::VectorXd weights = workload.kind == Kind::kinetics ? workload.p : Eigen::VectorXd::Ones(exact.size());
  return (gradient(kept) - exact).cwiseProduct(weights).norm() / exact.cwiseProduct(weights).norm();
}

// Nothing if the setting is not accurate enough. Without `digits`, the tolerance stays as the method has it.
std::optional<Measurement> measure(const Case& workload, const Method& method, std::optional<double> digits,
                                   double largest_error = required_error) {
  costate::Options options = method.options;
  if (digits) {
    options.rtol = std::pow(10.0, -*digits);
  }
  if (method.atol_ratio > 0) {
    options.atol = method.atol_ratio * options.rtol;
  }
  const double start = now();
  const Evaluate evaluate = workload.set_up(options);
  const Eigen::VectorXd gradient = evaluate(true);
  const double first_call = now() - start;
  const double error = gradient_error(workload, gradient);
  if (!(error <= largest_error)) {
    return std::nullopt;
  }
  const double fastest = least_seconds([&] { evaluate(true); });
  return Measurement{digits ? costate::detail::text(method.name, "@", *digits) : method.name, fastest, error,
                     std::max(first_call - fastest, 0.0), least_seconds([&] { evaluate(false); }, 0.05)};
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

bool is_stiff(const Case& workload) { return workload.kind == Kind::stiff || workload.kind == Kind::kinetics; }

// The library chooses the method, and only the tolerances are tuned.
std::vector<Method> automatic_methods(const Case& workload) {
  std::vector<Method> methods{{"automatic", {}}, {"automatic/atol=1", {}, 1}};
  if (is_stiff(workload)) {
    methods.push_back({"automatic/atol=1e-2", {}, 1e-2});
    methods.push_back({"automatic/atol=1e-4", {}, 1e-4});
  }
  return methods;
}

std::vector<Method> named_methods(const Case& workload) {
  using costate::Stepper;
  std::vector<Method> methods;
  if (is_stiff(workload)) {
    methods.push_back({"named/radau/atol=1e-2", {.stepper = Stepper::radau()}, 1e-2});
    methods.push_back({"named/radau/atol=1e-4", {.stepper = Stepper::radau()}, 1e-4});
  } else {
    methods.push_back({"named/dop853/atol=1", {.stepper = Stepper::dop853()}, 1});
    methods.push_back({"named/dopri5", {.stepper = Stepper::dopri5()}});
  }
  if (workload.p.size() < 10 && workload.kind != Kind::batch) {
    methods.push_back({"named/forward", {.method = costate::GradientMethod::forward_sensitivities}});
    if (workload.kind == Kind::kinetics) {
      methods.push_back({"named/radau/forward",
                         {.stepper = Stepper::radau(), .method = costate::GradientMethod::forward_sensitivities}});
    }
  }
  return methods;
}

// In turns, so that both see the same load on the machine.
void print_threads() {
  std::puts("workload,one_thread_seconds,two_threads_seconds,ratio");
  for (const Case& workload : all_cases()) {
    std::array<double, 2> fastest{INFINITY, INFINITY};
    for (int turn = 0; turn < 10 && workload.kind >= Kind::batch; ++turn) {
      double& seconds = fastest[turn % 2];
      seconds = std::min(seconds, measure(workload, {"", {.threads = 1 + turn % 2}}, 6, INFINITY).value().seconds);
    }
    if (workload.kind >= Kind::batch) {
      std::printf("%s,%.3e,%.3e,%.2f\n", workload.name.c_str(), fastest[0], fastest[1], fastest[0] / fastest[1]);
    }
  }
}

// One gradient of a deep network on a small batch. The critical path counts the layers and coarse steps that must
// follow each other, in each direction, if every slab has a processor.
void print_slabs() {
  std::puts("layers,slabs,iterations,corrections,gradient_error,critical_path,one_thread_ratio,two_threads_ratio");
  const costate::Network block({32, 128, 32}, costate::Activation::tanh);
  const costate::Architecture architecture{.weights = costate::WeightProfile::piecewise_constant};
  const costate::Dataset data = workloads::hashed_samples(16, 32);
  for (const int layers : {64, 256, 1024}) {
    const auto network = [&](int threads, const costate::LayerParallel& parallel) {
      return costate::NeuralOde(
          block, architecture,
          {.rtol = 1e-8, .stepper = costate::Stepper::euler(), .steps = layers, .threads = threads}, parallel);
    };
    costate::NeuralOde serial = network(1, {});
    const Eigen::VectorXd p = serial.initial_parameters() + 0.03 * workloads::hashed_table(serial.parameters(), 1, 1);
    const Eigen::VectorXd exact = serial.gradient(p, data).gradient;
    const double serial_seconds = least_seconds([&] { serial.gradient(p, data); });
    for (const costate::LayerParallel parallel : {costate::LayerParallel{16, 1}, {16, 2}, {16, 0}, {64, 2}, {64, 0}}) {
      std::array both{network(1, parallel), network(2, parallel)};
      const costate::BatchGradient result = both[0].gradient(p, data);
      const auto ratio = [&](std::size_t k) {
        return least_seconds([&] { both[k].gradient(p, data); }) / serial_seconds;
      };
      const auto corrections = static_cast<Eigen::Index>(result.stats.corrections);
      std::printf("%d,%td,%d,%td,%.1e,%td,%.2f,%.2f\n", layers, parallel.slabs, parallel.iterations, corrections,
                  (result.gradient - exact).norm() / exact.norm(),
                  (corrections + 1) * (layers / parallel.slabs + parallel.slabs), ratio(0), ratio(1));
    }
  }
}

// The networks' matrix products against a loop of nothing but multiply-adds, in turns.
template <costate::Precision Scalar>
void print_share_of_peak(const Case& workload) {
  using Wide = costate::detail::WidePack<Scalar>;
  constexpr double products = 3.0 * 80 * 256 * 2 * (8 * 64 + 64 * 64 + 64 * 8);
  constexpr int rounds = 100'000;
  volatile Scalar sink = 0.5;
  const auto spin = [&] {
    std::array<Wide, 12> sums;
    std::ranges::generate(sums, [&] { return Wide(sink); });
    const Wide factor = sink;
    for (int k = 0; k < rounds; ++k) {
#pragma GCC unroll 12
      for (Wide& sum : sums) {
        sum = sum * factor + factor;
      }
    }
    sink = std::accumulate(sums.begin(), sums.end(), Wide()).sum() / (24 * Wide::size);
  };
  double peak = 0;
  double reached = 0;
  for (int turn = 0; turn < 5; ++turn) {
    peak = std::max(peak, 2.0 * 12 * Wide::size * rounds / least_seconds(spin));
    reached = std::max(reached, products / measure(workload, {}, 6).value().seconds);
  }
  std::printf("%s,%.0f,%.0f,%.2f\n", workload.name.c_str(), reached / 1e9, peak / 1e9, reached / peak);
}

void print_peak() {
  std::puts("workload,gigaflops,peak_gigaflops,share");
  print_share_of_peak<double>(make_network_case<double>(workloads::neural_ode()));
  print_share_of_peak<float>(make_network_case<float>(workloads::neural_ode()));
}

void draw_precision() {
  plot::Figure figure("work_precision");
  const std::vector<Case> cases = all_cases();
  for (const bool stiff : {false, true}) {
    figure.panel(stiff ? "Stiff" : "Not stiff", "log10 of the seconds");
    for (const Case& workload : cases) {
      if (workload.kind != Kind::network && stiff == is_stiff(workload)) {
        Eigen::MatrixXd rows(8, 2);
        for (Eigen::Index k = 0; k < rows.rows(); ++k) {
          const Measurement run = measure(workload, {}, static_cast<double>(3 + k), INFINITY).value();
          rows.row(k) << std::log10(run.error), std::log10(run.seconds);
        }
        figure.lines(workload.name, {"log10 of the gradient's error", workload.name}, rows);
      }
    }
  }
  figure.save();
}

void print_rows(const Case& workload) {
  const auto print = [&](const Measurement& row) {
    std::printf("%s,costate,%s,%.3e,%.1e,%.1e,%.1f\n", workload.name.c_str(), row.label.c_str(), row.seconds, row.error,
                row.setup_seconds, row.seconds / row.value_seconds);
  };
  // A network has fixed steps, so it has neither a tolerance nor a method to choose.
  if (workload.kind == Kind::network) {
    print(measure(workload, {"automatic", {}}, std::nullopt, INFINITY).value());
    return;
  }
  print(sweep(workload, automatic_methods(workload)));
  print(measure(workload, {"untouched", {}}, std::nullopt, INFINITY).value());
  print(sweep(workload, named_methods(workload)));
  print(sweep(workload, {{"interpreter", {.backend = costate::Backend::interpreter}}}));
}

void run(const std::vector<std::string>& requested) {
  for (const auto& [name, print] : {std::pair{"scaling", &print_scaling},
                                    {"grids", &print_grids},
                                    {"memory", &print_memory},
                                    {"error_bars", &print_error_bars},
                                    {"fits", &print_fits},
                                    {"threads", &print_threads},
                                    {"slabs", &print_slabs},
                                    {"limits", &limits::print_refusals},
                                    {"growth", &limits::print_growth},
                                    {"peak", &print_peak},
                                    {"precision", &draw_precision}}) {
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
      throw std::runtime_error(costate::detail::text("unknown workload ", name, "; choose from", known,
                                                     ", or a study that docs/performance.md names"));
    }
  }
  std::puts("workload,peer,method,seconds,gradient_error,setup_seconds,solves");
  for (const Case& workload : cases) {
    if (!requested.empty() && std::ranges::find(requested, workload.name) == requested.end()) {
      continue;
    }
    print_rows(workload);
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
