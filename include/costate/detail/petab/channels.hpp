// Sorts the measurements of one experiment by their formulas, and gives them to its problem as a likelihood.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "costate/detail/petab/event_times.hpp"
#include "costate/detail/petab/study.hpp"
#include "costate/detail/sbml/listing.hpp"
#include "costate/detail/sbml/totals.hpp"
#include "costate/problem.hpp"

namespace costate::detail::petab {

// The measurements that share one prediction and one formula for the noise. Numbers among the noise parameters often
// differ from row to row, so they are the arguments of that formula.
struct Channel {
  Observable observable;
  sbml::Listing prediction;
  sbml::Listing sigma;
  std::size_t arguments;
  std::vector<std::size_t> rows{};
  std::vector<double> times{};
  std::vector<double> solver_times{};
  std::vector<double> data{};
  std::vector<double> numbers{};  // the arguments, row by row

  [[nodiscard]] Noise noise(const sbml::Point& at) const {
    const Real centre = prediction(at)[0];
    const Noise plain =
        observable.is_laplace ? Noise::laplace(centre, sigma(at)[0]) : Noise::normal(centre, sigma(at)[0]);
    return observable.scale == Scale::linear ? plain
           : observable.scale == Scale::log  ? plain.on_log_scale()
                                             : plain.on_log10_scale();
  }
};

// Returns the noise as a callable (x, p, t), with the mean of each argument.
inline auto typical_noise(const std::shared_ptr<const Channel>& channel) {
  const Eigen::VectorXd means =
      Eigen::MatrixXd::Map(channel->numbers.data(), static_cast<Eigen::Index>(channel->arguments),
                           std::ssize(channel->rows))
          .rowwise()
          .mean();
  return [channel, means](const Vector<>& x, const Vector<>& p, Real t) {
    const std::vector<Real> arguments(means.begin(), means.end());
    return channel->noise({sbml::entries(x), sbml::entries(p), t, arguments});
  };
}

inline Channel channel_for(const Observable& observable, const std::vector<Formula>& own,
                           const std::vector<Formula>& noise, std::size_t arguments, sbml::Equations& equations,
                           const std::vector<Formula>& states, sbml::ParameterPlaces& places) {
  sbml::Formulas& formulas = equations.formulas();
  std::vector<Formula> values(2 * std::max(own.size(), noise.size()));
  for (std::size_t k = 0; k < own.size(); ++k) values[2 * k] = own[k];
  for (std::size_t k = 0; k < noise.size(); ++k) values[2 * k + 1] = noise[k];
  const auto listed = [&](Formula formula) {
    const Formula in_states = equations.running(formulas.substitute(formula, Kind::argument, values));
    return sbml::Listing(formulas, {formulas.substitute(in_states, Kind::state, states)}, places);
  };
  return {observable, listed(observable.prediction), listed(observable.sigma), arguments};
}

inline std::vector<Channel> channels_of(const Study& study, const Protocol& protocol, sbml::Equations& equations,
                                        sbml::ParameterPlaces& places) {
  sbml::Formulas& formulas = equations.formulas();
  const EventTimes events(equations);
  const std::vector<Formula> states =
      protocol.preequilibration.empty() ? sbml::states_with_totals(equations) : sbml::plain_states(equations);
  std::vector<Channel> channels;
  std::map<std::tuple<std::size_t, std::vector<Formula>, std::vector<Formula>>, std::size_t> channel_of;
  for (const Measurement& measurement : protocol.measurements) {
    std::vector<Formula> noise = measurement.noise_parameters;
    std::vector<double> numbers;
    for (Formula& value : noise) {
      if (!formulas.is_number(value)) continue;
      numbers.push_back(formulas[value].number);
      value = formulas.leaf(Kind::argument, numbers.size() - 1);
    }
    const auto [known, is_new] =
        channel_of.try_emplace({measurement.observable, measurement.observable_parameters, noise}, channels.size());
    if (is_new) {
      channels.push_back(channel_for(study.observables[measurement.observable], measurement.observable_parameters,
                                     noise, numbers.size(), equations, states, places));
    }
    Channel& channel = channels[known->second];
    channel.rows.push_back(measurement.row);
    channel.times.push_back(measurement.time);
    channel.solver_times.push_back(events.observed_at(measurement.time));
    channel.data.push_back(measurement.value);
    channel.numbers.insert(channel.numbers.end(), numbers.begin(), numbers.end());
  }
  return channels;
}

// Channels with the same times become the columns of one cost, which is evaluated in one call.
inline void give_likelihood(Problem<>& problem, const std::shared_ptr<const std::vector<Channel>>& channels) {
  std::map<std::vector<double>, std::vector<const Channel*>> groups;
  for (const Channel& channel : *channels) groups[channel.solver_times].push_back(&channel);
  for (const auto& [times, group] : groups) {
    const Eigen::Index rows = std::ssize(times);
    Eigen::MatrixXd data(rows, group.size());
    Eigen::MatrixXd numbers(rows, 0);
    for (std::size_t k = 0; k < group.size(); ++k) {
      const auto count = static_cast<Eigen::Index>(group[k]->arguments);
      data.col(static_cast<Eigen::Index>(k)) = Eigen::VectorXd::Map(group[k]->data.data(), rows);
      numbers.conservativeResize(rows, numbers.cols() + count);
      numbers.rightCols(count) =
          Eigen::VectorXd::Map(group[k]->numbers.data(), rows * count).reshaped<Eigen::RowMajor>(rows, count);
    }
    const auto noises = [owner = channels, columns = group](const Vector<>& x, const Vector<>& p, Real t,
                                                            const Vector<>& c) {
      std::vector<Noise> each;
      std::span<const Real> arguments = sbml::entries(c);
      for (const Channel* const channel : columns) {
        each.push_back(channel->noise({sbml::entries(x), sbml::entries(p), t, arguments}));
        arguments = arguments.subspan(channel->arguments);
      }
      return each;
    };
    problem.likelihood(times, data, numbers, noises);
  }
}

}  // namespace costate::detail::petab
