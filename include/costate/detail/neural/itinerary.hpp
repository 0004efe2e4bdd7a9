// The way of a tile through the depth of a network: equal legs, each with its knot and its clock, and the visits at
// which the output is observed. There are three kinds.
//
// The whole depth has one leg for each segment of the weights. A slab has one for each of its layers. And if the
// samples have times of their own, each takes the steps that it would take alone: leg k leads every sample from its
// own k-th stop to its next, on a clock of its own. A tile then needs no more legs than its busiest sample, whereas the
// union of all times would give it as many as all samples together. Legs that end at the cuts of time_cuts.hpp are made
// in the same way.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "costate/detail/neural/tile_job.hpp"

namespace costate::detail {

template <Precision Scalar>
class Itinerary {
 public:
  struct Leg {
    std::size_t knot;
    std::array<Scalar, LegClock::size> clock;  // unless the samples have their own
  };

  // What a visit means to one lane. The column counts the times of the data, and is negative if there is none.
  struct Observed {
    Eigen::Index column = -1;
    double time = 0;
  };

  // The layout must outlive this object.
  Itinerary(const NetworkLayout<Scalar>& layout, std::size_t lanes) : layout_(layout), lanes_(lanes) {}

  void cover_depth(const TileJob<Scalar>& job) {
    begin(layout_.span(), layout_.settings.steps);
    for (std::size_t knot = 0; knot < layout_.segments; ++knot) {
      legs.push_back({knot, clock_from(layout_.knot_time(knot), 1, knot)});
    }
    visit_shared(job, -infinity, infinity);
  }

  // Covers the layers from `first` up to `last`. If `is_coarse`, it does so in one step whose weights do not
  // change, and makes all visits at the end.
  void cover_layers(const TileJob<Scalar>& job, std::int64_t first, std::int64_t last, bool is_coarse) {
    const std::int64_t in_segment = layout_.settings.steps / static_cast<std::int64_t>(layout_.segments);
    begin({layer_time(first), layer_time(last)}, is_coarse ? 1 : last - first);
    for (std::int64_t layer = first; layer < first + steps; ++layer) {
      const auto knot = static_cast<std::size_t>(layer / in_segment);
      legs.push_back({knot, clock_from(layer_time(layer), 1, knot)});
    }
    visit_shared(job, first == 0 ? -infinity : span.start + slack(), span.end + slack());
    if (is_coarse) {
      legs[0].clock[LegClock::share_rate] = 0;
      std::fill(visits.begin(), visits.end(), span.end);
    }
  }

  void cover_own_stops(const TileJob<Scalar>& job) {
    begin({}, 0);
    List<Walker> walkers;
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      walkers.push_back({sorted_times(job, job.row_of(lane)), job.cuts});
    }
    double longest = 0;
    for (std::size_t knot = 0; knot < layout_.segments; ++knot) {
      const auto has_way = [&](const Walker& walker) { return goes_on(walker, knot); };
      while (legs.empty() || std::any_of(walkers.begin(), walkers.end(), has_way)) {
        longest = std::max(longest, add_own_leg(walkers, knot));
      }
    }
    span = {0, static_cast<double>(legs.size())};
    steps = layout_.settings.adaptive ? 0 : std::ssize(legs);
    unit = longest > 0 ? longest : layout_.architecture.depth;
  }

  // Returns null if the samples share their clock.
  [[nodiscard]] const Scalar* own_clocks(std::size_t leg) const {
    return clocks_.empty() ? nullptr : &clocks_[leg * LegClock::size * lanes_];
  }

  [[nodiscard]] std::span<const Observed> observed(std::size_t visit) const {
    return {&observed_[visit * lanes_], lanes_};
  }

  // For messages. With clocks of their own, it is the time of the sample that has come furthest.
  [[nodiscard]] double true_time(double s) const {
    if (clocks_.empty()) {
      return s;
    }
    const Scalar* const starts = own_clocks(std::min(static_cast<std::size_t>(std::abs(s)), legs.size() - 1));
    return *std::max_element(starts, starts + lanes_);
  }

  Span span;
  std::int64_t steps = 0;  // 0 for adaptive ones
  double unit = 1;         // the most true time that passes in one unit of the span
  List<Leg> legs;
  Buffer<double> visits;
  Buffer<Scalar> own_weights;  // Unless it is empty, all legs read these in place of those of their knots.

 private:
  // One sample on its way to its times.
  struct Walker {
    List<Observed> times;
    std::span<const double> cuts;  // that lie ahead
    std::size_t reached = 0;       // how many of them
    double time = 0;
    std::int64_t layer = 0;  // the fixed step that it is in
  };

  void begin(const Span& whole, std::int64_t fixed_steps) {
    span = whole;
    steps = fixed_steps;
    unit = 1;
    legs.clear();
    visits.clear();
    clocks_.clear();
    observed_.clear();
  }

  // Times that differ by no more than this count as one.
  [[nodiscard]] double slack() const { return 4 * epsilon<double> * layout_.architecture.depth; }

  [[nodiscard]] double layer_time(std::int64_t layer) const {
    return layout_.settings.fixed_step_time(layout_.span(), static_cast<double>(layer));
  }

  [[nodiscard]] std::array<Scalar, LegClock::size> clock_from(double start, double rate, std::size_t knot) const {
    const double segment = layout_.segment_length();
    return {static_cast<Scalar>(start), static_cast<Scalar>(rate),
            static_cast<Scalar>((start - layout_.knot_time(knot)) / segment), static_cast<Scalar>(rate / segment)};
  }

  void visit_shared(const TileJob<Scalar>& job, double after, double until) {
    for (const Sample& sample : job.times) {
      if (sample.time > after && sample.time <= until) {
        visits.push_back(span.clamp(sample.time));
        observed_.resize(observed_.size() + lanes_, {sample.row, sample.time});
      }
    }
  }

  [[nodiscard]] List<Observed> sorted_times(const TileJob<Scalar>& job, Eigen::Index row) const {
    List<Observed> sorted;
    if (job.own_times == nullptr) {
      for (const Sample& sample : job.times) {
        sorted.push_back({sample.row, sample.time});
      }
      return sorted;
    }
    const Eigen::MatrixXd& times = *job.own_times;
    for (Eigen::Index column = 0; column < times.cols(); ++column) {
      if (const double time = times(row, column); layout_.span().template contains<Scalar>(time)) {
        sorted.push_back({column, layout_.span().clamp(time)});
      } else if (!std::isnan(time)) {
        misuse("own_times(", row, ", ", column, ") is ", time, ", expected a time from 0 to the depth ",
               layout_.architecture.depth, ", or NaN for none");
      }
    }
    std::stable_sort(sorted.begin(), sorted.end(),
                     [](const Observed& a, const Observed& b) { return a.time < b.time; });
    return sorted;
  }

  // Whether the sample has a stop left before the end of this segment, or at it.
  [[nodiscard]] bool goes_on(const Walker& walker, std::size_t knot) const {
    const double end = layout_.knot_time(knot + 1);
    return walker.reached < walker.times.size() &&
           (walker.time < end - slack() || walker.times[walker.reached].time <= end + slack());
  }

  // Takes each sample to its next stop, and returns the longest way. A sample that has none stands still.
  double add_own_leg(List<Walker>& walkers, std::size_t knot) {
    // The clocks and the states of so many legs would take gigabytes.
    constexpr std::size_t most_legs = std::size_t{1} << 22;
    if (legs.size() == most_legs) {
      fail(ErrorKind::limit, "a sample with times of its own takes more than ", most_legs,
           " steps; lower Options::steps, or give it fewer times");
    }
    legs.push_back({knot, {}});
    const std::size_t first = clocks_.size();
    clocks_.resize(first + LegClock::size * lanes_);
    List<Observed> met(lanes_);
    double longest = 0;
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      Walker& walker = walkers[lane];
      const double start = walker.time;
      met[lane] = goes_on(walker, knot) ? walk(walker, knot) : Observed();
      longest = std::max(longest, walker.time - start);
      const auto clock = clock_from(start, walker.time - start, knot);
      for (std::size_t k = 0; k < clock.size(); ++k) {
        clocks_[first + k * lanes_ + lane] = clock[k];
      }
    }
    if (std::any_of(met.begin(), met.end(), [](const Observed& one) { return one.column >= 0; })) {
      visits.push_back(static_cast<double>(legs.size()));
      append(observed_, met);
    }
    return longest;
  }

  // The next stop is a time of the sample, a knot, a cut, or the end of a fixed step.
  Observed walk(Walker& walker, std::size_t knot) const {
    double stop = layout_.knot_time(knot + 1);
    if (!layout_.settings.adaptive) {
      while (walker.layer + 1 < layout_.settings.steps && layer_time(walker.layer + 1) <= walker.time + slack()) {
        ++walker.layer;
      }
      stop = std::min(stop, layer_time(walker.layer + 1));
    }
    while (!walker.cuts.empty() && walker.cuts[0] <= walker.time + slack()) {
      walker.cuts = walker.cuts.subspan(1);
    }
    stop = walker.cuts.empty() ? stop : std::min(stop, walker.cuts[0]);
    const Observed& next = walker.times[walker.reached];
    const bool arrives = next.time <= stop + slack();
    walker.time = std::max(walker.time, std::min(stop, next.time));
    walker.reached += arrives ? 1 : 0;
    return arrives ? next : Observed();
  }

  const NetworkLayout<Scalar>& layout_;
  std::size_t lanes_;
  Buffer<Scalar> clocks_;    // for each leg, as the data of a tile
  List<Observed> observed_;  // for each visit and lane
};

}  // namespace costate::detail
