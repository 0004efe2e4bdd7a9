// The interval rules, against the values and the differences of each operation.
#include <cmath>
#include <costate/detail/graph/interval.hpp>
#include <random>

#include "support/catch.hpp"

namespace {

using costate::detail::Op;
using costate::detail::Range;

bool range_holds(const Range& range, double value, double slack) {
  return !std::isfinite(value) || (range + Range::around_zero(slack * (1 + std::abs(value)))).contains(value);
}

// At a random point in random ranges of the operands.
bool rule_holds(Op op, std::mt19937& random) {
  const auto unit = [&] { return static_cast<double>(random()) / 0x1p32; };
  const auto draw = [&] {
    const double scale = unit();
    const double low = (8 * unit() - 4) * scale;
    return unit() < 0.1 ? Range(std::round(low)) : Range(low, low + 8 * std::pow(unit(), 4));
  };
  const auto f = [&](double u, double v) { return costate::detail::apply(op, u, v, 0.0); };
  const Range a = draw();
  const Range b = draw();
  const Range r = range_of(op, a, b);
  const double u = a.low + unit() * a.width();
  const double v = b.low + unit() * b.width();
  bool holds = range_holds(r, f(u, v), 1e-12);
  const bool crosses_cut = op == Op::atan2 && b.low <= 0;  // a switch turns that half-plane over
  for (std::size_t which = 0; which < operand_count(op) && !crosses_cut; ++which) {
    // By the mean value theorem the slope of any chord inside the ranges is a derivative there.
    const double run = unit() * (which == 0 ? a.high - u : b.high - v);
    const double slope = ((which == 0 ? f(u + run, v) : f(u, v + run)) - f(u, v)) / run;
    holds = holds && (run < 1e-5 || range_holds(range_of_partial(op, which, a, b, r), slope, 1e-7));
  }
  return holds;
}

}  // namespace

TEST_CASE("the range of each operation holds its values and its derivatives") {
  std::mt19937 random(1);
  for (auto code = static_cast<std::size_t>(Op::add); code < costate::detail::op_count; ++code) {
    const auto op = static_cast<Op>(code);
    if (op == Op::shift_down || op == Op::shift_up) {
      continue;  // only kernels for lanes have these
    }
    int misses = 0;
    for (int trial = 0; trial < 5000; ++trial) {
      misses += rule_holds(op, random) ? 0 : 1;
    }
    CAPTURE(code);
    CHECK(misses == 0);
  }
}
