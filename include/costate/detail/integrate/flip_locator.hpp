// Finds the first time at which one of several step functions of smooth arguments g_k(t) changes value.
//
// Looking only at the ends of a step misses an argument that crosses and comes back. So the step is halved until, on
// each part, bounds show that every g_k either keeps clear of its threshold or never turns back. The end of such a part
// tells whether anything has changed in it, and secants narrow the change to neighbouring floating-point times.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/base/span.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

struct Flip {
  double before;  // the last time without the change
  double after;   // the first with it
};

// Times near t that are closer than this count as neighbours.
inline double time_resolution(const Span& span, double t) {
  constexpr double roundings = 4;  // the midpoint of two closer times could round to one of them
  return roundings * epsilon<double> * std::max(std::abs(t), epsilon<double> * span.length());
}

// Whether its two times are neighbours. `span` is that of the whole solve.
inline bool is_narrow(const Span& span, const Flip& flip) {
  const double middle = flip.before + (flip.after - flip.before) / 2;
  return middle == flip.before || middle == flip.after ||
         std::abs(flip.after - flip.before) <= time_resolution(span, 0);
}

// Narrows a change that lies between the two times.
template <std::predicate<double> Changed>
Flip bisect(const Span& span, Flip flip, Changed has_changed) {
  while (!is_narrow(span, flip)) {
    const double middle = flip.before + (flip.after - flip.before) / 2;
    (has_changed(middle) ? flip.after : flip.before) = middle;
  }
  return flip;
}

// The step functions that a search looks at.
class Watch {
 public:
  virtual ~Watch() = default;

  // The first change between the times `from` and `to`, if there is one. `span` is that of the whole solve.
  std::optional<Flip> first_flip(const Span& span, double from, double to) {
    // Bounds that never get sharp must not stall the search. After this many halvings, a part may be as long as the
    // whole divided by this number.
    constexpr std::size_t most_halvings = 65536;
    changed_.clear();
    const double length = std::abs(to - from);
    const bool has_suspects = length > 0 && find_suspects({from, to});
    double width = has_suspects ? length / 2 : length;
    for (std::size_t halvings = 0; from != to;) {
      const double narrowest =
          std::max(time_resolution(span, from), halvings < most_halvings ? 0 : length / most_halvings);
      width = std::max(width, narrowest);
      const double end = std::abs(to - from) <= width ? to : from + std::copysign(width, to - from);
      if (has_suspects && width > narrowest && may_return({from, end})) {
        width = std::min(width, std::abs(end - from)) / 2;
        ++halvings;
      } else if (list_changed(end, changed_); !changed_.empty()) {
        return narrow(span, {from, end});
      } else {
        from = end;
        width *= 2;
      }
    }
    return std::nullopt;
  }

 private:
  // Appends the step functions that have changed by the time t, and leaves all of them evaluated there.
  virtual void list_changed(double t, Indices& changed) = 0;

  // Evaluates them at the time t, for the next two calls.
  virtual void move_to(double t) = 0;
  [[nodiscard]] virtual bool has_changed(std::size_t k) const = 0;

  // A smooth function that is zero where that one changes, or NaN.
  [[nodiscard]] virtual double distance(std::size_t k) const = 0;

  // Begins a search. Returns whether any argument may cross and come back within `whole`.
  virtual bool find_suspects(const Span& whole) = 0;

  // Whether one of those arguments may cross and come back within this part.
  virtual bool may_return(const Span& part) = 0;

  // Only the functions that have changed at the later end are looked at, since none changes back. Each trial is the
  // earliest zero of their secants, moved a little towards the middle so that both ends close in. Where that
  // stalls, as in rounding noise, every third trial is the middle.
  Flip narrow(const Span& span, Flip flip) {
    constexpr double truncation = 0.003;  // of the first width, and ever less of the later ones
    const double whole = flip.after - flip.before;
    candidates_.clear();
    for (const std::uint32_t k : changed_) {
      candidates_.push_back({k, not_a_number, distance(k)});
    }
    move_to(flip.before);
    for (Candidate& candidate : candidates_) {
      candidate.before = distance(candidate.index);
    }
    double checked_width = whole;
    for (int trial = 0; !is_narrow(span, flip); ++trial) {
      const double width = flip.after - flip.before;
      double share = 1;
      for (const Candidate& candidate : candidates_) {
        const double zero = candidate.before / (candidate.before - candidate.after);
        share = std::min(share, zero >= 0 && zero <= 1 ? zero : 0.5);
      }
      const double nudge = std::max(truncation * width / whole, std::abs(epsilon<double> * flip.after / width));
      const bool stalls = trial % 3 == 2 && 4 * std::abs(width) > std::abs(std::exchange(checked_width, width));
      share = stalls ? 0.5 : std::clamp(0.5, share - nudge, share + nudge);
      const double guess = flip.before + share * width;
      visit(guess == flip.before || guess == flip.after ? flip.before + width / 2 : guess, flip);
    }
    return flip;
  }

  // Moves one end of `flip` to the time t.
  void visit(double t, Flip& flip) {
    move_to(t);
    const auto stays = [&](const Candidate& candidate) { return !has_changed(candidate.index); };
    const bool is_before = std::all_of(candidates_.begin(), candidates_.end(), stays);
    if (!is_before) {
      const Candidate* const end = std::remove_if(candidates_.begin(), candidates_.end(), stays);
      candidates_.resize(static_cast<std::size_t>(end - candidates_.begin()));
    }
    (is_before ? flip.before : flip.after) = t;
    for (Candidate& candidate : candidates_) {
      (is_before ? candidate.before : candidate.after) = distance(candidate.index);
    }
  }

  // A function with its distances at the two ends.
  struct Candidate {
    std::uint32_t index;
    double before;
    double after;
  };

  Indices changed_;
  List<Candidate> candidates_;
};

}  // namespace costate::detail
