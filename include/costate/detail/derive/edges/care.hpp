// The care that a model needs at the edge of its domain. It costs time, so a model is first solved as it is written;
// see sensitivity/care.hpp.
#pragma once

#include <concepts>
#include <cstddef>
#include <limits>
#include <utility>

#include "costate/detail/derive/edges/rounded_roots.hpp"
#include "costate/detail/derive/edges/wide_range.hpp"
#include "costate/detail/derive/switches.hpp"

namespace costate::detail {

// By default it is not taken.
struct Care {
  EdgeWidths widths{};
  double largest = 0;  // of the numbers

  // A state that is this small has run out, however slowly it falls. It is still far above the least width.
  [[nodiscard]] double negligible() const {
    constexpr double least_widths = 1e3;
    return least_widths * widths.least;
  }

  [[nodiscard]] bool is_taken() const { return largest > 0; }

  template <Precision Scalar>
  static Care at_tolerance(double rtol) {
    // The width of a time is this many roundings, within which a switch in time is located.
    constexpr double roundings_of_time = 256;
    // No quantity is this small in any units. Error control still resolves it beside numbers of ordinary size.
    constexpr double least = std::same_as<Scalar, float> ? 1e-25 : 1e-80;
    return {{rtol, roundings_of_time * epsilon<Scalar>, least}, std::numeric_limits<Scalar>::max()};
  }
};

// Does what freeze() does, with that care.
inline FrozenGraph freeze(Graph graph, std::size_t count, const Care& care) {
  if (!care.is_taken()) {
    return freeze(std::move(graph), count);
  }
  // A path that slides is made from paths that have had this care.
  FrozenGraph frozen = freeze(has_rounded_roots(graph) ? std::move(graph) : round_roots(graph, care.widths), count);
  for (Switch& one : frozen.switches) {
    // An argument that is held at zero is all noise, so its switches get the margin of a kink. Within that margin a
    // root is far from zero, so the outputs jump a little.
    one.kind = one.meets_root ? SwitchKind::kink : one.kind;
    one.may_jump = one.may_jump || one.meets_root;
  }
  frozen.unscaled = std::exchange(frozen.smooth, widen_range(frozen.smooth, care.largest));
  return frozen;
}

}  // namespace costate::detail
