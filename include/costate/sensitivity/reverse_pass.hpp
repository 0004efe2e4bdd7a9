// The reverse pass. The costate w(t) = d(cost to go)/dx(t) starts from the terminal cost, jumps at observations and
// switches, and is carried between them by a gradient method. Moving the ends of the span adds
//
//   dF/dT = H(T) + Phi_t,    dF/dt0 = -H(t0),    with H = w' rhs + f.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <span>
#include <vector>

#include "costate/sensitivity/continuous_adjoint.hpp"
#include "costate/sensitivity/discrete_adjoint.hpp"
#include "costate/sensitivity/forward_pass.hpp"
#include "costate/sensitivity/switch_jump.hpp"

namespace costate::detail::inline COSTATE_ABI {

// A loss computed elsewhere, as its derivative with respect to the state at some times.
struct ExternalLoss {
  Timetable timetable;
  DataTable cotangents;
};

template <Precision Scalar>
class ReversePass {
 public:
  explicit ReversePass(Parts<Scalar>& parts)
      : parts_(parts), continuous_(parts), discrete_(parts), jump_(parts), x_(padded(parts.model.states())) {}

  [[nodiscard]] const Cotangents<Scalar>& cotangents() const { return bars_; }
  [[nodiscard]] const DenseOutput<Scalar>& costate() const { return costate_; }
  [[nodiscard]] Work work() const { return work_; }

  // Differentiates `loss`, or the problem's own costs if it is null.
  void run(ForwardPass<Scalar>& forward, const ExternalLoss* loss) {
    const Settings<Scalar>& settings = parts_.settings;
    loss_ = loss;
    work_ = {};
    // Steps chosen for x alone can be far too long for its derivative, as at an equilibrium. So the discrete adjoint
    // runs on a mesh that the continuous one has refined.
    const bool refine = settings.discrete && settings.adaptive;
    const bool keep = settings.options.keep_trajectory;
    mesh_.clear();
    if (loss != nullptr && (settings.steps_to_observations())) {
      std::ranges::transform(samples(), std::back_inserter(mesh_), &Sample::time);
      forward.run(mesh_);
    }
    if (!settings.discrete || refine || keep) {
      costate_.start({parts_.span().end, parts_.span().start}, parts_.model.states());
      continuous_.keep(keep ? &costate_ : nullptr, refine ? &mesh_ : nullptr);
      sweep_back(continuous_);
      if (keep) {
        costate_.append_point(parts_.span().start, bars_.state.data());
      }
    }
    if (settings.discrete) {
      if (refine) {
        forward.run(mesh_);
      }
      sweep_back(discrete_);
    }
    parts_.boundary.pull_back_span(bars_);
    if (const std::size_t i = first_not_finite(bars_.parameters.data(), bars_.parameters.size());
        i < bars_.parameters.size()) {
      fail(ErrorKind::not_finite, "the derivative of ", parts_.flow.name(), " with respect to p[", i,
           "] is NaN or infinite between t = ", parts_.span().start, " and ", parts_.span().end, "; ", domain_remedy);
    }
  }

 private:
  std::span<const Sample> samples() {
    return (loss_ != nullptr ? loss_->timetable : parts_.costs.timetable()).samples();
  }

  void sweep_back(Sweep<Scalar>& sweep) {
    const History<Scalar>& history = parts_.history;
    const std::size_t last = history.arcs().size() - 1;
    const Scalar weight = loss_ == nullptr ? 1 : 0;
    bars_.state.assign(x_.size(), 0);
    bars_.parameters.assign(parts_.model.definition().parameters, 0);
    bars_.start = 0;
    bars_.end = 0;
    if (loss_ == nullptr) {
      parts_.costs.pull_back_terminal(parts_.span().end, history.last_state(last), parts_.boundary.end_moves(), bars_);
    }
    if (parts_.boundary.end_moves()) {
      bars_.end += hamiltonian(last, parts_.span().end, history.last_state(last), weight);
    }
    sweep.start(weight);
    pending_ = samples();
    piece_ = history.arcs()[last].last_piece;
    for (std::size_t arc = last + 1; arc-- > 0;) {
      sweep_arc(sweep, arc);
      if (arc > 0) {
        jump_.apply(arc, weight, bars_);
      }
    }
    if (parts_.boundary.start_moves()) {
      bars_.start -= hamiltonian(0, parts_.span().start, history.first_state(0), weight);
    }
    work_ += sweep.work();
  }

  void sweep_arc(Sweep<Scalar>& sweep, std::size_t arc) {
    const History<Scalar>& history = parts_.history;
    const Span& span = parts_.span();
    const Span extent = history.extent(arc);
    parts_.flow.enter(history.mode(arc));
    refuse_held_equality(history.mode(arc), extent.length() > std::cbrt(epsilon<Scalar>) * span.length(),
                         parts_.flow.name(), extent.start);
    double t = extent.end;
    const auto go_back_to = [&](double stop) {
      if (stop != t) {
        sweep.run(arc, t, stop, bars_);
        t = stop;
      }
    };
    for (; !pending_.empty() && !span.before(pending_.back().time, extent.start);
         pending_ = pending_.first(pending_.size() - 1)) {
      go_back_to(span.earlier(pending_.back().time, extent.end));
      observe(pending_.back());
    }
    go_back_to(extent.start);
  }

  void observe(const Sample& sample) {
    if (loss_ != nullptr) {
      for (std::size_t i = 0; i < parts_.model.states(); ++i) {
        bars_.state[i] += static_cast<Scalar>(loss_->cotangents(sample.row, static_cast<Eigen::Index>(i)));
      }
      return;
    }
    const DenseOutput<Scalar>& solution = parts_.history.solution();
    piece_ = solution.walk(sample.time, piece_, 0, solution.pieces().size() - 1);
    solution.evaluate(piece_, sample.time, x_.data());
    parts_.costs.pull_back(sample, x_.data(), bars_);
  }

  double hamiltonian(std::size_t arc, double t, const Scalar* x, Scalar weight) {
    parts_.flow.enter(parts_.history.mode(arc));
    return parts_.flow.hamiltonian(parts_.flow.slope(t, x), bars_.state.data(), weight);
  }

  Parts<Scalar>& parts_;
  ContinuousAdjoint<Scalar> continuous_;
  DiscreteAdjoint<Scalar> discrete_;
  SwitchJump<Scalar> jump_;
  const ExternalLoss* loss_ = nullptr;
  std::span<const Sample> pending_;
  std::size_t piece_ = 0;
  Cotangents<Scalar> bars_;
  DenseOutput<Scalar> costate_;
  std::vector<double> mesh_;
  Work work_;
  Buffer<Scalar> x_;
};

}  // namespace costate::detail::inline COSTATE_ABI
