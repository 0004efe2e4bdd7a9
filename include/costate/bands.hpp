// After a fit: how far an output of the model is known at each time, and where a new measurement of it will fall.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/minimum.hpp"
#include "costate/options.hpp"
#include "costate/problem.hpp"
#include "costate/progress.hpp"

namespace costate {

struct BandOptions {
  double level = 0.95;
  Sigma sigma{};              // of a new measurement; by default the noise that the fit has estimated
  std::vector<int> places{};  // as in Objective::add, if the problem takes only some of the fitted parameters
  Options solver{};
  Progress progress = Progress::on_terminal;
};

// Each matrix has a row for each time and a column for each output. A band that the data leave open is infinite.
struct Bands {
  double level = 0;
  Eigen::VectorXd times{};
  Eigen::MatrixXd value{};  // at the fitted parameters
  Eigen::MatrixXd lower{};  // of the confidence band, which holds the true output
  Eigen::MatrixXd upper{};
  Eigen::MatrixXd prediction_lower{};  // of the band that holds a new measurement; NaN if its noise is not known
  Eigen::MatrixXd prediction_upper{};
};

namespace detail {

// One of the two callables is empty.
struct BandOutputs {
  Eigen::Index count;
  Callable values{};
  Likelihood::Noises noises{};
};

template <Precision Scalar>
Bands compute_bands(const Definition& problem, const Minimum<Scalar>& fit, const Values& times,
                    const BandOutputs& outputs, const BandOptions& options);

}  // namespace detail

// `fn` writes the outputs y, or returns the Noise of each as the callable of Problem::likelihood does.
template <int N, int M, Precision Scalar, ModelPart Fn>
Bands bands(const Problem<N, M, Scalar>& problem, const Minimum<Scalar>& fit, const Values& times, Eigen::Index outputs,
            Fn fn, const BandOptions& options = {}) {
  using X = detail::VectorArgument<detail::Slot::state, N>;
  using P = detail::VectorArgument<detail::Slot::parameters, M>;
  using T = detail::TimeArgument;
  detail::BandOutputs adapted{outputs};
  if constexpr (detail::ReturnsNoises<Fn, X, P, T>) {
    adapted.noises = detail::adapt_noises<X, P, T>(outputs, std::move(fn));
  } else {
    static_assert(detail::Writes<Fn, Vector<>, X, P, T>,
                  "costate: bands takes (const auto& x, const auto& p, auto t, auto& y), or (const auto& x, const "
                  "auto& p, auto t) and returns a Noise for each output");
    adapted.values =
        detail::adapt_vector<Eigen::Dynamic, X, P, T>("bands", "y", static_cast<std::size_t>(outputs), std::move(fn));
  }
  return detail::compute_bands(detail::Access::inside(problem), fit, times, adapted, options);
}

// With y = x.
template <int N, int M, Precision Scalar>
Bands bands(const Problem<N, M, Scalar>& problem, const Minimum<Scalar>& fit, const Values& times,
            const BandOptions& options = {}) {
  const auto states = static_cast<Eigen::Index>(detail::Access::inside(problem).states);
  return bands(
      problem, fit, times, states, [](const Vector<N>& x, const Vector<M>&, Real, Vector<>& y) { y = x; }, options);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/optimize/bands/bands_definitions.hpp"
#endif
