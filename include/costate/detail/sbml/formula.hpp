// The formulas of a model, as one graph without repeats. They differ from a traced Graph in that they can name the
// model's symbols, which each experiment replaces by states, parameters and numbers of its own.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/graph/operation.hpp"

namespace costate::detail::sbml {

// A place in Formulas. The operands of a term always come before it.
using Formula = std::uint32_t;

struct Term {
  enum class Kind {
    number,
    symbol,    // of the model
    rate_of,   // the time derivative of a symbol
    argument,  // of a function, or a placeholder of an observable
    time,
    state,
    parameter,
    operation,
    both,     // of two conditions
    negation  // of a condition
  };

  Kind kind = Kind::number;
  Op op = Op::constant;
  std::array<Formula, 3> in{};
  std::size_t index = 0;  // of a symbol, an argument, a state or a parameter
  double number = 0;

  [[nodiscard]] std::size_t operands() const {
    return kind == Kind::operation ? operand_count(op) : kind == Kind::both ? 2 : kind == Kind::negation ? 1 : 0;
  }

  [[nodiscard]] bool is_comparison() const { return op == Op::less || op == Op::less_equal || op == Op::equal; }

  // Whether its value is 1 for true and 0 for false.
  [[nodiscard]] bool is_condition() const { return is_comparison() || kind == Kind::both || kind == Kind::negation; }
};

using Kind = Term::Kind;

class Formulas {
 public:
  // This many terms take about half a gigabyte. Functions that call each other can multiply a short file up to it.
  static constexpr std::size_t max_terms = std::size_t{1} << 22;

  // `source` names the file in messages.
  explicit Formulas(std::string source) : source_(std::move(source)) {}

  Term operator[](Formula formula) const { return terms_[formula]; }

  [[nodiscard]] bool is_number(Formula formula) const { return terms_[formula].kind == Kind::number; }
  [[nodiscard]] bool is(Formula formula, double value) const {
    return is_number(formula) && terms_[formula].number == value;
  }

  Formula number(double value) { return add({.number = value}); }
  Formula leaf(Kind kind, std::size_t index = 0) { return add({.kind = kind, .index = index}); }

  Formula apply(Op op, Formula a, Formula b = 0, Formula c = 0) {
    const Term term{.kind = Kind::operation, .op = op, .in = {a, b, c}};
    if (std::all_of(term.in.begin(), term.in.begin() + term.operands(), [&](Formula f) { return is_number(f); })) {
      return number(detail::apply(op, terms_[a].number, terms_[b].number, terms_[c].number));
    }
    if (op == Op::select && (is_number(a) || b == c)) return is(a, 0) ? c : b;
    const bool is_neutral_right = ((op == Op::add || op == Op::subtract) && is(b, 0)) ||
                                  ((op == Op::multiply || op == Op::divide || op == Op::pow) && is(b, 1));
    if (is_neutral_right || ((op == Op::multiply || op == Op::divide) && is(a, 0))) return a;
    if ((op == Op::add && is(a, 0)) || (op == Op::multiply && (is(a, 1) || is(b, 0)))) return b;
    return add(term);
  }

  Formula sum(Formula a, Formula b) { return apply(Op::add, a, b); }
  Formula difference(Formula a, Formula b) { return apply(Op::subtract, a, b); }
  Formula product(Formula a, Formula b) { return apply(Op::multiply, a, b); }
  Formula quotient(Formula a, Formula b) { return apply(Op::divide, a, b); }
  Formula where(Formula condition, Formula chosen, Formula otherwise) {
    return apply(Op::select, truth(condition), chosen, otherwise);
  }

  // A number counts as true unless it is zero.
  Formula truth(Formula a) {
    if (is_number(a)) return number(is(a, 0) ? 0 : 1);
    return terms_[a].is_condition() ? a : apply(Op::less, number(0), apply(Op::abs, a));
  }

  Formula negation(Formula a) {
    return is_number(a) ? number(is(a, 0) ? 1 : 0) : add({.kind = Kind::negation, .in = {truth(a)}});
  }

  Formula both(Formula a, Formula b) {
    if (is_number(a)) return is(a, 0) ? a : truth(b);
    if (is_number(b)) return is(b, 0) ? b : truth(a);
    return add({.kind = Kind::both, .in = {truth(a), truth(b)}});
  }

  Formula either(Formula a, Formula b) { return negation(both(negation(a), negation(b))); }

  // Returns the term with each operand replaced.
  template <std::invocable<Formula> Replace>
  Formula rebuild(Term term, Replace replace) {
    for (std::size_t k = 0; k < term.operands(); ++k) term.in[k] = replace(term.in[k]);
    if (term.kind == Kind::both) return both(term.in[0], term.in[1]);
    if (term.kind == Kind::negation) return negation(term.in[0]);
    return term.kind == Kind::operation ? apply(term.op, term.in[0], term.in[1], term.in[2]) : add(term);
  }

  // Returns the roots and all that they are made of, each after its operands.
  [[nodiscard]] std::vector<Formula> parts(std::vector<Formula> roots) const {
    std::unordered_set<Formula> seen;
    std::vector<Formula> found;
    while (!roots.empty()) {
      const Formula next = roots.back();
      roots.pop_back();
      if (!seen.insert(next).second) continue;
      found.push_back(next);
      const Term& term = terms_[next];
      roots.insert(roots.end(), term.in.begin(), term.in.begin() + term.operands());
    }
    std::sort(found.begin(), found.end());
    return found;
  }

  // Returns the indices of the leaves of one kind that the roots read.
  [[nodiscard]] std::vector<std::size_t> reads(std::vector<Formula> roots, Kind kind) const {
    std::vector<std::size_t> indices;
    for (const Formula part : parts(std::move(roots))) {
      if (terms_[part].kind == kind) indices.push_back(terms_[part].index);
    }
    return indices;
  }

  // Passes each part of the formula through `change`, from the leaves up.
  template <std::invocable<Formula> Change>
  Formula transform(Formula root, Change change) {
    std::unordered_map<Formula, Formula> changed;
    for (const Formula part : parts({root})) {
      const Formula result = change(rebuild(terms_[part], [&](Formula operand) { return changed[operand]; }));
      changed[part] = result;
    }
    return changed[root];
  }

  // Replaces leaf k of this kind by values[k].
  Formula substitute(Formula root, Kind kind, const std::vector<Formula>& values) {
    std::unordered_map<Formula, Formula> changed;
    for (const Formula part : parts({root})) {
      const Term term = terms_[part];
      const Formula result =
          term.kind == kind ? values[term.index] : rebuild(term, [&](Formula operand) { return changed[operand]; });
      changed[part] = result;
    }
    return changed[root];
  }

 private:
  using Key = std::array<std::uint64_t, 3>;

  struct Hash {
    std::size_t operator()(const Key& key) const {
      constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
      return (key[0] * odd + key[1]) * odd + key[2];
    }
  };

  Formula add(const Term& term) {
    const std::uint64_t head = static_cast<std::uint64_t>(term.kind) << 16 | static_cast<std::uint64_t>(term.op);
    const Key key{head << 32 | term.in[0], std::uint64_t{term.in[1]} << 32 | term.in[2],
                  term.kind == Kind::number ? std::bit_cast<std::uint64_t>(term.number) : term.index};
    const auto [entry, is_new] = places_.try_emplace(key, static_cast<Formula>(terms_.size()));
    if (is_new) {
      if (terms_.size() == max_terms) {
        misuse(source_, ": the formulas have more terms than the limit of ", max_terms,
               ", once their functions and rules are written out. Split the model");
      }
      terms_.push_back(term);
    }
    return entry->second;
  }

  std::string source_;
  std::vector<Term> terms_;
  std::unordered_map<Key, Formula, Hash> places_;
};

}  // namespace costate::detail::sbml
