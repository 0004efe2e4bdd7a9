// Interpolation of a measured signal:  v(t) = v_i + s_i (t - t_i)  on the interval i that holds t, with s_i = 0 for
// `hold`. Finding i is a switch, so the integrator stops at every knot and never steps over one.
#pragma once

#include <cstddef>
#include <memory>

#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/trace/table_rules.hpp"
#include "costate/real.hpp"
#include "costate/values.hpp"

namespace costate {

enum class Interpolation {
  linear,
  hold,  // each value lasts until the next time
};

// A signal given at increasing times. Before the first and after the last it keeps the nearest value.
class Table {
 public:
  // The interval is counted in the problem's scalar, and float counts exactly up to here.
  static constexpr std::size_t max_size = std::size_t{1} << 24;

  Table(const Values& times, const Values& values, Interpolation interpolation = Interpolation::linear) {
    if (times.empty() || times.size() > max_size) {
      detail::misuse("a Table has ", times.size(), " times, expected 1 to ", max_size);
    }
    detail::require_size(values, times.size(), "the values of a Table");
    detail::require_finite(times, "Table times");
    detail::require_finite(values, "Table values");
    for (std::size_t i = 1; i < times.size(); ++i) {
      if (times[i] <= times[i - 1]) {
        detail::misuse("Table times[", i, "] is ", times[i], ", expected more than ", times[i - 1]);
      }
    }
    interval_ = std::make_shared<detail::IntervalRule>(times);
    line_ = std::make_shared<detail::LineRule>(times, values, interpolation == Interpolation::hold);
  }

  Real operator()(const Real& t) const {
    const detail::Reals line = detail::call(line_, detail::call(interval_, {t}));
    return line[1] + line[2] * (t - line[0]);
  }

  // Reads the table at a plain number, which also works outside a callable.
  template <Arithmetic T>
  double operator()(T t) const {
    return detail::Recorder::value((*this)(Real(t)));
  }

 private:
  std::shared_ptr<const detail::Rule> interval_;
  std::shared_ptr<const detail::Rule> line_;
};

}  // namespace costate
