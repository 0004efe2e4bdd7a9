// The steady state of one condition, and the start of the experiments that follow it. They all call the initial state
// of one problem, so they share its result at each p.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "costate/detail/petab/study.hpp"
#include "costate/detail/sbml/simulation.hpp"

namespace costate::detail::petab {

class Preequilibration {
 public:
  // `place` starts each message.
  Preequilibration(const sbml::Model& model, const sbml::Overrides& condition, const std::string& place)
      : formulas_(model.formulas) {
    if (!model.events.empty() || !model.algebraic_rules.empty()) {
      unsupported(place, "pre-equilibration is not supported in a model with ",
                  model.events.empty() ? "nonlinear algebraic rules" : "events",
                  ". Simulate a long run-in as part of the condition instead");
    }
    sbml::Equations equations(model, formulas_, condition);
    const std::vector<Formula> rates = equations.right_hand_side();
    if (!formulas_.reads(rates, Kind::time).empty()) {
      unsupported(place,
                  "pre-equilibration is not supported under a condition in which the rates depend on time. Let "
                  "the condition set the inputs that vary to zero");
    }
    for (std::size_t k = 0; k < model.symbols.size(); ++k) {
      const sbml::Symbol& symbol = model.symbols[k];
      if (symbol.role != sbml::Symbol::Role::species || symbol.changes()) continue;
      if (symbol.compartment && model.symbols[*symbol.compartment].changes()) {
        unsupported(place, "pre-equilibration is not supported with the fixed species ", symbol.name,
                    " in a compartment whose size changes. Give the species a rule");
      }
      fixed_species_[k] = equations.at_start(formulas_.leaf(Kind::symbol, k));
    }
    if (!rates.empty()) find_rest(equations, rates);
  }

  // An experiment adds to copies of these two. Its first parameters are then those of the steady state.
  [[nodiscard]] const sbml::Formulas& formulas() const { return formulas_; }
  [[nodiscard]] const sbml::ParameterPlaces& places() const { return places_; }

  // A species that nothing changes keeps its value too, unless the next condition sets it.
  [[nodiscard]] sbml::Overrides carried_into(sbml::Overrides condition) const {
    condition.insert(fixed_species_.begin(), fixed_species_.end());
    return condition;
  }

  // Returns x(0) under the next condition, as formulas in which x is the steady state.
  static std::vector<Formula> restart(sbml::Equations& next, const sbml::Overrides& condition) {
    sbml::Formulas& formulas = next.formulas();
    std::vector<Formula> values;
    for (const std::size_t k : next.states()) {
      values.push_back(condition.contains(k) ? next.at_start(formulas.leaf(Kind::symbol, k))
                                             : formulas.leaf(Kind::state, values.size()));
    }
    std::vector<Formula> states = values;
    for (std::size_t i = 0; i < states.size(); ++i) {
      if (!condition.contains(next.states()[i])) continue;
      const Formula factor =
          formulas.substitute(next.running(next.state_factor(next.states()[i])), Kind::state, values);
      states[i] = formulas.product(values[i], factor);
    }
    return states;
  }

  void give_initial_state(Problem<>& problem, const sbml::Listing& restart) const {
    problem.initial_state([restart, rest = rest_, count = places_.places().size()](const Vector<>& p, Vector<>& x0) {
      Arguments arguments;
      arguments[Slot::parameters] = Reals(p.data(), p.data() + count);
      const Reals x = rest ? rest.run(arguments) : Reals();
      x0.setZero();
      restart.write({.x = {x.data(), x.size()}, .p = sbml::entries(p)}, sbml::entries(x0));
    });
  }

 private:
  void find_rest(sbml::Equations& equations, const std::vector<Formula>& rates) {
    const sbml::Listing flow(formulas_, rates, places_);
    const sbml::Listing start(formulas_, equations.initial_state(), places_);
    Problem<> problem(std::ssize(rates), std::ssize(places_.places()));
    std::vector<std::string> names(rates.size());
    for (std::size_t k = 0; k < rates.size(); ++k) names[k] = equations.state_name(k);
    problem.state_names(names);
    problem.initial_steady_state(
        [flow](const Vector<>& x, const Vector<>& p, Vector<>& dxdt) {
          flow.write({sbml::entries(x), sbml::entries(p)}, sbml::entries(dxdt));
        },
        [start](const Vector<>& p, Vector<>& x0) { start.write({.p = sbml::entries(p)}, sbml::entries(x0)); });
    rest_ = Access::inside(problem).initial.callable;
  }

  sbml::Formulas formulas_;
  sbml::ParameterPlaces places_;
  sbml::Overrides fixed_species_;
  Callable rest_;
};

}  // namespace costate::detail::petab
