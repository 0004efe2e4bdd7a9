// Forward sensitivities S = dx/dp, integrated along the stored solution with their own error control:
//
//   S' = rhs_x S + rhs_p    or    h_xdot S' + h_x S + h_p = 0,    and    G' = f_x S + f_p.
//
// A cost at one time adds its derivative in x times S to the gradient G. A switch that moves by d(tau) changes S by
// (xdot_before - xdot_after) d(tau), and a start that moves by dt0 changes it by -xdot dt0. For events see
// ../jumps/event_jump.hpp.
//
// If a fast transient begins at such a time, S would be what remains of terms as large as its rate. Where the model
// does not read t, xdot solves the equation of S by itself. Its part is then left out, and is added wherever S is read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "costate/detail/sensitivity/boundary_derivatives.hpp"
#include "costate/detail/sensitivity/cost_derivatives.hpp"
#include "costate/detail/sensitivity/jumps/event_derivatives.hpp"
#include "costate/detail/sensitivity/jumps/switch_jump.hpp"
#include "costate/detail/sensitivity/methods/collocation_tangents.hpp"
#include "costate/detail/sensitivity/methods/variational_equation.hpp"
#include "costate/detail/sensitivity/trust/inspector.hpp"
#include "costate/detail/sensitivity/trust/tangent_growth.hpp"

namespace costate::detail {

template <Precision Scalar>
class ForwardSensitivities final : public VariationalEquation<Scalar> {
  using Base = VariationalEquation<Scalar>;
  using Base::dynamics;
  using Base::inputs_at;
  using Base::integrator;
  using Base::reader;
  using Base::solution;

 public:
  static constexpr std::size_t max_entries = 10'000'000;

  explicit ForwardSensitivities(ForwardSolution<Scalar>& solution)
      : Base(solution, solution.settings().methods, solution.settings().adaptive, false),
        arcs_(solution.arcs()),
        n_(solution.model().states()),
        m_(solution.model().parameters()),
        width_(padded(n_)),
        has_cost_(solution.model().shape().integrals > 0),
        functions_(solution),
        costs_(solution, functions_),
        boundary_(solution, functions_),
        ends_(solution),
        switches_(solution),
        events_(make_event_derivatives(solution, functions_)),
        inspector_(solution, functions_),
        unit_(m_) {
    if (m_ * n_ > max_entries) {
      fail(ErrorKind::limit, "dx/dp has ", m_ * n_, " entries, and forward sensitivities allow ", max_entries,
           "; use an adjoint method for the gradient");
    }
  }

  [[nodiscard]] const Buffer<Scalar>& gradient() const { return adjoint_.gradient; }
  [[nodiscard]] const DenseOutput<Scalar>& columns() const { return columns_; }
  [[nodiscard]] const CostSize<Scalar>& cost_size() const { return growth_.costs(); }
  [[nodiscard]] Buffer<Scalar> unreached_states() const { return growth_.unreached_states(); }
  [[nodiscard]] Work work() const { return is_collocated() ? on_nodes_->work() : integrator().work(); }

  // With `keep`, stores S(t) with its columns padded; under collocation it has the same pieces as x(t). With a
  // `jacobian`, writes there the derivatives of each residual, in the order of the predictions, and leaves the
  // observations out of the gradient.
  Conditioning run(bool keep, Scalar* jacobian = nullptr, double least_rtol = 0) {
    const Conditioning conditioning = run_once(keep, jacobian, least_rtol);
    const bool repeats = !conditioning.emphasis.empty() && on_nodes_->begins_to_excuse_rounding();
    return repeats ? run_once(keep, jacobian, least_rtol) : conditioning;
  }

 private:
  Conditioning run_once(bool keep, Scalar* jacobian, double least_rtol) {
    jacobian_ = jacobian;
    output_ = keep ? &columns_ : nullptr;
    columns_.start({solution().span().start, solution().end_time()}, m_ * width_, solution().settings().memory() / 2);
    solution().rewind(false);
    functions_.start();
    if (events_) {
      events_->start();
    }
    adjoint_.reset(width_, m_);
    this->begin_pass(least_rtol);
    if (is_collocated()) {
      on_nodes_ = on_nodes_ ? std::move(on_nodes_) : std::make_unique<CollocationTangents<Scalar>>(solution());
      on_nodes_->start(this->rtol());
    }
    response_ = 0;
    speed_ = 0;
    delay_.clear();
    integrator().reshape({m_ * width_, has_cost_ ? m_ : 0});
    pending_ = solution().costs().samples();
    bool is_affine = true;
    for (std::size_t arc = 0; arc < arcs_.size(); ++arc) {
      is_affine = is_affine && arcs_.mode(arc).path->is_affine();
      if (arc == 0) {
        begin();
      } else {
        cross(arc);
      }
      run_arc(arc);
      if (keep) {
        columns_.append_point(arcs_[arc].extent.end, integrator().y());
      }
    }
    boundary_.add_end(1, adjoint_);
    const double end_slope = adjoint_.by_end;
    add_cost(arcs_.size() - 1, solution().end_time(), adjoint_);
    if (solution().is_stop(arcs_.size() - 1)) {
      add_scaled(adjoint_.gradient.data(), static_cast<Scalar>(std::exchange(adjoint_.by_end, 0)),
                 time_.gradient.data(), m_);
    }
    collect(column(0));
    if (has_cost_) {
      add_scaled(adjoint_.gradient.data(), 1, column(m_), m_);
    }
    boundary_.add_span(adjoint_);
    boundary_.require_finite(adjoint_.gradient);
    const ResultSize size = size_of_result(solution(), solution().summary().value, adjoint_.gradient.data(), end_slope);
    Amplification found = growth_.amplification(solution().parameters().data(), column(0), size, is_affine);
    found.timing = std::max(found.timing, speed_);
    const double excused = is_collocated() ? on_nodes_->excused_error() : this->excused_error();
    Conditioning conditioning = inspector_.conclude(found, this->rtol(), excused);
    if (is_collocated() && !on_nodes_->keeps_budget()) {
      conditioning.emphasis = on_nodes_->shortfalls();
    }
    conditioning.is_resolved =
        !is_collocated() || (conditioning.emphasis.empty() && !has_faint_result(size.derivatives));
    return conditioning;
  }

  Scalar* column(std::size_t k) { return integrator().y() + k * width_; }
  [[nodiscard]] bool is_collocated() const { return solution().summary().is_collocated; }

  // `response` is that of F. Columns that are kept are a result too.
  bool has_faint_result(double response) {
    const Scalar* const p = solution().parameters().data();
    double of_state = 0;
    for (std::size_t k = 0; k < m_; ++k) {
      of_state = std::max(of_state, parameter_size(p[k]) * largest_magnitude(column(k), n_));
    }
    return is_faint(std::max(response, response_), growth_.costs().where_read()[0]) ||
           (output_ != nullptr && is_faint(of_state, largest_magnitude(solution().summary().final_state.data(), n_)));
  }

  void add_cost(std::size_t arc, double t, const Adjoint<Scalar>& slopes) {
    growth_.costs().add(slopes.costate.data(), inspector_.step_at(arc, t), t - solution().span().start);
  }

  // Adds c' S to the gradient, for the cotangent c of x in `adjoint_`.
  void collect(const Scalar* columns) {
    chain(adjoint_, columns, adjoint_.gradient.data());
    std::fill(adjoint_.costate.begin(), adjoint_.costate.end(), 0);
  }

  // A time that has these derivatives with respect to p takes this slope with it.
  void move_time(const Scalar* slope, const Scalar* time_derivative, Scalar sign) {
    for (std::size_t k = 0; k < m_; ++k) {
      // The slope may be infinite where the time does not move.
      if (time_derivative[k] != 0) {
        add_scaled(column(k), sign * time_derivative[k], slope, width_);
        adjoint_.gradient[k] += has_cost_ ? sign * time_derivative[k] * slope[width_] : 0;
      }
    }
  }

  // Whether the start of this arc, which has these derivatives and this `speed`, is to be moved only where S is read.
  bool delays(std::size_t arc, double speed, const Scalar* time_derivative) {
    if (speed > most_cancellation && output_ == nullptr && ends_.may_carry(arc, false)) {
      delay_.assign(time_derivative, time_derivative + m_);
    } else if (largest_magnitude(time_derivative, m_) > 0) {
      speed_ = std::max(speed_, speed);
    }
    return !delay_.empty();
  }

  void move_start(std::size_t arc, const Scalar* time_derivative) {
    if (const Scalar* const slope = ends_.first_slope(arc); !delays(arc, ends_.speed(slope), time_derivative)) {
      move_time(slope, time_derivative, -1);
    }
  }

  void begin() {
    boundary_.differentiate_initial_state(column(0), width_);
    const bool moves = solution().model().start() != nullptr;
    time_.reset(0, m_);
    if (moves) {
      time_.by_start = 1;
      boundary_.add_span(time_);
    }
    boundary_.project_columns(column(0), width_, time_.gradient.data());
    if (moves) {
      move_start(0, time_.gradient.data());
    }
    growth_.start({n_, m_, width_}, {solution().first_state(0), width_}, {column(0), m_ * width_});
    inspector_.start(solution().span().start, jacobian_ == nullptr ? 1 : 0, growth_.costs());
  }

  // Writes the total derivatives of a number, given its partial ones.
  void chain(const Adjoint<Scalar>& partials, const Scalar* columns, Scalar* totals) {
    for (std::size_t k = 0; k < m_; ++k) {
      totals[k] = partials.gradient[k] + dot(partials.costate.data(), columns + k * width_, width_);
    }
  }

  void cross(std::size_t arc) {
    solution().visit(arc - 1, arcs_[arc - 1].extent.end);
    for (std::size_t later = arc; later <= arcs_[arc - 1].triggered; ++later) {
      trigger_ = arc - 1;
      guard_times_.resize((later - trigger_) * m_);
      if (events_->has_moving_guard(later)) {
        chain(events_->differentiate_guard(trigger_, later), column(0), guard_times_.data() + (later - arc) * m_);
      }
    }
    time_.reset(0, m_);
    if (arcs_.begins_with_event(arc)) {
      cross_event(arc);
    } else if (switches_.measure(arc)) {
      switches_.differentiate_time(arc);
      chain(switches_.time_derivative(), column(0), time_.gradient.data());
      const bool is_delayed = delays(arc, ends_.speed(switches_.change_of_slope()), time_.gradient.data());
      move_time(is_delayed ? ends_.last_slope(arc - 1) : switches_.change_of_slope(), time_.gradient.data(), 1);
    }
  }

  void cross_event(std::size_t arc) {
    Scalar* const time_derivative = arcs_[arc].firing.moves ? time_.gradient.data() : nullptr;
    if (time_derivative != nullptr) {
      if (const std::size_t origin = arcs_.timed_by(arc); events_->has_moving_guard(origin)) {
        std::copy_n(guard_times_.data() + (origin - trigger_ - 1) * m_, m_, time_derivative);
      } else {
        events_->differentiate_time(origin, time_derivative);
      }
      move_time(ends_.last_slope(arc - 1), time_derivative, 1);
      if (AlgebraicPart<Scalar>* const algebra = ends_.algebraic_part_at_end(arc - 1)) {
        algebra->push_forward(column(0), width_, time_derivative);
      }
    }
    if (!solution().is_stop(arc)) {
      events_->push_forward(arc, column(0), width_, time_derivative);
    }
    if (time_derivative != nullptr) {
      move_start(arc, time_derivative);
    }
  }

  void run_arc(std::size_t arc) {
    const Span extent = arcs_[arc].extent;
    require_differentiable_arc(solution(), arc);
    this->enter(arc, extent.start);
    if (AlgebraicPart<Scalar>* const algebra =
            ends_.algebraic_part(arc, extent.start, solution().first_state(arc), arcs_.first_rate(arc))) {
      algebra->push_forward(column(0), width_, nullptr);
    }
    if (is_collocated()) {
      on_nodes_->enter(arc);
      piece_ = arcs_[arc].first_piece;
      reached_ = extent.start;
    } else {
      tangent_ = &dynamics().path().kernel(Derived::tangent_of_state_parameters);
      if (this->is_implicit() && solution().model().dynamics().care().is_taken()) {
        // The tangent of a state that has run out is zero, which an iteration from its old rate would never meet.
        integrator().set_rate(Buffer<Scalar>(integrator().shape().width()).data());
      }
      this->start_integrator(extent.start);
    }
    for (; !pending_.empty() && solution().is_seen_by(arc, pending_[0].time); pending_ = pending_.subspan(1)) {
      const double t = extent.clamp(pending_[0].time);
      go_to(arc, t);
      observe(pending_[0], arc, t);
    }
    go_to(arc, extent.end);
    solution().visit(arc, extent.end);
    if (!delay_.empty()) {
      move_time(ends_.last_slope(arc), delay_.data(), -1);
      delay_.clear();
    }
  }

  // `t` is the time of the sample, moved into its arc.
  void observe(const Sample& sample, std::size_t arc, double t) {
    reader().enter(arc, t);
    const Scalar* const x = reader().read(t).state;
    const Scalar* const columns = columns_at(t);
    const ObservationCost& cost = solution().costs().cost_of(sample);
    if (jacobian_ == nullptr) {
      costs_.add_observation(sample, x, adjoint_);
      add_cost(arc, t, adjoint_);
      collect(columns);
    } else if (cost.least_squares) {
      for (Eigen::Index j = 0; j < cost.data.cols(); ++j) {
        if (cost.counts(sample.row, j)) {
          of_residual_.reset(width_, m_);
          costs_.add_residual(sample, j, x, of_residual_);
          add_cost(arc, t, of_residual_);
          Scalar* const row = jacobian_ + solution().costs().place(sample, j) * m_;
          chain(of_residual_, columns, row);
          response_ += is_collocated() ? largest_response(solution().parameters().data(), row, m_) : 0;
        }
      }
    }
  }

  void go_to(std::size_t arc, double t) {
    const Span run{solution().span().start, solution().end_time()};
    while (m_ > 0 && (is_collocated() ? step_on_nodes(arc, t) : step_freely(arc, t))) {
      inspector_.follow(arc, reached_);
      growth_.add_step(inspector_.step_at(arc, reached_), column(0), std::abs(reached_ - run.start) / run.length());
    }
  }

  // These two take a step towards the time t, or return false. A step of collocation may pass that time.
  bool step_freely(std::size_t arc, double t) {
    if (integrator().time() == t || !this->try_step(t, false, output_)) {
      return false;
    }
    integrator().commit(*this);
    follow_jump_of_rate(arc);
    reached_ = integrator().time();
    return true;
  }

  bool step_on_nodes(std::size_t arc, double t) {
    if (!solution().span().before(reached_, t)) {
      return false;
    }
    if (piece_ == arcs_[arc].last_piece) {
      reached_ = t;  // An arc that a guard ends lasts a rounding error longer than its steps.
      return false;
    }
    solution().visit(arc, reached_);
    const std::size_t place = solution().place(piece_++);
    const double begin = std::exchange(reached_, solution().window().pieces()[place].end);
    const bool is_read = output_ != nullptr || solution().span().before(t, reached_);
    if (output_ == nullptr) {
      columns_.clear();
    }
    on_nodes_->step(place, column(0), is_read ? columns_.append(begin, reached_, node_count, false) : nullptr);
    this->limit_memory(output_, begin);
    return true;
  }

  // S at a time that go_to() has reached or passed, and that the reader has just read.
  const Scalar* columns_at(double t) {
    if (!is_collocated() || m_ == 0 || t == reached_) {
      inside_.assign(column(0), column(m_));
    } else {
      inside_.resize(m_ * width_);
      columns_.evaluate(columns_.pieces().size() - 1, t, inside_.data());
    }
    const Scalar* const rate = delay_.empty() ? nullptr : reader().rate_before(t);
    for (std::size_t k = 0; k < delay_.size(); ++k) {
      add_scaled(&inside_[k * width_], -delay_[k], rate, width_);
    }
    return inside_.data();
  }

  // The stored rate jumps a little at each node. If the derivatives of h depend on it, so does the algebraic part of S.
  void follow_jump_of_rate(std::size_t arc) {
    if (this->is_implicit() && solution().algebraic_part()->rate_part_varies()) {
      const double t = integrator().time();
      reader().follow(t);
      reader().restrict_to_step(t);
      const auto [x, rate] = reader().read(t);
      if (AlgebraicPart<Scalar>* const algebra = ends_.algebraic_part(arc, t, x, rate)) {
        algebra->push_forward(column(0), width_, nullptr);
      }
    }
  }

  // Runs a kernel of tangents for each column. Only an estimate of rounding reads the last two.
  void evaluate(Kernel<Scalar>& kernel, const Inputs<Scalar>& inputs, const Scalar* y, const Scalar* rate, Scalar* out,
                const Scalar* errors = nullptr, const Scalar* state_errors = nullptr) {
    Scalar no_cost = 0;
    std::fill(unit_.begin(), unit_.end(), 0);
    for (std::size_t k = 0; k < m_; ++k) {
      unit_[k] = 1;
      kernel(inputs,
             {{Slot::state_tangent, y + k * width_},
              {Slot::rate_tangent, rate + k * width_},
              {Slot::parameter_tangent, unit_.data()},
              {Slot::seed_error, errors == nullptr ? nullptr : errors + k * width_},
              {Slot::state_error, state_errors}},
             {out + k * width_, has_cost_ ? out + m_ * width_ + k : &no_cost});
      unit_[k] = 0;
    }
  }

  void slope(Instant t, const Scalar* y, Scalar* dydt, bool /*with_integrals*/) override {
    evaluate(*tangent_, inputs_at(t), y, y, dydt);
  }

  void residual(std::size_t stage, Instant t, const Scalar* y, const Scalar* rate, Scalar* out,
                bool /*with_integrals*/) override {
    evaluate(*tangent_, inputs_at(stage, t), y, rate, out);
    if (!this->is_implicit()) {
      subtract_from_rate(rate, out, m_ * width_);
    }
  }

  void rounding_error(double t, const Scalar* y, const Scalar* rate, const Scalar* errors, Scalar fraction,
                      Scalar* out) override {
    const Inputs<Scalar> inputs = inputs_at(t);
    evaluate(dynamics().path().kernel(Derived::tangent_rounding), inputs, y, rate, out, errors,
             this->state_errors(inputs, fraction));
  }

  bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) override {
    bool solved = true;
    for (std::size_t k = 0; solved && k < m_; ++k) {
      solved = this->matrix().solve(b + k * width_, count, stride, weights + k * width_);
    }
    return solved;
  }

  // One factorisation serves all columns.
  [[nodiscard]] double factor_cost() const override { return Base::factor_cost() / static_cast<double>(m_); }

  [[nodiscard]] std::string input_of(std::size_t entry) const override {
    return text("p[", entry < m_ * width_ ? entry / width_ : entry - m_ * width_, "]");
  }

  const ArcList<Scalar>& arcs_;
  std::size_t n_;
  std::size_t m_;
  std::size_t width_;
  bool has_cost_;
  FunctionDerivatives<Scalar> functions_;
  CostDerivatives<Scalar> costs_;
  BoundaryDerivatives<Scalar> boundary_;
  ArcEnds<Scalar> ends_;
  SwitchJump<Scalar> switches_;
  std::unique_ptr<EventDerivatives<Scalar>> events_;  // null if the problem has none
  Inspector<Scalar> inspector_;
  TangentGrowth<Scalar> growth_;
  std::size_t trigger_ = 0;     // the latest arc at whose end guards crossed
  Buffer<Scalar> guard_times_;  // d(tau)/dp for each arc after it
  Buffer<Scalar> unit_;
  Kernel<Scalar>* tangent_ = nullptr;
  std::span<const Sample> pending_;
  Adjoint<Scalar> adjoint_;
  Adjoint<Scalar> time_;  // the derivatives of the time at which the latest arc began
  DenseOutput<Scalar> columns_;
  DenseOutput<Scalar>* output_ = nullptr;
  Scalar* jacobian_ = nullptr;
  Adjoint<Scalar> of_residual_;
  double response_ = 0;   // the sum over the residuals of their largest change with a parameter
  Buffer<Scalar> delay_;  // the derivatives of the time at which this arc began, if S still lacks their part
  double speed_ = 0;      // the largest at a start that was moved at once; see ArcEnds::speed
  double reached_ = 0;    // the time of the latest step's end

  std::unique_ptr<CollocationTangents<Scalar>> on_nodes_;
  std::size_t piece_ = 0;  // the next one
  Buffer<Scalar> inside_;
};

}  // namespace costate::detail
