// Gives the reverse pass its window by integrating x backwards, so that memory does not grow with the steps (Chen,
// Rubanova, Bettencourt and Duvenaud, Neural ordinary differential equations, NeurIPS 2018). That is unstable wherever
// the flow contracts. So the forward pass leaves anchors: the state at both ends of each arc and at 32 times over the
// span. The backward solve must arrive at each within rtol^0.6, and starts again from there.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

#include "costate/detail/forward/watches/pulse_watch.hpp"
#include "costate/detail/forward/watches/signal_scan.hpp"
#include "costate/detail/integrate/integrator.hpp"

namespace costate::detail {

template <Precision Scalar>
class BackwardSolve final : public Recall {
 public:
  static constexpr std::size_t block_size = 32;

  explicit BackwardSolve(Parts<Scalar>& parts)
      : parts_(parts),
        history_(parts.history),
        integrator_(parts.settings.methods, parts.settings.adaptive),
        pulses_(parts.model.frame()),
        signals_(parts) {}

  [[nodiscard]] Work work() const { return integrator_.work(); }
  [[nodiscard]] std::size_t bytes() const { return anchors_.bytes() + 2 * history_.window().bytes(); }

  void forget() {
    anchors_.clear();
    integrator_.reset();
  }

  // From each window of the forward pass in turn.
  void take_anchors() {
    const Span& span = history_.span();
    if (history_.first_piece() == 0) {
      anchors_.start(span, parts_.model.states(), 0);
    }
    const auto mark = [&](double t) { return std::floor(32 * (t - span.start) / (span.end - span.start)); };
    for (std::size_t piece = history_.first_piece(); piece < history_.end_piece(); ++piece) {
      const double t = history_.time(piece);
      const bool ends_arc = history_.window().pieces()[history_.place(piece)].degree == 0;
      if (piece == 0 || after_arc_ || ends_arc || mark(t) != mark(anchors_.pieces().back().begin)) {
        anchors_.append_point(t, history_.state(piece));
      }
      after_arc_ = ends_arc;
    }
    step_limit_ = 1000 + 100 * history_.end_piece();
  }

  // The pieces are new ones, and are numbered down from far above.
  void rewind(bool /*backwards*/) override {
    for (auto& arc : history_.arcs()) {
      arc.first_piece = arc.last_piece = 0;
    }
    for (DenseOutput<Scalar>* pieces : {&new_pieces_, &next_window_}) {
      pieces->start(history_.window().span(), parts_.model.states(), 0);
    }
    history_.move_window(std::size_t{1} << (8 * sizeof(std::size_t) - 2));
    arc_ = history_.arcs().size();
    anchor_ = anchors_.pieces().size();
    integrator_.reset();
    extend();
  }

  void visit(std::size_t arc, double t) override {
    while (anchor_ > 0 && !history_.has_reached(history_.first_piece() + reach, arc, t)) {
      const Mode<Scalar> mode = parts_.flow.mode();
      extend();
      parts_.flow.enter(mode);
    }
  }

 private:
  [[nodiscard]] std::size_t earliest_piece() const { return history_.first_piece() - new_pieces_.pieces().size(); }

  void extend() {
    new_pieces_.clear();
    while (anchor_ > 0 && new_pieces_.pieces().size() < block_size) {
      if (arc_ == history_.arcs().size() || integrator_.time() == history_.extent(arc_).start) {
        enter_earlier_arc();
      } else {
        step();
      }
      if (integrator_.time() == history_.extent(arc_).start) {
        history_.arcs()[arc_].first_piece = earliest_piece();
      }
    }
    next_window_.clear();
    for (std::size_t k = new_pieces_.pieces().size(); k-- > 0;) {
      next_window_.append_copy(new_pieces_, k, true);
    }
    for (std::size_t k = 0; k < std::min(overlap, history_.window().pieces().size()); ++k) {
      next_window_.append_copy(history_.window(), k, false);
    }
    history_.move_window(earliest_piece());
    history_.window().swap(next_window_);
  }

  void enter_earlier_arc() {
    const Settings<Scalar>& settings = parts_.settings;
    const double t = history_.extent(--arc_).end;
    const Span& span = history_.span();
    integrator_.reshape(parts_.flow.shape());
    take_anchor();
    new_pieces_.append_point(t, integrator_.y());
    history_.arcs()[arc_].last_piece = earliest_piece();
    parts_.flow.enter(history_.mode(arc_));
    if (settings.adaptive) {
      pulses_.enter(history_.mode(arc_).path->pulses());
    }
    if (parts_.model.is_implicit()) {
      integrator_.set_rate(history_.last_rate(arc_));
    }
    integrator_.start(parts_.flow, t,
                      {.rtol = settings.rtol,
                       .atol = settings.atol,
                       .span = {span.end, span.start},
                       .is_grid = integrator_.shape().states > 64 * integrator_.shape().lanes});
  }

  void take_anchor() {
    std::copy_n(anchors_.start_of(--anchor_), parts_.model.states(), integrator_.y());
    peaks_.assign(parts_.model.states(), 0);
    raise_peaks();
  }

  void raise_peaks() {
    for (std::size_t i = 0; i < peaks_.size(); ++i) {
      peaks_[i] = std::max(peaks_[i], std::abs(integrator_.y()[i]));
    }
  }

  void step() {
    const Span& span = history_.span();
    const double t = integrator_.time();
    const double anchor = anchors_.pieces()[anchor_ - 1].begin;
    double node = std::ceil(static_cast<double>(parts_.settings.steps) * (t - span.start) / (span.end - span.start));
    while (node > 0 && !span.before(parts_.grid_time(node), t)) {
      --node;
    }
    double stop = parts_.settings.adaptive ? anchor : span.later(anchor, parts_.grid_time(node));
    parts_.flow.enter(history_.mode(arc_));
    if (signals_.is_active()) {
      stop = signals_.look_along({t, integrator_.reach(stop, parts_.max_step())}).after;
    }
    do {
      if (integrator_.work().steps > step_limit_ ||
          integrator_.try_step(parts_.flow, stop, parts_.max_step(), &new_pieces_)) {
        refuse(text("breaks down at t = ", t));
      }
    } while (pulses_.shorten(new_pieces_, stop));
    integrator_.commit(parts_.flow);
    raise_peaks();
    if (integrator_.time() == anchor) {
      compare_with_anchor();
      take_anchor();
      integrator_.jump_to(anchor);
    }
  }

  void compare_with_anchor() {
    const Scalar* const expected = anchors_.start_of(anchor_ - 1);
    // A state that is nothing but the rounding of its slope cannot be recovered, and need not be.
    const double length = std::abs(anchors_.pieces()[anchor_].begin - integrator_.time());
    const std::size_t width = parts_.flow.shape().width();
    noise_.assign(2 * width, 0);
    add_scaled(noise_.data() + width, static_cast<Scalar>(epsilon<Scalar>), peaks_.data(), peaks_.size());
    parts_.flow.rounding_error(integrator_.time(), expected, integrator_.rate(), noise_.data() + width, 0,
                               noise_.data());
    const double rtol = parts_.settings.rtol;
    for (std::size_t i = 0; i < peaks_.size(); ++i) {
      const double allowed = std::pow(rtol, 0.6) * (peaks_[i] + parts_.settings.atol[i] / rtol) +
                             (std::isfinite(noise_[i]) ? 100 * length * noise_[i] : 0);
      if (!(std::abs(integrator_.y()[i] - expected[i]) <= allowed)) {
        refuse(text("gives x[", i, "] = ", integrator_.y()[i], " at t = ", integrator_.time(), ", where it was ",
                    expected[i]));
      }
    }
  }

  [[noreturn]] void refuse(const std::string& what) const {
    fail(ErrorKind::not_reproducible, "backward_solve does not recover the state: it ", what,
         "; leave the method to the library and set Options::memory",
         parts_.settings.adaptive ? "" : ", or raise Options::steps or rtol");
  }

  Parts<Scalar>& parts_;
  History<Scalar>& history_;
  Integrator<Scalar> integrator_;
  PulseWatch<Scalar> pulses_;
  SignalScan<Scalar> signals_;
  DenseOutput<Scalar> anchors_;
  bool after_arc_ = false;
  std::size_t step_limit_ = 0;
  std::size_t anchor_ = 0;  // the last that was taken
  std::size_t arc_ = 0;
  Buffer<Scalar> peaks_;            // of each state since that anchor
  DenseOutput<Scalar> new_pieces_;  // in backward order
  DenseOutput<Scalar> next_window_;
  Buffer<Scalar> noise_;
};

}  // namespace costate::detail
