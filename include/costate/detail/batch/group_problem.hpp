// The problem that a group of members solves together. It is the problem of one member, in which all that may differ
// among them has become a constant or a column of data:
//
//   x(t0)    where(has_own_state, own_state, x0(p))
//   a cost   where(is_due, cost, 0),  at each time at which any member is observed
//   a jump   where(is_due, jump(x), x),  likewise
//
// Least squares become plain costs, since a kernel then computes their residuals too.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/variation.hpp"

namespace costate::detail {

class GroupProblem {
 public:
  // `problem` must outlive this object.
  GroupProblem(const Definition& problem, const Lanes& lanes)
      : problem_(problem), lanes_(lanes), start_(Buffer<double>(problem.states + 1)) {}

  [[nodiscard]] Definition definition() const {
    Definition group{.states = problem_.states,
                     .parameters = problem_.parameters,
                     .dynamics = problem_.dynamics,
                     .initial = {{}, initial_state()},
                     .start = problem_.start,
                     .end = problem_.end,
                     .constants = problem_.constants,
                     .optional_parts = problem_.optional_parts};
    group.constants.push_back(start_);
    group.constants.push_back(weight_);
    for (const Callable& cost : problem_.running_costs) {
      group.running_costs.push_back(weighted(cost));
    }
    for (const Callable& cost : problem_.terminal_costs) {
      group.terminal_costs.push_back(weighted(cost));
    }
    for (const ObservationCost& cost : problem_.observation_costs) {
      const Eigen::Index columns = cost.least_squares ? 2 * cost.data.cols() : cost.data.cols() + 1;
      group.observation_costs.push_back(
          {.callable = weighted(cost.least_squares ? squares(cost.callable) : if_due(cost.callable, false)),
           .data = empty_table(columns)});
    }
    for (const EventRule& event : problem_.events) {
      group.events.push_back({.data = empty_table(event.data.cols() + 1), .jump = if_due(event.jump, true)});
    }
    return group;
  }

  // Writes the constants of one lane. A lane that only repeats a member `is_spare`.
  template <Precision Scalar>
  void write_constants(const Variation& member, bool is_spare, std::size_t lane, Buffer<Scalar>& constants) const {
    std::size_t entry = lane;
    const auto put = [&](double value) {
      constants[std::exchange(entry, entry + lanes_.count)] = static_cast<Scalar>(value);
    };
    for_each_constant(own_or(member.constants, problem_.constants), [&](std::size_t, double value) { put(value); });
    const Values& state = member.initial_state.empty() ? problem_.initial.values : member.initial_state;
    for (std::size_t i = 0; i < problem_.states; ++i) {
      put(state.empty() ? 0 : state[i]);
    }
    put(state.empty() ? 0 : 1);
    put(is_spare ? 0 : 1);
  }

  // Writes one row of a member's data into its lane of a row of the group, which starts as zero.
  void write_row(const ObservationCost& cost, Eigen::Index row, double* lane) const {
    if (!cost.least_squares) {
      write_due_row(cost.data, row, lane);
      return;
    }
    double* weight = lane + static_cast<std::size_t>(cost.data.cols()) * lanes_.count;
    for (Eigen::Index j = 0; j < cost.data.cols(); ++j, lane += lanes_.count, weight += lanes_.count) {
      if (cost.counts(row, j)) {
        *lane = cost.data(row, j);
        *weight = 1 / cost.sigma_of(row, j);
      }
    }
  }

  void write_row(const EventRule& event, Eigen::Index row, double* lane) const { write_due_row(event.data, row, lane); }

 private:
  [[nodiscard]] DataTable empty_table(Eigen::Index columns) const {
    return DataTable::Zero(0, columns * static_cast<Eigen::Index>(lanes_.count));
  }

  void write_due_row(const DataTable& data, Eigen::Index row, double* lane) const {
    for (Eigen::Index j = 0; j < data.cols(); ++j, lane += lanes_.count) {
      *lane = data(row, j);
    }
    *lane = 1;
  }

  // A member that starts from a condition joins no group, unless it has a state of its own.
  [[nodiscard]] Callable initial_state() const {
    const Callable of_p = problem_.initial.is_condition() ? Callable() : problem_.initial.callable;
    return {"initial_state", [of_p, start = start_](const Arguments& arguments) {
              const Eigen::Index states = start.size() - 1;
              Reals x0 = of_p ? of_p.run(arguments) : Reals(static_cast<std::size_t>(states));
              for (Eigen::Index i = 0; i < states; ++i) {
                x0.data()[i] = of_p ? where(start[states] > 0, start[i], x0.data()[i]) : start[i];
              }
              return x0;
            }};
  }

  // Members that share p get only the sum of their gradients, to which a spare lane must add nothing.
  [[nodiscard]] Callable weighted(const Callable& cost) const {
    if (lanes_.count_in(Slot::parameters) > 1) {
      return cost;
    }
    return {cost.name, [run = cost.run, weight = weight_](const Arguments& arguments) {
              return Reals{weight[0] * run(arguments)[0]};
            }};
  }

  // The last column of the data says whether the member is due.
  static Callable if_due(const Callable& original, bool is_jump) {
    return {original.name, [run = original.run, is_jump](const Arguments& arguments) {
              Arguments own = arguments;
              own[Slot::data].pop_back();
              Reals results = run(own);
              const Condition is_due = arguments[Slot::data].back() > 0;
              for (std::size_t i = 0; i < results.size(); ++i) {
                results[i] = where(is_due, results[i], is_jump ? arguments[Slot::state][i] : Real());
              }
              return results;
            }};
  }

  // Each row of the data holds the measurements, and then 1 / sigma, or 0 for those that do not count.
  static Callable squares(const Callable& prediction) {
    return {prediction.name, [predict = prediction.run](const Arguments& arguments) {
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

  const Definition& problem_;
  Lanes lanes_;
  Constants start_;  // a member's own state, and whether it has one
  Constants weight_{1};
};

}  // namespace costate::detail
