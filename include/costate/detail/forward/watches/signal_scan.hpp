// Looks along the next step at the black boxes that depend on time alone, since nothing can bound them.
//
// They are sampled on a fine, even grid. The fourth difference of the samples is their roughness, which is tiny for any
// smooth background. Smooth roughness that is spread over the step shows at its stages too, and is left to error
// control. Roughness that is gathered in one place, or is as sharp as the grid, marks a feature. If that has an edge,
// the edge is located like a switch in time. Otherwise the step ends on the feature.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/watches/black_box_edges.hpp"

namespace costate::detail {

template <Precision Scalar>
class SignalScan {
 public:
  explicit SignalScan(ForwardSolution<Scalar>& solution) : solution_(solution) {}

  [[nodiscard]] bool is_needed(const Dynamics<Scalar>& dynamics) const {
    return solution_.settings().adaptive && !dynamics.path().timed_boxes().empty();
  }

  // How far a step may go along `step`. The two times differ if an edge lies between them.
  Flip look_along(const Dynamics<Scalar>& dynamics, const Span& step) {
    path_ = &dynamics.path();
    fixed_ = dynamics.at(step.start, nullptr);
    step_ = step;
    cells_ = count_cells();
    cell_ = (step.end - step.start) / static_cast<double>(cells_);
    tracks_.clear();
    for (const TimedBox& box : boxes()) {
      tracks_.push_back({.record = solution_.box_records().place_of(box)});
      tracks_.back().noise = record_of(tracks_.size() - 1).noise;
    }
    const Flip limit = scan();
    for (std::size_t box = 0; box < tracks_.size(); ++box) {
      double& jitter = record_of(box).jitter;
      jitter = std::fmax(jitter, epsilon<double> * std::abs(limit.after / cell_) * tracks_[box].steepest);
    }
    return limit;
  }

 private:
  static constexpr double cells_in_span = 20'000;  // unless the finest feature is given
  static constexpr double cells_in_feature = 4;
  static constexpr double fewest_cells = 16;  // in a step, so that there are a dozen differences to compare
  static constexpr double most_cells = 1e9;   // some seconds of work for one step
  static constexpr std::size_t order = 4;     // of the differences
  // The largest roughness in a step may be this many times the mean. That of a sine wave is less than twice.
  static constexpr double unevenness = 3;
  // The weights of a fourth difference add up to 16, and each sample may be rounded twice.
  static constexpr double rounding_of_difference = 32 * epsilon<Scalar>;
  // Of the samples, with room for the rounding inside a black box.
  static constexpr double rounding = std::max(rounding_of_difference, 1e-12);
  // An edge or noise explains a roughness if it is at least this share of it.
  static constexpr double fair_share = 1.0 / 32;
  // After this many crowded features, each below this share of the largest value, such features are noise.
  static constexpr std::size_t crowd = 8;
  static constexpr double loudest_noise = 1e-3;
  // A bend that is narrower than this share of a cell counts as a kink.
  static constexpr double width_of_kink = 1.0 / 256;

  // The samples of one box in this step.
  struct Track {
    std::size_t record = 0;
    std::array<double, order> differences{};  // the latest of each lower order
    double steepest = 0;                      // change over a cell
    double largest_bend = 0;                  // second difference
    double sum = 0;                           // of the roughness
    double roughest = 0;
    std::size_t roughest_at = 0;  // the last sample of that difference
    double noise = 0;             // roughness that has turned out to be everywhere
  };

  [[nodiscard]] const List<TimedBox>& boxes() const { return path_->timed_boxes(); }

  [[nodiscard]] BoxRecord& record_of(std::size_t box) const { return solution_.box_records()[tracks_[box].record]; }

  [[nodiscard]] double time_of(std::size_t k) const {
    return k < cells_ ? step_.start + static_cast<double>(k) * cell_ : step_.end;
  }

  // Writes the value of each black box, and then the argument of each.
  void evaluate(double t, Scalar* out) {
    path_->kernel(Derived::black_boxes)(fixed_.at(t, nullptr), {out, out + boxes().size()});
  }

  // Times outside the step count as its ends.
  auto function(std::size_t box) {
    return [this, box](double t) -> double {
      evaluate(step_.clamp(t), scratch_.data());
      return scratch_[box];
    };
  }

  std::size_t count_cells() {
    const std::size_t count = boxes().size();
    samples_.resize(2 * count);
    scratch_.resize(2 * count);
    evaluate(step_.start, samples_.data());
    evaluate(step_.end, scratch_.data());
    double cells = 0;
    for (std::size_t box = 0; box < count; ++box) {
      const double width = boxes()[box].rule->finest_feature();
      const double travel = std::abs(scratch_[count + box] - samples_[count + box]);
      cells = std::max(cells, width > 0 ? cells_in_feature * travel / width
                                        : cells_in_span * step_.length() / solution_.span().length());
      if (cells > most_cells) {
        fail(ErrorKind::limit, "a Signal whose finest feature is ", width, " would need more than ", most_cells,
             " samples between t = ", step_.start, " and ", step_.end,
             "; give a larger width, or write its narrow features with Real or as a Table");
      }
    }
    resolution_ = step_.length() / cells;
    return static_cast<std::size_t>(std::ceil(std::max(cells, fewest_cells)));
  }

  Flip scan() {
    for (std::size_t k = 0; k <= cells_; ++k) {
      evaluate(time_of(k), samples_.data());
      for (std::size_t box = 0; box < tracks_.size(); ++box) {
        if (const std::optional<Flip> limit = add_sample(box, k)) {
          learn_noise(box, *limit);
          survey(box, limit->after);
          return *limit;
        }
      }
    }
    return {step_.end, step_.end};
  }

  void note_magnitude(std::size_t box, double value) {
    double& largest = record_of(box).largest;
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }

  // A feature at t may be the foot of a pulse, whose height sets the noise. That is sought in the rest of the step, and
  // beyond it only while the box soars.
  void survey(std::size_t box, double t) {
    constexpr double spread = 1.1;           // of the distances from t
    constexpr double soaring = 1.4;          // more than a cubic grows over that
    constexpr std::size_t fewest_rises = 3;  // in a row, so that chance does not count as soaring
    const BoxRecord& record = record_of(box);
    std::size_t rises = 0;
    for (double distance = cell_; t + distance == solution_.span().clamp(t + distance); distance *= spread) {
      if (step_.before(step_.end, t + distance) && rises < fewest_rises) {
        return;
      }
      evaluate(t + distance, scratch_.data());
      rises = std::abs(scratch_[box]) > soaring * record.largest ? rises + 1 : 0;
      note_magnitude(box, scratch_[box]);
    }
  }

  // Returns something if the samples up to number k show where the step must end.
  std::optional<Flip> add_sample(std::size_t box, std::size_t k) {
    Track& track = tracks_[box];
    double difference = samples_[box];
    // Steps that crept up to the start of a ramp would leave it so slowly that a state at zero would be all rounding.
    if (k > 0 && (difference == 0) != (track.differences[0] == 0)) {
      if (const Flip edge = end_of_rest(function(box), solution_.span(), {time_of(k - 1), time_of(k)}, 0);
          edge.before != step_.start) {
        return note_edge(box, edge);
      }
    }
    note_magnitude(box, difference);
    const double last_change = std::abs(track.differences[1]);
    for (double& earlier : track.differences) {
      difference -= std::exchange(earlier, difference);
    }
    // The lesser of two changes is not that of a jump.
    track.steepest = k < 2 ? 0 : std::max(track.steepest, std::min(last_change, std::abs(track.differences[1])));
    track.largest_bend = k < 2 ? 0 : std::max(track.largest_bend, std::abs(track.differences[2]));
    if (k < order || !std::isfinite(difference)) {
      return std::nullopt;
    }
    const double roughness = std::abs(difference);
    track.sum += roughness;
    if (roughness > track.roughest && roughness > track.noise + rounding_near(box, time_of(k), track.differences[1])) {
      track.roughest = roughness;
      track.roughest_at = k;
    }
    const bool is_gathered = track.roughest * static_cast<double>(k + 1 - order) > unevenness * track.sum;
    const bool is_sharp = 2 * track.roughest > track.largest_bend;
    const bool has_peaked = track.roughest_at < k || k == cells_;
    return has_peaked && (is_gathered || is_sharp) ? examine(box, k) : std::nullopt;
  }

  // Of a difference. The time is rounded too, and moves the value by a share of its `change` over a cell.
  [[nodiscard]] double rounding_near(std::size_t box, double t, double change) const {
    return rounding * record_of(box).largest + rounding_of_difference * std::abs(t / cell_ * change);
  }

  // Sample k has shown that the peak of this box's roughness marks a feature, unless it is noise.
  std::optional<Flip> examine(std::size_t box, std::size_t k) {
    Track& track = tracks_[box];
    const std::size_t peak = track.roughest_at;
    if (is_noise(box)) {
      track.noise = unevenness * std::exchange(track.roughest, 0);
      return std::nullopt;
    }
    // The first edge of a pulse may lie a few cells before the peak.
    for (std::size_t cell = peak - std::min(peak, 2 * order); cell < peak; ++cell) {
      if (const std::optional<Flip> edge = find_edge(box, cell)) {
        return note_edge(box, *edge);
      }
    }
    // A peak at the very start is the tail of a feature that has been passed.
    const double end = time_of(peak > order ? peak - order / 2 : k / 2);
    return end == step_.start ? Flip{step_.end, step_.end} : Flip{end, end};
  }

  // Whether the box is as rough on a far finer grid, in two of three places near the peak. One that computes in float
  // or by iteration is.
  bool is_noise(std::size_t box) {
    const auto f = function(box);
    constexpr double finer = 16;
    constexpr std::array places{0.7, 1.6, 3.3};  // in cells before the peak; uneven, so that no grid meets them all
    const auto is_rough = [&](double cells_back) {
      const double t = time_of(tracks_[box].roughest_at) - cells_back * cell_;
      return roughness_around(f, t, cell_ / finer) > fair_share * tracks_[box].roughest;
    };
    return std::ranges::count_if(places, is_rough) >= 2;
  }

  // In a short step the grid is so fine that the stairs of a rounded value look like jumps, and locating each of them
  // would keep the steps short.
  void learn_noise(std::size_t box, const Flip& limit) {
    BoxRecord& record = record_of(box);
    const double roughest = tracks_[box].roughest;
    const bool is_crowded =
        std::abs(limit.after - step_.start) < resolution_ && roughest < loudest_noise * record.largest;
    record.crowded = is_crowded ? record.crowded + 1 : 0;
    record.noise = record.crowded > crowd ? std::max(record.noise, unevenness * roughest) : record.noise;
  }

  // One that lies in this cell, or in the first half of the next.
  std::optional<Flip> find_edge(std::size_t box, std::size_t cell) {
    const auto f = function(box);
    const Span times{time_of(cell), time_of(cell + 1)};
    const double before = f(times.start);
    const double after = f(times.end);
    const bool leaves = cell > 0 && f(time_of(cell - 1)) == before;
    if (std::abs(after - before) > 0 && (leaves || (cell + 2 <= cells_ && f(time_of(cell + 2)) == after))) {
      return end_of_rest(f, solution_.span(), times, leaves ? before : after);
    }
    const std::optional<Flip> edge = find_break(box, times);
    return edge || cell + 1 == cells_ ? edge : find_break(box, {times.start + cell_ / 2, times.end + cell_ / 2});
  }

  // A jump or a kink.
  std::optional<Flip> find_break(std::size_t box, const Span& times) {
    const auto f = function(box);
    // On a grid four times as fine a kink is a quarter as rough, and anything smooth is 256 times smoother.
    constexpr double finer = 4;
    if (!(finer * roughness_around(f, times.node(1, 2), cell_ / finer) > fair_share * tracks_[box].roughest)) {
      return std::nullopt;
    }
    const Flip edge = sharpest_bend(f, solution_.span(), times);
    // Over a radius eight times as long a kink bends eight times as much, and a smooth curve 64 times.
    constexpr double wider = 8;
    constexpr double most_growth_of_kink = 24;
    const double near = width_of_kink * std::abs(cell_);
    const double sharp_bend = bend(f, edge.after, near);
    const bool has_room = std::min(std::abs(edge.after - step_.start), std::abs(edge.after - step_.end)) > wider * near;
    const bool is_kink = has_room && sharp_bend > least_change(box, edge, width_of_kink) &&
                         most_growth_of_kink * sharp_bend > bend(f, edge.after, wider * near);
    return is_kink || is_jump(box, edge) ? std::optional(edge) : std::nullopt;
  }

  // The least change at an edge that is more than rounding, and explains this share of the roughness.
  double least_change(std::size_t box, const Flip& edge, double share) {
    const auto f = function(box);
    const double change =
        std::max(std::abs(f(edge.before) - f(edge.before - cell_)), std::abs(f(edge.after + cell_) - f(edge.after)));
    return std::max(share * fair_share * tracks_[box].roughest, rounding_near(box, edge.after, change));
  }

  bool is_jump(std::size_t box, const Flip& edge) {
    const auto f = function(box);
    return std::abs(f(edge.after) - f(edge.before)) > least_change(box, edge, 1);
  }

  Flip note_edge(std::size_t box, const Flip& edge) {
    const auto f = function(box);
    const double jump = boxes()[box].is_shifted_by_p ? std::abs(f(edge.after) - f(edge.before)) : 0;
    if (BoxRecord& record = record_of(box); jump > record.moving_jump && is_jump(box, edge)) {
      record.moving_jump = jump;
      record.time_of_jump = edge.after;
    }
    return edge;
  }

  ForwardSolution<Scalar>& solution_;
  Path<Scalar>* path_ = nullptr;
  Inputs<Scalar> fixed_;
  Span step_;
  std::size_t cells_ = 0;
  double cell_ = 0;        // its length, with the sign of the step
  double resolution_ = 0;  // the cell that is promised; that of a short step is finer
  List<Track> tracks_;
  Buffer<Scalar> samples_;
  Buffer<Scalar> scratch_;
};

}  // namespace costate::detail
