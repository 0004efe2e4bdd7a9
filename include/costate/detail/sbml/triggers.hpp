// Turns the trigger of an SBML event, which is a condition, into a guard that is positive where the condition holds.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "costate/crossing.hpp"
#include "costate/detail/sbml/formula.hpp"

namespace costate::detail::sbml {

struct TriggerGuard {
  Formula guard;
  Formula size;                      // of the values that it compares, which sets its rounding
  std::optional<Crossing> crossing;  // none if only an event can change the condition
};

inline bool has_operand_in(const std::set<Formula>& formulas, const Term& term) {
  return std::any_of(term.in.begin(), term.in.begin() + term.operands(),
                     [&](Formula operand) { return formulas.contains(operand); });
}

// `rates` is the right-hand side of the model, and `place` starts a message.
inline TriggerGuard guard_of(Formulas& formulas, Formula condition, const std::vector<Formula>& rates,
                             const std::string& place) {
  std::set<Formula> moving;    // these change between events
  std::set<Formula> stepping;  // and these may then stay at one value, where a distance from it shows no side
  std::map<Formula, std::optional<Formula>> guards;
  Formula size = formulas.number(0);
  const auto side_of = [&](Formula part) { return formulas.where(part, formulas.number(1), formulas.number(-1)); };
  for (const Formula part : formulas.parts({condition})) {
    const Term term = formulas[part];
    const bool moves = term.kind == Kind::time || (term.kind == Kind::state && !formulas.is(rates[term.index], 0)) ||
                       has_operand_in(moving, term);
    const bool operand_steps = has_operand_in(stepping, term);
    const bool is_flat = term.is_condition() || term.op == Op::floor || term.op == Op::min || term.op == Op::max;
    if (moves) moving.insert(part);
    if (moves && (operand_steps || is_flat)) stepping.insert(part);

    const std::optional<Formula> first = guards[term.in[0]];
    if (term.kind == Kind::negation && first) {
      guards[part] = formulas.apply(Op::negate, *first);
    } else if (term.kind == Kind::both && first && guards[term.in[1]]) {
      guards[part] = formulas.apply(Op::min, *first, *guards[term.in[1]]);
    } else if (term.is_comparison() && (!moves || operand_steps)) {
      guards[part] = side_of(part);
    } else if (term.is_comparison() && term.op != Op::equal) {
      guards[part] = formulas.difference(term.in[1], term.in[0]);
      size = formulas.sum(size, formulas.apply(Op::abs, term.in[0]));
    }
  }
  if (!moving.contains(condition)) return {side_of(condition), size, std::nullopt};
  if (guards[condition]) return {*guards[condition], size, Crossing::rising};
  const Term term = formulas[condition];
  if (term.op != Op::equal) {
    unsupported(place,
                "an equality of values that change with time is supported only as the whole trigger. Use >= or <=");
  }
  return {formulas.difference(term.in[1], term.in[0]), size, Crossing::either};
}

}  // namespace costate::detail::sbml
