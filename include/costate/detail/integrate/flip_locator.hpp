// Finds the first time at which one of several step functions of smooth arguments g_k(t) changes value.
//
// Looking only at the ends of a step misses an argument that crosses and comes back. So the step is halved until, on
// each part, bounds show that every g_k either keeps clear of its threshold or never turns back. The end of such a part
// tells whether anything has changed in it, and bisection narrows the change to neighbouring floating-point times.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <optional>

#include "costate/detail/base/span.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// The step functions that a search looks at.
class Watch {
 public:
  virtual ~Watch() = default;

  // Whether any step function has changed by the time t.
  virtual bool has_changed(double t) = 0;

  // Begins a search. Returns whether any argument may cross and come back within `whole`.
  virtual bool find_suspects(const Span& whole) = 0;

  // Whether one of those arguments may cross and come back within this part.
  virtual bool may_return(const Span& part) = 0;
};

struct Flip {
  double before;  // the last time without the change
  double after;   // the first with it
};

// Times near t that are closer than this count as neighbours.
inline double time_resolution(const Span& span, double t) {
  constexpr double roundings = 4;  // the midpoint of two closer times could round to one of them
  return roundings * epsilon<double> * std::max(std::abs(t), epsilon<double> * span.length());
}

// Narrows a change that lies between the two times. `span` is that of the whole solve.
template <std::predicate<double> Changed>
Flip bisect(const Span& span, Flip flip, Changed has_changed) {
  for (;;) {
    const double middle = flip.before + (flip.after - flip.before) / 2;
    if (middle == flip.before || middle == flip.after ||
        std::abs(flip.after - flip.before) <= time_resolution(span, 0)) {
      return flip;
    }
    (has_changed(middle) ? flip.after : flip.before) = middle;
  }
}

// The first change between the times `from` and `to`, if there is one. `span` is that of the whole solve.
inline std::optional<Flip> first_flip(Watch& watch, const Span& span, double from, double to) {
  // Bounds that never get sharp must not stall the search. After this many halvings, a part may be as long as the
  // whole divided by this number.
  constexpr std::size_t most_halvings = 65536;
  const double length = std::abs(to - from);
  const bool has_suspects = length > 0 && watch.find_suspects({from, to});
  double width = has_suspects ? length / 2 : length;
  for (std::size_t halvings = 0; from != to;) {
    const double narrowest =
        std::max(time_resolution(span, from), halvings < most_halvings ? 0 : length / most_halvings);
    width = std::max(width, narrowest);
    const double end = std::abs(to - from) <= width ? to : from + std::copysign(width, to - from);
    if (has_suspects && width > narrowest && watch.may_return({from, end})) {
      width = std::min(width, std::abs(end - from)) / 2;
      ++halvings;
    } else if (watch.has_changed(end)) {
      return bisect(span, {from, end}, [&](double t) { return watch.has_changed(t); });
    } else {
      from = end;
      width *= 2;
    }
  }
  return std::nullopt;
}

}  // namespace costate::detail
