// The benchmark problems, written as a user would write them. docs/performance.md defines them.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <costate/neural.hpp>
#include <numbers>
#include <utility>
#include <vector>

namespace workloads {

template <int N, int M>
struct Workload {
  costate::Problem<N, M> problem;
  Eigen::VectorXd p;
};

// Reproducible data without a random generator.
inline double sine_hash(double k) { return std::sin(k * k); }

inline Workload<2, 4> lotka_volterra() {
  costate::Problem<2, 4> problem;
  problem.dynamics([](const auto& x, const auto& p, auto /*t*/, auto& dxdt) {
    dxdt << p[0] * x[0] - p[1] * x[0] * x[1], -p[2] * x[1] + p[3] * x[0] * x[1];
  });
  problem.initial_state({1, 1});
  problem.span(0, 10);
  problem.least_squares(Eigen::VectorXd::LinSpaced(100, 0.1, 10), Eigen::MatrixXd::Ones(100, 2));
  return {problem, Eigen::Vector4d(1.5, 1, 3, 1)};
}

inline Workload<28, 35> pleiades() {
  costate::Problem<28, 35> problem;
  problem.dynamics([](const auto& x, const auto& p, auto /*t*/, auto& dxdt) {
    dxdt << x.tail(14), Eigen::VectorXd::Zero(14);
    for (int i = 0; i < 7; ++i) {
      for (int j = 0; j < 7; ++j) {
        if (j != i) {
          const auto dx = x[j] - x[i];
          const auto dy = x[7 + j] - x[7 + i];
          const auto pull = p[j] / pow(dx * dx + dy * dy, 1.5);
          dxdt[14 + i] += pull * dx;
          dxdt[21 + i] += pull * dy;
        }
      }
    }
  });
  problem.initial_state([](const auto& p, auto& x0) { x0 = p.tail(28); });
  problem.span(0, 3);
  problem.terminal_cost([](const auto& x, const auto& /*p*/, auto /*t*/) { return 0.5 * x.head(14).squaredNorm(); });
  Eigen::VectorXd p(35);
  p << 1, 2, 3, 4, 5, 6, 7,       // masses
      3, 3, -1, -3, 2, -2, 2,     // x
      3, -3, 2, 0, 0, -4, 4,      // y
      0, 0, 0, 0, 0, 1.75, -1.5,  // x'
      0, 0, 0, -1.25, 1, 0, 0;    // y'
  return {problem, p};
}

inline Workload<Eigen::Dynamic, Eigen::Dynamic> glv() {
  constexpr Eigen::Index n = 50;
  const auto hash = [](Eigen::Index k) { return sine_hash(static_cast<double>(k)); };
  const Eigen::MatrixXd s =
      Eigen::MatrixXd::NullaryExpr(n, n, [&](Eigen::Index i, Eigen::Index j) { return hash(1 + n * i + j); });
  const Eigen::MatrixXd a = 0.2 * (s - s.transpose()) - 0.02 * s.cwiseAbs2() - 0.3 * Eigen::MatrixXd::Identity(n, n);
  Eigen::VectorXd p(n + n * n);
  p << -a.rowwise().sum(), a.reshaped<Eigen::RowMajor>();

  costate::Problem<> problem(n, p.size());
  problem.dynamics([=](const auto& x, const auto& q, auto /*t*/, auto& dxdt) {
    const auto interactions = q.tail(n * n).reshaped(n, n).transpose();
    dxdt = x.cwiseProduct(q.head(n) + interactions * x);
  });
  problem.initial_state(Eigen::VectorXd::NullaryExpr(n, [&](Eigen::Index i) { return 1 + 0.8 * hash(3000 + i); }));
  problem.span(0, 10);
  problem.running_cost([](const auto& x, const auto& /*p*/, auto /*t*/) { return 0.5 * x.squaredNorm(); });
  return {problem, p};
}

inline constexpr auto robertson_dynamics = [](const auto& y, const auto& p, auto /*t*/, auto& dydt) {
  const auto slow = p[0] * y[0] - p[2] * y[1] * y[2];
  const auto fast = p[1] * y[1] * y[1];
  dydt << -slow, slow - fast, fast;
};

inline Workload<3, 3> robertson() {
  costate::Problem<3, 3> problem;
  problem.dynamics(robertson_dynamics);
  problem.initial_state({1, 0, 0});
  problem.span(0, 1e5);
  problem.observation_cost({1, 1e1, 1e2, 1e3, 1e4, 1e5},
                           [](const auto& y, const auto& /*p*/, auto /*t*/) { return y[0] + 1e4 * y[1]; });
  return {problem, Eigen::Vector3d(0.04, 3e7, 1e4)};
}

// Verwer's air pollution model, with species numbered from 1.
inline Workload<20, 25> pollu() {
  struct Reaction {
    double constant;
    std::vector<int> reactants;
    std::vector<int> products;
  };
  const std::vector<Reaction> reactions{
      {0.35, {1}, {2, 3}},         {26.6, {2, 4}, {1}},        {12300.0, {5, 2}, {1, 6}},
      {0.00086, {7}, {5, 5, 8}},   {0.00082, {7}, {8}},        {15000.0, {7, 6}, {5, 8}},
      {0.00013, {9}, {5, 8, 10}},  {24000.0, {9, 6}, {11}},    {16500.0, {11, 2}, {1, 10, 12}},
      {9000.0, {11, 1}, {13}},     {0.022, {13}, {1, 11}},     {12000.0, {10, 2}, {1, 14}},
      {1.88, {14}, {5, 7}},        {16300.0, {1, 6}, {15}},    {4800000.0, {3}, {4}},
      {0.00035, {4}, {16}},        {0.0175, {4}, {3}},         {100000000.0, {16}, {6, 6}},
      {444000000000.0, {16}, {3}}, {1240.0, {17, 6}, {5, 18}}, {2.1, {19}, {2}},
      {5.78, {19}, {1, 3}},        {0.0474, {1, 4}, {19}},     {1780.0, {19, 1}, {20}},
      {3.12, {20}, {1, 19}}};
  costate::Problem<20, 25> problem;
  problem.dynamics([=](const auto& y, const auto& p, auto /*t*/, auto& dydt) {
    dydt.setZero();
    Eigen::Index j = 0;
    for (const Reaction& reaction : reactions) {
      costate::Real rate = p[j++];
      for (const int species : reaction.reactants) {
        rate *= y[species - 1];
      }
      for (const int species : reaction.reactants) {
        dydt[species - 1] -= rate;
      }
      for (const int species : reaction.products) {
        dydt[species - 1] += rate;
      }
    }
  });
  problem.initial_state({0, 0.2, 0, 0.04, 0, 0, 0.1, 0.3, 0.01, 0, 0, 0, 0, 0, 0, 0, 0.007, 0, 0, 0});
  problem.span(0, 60);
  problem.terminal_cost([](const auto& y, const auto& /*p*/, auto /*t*/) { return y[3] + y[12] + y[14] + y[17]; });
  return {problem, Eigen::VectorXd::NullaryExpr(
                       25, [&](Eigen::Index j) { return reactions[static_cast<std::size_t>(j)].constant; })};
}

inline Workload<Eigen::Dynamic, Eigen::Dynamic> brusselator() {
  constexpr Eigen::Index side = 24;
  constexpr Eigen::Index cells = side * side;
  const auto cell = [](Eigen::Index i, Eigen::Index j) { return (i + side) % side * side + (j + side) % side; };
  Eigen::VectorXd x0(2 * cells);
  Eigen::VectorXd p(2 * cells);
  for (Eigen::Index i = 0; i < side; ++i) {
    for (Eigen::Index j = 0; j < side; ++j) {
      const double x = 2 * std::numbers::pi * static_cast<double>(i) / side;
      const double y = 2 * std::numbers::pi * static_cast<double>(j) / side;
      p[cell(i, j)] = 1 + 0.5 * std::sin(x) * std::cos(y);
      p[cells + cell(i, j)] = 3.4 + std::cos(x + 2 * y);
      x0[cell(i, j)] = 1 + 0.5 * std::sin(x + y);
      x0[cells + cell(i, j)] = 3 + std::cos(x) * std::sin(2 * y);
    }
  }
  costate::Problem<> problem(2 * cells, 2 * cells);
  problem.dynamics([=](const auto& x, const auto& q, auto /*t*/, auto& dxdt) {
    for (Eigen::Index i = 0; i < side; ++i) {
      for (Eigen::Index j = 0; j < side; ++j) {
        const Eigen::Index k = cell(i, j);
        const auto diffusion = [&](const auto& w) {
          return cells * (w[cell(i - 1, j)] + w[cell(i + 1, j)] + w[cell(i, j - 1)] + w[cell(i, j + 1)] - 4 * w[k]);
        };
        const auto reaction = x[k] * x[k] * x[cells + k] - q[cells + k] * x[k];
        dxdt[k] = diffusion(x.head(cells)) + q[k] - x[k] + reaction;
        dxdt[cells + k] = diffusion(x.tail(cells)) - reaction;
      }
    }
  });
  problem.initial_state(x0);
  problem.span(0, 10);
  problem.terminal_cost([](const auto& x, const auto& /*p*/, auto /*t*/) { return 0.25 * x.squaredNorm() / cells; });
  return {problem, p};
}

inline costate::Batch<> ensemble() {
  costate::Batch batch(lotka_volterra().problem, costate::Reduction::mean);
  for (int i = 0; i < 64; ++i) {
    for (int j = 0; j < 64; ++j) {
      batch.add().initial_state({0.5 + i / 64.0, 0.5 + j / 64.0});
    }
  }
  return batch;
}

// u_t = u_ss - p(s) u + 1 on [0, 1] with u = 0 at both ends, and a rate of decay for each cell.
inline Workload<Eigen::Dynamic, Eigen::Dynamic> diffusion(Eigen::Index n) {
  const auto cells = static_cast<double>(n + 1);
  const Eigen::ArrayXd s = Eigen::ArrayXd::LinSpaced(n, 1, cells - 1) / cells;
  costate::Problem<> problem(n, n);
  problem.dynamics([=](const auto& u, const auto& p, auto /*t*/, auto& dudt) {
    for (Eigen::Index i = 0; i < n; ++i) {
      dudt[i] = cells * cells * ((i > 0 ? u[i - 1] : 0) - 2 * u[i] + (i + 1 < n ? u[i + 1] : 0)) - p[i] * u[i] + 1;
    }
  });
  problem.initial_state((std::numbers::pi * s).sin());
  problem.span(0, 0.1);
  problem.terminal_cost([=](const auto& u, const auto& /*p*/, auto /*t*/) { return u.squaredNorm() / cells; });
  return {problem, 1 + s};
}

// Fisher's equation on a square grid with u = 0 around it. The spacing is fixed, so the steps are the same at any size.
inline Workload<Eigen::Dynamic, Eigen::Dynamic> invasion(Eigen::Index cells) {
  const auto side = static_cast<Eigen::Index>(std::sqrt(cells));
  costate::Problem<> problem(cells, 2);
  problem.dynamics([=](const auto& u, const auto& p, auto /*t*/, auto& dudt) {
    const auto at = [&](Eigen::Index i, Eigen::Index j) {
      return std::min(i, j) >= 0 && std::max(i, j) < side ? u[i * side + j] : 0;
    };
    for (Eigen::Index i = 0; i < side; ++i) {
      for (Eigen::Index j = 0; j < side; ++j) {
        const auto laplacian = at(i - 1, j) + at(i + 1, j) + at(i, j - 1) + at(i, j + 1) - 4 * at(i, j);
        dudt[i * side + j] = p[0] * laplacian + p[1] * at(i, j) * (1 - at(i, j));
      }
    }
  });
  problem.initial_state(Eigen::VectorXd::NullaryExpr(
      cells, [](Eigen::Index k) { return 0.5 + 0.3 * sine_hash(static_cast<double>(k)); }));
  problem.span(0, 1);
  problem.terminal_cost([](const auto& u, const auto& /*p*/, auto /*t*/) { return u.squaredNorm() / u.size(); });
  return {problem, Eigen::Vector2d(0.1, 1)};
}

}  // namespace workloads
