// The differential equations of a model: which symbols are states, and what every symbol is in terms of x, p and t.
//
// A state is what its symbol means in formulas. The exception is a concentration without a rule in a compartment whose
// size changes. Its state is the amount, which needs no derivative of the size, and which an event on the size
// conserves.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/sbml/model.hpp"
#include "costate/detail/sbml/rewriting.hpp"

namespace costate::detail::sbml {

// The values that some symbols have at the start, in place of those in the file.
using Overrides = std::map<std::size_t, Formula>;

class Equations {
 public:
  // `formulas` is a copy of those of the model, to which this adds.
  Equations(const Model& model, Formulas& formulas, Overrides overrides)
      : model_(model),
        formulas_(formulas),
        overrides_(std::move(overrides)),
        state_of_(model.symbols.size()),
        at_start_(
            formulas, [this](Formula leaf) { return define_at_start(leaf); },
            [this](Formula leaf) { model_.refuse_cycle(formulas_[leaf]); }),
        running_(
            formulas, [this](Formula leaf) { return define_running(leaf); },
            [this](Formula leaf) { model_.refuse_cycle(formulas_[leaf]); }) {
    for (std::size_t k = 0; k < model.symbols.size(); ++k) {
      if (model.symbols[k].changes() && !model.symbols[k].assignment) {
        state_of_[k] = states_.size();
        states_.push_back(k);
      }
    }
  }

  // The expansions point to this object.
  Equations(const Equations&) = delete;
  Equations& operator=(const Equations&) = delete;

  [[nodiscard]] const Model& model() const { return model_; }
  Formulas& formulas() { return formulas_; }

  // The symbol of each state.
  [[nodiscard]] const std::vector<std::size_t>& states() const { return states_; }
  [[nodiscard]] std::optional<std::size_t> state_of(std::size_t symbol) const { return state_of_[symbol]; }

  [[nodiscard]] std::string state_name(std::size_t state) const {
    const Symbol& symbol = model_.symbols[states_[state]];
    return is_held_as_amount(symbol) ? "amount(" + symbol.name + ")" : symbol.name;
  }

  // Returns a formula on symbols as one in x, p and t.
  Formula running(Formula formula) { return running_(formula); }

  // Returns its value at the start as a formula in p, before any event.
  Formula at_start(Formula formula) { return at_start_(formula); }

  // Returns the factor, as a formula on symbols, by which the state of a symbol is larger than its value.
  Formula state_factor(std::size_t symbol) {
    const Symbol& held = model_.symbols[symbol];
    return is_held_as_amount(held) ? symbol_leaf(*held.compartment) : formulas_.number(1);
  }

  // That of an algebraic variable is only a guess.
  std::vector<Formula> initial_state() {
    std::vector<Formula> values;
    values.reserve(states_.size());
    for (const std::size_t k : states_) {
      values.push_back(at_start_(model_.symbols[k].is_algebraic ? given_value(k).value_or(formulas_.number(1))
                                                                : formulas_.product(symbol_leaf(k), state_factor(k))));
    }
    return values;
  }

  // Returns dx/dt. In the place of each algebraic variable stands the residual of one algebraic rule.
  std::vector<Formula> right_hand_side() {
    std::vector<Formula> values;
    values.reserve(states_.size());
    auto rule = model_.algebraic_rules.begin();
    for (const std::size_t k : states_) {
      const Symbol& symbol = model_.symbols[k];
      if (symbol.is_algebraic) {
        values.push_back(running((rule++)->residual));
      } else {
        values.push_back(running(is_held_as_amount(symbol) ? production_of(symbol) : rate_of(symbol)));
      }
    }
    return values;
  }

 private:
  Formula symbol_leaf(std::size_t symbol) { return formulas_.leaf(Kind::symbol, symbol); }
  Formula production_of(const Symbol& symbol) { return symbol.production.value_or(formulas_.number(0)); }

  [[nodiscard]] bool is_held_as_amount(const Symbol& symbol) const {
    return symbol.compartment && model_.symbols[*symbol.compartment].changes() && !symbol.assignment && !symbol.rate &&
           !symbol.is_algebraic;
  }

  Formula rate_of(const Symbol& symbol) {
    if (symbol.assignment || symbol.is_algebraic) {
      unsupported(symbol.place, "rateOf needs the rate of ", symbol.name,
                  ", which is not supported, since a rule gives its value. Write that derivative out");
    }
    if (symbol.rate) return *symbol.rate;
    if (!symbol.compartment) return production_of(symbol);
    // The amount is n = c V, so c' = (n' - c V') / V.
    Formula change = production_of(symbol);
    if (is_held_as_amount(symbol)) {
      const Formula concentration = symbol_leaf(*model_.find(symbol.name));
      change = formulas_.difference(
          change, formulas_.product(concentration, formulas_.leaf(Kind::rate_of, *symbol.compartment)));
    }
    return formulas_.quotient(change, symbol_leaf(*symbol.compartment));
  }

  [[nodiscard]] std::optional<Formula> given_value(std::size_t index) const {
    const Symbol& symbol = model_.symbols[index];
    if (const auto found = overrides_.find(index); found != overrides_.end()) return found->second;
    return symbol.initial_assignment ? symbol.initial_assignment : symbol.value;
  }

  Formula define_at_start(Formula leaf) {
    const Term term = formulas_[leaf];
    if (term.kind == Kind::time) return formulas_.number(0);
    if (term.kind != Kind::symbol && term.kind != Kind::rate_of) return leaf;
    const Symbol& symbol = model_.symbols[term.index];
    if (term.kind == Kind::rate_of) return checked(leaf, rate_of(symbol));
    if (symbol.is_algebraic) {
      unsupported(symbol.place, "another initial value depends on ", symbol.name,
                  ", which is not supported, since only a nonlinear or coupled algebraic rule gives it. Write that as "
                  "an assignment rule");
    }
    const std::optional<Formula> value = symbol.assignment ? symbol.assignment : given_value(term.index);
    if (!value) misuse(symbol.place, symbol.name, " has no value. Give it one, or an initial assignment");
    return checked(leaf, *value);
  }

  Formula define_running(Formula leaf) {
    const Term term = formulas_[leaf];
    if (term.kind != Kind::symbol && term.kind != Kind::rate_of) return leaf;
    const Symbol& symbol = model_.symbols[term.index];
    if (term.kind == Kind::rate_of) return checked(leaf, rate_of(symbol));
    if (symbol.assignment) return checked(leaf, *symbol.assignment);
    const Formula factor = state_factor(term.index);
    const std::optional<std::size_t> state = state_of_[term.index];
    return formulas_.quotient(state ? formulas_.leaf(Kind::state, *state) : at_start_(formulas_.product(leaf, factor)),
                              factor);
  }

  // An Expansion would keep a leaf that is defined as itself.
  [[nodiscard]] Formula checked(Formula leaf, Formula definition) const {
    if (definition == leaf) model_.refuse_cycle(formulas_[leaf]);
    return definition;
  }

  const Model& model_;
  Formulas& formulas_;
  Overrides overrides_;
  std::vector<std::size_t> states_;
  std::vector<std::optional<std::size_t>> state_of_;
  Expansion at_start_;
  Expansion running_;
};

}  // namespace costate::detail::sbml
