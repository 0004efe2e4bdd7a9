// Takes a solution onto the surfaces that attract it, keeps it there, and lets it go; see derive/sliding/filippov.hpp.
// All that it needs of the past is in the flags of the latest arc, so it adds nothing to a checkpoint.
//
// Where sliding begins, a disturbance across the surface dies at once. That is the jump of an ordinary switch, from one
// side to the blend. So each surface is entered through an arc of no length, which ends with the flip of its gate. The
// derivatives then need no rule of their own, whether the state has come from a side, has started on the surface, or
// has reached several together.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "costate/detail/forward/sliding/stances.hpp"

namespace costate::detail {

// Whether the mode holds the state to any surface.
template <Precision Scalar>
bool holds_surfaces(const Mode<Scalar>& mode) {
  return mode.path != nullptr && mode.path->surfaces() && !mode.path->surfaces()->gates().empty();
}

template <Precision Scalar>
class Sliding {
 public:
  explicit Sliding(ForwardSolution<Scalar>& solution)
      : solution_(solution), states_(solution.model().states()), modes_(solution), finder_(epsilon<Scalar>) {}

  // Takes away the drift of a step in this mode, and returns whether x has changed.
  [[gnu::cold]] bool correct(const Mode<Scalar>& mode, double t, Scalar* x) {
    take_held(mode, t, x);
    return project(t, x, false);
  }

  // The mode of an arc that begins at (t, x), after one in the mode `before`, which has no path at the start. It may
  // move x by the error of a step. The arc begins with a `jump`, or because switches have `flipped`. Those that next()
  // will flip again are taken from that list. Returns nothing if no surface is to be held.
  [[gnu::cold]] std::optional<Mode<Scalar>> begin(const Mode<Scalar>& before, const Graph* jump, double t, Scalar* x,
                                                  Indices& flipped) {
    t_ = t;
    x_ = x;
    queue_.clear();
    take_held(before, t, x);
    if (jump == nullptr) {
      project(t, x, false);
    } else if (!contacts_.empty()) {
      follow(*jump);
    }
    const Contacts held = contacts_;
    unmoved_.assign(x, x + states_);
    const std::size_t reached = take_flipped(flipped);
    if (reached > 0) {
      project(t, x, true);
    }
    Mode<Scalar> mode = decide();
    // A surface that is merely crossed needs nothing of this, unless others flip with it.
    if (reached == 1 && !(contacts_[held.size()].label != 0 && contacts_[held.size()].stance.stays())) {
      contacts_ = held;
      std::copy(unmoved_.begin(), unmoved_.end(), x);
      mode = decide();
    }
    if (!holds_surfaces(mode)) {
      return std::nullopt;
    }
    plan_entries(flipped);
    return queue_.empty() ? mode : arrive();
  }

  // Whether the arc that has just begun has no length, and is followed by that of next().
  [[nodiscard]] bool is_entering() const { return !queue_.empty(); }

  // `flipped` gets the gate with which that arc ends.
  [[gnu::cold]] Mode<Scalar> next(Indices& flipped) {
    flipped.assign(1, gate_);
    Contact& contact = contacts_[queue_.back()];
    contact.arrives = false;
    contact.stance = decided_[queue_.back()];
    queue_.pop_back();
    for (std::size_t c = 0; c < contacts_.size() && queue_.empty(); ++c) {
      contacts_[c].stance = decided_[c];
    }
    return queue_.empty() ? modes_.make() : arrive();
  }

 private:
  // The state is put back on a surface once it is off by this many roundings.
  static constexpr double roundings_of_drift = 4;
  static constexpr int most_corrections = 8;
  // A surface is entered from a side that has at least this share of the speed of both.
  static constexpr double least_share = 0.01;

  Surfaces<Scalar>& measure(double t, const Scalar* x) {
    Surfaces<Scalar>& surfaces = modes_.surfaces_of(*before_);
    surfaces.measure(solution_.dynamics(Mode<Scalar>{before_, regions_.data()}).at(t, x));
    return surfaces;
  }

  static void read(const Surfaces<Scalar>& surfaces, std::size_t k, Contact& contact) {
    contact.value = surfaces.argument(k);
    contact.rounding = surfaces.rounding(k);
    surfaces.read_normal(k, contact.normal);
  }

  // Lists the surfaces that a mode holds, apart from those that the state has left behind.
  [[gnu::cold]] void take_held(const Mode<Scalar>& mode, double t, const Scalar* x) {
    contacts_.clear();
    before_ = mode.path;
    regions_.assign(mode.regions, mode.regions + (before_ == nullptr ? 0 : before_->switches().size()));
    if (!holds_surfaces(mode)) {
      return;
    }
    const Indices& gates = before_->surfaces()->gates();
    for (std::size_t i = 0; i < gates.size(); ++i) {
      regions_[place_of(Flag::arrives, i)] = regions_[place_of(Flag::held, i)];
    }
    const Surfaces<Scalar>& surfaces = measure(t, x);
    for (std::size_t i = 0; i < gates.size(); ++i) {
      const Stance stance{regions_[place_of(Flag::above, i)] != 0, regions_[place_of(Flag::slides, i)] != 0,
                          regions_[place_of(Flag::rests, i)] != 0};
      const double distance = (stance.is_above ? 1 : -1) * surfaces.argument(gates[i]);
      const bool has_left = !stance.stays() && distance > roundings_of_drift * surfaces.rounding(gates[i]);
      if (regions_[place_of(Flag::held, i)] != 0 && !has_left) {
        read(surfaces, gates[i], contacts_.push_back({.before = stance, .stance = stance, .source = gates[i]}));
      }
    }
  }

  // Adds the surfaces of the switches that have flipped, and returns their number.
  [[gnu::cold]] std::size_t take_flipped(const Indices& flipped) {
    const std::size_t known = contacts_.size();
    if (flipped.empty()) {
      return 0;
    }
    const Surfaces<Scalar>& surfaces = measure(t_, x_);
    finder_.take(contacts_);
    Labels& labels = labels_of_flipped_;
    labels.assign(flipped.size(), 0);
    for (const bool of_equalities : {false, true}) {
      for (std::size_t j = 0; j < flipped.size(); ++j) {
        const std::uint32_t k = flipped[j];
        const Switch& one = before_->switches()[k];
        if (!is_border(one) || (one.kind == SwitchKind::equality) != of_equalities) {
          continue;
        }
        const bool was_above = regions_[k] == 0;
        Contact contact{.origin = Origin::flipped, .before = {was_above}, .stance = {!was_above}, .source = k};
        read(surfaces, k, contact);
        labels[j] = finder_.find(contacts_, contact.normal.bearing);
        if (labels[j] == 0 && !of_equalities) {
          contacts_.push_back(std::move(contact));
          finder_.add(contacts_, contacts_.size() - 1);
          labels[j] = static_cast<int>(contacts_.size());
        }
      }
    }
    return contacts_.size() - known;
  }

  // Newton's method for g = 0. With `at_least_once`, it also takes away what is within rounding.
  [[gnu::cold]] bool project(double t, Scalar* x, bool at_least_once) {
    for (int round = 0; round < most_corrections; ++round) {
      bool is_off = at_least_once && round == 0;
      for (Contact& contact : contacts_) {
        contact.change = -contact.value;
        is_off = is_off || std::abs(contact.value) > roundings_of_drift * contact.rounding;
      }
      if (!is_off) {
        return round > 0;
      }
      shift(contacts_, x, states_);
      const Surfaces<Scalar>& surfaces = measure(t, x);
      for (Contact& contact : contacts_) {
        read(surfaces, contact.source, contact);
      }
    }
    return true;
  }

  // A jump may take the state off a surface. Or it may set it there again, with a derivative that points off.
  [[gnu::cold]] void follow(const Graph& jump) {
    Contacts kept;
    for (Contact& contact : contacts_) {
      for (const std::uint32_t i : contact.normal.states) {
        contact.origin =
            jump.nodes[jump.outputs[0][i]] == Node::input(Slot::state, i) ? contact.origin : Origin::placed;
      }
      if (std::abs(contact.value) <= roundings_on_surface * contact.rounding) {
        kept.push_back(std::move(contact));
      }
    }
    contacts_.swap(kept);
  }

  // Returns the mode of the stances that the contacts should have, or an ordinary one if there are none.
  [[gnu::cold]] Mode<Scalar> decide() {
    modes_.move_to(t_, x_, contacts_);
    const std::size_t known = contacts_.size();
    take_sideless();
    if (known == 0 && !contacts_.empty() && is_continuous()) {
      contacts_.clear();
    }
    if (std::ranges::any_of(contacts_, &Contact::is_tentative)) {
      drop_unattractive();
    }
    return contacts_.empty() ? Mode<Scalar>() : StanceSearch<Scalar>(solution_, modes_, contacts_, t_, x_).run();
  }

  // Keeps a tentative contact only if the jump across it drives the state back.
  [[gnu::cold]] void drop_unattractive() {
    modes_.make();
    Contacts kept;
    for (Contact& contact : contacts_) {
      if (!contact.is_tentative || (contact.label != 0 && modes_.report(contact, Report::stiffness) > 0)) {
        kept.push_back(std::move(contact));
      }
    }
    contacts_.swap(kept);
    modes_.move_to(t_, x_, contacts_);
  }

  // Adds the surfaces on which the model takes neither side, as sign(u) and u / abs(u) do where u is exactly zero. One
  // that has an == for that case is left to it, unless the state rests there.
  [[gnu::cold]] void take_sideless() {
    enum Claim : std::uint32_t { below = 1, above = 2, equal = 4 };
    const Dynamics<Scalar> dynamics = solution_.dynamics(modes_.select_sides());
    const List<Switch>& switches = dynamics.path().switches();
    const Surfaces<Scalar>& surfaces = modes_.surfaces_of(dynamics.path());
    Contacts found;
    Indices claims;
    finder_.take(found);
    for (const std::uint32_t k : surfaces.borders()) {
      if (surfaces.argument(k) != 0 || modes_.labels()[k] != 0) {
        continue;
      }
      Contact contact{.origin = Origin::placed};
      read(surfaces, k, contact);
      int label = finder_.find(found, contact.normal.bearing);
      if (label == 0) {
        found.push_back(std::move(contact));
        claims.push_back(0);
        finder_.add(found, found.size() - 1);
        label = static_cast<int>(found.size());
      }
      const std::uint32_t side = (surfaces.region(k) == 0) == (label > 0) ? above : below;
      const std::uint32_t sides = switches[k].kind == SwitchKind::kink ? below | above : side;
      claims[surface_of(label)] |= switches[k].kind == SwitchKind::equality ? std::uint32_t{equal} : sides;
    }
    if (!found.empty()) {
      evaluate(dynamics.mode(), slope_);
    }
    for (std::size_t c = 0; c < found.size(); ++c) {
      const Normal& normal = found[c].normal;
      double rate = normal.by_time;
      for (std::size_t k = 0; k < normal.states.size(); ++k) {
        rate += normal.by_state[k] * slope_[normal.states[k]];
      }
      found[c].is_at_rest = !std::islessgreater(rate, 0.0);
      found[c].stance.is_above = solution_.span().before(0, rate);
      found[c].is_tentative = (claims[c] & equal) != 0;
      if ((found[c].is_tentative ? rate == 0 : claims[c] == (below | above)) && !normal.states.empty()) {
        contacts_.push_back(std::move(found[c]));
      }
    }
    modes_.move_to(t_, x_, contacts_);
  }

  void evaluate(const Mode<Scalar>& mode, Buffer<Scalar>& slope) {
    slope.assign(solution_.model().shape().width(), 0);
    solution_.dynamics(mode).slope(t_, x_, nullptr, slope.data());
  }

  // After take_sideless(): whether both sides have the slope that it found, as those of sign(v) v^2 do.
  [[gnu::cold]] bool is_continuous() {
    bool is_same = true;
    for (int turn = 0; turn < 2; ++turn) {
      for (Contact& contact : contacts_) {
        contact.stance.is_above = !contact.stance.is_above;
      }
      evaluate(modes_.select_sides(), other_slope_);
      is_same = is_same && other_slope_ == slope_;
    }
    return is_same;
  }

  // Lists the contacts that need an arc of entry, and puts them back on a side until theirs has come.
  [[gnu::cold]] void plan_entries(Indices& flipped) {
    queue_.clear();
    decided_.clear();
    // Those that have flipped come last. What they change for the others then moves with their time.
    for (const bool of_flipped : {true, false}) {
      for (std::uint32_t c = 0; c < contacts_.size(); ++c) {
        const Contact& contact = contacts_[c];
        const bool enters = contact.stance.stays() && (contact.origin == Origin::placed || !contact.before.stays());
        if (contact.label != 0 && (contact.origin == Origin::flipped ? of_flipped : enters && !of_flipped)) {
          queue_.push_back(c);
        }
      }
    }
    const bool has_flipped = !queue_.empty() && contacts_[queue_[0]].origin == Origin::flipped;
    for (Contact& contact : contacts_) {
      decided_.push_back(contact.stance);
      contact.stance = has_flipped ? contact.before : contact.stance;
    }
    for (const std::uint32_t c : queue_) {
      contacts_[c].stance = {contacts_[c].stance.is_above};
    }
    std::size_t kept = 0;
    for (std::size_t j = 0; j < flipped.size(); ++j) {
      const int label = labels_of_flipped_[j];
      if (!has_flipped || label == 0 || contacts_[surface_of(label)].label == 0) {
        flipped[kept++] = flipped[j];
      }
    }
    flipped.resize(kept);
  }

  // The mode of the next arc of entry. Either side leads to the same derivative, but one that does not reach the
  // surface gives the entry no time.
  [[gnu::cold]] Mode<Scalar> arrive() {
    Contact& contact = contacts_[queue_.back()];
    contact.arrives = true;
    Mode<Scalar> mode = modes_.make();
    if (contact.label != 0 && decided_[queue_.back()].stays() &&
        std::abs(modes_.report(contact, Report::push)) < least_share * modes_.report(contact, Report::stiffness)) {
      contact.stance.is_above = !contact.stance.is_above;
      mode = modes_.make();
    }
    if (contact.label == 0) {
      fail(
          ErrorKind::chattering, "the state reaches several switches at t = ", t_, " in ",
          solution_.model().dynamics_name(),
          ", of which one exists only on one side of another, so no one motion follows from the model; smooth it, with "
          "tanh for example");
    }
    gate_ = mode.path->surfaces()->gates()[surface_of(contact.label)];
    return mode;
  }

  ForwardSolution<Scalar>& solution_;
  std::size_t states_;
  HeldModes<Scalar> modes_;
  ContactFinder finder_;
  double t_ = 0;
  Scalar* x_ = nullptr;
  Path<Scalar>* before_ = nullptr;
  Buffer<Scalar> regions_;  // of that path, with its gates open
  Contacts contacts_;
  Labels labels_of_flipped_;  // the contact of each switch that has flipped
  List<Stance> decided_;      // for each contact
  Indices queue_;             // the contacts that have yet to be entered, from the last to the next
  std::uint32_t gate_ = 0;    // of the next
  Buffer<Scalar> unmoved_;
  Buffer<Scalar> slope_;
  Buffer<Scalar> other_slope_;
};

}  // namespace costate::detail
