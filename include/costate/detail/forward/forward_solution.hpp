// What a forward pass leaves for the reverse one: the solution, cut into arcs on each of which the mode is fixed and
// nothing jumps. All arcs are kept, but of a long solution only a window of pieces. Pieces are numbered from the start
// of the solution, wherever the window is.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/model/compiled_model.hpp"

namespace costate::detail {

// One firing of an event.
template <Precision Scalar>
struct Firing {
  static constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

  std::size_t event = none;
  Eigen::Index row = 0;
  bool moves = false;               // its time, with p
  Mode<Scalar> guard{};             // without a path for a timed event
  std::size_t guard_switch = none;  // across which the guard jumped past zero
  double lead = 0;                  // by which it came early, in a soft landing
  std::size_t cause = none;         // if jumps carried its guard across zero: the arc whose event began that chain
  std::size_t generation = 0;       // its place in the chain
};

// Moves the window of a solution that is not stored whole.
class Recall {
 public:
  // A step of a later pass reads at most this many steps of the solution.
  static constexpr std::size_t reach = 3;
  // So neighbouring windows share this many pieces.
  static constexpr std::size_t overlap = reach + 2;

  virtual ~Recall() = default;

  // Starts a pass in that direction.
  virtual void rewind(bool backwards) = 0;

  // Makes the window hold the time t of `arc`, and the next steps. The flow stays in its mode.
  virtual void visit(std::size_t arc, double t) = 0;
};

template <Precision Scalar>
class History {
 public:
  struct Arc {
    Path<Scalar>* path;
    std::size_t regions;    // where they start in regions_, followed by those of the guard
    std::size_t flipped;    // where the switches that began the arc start in flipped_
    Firing<Scalar> firing;  // or the event that did
    std::size_t first_piece;
    std::size_t last_piece;  // a single point, the end of the arc
    Span extent;
    double horizon;         // observations up to here read this arc or an earlier one
    std::size_t triggered;  // the last of the arcs whose guards crossed at the end of this one, or 0
    bool has_last_rate;     // from an implicit step
  };

  // Only implicit steps give the rates at the ends of each arc.
  void start(const Span& span, std::size_t states, bool with_rates, std::size_t window_bytes) {
    span_ = span;
    rate_width_ = with_rates ? padded(states) : 0;
    rates_.clear();
    window_.start(span, states, window_bytes);
    first_piece_ = 0;
    arcs_.clear();
    regions_.clear();
    flipped_.clear();
  }

  // Empties the window, whose next piece gets this number.
  void move_window(std::size_t first_piece) {
    window_.clear();
    first_piece_ = first_piece;
  }

  void begin_arc(double t, const Mode<Scalar>& mode, std::span<const std::uint32_t> flipped,
                 const Firing<Scalar>& firing, const Scalar* rate) {
    rates_.insert(rates_.end(), rate, rate + rate_width_);
    arcs_.push_back(
        {mode.path, regions_.size(), flipped_.size(), firing, end_piece(), Firing<Scalar>::none, {t, t}, t, 0, false});
    for (const Mode<Scalar>& part : {mode, firing.guard}) {
      regions_.insert(regions_.end(), part.regions,
                      part.regions + (part.path == nullptr ? 0 : part.path->switches().size()));
    }
    flipped_.insert(flipped_.end(), flipped.data(), flipped.data() + flipped.size());
  }

  // Before its last point is appended.
  void end_arc(double t, double horizon, const Scalar* rate, bool has_rate) {
    rates_.insert(rates_.end(), rate, rate + rate_width_);
    Arc& arc = arcs_.back();
    arc.last_piece = end_piece();
    arc.has_last_rate = has_rate;
    arc.extent = {arc.first_piece == arc.last_piece ? t : arc.extent.start, t};
    arc.horizon = arcs_.size() == 1 ? horizon : span_.later(horizon, arcs_[arcs_.size() - 2].horizon);
  }

  // As stated; stop_when may end the solution earlier.
  [[nodiscard]] const Span& span() const { return span_; }
  [[nodiscard]] double end_time() const { return arcs_.back().extent.end; }

  [[nodiscard]] DenseOutput<Scalar>& window() { return window_; }
  [[nodiscard]] const DenseOutput<Scalar>& window() const { return window_; }
  [[nodiscard]] std::size_t first_piece() const { return first_piece_; }
  [[nodiscard]] std::size_t end_piece() const { return first_piece_ + window_.pieces().size(); }

  // The place in the window that is nearest to a piece.
  [[nodiscard]] std::size_t place(std::size_t piece) const {
    return std::clamp(piece, first_piece_, end_piece() - 1) - first_piece_;
  }

  // Whether the time t of `arc` lies in this piece or a later one. The piece is in the window or not in the arc.
  [[nodiscard]] bool has_reached(std::size_t piece, std::size_t arc, double t) const {
    return piece <= arcs_[arc].first_piece || (piece <= arcs_[arc].last_piece && !span_.before(t, time(piece)));
  }

  [[nodiscard]] double time(std::size_t piece) const { return window_.pieces()[piece - first_piece_].begin; }
  [[nodiscard]] const Scalar* state(std::size_t piece) const { return window_.start_of(piece - first_piece_); }
  [[nodiscard]] const Scalar* first_state(std::size_t arc) const { return state(arcs_[arc].first_piece); }
  [[nodiscard]] const Scalar* last_state(std::size_t arc) const { return state(arcs_[arc].last_piece); }

  [[nodiscard]] std::vector<Arc>& arcs() { return arcs_; }
  [[nodiscard]] const std::vector<Arc>& arcs() const { return arcs_; }
  [[nodiscard]] const Span& extent(std::size_t arc) const { return arcs_[arc].extent; }
  [[nodiscard]] const Firing<Scalar>& firing(std::size_t arc) const { return arcs_[arc].firing; }
  [[nodiscard]] bool begins_with_event(std::size_t arc) const { return firing(arc).event != Firing<Scalar>::none; }

  // Whether an arc began at an edge in a black box, which other steps might place otherwise.
  [[nodiscard]] bool begins_at_edge(std::size_t arc) const {
    return arc > 0 && !begins_with_event(arc) && flipped(arc).empty() && !arcs_[arc - 1].path->timed_boxes().empty();
  }

  // The arc whose event decides when that of `arc` fires. That is `arc` itself, unless a jump set its event off.
  [[nodiscard]] std::size_t timed_by(std::size_t arc) const {
    return firing(arc).cause == Firing<Scalar>::none ? arc : firing(arc).cause;
  }

  [[nodiscard]] Mode<Scalar> mode(std::size_t arc) const {
    return {arcs_[arc].path, regions_.data() + arcs_[arc].regions};
  }
  [[nodiscard]] Mode<Scalar> guard(std::size_t arc) const {
    return {firing(arc).guard.path, mode(arc).regions + arcs_[arc].path->switches().size()};
  }

  [[nodiscard]] const Scalar* first_rate(std::size_t arc) const { return rates_.data() + 2 * arc * rate_width_; }
  [[nodiscard]] const Scalar* last_rate(std::size_t arc) const { return first_rate(arc) + rate_width_; }

  // The switches of the arc before whose flip began this one.
  [[nodiscard]] std::span<const std::uint32_t> flipped(std::size_t arc) const {
    const std::size_t end = arc + 1 < arcs_.size() ? arcs_[arc + 1].flipped : flipped_.size();
    return {flipped_.data() + arcs_[arc].flipped, end - arcs_[arc].flipped};
  }

  // Whether an observation reads this arc or an earlier one.
  [[nodiscard]] bool is_seen_by(std::size_t arc, double t) const { return !span_.before(arcs_[arc].horizon, t); }

  void require_seen(double t) const {
    if (!is_seen_by(arcs_.size() - 1, t)) {
      misuse("the observation time ", t, " comes after stop_when ended the run at t = ", end_time(),
             "; observe earlier, or use an event that holds the state still");
    }
  }

  [[nodiscard]] std::size_t bytes_of_arcs() const {
    return arcs_.size() * sizeof(Arc) + (regions_.size() + rates_.size()) * sizeof(Scalar);
  }

 private:
  Span span_;
  DenseOutput<Scalar> window_;
  std::size_t first_piece_ = 0;
  std::vector<Arc> arcs_;
  Buffer<Scalar> regions_;
  Buffer<Scalar> rates_;
  std::size_t rate_width_ = 0;
  Indices flipped_;
};

}  // namespace costate::detail
