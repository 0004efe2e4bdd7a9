// Looks along the next step at the black boxes that depend on time alone, since nothing can bound them.
//
// They are sampled on a fine, even grid. The fourth difference of the samples is their roughness, which is tiny for any
// smooth background. Roughness that is spread over the step shows at its stages too. Roughness that is gathered in one
// place is an edge, which bisection locates, or else a narrow feature, on which the step then ends. An edge is a jump,
// or a place where the black box leaves a constant value or comes to rest at one.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/integrate/flip_locator.hpp"
#include "costate/sensitivity/parts.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class SignalScan {
 public:
  explicit SignalScan(Parts<Scalar>& parts) : parts_(parts) {}

  // In the flow's mode.
  [[nodiscard]] bool is_active() const { return parts_.settings.adaptive && !widths().empty(); }

  void start() { largest_.clear(); }
  void keep(Snapshot& snapshot) { snapshot(largest_); }

  // How far a step may go along `step`. The two times differ if an edge lies between them.
  Flip look_along(const Span& step) {
    grid_ = step;
    cells_ = count_cells();
    largest_.resize(widths().size());
    tracks_.assign(widths().size(), Track());
    for (std::size_t k = 0; k <= cells_; ++k) {
      evaluate(time_of(k));
      for (std::size_t box = 0; box < tracks_.size(); ++box) {
        if (add_sample(box, k)) {
          return examine(tracks_[box].roughest_at, k);
        }
      }
    }
    return {step.end, step.end};
  }

 private:
  static constexpr double cells_in_span = 20'000;  // unless the finest feature is given
  static constexpr double cells_in_feature = 4;
  static constexpr double fewest_cells = 16;  // among which a single jump stands out
  static constexpr double most_cells = 1e9;   // some seconds of work for one step
  static constexpr std::size_t order = 4;     // of the differences
  // The largest roughness in a step may be this many times the mean. That of a sine wave is less than twice.
  static constexpr double unevenness = 4;
  // Of the samples, with room for the rounding inside a black box.
  static constexpr double rounding = std::max(32 * epsilon<Scalar>, 1e-12);

  struct Track {
    std::array<double, order> differences{};  // the latest of each lower order
    double sum = 0;                           // of the roughness
    double roughest = 0;
    std::size_t roughest_at = 0;  // the last sample of that difference
  };

  [[nodiscard]] const List<double>& widths() const { return parts_.flow.mode().path->finest_features(); }
  [[nodiscard]] double time_of(std::size_t k) const {
    return grid_.node(static_cast<double>(k), static_cast<double>(cells_));
  }

  // Leaves the value of each black box in values_, followed by its argument.
  void evaluate(double t) {
    parts_.flow.move_to(t, nullptr, nullptr);
    parts_.model.run(parts_.flow.mode().path->black_boxes(), values_.data(), values_.data() + widths().size());
  }

  std::size_t count_cells() {
    const std::size_t count = widths().size();
    values_.resize(2 * count);
    evaluate(grid_.start);
    at_start_ = values_;
    evaluate(grid_.end);
    double cells = fewest_cells;
    for (std::size_t box = 0; box < count; ++box) {
      const double travel = std::abs(values_[count + box] - at_start_[count + box]);
      cells = std::max(cells, widths()[box] > 0 ? cells_in_feature * travel / widths()[box]
                                                : cells_in_span * grid_.length() / parts_.span().length());
      if (cells > most_cells) {
        fail(ErrorKind::limit, "a Signal whose finest feature is ", widths()[box], " would need more than ", most_cells,
             " samples between t = ", grid_.start, " and ", grid_.end,
             "; give a larger width, or write its narrow features with Real or as a Table");
      }
    }
    return static_cast<std::size_t>(std::ceil(cells));
  }

  // Returns whether the roughness so far has a peak that stands out.
  bool add_sample(std::size_t box, std::size_t k) {
    Track& track = tracks_[box];
    double difference = values_[box];
    largest_[box] = std::isfinite(difference) ? std::max(largest_[box], std::abs(difference)) : largest_[box];
    for (double& earlier : track.differences) {
      difference -= std::exchange(earlier, difference);
    }
    const double roughness = k >= order && std::isfinite(difference) ? std::abs(difference) : 0;
    track.sum += roughness;
    const bool is_peak = roughness > track.roughest && roughness > noise(box, k);
    track.roughest = is_peak ? roughness : track.roughest;
    track.roughest_at = is_peak ? k : track.roughest_at;
    return k >= order && (!is_peak || k == cells_) &&
           track.roughest * static_cast<double>(k + 1 - order) > unevenness * track.sum;
  }

  // In a difference at sample k. The time is rounded too, and moves the value by its slope.
  [[nodiscard]] double noise(std::size_t box, std::size_t k) const {
    const double time_in_cells = std::abs(time_of(k)) * static_cast<double>(cells_) / grid_.length();
    return rounding * largest_[box] + 32 * epsilon<Scalar> * time_in_cells * std::abs(tracks_[box].differences[1]);
  }

  // Sample k has shown that the difference which ends at `peak` stands out.
  Flip examine(std::size_t peak, std::size_t k) {
    // The first edge of a pulse may lie a few cells before the peak.
    const std::size_t first = peak - std::min(peak, 2 * order);
    for (std::size_t cell = first; cell < peak; ++cell) {
      std::optional<Flip> earliest;
      for (std::size_t box = 0; box < tracks_.size(); ++box) {
        std::optional<Flip> jump = find_jump(box, {time_of(cell), time_of(cell + 1)});
        jump = jump ? jump : find_end_of_rest(box, cell);
        earliest = jump && (!earliest || grid_.before(jump->before, earliest->before)) ? jump : earliest;
      }
      if (earliest) {
        return *earliest;
      }
    }
    // A peak at the very start is the tail of a feature that has been passed.
    const double end = time_of(peak > order ? peak - order / 2 : k / 2);
    return end == grid_.start ? Flip{grid_.end, grid_.end} : Flip{end, end};
  }

  double value_at(std::size_t box, double t) {
    evaluate(t);
    return values_[box];
  }

  // Steps that crept up to the start of a ramp would leave it so slowly that a state at zero would be all rounding.
  std::optional<Flip> find_end_of_rest(std::size_t box, std::size_t cell) {
    const Flip ends{time_of(cell), time_of(cell + 1)};
    const double before = value_at(box, ends.before);
    const double after = value_at(box, ends.after);
    if (!(std::abs(after - before) > 0)) {
      return std::nullopt;
    }
    if (cell > 0 && value_at(box, time_of(cell - 1)) == before) {
      return bisect(parts_.span(), ends, [&](double t) { return value_at(box, t) != before; });
    }
    if (cell + 2 <= cells_ && value_at(box, time_of(cell + 2)) == after) {
      return bisect(parts_.span(), ends, [&](double t) { return value_at(box, t) == after; });
    }
    return std::nullopt;
  }

  // Follows the half of the cell that bends more. Only across a jump does the change not shrink with the cell.
  std::optional<Flip> find_jump(std::size_t box, const Span& cell) {
    Flip ends{cell.start, cell.end};
    double before = value_at(box, ends.before);
    double after = value_at(box, ends.after);
    const double whole_change = std::abs(after - before);
    const double least = std::max(tracks_[box].roughest / 64, rounding * largest_[box]);
    if (!(std::abs(before + after - 2 * value_at(box, cell.node(1, 2))) > least)) {
      return std::nullopt;
    }
    const Flip jump = bisect(parts_.span(), ends, [&](double t) {
      const double middle = value_at(box, t);
      const auto bend = [&](double a, double b, double from, double to) {
        return std::abs(a + b - 2 * value_at(box, from + (to - from) / 2));
      };
      const double early_bend = bend(before, middle, ends.before, t);
      const double late_bend = bend(middle, after, t, ends.after);
      const bool is_early = early_bend > late_bend;
      (is_early ? ends.after : ends.before) = t;
      (is_early ? after : before) = middle;
      return is_early;
    });
    // A smooth function changes by this much between times that the model can just tell apart.
    const double tick = 64 * epsilon<Scalar> * std::abs(jump.after) * whole_change / cell.length();
    return std::abs(after - before) > std::max(least, tick) ? std::optional(jump) : std::nullopt;
  }

  Parts<Scalar>& parts_;
  Span grid_;
  std::size_t cells_ = 0;
  List<Track> tracks_;
  List<double> largest_;  // magnitude of each black box so far
  Buffer<Scalar> values_;
  Buffer<Scalar> at_start_;
};

}  // namespace costate::detail::inline COSTATE_ABI
