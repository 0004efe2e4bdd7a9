// Reads an estimation problem in PEtab 1, and fits it. This header needs libSBML and yaml-cpp, which the target
// costate::petab links. See docs/petab.md.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/petab/experiments.hpp"
#include "costate/detail/petab/study_reader.hpp"
#include "costate/minimize.hpp"
#include "costate/sbml.hpp"

namespace costate {

// The measurements of one observable in one experiment that share their observable and noise parameters.
struct PetabSeries {
  std::string observable;
  std::vector<std::size_t> rows;  // counted from 0 through all measurement tables
  Eigen::VectorXd times;
  Eigen::VectorXd data;
  SbmlFormula prediction;  // in the x and p of the experiment
  // For bands. A noise parameter that is a number counts with its mean over the rows.
  std::function<Noise(const Vector<>& x, const Vector<>& p, Real t)> noise;
};

// One simulation, with the likelihood of its measurements.
struct PetabExperiment {
  std::string condition;
  std::string preequilibration;  // empty if there is none
  Problem<> problem;
  std::vector<int> places;  // of its parameters among those of the study
  std::vector<PetabSeries> series{};
};

// An entry for each row of the measurement tables.
struct PetabSimulation {
  Eigen::VectorXd predictions;  // on the scale of the measurements
  Eigen::VectorXd sigmas;       // on the scale of the observable's transformation
};

// The parameters are those that are estimated, in the order of their table and on their linear scale.
class PetabProblem {
 public:
  Objective<> likelihood;  // the negative log-likelihood
  Objective<> objective;   // the same with the priors
  Eigen::VectorXd nominal;
  Eigen::VectorXd lower;
  Eigen::VectorXd upper;
  std::vector<std::string> names;
  std::vector<int> log_scale;  // the places of those whose scale is log or log10
  std::vector<PetabExperiment> experiments;

  // Fills in what the files say, wherever `given` says nothing: the bounds, names, scales and priors of the starts.
  [[nodiscard]] MinimizeOptions options(MinimizeOptions given = {}) const {
    if (given.lower.empty()) given.lower = lower;
    if (given.upper.empty()) given.upper = upper;
    if (given.names.empty()) given.names = names;
    const auto& chosen = detail::Access::inside(given.log_scale);
    if (!chosen.all && chosen.places.empty() && chosen.names.empty()) given.log_scale = log_scale;
    if (!given.start_quantile) {
      given.start_quantile = [priors = start_priors_](int place, double fraction) {
        const std::optional<detail::petab::Prior>& prior = priors.at(static_cast<std::size_t>(place));
        return prior ? prior->quantile(fraction) : detail::not_a_number;
      };
    }
    given.likelihood = true;
    return given;
  }

  [[nodiscard]] PetabSimulation simulate(const Values& p, const Options& solver = {}) const {
    const detail::MaskedTraps traps;
    detail::require_size(p, start_priors_.size(), "p");
    PetabSimulation result{Eigen::VectorXd(measurements_), Eigen::VectorXd(measurements_)};
    for (const auto& experiment : *simulations_) {
      experiment.simulate(p, solver, result.predictions.data(), result.sigmas.data());
    }
    return result;
  }

 private:
  friend detail::Access;

  explicit PetabProblem(const detail::petab::Study& study)
      : likelihood(std::ssize(study.estimated)),
        objective(likelihood),
        nominal(study.estimated.size()),
        lower(nominal.size()),
        upper(nominal.size()),
        simulations_(std::make_shared<const std::vector<detail::petab::Experiment>>(experiments_of(study))),
        measurements_(study.measurements) {
    for (std::size_t k = 0; k < study.protocols.size(); ++k) add_experiment(study.protocols[k], (*simulations_)[k]);
    std::vector<detail::petab::Prior> priors;
    std::vector<int> with_prior;
    for (const detail::petab::Estimated& parameter : study.estimated) {
      const auto place = static_cast<int>(names.size());
      names.push_back(parameter.name);
      nominal[place] = parameter.nominal;
      lower[place] = parameter.lower;
      upper[place] = parameter.upper;
      if (parameter.scale != detail::petab::Scale::linear) log_scale.push_back(place);
      start_priors_.push_back(parameter.start_prior);
      if (!parameter.prior) continue;
      priors.push_back(*parameter.prior);
      with_prior.push_back(place);
    }
    objective = likelihood;
    add_priors(objective, priors, with_prior);
  }

  void add_experiment(const detail::petab::Protocol& protocol, const detail::petab::Experiment& simulation) {
    PetabExperiment& experiment = experiments.emplace_back(
        PetabExperiment{protocol.condition, protocol.preequilibration, simulation.problem, simulation.places});
    give_likelihood(experiment.problem, simulation.channels);
    likelihood.add(experiment.problem, experiment.places);
    for (const detail::petab::Channel& channel : *simulation.channels) {
      experiment.series.push_back(
          {channel.observable.name, channel.rows, detail::to_eigen(channel.times.data(), channel.times.size()),
           detail::to_eigen(channel.data.data(), channel.data.size()),
           detail::Access::make<SbmlFormula>(channel.prediction, simulation.states(), std::ssize(simulation.places)),
           detail::petab::typical_noise({simulation.channels, &channel})});
    }
  }

  std::shared_ptr<const std::vector<detail::petab::Experiment>> simulations_;
  std::size_t measurements_;
  std::vector<std::optional<detail::petab::Prior>> start_priors_;
};

// Throws Unsupported for a feature that the library lacks, and std::invalid_argument for a malformed file.
inline PetabProblem read_petab(const std::filesystem::path& file) {
  const detail::MaskedTraps traps;
  return detail::Access::make<PetabProblem>(detail::petab::StudyReader(file).read());
}

// Minimises study.objective under study.options(options). The first start is study.nominal.
inline Minimum<> minimize(const PetabProblem& study, const MinimizeOptions& options = {}) {
  return minimize(study.objective, study.nominal, study.options(options));
}

}  // namespace costate
