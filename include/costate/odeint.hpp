// A problem as systems for Boost.Odeint, for a program that wants to integrate it with Odeint's own steppers and loops.
// examples/odeint_adjoint.cpp takes the three steps of the adjoint method that way. To use an Odeint stepper inside
// costate instead, pass it as Options::stepper.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/stepper_categories.hpp>
#include <concepts>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/span.hpp"
#include "costate/problem.hpp"

namespace costate {

namespace detail {
template <Precision Scalar>
class PointwiseEquations;
}  // namespace detail

// A state as Odeint's users hold it: a std::vector, a std::array, an Eigen vector or the like.
template <class Vector>
concept OdeintVector = requires(const Vector& y) {
  y.size();
  y[0];
};

// An explicit ODE without events, at one p. Its systems are callables (y, dydt, t) on any OdeintVector. They share
// their kernels with this object and its copies, so each thread needs an object of its own.
template <Precision Scalar = double>
class OdeintProblem {
 public:
  using State = std::vector<Scalar>;

  template <int N, int M>
  OdeintProblem(const Problem<N, M, Scalar>& problem, const Values& p)
      : OdeintProblem(detail::Access::inside(problem), p) {}

  [[nodiscard]] double start_time() const;
  [[nodiscard]] double end_time() const;

  // The forward system is for y = (x, the integral of the running cost). It also takes x alone.
  [[nodiscard]] State initial_state() const;

  [[nodiscard]] auto dynamics() const {
    return [self = *this, y = State(), dydt = State()](const auto& in, auto& out, double t) mutable {
      self.evaluate_dynamics(t, read(in, y), dydt);
      write(dydt, out);
    };
  }

  // F, from y at the end.
  template <OdeintVector Vector = State>
  [[nodiscard]] Scalar value(const Vector& final_state) const {
    return value_of(copy_of(final_state));
  }

  // The adjoint system is for z = (w, G): the costate, and the gradient so far. It starts at the end, from the
  // derivatives of the terminal cost.
  template <OdeintVector Vector = State>
  [[nodiscard]] State final_adjoint(const Vector& final_state) const {
    return final_adjoint_of(copy_of(final_state));
  }

  // `state_at(t)` gives x or y along the forward solution, as an OdeintTrajectory or a Trajectory does.
  template <std::invocable<double> StateAt>
  [[nodiscard]] auto adjoint(StateAt state_at) const {
    return [self = *this, state_at, y = State(), z = State(), dzdt = State()](const auto& in, auto& out,
                                                                              double t) mutable {
      self.evaluate_adjoint(t, read(state_at(t), y), read(in, z), dzdt);
      write(dzdt, out);
    };
  }

  // dF/dp = G + (dx(t0)/dp)' w, from z at the start.
  template <OdeintVector Vector = State>
  [[nodiscard]] Eigen::VectorX<Scalar> gradient(const Vector& initial_adjoint) const {
    return gradient_of(copy_of(initial_adjoint));
  }

 private:
  OdeintProblem(const detail::Definition& definition, const Values& p);

  template <OdeintVector From>
  static const State& read(const From& from, State& to) {
    to.resize(static_cast<std::size_t>(from.size()));
    for (decltype(from.size()) i = 0; i < from.size(); ++i) {
      to[static_cast<std::size_t>(i)] = static_cast<Scalar>(from[i]);
    }
    return to;
  }

  template <OdeintVector From>
  static State copy_of(const From& from) {
    State copy;
    read(from, copy);
    return copy;
  }

  template <OdeintVector To>
  static void write(const State& from, To& to) {
    if (std::cmp_not_equal(to.size(), from.size())) {
      detail::misuse("the vector for the derivative has ", to.size(), " entries, expected ", from.size());
    }
    for (decltype(to.size()) i = 0; i < to.size(); ++i) {
      to[i] = from[static_cast<std::size_t>(i)];
    }
  }

  [[nodiscard]] Scalar value_of(const State& final_state) const;
  [[nodiscard]] State final_adjoint_of(const State& final_state) const;
  [[nodiscard]] Eigen::VectorX<Scalar> gradient_of(const State& initial_adjoint) const;
  void evaluate_dynamics(double t, const State& y, State& dydt) const;
  void evaluate_adjoint(double t, const State& y, const State& z, State& dzdt) const;

  std::shared_ptr<detail::PointwiseEquations<Scalar>> equations_;
};

// An Odeint stepper that controls its error, from make_controlled or make_dense_output.
template <class Stepper>
concept OdeintAdaptiveStepper =
    std::derived_from<typename Stepper::stepper_category, boost::numeric::odeint::controlled_stepper_tag> ||
    std::derived_from<typename Stepper::stepper_category, boost::numeric::odeint::dense_output_stepper_tag>;

// An observer for Odeint that records one forward solution, and then gives y(t) at any time in it. Pass it by std::ref.
// It integrates from the recorded time before t, so y(t) is accurate however far apart those times are.
template <OdeintAdaptiveStepper Stepper, Precision Scalar = double>
class OdeintTrajectory {
 public:
  using State = typename Stepper::state_type;

  OdeintTrajectory(const OdeintProblem<Scalar>& problem, Stepper stepper)
      : problem_(problem), stepper_(std::move(stepper)) {}

  void operator()(const State& y, double t) {
    if (!times_.empty() && span().before(t, times_.back())) {
      detail::misuse("the OdeintTrajectory has reached t = ", times_.back(), " and is now given t = ", t,
                     "; make a new one for each forward solution");
    }
    times_.push_back(t);
    states_.push_back(y);
  }

  State operator()(double t) const {
    if (times_.empty()) {
      detail::misuse("the OdeintTrajectory has recorded nothing; pass it to Odeint as the observer, inside std::ref");
    }
    const detail::Span recorded{times_.front(), times_.back()};
    if (!recorded.contains<Scalar>(t)) {
      detail::misuse("the time ", t, " is outside the recorded solution, from ", recorded.start, " to ", recorded.end,
                     "; record the whole span, and integrate the adjoint with a stepper from make_controlled");
    }
    const auto after =
        std::partition_point(times_.begin() + 1, times_.end(), [&](double node) { return !span().before(t, node); });
    const auto node = static_cast<std::size_t>(after - times_.begin()) - 1;
    State y = states_[node];
    if (t != times_[node]) {
      boost::numeric::odeint::integrate_adaptive(stepper_, problem_.dynamics(), y, times_[node], t, t - times_[node]);
    }
    return y;
  }

 private:
  [[nodiscard]] detail::Span span() const { return {problem_.start_time(), problem_.end_time()}; }

  OdeintProblem<Scalar> problem_;
  Stepper stepper_;
  std::vector<double> times_;
  std::vector<State> states_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/definitions/odeint.hpp"
#endif
