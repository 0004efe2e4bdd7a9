// Gives the equations of a model to a Problem: its dynamics, its initial state and its events.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "costate/detail/sbml/events.hpp"
#include "costate/problem.hpp"

namespace costate::detail::sbml {

// A problem must know the number of its parameters, so it is made after all its formulas have been listed.
class Simulation {
 public:
  Simulation(Equations& equations, ParameterPlaces& places) {
    const std::vector<Formula> rates = equations.right_hand_side();
    rates_ = std::make_shared<const Listing>(equations.formulas(), rates, places);
    events_ = std::make_shared<const Events>(equations, rates, places);
    for (std::size_t k = 0; k < rates.size(); ++k) {
      names_.push_back(equations.state_name(k));
      is_algebraic_.push_back(equations.model().symbols[equations.states()[k]].is_algebraic);
    }
    for (const std::string& name : events_->state_names()) names_.push_back(name);
    // A problem has at least one state.
    if (names_.empty()) names_.emplace_back("(unused)");
    is_algebraic_.resize(names_.size());
  }

  [[nodiscard]] const std::vector<std::string>& state_names() const { return names_; }

  void give_dynamics(Problem<>& problem) const {
    problem.state_names(names_);
    const auto dynamics = [rates = rates_](const Vector<>& x, const Vector<>& p, Real t, Vector<>& dxdt) {
      dxdt.setZero();
      rates->write({entries(x), entries(p), t}, entries(dxdt));
    };
    if (std::find(is_algebraic_.begin(), is_algebraic_.end(), true) == is_algebraic_.end()) {
      problem.dynamics(dynamics);
    } else {
      problem.implicit_dynamics([dynamics, is_algebraic = is_algebraic_](const Vector<>& x, const Vector<>& xdot,
                                                                         const Vector<>& p, Real t, Vector<>& h) {
        dynamics(x, p, t, h);
        for (Eigen::Index k = 0; k < h.size(); ++k) {
          if (!is_algebraic[static_cast<std::size_t>(k)]) h[k] = xdot[k] - h[k];
        }
      });
    }
    Events::add_to(problem, events_);
  }

  // `start` gives the states of the model, before any event.
  void give_initial_state(Problem<>& problem, const Listing& start) const {
    problem.initial_state([start, events = events_](const Vector<>& p, Vector<>& x0) {
      x0.setZero();
      start.write({.p = entries(p)}, entries(x0));
      events->start(entries(x0), entries(p));
    });
  }

 private:
  std::shared_ptr<const Listing> rates_;
  std::shared_ptr<const Events> events_;
  std::vector<std::string> names_;
  std::vector<bool> is_algebraic_;
};

}  // namespace costate::detail::sbml
