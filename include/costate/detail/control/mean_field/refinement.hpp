// Makes the next control from a survey of the present one: the same on a finer mesh, or one that has leapt to other
// valleys of H.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "costate/detail/control/mean_field/survey.hpp"

namespace costate::detail::cloud {

// Cuts an interval at its junctions, or else in half. A control that jumps there is put on its bounds on both sides.
inline void refine_interval(PolynomialControl& control, const Survey::Interval& interval) {
  const double from = interval.samples.front().at;
  const double to = interval.samples.back().at;
  std::vector<Survey::Junction> junctions = interval.junctions;
  const auto branch = std::ranges::find(junctions, Knot::fixed, &Survey::Junction::knot);
  if (branch != junctions.end()) {
    control[std::min(control.cut(branch->at), control.intervals() - 1)].knot = Knot::fixed;
    return;
  }
  // Junctions near the ends leave most of the interval as it was, though they may not be what it lacks.
  constexpr double near_end = 0.1;
  const auto is_inner = [&](const Survey::Junction& junction) {
    return junction.knot == Knot::jump || std::min(junction.at - from, to - junction.at) > near_end * (to - from);
  };
  if (std::ranges::none_of(junctions, is_inner)) {
    control.cut((from + to) / 2);
  }
  for (const Survey::Junction& junction : junctions) {
    control.cut(junction.at);
  }
  std::vector<bool> has_jumped(static_cast<std::size_t>(control.controls()));
  for (const Survey::Junction& junction : junctions) {
    if (junction.knot == Knot::jump) {
      const Index own = control.cut(junction.at);
      control.mark_jump(own);
      for (Index k = has_jumped[junction.control] ? own : control.cut(from); k < control.cut(to); ++k) {
        control[k].coefficients.row(junction.control).setConstant(k < own ? junction.before : junction.after);
      }
      has_jumped[junction.control] = true;
    }
  }
}

// Refines the intervals that have more than their share of the allowed gap, and a good part of the largest one.
inline PolynomialControl refined(PolynomialControl control, const std::vector<Survey::Interval>& survey,
                                 double allowed) {
  // An error on one interval spreads to the others, so a much smaller gap may vanish with the largest.
  constexpr double share_of_largest = 1e-3;
  const double largest = std::ranges::max(survey, {}, &Survey::Interval::gap).gap;
  for (const Survey::Interval& interval : survey) {
    if (interval.gap > std::max(allowed / static_cast<double>(survey.size()), share_of_largest * largest)) {
      refine_interval(control, interval);
    }
  }
  return control;
}

// The samples at which a distant control is better, with the greatest fall of H first.
inline std::vector<const Survey::Sample*> leaps_of(const std::vector<Survey::Interval>& survey, double least_fall) {
  std::vector<const Survey::Sample*> leaps;
  for (const Survey::Interval& interval : survey) {
    for (const Survey::Sample& sample : interval.samples) {
      if (sample.least.is_leap && sample.least.fall > least_fall) {
        leaps.push_back(&sample);
      }
    }
  }
  std::ranges::stable_sort(leaps, {}, [](const Survey::Sample* sample) { return -sample->least.fall; });
  return leaps;
}

// All samples of the intervals that hold one of these leaps. A polynomial that passes from one valley to another has
// a stretch on the slopes between them, which does not leap but should go too.
inline std::vector<const Survey::Sample*> around(const std::vector<const Survey::Sample*>& leaps,
                                                 const std::vector<Survey::Interval>& survey) {
  std::vector<const Survey::Sample*> all;
  for (const Survey::Interval& interval : survey) {
    const auto leaps_there = [&](const Survey::Sample& sample) { return std::ranges::count(leaps, &sample) > 0; };
    if (std::ranges::any_of(interval.samples, leaps_there)) {
      std::ranges::for_each(interval.samples, [&](const Survey::Sample& sample) { all.push_back(&sample); });
    }
  }
  return all;
}

// Gives the control the best value of each sample, on this share of its stretch. Neighbours in one valley become one
// arc, which starts and ends with a jump.
inline PolynomialControl with_leaps(PolynomialControl control, std::vector<const Survey::Sample*> leaps, double share) {
  std::ranges::sort(leaps, {}, &Survey::Sample::from);
  const auto distance = [](const VectorXd& a, const VectorXd& b) { return (a - b).cwiseAbs().sum(); };
  double longest = 0;
  for (const Survey::Sample* sample : leaps) {
    longest = std::max(longest, distance(sample->present, sample->least.control));
  }
  const auto continues = [&](const Survey::Sample& last, const Survey::Sample& next) {
    return share == 1 && next.from - last.to < epsilon<double> &&
           2 * distance(last.least.control, next.least.control) < longest;
  };
  for (std::size_t first = 0, last = 0; first < leaps.size(); first = ++last) {
    while (last + 1 < leaps.size() && continues(*leaps[last], *leaps[last + 1])) {
      ++last;
    }
    const Index begin = control.cut(std::lerp(leaps[first]->at, leaps[first]->from, share));
    const Index end = control.cut(std::lerp(leaps[last]->at, leaps[last]->to, share));
    control.mark_jump(begin);
    control.mark_jump(end);
    std::size_t nearest = first;
    for (Index k = begin; k < end; ++k) {
      for (Index j = 0; j < order; ++j) {
        const double time = control.knot(k) + control.length(k) * static_cast<double>(j) / (order - 1);
        while (nearest < last && leaps[nearest]->to < time) {
          ++nearest;
        }
        control[k].coefficients.col(j) = leaps[nearest]->least.control;
      }
    }
  }
  return control;
}

}  // namespace costate::detail::cloud
