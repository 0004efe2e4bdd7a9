// One step of a Radau IIA method; see collocation_tableau.hpp. The stage equations
//
//   h(t + c_i h, y + Z_i, (D Z)_i / h) = 0
//
// are solved by simplified Newton iterations, which T splits into one system  (lambda / h) h_y' + h_y  for each
// eigenvalue lambda of D. The error estimate is the residual of the polynomial where it was not made to vanish, solved
// with the real one of these matrices: at the start of the step, which is Hairer and Wanner's estimate (section IV.8),
// and inside it. Only the latter sees that the dense output of a stiff or algebraic variable is poor, and the
// reverse pass reads that output.
//
// Radau IIA is L-stable, solves h = 0 directly, index-1 DAEs included, and its polynomial is the dense output. Five
// stages were chosen over three and seven by measurement. Implicit Euler is the same engine with one stage.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/error_norm.hpp"
#include "costate/detail/integrate/method.hpp"
#include "costate/detail/integrate/methods/collocation_tableau.hpp"

namespace costate::detail {

template <Precision Scalar>
class Radau final : public Method<Scalar> {
 public:
  // Without `adaptive` there is no shorter step to fall back on, so the iteration goes on for longer.
  Radau(std::shared_ptr<const CollocationTableau> tableau, bool adaptive, ErrorNorm<Scalar>& norm, Work& work)
      : tableau_(std::move(tableau)),
        s_(tableau_->stages()),
        adaptive_(adaptive),
        norm_(norm),
        work_(work),
        start_slope_(tableau_->at(0).second),
        inside_(tableau_->at(inside)) {}

  void reshape(Shape shape) override {
    shape_ = shape;
    width_ = shape.state_width();
    for (Buffer<Scalar>* stages : {&z_, &rates_, &change_, &mixed_}) {
      stages->assign(s_ * width_, 0);
    }
    for (Buffer<Scalar>* vector : {&start_, &rate_, &point_, &slope_, &weights_, &defect_}) {
      vector->assign(shape.width(), 0);
    }
    residuals_.assign(s_ * shape.width(), 0);
    last_.assign((s_ + 1) * width_, 0);
    terms_.clear();
    for (std::size_t i = 0; i < s_; ++i) {
      terms_.push_back({static_cast<Scalar>(tableau_->b[i]), residual(i)});
    }
    restart();
  }

  void restart() override {
    last_h_ = 0;
    factored_h_ = 0;
    contraction_ = 1;
    kept_steps_ = 0;
    restarted_ = true;
  }

  [[nodiscard]] bool is_implicit() const override { return true; }
  [[nodiscard]] bool has_rate_of_step() const override { return !restarted_; }
  void forget_factors() { stale_ = true; }

  void set_rate(const Scalar* rate) override { std::copy_n(rate, shape_.states, rate_.begin()); }

  void carry_on() override {
    coefficients(last_.data(), width_);
    std::copy_n(rates_.data() + (s_ - 1) * width_, width_, rate_.begin());
    last_h_ = h_;
    restarted_ = false;
  }

  void save_or_restore(Snapshot& snapshot) override {
    snapshot(last_h_, factored_h_, contraction_, kept_steps_, restarted_, stale_, costly_, rate_, last_);
  }

  // Returns the length for the next step: `proposal`, or the present length if that is near enough to be worth the
  // factorisation that it saves.
  double settle(double proposal) override {
    const bool in_rounding = norm_.allows_for_rounding();
    const double wanted = costly_ && !in_rounding ? costly_margin * proposal : proposal;
    const double ratio = wanted / std::abs(h_);
    const double worthwhile =
        in_rounding || kept_steps_ >= long_kept_steps ? modest_growth : reuse_limits().most_growth;
    const bool keep =
        !stale_ && ratio > reuse_limits().least_growth && ratio < std::min(worthwhile, reuse_limits().most_growth);
    kept_steps_ = keep ? kept_steps_ + 1 : 0;
    return keep ? std::abs(h_) : wanted;
  }

  bool step(System<Scalar>& system, const StepTimes& times, const Scalar* y, Scalar* y_next) override {
    is_retry_ = times.begin == t_;
    t_ = times.begin;
    t_next_ = times.end;
    h_ = times.length;
    y_next_ = y_next;
    met_rounding_ = false;
    std::copy_n(y, shape_.width(), start_.begin());
    predict(system.is_implicit());
    const bool reuse = !stale_ && std::abs(h_ - factored_h_) <= reuse_limits().most_mismatch * std::abs(h_);
    bool solved = (reuse || factor(system, restarted_)) && iterate(system, false);
    if (!solved && (reuse || !adaptive_)) {
      last_h_ = adaptive_ ? last_h_ : 0;
      predict(system.is_implicit());
      solved = factor(system, restarted_) && iterate(system, !adaptive_);
    }
    last_failed_ = !solved;
    if (!solved) {
      last_h_ = 0;
      stale_ = true;
    } else {
      finish(system);
    }
    return solved;
  }

  void estimate_error(System<Scalar>& system, bool dense, Scalar* error, Scalar* /*coarse_error*/) override {
    mix<1>(start_slope_.data(), 1 / h_, z_.data(), width_, slope_.data());
    std::copy_n(start_.begin(), width_, point_.begin());
    bool solved = correct(system, t_, error);
    if (!dense && (restarted_ || (is_retry_ && system.is_implicit()))) {
      // A jump may have started a transient far shorter than the step, which the step rightly damps. And an algebraic
      // variable that fell steeply in the last step starts with the rounding of that step, which no shorter one cures.
      solved = solved && correct(system, t_, error);
    }
    if (shape_.integrals > 0) {
      estimate_integrals(system, error);
    }
    for (std::size_t i = 0; i < shape_.width(); i += pack_size) {
      (static_cast<Scalar>(solved ? weight_of_start : not_a_number) * load(error + i)).store(error + i);
    }
    if (dense) {
      mix<1>(inside_.second.data(), 1 / h_, z_.data(), width_, slope_.data());
      mix<1>(inside_.first.data(), 1, z_.data(), width_, point_.data());
      add_scaled(point_.data(), 1, start_.data(), width_);
      const auto nan_if_unsolved =
          static_cast<Scalar>(correct(system, stage_time(inside, t_, t_next_), mixed_.data()) ? 0 : not_a_number);
      for (std::size_t i = 0; i < width_; i += pack_size) {
        (magnitude(load(error + i)) + magnitude(load(mixed_.data() + i)) + nan_if_unsolved).store(error + i);
      }
    }
  }

  [[nodiscard]] int error_exponent() const override { return static_cast<int>(s_) + 1; }
  [[nodiscard]] std::size_t degree() const override { return s_; }
  [[nodiscard]] std::span<const WeightedSlope<Scalar>> quadrature() const override { return terms_; }
  [[nodiscard]] const Scalar* rate() const override { return rate_.data(); }

  bool interpolate(System<Scalar>& /*system*/, Scalar* r) override {
    coefficients(r, padded(shape_.states));
    return true;
  }

  // Only true rounding counts here: the solve would not damp larger errors in the way that the equations do.
  void measure_rounding(System<Scalar>& system, double /*rtol*/, Scalar* rounding) override {
    // An iteration that has diverged would make the rounding look enormous.
    if (last_failed_) {
      predict(false);
    }
    sample_rounding(system, s_ / 2, rounding);
    // Corrections that were all rounding show its size directly.
    std::fill_n(mixed_.begin(), width_, 0);
    if (met_rounding_) {
      for (std::size_t j = 0; j < s_; ++j) {
        keep_largest(change_.data() + j * width_);
      }
    }
    for (const std::size_t period : {1U, 2U}) {  // two patterns of signs, since either may cancel
      for (std::size_t i = 0; i < width_; ++i) {
        point_[i] = i % period == 0 ? rounding[i] : -rounding[i];
      }
      if (factored_h_ != 0 && system.solve(point_.data(), 1, 0, weights_.data())) {
        keep_largest(point_.data());
      }
    }
    // The integrands read the states, and inherit the rounding that the solve has spread among those.
    if (shape_.integrals > 0 && std::abs(h_) < shortest_cure * epsilon<double> * std::abs(t_)) {
      sample_rounding(system, s_ / 2, rounding, mixed_.data());
    }
    for (std::size_t i = 0; i < shape_.width(); ++i) {
      rounding[i] = rounding_margin * (i < width_ ? mixed_[i] : static_cast<Scalar>(std::abs(h_)) * rounding[i]);
    }
    // An algebraic variable starts with the error that the last iteration has left, which no shorter step cures.
    if (system.is_implicit() && !restarted_ && factored_h_ != 0) {
      std::copy_n(start_.begin(), width_, point_.begin());
      std::copy_n(rate_.begin(), width_, slope_.begin());
      if (correct(system, t_, mixed_.data()) && all_finite(mixed_.data(), width_)) {
        std::transform(rounding, rounding + width_, mixed_.data(), rounding,
                       [](Scalar own, Scalar inherited) { return own + std::abs(inherited); });
      }
    }
  }

  [[nodiscard]] std::optional<std::size_t> not_finite_entry() const override {
    const std::size_t entry = first_not_finite(residuals_.data(), residuals_.size());
    return entry < residuals_.size() ? std::optional(entry % shape_.width()) : std::nullopt;
  }

  // Whether the iteration ended at the level of rounding and short of the tolerance.
  [[nodiscard]] bool met_rounding() const { return met_rounding_; }

  // The equation whose residual in the last iteration was largest against its rounding.
  std::size_t worst_equation(System<Scalar>& system) {
    sample_rounding(system, s_ - 1, defect_.data());
    const auto badness = [&](std::size_t i) {
      return std::abs(residual(s_ - 1)[i]) / (defect_[i] + std::numeric_limits<Scalar>::min());
    };
    std::size_t worst = 0;
    for (std::size_t i = 1; i < shape_.states; ++i) {
      worst = badness(i) > badness(worst) ? i : worst;
    }
    return worst;
  }

 private:
  // How long factors are kept. Where they are costly, shorter steps and slower iterations are the lesser evil.
  struct Reuse {
    // The length of the step is kept while the proposal lies between these multiples of it.
    double least_growth;
    double most_growth;
    // Factors serve a step whose length differs from theirs by at most this fraction.
    double most_mismatch;
    // The Jacobian is renewed after an iteration that contracted more slowly than this.
    double slowest_contraction;
    // The first ratio of two corrections is not believed below this.
    double least_first_contraction;
  };
  static constexpr Reuse cheap_factors{.least_growth = 0.97,
                                       .most_growth = 1.1,
                                       .most_mismatch = 0.02,
                                       .slowest_contraction = 0.01,
                                       .least_first_contraction = 0};
  static constexpr Reuse costly_factors{.least_growth = 0.7,
                                        .most_growth = 3,
                                        .most_mismatch = 0.1,
                                        .slowest_contraction = 0.4,
                                        .least_first_contraction = 0.2};
  // Factors count as costly if they take longer than this many iterations.
  static constexpr double costly_iterations = 5;
  // A rejection would cost a factorisation too, so a step with costly factors takes only this share of the proposal.
  static constexpr double costly_margin = 0.7;
  // An error that is all rounding is the same at any length, and never asks for a much longer step. So a modest growth
  // is accepted while rounding is allowed for, or once a length has been kept for so many steps.
  static constexpr double modest_growth = 1.2;
  static constexpr int long_kept_steps = 8;

  // The last step's polynomial predicts the stages of a step that is at most this many times as long.
  static constexpr double farthest_prediction = 6;
  // The iteration ends when the error that it leaves is this share of the tolerance,
  static constexpr double goal = 0.01;
  // or when a correction is so small that the rate of contraction does not matter.
  static constexpr double negligible_correction = 1e-3 * goal;
  // An adaptive step gives up early, since it can be shortened. A fixed one cannot.
  static constexpr int most_iterations = 15;
  static constexpr int most_thorough_iterations = 100;
  // The first corrections say little about convergence, since each may move entries that were still zero.
  static constexpr int iterations_before_giving_up = 3;
  // The first iteration has no ratio of its own. It takes that of the last step times a margin, and at least this.
  static constexpr double contraction_margin = 4;
  static constexpr double least_expected_contraction = 1e-3;
  // Above this ratio the corrections count as no longer shrinking.
  static constexpr double stalled_contraction = 0.5;
  // Above this ratio the residual is compared with its rounding, and counts as solved within so many times that.
  static constexpr double suspicious_contraction = 0.3;
  static constexpr Scalar residual_roundings = 200;
  // The correction of an iterative solver that gave up is progress, but no sign of convergence. This is added to its
  // size.
  static constexpr double unsolved_penalty = 1e6;

  // The error is also estimated at this fraction of the step, which lies between two stages.
  static constexpr double inside = 0.4;
  // The residual at the start is several times that inside, so it has this weight.
  static constexpr double weight_of_start = 0.1;
  // Rounding is sampled at one stage and with two patterns of signs only, so the allowance has this margin.
  static constexpr Scalar rounding_margin = 16;
  // Shorter steps cure what the integrals inherit from the rounding of the states. So it is excused only in a step
  // below this many roundings of t, which cannot get much shorter.
  static constexpr double shortest_cure = 1e4;

  [[nodiscard]] const Reuse& reuse_limits() const { return costly_ ? costly_factors : cheap_factors; }

  // Raises each of the first entries of mixed_ to the magnitude of that entry of `values`.
  void keep_largest(const Scalar* values) {
    for (std::size_t i = 0; i < width_; ++i) {
      mixed_[i] = std::max(mixed_[i], std::abs(values[i]));
    }
  }

  Scalar* residual(std::size_t stage) { return residuals_.data() + stage * shape_.width(); }
  [[nodiscard]] Instant time(std::size_t stage) const { return stage_time(tableau_->c[stage], t_, t_next_); }

  // out_i = factor * sum_j matrix_ij in_j, for one row or for all; the vectors of `in` are `stride` apart.
  template <std::size_t Rows = 0>
  void mix(const double* matrix, double factor, const Scalar* in, std::size_t stride, Scalar* out) const {
    mix_rows(matrix, Rows == 0 ? s_ : Rows, static_cast<Scalar>(factor), in, stride, width_, out);
  }

  [[gnu::noinline]] void mix_rows(const double* matrix, std::size_t rows, Scalar factor, const Scalar* in,
                                  std::size_t stride, std::size_t width, Scalar* out) const {
    constexpr std::size_t s = radau_stages;
    if (s_ == 1) {
      std::transform(in, in + width, out, [&](Scalar value) { return factor * static_cast<Scalar>(*matrix) * value; });
      return;
    }
    for (std::size_t k = 0; k < width; k += pack_size) {
      std::array<Pack<Scalar>, s> stages;
#pragma GCC unroll 8
      for (std::size_t j = 0; j < s; ++j) {
        stages[j] = load(in + j * stride + k);
      }
      for (std::size_t i = 0; i < rows; ++i) {
        Pack<Scalar> sum;
#pragma GCC unroll 8
        for (std::size_t j = 0; j < s; ++j) {
          sum += static_cast<Scalar>(matrix[i * s + j]) * stages[j];
        }
        (factor * sum).store(out + i * width + k);
      }
    }
  }

  // Writes the coefficients of the dense output.
  void coefficients(Scalar* r, std::size_t width) const {
    std::copy_n(start_.begin(), width, r);
    mix_rows(tableau_->dense.data(), s_, 1, z_.data(), width_, width, r + width);
  }

  // Guesses the stages, from the last step's polynomial if there is one.
  void predict(bool implicit_system) {
    for (std::size_t i = 0; i < s_; ++i) {
      Scalar* const z = z_.data() + i * width_;
      if (last_h_ != 0 && std::abs(h_) <= farthest_prediction * std::abs(last_h_) && tableau_->c.back() == 1) {
        evaluate_piece(last_.data(), s_, width_, static_cast<Scalar>(1 + tableau_->c[i] * h_ / last_h_), z);
        add_scaled(z, -1, start_.data(), width_);
      } else {
        std::fill_n(z, width_, 0);
        add_scaled(z, static_cast<Scalar>(implicit_system ? tableau_->c[i] * h_ : 0), rate_.data(),
                   padded(shape_.states));
      }
    }
    mix(tableau_->d.data(), 1 / h_, z_.data(), width_, rates_.data());
  }

  const Scalar* stage_point(std::size_t stage) {
    for (std::size_t k = 0; k < width_; k += pack_size) {
      (load(start_.data() + k) + load(z_.data() + stage * width_ + k)).store(point_.data() + k);
    }
    return point_.data();
  }

  // Takes a new Jacobian and factors it. It is usually taken in the middle of the step, which is closest to all stages.
  bool factor(System<Scalar>& system, bool at_start) {
    const std::size_t middle = s_ / 2;
    if (at_start && adaptive_) {
      system.linearize(t_, start_.data(), rate_.data());
    } else {
      system.linearize(time(middle), stage_point(middle), rates_.data() + middle * width_);
    }
    const Weights& lambda = tableau_->eigenvalues;
    Shifts<Scalar> shifts;
    for (std::size_t lane = 0; lane < pack_size; ++lane) {
      const bool pair = lane > 0 && 2 * lane < s_;
      shifts.real[lane] = static_cast<Scalar>(lambda[pair ? 2 * lane - 1 : 0] / h_);
      shifts.imaginary[lane] = static_cast<Scalar>(pair ? lambda[2 * lane] / h_ : 0);
    }
    ++work_.factorizations;
    norm_.resolve_down_to(system.resolution());
    factored_h_ = system.factor(shifts) ? h_ : 0;
    costly_ = system.factor_cost() > costly_iterations * (system.solve_cost() + static_cast<double>(s_));
    return factored_h_ != 0;
  }

  void evaluate_stages(System<Scalar>& system, bool with_integrals) {
    for (std::size_t i = 0; i < s_; ++i) {
      system.residual(i, time(i), stage_point(i), rates_.data() + i * width_, residual(i), with_integrals);
    }
    work_.evaluations += s_;
  }

  // Takes one iteration, and returns the size of its correction against the tolerance, or NaN.
  double improve(System<Scalar>& system) {
    evaluate_stages(system, false);
    mix(tableau_->t_inverse.data(), 1, residuals_.data(), shape_.width(), mixed_.data());
    const bool solved = system.solve(mixed_.data(), s_, width_, weights_.data());
    if (!solved && adaptive_) {
      return not_a_number;
    }
    mix(tableau_->t.data(), -1, mixed_.data(), width_, change_.data());
    add_scaled(z_.data(), 1, change_.data(), z_.size());
    mix(tableau_->d.data(), 1 / h_, z_.data(), width_, rates_.data());
    weigh();
    Pack<Scalar> sum;
    for (std::size_t i = 0; i < s_; ++i) {
      for (std::size_t k = 0; k < width_; k += pack_size) {
        const Pack<Scalar> ratio = load(change_.data() + i * width_ + k) * load(weights_.data() + k);
        sum += ratio * ratio;
      }
    }
    return std::sqrt(sum.sum() / static_cast<double>(s_ * shape_.states)) + (solved ? 0 : unsolved_penalty);
  }

  // Writes the end of the step, and the weights of the norm there.
  void weigh() {
    mix<1>(tableau_->end.data(), 1, z_.data(), width_, y_next_);
    add_scaled(y_next_, 1, start_.data(), width_);
    norm_.weigh(start_.data(), y_next_, weights_.data());
  }

  void track_contraction(int iteration, double ratio) {
    // The first correction also removes what is easy, so the ratio to the second flatters the iteration.
    const double expected = std::max(contraction_margin * contraction_, least_expected_contraction);
    contraction_ =
        iteration == 1 ? expected : std::max(ratio, iteration == 2 ? reuse_limits().least_first_contraction : 0.0);
  }

  // Solves the stage equations, or returns false. With `thorough`, each iteration has a new Jacobian.
  bool iterate(System<Scalar>& system, bool thorough) {
    const int most = thorough ? most_thorough_iterations : most_iterations;
    weigh();
    double last = infinity;
    for (int iteration = 1; iteration <= most; ++iteration) {
      const double size = improve(system);
      if (std::isnan(size)) {
        return false;
      }
      track_contraction(iteration, size / last);
      const bool knows_contraction = iteration > 2;
      // Corrections that have stopped shrinking inside the tolerance are rounding.
      const bool has_stalled = knows_contraction && contraction_ > stalled_contraction;
      if (size * contraction_ <= goal * (1 - contraction_) || size <= (has_stalled ? 1 : negligible_correction)) {
        stale_ = knows_contraction && contraction_ > reuse_limits().slowest_contraction;
        contraction_ = std::min(contraction_, 1.0);
        return true;
      }
      if (knows_contraction && contraction_ > suspicious_contraction && is_solved_to_rounding(system)) {
        met_rounding_ = true;
        stale_ = false;
        contraction_ = 1;
        return true;
      }
      if (thorough && !factor(system, false)) {
        return false;
      }
      if (!thorough && iteration > iterations_before_giving_up && size * std::pow(contraction_, most - iteration) > 1) {
        return false;
      }
      last = size;
    }
    return false;
  }

  // Completes a step whose stages have been found.
  void finish(System<Scalar>& system) {
    if (shape_.integrals > 0) {
      evaluate_stages(system, true);
      const std::size_t count = shape_.width() - width_;
      mix_rows(tableau_->b.data(), 1, static_cast<Scalar>(h_), residuals_.data() + width_, shape_.width(), count,
               y_next_ + width_);
      add_scaled(y_next_ + width_, 1, start_.data() + width_, count);
    }
    if (adaptive_) {
      restart_multipliers();
    }
  }

  // A multiplier has no history, so it starts where its stage values say, whatever it was before.
  void restart_multipliers() {
    for (std::size_t k = padded(shape_.states); k < width_; ++k) {
      Scalar shift = 0;
      for (std::size_t j = 0; j < s_; ++j) {
        shift += static_cast<Scalar>(tableau_->c[j] * start_slope_[j]) * z_[j * width_ + k];
      }
      start_[k] += shift;
      for (std::size_t j = 0; j < s_; ++j) {
        z_[j * width_ + k] -= shift;
      }
    }
  }

  // Moves point_ by a Newton correction towards the solution with the slope slope_, and writes that correction.
  bool correct(System<Scalar>& system, Instant t, Scalar* correction) {
    system.residual(s_, t, point_.data(), slope_.data(), defect_.data(), false);
    ++work_.evaluations;
    std::copy_n(defect_.begin(), width_, correction);
    const bool solved = system.solve(correction, 1, 0, weights_.data());
    add_scaled(point_.data(), -1, correction, width_);
    return solved;
  }

  // Compares the integrand at the corrected start with its extrapolation from the stages.
  void estimate_integrals(System<Scalar>& system, Scalar* error) {
    const std::size_t count = shape_.width() - width_;
    std::array<double, System<Scalar>::max_stages> extrapolation{};
    for (std::size_t j = 0; j < s_; ++j) {
      extrapolation[j] = tableau_->c[j] * start_slope_[j];
    }
    system.residual(s_, t_, point_.data(), slope_.data(), defect_.data(), true);
    ++work_.evaluations;
    const auto factor = static_cast<Scalar>(h_ / tableau_->eigenvalues[0]);
    mix_rows(extrapolation.data(), 1, factor, residuals_.data() + width_, shape_.width(), count, error + width_);
    add_scaled(error + width_, -factor, defect_.data() + width_, count);
  }

  // Writes the rounding of the residual at one stage. The unknowns may have further `errors`.
  void sample_rounding(System<Scalar>& system, std::size_t stage, Scalar* rounding, const Scalar* errors = nullptr) {
    const auto unit = static_cast<Scalar>(epsilon<Scalar>);
    const Scalar* const point = stage_point(stage);
    for (std::size_t i = 0; i < width_; ++i) {
      // A state that falls far within the step is not excused by the rounding of its start; a shorter step cures that.
      slope_[i] = unit * std::max(std::abs(point[i]), i < padded(shape_.states) ? 0 : std::abs(start_[i]));
      slope_[i] = std::max(slope_[i], errors == nullptr ? 0 : errors[i]);
    }
    system.rounding_error(time(stage), point, rates_.data() + stage * width_, slope_.data(), unit, rounding);
    std::replace_if(
        rounding, rounding + shape_.width(), [](Scalar value) { return !std::isfinite(value); }, 0);
    if (shape_.multipliers > 0) {
      add_scaled(rounding, static_cast<Scalar>(1 / std::abs(h_)), slope_.data(), padded(shape_.states));
    }
  }

  bool is_solved_to_rounding(System<Scalar>& system) {
    for (const std::size_t stage : {s_ / 2, s_ - 1}) {
      system.residual(stage, time(stage), stage_point(stage), rates_.data() + stage * width_, residual(stage), false);
      sample_rounding(system, stage, defect_.data());
      if (!std::equal(defect_.data(), defect_.data() + width_, residual(stage),
                      [](Scalar rounding, Scalar value) { return std::abs(value) <= residual_roundings * rounding; })) {
        return false;
      }
    }
    return true;
  }

  std::shared_ptr<const CollocationTableau> tableau_;
  std::size_t s_;  // the number of stages
  bool adaptive_;
  ErrorNorm<Scalar>& norm_;
  Work& work_;
  Weights start_slope_;  // times c, these extrapolate values at the stages to the start
  std::pair<Weights, Weights> inside_;
  Shape shape_;
  std::size_t width_ = 0;  // of the unknowns

  double t_ = 0;
  double t_next_ = 0;
  double h_ = 0;
  double last_h_ = 0;       // of the polynomial last_, or zero
  double factored_h_ = 0;   // zero if there are no factors worth keeping
  double contraction_ = 1;  // the ratio of one correction to the one before
  int kept_steps_ = 0;      // of this length
  bool restarted_ = true;
  bool met_rounding_ = false;
  bool is_retry_ = false;  // of a step that was rejected
  bool last_failed_ = false;
  bool stale_ = false;   // the Jacobian made the iteration slow
  bool costly_ = false;  // a factorisation costs many iterations
  Scalar* y_next_ = nullptr;

  Buffer<Scalar> start_;  // y at the start of the step
  Buffer<Scalar> rate_;   // y' there
  Buffer<Scalar> last_;   // the polynomial of the last step
  Buffer<Scalar> z_;      // Z of each stage
  Buffer<Scalar> rates_;  // y' of each stage
  Buffer<Scalar> residuals_;
  List<WeightedSlope<Scalar>> terms_;
  Buffer<Scalar> weights_;
  // These hold intermediate results within one call.
  Buffer<Scalar> change_;
  Buffer<Scalar> mixed_;
  Buffer<Scalar> point_;
  Buffer<Scalar> slope_;
  Buffer<Scalar> defect_;
};

}  // namespace costate::detail
