// Steps against a noisy gradient g. With heavy-ball momentum,  v <- beta v + g  and  p <- p - rate v.  With Adam,
//
//   m <- beta m + (1 - beta) g,    v <- gamma v + (1 - gamma) g^2,    p <- p - rate m / (sqrt(v) + epsilon),
//
// where after k steps m is divided by 1 - beta^k and v by 1 - gamma^k (Kingma and Ba, Adam: a method for stochastic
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

// `state` holds k, and then m and v.
inline void step_with_adam(std::span<double> p, const double* g, double rate, double beta, double* state) {
  // These are the values that Kingma and Ba recommend. 1 - gamma is written out, since subtracting would round it.
  constexpr double gamma = 0.999;
  constexpr double one_minus_gamma = 0.001;
  constexpr double least_root = 1e-8;  // epsilon, which keeps a parameter without any slope from dividing by zero
  const double k = ++state[0];
  const double m_scale = rate / (1 - std::pow(beta, k));
  const double v_scale = 1 / (1 - std::pow(gamma, k));
  double* const m = state + 1;
  double* const v = m + p.size();
  for (std::size_t i = 0; i < p.size(); ++i) {
    m[i] = beta * m[i] + (1 - beta) * g[i];
    v[i] = gamma * v[i] + one_minus_gamma * g[i] * g[i];
    p[i] -= m_scale * m[i] / (std::sqrt(v_scale * v[i]) + least_root);
  }
}

}  // namespace costate::detail
