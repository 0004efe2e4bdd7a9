// The times of observations or of timed events, sorted for a solve.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/values.hpp"

namespace costate::detail {

// One of the times of a cost or of an event.
struct Sample {
  double time;
  std::size_t source;
  Eigen::Index row;
  bool is_at_rest = false;  // It was given as infinity, and `time` is the end of the span.

  // What the callable is told.
  [[nodiscard]] double stated_time() const { return is_at_rest ? infinity : time; }
};

// Times this close to an event count as its own, so that rounding does not decide their order.
template <Precision Scalar>
double slack(const Span& span, double t) {
  constexpr double rounding_of_time = 4 * epsilon<double>;
  // A crossing is located only to this share of the time that has passed.
  constexpr double error_of_crossing = std::max(1e-12, 16 * epsilon<Scalar>);
  return rounding_of_time * std::abs(t) + error_of_crossing * std::abs(t - span.start);
}

enum class Timed { observations, observations_or_rest, events };

// Times in the order in which a solve meets them.
class Timetable {
 public:
  void clear() {
    given_.clear();
    span_.reset();
  }

  void add(const Values& times, std::size_t source) {
    for (std::size_t row = 0; row < times.size(); ++row) {
      given_.push_back({times[row], source, static_cast<Eigen::Index>(row), times[row] == infinity});
    }
  }

  // Events after the end cannot matter, and are left out.
  template <Precision Scalar>
  void fit_to(const Span& span, Timed what = Timed::observations) {
    if (span_ == span) {
      return;
    }
    span_.reset();
    samples_.clear();
    const auto is_earlier = [](const Sample& a, const Sample& b) {
      return a.time != b.time ? a.time < b.time : std::pair(a.source, a.row) < std::pair(b.source, b.row);
    };
    if (!std::is_sorted(given_.begin(), given_.end(), is_earlier)) {
      std::sort(given_.begin(), given_.end(), is_earlier);
    }
    for (const auto& [time, source, row, is_at_rest] : given_) {
      if (is_at_rest && what == Timed::observations_or_rest && span.start <= span.end) {
        samples_.push_back({span.end, source, row, true});
      } else if (span.contains<Scalar>(time)) {
        samples_.push_back({span.clamp(time), source, row});
      } else if (what != Timed::events || span.before(time, span.start)) {
        misuse("the ", what == Timed::events ? "event" : "observation", " time ", time, " is outside the span from ",
               span.start, " to ", span.end);
      }
    }
    span_ = span;
    if (span.end < span.start) {
      std::reverse(samples_.begin(), samples_.end());
    }
  }

  [[nodiscard]] std::span<const Sample> samples() const { return samples_; }

  // After fit_to(), the latest of all given times, in the span or not.
  [[nodiscard]] double latest() const { return given_.empty() ? -infinity : given_.back().time; }

 private:
  List<Sample> given_;
  std::optional<Span> span_;  // that the samples fit
  List<Sample> samples_;
};

}  // namespace costate::detail
