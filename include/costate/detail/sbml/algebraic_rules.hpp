// Finds the symbols that algebraic rules determine. A rule that is linear in its last unknown becomes an assignment, so
// that a conservation law leaves the model an ODE. The other rules make it a DAE.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "costate/detail/sbml/model.hpp"
#include "costate/detail/sbml/rewriting.hpp"

namespace costate::detail::sbml {

// Writes out the assignments in the formula, also those that earlier rules have become.
inline Formula with_assignments(Model& model, Formula formula) {
  const auto define = [&](Formula leaf) {
    const Term term = model.formulas[leaf];
    return term.kind == Kind::symbol ? model.symbols[term.index].assignment.value_or(leaf) : leaf;
  };
  return Expansion(model.formulas, define, [&](Formula leaf) { model.refuse_cycle(model.formulas[leaf]); })(formula);
}

inline std::vector<std::size_t> unknowns_of(const Model& model, const std::vector<Formula>& residuals) {
  std::vector<std::size_t> unknowns = model.formulas.reads(residuals, Kind::symbol);
  std::erase_if(unknowns, [&](std::size_t k) { return model.symbols[k].is_constant || model.symbols[k].changes(); });
  return unknowns;
}

inline bool solve_linear_rule(Model& model, const AlgebraicRule& rule) {
  Formulas& formulas = model.formulas;
  const Formula residual = with_assignments(model, rule.residual);
  const std::vector<std::size_t> unknowns = unknowns_of(model, {residual});
  if (unknowns.size() != 1) return false;
  const std::optional<Line> line = as_line(formulas, residual, formulas.leaf(Kind::symbol, unknowns[0]));
  if (!line || formulas.is(line->slope, 0)) return false;
  model.symbols[unknowns[0]].assignment = formulas.quotient(formulas.apply(Op::negate, line->intercept), line->slope);
  return true;
}

inline void resolve_algebraic_rules(Model& model) {
  std::vector<AlgebraicRule>& rules = model.algebraic_rules;
  while (std::erase_if(rules, [&](const AlgebraicRule& rule) { return solve_linear_rule(model, rule); }) > 0) {
  }
  std::vector<Formula> residuals;
  residuals.reserve(rules.size());
  for (const AlgebraicRule& rule : rules) residuals.push_back(with_assignments(model, rule.residual));
  const std::vector<std::size_t> unknowns = unknowns_of(model, residuals);
  if (unknowns.size() != rules.size()) {
    misuse(rules[0].place, rules.size(), " algebraic rules, of which this is the first, are left to determine ",
           unknowns.size(), " variables. Mark as constant all but one variable for each rule");
  }
  if (!rules.empty() && !model.events.empty()) {
    unsupported(rules[0].place,
                "an algebraic rule that is not linear in one unknown is not supported together with events. Write it "
                "as an assignment rule");
  }
  for (const std::size_t k : unknowns) model.symbols[k].is_algebraic = true;
}

}  // namespace costate::detail::sbml
