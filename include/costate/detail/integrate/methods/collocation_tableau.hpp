// A Radau IIA method with s stages, of order 2s - 1, as data. The polynomial u of degree s with u(t) = y satisfies the
// equations at the times t + c_i h. With Z_i = u(t + c_i h) - y its slopes there are (D Z)_i / h, and D = T L T^-1
// with L block diagonal: one real eigenvalue, then complex pairs
// (Hairer and Wanner, Solving Ordinary Differential Equations II, sections IV.5 and IV.8).
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "costate/detail/integrate/methods/tableau.hpp"
#include "costate/detail/linear/row_reduction.hpp"

namespace costate::detail {

// Matrices are s x s and stored by rows; all act on the stages.
struct CollocationTableau {
  std::string name{};
  Weights c{};
  Weights eigenvalues{};  // the real one, then real and imaginary parts
  Weights t{};
  Weights t_inverse{};
  Weights d{};
  Weights b{};      // the quadrature
  Weights end{};    // y(t + h) - y
  Weights dense{};  // r_1 to r_s; see tableau.hpp

  [[nodiscard]] std::size_t stages() const { return c.size(); }

  // The weights of Z in u and in h u' at t + s h.
  [[nodiscard]] std::pair<Weights, Weights> at(double s) const {
    Weights value(stages(), 1);
    Weights slope(stages(), 0);
    for (std::size_t j = 0; j < stages(); ++j) {
      for (std::size_t k = 0; k < stages(); ++k) {
        const double root = k == j ? 0 : c[k];
        slope[j] = (slope[j] * (s - root) + value[j]) / (c[j] - root);
        value[j] *= (s - root) / (c[j] - root);
      }
    }
    return {value, slope};
  }
};

[[gnu::cold]] inline CollocationTableau collocation_tableau(std::string name, const Weights& c, Weights eigenvalues,
                                                            const Weights& t) {
  const std::size_t s = c.size();
  CollocationTableau method{std::move(name), c, std::move(eigenvalues), t, inverse(t, s)};
  Weights basis;
  for (const double node : c) {
    const Weights slope = method.at(node).second;
    append(method.d, slope);
    for (std::size_t k = 1; k <= s; ++k) {
      basis.push_back(dense_basis(k, node).first);
    }
  }
  const Weights a = inverse(method.d, s);
  method.b.assign(a.data() + (s - 1) * s, a.data() + s * s);
  method.end = only_stage(s - 1);
  method.dense = inverse(basis, s);
  return method;
}

inline CollocationTableau implicit_euler_tableau() { return collocation_tableau("implicit_euler", {1}, {1}, {1}); }

inline constexpr std::size_t radau_stages = 5;

[[gnu::cold]] inline CollocationTableau radau_tableau() {
  return collocation_tableau(
      "radau9", {0.05710419611451768, 0.2768430136381238, 0.5835904323689168, 0.8602401356562195, 1.0},
      {6.286704751729048, 5.700953298671901, 3.21026560030845, 3.6556943254635224, 6.5437368993601375},
      {0.01357686734494608,
       -0.011478515255228946,
       -0.014019858892877587,
       -0.010242047817908244,
       0.047673877290297595,
       0.0016179004017179324,
       -0.007668830749183382,
       0.02470857842651829,
       0.050172864517371026,
       -0.09433181918161809,
       0.07915785334745054,
       0.01939846399882906,
       0.0818003537037446,
       -0.23053953404342964,
       0.10270304538012286,
       0.41225608268046915,
       0.40760117128018974,
       0.19968242788679597,
       0.3778939022488571,
       0.4667441303325021,
       1.0,
       1.0,
       0.0,
       1.0,
       0.0});
}

// The method whose step on the adjoint equations, backwards over a step of `method`, is the exact derivative of that
// step: the same times, and D' = B^-1 D^T B with B = diag(b) (Hager, Numerische Mathematik 87, 2000).
[[gnu::cold]] inline CollocationTableau adjoint_of(const CollocationTableau& method) {
  const std::size_t s = method.stages();
  CollocationTableau adjoint = method;
  adjoint.end.assign(s, 0);
  for (std::size_t i = 0; i < s; ++i) {
    adjoint.c[i] = 1 - method.c[i];
    adjoint.eigenvalues[i] *= i > 0 && i % 2 == 0 ? -1 : 1;
    for (std::size_t j = 0; j < s; ++j) {
      adjoint.t[i * s + j] = method.t_inverse[j * s + i] / method.b[i];
      adjoint.t_inverse[i * s + j] = method.t[j * s + i] * method.b[j];
      adjoint.d[i * s + j] = method.d[j * s + i] * method.b[j] / method.b[i];
      adjoint.end[j] += method.d[j * s + i] * method.b[j];
    }
  }
  return adjoint;
}

}  // namespace costate::detail
