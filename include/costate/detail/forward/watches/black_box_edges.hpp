// Locates the edges of a function that can only be sampled: its jumps, its kinks, and the places where it leaves a
// constant value or comes to rest at one.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/integrate/flip_locator.hpp"

namespace costate::detail {

template <class Function>
concept FunctionOfTime = std::is_invocable_r_v<double, Function, double>;

// The size of the second difference around t.
template <FunctionOfTime Function>
double bend(Function f, double t, double radius) {
  return std::abs(f(t - radius) + f(t + radius) - 2 * f(t));
}

// The size of the fourth difference around t.
template <FunctionOfTime Function>
double roughness_around(Function f, double t, double spacing) {
  return std::abs(f(t - 2 * spacing) - 4 * f(t - spacing) + 6 * f(t) - 4 * f(t + spacing) + f(t + 2 * spacing));
}

// Where f, which has this value at just one end of `cell`, takes it or leaves it. `span` is that of the solve.
template <FunctionOfTime Function>
Flip end_of_rest(Function f, const Span& span, const Span& cell, double value) {
  const bool starts_at_rest = f(cell.start) == value;
  return bisect(span, {cell.start, cell.end}, [&](double t) { return (f(t) == value) != starts_at_rest; });
}

// Where f bends most sharply within `cell`. The search keeps the half of a window that bends most, and the middle half
// is a candidate too, since a kink hardly bends a window at whose end it lies.
template <FunctionOfTime Function>
Flip sharpest_bend(Function f, const Span& span, const Span& cell) {
  double middle = cell.node(1, 2);
  double radius = (cell.end - cell.start) / 2;
  while (std::abs(radius) > 2 * time_resolution(span, middle)) {
    radius /= 2;
    const std::array<double, 3> middles{middle, middle - radius, middle + radius};
    std::array<double, 3> bends{};
    std::ranges::transform(middles, bends.begin(), [&](double t) { return bend(f, t, radius); });
    middle = middles[static_cast<std::size_t>(std::ranges::max_element(bends) - bends.begin())];
  }
  const Flip window{cell.clamp(middle - 2 * radius), cell.clamp(middle + 2 * radius)};
  const double before = f(window.before);
  const double after = f(window.after);
  return bisect(span, window, [&](double t) {
    const double value = f(t);
    return std::abs(value - before) > std::abs(value - after);
  });
}

}  // namespace costate::detail
