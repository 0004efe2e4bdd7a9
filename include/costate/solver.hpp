#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "costate/adjoint_integrator.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sensitivity/checks/error_bars.hpp"
#include "costate/detail/sensitivity/tangent_problem.hpp"

namespace costate::detail {
template <Precision Scalar>
class MemberSolver;
}

namespace costate {

// Solves one problem many times. It copies the problem and keeps kernels and memory between calls, so each thread needs
// its own. Results stay valid after later calls.
template <Precision Scalar>
class Solver : private ForwardIntegrator<Scalar> {
  using Forward = ForwardIntegrator<Scalar>;

 public:
  template <int N, int M>
  explicit Solver(const Problem<N, M, Scalar>& problem, const Options& options = {}) : Forward(problem, options) {}

  Solver(const detail::Definition& definition, const Options& options) : Forward(definition, options) {}

  using Forward::initial_state;
  using Forward::options;
  using Forward::set;

  // F alone.
  Scalar value(const Values& p) { return Forward::integrate(p); }

  Solution<Scalar> solve(const Values& p) {
    return {Forward::integrate(p, detail::Keep::what_fits),
            Forward::state(),
            Forward::predictions(),
            Forward::stats(),
            Forward::events(),
            Forward::final_time()};
  }

  Gradient<Scalar> gradient(const Values& p) {
    std::optional<Gradient<Scalar>> result = Forward::gradient_in_lanes(p);
    return result ? std::move(*result) : gradient_of(*this, p);
  }

  // With an estimate of the error in F and in each entry of the gradient, for about four times the work.
  GradientWithError<Scalar> gradient_with_error(const Values& p) {
    const detail::MaskedTraps traps;
    GradientWithError<Scalar> result{unverified_gradient(p)};
    result.rtol = Forward::parts().settings.rtol;
    const detail::Span run{Forward::parts().span().start, result.final_time};
    const auto finer = twin<double>(detail::refined(options(), result.rtol, 30, run.length())).unverified_gradient(p);
    const auto finest =
        twin<double>(detail::refined(options(), result.rtol, 1000, run.length())).unverified_gradient(p);
    const double rounding = detail::shared_rounding(finest, run);
    result.value_error = detail::error_bar(result.value, finer.value, finest.value, rounding);
    result.gradient_error.resize(result.gradient.size());
    for (Eigen::Index i = 0; i < result.gradient.size(); ++i) {
      result.gradient_error[i] = detail::error_bar(result.gradient[i], finer.gradient[i], finest.gradient[i], rounding);
    }
    return result;
  }

  // Finds the tolerance. An entry that no tolerance resolves, as when its terms cancel, is held to the accuracy of the
  // largest.
  GradientWithError<Scalar> gradient_within(const Values& p, const Accuracy& accuracy) {
    const detail::MaskedTraps traps;
    if (!(accuracy.relative >= 0 && accuracy.absolute >= 0 && accuracy.relative + accuracy.absolute > 0) ||
        options().steps > 0) {
      detail::misuse("the accuracy is ", accuracy.relative, " and ", accuracy.absolute,
                     " with steps = ", options().steps, ", expected a positive accuracy and adaptive steps");
    }
    Options trial = options();
    trial.atol = {};
    trial.rtol = std::min(accuracy.relative > 0 ? accuracy.relative / 10 : trial.rtol, 1e-4);
    for (;;) {
      GradientWithError<Scalar> result = twin<Scalar>(trial).gradient_with_error(p);
      const bool at_limit = result.rtol <= 8 * detail::epsilon<Scalar>;
      const double largest = result.gradient.template lpNorm<Eigen::Infinity>();
      double excess = 0;
      for (Eigen::Index i = 0; i < result.gradient.size(); ++i) {
        const double size = at_limit ? largest : std::abs(result.gradient[i]);
        excess = std::fmax(excess, result.gradient_error[i] / (accuracy.relative * size + accuracy.absolute));
      }
      if (excess <= 1) {
        return result;
      }
      if (at_limit) {
        detail::fail(ErrorKind::limit, "the error of the gradient is ", excess,
                     " times that asked for even at rtol = ", result.rtol,
                     "; ask for less, or give an absolute accuracy if the gradient is near zero");
      }
      trial.rtol = result.rtol / std::min(5 * excess, 1e4);
    }
  }

  // The Hessian of F times v, for about three times the work of a gradient.
  Eigen::VectorX<Scalar> hessian_product(const Values& p, const Values& v) {
    detail::require_size(v, Forward::definition().parameters, "v");
    detail::require_finite<Scalar>(v, "v");
    Forward& tangent = prepare_tangent_problem(p);
    tangent.set(tangent.definition().constants.back(), v);
    return gradient_of(tangent, p).gradient;
  }

  // One product for each parameter, made symmetric.
  Eigen::MatrixX<Scalar> hessian(const Values& p) {
    Forward& tangent = prepare_tangent_problem(p);
    const auto m = static_cast<Eigen::Index>(p.size());
    Eigen::MatrixX<Scalar> matrix(m, m);
    for (Eigen::Index k = 0; k < m; ++k) {
      tangent.set(tangent.definition().constants.back(), Eigen::VectorXd::Unit(m, k));
      matrix.col(k) = gradient_of(tangent, p).gradient;
    }
    return (matrix + matrix.transpose()) / 2;
  }

  // x(t) and dx(t)/dp, and with them F and its gradient, which are zero if the problem has no cost.
  Gradient<Scalar> sensitivities(const Values& p) {
    Forward::integrate(p, detail::Keep::everything);
    return Forward::differentiate(true);
  }

  // Of the least-squares costs. The Jacobian comes from forward sensitivities.
  Residuals<Scalar> residuals(const Values& p, Jacobian jacobian = Jacobian::accurate) {
    const detail::MaskedTraps traps;
    Forward::integrate(p, detail::Keep::what_fits);
    const auto m = static_cast<Eigen::Index>(jacobian == Jacobian::none ? 0 : p.size());
    Eigen::MatrixX<Scalar> derivatives(m, Forward::parts().costs.predictions().size());
    if (m > 0) {
      differentiate_residuals(derivatives.data(), jacobian == Jacobian::rough);
    }
    const Eigen::Index count = Forward::definition().count_residuals();
    Residuals<Scalar> result{Eigen::VectorX<Scalar>(count), Eigen::MatrixX<Scalar>(count, m)};
    Eigen::Index next = 0;
    for_each_residual([&](double residual, double /*prediction*/, std::size_t place) {
      result.values[next] = static_cast<Scalar>(residual);
      result.jacobian.row(next++) = derivatives.col(static_cast<Eigen::Index>(place));
    });
    return result;
  }

  // The gradient of a loss computed elsewhere, whose derivative with respect to x(times[k]) is row k of `cotangents`.
  // The problem's own costs take no part.
  template <class Derived>
  Eigen::VectorX<Scalar> pullback(const Values& p, const Values& times, const Eigen::DenseBase<Derived>& cotangents) {
    Forward& forward = *this;
    forward.integrate(p);
    const AdjointSolution<Scalar> adjoint = AdjointIntegrator(forward).integrate(times, cotangents);
    return adjoint.direct_gradient + forward.through_initial_state(adjoint.initial_costate);
  }

  // Returns F and writes dF/dp, as optimisers expect. A vector that can be resized is.
  template <class Output>
    requires requires(Output& output) { output[0] = Scalar{}; }
  Scalar operator()(const Values& p, Output&& gradient_out) {
    const Gradient<Scalar> result = gradient(p);
    using Plain = std::remove_cvref_t<Output>;
    if constexpr (std::same_as<Plain, Eigen::VectorX<Scalar>> || std::same_as<Plain, std::vector<Scalar>>) {
      gradient_out.resize(static_cast<decltype(gradient_out.size())>(p.size()));
    }
    if (std::cmp_not_equal(gradient_out.size(), p.size())) {
      detail::misuse("the vector for the gradient has ", gradient_out.size(), " entries, expected ", p.size());
    }
    std::ranges::copy(result.gradient, gradient_out.begin());
    return result.value;
  }

 private:
  template <Precision>
  friend class Solver;
  template <Precision>
  friend class detail::MemberSolver;

  using Forward::parts;
  using Forward::vary;

  static Gradient<Scalar> gradient_of(Forward& forward, const Values& p) {
    // 1. Solve for x(t0) and integrate forward.
    forward.integrate(p);
    if (forward.options().method == GradientMethod::forward_sensitivities) {
      forward.require_cost();
      return forward.differentiate(forward.options().keep_trajectory);
    }
    // 2. Integrate the costate backward, and with it the gradient integral.
    AdjointSolution<Scalar> adjoint = AdjointIntegrator(forward).integrate();
    // 3. Add what comes through the initial state.
    adjoint.direct_gradient += forward.through_initial_state(adjoint.initial_costate);

    return {forward.value(),
            std::move(adjoint.direct_gradient),
            forward.options().keep_trajectory ? forward.state() : Trajectory<Scalar>(),
            std::move(adjoint.costate),
            std::move(adjoint.stats),
            {},
            forward.events(),
            forward.final_time()};
  }

  // For error bars, which say themselves how far the result can be trusted.
  Gradient<Scalar> unverified_gradient(const Values& p) {
    struct Pause {
      bool& verifies;
      ~Pause() { verifies = true; }
    };
    const Pause pause{Forward::engine_->verifies = false};
    return gradient(p);
  }

  // Visits each residual with its prediction, both over sigma, and its place among the predictions.
  template <std::invocable<double, double, std::size_t> Visit>
  void for_each_residual(Visit visit) const {
    const detail::PointCosts<Scalar>& costs = Forward::parts().costs;
    Forward::definition().for_each_residual([&](std::size_t cost, Eigen::Index row, Eigen::Index column) {
      const detail::Sample sample{0, cost, row};
      const std::size_t place = costs.place(sample, column);
      visit(costs.residual(sample, column), costs.predictions().data()[place] / costs.cost(cost).sigma_of(row, column),
            place);
    });
  }

  // Writes the derivatives of each prediction over sigma, one prediction after another.
  void differentiate_residuals(Scalar* derivatives, bool rough) {
    constexpr double rough_rtol = 1e-7;
    // A rough Jacobian also gives the standard errors, so it is held to the accuracy of this tolerance.
    constexpr double rough_standard = rough_rtol / 10;
    // A prediction below this share of the largest may be zero in truth, and is not held to its own size.
    constexpr double small_prediction = 1e-3;
    auto& pass = Forward::sensitivity_pass();
    const auto run = [&](double least_rtol = 0) { return Forward::run_sensitivities(false, derivatives, least_rtol); };
    if (rough && options().rtol < rough_standard && !run(rough_rtol).is_doubtful(rough_standard)) {
      return;
    }
    const auto outcome = [&](const detail::Amplification& found) {
      const std::size_t m = Forward::definition().parameters;
      double largest = 0;
      for_each_residual(
          [&](double, double prediction, std::size_t) { largest = std::max(largest, std::abs(prediction)); });
      const auto count = static_cast<double>(Forward::definition().count_residuals());
      const double least = std::max(small_prediction * largest, found.cost_balance / count);
      detail::Outcome rows(m);
      for_each_residual([&](double residual, double prediction, std::size_t place) {
        rows.add({residual, std::abs(prediction) + least, largest}, derivatives + place * m);
      });
      return rows;
    };
    Forward::run_verified(pass, run, outcome, false);
  }

  // The same problem, constants and data.
  template <Precision Other>
  [[nodiscard]] Solver<Other> twin(const Options& options) const {
    Solver<Other> other(Forward::definition(), options);
    std::ranges::copy(Forward::parts().model.constants(), other.parts().model.constants().begin());
    return other;
  }

  Forward& prepare_tangent_problem(const Values& p) {
    const detail::MaskedTraps traps;
    detail::Parts<Scalar>& parts = Forward::parts();
    std::unique_ptr<Forward>& tangent = Forward::engine_->second_order;
    Forward::require_cost();
    if (!tangent) {
      const detail::TangentProblem<Scalar> problem(Forward::definition());
      tangent = std::make_unique<Forward>(problem.definition(), problem.options_for(options()));
    }
    std::ranges::copy(parts.model.constants(), tangent->parts().model.constants().begin());
    Forward::integrate(p, detail::Keep::what_fits);
    // A jump that has the size zero at p, by chance, shows at a point nearby.
    const bool moves = detail::refuse_moving_jumps(parts);
    for (const double step : {1e-3, -1e-3}) {
      if (moves && detail::succeeds([&] { Forward::integrate(detail::nearby(p, step), detail::Keep::what_fits); })) {
        detail::refuse_moving_jumps(parts);
        break;
      }
    }
    return *tangent;
  }
};

template <int N, int M, Precision Scalar>
Solution<Scalar> solve(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).solve(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> gradient(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).gradient(p);
}

template <int N, int M, Precision Scalar>
GradientWithError<Scalar> gradient_with_error(const Problem<N, M, Scalar>& problem, const Values& p,
                                              const Options& options = {}) {
  return Solver(problem, options).gradient_with_error(p);
}

template <int N, int M, Precision Scalar>
GradientWithError<Scalar> gradient_within(const Problem<N, M, Scalar>& problem, const Values& p,
                                          const Accuracy& accuracy, const Options& options = {}) {
  return Solver(problem, options).gradient_within(p, accuracy);
}

template <int N, int M, Precision Scalar>
Eigen::VectorX<Scalar> hessian_product(const Problem<N, M, Scalar>& problem, const Values& p, const Values& v,
                                       const Options& options = {}) {
  return Solver(problem, options).hessian_product(p, v);
}

template <int N, int M, Precision Scalar>
Eigen::MatrixX<Scalar> hessian(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).hessian(p);
}

template <int N, int M, Precision Scalar>
Gradient<Scalar> sensitivities(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  return Solver(problem, options).sensitivities(p);
}

}  // namespace costate
