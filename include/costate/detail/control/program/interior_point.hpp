// A primal-dual interior-point method for a BlockProgram. For a falling sequence of mu it minimises the barrier
// function
//
//   f(z) - mu sum_k w_k log s_k   subject to   c(z) + s = 0,
//
// by the Newton steps of newton_system.hpp, shortened until step_filter.hpp accepts them (Waechter and Biegler,
// Mathematical Programming 106, 2006). If no step is accepted, it restores feasibility: the same steps then minimise
// sum r_i^2 / (2 w_i) over the residuals r in place of f. A minimum of that sum above zero shows that no point nearby
// is feasible.
//
// All errors are sums over the mesh, so a tolerance bounds the change of the scaled objective.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "costate/detail/control/program/damping.hpp"
#include "costate/detail/control/program/newton_system.hpp"
#include "costate/detail/control/program/step_filter.hpp"

namespace costate::detail {

enum class ProgramStatus { not_finite, solved, max_iterations, infeasible, diverged, stalled, interrupted };

struct InteriorSettings {
  double barrier;  // the first mu
  double push;     // how far the guess is moved away from its walls
  double tolerance;
  int max_iterations;
  // Is called before each step with the objective and the violation. It returns whether to stop.
  std::function<bool(double, double)> interrupts;
};

class InteriorPoint {
 public:
  InteriorPoint(BlockProgram& program, InteriorSettings settings)
      : program_(program), settings_(std::move(settings)), system_(program), mu_(settings_.barrier) {}

  // The size of the objective is its value at the guess, or `floor` if that is more. See also BlockProgram::scale.
  ProgramStatus run(double floor, bool is_in_doubt) {
    // Under a heavy penalty, the push from a wall would add far more to the objective than it has at the solution.
    place_inside(0);
    const double value = program_.cost(now_.z, residuals_);
    place_inside(settings_.push);
    if (!program_.scale(now_.z, std::max(floor, std::abs(value)), is_in_doubt || std::isnan(value)) || !start()) {
      return ProgramStatus::not_finite;
    }
    while (true) {
      if (const std::optional<ProgramStatus> status = iterate()) {
        return *status;
      }
    }
  }

  [[nodiscard]] const PrimalDual& point() const { return now_; }
  [[nodiscard]] double value() const { return (value_ - program_.penalty(now_.z)) * program_.size_of_objective(); }
  [[nodiscard]] int iterations() const { return iterations_; }

  // After a solve: whether the Lagrangian curves upwards in every direction that the constraints leave.
  bool is_strict_minimum() { return system_.factor(now_, -least_curvature, 0, 0); }

  // The derivative of the scaled Lagrangian, which for a fixed variable is the force that holds it.
  [[nodiscard]] double slope(int variable) const { return system_.slope().size() > 0 ? system_.slope()[variable] : 0; }

 private:
  // Mu falls once the errors are below this multiple of the gap that it leaves, to this share or this power of itself.
  static constexpr double errors_per_gap = 30;
  static constexpr double barrier_share = 0.2;
  static constexpr double barrier_power = 2;
  // The last mu leaves a gap of this share of the tolerance.
  static constexpr double last_gap_share = 0.1;
  // A step uses at most this share of a slack or a force, or 1 - mu if that is more.
  static constexpr double boundary_share = 0.99;
  // It leaves at least this share, which rounding does not swallow.
  static constexpr double least_remainder = 1e-10;
  // A force stays within this factor of what its slack implies.
  static constexpr double force_spread = 1e10;
  // A damping above this has swollen the multipliers, which then call for more of it. They are estimated afresh.
  static constexpr double distorting_damping = 100;
  // The regularity is this share of the violation, which bounds the multipliers where the linearised rows conflict.
  static constexpr double regularity_share = 1e-4;
  // A line search gives up after this many halvings, and tries this many second-order corrections before the first.
  static constexpr int most_halvings = 12;
  static constexpr int most_corrections = 2;
  // No variable moves by more than this many times the largest of them, or than this many sizes.
  static constexpr double longest_step = 10;
  // A step that exceeds a stride is damped more this many times, and then cut short.
  static constexpr int most_shortenings = 2;
  // Restoration ends when the violation has fallen to this share.
  static constexpr double restored_share = 0.1;
  // It has found a minimum when the slope of its objective is below this share of the violation.
  static constexpr double flat_share = 1e-6;
  // An imbalance of the forces costs its product with the distance that is left, which is far less than one size.
  static constexpr double imbalance_per_error = 100;
  // Below this mu, that holds for lowering mu as well.
  static constexpr double small_barrier = 1e-7;
  // If the errors have not halved in this many steps, this multiple of the tolerance is accepted. Rounding, or a
  // direction in which the objective is flat, keeps them there.
  static constexpr int patience = 4;
  static constexpr double acceptable_multiple = 100;
  // Multipliers that are estimated to be larger than this come from a poor guess, and start at zero instead.
  static constexpr double largest_first_multiplier = 1e3;
  // The objective is scaled anew if restoration has raised it to this. Its guess then gave it far too small a size.
  static constexpr double largest_value = 1e4;
  // A smaller curvature may come from the barrier alone.
  static constexpr double least_curvature = 1e-4;
  // A scaled variable or objective beyond this grows without bound.
  static constexpr double unbounded = 1e12;

  struct Trial {
    VectorXd z;
    Eigen::ArrayXd slacks;
    VectorXd residuals{};
    double value = 0;
  };

  [[nodiscard]] const Eigen::ArrayXd& weights() const { return system_.wall_weights(); }
  [[nodiscard]] bool is_restoring() const { return restore_to_ > 0; }

  void place_inside(double share) {
    now_.z.resize(std::ssize(program_.variables()));
    std::ranges::transform(program_.variables(), now_.z.data(), [&](const BlockProgram::Variable& variable) {
      const double push = share * std::min(variable.size, variable.upper - variable.lower);
      return variable.scaled(std::clamp(variable.guess, variable.lower + push, variable.upper - push));
    });
    now_.multipliers.setZero(std::ssize(program_.rows()));
  }

  bool start() {
    VectorXd c;
    program_.fade(mu_);
    value_ = program_.evaluate(now_.z, c);
    now_.slacks.resize(weights().size());
    for (Index k = 0; k < weights().size(); ++k) {
      const auto [owner, sign, bound] = system_.walls()[k];
      const bool is_strict = sign == 0 && program_.rows()[owner].kind == BlockProgram::Kind::strict_inequality;
      now_.slacks[k] = sign == 0
                           ? std::max(std::abs(c[owner]), (is_strict ? epsilon<double> : settings_.push) * weights()[k])
                           : sign * (bound - now_.z[owner]);
    }
    residuals_ = system_.residuals(c, now_.slacks);
    filter_ = StepFilter(residuals_.lpNorm<1>());
    return estimate_multipliers();
  }

  // Fits the multipliers and the forces to the gradient by least squares, which is a step without the Hessian.
  bool estimate_multipliers() {
    now_.multipliers.setZero();
    const Eigen::ArrayXd central = mu_ * weights() / now_.slacks;
    set_forces(central);
    if (!program_.linearize(now_.z, 1, now_.multipliers, derivatives_)) {
      return false;
    }
    derivatives_.hessian.clear();
    system_.assemble(derivatives_, now_.multipliers);
    if (system_.factor(now_, 1, 0, 0)) {
      const PrimalDual step = system_.step(now_, VectorXd::Zero(residuals_.size()), mu_ * weights());
      if (step.multipliers.lpNorm<1>() <= largest_first_multiplier * static_cast<double>(residuals_.size())) {
        now_.multipliers += step.multipliers;
        set_forces((now_.forces + step.forces).max(central));
      }
    }
    return true;
  }

  void set_forces(const Eigen::ArrayXd& forces) {
    const Eigen::ArrayXd central = mu_ * weights() / now_.slacks;
    now_.forces = forces.min(force_spread * central).max(central / force_spread);
    for (Index k = 0; k < forces.size(); ++k) {
      if (system_.walls()[k].sign == 0) {
        now_.multipliers[system_.walls()[k].owner] = now_.forces[k];
      }
    }
  }

  // Takes one step, or returns how the search has ended.
  std::optional<ProgramStatus> iterate() {
    violation_ = residuals_.lpNorm<1>();
    if (is_restoring() && violation_ <= restore_to_) {
      restore_to_ = 0;
      mu_ = mu_before_restoring_;
      if (value_ > largest_value) {
        program_.enlarge_objective(value_);
        value_ = trial_at(now_, 0).value;
      }
      filter_.clear();
      estimate_multipliers();
    }
    if (!program_.linearize(now_.z, is_restoring() ? 0 : 1, now_.multipliers, derivatives_)) {
      return ProgramStatus::stalled;
    }
    system_.assemble(derivatives_, now_.multipliers);
    if (const std::optional<ProgramStatus> status = is_restoring() ? judge_restoration() : judge()) {
      return status;
    }
    if (!(now_.z.lpNorm<Eigen::Infinity>() < unbounded && value_ > -unbounded)) {
      return ProgramStatus::diverged;
    }
    if (iterations_ == settings_.max_iterations) {
      return ProgramStatus::max_iterations;
    }
    if (settings_.interrupts(value(), violation_)) {
      return ProgramStatus::interrupted;
    }
    ++iterations_;
    if (const std::optional<PrimalDual> step = find_step(); step && search_line(*step)) {
      failures_ = 0;
      if (!is_restoring() && damping_.value() > distorting_damping) {
        estimate_multipliers();
      }
      return std::nullopt;
    }
    return recover();
  }

  [[nodiscard]] double gap_at(double mu) const { return mu * std::max(weights().sum(), 1.0); }

  // Lowers mu as far as the errors allow.
  void lower_barrier(double error, double last_gap) {
    const double last = last_gap / gap_at(1);
    while (mu_ > last &&
           std::max(error, (now_.slacks * now_.forces - mu_ * weights()).abs().sum()) <= errors_per_gap * gap_at(mu_)) {
      mu_ = std::max(last, std::min(barrier_share * mu_, std::pow(mu_, barrier_power)));
      filter_.clear();
    }
  }

  std::optional<ProgramStatus> judge() {
    const double imbalance = system_.size_of_imbalance(now_.forces);
    error_ = std::max({imbalance / imbalance_per_error, violation_, (now_.slacks * now_.forces).sum()});
    idle_ = 2 * error_ < least_error_ ? 0 : idle_ + 1;
    least_error_ = idle_ == 0 ? error_ : least_error_;
    if (error_ <= settings_.tolerance * (idle_ >= patience ? acceptable_multiple : 1)) {
      return ProgramStatus::solved;
    }
    lower_barrier(std::max(imbalance / (mu_ > small_barrier ? 1 : imbalance_per_error), violation_),
                  last_gap_share * settings_.tolerance);
    if (const double penalty = program_.penalty(now_.z); program_.fade(mu_)) {
      value_ += program_.penalty(now_.z) - penalty;
      program_.linearize(now_.z, 1, now_.multipliers, derivatives_);
      system_.assemble(derivatives_, now_.multipliers);
    }
    return std::nullopt;
  }

  std::optional<ProgramStatus> judge_restoration() {
    const double error = std::max(system_.size_of_imbalance(now_.forces), stretched(residuals_).lpNorm<1>());
    const double flat = flat_share * violation_;
    if (error <= flat && gap_at(mu_) <= flat * violation_) {
      return ProgramStatus::infeasible;
    }
    lower_barrier(error * violation_, flat * violation_ / 2);
    return std::nullopt;
  }

  // During restoration a row gives way in proportion to its multiplier.
  [[nodiscard]] VectorXd stretched(const VectorXd& residuals) const {
    return is_restoring() ? residuals - system_.row_weights().cwiseProduct(now_.multipliers) : residuals;
  }

  // After a failed step it tries a more strongly damped one, and then restoration.
  std::optional<ProgramStatus> recover() {
    if (!is_restoring() && error_ <= acceptable_multiple * settings_.tolerance) {
      return ProgramStatus::solved;
    }
    ++failures_;
    if (!is_restoring() && violation_ > acceptable_multiple * settings_.tolerance && failures_ > 1) {
      restore_to_ = restored_share * violation_;
      mu_before_restoring_ = mu_;
      mu_ = std::min(mu_, std::pow(restore_to_, 2) / gap_at(errors_per_gap));
      now_.multipliers = residuals_.cwiseQuotient(system_.row_weights());
      set_forces(mu_ * weights() / now_.slacks);
      damping_.start_next_at(violation_);
      failures_ = 0;
      return std::nullopt;
    }
    filter_.clear();
    if (damping_.after_failure()) {
      return std::nullopt;
    }
    return is_restoring() ? ProgramStatus::infeasible : ProgramStatus::stalled;
  }

  bool factor() {
    const double regularity = is_restoring() ? 0 : regularity_share * std::min(violation_, 1.0);
    return damping_.find(
        [&](double damping) { return system_.factor(now_, damping, is_restoring() ? 1 : 0, regularity); });
  }

  // The largest share of a step that keeps these values positive.
  [[nodiscard]] double reach(const Eigen::ArrayXd& values, const Eigen::ArrayXd& changes) const {
    const double share = std::max(boundary_share, 1 - std::max(mu_, least_remainder));
    return values.size() == 0 ? 1 : share / std::max(share, (-changes / values).maxCoeff());
  }

  [[nodiscard]] double longest_share(const PrimalDual& step) const {
    const double longest = longest_step * std::max(1.0, now_.z.lpNorm<Eigen::Infinity>());
    return std::min({reach(now_.slacks, step.slacks), stride_share(step), longest / step.z.lpNorm<Eigen::Infinity>()});
  }

  Trial trial_at(const PrimalDual& step, double length) {
    Trial trial{now_.z + length * step.z, now_.slacks + length * step.slacks};
    VectorXd c;
    trial.value = program_.evaluate(trial.z, c);
    // A slack that is smaller than the room that its row has gains in both the violation and the barrier by growing.
    for (Index k = 0; k < trial.slacks.size(); ++k) {
      const auto [owner, sign, bound] = system_.walls()[k];
      trial.slacks[k] = sign == 0 ? std::max(trial.slacks[k], -c[owner]) : trial.slacks[k];
    }
    trial.residuals = system_.residuals(std::move(c), trial.slacks);
    return trial;
  }

  [[nodiscard]] StepFilter::Merit merit_of(double value, const VectorXd& residuals,
                                           const Eigen::ArrayXd& slacks) const {
    const double objective = is_restoring() && std::isfinite(value)
                                 ? residuals.cwiseAbs2().cwiseQuotient(system_.row_weights()).sum() / 2
                                 : value;
    return {residuals.lpNorm<1>(), objective - mu_ * (weights() * slacks.log()).sum()};
  }

  // The slope of the merit's value along a step.
  [[nodiscard]] double slope_along(const PrimalDual& step) const {
    const double barrier = -mu_ * (weights() * step.slacks / now_.slacks).sum();
    if (is_restoring()) {
      return barrier +
             residuals_.dot(now_.multipliers + step.multipliers - residuals_.cwiseQuotient(system_.row_weights()));
    }
    return barrier + derivatives_.gradient.dot(step.z);
  }

  // The share of a step at which some variable has gone its stride.
  [[nodiscard]] double stride_share(const PrimalDual& step) const {
    double share = infinity;
    for (Index i = 0; i < step.z.size(); ++i) {
      share =
          std::min(share, program_.variables()[i].stride * std::max(1.0, std::abs(now_.z[i])) / std::abs(step.z[i]));
    }
    return share;
  }

  // Damping shortens a step in the directions where it is too long, which is better than shortening all of it.
  std::optional<PrimalDual> find_step() {
    for (int attempt = 0; factor(); ++attempt) {
      PrimalDual step = system_.step(now_, stretched(residuals_), mu_ * weights());
      if (attempt == most_shortenings || stride_share(step) >= reach(now_.slacks, step.slacks)) {
        return step;
      }
      damping_.raise_next();
    }
    return std::nullopt;
  }

  bool search_line(const PrimalDual& step) {
    const Eigen::ArrayXd targets = mu_ * weights();
    const StepFilter::Merit merit = merit_of(value_, residuals_, now_.slacks);
    const double slope = slope_along(step);
    double length = longest_share(step);
    const auto accepts = [&](const Trial& trial) {
      const StepFilter::Merit there = merit_of(trial.value, trial.residuals, trial.slacks);
      return is_restoring() ? StepFilter::falls(merit.value, there.value, length * slope)
                            : filter_.accepts(merit, there, slope, length);
    };
    for (int halvings = 0; halvings <= most_halvings && step.z.allFinite(); ++halvings, length /= 2) {
      Trial trial = trial_at(step, length);
      if (accepts(trial)) {
        damping_.after_step(length, halvings);
        move_to(std::move(trial), step, length);
        return true;
      }
      // The curvature of the constraints may have spoilt a good step. A correction takes out what it has added.
      VectorXd sum = residuals_;
      double corrected_length = length;
      for (int k = 0; halvings == 0 && k < most_corrections && !is_restoring() && std::isfinite(trial.value); ++k) {
        sum = corrected_length * sum + trial.residuals;
        const PrimalDual corrected = system_.step(now_, sum, targets);
        corrected_length = longest_share(corrected);
        trial = trial_at(corrected, corrected_length);
        if (accepts(trial)) {
          move_to(std::move(trial), corrected, corrected_length);
          return true;
        }
      }
    }
    return false;
  }

  void move_to(Trial trial, const PrimalDual& step, double length) {
    now_.z = std::move(trial.z);
    now_.slacks = std::move(trial.slacks);
    residuals_ = std::move(trial.residuals);
    value_ = trial.value;
    now_.multipliers += length * step.multipliers;
    set_forces(now_.forces + reach(now_.forces, step.forces) * step.forces);
  }

  BlockProgram& program_;
  InteriorSettings settings_;
  NewtonSystem system_;
  StepFilter filter_;
  Damping damping_;
  BlockProgram::Linearization derivatives_;
  PrimalDual now_;
  VectorXd residuals_;
  double value_ = not_a_number;
  double violation_ = not_a_number;
  double mu_;
  double mu_before_restoring_ = 0;
  double restore_to_ = 0;  // the violation at which restoration ends, or 0 outside it
  double error_ = infinity;
  double least_error_ = infinity;
  int idle_ = 0;      // the steps since the error last halved
  int failures_ = 0;  // of the line search, in a row
  int iterations_ = 0;
};

}  // namespace costate::detail
