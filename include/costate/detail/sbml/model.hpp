// What an SBML file says, in formulas on its symbols. Nothing here depends on libSBML.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "costate/detail/sbml/formula.hpp"

namespace costate::detail::sbml {

// Anything with a value that a formula can name.
struct Symbol {
  enum class Role { compartment, species, parameter, stoichiometry, reaction };

  std::string name;
  std::string place;  // the start of a message about it
  Role role = Role::parameter;
  bool is_constant = true;
  std::optional<Formula> value{};  // at the start, from an attribute
  std::optional<Formula> initial_assignment{};
  std::optional<Formula> assignment{};       // at all times, from a rule or a kinetic law
  std::optional<Formula> rate{};             // from a rate rule
  std::optional<Formula> production{};       // of the amount of a species, by all reactions
  std::optional<std::size_t> compartment{};  // of a species whose symbol means a concentration
  bool is_set_by_event = false;
  bool is_algebraic = false;  // only an algebraic rule that is not solved for it gives its value

  [[nodiscard]] bool changes() const { return assignment || rate || production || is_set_by_event || is_algebraic; }
};

struct EventAssignment {
  std::size_t symbol;
  Formula value;
};

struct ModelEvent {
  std::string place;
  Formula trigger;
  std::optional<Formula> priority{};
  bool holds_before_start = true;
  bool is_persistent = true;
  bool takes_values_at_trigger = true;
  std::vector<EventAssignment> assignments{};
};

struct AlgebraicRule {
  std::string place;
  Formula residual;
};

struct Model {
  Formulas formulas;
  std::vector<Symbol> symbols{};
  std::map<std::string, std::size_t> symbol_named{};
  std::vector<AlgebraicRule> algebraic_rules{};
  std::vector<ModelEvent> events{};

  [[nodiscard]] std::optional<std::size_t> find(const std::string& name) const {
    const auto found = symbol_named.find(name);
    return found == symbol_named.end() ? std::nullopt : std::optional(found->second);
  }

  [[noreturn]] void refuse_cycle(const Term& leaf) const {
    const Symbol& symbol = symbols[leaf.index];
    misuse(symbol.place, "the ", leaf.kind == Kind::rate_of ? "rate" : "value", " of ", symbol.name,
           " depends on itself. Break the cycle among the rules and initial assignments");
  }
};

}  // namespace costate::detail::sbml
