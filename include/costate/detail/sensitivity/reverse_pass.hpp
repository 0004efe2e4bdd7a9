// The reverse pass. The costate w(t) = d(cost to go)/dx(t) starts from the terminal cost, jumps at observations,
// switches and events, and is carried between them by a gradient method. Moving the ends of the span adds
//
//   dF/dT = H(T) + Phi_t,    dF/dt0 = -H(t0),    with H = w' rhs + f.
#pragma once

#include <cmath>
#include <cstddef>
#include <memory>
#include <span>

#include "costate/detail/forward/forward_pass.hpp"
#include "costate/detail/sensitivity/continuous_adjoint.hpp"
#include "costate/detail/sensitivity/discrete_adjoint.hpp"
#include "costate/detail/sensitivity/event_jump.hpp"
#include "costate/detail/sensitivity/switch_jump.hpp"

namespace costate::detail {

// A loss computed elsewhere, as its derivative with respect to the state at some times.
struct ExternalLoss {
  Timetable timetable;
  DataTable cotangents;
};

template <Precision Scalar>
class ReversePass {
 public:
  explicit ReversePass(Parts<Scalar>& parts)
      : parts_(parts),
        watch_(parts),
        continuous_(parts, parts.settings.methods, parts.settings.adaptive, &watch_),
        jump_(parts),
        event_(parts),
        cursor_(parts) {}

  [[nodiscard]] const Cotangents<Scalar>& cotangents() const { return bars_; }
  // With what comes through the initial state.
  [[nodiscard]] const Buffer<Scalar>& gradient() const { return gradient_; }
  [[nodiscard]] const DenseOutput<Scalar>& costate() const { return costate_; }
  [[nodiscard]] const CostSize<Scalar>& cost_size() const { return watch_.costs(); }
  [[nodiscard]] Work work() const { return work_; }

  [[nodiscard]] GradientMethod method() const { return method_; }
  [[nodiscard]] LinearSolver linear_solver() const { return continuous_.linear_solver(); }

  // Differentiates `loss`, or the problem's own costs if it is null.
  Conditioning run(ForwardPass<Scalar>& forward, const ExternalLoss* loss) {
    const Settings<Scalar>& settings = parts_.settings;
    loss_ = loss;
    work_ = {};
    mesh_.clear();
    if (!samples().empty()) {
      parts_.history.require_seen(samples().back().time);
    }
    if (loss != nullptr && settings.steps_to_observations()) {
      add_samples_to_mesh();
      forward.run(mesh_);
    }
    if (!settings.discrete || (!settings.adaptive && settings.options.keep_trajectory)) {
      run_continuous(false);
    }
    if (settings.discrete) {
      run_discrete(forward, false);
    }
    Conditioning conditioning = finish(forward);
    // The continuous adjoint amplifies the error of the dense output by the factor `timing`, and the discrete one does
    // not read that output.
    const bool free_choice = settings.options.method == GradientMethod::automatic && settings.adaptive;
    if (free_choice && is_stiff(forward.work()) && conditioning.amplification.timing > ordinary_amplification) {
      run_discrete(forward, true);
      conditioning = finish(forward);
    }
    method_ = forward.solves_backwards() ? GradientMethod::backward_solve : method_;
    return conditioning;
  }

 private:
  static bool is_stiff(const Work& work) { return work.implicit_steps + work.stabilized_steps > 0; }

  // Adds what is left after a sweep has reached the start.
  Conditioning finish(const ForwardPass<Scalar>& forward) {
    event_.pull_back_times(bars_.parameters.data());
    parts_.boundary.pull_back_span(bars_);
    parts_.require_finite(bars_);
    gradient_ = bars_.parameters;
    parts_.boundary.pull_back_initial_state(bars_.state.data(), gradient_.data());
    const double value = loss_ == nullptr ? forward.value() : 0;
    return watch_.conclude(parts_.size_of(value, gradient_.data(), end_slope_), continuous_.excused_error());
  }

  std::span<const Sample> samples() {
    return (loss_ != nullptr ? loss_->timetable : parts_.costs.timetable()).samples();
  }

  void add_samples_to_mesh() {
    for (const Sample& sample : samples()) {
      mesh_.push_back(sample.time);
    }
  }

  void run_continuous(bool with_mesh) {
    const bool keep = parts_.settings.options.keep_trajectory;
    method_ = GradientMethod::continuous_adjoint;
    costate_.start({parts_.history.end_time(), parts_.span().start}, parts_.model.states(),
                   parts_.settings.memory() / 2);
    continuous_.keep(keep ? &costate_ : nullptr, with_mesh ? &mesh_ : nullptr);
    try {
      sweep_back(continuous_);
    } catch (const Error& error) {
      // Along a state that was not recovered anything may fail, and then that is the cause to report.
      if (parts_.settings.options.method == GradientMethod::backward_solve &&
          error.kind() != ErrorKind::not_reproducible) {
        parts_.visit(0, parts_.span().start);
      }
      throw;
    }
    if (keep) {
      costate_.append_point(parts_.span().start, bars_.state.data());
    }
  }

  // Steps chosen for x alone can be far too long for its derivative, as at an equilibrium. So adaptive steps are first
  // refined by the continuous adjoint, and then perhaps halved. If that adjoint was stiff, explicit steps on its mesh
  // would be unstable for the derivative, even where x rests and shows nothing of it.
  void run_discrete(ForwardPass<Scalar>& forward, bool halve) {
    if (parts_.settings.adaptive) {
      mesh_.assign(1, parts_.history.end_time());
      run_continuous(true);
      for (std::size_t k = 1, count = mesh_.size(); halve && k < count; ++k) {
        mesh_.push_back((mesh_[k - 1] + mesh_[k]) / 2);
      }
      add_samples_to_mesh();
      forward.run(mesh_, is_stiff(continuous_.work()));
    }
    if (!discrete_) {
      discrete_ = std::make_unique<DiscreteAdjoint<Scalar>>(parts_, watch_);
    }
    method_ = GradientMethod::discrete_adjoint;
    sweep_back(*discrete_);
  }

  void sweep_back(Sweep<Scalar>& sweep) {
    const History<Scalar>& history = parts_.history;
    const std::size_t last = history.arcs().size() - 1;
    const Scalar weight = loss_ == nullptr ? 1 : 0;
    bars_.reset(padded(parts_.model.states()), parts_.model.definition().parameters);
    parts_.rewind(true);
    parts_.pull_back_end(weight, bars_);
    end_slope_ = bars_.end;
    watch_.start(weight);
    watch_.add_cost(last, history.end_time(), bars_.state.data());
    sweep.start(weight);
    event_.start();
    pending_ = samples();

    for (std::size_t arc = last + 1; arc-- > 0;) {
      sweep_arc(sweep, arc);
      if (arc > 0) {
        parts_.visit(arc - 1, history.extent(arc - 1).end);
        history.begins_with_event(arc) ? event_.pull_back(arc, weight, bars_) : jump_.pull_back(arc, weight, bars_);
        event_.pull_back_guards(arc - 1, bars_);
      }
    }
    if (parts_.boundary.start_moves()) {
      bars_.start -= parts_.flow.hamiltonian(parts_.first_slope(0), bars_.state.data(), weight);
    }
    work_ += sweep.work();
  }

  void sweep_arc(Sweep<Scalar>& sweep, std::size_t arc) {
    const History<Scalar>& history = parts_.history;
    const Span extent = history.extent(arc);
    parts_.enter(arc);
    double t = extent.end;
    const auto go_back_to = [&](double stop) {
      if (stop != t) {
        sweep.run(arc, t, stop, bars_);
        t = stop;
      }
    };
    for (; !pending_.empty() && (arc == 0 || !history.is_seen_by(arc - 1, pending_.back().time));
         pending_ = pending_.first(pending_.size() - 1)) {
      go_back_to(extent.clamp(pending_.back().time));
      cursor_.enter(arc, t);
      observe(pending_.back(), arc, t);
    }
    go_back_to(extent.start);
    parts_.visit(arc, extent.start);
  }

  // `t` is the time of the sample, moved into its arc.
  void observe(const Sample& sample, std::size_t arc, double t) {
    slopes_.assign(bars_.state.size(), 0);
    slopes_.swap(bars_.state);
    cursor_.move_to(t);
    const Scalar* const x = cursor_.state();
    if (loss_ == nullptr) {
      parts_.costs.pull_back(sample, x, bars_);
    }
    for (std::size_t i = 0; loss_ != nullptr && i < parts_.model.states(); ++i) {
      bars_.state[i] += static_cast<Scalar>(loss_->cotangents(sample.row, static_cast<Eigen::Index>(i)));
    }
    slopes_.swap(bars_.state);
    watch_.add_cost(arc, t, slopes_.data());
    add_scaled(bars_.state.data(), 1, slopes_.data(), slopes_.size());
    if (Consistency<Scalar>* const algebra = parts_.algebraic_part(t, x, cursor_.rate())) {
      algebra->pull_back(bars_.state.data(), bars_.parameters.data(), false);
    }
  }

  Parts<Scalar>& parts_;
  CostateWatch<Scalar> watch_;
  ContinuousAdjoint<Scalar> continuous_;
  std::unique_ptr<DiscreteAdjoint<Scalar>> discrete_;
  SwitchJump<Scalar> jump_;
  EventJump<Scalar> event_;
  Cursor<Scalar> cursor_;
  const ExternalLoss* loss_ = nullptr;
  std::span<const Sample> pending_;

  Cotangents<Scalar> bars_;
  Buffer<Scalar> slopes_;  // of one observation
  Buffer<Scalar> gradient_;
  double end_slope_ = 0;  // dF/dT
  DenseOutput<Scalar> costate_;
  Buffer<double> mesh_;
  Work work_;
  GradientMethod method_ = GradientMethod::automatic;
};

}  // namespace costate::detail
