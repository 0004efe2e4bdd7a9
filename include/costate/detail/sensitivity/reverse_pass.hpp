// The reverse pass. The costate w(t) = d(cost to go)/dx(t) starts from the terminal cost, and goes back arc by arc.
// It jumps at observations, switches and events, and between them an AdjointMethod integrates the adjoint equation.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/forward/forward_pass.hpp"
#include "costate/detail/sensitivity/boundary_derivatives.hpp"
#include "costate/detail/sensitivity/jumps/event_derivatives.hpp"
#include "costate/detail/sensitivity/jumps/switch_jump.hpp"
#include "costate/detail/sensitivity/methods/collocation_adjoint.hpp"
#include "costate/detail/sensitivity/methods/continuous_adjoint.hpp"
#include "costate/detail/sensitivity/methods/discrete_adjoint.hpp"

namespace costate::detail {

template <Precision Scalar>
class ReversePass {
 public:
  // The discrete adjoint has `forward` solve again, on the mesh that it needs.
  ReversePass(ForwardSolution<Scalar>& solution, ForwardPass<Scalar>& forward)
      : solution_(solution),
        settings_(solution.settings()),
        arcs_(solution.arcs()),
        forward_(forward),
        functions_(solution),
        boundary_(solution, functions_),
        ends_(solution),
        switches_(solution),
        events_(make_event_derivatives(solution, functions_)),
        watch_(solution, functions_),
        observations_(solution, functions_, watch_),
        continuous_(solution, settings_.methods, settings_.adaptive, &watch_),
        reader_(solution) {}

  // At the start of the span.
  [[nodiscard]] const Adjoint<Scalar>& adjoint() const { return adjoint_; }

  // dF/dp, after add_initial_state().
  [[nodiscard]] const Buffer<Scalar>& gradient() const { return gradient_; }

  // w(t), with Options::keep_trajectory.
  [[nodiscard]] const DenseOutput<Scalar>& costate() const { return costate_; }

  [[nodiscard]] const CostSize<Scalar>& cost_size() const { return watch_.costs(); }
  [[nodiscard]] Work work() const { return work_; }
  [[nodiscard]] GradientMethod method() const {
    return forward_.solves_backwards() ? GradientMethod::backward_solve : method_;
  }
  [[nodiscard]] LinearSolver linear_solver() const { return continuous_.linear_solver(); }

  // Integrates the costate from the end to the start, for `loss`, or for the problem's own costs if that is null. Only
  // collocation serves a `costate_reader`.
  void integrate(const ExternalLoss* loss, Decay decay = Decay::neglected,
                 CostateReader<Scalar>* costate_reader = nullptr) {
    costate_reader_ = costate_reader;
    observations_.choose(loss);
    work_ = {};
    continuous_.treat_decay(decay);
    mesh_.clear();
    functions_.start();
    if (!observations_.samples().empty()) {
      solution_.require_seen(observations_.samples().back().time);
    }
    if (loss != nullptr && settings_.steps_to_observations()) {
      add_samples_to_mesh();
      forward_.solve_on_mesh(mesh_);
    }
    if (is_collocated()) {
      run_collocation();
    } else if (!settings_.discrete || (!settings_.adaptive && settings_.options.keep_trajectory)) {
      run_continuous(false);
    }
    if (settings_.discrete) {
      run_discrete(false);
    }
    add_times();
  }

  // Completes the gradient:  dF/dp = G + (dx(t0)/dp)' w(t0).
  void add_initial_state() {
    gradient_ = adjoint_.gradient;
    boundary_.add_initial_state(adjoint_.costate.data(), gradient_.data());
  }

  // What the pass has learnt about the trustworthiness of that gradient.
  [[nodiscard]] Conditioning conditioning() const {
    const double value = observations_.are_of_costs() ? solution_.summary().value : 0;
    const ResultSize size = size_of_result(solution_, value, gradient_.data(), by_end_);
    Conditioning found =
        watch_.conclude(size, is_collocated() ? collocation_->excused_error() : continuous_.excused_error());
    if (is_collocated()) {
      // Over a long stiff step the mean rate is far below the peak, which is what magnifies errors.
      constexpr double peak_to_mean = 16;
      found.amplification.timing *= is_stiff(forward_.work()) ? peak_to_mean : 1;
      const double terms = collocation_->budget().largest_size(solution_.parameters());
      const bool was_too_slack = found.tolerance > settings_.rtol && found.is_doubtful(settings_.rtol);
      found.is_resolved =
          !was_too_slack && collocation_->is_resolved() && collocation_->keeps_budget() &&
          !is_faint(std::max(size.derivatives, terms), watch_.costs().where_read()[0], watch_.widening());
    }
    return found;
  }

  // The same for the members of a group. Where they share p, the derivatives of one alone are not known and count as
  // zero, which can only raise the doubt.
  [[nodiscard]] List<bool> doubtful_lanes() const {
    const double excused = continuous_.excused_error();
    List<bool> doubtful(solution_.model().lanes().count);
    for (std::size_t lane = 0; lane < doubtful.size(); ++lane) {
      doubtful[lane] =
          watch_.conclude(size_of_lane(lane), excused, lane).is_doubtful(settings_.rtol) || functions_.is_suspect(lane);
    }
    return doubtful;
  }

  // For a group: whether all observations are of one cost, and each is of every member.
  void expect_like_observations(bool are_alike) { observations_.expect_alike(are_alike); }

  // Whether gradient() needs the part of the costate that Decay::neglected gives up.
  [[nodiscard]] bool needs_decay() const { return !is_collocated() && continuous_.owes_to_decayed_costate(gradient_); }

  // The continuous adjoint amplifies the error of the dense output by the factor `timing`. The discrete one does not
  // read that output, so it takes over for a stiff problem in which that factor is large.
  [[nodiscard]] bool needs_discrete(const Conditioning& conditioning) const {
    const bool free_choice = settings_.options.method == GradientMethod::automatic && settings_.adaptive;
    return free_choice && !is_collocated() && is_stiff(forward_.work()) &&
           conditioning.amplification.timing > ordinary_amplification;
  }

  // In place of the latest integrate().
  void integrate_discretely() {
    run_discrete(true);
    add_times();
  }

 private:
  [[nodiscard]] bool is_collocated() const { return solution_.summary().is_collocated; }
  static bool is_stiff(const Work& work) { return work.implicit_steps + work.stabilized_steps > 0; }

  [[nodiscard]] ResultSize size_of_lane(std::size_t lane) const {
    const std::size_t lanes = solution_.model().lanes().count_in(Slot::parameters);
    const bool is_known = lanes > 1 && !gradient_.empty();
    return {.value = std::abs(forward_.values_of_lanes()[lane]),
            .derivatives = is_known ? largest_response(&solution_.parameters()[lane], &gradient_[lane],
                                                       gradient_.size() / lanes, lanes)
                                    : 0,
            .moving_end = 0,
            .steps = solution_.summary().steps};
  }

  void add_samples_to_mesh() {
    for (const Sample& sample : observations_.samples()) {
      mesh_.push_back(sample.time);
    }
  }

  // Adds what comes through the times that depend on p: those of events, and the ends of the span.
  void add_times() {
    if (events_) {
      events_->pull_back_times(adjoint_.gradient.data());
    }
    boundary_.add_span(adjoint_);
    // The gradients of a group are checked at the end, member by member.
    if (!solution_.model().lanes().is_group()) {
      boundary_.require_finite(adjoint_.gradient);
    }
  }

  void run_collocation() {
    if (!collocation_) {
      collocation_ = std::make_unique<CollocationAdjoint<Scalar>>(solution_, functions_, observations_, watch_);
    }
    method_ = GradientMethod::discrete_adjoint;
    collocation_->show_to(costate_reader_);
    run(*collocation_);
    if (collocation_->begins_to_excuse_rounding()) {
      work_ = {};
      run(*collocation_);
    }
  }

  void run_continuous(bool with_mesh) {
    const bool keeps_costate = settings_.options.keep_trajectory;
    const double start = solution_.span().start;
    method_ = GradientMethod::continuous_adjoint;
    costate_.start({solution_.end_time(), start}, solution_.model().states(), settings_.memory() / 2);
    continuous_.record(keeps_costate ? &costate_ : nullptr, with_mesh ? &mesh_ : nullptr);
    try {
      run(continuous_);
    } catch (const Error& error) {
      // Along a state that was not recovered anything may fail, and then that is the cause to report.
      if (settings_.options.method == GradientMethod::backward_solve && error.kind() != ErrorKind::not_reproducible) {
        solution_.visit(0, start);
      }
      throw;
    }
    if (keeps_costate) {
      costate_.append_point(start, adjoint_.costate.data());
    }
  }

  // Steps chosen for x alone can be far too long for its derivative, as at an equilibrium. So adaptive steps are first
  // refined by the continuous adjoint, and then perhaps halved. If that adjoint was stiff, explicit steps on its mesh
  // would be unstable for the derivative, even where x rests and shows nothing of it.
  void run_discrete(bool halve) {
    if (settings_.adaptive) {
      mesh_.assign(1, solution_.end_time());
      run_continuous(true);
      if (halve) {
        for (std::size_t k = 1, count = mesh_.size(); k < count; ++k) {
          mesh_.push_back((mesh_[k - 1] + mesh_[k]) / 2);
        }
      }
      add_samples_to_mesh();
      forward_.solve_on_mesh(mesh_, is_stiff(continuous_.work()));
    }
    if (!discrete_) {
      discrete_ = std::make_unique<DiscreteAdjoint<Scalar>>(solution_, watch_);
    }
    method_ = GradientMethod::discrete_adjoint;
    run(*discrete_);
  }

  // From the end of the run to its start.
  void run(AdjointMethod<Scalar>& method) {
    const std::size_t last = arcs_.size() - 1;
    const Scalar weight = observations_.are_of_costs() ? 1 : 0;
    adjoint_.reset(padded(solution_.model().states()), solution_.model().parameters());
    solution_.rewind(true);
    boundary_.add_end(weight, adjoint_);
    by_end_ = adjoint_.by_end;
    watch_.start(weight);
    watch_.add_cost(last, solution_.end_time(), adjoint_.costate.data());
    method.start(weight);
    if (events_) {
      events_->start();
    }
    observations_.start();
    for (std::size_t arc = last; arc > 0; --arc) {
      run_arc(method, arc, weight);
      jump_back(arc, weight);
    }
    run_arc(method, 0, weight);
    boundary_.add_start(weight, adjoint_);
    watch_.add_rates(adjoint_.largest_terms);
    work_ += method.work();
  }

  void run_arc(AdjointMethod<Scalar>& method, std::size_t arc, Scalar weight) {
    const Span extent = arcs_[arc].extent;
    require_differentiable_arc(solution_, arc);
    adjoint_.carried = ends_.may_carry(arc, is_collocated() && !solution_.model().is_implicit())
                           ? ends_.hamiltonian(ends_.last_slope(arc), adjoint_.costate.data(), weight)
                           : HamiltonianSum();
    double t = extent.end;
    const bool is_group = solution_.model().lanes().is_group();
    for (const Sample* sample = observations_.next_in(arc); sample != nullptr || t != extent.start;
         sample = observations_.next_in(arc)) {
      if (const double stop = sample == nullptr ? extent.start : extent.clamp(sample->time); stop != t) {
        t = method.run(arc, t, stop, adjoint_);
      } else if (is_group) {
        observe_group(*sample, arc, t, t != extent.end && &method == &continuous_ ? continuous_.state_at(t) : nullptr);
      } else {
        observe(*sample, arc, t);
      }
    }
    solution_.visit(arc, extent.start);
    if (is_collocated()) {
      drop_algebraic_part(arc, t, solution_.first_state(arc), arcs_.first_rate(arc));
    }
  }

  // From the start of an arc to the end of the one before.
  void jump_back(std::size_t arc, Scalar weight) {
    solution_.visit(arc - 1, arcs_[arc - 1].extent.end);
    if (arcs_.begins_with_event(arc)) {
      if (costate_reader_ != nullptr) {
        costate_reader_->read_jump(arc, adjoint_.costate.data());
      }
      events_->pull_back(arc, weight, adjoint_);
    } else {
      switches_.pull_back(arc, weight, adjoint_);
    }
    if (events_) {
      events_->pull_back_guards(arc - 1, adjoint_);
    }
  }

  // `t` is the time of the sample, moved into its arc.
  void observe(const Sample& sample, std::size_t arc, double t) {
    reader_.enter(arc, t);
    const auto [x, rate] = reader_.read(t);
    const Scalar* const jump = observations_.differentiate(sample, arc, t, x, adjoint_);
    observations_.drop_next();
    add_scaled(adjoint_.costate.data(), 1, jump, adjoint_.costate.size());
    drop_algebraic_part(arc, t, x, rate);
    if (adjoint_.carried.is_known()) {
      adjoint_.carried.add(ends_.hamiltonian(reader_.rate_before(t), jump, 0));
    }
  }

  // A group has no algebraic part, and no time that moves. `x` is the state, or null if it has yet to be read.
  void observe_group(const Sample& sample, std::size_t arc, double t, const Scalar* x) {
    if (x == nullptr) {
      reader_.enter(arc, t);
      const auto [state, rate] = reader_.read(t);
      x = state;
    }
    observations_.add_next_of_group(sample, arc, t, x, adjoint_);
  }

  void drop_algebraic_part(std::size_t arc, double t, const Scalar* x, const Scalar* rate) {
    if (AlgebraicPart<Scalar>* const algebra = ends_.algebraic_part(arc, t, x, rate)) {
      algebra->pull_back(adjoint_.costate.data(), adjoint_.gradient.data(), false);
    }
  }

  ForwardSolution<Scalar>& solution_;
  const Settings<Scalar>& settings_;
  const ArcList<Scalar>& arcs_;
  ForwardPass<Scalar>& forward_;
  FunctionDerivatives<Scalar> functions_;
  BoundaryDerivatives<Scalar> boundary_;
  ArcEnds<Scalar> ends_;
  SwitchJump<Scalar> switches_;
  std::unique_ptr<EventDerivatives<Scalar>> events_;  // null if the problem has none
  CostateWatch<Scalar> watch_;
  ObservationJumps<Scalar> observations_;
  ContinuousAdjoint<Scalar> continuous_;
  std::unique_ptr<DiscreteAdjoint<Scalar>> discrete_;
  std::unique_ptr<CollocationAdjoint<Scalar>> collocation_;
  CostateReader<Scalar>* costate_reader_ = nullptr;
  SolutionReader<Scalar> reader_;
  Adjoint<Scalar> adjoint_;
  Buffer<Scalar> gradient_;
  double by_end_ = 0;  // dF/dT
  DenseOutput<Scalar> costate_;
  Buffer<double> mesh_;
  Work work_;
  GradientMethod method_ = GradientMethod::automatic;
};

}  // namespace costate::detail
