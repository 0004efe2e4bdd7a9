// How sharply one datum determines the three arguments theta of its law. With the score s = d cost / d theta,
//
//   the Fisher information is  I = E[s s'],
//
// where the expectation is over all that could have been observed, censored outcomes included. It gives the standard
// errors. A search uses diagonal weights that agree with I near a good fit, and that grow with the misfit of the datum.
// With I itself, a sigma that starts a hundred times too small would be sent to exp(5000) times its value.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/model/likelihood/tails.hpp"

namespace costate::detail {

using LawMatrix = std::array<LawVector, law_arguments>;

// One datum with its law and its limits. Unless it is a count, the origin is at the datum, or at the limit that
// censors it.
struct Datum {
  Law<Sloped> law;
  double value;
  double lower;
  double upper;

  [[nodiscard]] bool is_censored() const { return value <= lower || value >= upper; }
  [[nodiscard]] bool has_limits() const { return std::isfinite(lower) || std::isfinite(upper); }
};

// The information 1 / mean of a count is capped, since below this the mean is within the error of a solve.
inline constexpr double least_mean_count = 1e-12;

// The Fisher information on the location and on the scale, without censoring.
inline LawVector plain_information(const Law<Sloped>& law) {
  const double shape = law.shape.value;
  const double unit = 1 / (law.scale.value * law.scale.value);
  const double mean = std::max(law.location.value, least_mean_count);
  switch (law.family) {
    case Family::normal:
      return {unit, 2 * unit, 0};
    case Family::laplace:
      return {unit, unit, 0};
    case Family::student:
      return {unit * (shape + 1) / (shape + 3), unit * 2 * shape / (shape + 3), 0};
    case Family::poisson:
      return {1 / mean, 0, 0};
    case Family::negative_binomial:
      break;
  }
  return {shape / (mean * (mean + shape)), 0, 0};
}

// The information on the logarithm of the shape, roughly. Each formula has the right limits for large shapes.
inline double rough_shape_information(const Law<Sloped>& law) {
  const double shape = law.shape.value;
  if (law.family == Family::student) {
    return 3.5 / (shape * shape + 3.7 * shape + 3.5);
  }
  const double mean = law.location.value;
  const double excess = mean / (mean + shape);
  const double not_zero = -std::expm1(-shape * std::log1p(mean / shape));
  return law.family == Family::negative_binomial ? excess * std::min(excess * (shape + 2) / (2 * shape + 2), not_zero)
                                                 : 0;
}

// The quadratic model of the cost of one datum by which a search steps.
struct SearchModel {
  LawVector score;
  LawVector weights;
};

// The weight of the location is that of a parabola that lies above the cost, as in iteratively reweighted least
// squares. Those of a mean count and of a scale are half way between the expected and the observed curvature.
inline SearchModel model_of_density(const Datum& datum) {
  // The kink of Laplace's cost is rounded over this many scales, which moves the minimum of F by no more than that.
  constexpr double kink_width = 1e-8;
  // A score of the shape beyond this many of its standard deviations is a misfit.
  constexpr double usual_deviations = 3;
  const Law<Sloped>& law = datum.law;
  const double scale = law.scale.value;
  const double shape = law.shape.value;
  const double z = (law.location.value - datum.value) / scale;
  SearchModel model{density_cost<Sloped>(law, datum.value).slopes, plain_information(law)};
  if (law.family == Family::laplace) {
    model.weights[0] /= std::max(std::abs(z), datum.is_censored() ? 1 : kink_width);
    model.score[0] = model.weights[0] * z * scale;
  } else if (law.family == Family::student) {
    model.weights[0] *= (shape + 3) / (shape + z * z);
  } else if (is_count(law.family)) {
    model.weights[0] *= (1 + datum.value / std::max(law.location.value, least_mean_count)) / 2;
  }
  model.weights[1] *= 1 - scale * model.score[1] / 2;
  const double usual = rough_shape_information(law);
  const double misfit = std::abs(shape * model.score[2]) - usual_deviations * std::sqrt(usual);
  model.weights[2] = (usual + std::max(misfit, 0.0)) / (shape * shape);
  return model;
}

// A censored datum weighs like one at its limit, but ever less as its tail becomes certain.
inline SearchModel search_model(Datum datum) {
  if (!datum.is_censored()) {
    return model_of_density(datum);
  }
  // The weight never vanishes beside the score, although the cost of a nearly certain tail is lost in rounding.
  constexpr double least_doubt = 1e-16;
  const Tail tail = datum.value <= datum.lower ? Tail::lower : Tail::upper;
  datum.value = tail == Tail::lower ? datum.lower : datum.upper;
  const Sloped cost = tail_cost(datum.law, datum.value, tail);
  const double doubt = -std::expm1(-cost.value);
  if (doubt < least_doubt) {
    return {};
  }
  SearchModel model{cost.slopes, model_of_density(datum).weights};
  for (double& weight : model.weights) {
    weight *= std::sqrt(doubt);
  }
  return model;
}

// Calls visit(y, width) for the nodes of a quadrature between the limits. It takes Gauss's rule with three nodes on
// short panels in asinh(z), from the centre outwards, so it suits both the kink of Laplace and the tails of Student.
template <std::invocable<double, double> Visit>
void for_each_value(const Datum& datum, Visit visit) {
  constexpr double longest_panel = 0.0625;
  constexpr double node = 0.3872983346207417;  // sqrt(0.15), from the middle of a panel of length 1
  const Law<Sloped>& law = datum.law;
  // Beyond this asinh(z) lies a probability of about 1e-15.
  const double reach =
      law.family == Family::normal ? 3 : 4.5 + (law.family == Family::student ? 35 / law.shape.value : 0);
  const auto mapped = [&](double y) {
    constexpr double largest_reach = 300;  // z^2 must not overflow
    const double most = std::min(reach, largest_reach);
    return std::clamp(std::asinh((y - law.location.value) / law.scale.value), -most, most);
  };
  const auto integrate = [&](double from, double to) {
    const double panels = std::ceil((to - from) / longest_panel);
    const double length = (to - from) / panels;
    for (double k = 0; k < panels; ++k) {
      for (const double place : {-node, 0.0, node}) {
        const double u = from + (k + 0.5 + place) * length;
        visit(law.location.value + law.scale.value * std::sinh(u),
              (place == 0 ? 8 : 5) / 18.0 * length * law.scale.value * std::cosh(u));
      }
    }
  };
  integrate(mapped(datum.lower), std::min(mapped(datum.upper), 0.0));
  integrate(std::max(mapped(datum.lower), 0.0), mapped(datum.upper));
}

// Likewise for the counts between the limits. Where the law is wide, a count stands for a run of its neighbours.
template <std::invocable<double, double> Visit>
void for_each_count(const Datum& datum, Visit visit) {
  // A run is at most this share of the count and of the standard deviation, which keeps about five digits.
  constexpr double longest_run = 0.01;
  // The probability beyond this many standard deviations, and as many decay lengths of the upper tail, is negligible.
  constexpr double reach = 20;
  const double mean = datum.law.location.value;
  const double decay = 1 + (datum.law.family == Family::poisson ? 0 : mean / datum.law.shape.value);
  const double deviation = std::sqrt(mean * decay);
  const double end = std::min(std::ceil(datum.upper), std::ceil(mean + reach * (deviation + decay)));
  double y = std::max({0.0, std::floor(datum.lower) + 1, std::floor(mean - reach * deviation)});
  while (y < end) {
    const double run = std::clamp(std::floor(longest_run * std::min(y, std::max(deviation, decay))), 1.0, end - y);
    visit(y + (run - 1) / 2, run);
    y = std::max(y + run, std::nextafter(y, infinity));
  }
}

inline LawMatrix fisher_information(Datum datum) {
  Law<Sloped>& law = datum.law;
  LawMatrix information{};
  const auto add = [&](const Sloped& cost, double width) {
    const double probability = width * std::exp(-cost.value);
    for (std::size_t i = 0; probability > 0 && i < law_arguments; ++i) {
      for (std::size_t j = 0; j < law_arguments; ++j) {
        information[i][j] += probability * cost.slopes[i] * cost.slopes[j];
      }
    }
  };
  const auto add_value = [&](double y, double width) { add(density_cost<Sloped>(law, y), width); };
  const bool has_shape = law.family == Family::student || law.family == Family::negative_binomial;
  if (is_count(law.family)) {
    law.location.value = std::max(law.location.value, least_mean_count);
  }
  if (datum.has_limits() || has_shape) {
    is_count(law.family) ? for_each_count(datum, add_value) : for_each_value(datum, add_value);
  }
  if (std::isfinite(datum.lower)) {
    add(tail_cost(law, datum.lower, Tail::lower), 1);
  }
  if (std::isfinite(datum.upper)) {
    add(tail_cost(law, datum.upper, Tail::upper), 1);
  }
  if (!datum.has_limits()) {
    const LawVector plain = plain_information(law);
    information[0] = {plain[0], 0, 0};
    information[1] = {0, plain[1], information[1][2]};
    information[2][0] = 0;
  }
  return information;
}

// Returns R with R' R = matrix, by Cholesky's method. A direction without information gets a row of zeros.
inline LawMatrix root_of(LawMatrix matrix) {
  // A pivot below this share of its entry on the diagonal is rounding error.
  constexpr double least_pivot = 1e-14;
  const LawMatrix given = matrix;
  LawMatrix root{};
  for (std::size_t k = 0; k < law_arguments; ++k) {
    if (matrix[k][k] <= least_pivot * given[k][k]) {
      continue;
    }
    for (std::size_t i = k; i < law_arguments; ++i) {
      root[k][i] = matrix[k][i] / std::sqrt(matrix[k][k]);
    }
    for (std::size_t i = k + 1; i < law_arguments; ++i) {
      for (std::size_t j = i; j < law_arguments; ++j) {
        matrix[i][j] -= root[k][i] * root[k][j];
      }
    }
  }
  return root;
}

}  // namespace costate::detail
