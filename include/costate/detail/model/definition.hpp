// What a Problem has been told, with the types of its callables erased.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <memory>
#include <tuple>
#include <utility>

#include "costate/crossing.hpp"
#include "costate/detail/base/data_table.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/base/names.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/model/optional_parts.hpp"
#include "costate/detail/trace/callable.hpp"
#include "costate/handles.hpp"
#include "costate/sigma.hpp"
#include "costate/values.hpp"

namespace costate::detail {

inline void require_rows(const DataTable& data, std::size_t times) {
  if (data.rows() != static_cast<Eigen::Index>(times)) {
    misuse("the data have ", data.rows(), " rows, expected ", times, ", one for each time");
  }
}

// A vector of sigmas is for the columns, unless the data are a single column.
inline DataTable table_of(const Sigma& sigma, Eigen::Index columns) {
  DataTable table = Access::inside(sigma);
  if (table.cols() == 1 && columns > 1) {
    table.resize(1, table.rows());  // keeps the entries, since their number stays
  }
  return table;
}

struct Likelihood;

struct ObservationCost {
  Observations handle{};
  Callable callable{};  // gives the cost, or for least squares the predicted row
  bool least_squares = false;
  Values times{};
  DataTable data{};
  DataTable sigma{};  // 1 x 1, one row, or the shape of the data; empty if not given
  bool sigma_is_absolute = false;
  bool may_be_at_rest = false;                     // Its times may be infinite.
  DataTable given{};                               // for least squares: what the callable may read at each time
  std::shared_ptr<const Likelihood> likelihood{};  // null unless the cost is one

  // The table whose row the callable gets.
  [[nodiscard]] const DataTable& inputs() const { return least_squares ? given : data; }

  [[nodiscard, gnu::always_inline]] double sigma_of(Eigen::Index row, Eigen::Index column) const {
    return sigma.size() == 0 ? 1 : sigma(sigma.rows() == 1 ? 0 : row, sigma.cols() == 1 ? 0 : column);
  }

  // Whether the datum is there and has any weight.
  [[nodiscard]] bool counts(Eigen::Index row, Eigen::Index column) const {
    return !std::isnan(data(row, column)) && !std::isinf(sigma_of(row, column));
  }

  [[nodiscard]] Eigen::Index count_residuals() const {
    Eigen::Index count = 0;
    for (Eigen::Index k = 0; least_squares && k < data.size(); ++k) {
      count += counts(k / data.cols(), k % data.cols()) ? 1 : 0;
    }
    return count;
  }

  [[nodiscard]] bool has_infinite_time() const {
    return std::find(times.begin(), times.end(), infinity) != times.end();
  }

  void validate() const {
    if (has_infinite_time() && !may_be_at_rest) {
      misuse("an observation time is infinite, but none was when this cost was added; add it with such a time");
    }
    Buffer<double> others(times.begin(), times.end());
    std::replace(others.begin(), others.end(), infinity, 0.0);
    require_finite(others, "the observation times");
    require_rows(data, times.size());
    const bool shared = sigma.rows() == 1 && (sigma.cols() == 1 || sigma.cols() == data.cols());
    if (sigma.size() != 0 && !shared && (sigma.rows() != data.rows() || sigma.cols() != data.cols())) {
      misuse("sigma is ", sigma.rows(), " x ", sigma.cols(), ", expected a number, one for each of the ", data.cols(),
             " columns, or ", data.rows(), " x ", data.cols(), " like the data");
    }
    for (Eigen::Index i = 0; least_squares && i < data.rows(); ++i) {
      for (Eigen::Index j = 0; j < data.cols(); ++j) {
        validate_datum(i, j);
      }
    }
  }

 private:
  void validate_datum(Eigen::Index i, Eigen::Index j) const {
    if (std::isinf(data(i, j))) {
      misuse("data(", i, ", ", j, ") is ", data(i, j), ", expected a finite number, or NaN for a missing one");
    }
    if (!std::isnan(data(i, j)) && !(sigma_of(i, j) > 0)) {
      misuse("sigma for data(", i, ", ", j, ") is ", sigma_of(i, j), ", expected a positive number");
    }
  }
};

// Fires where its guard crosses zero, or without a guard at given times.
struct EventRule {
  Schedule handle{};
  Callable guard{};
  Crossing crossing = Crossing::either;
  Values times{};
  Callable times_of_p{};
  DataTable data{};  // without columns if there are none
  Callable jump{};   // empty if the event ends the run

  void validate(std::size_t count) const {
    require_finite(times, "the event times");
    if (data.cols() > 0) {
      require_rows(data, count);
    }
  }
};

// A number, or a function of p.
struct SpanEnd {
  double time = not_a_number;
  Callable callable{};
};

struct InitialState {
  Values values{};      // the state itself, or the guess for a condition
  Callable callable{};  // x0(p), or g(x0, p) if there is a guess

  [[nodiscard]] bool is_condition() const { return callable && !values.empty(); }
};

struct Definition {
  std::size_t states = 0;
  std::size_t parameters = 0;
  Callable dynamics{};
  bool implicit = false;
  InitialState initial{};
  SpanEnd start{};
  SpanEnd end{};
  List<Callable> running_costs{};
  List<Callable> terminal_costs{};
  List<ObservationCost> observation_costs{};
  List<EventRule> events{};
  List<Constants> constants{};
  LargeSystemSolvers large_systems{};
  std::tuple<OptionalParts<double>, OptionalParts<float>> optional_parts{};
  Names names{};
  void (*observe_at_rest)(Definition&) = nullptr;  // see with_observations_at_rest

  template <Precision Scalar>
  [[nodiscard]] OptionalParts<Scalar>& parts() {
    return std::get<OptionalParts<Scalar>>(optional_parts);
  }

  template <Precision Scalar>
  [[nodiscard]] const OptionalParts<Scalar>& parts() const {
    return std::get<OptionalParts<Scalar>>(optional_parts);
  }

  [[nodiscard]] bool has_cost() const {
    return !running_costs.empty() || !terminal_costs.empty() || !observation_costs.empty();
  }

  void require_cost() const {
    if (!has_cost()) {
      misuse(
          "the problem has no cost to differentiate; call running_cost(), terminal_cost(), observation_cost() or "
          "least_squares()");
    }
  }

  [[nodiscard]] bool is_least_squares() const {
    bool all = running_costs.empty() && terminal_costs.empty();
    for (const ObservationCost& cost : observation_costs) {
      all = all && cost.least_squares;
    }
    return all;
  }

  template <std::invocable<std::size_t, Eigen::Index, Eigen::Index> Visit>
  void for_each_residual(Visit visit) const {
    for (std::size_t k = 0; k < observation_costs.size(); ++k) {
      const ObservationCost& cost = observation_costs[k];
      for (Eigen::Index row = 0; cost.least_squares && row < cost.data.rows(); ++row) {
        for (Eigen::Index column = 0; column < cost.data.cols(); ++column) {
          if (cost.counts(row, column)) {
            visit(k, row, column);
          }
        }
      }
    }
  }

  [[nodiscard]] Eigen::Index count_residuals() const {
    Eigen::Index count = 0;
    for (const ObservationCost& cost : observation_costs) {
      count += cost.count_residuals();
    }
    return count;
  }

  void set_initial_state(const Values& values, Callable condition = {}) {
    const char* const name = condition ? "the guess for the initial state" : "the initial state";
    require_size(values, states, name);
    require_finite(values, name);
    initial = {values, std::move(condition)};
  }

  void require_complete() const {
    if (!dynamics) {
      misuse("the problem has no dynamics; call dynamics() or implicit_dynamics()");
    }
    if (!initial.callable && initial.values.empty()) {
      misuse("the problem has no initial state; call initial_state() or initial_condition()");
    }
    if (!start.callable && std::isnan(start.time)) {
      misuse("the problem has no time span; call span()");
    }
  }
};

}  // namespace costate::detail
