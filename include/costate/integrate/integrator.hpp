// The step loop: try a step, measure its error, and shrink it until it passes. The caller says where each step must
// stop, and may shorten a step before committing to it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "costate/integrate/error_norm.hpp"
#include "costate/integrate/runge_kutta.hpp"
#include "costate/integrate/step_controller.hpp"
#include "costate/integrate/trajectory.hpp"

namespace costate {

// The work of one pass over the span.
struct Work {
  std::size_t steps = 0;
  std::size_t rejected_steps = 0;
  std::size_t evaluations = 0;

  Work& operator+=(const Work& other) {
    steps += other.steps;
    rejected_steps += other.rejected_steps;
    evaluations += other.evaluations;
    return *this;
  }
};

namespace detail {

struct StepControl {
  bool adaptive = true;  // if not, each step goes straight to its stop
  double rtol = 0;
  std::span<const double> atol{};
  double span_length = 0;
  double first_step = 0;  // zero: estimated
  bool may_have_poles = false;
};

// Why no step could be taken.
struct StepFailure {
  ErrorKind kind;
  std::size_t entry;  // of y, for not_finite and blow_up
};

template <Precision Scalar>
class Integrator {
 public:
  explicit Integrator(std::shared_ptr<const Tableau> tableau) : stepper_(std::move(tableau)) {
    for (const double weight : stepper_.tableau().error) {
      noise_gain_ += 2 * std::abs(weight);
    }
  }

  [[nodiscard]] double time() const { return t_; }
  [[nodiscard]] double next_time() const { return t_next_; }
  [[nodiscard]] double proposal() const { return controller_.proposal(); }
  [[nodiscard]] Scalar* y() { return y_.data(); }
  [[nodiscard]] const Scalar* y() const { return y_.data(); }
  [[nodiscard]] Work work() const {
    return {work_.steps, work_.rejected_steps, work_.evaluations + stepper_.evaluations()};
  }

  void reset_work() {
    work_ = {};
    stepper_.reshape(shape_);
  }

  // Sets y to zero. Fill it, then call start().
  void reshape(Shape shape) {
    work_ = work();
    shape_ = shape;
    stepper_.reshape(shape);
    for (Buffer<Scalar>* buffer : {&y_, &y_next_, &error_, &coarse_error_, &noise_}) {
      buffer->assign(shape.width(), 0);
    }
  }

  void start(System<Scalar>& system, double t, const StepControl& control) {
    control_ = control;
    jump_to(t);
    noisy_ = false;
    last_exemption_ = infinity;
    norm_.start(shape_, control.rtol, control.atol, y());
    const bool estimate = control.adaptive && control.first_step == 0 && control.span_length > 0;
    controller_.start(estimate ? estimate_first_step(system) : control.first_step);
  }

  // To be called when the time, y or the system has changed from outside.
  void jump_to(double t) {
    t_ = t;
    stepper_.restart();
  }

  void propose(double step) { controller_.start(step); }

  // Where a step towards `stop` would end.
  [[nodiscard]] double reach(double stop, double longest) const {
    const double remaining = std::abs(stop - t_);
    const double h = std::max(std::min(controller_.proposal(), longest), smallest_step());
    if (!control_.adaptive || 1.01 * h >= remaining) {
      return stop;
    }
    return t_ + std::copysign(std::min(h, remaining / 2), stop - t_);
  }

  // Finds a step towards `stop` that meets the tolerance, and appends it to `output` if there is one.
  [[nodiscard]] std::optional<StepFailure> try_step(System<Scalar>& system, double stop, double longest,
                                                    DenseOutput<Scalar>* output) {
    if (!control_.adaptive) {
      return force_step(system, stop, output);
    }
    const int exponent = stepper_.tableau().error_exponent;
    for (;; ++work_.rejected_steps) {
      t_next_ = reach(stop, longest);
      const double h = std::abs(t_next_ - t_);
      stepper_.step(system, t_, t_next_, y(), y_next_.data());
      const double error = measure_error(system);
      if (error <= 1 && interpolate(system, output)) {
        controller_.accept(h, error, exponent);
        return std::nullopt;
      }
      // Any closer, and a shorter step could round to the same time.
      if (h <= 3 * smallest_step()) {
        return diagnose();
      }
      controller_.reject(h, error > 1 ? error : not_a_number, exponent);
    }
  }

  // A step without error control, which may also replace one not yet committed.
  [[nodiscard]] std::optional<StepFailure> force_step(System<Scalar>& system, double stop,
                                                      DenseOutput<Scalar>* output) {
    t_next_ = stop;
    stepper_.step(system, t_, t_next_, y(), y_next_.data());
    if (all_finite(y_next_.data(), y_next_.size()) && interpolate(system, output)) {
      return std::nullopt;
    }
    return diagnose();
  }

  // The step that has not been committed changes y by its length times the sum of these.
  [[nodiscard]] std::span<const Term<Scalar>> quadrature() const { return stepper_.quadrature(); }

  void commit() {
    t_ = t_next_;
    y_.swap(y_next_);
    stepper_.carry_on();
    ++work_.steps;
  }

  const Scalar* slope(System<Scalar>& system) { return stepper_.first_slope(system, t_, y()); }

  [[nodiscard]] double smallest_step() const {
    return 2 * epsilon<double> * std::max(std::abs(t_), epsilon<double> * control_.span_length);
  }

 private:
  double estimate_first_step(System<Scalar>& system) {
    const Scalar* const dydt = slope(system);
    double time_scale = infinity;
    for (std::size_t i = 0; i < shape_.states; ++i) {
      if (y_[i] != 0 && dydt[i] != 0) {
        time_scale = std::min<double>(time_scale, std::abs(y_[i] / dydt[i]));
      }
    }
    const double step = time_scale * std::pow(control_.rtol, 1.0 / stepper_.tableau().error_exponent);
    return std::clamp(step, 1e-6 * control_.span_length, control_.span_length / 64);
  }

  bool interpolate(System<Scalar>& system, DenseOutput<Scalar>* output) {
    if (output == nullptr) {
      return true;
    }
    const std::size_t degree = stepper_.tableau().degree();
    Scalar* const r = output->append(t_, t_next_, degree);
    stepper_.interpolate(system, r);
    if (all_finite(r + 3 * shape_.state_width(), (degree - 2) * shape_.state_width())) {
      return true;
    }
    output->drop_last();
    return false;
  }

  double measure_error(System<Scalar>& system) {
    stepper_.estimate_error(system, error_.data(), coarse_error_.data());
    const Trial<Scalar> trial{t_next_ - t_, y(), y_next_.data(), error_.data(), coarse_error_.data()};
    const double tick = epsilon<Scalar> * std::max(std::abs(t_), 1e-3 * control_.span_length);
    const bool tiny = std::abs(trial.h) <= 64 * tick;
    if (!noisy_) {
      // Most rejections have nothing to do with noise, so it is looked for at every fourth.
      if (const double error = norm_(trial); !(error > 1) || (work_.rejected_steps % 4 != 3 && !tiny)) {
        return error;
      }
    }
    // Relative control cannot be met by an entry that is all rounding, nor by one that leaves zero like t^1.5.
    measure_noise(system);
    // Near a pole the slope is noise too, and the pole must not be stepped over.
    const bool near_pole = control_.may_have_poles && tiny && std::abs(t_ - last_exemption_) > 1e5 * tick;
    noisy_ = norm_.allow_for_noise(trial, noise_.data(), noise_gain_, near_pole ? std::sqrt(control_.rtol) : 1e30);
    if (tiny && leaves_zero()) {
      norm_.exempt_zeros(trial);
      last_exemption_ = t_;
    }
    return norm_(trial);
  }

  [[nodiscard]] bool leaves_zero() const {
    for (std::size_t i = 0; i < y_.size(); ++i) {
      if (y_[i] == 0 && error_[i] != 0) {
        return true;
      }
    }
    return false;
  }

  // Noise in one state makes the slopes that depend on it noisy in turn. Two such links are followed.
  void measure_noise(System<Scalar>& system) {
    const Scalar fraction = insignificant<Scalar>(control_.rtol);
    const auto h = static_cast<Scalar>(std::abs(t_next_ - t_));
    state_errors_.assign(shape_.state_width(), 0);
    std::ranges::fill(noise_, 0);
    for (int links = 0; links <= 2; ++links) {
      bool spreads = links == 0;
      for (std::size_t i = 0; i < shape_.states; ++i) {
        spreads = spreads || h * noise_[i] > 100 * state_errors_[i];
        state_errors_[i] = std::max(fraction * std::abs(y_[i]), h * noise_[i]);
      }
      if (!spreads) {
        return;
      }
      system.noise(t_ + (t_next_ - t_) / 2, y(), state_errors_.data(), noise_.data());
      for (Scalar& noise : noise_) {
        noise = std::isfinite(noise) ? noise : 0;
      }
    }
  }

  [[nodiscard]] StepFailure diagnose() const {
    for (std::size_t i = 0; i < y_.size(); ++i) {
      const double rate = std::copysign(1.0, t_next_ - t_) * stepper_.slope(0)[i] / y_[i];
      const bool overflows = std::abs(y_[i]) > 1e-6 * std::numeric_limits<Scalar>::max();
      if (overflows || (std::isfinite(rate) && rate * std::max(std::abs(t_), control_.span_length) > 1e10)) {
        return {ErrorKind::blow_up, i};
      }
    }
    if (const std::optional<std::size_t> entry = stepper_.not_finite_entry()) {
      return {ErrorKind::not_finite, *entry};
    }
    const std::size_t entry = first_not_finite(y_next_.data(), y_next_.size());
    return {entry < y_next_.size() ? ErrorKind::blow_up : ErrorKind::step_too_small, entry};
  }

  RungeKutta<Scalar> stepper_;
  ErrorNorm<Scalar> norm_;
  StepController controller_;
  StepControl control_;
  Shape shape_;
  Work work_;
  double t_ = 0;
  double t_next_ = 0;
  Buffer<Scalar> y_;
  Buffer<Scalar> y_next_;
  Buffer<Scalar> error_;
  Buffer<Scalar> coarse_error_;

  double noise_gain_ = 0.5;  // from the slopes to the error estimate
  bool noisy_ = false;

  double last_exemption_ = infinity;
  Buffer<Scalar> noise_;
  Buffer<Scalar> state_errors_;
};

}  // namespace detail
}  // namespace costate
