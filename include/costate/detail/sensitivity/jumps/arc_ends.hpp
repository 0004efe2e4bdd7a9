// The slopes at the ends of an arc, and what it is worth to move those ends. If the end of an arc moves by dt, a number
// with the costate w moves by H dt, where H = w' xdot + f is the Hamiltonian there.
#pragma once

#include <cstddef>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/adjoint.hpp"

namespace costate::detail {

template <Precision Scalar>
class ArcEnds {
 public:
  explicit ArcEnds(ForwardSolution<Scalar>& solution)
      : solution_(solution), arcs_(solution.arcs()), shape_(solution.model().shape()), slope_(shape_.width()) {}

  // Each slope holds xdot and the running cost, and lasts until the next call.
  const Scalar* first_slope(std::size_t arc) {
    solution_.dynamics(arc).slope(arcs_[arc].extent.start, solution_.first_state(arc), arcs_.first_rate(arc),
                                  slope_.data());
    return slope_.data();
  }

  // A stiff right-hand side magnifies the error of the state, and the rate of an implicit step does not. In the
  // difference of two right-hand sides that error cancels, so there the slope is wanted `as_evaluated`.
  const Scalar* last_slope(std::size_t arc, bool as_evaluated = false) {
    return slope_at_end(arc, solution_.last_state(arc), !as_evaluated && arcs_[arc].has_last_rate);
  }

  // As if the arc had ended in the state x.
  const Scalar* slope_at_end(std::size_t arc, const Scalar* x, bool rate_is_known = false) {
    solution_.dynamics(arc).slope(arcs_[arc].extent.end, x, arcs_.last_rate(arc), slope_.data(), rate_is_known);
    return slope_.data();
  }

  // `weight` multiplies the running cost.
  [[nodiscard]] double hamiltonian(const Scalar* slope, const Scalar* costate, Scalar weight) const {
    return detail::hamiltonian(shape_, slope, costate, weight);
  }

  // Linearised at a point of the arc, or null if no variable is algebraic.
  AlgebraicPart<Scalar>* algebraic_part(std::size_t arc, double t, const Scalar* x, const Scalar* rate) {
    AlgebraicPart<Scalar>* const part = solution_.algebraic_part();
    return part != nullptr && part->linearize_at(solution_.dynamics(arc), t, x, rate) ? part : nullptr;
  }

  AlgebraicPart<Scalar>* algebraic_part_at_end(std::size_t arc) {
    return algebraic_part(arc, arcs_[arc].extent.end, solution_.last_state(arc), arcs_.last_rate(arc));
  }

  // Takes the algebraic part out of a costate at the end of an arc. If that end `moves`, returns the derivative with
  // respect to its time.
  double pull_back_into(std::size_t arc, bool moves, Scalar weight, Adjoint<Scalar>& adjoint) {
    AlgebraicPart<Scalar>* const algebra = algebraic_part_at_end(arc);
    const double by_time =
        algebra == nullptr ? 0 : algebra->pull_back(adjoint.costate.data(), adjoint.gradient.data(), moves);
    return moves ? by_time + hamiltonian(last_slope(arc), adjoint.costate.data(), weight) : 0;
  }

 private:
  ForwardSolution<Scalar>& solution_;
  const ArcList<Scalar>& arcs_;
  Shape shape_;
  Buffer<Scalar> slope_;
};

}  // namespace costate::detail
