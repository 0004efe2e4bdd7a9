// Eigen's expressions inside a model. The same generic code on doubles gives the value, and its central differences
// the derivative.
#include <Eigen/Sparse>
#include <cmath>
#include <type_traits>

#include "support/checks.hpp"

namespace {

// F = sum over i of (i + 1) f(p)[i].
template <class Fn>
void check_against_doubles(const Eigen::VectorXd& p, Fn fn) {
  const auto weighted = [=](const auto& q) {
    const auto values = fn(q);
    typename std::decay_t<decltype(q)>::Scalar sum = 0;
    for (Eigen::Index i = 0; i < values.size(); ++i) {
      sum += static_cast<double>(i + 1) * values.data()[i];
    }
    return sum;
  };
  const auto result = costate::gradient(
      scalar_problem(static_cast<int>(p.size()), 0, 1, [=](Real x, In q, Real t) { return weighted(q); }), p);
  check_close(result.value, weighted(p), 1e-12);
  Eigen::VectorXd differences(p.size());
  for (Eigen::Index i = 0; i < p.size(); ++i) {
    Eigen::VectorXd right = p;
    Eigen::VectorXd left = p;
    right[i] += 1e-5;
    left[i] -= 1e-5;
    differences[i] = (weighted(right) - weighted(left)) / 2e-5;
  }
  CHECK((result.gradient - differences).norm() <= 1e-7 * differences.norm());
}

Eigen::MatrixXd scattered(Eigen::Index rows, Eigen::Index columns) {
  return Eigen::MatrixXd::NullaryExpr(rows, columns, [](Eigen::Index i, Eigen::Index j) {
    return std::sin(static_cast<double>(1 + i * i + 7 * j * j + i * j));
  });
}

template <class Vector>
using ScalarOf = typename std::decay_t<Vector>::Scalar;

}  // namespace

TEST_CASE("products with a plain matrix, either way round") {
  const Eigen::Index n = GENERATE(3, 9, 10, 17);
  const Eigen::MatrixXd a = scattered(n, n);
  check_against_doubles(scattered(n, 1),
                        [=](const auto& p) { return (a * p + (p.transpose() * a).transpose()).eval(); });
  check_against_doubles(scattered(n, 1),
                        [=](const auto& p) { return (p * p.dot(a * p) - 2 * a.col(0) * p[0]).eval(); });
}

TEST_CASE("products of matrices of parameters, in every layout") {
  const Eigen::Index n = GENERATE(2, 9);
  const Eigen::MatrixXd plain = scattered(n + 2, n);
  check_against_doubles(scattered(2 * (n + 1) * (n + 2), 1), [=](const auto& p) {
    const auto a = p.head(n * (n + 1)).reshaped(n, n + 1);
    const auto b = p.tail((n + 1) * (n + 2)).reshaped(n + 1, n + 2);
    const auto a_by_rows = p.head(n * (n + 1)).reshaped(n + 1, n).transpose();
    const auto b_by_rows = p.tail((n + 1) * (n + 2)).reshaped(n + 2, n + 1).transpose();
    Eigen::MatrixX<ScalarOf<decltype(p)>> sum = a * b;
    sum.noalias() += a_by_rows * b_by_rows;
    sum.noalias() -= 2 * (a * b_by_rows);
    sum += a_by_rows * b;
    return (sum * plain).eval();
  });
}

TEST_CASE("a rectangular matrix of parameters acts on the state") {
  // With x = exp(-t) in every entry, the derivative of the cost with respect to A(i, j) is (i + 1) (j + 1) (1 - 1/e).
  const Eigen::Index rows = GENERATE(7, 8, 13);
  constexpr Eigen::Index n = 15;
  costate::Problem<> problem(n, rows * n + 1);
  problem.dynamics([](In x, In p, Real t, Out dxdt) { dxdt = -x; });
  problem.initial_state(Eigen::VectorXd::LinSpaced(n, 1, n));
  problem.span(0, 1);
  const Eigen::VectorXd weights = Eigen::VectorXd::LinSpaced(rows, 1, static_cast<double>(rows));
  problem.running_cost(
      [=](In x, In p, Real t) { return weights.dot(p.head(rows * n).reshaped(rows, n) * x) + p[rows * n]; });
  problem.observation_cost(0.5, [](In x, In p, Real t) { return 0; });
  Eigen::VectorXd expected(rows * n + 1);
  expected << (weights * Eigen::RowVectorXd::LinSpaced(n, 1, n)).reshaped() * (1 - std::exp(-1)), 1;
  check_all_methods(problem, Eigen::VectorXd::Zero(rows * n + 1), expected);
}

TEST_CASE("small inverses, cross products, arrays and sparse matrices") {
  const Eigen::Matrix3d k = scattered(3, 3) + 3 * Eigen::Matrix3d::Identity();
  const Eigen::Vector3d axis(1, 2, 3);
  const Eigen::SparseMatrix<double> sparse = k.sparseView();
  check_against_doubles(scattered(3, 1), [=](const auto& p) {
    using T = ScalarOf<decltype(p)>;
    const Eigen::Vector3<T> v = p;
    const Eigen::Matrix3<T> m = k + v * v.transpose();
    Eigen::Vector3<T> sum = m.inverse() * axis + k.inverse() * v * m.determinant();
    sum += axis.cross(v) + v.cross(axis).cross(v) + v.normalized() + axis.asDiagonal() * v;
    sum += (v.array().exp() * v.array().tanh() + v.array().square().pow(1.3) + axis.array()).matrix();
    sum += v.cwiseMax(0.2).cwiseAbs() * v.maxCoeff();
    sum += sparse * p;
    return sum;
  });
}

TEST_CASE("linear solves keep the derivative of a zero entry") {
  const Eigen::Index n = GENERATE(2, 20);
  const Eigen::MatrixXd k = scattered(n, n) * scattered(n, n).transpose() + Eigen::MatrixXd::Identity(n, n);
  check_against_doubles(Eigen::VectorXd::Zero(n), [=](const auto& p) {
    using T = ScalarOf<decltype(p)>;
    Eigen::MatrixX<T> m = k.cast<T>();
    m(0, 0) += p[1];
    Eigen::VectorX<T> b = p;
    b[n - 1] += 1;
    Eigen::VectorX<T> sum = k.lu().solve(p);
    sum += k.llt().solve(p);
    sum += m.lu().solve(b);
    sum += m.llt().solve(b);
    sum += k.householderQr().solve(p);
    if constexpr (std::is_same_v<T, Real>) {
      sum += m.lu().solve(k.col(1));
    } else {
      sum += m.inverse() * k.col(1);
    }
    return sum;
  });
}

TEST_CASE("fixed-size solves at zero") {
  const Eigen::Matrix2d k{{2, 1}, {1, 3}};
  for (const int kind : {0, 1, 2, 3, 4}) {
    costate::Problem<2, 2> problem;
    problem.dynamics([=](const auto& x, const auto& p, auto t, auto& dxdt) {
      const costate::Matrix<2, 2> traced = k.cast<Real>();
      const std::array<costate::Vector<2>, 5> solutions{k.lu().solve(p), k.llt().solve(p), k.ldlt().solve(p),
                                                        traced.lu().solve(p), traced.llt().solve(p)};
      dxdt = solutions[static_cast<std::size_t>(kind)];
    });
    problem.initial_state({0, 0});
    problem.span(0, 1);
    problem.terminal_cost([](const auto& x, const auto& p, auto t) { return x[0]; });
    check_all_methods(problem, {0, 0}, {0.6, -0.2});
  }
}

TEST_CASE("a pivot that changes along the way is no jump") {
  // The first entry of the solution of ((t p, 1), (1, -1)) v = (1, 0) is 1 / (1 + t p).
  const auto problem = scalar_problem(1, 0, 2, [](Real x, In p, Real t) {
    costate::Matrix<2, 2> m;
    m << t * p[0], 1, 1, -1;
    return costate::Vector<2>(m.lu().solve(costate::Vector<2>(1, 0)))[0];
  });
  check_all_methods(problem, 1, 2.0 / 3 - std::log(3));
}

TEST_CASE("the norm of a zero vector has a finite derivative") {
  costate::Problem<> problem(2, 2);
  problem.dynamics([](In v, In p, Real t, Out dvdt) { dvdt = p - v * v.norm(); });
  problem.initial_state({0, 0});
  problem.span(0, 1);
  problem.terminal_cost([](In v, In p, Real t) { return v[0] + 2 * v[1]; });
  check_all_methods(problem, {0, 0}, {1, 2});
}

TEST_CASE("matrix products of every remainder and storage agree with Eigen's") {
  const bool left_by_rows = GENERATE(false, true);
  const bool right_by_rows = GENERATE(false, true);
  for (std::size_t rows = 1; rows <= 70; ++rows) {
    const costate::detail::ProductShape shape{rows, 1 + rows * 7 % 19, 1 + rows % 11, left_by_rows, right_by_rows};
    const Eigen::MatrixXd a = Eigen::MatrixXd::Random(static_cast<int>(rows), static_cast<int>(shape.depth));
    const Eigen::MatrixXd b = Eigen::MatrixXd::Random(a.cols(), static_cast<int>(shape.columns));
    const Eigen::MatrixXd left = left_by_rows ? a.transpose() : a;
    const Eigen::MatrixXd right = right_by_rows ? b.transpose() : b;
    Eigen::MatrixXd c(a.rows(), b.cols());
    costate::detail::multiply_matrices(shape, left.data(), shape.left_line(), right.data(), c.data());
    CHECK((c - a * b).norm() < 1e-13);
  }
}
