// Gives the reverse pass its window by integrating x backwards, so that memory does not grow with the steps (Chen,
// Rubanova, Bettencourt and Duvenaud, Neural ordinary differential equations, NeurIPS 2018). That is unstable wherever
// the flow contracts. So the forward pass leaves anchors: the state at both ends of each arc and at 32 times over the
// span. The backward solve must arrive at each within rtol^0.6, and starts again from there.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>

#include "costate/detail/forward/anchors.hpp"
#include "costate/detail/forward/watches/pulse_watch.hpp"
#include "costate/detail/forward/watches/signal_scan.hpp"
#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/dynamics_system.hpp"

namespace costate::detail {

template <Precision Scalar>
class BackwardSolve final : public AnchoredRecomputation {
 public:
  explicit BackwardSolve(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        model_(solution.model()),
        settings_(solution.settings()),
        system_(model_, settings_),
        integrator_(settings_.methods, settings_.adaptive),
        signals_(solution) {}

  [[nodiscard]] Work work() const override { return integrator_.work(); }
  [[nodiscard]] std::size_t bytes() const override { return anchors_.bytes() + 2 * solution_.window().bytes(); }

  void forget() override {
    anchors_.clear();
    integrator_.reset();
  }

  void take_anchors() override {
    const Span& span = solution_.span();
    if (solution_.first_piece() == 0) {
      anchors_.start(span, model_.states(), 0);
    }
    const auto mark = [&](double t) {
      return std::floor(anchors_in_span * (t - span.start) / (span.end - span.start));
    };
    for (std::size_t piece = solution_.first_piece(); piece < solution_.end_piece(); ++piece) {
      const double t = solution_.time(piece);
      const bool ends_arc = solution_.window().pieces()[solution_.place(piece)].degree == 0;
      if (piece == 0 || after_arc_ || ends_arc || mark(t) != mark(anchors_.pieces().back().begin)) {
        anchors_.append_point(t, solution_.state(piece));
      }
      after_arc_ = ends_arc;
    }
    step_limit_ = least_step_limit + most_steps_per_forward_step * solution_.end_piece();
  }

  // The pieces are new ones, and are numbered down from far above.
  void rewind(bool /*backwards*/) override {
    for (std::size_t arc = 0; arc < solution_.arcs().size(); ++arc) {
      solution_.arcs()[arc].first_piece = 0;
      solution_.arcs()[arc].last_piece = 0;
    }
    for (DenseOutput<Scalar>* pieces : {&new_pieces_, &next_window_}) {
      pieces->start(solution_.window().span(), model_.states(), 0);
    }
    solution_.move_window(far_above);
    arc_ = solution_.arcs().size();
    anchor_ = anchors_.pieces().size();
    integrator_.reset();
    extend();
  }

  void visit(std::size_t arc, double t) override {
    while (anchor_ > 0 && !solution_.has_reached(solution_.first_piece() + reach, arc, t)) {
      extend();
    }
  }

 private:
  // A backward solve that takes this many steps for each forward one has lost the solution.
  static constexpr std::size_t most_steps_per_forward_step = 100;
  static constexpr std::size_t least_step_limit = 1000;
  // The rounding of a slope is estimated at one point only, and stands for all the way to the anchor.
  static constexpr double rounding_safety = 100;
  static constexpr std::size_t far_above = std::numeric_limits<std::size_t>::max() / 4;

  [[nodiscard]] std::size_t earliest_piece() const { return solution_.first_piece() - new_pieces_.pieces().size(); }

  void extend() {
    new_pieces_.clear();
    while (anchor_ > 0 && new_pieces_.pieces().size() < block_size) {
      if (arc_ == solution_.arcs().size() || integrator_.time() == solution_.arcs()[arc_].extent.start) {
        enter_earlier_arc();
      } else {
        step();
      }
      if (integrator_.time() == solution_.arcs()[arc_].extent.start) {
        solution_.arcs()[arc_].first_piece = earliest_piece();
      }
    }
    next_window_.clear();
    for (std::size_t k = new_pieces_.pieces().size(); k-- > 0;) {
      next_window_.append_copy(new_pieces_, k, true);
    }
    for (std::size_t k = 0; k < std::min(overlap, solution_.window().pieces().size()); ++k) {
      next_window_.append_copy(solution_.window(), k, false);
    }
    solution_.move_window(earliest_piece());
    solution_.window().swap(next_window_);
  }

  void enter_earlier_arc() {
    const double t = solution_.arcs()[--arc_].extent.end;
    const Span& span = solution_.span();
    integrator_.reshape(model_.shape());
    take_anchor();
    new_pieces_.append_point(t, integrator_.y());
    solution_.arcs()[arc_].last_piece = earliest_piece();
    const Dynamics<Scalar> dynamics = solution_.dynamics(arc_);
    system_.enter(dynamics);
    if (settings_.adaptive) {
      pulses_.enter(dynamics.path().pulses(), dynamics.at(t, nullptr, solution_.arcs().last_rate(arc_)));
    }
    if (model_.is_implicit()) {
      integrator_.set_rate(solution_.arcs().last_rate(arc_));
    }
    integrator_.start(system_, t,
                      {.rtol = settings_.rtol,
                       .atol = settings_.atol,
                       .span = {span.end, span.start},
                       .is_grid = dynamics.path().is_grid()});
  }

  void take_anchor() {
    std::copy_n(anchors_.start_of(--anchor_), model_.states(), integrator_.y());
    peaks_.assign(model_.states(), 0);
    raise_peaks();
  }

  void raise_peaks() {
    for (std::size_t i = 0; i < peaks_.size(); ++i) {
      peaks_[i] = std::max(peaks_[i], std::abs(integrator_.y()[i]));
    }
  }

  void step() {
    const Span& span = solution_.span();
    const double t = integrator_.time();
    const double anchor = anchors_.pieces()[anchor_ - 1].begin;
    double node = std::ceil(static_cast<double>(settings_.steps) * (t - span.start) / (span.end - span.start));
    while (node > 0 && !span.before(settings_.fixed_step_time(span, node), t)) {
      --node;
    }
    double stop = settings_.adaptive ? anchor : span.later(anchor, settings_.fixed_step_time(span, node));
    if (signals_.is_needed(system_.dynamics())) {
      stop = signals_.look_along(system_.dynamics(), {t, integrator_.reach(stop, settings_.max_step(span))}).after;
    }
    do {
      if (integrator_.work().steps > step_limit_ ||
          integrator_.try_step(system_, stop, settings_.max_step(span), &new_pieces_)) {
        refuse(text("breaks down at t = ", t));
      }
    } while (pulses_.shorten(new_pieces_, stop));
    integrator_.commit(system_);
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
    const std::size_t width = model_.shape().width();
    rounding_.assign(2 * width, 0);
    add_scaled(rounding_.data() + width, static_cast<Scalar>(epsilon<Scalar>), peaks_.data(), peaks_.size());
    system_.dynamics().rounding_error(integrator_.time(), expected, integrator_.rate(), rounding_.data() + width,
                                      rounding_.data());
    const double rtol = settings_.rtol;
    for (std::size_t i = 0; i < peaks_.size(); ++i) {
      const double allowed = anchor_tolerance(rtol) * (peaks_[i] + settings_.atol[i] / rtol) +
                             (std::isfinite(rounding_[i]) ? rounding_safety * length * rounding_[i] : 0);
      if (!(std::abs(integrator_.y()[i] - expected[i]) <= allowed)) {
        refuse(text("gives x[", i, "] = ", integrator_.y()[i], " at t = ", integrator_.time(), ", where it was ",
                    expected[i]));
      }
    }
  }

  [[noreturn]] void refuse(const std::string& what) const {
    fail(ErrorKind::not_reproducible, "backward_solve does not recover the state: it ", what,
         "; leave the method to the library and set Options::memory",
         settings_.adaptive ? "" : ", or raise Options::steps or rtol");
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const Settings<Scalar>& settings_;
  DynamicsSystem<Scalar> system_;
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
  Buffer<Scalar> rounding_;
};

}  // namespace costate::detail
