// Where one guard is with respect to zero, as a state machine. Rounding makes zero a band, and a guard that has just
// fired is inside it, so a change of sign alone would fire twice or not at all.
//
//   unplaced --place()--> far, or resting if it is at zero
//   far, near --fire()--> crossed;    far, near --fire_by_jump()--> unplaced
//   far, near --pass()--> near on the other side, or resting: a crossing against the direction of the event
//   crossed --place()--> rebounding if it is still at zero, else far
//   resting --leave_rest()--> near;    resting --kick()--> kicked
//   rebounding, kicked --choose_side()--> near, or resting
//   near --forget_zero_if_far()--> far
//
// A jump that moves a guard by more than its rounding places it anew, from any state.
#pragma once

#include <algorithm>
#include <cmath>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

class GuardState {
 public:
  enum class Phase {
    unplaced,    // the run begins, or the guard has jumped, and its side is not yet known
    far,         // it is clearly on one side, and has crossed as soon as it reaches zero
    near,        // it has lately left zero, and has crossed back only when it is past zero by more than its rounding
    resting,     // it is at zero, on neither side, and takes the side that it moves to without firing
    crossed,     // it fires at this instant
    rebounding,  // it has fired and is still at zero, and takes the side to which the next step sets out
    kicked,      // it was resting when another event fired, and fires if that has set it in motion
  };

  [[nodiscard]] Phase phase() const { return phase_; }

  // 1 above zero and -1 below. It is 0 at zero, and for a guard that fires it is the side that it comes from.
  [[nodiscard]] double side() const { return side_; }

  [[nodiscard]] bool has_side() const { return phase_ == Phase::far || phase_ == Phase::near; }
  [[nodiscard]] bool is_firing() const { return phase_ == Phase::unplaced || phase_ == Phase::crossed; }
  [[nodiscard]] bool awaits_side() const { return phase_ == Phase::rebounding || phase_ == Phase::kicked; }

  // The value that it had when it was last at zero, and its rounding there. Both are zero once it is far.
  [[nodiscard]] double level() const { return level_; }
  [[nodiscard]] double margin() const { return margin_; }

  // How close to zero a guard that has just fired counts as still there, beyond its rounding.
  [[nodiscard]] double band() const { return phase_ == Phase::crossed || phase_ == Phase::rebounding ? band_ : 0; }

  // How far it has to go from the value g to leave its side, or its rest.
  [[nodiscard]] double clearance(double g) const {
    return phase_ == Phase::resting ? margin_ - std::abs(g - level_)
                                    : side_ * g - std::min(side_ * level_, 0.0) + margin_;
  }

  // Whether at the value g it has done so.
  [[nodiscard]] bool has_left(double g) const {
    return phase_ == Phase::far ? clearance(g) <= 0
                                : (phase_ == Phase::near || phase_ == Phase::resting) && clearance(g) < 0;
  }

  [[nodiscard]] bool is_at_zero(double g) const { return !has_side() || !(std::abs(g - level_) > margin_); }

  // Whether rounding alone could keep a rebound of this height going.
  template <Precision Scalar>
  [[nodiscard]] bool is_within_rounding(double height) const {
    return phase_ != Phase::far && height <= margin_ / std::sqrt(std::sqrt(epsilon<Scalar>));
  }

  // After a jump that has left the guard at the value g, with this rounding. Returns whether that is at zero.
  bool place(double g, double margin) {
    const bool at_zero = std::abs(g) <= margin + band();
    const bool has_fired = phase_ == Phase::crossed || phase_ == Phase::rebounding;
    last_side_ = side_;
    if (at_zero) {
      enter(has_fired ? Phase::rebounding : Phase::resting, 0, g, margin);
    } else {
      enter(Phase::far, std::copysign(1.0, g), 0, 0);
    }
    return at_zero;
  }

  // Another event has fired, and has left the value as it was.
  void kick() { phase_ = phase_ == Phase::resting ? Phase::kicked : phase_; }

  // It crosses from this side, and is now within `band` of zero.
  void fire(double side, double band) {
    phase_ = Phase::crossed;
    side_ = side;
    band_ = band;
  }

  // It fires because it has jumped past zero, and may be anywhere.
  void fire_by_jump() { phase_ = Phase::unplaced; }

  // A resting guard has moved to the value g.
  void leave_rest(double g) { enter(Phase::near, std::copysign(1.0, g - level_), level_, margin_); }

  // It has crossed to the value g, against the direction of its event.
  void pass(double g, double margin) { enter(g == 0 ? Phase::resting : Phase::near, g == 0 ? 0 : -side_, 0, margin); }

  // `heading` is the sign of its motion in the next step, or 0 if it has none.
  void choose_side(double heading) {
    // A kicked guard counts as coming from the other side, so that it crosses at once. One that a jump has stopped
    // dead has not passed through, and stays on its old side.
    const double stays = heading == 0 ? last_side_ : heading;
    const double side = phase_ == Phase::kicked ? -heading : stays;
    enter(side == 0 ? Phase::resting : Phase::near, side, level_, margin_);
  }

  template <Precision Scalar>
  void forget_zero_if_far(double g) {
    if (!is_within_rounding<Scalar>(side_ * g) && !std::isnan(g)) {
      enter(Phase::far, side_, 0, 0);
    }
  }

 private:
  void enter(Phase phase, double side, double level, double margin) {
    phase_ = phase;
    side_ = side;
    level_ = level;
    margin_ = margin;
  }

  Phase phase_ = Phase::unplaced;
  double side_ = 0;
  double last_side_ = 0;  // before it was last placed
  double level_ = 0;
  double margin_ = 0;
  double band_ = 0;
};

}  // namespace costate::detail
