// What the adjoint equation and the forward sensitivities share: both are linear equations whose coefficients come from
// the stored solution, and both are integrated along it with their own error control.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

#include "costate/detail/forward/solution_reader.hpp"
#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/iteration_matrix.hpp"
#include "costate/detail/sensitivity/adjoint_equation.hpp"

namespace costate::detail {

// On a grid, following a derivative that decays for hundreds of e-foldings can cost more than all the rest.
enum class Decay { followed, neglected };

template <Precision Scalar>
class VariationalEquation : public ModelSystem<Scalar> {
 public:
  VariationalEquation(ForwardSolution<Scalar>& solution, const Methods& methods, bool adaptive, bool backwards)
      : ModelSystem<Scalar>(solution.model(), solution.settings(), backwards ? Unknown::cotangent : Unknown::tangent,
                            costate_equation<Scalar>),
        solution_(solution),
        reader_(solution),
        integrator_(methods, adaptive),
        adaptive_(adaptive),
        backwards_(backwards) {}

  void linearize(double t, const Scalar* /*y*/, const Scalar* /*rate*/) final {
    const auto [x, rate] = reader_.read(t);
    this->matrix().linearize(dynamics_, t, x, rate);
  }

  [[nodiscard]] double excused_error() const { return integrator_.excused_error(); }

 protected:
  [[nodiscard]] double rtol() const { return rtol_; }
  [[nodiscard]] ForwardSolution<Scalar>& solution() const { return solution_; }
  [[nodiscard]] const Dynamics<Scalar>& dynamics() const { return dynamics_; }
  SolutionReader<Scalar>& reader() { return reader_; }
  Integrator<Scalar>& integrator() { return integrator_; }
  [[nodiscard]] const Integrator<Scalar>& integrator() const { return integrator_; }

  void begin_pass(double least_rtol = 0) {
    rtol_ = std::max(solution_.settings().rtol, least_rtol);
    free_steps_ = 0;
    integrator_.reset();
  }

  // The steps that follow start near t, and lie in this arc.
  void enter(std::size_t arc, double t) {
    reader_.enter(arc, t);
    dynamics_ = solution_.dynamics(arc);
  }

  // The inputs of the dynamics along the solution. They last until the next call.
  [[gnu::always_inline]] Inputs<Scalar> inputs_at(Instant t) {
    const auto [x, rate] = reader_.read(t);
    return dynamics_.at(t, x, rate);
  }

  [[gnu::always_inline]] Inputs<Scalar> inputs_at(std::size_t stage, Instant t) {
    const auto [x, rate] = reader_.read(stage, t);
    return dynamics_.at(t, x, rate);
  }

  // To be called when y has been set. The first step is the mean of the two nearest steps of the solution.
  void start_integrator(double t, Decay decay = Decay::followed) {
    const Span& span = solution_.span();
    const double step = integrator_.work().steps == 0 ? extent(t, 2) / 2 : integrator_.proposal();
    integrator_.start(*this, t,
                      {.rtol = rtol_,
                       .span = backwards_ ? Span{span.end, span.start} : span,
                       .first_step = step > 0 ? step : span.length(),
                       .linear = true,
                       .is_grid = dynamics_.path().is_grid(),
                       .neglects_decay = decay == Decay::neglected && dynamics_.path().is_grid(),
                       .has_floors = solution_.summary().has_floors});
  }

  // A step towards `to`. With `follow` it stays within one step of the solution. Returns whether there is one to
  // commit.
  bool try_step(double to, bool follow, DenseOutput<Scalar>* output) {
    const Settings<Scalar>& settings = solution_.settings();
    const Span& span = solution_.span();
    const double t = integrator_.time();
    reader_.follow(t);
    double stop = to;
    // The forward steps close in on pulses and on the narrow features of black boxes, which longer ones could miss.
    const bool at_feature = !dynamics_.path().timed_boxes().empty() || reader_.nears_pulse(t, backwards_);
    const bool follows_every_step = follow || !adaptive_ || this->is_implicit();
    if (follows_every_step || at_feature) {
      const double node = reader_.node(t, 1, backwards_);
      stop = backwards_ ? span.later(to, node) : span.earlier(to, node);
    }
    if (follows_every_step) {
      reader_.restrict_to_step(span.earlier(t, stop));
    }
    // What the forward pass resolved must not be stepped over.
    const double longest = std::min(extent(t, Recomputation::reach), settings.max_step(span));
    if (const auto failure = integrator_.try_step(*this, stop, longest, output)) {
      if (!adaptive_ || !integrator_.can_skip_to(to)) {
        integrator_.blame_lane(*failure);
        report(*failure);
      }
      integrator_.jump_to(to);
      return false;
    }
    free_steps_ += integrator_.next_time() == stop ? 0U : 1U;
    settings.limit_steps(free_steps_, backwards_ ? "reverse" : "sensitivity", span, t);
    limit_memory(output, t);
    return true;
  }

  void limit_memory(const DenseOutput<Scalar>* output, double t) const {
    if (output != nullptr && output->bytes() > solution_.settings().memory() / 2) {
      fail(ErrorKind::limit, "the ", backwards_ ? "costate" : "sensitivities",
           " to be kept would pass half of Options::memory at t = ", t, "; raise it, or loosen rtol");
    }
  }

  // For an estimate of rounding, how uncertain each entry of the state in `inputs` is: by `fraction` of itself, near a
  // zero by the rounding of how far it has come, and altogether below the floor of error control.
  const Scalar* state_errors(const Inputs<Scalar>& inputs, Scalar fraction) {
    const Shape shape = solution_.model().shape();
    slope_.resize(shape.width());
    state_errors_.resize(shape.states);
    dynamics_.slope(inputs.time, inputs.state, inputs.rate, slope_.data());
    const auto tick = static_cast<Scalar>(epsilon<double> * std::min(std::abs(inputs.time), solution_.span().length()));
    const double resolved = solution_.summary().has_floors ? least_resolved : 0;
    const auto floor = static_cast<Scalar>(rtol_ * resolved * largest_magnitude(inputs.state, shape.states));
    for (std::size_t i = 0; i < shape.states; ++i) {
      state_errors_[i] = std::max({fraction * std::abs(inputs.state[i]), tick * std::abs(slope_[i]), floor});
    }
    return state_errors_.data();
  }

  // Names what an entry of y is a derivative with respect to.
  [[nodiscard]] virtual std::string input_of(std::size_t entry) const = 0;

 private:
  // The length of the next `count` steps of the solution.
  [[nodiscard]] double extent(double t, std::size_t count) const {
    return std::abs(t - reader_.node(t, count, backwards_));
  }

  [[noreturn]] void report(const StepFailure& failure) {
    const double t = integrator_.time();
    const std::string& name = solution_.model().dynamics_name();
    if (failure.kind == ErrorKind::blow_up) {
      fail(failure.kind, "the derivative with respect to ", input_of(failure.entry), " blows up at t = ", t,
           "; the model is singular there, or too sensitive for so long a span. Shorten the span");
    }
    if (failure.kind == ErrorKind::not_finite) {
      for (const double time : {t, (t + integrator_.next_time()) / 2, integrator_.next_time()}) {
        dynamics_.require_finite_derivative(inputs_at(time), set_of(Slot::state, Slot::rate, Slot::parameters),
                                            text(" with respect to ", input_of(failure.entry)));
      }
      fail(failure.kind, "the derivative of ", name, " with respect to ", input_of(failure.entry),
           " is NaN or infinite at t = ", t, "; ", unknown_culprit(dynamics_.path().graph()).remedy);
    }
    const char* const pass = backwards_ ? "adjoint" : "sensitivities";
    if (adaptive_ && integrator_.is_too_fast_for_time()) {
      fail(failure.kind, "no step of the ", pass, " succeeds at t = ", t, ", where ", name, " has rates of up to ",
           this->fastest_rate(),
           ". Their transient is too fast for the rounding of t, and does not settle within the tolerance; loosen rtol",
           backwards_ ? ", or use GradientMethod::forward_sensitivities" : "");
    }
    fail(failure.kind, "no step of the ", pass, " succeeds at t = ", t, "; the derivative of ", name,
         " may be singular there. Start away from the singularity, or ",
         adaptive_ ? "loosen the tolerances" : "raise Options::steps");
  }

  ForwardSolution<Scalar>& solution_;
  SolutionReader<Scalar> reader_;
  Dynamics<Scalar> dynamics_;
  Integrator<Scalar> integrator_;
  bool adaptive_;
  bool backwards_;
  double rtol_ = 0;
  std::size_t free_steps_ = 0;  // those that no stop asked for
  Buffer<Scalar> slope_;
  Buffer<Scalar> state_errors_;
};

}  // namespace costate::detail
