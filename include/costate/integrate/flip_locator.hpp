// Finds the first time at which one of several step functions of smooth arguments g_k(t) changes value.
//
// Looking only at the ends of a step misses an argument that crosses and comes back. So the interval is cut into pieces
// on which a parabola fits every g_k, and where that parabola comes near a crossing its extremum is found by golden
// section. Bisection then narrows the first change to neighbouring floating-point times.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/core/snapshot.hpp"
#include "costate/core/vectors.hpp"

namespace costate::detail {

class Watch {
 public:
  virtual ~Watch() = default;
  [[nodiscard]] virtual std::size_t size() const = 0;
  // Whether step function k changes only where its argument is zero.
  [[nodiscard]] virtual bool flips_at_zero(std::size_t k) const = 0;
  // Writes the arguments at t, and returns whether any step function has changed.
  virtual bool sample(double t, double* arguments) = 0;
};

struct Flip {
  double before;  // the last time without the change
  double after;   // the first with it
};

class FlipLocator {
 public:
  // `rounding` is the relative precision of the arguments.
  void start(double span_length, double rounding) {
    span_length_ = span_length;
    rounding_ = rounding;
    width_ = span_length / 64;
  }

  void keep(Snapshot& snapshot) { snapshot(width_); }

  std::optional<Flip> first_flip(Watch& watch, double from, double to) {
    size_ = watch.size();
    samples_.resize((nodes.size() + 1) * size_);
    const double narrowest = std::abs(to - from) / 65536;
    watch.sample(from, row(0));
    while (from != to) {
      const double width = std::max({width_, narrowest, 4 * resolution(from)});
      const double end = std::abs(to - from) <= width ? to : from + std::copysign(width, to - from);
      if (std::abs(end - from) <= resolution(from)) {
        return watch.sample(end, spare()) ? std::optional(Flip{from, end}) : std::nullopt;
      }
      const std::size_t flipped = sample_piece(watch, from, end);
      if (flipped + 1 < nodes.size()) {
        to = from + nodes[flipped] * (end - from);
      } else if (std::abs(end - from) > std::max(2 * narrowest, 8 * resolution(from)) && !is_resolved(watch)) {
        width_ = std::abs(end - from) / 2;
      } else if (const std::optional<double> dip = find_dip(watch, from, end)) {
        return bisect(watch, from, *dip);
      } else if (flipped < nodes.size()) {
        return bisect(watch, from + nodes[flipped - 1] * (end - from), end);
      } else {
        width_ = std::max(width_, 1.5 * std::abs(end - from));
        std::copy_n(row(nodes.size() - 1), size_, row(0));
        from = end;
      }
    }
    return std::nullopt;
  }

 private:
  // Uneven, so that no period fits between them.
  static constexpr std::array<double, 5> nodes{0, 0.19, 0.47, 0.78, 1};

  // g(s) = start + slope * s + curvature * s^2 through the first, middle and last samples.
  struct Fit {
    double start;
    double slope;
    double curvature;
    double misfit = 0;
    double variation = 0;
    double clearance = infinity;  // from zero

    [[nodiscard]] double at(double s) const { return start + s * (slope + s * curvature); }
  };

  double* row(std::size_t node) { return samples_.data() + node * size_; }
  double* spare() { return row(nodes.size()); }

  [[nodiscard]] double resolution(double t) const {
    return 4 * epsilon<double> * std::max(std::abs(t), epsilon<double> * span_length_);
  }

  // Returns the first node at which there is a change, or the number of nodes.
  std::size_t sample_piece(Watch& watch, double from, double end) {
    std::size_t node = 1;
    while (node < nodes.size() &&
           !watch.sample(nodes[node] == 1 ? end : from + nodes[node] * (end - from), row(node))) {
      ++node;
    }
    return node;
  }

  Fit fit(std::size_t k) {
    const double start = row(0)[k];
    const double chord = row(4)[k] - start;
    const double curvature = (chord - (row(2)[k] - start) / nodes[2]) / (1 - nodes[2]);
    Fit result{start, chord - curvature, curvature};
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      const double g = row(node)[k];
      result.misfit = std::max(result.misfit, std::abs(g - result.at(nodes[node])));
      result.variation = std::max(result.variation, std::abs(g - start));
      result.clearance = std::min(result.clearance, std::abs(g));
    }
    return result;
  }

  bool is_resolved(const Watch& watch) {
    for (std::size_t k = 0; k < size_; ++k) {
      const Fit g = fit(k);
      const double room = watch.flips_at_zero(k) ? 0.05 * g.clearance : 64 * rounding_ * std::abs(g.start);
      if (g.misfit > 0.02 * g.variation + room) {
        return false;
      }
    }
    return true;
  }

  // The earliest time of change near an extremum inside the piece.
  std::optional<double> find_dip(Watch& watch, double from, double end) {
    std::optional<double> earliest;
    for (std::size_t k = 0; k < size_; ++k) {
      const Fit g = fit(k);
      const double vertex = -g.slope / (2 * g.curvature);
      if (!(vertex > -0.1 && vertex < 1.1 && g.variation > 64 * rounding_ * std::abs(g.start))) {
        continue;
      }
      const double depth = std::copysign(1.0, g.curvature) * g.at(vertex);
      const bool faces_zero = g.curvature * g.start >= 0 && depth <= 4 * g.misfit + 0.01 * g.variation;
      if (faces_zero || !watch.flips_at_zero(k)) {
        const std::optional<double> t = search_extremum(watch, k, g.curvature, from, earliest.value_or(end));
        earliest = t ? t : earliest;
      }
    }
    return earliest;
  }

  std::optional<double> search_extremum(Watch& watch, std::size_t k, double curvature, double a, double b) {
    constexpr double golden = 0.3819660112501051;
    double best = a;
    double lowest = infinity;
    for (int iteration = 0; iteration < 40; ++iteration) {
      const bool towards_b = std::abs(b - best) > std::abs(best - a);
      const double t = best + golden * ((towards_b ? b : a) - best);
      if (watch.sample(t, spare())) {
        return t;
      }
      if (const double height = curvature * spare()[k]; height < lowest) {
        (towards_b ? a : b) = best;
        best = t;
        lowest = height;
      } else {
        (towards_b ? b : a) = t;
      }
    }
    return std::nullopt;
  }

  Flip bisect(Watch& watch, double before, double after) {
    for (;;) {
      const double middle = before + (after - before) / 2;
      if (middle == before || middle == after || std::abs(after - before) <= resolution(0)) {
        return {before, after};
      }
      (watch.sample(middle, spare()) ? after : before) = middle;
    }
  }

  double span_length_ = 0;
  double rounding_ = 0;
  double width_ = 0;  // of the last piece that was resolved; it grows slowly, so that no oscillation is aliased
  std::size_t size_ = 0;
  List<double> samples_;
};

}  // namespace costate::detail
