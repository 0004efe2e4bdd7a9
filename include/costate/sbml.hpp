// Reads an SBML model as a Problem. This header needs libSBML, which the target costate::petab links.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sbml/infix.hpp"
#include "costate/detail/sbml/sbml_reader.hpp"
#include "costate/detail/sbml/simulation.hpp"
#include "costate/problem.hpp"

namespace costate {

// A formula on the identifiers of a model. It is a callable (x, p, t), so it can be a cost or be called inside one.
class SbmlFormula {
 public:
  Real operator()(const Vector<>& x, const Vector<>& p, const Real& t) const {
    if (x.size() != states_ || p.size() != parameters_) {
      detail::misuse("a formula was given ", x.size(), " states and ", p.size(), " parameters, expected ", states_,
                     " and ", parameters_);
    }
    return (*listing_)({detail::sbml::entries(x), detail::sbml::entries(p), t})[0];
  }

  // The same on plain numbers, such as a state of a solution.
  [[nodiscard]] double value(const Values& x, const Values& p, double t) const {
    const detail::MaskedTraps traps;
    const auto reals = [](const Values& values) -> Vector<> {
      return detail::to_eigen(values.begin(), values.size()).cast<Real>();
    };
    return detail::Recorder::value((*this)(reals(x), reals(p), t));
  }

 private:
  friend detail::Access;

  SbmlFormula(detail::sbml::Listing listing, Eigen::Index states, Eigen::Index parameters)
      : listing_(std::make_shared<const detail::sbml::Listing>(std::move(listing))),
        states_(states),
        parameters_(parameters) {}

  std::shared_ptr<const detail::sbml::Listing> listing_;
  Eigen::Index states_;
  Eigen::Index parameters_;
};

// A problem with the dynamics, the initial state and the events of a model. It has no span and no cost yet. Its
// parameters are those of the file that have a value of their own and keep it.
class SbmlModel : public Problem<> {
 public:
  std::vector<std::string> states;  // the names of the entries of x
  std::vector<std::string> names;   // and of p
  Eigen::VectorXd nominal;          // p as the file gives it

  // Reads an infix formula, such as "A / (A + B)". An identifier means what it does in the file.
  [[nodiscard]] SbmlFormula formula(const std::string& text) const {
    namespace sbml = detail::sbml;
    const detail::MaskedTraps traps;
    sbml::Formulas formulas = model_->formulas;
    const auto lookup = [&](const std::string& name) {
      const std::optional<std::size_t> symbol = model_->find(name);
      return symbol ? std::optional(formulas.leaf(sbml::Kind::symbol, *symbol)) : std::nullopt;
    };
    const sbml::Formula written = sbml::InfixReader(formulas, text, lookup, "").read();
    const sbml::Formula running = sbml::Equations(*model_, formulas, parameters_).running(written);
    sbml::ParameterPlaces places(names.size());
    return detail::Access::make<SbmlFormula>(sbml::Listing(formulas, {running}, places), std::ssize(states),
                                             std::ssize(names));
  }

 private:
  friend SbmlModel read_sbml(const std::filesystem::path& file);

  SbmlModel(Eigen::Index state_count, Eigen::Index parameter_count) : Problem<>(state_count, parameter_count) {}

  std::shared_ptr<const detail::sbml::Model> model_;
  detail::sbml::Overrides parameters_;
};

// Throws Unsupported for a feature that the library lacks, and std::invalid_argument for a malformed file.
inline SbmlModel read_sbml(const std::filesystem::path& file) {
  namespace sbml = detail::sbml;
  const detail::MaskedTraps traps;
  const auto model = std::make_shared<sbml::Model>(sbml::SbmlReader(file).read());
  sbml::Overrides parameters;
  std::vector<std::string> names;
  std::vector<double> nominal;
  for (std::size_t k = 0; k < model->symbols.size(); ++k) {
    const sbml::Symbol& symbol = model->symbols[k];
    const bool is_free =
        symbol.role == sbml::Symbol::Role::parameter && !symbol.changes() && !symbol.initial_assignment;
    if (!is_free || !symbol.value || !std::isfinite(model->formulas[*symbol.value].number)) continue;
    parameters[k] = model->formulas.leaf(sbml::Kind::parameter, names.size());
    names.push_back(symbol.name);
    nominal.push_back(model->formulas[*symbol.value].number);
  }

  sbml::Formulas formulas = model->formulas;
  sbml::Equations equations(*model, formulas, parameters);
  sbml::ParameterPlaces places(names.size());
  const sbml::Simulation simulation(equations, places);
  const sbml::Listing start(formulas, equations.initial_state(), places);
  SbmlModel result(std::ssize(simulation.state_names()), std::ssize(names));
  result.parameter_names(names);
  simulation.give_dynamics(result);
  simulation.give_initial_state(result, start);
  result.states = simulation.state_names();
  result.names = std::move(names);
  result.nominal = detail::to_eigen(nominal.data(), nominal.size());
  result.model_ = model;
  result.parameters_ = std::move(parameters);
  return result;
}

}  // namespace costate
