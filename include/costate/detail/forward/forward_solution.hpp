// The solution of a model at one p: its arcs, the jumps between them, and x(t). One forward pass writes it, and each
// gradient method reads it. All arcs are kept. Of a long solution only a window of pieces is, and a reader calls
// visit() to have the pieces that it needs computed again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/collocation/slack.hpp"
#include "costate/detail/forward/arc.hpp"
#include "costate/detail/forward/boundary.hpp"
#include "costate/detail/forward/events/event_times.hpp"
#include "costate/detail/forward/observation_costs.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/excursion.hpp"
#include "costate/detail/model/algebraic_part.hpp"
#include "costate/detail/model/dynamics.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

// What is known of a solution as a whole, wherever its window is.
template <Precision Scalar>
struct SolutionSummary {
  double value = 0;  // F
  Buffer<Scalar> final_state{};
  Excursion<Scalar> excursion{};
  std::size_t steps = 0;
  std::size_t first_probed = 0;  // the pieces from this one on have met the tolerance for a probe
  // The largest that each entry of the probe has been. Empty unless it was a true tangent throughout.
  Buffer<double> probe_peaks;
  bool is_collocated = false;         // whether its pieces are steps of collocation
  bool has_floors = true;             // see StepControl
  Slack slack{};                      // that its stiff steps have had
  double excused_error = 0;           // the relative error of a step that rounding has excused
  double moving_jump = not_a_number;  // see BoxRecords::moving_jump

  // The steps of the other methods that would do the same work, and gather as much error.
  [[nodiscard]] std::size_t ordinary_steps() const {
    constexpr std::size_t for_one_of_collocation = 4;
    return is_collocated ? for_one_of_collocation * steps : steps;
  }
};

template <Precision Scalar>
class ForwardSolution {
 public:
  // The arguments must outlive this object.
  ForwardSolution(CompiledModel<Scalar>& model, const Settings<Scalar>& settings)
      : model_(model),
        settings_(settings),
        p_(model.parameters()),
        x0_(model.states()),
        given_(model.reduction() == nullptr ? 0 : model.states()),
        fixed_{.parameters = p_.data(), .constants = model.constants().data(), .revision = &revision_},
        costs_(model) {
    const OptionalParts<Scalar>& parts = model.definition().template parts<Scalar>();
    if (model.definition().initial.is_condition()) {
      initial_root_ = parts.make_initial_root(model, settings.algebra);
    }
    if (model.is_implicit()) {
      algebraic_part_ = parts.make_algebraic_part(model, settings.algebra);
    }
  }

  ForwardSolution(const ForwardSolution&) = delete;
  ForwardSolution& operator=(const ForwardSolution&) = delete;
  ~ForwardSolution() = default;

  // What it is a solution of.

  [[nodiscard]] const CompiledModel<Scalar>& model() const { return model_; }
  [[nodiscard]] const Settings<Scalar>& settings() const { return settings_; }
  [[nodiscard]] const Buffer<Scalar>& parameters() const { return p_; }

  // The parameters and the constants, from which at() makes the inputs of any callable.
  [[nodiscard]] const Inputs<Scalar>& fixed_inputs() const { return fixed_; }

  // Evaluates all that follows from p without a step: the span, the times of costs and events, and x(t0).
  void begin(const Values& p) {
    require_size(p, p_.size(), "p");
    require_finite<Scalar>(p, "p");
    std::transform(p.begin(), p.end(), p_.begin(), [](double value) { return static_cast<Scalar>(value); });
    ++revision_;
    // One call solves many groups, and has their traces checked only once.
    if (!model_.lanes().is_group()) {
      model_.expire();
    }
    span_ = evaluate_span(model_, fixed_);
    costs_.fit_to(span_);
    event_times_.evaluate(model_, fixed_, span_);
    Scalar* const given = given_.empty() ? x0_.data() : given_.data();
    evaluate_initial_state(model_, initial_root_.get(), fixed_.at(span_.start, nullptr),
                           std::span(given, model_.written_states()));
    if (model_.reduction() != nullptr) {
      model_.reduction()->project(given_start(), x0_.data());
    }
  }

  // As stated; stop_when may end the solution earlier.
  [[nodiscard]] const Span& span() const { return span_; }
  [[nodiscard]] double end_time() const { return arcs_.back().extent.end; }

  // Before implicit dynamics have made it consistent.
  [[nodiscard]] const Scalar* initial_state() const { return x0_.data(); }

  // The size down to which error control surely resolves state i, beside a largest state of this size.
  [[nodiscard]] double floor_of(std::size_t i, double largest) const {
    return summary_.has_floors ? largest * (x0_[i] == 0 ? least_resolved_from_zero : least_resolved) : 0;
  }

  // As the user gave it, before it was moved onto the constraints of a DAE of higher index.
  [[nodiscard]] Inputs<Scalar> given_start() const {
    return fixed_.at(span_.start, given_.empty() ? x0_.data() : given_.data());
  }

  // Null unless there is an initial condition, and unless the dynamics are implicit.
  [[nodiscard]] InitialRoot<Scalar>* initial_root() { return initial_root_.get(); }
  [[nodiscard]] AlgebraicPart<Scalar>* algebraic_part() { return algebraic_part_.get(); }

  [[nodiscard]] ObservationCosts<Scalar>& costs() { return costs_; }
  [[nodiscard]] const ObservationCosts<Scalar>& costs() const { return costs_; }
  [[nodiscard]] EventTimes<Scalar>& event_times() { return event_times_; }
  [[nodiscard]] BoxRecords<Scalar>& box_records() { return box_records_; }
  [[nodiscard]] SolutionSummary<Scalar>& summary() { return summary_; }
  [[nodiscard]] const SolutionSummary<Scalar>& summary() const { return summary_; }

  // The arcs.

  [[nodiscard]] ArcList<Scalar>& arcs() { return arcs_; }
  [[nodiscard]] const ArcList<Scalar>& arcs() const { return arcs_; }

  [[nodiscard]] Dynamics<Scalar> dynamics(const Mode<Scalar>& mode) { return {model_, fixed_, mode, box_records_}; }
  [[nodiscard]] Dynamics<Scalar> dynamics(std::size_t arc) { return dynamics(arcs_.mode(arc)); }

  // In the mode that a point is in. They last until the next call.
  Dynamics<Scalar> dynamics_at(double t, const Scalar* x, const Scalar* rate) {
    const Mode<Scalar> mode = model_.dynamics().select(fixed_.at(t, x, rate));
    for (std::size_t k = 0; k < mode.path->switches().size(); ++k) {
      if (mode.path->switches()[k].depends_on(set_of(Slot::rate))) {
        misuse("implicit_dynamics switches on xdot in ", mode.path->describe_switch(k),
               "; compare states instead, by making that velocity a state, or use abs, min or max");
      }
    }
    return dynamics(mode);
  }

  // Whether stop_when has ended the run with this arc.
  [[nodiscard]] bool is_stop(std::size_t arc) const {
    return arcs_.begins_with_event(arc) && model_.event(arcs_[arc].firing.event).jump == nullptr;
  }

  // Whether an observation at t reads this arc or an earlier one.
  [[nodiscard]] bool is_seen_by(std::size_t arc, double t) const { return !span_.before(arcs_[arc].horizon, t); }

  void require_seen(double t) const {
    if (!is_seen_by(arcs_.size() - 1, t)) {
      misuse("the observation time ", t, " comes after stop_when ended the run at t = ", end_time(),
             "; observe earlier, or use an event that holds the state still");
    }
  }

  // The pieces of x(t).

  // Forgets all arcs and pieces.
  void clear() {
    // Only implicit steps give the rates at the ends of each arc.
    arcs_.clear(settings_.methods.implicit_method ? padded(model_.states()) : 0, model_.is_implicit());
    window_.start(span_, model_.states(), settings_.memory() / 2);
    first_piece_ = 0;
    recomputation_ = nullptr;
  }

  [[nodiscard]] DenseOutput<Scalar>& window() { return window_; }
  [[nodiscard]] const DenseOutput<Scalar>& window() const { return window_; }
  [[nodiscard]] bool is_stored_whole() const { return recomputation_ == nullptr; }
  void recompute_with(Recomputation& recomputation) { recomputation_ = &recomputation; }

  // See Recomputation.
  void rewind(bool backwards) {
    if (recomputation_ != nullptr) {
      recomputation_->rewind(backwards);
    }
  }

  void visit(std::size_t arc, double t) {
    if (recomputation_ != nullptr) {
      recomputation_->visit(arc, t);
    }
  }

  // Empties the window, whose next piece gets this number.
  void move_window(std::size_t first_piece) {
    window_.clear();
    first_piece_ = first_piece;
  }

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

  // At the beginning of a piece in the window.
  [[nodiscard]] double time(std::size_t piece) const { return window_.pieces()[piece - first_piece_].begin; }
  [[nodiscard]] const Scalar* state(std::size_t piece) const { return window_.start_of(piece - first_piece_); }

  [[nodiscard]] const Scalar* first_state(std::size_t arc) const { return state(arcs_[arc].first_piece); }
  [[nodiscard]] const Scalar* last_state(std::size_t arc) const { return state(arcs_[arc].last_piece); }

 private:
  CompiledModel<Scalar>& model_;
  const Settings<Scalar>& settings_;
  Buffer<Scalar> p_;
  Buffer<Scalar> x0_;
  Buffer<Scalar> given_;        // empty if that is x0_
  std::uint64_t revision_ = 0;  // of p and the constants
  Inputs<Scalar> fixed_;
  Span span_;
  ObservationCosts<Scalar> costs_;
  EventTimes<Scalar> event_times_;
  std::unique_ptr<InitialRoot<Scalar>> initial_root_;
  std::unique_ptr<AlgebraicPart<Scalar>> algebraic_part_;
  BoxRecords<Scalar> box_records_;
  ArcList<Scalar> arcs_;
  DenseOutput<Scalar> window_;
  std::size_t first_piece_ = 0;
  Recomputation* recomputation_ = nullptr;
  SolutionSummary<Scalar> summary_;
};

}  // namespace costate::detail
