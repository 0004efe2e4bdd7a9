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
// Scientific Computing 24, 2003). The right-hand sides are derived in ../adjoint_equation.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "costate/detail/forward/watches/edge_watch.hpp"
#include "costate/detail/sensitivity/methods/adjoint_method.hpp"
#include "costate/detail/sensitivity/methods/gradient_integral.hpp"
#include "costate/detail/sensitivity/methods/thrift.hpp"
#include "costate/detail/sensitivity/methods/variational_equation.hpp"
#include "costate/detail/sensitivity/trust/inspector.hpp"

namespace costate::detail {

template <Precision Scalar>
class ContinuousAdjoint final : public VariationalEquation<Scalar>, public AdjointMethod<Scalar> {
  using Base = VariationalEquation<Scalar>;
  using Base::dynamics;
  using Base::inputs_at;
  using Base::integrator;
  using Base::reader;
  using Base::solution;

 public:
  // `watch` is told of each step, unless it is null.
  ContinuousAdjoint(ForwardSolution<Scalar>& solution, const Methods& methods, bool adaptive,
                    CostateWatch<Scalar>* watch)
      : Base(solution, methods, adaptive, true),
        watch_(watch),
        thrift_(solution),
        width_(padded(solution.model().states())),
        seed_offset_(this->is_implicit() ? width_ : 0) {}

  // Where to record w(t), and the time of each step; either may be null. Steps whose times are recorded end at every
  // forward step.
  void record(DenseOutput<Scalar>* costate, Buffer<double>* mesh) {
    costate_ = costate;
    mesh_ = mesh;
  }

  // Sets whether later passes follow a costate that has decayed far below its peak.
  void treat_decay(Decay decay) { decay_ = decay; }

  // Whether an entry of the finished `gradient` owes more than the tolerance to a costate that had decayed.
  [[nodiscard]] bool owes_to_decayed_costate(const Buffer<Scalar>& gradient) const {
    for (std::size_t j = 0; j < gradient_before_decay_.size(); ++j) {
      if (std::abs(gradient[j] - gradient_before_decay_[j]) > this->rtol() * std::abs(gradient[j])) {
        return true;
      }
    }
    return false;
  }

  void start(Scalar weight) override {
    gradient_before_decay_.clear();
    weight_ = weight;
    opening_ = infinity;
    path_ = nullptr;
    thrift_.begin_pass();
    holds_gradient_ = false;
    this->begin_pass();
  }

  double run(std::size_t arc, double from, double to, Adjoint<Scalar>& adjoint) override {
    this->enter(arc, from);
    begin_stretch(from, adjoint);
    const double arc_start = solution().arcs()[arc].extent.start;
    const Work before = integrator().work();
    if (opening_ < integrator().proposal()) {
      integrator().propose(opening_);
    }
    // The arc may end at the edge of a root, where the error of a long step cannot be estimated.
    if (from == solution().arcs()[arc].extent.end && solution().model().dynamics().care().is_taken() &&
        has_rounded_roots(dynamics().path().graph())) {
      integrator().propose(instant_at(solution().span(), from));
    }
    while (integrator().time() != to) {
      if (!this->try_step(to, mesh_ != nullptr, costate_)) {
        break;
      }
      integral_.add_step(static_cast<Scalar>(integrator().step_length()), integrator().quadrature());
      if (integrator().work().steps == before.steps) {
        const bool was_hard = integrator().work().rejected_steps > before.rejected_steps + 1;
        opening_ = was_hard ? std::abs(integrator().step_length()) : opening_growth * opening_;
      }
      integrator().commit(*this);
      if (gradient_before_decay_.empty() && integrator().has_decayed()) {
        integral_.scatter(integrator().y(), adjoint.gradient.data());
        gradient_before_decay_ = adjoint.gradient;
      }
      if (watch_ != nullptr) {
        watch_->add_step(arc, integrator().time(), integrator().y());
        if (thrift_.count_step() && solution().model().shape().lanes == 1) {
          widen_tolerances();
        }
      }
      if (mesh_ != nullptr && (integrator().time() != arc_start || solution().arcs().begins_at_edge(arc))) {
        mesh_->push_back(integrator().time());
      }
    }
    end_stretch(to == arc_start, adjoint);
    return to;
  }

  // Returns x(t) if the last stage of the latest run() has read it, or else null.
  [[nodiscard]] const Scalar* state_at(double t) const { return t == last_read_.first ? last_read_.second : nullptr; }

  [[nodiscard]] Work work() const override { return integrator().work(); }

 private:
  // A first step that had no trouble lets the next stretch try one this many times as long.
  static constexpr double opening_growth = 4;

  [[nodiscard]] std::size_t integrals_offset() const { return width_ + seed_offset_; }

  void begin_stretch(double t, Adjoint<Scalar>& adjoint) {
    last_read_ = {};
    const bool new_path = path_ != &dynamics().path();
    path_ = &dynamics().path();
    if (new_path) {
      const std::size_t n = solution().model().states();
      of_state_ = &costate_equation(*path_);
      of_both_ = &costate_and_gradient_equation(*path_);
      fused_.enter(*path_);
      integrator().reshape({n, of_both_->layout().size, this->is_implicit() ? n : 0, solution().model().lanes().count});
      integral_.reset(of_both_->layout(), integrals_offset());
    }
    std::copy_n(adjoint.costate.begin(), width_, integrator().y());
    // The gradient of a group is long, so it stays in y from one observation of an arc to the next.
    if (!solution().model().lanes().is_group() || !of_both_->layout().products.empty()) {
      integral_.gather(adjoint.gradient.data(), integrator().y());
    } else if (!std::exchange(holds_gradient_, true)) {
      integral_.borrow(adjoint.gradient.data(), integrator().y());
    }
    if (new_path) {
      this->start_integrator(t, decay_);
    }
    integrator().jump_to(t);
  }

  void end_stretch(bool leaves_arc, Adjoint<Scalar>& adjoint) {
    std::copy_n(integrator().y(), width_, adjoint.costate.begin());
    if (!holds_gradient_) {
      integral_.scatter(integrator().y(), adjoint.gradient.data());
    } else if (leaves_arc) {
      integral_.give_back(integrator().y(), adjoint.gradient.data());
      holds_gradient_ = false;
    }
  }

  [[gnu::noinline]] void widen_tolerances() {
    ErrorNorm<Scalar>& norm = integrator().norm();
    // A costate that is kept must be accurate by itself.
    if (costate_ == nullptr && !this->is_implicit()) {
      thrift_.size_costate(integrator().y(), watch_->costs(),
                           [&](std::size_t i, double size) { norm.resolve_entry_down_to(i, size); });
    }
    thrift_.size_integrals(
        integrator().y() + integrals_offset(), of_both_->layout().plain,
        [&](std::size_t k, double size) { norm.resolve_entry_down_to(integrals_offset() + k, size); });
  }

  // Writes w', for implicit dynamics -h_xdot' lambda, and G'.
  [[gnu::always_inline]] void evaluate(const Inputs<Scalar>& inputs, const Scalar* y, Scalar* out, bool with_gradient) {
    (with_gradient ? *of_both_ : *of_state_)(inputs, {{Slot::seed, y + seed_offset_}, {Slot::second_seed, &weight_}},
                                             {out, out + width_, out + integrals_offset()});
  }

  void slope(Instant t, const Scalar* w, Scalar* dydt, bool with_integrals) override {
    evaluate(inputs_at(t), w, dydt, with_integrals);
  }

  bool slopes(const StageRun<Scalar>& stages) override {
    if (!fused_.applies(stages)) {
      return false;
    }
    stage_states_.resize(std::max(stage_states_.size(), stages.last * width_));
    reader().read_stages(stages, stage_states_.data());
    last_read_ = {stages.time(stages.last - 1).rounded, &stage_states_[(stages.last - 1) * width_]};
    fused_(*path_, stages, dynamics().at(stages.t, stage_states_.data()), {Slot::second_seed, &weight_},
           [&] { return of_both_->graph(); });
    // Stages that are not finite are taken again one by one, since only then can they fall back on masked products.
    const std::size_t width = stages.shape.width();
    if (of_both_->stays_plain()) {
      return true;
    }
    return stages.y_next != nullptr
               ? all_finite(stages.y_next, width) && all_finite(stages.errors, width)
               : all_finite(stages.slopes + stages.first * width, (stages.last - stages.first) * width);
  }

  void residual(std::size_t stage, Instant t, const Scalar* y, const Scalar* rate, Scalar* out,
                bool with_integrals) override {
    evaluate(inputs_at(stage, t), y, out, with_integrals);
    subtract_from_rate(rate, out, width_);
    subtract_from_rate(y, out + width_, seed_offset_);
  }

  void rounding_error(double t, const Scalar* y, const Scalar* /*rate*/, const Scalar* errors, Scalar fraction,
                      Scalar* out) override {
    const Inputs<Scalar> inputs = inputs_at(t);
    of_both_->rounding()(inputs,
                         {{Slot::seed, y + seed_offset_},
                          {Slot::second_seed, &weight_},
                          {Slot::seed_error, errors + seed_offset_},
                          {Slot::state_error, this->state_errors(inputs, fraction)}},
                         {out, out + width_, out + integrals_offset()});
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
  Thrift<Scalar> thrift_;
  std::size_t width_;
  std::size_t seed_offset_;  // of lambda in y, or of w for explicit dynamics
  GradientIntegral<Scalar> integral_;
  FusedStages<Scalar> fused_;
  Buffer<Scalar> stage_states_;
  std::pair<double, const Scalar*> last_read_;
  bool holds_gradient_ = false;
  DenseOutput<Scalar>* costate_ = nullptr;
  Buffer<double>* mesh_ = nullptr;
  Path<Scalar>* path_ = nullptr;
  Pullback<Scalar>* of_state_ = nullptr;
  Pullback<Scalar>* of_both_ = nullptr;
  Scalar weight_ = 1;
  Decay decay_ = Decay::followed;
  Buffer<Scalar> gradient_before_decay_;  // empty while the costate is resolved
  // Each jump of a stiff costate starts a transient. Starting with the step that the last one needed saves rejections.
  double opening_ = infinity;
};

}  // namespace costate::detail
