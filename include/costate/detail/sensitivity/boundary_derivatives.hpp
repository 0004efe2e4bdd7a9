// The derivatives at both ends of a solve. The costate starts from the terminal cost, and moving an end of the span is
// worth the Hamiltonian H = w' xdot + f there:
//
//   w(T) = Phi_x,    dF/dT = H(T) + Phi_t,    dF/dt0 = -H(t0).
//
// The initial state adds  w(t0)' dx0/dp.  For an initial condition g(x0, p) = 0 the implicit function theorem gives
// w' dx0/dp = -(g_x^-T w)' g_p.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "costate/detail/sensitivity/function_derivatives.hpp"
#include "costate/detail/sensitivity/jumps/arc_ends.hpp"

namespace costate::detail {

// In each call `weight` is 1, or 0 to leave the problem's costs out.
template <Precision Scalar>
class BoundaryDerivatives {
 public:
  BoundaryDerivatives(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions)
      : solution_(solution),
        model_(solution.model()),
        functions_(functions),
        ends_(solution),
        seed_(model_.written_states()),
        ones_(model_.shape().lanes, 1) {}

  // Adds the terminal cost, and the motion of the end.
  void add_end(Scalar weight, Adjoint<Scalar>& adjoint) {
    const std::size_t arc = solution_.arcs().size() - 1;
    const bool moves = solution_.is_stop(arc) ? solution_.arcs()[arc].firing.moves : model_.end() != nullptr;
    if (weight != 0 && model_.terminal_cost() != nullptr) {
      adjoint.by_end +=
          functions_.pull_back(*model_.terminal_cost(), at(solution_.end_time(), solution_.last_state(arc)),
                               ones_.data(), adjoint.costate.data(), adjoint.gradient.data(), moves);
    }
    adjoint.by_end += ends_.pull_back_into(arc, moves, weight, adjoint);
  }

  // Adds the motion of the start, once the costate has arrived there. It then is the costate of the state as given.
  void add_start(Scalar weight, Adjoint<Scalar>& adjoint) {
    if (model_.start() != nullptr) {
      adjoint.by_start -= ends_.first_hamiltonian(0, weight, adjoint);
    }
    if (model_.reduction() != nullptr) {
      adjoint.by_start += model_.reduction()->pull_back(start(), adjoint.costate.data(), adjoint.gradient.data());
    }
  }

  // Adds to the gradient what comes through the ends of the span.
  void add_span(Adjoint<Scalar>& adjoint) {
    for (const auto& [function, derivative] :
         {std::pair{model_.start(), adjoint.by_start}, std::pair{model_.end(), adjoint.by_end}}) {
      if (function != nullptr) {
        const auto seed = static_cast<Scalar>(derivative);
        functions_.pull_back(*function, at(solution_.span().start, nullptr), &seed, nullptr, adjoint.gradient.data());
      }
    }
  }

  // Adds w' dx0/dp to the gradient.
  void add_initial_state(const Scalar* costate, Scalar* gradient) {
    const InitialState& initial = model_.definition().initial;
    if (!initial.callable) {
      return;
    }
    std::fill(seed_.begin(), seed_.end(), 0);
    add_scaled(seed_.data(), initial.is_condition() ? -1 : 1, costate, seed_.size());
    if (initial.is_condition()) {
      solution_.initial_root()->factors(true).solve(seed_.data());
    }
    functions_.pull_back(*model_.initial(), start(), seed_.data(), nullptr, gradient);
  }

  // Writes dx0/dp_k to columns that are zero and `stride` apart.
  void differentiate_initial_state(Scalar* columns, std::size_t stride) {
    const InitialState& initial = model_.definition().initial;
    if (!initial.callable) {
      return;
    }
    Lu<Scalar>* const lu = initial.is_condition() ? &solution_.initial_root()->factors(false) : nullptr;
    const Mode<Scalar> mode = functions_.differentiable_mode(*model_.initial(), start());
    Buffer<Scalar> unit(model_.parameters());
    std::fill(seed_.begin(), seed_.end(), 0);
    for (const std::size_t k : mode.path->parameters()) {
      Scalar* const column = columns + k * stride;
      unit[k] = lu != nullptr ? -1 : 1;
      mode.path->kernel(Derived::tangent_of_state_parameters)(
          start().with_regions(mode.regions),
          {{Slot::state_tangent, seed_.data()}, {Slot::parameter_tangent, unit.data()}}, {column});
      unit[k] = 0;
      if (lu != nullptr) {
        lu->solve(column);
      }
      if (!all_finite(column, seed_.size())) {
        functions_.fail_derivative(*model_.initial(), start(), set_of(Slot::parameters));
      }
    }
  }

  // Takes those columns onto the constraints of a DAE of higher index. The start has the derivatives `time_derivative`.
  void project_columns(Scalar* columns, std::size_t stride, const Scalar* time_derivative) {
    Buffer<Scalar> unit(model_.reduction() == nullptr ? 0 : model_.parameters());
    for (std::size_t k = 0; k < unit.size(); ++k) {
      unit[k] = 1;
      model_.reduction()->push_forward(start(), unit.data(), time_derivative[k], columns + k * stride);
      unit[k] = 0;
    }
  }

  // The last check of a pass.
  void require_finite(const Buffer<Scalar>& gradient) const {
    if (const std::size_t i = first_not_finite(gradient.data(), gradient.size()); i < gradient.size()) {
      fail(ErrorKind::not_finite, "the derivative of ", model_.dynamics_name(), " with respect to p[", i,
           "] is NaN or infinite between t = ", solution_.span().start, " and ", solution_.span().end, "; ",
           unknown_culprit(solution_.arcs()[0].path->graph()).remedy);
    }
  }

 private:
  [[nodiscard]] Inputs<Scalar> at(double t, const Scalar* x) const { return solution_.fixed_inputs().at(t, x); }
  [[nodiscard]] Inputs<Scalar> start() const { return solution_.given_start(); }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  FunctionDerivatives<Scalar>& functions_;
  ArcEnds<Scalar> ends_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> ones_;  // the seed of the terminal cost in each lane
};

}  // namespace costate::detail
