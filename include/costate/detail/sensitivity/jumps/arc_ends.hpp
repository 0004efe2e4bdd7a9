// The slopes at the ends of an arc, and what it is worth to move those ends. If the end of an arc moves by dt, a number
// with the costate w moves by H dt, where H = w' xdot + f is the Hamiltonian there.
//
// If an arc begins with a fast transient, H is what remains of terms as large as its rate. But  dH/dt = H_t,  so H can
// be carried there from the end of the arc, where the transient has died. On the way it jumps at each observation.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/collocation/path_kernels.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/adjoint.hpp"

namespace costate::detail {

// Carrying reads the rates of the stored polynomials, which are about this many times less accurate than the states.
inline constexpr double most_cancellation = 100;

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
  [[nodiscard]] HamiltonianSum hamiltonian(const Scalar* slope, const Scalar* costate, Scalar weight) const {
    const double cost = shape_.integrals == 0 || weight == 0 ? 0 : weight * slope[shape_.state_width()];
    double terms = std::abs(cost);
    for (std::size_t i = 0; i < shape_.states; ++i) {
      terms += std::abs(slope[i] * costate[i]);
    }
    return {dot(slope, costate, shape_.states) + cost, terms};
  }

  // Whether the start of the arc moves with p, and what that is worth may be found at its end.
  [[nodiscard]] bool may_carry(std::size_t arc, bool integrates_h_t) const {
    const bool moves = arc == 0 ? solution_.model().start() != nullptr
                                : arcs_[arc].firing.moves || arcs_.mode(arc - 1).path->jump_moves(arcs_.flipped(arc));
    return moves && solution_.settings().adaptive && arcs_[arc].extent.length() > 0 &&
           (integrates_h_t || !PathKernels::of(*arcs_[arc].path).reads_time());
  }

  // H at the start of an arc that moves.
  double first_hamiltonian(std::size_t arc, Scalar weight, Adjoint<Scalar>& adjoint) {
    return choose(hamiltonian(first_slope(arc), adjoint.costate.data(), weight), adjoint.carried, adjoint);
  }

  // Takes a Hamiltonian as it was `evaluated`, unless far less cancels in the `carried` one.
  static double choose(const HamiltonianSum& evaluated, const HamiltonianSum& carried, Adjoint<Scalar>& adjoint) {
    const HamiltonianSum& chosen = evaluated.terms > most_cancellation * carried.terms ? carried : evaluated;
    adjoint.largest_terms = std::max(adjoint.largest_terms, std::isfinite(chosen.terms) ? chosen.terms : 0);
    return chosen.value;
  }

  // How many times over the fastest state would cross its range during the span, at this slope.
  [[nodiscard]] double speed(const Scalar* slope) const {
    const Buffer<Scalar>& peaks = solution_.summary().excursion.peaks();
    double fastest = 0;
    for (std::size_t i = 0; i < shape_.states; ++i) {
      fastest = std::max<double>(fastest, peaks[i] > 0 && std::isfinite(slope[i]) ? std::abs(slope[i]) / peaks[i] : 0);
    }
    return fastest * solution_.span().length();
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
    return moves ? by_time + hamiltonian(last_slope(arc), adjoint.costate.data(), weight).value : 0;
  }

 private:
  ForwardSolution<Scalar>& solution_;
  const ArcList<Scalar>& arcs_;
  Shape shape_;
  Buffer<Scalar> slope_;
};

}  // namespace costate::detail
