// What the Integrator needs of a method of integration. The implementations are in methods/.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/integrate/system.hpp"
#include "costate/work.hpp"

namespace costate::detail {

// The length is signed. It is the difference of the two times, unless it is too short to change them.
struct StepTimes {
  double begin = 0;
  double end = 0;
  double length = 0;
};

// When an explicit method measures its rounding, it takes the states to be uncertain by this share of rtol, if that is
// more than their rounding. Differences so far below the tolerance are not worth resolving either.
inline constexpr double negligible_share_of_rtol = 1e-3;

// How boldly the length of the steps may follow their error; see policies/step_controller.hpp.
struct Pace {
  // The usual 0.9 loses more to rejections than it saves in steps.
  double safety = 0.8;
  double steepest_trend = 1;  // above 1, steps that have been growing are expected to go on
};

// One step of some method. The calls after step() refer to that step.
template <Precision Scalar>
class Method {
 public:
  virtual ~Method() = default;

  virtual void reshape(Shape shape) = 0;

  // The next step does not start where the last one ended.
  virtual void restart() = 0;

  // The next step starts where the last one ended.
  virtual void carry_on() = 0;

  // Covers all that the next step depends on. It is called between steps, and when restoring it follows reshape().
  virtual void save_or_restore(Snapshot& snapshot) = 0;

  // Writes `y_next`, or returns false if the stage equations could not be solved. The caller must leave `y` and
  // `y_next` as they are until the next step.
  virtual bool step(System<Scalar>& system, const StepTimes& times, const Scalar* y, Scalar* y_next) = 0;

  // With `dense`, the estimate also covers the inside of the step.
  virtual void estimate_error(System<Scalar>& system, bool dense, Scalar* error, Scalar* coarse_error) = 0;

  // The estimate is O(h^this).
  [[nodiscard]] virtual int error_exponent() const = 0;

  // Writes r_0 to r_degree for the states, and returns whether they are finite; see tableau.hpp.
  virtual bool interpolate(System<Scalar>& system, Scalar* r) = 0;
  [[nodiscard]] virtual std::size_t degree() const = 0;

  // The step changes the integrals by its length times the sum of these.
  [[nodiscard]] virtual std::span<const WeightedSlope<Scalar>> quadrature() const = 0;

  // Writes how much of the error estimate may be rounding, given a relative tolerance. `rounding` starts as zero.
  virtual void measure_rounding(System<Scalar>& system, double rtol, Scalar* rounding) = 0;

  // y' at the start of the step.
  [[nodiscard]] virtual const Scalar* rate() const = 0;

  // The first entry for which the system gave NaN or infinity.
  [[nodiscard]] virtual std::optional<std::size_t> not_finite_entry() const = 0;

  // The rest has defaults that suit an explicit method.

  [[nodiscard]] virtual Pace pace() const { return {}; }
  // Whether the step solved its equations by Newton's method.
  [[nodiscard]] virtual bool is_implicit() const { return false; }
  // An implicit system must be given y' after restart().
  virtual void set_rate(const Scalar* /*rate*/) {}
  // Whether rate() is that at the end of an implicit step.
  [[nodiscard]] virtual bool has_rate_of_step() const { return false; }
  // After estimate_error(): the error of what the method carries beside y, against its own tolerance. It may
  // be left out unless it `is_needed`, because y has passed.
  [[nodiscard]] virtual double further_error(bool /*is_needed*/) { return 0; }
  // After a step has been rejected: a bound on the length of the next try.
  [[nodiscard]] virtual double longest_retry() const { return infinity; }
  // After carry_on(): the length for the next step, given the one that error control proposes.
  virtual double settle(double proposal) { return proposal; }
};

// An explicit method that takes as many stages as the length of a step needs to be stable.
template <Precision Scalar>
class StabilizedMethod : public Method<Scalar> {
 public:
  // See StepControl for the first two. The model is not called outside the times from `low` to `high`.
  virtual void start(double rtol, bool linear, double low, double high) = 0;

  // The longest step that is stable with the most stages allowed.
  [[nodiscard]] virtual double longest_step() const = 0;

  // The number of stages of the latest step.
  [[nodiscard]] virtual std::size_t stages() const = 0;
};

}  // namespace costate::detail
