// Chooses the cheapest way to integrate the intervals that is accurate enough. The error of a number of steps is
// estimated by taking twice as many (Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, II.4).
//
// Steps that suit a state at rest need not suit its derivative. So the comparison starts a little beside the plan,
// which excites the fast modes.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>

#include "costate/detail/control/mpc/sizes.hpp"

namespace costate::detail::mpc {

class ResolutionChoice {
 public:
  // The largest error of an interval, relative to the size of the state.
  struct Estimate {
    double error = 0;
    std::size_t state = 0;
    std::size_t interval = 0;
  };

  ResolutionChoice(StageProgram& program, const Sizes& sizes)
      : program_(program),
        sizes_(sizes),
        probe_(program.variables(), program.horizon()),
        coarse_(program.states() + 1, program.horizon()),
        fine_(coarse_) {
    for (std::size_t steps = 1; steps <= program.map().most_steps();
         steps += std::max<std::size_t>(1, std::bit_floor(steps) / 2)) {
      ladder_.push_back({false, steps});
      if (steps <= most_implicit_steps) {
        ladder_.push_back({true, steps});
      }
    }
    const auto work = [](const Resolution& rung) { return rung.steps * (rung.is_implicit ? implicit_work : 1); };
    std::sort(ladder_.begin(), ladder_.end(), [&](const auto& a, const auto& b) { return work(a) < work(b); });
  }

  [[nodiscard]] const Resolution& chosen() const { return ladder_[rung_]; }

  // Of the choice, when it was last examined.
  [[nodiscard]] const Estimate& estimate() const { return estimate_; }

  // Moves on to the first rung that is accurate enough, or else to the best. Returns whether the choice has changed.
  bool refine(const StagePoint& at, double accuracy) {
    const std::size_t before = rung_;
    const StagePoint probe = beside(at);
    estimate_ = compare(probe, chosen());
    for (std::size_t rung = rung_ + 1; rung < ladder_.size() && estimate_.error > accuracy; ++rung) {
      if (const Estimate estimate = examine(probe, ladder_[rung]);
          estimate.error < estimate_.error && is_finite(at, ladder_[rung])) {
        estimate_ = estimate;
        rung_ = rung;
      }
    }
    return rung_ != before;
  }

  // Moves back to the first rung that is accurate enough with a margin, so that the choice does not flip to and fro.
  void coarsen(const StagePoint& at, double accuracy) {
    constexpr double margin = 0.25;
    const StagePoint probe = beside(at);
    for (std::size_t rung = 0; rung < rung_; ++rung) {
      if (examine(probe, ladder_[rung]).error <= margin * accuracy) {
        rung_ = rung;
      }
    }
  }

  void reset() { rung_ = 0; }

 private:
  // An implicit step and its derivatives take about as long as this many explicit ones.
  static constexpr std::size_t implicit_work = 5;
  // Stiffness needs few implicit steps, and an oscillation is cheaper with explicit ones.
  static constexpr std::size_t most_implicit_steps = 64;
  // The probe moves each state by about this share of its size.
  static constexpr double probe_share = 1e-3;
  // Steps that make the probe grow to this error are unstable.
  static constexpr double unstable_error = 0.1;
  // The cost has a say only below this number of steps. Beyond it the cause is a jump in time, as of a reference, and
  // an error in the time of that jump is small already.
  static constexpr std::size_t most_steps_for_cost = 8;

  // If the model is not defined beside the plan, this returns the plan.
  StagePoint beside(const StagePoint& at) {
    probe_ = at.z;
    for (std::size_t i = 0; i < program_.states(); ++i) {
      const double distance = probe_share * generic_weight(i) * sizes_.variables()[i];
      std::for_each(probe_.row(i), probe_.row(i + 1), [=](double& x) { x += distance; });
    }
    program_.map().rates({probe_, at.times}, fine_);
    return {fine_.is_finite(program_.horizon().intervals) ? probe_ : at.z, at.times};
  }

  bool is_finite(const StagePoint& at, const Resolution& resolution) {
    program_.map().integrate(at, resolution, sizes_.variables().data(), false, coarse_);
    return coarse_.is_finite(program_.horizon().intervals);
  }

  // Implicit steps count only where explicit ones are unstable. They do not read the model at their start, and so the
  // comparison can miss a jump.
  Estimate examine(const StagePoint& at, const Resolution& resolution) {
    const bool is_needless = resolution.is_implicit && compare(at, {false, resolution.steps}).error < unstable_error;
    return is_needless ? Estimate{infinity} : compare(at, resolution);
  }

  Estimate compare(const StagePoint& at, const Resolution& resolution) {
    const std::size_t intervals = program_.horizon().intervals;
    const std::size_t n = program_.states();
    const double* const sizes = sizes_.variables().data();
    if (!is_finite(at, resolution)) {
      return {infinity};
    }
    program_.map().integrate(at, {resolution.is_implicit, 2 * resolution.steps}, sizes, false, fine_);
    if (!fine_.is_finite(intervals)) {
      return {infinity};
    }
    Estimate worst;
    for (std::size_t i = 0; i < n; ++i) {
      for (std::size_t k = 0; k < intervals && sizes[i] > 0; ++k) {
        if (const double error = std::abs(coarse_.row(i)[k] - fine_.row(i)[k]); error > worst.error * sizes[i]) {
          worst = {error / sizes[i], i, k};
        }
      }
    }
    double cost_error = 0;
    for (std::size_t k = 0; k < intervals && resolution.steps < most_steps_for_cost; ++k) {
      cost_error += std::abs(coarse_.row(n)[k] - fine_.row(n)[k]) / sizes_.cost();
    }
    worst.error = std::max(worst.error, cost_error);
    return worst;
  }

  StageProgram& program_;
  const Sizes& sizes_;
  List<Resolution> ladder_;  // in the order of their work
  std::size_t rung_ = 0;
  Estimate estimate_;
  StageArray probe_;
  StageArray coarse_;
  StageArray fine_;
};

}  // namespace costate::detail::mpc
