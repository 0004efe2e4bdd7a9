// Finds the constraints that the pattern of a DAE does not show, because they are sums of equations in which the
// highest derivatives cancel. The currents at the two ends of a capacitor are such a pair. The Jacobian J of
// structure.hpp is then singular. If u' J = 0 for constant weights u on equations with one offset, then u' h takes the
// place of one of them, with zeros for what cancels, and the analysis is repeated. This is the linear combination
// method of Tan, Nedialkov and Pryce, for constant weights.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/linear/row_reduction.hpp"
#include "costate/detail/model/flat_equations.hpp"
#include "costate/detail/model/reduction/structure.hpp"

namespace costate::detail {

// Equations with the solutions of those that were written, and their offsets.
struct AnalyzedEquations {
  Callable equations;
  Offsets offsets{};
  bool has_sums = false;
  bool has_switches = false;
};

template <Precision Scalar>
class HiddenConstraints {
 public:
  // The analysis is for the mode of this `start`. The arguments must outlive this object.
  HiddenConstraints(const Definition& problem, const Inputs<Scalar>& start)
      : problem_(problem), start_(start), n_(problem.states), result_{problem.dynamics} {}

  AnalyzedEquations run() && {
    for (int round = 0;; ++round) {
      TracedFunction<Scalar> function(signature_of_equations(result_.equations, problem_), Backend::interpreter);
      const Mode<Scalar> mode = function.select(start_);
      SparseJacobian<Scalar>& jacobian = mode.path->required_jacobian();
      result_.offsets = StructuralAnalysis(jacobian.pattern, jacobian.has_rate).run(start_.time);
      result_.has_switches = result_.has_switches || !mode.path->switches().empty();
      if (n_ > most_equations || round == most_rounds || !add_sums(jacobian, mode)) {
        return std::move(result_);
      }
    }
  }

 private:
  // The elimination is dense.
  static constexpr std::size_t most_equations = 500;
  // Each round raises the index that the pattern shows, and no model of practice needs this many.
  static constexpr int most_rounds = 12;
  // Weights count as constant if they serve at so many points, whose numbers are moved by up to this share.
  static constexpr std::size_t points = 4;
  static constexpr double disturbance = 0.05;
  // Entries of the Jacobian cancel if they do so to this many roundings.
  static constexpr double cancelled_roundings = 1e3;

  struct Term {
    std::size_t equation;
    double weight;
  };

  struct Sum {
    std::size_t replaces;
    List<Term> terms;
  };

  // Treats the first offset whose equations have such sums, and returns whether there is one.
  bool add_sums(SparseJacobian<Scalar>& jacobian, const Mode<Scalar>& mode) {
    for (std::uint32_t offset = 0; offset <= result_.offsets.most_differentiations(); ++offset) {
      if (List<Sum> sums = find_sums(jacobian, mode, offset); !sums.empty()) {
        result_.equations = with_sums(std::move(sums), offset);
        result_.has_sums = true;
        return true;
      }
    }
    return false;
  }

  Buffer<Scalar> disturbed(const Scalar* values, std::size_t size) {
    Buffer<Scalar> moved(values, values + size);
    for (Scalar& value : moved) {
      const double weight = generic_weight(draws_++);
      value += static_cast<Scalar>(disturbance * weight * weight) * (value == 0 ? 1 : value);
    }
    return moved;
  }

  // Reduces the rows of J at all the points side by side, followed by a unit matrix that records the weights.
  List<Sum> find_sums(SparseJacobian<Scalar>& jacobian, const Mode<Scalar>& mode, std::uint32_t offset) {
    Indices rows;
    for (std::uint32_t i = 0; i < n_; ++i) {
      if (result_.offsets.of_equations[i] == offset) {
        rows.push_back(i);
      }
    }
    const Pattern& pattern = jacobian.pattern;
    const std::size_t width = points * n_;
    RowReduction matrix(rows.size(), width + rows.size(), cancelled_roundings * epsilon<Scalar>);
    for (std::size_t point = 0; point < points; ++point) {
      const Buffer<Scalar> x = disturbed(start_.state, n_);
      const Buffer<Scalar> rate = disturbed(start_.rate, n_);
      const Buffer<Scalar> p = disturbed(start_.parameters, problem_.parameters);
      const auto time = static_cast<Scalar>(start_.time);
      Inputs<Scalar> inputs = start_.at(disturbed(&time, 1)[0], x.data(), rate.data()).with_regions(mode.regions);
      inputs.parameters = p.data();
      inputs.revision = &++revision_;
      jacobian.evaluate(inputs);
      if (!all_finite(jacobian.by_state.data(), pattern.entries()) ||
          !all_finite(jacobian.by_rate.data(), pattern.entries())) {
        return {};
      }
      for (std::size_t r = 0; r < rows.size(); ++r) {
        matrix.set(r, width + r, 1);
        for (std::size_t e = pattern.starts[rows[r]]; e < pattern.starts[rows[r] + 1]; ++e) {
          if (result_.offsets.slack(pattern, jacobian.has_rate, rows[r], e) == 0) {
            matrix.set(r, point * n_ + pattern.columns[e],
                       (jacobian.has_rate[e] ? jacobian.by_rate : jacobian.by_state)[e]);
          }
        }
      }
    }
    return vanishing_sums(matrix, width, rows);
  }

  // The weights of the rows whose first `width` columns reduce to zero.
  static List<Sum> vanishing_sums(RowReduction& matrix, std::size_t width, const Indices& rows) {
    const Indices pivots = matrix.reduce(width);
    List<Sum> sums;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      List<Term> terms;
      for (std::size_t k = 0; k < rows.size(); ++k) {
        if (matrix(r, width + k) != 0) {
          terms.push_back({rows[k], matrix(r, width + k)});
        }
      }
      // An equation that has no slope by itself may regain it.
      if (terms.size() > 1 && std::find(pivots.begin(), pivots.end(), r) == pivots.end()) {
        sums.push_back({rows[r], std::move(terms)});
      }
    }
    return sums;
  }

  [[nodiscard]] Callable with_sums(List<Sum> sums, std::uint32_t offset) const {
    return {result_.equations.name, [run = result_.equations.run, orders = result_.offsets.of_variables,
                                     sums = std::move(sums), offset](const Arguments& arguments) {
              Arguments lower = arguments;
              for (std::size_t j = 0; j < orders.size(); ++j) {
                if (orders[j] == offset || orders[j] == offset + 1) {
                  lower[orders[j] == offset ? Slot::state : Slot::rate][j] = 0;
                }
              }
              const Reals without_highest = run(lower);
              Reals equations = run(arguments);
              for (const Sum& sum : sums) {
                equations[sum.replaces] = 0;
                for (const Term& term : sum.terms) {
                  equations[sum.replaces] += term.weight * without_highest[term.equation];
                }
              }
              return equations;
            }};
  }

  const Definition& problem_;
  const Inputs<Scalar>& start_;
  std::size_t n_;
  AnalyzedEquations result_;
  std::size_t draws_ = 0;
  std::uint64_t revision_ = 0;
};

}  // namespace costate::detail
