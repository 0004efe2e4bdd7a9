#pragma once

#include <costate/costate.hpp>
#include <cstdio>

// Prints the adjoint, closed-form and finite-difference gradients side by side, and says whether they agree.
inline bool compare_gradients(const costate::GradientCheck& check, const Eigen::VectorXd& closed_form) {
  std::printf("%26s%20s%20s\n", "adjoint", "closed form", "finite difference");
  for (Eigen::Index i = 0; i < closed_form.size(); ++i) {
    std::printf("p[%td]  %20.10f%20.10f%20.10f\n", i, check.gradient[i], closed_form[i], check.finite_difference[i]);
  }
  return check.passed && check.gradient.isApprox(closed_form, 1e-6);
}
