// The benchmark problems, written as a user would write them. docs/performance.md defines them.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <costate/costate.hpp>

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

}  // namespace workloads
