// Reads the stored solution, and moves the model along it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "costate/detail/forward/parts.hpp"

namespace costate::detail {

template <Precision Scalar>
class Cursor {
 public:
  explicit Cursor(Parts<Scalar>& parts)
      : parts_(parts),
        width_(padded(parts.model.states())),
        implicit_(parts.model.is_implicit()),
        points_(2 * width_) {}

  // Times near t are then read within this arc, whose mode the flow must be in.
  void enter(std::size_t arc, double t) {
    parts_.visit(arc, t);
    const History<Scalar>& history = parts_.history;
    const auto& pieces = history.arcs()[arc];
    arc_ = arc;
    arc_first_ = history.place(pieces.first_piece);
    arc_last_ = history.place(pieces.last_piece);
    restrict_to(arc_first_, history.place(std::max(pieces.first_piece + 1, pieces.last_piece) - 1));
  }

  // To be called before each step.
  void follow(double t) {
    if (parts_.recall != nullptr) {
      enter(arc_, t);
    }
  }

  // The node of the solution that lies `count` steps from t, backwards or forwards, within the arc.
  double node(double t, std::size_t count, bool backwards) {
    const auto& pieces = parts_.history.window().pieces();
    const std::size_t piece = parts_.history.window().walk(t, piece_, arc_first_, arc_last_);
    const std::size_t back = pieces[piece].begin == t ? count : count - 1;
    return pieces[backwards ? piece - std::min(back, piece - arc_first_) : std::min(piece + count, arc_last_)].begin;
  }

  // Whether a step from t could reach a piece that was cut short for a pulse.
  bool nears_pulse(double t, bool backwards) {
    const DenseOutput<Scalar>& solution = parts_.history.window();
    const std::size_t piece = solution.walk(t, piece_, arc_first_, arc_last_);
    const std::size_t first = backwards ? piece - std::min(Recall::reach, piece - arc_first_) : piece;
    const std::size_t last = backwards ? piece : std::min(piece + Recall::reach, arc_last_);
    return std::any_of(&solution.pieces()[first], &solution.pieces()[last] + 1,
                       [](const auto& other) { return other.is_at_pulse; });
  }

  // Reads only the step that holds t, since the rate has a small jump at each node.
  void keep_to_step(double t) {
    const std::size_t piece = parts_.history.window().walk(t, piece_, arc_first_, arc_last_ - 1);
    restrict_to(piece, piece);
  }

  [[nodiscard]] const Scalar* state() const { return parts_.model.frame().input(Slot::state); }
  [[nodiscard]] const Scalar* rate() const { return parts_.model.frame().input(Slot::rate); }

  void move_to(Instant t) {
    read(t, points_.data());
    parts_.flow.move_to(t, points_.data(), points_.data() + width_);
  }

  // Writes x at the time of each stage.
  void read_stages(const StageRun<Scalar>& run, Scalar* states) {
    piece_ = detail::read_stages(run, parts_.history.window(), piece_, first_, last_, states);
  }

  // Remembers the point of each stage, for the iterations of an implicit step.
  void move_to(std::size_t stage, Instant t) {
    points_.resize(std::max(points_.size(), 2 * (stage + 2) * width_));
    Scalar* const point = points_.data() + 2 * (stage + 1) * width_;
    if (times_[stage].rounded != t.rounded || times_[stage].rest != t.rest) {
      times_[stage] = t;
      read(t, point);
    }
    parts_.flow.move_to(t, point, point + width_);
  }

 private:
  void restrict_to(std::size_t first, std::size_t last) {
    first_ = first;
    last_ = last;
    piece_ = std::clamp(piece_, first, last);
    times_.fill(not_a_number);
  }

  void read(Instant t, Scalar* point) {
    const DenseOutput<Scalar>& solution = parts_.history.window();
    piece_ = solution.walk(t, piece_, first_, last_);
    solution.evaluate(piece_, t, point);
    if (implicit_ && solution.pieces()[piece_].degree == 0) {
      std::copy_n(parts_.history.first_rate(arc_), width_, point + width_);
    } else if (implicit_) {
      solution.evaluate_rate(piece_, t, point + width_);
    }
  }

  Parts<Scalar>& parts_;
  std::size_t width_;
  bool implicit_;
  std::size_t arc_ = 0;
  // Places in the window.
  std::size_t arc_first_ = 0;
  std::size_t arc_last_ = 0;
  std::size_t first_ = 0;
  std::size_t last_ = 0;
  std::size_t piece_ = 0;
  Buffer<Scalar> points_;  // a state and a rate, and then those of each stage
  std::array<Instant, System<Scalar>::max_stages> times_{};
};

}  // namespace costate::detail
