// The Newton equations of an interior-point method. Each bound and each inequality is a wall with a slack s > 0 and a
// force y > 0, and the method asks for s y = t, a target that falls to zero. With the slacks and the forces of the
// bounds eliminated, the steps of z and of the multipliers l solve
//
//   ( W + Y/S + d I        J'      ) (dz)     ( g + J' l +- t/s )
//   (       J        -(S/Y + e I)  ) (dl) = - ( c + t/y         ),
//
// where W is the Hessian of the Lagrangian, and the multiplier of an inequality is its force (Nocedal and Wright,
// Numerical Optimization, chapter 19). The damping d is raised until the matrix has the inertia of a minimum, and the
// small e keeps it regular where constraints depend on each other.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <vector>

#include "costate/detail/control/program/block_program.hpp"

namespace costate::detail {

// A point of the method, or a step from one.
struct PrimalDual {
  VectorXd z;
  VectorXd multipliers;
  Eigen::ArrayXd slacks;
  Eigen::ArrayXd forces;
};

class NewtonSystem {
 public:
  struct Wall {
    int owner;    // a variable, or a row
    double sign;  // 1 for an upper bound, -1 for a lower one, and 0 for a row
    double bound;
  };

  explicit NewtonSystem(BlockProgram& program)
      : n_(std::ssize(program.variables())),
        m_(std::ssize(program.rows())),
        weights_(n_ + m_),
        is_free_(n_),
        matrix_(stages_of(program)) {
    for (int i = 0; i < n_; ++i) {
      const BlockProgram::Variable& variable = program.variables()[i];
      weights_[i] = variable.slot.weight;
      is_free_[i] = variable.lower < variable.upper ? 1 : 0;
      for (const auto& [sign, bound] : {std::pair(-1.0, variable.lower), std::pair(1.0, variable.upper)}) {
        if (is_free_[i] > 0 && std::isfinite(bound)) {
          walls_.push_back({i, sign, variable.scaled(bound)});
        }
      }
    }
    for (int i = 0; i < m_; ++i) {
      weights_[n_ + i] = program.rows()[i].slot.weight;
      if (const BlockProgram::Kind kind = program.rows()[i].kind;
          kind == BlockProgram::Kind::inequality || kind == BlockProgram::Kind::strict_inequality) {
        walls_.push_back({i, 0, 0});
      }
    }
    wall_weights_.resize(std::ssize(walls_));
    std::ranges::transform(walls_, wall_weights_.data(),
                           [&](const Wall& wall) { return weights_[wall.owner + (wall.sign == 0 ? n_ : 0)]; });
  }

  [[nodiscard]] const std::vector<Wall>& walls() const { return walls_; }
  [[nodiscard]] const Eigen::ArrayXd& wall_weights() const { return wall_weights_; }
  [[nodiscard]] auto row_weights() const { return weights_.tail(m_); }

  // Returns the rows with the slacks of the inequalities added, which should all be zero.
  [[nodiscard]] VectorXd residuals(VectorXd c, const Eigen::ArrayXd& slacks) const {
    for (Index k = 0; k < slacks.size(); ++k) {
      if (walls_[k].sign == 0) {
        c[walls_[k].owner] += slacks[k];
      }
    }
    return c;
  }

  // Takes the derivatives at a new point.
  void assemble(const BlockProgram::Linearization& derivatives, const VectorXd& multipliers) {
    matrix_.clear();
    slope_ = derivatives.gradient;
    terms_ = slope_.cwiseAbs();
    for (const auto& [row, column, value] : derivatives.hessian) {
      matrix_.add(row, column, value);
      terms_[row] += std::abs(value);
    }
    for (const auto& [row, column, value] : derivatives.jacobian) {
      slope_[column] += value * multipliers[row];
      terms_[column] += std::abs(value * multipliers[row]);
      matrix_.add(static_cast<int>(n_) + row, column, value);
    }
  }

  // The gradient of the Lagrangian without the forces of the bounds.
  [[nodiscard]] const VectorXd& slope() const { return slope_; }

  // That gradient with these forces, in the variables that can move.
  [[nodiscard]] VectorXd imbalance(const Eigen::ArrayXd& forces) const {
    VectorXd sum = slope_.cwiseProduct(is_free_);
    for (Index k = 0; k < forces.size() && walls_[k].sign != 0; ++k) {
      sum[walls_[k].owner] += walls_[k].sign * forces[k];
    }
    return sum;
  }

  // The sum of its magnitudes, without what rounding explains. That matters under a heavy penalty.
  [[nodiscard]] double size_of_imbalance(const Eigen::ArrayXd& forces) const {
    return (imbalance(forces).cwiseAbs() - rounding * terms_).cwiseMax(0).sum();
  }

  // `elasticity` is e for all rows, and `regularity` a further e for the equalities. Like the damping they are
  // multiplied by the weights. Returns whether the inertia is right.
  bool factor(const PrimalDual& point, double damping, double elasticity, double regularity) {
    VectorXd diagonal(n_ + m_);
    diagonal << damping * weights_.head(n_),
        -((elasticity + regularity) * weights_.tail(m_)).cwiseMax(least_regularity);
    for (Index k = 0; k < point.slacks.size(); ++k) {
      const auto [owner, sign, bound] = walls_[k];
      if (sign == 0) {
        diagonal[n_ + owner] = -elasticity * wall_weights_[k] - point.slacks[k] / point.forces[k];
      } else {
        diagonal[owner] += point.forces[k] / point.slacks[k];
      }
    }
    return diagonal.allFinite() && matrix_.factor(diagonal, n_);
  }

  // The step that removes these residuals of the rows, and takes s y to the targets.
  [[nodiscard]] PrimalDual step(const PrimalDual& point, const VectorXd& residuals,
                                const Eigen::ArrayXd& targets) const {
    VectorXd right(n_ + m_);
    right << -imbalance(targets / point.slacks), -residuals;
    for (Index k = 0; k < targets.size(); ++k) {
      if (walls_[k].sign == 0) {
        right[n_ + walls_[k].owner] += point.slacks[k] - targets[k] / point.forces[k];
      }
    }
    const VectorXd solution = matrix_.solve(right);
    PrimalDual change{solution.head(n_), solution.tail(m_), targets, targets};
    for (Index k = 0; k < targets.size(); ++k) {
      const auto [owner, sign, bound] = walls_[k];
      const double s = point.slacks[k];
      const double y = point.forces[k];
      if (sign == 0) {
        change.forces[k] = change.multipliers[owner];
        change.slacks[k] = (targets[k] - s * change.forces[k]) / y - s;
      } else {
        change.slacks[k] = -sign * change.z[owner];
        change.forces[k] = (targets[k] - y * change.slacks[k]) / s - y;
      }
    }
    return change;
  }

 private:
  // The pivot of a dependent equality must exceed the rounding errors of the factorisation, or its sign is chance.
  static constexpr double least_regularity = 1e-11;

  // An entry of the gradient is uncertain by this share of its terms.
  static constexpr double rounding = 10 * epsilon<double>;

  static std::vector<int> stages_of(BlockProgram& program) {
    std::vector<int> stages;
    for (const BlockProgram::Variable& variable : program.variables()) {
      stages.push_back(variable.lower < variable.upper ? variable.slot.stage : FrontalLdl::absent);
    }
    for (const BlockProgram::Row& row : program.rows()) {
      stages.push_back(row.slot.stage);
    }
    return stages;
  }

  Index n_;
  Index m_;
  VectorXd weights_;         // of the variables, and then of the rows
  VectorXd is_free_;         // 1 for a variable that can move, and 0 for a fixed one
  std::vector<Wall> walls_;  // the bounds come first
  Eigen::ArrayXd wall_weights_;
  VectorXd slope_;
  VectorXd terms_;  // the magnitudes of what each entry of that is made of
  FrontalLdl matrix_;
};

}  // namespace costate::detail
