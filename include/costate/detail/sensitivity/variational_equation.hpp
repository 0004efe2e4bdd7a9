// What the adjoint and the forward sensitivities share: linear equations integrated along the stored solution.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

#include "costate/detail/forward/solution_reader.hpp"
#include "costate/detail/integrate/integrator.hpp"

namespace costate::detail {

template <Precision Scalar>
class LinearPass : public ModelSystem<Scalar> {
 public:
  LinearPass(Parts<Scalar>& parts, const Methods& methods, bool adaptive, bool backwards)
      : ModelSystem<Scalar>(parts.model, backwards ? Unknown::cotangent : Unknown::tangent),
        parts_(parts),
        cursor_(parts),
        integrator_(methods, adaptive),
        adaptive_(adaptive),
        backwards_(backwards) {}

  void linearize(double t, const Scalar* /*y*/, const Scalar* /*rate*/) final {
    cursor_.move_to(t);
    this->matrix().linearize(parts_.flow.mode());
  }

  [[nodiscard]] double excused_error() const { return integrator_.excused_error(); }

 protected:
  [[nodiscard]] double rtol() const { return rtol_; }
  [[nodiscard]] Parts<Scalar>& parts() const { return parts_; }
  Cursor<Scalar>& cursor() { return cursor_; }
  Integrator<Scalar>& integrator() { return integrator_; }
  [[nodiscard]] const Integrator<Scalar>& integrator() const { return integrator_; }

  void begin_pass(double least_rtol = 0) {
    rtol_ = std::max(parts_.settings.rtol, least_rtol);
    free_steps_ = 0;
    integrator_.reset();
  }

  // After y has been set.
  void start_integrator(double t) {
    const Span& span = parts_.span();
    const double step = integrator_.work().steps == 0 ? extent(t, 2) / 2 : integrator_.proposal();
    integrator_.start(*this, t,
                      {rtol_,
                       {},
                       backwards_ ? Span{span.end, span.start} : span,
                       step > 0 ? step : span.length(),
                       true,
                       0,
                       true,
                       integrator_.shape().states > 64 * integrator_.shape().lanes});
  }

  // A step towards `to`. With `follow` it stays within one step of the solution. Returns whether there is one to
  // commit.
  bool try_step(double to, bool follow, DenseOutput<Scalar>* output) {
    const double t = integrator_.time();
    cursor_.follow(t);
    double stop = to;
    // The forward steps close in on pulses and on the narrow features of black boxes, which longer ones could miss.
    const bool at_feature = !parts_.flow.mode().path->timed_boxes().empty() || cursor_.nears_pulse(t, backwards_);
    const bool follows_every_step = follow || !adaptive_ || this->is_implicit();
    if (follows_every_step || at_feature) {
      const double node = cursor_.node(t, 1, backwards_);
      stop = backwards_ ? parts_.span().later(to, node) : parts_.span().earlier(to, node);
    }
    if (follows_every_step) {
      cursor_.keep_to_step(parts_.span().earlier(t, stop));
    }
    // What the forward pass resolved must not be stepped over.
    if (const auto failure =
            integrator_.try_step(*this, stop, std::min(extent(t, Recall::reach), parts_.max_step()), output)) {
      if (!adaptive_ || !integrator_.can_skip_to(to)) {
        report(*failure);
      }
      integrator_.jump_to(to);
      return false;
    }
    free_steps_ += integrator_.next_time() == stop ? 0U : 1U;
    parts_.limit_steps(free_steps_, t, backwards_ ? "reverse" : "sensitivity");
    if (output != nullptr && output->bytes() > parts_.settings.memory() / 2) {
      fail(ErrorKind::limit, "the ", backwards_ ? "costate" : "sensitivities",
           " to be kept would pass half of Options::memory at t = ", t, "; raise it, or loosen rtol");
    }
    return true;
  }

  // Moves the model to t for an estimate of rounding. x(t) is uncertain by `fraction`, near a zero by the rounding of
  // how far it has come, and altogether below the floor of error control.
  void move_with_errors(double t, Scalar fraction) {
    cursor_.move_to(t);
    const auto tick = static_cast<Scalar>(epsilon<double> * std::min(std::abs(t), parts_.span().length()));
    const Scalar* const dxdt = parts_.flow.slope_at(t, cursor_.state(), cursor_.rate());
    x_errors_.resize(parts_.model.states());
    const auto floor =
        static_cast<Scalar>(rtol_ * least_resolved * largest_magnitude(cursor_.state(), x_errors_.size()));
    for (std::size_t i = 0; i < x_errors_.size(); ++i) {
      x_errors_[i] = std::max({fraction * std::abs(cursor_.state()[i]), tick * std::abs(dxdt[i]), floor});
    }
    parts_.model.frame().bind(Slot::state_error, x_errors_.data());
  }

  // With respect to what an entry of y is a derivative.
  [[nodiscard]] virtual std::string input_of(std::size_t entry) const = 0;

 private:
  double extent(double t, std::size_t count) { return std::abs(t - cursor_.node(t, count, backwards_)); }

  [[noreturn]] void report(const StepFailure& failure) {
    const double t = integrator_.time();
    if (failure.kind == ErrorKind::blow_up) {
      fail(failure.kind, "the derivative with respect to ", input_of(failure.entry), " blows up at t = ", t,
           "; the model is singular there, or too sensitive for so long a span. Shorten the span");
    }
    if (failure.kind == ErrorKind::not_finite) {
      for (const double time : {t, (t + integrator_.next_time()) / 2, integrator_.next_time()}) {
        cursor_.move_to(time);
        parts_.flow.require_finite_derivative(set_of(Slot::state, Slot::rate, Slot::parameters),
                                              text(" with respect to ", input_of(failure.entry)));
      }
      fail(failure.kind, "the derivative of ", parts_.flow.name(), " with respect to ", input_of(failure.entry),
           " is NaN or infinite at t = ", t, "; ", domain_remedy);
    }
    fail(failure.kind, "no step of the ", backwards_ ? "adjoint" : "sensitivities", " succeeds at t = ", t,
         "; the derivative of ", parts_.flow.name(), " may be singular there. Start away from the singularity, or ",
         adaptive_ ? "loosen the tolerances" : "raise Options::steps");
  }

  Parts<Scalar>& parts_;
  Cursor<Scalar> cursor_;
  Integrator<Scalar> integrator_;
  bool adaptive_;
  bool backwards_;
  double rtol_ = 0;
  std::size_t free_steps_ = 0;
  Buffer<Scalar> x_errors_;
};

}  // namespace costate::detail
