// Decides for each surface that the state lies on whether the solution slides on it, or to which side it leaves.
//
// The shares a_i of derive/sliding/filippov.hpp must lie between 0 and 1, and a side may be taken only if it does not
// drive the state back. That is a linear complementarity problem. It is solved by changing the stances that break these
// rules: all at once at first, and then only the first of them, which ends if the solution is unique (Murty's rule).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "costate/detail/forward/sliding/held_modes.hpp"

namespace costate::detail {

template <Precision Scalar>
class StanceSearch {
 public:
  // `modes` has been moved to the point and the contacts.
  StanceSearch(ForwardSolution<Scalar>& solution, HeldModes<Scalar>& modes, Contacts& contacts, double t,
               const Scalar* x)
      : solution_(solution), modes_(modes), contacts_(contacts), t_(t), x_(x) {}

  // Returns the mode of the stances that it finds.
  [[gnu::cold]] Mode<Scalar> run() {
    constexpr std::size_t rounds_at_once = 4;
    constexpr std::size_t rounds_for_each = 16;
    for (std::size_t round = 0; round < rounds_for_each * (contacts_.size() + 1); ++round) {
      const Mode<Scalar> mode = modes_.make();
      bool has_changed = false;
      for (Contact& contact : contacts_) {
        if (contact.label != 0 && (round < rounds_at_once || !has_changed)) {
          has_changed = amend(contact) || has_changed;
        }
      }
      if (has_changed) {
        continue;
      }
      const Rest rest = find_rest();
      if (rest != Rest::found) {
        return require_unique() || rest == Rest::tried ? modes_.make() : mode;
      }
    }
    refuse_coupling(contacts_[0]);
  }

 private:
  // Numbers that should be equal may differ by this share.
  static Scalar tolerance() { return std::sqrt(epsilon<Scalar>); }

  [[nodiscard]] bool slides(const Contact& contact) const { return contact.label != 0 && contact.stance.slides; }

  enum class Rest : std::uint8_t { untried, tried, found };

  // A surface that its sides would let go may yet be held by a case of its own, as in  v == 0 && abs(force) < limit.
  // That takes at least two comparisons.
  [[gnu::cold]] Rest find_rest() {
    Indices candidates;
    for (std::uint32_t c = 0; c < contacts_.size(); ++c) {
      const Contact& contact = contacts_[c];
      if (contact.label != 0 && contact.comparisons > 1 && !contact.stance.stays() &&
          modes_.report(contact, Report::stiffness) > 0 && modes_.report(contact, Report::push) < 0) {
        candidates.push_back(c);
      }
    }
    for (const std::uint32_t c : candidates) {
      Contact& contact = contacts_[c];
      contact.stance.rests = true;
      modes_.make();
      if (contact.label != 0 && !is_driven_off(contact)) {
        return Rest::found;
      }
      contact.stance.rests = false;
    }
    if (candidates.empty()) {
      return Rest::untried;
    }
    modes_.make();
    return Rest::tried;
  }

  [[nodiscard]] bool is_driven_off(const Contact& contact) const {
    return modes_.report(contact, Report::back_turns) != 0 || std::isnan(modes_.report(contact, Report::push));
  }

  // Returns whether the stance had to change.
  [[gnu::cold]] bool amend(Contact& contact) const {
    const double stiffness = modes_.report(contact, Report::stiffness);
    const bool push_turns = modes_.report(contact, Report::push_turns) != 0;
    const bool back_turns = modes_.report(contact, Report::back_turns) != 0;
    Stance& stance = contact.stance;
    if (stance.rests) {
      stance.rests = !is_driven_off(contact);
      return !stance.rests;
    }
    if (!stance.slides) {
      stance.slides = push_turns && stiffness > 0;
      stance.is_above = stance.is_above != (push_turns && !stance.slides);
      return push_turns;
    }
    if (stiffness > 0 && modes_.report(contact, Report::pivot) <= tolerance() * stiffness) {
      refuse_coupling(contact);
    }
    stance.slides = stiffness > 0 && !push_turns && !back_turns;
    stance.is_above = stance.is_above != (back_turns && !push_turns);
    return !stance.slides;
  }

  // Returns whether it has made another mode.
  [[gnu::cold]] bool require_unique() {
    std::size_t sliding = 0;
    for (const Contact& contact : contacts_) {
      sliding += slides(contact) ? 1U : 0U;
      if (contact.label != 0 && (contact.before.slides || contact.is_at_rest) && !contact.stance.stays() &&
          modes_.report(contact, Report::push) < 0 && modes_.report(contact, Report::back) < 0) {
        fail(ErrorKind::chattering, "the state is on the switch ", modes_.describe(contact), " in ",
             solution_.model().dynamics_name(), " at t = ", t_,
             ", and both sides drive it away, so it may take either or stay; start it on one side, or end the span "
             "earlier");
      }
    }
    if (sliding > 1) {
      require_sum();
    }
    return sliding > 1;
  }

  // With several surfaces, the field is unique only if the jumps across them add up.
  [[gnu::cold]] void require_sum() {
    const Shape shape = solution_.model().shape();
    const Buffer<Scalar> sums(modes_.report_on_slope(), modes_.report_on_slope() + 2 * (shape.states + 1));
    const Contacts found = contacts_;
    for (Contact& contact : contacts_) {
      contact.stance = {contact.stance.is_above != slides(contact), false, contact.stance.rests};
    }
    Buffer<Scalar> opposite(shape.width());
    Buffer<Scalar> roundings(shape.width());
    const Dynamics<Scalar> dynamics = solution_.dynamics(modes_.make());
    dynamics.slope(t_, x_, nullptr, opposite.data());
    dynamics.rounding_error(t_, x_, nullptr, Buffer<Scalar>(shape.width()).data(), roundings.data());
    contacts_ = found;
    for (std::size_t i = 0; i < shape.states + shape.integrals; ++i) {
      const std::size_t entry = i < shape.states ? i : shape.state_width();
      const double rounding = std::isfinite(roundings[entry]) ? roundings_on_surface * roundings[entry] : 0;
      if (std::abs(opposite[entry] - sums[2 * i]) >
          rounding + tolerance() * (std::abs(opposite[entry]) + std::sqrt(sums[2 * i + 1]))) {
        fail(ErrorKind::chattering, "the state slides on several switches at t = ", t_, ", and their jumps in ",
             i < shape.states ? text("dxdt[", i, "]") : "running_cost",
             " do not add up, as in a product of two signs, so no one motion follows from the model; smooth all "
             "switches but one, with tanh for example");
      }
    }
  }

  [[noreturn, gnu::cold]] void refuse_coupling(const Contact& contact) const {
    fail(ErrorKind::chattering, "the state is on several switches at t = ", t_, ", of which ",
         contact.label == 0 ? "one" : modes_.describe(contact), " in ", solution_.model().dynamics_name(),
         " is coupled to the others so that no one way of sliding follows from the model; smooth it, with tanh for "
         "example");
  }

  ForwardSolution<Scalar>& solution_;
  HeldModes<Scalar>& modes_;
  Contacts& contacts_;
  double t_;
  const Scalar* x_;
};

}  // namespace costate::detail
