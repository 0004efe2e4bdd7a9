// Forward sensitivities S = dx/dp, integrated along the stored solution with their own error control:
//
//   S' = rhs_x S + rhs_p    or    h_xdot S' + h_x S + h_p = 0,    and    G' = f_x S + f_p.
//
// A cost at one time adds its derivative in x times S to the gradient G. A switch that moves by d(tau) changes S by
// (xdot_before - xdot_after) d(tau), and a start that moves by dt0 changes it by -xdot dt0. For events see
// event_jump.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "costate/detail/sensitivity/event_jump.hpp"
#include "costate/detail/sensitivity/switch_jump.hpp"
#include "costate/detail/sensitivity/trust/inspector.hpp"
#include "costate/detail/sensitivity/trust/tangent_growth.hpp"
#include "costate/detail/sensitivity/variational_equation.hpp"

namespace costate::detail {

template <Precision Scalar>
class ForwardSensitivities final : public LinearPass<Scalar> {
  using Pass = LinearPass<Scalar>;
  using Pass::cursor;
  using Pass::integrator;
  using Pass::parts;

 public:
  static constexpr std::size_t max_entries = 10'000'000;

  explicit ForwardSensitivities(Parts<Scalar>& shared)
      : Pass(shared, shared.settings.methods, shared.settings.adaptive, false),
        m_(shared.model.definition().parameters),
        width_(padded(shared.model.states())),
        has_cost_(shared.flow.shape().integrals > 0),
        jump_(shared),
        event_(shared),
        inspector_(shared),
        unit_(m_) {
    if (m_ * shared.model.states() > max_entries) {
      fail(ErrorKind::limit, "dx/dp has ", m_ * shared.model.states(), " entries, and forward sensitivities allow ",
           max_entries, "; use an adjoint method for the gradient");
    }
  }

  [[nodiscard]] const Buffer<Scalar>& gradient() const { return bars_.parameters; }
  [[nodiscard]] const DenseOutput<Scalar>& columns() const { return columns_; }
  [[nodiscard]] const CostSize<Scalar>& cost_size() const { return growth_.costs(); }
  [[nodiscard]] Buffer<Scalar> unreached_states() const { return growth_.unreached_states(); }
  [[nodiscard]] Work work() const { return integrator().work(); }

  // `value` is F. With `keep`, stores S(t) with its columns padded. With a `jacobian`, writes there the derivatives of
  // each residual, in the order of the predictions, and leaves the observations out of the gradient.
  Conditioning run(double value, bool keep, Scalar* jacobian = nullptr, double least_rtol = 0) {
    jacobian_ = jacobian;
    const History<Scalar>& history = parts().history;
    output_ = keep ? &columns_ : nullptr;
    columns_.start({parts().span().start, history.end_time()}, m_ * width_, parts().settings.memory() / 2);
    parts().rewind(false);
    event_.start();
    bars_.reset(width_, m_);
    this->begin_pass(least_rtol);
    integrator().reshape({m_ * width_, has_cost_ ? m_ : 0});
    pending_ = parts().costs.timetable().samples();
    bool is_affine = true;
    for (std::size_t arc = 0; arc < history.arcs().size(); ++arc) {
      is_affine = is_affine && history.mode(arc).path->is_affine();
      arc == 0 ? begin() : cross(arc);
      run_arc(arc);
    }
    if (keep) {
      columns_.append_point(history.end_time(), integrator().y());
    }
    parts().pull_back_end(1, bars_);
    const double end_slope = bars_.end;
    add_cost(history.arcs().size() - 1, history.end_time(), bars_);
    if (parts().is_stop(history.arcs().size() - 1)) {
      add_scaled(bars_.parameters.data(), static_cast<Scalar>(std::exchange(bars_.end, 0)), delay_.parameters.data(),
                 m_);
    }
    collect();
    add_scaled(bars_.parameters.data(), 1, column(m_), has_cost_ ? m_ : 0);
    parts().boundary.pull_back_span(bars_);
    parts().require_finite(bars_);
    const ResultSize size = parts().size_of(value, bars_.parameters.data(), end_slope);
    const Amplification found =
        growth_.amplification(parts().model.frame().input(Slot::parameters), column(0), size, is_affine);
    return inspector_.conclude(found, this->rtol(), this->excused_error());
  }

 private:
  Scalar* column(std::size_t k) { return integrator().y() + k * width_; }

  void add_cost(std::size_t arc, double t, const Cotangents<Scalar>& slopes) {
    growth_.costs().add(slopes.state.data(), inspector_.step_at(arc, t), t - parts().span().start);
  }

  // Adds c' S to the gradient, for the cotangent c of x in `bars_`.
  void collect() {
    chain(bars_, bars_.parameters.data());
    std::fill(bars_.state.begin(), bars_.state.end(), 0);
  }

  // A time that moves by `delay` for each parameter takes this slope with it.
  void move_time(const Scalar* slope, const Scalar* delay, Scalar sign) {
    for (std::size_t k = 0; k < m_; ++k) {
      add_scaled(column(k), sign * delay[k], slope, delay[k] == 0 ? 0 : width_);
      bars_.parameters[k] += has_cost_ && delay[k] != 0 ? sign * delay[k] * slope[width_] : 0;
    }
  }

  void begin() {
    parts().boundary.push_forward_initial_state(column(0), width_);
    if (parts().boundary.start_moves()) {
      delay_.reset(0, m_);
      delay_.start = 1;
      parts().boundary.pull_back_span(delay_);
      move_time(parts().first_slope(0), delay_.parameters.data(), -1);
    }
    growth_.start({parts().model.states(), m_, 1, width_}, {parts().history.first_state(0), width_},
                  {column(0), m_ * width_});
    inspector_.start(parts().span().start, jacobian_ == nullptr ? 1 : 0, growth_.costs());
  }

  // Writes the total derivatives of a number, given its partial ones.
  void chain(const Cotangents<Scalar>& partials, Scalar* totals) {
    for (std::size_t k = 0; k < m_; ++k) {
      totals[k] = partials.parameters[k] + dot(partials.state.data(), column(k), width_);
    }
  }

  void cross(std::size_t arc) {
    const History<Scalar>& history = parts().history;
    parts().visit(arc - 1, history.extent(arc - 1).end);
    for (std::size_t later = arc; later <= history.arcs()[arc - 1].triggered; ++later) {
      trigger_ = arc - 1;
      guard_delays_.resize((later - trigger_) * m_);
      if (event_.has_moving_guard(later)) {
        chain(event_.differentiate_guard(trigger_, later), guard_delays_.data() + (later - arc) * m_);
      }
    }
    delay_.reset(0, m_);
    if (history.begins_with_event(arc)) {
      cross_event(arc);
    } else if (jump_.measure(arc)) {
      jump_.differentiate_time(arc);
      chain(jump_.delay(), delay_.parameters.data());
      move_time(jump_.change_of_slope(), delay_.parameters.data(), 1);
    }
  }

  void cross_event(std::size_t arc) {
    Scalar* const delay = parts().history.firing(arc).moves ? delay_.parameters.data() : nullptr;
    if (delay != nullptr) {
      if (const std::size_t origin = parts().history.timed_by(arc); event_.has_moving_guard(origin)) {
        std::copy_n(guard_delays_.data() + (origin - trigger_ - 1) * m_, m_, delay);
      } else {
        event_.differentiate_time(origin, delay);
      }
      move_time(parts().last_slope(arc - 1), delay, 1);
      if (Consistency<Scalar>* const algebra = parts().algebraic_part_at_end(arc - 1)) {
        algebra->push_forward(column(0), width_, delay);
      }
    }
    if (!parts().is_stop(arc)) {
      event_.push_forward(arc, column(0), width_, delay);
    }
    if (delay != nullptr) {
      move_time(parts().first_slope(arc), delay, -1);
    }
  }

  void run_arc(std::size_t arc) {
    const History<Scalar>& history = parts().history;
    const Span extent = history.extent(arc);
    parts().enter(arc);
    cursor().enter(arc, extent.start);
    if (Consistency<Scalar>* const algebra =
            parts().algebraic_part(extent.start, history.first_state(arc), history.first_rate(arc))) {
      algebra->push_forward(column(0), width_);
    }
    tangent_ = &history.mode(arc).path->tangent(Tangent::of_state_parameters);
    this->start_integrator(extent.start);
    for (; !pending_.empty() && history.is_seen_by(arc, pending_[0].time); pending_ = pending_.subspan(1)) {
      const double t = extent.clamp(pending_[0].time);
      go_to(arc, t);
      cursor().enter(arc, t);
      cursor().move_to(t);
      observe(pending_[0], arc, t);
    }
    go_to(arc, extent.end);
    parts().visit(arc, extent.end);
  }

  // `t` is the time of the sample, moved into its arc.
  void observe(const Sample& sample, std::size_t arc, double t) {
    const Scalar* const x = cursor().state();
    PointCosts<Scalar>& costs = parts().costs;
    const ObservationCost& cost = costs.cost(sample.source);
    if (jacobian_ == nullptr) {
      costs.pull_back(sample, x, bars_);
      add_cost(arc, t, bars_);
      collect();
    }
    for (Eigen::Index j = 0; jacobian_ != nullptr && cost.least_squares && j < cost.data.cols(); ++j) {
      if (cost.counts(sample.row, j)) {
        residual_bars_.reset(width_, m_);
        costs.pull_back_residual(sample, j, x, residual_bars_);
        add_cost(arc, t, residual_bars_);
        chain(residual_bars_, jacobian_ + costs.place(sample, j) * m_);
      }
    }
  }

  void go_to(std::size_t arc, double t) {
    const Span run{parts().span().start, parts().history.end_time()};
    while (m_ > 0 && integrator().time() != t && this->try_step(t, false, output_)) {
      integrator().commit(*this);
      follow_jump_of_rate();
      const double now = integrator().time();
      growth_.add_step(inspector_.follow(arc, now), column(0), std::abs(now - run.start) / run.length());
    }
  }

  // The stored rate jumps a little at each node. If the derivatives of h depend on it, so does the algebraic part of S.
  void follow_jump_of_rate() {
    if (parts().consistency && parts().consistency->rate_part_varies()) {
      const double t = integrator().time();
      cursor().follow(t);
      cursor().keep_to_step(t);
      cursor().move_to(t);
      if (Consistency<Scalar>* const algebra = parts().algebraic_part(t, cursor().state(), cursor().rate())) {
        algebra->push_forward(column(0), width_);
      }
    }
  }

  // Runs a kernel of tangents for each column, at the point that the model is at.
  void evaluate(Kernel<Scalar>& kernel, const Scalar* y, const Scalar* rate, const Scalar* errors, Scalar* out) {
    Frame<Scalar>& frame = parts().model.frame();
    Scalar unused = 0;
    frame.bind(Slot::second_seed, unit_.data());
    std::fill(unit_.begin(), unit_.end(), 0);
    for (std::size_t k = 0; k < m_; ++k) {
      unit_[k] = 1;
      frame.bind(Slot::seed, y + k * width_);
      frame.bind(Slot::rate_tangent, rate + k * width_);
      frame.bind(Slot::seed_error, errors + k * width_);
      parts().model.run(kernel, out + k * width_, has_cost_ ? out + m_ * width_ + k : &unused);
      unit_[k] = 0;
    }
  }

  void slope(Instant t, const Scalar* y, Scalar* dydt, bool /*with_integrals*/) override {
    cursor().move_to(t);
    evaluate(*tangent_, y, y, y, dydt);
  }

  void residual(std::size_t stage, Instant t, const Scalar* y, const Scalar* rate, Scalar* out,
                bool /*with_integrals*/) override {
    cursor().move_to(stage, t);
    evaluate(*tangent_, y, rate, y, out);
    subtract_from_rate(rate, out, this->is_implicit() ? 0 : m_ * width_);
  }

  void rounding_error(double t, const Scalar* y, const Scalar* rate, const Scalar* errors, Scalar fraction,
                      Scalar* noise) override {
    this->move_with_errors(t, fraction);
    evaluate(parts().flow.mode().path->tangent(Tangent::rounding), y, rate, errors, noise);
  }

  bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) override {
    bool solved = true;
    for (std::size_t k = 0; solved && k < m_; ++k) {
      solved = this->matrix().solve(b + k * width_, count, stride, weights + k * width_);
    }
    return solved;
  }

  // One factorisation serves all columns.
  [[nodiscard]] double factor_cost() const override { return Pass::factor_cost() / static_cast<double>(m_); }

  [[nodiscard]] std::string input_of(std::size_t entry) const override {
    return text("p[", entry < m_ * width_ ? entry / width_ : entry - m_ * width_, "]");
  }

  std::size_t m_;
  std::size_t width_;
  bool has_cost_;
  SwitchJump<Scalar> jump_;
  EventJump<Scalar> event_;
  Inspector<Scalar> inspector_;
  TangentGrowth<Scalar> growth_;
  std::size_t trigger_ = 0;      // the latest arc at whose end guards crossed
  Buffer<Scalar> guard_delays_;  // d(tau)/dp for each arc after it
  Buffer<Scalar> unit_;
  Kernel<Scalar>* tangent_ = nullptr;
  std::span<const Sample> pending_;
  Cotangents<Scalar> bars_;
  Cotangents<Scalar> delay_;
  DenseOutput<Scalar> columns_;
  DenseOutput<Scalar>* output_ = nullptr;
  Scalar* jacobian_ = nullptr;
  Cotangents<Scalar> residual_bars_;
};

}  // namespace costate::detail
