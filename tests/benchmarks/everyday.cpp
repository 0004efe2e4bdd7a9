// Everyday models that are not among the workloads, under default options. release.sh compares two builds of this file,
// so it uses only what version 0.1.0 has too. Without an argument the program lists its cases. Given one, it prints the
// seconds of a warm call and of the first call, and then the derivatives with respect to log p.

#include <cmath>
#include <costate/costate.hpp>
#include <cstdio>
#include <exception>
#include <functional>
#include <numbers>
#include <string>
#include <vector>

#include "../support/types.hpp"
#include "clock.hpp"

namespace {

using Eigen::VectorXd;

struct Model {
  costate::Problem<> problem;
  VectorXd p;
  double end_time;

  Model(const std::vector<double>& start, const std::vector<double>& parameters, double end)
      : problem(std::ssize(start), std::ssize(parameters)),
        p(VectorXd::Map(parameters.data(), std::ssize(parameters))),
        end_time(end) {
    problem.initial_state(start);
    problem.span(0, end_time);
  }

  // Fits one state to evenly spaced data, which wave around a level.
  void observe(Eigen::Index state, Eigen::Index count, double level) {
    const VectorXd times = VectorXd::LinSpaced(count, end_time / static_cast<double>(count), end_time);
    const VectorXd data = level * (1 + 0.3 * (7 / end_time * times.array()).sin());
    problem.least_squares(times, data, [=](In x, In p, Real t, Out y) { y[0] = x[state]; });
  }
};

// Schäfer's model of how a plant responds to light.
Model hires() {
  Model model({1, 0, 0, 0, 0, 0, 0, 0.0057}, {1.71, 0.43, 8.32, 0.69, 0.035, 8.32, 280, 0.69, 0.69, 0.0007}, 321.8122);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real binding = p[6] * x[5] * x[7];
    const Real release = (p[1] + p[7] + p[8]) * x[6];
    dxdt << -p[0] * x[0] + p[1] * x[1] + p[5] * x[2] + p[9], p[0] * x[0] - (p[1] + p[2]) * x[1],
        -(p[5] + p[0]) * x[2] + p[1] * x[3] + p[4] * x[4], p[2] * x[1] + p[0] * x[2] - (p[3] + p[1]) * x[3],
        -(p[4] + p[0]) * x[4] + p[1] * (x[5] + x[6]), -binding + p[3] * x[3] + p[0] * x[4] - p[1] * x[5] + p[7] * x[6],
        binding - release, release - binding;
  });
  model.observe(5, 10, 0.3);
  return model;
}

// The Belousov-Zhabotinsky reaction, through two of its spikes.
Model oregonator() {
  Model model({1, 2, 3}, {77.27, 8.375e-6, 0.161}, 360);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << p[0] * (x[1] + x[0] * (1 - p[1] * x[0] - x[1])), (x[2] - (1 + x[0]) * x[1]) / p[0], p[2] * (x[0] - x[2]);
  });
  model.problem.terminal_cost([](In x, In p, Real t) { return log(x[1]) + log(x[2]); });
  return model;
}

// A tablet every 12 hours for a week passes from the gut into the blood and the tissue.
Model two_compartments() {
  Model model({0, 0, 0}, {1.1, 0.15, 0.4, 0.2, 0.8}, 168);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real exchange = p[2] * x[1] - p[3] * x[2];
    dxdt << -p[0] * x[0], p[0] * x[0] - p[1] * x[1] - exchange, exchange;
  });
  model.problem.event_at(VectorXd::LinSpaced(14, 0, 156), [](In x, In p, Real t, Out after) { after[0] += 10 * p[4]; });
  model.observe(1, 25, 4);
  return model;
}

// A daily dose with saturable elimination inhibits the production of a marker.
Model indirect_response() {
  Model model({0, 0, 10}, {0.9, 2.5, 4, 1, 0.1, 3}, 240);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << -p[0] * x[0], p[0] * x[0] - p[1] * x[1] / (p[2] + x[1]), p[3] * p[5] / (p[5] + x[1]) - p[4] * x[2];
  });
  model.problem.event_at(VectorXd::LinSpaced(10, 0, 216), [](In x, In p, Real t, Out after) { after[0] += 25; });
  model.observe(2, 20, 5);
  return model;
}

// A pendulum follows a sine wave, with too little torque for its peaks.
Model servo() {
  Model model({0, 0}, {12, 3, 0.2}, 20);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real torque = clamp(p[0] * (sin(t) - x[0]) - p[1] * x[1], -2.0, 2.0);
    dxdt << x[1], torque - 4 * sin(x[0]) - p[2] * x[1];
  });
  model.problem.running_cost([](In x, In p, Real t) { return pow(x[0] - sin(t), 2); });
  return model;
}

// A PI controller heats a room through a radiator for three days. It can neither cool nor exceed its power.
Model thermostat() {
  Model model({15, 15, 0}, {0.5, 0.05, 0.1, 0.6}, 72);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real power = clamp(p[0] * (20 - x[0]) + p[1] * x[2], 0.0, 1.0);
    const Real outside = 12 + 10 * sin(0.26 * t);
    const Real flow = p[3] * (x[1] - x[0]);
    dxdt << flow - p[2] * (x[0] - outside), 4 * (1.2 * power - flow), 20 - x[0];
  });
  model.problem.running_cost([](In x, In p, Real t) { return pow(x[0] - 20, 2); });
  return model;
}

Model fitzhugh_nagumo(Eigen::Index observations) {
  Model model({-1, 1}, {0.2, 0.2, 3}, 20);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << p[2] * (x[0] - pow(x[0], 3) / 3 + x[1]), -(x[0] - p[0] + p[1] * x[1]) / p[2];
  });
  model.observe(0, observations, 0.5);
  return model;
}

// An epidemic with seasons and waning immunity.
Model seir(Eigen::Index observations) {
  Model model({0.99, 0.01, 0, 0}, {0.4, 0.2, 0.25, 0.14, 0.005}, 365);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real infections = p[0] * (1 + p[1] * cos(0.0172 * t)) * x[0] * x[2];
    dxdt << p[4] * x[3] - infections, infections - p[2] * x[1], p[2] * x[1] - p[3] * x[2], p[3] * x[2] - p[4] * x[3];
  });
  model.observe(2, observations, 0.05);
  return model;
}

// Three genes repress each other in a ring, and each has rates of its own.
Model repressilator() {
  Model model({1, 0, 0, 2, 1, 3}, {20, 25, 30, 1, 1.2, 0.8, 0.5, 0.6, 0.7}, 30);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    for (int i = 0; i < 3; ++i) {
      dxdt[i] = p[i] / (1 + pow(x[3 + (i + 2) % 3], 2)) - p[3 + i] * x[i];
      dxdt[3 + i] = p[6 + i] * (x[i] - x[3 + i]);
    }
  });
  model.observe(3, 30, 4);
  return model;
}

// An enzyme binds its substrate far faster than it converts it, so this model is stiff.
Model enzyme() {
  Model model({1, 0.05, 0, 0}, {2000, 500, 3, 0.02}, 40);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    const Real binding = p[0] * x[0] * x[1] - p[1] * x[2];
    dxdt << -binding, p[2] * x[2] - binding, binding - p[2] * x[2], p[2] * x[2] - p[3] * x[3];
  });
  model.observe(3, 20, 0.6);
  return model;
}

// A stiff model whose observations are far closer than its slow state needs.
Model fast_decay() {
  Model model({1, 0}, {1e6, 0.3}, 10);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt << -p[0] * x[0], p[0] * x[0] - p[1] * x[1]; });
  model.observe(1, 50'000, 0.4);
  return model;
}

// A fast sensor and a slow filter follow a measured input with 100,000 knots.
Model measured_input() {
  const VectorXd knots = VectorXd::LinSpaced(100'000, 0, 100);
  const costate::Table input(knots, VectorXd(1 + knots.array().sin() + 0.1 * (37 * knots.array()).sin()));
  Model model({0, 0}, {1e6, 0.3}, 100);
  model.problem.dynamics([=](In x, In p, Real t, Out dxdt) { dxdt << p[0] * (input(t) - x[0]), x[0] - p[1] * x[1]; });
  model.problem.running_cost([](In x, In p, Real t) { return x[1] * x[1]; });
  return model;
}

// Each derivative has a column for each parameter.
using Solver = costate::Solver<>;
Eigen::MatrixXd gradient(Solver& solver, const VectorXd& p) { return solver.gradient(p).gradient.transpose(); }
Eigen::MatrixXd hessian(Solver& solver, const VectorXd& p) { return p.asDiagonal() * solver.hessian(p); }
Eigen::MatrixXd jacobian(Solver& solver, const VectorXd& p) { return solver.residuals(p).jacobian; }

// Numbers without a pattern, within `spread` of `middle`.
std::vector<double> scattered(int count, double middle, double spread) {
  std::vector<double> values;
  for (int k = 1; k <= count; ++k) {
    values.push_back(middle + spread * std::sin(static_cast<double>(k) * k + count));
  }
  return values;
}

Model with_mean_square(Model model) {
  model.problem.terminal_cost([](In x, In p, Real t) { return x.squaredNorm() / x.size(); });
  return model;
}

// A recurrent network, with its matrix product written as loops.
Model product() {
  constexpr int n = 60;
  Model model(scattered(n, 0, 1), scattered(n * n, 0, 0.25), 5);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    for (int i = 0; i < n; ++i) {
      dxdt[i] = -x[i];
      for (int j = 0; j < n; ++j) {
        dxdt[i] += p[i * n + j] * tanh(x[j]);
      }
    }
  });
  return with_mean_square(model);
}

// Kuramoto's model. The parameters are the frequencies, and then the coupling.
Model oscillators() {
  constexpr int n = 80;
  Model model(scattered(n, 0, 3), scattered(n + 1, 1.2, 0.5), 10);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    for (int i = 0; i < n; ++i) {
      Real pull = 0;
      for (int j = 0; j < n; ++j) {
        pull += sin(x[j] - x[i]);
      }
      dxdt[i] = p[i] + p[n] / n * pull;
    }
  });
  return with_mean_square(model);
}

// Gray and Scott's two species on a periodic grid.
Model grid() {
  constexpr int n = 128;
  constexpr int cells = n * n;
  std::vector<double> start(2 * std::size_t{cells});
  for (int k = 0; k < cells; ++k) {
    const int row = k / n;
    const double wave = std::sin(6 * std::numbers::pi * row / n) * std::sin(4 * std::numbers::pi * k / n);
    start[k] = 0.7 - 0.2 * wave;
    start[cells + k] = 0.15 + 0.1 * wave;
  }
  Model model(start, {0.16, 0.08, 0.035, 0.06}, 100);
  model.problem.dynamics([](In x, In p, Real t, Out dxdt) {
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j < n; ++j) {
        const auto laplacian = [&](int first) {
          const auto at = [&](int a, int b) { return x[first + (a + n) % n * n + (b + n) % n]; };
          return at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * at(i, j);
        };
        const int k = i * n + j;
        const Real reaction = x[k] * x[cells + k] * x[cells + k];
        dxdt[k] = p[0] * laplacian(0) - reaction + p[2] * (1 - x[k]);
        dxdt[cells + k] = p[1] * laplacian(cells) + reaction - (p[2] + p[3]) * x[cells + k];
      }
    }
  });
  return with_mean_square(model);
}

struct Case {
  std::string name;
  std::function<Model()> model;
  std::function<Eigen::MatrixXd(Solver&, const VectorXd&)> derivative;
};

const std::vector<Case> cases{
    {"stiff/hires", hires, gradient},
    {"stiff/oregonator", oregonator, gradient},
    {"dosing/two_compartments", two_compartments, gradient},
    {"dosing/indirect_response", indirect_response, gradient},
    {"clamp/servo", servo, gradient},
    {"clamp/thermostat", thermostat, gradient},
    {"observations/fitzhugh_nagumo", [] { return fitzhugh_nagumo(1000); }, gradient},
    {"observations/seir", [] { return seir(1000); }, gradient},
    {"hessian/fitzhugh_nagumo", [] { return fitzhugh_nagumo(20); }, hessian},
    {"hessian/repressilator", repressilator, hessian},
    {"jacobian/seir", [] { return seir(52); }, jacobian},
    {"jacobian/enzyme", enzyme, jacobian},
    {"loops/product", product, gradient},
    {"loops/oscillators", oscillators, gradient},
    {"loops/grid", grid, gradient},
    {"long/fast_decay", fast_decay, gradient},
    {"long/measured_input", measured_input, gradient},
};

void measure(const Case& chosen) {
  const Model model = chosen.model();
  const double start = now();
  Solver solver(model.problem);
  const Eigen::MatrixXd result = chosen.derivative(solver, model.p) * model.p.asDiagonal();
  const double first_call = now() - start;
  // Set-up is a small part of a call that takes many seconds, so such a call is not repeated.
  const double warm = first_call > 10 ? first_call : least_seconds([&] { chosen.derivative(solver, model.p); }, 0.1);
  std::printf("%.3e %.3e", warm, first_call);
  for (const double entry : result.reshaped()) {
    std::printf(" %.17g", entry);
  }
  std::puts("");
}

}  // namespace

int main(int argc, char** argv) {
  for (const Case& each : cases) {
    try {
      if (argc == 1) {
        std::puts(each.name.c_str());
      } else if (each.name == argv[1]) {
        measure(each);
      }
    } catch (const std::exception& error) {
      std::fprintf(stderr, "# %s %s: %s\n", argv[0], each.name.c_str(), error.what());
      return 1;
    }
  }
}
