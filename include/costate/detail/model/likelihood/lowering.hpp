// Lowers a likelihood to the two kinds of observation cost that the engine knows.
//
// Its value and its gradient are those of a plain cost, the sum over the data of minus their log densities. For a fit
// it is also written as least squares, with three rows for each datum. Where theta holds the arguments of the datum's
// law, s is its score and R' R is its information (see information.hpp), the rows are given
//
//   the values  r = R'^-1 s  and the derivatives  J = R d theta / dp.
//
// J is not the derivative of r, but J' r is the gradient of the cost, and J' J is the information on p.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numbers>
#include <utility>

#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/likelihood/information.hpp"
#include "costate/detail/model/likelihood/likelihood.hpp"
#include "costate/detail/trace/adapt.hpp"
#include "costate/detail/trace/external_rule.hpp"
#include "costate/noise.hpp"

namespace costate::detail {

// A traced datum on the scale of its noise, in the form that Datum describes.
class TracedDatum {
 public:
  TracedDatum(const NoiseModel& noise, const Real& measured)
      : noise_(noise),
        is_missing_(isnan(measured)),
        is_low_(noise.has_lower ? measured <= noise.lower : Condition(0)),
        is_high_(noise.has_upper ? measured >= noise.upper : Condition(0)),
        law_(noise.law),
        value_(where(is_missing_, 1, where(is_low_, noise.lower, where(is_high_, noise.upper, measured)))),
        lower_(noise.lower),
        upper_(noise.upper) {
    if (is_count(law_.family)) {
      law_.location = where(law_.location < 0 && law_.location > -rounding_of_count, 0, law_.location);
      return;
    }
    if (noise.scale != NoiseScale::linear) {
      stretch_ = log(value_) + (noise.scale == NoiseScale::log10 ? std::log(std::numbers::ln10) : 0);
      law_.location = where(is_low_ && law_.location < least_prediction, least_prediction, law_.location);
    }
    const Real origin = scaled(value_);
    law_.location = scaled(law_.location) - origin;
    lower_ = noise.has_lower ? where(is_low_, 0, scaled_limit(lower_) - origin) : lower_;
    upper_ = noise.has_upper ? where(is_high_, 0, scaled_limit(upper_) - origin) : upper_;
    value_ = 0;
  }

  [[nodiscard]] Real cost() const {
    Real cost = density_cost(law_, value_) + stretch_;
    cost = noise_.has_upper ? where(is_high_, cost_of_tail(Tail::upper), cost) : cost;
    cost = noise_.has_lower ? where(is_low_, cost_of_tail(Tail::lower), cost) : cost;
    return where(is_missing_, 0, cost);
  }

  // A call node takes a datum as these numbers, and read() turns them into a Datum.
  static constexpr std::uint32_t size = law_arguments + 4;
  [[nodiscard]] Reals numbers() const { return numbers(lower_, upper_); }
  static Datum read(const double* numbers) {
    const double* const rest = numbers + law_arguments + 1;
    return {sloped_law(numbers), rest[0], rest[1], rest[2]};
  }

 private:
  // A solve may give a mean count that is zero in truth a negative error of up to this size.
  static constexpr double rounding_of_count = 1e-6;
  // On a log scale, a prediction of zero is certain to be below the limit. This stands for it, and a float can hold it.
  static constexpr double least_prediction = 1e-37;

  [[nodiscard]] Real scaled(const Real& y) const {
    return noise_.scale == NoiseScale::linear ? y : noise_.scale == NoiseScale::log ? log(y) : log10(y);
  }

  // On a log scale, a limit that is not positive lies below all data.
  [[nodiscard]] Real scaled_limit(const Real& limit) const {
    return noise_.scale == NoiseScale::linear ? limit : where(limit <= 0, -infinity, scaled(limit));
  }

  [[nodiscard]] Reals numbers(const Real& lower, const Real& upper) const {
    return {law_.location, law_.scale, law_.shape, static_cast<int>(law_.family), value_, lower, upper};
  }

  [[nodiscard]] Real cost_of_tail(Tail tail) const {
    if (has_closed_tail(law_.family)) {
      return tail_cost_in_closed_form(law_, value_, tail);
    }
    return call(tail_rule(), tail == Tail::lower ? numbers(lower_, infinity) : numbers(-infinity, upper_))[0];
  }

  // The cost of a censored datum, and zero for any other.
  static Sloped cost_if_censored(const double* numbers) {
    const Datum datum = read(numbers);
    const Tail tail = datum.value <= datum.lower ? Tail::lower : Tail::upper;
    return datum.is_censored() ? tail_cost(datum.law, datum.value, tail) : 0;
  }

  // Every trace must record the same rule, so that it can be compared with an earlier one.
  static const std::shared_ptr<const Rule>& tail_rule() {
    const auto value = [](const double* const* in, double* out) { *out = cost_if_censored(in[0]).value; };
    const auto pullback = [](const double* const* in, double* out) {
      const LawVector slopes = *in[1] == 0 ? LawVector{} : cost_if_censored(in[0]).slopes;
      std::fill_n(out, size, 0);
      std::transform(slopes.begin(), slopes.end(), out, [&](double slope) { return *in[1] * slope; });
    };
    static const std::shared_ptr<const Rule> rule = std::make_shared<ExternalRule>(
        "log_tail", Indices{size}, 1, value,
        std::make_shared<ExternalRule>("log_tail", Indices{size, 1}, size, pullback, nullptr,
                                       "hessian and hessian_product do not support censored Student noise or censored "
                                       "counts; use ObjectiveSolver::hessian, which takes differences of gradients"),
        "");
    return rule;
  }

  NoiseModel noise_;
  Condition is_missing_;
  Condition is_low_;
  Condition is_high_;
  Law<Real> law_;
  Real value_;
  Real lower_;
  Real upper_;
  Real stretch_;  // the logarithm of the derivative of the datum with respect to its value on the scale of the noise
};

// The three rows of one datum.
inline std::shared_ptr<const Rule> rows_rule(Information kind) {
  const auto values = [](const double* const* in, double* out) {
    const SearchModel model = search_model(TracedDatum::read(in[0]));
    for (std::size_t k = 0; k < law_arguments; ++k) {
      out[k] = model.weights[k] == 0 ? 0 : model.score[k] / std::sqrt(model.weights[k]);
    }
  };
  const auto pullback = [kind](const double* const* in, double* out) {
    std::fill_n(out, TracedDatum::size, 0);
    // A Jacobian is formed row by row, so all data at a time but one have no seed.
    if (std::all_of(in[1], in[1] + law_arguments, [](double seed) { return seed == 0; })) {
      return;
    }
    const Datum datum = TracedDatum::read(in[0]);
    LawMatrix root{};
    if (kind == Information::fisher) {
      root = root_of(fisher_information(datum));
    } else {
      const LawVector diagonal = search_model(datum).weights;
      root = {{{std::sqrt(diagonal[0]), 0, 0}, {0, std::sqrt(diagonal[1]), 0}, {0, 0, std::sqrt(diagonal[2])}}};
    }
    for (std::size_t j = 0; j < law_arguments; ++j) {
      out[j] = in[1][0] * root[0][j] + in[1][1] * root[1][j] + in[1][2] * root[2][j];
    }
  };
  return function_rule(TracedDatum::size, law_arguments, values, pullback);
}

inline ObservationCost as_rows(const ObservationCost& cost, Information kind) {
  const auto rows_of_datum = static_cast<Eigen::Index>(law_arguments);
  DataTable zeros(cost.data.rows(), rows_of_datum * cost.likelihood->columns);
  for (Eigen::Index i = 0; i < zeros.rows(); ++i) {
    for (Eigen::Index j = 0; j < zeros.cols(); ++j) {
      zeros(i, j) = std::isnan(cost.data(i, j / rows_of_datum)) ? not_a_number : 0;
    }
  }
  const auto run = [likelihood = cost.likelihood, rule = rows_rule(kind)](const Arguments& arguments) {
    const List<NoiseModel> noises = likelihood->noises(arguments);
    Reals rows;
    for (std::size_t j = 0; j < noises.size(); ++j) {
      const Reals own = call(rule, TracedDatum(noises[j], arguments[Slot::data][j]).numbers());
      rows.append(own.begin(), own.end());
    }
    return rows;
  };
  return {.handle = cost.handle,
          .callable = {"likelihood", run, true},
          .least_squares = true,
          .times = cost.times,
          .data = std::move(zeros),
          .sigma_is_absolute = true,
          .may_be_at_rest = cost.may_be_at_rest,
          .given = cost.data};
}

// The data and their covariates stand side by side in the table of the cost.
inline ObservationCost likelihood_cost(const Values& times, const DataTable& data, const DataTable& covariates,
                                       Likelihood::Noises noises) {
  require_rows(data, times.size());
  if (covariates.rows() != data.rows()) {
    misuse("the covariates have ", covariates.rows(), " rows, expected ", data.rows(), ", one for each time");
  }
  DataTable table(data.rows(), data.cols() + covariates.cols());
  for (Eigen::Index i = 0; i < table.rows(); ++i) {
    for (Eigen::Index j = 0; j < table.cols(); ++j) {
      table(i, j) = j < data.cols() ? data(i, j) : covariates(i, j - data.cols());
      if (j < data.cols() && std::isinf(data(i, j))) {
        misuse("data(", i, ", ", j, ") is ", data(i, j), ", expected a finite number, or NaN for a missing one");
      }
    }
  }
  auto likelihood = std::make_shared<const Likelihood>(Likelihood{data.cols(), std::move(noises), as_rows});
  const auto run = [likelihood](const Arguments& arguments) {
    const List<NoiseModel> each = likelihood->noises(arguments);
    Real sum = 0;
    for (std::size_t j = 0; j < each.size(); ++j) {
      sum += TracedDatum(each[j], arguments[Slot::data][j]).cost();
    }
    return Reals{sum};
  };
  return {.callable = {"likelihood", run, true},
          .times = times,
          .data = std::move(table),
          .likelihood = std::move(likelihood)};
}

template <class T>
concept Noises = std::same_as<T, Noise> || requires(const T& list) {
  { *list.begin() } -> std::convertible_to<Noise>;
};

template <class Fn, class... Parameters>
concept ReturnsNoises = requires(Fn& fn, const typename Parameters::Type&... values) {
  { fn(values...) } -> Noises;
};

// `fn` takes the arguments X, P and T, and the covariates if there is a fourth. The result is empty if its signature is
// wrong, so that the caller's static_assert is the only error.
template <Argument X, Argument P, Argument T, Argument... Covariates, std::copy_constructible Fn>
Likelihood::Noises adapt_noises(Eigen::Index columns, Fn fn) {
  if constexpr (ReturnsNoises<Fn, X, P, T, Covariates...>) {
    return [columns, fn = std::move(fn)](const Arguments& arguments) {
      // A copy is called, since several solvers may trace the callable at once, and it may change its own members.
      Fn own = fn;
      const auto result =
          own(X::from(arguments), P::from(arguments), T::from(arguments),
              Vector<>(Covariates::from(arguments).tail(Covariates::from(arguments).size() - columns))...);
      List<NoiseModel> noises;
      if constexpr (std::same_as<decltype(result), const Noise>) {
        noises.push_back(Access::inside(result));
      } else {
        for (const Noise& noise : result) {
          noises.push_back(Access::inside(noise));
        }
      }
      if (std::cmp_not_equal(noises.size(), columns)) {
        misuse("likelihood returns the noise of ", noises.size(), " columns, expected ", columns,
               "; return a std::array or std::vector with a Noise for each column of the data");
      }
      return noises;
    };
  } else {
    return {};
  }
}

}  // namespace costate::detail
