// What input past each limit costs before it is refused, and how the cost grows below the limits. Each job runs in a
// process of its own, with 4 GiB of address space.
#pragma once

#include <costate/io.hpp>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tuple>
#include <unistd.h>

#include "../support/references.hpp"
#include "clock.hpp"
#include "network_workloads.hpp"
#include "workloads.hpp"

namespace limits {

inline void run_capped(const std::string& name, const std::function<void()>& job) {
  std::fflush(stdout);
  if (fork() == 0) {
    const rlimit cap{rlim_t{4} << 30U, rlim_t{4} << 30U};
    setrlimit(RLIMIT_AS, &cap);
    std::string outcome = "done";
    const double start = now();
    try {
      job();
    } catch (const std::exception& error) {
      outcome = error.what();
    }
    std::printf("%s,%.3g,%.0f,\"%s\"\n", name.c_str(), now() - start, peak_megabytes(), outcome.c_str());
    std::fflush(stdout);
    std::_Exit(0);
  }
  int status = 0;
  if (wait(&status); status != 0) {
    std::printf("%s,,,crashed\n", name.c_str());
  }
}

// x' = rhs(x, p, t) from 1, and F = x(end).
inline costate::Problem<> scalar(double end, const std::function<Real(Real, Real, Real)>& rhs) {
  costate::Problem<> problem(1, 1);
  problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt[0] = rhs(x[0], p[0], t); });
  problem.initial_state(1);
  problem.span(0, end);
  problem.terminal_cost(references::first_state);
  return problem;
}

inline void trace(long operations) {
  costate::gradient(scalar(1,
                           [=](Real x, Real p, Real t) {
                             for (long k = 0; k < operations / 2; ++k) {
                               x = x * p + t;
                             }
                             return x;
                           }),
                    1);
}

// A new path in each unit of time.
inline void branch(double paths) {
  costate::gradient(scalar(paths,
                           [](Real x, Real p, Real t) {
                             for (double bit = 8192; bit >= 1; bit /= 2) {
                               t = t >= bit ? t - bit : t;
                             }
                             return p * t - x;
                           }),
                    1);
}

// Likewise, but by a search in the state, whose paths cannot be found ahead and merged.
inline void search(double paths) {
  costate::gradient(scalar(paths,
                           [](Real x, Real p, Real t) {
                             for (double bit = 8192; bit >= 1; bit /= 2) {
                               x = x >= bit ? x - bit : x;
                             }
                             return p + x / 1000;
                           }),
                    1);
}

inline void oscillate(double end) {
  costate::gradient(scalar(end, [](Real x, Real p, Real t) { return cos(p * t) - x; }), 1);
}

inline void reset(double events) {
  costate::Problem<> problem = scalar(events, [](Real x, Real p, Real t) { return p; });
  problem.event([](In x, In p, Real t) { return x[0] - 2; }, costate::Crossing::rising,
                [](In x, In p, Real t, Out after) { after[0] = 1; });
  costate::gradient(problem, 0.9999);
}

inline void print_refusals() {
  std::puts("limit,seconds,peak_megabytes,outcome");
  run_capped("operations", [] { trace(1L << 40); });
  run_capped("branches", [] {
    costate::gradient(scalar(1,
                             [](Real x, Real p, Real t) {
                               while (x > 0) {
                                 x += p;
                               }
                               return x;
                             }),
                      1);
  });
  run_capped("paths", [] { search(16'000); });
  run_capped("steps", [] { oscillate(1e12); });
  run_capped("events", [] { reset(1e9); });
  run_capped("file", [] {
    std::ifstream endless("/dev/zero");
    std::ignore = costate::read_table(endless, {"t"});
  });
  run_capped("weights", [] { costate::Network({1'000'000, 1'000'000}, costate::Activation::tanh); });
  run_capped("layers", [] {
    const workloads::NetworkWorkload workload = workloads::neural_ode();
    costate::NeuralOde(workload.dynamics, {}, {.steps = 1'000'000}).gradient(workload.p, workload.data);
  });
}

inline void print_growth() {
  std::puts("job,size,seconds,peak_megabytes,outcome");
  const auto grow = [](const std::string& name, long usual, const std::function<void(long)>& job) {
    for (const long size : {usual, 10 * usual}) {
      run_capped(name + "," + std::to_string(size), [&] { job(size); });
    }
  };
  grow("operations", 50'000, trace);
  grow("paths", 300, [](long size) { branch(static_cast<double>(size)); });
  grow("span", 20'000, [](long size) { oscillate(static_cast<double>(size)); });
  grow("events", 10'000, [](long size) { reset(static_cast<double>(size)); });
  grow("rows", 200'000, [](long size) {
    std::stringstream text;
    costate::write_table(text, {"t", "x"}, Eigen::MatrixXd::Random(size, 2));
    std::ignore = costate::read_table(text, {"t", "x"});
  });
  grow("members", 40'000, [](long size) {
    const auto [problem, p] = workloads::lotka_volterra();
    costate::gradients(problem, p.transpose().replicate(size, 1));
  });
  grow("layers", 200, [](long size) {
    const workloads::NetworkWorkload workload = workloads::neural_ode();
    costate::NeuralOde network(workload.dynamics, {.weights = costate::WeightProfile::piecewise_constant},
                               {.stepper = costate::Stepper::euler(), .steps = size});
    network.gradient(network.initial_parameters(), workload.data);
  });
}

}  // namespace limits
