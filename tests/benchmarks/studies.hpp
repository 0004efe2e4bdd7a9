// The measurements that have no peer. Each prints CSV.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <limits>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "../support/fits.hpp"
#include "../support/references.hpp"
#include "clock.hpp"
#include "workloads.hpp"

// How the cost of a gradient grows with the size of a stiff problem, under default options.
inline void print_growth_with_size(std::initializer_list<Eigen::Index> sizes,
                                   workloads::Workload<Eigen::Dynamic, Eigen::Dynamic> (*make)(Eigen::Index)) {
  std::puts("cells,setup_seconds,steps,seconds_per_step,stored_bytes_per_step,peak_megabytes");
  for (const Eigen::Index cells : sizes) {
    const auto [problem, p] = make(cells);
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

inline void print_scaling() { print_growth_with_size({1'000, 10'000, 100'000}, workloads::diffusion); }
inline void print_grids() { print_growth_with_size({10'000, 90'000, 1'000'000}, workloads::invasion); }

// A million steps with 100 states: within 64 MB, by the backward solve, and with everything stored.
inline void print_memory() {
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
inline void print_error_bars() {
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
inline void print_fits() {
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
