// Finds the states that are totals of others, such as all virus beside its infectious and its harmless part. Integrated
// by itself, a total keeps the rounding of its largest value, which swamps it once it has fallen by many decades. The
// sum of its parts stays accurate.
//
// The rate and the initial value of each state are written as sums of multiples of terms. A state is a total if both
// are the same positive combination of those of other states.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "costate/detail/sbml/equations.hpp"
#include "costate/detail/sensitivity/steady/row_basis.hpp"

namespace costate::detail::sbml {

// Returns the factor of each term of a sum. A number is a multiple of the term 1.
inline std::map<Formula, double> terms_of_sum(Formulas& formulas, Formula root) {
  std::map<Formula, double> waiting{{root, 1}};
  std::map<Formula, double> terms;
  // Operands come before their users, so the last formula has received all of its factor.
  while (!waiting.empty()) {
    const auto [part, factor] = *waiting.rbegin();
    waiting.erase(part);
    const Term term = formulas[part];
    const auto [a, b, c] = term.in;
    if (term.kind == Kind::number) {
      terms[formulas.number(1)] += factor * term.number;
    } else if (term.op == Op::add || term.op == Op::subtract) {
      waiting[a] += factor;
      waiting[b] += term.op == Op::add ? factor : -factor;
    } else if (term.op == Op::negate) {
      waiting[a] -= factor;
    } else if (term.op == Op::multiply && formulas.is_number(a)) {
      waiting[b] += factor * formulas[a].number;
    } else if ((term.op == Op::multiply || term.op == Op::divide) && formulas.is_number(b)) {
      waiting[a] += apply(term.op, factor, formulas[b].number, 0.0);
    } else {
      terms[part] += factor;
    }
  }
  std::erase_if(terms, [](const auto& entry) { return entry.second == 0; });
  return terms;
}

// Returns a formula in x for each state, which is the state itself.
inline std::vector<Formula> plain_states(Equations& equations) {
  std::vector<Formula> states(equations.states().size());
  for (std::size_t k = 0; k < states.size(); ++k) states[k] = equations.formulas().leaf(Kind::state, k);
  return states;
}

// If the combination has one term of one sign and several of the other, this writes that state as the sum of those.
inline void write_total(Formulas& formulas, const NoisyRow& relation, std::vector<Formula>& states) {
  const auto is_positive = [](const NoisyEntry& entry) { return entry.value > 0; };
  const bool is_total_positive = std::ranges::count_if(relation, is_positive) == 1;
  const auto is_total = [&](const NoisyEntry& entry) { return is_positive(entry) == is_total_positive; };
  if (relation.size() < 3 || std::ranges::count_if(relation, is_total) != 1) return;
  const NoisyEntry total = *std::ranges::find_if(relation, is_total);
  Formula sum = formulas.number(0);
  for (const NoisyEntry& part : relation) {
    if (is_total(part)) continue;
    sum = formulas.sum(sum, formulas.product(formulas.number(-part.value / total.value), states[part.index]));
  }
  states[total.index] = sum;
}

// As plain_states, but each total is the sum of its parts. This holds only from the initial state of the equations.
inline std::vector<Formula> states_with_totals(Equations& equations) {
  Formulas& formulas = equations.formulas();
  const std::vector<Formula> rates = equations.right_hand_side();
  const std::vector<Formula> starts = equations.initial_state();
  std::map<std::pair<Formula, bool>, std::size_t> columns;  // of each term of a rate, and of each of a start
  std::vector<NoisyRow> rows(rates.size());
  for (std::size_t k = 0; k < rows.size(); ++k) {
    const Symbol& symbol = equations.model().symbols[equations.states()[k]];
    const std::map<Formula, double> rate = terms_of_sum(formulas, rates[k]);
    if (symbol.is_algebraic || symbol.is_set_by_event || rate.empty()) continue;
    for (const bool of_start : {false, true}) {
      for (const auto& [term, factor] : of_start ? terms_of_sum(formulas, starts[k]) : rate) {
        rows[k].push_back({columns.try_emplace({term, of_start}, columns.size()).first->second, factor});
      }
    }
  }
  std::vector<Formula> states = plain_states(equations);
  RowBasis basis(Buffer<double>(columns.size(), 1));
  for (std::size_t k = 0; k < rows.size(); ++k) {
    basis.add(rows[k]);
    if (basis.is_dependent(k)) write_total(formulas, basis.dependence(k), states);
  }
  return states;
}

}  // namespace costate::detail::sbml
