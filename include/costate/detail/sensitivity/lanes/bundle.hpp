// A bundle is several smooth trajectories that share their steps, as one vector: the SIMD lanes of a batch, or the
// samples in a network. Nothing switches or jumps along it, apart from the model changing between equal segments of the
// span.
//
// With a time of its own in each lane, every observation and every read of the dense output would be a masked gather.
// Shared steps cost only the steps that the hardest member adds.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/forward/watches/pulse_watch.hpp"
#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

struct Course {
  Span span{};
  Buffer<double> observations{};  // in the order of the span
  std::size_t segments = 1;
  Shape shape{};          // the integrals are the running costs
  std::size_t tape = 0;   // numbers that an evaluation leaves for its derivative
  Buffer<double> atol{};  // of each state, or empty
  double floor = 0;       // see StepControl
  bool is_grid = false;   // likewise

  [[nodiscard]] double knot(std::size_t k) const {
    return span.node(static_cast<double>(k), static_cast<double>(segments));
  }
};

template <Precision Scalar>
class Bundle {
 public:
  virtual ~Bundle() = default;

  // What follows lies in this segment, and with fixed steps in a step of this length.
  virtual void enter(std::size_t /*segment*/, double /*step*/) {}

  // `tape` is null where no derivative will be asked for.
  virtual void slope(double t, const Scalar* x, Scalar* dydt, Scalar* tape) = 0;

  // Whether slopes() takes these stages at once.
  [[nodiscard]] virtual bool fuses(const StageRun<Scalar>& /*run*/) const { return false; }
  virtual void slopes(const StageRun<Scalar>& /*run*/) {}

  // See System::rounding_error. It starts as zero.
  virtual void rounding_error(double /*t*/, const Scalar* /*x*/, const Scalar* /*errors*/, Scalar* /*noise*/) {}

  // Ready for a new pass, or null if no pulse can hide in a step.
  virtual PulseWatch<Scalar>* watch_pulses() { return nullptr; }

  // Returns a lane whose dynamics may have a pole in time, if the pass starts from x0.
  virtual std::optional<std::size_t> lane_with_pole(const Scalar* /*x0*/) { return std::nullopt; }

  // After each step of the forward pass.
  virtual void arrive(double /*t*/, const Scalar* /*x*/) {}

  virtual void observe(std::size_t observation, const Scalar* x) = 0;
};

// Why a pass over a bundle was given up.
struct Trouble {
  ErrorKind kind;
  double time;
  std::size_t lane;  // the likeliest cause
};

// A system that only explicit methods see.
template <Precision Scalar>
class ExplicitSystem : public System<Scalar> {
 public:
  [[nodiscard]] bool is_implicit() const final { return false; }

 private:
  void residual(std::size_t /*stage*/, Instant /*t*/, const Scalar* /*y*/, const Scalar* /*rate*/, Scalar* /*out*/,
                bool /*with_integrals*/) final {}
  void linearize(double /*t*/, const Scalar* /*y*/, const Scalar* /*rate*/) final {}
  bool factor(const Shifts<Scalar>& /*shifts*/) final { return false; }
  bool solve(Scalar* /*b*/, std::size_t /*count*/, std::size_t /*stride*/, const Scalar* /*weights*/) final {
    return false;
  }
  [[nodiscard]] double factor_cost() const final { return infinity; }
  [[nodiscard]] double solve_cost() const final { return infinity; }
  [[nodiscard]] double resolution() const final { return 0; }
  [[nodiscard]] double fastest_rate() const final { return infinity; }
};

// Explicit steps within the limits of the options. Where those allow an implicit method, stiffness ends the pass.
template <Precision Scalar>
class BundleStepper : public Integrator<Scalar> {
 public:
  explicit BundleStepper(const Settings<Scalar>& settings)
      : Integrator<Scalar>({settings.methods.explicit_method}, settings.adaptive), settings_(settings) {}

  void begin(Shape shape) {
    this->reset();
    this->reshape(shape);
    lanes_ = shape.lanes;
    free_steps_ = 0;
    stiff_signs_ = 0;
  }

  // One step towards `stop`, with `remaining` to go in all. `pulses` needs an `output`.
  [[nodiscard]] std::optional<Trouble> advance(System<Scalar>& system, double stop, double longest, double remaining,
                                               DenseOutput<Scalar>* output, PulseWatch<Scalar>* pulses = nullptr) {
    double limit = stop;
    do {
      if (const auto failure = this->try_step(system, limit, longest, output)) {
        const bool names_entry = failure->kind != ErrorKind::step_too_small;
        return Trouble{failure->kind, this->time(), names_entry ? failure->entry % lanes_ : this->worst_lane()};
      }
    } while (pulses != nullptr && pulses->shorten(*output, limit));
    if (this->next_time() != stop && (++free_steps_ > settings_.options.max_steps || is_stiff(system, remaining))) {
      return Trouble{ErrorKind::too_many_steps, this->time(), this->worst_lane()};
    }
    this->commit(system);
    return std::nullopt;
  }

 private:
  // A look for stiffness costs an evaluation, so it is taken only now and then, and must succeed several times in a
  // row.
  static constexpr std::int64_t steps_between_checks = 8;
  static constexpr int most_signs = 2;
  // The product of the step and the fastest rate at which stability, and not accuracy, begins to limit the step.
  static constexpr double least_stiffness = 1.5;
  // Solving each lane alone pays only if this many shared steps for each of them are still to come.
  static constexpr double worthwhile_steps = 32;

  bool is_stiff(System<Scalar>& system, double remaining) {
    if (settings_.methods.implicit_method && free_steps_ % steps_between_checks == 0) {
      const bool sign = remaining > worthwhile_steps * static_cast<double>(lanes_) * std::abs(this->step_length()) &&
                        this->stiffness(system) > least_stiffness;
      stiff_signs_ = sign ? stiff_signs_ + 1 : 0;
    }
    return stiff_signs_ > most_signs;
  }

  const Settings<Scalar>& settings_;
  std::size_t lanes_ = 1;
  std::int64_t free_steps_ = 0;
  int stiff_signs_ = 0;
};

}  // namespace costate::detail
