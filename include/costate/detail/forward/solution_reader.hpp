// Reads x(t) from one arc of a solution, for a pass that moves along it step by step.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/model/fused_stages.hpp"

namespace costate::detail {

// A point of a solution. Only implicit dynamics have the rate.
template <Precision Scalar>
struct StateAndRate {
  const Scalar* state;
  const Scalar* rate;
};

template <Precision Scalar>
class SolutionReader {
 public:
  explicit SolutionReader(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        window_(solution.window()),
        width_(padded(solution.model().states())),
        implicit_(solution.model().is_implicit()),
        points_(2 * width_) {}

  // Times near t are then read within this arc.
  void enter(std::size_t arc, double t) {
    solution_.visit(arc, t);
    const Arc<Scalar>& pieces = solution_.arcs()[arc];
    arc_ = arc;
    arc_first_ = solution_.place(pieces.first_piece);
    arc_last_ = solution_.place(pieces.last_piece);
    restrict_to(arc_first_, solution_.place(std::max(pieces.first_piece + 1, pieces.last_piece) - 1));
  }

  // To be called before each step, so that the window moves along.
  void follow(double t) {
    if (!solution_.is_stored_whole()) {
      enter(arc_, t);
    }
  }

  // The node of the solution that lies `count` steps from t, backwards or forwards, within the arc.
  [[nodiscard]] double node(double t, std::size_t count, bool backwards) const {
    const auto& pieces = window_.pieces();
    const std::size_t piece = window_.walk(t, piece_, arc_first_, arc_last_);
    const std::size_t back = pieces[piece].begin == t ? count : count - 1;
    return pieces[backwards ? piece - std::min(back, piece - arc_first_) : std::min(piece + count, arc_last_)].begin;
  }

  // Whether a step from t could reach a piece that was cut short for a pulse.
  [[nodiscard]] bool nears_pulse(double t, bool backwards) const {
    const std::size_t piece = window_.walk(t, piece_, arc_first_, arc_last_);
    const std::size_t first = backwards ? piece - std::min(Recomputation::reach, piece - arc_first_) : piece;
    const std::size_t last = backwards ? piece : std::min(piece + Recomputation::reach, arc_last_);
    for (std::size_t k = first; k <= last; ++k) {
      if (window_.pieces()[k].is_at_pulse) {
        return true;
      }
    }
    return false;
  }

  // From now on only the step that holds t is read, since the rate has a small jump at each node.
  void restrict_to_step(double t) {
    const std::size_t piece = window_.walk(t, piece_, arc_first_, arc_last_ - 1);
    restrict_to(piece, piece);
  }

  // The point lasts until the next call.
  StateAndRate<Scalar> read(Instant t) {
    evaluate(t, points_.data());
    return {points_.data(), points_.data() + width_};
  }

  // The same for one stage of an implicit step, whose iterations ask for the same time again and again.
  StateAndRate<Scalar> read(std::size_t stage, Instant t) {
    points_.resize(std::max(points_.size(), 2 * (stage + 2) * width_));
    Scalar* const point = points_.data() + 2 * (stage + 1) * width_;
    if (times_[stage].rounded != t.rounded || times_[stage].rest != t.rest) {
      times_[stage] = t;
      evaluate(t, point);
    }
    return {point, point + width_};
  }

  // The rate of the step that leads up to the time of the latest read(). It lasts until the next call.
  const Scalar* rate_before(double t) {
    const bool begins_piece = piece_ > first_ && window_.pieces()[piece_].begin == t;
    window_.evaluate_rate(begins_piece ? piece_ - 1 : piece_, t, points_.data() + width_);
    return points_.data() + width_;
  }

  // Writes x at the time of each stage of an explicit step.
  void read_stages(const StageRun<Scalar>& run, Scalar* states) {
    piece_ = detail::read_stages(run, window_, piece_, first_, last_, states);
  }

 private:
  void restrict_to(std::size_t first, std::size_t last) {
    first_ = first;
    last_ = last;
    piece_ = std::clamp(piece_, first, last);
    times_.fill(not_a_number);
  }

  void evaluate(Instant t, Scalar* point) {
    piece_ = window_.walk(t, piece_, first_, last_);
    window_.evaluate(piece_, t, point);
    if (implicit_ && window_.pieces()[piece_].degree == 0) {
      std::copy_n(solution_.arcs().first_rate(arc_), width_, point + width_);
    } else if (implicit_) {
      window_.evaluate_rate(piece_, t, point + width_);
    }
  }

  ForwardSolution<Scalar>& solution_;
  const DenseOutput<Scalar>& window_;
  std::size_t width_;
  bool implicit_;
  std::size_t arc_ = 0;
  // These five are places in the window: the ends of the arc, the ends of what may be read, and the latest read.
  std::size_t arc_first_ = 0;
  std::size_t arc_last_ = 0;
  std::size_t first_ = 0;
  std::size_t last_ = 0;
  std::size_t piece_ = 0;
  Buffer<Scalar> points_;  // a state and a rate, and then those of each stage
  std::array<Instant, System<Scalar>::max_stages> times_{};
};

}  // namespace costate::detail
