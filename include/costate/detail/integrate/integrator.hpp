// The step loop: try a step, measure its error, and shrink it until it passes. The caller says where each step must
// stop, and may shorten a step before committing to it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/methods/radau.hpp"
#include "costate/detail/integrate/methods/runge_kutta.hpp"
#include "costate/detail/integrate/policies/noise_ledger.hpp"
#include "costate/detail/integrate/policies/step_controller.hpp"
#include "costate/detail/integrate/policies/stiffness_monitor.hpp"

namespace costate::detail {

struct StepControl {
  double rtol = 0;
  std::span<const double> atol{};
  Span span{};
  double first_step = 0;  // zero: estimated
  // Linear equations along a known solution have no poles of their own, and their coefficients change slowly.
  bool linear = false;
  double floor = 0;           // of the magnitudes, as a fraction of the largest
  bool may_stabilize = true;  // such steps have no discrete adjoint
  bool is_grid = false;
};

// Why no step could be taken.
struct StepFailure {
  ErrorKind kind;
  std::size_t entry;  // of y, except for step_too_small
};

template <Precision Scalar>
class Integrator {
 public:
  // Unless `adaptive`, each step goes straight to its stop.
  Integrator(const Methods& methods, bool adaptive) : adaptive_(adaptive) {
    if (methods.implicit_method) {
      method_ = &implicit_.emplace(methods.implicit_method, adaptive, norm_, work_);
    }
    if (methods.explicit_method) {
      method_ = &explicit_.emplace(methods.explicit_method, work_);
    }
    if constexpr (std::same_as<Scalar, double>) {
      stabilized_ = methods.make_stabilized == nullptr ? nullptr : methods.make_stabilized(work_);
    }
  }
  Integrator(const Integrator&) = delete;
  Integrator& operator=(const Integrator&) = delete;
  ~Integrator() = default;

  [[nodiscard]] double time() const { return t_; }
  [[nodiscard]] double next_time() const { return t_next_; }
  [[nodiscard]] double step_length() const { return h_; }
  [[nodiscard]] double proposal() const { return controller_.proposal(); }
  [[nodiscard]] Scalar* y() { return y_.data(); }
  [[nodiscard]] const Scalar* y() const { return y_.data(); }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Work& work() const { return work_; }

  [[nodiscard]] std::size_t worst_lane() const { return norm_.worst_lane(); }

  // Of an explicit step that has not been committed; see RungeKutta::stiffness.
  double stiffness(System<Scalar>& system) {
    norm_.weigh(y(), y_next_.data(), noise_.data());
    return explicit_->stiffness(system, noise_.data());
  }

  // The largest relative error of a step that rounding has excused in this pass, where it was more than the tolerance.
  [[nodiscard]] double excused_error() const { return ledger_.excused_error(); }

  // Starts a pass. With `implicit_only` it takes no explicit steps, if it has the choice.
  void reset(bool implicit_only = false) {
    work_ = {};
    ledger_.clear();
    stays_implicit_ = implicit_only && implicit_;
    rejections_ = 0;
    patience_ = 8;
    calm_steps_ = 0;
    monitor_.start();
    method_ = explicit_ && !stays_implicit_ ? static_cast<Method<Scalar>*>(&*explicit_) : &*implicit_;
  }

  // Sets y to zero. Fill it, then call start().
  void reshape(Shape shape) {
    shape_ = shape;
    method_->reshape(shape);
    ledger_.reshape(shape);
    for (Buffer<Scalar>* buffer : {&y_, &y_next_, &noise_}) {
      buffer->assign(shape.width(), 0);
    }
    error_.assign(2 * shape.width(), 0);
    if (explicit_) {
      explicit_->expect_errors_at(error_.data());
    }
  }

  void start(System<Scalar>& system, double t, const StepControl& control) {
    control_ = control;
    length_ = control.span.length();
    if (stabilized_) {
      stabilized_->start(control.rtol, control.linear, std::min(control.span.start, control.span.end),
                         std::max(control.span.start, control.span.end));
    }
    jump_to(t);
    last_exemption_ = infinity;
    norm_.start(shape_, control.rtol, control.atol, control.floor, y(), control.linear, control.is_grid);
    const bool estimate = adaptive_ && control.first_step == 0 && length_ > 0;
    controller_.start(estimate ? estimate_first_step(system) : control.first_step);
  }

  // Between steps: all that the later ones depend on, apart from the system.
  void save_or_restore(Snapshot& snapshot) {
    snapshot(method_, controller_, monitor_, t_, jumped_at_, too_fast_, still_steps_, rejections_, calm_steps_,
             patience_, last_exemption_, y_);
    if (snapshot.restoring()) {
      prepare_method();
    }
    norm_.save_or_restore(snapshot);
    method_->save_or_restore(snapshot);
  }

  // To be called when the time, y or the system has changed from outside.
  void jump_to(double t) {
    t_ = t;
    jumped_at_ = t;
    too_fast_.reset();
    still_steps_ = 0;
    method_->restart();
  }

  // y', which for an implicit system has to be given after each jump. For an explicit one it is valid after a failure.
  [[nodiscard]] const Scalar* rate() const { return method_->rate(); }
  void set_rate(const Scalar* rate) {
    if (implicit_) {
      implicit_->set_rate(rate);
    }
  }

  // Whether rate() is that at the end of an implicit step.
  [[nodiscard]] bool has_rate_of_step() { return in_implicit() != nullptr && implicit_->has_stepped(); }

  // After a failure: whether the rest of the way to `stop` is a sliver over which y would hardly change, as before a
  // singularity that can be integrated.
  [[nodiscard]] bool can_skip_to(double stop) const {
    const double remaining = std::abs(stop - t_);
    return remaining <= 100 * smallest_step() &&
           std::equal(y_.begin(), y_.end(), rate(), [&](Scalar value, Scalar slope) {
             return std::abs(slope) * remaining <= std::sqrt(control_.rtol) / 10 * std::abs(value);
           });
  }

  void propose(double step) { controller_.start(step); }

  // Where a step towards `stop` would end.
  [[nodiscard]] double reach(double stop, double longest) const {
    const double remaining = std::abs(stop - t_);
    // The last stage of a stabilised step lies beyond its end.
    longest = method_ == stabilized_.get() ? std::min(0.9 * longest, stabilized_->longest_step()) : longest;
    const double h = std::max(std::min(controller_.proposal(), longest), smallest_step());
    // A step is stretched a little to arrive, but past `longest` only by rounding, since a pulse may lie there.
    if (!adaptive_ || remaining <= std::min(1.01 * h, std::max(h, longest) + 8 * smallest_step())) {
      return stop;
    }
    // The rest is shared evenly between two steps. But where a later pass nears the tiny first steps of the forward
    // one, `longest` always falls just short of the stop, and halving the rest again and again would never get there.
    const bool falls_just_short = control_.linear && remaining <= 1.01 * h;
    return t_ + std::copysign(falls_just_short ? h : std::min(h, remaining / 2), stop - t_);
  }

  // Finds a step towards `stop` that meets the tolerance, and appends it to `output` if there is one.
  [[nodiscard]] std::optional<StepFailure> try_step(System<Scalar>& system, double stop, double longest,
                                                    DenseOutput<Scalar>* output) {
    if (!adaptive_) {
      return force_step(system, stop, output);
    }
    for (std::size_t tries = 1;; ++tries, ++work_.rejected_steps, ++rejections_) {
      // A transient after a jump may be over before the time can change. It is followed with the time standing still.
      const bool stands = may_stand_still() && controller_.proposal() < smallest_step();
      t_next_ = stands ? t_ : reach(stop, longest);
      h_ = stands ? std::copysign(controller_.proposal(), stop - t_) : t_next_ - t_;
      const double h = std::abs(h_);
      const bool solved = method_->step(system, {t_, t_next_, h_}, y(), y_next_.data());
      const double error = measure_error(system, solved, output != nullptr, tries);
      if (error <= 1 && interpolate(system, output)) {
        controller_.accept(h, error, method_->error_exponent());
        return std::nullopt;
      }
      // Any closer, and a shorter step could round to the same time.
      if (h <= 3 * smallest_step() && !(is_too_fast(system) && may_stand_still() && h > 1e-20 * smallest_step())) {
        return diagnose(system, solved);
      }
      controller_.reject(h, error > 1 ? error : not_a_number, method_->error_exponent());
    }
  }

  // A step without error control, which may also replace one not yet committed.
  [[nodiscard]] std::optional<StepFailure> force_step(System<Scalar>& system, double stop,
                                                      DenseOutput<Scalar>* output) {
    t_next_ = stop;
    h_ = stop - t_;
    if (!adaptive_) {
      norm_.forget_noise();
    }
    bool solved = method_->step(system, {t_, t_next_, h_}, y(), y_next_.data());
    if (!solved) {
      allow_for_noise(system, false);
      solved = method_->step(system, {t_, t_next_, h_}, y(), y_next_.data());
    }
    if (solved && all_finite(y_next_.data(), y_next_.size()) && interpolate(system, output)) {
      return std::nullopt;
    }
    return diagnose(system, solved);
  }

  // The step that has not been committed changes the integrals by its length times the sum of these.
  [[nodiscard]] std::span<const WeightedSlope<Scalar>> quadrature() const { return method_->quadrature(); }

  void commit(System<Scalar>& system) {
    if (norm_.has_noise() || work_.steps % steps_between_sizes == 0) {
      ledger_.add_step(y(), y_next_.data());
    }
    if (norm_.has_noise()) {
      ledger_.add_noise(system, t_, y(), rate(), norm_.noise().data(), control_.rtol);
    }
    Method<Scalar>* const next = next_method(system);
    work_.stabilized_steps += method_ == stabilized_.get() ? 1U : 0U;
    method_->carry_on();
    if (Radau<Scalar>* const implicit = in_implicit()) {
      controller_.amend(implicit->settle(controller_.proposal()));
      ++work_.implicit_steps;
    }
    still_steps_ += t_ == t_next_ ? 1 : 0;
    if (std::abs(h_) > 1e3 * tick()) {
      too_fast_.reset();
    }
    t_ = t_next_;
    y_.swap(y_next_);
    ++work_.steps;
    if (next != method_) {
      change_to(next);
    }
  }

 private:
  static constexpr std::size_t steps_between_sizes = 4;  // the ledger needs the peaks of y only roughly
  static constexpr std::size_t longest_calm = 128;       // steps without a look for noise

  Radau<Scalar>* in_implicit() { return implicit_ && method_ == &*implicit_ ? &*implicit_ : nullptr; }

  Scalar* coarse_error() { return error_.data() + y_.size(); }

  [[nodiscard]] double smallest_step() const {
    return 2 * epsilon<double> * std::max(std::abs(t_), epsilon<double> * length_);
  }

  [[nodiscard]] double tick() const { return epsilon<double> * std::max(std::abs(t_), 1e-3 * length_); }

  // Whether steps are tiny because the system has rates of that size. Their errors are then real.
  bool is_too_fast(System<Scalar>& system) {
    if (!too_fast_ && implicit_ && !system.is_implicit()) {
      system.linearize(t_, y(), rate());
      implicit_->forget_factors();
      too_fast_ = std::isfinite(system.fastest_rate()) && system.fastest_rate() * tick() > 1e-4;
    }
    return too_fast_ == true;
  }

  [[nodiscard]] bool may_stand_still() const {
    return control_.linear && too_fast_ == true && std::abs(t_ - jumped_at_) <= 1e3 * tick() && still_steps_ < 10'000;
  }

  Method<Scalar>* next_method(System<Scalar>& system) {
    if (!explicit_ || !implicit_ || stays_implicit_) {
      return method_;
    }
    const double h = std::abs(h_);
    const double remaining = std::abs(control_.span.end - t_next_);
    Verdict verdict = Verdict::stay;
    if (in_implicit() != nullptr) {
      const double cost = (25 + 5 * system.solve_cost() + system.factor_cost() / 4) / 12;
      verdict = monitor_.should_turn_explicit(h, system.fastest_rate(), cost) ? Verdict::turn_explicit : verdict;
    } else if (method_ == stabilized_.get()) {
      // Where its limit holds it back, or the rounding near that limit, implicit steps would be longer still.
      const double held_back = std::max(1.0, controller_.proposal() / stabilized_->longest_step());
      const auto stages = static_cast<double>(stabilized_->stages());
      const bool crawls = held_back > 8 || (h > 0.7 * stabilized_->longest_step() && remaining > 5000 * h);
      verdict = monitor_.judge_stabilized(h, stages, crawls ? infinity : held_back * stages / stages_worth(system));
    } else if (monitor_.is_due() && monitor_.should_turn_implicit(h, stiffness(system), remaining, [&] {
                 system.linearize(t_, y(), rate());
                 return may_stabilize(system) ? 1e-3 : system.factor_cost() / 12;
               })) {
      return may_stabilize(system) ? static_cast<Method<Scalar>*>(stabilized_.get()) : &*implicit_;
    }
    if (verdict == Verdict::stay) {
      return method_;
    }
    return verdict == Verdict::turn_explicit ? static_cast<Method<Scalar>*>(&*explicit_) : &*implicit_;
  }

  // The stages at which a stabilised step costs as much as implicit ones, which are longer the tighter the tolerance.
  // An iterative solver is chosen only where factorising is dearer still.
  [[nodiscard]] double stages_worth(const System<Scalar>& system) const {
    const double factorization = system.factor_cost() > 0 ? system.factor_cost() : 1000;
    return (25 + 2 * factorization) * std::pow(control_.rtol, 1.0 / 12) / 1.4;
  }

  [[nodiscard]] bool may_stabilize(const System<Scalar>& system) const {
    return stabilized_ && control_.may_stabilize && monitor_.may_stabilize() && std::isfinite(system.fastest_rate()) &&
           stages_worth(system) > 20;
  }

  void prepare_method() {
    method_->reshape(shape_);
    std::fill(error_.begin(), error_.end(), 0);
  }

  void change_to(Method<Scalar>* method) {
    method_ = method;
    prepare_method();
    // Each method has noise of its own, and a trial that began by shrinking its steps would be lost.
    calm_steps_ = norm_.has_noise() ? longest_calm : calm_steps_;
    norm_.forget_noise();
    norm_.resolve_down_to(0);
    controller_.start(controller_.proposal());
  }

  double estimate_first_step(System<Scalar>& system) {
    if (!system.is_implicit()) {
      system.slope(t_, y(), noise_.data(), false);
    }
    const Scalar* const dydt = system.is_implicit() ? rate() : noise_.data();
    double time_scale = infinity;
    for (std::size_t i = 0; i < shape_.states; ++i) {
      if (y_[i] != 0 && dydt[i] != 0) {
        time_scale = std::min<double>(time_scale, std::abs(y_[i] / dydt[i]));
      }
    }
    return std::clamp(time_scale * std::pow(control_.rtol, 1.0 / method_->error_exponent()), 1e-6 * length_,
                      length_ / 64);
  }

  bool interpolate(System<Scalar>& system, DenseOutput<Scalar>* output) {
    if (output == nullptr ||
        method_->interpolate(system, output->append(t_, t_next_, method_->degree(), in_implicit() != nullptr))) {
      return true;
    }
    output->drop_last();
    return false;
  }

  // Relative control cannot be met by an entry that is all rounding, nor by one that leaves zero like t^1.5.
  double measure_error(System<Scalar>& system, bool solved, bool dense, std::size_t tries) {
    const double tick = this->tick();
    const double coarse_tick = tick * (epsilon<Scalar> / epsilon<double>);  // as the model sees time
    const bool tiny = std::abs(h_) <= 64 * tick;
    // Near a pole the slope is noise too, and the pole must not be stepped over.
    const bool near_pole =
        !control_.linear && std::abs(h_) <= 64 * coarse_tick && std::abs(t_ - last_exemption_) > 1e5 * coarse_tick;
    // An error that outlasts a shorter step may be noise, which would shrink the step by decades.
    const bool suspect = tiny || (in_implicit() != nullptr && implicit_->met_rounding()) || tries % 4 == 2 ||
                         rejections_ + 1 >= patience_;
    if (!solved) {
      if (suspect) {
        allow_for_noise(system, near_pole);
      }
      return not_a_number;
    }
    method_->estimate_error(system, dense, error_.data(), coarse_error());
    // Noise can also keep steps short without any being rejected.
    if (!norm_.has_noise() && ++calm_steps_ < longest_calm) {
      if (const double error = size_of_error(); error <= 1 || !suspect) {
        return error;
      }
    }
    allow_for_noise(system, near_pole);
    for (std::size_t i = 0; tiny && !is_too_fast(system) && i < y_.size(); ++i) {
      if (error_[i] != 0 && std::isfinite(y_next_[i]) && is_exempt(i, tick)) {
        error_[i] = coarse_error()[i] = 0;
        last_exemption_ = std::abs(t_ - last_exemption_) <= 1e3 * tick ? last_exemption_ : t_;
      }
    }
    return size_of_error();
  }

  // In a tiny step: an entry that is leaving zero, or whose slope jumps where no switch says so, as in a black box.
  [[nodiscard]] bool is_exempt(std::size_t i, double tick) const {
    const double h = std::abs(h_);
    const bool was_calm = h <= 3 * smallest_step() && std::abs(rate()[i]) * h <= 1e-6 * std::abs(y_[i]);
    const bool just_left = std::abs(t_ - last_exemption_) <= 1e3 * tick &&
                           std::abs(y_[i]) * h <= 1e3 * tick * std::abs(y_next_[i] - y_[i]);
    return y_[i] == 0 || was_calm || just_left;
  }

  double size_of_error() { return norm_({y(), y_next_.data(), error_.data(), coarse_error()}); }

  void allow_for_noise(System<Scalar>& system, bool near_pole) {
    std::fill(noise_.begin(), noise_.end(), 0);  // the padding too, which no kernel writes
    method_->measure_noise(system, control_.rtol, noise_.data());
    norm_.allow_for_noise(y(), noise_.data(), near_pole ? std::sqrt(control_.rtol) : 0);
    // Most rejections have nothing to do with noise, and a look costs as much as a step.
    patience_ = norm_.has_noise() ? 4 : std::min<std::size_t>(2 * patience_, 32);
    calm_steps_ = 0;
    rejections_ = 0;
  }

  [[nodiscard]] StepFailure diagnose(System<Scalar>& system, bool solved) {
    for (std::size_t i = 0; i < y_.size(); ++i) {
      const double growth = std::copysign(1.0, h_) * rate()[i] / y_[i];
      const bool overflows = std::abs(y_[i]) > 1e-6 * std::numeric_limits<Scalar>::max();
      if (overflows || (t_ != jumped_at_ && std::isfinite(growth) && growth * std::max(std::abs(t_), length_) > 1e10)) {
        return {ErrorKind::blow_up, i};
      }
    }
    if (const std::optional<std::size_t> entry = method_->not_finite_entry()) {
      return {ErrorKind::not_finite, *entry};
    }
    if (Radau<Scalar>* const implicit = in_implicit(); implicit != nullptr && (!solved || system.is_implicit())) {
      return {ErrorKind::no_convergence, implicit->worst_equation(system)};
    }
    const std::size_t entry = first_not_finite(y_next_.data(), y_next_.size());
    return {entry < y_next_.size() ? ErrorKind::blow_up : ErrorKind::step_too_small, entry};
  }

  bool adaptive_;
  bool stays_implicit_ = false;
  Work work_;
  ErrorNorm<Scalar> norm_;
  NoiseLedger<Scalar> ledger_;
  std::optional<RungeKutta<Scalar>> explicit_;
  std::optional<Radau<Scalar>> implicit_;
  std::unique_ptr<StabilizedMethod<Scalar>> stabilized_;
  Method<Scalar>* method_ = nullptr;
  StepController controller_;
  StiffnessMonitor monitor_;
  StepControl control_;
  double length_ = 0;  // of the span
  Shape shape_;
  double t_ = 0;
  double t_next_ = 0;
  double h_ = 0;
  double jumped_at_ = 0;
  std::optional<bool> too_fast_;
  int still_steps_ = 0;
  std::size_t rejections_ = 0;  // since the last look for noise
  std::size_t patience_ = 0;    // how many lead to the next
  std::size_t calm_steps_ = 0;  // since the last look
  double last_exemption_ = infinity;
  Buffer<Scalar> y_;
  Buffer<Scalar> y_next_;
  Buffer<Scalar> error_;  // and then the coarse one
  Buffer<Scalar> noise_;
};

}  // namespace costate::detail
