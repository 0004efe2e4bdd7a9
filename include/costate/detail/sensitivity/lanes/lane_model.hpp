// The callables of a problem as kernels for SIMD lanes, and the parameters, constants and data of each lane.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/model/timetable.hpp"
#include "costate/detail/model/variation.hpp"
#include "costate/detail/sensitivity/lanes/bundle.hpp"
#include "costate/detail/sensitivity/lanes/lane_function.hpp"

namespace costate::detail {

// With more states and parameters than this, the vectors of a group of lanes outgrow the cache.
inline constexpr std::size_t most_inputs_in_lanes = 1024;

// Whether a problem suits lanes, as far as can be told without a trace.
template <Precision Scalar>
bool may_use_lanes(const Definition& problem, const Settings<Scalar>& settings) {
  return settings.methods.explicit_method && settings.options.checkpoints == 0 && problem.events.empty() &&
         !problem.start.callable && !problem.end.callable &&
         problem.states + problem.parameters <= most_inputs_in_lanes;
}

// Each row of its data holds the measurements, and then 1 / sigma, or 0 for those that do not count.
inline Callable as_scalar_cost(const ObservationCost& cost) {
  if (!cost.least_squares) {
    return cost.callable;
  }
  return {cost.callable.name, [predict = cost.callable.run](const Arguments& arguments) {
            const Reals y = predict(arguments);
            const Reals& row = arguments[Slot::data];
            Real sum;
            for (std::size_t j = 0; j < y.size(); ++j) {
              const Real residual = (y[j] - row[j]) * row[y.size() + j];
              sum += residual * residual;
            }
            return Reals{sum / 2};
          }};
}

template <Precision Scalar>
class LaneModel {
 public:
  // `problem` must outlive this object.
  LaneModel(const Definition& problem, const Settings<Scalar>& settings, std::size_t lanes)
      : problem_(problem), lanes_(lanes), p_(problem.parameters * lanes_) {
    constexpr SlotSet shared =
        set_of(Slot::time, Slot::stage_times, Slot::step_length, Slot::second_seed, Slot::least_parameter);
    const auto add = [&](List<Callable> outputs, std::size_t data, Form form) {
      const Signature signature{std::move(outputs), problem.states,   data, form, settings.adaptive,
                                problem.parameters, problem.constants};
      point_.resize(std::max(point_.size(), data));
      return &functions_.emplace_back(signature, settings.options.backend, Lanes{lanes, shared});
    };
    add({problem.dynamics, sum_of(problem.running_costs, "running_cost")}, 0, Form::explicit_dynamics);
    if (problem.initial.callable && !problem.initial.is_condition()) {
      initial_ = add({problem.initial.callable}, 0, Form::point);
    }
    for (const ObservationCost& cost : problem.observation_costs) {
      const auto columns = static_cast<std::size_t>(cost.data.cols()) * (cost.least_squares ? 2 : 1);
      costs_.push_back({add({as_scalar_cost(cost)}, columns, Form::point), columns});
    }
    if (!problem.terminal_costs.empty()) {
      costs_.push_back({add({sum_of(problem.terminal_costs, "terminal_cost")}, 0, Form::point), 0});
    }
    for_each_constant(problem.constants, [&](std::size_t i, double) { constants_.resize((i + 1) * lanes_); });
    point_.resize(std::max({point_.size(), problem.states, constants_.size(), p_.size()}), 1);
  }
  LaneModel(const LaneModel&) = delete;
  LaneModel& operator=(const LaneModel&) = delete;
  ~LaneModel() = default;

  // Whether the callables, as they are now, suit lanes. Those that do have the same trace at every point.
  bool refresh() {
    const Scalar* const ones = point_.data();
    const Inputs<Scalar> anywhere{.parameters = ones, .constants = ones, .time = 1, .state = ones, .data = ones};
    return std::all_of(functions_.begin(), functions_.end(),
                       [&](LaneFunction<Scalar>& function) { return function.refresh(anywhere); });
  }

  // Takes the times of observation from this member, and returns whether they lie in the span.
  bool plan(const Variation& member, Course& course) {
    const List<ObservationCost>& costs = own_or(member.observation_costs, problem_.observation_costs);
    if (planned_ != nullptr && has_planned_times(costs)) {
      return true;
    }
    Timetable timetable;
    for (std::size_t k = 0; k < costs_.size(); ++k) {
      timetable.add(k < costs.size() ? costs[k].times : course.span.end, k);
      costs_[k].data.resize(k < costs.size() ? costs[k].times.size() * costs_[k].columns * lanes_ : 0);
    }
    planned_ = succeeds([&] { timetable.fit_to<Scalar>(course.span); }) ? &costs : nullptr;
    samples_.assign(timetable.samples().data(), timetable.samples().data() + timetable.samples().size());
    course.observations.clear();
    for (const Sample& sample : samples_) {
      course.observations.push_back(sample.time);
    }
    loaded_.assign(lanes_, nullptr);
    return planned_ != nullptr;
  }

  // After plan().
  [[nodiscard]] bool admits(const Variation& member) const {
    return (!problem_.initial.is_condition() || !member.initial_state.empty()) &&
           has_planned_times(own_or(member.observation_costs, problem_.observation_costs));
  }

  void load(std::size_t lane, const double* p, const Variation& member) {
    for (std::size_t k = 0; k < problem_.parameters; ++k) {
      p_[k * lanes_ + lane] = static_cast<Scalar>(p[k]);
    }
    for_each_constant(own_or(member.constants, problem_.constants),
                      [&](std::size_t i, double value) { constants_[i * lanes_ + lane] = static_cast<Scalar>(value); });
    const List<ObservationCost>& costs = own_or(member.observation_costs, problem_.observation_costs);
    for (std::size_t k = 0; k < costs.size() && loaded_[lane] != &costs; ++k) {
      load_data(costs[k], costs_[k].data, lane);
    }
    loaded_[lane] = &costs;
  }

  [[nodiscard]] std::size_t traces() const {
    std::size_t count = 0;
    for (const LaneFunction<Scalar>& function : functions_) {
      count += function.compilations();
    }
    return count;
  }

  [[nodiscard]] Inputs<Scalar> at(double t, const Scalar* x) const {
    return {.parameters = p_.data(), .constants = constants_.data(), .time = t, .state = x};
  }

  LaneFunction<Scalar>& dynamics() { return functions_.front(); }
  LaneFunction<Scalar>* initial() { return problem_.initial.callable ? initial_ : nullptr; }

  LaneFunction<Scalar>& cost(std::size_t observation) { return *costs_[samples_[observation].source].function; }

  // For that cost, with the data of the observation.
  [[nodiscard]] Inputs<Scalar> at_observation(std::size_t observation, const Scalar* x) const {
    const Sample& sample = samples_[observation];
    const Cost& cost = costs_[sample.source];
    return at(sample.time, x)
        .with_data(cost.data.data() + static_cast<std::size_t>(sample.row) * cost.columns * lanes_);
  }

 private:
  struct Cost {
    LaneFunction<Scalar>* function;
    std::size_t columns;
    Buffer<Scalar> data{};
  };

  [[nodiscard]] bool has_planned_times(const List<ObservationCost>& costs) const {
    const auto same = [](const ObservationCost& a, const ObservationCost& b) {
      return std::equal(a.times.begin(), a.times.end(), b.times.begin(), b.times.end());
    };
    return &costs == planned_ || std::equal(costs.begin(), costs.end(), planned_->begin(), same);
  }

  void load_data(const ObservationCost& cost, Buffer<Scalar>& data, std::size_t entry) const {
    const std::size_t width = static_cast<std::size_t>(cost.data.cols()) * lanes_;
    for (Eigen::Index i = 0; i < cost.data.rows(); ++i, entry += cost.least_squares ? width : 0) {
      for (Eigen::Index j = 0; j < cost.data.cols(); ++j, entry += lanes_) {
        const bool counts = !cost.least_squares || cost.counts(i, j);
        data[entry] = static_cast<Scalar>(counts ? cost.data(i, j) : 0);
        if (cost.least_squares) {
          data[entry + width] = static_cast<Scalar>(counts ? 1 / cost.sigma_of(i, j) : 0);
        }
      }
    }
  }

  const Definition& problem_;
  std::size_t lanes_;
  std::list<LaneFunction<Scalar>> functions_;
  LaneFunction<Scalar>* initial_ = nullptr;
  List<Cost> costs_;  // those of the observations, and then the terminal one
  List<Sample> samples_;
  const List<ObservationCost>* planned_ = nullptr;
  List<const List<ObservationCost>*> loaded_;  // in each lane
  Buffer<Scalar> p_;
  Buffer<Scalar> constants_;
  Buffer<Scalar> point_;
};

}  // namespace costate::detail
