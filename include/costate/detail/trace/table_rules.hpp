// The two calls that a Table records. The first finds the interval i that holds t, and is a switch. The second looks up
// the straight line  v_i + s_i (t - t_i)  of that interval. The line itself is traced as ordinary arithmetic.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/real.hpp"
#include "costate/values.hpp"

namespace costate::detail {

// A rule of one number whose results are constant between jumps.
class TableRule : public Rule {
 public:
  explicit TableRule(std::size_t result_size) : Rule({1}, result_size) {}

  [[nodiscard]] const char* name() const override { return "Table"; }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> /*arguments*/,
                                const Reals& /*cotangent*/) const override {
    return Reals(1);
  }
};

// Finds the interval that holds t, as the number of knots at or before t. It gives -1 if t is NaN.
class IntervalRule final : public TableRule {
 public:
  explicit IntervalRule(Values knots) : TableRule(1), knots_(std::move(knots)) {}

  void evaluate(const double* const* arguments, double* results) const override { *results = find(*arguments[0]); }

  void evaluate(const float* const* arguments, float* results, Buffer<double>& /*scratch*/) const override {
    *results = find(*arguments[0]);
  }

  [[nodiscard]] bool is_switch() const override { return true; }

 private:
  template <Precision Scalar>
  [[nodiscard]] Scalar find(Scalar t) const {
    const auto before = [](Scalar time, double knot) { return time < static_cast<Scalar>(knot); };
    const auto count = std::upper_bound(knots_.begin(), knots_.end(), t, before) - knots_.begin();
    return std::isnan(t) ? -1 : static_cast<Scalar>(count);
  }

  Values knots_;
};

// Gives the start of an interval, the value there, and the slope.
class LineRule final : public TableRule {
 public:
  LineRule(const Values& knots, const Values& values, bool is_held) : TableRule(3), lines_{{knots[0], values[0], 0}} {
    for (std::size_t i = 0; i < knots.size(); ++i) {
      const bool is_flat = is_held || i + 1 == knots.size();
      lines_.push_back({knots[i], values[i], is_flat ? 0 : (values[i + 1] - values[i]) / (knots[i + 1] - knots[i])});
    }
  }

  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    const double interval = *arguments[0];
    std::ranges::copy(interval >= 0 ? lines_[static_cast<std::size_t>(interval)] : Line{0, not_a_number, 0}, results);
  }

 private:
  using Line = std::array<double, 3>;

  List<Line> lines_;  // the first is for the times before all knots
};

}  // namespace costate::detail
