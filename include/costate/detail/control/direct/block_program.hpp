// A sparse nonlinear program for Ipopt, as a sum of blocks. Each block is a small traced function of a few variables,
// whose outputs are added to constraints or to the objective. Variables, constraints and the objective are scaled here.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"
#include "costate/detail/optimize/constrained/guarded_program.hpp"

namespace costate::detail {

// The formula of a block, with its first and second derivatives.
struct BlockFunction {
  BlockFunction(const PointFormula& formula, Index size, Index data_size, Index outputs,
                const List<Constants>& constants)
      : value(formula, size, data_size, constants),
        jacobian(with_jacobian(formula), size, data_size, constants),
        hessian(weighted_hessian(formula, static_cast<std::size_t>(data_size)), size, data_size + outputs, constants) {}

  PointFunction value;
  PointFunction jacobian;
  PointFunction hessian;
};

class BlockProgram final : public GuardedProgram {
  using Int = Ipopt::Index;

 public:
  static constexpr Int objective = -1;  // stands for the objective in a list of rows

  // Upper limits of rows are raised by the relative `leeway`, since one that must be met exactly would leave no
  // interior.
  explicit BlockProgram(double leeway) : leeway_(leeway) {}

  // This function and the next two return the index of what they have added.
  Int add_variable(double guess, double size, double lower = -infinity, double upper = infinity) {
    variables_.push_back({guess, size, lower, upper});
    return static_cast<Int>(variables_.size() - 1);
  }

  Int add_row(double lower, double upper) {
    rows_.push_back({0, 1, lower, upper});
    return static_cast<Int>(rows_.size() - 1);
  }

  std::size_t add_block(BlockFunction& function, std::vector<Int> variables, VectorXd data, std::vector<Int> rows) {
    blocks_.push_back({&function, std::move(variables), std::move(data), std::move(rows)});
    return blocks_.size() - 1;
  }

  void keep_above_guess(Int i) { variables_[i].lower = variable(i); }

  void add_linear(Int row, Int variable, double factor) { linear_.push_back({row, variable, factor}); }

  // These give the values at the guess, and after a solve those at the solution.
  [[nodiscard]] double variable(Int i) const { return variables_[i].value; }
  [[nodiscard]] double multiplier(Int row) const { return row == objective ? 1 : rows_[row].value; }
  [[nodiscard]] double value() const { return value_; }
  [[nodiscard]] double size_of_objective() const { return objective_size_; }

  // The gradient of one block's share of the Lagrangian, at the solution.
  VectorXd gradient_of(std::size_t k) {
    const Block& block = blocks_[k];
    VectorXd z(block.variables.size());
    VectorXd weights(block.rows.size());
    std::ranges::transform(block.variables, z.data(), [&](Int i) { return variable(i); });
    std::ranges::transform(block.rows, weights.data(), [&](Int row) { return multiplier(row); });
    return block.function->jacobian.linearize(z, block.data).rightCols(z.size()).transpose() * weights;
  }

  // Measures each function by its change at the guess, and the objective by no less than `floor`. This traces the
  // model, so its errors are thrown here. Returns whether all values and derivatives are finite.
  bool scale(double floor) {
    std::vector<double> z(variables_.size());
    get_starting_point(0, true, z.data(), false, nullptr, nullptr, 0, false, nullptr);
    std::vector<double> sizes(rows_.size() + 1);
    double* const size = sizes.data() + 1;
    for_each_derivative(z.data(), [&](Int row, Int /*column*/, double entry) { size[row] += std::abs(entry); });
    const bool finite =
        evaluate(z.data()) && std::ranges::all_of(sizes, [](double entry) { return std::isfinite(entry); });
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      rows_[row].size = size[row] > 0 ? size[row] : 1;
    }
    objective_size_ = std::max({std::abs(sums_[0]), size[objective] / changes_per_size, floor});
    objective_size_ = objective_size_ > 0 ? objective_size_ : 1;
    return finite;
  }

  bool get_nlp_info(Int& n, Int& m, Int& in_jacobian, Int& in_hessian, IndexStyleEnum& style) override {
    n = static_cast<Int>(variables_.size());
    m = static_cast<Int>(rows_.size());
    in_jacobian = static_cast<Int>(linear_.size());
    in_hessian = 0;
    for (const Block& block : blocks_) {
      const auto size = static_cast<Int>(block.variables.size());
      in_jacobian += size * static_cast<Int>(std::ssize(block.rows) - std::ranges::count(block.rows, objective));
      in_hessian += size * (size + 1) / 2;
    }
    style = C_STYLE;
    return true;
  }

  bool get_bounds_info(Int /*n*/, double* lower, double* upper, Int /*m*/, double* g_lower, double* g_upper) override {
    for (const Entry& entry : variables_) {
      *lower++ = entry.lower / entry.size;
      *upper++ = entry.upper / entry.size;
    }
    for (const Entry& entry : rows_) {
      *g_lower++ = entry.lower / entry.size;
      *g_upper++ = entry.upper / entry.size + (entry.lower < entry.upper ? leeway_ : 0);
    }
    return true;
  }

  bool get_starting_point(Int /*n*/, bool /*init_x*/, double* z, bool /*init_z*/, double* /*z_lower*/,
                          double* /*z_upper*/, Int /*m*/, bool /*init_lambda*/, double* /*lambda*/) override {
    std::ranges::transform(variables_, z, [](const Entry& entry) { return entry.value / entry.size; });
    return true;
  }

  bool eval_f(Int /*n*/, const double* z, bool /*new_x*/, double& value) override {
    return guarded([&] {
      const bool finite = evaluate(z);
      value = sums_[0] / objective_size_;
      return finite;
    });
  }

  bool eval_g(Int /*n*/, const double* z, bool /*new_x*/, Int m, double* g) override {
    return guarded([&] {
      const bool finite = evaluate(z);
      for (Int row = 0; row < m; ++row) {
        g[row] = sums_[row + 1] / size_of(row);
      }
      return finite;
    });
  }

  bool eval_grad_f(Int n, const double* z, bool /*new_x*/, double* gradient) override {
    std::fill_n(gradient, n, 0);
    return guarded([&] {
      for_each_derivative(z, [&](Int row, Int column, double entry) {
        gradient[column] += row == objective ? entry / objective_size_ : 0;
      });
      return VectorXd::Map(gradient, n).allFinite();
    });
  }

  bool eval_jac_g(Int /*n*/, const double* z, bool /*new_x*/, Int /*m*/, Int count, Int* rows, Int* columns,
                  double* values) override {
    return guarded([&] {
      Int k = 0;
      for_each_derivative(z, [&](Int row, Int column, double entry) {
        if (row != objective && values == nullptr) {
          rows[k] = row;
          columns[k++] = column;
        } else if (row != objective) {
          values[k++] = entry / size_of(row);
        }
      });
      return values == nullptr || VectorXd::Map(values, count).allFinite();
    });
  }

  bool eval_h(Int /*n*/, const double* z, bool /*new_x*/, double factor, Int /*m*/, const double* lambda,
              bool /*new_lambda*/, Int count, Int* rows, Int* columns, double* values) override {
    return guarded([&] {
      Int k = 0;
      for (const Block& block : blocks_) {
        const auto size = static_cast<Int>(block.variables.size());
        const double* const hessian = values == nullptr ? nullptr : hessian_of(block, z, factor, lambda).data();
        for (Int i = 0; i < size; ++i) {
          for (Int j = 0; j <= i; ++j, ++k) {
            const auto [column, row] = std::minmax(block.variables[i], block.variables[j]);
            if (values == nullptr) {
              rows[k] = row;
              columns[k] = column;
            } else {
              values[k] = hessian[i * size + j] * variables_[row].size * variables_[column].size;
            }
          }
        }
      }
      return values == nullptr || VectorXd::Map(values, count).allFinite();
    });
  }

  void finalize_solution(Ipopt::SolverReturn /*status*/, Int n, const double* z, const double* /*z_lower*/,
                         const double* /*z_upper*/, Int /*m*/, const double* /*g*/, const double* lambda, double value,
                         const Ipopt::IpoptData* /*data*/, Ipopt::IpoptCalculatedQuantities* /*quantities*/) override {
    if (z == nullptr || !VectorXd::Map(z, n).allFinite()) {
      return;
    }
    for (Entry& entry : variables_) {
      entry.value = std::clamp(*z++ * entry.size, entry.lower, entry.upper);
    }
    for (Entry& entry : rows_) {
      entry.value = *lambda++ * objective_size_ / entry.size;
    }
    value_ = value * objective_size_;
  }

 private:
  // The size of the objective is at least its change over the sizes of all variables, divided by this. Its value alone
  // would not do, because that may be zero at the guess.
  static constexpr double changes_per_size = 100;

  // A variable, or a row with its multiplier as the value.
  struct Entry {
    double value;
    double size;
    double lower;
    double upper;
  };

  struct Block {
    BlockFunction* function;
    std::vector<Int> variables;
    VectorXd data;
    std::vector<Int> rows;
  };

  struct Linear {
    Int row;
    Int variable;
    double factor;
  };

  [[nodiscard]] double size_of(Int row) const { return row == objective ? objective_size_ : rows_[row].size; }

  const VectorXd& gather(const Block& block, const double* z) {
    local_.resize(std::ssize(block.variables));
    std::ranges::transform(block.variables, local_.data(), [&](Int i) { return z[i] * variables_[i].size; });
    return local_;
  }

  // Leaves the objective and then the rows in `sums_`.
  bool evaluate(const double* z) {
    sums_.setZero(std::ssize(rows_) + 1);
    for (const auto& [row, i, factor] : linear_) {
      sums_[row + 1] += factor * z[i] * variables_[i].size;
    }
    for (const Block& block : blocks_) {
      const VectorXd& values = block.function->value(gather(block, z), block.data);
      for (Index k = 0; k < values.size(); ++k) {
        sums_[block.rows[k] + 1] += values[k];
      }
    }
    return sums_.allFinite();
  }

  // Visits each derivative with respect to the scaled variables. If z is null, it visits the pattern with zeros.
  template <std::invocable<Int, Int, double> Visit>
  void for_each_derivative(const double* z, Visit visit) {
    for (const auto& [row, i, factor] : linear_) {
      visit(row, i, factor * variables_[i].size);
    }
    for (const Block& block : blocks_) {
      const double* entry =
          z == nullptr ? nullptr : block.function->jacobian(gather(block, z), block.data).data() + block.rows.size();
      for (const Int i : block.variables) {
        for (const Int row : block.rows) {
          visit(row, i, z == nullptr ? 0 : *entry++ * variables_[i].size);
        }
      }
    }
  }

  const VectorXd& hessian_of(const Block& block, const double* z, double factor, const double* lambda) {
    data_.resize(block.data.size() + std::ssize(block.rows));
    data_.head(block.data.size()) = block.data;
    std::ranges::transform(block.rows, data_.data() + block.data.size(),
                           [&](Int row) { return (row == objective ? factor : lambda[row]) / size_of(row); });
    return block.function->hessian(gather(block, z), data_);
  }

  std::vector<Entry> variables_;
  std::vector<Entry> rows_;
  std::vector<Block> blocks_;
  std::vector<Linear> linear_;
  double leeway_;
  double objective_size_ = 1;
  double value_ = not_a_number;
  VectorXd local_;
  VectorXd data_;
  VectorXd sums_;
};

}  // namespace costate::detail
