// An explicit Runge-Kutta method as data:
//
//   k_i = f(t + c_i h, y + h sum_j a_ij k_j),    y(t + h) = y + h sum_j b_j k_j,
//   y(t + s h) = r_0 + s (r_1 + (1 - s) (r_2 + s (r_3 + (1 - s) (r_4 + ...)))).
//
// r_0 to r_3 are the cubic Hermite interpolant, and each further r is h times a combination of stages. A method that
// comes without them gets them by bootstrapping: the slope is sampled on the interpolant so far, which gains one order
// in each round (Enright, Jackson, Norsett and Thomsen, ACM Transactions on Mathematical Software 12, 1986).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/linear/row_reduction.hpp"

namespace costate::detail {

// A weight for each stage. Those past the end are zero.
using Weights = Buffer<double>;

inline double weight(const Weights& weights, std::size_t stage) { return stage < weights.size() ? weights[stage] : 0; }

struct Tableau {
  std::string name{};
  std::string source{};  // the type of the stepper that it was read from, if any
  double defect = 0;     // by how much rounded coefficients miss the order conditions; no result can be more accurate
  int order = 0;
  int error_exponent = 0;  // the error estimate is O(h^this)
  // Stages before this one make the step. This one has a = b and c = 1, and is the first of the next step. Later ones
  // serve the dense output.
  std::size_t stages = 0;
  Buffer<double> c{};
  List<Weights> a{};
  Weights error{};         // empty if the method has no estimate
  Weights coarse_error{};  // an estimate of lower order that tempers the first, or empty
  List<Weights> dense{};   // r_4, r_5, ...

  [[nodiscard]] const Weights& b() const { return a[stages]; }
  // Whether the integrals need this stage.
  [[nodiscard]] bool weighs(std::size_t stage) const {
    return weight(b(), stage) != 0 || weight(error, stage) != 0 || stage == 0 || stage == stages;
  }
  [[nodiscard]] std::size_t degree() const { return 3 + dense.size(); }
};

inline void add_scaled(Weights& sum, double factor, const Weights& term) {
  sum.resize(std::max(sum.size(), term.size()));
  add_scaled(sum.data(), factor, term.data(), term.size());
}

inline Weights only_stage(std::size_t stage) {
  Weights weights(stage + 1);
  weights[stage] = 1;
  return weights;
}

// The polynomial that multiplies r_k, and its slope, at s.
inline std::pair<double, double> dense_basis(std::size_t k, double s) {
  const std::size_t rising = (k + 1) / 2;
  const auto up = static_cast<double>(rising);
  const auto down = static_cast<double>(k - rising);
  const auto term = [&](double a, double b) { return a < 0 || b < 0 ? 0 : std::pow(s, a) * std::pow(1 - s, b); };
  return {term(up, down), up * term(up - 1, down) - down * term(up, down - 1)};
}

// Adds the stages and the weights that raise the dense output by one degree.
[[gnu::cold]] inline void raise_dense_degree(Tableau& tableau) {
  List<Weights> r{{}, tableau.b(), only_stage(0), {}};
  add_scaled(r[2], -1, r[1]);
  add_scaled(r[3], 1, r[1]);
  add_scaled(r[3], -1, r[2]);
  add_scaled(r[3], -1, only_stage(tableau.stages));
  append(r, tableau.dense);

  const std::size_t count = tableau.dense.size() + 1;
  Buffer<double> slopes;
  List<Weights> defects;
  for (std::size_t i = 0; i < count; ++i) {
    // The points are evenly spaced but off centre, because symmetric ones can make the conditions singular.
    constexpr double first_point = 0.7;
    constexpr double extra_spaces = 1.5;
    const double s = (static_cast<double>(i) + first_point) / (static_cast<double>(count) + extra_spaces);
    Weights point;
    Weights defect = only_stage(tableau.a.size());
    for (std::size_t k = 1; k < r.size(); ++k) {
      add_scaled(point, dense_basis(k, s).first, r[k]);
      add_scaled(defect, k < 4 ? -dense_basis(k, s).second : 0, r[k]);
    }
    for (std::size_t k = 0; k < count; ++k) {
      slopes.push_back(dense_basis(4 + k, s).second);
    }
    tableau.c.push_back(s);
    tableau.a.push_back(point);
    defects.push_back(defect);
  }

  const Buffer<double> solution = inverse(slopes, count);
  tableau.dense.assign(count, {});
  for (std::size_t k = 0; k < solution.size(); ++k) {
    add_scaled(tableau.dense[k / count], solution[k], defects[k % count]);
  }
}

// Completes a method of which the stages, b as the last row of a, and perhaps an error estimate are known.
inline Tableau with_dense_output(Tableau tableau) {
  while (static_cast<int>(tableau.degree()) < tableau.order - 1) {
    raise_dense_degree(tableau);
  }
  // Some estimates, such as that of Fehlberg's 7(8), are zero whenever f depends on t alone. The last term of the
  // interpolant sees what they miss.
  constexpr double only_rounding = 1e-12;  // a smaller sum of weights is zero in truth
  double leading = 0;
  for (std::size_t j = 0; j < tableau.error.size(); ++j) {
    leading += tableau.error[j] * std::pow(tableau.c[j], tableau.error_exponent - 1);
  }
  if (!tableau.error.empty() && !tableau.dense.empty() && std::abs(leading) < only_rounding) {
    add_scaled(tableau.error, dense_basis(tableau.degree(), 0.5).first, tableau.dense.back());
    tableau.error_exponent = static_cast<int>(tableau.degree());
  }
  return tableau;
}

}  // namespace costate::detail
