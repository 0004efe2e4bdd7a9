// An objective with constraints  lower <= g(p) <= upper.  Each g is a function of p, or the F of a problem.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <utility>
#include <vector>

#include "costate/objective.hpp"

namespace costate {

// A Problem, an Objective, or a callable that takes p and returns a scalar.
template <class T>
concept Functional = std::copy_constructible<T> && !Arithmetic<T>;

template <Precision Scalar = double>
class ConstrainedProblem {
 public:
  struct Constraint {
    Objective<Scalar> function;
    double lower;
    double upper;
  };

  explicit ConstrainedProblem(Objective<Scalar> objective) : objective_(std::move(objective)) {}

  template <int N, int M>
  explicit ConstrainedProblem(const Problem<N, M, Scalar>& problem) : objective_(problem) {}

  // The objective is a function of p alone, without an ODE.
  template <Functional Fn>
  ConstrainedProblem(Eigen::Index parameters, Fn objective) : objective_(parameters) {
    objective_.add(std::move(objective));
  }

  // Requires g = value.
  template <Functional G>
  void equality(G g, double value = 0) {
    between(std::move(g), value, value);
  }

  // Requires g <= most.
  template <Functional G>
  void inequality(G g, double most = 0) {
    between(std::move(g), -detail::infinity, most);
  }

  // Requires lower <= g <= upper. Either limit may be infinite.
  template <Functional G>
  void between(G g, double lower, double upper) {
    if (!(lower <= upper && lower < detail::infinity && upper > -detail::infinity)) {
      detail::misuse("constraint #", constraints_.size(), " has the limits ", lower, " and ", upper,
                     ", expected lower <= upper");
    }
    Objective<Scalar> function(objective_.parameters());
    if constexpr (std::same_as<G, Objective<Scalar>>) {
      if (g.parameters() != function.parameters()) {
        detail::misuse("constraint #", constraints_.size(), " has ", g.parameters(), " parameters, expected ",
                       function.parameters());
      }
      function = std::move(g);
    } else {
      function.add(std::move(g));
    }
    constraints_.push_back({std::move(function), lower, upper});
  }

  [[nodiscard]] const Objective<Scalar>& objective() const { return objective_; }
  [[nodiscard]] const std::vector<Constraint>& constraints() const { return constraints_; }

 private:
  Objective<Scalar> objective_;
  std::vector<Constraint> constraints_;
};

}  // namespace costate
