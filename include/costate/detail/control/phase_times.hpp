// Where the phases of a candidate begin and end. Its curves take the value of the later phase at a time that two share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/control_solution.hpp"

namespace costate::detail {

struct TimeSpan {
  double from;
  double to;

  [[nodiscard]] double length() const { return to - from; }

  // The time at this share of the span. It stays before the end, so that a curve is read in this phase.
  [[nodiscard]] double at(double share) const { return std::min(from + share * length(), std::nextafter(to, from)); }
};

inline std::size_t phase_at(const Candidate& candidate, double t) {
  return static_cast<std::size_t>(std::ranges::upper_bound(candidate.phase_times, t) - candidate.phase_times.begin());
}

// `start` is that of the first phase.
inline TimeSpan span_of(const Candidate& candidate, double start, std::size_t phase) {
  return {phase == 0 ? start : candidate.phase_times[phase - 1],
          phase < candidate.phase_times.size() ? candidate.phase_times[phase] : candidate.final_time};
}

}  // namespace costate::detail
