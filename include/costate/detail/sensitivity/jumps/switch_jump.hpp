// What a switch adds to the gradient. If its time moves by d(tau), F moves by (H_before - H_after) d(tau), with
// H = w' xdot + f taken with the costate after the switch (Galan, Feehery and Barton, Applied Numerical Mathematics 31,
// 1999).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/sensitivity/jumps/crossing_time.hpp"

namespace costate::detail {

// Each call is for the switch at the start of `arc`.
template <Precision Scalar>
class SwitchJump {
 public:
  explicit SwitchJump(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        model_(solution.model()),
        arcs_(solution.arcs()),
        n_(model_.states()),
        ends_(solution),
        crossing_(solution) {}

  // Takes the adjoint from the start of `arc` to the end of the arc before.
  void pull_back(std::size_t arc, Scalar weight, Adjoint<Scalar>& adjoint) {
    if (!measure(arc)) {
      return;
    }
    const Scalar* const w = adjoint.costate.data();
    HamiltonianSum carried = ends_.hamiltonian(ends_.last_slope(arc - 1), w, weight);
    carried.add(adjoint.carried, -1);
    const auto change = static_cast<Scalar>(ends_.choose(ends_.hamiltonian(jump_.data(), w, weight), carried, adjoint));
    if (change != 0) {
      differentiate_time(arc);
      add_scaled(adjoint.costate.data(), change, time_derivative_.costate.data(), n_);
      add_scaled(adjoint.gradient.data(), change, time_derivative_.gradient.data(), adjoint.gradient.size());
    }
  }

  // Whether the switch moves with p, and is of a kind at which the slope can jump.
  [[nodiscard]] bool moves(std::size_t arc) const {
    return std::ranges::any_of(arcs_.flipped(arc), [&](std::size_t k) {
      return arcs_[arc - 1].path->switches()[k].moves_with_p() && may_jump(arc, k);
    });
  }

  // Whether it moves and the slope does jump, by more than rounding.
  bool measure(std::size_t arc) {
    if (arcs_[arc].extent.start == solution_.summary().moving_jump) {
      fail(ErrorKind::not_differentiable, "a Function or a Signal jumps at t = ", solution_.summary().moving_jump,
           ", and that time depends on p, which its derivative cannot express; write the jump as a comparison or as a "
           "Table");
    }
    is_lag_ = false;
    return (moves(arc) && measure_in_model(arc)) || (model_.dynamics().care().is_taken() && measure_lag(arc));
  }

  // After measure(): whether the jump is not one of the model, but comes from a kink that has flipped late.
  [[nodiscard]] bool is_lag() const { return is_lag_; }

  // After measure(): the slope before less the slope after.
  [[nodiscard]] const Scalar* change_of_slope() const { return jump_.data(); }

  // After measure(): finds d(tau)/d(x, p), which time_derivative() then gives.
  void differentiate_time(std::size_t arc) {
    if (is_lag_) {
      return;  // measure_lag() has found it.
    }
    const Path<Scalar>& path = *arcs_[arc - 1].path;
    std::size_t first = path.switches().size();
    for (const std::size_t k : arcs_.flipped(arc)) {
      if (!may_jump(arc, k) || path.switches()[k].kind == SwitchKind::edge) {
        continue;
      }
      first = first < path.switches().size() ? first : k;
      if (!differentiate_flip(arc, k, k == first ? time_derivative_ : other_derivative_)) {
        fail(ErrorKind::not_differentiable, path.describe_switch(k), " in ", model_.dynamics_name(),
             " flips at t = ", arcs_[arc].extent.start,
             " where the solution only grazes it or creeps up to it, so the time of the flip has no derivative; move p "
             "a little");
      }
      if (k != first && !(agree(time_derivative_.costate, other_derivative_.costate) &&
                          agree(time_derivative_.gradient, other_derivative_.gradient))) {
        fail(ErrorKind::not_differentiable, path.describe_switch(first), " and ", path.describe_switch(k), " in ",
             model_.dynamics_name(), " flip together at t = ", arcs_[arc].extent.start,
             " but move differently with p, so their order is undecided; move p a little to part them");
      }
    }
    if (first == path.switches().size()) {
      differentiate_edge(arc);
    }
  }

  [[nodiscard]] const Adjoint<Scalar>& time_derivative() const { return time_derivative_; }

 private:
  // Two numbers agree if they differ by less than this many times their rounding.
  static constexpr Scalar safety = 16;

  // Returns whether the slopes differ.
  bool take_jump(std::size_t arc) {
    const std::size_t width = model_.shape().width();
    const Scalar* const after = ends_.first_slope(arc);
    jump_.assign(after, after + width);
    const Scalar* const before = ends_.last_slope(arc - 1, true);
    for (std::size_t i = 0; i < width; ++i) {
      jump_[i] = agree(before[i], jump_[i]) ? 0 : before[i] - jump_[i];
    }
    return std::any_of(jump_.begin(), jump_.end(), [](Scalar change) { return change != 0; });
  }

  // Whether the model itself has a jump there.
  bool measure_in_model(std::size_t arc) {
    // A state that runs out is set to zero, so there the slopes differ although the modes agree.
    const auto is_edge = [&](std::size_t k) { return arcs_[arc - 1].path->switches()[k].kind == SwitchKind::edge; };
    // Next to its switch, the bound on the rounding of u / abs(u), or of sin(u) / u on one side of a comparison,
    // exceeds its jump. There the size of the jump decides.
    const bool seems_continuous = std::ranges::none_of(arcs_.flipped(arc), is_edge) && is_continuous(arc);
    const auto may_hide_jump = [](const Path<Scalar>& path) {
      return std::ranges::any_of(path.switches(), [&](const Switch& one) {
        return one.may_jump && (one.kind == SwitchKind::kink || !path.divisors().empty());
      });
    };
    if (seems_continuous && !may_hide_jump(*arcs_[arc - 1].path) && !may_hide_jump(*arcs_[arc].path)) {
      return false;
    }
    const bool differs = take_jump(arc);
    if (seems_continuous) {
      const bool cost_jumps = model_.shape().integrals > 0 && jump_[model_.shape().state_width()] != 0;
      return cost_jumps || ends_.speed(jump_.data()) > std::sqrt(solution_.settings().rtol);
    }
    return differs;
  }

  // A kink flips late by the uncertainty of its argument, and a root magnifies that far beyond the tolerance. The
  // slope then jumps a little. The value hardly feels that, but the derivative does, if the flip has a time.
  bool measure_lag(std::size_t arc) {
    const Mode<Scalar> before = arcs_.mode(arc - 1);
    is_lag_ = has_rounded_roots(before.path->graph()) && std::ranges::any_of(arcs_.flipped(arc), [&](std::size_t k) {
                const Switch& one = before.path->switches()[k];
                return one.kind == SwitchKind::kink && one.moves_with_p() && take_jump(arc) &&
                       all_finite(jump_.data(), jump_.size()) &&
                       crossing_.differentiate(arc - 1, before, k, time_derivative_);
              });
    return is_lag_;
  }

  // A crossing may land exactly on its level, where an == holds for an instant. The jump then comes in two parts, one
  // at each end of that instant.
  [[nodiscard]] bool may_jump(std::size_t arc, std::size_t k) const {
    const Switch& one = arcs_[arc - 1].path->switches()[k];
    const std::size_t other = arcs_.mode(arc - 1).regions[k] != 0 ? arc - 1 : arc + 1;
    return arcs_.may_jump(arc, k) || (one.kind == SwitchKind::equality && other > 0 && other < arcs_.size() &&
                                      arcs_[other - 1].path->jump_moves(arcs_.flipped(other)));
  }

  // A root may bring its argument to rest on a switch, which then flips at a time that the error of the steps decides.
  // That time does not matter if the modes agree to within the tolerance. The small jump and the small rate come from
  // the same root, and their quotient takes from the argument what is left of its derivative.
  bool differentiate_flip(std::size_t arc, std::size_t k, Adjoint<Scalar>& derivative) {
    return crossing_.differentiate(arc - 1, arcs_.mode(arc - 1), k, derivative) ||
           leaves_fixed_start(arc, derivative) ||
           (arcs_[arc - 1].path->switches()[k].meets_root && is_continuous(arc, solution_.settings().rtol) &&
            crossing_.use_rate_in_model(derivative));
  }

  // A state that starts on a switch for every p leaves it at the start, however slowly. To be called after a
  // crossing that was not decided, whose `derivative` then becomes zero.
  bool leaves_fixed_start(std::size_t arc, Adjoint<Scalar>& derivative) const {
    const bool is_fixed = arc == 1 && model_.initial() == nullptr && model_.start() == nullptr &&
                          !crossing_.feels_p() &&
                          arcs_[0].extent.length() <= epsilon<Scalar> * solution_.span().length();
    if (is_fixed) {
      derivative.reset(padded(n_), model_.parameters());
    }
    return is_fixed;
  }

  // The roots that reach or leave their edges in one instant move alike, or else their jump is negligible. So any one
  // of them that has a derivative gives the time.
  void differentiate_edge(std::size_t arc) {
    for (const std::size_t k : arcs_.flipped(arc)) {
      const Switch& one = arcs_[arc - 1].path->switches()[k];
      if (one.kind == SwitchKind::edge && one.moves_with_p() &&
          crossing_.differentiate(arc - 1, arcs_.mode(arc - 1), k, time_derivative_)) {
        return;
      }
    }
    time_derivative_.reset(padded(n_), model_.parameters());
  }

  // Whether the two modes agree at the point of the flip, to within their rounding and this relative `error` of x.
  bool is_continuous(std::size_t arc, double error = epsilon<Scalar>) {
    const double t = arcs_[arc].extent.start;
    const Scalar* const x = solution_.first_state(arc);
    const Scalar* const rate = ends_.last_slope(arc - 1);
    const std::size_t width = model_.shape().width();
    // The errors of x, its rate, and the value and the rounding of each mode.
    scratch_.assign(6 * width, 0);
    // A kink flips late by up to the tolerance; see SwitchWatch.
    const bool lags = !arcs_[arc - 1].path->jump_moves(arcs_.flipped(arc));
    const Settings<Scalar>& settings = solution_.settings();
    for (std::size_t i = 0; i < n_; ++i) {
      const double lag = lags ? settings.atol[i] + settings.rtol * std::abs(x[i]) : 0;
      scratch_[i] = static_cast<Scalar>(lag + error * std::abs(x[i]) + epsilon<double> * std::abs(t * rate[i]));
      scratch_[width + i] = model_.is_implicit() ? rate[i] : 0;
    }
    Scalar* const before = scratch_.data() + 2 * width;
    Scalar* const after = scratch_.data() + 4 * width;
    for (Scalar* const out : {before, after}) {
      const Dynamics<Scalar> dynamics = solution_.dynamics(out == before ? arc - 1 : arc);
      dynamics.residual(t, x, scratch_.data() + width, out);
      dynamics.rounding_error(t, x, scratch_.data() + width, scratch_.data(), out + width);
    }
    for (std::size_t i = 0; i < width; ++i) {
      const Scalar rounding = before[width + i] + after[width + i];
      if (!(std::abs(before[i] - after[i]) <= (std::isfinite(rounding) ? safety * rounding : 0))) {
        return false;
      }
    }
    return true;
  }

  static bool agree(Scalar a, Scalar b) { return std::abs(a - b) <= safety * epsilon<Scalar> * std::abs(a); }

  static bool agree(const Buffer<Scalar>& a, const Buffer<Scalar>& b) {
    return std::equal(a.begin(), a.end(), b.begin(), [](Scalar u, Scalar v) { return agree(u, v); });
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const ArcList<Scalar>& arcs_;
  std::size_t n_;
  ArcEnds<Scalar> ends_;
  CrossingTime<Scalar> crossing_;
  bool is_lag_ = false;
  Buffer<Scalar> jump_;
  Buffer<Scalar> scratch_;
  Adjoint<Scalar> time_derivative_;
  Adjoint<Scalar> other_derivative_;
};

}  // namespace costate::detail
