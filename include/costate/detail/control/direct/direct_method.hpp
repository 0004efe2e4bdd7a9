// What a ControlSolver holds. It solves the lowered problem, and puts the result into the user's terms.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/local_optimum.hpp"

namespace costate::detail {

class DirectMethod {
 public:
  DirectMethod(const ControlDefinition& problem, ControlOptions options)
      : problem_(problem), options_(std::move(options)) {
    if (!(options_.tolerance > 0 && options_.time_limit > 0) || options_.intervals < 1 || options_.max_iterations < 1) {
      misuse("the tolerance is ", options_.tolerance, ", intervals ", options_.intervals, ", max_iterations ",
             options_.max_iterations, " and time_limit ", options_.time_limit, ", expected positive numbers");
    }
  }

  void set(const Constants& constants, const Values& values) { set_block(problem_.constants, constants, values); }

  void set_initial_state(const Values& x0) {
    const bool was_traced = static_cast<bool>(problem_.initial);
    problem_.set_initial_state(x0);
    if (was_traced) {
      smooth_.emplace(problem_, Kinks::hidden, options_);
    }
  }

  ControlSolution run() {
    Supervisor supervisor(options_);
    smooth_->restart(problem_, supervisor);
    ControlSolution result = LocalOptimum(*smooth_).find(last_);
    last_ = result.converged ? std::optional<Candidate>(result) : std::nullopt;
    const bool is_loose = smooth_->lowering().has_kinks() && !supervisor.has_interrupted() && !is_tight(result);
    smooth_->lowering().hide(result);
    if (is_loose) {
      // The cost does not grow with one of its absolute values, so a hidden control cannot stand for that.
      Collocator kinked(problem_, Kinks::kept, options_);
      kinked.restart(problem_, supervisor);
      result = LocalOptimum(kinked).find(std::nullopt);
      kinked.lowering().hide(result);
      last_.reset();
    }
    supervisor.explain(result);
    result.iterations = supervisor.iterations();
    result.names = problem_.names.parameters.list(static_cast<std::size_t>(result.parameters.size()));
    result.multipliers = VectorXd(result.multipliers.head(problem_.terminal_count()));
    keep_only_jumps(result);
    return result;
  }

 private:
  // The hidden controls and the sizes of the controls are sampled at this many times.
  static constexpr int samples = 200;
  // A hidden control counts as equal to its absolute value if the difference costs less than this many tolerances.
  static constexpr double looseness = 100;
  // A seam is a switch if a control changes by this share of its magnitude, within this share of the span.
  static constexpr double least_jump = 1e-2;
  static constexpr double instant = 1e-6;

  [[nodiscard]] double sample_time(const Candidate& candidate, int k) const {
    return std::lerp(problem_.start, candidate.final_time, (k + 0.5) / samples);
  }

  [[nodiscard]] bool is_tight(const ControlSolution& result) const {
    double change = 0;
    double size = 0;
    for (int k = 0; k < samples; ++k) {
      const Hamiltonian::Point at = point_of(result, sample_time(result, k));
      Hamiltonian& phase = *smooth_->phases()[phase_at(result, at.t)];
      const VectorXd weights = stack(0, 1, result.costate(at.t).cwiseAbs());
      const VectorXd loose = phase.without_derivatives(at, at.u).head(weights.size());
      const VectorXd tight = phase.tight_control(at);
      change += weights.dot((phase.without_derivatives(at, tight).head(weights.size()) - loose).cwiseAbs());
      size += weights.dot(loose.cwiseAbs());
    }
    const double span = result.final_time - problem_.start;
    size += samples * std::max(std::abs(result.value), cost_floor(smooth_->phases(), result)) / span;
    return result.stop == Stop::infeasible || (result.converged && change <= looseness * options_.tolerance * size);
  }

  void keep_only_jumps(Candidate& result) const {
    Extent controls(problem_.controls);
    for (int k = 0; k < samples && !result.switch_times.empty(); ++k) {
      controls.add(result.control(sample_time(result, k)));
    }
    const double margin = instant * (result.final_time - problem_.start);
    double last = problem_.start;
    std::erase_if(result.switch_times, [&](double t) {
      const Eigen::ArrayXd jump = (result.control(t + margin) - result.control(t - margin)).cwiseAbs();
      const bool is_switch = t - last > margin && result.final_time - t > margin &&
                             (jump > least_jump * controls.magnitudes().array().max(jump)).any();
      last = is_switch ? t : last;
      return !is_switch;
    });
  }

  ControlModel problem_;
  ControlOptions options_;
  std::optional<Collocator> smooth_{std::in_place, problem_, Kinks::hidden, options_};
  std::optional<Candidate> last_;  // the last converged solution, from which the next solve starts
};

}  // namespace costate::detail
