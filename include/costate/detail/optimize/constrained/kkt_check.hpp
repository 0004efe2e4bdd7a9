// The Karush-Kuhn-Tucker conditions at any point (Nocedal and Wright, Numerical Optimization, sections 12.3 and 12.5).
//
// Each parameter is measured by its size and each constraint by the length of its gradient, so that a violation is a
// distance. Slopes and curvatures are held against those of the parameters that they involve, so that one stiff
// parameter does not hide the others. The multipliers are those that make the gradient of L least. A point is a strict
// minimum if those of its inequalities push outwards and L curves upwards on the critical cone: the directions that
// stay on the equalities and on the inequalities with a multiplier, and do not leave the others.
#pragma once

#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/optimize/bounds.hpp"
#include "costate/detail/optimize/constrained/constrained_solver.hpp"
#include "costate/detail/optimize/constrained/critical_cone.hpp"
#include "costate/kkt_report.hpp"

namespace costate::detail {

class KktCheck {
 public:
  KktCheck(ConstrainedSolver& solver, const Eigen::VectorXd& p, const Bounds<double>& bounds,
           const Eigen::VectorXd& scale, double tolerance)
      : solver_(solver),
        p_(p),
        size_(p.cwiseAbs().cwiseMax(scale)),
        tolerance_(std::max(tolerance, least_tolerance_in_ulps * solver.scalar().epsilon)) {
    const auto at = solver.linearize(p);
    gradient_ = at.gradient.cwiseProduct(size_);
    report_.constraints = at.constraints;
    for (int k = 0; k < solver.size(); ++k) {
      examine(k, at.constraints[k], at.jacobian.row(k).transpose(), solver.limits().lower[k], solver.limits().upper[k]);
    }
    for (int i = 0; i < p.size(); ++i) {
      examine(static_cast<int>(solver.size()) + i, p[i], Eigen::VectorXd::Unit(p.size(), i), bounds.lower[i],
              bounds.upper[i]);
    }
  }

  // This may be called only once.
  KktReport run() {
    fit_multipliers();
    const Eigen::MatrixXd hessian =
        size_.asDiagonal() * solver_.hessian(p_, 1, report_.multipliers) * size_.asDiagonal();
    const double whole = std::max(gradient_.norm(), hessian.norm());
    magnitudes_ = Eigen::VectorXd::NullaryExpr(p_.size(), [&](Eigen::Index i) {
      const double own = std::max(std::abs(gradient_[i]), curvature_weight * hessian.col(i).cwiseAbs().sum());
      return whole > 0 ? std::clamp(own, least_magnitude * whole, whole) : 1;
    });
    Eigen::VectorXd margins = spread_magnitudes();
    // A limit that is near, but is neither reached nor pushes, is not active.
    const auto is_idle = [&](const Active& active) {
      const double curvature = std::abs(active.normal.dot(hessian * active.normal));
      return active.side != 0 && active.distance > tolerance_ * tolerance_ &&
             std::abs(active.force) <=
                 std::min(tolerance_ * active.magnitude / 2, curvature * active.distance / idle_margin);
    };
    if (std::erase_if(active_, is_idle) > 0) {
      fit_multipliers();
      margins = spread_magnitudes();
    }
    report_.stationarity = residual().cwiseQuotient(margins).cwiseAbs().maxCoeff();
    for (const Active& active : active_) {
      if (active.side != 0 && whole > 0) {
        report_.complementarity = std::max(report_.complementarity, std::abs(active.force) * active.distance / whole);
      }
    }
    report_.feasible = report_.feasibility <= tolerance_;
    if (report_.feasible && report_.stationarity <= tolerance_ && report_.complementarity <= tolerance_) {
      classify(hessian);
    }
    return std::move(report_);
  }

  // After run(), this gives the direction of the critical cone along which sign * L curves least, or its opposite. Its
  // length is 1 in the sizes of the parameters. It is zero if the cone has no direction.
  [[nodiscard]] Eigen::VectorXd softest_direction(double sign) const {
    const Eigen::VectorXd& direction = sign > 0 ? plain_.least_direction : plain_.greatest_direction;
    return direction.size() > 0 ? Eigen::VectorXd(size_.cwiseProduct(direction)) : Eigen::VectorXd::Zero(p_.size());
  }

 private:
  // The gradients of a problem in float cannot meet the default tolerance, so it is raised to this many roundings.
  static constexpr double least_tolerance_in_ulps = 1e3;
  // The slope in a parameter is held against this many times its curvature, so that a flat minimum such as that of p^4
  // can be reached.
  static constexpr double curvature_weight = 1e3;
  // A parameter on which L hardly depends is held against at least this share of the whole, or noise would fail it.
  static constexpr double least_magnitude = 1e-8;
  // A limit pushes only if its force is more than a tenth of the change in slope on the way to it.
  static constexpr double idle_margin = 10;
  // A limit counts as reached from as far as this power of the tolerance. An optimiser approaches a limit that has no
  // multiplier only as the square root of its own tolerance.
  static constexpr double nearness_power = 2.0 / 3;
  // Unit normals that are this close to dependent count as dependent, as they do in null_basis.
  static constexpr double rank_threshold = 1e-6;

  // A constraint or a bound that is at one of its limits, or near it.
  struct Active {
    int index;      // constraints first, then bounds
    double side;    // 1 at an upper limit, -1 at a lower one, 0 for an equality
    double length;  // of its gradient
    double distance;
    Eigen::VectorXd normal;
    double force = 0;      // its multiplier times that length
    double magnitude = 0;  // against which that force is small or large
  };

  [[nodiscard]] double nearness() const { return std::pow(tolerance_, nearness_power); }

  // Records how far one constraint or bound is violated, and whether it is active.
  void examine(int index, double value, const Eigen::VectorXd& gradient, double lower, double upper) {
    const Eigen::VectorXd scaled = gradient.cwiseProduct(size_);
    const double length = scaled.norm();
    const auto distance = [&](double gap) { return gap == 0 ? 0 : gap / length; };
    report_.feasibility = std::max(report_.feasibility, distance(std::max({lower - value, value - upper, 0.0})));
    const double side = upper - value < value - lower ? 1 : -1;
    const double gap = distance(side > 0 ? upper - value : value - lower);
    if (lower == upper || gap <= nearness()) {
      active_.push_back({index, lower == upper ? 0 : side, length, std::abs(gap), scaled.normalized()});
    }
  }

  void fit_multipliers() {
    const Eigen::MatrixXd normals = normals_where([](const Active&) { return true; }, Eigen::VectorXd::Ones(p_.size()));
    report_.independent = p_.size() - null_basis(normals).cols() == normals.rows();
    fit_forces(0);
    for (const double sense : {1.0, -1.0}) {
      // Dependent gradients have many multipliers, and the shortest need not have the signs of an optimum.
      if (!report_.independent && !pushes(1) && !pushes(-1)) {
        const std::vector<Active> shortest = active_;
        const double least = residual().norm();
        fit_forces(sense);
        if (!(residual().norm() <= least + tolerance_ * gradient_.norm())) {
          active_ = shortest;
        }
      }
    }
    write_multipliers();
  }

  // An error in the gradient reaches the forces, and through them the residual. This sets the magnitude against which
  // each force is judged, and returns those for the entries of the residual.
  Eigen::VectorXd spread_magnitudes() {
    if (active_.empty()) {
      return magnitudes_;
    }
    const Eigen::MatrixXd columns =
        normals_where([](const Active&) { return true; }, Eigen::VectorXd::Ones(p_.size())).transpose();
    Eigen::CompleteOrthogonalDecomposition<Eigen::MatrixXd> factors;
    const Eigen::MatrixXd inverse = factors.setThreshold(rank_threshold)
                                        .compute(columns)
                                        .solve(Eigen::MatrixXd(Eigen::MatrixXd::Identity(p_.size(), p_.size())));
    for (Eigen::Index k = 0; k < inverse.rows(); ++k) {
      active_[static_cast<std::size_t>(k)].magnitude = inverse.row(k).cwiseAbs().dot(magnitudes_);
    }
    return magnitudes_.cwiseMax(Eigen::MatrixXd(Eigen::MatrixXd(columns * inverse).cwiseAbs()) * magnitudes_);
  }

  // Returns the wanted normals as rows. Each points out of its limit, and has length 1 when the parameters are measured
  // in `units`.
  template <std::predicate<const Active&> Wanted>
  [[nodiscard]] Eigen::MatrixXd normals_where(Wanted wanted, const Eigen::VectorXd& units) const {
    Eigen::MatrixXd rows(std::ranges::count_if(active_, wanted), p_.size());
    Eigen::Index row = 0;
    for (const Active& active : active_) {
      if (wanted(active)) {
        rows.row(row++) = (active.side < 0 ? -1 : 1) * Eigen::VectorXd(active.normal.cwiseProduct(units)).normalized();
      }
    }
    return rows;
  }

  // Finds the forces that make the residual least. If `sense` is 1, an inequality that pushes the wrong way for a
  // minimum is let go, the worst first. If it is -1, the same is done for a maximum.
  void fit_forces(double sense) {
    if (active_.empty()) {
      return;
    }
    Eigen::MatrixXd columns(p_.size(), std::ssize(active_));
    for (Eigen::Index k = 0; k < columns.cols(); ++k) {
      columns.col(k) = active_[static_cast<std::size_t>(k)].normal;
    }
    for (;;) {
      Eigen::CompleteOrthogonalDecomposition<Eigen::MatrixXd> factors;
      const Eigen::VectorXd forces = factors.setThreshold(rank_threshold).compute(columns).solve(-gradient_);
      for (Eigen::Index k = 0; k < forces.size(); ++k) {
        active_[static_cast<std::size_t>(k)].force = columns.col(k).isZero(0) ? 0 : forces[k];
      }
      const auto push = [&](const Active& active) { return sense * active.side * active.force; };
      const auto worst = std::ranges::min_element(active_, {}, push);
      if (!(push(*worst) < 0)) {
        return;
      }
      columns.col(worst - active_.begin()).setZero();
    }
  }

  [[nodiscard]] Eigen::VectorXd residual() const {
    Eigen::VectorXd sum = gradient_;
    for (const Active& active : active_) {
      sum += active.force * active.normal;
    }
    return sum;
  }

  // Whether this is an inequality without a multiplier.
  [[nodiscard]] bool is_weak(const Active& active) const {
    return active.side != 0 && std::abs(active.force) <= nearness() * active.magnitude;
  }

  // Whether the inequalities all push as at a minimum, for the sense 1, or as at a maximum.
  [[nodiscard]] bool pushes(double sense) const {
    return std::ranges::all_of(active_, [&](const Active& active) {
      return sense * active.side * active.force >= -tolerance_ * active.magnitude;
    });
  }

  void write_multipliers() {
    const auto count = static_cast<int>(solver_.size());
    report_.active.clear();
    report_.active_bounds.clear();
    report_.multipliers = Eigen::VectorXd::Zero(count);
    report_.bound_multipliers = Eigen::VectorXd::Zero(p_.size());
    for (const Active& active : active_) {
      const bool bound = active.index >= count;
      const int index = active.index - (bound ? count : 0);
      Eigen::VectorXd& multipliers = bound ? report_.bound_multipliers : report_.multipliers;
      std::vector<int>& list = bound ? report_.active_bounds : report_.active;
      multipliers[index] = active.force == 0 ? 0 : active.force / active.length;
      list.push_back(index);
    }
  }

  [[nodiscard]] CurvatureRange curvature(const Eigen::MatrixXd& hessian, const Eigen::VectorXd& units) const {
    return curvature_on_cone(Eigen::MatrixXd(units.asDiagonal() * hessian * units.asDiagonal()),
                             normals_where([&](const Active& active) { return !is_weak(active); }, units),
                             normals_where([&](const Active& active) { return is_weak(active); }, units));
  }

  void classify(const Eigen::MatrixXd& hessian) {
    plain_ = curvature(hessian, Eigen::VectorXd::Ones(p_.size()));
    if (plain_.least <= plain_.greatest) {
      report_.least_curvature = plain_.least;
      report_.greatest_curvature = plain_.greatest;
    }
    const CurvatureRange range = curvature(hessian, magnitudes_.cwiseSqrt().cwiseInverse());
    const double flat = tolerance_;
    const bool goes_down = !pushes(1) || (range.attained && range.least < -flat);
    const bool goes_up = !pushes(-1) || (range.attained && range.greatest > flat);
    report_.may_be_minimum = !goes_down;
    report_.may_be_maximum = !goes_up;
    if (pushes(1) && range.least > flat) {
      report_.kind = Extremum::minimum;
    } else if (pushes(-1) && range.greatest < -flat) {
      report_.kind = Extremum::maximum;
    } else {
      // The necessary conditions, whose failure makes a saddle, hold only for independent gradients.
      report_.kind = report_.independent && goes_down && goes_up ? Extremum::saddle : Extremum::undecided;
    }
  }

  ConstrainedSolver& solver_;
  Eigen::VectorXd p_;
  Eigen::VectorXd size_;
  double tolerance_;
  Eigen::VectorXd gradient_;
  Eigen::VectorXd magnitudes_;  // of the slope and the curvature in each parameter
  std::vector<Active> active_;
  CurvatureRange plain_;  // in the sizes of the parameters
  KktReport report_;
};

}  // namespace costate::detail
