// The forward pass: walks from the initial state to the end, adds up the costs, and keeps the solution within the
// memory allowed. Half of that is for the window, a quarter for checkpoints and a quarter for the arcs. A solution that
// outgrows the window is cut into blocks of its size, and later passes have each block computed again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>

#include "costate/detail/forward/backward_solve.hpp"
#include "costate/detail/forward/hybrid_stepper.hpp"
#include "costate/detail/forward/observer.hpp"
#include "costate/detail/integrate/checkpoints.hpp"

namespace costate::detail {

// How much of the solution the caller needs.
enum class Keep { for_gradient, what_fits, everything };

template <Precision Scalar>
class ForwardPass final : private Recall {
 public:
  explicit ForwardPass(Parts<Scalar>& parts)
      : parts_(parts), history_(parts.history), walker_(parts), observer_(parts), x_(padded(parts.model.states())) {}

  [[nodiscard]] double value() const { return value_; }
  [[nodiscard]] Work work() const { return backward_ ? walker_.work() += backward_->work() : walker_.work(); }
  [[nodiscard]] std::size_t peak_bytes() const { return peak_bytes_; }
  [[nodiscard]] std::size_t peak_checkpoints() const { return peak_checkpoints_; }
  [[nodiscard]] Keep keep() const { return keep_; }
  [[nodiscard]] bool solves_backwards() const { return solves_backwards_; }

  // Fixes p, the span and the initial state.
  void begin(const Values& p, Keep keep) {
    parts_.model.begin(p);
    span_ = parts_.boundary.span();
    parts_.costs.timetable().template fit_to<Scalar>(span_);
    parts_.events.begin(span_);
    x0_ = parts_.boundary.initial_state(span_.start);
    keep_ = keep;
    solves_backwards_ = keep == Keep::for_gradient && parts_.settings.options.method == GradientMethod::backward_solve;
    if (solves_backwards_ && !backward_) {
      backward_ = std::make_unique<BackwardSolve<Scalar>>(parts_);
    }
    if (backward_) {
      backward_->forget();
    }
    walker_.forget_work();
    peak_bytes_ = 0;
    peak_checkpoints_ = 0;
  }

  // Keeps as much as the last time.
  void solve_again(const Values& p) {
    begin(p, keep_);
    run({});
  }

  // Steps end at each of `stops`.
  void run(std::span<const double> stops, bool implicit_only = false) {
    history_.start(span_, parts_.model.states(), parts_.settings.methods.implicit_method != nullptr,
                   parts_.settings.memory() / 2);
    parts_.recall = nullptr;
    size_blocks();
    checkpoints_.back_to(0);
    block_ = 0;
    observer_.start();
    walker_.plan(stops, implicit_only);
    walker_.start(x0_, false);
    while (walk_block()) {
      digest_window();
      if (keep_ == Keep::everything) {
        fail(ErrorKind::limit, "the trajectory to be kept passes half of Options::memory at t = ", walker_.time(),
             ", after ", history_.end_piece(), " steps; raise it, or loosen rtol");
      }
      parts_.recall = solves_backwards_ ? static_cast<Recall*>(backward_.get()) : this;
      leave_block();
    }
    last_block_ = block_;
    history_.window().end_at(history_.end_time());
    digest_window();
    parts_.model.excursion().measure();
    parts_.final_state.assign(walker_.y(), walker_.y() + x_.size());
    parts_.steps = history_.end_piece();
    parts_.excused_error = walker_.excused_error();
    const Shape shape = parts_.flow.shape();
    value_ = observer_.sum() + parts_.costs.terminal_value(history_.end_time(), walker_.y());
    value_ += shape.integrals == 0 ? 0 : walker_.y()[shape.state_width()];
    if (!std::isfinite(static_cast<Scalar>(value_))) {
      fail(ErrorKind::not_finite, "the sum of the costs overflows at t = ", history_.end_time(), "; scale them down");
    }
  }

 private:
  void size_blocks() {
    const Settings<Scalar>& settings = parts_.settings;
    const std::size_t piece = history_.window().bytes_of_piece(settings.methods.degree());
    // A step and a crossing may pass the end of the block and then of the overlap.
    const std::size_t spare = overlap + 2;
    const std::size_t fit = settings.memory() / 2 / piece;
    if (fit <= spare) {
      fail(ErrorKind::limit, "Options::memory is ", settings.memory(), " bytes, and this problem needs at least ",
           2 * (spare + 1) * piece, "; raise it");
    }
    block_size_ = settings.options.checkpoints > 0 && keep_ != Keep::everything ? 1 : fit - spare;
    block_size_ = solves_backwards_ ? std::min(block_size_, BackwardSolve<Scalar>::block_size) : block_size_;
  }

  // Fills the window with one block, and returns whether another follows.
  bool walk_block() {
    while (!walker_.has_finished() && history_.window().pieces().size() < block_size_) {
      walker_.step();
    }
    return !walker_.has_finished();
  }

  void leave_block() {
    ++block_;
    if (!solves_backwards_) {
      save(block_);
    }
    history_.move_window(history_.end_piece());
  }

  void save(std::size_t block) {
    const auto count = static_cast<std::size_t>(parts_.settings.options.checkpoints);
    const std::size_t fit = parts_.settings.memory() / 4 / std::max<std::size_t>(checkpoints_.bytes_of_one(), 1);
    Snapshot& snapshot = checkpoints_.add(block, count > 0 ? std::min(count, fit) : fit);
    std::size_t piece = history_.end_piece();
    snapshot.begin_saving();
    snapshot(piece);
    walker_.save_or_restore(snapshot);
    measure_memory();
  }

  void measure_memory() {
    const std::size_t others = checkpoints_.size() * checkpoints_.bytes_of_one() + (backward_ ? backward_->bytes() : 0);
    peak_bytes_ = std::max(peak_bytes_, history_.window().bytes() + history_.bytes_of_arcs() + others);
    peak_checkpoints_ = std::max(peak_checkpoints_, checkpoints_.size());
  }

  // Takes from the window what is needed only once: the observations, the extremes of the state, and the anchors of a
  // backward solve.
  void digest_window() {
    Excursion<Scalar>& excursion = parts_.model.excursion();
    if (history_.first_piece() == 0) {
      excursion.start(history_.state(0), x_.size());
    }
    for (std::size_t piece = history_.first_piece(); piece < history_.end_piece(); ++piece) {
      excursion.add(history_.state(piece));
    }
    observer_.read_window(walker_.has_finished(), walker_.time());
    if (solves_backwards_) {
      backward_->take_anchors();
    }
    measure_memory();
  }

  void rewind(bool backwards) override {
    backwards_ = backwards;
    if (!backwards || block_ != last_block_) {
      load(backwards ? last_block_ : 0);
    }
  }

  void visit(std::size_t arc, double t) override {
    while (backwards_ ? block_ > 0 && !history_.has_reached(history_.first_piece() + reach, arc, t)
                      : block_ < last_block_ && history_.has_reached(next_block_piece_, arc, t)) {
      const std::size_t seam = backwards_ ? history_.first_piece() : next_block_piece_;
      const double time = history_.time(seam);
      std::copy_n(history_.state(seam), x_.size(), x_.begin());
      const Mode<Scalar> mode = parts_.flow.mode();
      load(backwards_ ? block_ - 1 : block_ + 1);
      parts_.flow.enter(mode);
      if (seam != (backwards_ ? next_block_piece_ : history_.first_piece()) || seam == history_.end_piece() ||
          history_.time(seam) != time || !std::equal(x_.begin(), x_.end(), history_.state(seam))) {
        fail_to_repeat(time);
      }
    }
  }

  // Computes a block again from the latest checkpoint before it, together with the first pieces of the next.
  void load(std::size_t block) {
    Checkpoints::Checkpoint* const checkpoint = checkpoints_.back_to(block);
    std::size_t piece = 0;
    block_ = checkpoint == nullptr ? 0 : checkpoint->block;
    if (checkpoint == nullptr) {
      history_.move_window(0);
      walker_.start(x0_, true);
    } else {
      checkpoint->snapshot.begin_restoring();
      checkpoint->snapshot(piece);
      history_.move_window(piece);
      walker_.save_or_restore(checkpoint->snapshot);
    }
    while (walk_block() && block_ < block) {
      leave_block();
    }
    next_block_piece_ = history_.end_piece();
    if (!backwards_ && block_ < last_block_) {
      save(block_ + 1);
    }
    while (!walker_.has_finished() && history_.end_piece() < next_block_piece_ + overlap) {
      walker_.step();
    }
    measure_memory();
  }

  Parts<Scalar>& parts_;
  History<Scalar>& history_;
  Walker<Scalar> walker_;
  Observer<Scalar> observer_;
  Span span_;
  const Scalar* x0_ = nullptr;
  double value_ = 0;
  Buffer<Scalar> x_;

  Keep keep_ = Keep::for_gradient;
  bool solves_backwards_ = false;
  std::unique_ptr<BackwardSolve<Scalar>> backward_;
  Checkpoints checkpoints_;
  std::size_t block_size_ = 0;  // in pieces
  std::size_t block_ = 0;       // in the window
  std::size_t last_block_ = 0;
  std::size_t next_block_piece_ = 0;
  bool backwards_ = true;
  std::size_t peak_bytes_ = 0;
  std::size_t peak_checkpoints_ = 0;
};

}  // namespace costate::detail
