// Makes a Problem of each pair of conditions in a Study. The numbers of a condition are folded into its formulas, so
// the problem has only the terms that are switched on, and only the parameters that it reads.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/petab/channels.hpp"
#include "costate/detail/petab/preequilibration.hpp"
#include "costate/solver.hpp"

namespace costate::detail::petab {

struct Experiment {
  Problem<> problem;  // without costs
  std::vector<int> places;
  std::shared_ptr<const std::vector<Channel>> channels;

  [[nodiscard]] Eigen::Index states() const { return static_cast<Eigen::Index>(Access::inside(problem).states); }

  // Writes the prediction and the sigma for each of its measurements. `all` has the parameters of the study.
  void simulate(const Values& all, const Options& options, double* predictions, double* sigmas) const {
    std::vector<double> p;
    p.reserve(places.size());
    for (const int place : places) p.push_back(all[static_cast<std::size_t>(place)]);
    std::vector<double> times;
    for (const Channel& channel : *channels) {
      times.insert(times.end(), channel.solver_times.begin(), channel.solver_times.end());
    }
    std::ranges::sort(times);
    times.erase(std::unique(times.begin(), times.end()), times.end());
    // Unlike a trajectory, observations also give the state at infinity.
    Problem<> observed = problem;
    observed.least_squares(times, Eigen::MatrixXd::Zero(std::ssize(times), states()));
    const Eigen::MatrixXd solved = solve(observed, p, options).predictions;
    const std::vector<Real> parameters(p.begin(), p.end());
    for (const Channel& channel : *channels) {
      const std::vector<Real> numbers(channel.numbers.begin(), channel.numbers.end());
      for (std::size_t k = 0; k < channel.rows.size(); ++k) {
        const Vector<> x =
            solved.row(std::ranges::lower_bound(times, channel.solver_times[k]) - times.begin()).cast<Real>();
        const sbml::Point at{sbml::entries(x), parameters, channel.times[k],
                             std::span(numbers).subspan(k * channel.arguments)};
        predictions[channel.rows[k]] = Recorder::value(channel.prediction(at)[0]);
        sigmas[channel.rows[k]] = Recorder::value(channel.sigma(at)[0]);
      }
    }
  }
};

inline void give_span(Problem<>& problem, const std::vector<Channel>& channels) {
  double end = 0;
  for (const Channel& channel : channels) {
    for (const double time : channel.solver_times) {
      if (std::isinf(time)) {
        problem.observe_at_rest();
      } else {
        end = std::max(end, time);
      }
    }
  }
  problem.span(0, end);
}

// `before` is null without pre-equilibration.
inline Experiment experiment_of(const Study& study, const Protocol& protocol, const Preequilibration* before) {
  const sbml::Overrides& condition = study.conditions.at(protocol.condition);
  sbml::Formulas formulas = before != nullptr ? before->formulas() : study.model.formulas;
  sbml::ParameterPlaces places = before != nullptr ? before->places() : sbml::ParameterPlaces();
  sbml::Equations equations(study.model, formulas, before != nullptr ? before->carried_into(condition) : condition);
  const sbml::Simulation simulation(equations, places);
  const sbml::Listing start(
      formulas, before != nullptr ? Preequilibration::restart(equations, condition) : equations.initial_state(),
      places);
  const auto channels = std::make_shared<const std::vector<Channel>>(channels_of(study, protocol, equations, places));
  // To an Objective, an empty list of places means all parameters.
  if (places.places().empty()) places.number_of(0);

  Problem<> problem(std::ssize(simulation.state_names()), std::ssize(places.places()));
  std::vector<std::string> names;
  for (const int place : places.places()) names.push_back(study.estimated[static_cast<std::size_t>(place)].name);
  problem.parameter_names(std::move(names));
  simulation.give_dynamics(problem);
  if (before != nullptr) {
    before->give_initial_state(problem, start);
  } else {
    simulation.give_initial_state(problem, start);
  }
  give_span(problem, *channels);
  return {std::move(problem), places.places(), channels};
}

inline std::vector<Experiment> experiments_of(const Study& study) {
  std::map<std::string, Preequilibration> steady_states;
  std::vector<Experiment> experiments;
  for (const Protocol& protocol : study.protocols) {
    const std::string& name = protocol.preequilibration;
    const Preequilibration* const before =
        name.empty()
            ? nullptr
            : &steady_states.try_emplace(name, study.model, study.conditions.at(name), protocol.place).first->second;
    experiments.push_back(experiment_of(study, protocol, before));
  }
  return experiments;
}

}  // namespace costate::detail::petab
