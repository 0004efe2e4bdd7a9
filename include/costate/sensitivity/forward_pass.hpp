// The forward pass: integrates from the initial state, holds the mode fixed during each step, cuts steps where a switch
// flips, and adds up the costs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "costate/integrate/integrator.hpp"
#include "costate/sensitivity/parts.hpp"
#include "costate/sensitivity/switch_watch.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class ForwardPass {
 public:
  explicit ForwardPass(Parts<Scalar>& parts)
      : parts_(parts),
        integrator_(parts.settings.methods, parts.settings.adaptive),
        time_watch_(parts.model, parts.flow, Watched::time),
        state_watch_(parts.model, parts.flow, Watched::state),
        x_after_(padded(parts.model.states())),
        rate_(x_after_.size()) {}

  [[nodiscard]] double value() const { return value_; }
  [[nodiscard]] Work work() const { return Work(earlier_work_) += integrator_.work(); }

  // Fixes p, the span and the initial state.
  void begin(const Values& p) {
    parts_.model.begin(p);
    span_ = parts_.boundary.span();
    parts_.costs.timetable().template fit_to<Scalar>(span_);
    x0_ = parts_.boundary.initial_state(span_.start);
    earlier_work_ = {};
    integrator_.reset();
  }

  // Steps end at each of `stops`, and for the discrete adjoint or fixed steps at each observation.
  void run(std::span<const double> stops) {
    stops_.assign(stops.begin(), stops.end());
    if (parts_.settings.steps_to_observations()) {
      for (const Sample& sample : parts_.costs.timetable().samples()) {
        stops_.push_back(sample.time);
      }
    }
    // Heap sort, which is the quickest to compile.
    const auto earlier = [&](double a, double b) { return span_.before(a, b); };
    std::make_heap(stops_.begin(), stops_.end(), earlier);
    std::sort_heap(stops_.begin(), stops_.end(), earlier);
    start();
    auto stop = stops_.begin();
    double node = 1;
    while (integrator_.time() != span_.end) {
      while (stop != stops_.end() && !span_.before(integrator_.time(), *stop)) {
        ++stop;
      }
      double target = stop == stops_.end() ? span_.end : *stop;
      if (!parts_.settings.adaptive) {
        while (!span_.before(integrator_.time(), parts_.grid_time(node))) {
          ++node;
        }
        target = span_.earlier(target, parts_.grid_time(node));
      }
      advance(target);
      free_steps_ += integrator_.time() == target ? 0U : 1U;
      parts_.limit_steps(free_steps_, integrator_.time(), "forward");
    }
    parts_.history.end_arc(span_.end, integrator_.y(), integrator_.rate());
    const Shape shape = parts_.flow.shape();
    value_ = (shape.integrals == 0 ? 0 : integrator_.y()[shape.state_width()]) + parts_.costs.value(solution());
    if (!std::isfinite(static_cast<Scalar>(value_))) {
      fail(ErrorKind::not_finite, "the sum of the costs overflows at t = ", span_.end, "; scale them down");
    }
  }

 private:
  DenseOutput<Scalar>& solution() { return parts_.history.solution(); }

  void start() {
    const Settings<Scalar>& settings = parts_.settings;
    parts_.history.start(span_, parts_.model.states(), parts_.model.is_implicit());
    earlier_work_ = work();
    integrator_.reset();
    std::fill(rate_.begin(), rate_.end(), 0);
    if (parts_.consistency) {
      parts_.consistency->forget();
    }
    time_watch_.start(span_);
    state_watch_.start(span_);
    free_steps_ = 0;
    quick_flips_ = 0;
    flipped_.clear();
    integrator_.reshape(parts_.flow.shape());
    std::copy_n(x0_, parts_.model.states(), integrator_.y());
    begin_arc(span_.start);
    integrator_.start(parts_.flow, span_.start, {settings.rtol, settings.atol, span_, settings.options.first_step});
  }

  void begin_arc(double t) {
    Mode<Scalar> mode = parts_.flow.mode_at(t, integrator_.y(), rate_.data());
    // Algebraic variables that jump may flip further switches.
    for (int round = 0; parts_.consistency && make_consistent(mode, t); ++round) {
      if (round == 20) {
        fail(ErrorKind::chattering, "no branch of implicit_dynamics has a consistent solution at t = ", t,
             "; check that its algebraic equations can be met on one side of each comparison");
      }
      mode = parts_.flow.mode_at(t, integrator_.y(), rate_.data());
    }
    parts_.flow.enter(parts_.history.begin_arc(mode, flipped_, rate_.data()));
    time_watch_.reset();
    state_watch_.reset();
    time_flip_.reset();
    searched_until_ = t;
    arc_start_ = t;
  }

  // Returns whether the state has moved by more than the error of the steps.
  bool make_consistent(const Mode<Scalar>& mode, double t) {
    Scalar* const x = integrator_.y();
    std::copy_n(x, x_after_.size(), x_after_.begin());
    parts_.consistency->make_consistent(mode, t, x, rate_.data());
    integrator_.set_rate(rate_.data());
    const auto is_close = [&](Scalar a, Scalar b) {
      return std::abs(a - b) <= std::sqrt(parts_.settings.rtol) * (std::abs(a) + std::abs(b));
    };
    return !mode.path->switches().empty() && !std::equal(x_after_.begin(), x_after_.end(), x, is_close);
  }

  // One step towards `target`, or up to a flip and across it.
  void advance(double target) {
    const double t = integrator_.time();
    if (const double reach = integrator_.reach(target, parts_.max_step());
        !time_flip_ && span_.before(searched_until_, reach)) {
      time_flip_ = time_watch_.find(searched_until_, reach, solution());
      searched_until_ = reach;
    }
    if (time_flip_ && time_flip_->before == t) {
      std::copy_n(integrator_.y(), x_after_.size(), x_after_.begin());
      cross(time_flip_->after);
      return;
    }
    const double stop = time_flip_ ? span_.earlier(time_flip_->before, target) : target;
    if (const auto failure = integrator_.try_step(parts_.flow, stop, parts_.max_step(), &solution())) {
      if (!nudge_across()) {
        report(*failure);
      }
      return;
    }
    const std::optional<Flip> flip = state_watch_.find(t, integrator_.next_time(), solution());
    if (!flip) {
      integrator_.commit(parts_.flow);
      return;
    }
    solution().evaluate(solution().pieces().size() - 1, flip->after, x_after_.data());
    solution().drop_last();
    if (flip->before != t) {
      if (const auto failure = integrator_.force_step(parts_.flow, flip->before, &solution())) {
        report(*failure);
      }
      integrator_.commit(parts_.flow);
    }
    cross(flip->after);
  }

  // A branch that is undefined beyond its own switch, as in x > 0 ? sqrt(x) : 0, lets steps come near but never across.
  bool nudge_across() {
    state_watch_.drop_margins();
    const Scalar* const slope = parts_.flow.slope_at(integrator_.time(), integrator_.y(), integrator_.rate());
    const double t = integrator_.time();
    const double tick = std::copysign(epsilon<Scalar> * std::max(std::abs(t), span_.length()), span_.end - t);
    for (int doublings = 0; doublings < 12 && all_finite(slope, x_after_.size()); ++doublings) {
      for (std::size_t i = 0; i < x_after_.size(); ++i) {
        x_after_[i] = integrator_.y()[i] + static_cast<Scalar>(std::ldexp(tick, doublings)) * slope[i];
      }
      if (flipped_.clear(); state_watch_.list_flipped(t, x_after_.data(), flipped_)) {
        cross(t);
        integrator_.propose(span_.length() / 64);
        return true;
      }
    }
    return false;
  }

  // Ends the arc here, and begins the next at (t, x_after_).
  void cross(double t) {
    flipped_.clear();
    time_watch_.list_flipped(t, x_after_.data(), flipped_);
    if (state_watch_.list_flipped(t, x_after_.data(), flipped_)) {
      limit_chatter(t);
    }
    parts_.history.end_arc(integrator_.time(), integrator_.y(), integrator_.rate());
    std::copy_n(integrator_.rate(), rate_.size(), rate_.begin());
    std::copy(x_after_.begin(), x_after_.end(), integrator_.y());
    integrator_.jump_to(t);
    begin_arc(t);
  }

  void limit_chatter(double t) {
    const Path<Scalar>& path = *parts_.flow.mode().path;
    const bool quick = std::abs(t - arc_start_) <= std::max(1e-9, 100 * epsilon<Scalar>) * span_.length();
    quick_flips_ = quick ? quick_flips_ + 1 : 0;
    if (quick_flips_ > 1000 + 2 * path.switches().size()) {
      fail(ErrorKind::chattering, "chattering at t = ", t, ": ", path.describe_switch(flipped_.back()), " in ",
           parts_.flow.name(),
           " flips back and forth without end, because each side drives the state to the other; "
           "smooth the switch, with tanh for example");
    }
  }

  [[noreturn]] void report(const StepFailure& failure) const {
    const double t = integrator_.time();
    const bool of_state = failure.entry < parts_.model.states();
    const char* const output = parts_.model.is_implicit() ? "h[" : "dxdt[";
    const char* const more_steps = parts_.settings.adaptive ? "" : ", or raise Options::steps";
    if (failure.kind == ErrorKind::blow_up) {
      fail(failure.kind, of_state ? text("x[", failure.entry, "]") : "the integral of running_cost",
           " blows up at t = ", t, ", where it is ", integrator_.y()[failure.entry],
           "; end the span earlier, or check the signs in the model and the values of p", more_steps);
    }
    if (failure.kind == ErrorKind::not_finite) {
      fail(failure.kind,
           of_state
               ? text(parts_.model.definition().dynamics.name, " gives NaN or infinity in ", output, failure.entry, "]")
               : "running_cost is NaN or infinite",
           " at t = ", t, "; ", domain_remedy, more_steps);
    }
    if (failure.kind == ErrorKind::no_convergence) {
      fail(failure.kind, "Newton's method fails in the step from t = ", t, ", worst in the equation for ", output,
           failure.entry, "]; the solution may end or turn singular there. End the span earlier", more_steps);
    }
    fail(failure.kind, "no step meets the tolerance at t = ", t,
         "; the model is singular there, or changes faster than time can be told apart. Look for a division by zero, "
         "or loosen the tolerances");
  }

  Parts<Scalar>& parts_;
  Integrator<Scalar> integrator_;
  SwitchWatch<Scalar> time_watch_;
  SwitchWatch<Scalar> state_watch_;
  Span span_;
  const Scalar* x0_ = nullptr;
  double value_ = 0;
  Work earlier_work_;  // of passes that this one repeats
  std::vector<double> stops_;
  std::size_t free_steps_ = 0;  // those that no stop asked for

  std::optional<Flip> time_flip_;
  double searched_until_ = 0;
  double arc_start_ = 0;
  std::size_t quick_flips_ = 0;
  Indices flipped_;
  Buffer<Scalar> x_after_;
  Buffer<Scalar> rate_;  // at the start of an arc
};

}  // namespace costate::detail::inline COSTATE_ABI
