// The continuous adjoint. With x(t) from the dense output, it integrates backwards
//
//   w' = -(rhs_x' w + f_x),    G' = -(rhs_p' w + f_p),
//
// where w is the costate and G the gradient so far, both under error control
// (Bradley, PDE-constrained optimization and the adjoint method, section 2).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>
#include "costate/sensitivity/gradient_integral.hpp"

#include "costate/sensitivity/parts.hpp"
#include "costate/sensitivity/sweep.hpp"

namespace costate::detail::inline COSTATE_ABI {

template <Precision Scalar>
class ContinuousAdjoint final : public Sweep<Scalar>, private System<Scalar> {
 public:
  explicit ContinuousAdjoint(Parts<Scalar>& parts)
      : parts_(parts), integrator_(parts.settings.tableau), x_(padded(parts.model.states())) {}

  // Where to keep w(t), and the time of each step; either may be null. Steps that are kept, like fixed ones, end at
  // every forward step.
  void keep(DenseOutput<Scalar>* costate, std::vector<double>* mesh) {
    costate_ = costate;
    mesh_ = mesh;
  }

  void start(Scalar weight) override {
    weight_ = weight;
    path_ = nullptr;

    free_steps_ = 0;
    piece_ = parts_.history.solution().pieces().size() - 1;
    integrator_.reset_work();
  }

  void run(std::size_t arc, double from, double to, Cotangents<Scalar>& bars) override {
    arc_ = parts_.history.arcs()[arc];
    piece_ = std::min(piece_, arc_.last_piece);
    load(from, bars);
    while (integrator_.time() != to) {
      step(to);
    }
    std::copy_n(integrator_.y(), x_.size(), bars.state.begin());
    integral_.scatter(integrator_.y(), bars.parameters.data());
  }

  [[nodiscard]] Work work() const override { return integrator_.work(); }

 private:
  // What the forward pass resolved must not be stepped over on the way back.
  static constexpr std::size_t most_forward_steps = 3;

  void load(double t, const Cotangents<Scalar>& bars) {
    const bool first = path_ == nullptr;
    const bool new_path = path_ != arc_.path;
    path_ = arc_.path;
    if (new_path) {
      of_state_ = &path_->pullback(Derivative::adjoint_state);
      of_both_ = &path_->pullback(Derivative::adjoint_state_parameters);
      integrator_.reshape({parts_.model.states(), of_both_->layout().size});
      integral_.reset(of_both_->layout(), path_->parameters(), x_.size());
    }
    std::ranges::copy(bars.state, integrator_.y());
    integral_.gather(bars.parameters.data(), integrator_.y());
    parts_.model.frame().bind(Slot::regions, parts_.flow.mode().regions);
    parts_.model.frame().bind(Slot::second_seed, &weight_);
    if (new_path) {
      const Settings<Scalar>& settings = parts_.settings;
      const double step = first ? forward_extent(t, 2) / 2 : integrator_.proposal();
      integrator_.start(*this, t, {settings.adaptive, settings.rtol, {}, parts_.span().length(), step});
    }
    integrator_.jump_to(t);
  }

  // The start of the forward step that lies `count` steps back from t.
  double forward_node(double t, std::size_t count) {
    piece_ = parts_.history.solution().walk(t, piece_, arc_.first_piece, arc_.last_piece);
    const std::size_t back = parts_.history.time(piece_) == t ? count : count - 1;
    return parts_.history.time(piece_ - std::min(back, piece_ - arc_.first_piece));
  }

  double forward_extent(double t, std::size_t count) { return std::abs(t - forward_node(t, count)); }

  void step(double to) {
    const double t = integrator_.time();
    const bool follow = mesh_ != nullptr || !parts_.settings.adaptive;
    const double stop = follow ? parts_.span().later(to, forward_node(t, 1)) : to;
    const double longest = std::min(forward_extent(t, most_forward_steps), parts_.max_step());
    if (const auto failure = integrator_.try_step(*this, stop, longest, costate_)) {
      report(*failure);
    }
    integral_.add_step(static_cast<Scalar>(integrator_.next_time() - t), integrator_.quadrature());
    integrator_.commit();
    if (mesh_ != nullptr && integrator_.time() != parts_.history.time(arc_.first_piece)) {
      mesh_->push_back(integrator_.time());
    }
    free_steps_ += integrator_.time() == stop ? 0U : 1U;
    parts_.limit_steps(free_steps_, integrator_.time(), "reverse");
  }

  [[gnu::always_inline]] void move_to(double t, const Scalar* w) {
    const DenseOutput<Scalar>& solution = parts_.history.solution();
    piece_ = solution.walk(t, piece_, arc_.first_piece, arc_.last_piece);
    solution.evaluate(piece_, t, x_.data());
    parts_.model.move_to(t, x_.data());
    parts_.model.frame().bind(Slot::seed, w);
  }

  void slope(double t, const Scalar* w, Scalar* dydt, bool with_integrals) override {
    move_to(t, w);
    parts_.model.run(with_integrals ? *of_both_ : *of_state_, dydt, dydt + x_.size());
  }

  void noise(double t, const Scalar* w, const Scalar* errors, Scalar* noise) override {
    move_to(t, w);
    // x(t) is also uncertain by as much as it moves between neighbouring floating-point times.
    const Scalar fraction = insignificant<Scalar>(parts_.settings.rtol);
    const auto tick = static_cast<Scalar>(epsilon<double> * std::abs(t));
    const Scalar* const dxdt = parts_.flow.slope(t, x_.data());
    x_errors_.resize(x_.size());
    for (std::size_t i = 0; i < x_.size(); ++i) {
      x_errors_[i] = std::max(fraction * std::abs(x_[i]), tick * std::abs(dxdt[i]));
    }
    parts_.model.frame().bind(Slot::state_error, x_errors_.data());
    parts_.model.frame().bind(Slot::seed_error, errors);
    parts_.model.run(of_both_->rounding(), noise, noise + x_.size());
  }

  [[noreturn]] void report(const StepFailure& failure) const {
    const double t = integrator_.time();
    if (failure.kind == ErrorKind::step_too_small) {
      fail(failure.kind, "no step of the adjoint meets the tolerance at t = ", t, "; the derivative of ",
           parts_.flow.name(), " may be singular there. Start away from the singularity, or loosen the tolerances");
    }
    const std::string input = failure.entry < x_.size() ? text("x[", failure.entry, "]")
                                                        : text("p[", integral_.parameter(failure.entry), "]");
    if (failure.kind == ErrorKind::blow_up) {
      fail(failure.kind, "the derivative of F with respect to ", input, " blows up at t = ", t,
           "; the model is singular there, or too sensitive for so long a span. Shorten the span");
    }
    fail(failure.kind, "the derivative of ", parts_.flow.name(), " with respect to ", input,
         " is NaN or infinite at t = ", t, "; ", domain_remedy);
  }

  Parts<Scalar>& parts_;
  Integrator<Scalar> integrator_;
  GradientIntegral<Scalar> integral_;
  DenseOutput<Scalar>* costate_ = nullptr;
  std::vector<double>* mesh_ = nullptr;
  typename History<Scalar>::Arc arc_{};
  Path<Scalar>* path_ = nullptr;
  Pullback<Scalar>* of_state_ = nullptr;
  Pullback<Scalar>* of_both_ = nullptr;
  std::size_t piece_ = 0;
  std::size_t free_steps_ = 0;
  Scalar weight_ = 1;

  Buffer<Scalar> x_;
  Buffer<Scalar> x_errors_;
};

}  // namespace costate::detail::inline COSTATE_ABI
