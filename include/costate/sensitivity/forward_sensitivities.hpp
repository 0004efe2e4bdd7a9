// Forward sensitivities S = dx/dp, integrated along the stored solution with their own error control:
//
//   S' = rhs_x S + rhs_p    or    h_xdot S' + h_x S + h_p = 0,    and    G' = f_x S + f_p.
//
// A cost at one time adds its derivative in x times S to the gradient G. A switch that moves by d(tau) changes S by
// (xdot_before - xdot_after) d(tau), and a start that moves by dt0 changes it by -xdot dt0.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>

#include "costate/core/compact_code.hpp"
#include "costate/sensitivity/linear_pass.hpp"
#include "costate/sensitivity/switch_jump.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail::inline COSTATE_ABI {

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
        unit_(m_) {
    if (m_ * shared.model.states() > max_entries) {
      fail(ErrorKind::limit, "dx/dp has ", m_ * shared.model.states(), " entries, and forward sensitivities allow ",
           max_entries, "; use an adjoint method for the gradient");
    }
  }

  [[nodiscard]] const Buffer<Scalar>& gradient() const { return bars_.parameters; }
  [[nodiscard]] const DenseOutput<Scalar>& columns() const { return columns_; }
  [[nodiscard]] Work work() const { return integrator().work(); }

  // With `keep`, stores S(t) with its columns padded.
  void run(bool keep) {
    const History<Scalar>& history = parts().history;
    const Span& span = parts().span();
    output_ = keep ? &columns_ : nullptr;
    columns_.start(span, m_ * width_);
    bars_.reset(width_, m_);
    this->begin_pass();
    integrator().reshape({m_ * width_, has_cost_ ? m_ : 0});
    pending_ = parts().costs.timetable().samples();
    for (std::size_t arc = 0; arc < history.arcs().size(); ++arc) {
      arc == 0 ? begin() : cross(arc);
      run_arc(arc);
    }
    if (keep) {
      columns_.append_point(span.end, integrator().y());
    }
    parts().pull_back_end(1, bars_);
    collect();
    add_scaled(bars_.parameters.data(), 1, column(m_), has_cost_ ? m_ : 0);
    parts().boundary.pull_back_span(bars_);
    parts().require_finite(bars_);
  }

 private:
  Scalar* column(std::size_t k) { return integrator().y() + k * width_; }

  // Adds c' S to the gradient, for the cotangent c of x in `bars_`.
  void collect() {
    for (std::size_t k = 0; k < m_; ++k) {
      bars_.parameters[k] += dot(bars_.state.data(), column(k), width_);
    }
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
    const History<Scalar>& history = parts().history;
    parts().boundary.push_forward_initial_state(column(0), width_);
    parts().flow.enter(history.mode(0));
    if (parts().boundary.start_moves()) {
      delay_.reset(0, m_);
      delay_.start = 1;
      parts().boundary.pull_back_span(delay_);
      move_time(parts().flow.slope_at(parts().span().start, history.first_state(0), history.first_rate(0)),
                delay_.parameters.data(), -1);
    }
  }

  void cross(std::size_t arc) {
    if (jump_.measure(arc)) {
      jump_.differentiate_time(arc);
      delay_.parameters = jump_.delay().parameters;
      for (std::size_t k = 0; k < m_; ++k) {
        delay_.parameters[k] += dot(jump_.delay().state.data(), column(k), width_);
      }
      move_time(jump_.change_of_slope(), delay_.parameters.data(), 1);
    }
  }

  void run_arc(std::size_t arc) {
    const History<Scalar>& history = parts().history;
    const Span extent = history.extent(arc);
    parts().enter(arc);
    cursor().enter(arc);
    if (Consistency<Scalar>* const algebra =
            parts().algebraic_part(extent.start, history.first_state(arc), history.first_rate(arc))) {
      algebra->push_forward(column(0), width_);
    }
    tangent_ = &history.mode(arc).path->tangent(Tangent::of_state_parameters);
    this->start_integrator(extent.start);
    const bool last = arc + 1 == history.arcs().size();
    for (; !pending_.empty() && (last || parts().span().before(pending_[0].time, history.extent(arc + 1).start));
         pending_ = pending_.subspan(1)) {
      go_to(parts().span().earlier(pending_[0].time, extent.end));
      cursor().enter(arc);
      cursor().move_to(integrator().time());
      parts().costs.pull_back(pending_[0], cursor().state(), bars_);
      collect();
    }
    go_to(extent.end);
  }

  void go_to(double t) {
    while (m_ > 0 && integrator().time() != t && this->try_step(t, false, output_)) {
      integrator().commit(*this);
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
      frame.bind(Slot::rate_seed, rate + k * width_);
      frame.bind(Slot::seed_error, errors + k * width_);
      parts().model.run(kernel, out + k * width_, has_cost_ ? out + m_ * width_ + k : &unused);
      unit_[k] = 0;
    }
  }

  void slope(double t, const Scalar* y, Scalar* dydt, bool /*with_integrals*/) override {
    cursor().move_to(t);
    evaluate(*tangent_, y, y, y, dydt);
  }

  void residual(std::size_t stage, double t, const Scalar* y, const Scalar* rate, Scalar* out,
                bool /*with_integrals*/) override {
    cursor().move_to(stage, t);
    evaluate(*tangent_, y, rate, y, out);
    subtract_from_rate(rate, out, this->is_implicit() ? 0 : m_ * width_);
  }

  void noise(double t, const Scalar* y, const Scalar* rate, const Scalar* errors, Scalar fraction,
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
  Buffer<Scalar> unit_;
  Kernel<Scalar>* tangent_ = nullptr;
  std::span<const Sample> pending_;
  Cotangents<Scalar> bars_;
  Cotangents<Scalar> delay_;
  DenseOutput<Scalar> columns_;
  DenseOutput<Scalar>* output_ = nullptr;
};

}  // namespace costate::detail::inline COSTATE_ABI
COSTATE_COMPACT_END
