// A problem as systems for Boost.Odeint, for a program that wants to integrate it with Odeint's own steppers and loops.
// examples/odeint_adjoint.cpp takes the three steps of the adjoint method that way. To use an Odeint stepper inside
// costate instead, pass it as Options::stepper.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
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

// An explicit ODE without events, at one p. Its systems are callables (y, dydt, t) on any vector type with size() and
// operator[]. They share their kernels with this object and its copies, so each thread needs an object of its own.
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
  [[nodiscard]] Scalar value(const State& final_state) const;

  // The adjoint system is for z = (w, G): the costate, and the gradient so far. It starts at the end, from the
  // derivatives of the terminal cost.
  [[nodiscard]] State final_adjoint(const State& final_state) const;

  // `state_at(t)` gives x or y along the forward solution, as an OdeintPath or a Trajectory does.
  template <std::invocable<double> StateAt>
  [[nodiscard]] auto adjoint(StateAt state_at) const {
    return [self = *this, state_at, y = State(), z = State(), dzdt = State()](const auto& in, auto& out,
                                                                              double t) mutable {
      self.evaluate_adjoint(t, read(state_at(t), y), read(in, z), dzdt);
      write(dzdt, out);
    };
  }

  // dF/dp = G + (dx(t0)/dp)' w, from z at the start.
  [[nodiscard]] Eigen::VectorX<Scalar> gradient(const State& initial_adjoint) const;

 private:
  OdeintProblem(const detail::Definition& definition, const Values& p);

  template <class From>
  static const State& read(const From& from, State& to) {
    to.resize(static_cast<std::size_t>(from.size()));
    for (decltype(from.size()) i = 0; i < from.size(); ++i) {
      to[static_cast<std::size_t>(i)] = static_cast<Scalar>(from[i]);
    }
    return to;
  }

  template <class To>
  static void write(const State& from, To& to) {
    if (std::cmp_not_equal(to.size(), from.size())) {
      detail::misuse("the vector for the derivative has ", to.size(), " entries, expected ", from.size());
    }
    for (decltype(to.size()) i = 0; i < to.size(); ++i) {
      to[i] = from[static_cast<std::size_t>(i)];
    }
  }

  void evaluate_dynamics(double t, const State& y, State& dydt) const;
  void evaluate_adjoint(double t, const State& y, const State& z, State& dzdt) const;

  std::shared_ptr<detail::PointwiseEquations<Scalar>> equations_;
};

// An observer for Odeint that records a forward solution, and then gives y(t) at any time in it. Pass it by std::ref.
// It takes one step from the node before t, so that y(t) is as accurate as the nodes are.
template <class OdeintStepper, Precision Scalar = double>
class OdeintPath {
 public:
  using State = std::vector<Scalar>;

  // `stepper` is the plain explicit stepper of the forward solution, on a std::vector.
  OdeintPath(const OdeintProblem<Scalar>& problem, OdeintStepper stepper)
      : problem_(problem), stepper_(std::move(stepper)) {}

  void operator()(const State& y, double t) {
    times_.push_back(t);
    states_.push_back(y);
  }

  State operator()(double t) {
    if (times_.empty()) {
      detail::misuse("the OdeintPath has recorded nothing; pass it to Odeint as the observer, inside std::ref");
    }
    const detail::Span recorded{times_.front(), times_.back()};
    if (!recorded.contains<Scalar>(t)) {
      detail::misuse("the time ", t, " is outside the recorded solution, from ", recorded.start, " to ", recorded.end,
                     "; a dense-output stepper looks beyond the end, so use a controlled one");
    }
    const auto after =
        std::partition_point(times_.begin() + 1, times_.end(), [&](double node) { return !recorded.before(t, node); });
    const auto node = static_cast<std::size_t>(after - times_.begin()) - 1;
    auto system = problem_.dynamics();
    State y = states_[node];
    State slope(y.size());
    system(y, slope, times_[node]);
    stepper_.do_step(std::ref(system), y, slope, times_[node], t - times_[node]);
    return y;
  }

 private:
  OdeintProblem<Scalar> problem_;
  OdeintStepper stepper_;
  std::vector<double> times_;
  std::vector<State> states_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/sensitivity/definitions/odeint.hpp"
#endif
