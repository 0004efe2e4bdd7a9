// Guides collocation through a forward pass; see collocation/collocation.hpp. It takes the probe across each jump, and
// says for each step where its polynomial will be read.
//
// A step is far more accurate at its end than inside, so it can be about twice as long if nothing is read inside it.
// Steps therefore end at observations that are far apart, and pass over those that are crowded.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/collocation/collocation.hpp"
#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/purpose.hpp"
#include "costate/detail/integrate/integrator.hpp"

namespace costate::detail {

template <Precision Scalar>
class CollocationGuide {
 public:
  CollocationGuide(ForwardSolution<Scalar>& solution, Integrator<Scalar>& integrator)
      : solution_(solution),
        model_(solution.model()),
        integrator_(integrator),
        method_(model_, integrator.norm(), integrator.counters()),
        has_guards_(std::ranges::any_of(model_.definition().events,
                                        [](const EventRule& event) { return static_cast<bool>(event.guard); })),
        before_(model_.states()),
        after_(model_.states()) {}

  // Takes over the steps of the integrator, if the dynamics at the start suit collocation, and returns whether they do.
  bool take_over(const Dynamics<Scalar>& first, const Purpose& purpose) {
    if (model_.dynamics().care().is_taken() || !suits(first)) {
      return false;
    }
    purpose_ = purpose;
    next_sample_ = 0;
    reading_ = Reading::everywhere;
    has_moving_times_ =
        model_.start() != nullptr || model_.end() != nullptr || solution_.event_times().count_computed() > 0;
    Slack& slack = solution_.summary().slack;
    slack.start(solution_.initial_state(), model_.states(), solution_.settings().rtol);
    if (purpose.changes != Changes::by_adjoint || purpose.reads_trajectory || has_guards_ || model_.is_implicit() ||
        !solution_.settings().options.atol.empty() || has_likelihood()) {
      slack.clear();
    }
    const Probing probing =
        purpose.changes == Changes::by_adjoint && !may_start_at_rest() ? Probing::when_stiff : Probing::always;
    method_.begin_pass(solution_.parameters(), purpose.share_of_rtol * solution_.settings().rtol,
                       purpose.changes == Changes::none ? Probing::never : probing);
    method_.probe().emphasize(purpose.emphasis);
    integrator_.entrust_to(method_);
    solution_.summary().probe_peaks.assign(
        method_.is_probed() && !has_guards_ && purpose.emphasis.empty() ? model_.states() : 0, 0);
    if (method_.has_probe()) {
      start_probe();
    }
    return true;
  }

  void save_or_restore(Snapshot& snapshot) { snapshot(next_sample_, reading_, has_moving_times_); }

  // At the start of each arc.
  void enter(const Dynamics<Scalar>& dynamics) {
    if (!suits(dynamics)) {
      abandon_collocation();
    }
    method_.enter(dynamics);
    const auto reads_state = [](const Switch& one) { return one.depends_on(set_of(Slot::state)); };
    const List<Switch>& switches = dynamics.path().switches();
    has_branches_ = model_.dynamics().has_branches();
    const auto moves_jump = [](const Switch& one) { return one.may_jump && one.moves_with_p(); };
    has_moving_times_ = has_moving_times_ || std::any_of(switches.begin(), switches.end(), moves_jump);
    is_searched_ = has_guards_ || std::any_of(switches.begin(), switches.end(), reads_state);
  }

  // Returns where the next step towards `target` must stop.
  double plan_step(double target, double longest) {
    const Span& span = solution_.span();
    const std::span<const Sample> samples = solution_.costs().samples();
    record_probe();
    while (next_sample_ < samples.size() && !span.before(integrator_.time(), samples[next_sample_].time)) {
      ++next_sample_;
    }
    const double next = next_sample_ < samples.size() ? samples[next_sample_].time : span.end;
    Reading reading = Reading::everywhere;
    if (!purpose_.reads_trajectory && !is_searched_) {
      const bool passes = is_crowded(samples.subspan(next_sample_));
      target = passes ? target : span.earlier(target, next);
      const double reach = integrator_.reach(target, longest);
      const double unread = std::abs(span.earlier(target, next) - reach);
      const bool is_unread = !has_branches_ && unread >= std::abs(reach - integrator_.time()) / 2;
      const Reading at_stop = is_unread ? Reading::nowhere : Reading::at_end;
      reading = span.before(next, reach) ? Reading::at_observations : at_stop;
    }
    if (is_inside(reading) && !is_inside(reading_)) {
      integrator_.propose(integrator_.proposal() / gain_at_end);
    }
    reading_ = reading;
    method_.expect(reading, has_moving_times_ && purpose_.changes != Changes::none);
    // The costate could not show a crossing that was missed, nor the error of a rate.
    const Slack& slack = solution_.summary().slack;
    const bool has_slack = slack.is_given() && !is_searched_ && !has_branches_ && !has_moving_times_;
    method_.allow(has_slack ? &slack : nullptr, Slack::is_opening(solution_.end_piece()));
    return target;
  }

  void after_jump() { integrator_.propose(method_.opening(integrator_.proposal())); }

  // A crossing that moves with p adds the slope before it to each tangent.
  void move_time() {
    const double delay = generic_weight(0) * integrator_.proposal();
    for (std::size_t i = 0; method_.has_probe() && i < model_.states(); ++i) {
      method_.probe().value()[i] += delay * integrator_.rate()[i];
    }
  }

  // Takes the probe through the jump of an event, or through x0(p).
  void push_through(TracedFunction<Scalar>& function, const Inputs<Scalar>& point) {
    if (!method_.has_probe()) {
      return;
    }
    const Mode<Scalar> mode = function.select(point);
    read_probe(before_);
    mode.path->kernel(Derived::tangent_of_state_parameters)(
        point.with_regions(mode.regions),
        {{Slot::state_tangent, before_.data()}, {Slot::parameter_tangent, direction_.data()}}, {after_.data()});
    std::copy(after_.begin(), after_.end(), method_.probe().value().begin());
  }

  // For implicit dynamics, at a consistent point.
  void make_probe_consistent(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate) {
    if (method_.has_probe() && solution_.algebraic_part()->linearize_at(dynamics, t, x, rate)) {
      read_probe(after_);
      solution_.algebraic_part()->push_forward_along(direction_.data(), after_.data(), nullptr);
      std::copy(after_.begin(), after_.end(), method_.probe().value().begin());
    }
  }

  [[nodiscard]] bool is_probed() const { return method_.is_probed(); }

 private:
  // A step that is read only at its end can be about this many times as long.
  static constexpr double gain_at_end = 1.6;
  // Observations are crowded if so many gaps between them are each shorter than a step that passes over them.
  static constexpr std::size_t crowded_gaps = 2;

  // Collocation keeps no account of rounding, so a model that reads t must find it resolved to the tolerance.
  [[nodiscard]] bool suits(const Dynamics<Scalar>& dynamics) const {
    const PathKernels& kernels = PathKernels::of(dynamics.path());
    const Span& span = solution_.span();
    const double tick = epsilon<double> * std::max(std::abs(span.start), std::abs(span.end));
    return kernels.is_suited() && (!kernels.reads_time() || tick <= solution_.settings().rtol * span.length());
  }

  // A likelihood measures each output against its own noise, so small states tend to matter as much as large ones.
  [[nodiscard]] bool has_likelihood() const {
    return std::ranges::any_of(model_.definition().observation_costs,
                               [](const ObservationCost& cost) { return cost.likelihood != nullptr; });
  }

  // A state at rest does not show that it is stiff, so it needs the probe from the start. A steady state enters x0(p)
  // as a black box.
  [[nodiscard]] bool may_start_at_rest() const {
    if (model_.initial() == nullptr || model_.definition().initial.is_condition()) {
      return false;
    }
    const Mode<Scalar> mode = model_.initial()->select(solution_.fixed_inputs().at(solution_.span().start, nullptr));
    const List<Call>& calls = mode.path->graph().calls;
    return std::any_of(calls.begin(), calls.end(), [](const Call& call) { return call.rule->is_black_box(); });
  }

  static bool is_inside(Reading reading) { return reading >= Reading::at_observations; }

  [[nodiscard]] bool is_crowded(std::span<const Sample> ahead) const {
    const double step = integrator_.proposal() / (is_inside(reading_) ? 1 : gain_at_end);
    for (std::size_t k = 1, gaps = 0; k < ahead.size(); ++k) {
      gaps += ahead[k].time != ahead[k - 1].time ? 1U : 0U;
      if (gaps == crowded_gaps) {
        return std::abs(ahead[k].time - ahead[0].time) < crowded_gaps * step;
      }
    }
    // The last few of a crowd are passed over too.
    return is_inside(reading_) && !ahead.empty() && std::abs(ahead[0].time - integrator_.time()) < step;
  }

  // At a time that moves with p, the probe gets only a token of the true change.
  void record_probe() {
    Buffer<double>& peaks = solution_.summary().probe_peaks;
    if (has_moving_times_) {
      peaks.clear();
    }
    for (std::size_t i = 0; i < peaks.size(); ++i) {
      peaks[i] = std::max(peaks[i], std::abs(method_.probe().value()[i]));
    }
  }

  void read_probe(Buffer<Scalar>& probe) {
    probe.assign(method_.probe().value().begin(), method_.probe().value().begin() + model_.states());
  }

  void start_probe() {
    direction_.assign(method_.probe().direction().begin(), method_.probe().direction().end());
    const Scalar* const x0 = solution_.initial_state();
    const bool is_condition = model_.definition().initial.is_condition();
    if (model_.initial() != nullptr && !is_condition) {
      push_through(*model_.initial(), solution_.fixed_inputs().at(solution_.span().start, nullptr));
    }
    if (is_condition || purpose_.changes == Changes::of_start_too) {
      method_.probe().disturb(x0);
    }
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  Integrator<Scalar>& integrator_;
  Collocation<Scalar> method_;
  Purpose purpose_;
  bool has_guards_;
  bool has_branches_ = false;      // the mode may then change into any other
  bool is_searched_ = false;       // for a crossing, in each step of this arc
  bool has_moving_times_ = false;  // whose derivatives read the rates
  std::size_t next_sample_ = 0;
  Reading reading_ = Reading::everywhere;  // of the latest step
  Buffer<Scalar> direction_;
  Buffer<Scalar> before_;
  Buffer<Scalar> after_;
};

}  // namespace costate::detail
