// What the tests of sliding share: the ways to write a sign, and the comparison with a closed form.
#pragma once

#include <cmath>
#include <cstddef>
#include <functional>

#include "support/checks.hpp"

namespace sliding {

using ClosedForm = std::function<double(const Eigen::VectorXd& p)>;

inline constexpr std::size_t spellings = 7;

// A positive `size` with the sign of u.
inline Real signed_like(std::size_t spelling, const Real& size, const Real& u) {
  switch (spelling) {
    case 0:
      return size * sign(u);
    case 1:
      return u > 0 ? size : -size;
    case 2:
      return where(u >= 0, size, -size);
    case 3:
      return copysign(size, u);
    case 4:
      return size * u / abs(u);
    case 5:
      return abs(u) > 0 ? size * u / abs(u) : Real(0);
    default:
      if (u > 0) {
        return size;
      }
      return u < 0 ? -size : Real(0);
  }
}

// Of the fourth order.
inline Eigen::VectorXd differences(const ClosedForm& exact, const Eigen::VectorXd& p) {
  Eigen::VectorXd gradient(p.size());
  for (Eigen::Index i = 0; i < p.size(); ++i) {
    const Eigen::VectorXd step = 1e-5 * p[i] * Eigen::VectorXd::Unit(p.size(), i);
    gradient[i] =
        (8 * (exact(p + step) - exact(p - step)) - exact(p + 2 * step) + exact(p - 2 * step)) / (12 * step[i]);
  }
  return gradient;
}

// Checks the adjoint and forward sensitivities at `centre`, and at `count` values within a share `spread` of it.
inline void check_nearby(const costate::Problem<>& problem, const costate::Values& centre, int count,
                         const ClosedForm& exact, double spread = 0.05) {
  costate::Solver adjoint(problem);
  costate::Solver forward(problem, {.method = costate::GradientMethod::forward_sensitivities});
  for (int k = 0; k <= count; ++k) {
    Eigen::VectorXd p(centre.size());
    for (Eigen::Index i = 0; i < p.size(); ++i) {
      p[i] = centre[static_cast<std::size_t>(i)] * (1 + spread * std::sin(k * (1.0 + static_cast<double>(i))));
    }
    const Eigen::VectorXd expected = differences(exact, p);
    for (auto* solver : {&adjoint, &forward}) {
      const auto result = solver->gradient(p);
      INFO("p = " << p.transpose() << " gives " << result.gradient.transpose() << " for " << expected.transpose());
      CHECK_THAT(result.value, WithinRel(exact(p), 1e-7));
      CHECK((result.gradient - expected).norm() <= 1e-6 * expected.norm());
    }
  }
}

}  // namespace sliding
