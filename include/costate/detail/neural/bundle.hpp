// A bundle is the samples of a tile as one vector, which share their steps. Nothing switches or jumps along it, apart
// from the network changing between equal segments of the span.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "costate/detail/integrate/integrator.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

struct Course {
  Span span{};
  Buffer<double> observations{};  // in the order of the span
  std::size_t segments = 1;
  Shape shape{};
  std::size_t tape = 0;    // numbers that an evaluation leaves for its derivative
  Buffer<double> atol{};   // of each state, or empty
  double floor = 0;        // see StepControl
  double weight_size = 1;  // against which a change of the weights is measured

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

  virtual void observe(std::size_t observation, const Scalar* x) = 0;
};

// Why a pass over a bundle was given up.
struct Trouble {
  ErrorKind kind;
  double time;
};

// A system that only explicit methods see.
template <Precision Scalar>
class ExplicitSystem : public System<Scalar> {
 public:
  [[nodiscard]] bool is_implicit() const final { return false; }

 private:
  // A network's errors are measured against its largest entry, beside which rounding does not count.
  void rounding_error(double /*t*/, const Scalar* /*y*/, const Scalar* /*rate*/, const Scalar* /*errors*/,
                      Scalar /*fraction*/, Scalar* bound) final {
    std::fill_n(bound, width(), 0);
  }
  [[nodiscard]] virtual std::size_t width() const = 0;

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

// Explicit steps within the limits of the options.
template <Precision Scalar>
class BundleStepper : public Integrator<Scalar> {
 public:
  explicit BundleStepper(const Settings<Scalar>& settings)
      : Integrator<Scalar>({settings.methods.explicit_method}, settings.adaptive), settings_(settings) {}

  void begin(Shape shape) {
    this->reset();
    this->reshape(shape);
    free_steps_ = 0;
  }

  // Takes one step towards `stop`.
  [[nodiscard]] std::optional<Trouble> advance(System<Scalar>& system, double stop, double longest,
                                               DenseOutput<Scalar>* output) {
    if (const auto failure = this->try_step(system, stop, longest, output)) {
      return Trouble{failure->kind, this->time()};
    }
    if (this->next_time() != stop && ++free_steps_ > settings_.options.max_steps) {
      return Trouble{ErrorKind::too_many_steps, this->time()};
    }
    this->commit(system);
    return std::nullopt;
  }

 private:
  const Settings<Scalar>& settings_;
  std::int64_t free_steps_ = 0;
};

}  // namespace costate::detail
