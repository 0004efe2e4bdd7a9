#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/forward_integrator.hpp"

namespace costate {

template <Precision Scalar = double>
struct AdjointSolution {
  Eigen::VectorX<Scalar> initial_costate{};  // dF/dx(t0)
  Eigen::VectorX<Scalar> direct_gradient{};  // dF/dp with x(t0) held fixed
  Trajectory<Scalar> costate{};              // with Options::keep_trajectory
  Stats stats{};                             // of both passes
};

// Integrates the costate in reverse time along the latest solution of a ForwardIntegrator, under its options. The
// discrete adjoint may repeat that solution on a finer mesh.
template <Precision Scalar = double>
class AdjointIntegrator {
 public:
  // `forward` must outlive this object.
  explicit AdjointIntegrator(ForwardIntegrator<Scalar>& forward) : forward_(&forward) {}

  // For the problem's own costs.
  AdjointSolution<Scalar> integrate() {
    forward_->require_cost();
    return run(nullptr);
  }

  // For a loss computed elsewhere, whose derivative with respect to x(times[k]) is row k of `cotangents`.
  template <class Derived>
  AdjointSolution<Scalar> integrate(const Values& times, const Eigen::DenseBase<Derived>& cotangents) {
    const detail::MaskedTraps traps;
    detail::ExternalLoss loss{{}, detail::to_table(cotangents)};
    const std::size_t states = forward_->definition().states;
    if (std::cmp_not_equal(cotangents.rows(), times.size()) || std::cmp_not_equal(cotangents.cols(), states)) {
      detail::misuse("the cotangents are ", cotangents.rows(), " x ", cotangents.cols(), ", expected ", times.size(),
                     " x ", states, ": a row for each time");
    }
    if (!loss.cotangents.allFinite()) {
      detail::misuse("the cotangents hold NaN or infinity, expected finite numbers");
    }
    detail::require_finite(times, "times");
    loss.timetable.add(times, 0);
    loss.timetable.fit_to<Scalar>(forward_->solved().parts.span());
    return run(&loss);
  }

 private:
  AdjointSolution<Scalar> run(const detail::ExternalLoss* loss) {
    const detail::MaskedTraps traps;
    auto& engine = forward_->solved();
    const auto sweep = [&] { return engine.reverse.run(engine.forward, loss); };
    const auto outcome = [&](const detail::Amplification& found) {
      return forward_->outcome_of_cost(engine.reverse.gradient(), found, loss == nullptr);
    };
    forward_->run_verified(engine.reverse, sweep, outcome, loss == nullptr);
    const detail::Cotangents<Scalar>& bars = engine.reverse.cotangents();
    AdjointSolution<Scalar> solution{
        .initial_costate = detail::to_eigen(bars.state.data(), engine.parts.model.states()),
        .direct_gradient = detail::to_eigen(bars.parameters.data(), bars.parameters.size()),
        .stats = forward_->stats_with(engine.reverse.method(), engine.reverse.work(), engine.reverse.linear_solver())};
    if (forward_->options().keep_trajectory) {
      solution.costate = detail::Access::make<Trajectory<Scalar>>(engine.reverse.costate());
    }
    return solution;
  }

  ForwardIntegrator<Scalar>* forward_;
};

}  // namespace costate
