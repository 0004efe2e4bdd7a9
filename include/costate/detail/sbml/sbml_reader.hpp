// Reads the components of an SBML document into a Model, and refuses what the library cannot simulate. The meaning of
// each component is that of the specification of SBML Level 3 Version 2, or of Level 2 for its stoichiometryMath.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <sbml/SBMLTypes.h>
#include <string>
#include <utility>

#include "costate/detail/sbml/algebraic_rules.hpp"
#include "costate/detail/sbml/mathml.hpp"

namespace costate::detail::sbml {

class SbmlReader {
 public:
  explicit SbmlReader(const std::filesystem::path& file)
      : source_(file.string()),
        document_(read_document(file)),
        file_(*document_->getModel()),
        model_{Formulas(source_)},
        math_(file_, model_, source_) {}

  Model read() && {
    for (unsigned k = 0; k < file_.getNumCompartments(); ++k) declare_compartment(k);
    for (unsigned k = 0; k < file_.getNumSpecies(); ++k) declare_species(k);
    for (unsigned k = 0; k < file_.getNumParameters(); ++k) declare_parameter(k);
    for (unsigned k = 0; k < file_.getNumReactions(); ++k) declare_reaction(k);
    for (unsigned k = 0; k < file_.getNumInitialAssignments(); ++k) read_initial_assignment(k);
    for (unsigned k = 0; k < file_.getNumRules(); ++k) read_rule(k);
    for (unsigned k = 0; k < file_.getNumReactions(); ++k) read_reaction(k);
    for (unsigned k = 0; k < file_.getNumEvents(); ++k) read_event(k);
    for (unsigned k = 0; k < file_.getNumConstraints(); ++k) {
      if (file_.getConstraint(k)->isSetMath()) {
        unsupported(place(*file_.getConstraint(k)),
                    "a constraint is not supported. Remove it, since it changes no value");
      }
    }
    resolve_algebraic_rules(model_);
    return std::move(model_);
  }

 private:
  using Role = Symbol::Role;
  using Participant = LIBSBML_CPP_NAMESPACE_QUALIFIER SpeciesReference;

  [[nodiscard]] std::string place(const libsbml::SBase& element) const {
    return line_place(source_, element.getLine());
  }
  Formulas& formulas() { return model_.formulas; }

  // Since Level 3 Version 2 an element may lack its formula, and then has no effect.
  template <class Element>
  std::optional<Formula> math_of(const Element* element) {
    if (element == nullptr || element->getMath() == nullptr) return std::nullopt;
    return math_.read(*element->getMath(), {place(*element)});
  }

  Symbol& declare(const libsbml::SBase& element, const std::string& name, Role role, bool is_constant) {
    if (!model_.symbol_named.try_emplace(name, model_.symbols.size()).second) {
      misuse(place(element), "the identifier ", io::shown(name), " is defined twice. Rename one");
    }
    return model_.symbols.emplace_back(Symbol{name, place(element), role, is_constant});
  }

  std::size_t symbol_of(const std::string& name, const libsbml::SBase& element) {
    return formulas()[math_.named(name, {place(element)})].index;
  }

  // Returns the symbol that a rule or an event changes.
  std::size_t variable_of(const std::string& name, const libsbml::SBase& element) {
    const std::size_t index = symbol_of(name, element);
    const Symbol& symbol = model_.symbols[index];
    if (symbol.is_constant) misuse(place(element), name, " cannot be changed here, since it is declared constant");
    if (symbol.assignment) misuse(place(element), name, " cannot be changed here, since it has an assignment rule");
    return index;
  }

  void declare_compartment(unsigned k) {
    const auto& compartment = *file_.getCompartment(k);
    Symbol& symbol = declare(compartment, compartment.getId(), Role::compartment, compartment.getConstant());
    if (compartment.isSetSize()) symbol.value = formulas().number(compartment.getSize());
  }

  void declare_species(unsigned k) {
    const auto& species = *file_.getSpecies(k);
    const std::size_t home = symbol_of(species.getCompartment(), species);
    if (model_.symbols[home].role != Role::compartment) {
      misuse(place(species), species.getCompartment(), " is not a compartment");
    }
    const bool is_amount = species.getHasOnlySubstanceUnits() ||
                           file_.getCompartment(static_cast<unsigned>(home))->getSpatialDimensionsAsDouble() == 0;
    Symbol& symbol = declare(species, species.getId(), Role::species, species.getConstant());
    if (!is_amount) symbol.compartment = home;
    const Formula size = formulas().leaf(Kind::symbol, home);
    if (species.isSetInitialAmount()) {
      const Formula amount = formulas().number(species.getInitialAmount());
      symbol.value = is_amount ? amount : formulas().quotient(amount, size);
    } else if (species.isSetInitialConcentration()) {
      const Formula concentration = formulas().number(species.getInitialConcentration());
      symbol.value = is_amount ? formulas().product(concentration, size) : concentration;
    }
  }

  void declare_parameter(unsigned k) {
    const auto& parameter = *file_.getParameter(k);
    Symbol& symbol = declare(parameter, parameter.getId(), Role::parameter, parameter.getConstant());
    if (parameter.isSetValue()) symbol.value = formulas().number(parameter.getValue());
  }

  // The reactants come first, and then the products.
  [[nodiscard]] const Participant* participant(unsigned reaction, unsigned k) const {
    const auto& element = *file_.getReaction(reaction);
    return k < element.getNumReactants() ? element.getReactant(k) : element.getProduct(k - element.getNumReactants());
  }

  [[nodiscard]] bool is_symbol(const Participant& part) const { return file_.getLevel() > 2 && part.isSetId(); }

  void declare_reaction(unsigned k) {
    const auto& reaction = *file_.getReaction(k);
    declare(reaction, reaction.getId(), Role::reaction, true);
    for (unsigned j = 0; participant(k, j) != nullptr; ++j) {
      const Participant* const part = participant(k, j);
      if (!is_symbol(*part)) continue;
      Symbol& symbol = declare(*part, part->getId(), Role::stoichiometry, part->getConstant());
      if (part->isSetStoichiometry()) symbol.value = formulas().number(part->getStoichiometry());
    }
  }

  void read_initial_assignment(unsigned k) {
    const auto& element = *file_.getInitialAssignment(k);
    Symbol& symbol = model_.symbols[symbol_of(element.getSymbol(), element)];
    if (symbol.role == Role::reaction) misuse(place(element), "the reaction ", symbol.name, " cannot be assigned to");
    if (symbol.initial_assignment) misuse(place(element), symbol.name, " has two initial assignments. Remove one");
    symbol.initial_assignment = math_of(&element);
  }

  void read_rule(unsigned k) {
    const auto& rule = *file_.getRule(k);
    const std::optional<Formula> math = math_of(&rule);
    if (!math) return;
    if (rule.isAlgebraic()) {
      model_.algebraic_rules.push_back({place(rule), *math});
      return;
    }
    Symbol& symbol = model_.symbols[variable_of(rule.getVariable(), rule)];
    if (symbol.rate) misuse(place(rule), symbol.name, " has two rules. Remove one");
    if (rule.isAssignment() && symbol.initial_assignment) {
      misuse(place(rule), symbol.name, " has both an assignment rule and an initial assignment. Remove one");
    }
    (rule.isRate() ? symbol.rate : symbol.assignment) = math;
  }

  void read_reaction(unsigned k) {
    const auto& reaction = *file_.getReaction(k);
    if (reaction.isSetFast() && reaction.getFast()) {
      unsupported(place(reaction), "the fast reaction ", reaction.getId(),
                  " is not supported. Give it large rate constants, and remove the attribute fast");
    }
    const auto* const law = reaction.getKineticLaw();
    if (law == nullptr || law->getMath() == nullptr) {
      misuse(place(reaction), "the reaction ", reaction.getId(),
             " has no kinetic law, so its rate is unknown. Add one");
    }
    Scope scope{place(*law)};
    for (unsigned j = 0; j < law->getNumParameters(); ++j) {
      const auto& local = *law->getParameter(j);
      scope.locals[local.getId()] = formulas().leaf(Kind::symbol, model_.symbols.size());
      Symbol& symbol = declare(local, reaction.getId() + "." + local.getId(), Role::parameter, true);
      if (local.isSetValue()) symbol.value = formulas().number(local.getValue());
    }
    const std::size_t index = symbol_of(reaction.getId(), reaction);
    model_.symbols[index].assignment = math_.read(*law->getMath(), scope);
    for (unsigned j = 0; participant(k, j) != nullptr; ++j) {
      const Participant* const part = participant(k, j);
      add_production(*part, formulas().leaf(Kind::symbol, index), j < reaction.getNumReactants());
    }
  }

  Formula stoichiometry_of(const Participant& part) {
    if (is_symbol(part)) return math_.named(part.getId(), {place(part)});
    if (const std::optional<Formula> math = math_of(part.getStoichiometryMath())) return *math;
    if (file_.getLevel() > 2 && !part.isSetStoichiometry()) {
      misuse(place(part), part.getSpecies(), " has no stoichiometry, for which Level 3 has no default. Add it");
    }
    return formulas().number(part.getStoichiometry() / part.getDenominator());
  }

  void add_production(const Participant& part, Formula rate, bool is_consumed) {
    const std::size_t index = symbol_of(part.getSpecies(), part);
    if (model_.symbols[index].role != Role::species) misuse(place(part), part.getSpecies(), " is not a species");
    // The species are declared right after the compartments.
    const auto& species = *file_.getSpecies(static_cast<unsigned>(index) - file_.getNumCompartments());
    if (species.getBoundaryCondition()) return;
    Symbol& symbol = model_.symbols[index];
    if (symbol.is_constant || symbol.assignment || symbol.rate) {
      misuse(place(part), "a reaction changes ", symbol.name, ", which ",
             symbol.is_constant ? "is constant" : "has a rule", ". Set its boundaryCondition to true");
    }
    Formula change = formulas().product(stoichiometry_of(part), rate);
    const std::string& factor =
        species.isSetConversionFactor() ? species.getConversionFactor() : file_.getConversionFactor();
    if (!factor.empty()) change = formulas().product(math_.named(factor, {symbol.place}), change);
    symbol.production = formulas().apply(is_consumed ? Op::subtract : Op::add,
                                         symbol.production.value_or(formulas().number(0)), change);
  }

  void read_event(unsigned k) {
    const auto& element = *file_.getEvent(k);
    if (const auto delay = math_of(element.getDelay()); delay && !formulas().is(*delay, 0)) {
      unsupported(place(*element.getDelay()),
                  "the delay of an event is not supported. Let the event store its time in a parameter, and trigger a "
                  "second event from that");
    }
    const std::optional<Formula> trigger = math_of(element.getTrigger());
    if (!trigger) return;
    ModelEvent event{.place = place(element),
                     .trigger = formulas().truth(*trigger),
                     .priority = math_of(element.getPriority()),
                     .holds_before_start = element.getTrigger()->getInitialValue(),
                     .is_persistent = element.getTrigger()->getPersistent(),
                     .takes_values_at_trigger = element.getUseValuesFromTriggerTime()};
    for (unsigned j = 0; j < element.getNumEventAssignments(); ++j) {
      const auto& assignment = *element.getEventAssignment(j);
      if (const std::optional<Formula> value = math_of(&assignment)) {
        event.assignments.push_back({variable_of(assignment.getVariable(), assignment), *value});
        model_.symbols[event.assignments.back().symbol].is_set_by_event = true;
      }
    }
    model_.events.push_back(std::move(event));
  }

  std::string source_;
  std::unique_ptr<const libsbml::SBMLDocument> document_;
  const libsbml::Model& file_;
  Model model_;
  MathReader math_;
};

}  // namespace costate::detail::sbml
