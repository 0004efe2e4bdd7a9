// The priors of PEtab 1. Each is uniform, normal or Laplace in the parameter, in its logarithm, or on its own scale. As
// PEtab has it, the density of a parameterScale prior is that of the scaled parameter, and any other is that of the
// parameter itself. Bounds do not change a density.
#pragma once

#include <Eigen/Core>
#include <array>
#include <boost/math/special_functions/erf.hpp>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "costate/detail/petab/tsv.hpp"
#include "costate/noise.hpp"
#include "costate/objective.hpp"

namespace costate::detail::petab {

enum class Scale { linear, log, log10 };

inline Scale read_scale(const Entry& entry) { return static_cast<Scale>(entry.choice({"lin", "log", "log10"})); }

inline Real scaled(const Real& value, Scale scale) {
  return scale == Scale::linear ? value : scale == Scale::log ? log(value) : log10(value);
}

inline double unscaled(double value, Scale scale) {
  return scale == Scale::linear ? value : scale == Scale::log ? std::exp(value) : std::pow(10, value);
}

struct Prior {
  enum class Shape { uniform, normal, laplace };

  Shape shape;
  Scale scale;
  bool has_jacobian;  // it is normal or Laplace in log p, and yet a density of p
  double first;       // the lower end, or the centre
  double second;      // the upper end, or the spread

  // The parameter below which this fraction of the probability lies.
  [[nodiscard]] double quantile(double fraction) const {
    if (shape == Shape::uniform) return unscaled(first + fraction * (second - first), scale);
    const double side = std::clamp(2 * fraction - 1, epsilon<double> - 1, 1 - epsilon<double>);
    const double distance = shape == Shape::normal ? std::numbers::sqrt2 * boost::math::erf_inv(side)
                                                   : std::copysign(std::log1p(-std::abs(side)), side);
    return unscaled(first + second * distance, scale);
  }
};

// A prior that is uniform on the parameter's scale and has no numbers is the default, which the bounds express.
inline std::optional<Prior> read_prior(const Entry& type, const Entry& numbers, Scale own) {
  using enum Prior::Shape;
  const std::size_t kind = type.choice({"parameterScaleUniform", "parameterScaleNormal", "parameterScaleLaplace",
                                        "uniform", "normal", "laplace", "logNormal", "logLaplace"});
  const std::vector<Entry> items = numbers.items();
  if (kind == 0 && items.empty()) return std::nullopt;
  if (items.size() != 2) misuse(numbers.place(), "this is ", numbers.shown(), ", expected two numbers, as in 0;1");
  constexpr std::array shapes{uniform, normal, laplace, uniform, normal, laplace, normal, laplace};
  const std::array scales{own, own, own, Scale::linear, Scale::linear, Scale::linear, Scale::log, Scale::log};
  const Prior prior{shapes[kind], scales[kind], kind >= 6, items[0].finite_number(), items[1].finite_number()};
  if (prior.second <= (prior.shape == uniform ? prior.first : 0)) {
    misuse(numbers.place(), "this is ", numbers.shown(), ", expected a second number above ",
           prior.shape == uniform ? "the first" : "zero");
  }
  return prior;
}

// Adds minus the logarithms of the densities. priors[k] is on p[places[k]]. Each centre stands as a datum on its
// parameter, so that a fit treats a prior as it does the data.
inline void add_priors(Objective<>& objective, const std::vector<Prior>& priors, const std::vector<int>& places) {
  if (priors.empty()) return;
  Problem<> problem(1, std::ssize(priors));
  problem.dynamics([](const Vector<>&, const Vector<>&, Real, Vector<>& dxdt) { dxdt.setZero(); });
  problem.initial_state(0);
  problem.span(0, 0);
  Eigen::MatrixXd centres(1, priors.size());
  double constant = 0;
  std::vector<int> logarithms;
  for (std::size_t k = 0; k < priors.size(); ++k) {
    const bool is_flat = priors[k].shape == Prior::Shape::uniform;
    centres.data()[k] = is_flat ? not_a_number : priors[k].first;
    constant += is_flat ? std::log(priors[k].second - priors[k].first) : 0;
    if (priors[k].has_jacobian) logarithms.push_back(places[k]);
  }
  problem.likelihood({0.0}, centres, [priors](const Vector<>&, const Vector<>& p, Real) {
    std::vector<Noise> noises;
    for (const Prior& prior : priors) {
      const Real value = scaled(p[std::ssize(noises)], prior.scale);
      noises.push_back(prior.shape == Prior::Shape::laplace  ? Noise::laplace(value, prior.second)
                       : prior.shape == Prior::Shape::normal ? Noise::normal(value, prior.second)
                                                             : Noise::normal(0, 1));
    }
    return noises;
  });
  if (!centres.array().isNaN().all()) objective.add(problem, places);
  if (constant == 0 && logarithms.empty()) return;
  objective.add([=](const Vector<>& p) {
    Real sum = constant;
    for (const int place : logarithms) sum += log(p[place]);
    return sum;
  });
}

}  // namespace costate::detail::petab
