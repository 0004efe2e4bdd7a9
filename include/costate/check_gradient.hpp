// Compares the adjoint gradient with finite differences of F. The differences are taken in double precision and at a
// tight tolerance, whatever the problem and the options, so that they judge the gradient and not the solver's noise.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "costate/solver.hpp"

namespace costate {

struct GradientCheck {
  // The derivative with respect to one parameter, or along a random direction.
  struct Row {
    std::string name;
    double adjoint;
    double finite_difference;
    double error;  // relative; a derivative near zero is measured against the terms that cancel in it
    bool passed;
  };

  bool passed = true;
  double max_error = 0;
  Eigen::VectorXd gradient{};
  Eigen::VectorXd finite_difference{};  // NaN for parameters that were checked only through random directions
  std::vector<Row> rows{};
  std::vector<std::uint32_t> unused{};  // the parameters that reach no cost
  std::vector<std::string> names{};     // of the parameters
};

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const GradientCheck& check);

namespace detail {

// What a check needs of a solver.
struct Differentiable {
  std::function<double(const Values&)> value;
  std::function<Eigen::VectorXd(const Values&)> gradient;
};

using MakeDifferentiable = std::function<Differentiable(const Options&)>;

// `gradient` has been computed in this precision, under `options`.
template <Precision Scalar>
GradientCheck check_against_differences(const Definition& definition, const Values& p, const Options& options,
                                        const Values& gradient);

// The same for any F, with differences at `tight_rtol`. `names` has those of its parameters.
template <Precision Scalar>
GradientCheck check_against_differences(const MakeDifferentiable& make, std::vector<std::string> names, const Values& p,
                                        const Options& options, const Values& gradient, double tight_rtol);

}  // namespace detail

template <int N, int M, Precision Scalar>
GradientCheck check_gradient(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return detail::check_against_differences<Scalar>(detail::Access::inside(problem), p, options,
                                                   gradient(problem, p, options).gradient);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/checks/gradient_checker.hpp"
#endif
