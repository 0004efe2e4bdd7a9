// The interval rules, against the values and the differences of each operation.
#include <cmath>
#include <costate/autodiff/interval.hpp>
#include <random>

#include "support/catch.hpp"

TEST_CASE("the range of each operation holds its values and its derivatives") {
  using costate::detail::Op;
  using costate::detail::Range;
  std::mt19937 random(1);
  const auto unit = [&] { return static_cast<double>(random()) / 0x1p32; };
  const auto draw = [&] {
    const double low = (8 * unit() - 4) * unit();
    return unit() < 0.1 ? Range(std::round(low)) : Range(low, low + 8 * std::pow(unit(), 4));
  };
  const auto holds = [](const Range& range, double value, double slack) {
    return !std::isfinite(value) || (range + Range::around_zero(slack * (1 + std::abs(value)))).contains(value);
  };
  for (auto code = static_cast<std::size_t>(Op::add); code < costate::detail::op_count; ++code) {
    const auto op = static_cast<Op>(code);
    if (op == Op::shift_down || op == Op::shift_up) {
      continue;  // only kernels for lanes have these
    }
    const auto f = [&](double u, double v) { return costate::detail::apply(op, u, v, 0.0); };
    int misses = 0;
    for (int trial = 0; trial < 2000; ++trial) {
      const Range a = draw();
      const Range b = draw();
      const Range r = range_of(op, a, b);
      const double u = a.low + unit() * a.width();
      const double v = b.low + unit() * b.width();
      misses += holds(r, f(u, v), 1e-12) ? 0 : 1;
      for (std::size_t which = 0; which < operand_count(op); ++which) {
        // By the mean value theorem the slope of any chord inside the ranges is a derivative there.
        const double run = unit() * (which == 0 ? a.high - u : b.high - v);
        const double slope = ((which == 0 ? f(u + run, v) : f(u, v + run)) - f(u, v)) / run;
        const bool crosses_cut = op == Op::atan2 && b.low <= 0;  // a switch turns that half-plane over
        misses += run < 1e-5 || crosses_cut || holds(range_of_partial(op, which, a, b, r), slope, 1e-7) ? 0 : 1;
      }
    }
    CAPTURE(code);
    CHECK(misses == 0);
  }
}
