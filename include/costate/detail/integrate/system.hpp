// The equations that an Integrator solves, and the layout of their vector of unknowns.
#pragma once

#include <cstddef>

#include "costate/detail/integrate/instant.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"
#include "costate/detail/linear/lu.hpp"

namespace costate::detail {

// A vector y = (states, multipliers, integrals), each part padded to whole packs. Multipliers are unknowns without a
// history or an error of their own. The integrals feed nothing, so they need no stage values.
// With lanes, y holds that many trajectories, entry i of trajectory k at i * lanes + k, and the counts are of them all.
struct Shape {
  std::size_t states = 0;
  std::size_t integrals = 0;
  std::size_t multipliers = 0;
  std::size_t lanes = 1;

  [[nodiscard]] std::size_t state_width() const { return padded(states) + padded(multipliers); }
  [[nodiscard]] std::size_t width() const { return state_width() + padded(integrals); }

  bool operator==(const Shape&) const = default;
};

// A weight that is not zero, and the slope that it multiplies.
template <Precision Scalar>
struct WeightedSlope {
  Scalar weight;
  const Scalar* slope;
};

// The stages from `first` up to `last` of an explicit step.
template <Precision Scalar>
struct StageRun {
  const Tableau& tableau;
  Shape shape;
  std::size_t first;
  std::size_t last;
  double t;
  double t_next;
  Scalar h;
  const Scalar* y;
  Scalar* slopes;  // of all stages
  // With lanes, the caller may also ask for `y_next` and `errors` together, or for `dense`.
  Scalar* y_next = nullptr;
  Scalar* errors = nullptr;  // both estimates, a whole width each
  Scalar* dense = nullptr;   // see Method::interpolate

  [[nodiscard]] Instant time(std::size_t stage) const { return stage_time(tableau.c[stage], t, t_next); }
};

// Explicit methods see y' = f(t, y), and implicit ones h(t, y, y') = 0, which for an explicit system is y' - f.
template <Precision Scalar>
class System {
 public:
  // The `stage` of residual() is below this.
  static constexpr std::size_t max_stages = 8;

  virtual ~System() = default;

  // An implicit system has no slope().
  [[nodiscard]] virtual bool is_implicit() const = 0;

  // The slopes of the integrals may be left alone unless `with_integrals`.
  virtual void slope(Instant t, const Scalar* y, Scalar* dydt, bool with_integrals) = 0;

  // Evaluates several stages at once, or returns false to have them asked for one by one.
  virtual bool slopes(const StageRun<Scalar>& /*run*/) { return false; }

  // Writes h, followed by the slopes of the integrals as slope() does. Calls for one `stage` tend to repeat its time.
  virtual void residual(std::size_t stage, Instant t, const Scalar* y, const Scalar* rate, Scalar* out,
                        bool with_integrals) = 0;

  // Writes how far f or h can be off through rounding, these `errors` in y, and this `fraction` of any other input.
  virtual void rounding_error(double t, const Scalar* y, const Scalar* rate, const Scalar* errors, Scalar fraction,
                              Scalar* bound) = 0;

  // May correct y, at the end of an adaptive step, by about the error of that step.
  virtual void remove_drift(double /*t*/, Scalar* /*y*/, double /*rtol*/) {}

  // Fixes the point of the matrices  shift * dh/dy' + dh/dy.
  virtual void linearize(double t, const Scalar* y, const Scalar* rate) = 0;

  // Factors those matrices, or returns false if one is singular.
  virtual bool factor(const Shifts<Scalar>& shifts) = 0;

  // Solves for `count` vectors, `stride` apart; see Shifts. An iterative solver aims for errors that are small when
  // multiplied by `weights`, and returns false if it misses.
  virtual bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) = 0;

  // Both costs are counted in evaluations of the model. That of a factorisation is known after linearize(), and that
  // of a solve after factor().
  [[nodiscard]] virtual double factor_cost() const = 0;
  [[nodiscard]] virtual double solve_cost() const = 0;

  // The fraction of the largest state below which solve() cannot tell entries apart. It is known after linearize().
  [[nodiscard]] virtual double resolution() const = 0;

  // A bound on the eigenvalues of df/dy, which may be infinite. It is known after linearize().
  [[nodiscard]] virtual double fastest_rate() const = 0;
};

// Turns the slope f of an explicit system into its residual y' - f.
template <Precision Scalar>
void subtract_from_rate(const Scalar* rate, Scalar* slope, std::size_t width) {
  for (std::size_t i = 0; i < width; i += pack_size) {
    (load(rate + i) - Pack<Scalar>::load_fresh(slope + i)).store(slope + i);
  }
}

}  // namespace costate::detail
