// A constrained problem in the coordinates of the search, as Ipopt wants it. All derivatives are dense.
#pragma once

#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <iterator>
#include <string>
#include <vector>

#include "costate/detail/optimize/constrained/constrained_solver.hpp"
#include "costate/detail/optimize/constrained/guarded_program.hpp"
#include "costate/detail/optimize/multi_start.hpp"

namespace costate::detail {

template <Precision Scalar>
class IpoptProgram final : public GuardedProgram {
  using Point = typename ConstrainedSolver<Scalar>::Point;
  using Working = typename Point::Scalar;
  using Square = typename ConstrainedSolver<Scalar>::Square;
  using Index = Ipopt::Index;

 public:
  // `sign` is -1 to maximise. A failure at `start` is thrown.
  IpoptProgram(ConstrainedSolver<Scalar>& solver, const Coordinates<Working>& coordinates, MultiStart<Working>& starts,
               const Point& start, double sign)
      : solver_(solver),
        coordinates_(coordinates),
        starts_(starts),
        iterate_(off_bounds(start)),
        limits_(solver.limits()) {
    linearize(iterate_);
    drop_repeated_equalities();
    // Ipopt's tolerances are absolute, so each function is scaled to change by about 1.
    const auto weight = [](double size) { return size > 0 ? 1 / size : 1; };
    weight_ = sign * weight(std::max(at_.gradient.norm(), 1e-3 * std::abs(at_.value)));
    row_weights_ = at_.jacobian.rowwise().norm().cwiseMax(1e-3 * at_.constraints.cwiseAbs()).unaryExpr(weight);
  }

  [[nodiscard]] const Point& iterate() const { return iterate_; }
  [[nodiscard]] int evaluations() const { return evaluations_; }
  [[nodiscard]] const std::string& failure() const { return failure_; }

  bool get_nlp_info(Index& n, Index& m, Index& in_jacobian, Index& in_hessian, IndexStyleEnum& style) override {
    n = static_cast<Index>(iterate_.size());
    m = static_cast<Index>(solver_.size());
    in_jacobian = n * m;
    in_hessian = n * (n + 1) / 2;
    style = C_STYLE;
    return true;
  }

  bool get_bounds_info(Index n, double* lower, double* upper, Index m, double* g_lower, double* g_upper) override {
    Point::Map(lower, n) = coordinates_.bounds().lower;
    Point::Map(upper, n) = coordinates_.bounds().upper;
    Point::Map(g_lower, m) = row_weights_.cwiseProduct(limits_.lower);
    Point::Map(g_upper, m) = row_weights_.cwiseProduct(limits_.upper);
    return true;
  }

  bool get_starting_point(Index n, bool /*init_x*/, double* z, bool /*init_z*/, double* /*z_lower*/,
                          double* /*z_upper*/, Index /*m*/, bool /*init_lambda*/, double* /*lambda*/) override {
    Point::Map(z, n) = iterate_;
    return true;
  }

  bool eval_f(Index /*n*/, const double* z, bool /*new_x*/, double& value) override {
    return at(z, [&] { value = weight_ * at_.value; });
  }

  bool eval_grad_f(Index n, const double* z, bool /*new_x*/, double* gradient) override {
    return at(z, [&] { Point::Map(gradient, n) = weight_ * at_.gradient; });
  }

  bool eval_g(Index /*n*/, const double* z, bool /*new_x*/, Index m, double* g) override {
    return at(z, [&] { Point::Map(g, m) = row_weights_.cwiseProduct(at_.constraints); });
  }

  bool eval_jac_g(Index n, const double* z, bool /*new_x*/, Index m, Index count, Index* rows, Index* columns,
                  double* values) override {
    for (Index k = 0; values == nullptr && k < count; ++k) {
      rows[k] = k % m;
      columns[k] = k / m;
    }
    return values == nullptr || at(z, [&] { Square::Map(values, m, n) = row_weights_.asDiagonal() * at_.jacobian; });
  }

  bool eval_h(Index n, const double* z, bool /*new_x*/, double factor, Index m, const double* lambda,
              bool /*new_lambda*/, Index /*count*/, Index* rows, Index* columns, double* values) override {
    Square matrix;
    if (values != nullptr &&
        !at(z, [&] { matrix = hessian(factor * weight_, row_weights_.cwiseProduct(Point::Map(lambda, m))); })) {
      return false;
    }
    for (Index i = 0, k = 0; i < n; ++i) {
      for (Index j = 0; j <= i; ++j, ++k) {
        if (values == nullptr) {
          rows[k] = i;
          columns[k] = j;
        } else {
          values[k] = matrix(i, j);
        }
      }
    }
    return true;
  }

  void finalize_solution(Ipopt::SolverReturn status, Index n, const double* z, const double* /*z_lower*/,
                         const double* /*z_upper*/, Index /*m*/, const double* /*g*/, const double* /*lambda*/,
                         double /*value*/, const Ipopt::IpoptData* /*data*/,
                         Ipopt::IpoptCalculatedQuantities* /*quantities*/) override {
    if (status != Ipopt::INVALID_NUMBER_DETECTED && z != nullptr && at(z, [] {})) {
      iterate_ = Point::Map(z, n);
    }
  }

 private:
  // The point that was evaluated last is the new iterate.
  bool goes_on() override {
    iterate_ = z_;
    return !starts_.should_stop(iterations(), at_.value, z_);
  }

  // Ipopt starts inside the bounds, and the model need not be defined on them.
  [[nodiscard]] Point off_bounds(const Point& z) const {
    const Bounds<Working>& bounds = coordinates_.bounds();
    return Point::NullaryExpr(z.size(), [&](Eigen::Index i) {
      const double push = 0.01 * std::min(std::max(1.0, std::abs(z[i])), bounds.upper[i] - bounds.lower[i]);
      return z[i] + (z[i] == bounds.lower[i] ? push : 0) - (z[i] == bounds.upper[i] ? push : 0);
    });
  }

  // Those whose gradients are combinations of the gradients of the others, which stay.
  [[nodiscard]] std::vector<Eigen::Index> dependent_equalities() const {
    const Point free =
        Point::NullaryExpr(z_.size(), [&](Eigen::Index i) { return coordinates_.is_fixed(i) ? 0.0 : 1.0; });
    const auto is_equality = [&](Eigen::Index k) { return limits_.lower[k] == limits_.upper[k]; };
    Square normals = Square::Zero(z_.size(), solver_.size());
    for (Eigen::Index k = 0; k < solver_.size(); ++k) {
      if (is_equality(k)) {
        // Each is a little shorter than the one before, so that of two alike the first stays.
        normals.col(k) = Point(free.cwiseProduct(at_.jacobian.row(k).transpose())).normalized() /
                         (1 + 1e-6 * static_cast<double>(k));
      }
    }
    std::vector<Eigen::Index> dependent;
    if (solver_.size() > 0) {
      Eigen::ColPivHouseholderQR<Square> factors;
      factors.setThreshold(1e-10).compute(normals);
      const auto& order = factors.colsPermutation().indices();
      std::copy_if(order.data() + factors.rank(), order.data() + order.size(), std::back_inserter(dependent),
                   is_equality);
    }
    return dependent;
  }

  // Ipopt takes as many equalities as variables for a system with one solution, and refuses more. Gradients may be
  // dependent at the start by chance, so a second point decides. The KKT check still sees every constraint.
  void drop_repeated_equalities() {
    if (dependent_equalities().empty()) {
      return;
    }
    const Point shift =
        Point::NullaryExpr(z_.size(), [](Eigen::Index i) { return 5e-3 * std::sin(static_cast<double>(i + 1)); });
    succeeds([&] {
      linearize(coordinates_.bounds().project(iterate_ + shift));
      for (const Eigen::Index k : dependent_equalities()) {
        limits_.lower[k] = -infinity;
        limits_.upper[k] = infinity;
      }
    });
    linearize(iterate_);
  }

  void linearize(const Point& z) {
    const Point p = coordinates_.to_p(z);
    ++evaluations_;
    at_ = solver_.linearize(p);
    at_.gradient.array() *= coordinates_.slopes(p).array();
    at_.jacobian *= coordinates_.slopes(p).asDiagonal();
    z_ = z;
  }

  Square hessian(double weight, const Point& multipliers) {
    const Point p = coordinates_.to_p(z_);
    const Point slopes = coordinates_.slopes(p);
    const Point gradient = weight * at_.gradient + at_.jacobian.transpose() * multipliers;
    Square matrix = slopes.asDiagonal() * solver_.hessian(p, weight, multipliers) * slopes.asDiagonal();
    for (Eigen::Index i = 0; i < p.size(); ++i) {
      matrix(i, i) += coordinates_.is_log(i) ? gradient[i] : 0;
    }
    return matrix;
  }

  // False where the solve fails, which makes Ipopt back away.
  template <std::invocable Write>
  bool at(const double* z, Write write) {
    const auto evaluate = [&] {
      if (Point::Map(z, z_.size()) != z_) {
        linearize(Point::Map(z, z_.size()));
      }
      write();
    };
    return guarded([&] { return succeeds(evaluate, &failure_); });
  }

  ConstrainedSolver<Scalar>& solver_;
  const Coordinates<Working>& coordinates_;
  MultiStart<Working>& starts_;
  Point iterate_;
  Bounds<Working> limits_;
  Point z_;  // where at_ was evaluated
  typename ConstrainedSolver<Scalar>::Linearized at_;
  double weight_ = 1;
  Point row_weights_;
  int evaluations_ = 0;
  std::string failure_;
};

}  // namespace costate::detail
