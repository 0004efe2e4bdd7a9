// Compares a value and its gradient with a closed form, at many values of the parameters.
#pragma once

#include <cmath>
#include <cstddef>
#include <functional>

#include "support/checks.hpp"

namespace closed_forms {

using ClosedForm = std::function<double(const Eigen::VectorXd& p)>;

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
                         const ClosedForm& exact, double spread = 0.05, costate::Options options = {}) {
  costate::Solver adjoint(problem, options);
  options.method = costate::GradientMethod::forward_sensitivities;
  costate::Solver forward(problem, options);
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

}  // namespace closed_forms
