// The continuous adjoint. With x(t) from the dense output, it integrates the costate w and the gradient so far, G,
// backwards, both under error control:
//
//   w' = -(rhs_x' w + f_x),    G' = -(rhs_p' w + f_p).
//
// For implicit dynamics the multiplier lambda is a further unknown, so that h_xdot is never differentiated in time:
//
//   w' = -(h_x' lambda + f_x),    w = -h_xdot' lambda,    G' = -(h_p' lambda + f_p)
//
// (Bradley, PDE-constrained optimization and the adjoint method; Cao, Li, Petzold and Serban, SIAM Journal on
// Scientific Computing 24, 2003).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>

#include "costate/detail/sensitivity/adjoint_method.hpp"
#include "costate/detail/sensitivity/gradient_integral.hpp"
#include "costate/detail/sensitivity/trust/inspector.hpp"
#include "costate/detail/sensitivity/variational_equation.hpp"

namespace costate::detail {

template <Precision Scalar>
class ContinuousAdjoint final : public LinearPass<Scalar>, public Sweep<Scalar> {
  using Pass = LinearPass<Scalar>;
  using Pass::cursor;
  using Pass::integrator;
  using Pass::parts;

 public:
  // `watch` is told of each step, unless it is null.
  ContinuousAdjoint(Parts<Scalar>& shared, const Methods& methods, bool adaptive, CostateWatch<Scalar>* watch)
      : Pass(shared, methods, adaptive, true),
        watch_(watch),
        width_(padded(shared.model.states())),
        seed_offset_(this->is_implicit() ? width_ : 0) {}

  // Where to keep w(t), and the time of each step; either may be null. Steps whose times are kept end at every forward
  // step.
  void keep(DenseOutput<Scalar>* costate, Buffer<double>* mesh) {
    costate_ = costate;
    mesh_ = mesh;
  }

  void start(Scalar weight) override {
    weight_ = weight;
    opening_ = infinity;
    path_ = nullptr;
    this->begin_pass();
  }

  void run(std::size_t arc, double from, double to, Cotangents<Scalar>& bars) override {
    cursor().enter(arc, from);
    begin_stretch(from, bars);
    const double arc_start = parts().history.extent(arc).start;
    const Work before = integrator().work();
    if (opening_ < integrator().proposal()) {
      integrator().propose(opening_);
    }
    while (integrator().time() != to) {
      if (!this->try_step(to, mesh_ != nullptr, costate_)) {
        break;
      }
      integral_.add_step(static_cast<Scalar>(integrator().step_length()), integrator().quadrature());
      if (integrator().work().steps == before.steps) {
        const bool was_hard = integrator().work().rejected_steps > before.rejected_steps + 1;
        opening_ = was_hard ? std::abs(integrator().step_length()) : 4 * opening_;
      }
      integrator().commit(*this);
      if (watch_ != nullptr) {
        watch_->add_step(arc, integrator().time(), integrator().y());
      }
      if (mesh_ != nullptr && (integrator().time() != arc_start || parts().history.begins_at_edge(arc))) {
        mesh_->push_back(integrator().time());
      }
    }
    std::copy_n(integrator().y(), width_, bars.state.begin());
    integral_.scatter(integrator().y(), bars.parameters.data());
  }

  [[nodiscard]] Work work() const override { return integrator().work(); }

 private:
  [[nodiscard]] std::size_t integrals_offset() const { return width_ + seed_offset_; }

  void begin_stretch(double t, const Cotangents<Scalar>& bars) {
    const bool new_path = path_ != parts().flow.mode().path;
    path_ = parts().flow.mode().path;
    if (new_path) {
      const std::size_t n = parts().model.states();
      of_state_ = &path_->pullback(Derivative::adjoint_state);
      of_both_ = &path_->pullback(Derivative::adjoint_state_parameters);
      fused_.enter(n, path_->size(), path_->is_native());
      integrator().reshape({n, of_both_->layout().size, this->is_implicit() ? n : 0});
      integral_.reset(of_both_->layout(), path_->parameters(), integrals_offset());
    }
    std::copy_n(bars.state.begin(), width_, integrator().y());
    integral_.gather(bars.parameters.data(), integrator().y());
    if (new_path) {
      this->start_integrator(t);
    }
    integrator().jump_to(t);
  }

  // Writes w', for implicit dynamics -h_xdot' lambda, and G'.
  template <std::invocable<Frame<Scalar>&> Code>
  [[gnu::always_inline]] void evaluate(Code& code, const Scalar* y, Scalar* out) {
    parts().model.frame().bind(Slot::seed, y + seed_offset_);
    parts().model.frame().bind(Slot::second_seed, &weight_);
    parts().model.run(code, out, out + width_, out + integrals_offset());
  }

  void slope(Instant t, const Scalar* w, Scalar* dydt, bool with_integrals) override {
    cursor().move_to(t);
    evaluate(with_integrals ? *of_both_ : *of_state_, w, dydt);
  }

  bool slopes(const StageRun<Scalar>& stages) override {
    if (!fused_.applies(stages)) {
      return false;
    }
    stage_states_.resize(std::max(stage_states_.size(), stages.last * width_));
    cursor().read_stages(stages, stage_states_.data());
    parts().flow.move_to(stages.t, stage_states_.data(), nullptr);
    parts().model.frame().bind(Slot::second_seed, &weight_);
    fused_(*path_, stages, parts().model.frame(), Slot::seed, [&] { return of_both_->graph(); });
    // One by one, a stage can fall back on masked products.
    const std::size_t width = stages.shape.width();
    return of_both_->is_polynomial() ||
           all_finite(stages.slopes + stages.first * width, (stages.last - stages.first) * width);
  }

  void residual(std::size_t stage, Instant t, const Scalar* y, const Scalar* rate, Scalar* out,
                bool with_integrals) override {
    cursor().move_to(stage, t);
    evaluate(with_integrals ? *of_both_ : *of_state_, y, out);
    subtract_from_rate(rate, out, width_);
    subtract_from_rate(y, out + width_, seed_offset_);
  }

  void rounding_error(double t, const Scalar* y, const Scalar* /*rate*/, const Scalar* errors, Scalar fraction,
                      Scalar* noise) override {
    this->move_with_errors(t, fraction);
    parts().model.frame().bind(Slot::seed_error, errors + seed_offset_);
    evaluate(of_both_->rounding(), y, noise);
  }

  // For implicit dynamics,  shift dw + B' dl = r  and  dw + A' dl = q  give  (shift A' - B') dl = shift q - r.
  bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) override {
    if (!this->is_implicit()) {
      return this->matrix().solve(b, count, stride, weights);
    }
    const Shifts<Scalar>& shifts = this->matrix().shifts();
    for (std::size_t k = 0; k < count; ++k) {
      std::swap_ranges(b + k * stride, b + k * stride + width_, b + k * stride + width_);
    }
    for (std::size_t k = 0; k < count; ++k) {
      Scalar* const r = b + k * stride + width_;
      std::transform(r, r + width_, r, std::negate<>());
      add_scaled(r, shifts.real[(k + 1) / 2], b + k * stride, width_);
      if (k > 0) {
        const Scalar imaginary = shifts.imaginary[(k + 1) / 2];
        add_scaled(r, k % 2 == 1 ? -imaginary : imaginary, b + (k % 2 == 1 ? k + 1 : k - 1) * stride, width_);
      }
    }
    const bool solved = this->matrix().solve(b + width_, count, stride, weights + width_);
    for (std::size_t k = 0; k < count; ++k) {
      this->matrix().subtract_transposed_mass(b + k * stride + width_, b + k * stride);
    }
    return solved;
  }

  [[nodiscard]] std::string input_of(std::size_t entry) const override {
    return entry < integrals_offset() ? text("x[", entry % width_, "]") : text("p[", integral_.parameter(entry), "]");
  }

  CostateWatch<Scalar>* watch_;
  std::size_t width_;
  std::size_t seed_offset_;  // of lambda in y, or of w for explicit dynamics
  GradientIntegral<Scalar> integral_;
  FusedStages<Scalar> fused_;
  Buffer<Scalar> stage_states_;
  DenseOutput<Scalar>* costate_ = nullptr;
  Buffer<double>* mesh_ = nullptr;
  Path<Scalar>* path_ = nullptr;
  Pullback<Scalar>* of_state_ = nullptr;
  Pullback<Scalar>* of_both_ = nullptr;
  Scalar weight_ = 1;
  // Each jump of a stiff costate starts a transient, and the step that the last one needed spares the rejections.
  double opening_ = infinity;
};

}  // namespace costate::detail
