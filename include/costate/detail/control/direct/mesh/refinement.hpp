// Makes the next mesh from the errors and the junctions of a solution.
//
// Where the solution is smooth, the error of an interval is about  M q^s,  with M the motion of the state and s the
// order. Cutting it into k parts divides both M and q by k. Each interval takes the parts and the order that meet the
// tolerance with the least work (compare Patterson, Hager and Rao, Optimal Control Applications and Methods 36, 2015).
// Where it is not smooth, a higher order gains little, so a short interval is cut out around the worst place.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/mesh/junctions.hpp"

namespace costate::detail {

// No refinement goes beyond this order. The polish, and the samples of the errors, need room above it.
inline constexpr Index highest_mesh_order = 9;

class Refinement {
 public:
  // With an infinite tolerance, only the seams change.
  Refinement(const Collocated& solution, const MeshErrors& errors, double tolerance)
      : old_(solution.mesh), errors_(errors), tolerance_(tolerance) {}

  // The junctions are in order, and each phase starts with one.
  Mesh run(const std::vector<Junction>& junctions) && {
    const std::vector<bool> vanished = vanished_intervals(old_);
    for (std::size_t k = 0; k < old_.size(); ++k) {
      // The errors beside a junction without a seam come from it, and go with it.
      const TimeSpan near{old_[k > 0 ? k - 1 : k].at(1 - reach), old_[std::min(k + 1, old_.size() - 1)].at(reach)};
      const bool awaits_seam = std::ranges::any_of(junctions, [&](const Junction& junction) {
        return junction.is_new && std::min(near.from, old_[k].from) <= junction.time &&
               junction.time <= std::max(near.to, old_[k].to);
      });
      if (!vanished[k]) {
        add(old_[k], errors_[k], awaits_seam);
      }
    }
    close_gaps();
    for (const Junction& junction : junctions) {
      place(junction, junctions);
    }
    return std::move(mesh_);
  }

 private:
  // A refinement aims at errors this many times below the tolerance, so that it does not just miss it.
  static constexpr double margin = 10;
  // The model of the error is trusted for this many parts, and for this many refinements in a row.
  static constexpr int most_parts = 4;
  static constexpr int most_misses = 2;
  // The motion counts as at least this many times the error, which keeps q below 1.
  static constexpr double least_motion_per_error = 10;
  // The interval around the worst place reaches this share of the old one to either side.
  static constexpr double bracket = 1.0 / 16;
  // That interval has this order, and the ones beside it at least the next.
  static constexpr Index rough_order = 4;
  static constexpr Index least_side_order = 5;
  // Of the errors beside a junction, this share is expected to remain once it has its seam, but no more than the next.
  static constexpr double share_without_junction = 1e-2;
  static constexpr double largest_without_junction = 1e-4;
  // An order is lowered while the error is expected to stay this many times below the tolerance.
  static constexpr double ample_margin = 100;
  // A junction spoils this share of the neighbouring intervals too.
  static constexpr double reach = 0.5;
  // A junction within this share of a plain end of its interval moves that end, and cuts off no sliver.
  static constexpr double sliver = 0.3;

  void add_parts(const MeshInterval& whole, TimeSpan shares, int parts, Index order) {
    for (int part = 0; part < parts && shares.length() > 0; ++part) {
      MeshInterval& interval = mesh_.emplace_back(whole);
      interval.from = std::lerp(whole.from, whole.to, std::lerp(shares.from, shares.to, 1.0 * part / parts));
      interval.to = std::lerp(whole.from, whole.to, std::lerp(shares.from, shares.to, (part + 1.0) / parts));
      interval.order = order;
      interval.seam = Seam::none;
      interval.lags = false;
    }
  }

  void add(MeshInterval interval, IntervalError error, bool awaits_seam) {
    const bool misses = error.size > tolerance_ && !awaits_seam;
    interval.misses = misses ? interval.misses + 1 : 0;
    if (awaits_seam) {
      error.size = std::min(share_without_junction * error.size, largest_without_junction);
    }
    if (misses && (error.meets_wall || interval.misses > most_misses)) {
      const TimeSpan middle{error.place < 2 * bracket ? 0 : error.place - bracket,
                            error.place > 1 - 2 * bracket ? 1 : error.place + bracket};
      for (const TimeSpan& shares : {TimeSpan{0, middle.from}, middle, TimeSpan{middle.to, 1}}) {
        const bool is_middle = shares.from == middle.from && shares.to == middle.to;
        add_parts(interval, shares, shares.length() > 0.5 && !error.meets_wall ? 2 : 1,
                  is_middle ? rough_order : std::max(interval.order, least_side_order));
      }
    } else if (error.size > tolerance_ / 2) {
      const auto [parts, order] = cheapest(interval.order, error);
      add_parts(interval, {0, 1}, parts, order);
    } else {
      add_parts(interval, {0, 1}, 1,
                awaits_seam || std::isinf(tolerance_) ? interval.order : sufficient_order(interval.order, error));
    }
  }

  // The error that an interval of the `present` order would have in these parts, and with this order.
  static double expected(const IntervalError& error, Index present, int parts, Index order) {
    const double motion = std::max({error.motion, least_motion_per_error * error.size, least_divisor});
    return motion / parts * std::pow(std::pow(error.size / motion, 1 / static_cast<double>(present)) / parts, order);
  }

  [[nodiscard]] Index sufficient_order(Index present, const IntervalError& error) const {
    Index order = present;
    while (order > rough_order && expected(error, present, 1, order - 1) <= tolerance_ / ample_margin) {
      --order;
    }
    return order;
  }

  [[nodiscard]] std::pair<int, Index> cheapest(Index present, const IntervalError& error) const {
    std::pair<int, Index> best{most_parts, std::max(present, least_side_order)};
    double least_work = infinity;
    for (int parts = 1; parts <= most_parts; ++parts) {
      for (Index order = present - (parts > 1 && present > first_order ? 1 : 0); order <= highest_mesh_order; ++order) {
        const double work =
            parts * work_of((2 * order + 1) * errors_.sizes().x.size() + order * errors_.sizes().u.size());
        if (expected(error, present, parts, order) <= tolerance_ / margin && work < least_work) {
          least_work = work;
          best = {parts, order};
        }
      }
    }
    return best;
  }

  // Gives the time of each arc that has vanished to its neighbour in the same phase.
  void close_gaps() {
    for (std::size_t k = 0; k < mesh_.size(); ++k) {
      const std::size_t phase = mesh_[k].phase;
      if (k == 0 || mesh_[k - 1].phase != phase) {
        mesh_[k].from = std::ranges::find(old_, phase, &MeshInterval::phase)->from;
      }
      if (k > 0) {
        mesh_[k - 1].to = mesh_[k].from;
      }
    }
    mesh_.back().to = old_.back().to;
  }

  // Makes a seam at the junction, and gives its limits to the rest of the phase.
  void place(const Junction& junction, const std::vector<Junction>& all) {
    const auto is_before = [&](const MeshInterval& interval) { return interval.phase < junction.phase; };
    auto at = std::ranges::find_if_not(mesh_, is_before);
    while (junction.seam != Seam::phase && at->to <= junction.time && at + 1 != mesh_.end() &&
           at[1].phase == junction.phase) {
      ++at;
    }
    if (junction.seam != Seam::phase && junction.time > at->from) {
      const double share = (junction.time - at->from) / at->length();
      if (share > 1 - sliver && at + 1 != mesh_.end() && at[1].phase == junction.phase &&
          (&junction == &all.back() || (&junction)[1].time > at->to)) {
        ++at;
      } else if (share >= sliver || at->seam != Seam::none) {
        at = mesh_.insert(at + 1, *at);
      }
      at[-1].to = at->from = junction.time;
      at->seam = Seam::none;
    }
    at->seam = at->seam == Seam::phase ? Seam::phase : junction.seam;
    at->lags = junction.lags;
    for (; at != mesh_.end() && at->phase == junction.phase; ++at) {
      at->held = junction.held;
    }
  }

  const Mesh& old_;
  const MeshErrors& errors_;
  double tolerance_;
  Mesh mesh_;
};

}  // namespace costate::detail
