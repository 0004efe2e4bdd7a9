#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "costate/optimize/lbfgs.hpp"
#include "costate/sensitivity/solver.hpp"

namespace costate {

struct MinimizeOptions {
  Values lower{};  // one for each parameter, or one for all
  Values upper{};
  Options solver{};
  int max_iterations = 1000;
};

template <Precision Scalar = double>
struct Minimum {
  Eigen::VectorX<Scalar> parameters{};
  Scalar value = 0;
  bool converged = false;
  std::string reason{};  // why the search stopped
  int iterations = 0;
  int evaluations = 0;
};

template <Precision Scalar>
std::ostream& operator<<(std::ostream& out, const Minimum<Scalar>& minimum) {
  out << (minimum.converged ? "converged" : "NOT converged") << " after " << minimum.iterations << " iterations and "
      << minimum.evaluations << " gradients: " << minimum.reason << "\nF = " << minimum.value << '\n';
  for (Eigen::Index i = 0; i < minimum.parameters.size(); ++i) {
    out << "p[" << i << "] = " << minimum.parameters[i] << '\n';
  }
  return out;
}

namespace detail {

inline Bounds<Eigen::VectorXd> read_bounds(const MinimizeOptions& options, std::size_t size) {
  const List<double> lower = broadcast(options.lower, size, -infinity, "lower");
  const List<double> upper = broadcast(options.upper, size, infinity, "upper");
  for (std::size_t i = 0; i < size; ++i) {
    if (!(lower[i] <= upper[i])) {
      misuse("the bounds of p[", i, "] are ", lower[i], " and ", upper[i], ", expected lower <= upper");
    }
  }
  return {to_eigen(lower.data(), size), to_eigen(upper.data(), size)};
}

}  // namespace detail

inline namespace COSTATE_ABI {

// A local minimum of F near `start`. The search backs away from points where the solve fails; at the start itself a
// failure is thrown.
template <int N, int M, Precision Scalar>
Minimum<Scalar> minimize(const Problem<N, M, Scalar>& problem, const Values& start,
                         const MinimizeOptions& options = {}) {
  detail::require_size(start, problem.definition().parameters, "p");
  detail::require_finite(start, "p");
  using Point = Eigen::VectorX<std::common_type_t<Scalar, double>>;
  const detail::Bounds<Point> bounds = detail::read_bounds(options, start.size());
  Solver solver(problem, options.solver);
  Minimum<Scalar> minimum;
  std::string failure;
  const auto evaluate = [&](const Eigen::VectorXd& p) {
    ++minimum.evaluations;
    const Gradient<Scalar> result = solver.gradient(p);
    return detail::Iterate<Point>{p, result.value, result.gradient.template cast<double>()};
  };
  const auto try_evaluate = [&](const Eigen::VectorXd& p) -> std::optional<detail::Iterate<Point>> {
    std::optional<detail::Iterate<Point>> result;
    detail::succeeds([&] { result = evaluate(p); }, &failure);
    return result;
  };

  const double noise = std::max(1e-3 * options.solver.rtol, 8 * detail::epsilon<Scalar>);
  detail::Lbfgs<Point> search(try_evaluate, evaluate(bounds.project(detail::to_eigen(start.begin(), start.size()))),
                              bounds, noise);
  detail::Progress progress = detail::Progress::moved;
  for (; progress == detail::Progress::moved && minimum.iterations < options.max_iterations; ++minimum.iterations) {
    progress = search.step();
  }
  minimum.parameters = search.best().p.template cast<Scalar>();
  minimum.value = static_cast<Scalar>(search.best().value);
  minimum.converged = progress == detail::Progress::converged;
  if (progress == detail::Progress::stuck) {
    minimum.reason = "F falls towards points where the solve fails (" + failure + ")";
  } else {
    minimum.reason = minimum.converged ? "F no longer falls" : "max_iterations was reached";
  }
  return minimum;
}

}  // namespace COSTATE_ABI
}  // namespace costate
