// The second-order adjoint. For a direction v, the problem is extended by s = (dx/dp) v, whose equations and costs are
// the tangents of the original ones:
//
//   s' = rhs_x s + rhs_p v,    F_v = integral of (f_x s + f_p v) dt + Phi_x s + Phi_p v + ... = v' dF/dp.
//
// The gradient of F_v is the Hessian times v. The costate of s is then w, and that of x is the second-order costate
// (Ozyurt and Barton, Cheap second order directional derivatives of stiff ODE embedded functionals, SIAM Journal on
// Scientific Computing 26, 2005).
//
// An end that moves adds  Phi_x xdot dT.  A stiff right-hand side would magnify the errors of x in it. So xdot may come
// from the further states  y = (t - a) xdot,  which are zero until a time a after which nothing jumps:
//
//   y' = rhs_x y + (t - a) rhs_t + rhs.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string_view>
#include <utility>

#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/sensitivity/traced_tangents.hpp"
#include "costate/options.hpp"

namespace costate::detail {

[[noreturn]] inline void refuse_hessian(std::string_view what) {
  unsupported("hessian and hessian_product do not support ", what, "; take differences of gradients instead");
}

inline void require_hessian(const Definition& problem) {
  problem.require_cost();
  if (std::ranges::any_of(problem.events, [](const EventRule& event) { return static_cast<bool>(event.guard); })) {
    refuse_hessian("event or stop_when");
  }
  if (problem.start.callable) {
    refuse_hessian("a start of the span that depends on p");
  }
  if (problem.end.callable && problem.implicit) {
    refuse_hessian("implicit_dynamics with an end of the span that depends on p");
  }
}

class TangentProblem {
 public:
  TangentProblem(const Definition& original, bool with_rates)
      : n_(original.states), blocks_(with_rates ? 3 : 2), direction_(Buffer<double>(original.parameters)) {
    definition_ = {.states = blocks_ * n_,
                   .parameters = original.parameters,
                   .dynamics = with_tangent(original.dynamics, true),
                   .implicit = original.implicit,
                   .initial = {padded_with(original.initial.values, 0), with_tangent(original.initial.callable)},
                   .start = original.start,
                   .end = original.end,
                   .constants = original.constants,
                   .large_systems = original.large_systems,
                   .optional_parts = original.optional_parts,
                   .names = {names_of_states(original.names.states), original.names.parameters}};
    definition_.constants.push_back(ramp_);
    definition_.constants.push_back(direction_);
    for (const Callable& cost : original.running_costs) {
      definition_.running_costs.push_back(tangent(cost));
    }
    add_terminal_cost(original);
    for (const ObservationCost& cost : original.observation_costs) {
      definition_.observation_costs.push_back(
          cost.least_squares
              ? tangent_of_squares(cost)
              : ObservationCost{.callable = tangent(cost.callable), .times = cost.times, .data = cost.data});
    }
    for (EventRule event : original.events) {
      event.jump = with_tangent(event.jump);
      definition_.events.push_back(std::move(event));
    }
  }

  // Its last constants are v. Those before are a, and the sign of T - a.
  [[nodiscard]] const Definition& definition() const { return definition_; }

  [[nodiscard]] Options options_for(Options options) const {
    if (!options.atol.empty()) {
      options.atol = padded_with(broadcast(options.atol, n_, 0, "atol"), std::numeric_limits<double>::min());
    }
    if (options.preconditioner) {
      options.preconditioner = [given = options.preconditioner, n = static_cast<Eigen::Index>(n_)](
                                   const Linearization& at, Eigen::Map<Eigen::VectorXd>& v) {
        for (Eigen::Index first = 0; first < v.size(); first += n) {
          Eigen::Map<Eigen::VectorXd> block(v.data() + first, n);
          given({at.t, {at.x.data(), n}, at.p, at.shift, at.transposed}, block);
        }
      };
    }
    options.keep_trajectory = false;
    return options;
  }

 private:
  // The arguments of an original callable, and their tangents.
  struct Point {
    Point(const Arguments& extended, const Constants& direction, std::size_t blocks) : values(extended) {
      for (const Slot slot : {Slot::state, Slot::rate}) {
        const std::size_t n = extended[slot].size() / blocks;
        values[slot].resize(n);
        dots[slot].assign(extended[slot].data() + n, extended[slot].data() + 2 * n);
      }
      for (Eigen::Index k = 0; k < direction.size(); ++k) {
        dots[Slot::parameters].push_back(direction[k]);
      }
    }

    // Of numbers that were computed from the arguments.
    [[nodiscard]] Reals tangents_of(const Reals& results) const {
      const TracedTangents tangents(values, results);
      return tangents.along(dots, products_for(tangents.graph()));
    }

    Arguments values;
    Arguments dots;
  };

  [[nodiscard]] EntryNames names_of_states(const EntryNames& original) const {
    return EntryNames(
        "x", [original, n = n_](std::size_t i) { return text(i < n ? "" : "a derivative of ", original[i % n]); });
  }

  [[nodiscard]] Values padded_with(const Values& values, double filler) const {
    Buffer<double> extended(values.begin(), values.end());
    extended.resize(blocks_ * values.size(), filler);
    return extended;
  }

  [[nodiscard]] Callable with_tangent(const Callable& original, bool is_dynamics = false) const {
    if (!original) {
      return {};
    }
    return {original.name, [run = original.run, direction = direction_, ramp = ramp_, blocks = blocks_,
                            is_dynamics](const Arguments& arguments) {
              Point point(arguments, direction, blocks);
              const Reals values = run(point.values);
              const std::size_t n = values.size();
              Reals results = values;
              append(results, point.tangents_of(values));
              results.resize(blocks * n);
              if (is_dynamics && results.size() > 2 * n) {
                const Real elapsed = arguments[Slot::time][0] - ramp[0];
                point.dots = Arguments();
                point.dots[Slot::state].assign(&arguments[Slot::state][2 * n], arguments[Slot::state].end());
                point.dots[Slot::time] = {elapsed};
                const Reals dots = point.tangents_of(values);
                for (std::size_t i = 0; i < n; ++i) {
                  results[2 * n + i] = where(elapsed * ramp[1] > 0, dots[i] + values[i], 0);
                }
              }
              return results;
            }};
  }

  [[nodiscard]] Callable tangent(const Callable& original) const {
    return {original.name, [run = original.run, direction = direction_, blocks = blocks_](const Arguments& arguments) {
              const Point point(arguments, direction, blocks);
              return point.tangents_of(run(point.values));
            }};
  }

  // An end that moves by dT adds  (Phi_x xdot + Phi_t + f) dT.
  void add_terminal_cost(const Definition& original) {
    const auto cost = [terminal = sum_of(original.terminal_costs, "").run,
                       running = sum_of(original.running_costs, "").run, dynamics = original.dynamics.run,
                       end = original.end.callable.run, direction = direction_, ramp = ramp_, n = n_,
                       blocks = blocks_](const Arguments& arguments) {
      Point point(arguments, direction, blocks);
      Real sum;
      if (end) {
        const Real end_derivative = point.tangents_of(end(point.values))[0];
        Reals rate = blocks == 2 ? dynamics(point.values) : Reals();
        for (std::size_t i = 2 * n; i < blocks * n; ++i) {
          rate.push_back(arguments[Slot::state][i] / (arguments[Slot::time][0] - ramp[0]));
        }
        for (std::size_t i = 0; i < n; ++i) {
          point.dots[Slot::state][i] += rate[i] * end_derivative;
        }
        point.dots[Slot::time] = {end_derivative};
        sum = running(point.values)[0] * end_derivative;
      }
      return Reals{sum + point.tangents_of(terminal(point.values))[0]};
    };
    definition_.terminal_costs.push_back({"terminal_cost", cost});
  }

  // Each row of its data holds the measurements and then 1 / sigma^2, which is 0 where one is missing.
  [[nodiscard]] ObservationCost tangent_of_squares(const ObservationCost& cost) const {
    const Eigen::Index columns = cost.data.cols();
    DataTable data(cost.data.rows(), 2 * columns);
    for (Eigen::Index i = 0; i < data.rows(); ++i) {
      for (Eigen::Index j = 0; j < columns; ++j) {
        const bool missing = std::isnan(cost.data(i, j));
        data(i, j) = missing ? 0 : cost.data(i, j);
        data(i, columns + j) = missing ? 0 : std::pow(cost.sigma_of(i, j), -2);
      }
    }
    const auto squares = [predict = cost.callable.run](const Arguments& arguments) {
      const Reals y = predict(arguments);
      const Reals& row = arguments[Slot::data];
      Real sum;
      for (std::size_t j = 0; j < y.size(); ++j) {
        const Real& weight = row[y.size() + j];
        sum += where(weight > 0, weight * (y[j] - row[j]) * (y[j] - row[j]) / 2, 0);
      }
      return Reals{sum};
    };
    return {.callable = tangent({cost.callable.name, squares}), .times = cost.times, .data = std::move(data)};
  }

  std::size_t n_;
  std::size_t blocks_;  // x, s and perhaps y
  Constants direction_;
  Constants ramp_{Buffer<double>(2)};
  Definition definition_;
};

}  // namespace costate::detail
