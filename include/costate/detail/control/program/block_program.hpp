// A sparse nonlinear program:
//
//   minimise f(z)   where   each row c_i(z) is 0 or at most 0,   and   lower <= z <= upper.
//
// The rows and the objective are sums of linear terms and of blocks, each a small traced function of a few variables.
// The solver sees all of them scaled to a size of about 1.
//
// A variable or a row that belongs to one point of a mesh has the share of the span that it stands for as its weight.
// Whatever the solver adds to the problem is multiplied by that weight, so it behaves alike on every mesh.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/program/block_function.hpp"
#include "costate/detail/linear/frontal_ldl.hpp"

namespace costate::detail {

class BlockProgram {
 public:
  using Ints = std::vector<int>;

  // These stand in a block's list of rows for the objective, and for a value that is not used.
  static constexpr int objective = -1;
  static constexpr int unused = -2;

  // The stage is that of frontal_ldl.hpp.
  struct Slot {
    int stage;
    double weight = 1;
  };

  struct Variable {
    Slot slot;
    double guess;
    double size;
    double lower = -infinity;
    double upper = infinity;
    double stride = infinity;  // the longest step, in sizes, or in its own magnitude if that is more
    double origin = 0;         // linear terms leave it out, so it must cancel in them

    [[nodiscard]] double scaled(double value) const { return (value - origin) / size; }
    [[nodiscard]] double value_at(double z) const { return origin + z * size; }
  };

  // A `pointwise` row is scaled by its weight. Any other row has the length of its interval as a factor already.
  // A strict inequality is linear and holds at the guess. It gets no leeway, and so holds at every step.
  enum class Kind { equality, pointwise_equality, inequality, strict_inequality };

  struct Row {
    Slot slot;
    Kind kind;
    double size = 1;
  };

  struct Term {
    int variable;
    double factor;
  };

  // The gradient of f, the Jacobian of the rows, and the lower triangle of the Hessian of the Lagrangian.
  struct Linearization {
    VectorXd gradient;
    std::vector<MatrixEntry> jacobian;
    std::vector<MatrixEntry> hessian;
  };

  // Inequalities are relaxed by the relative `leeway`, since one that must be met exactly would leave no interior.
  explicit BlockProgram(double leeway) : leeway_(leeway) {}

  // These two return the index of what they have added.
  int add_variable(const Variable& variable) {
    variables_.push_back(variable);
    return static_cast<int>(variables_.size() - 1);
  }

  int add_row(Slot slot, Kind kind) {
    rows_.push_back({slot, kind});
    return static_cast<int>(rows_.size() - 1);
  }

  void add_block(BlockFunction& function, Ints variables, std::vector<double> data, Ints rows) {
    local_.resize(std::max({local_.size(), variables.size(), rows.size()}));
    per_row_.resize(local_.size());
    blocks_.push_back({&function, std::move(variables), std::move(data), std::move(rows)});
  }

  void add_linear(int row, Term term) { linear_.emplace_back(row, term.variable, term.factor); }

  // Adds weight (sum of the terms)^2 / 2 to the scaled objective. The terms are those of the scaled variables.
  void add_penalty(double weight, std::vector<Term> terms, bool fades = false) {
    penalties_.push_back({weight, std::move(terms), fades});
  }

  // While the solver's barrier mu is strong, the penalties that fade are raised in proportion to it. Returns whether
  // that has changed the objective.
  bool fade(double mu) {
    const double before = std::exchange(fading_, std::max(1.0, mu / faded_barrier));
    return fading_ != before && std::ranges::any_of(penalties_, &Square::fades);
  }

  [[nodiscard]] bool is_free(int variable) const { return variables_[variable].lower < variables_[variable].upper; }

  [[nodiscard]] std::vector<Variable>& variables() { return variables_; }
  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] double size_of_objective() const { return objective_size_; }

  void enlarge_objective(double factor) { objective_size_ *= factor; }

  // Measures each row by its change at the scaled point z. The size of the objective is given. If that is in doubt, it
  // is at least the value at z, and a share of the change. This traces the model, so its errors are thrown here.
  // Returns whether all values and derivatives are finite.
  bool scale(const VectorXd& z, double size_of_objective, bool is_in_doubt) {
    Linearization plain;
    VectorXd c;
    std::vector<Square> penalties = std::exchange(penalties_, {});
    const double value = evaluate(z, c);
    const bool finite = std::isfinite(value) && linearize(z, 1, VectorXd::Zero(c.size()), plain);
    penalties_ = std::move(penalties);
    if (!finite) {
      return false;
    }
    VectorXd changes = VectorXd::Zero(c.size());
    for (const MatrixEntry& entry : plain.jacobian) {
      changes[entry.row] += std::abs(entry.value);
    }
    for (Index i = 0; i < c.size(); ++i) {
      // Where a constraint is nearly flat, its slope says nothing of its size, and its value does.
      const double size = std::max(changes[i], std::abs(c[i]) / values_per_change);
      rows_[i].size = (size > 0 ? size : 1) / (rows_[i].kind == Kind::equality ? 1 : rows_[i].slot.weight);
    }
    objective_size_ = std::max(
        size_of_objective, is_in_doubt ? std::max(std::abs(value), plain.gradient.lpNorm<1>() / changes_per_size) : 0);
    objective_size_ = objective_size_ > 0 ? objective_size_ : 1;
    return true;
  }

  // Returns the objective, which is NaN if it or a row is not finite.
  double evaluate(const VectorXd& z, VectorXd& c) { return cost(z, c) + penalty(z); }

  // The same without the penalties.
  double cost(const VectorXd& z, VectorXd& c) {
    c.setZero(std::ssize(rows_));
    for (const auto& [row, i, factor] : linear_) {
      c[row] += factor * z[i] * variables_[i].size;
    }
    double value = 0;
    for (const Block& block : blocks_) {
      block.function->evaluate(gather(block, z), block.data.data(), per_row_.data());
      for (std::size_t k = 0; k < block.rows.size(); ++k) {
        if (block.rows[k] != unused) {
          (block.rows[k] == objective ? value : c[block.rows[k]]) += per_row_[k];
        }
      }
    }
    for (Index i = 0; i < c.size(); ++i) {
      c[i] = c[i] / rows_[i].size - (rows_[i].kind == Kind::inequality ? leeway_ * rows_[i].slot.weight : 0);
    }
    return c.allFinite() && std::isfinite(value) ? value / objective_size_ : not_a_number;
  }

  // The part of the objective that add_penalty has added.
  [[nodiscard]] double penalty(const VectorXd& z) const {
    double sum = 0;
    for (const Square& square : penalties_) {
      sum += weight_of(square) * std::pow(square.base(z), 2) / 2;
    }
    return sum;
  }

  // The Lagrangian is  emphasis f + multipliers' c.  Returns whether all derivatives are finite.
  bool linearize(const VectorXd& z, double emphasis, const VectorXd& multipliers, Linearization& result) {
    result.gradient.setZero(z.size());
    result.jacobian.clear();
    result.hessian.clear();
    for (const auto& [row, i, factor] : linear_) {
      result.jacobian.emplace_back(row, i, factor * variables_[i].size / rows_[row].size);
    }
    bool finite = true;
    for (const Block& block : blocks_) {
      std::ranges::transform(block.rows, per_row_.data(), [&](int row) {
        return row == unused ? 0 : (row == objective ? emphasis / objective_size_ : multipliers[row] / rows_[row].size);
      });
      finite =
          add_derivatives(block, block.function->differentiate(gather(block, z), block.data.data(), per_row_.data()),
                          result) &&
          finite;
    }
    for (const Square& square : penalties_) {
      const double base = square.base(z);
      for (std::size_t k = 0; k < square.terms.size(); ++k) {
        const auto [i, factor] = square.terms[k];
        result.gradient[i] += weight_of(square) * base * factor;
        for (std::size_t l = 0; l <= k; ++l) {
          result.hessian.emplace_back(i, square.terms[l].variable,
                                      emphasis * weight_of(square) * factor * square.terms[l].factor);
        }
      }
    }
    result.gradient *= emphasis;
    return finite;
  }

 private:
  // The size of the objective is at least its change over the sizes of all variables, divided by this. Its value alone
  // would not do, because that may be zero at the guess.
  static constexpr double changes_per_size = 100;
  // The size of a row is its change over the sizes of the variables, but at least its value divided by this.
  static constexpr double values_per_change = 3;

  // Below this mu, the penalties that fade have their plain weights.
  static constexpr double faded_barrier = 2e-5;

  struct Block {
    BlockFunction* function;
    Ints variables;
    std::vector<double> data;
    Ints rows;
  };

  struct Square {
    double weight;
    std::vector<Term> terms;
    bool fades;

    [[nodiscard]] double base(const VectorXd& z) const {
      double sum = 0;
      for (const auto& [i, factor] : terms) {
        sum += factor * z[i];
      }
      return sum;
    }
  };

  [[nodiscard]] double weight_of(const Square& square) const {
    return square.fades ? fading_ * square.weight : square.weight;
  }

  const double* gather(const Block& block, const VectorXd& z) {
    std::ranges::transform(block.variables, local_.data(), [&](int i) { return variables_[i].value_at(z[i]); });
    return local_.data();
  }

  // A model may have no derivative in a fixed variable, as under a root at the start. That does no harm.
  bool add_derivatives(const Block& block, const BlockFunction::Derivatives& derivatives, Linearization& result) const {
    bool finite = true;
    const double* entry = derivatives.entries.data();
    for (const BlockFunction::Place& place : derivatives.jacobian) {
      const int row = block.rows[place.row];
      const int i = block.variables[place.column];
      const double value = *entry++ * variables_[i].size;
      if (row == unused || !std::isfinite(value)) {
        finite = finite && (row == unused || !is_free(i));
      } else if (row == objective) {
        result.gradient[i] += value / objective_size_;
      } else {
        result.jacobian.emplace_back(row, i, value / rows_[row].size);
      }
    }
    for (const BlockFunction::Place& place : derivatives.hessian) {
      const int i = block.variables[place.row];
      const int j = block.variables[place.column];
      if (const double value = *entry++; value != 0 && is_free(i) && is_free(j)) {
        finite = finite && std::isfinite(value);
        result.hessian.emplace_back(i, j, value * variables_[i].size * variables_[j].size);
      }
    }
    return finite;
  }

  std::vector<Variable> variables_;
  std::vector<Row> rows_;
  std::vector<Block> blocks_;
  std::vector<MatrixEntry> linear_;
  std::vector<Square> penalties_;
  double leeway_;
  double objective_size_ = 1;
  double fading_ = 1;
  std::vector<double> local_;    // the variables of one block
  std::vector<double> per_row_;  // its values, or their weights
};

}  // namespace costate::detail
