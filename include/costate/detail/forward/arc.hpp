// A solution is cut into arcs, on each of which the mode is fixed and nothing jumps. An arc begins where a switch flips
// or an event fires. It consists of pieces, which are the stored steps, numbered from the start of the solution.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/span.hpp"
#include "costate/detail/model/functions/path.hpp"

namespace costate::detail {

// One firing of an event.
template <Precision Scalar>
struct Firing {
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  std::size_t event = none;
  Eigen::Index row = 0;             // among the times of a timed event
  bool moves = false;               // whether its time depends on p
  Mode<Scalar> guard{};             // of the guard that crossed; without a path for a timed event
  std::size_t guard_switch = none;  // the switch across which that guard jumped past zero
  double lead = 0;                  // by which it came early, in a soft landing
  std::size_t cause = none;         // if jumps carried its guard across zero: the arc whose event began that chain
  std::size_t generation = 0;       // its place in the chain
};

template <Precision Scalar>
struct Arc {
  Path<Scalar>* path;
  std::size_t regions;    // where the solution keeps those of the path, followed by those of the guard
  std::size_t flipped;    // where it keeps the switches that began the arc
  Firing<Scalar> firing;  // or the event that began it
  std::size_t first_piece;
  std::size_t last_piece;  // a single point, the end of the arc
  Span extent;
  double horizon;              // observations up to this time read this arc or an earlier one
  std::size_t triggered;       // the last of the arcs whose guards crossed at the end of this one, or 0
  bool has_last_rate;          // whether an implicit step has given the rate at its end
  std::size_t first_rate = 0;  // where the solution keeps the rates at its ends
  std::size_t last_rate = 0;
};

template <Precision Scalar>
class ArcList {
 public:
  // A rate has this many numbers. Unless the model is implicit, only those that implicit steps give are kept, and the
  // others read as zeros.
  void clear(std::size_t rate_width, bool is_implicit) {
    rate_width_ = rate_width;
    is_implicit_ = is_implicit;
    arcs_.clear();
    regions_.clear();
    flipped_.clear();
    rates_.assign(rate_width, 0);
  }

  // An arc begins because these switches have `flipped`, or with a `firing`.
  void begin_arc(double t, std::size_t piece, const Mode<Scalar>& mode, std::span<const std::uint32_t> flipped,
                 const Firing<Scalar>& firing, const Scalar* rate) {
    arcs_.push_back(
        {mode.path, regions_.size(), flipped_.size(), firing, piece, Firing<Scalar>::none, {t, t}, t, 0, false});
    arcs_.back().first_rate = is_implicit_ ? keep(rate) : 0;
    for (const Mode<Scalar>& part : {mode, firing.guard}) {
      append(regions_, std::span(part.regions, part.path == nullptr ? 0 : part.path->switches().size()));
    }
    append(flipped_, flipped);
  }

  void end_arc(double t, std::size_t piece, double horizon, const Scalar* rate, bool has_rate) {
    Arc<Scalar>& arc = arcs_.back();
    arc.last_rate = is_implicit_ || has_rate ? keep(rate) : 0;
    arc.last_piece = piece;
    arc.has_last_rate = has_rate;
    arc.extent = {arc.first_piece == arc.last_piece ? t : arc.extent.start, t};
    arc.horizon = horizon;
  }

  [[nodiscard]] std::size_t size() const { return arcs_.size(); }
  [[nodiscard]] Arc<Scalar>& operator[](std::size_t arc) { return arcs_[arc]; }
  [[nodiscard]] const Arc<Scalar>& operator[](std::size_t arc) const { return arcs_[arc]; }
  [[nodiscard]] const Arc<Scalar>& back() const { return arcs_.back(); }

  // The regions last until another arc begins.
  [[nodiscard]] Mode<Scalar> mode(std::size_t arc) const {
    return {arcs_[arc].path, regions_.data() + arcs_[arc].regions};
  }

  [[nodiscard]] Mode<Scalar> mode_of_guard(std::size_t arc) const {
    return {arcs_[arc].firing.guard.path, mode(arc).regions + arcs_[arc].path->switches().size()};
  }

  [[nodiscard]] const Scalar* first_rate(std::size_t arc) const { return rates_.data() + arcs_[arc].first_rate; }
  [[nodiscard]] const Scalar* last_rate(std::size_t arc) const { return rates_.data() + arcs_[arc].last_rate; }

  // The switches of the arc before, whose flip began this one.
  [[nodiscard]] std::span<const std::uint32_t> flipped(std::size_t arc) const {
    const std::size_t end = arc + 1 < arcs_.size() ? arcs_[arc + 1].flipped : flipped_.size();
    return {flipped_.data() + arcs_[arc].flipped, end - arcs_[arc].flipped};
  }

  // Whether the slope may jump because switch k flips at the start of `arc`. A kink causes no jump by itself. But it
  // may carry another switch along, as in abs(clamp(u, -1, 1)) < 1, or end a slide at the corner of a surface.
  [[nodiscard]] bool may_jump(std::size_t arc, std::size_t k) const {
    const Mode<Scalar> before = mode(arc - 1);
    const List<Switch>& switches = before.path->switches();
    if (switches[k].may_jump || switches[k].kind != SwitchKind::kink || k != flipped(arc)[0] ||
        before.path->jump_moves(flipped(arc))) {
      return switches[k].may_jump;
    }
    bool carries_another = arcs_[arc].path != before.path;
    for (std::size_t j = 0; j < switches.size() && !carries_another; ++j) {
      carries_another = switches[j].kind != SwitchKind::kink && before.regions[j] != mode(arc).regions[j] &&
                        std::ranges::count(flipped(arc), j) == 0;
    }
    return carries_another;
  }

  [[nodiscard]] bool begins_with_event(std::size_t arc) const {
    return arcs_[arc].firing.event != Firing<Scalar>::none;
  }

  // Whether an arc began at an edge in a black box, which other steps might place otherwise.
  [[nodiscard]] bool begins_at_edge(std::size_t arc) const {
    return arc > 0 && !begins_with_event(arc) && flipped(arc).empty() && !arcs_[arc - 1].path->timed_boxes().empty();
  }

  // The arc whose event decides when that of `arc` fires. That is `arc` itself, unless a jump set its event off.
  [[nodiscard]] std::size_t timed_by(std::size_t arc) const {
    return arcs_[arc].firing.cause == Firing<Scalar>::none ? arc : arcs_[arc].firing.cause;
  }

  [[nodiscard]] std::size_t bytes() const {
    return arcs_.size() * sizeof(Arc<Scalar>) + (regions_.size() + rates_.size()) * sizeof(Scalar);
  }

 private:
  std::size_t keep(const Scalar* rate) {
    append(rates_, std::span(rate, rate_width_));
    return rates_.size() - rate_width_;
  }

  List<Arc<Scalar>> arcs_;
  Buffer<Scalar> regions_;
  Indices flipped_;
  Buffer<Scalar> rates_;
  std::size_t rate_width_ = 0;
  bool is_implicit_ = false;
};

// Of a long solution only a window of pieces is stored. This moves that window, by computing pieces again.
class Recomputation {
 public:
  // A step of a later pass reads at most this many steps of the solution.
  static constexpr std::size_t reach = 3;
  // So neighbouring windows share this many pieces.
  static constexpr std::size_t overlap = reach + 2;

  virtual ~Recomputation() = default;

  // Starts a pass in that direction.
  virtual void rewind(bool backwards) = 0;

  // Makes the window hold the time t of `arc`, and the steps that the pass reads next.
  virtual void visit(std::size_t arc, double t) = 0;
};

}  // namespace costate::detail
