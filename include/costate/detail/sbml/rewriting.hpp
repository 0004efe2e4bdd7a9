// Two ways to take formulas apart: writing out their symbols, and finding the straight line that they are in one leaf.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "costate/detail/sbml/formula.hpp"

namespace costate::detail::sbml {

// Replaces each leaf by its definition, and so on within that. It keeps its own stack, so a chain of definitions may be
// of any length.
class Expansion {
 public:
  // `define` returns a leaf itself to keep it. `refuse_cycle` is given a leaf whose definition needs itself, and
  // throws.
  Expansion(Formulas& formulas, std::function<Formula(Formula)> define, std::function<void(Formula)> refuse_cycle)
      : formulas_(formulas), define_(std::move(define)), refuse_cycle_(std::move(refuse_cycle)) {}

  Formula operator()(Formula root) {
    std::vector<Formula> stack{root};
    while (!stack.empty()) {
      const Formula top = stack.back();
      const std::size_t height = stack.size();
      if (!done_.contains(top)) visit(top, stack);
      if (stack.size() == height) stack.pop_back();
    }
    return done_[root];
  }

 private:
  // Finishes the formula, or adds what it waits for to the stack.
  void visit(Formula formula, std::vector<Formula>& stack) {
    const Term term = formulas_[formula];
    if (term.operands() > 0) {
      const std::size_t height = stack.size();
      for (std::size_t k = 0; k < term.operands(); ++k) {
        if (!done_.contains(term.in[k])) stack.push_back(term.in[k]);
      }
      if (stack.size() > height) return;
      const Formula result = formulas_.rebuild(term, [&](Formula operand) { return done_[operand]; });
      done_[formula] = result;
    } else if (const auto known = definitions_.find(formula); known != definitions_.end()) {
      if (!done_.contains(known->second)) refuse_cycle_(formula);
      const Formula result = done_[known->second];
      done_[formula] = result;
    } else if (const Formula definition = define_(formula); definition == formula) {
      done_[formula] = formula;
    } else {
      definitions_[formula] = definition;
      stack.push_back(definition);
    }
  }

  Formulas& formulas_;
  std::function<Formula(Formula)> define_;
  std::function<void(Formula)> refuse_cycle_;
  std::unordered_map<Formula, Formula> definitions_;
  std::unordered_map<Formula, Formula> done_;
};

struct Line {
  Formula slope;
  Formula intercept;
};

// Returns a and b such that the formula is a * leaf + b, if it is made so by sums, products and quotients.
inline std::optional<Line> as_line(Formulas& formulas, Formula root, Formula leaf) {
  const Formula zero = formulas.number(0);
  std::unordered_map<Formula, Line> lines{{leaf, {formulas.number(1), zero}}};
  const auto line_of = [&](Formula part) { return lines.contains(part) ? lines[part] : Line{zero, part}; };
  for (const Formula part : formulas.parts({root})) {
    const Term term = formulas[part];
    std::size_t varying = 0;
    for (std::size_t k = 0; k < term.operands(); ++k) varying += lines.count(term.in[k]);
    if (varying == 0) continue;
    const bool is_sum = term.op == Op::add || term.op == Op::subtract || term.op == Op::negate;
    const bool is_multiple =
        varying == 1 && (term.op == Op::multiply || (term.op == Op::divide && lines.contains(term.in[0])));
    if (!is_sum && !is_multiple) return std::nullopt;
    const auto slope_of = [&](Formula operand) {
      return is_multiple && !lines.contains(operand) ? operand : line_of(operand).slope;
    };
    const Line line{formulas.rebuild(term, slope_of),
                    formulas.rebuild(term, [&](Formula operand) { return line_of(operand).intercept; })};
    lines[part] = line;
  }
  return line_of(root);
}

}  // namespace costate::detail::sbml
