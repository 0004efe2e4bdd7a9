// Steps against a noisy gradient g. With heavy-ball momentum,  v <- beta v + g  and  p <- p - rate v.  With Adam,
//
//   m <- beta m + (1 - beta) g,    v <- 0.999 v + 0.001 g^2,    p <- p - rate m / (sqrt(v) + 1e-8),
//
// where after k steps m is divided by 1 - beta^k and v by 1 - 0.999^k (Kingma and Ba, Adam: a method for stochastic
// optimization, ICLR 2015). The state of each is a list of numbers that starts as zeros.
#pragma once

#include <cmath>
#include <cstddef>
#include <span>

namespace costate::detail {

inline void step_with_momentum(std::span<double> p, const double* g, double rate, double beta, double* v) {
  for (std::size_t i = 0; i < p.size(); ++i) {
    v[i] = beta * v[i] + g[i];
    p[i] -= rate * v[i];
  }
}

// The state is k, m and v.
inline void step_with_adam(std::span<double> p, const double* g, double rate, double beta, double* state) {
  const double k = ++state[0];
  const double m_scale = rate / (1 - std::pow(beta, k));
  const double v_scale = 1 / (1 - std::pow(0.999, k));
  double* const m = state + 1;
  double* const v = m + p.size();
  for (std::size_t i = 0; i < p.size(); ++i) {
    m[i] = beta * m[i] + (1 - beta) * g[i];
    v[i] = 0.999 * v[i] + 0.001 * g[i] * g[i];
    p[i] -= m_scale * m[i] / (std::sqrt(v_scale * v[i]) + 1e-8);
  }
}

}  // namespace costate::detail
