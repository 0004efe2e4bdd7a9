// Presents a constrained problem to Ipopt, for one round of a search. All derivatives are dense.
//
// Ipopt's tolerances are absolute, so each parameter and each function is scaled to change by about 1 at the start of
// the round. That may say little about the way ahead, so the round ends where the scales no longer suit.
#pragma once

#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <functional>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/optimize/constrained/constrained_solver.hpp"
#include "costate/detail/optimize/constrained/guarded_program.hpp"
#include "costate/detail/optimize/coordinates.hpp"

namespace costate::detail {

class IpoptProgram final : public GuardedProgram {
  using Index = Ipopt::Index;

 public:
  // This is told the number of iterations, F and p after each iteration.
  using ShouldStop = std::function<bool(int, double, const Eigen::VectorXd&)>;

  // Each parameter is measured by its value, or by its entry of `least_sizes` if that is larger. `sign` is -1 to
  // maximise. A failure at `start` is thrown.
  IpoptProgram(ConstrainedSolver& solver, const Coordinates<double>& coordinates, const Eigen::VectorXd& start,
               const Eigen::VectorXd& least_sizes, double sign, ShouldStop should_stop)
      : solver_(solver),
        coordinates_(coordinates.measured_by(start.cwiseAbs().cwiseMax(least_sizes))),
        least_sizes_(least_sizes),
        should_stop_(std::move(should_stop)),
        iterate_(off_bounds(coordinates_.to_z(start))),
        limits_(solver.limits()) {
    linearize(iterate_);
    drop_repeated_equalities();
    const auto weight = [](double size) { return size > 0 ? 1 / size : 1; };
    weight_ = sign * weight(size_of_objective());
    row_weights_ = sizes_of_constraints().unaryExpr(weight);
  }

  [[nodiscard]] Eigen::VectorXd parameters() const { return coordinates_.to_p(iterate_); }

  // Whether the round was cut short to be scaled anew.
  [[nodiscard]] bool has_outgrown_scales() const { return has_outgrown_scales_; }

  // Whether some function has become so small that Ipopt may have taken it for settled.
  [[nodiscard]] bool has_shrunk() const { return (scaled_sizes() > 0 && scaled_sizes() < 1 / most_drift).any(); }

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
    Eigen::VectorXd::Map(lower, n) = coordinates_.bounds().lower;
    Eigen::VectorXd::Map(upper, n) = coordinates_.bounds().upper;
    Eigen::VectorXd::Map(g_lower, m) = row_weights_.cwiseProduct(limits_.lower);
    Eigen::VectorXd::Map(g_upper, m) = row_weights_.cwiseProduct(limits_.upper);
    return true;
  }

  bool get_starting_point(Index n, bool /*init_x*/, double* z, bool /*init_z*/, double* /*z_lower*/,
                          double* /*z_upper*/, Index /*m*/, bool /*init_lambda*/, double* /*lambda*/) override {
    Eigen::VectorXd::Map(z, n) = iterate_;
    return true;
  }

  bool eval_f(Index /*n*/, const double* z, bool /*new_x*/, double& value) override {
    return at(z, [&] { value = weight_ * at_.value; });
  }

  bool eval_grad_f(Index n, const double* z, bool /*new_x*/, double* gradient) override {
    return at(z, [&] { Eigen::VectorXd::Map(gradient, n) = weight_ * at_.gradient; });
  }

  bool eval_g(Index /*n*/, const double* z, bool /*new_x*/, Index m, double* g) override {
    return at(z, [&] { Eigen::VectorXd::Map(g, m) = row_weights_.cwiseProduct(at_.constraints); });
  }

  bool eval_jac_g(Index n, const double* z, bool /*new_x*/, Index m, Index count, Index* rows, Index* columns,
                  double* values) override {
    if (values != nullptr) {
      return at(z, [&] { Eigen::MatrixXd::Map(values, m, n) = row_weights_.asDiagonal() * at_.jacobian; });
    }
    // Ipopt asks for the pattern, which is the whole matrix, column by column.
    for (Index k = 0; k < count; ++k) {
      rows[k] = k % m;
      columns[k] = k / m;
    }
    return true;
  }

  bool eval_h(Index n, const double* z, bool /*new_x*/, double factor, Index m, const double* lambda,
              bool /*new_lambda*/, Index /*count*/, Index* rows, Index* columns, double* values) override {
    Eigen::MatrixXd matrix;
    if (values != nullptr && !at(z, [&] {
          matrix = hessian(factor * weight_, row_weights_.cwiseProduct(Eigen::VectorXd::Map(lambda, m)));
        })) {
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
      iterate_ = Eigen::VectorXd::Map(z, n);
    }
  }

 private:
  // A function that has almost no slope is scaled by this share of its value, or of the way to its limit, instead.
  static constexpr double value_share = 1e-3;
  // Scales suit until they are off by this factor. Ipopt copes with that much, and a new round loses its multipliers.
  static constexpr double most_drift = 1e3;
  // A start on a bound moves inside by this share of its size, or of the room between its bounds. It is the share that
  // Ipopt itself uses by default.
  static constexpr double bound_push = 0.01;
  // Equalities whose unit normals are this close to dependent repeat one another.
  static constexpr double rank_threshold = 1e-10;
  // Each normal is shorter than the one before by this share, so that of two equal ones the pivoting keeps the first.
  static constexpr double order_bias = 1e-6;
  // Gradients that are dependent at the start are looked at again about this far away, in z.
  static constexpr double second_point_distance = 5e-3;

  // The point that was evaluated last is the new iterate.
  bool goes_on() override {
    iterate_ = z_;
    if (should_stop_(iterations(), at_.value, parameters())) {
      return false;
    }
    // A slope that shrinks does not count, since that of F does so at any optimum inside the constraints.
    has_outgrown_scales_ = (scaled_sizes() > most_drift).any() || have_parameters_drifted();
    return !has_outgrown_scales_;
  }

  [[nodiscard]] bool have_parameters_drifted() const {
    const Eigen::VectorXd p = parameters();
    const Eigen::ArrayXd drift =
        coordinates_.measured_by(p.cwiseAbs().cwiseMax(least_sizes_)).slopes(p).cwiseQuotient(coordinates_.slopes(p));
    return (drift > most_drift || drift < 1 / most_drift).any();
  }

  [[nodiscard]] double size_of_objective() const {
    return std::max(at_.gradient.stableNorm(), value_share * std::abs(at_.value));
  }

  [[nodiscard]] Eigen::VectorXd sizes_of_constraints() const {
    return Eigen::VectorXd::NullaryExpr(solver_.size(), [&](Eigen::Index k) {
      const double value = at_.constraints[k];
      const double way = std::min(std::abs(value - limits_.lower[k]), std::abs(value - limits_.upper[k]));
      return std::max(at_.jacobian.row(k).stableNorm(),
                      value_share * std::max(std::abs(value), std::isfinite(way) ? way : 0));
    });
  }

  // The sizes of F and of the constraints at the latest point, as multiples of those at the start.
  [[nodiscard]] Eigen::ArrayXd scaled_sizes() const {
    Eigen::ArrayXd sizes(solver_.size() + 1);
    sizes << std::abs(weight_) * size_of_objective(), row_weights_.cwiseProduct(sizes_of_constraints());
    return sizes;
  }

  // Ipopt starts inside the bounds, and the model need not be defined on them.
  [[nodiscard]] Eigen::VectorXd off_bounds(const Eigen::VectorXd& z) const {
    const Bounds<double>& bounds = coordinates_.bounds();
    return Eigen::VectorXd::NullaryExpr(z.size(), [&](Eigen::Index i) {
      const double push = bound_push * std::min(std::max(1.0, std::abs(z[i])), bounds.upper[i] - bounds.lower[i]);
      return z[i] + (z[i] == bounds.lower[i] ? push : 0) - (z[i] == bounds.upper[i] ? push : 0);
    });
  }

  // Lists the equalities whose gradients are combinations of those of the equalities that are not listed.
  [[nodiscard]] std::vector<Eigen::Index> dependent_equalities() const {
    const Eigen::VectorXd free =
        Eigen::VectorXd::NullaryExpr(z_.size(), [&](Eigen::Index i) { return coordinates_.is_fixed(i) ? 0.0 : 1.0; });
    const auto is_equality = [&](Eigen::Index k) { return limits_.lower[k] == limits_.upper[k]; };
    Eigen::MatrixXd normals = Eigen::MatrixXd::Zero(z_.size(), solver_.size());
    for (Eigen::Index k = 0; k < solver_.size(); ++k) {
      if (is_equality(k)) {
        normals.col(k) = Eigen::VectorXd(free.cwiseProduct(at_.jacobian.row(k).transpose())).normalized() /
                         (1 + order_bias * static_cast<double>(k));
      }
    }
    std::vector<Eigen::Index> dependent;
    if (solver_.size() > 0) {
      Eigen::ColPivHouseholderQR<Eigen::MatrixXd> factors;
      factors.setThreshold(rank_threshold).compute(normals);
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
    const Eigen::VectorXd shift = Eigen::VectorXd::NullaryExpr(
        z_.size(), [](Eigen::Index i) { return second_point_distance * std::sin(static_cast<double>(i + 1)); });
    succeeds([&] {
      linearize(coordinates_.bounds().project(iterate_ + shift));
      for (const Eigen::Index k : dependent_equalities()) {
        limits_.lower[k] = -infinity;
        limits_.upper[k] = infinity;
      }
    });
    linearize(iterate_);
  }

  void linearize(const Eigen::VectorXd& z) {
    const Eigen::VectorXd p = coordinates_.to_p(z);
    ++evaluations_;
    at_ = solver_.linearize(p);
    at_.gradient.array() *= coordinates_.slopes(p).array();
    at_.jacobian *= coordinates_.slopes(p).asDiagonal();
    z_ = z;
  }

  Eigen::MatrixXd hessian(double weight, const Eigen::VectorXd& multipliers) {
    const Eigen::VectorXd p = coordinates_.to_p(z_);
    const Eigen::VectorXd slopes = coordinates_.slopes(p);
    const Eigen::VectorXd gradient = weight * at_.gradient + at_.jacobian.transpose() * multipliers;
    Eigen::MatrixXd matrix = slopes.asDiagonal() * solver_.hessian(p, weight, multipliers) * slopes.asDiagonal();
    for (Eigen::Index i = 0; i < p.size(); ++i) {
      matrix(i, i) += coordinates_.is_log(i) ? gradient[i] : 0;
    }
    return matrix;
  }

  // Moves to z and calls `write`. Where the solve fails it returns false, which makes Ipopt back away.
  template <std::invocable Write>
  bool at(const double* z, Write write) {
    const auto evaluate = [&] {
      if (Eigen::VectorXd::Map(z, z_.size()) != z_) {
        linearize(Eigen::VectorXd::Map(z, z_.size()));
      }
      write();
    };
    return guarded([&] { return succeeds(evaluate, &failure_); });
  }

  ConstrainedSolver& solver_;
  Coordinates<double> coordinates_;
  Eigen::VectorXd least_sizes_;
  ShouldStop should_stop_;
  Eigen::VectorXd iterate_;
  Bounds<double> limits_;
  Eigen::VectorXd z_;  // where at_ was evaluated
  ConstrainedSolver::Linearized at_;
  double weight_ = 1;
  Eigen::VectorXd row_weights_;
  bool has_outgrown_scales_ = false;
  int evaluations_ = 0;
  std::string failure_;
};

}  // namespace costate::detail
