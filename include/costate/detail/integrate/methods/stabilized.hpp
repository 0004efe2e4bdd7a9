// One step of the method in stabilized_tableau.hpp, for large systems whose fast modes decay without oscillating, as
// under diffusion. It solves no equations, and costs about sqrt(3 h rho) evaluations. The dense output is the cubic
// Hermite interpolant. The error estimate is taken off its slopes, since f alone magnifies stiff errors. The integrals
// are taken along it, by Simpson's and Gauss's two-point rule, whose difference gives their error.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/integrate/method.hpp"
#include "costate/detail/integrate/methods/stabilized_tableau.hpp"

namespace costate::detail {

template <Precision Scalar>
class Stabilized final : public StabilizedMethod<Scalar> {
 public:
  explicit Stabilized(Work& work) : work_(work), tableaus_(most_stages + 1) {}

  void start(double rtol, bool linear, double low, double high) override {
    error_scale_ = linear ? linear_error_scale : 1;
    reach_ = std::min(StabilizedTableau::reach(most_stages),
                      std::sqrt(std::sqrt(most_magnification * rtol / epsilon<Scalar>)));
    low_ = low;
    high_ = high;
  }

  [[nodiscard]] double longest_step() const override { return rate_ > 0 ? share_of_reach * reach_ / rate_ : infinity; }
  [[nodiscard]] std::size_t stages() const override { return stages_; }

  void reshape(Shape shape) override {
    shape_ = shape;
    width_ = shape.state_width();
    slopes_.assign(slope_count * shape.width(), 0);
    points_.assign(2 * width_, 0);
    cubic_.assign(4 * width_, 0);
    defect_.assign(width_, 0);
    // The quadrature is 2/5 of Simpson's rule and 3/5 of Gauss's, in which their leading errors cancel.
    terms_ = {{1.0 / 15, slope(first)},
              {4.0 / 15, slope(inner)},
              {1.0 / 15, slope(last)},
              {0.3, slope(inner + 1)},
              {0.3, slope(inner + 2)}};
    rate_ = 0;
    restart();
  }

  void restart() override {
    has_slope_ = false;
    bound_lasts_ = 0;
  }

  void carry_on() override {
    std::copy_n(slope(last), shape_.width(), slope(first));
    std::copy_n(slope(smoothed_last), width_, slope(smoothed_first));
    bound_lasts_ = bound_lasts_after_step_;
  }

  void save_or_restore(Snapshot& snapshot) override {
    snapshot(has_slope_, bound_lasts_, rate_);
    snapshot.pass_bytes(slope(first), 2 * shape_.width() * sizeof(Scalar));
  }

  bool step(System<Scalar>& system, const StepTimes& times, const Scalar* y, Scalar* y_next) override {
    times_ = times;
    h_ = static_cast<Scalar>(times.length);
    y_ = y;
    if (!has_slope_) {
      has_slope_ = true;
      evaluate(system, 0, y, first, true);
      std::copy_n(slope(first), width_, slope(smoothed_first));
    }
    // The bound on the rates is renewed now and then, and after a rejection.
    if (bound_lasts_ == 0) {
      system.linearize(times.begin, y, slope(first));
      rate_ = rate_margin * system.fastest_rate();
    }
    bound_lasts_after_step_ = bound_lasts_ == 0 ? steps_per_bound : bound_lasts_ - 1;
    bound_lasts_ = 0;  // until carry_on() shows that the step was accepted
    if (!(std::abs(h_) * rate_ <= reach_)) {
      return false;
    }
    stages_ = std::min(StabilizedTableau::stages_for(std::abs(h_) * rate_), most_stages);
    if (tableaus_[stages_].c.empty()) {
      tableaus_[stages_] = StabilizedTableau(stages_);
    }
    run_stages(system, tableaus_[stages_], y_next);
    combine(tableaus_[stages_].error, 1, nullptr, defect_.data());
    std::transform(defect_.begin(), defect_.end(), slope(last), slope(smoothed_last),
                   [](Scalar defect, Scalar end) { return end - defect; });
    hermite_coefficients(y, y_next, slope(smoothed_first), slope(smoothed_last), h_, width_, cubic_.data());
    if (shape_.integrals > 0) {
      // These are the middle of the step and the two points of Gauss's rule.
      const std::array<double, 3> nodes{0.5, 0.21132486540518713, 0.7886751345948129};
      for (std::size_t k = 0; k < nodes.size(); ++k) {
        evaluate_piece(cubic_.data(), std::size_t{3}, width_, static_cast<Scalar>(nodes[k]), points_.data());
        evaluate(system, nodes[k], points_.data(), inner + k, true);
      }
      std::copy(y + width_, y + shape_.width(), y_next + width_);
      add_integrals({1, 1, 1, 1, 1}, y_next);
    }
    return true;
  }

  void estimate_error(System<Scalar>& /*system*/, bool /*dense*/, Scalar* error, Scalar* /*coarse_error*/) override {
    std::fill_n(error, shape_.width(), 0);
    add_scaled(error, error_scale_ * h_, defect_.data(), width_);
    add_integrals({1.5, 1.5, 1.5, -1, -1}, error);
  }

  [[nodiscard]] int error_exponent() const override { return 4; }
  [[nodiscard]] std::size_t degree() const override { return 3; }
  [[nodiscard]] std::span<const WeightedSlope<Scalar>> quadrature() const override { return terms_; }
  [[nodiscard]] const Scalar* rate() const override { return slopes_.data() + first * shape_.width(); }

  bool interpolate(System<Scalar>& /*system*/, Scalar* r) override {
    std::copy(cubic_.begin(), cubic_.end(), r);
    return all_finite(r + 3 * width_, width_);
  }

  void measure_rounding(System<Scalar>& system, double rtol, Scalar* rounding) override {
    const auto fraction =
        static_cast<Scalar>(std::max(epsilon<Scalar>, negligible_share_of_rtol * rtol / (1 + std::abs(h_) * rate_)));
    std::transform(y_, y_ + width_, points_.begin(), [&](Scalar value) { return fraction * std::abs(value); });
    system.rounding_error(times_.begin, y_, rate(), points_.data(), fraction, rounding);
    std::transform(rounding, rounding + shape_.width(), rounding,
                   [&](Scalar value) { return std::isfinite(value) ? std::abs(h_) * value : 0; });
  }

  [[nodiscard]] std::optional<std::size_t> not_finite_entry() const override {
    const std::size_t entry = first_not_finite(slopes_.data(), slopes_.size());
    return entry < slopes_.size() ? std::optional(entry % shape_.width()) : std::nullopt;
  }

 private:
  // This bounds the work of one step, and the number of tableaus to keep.
  static constexpr std::size_t most_stages = 64;
  // The last stages magnify rounding by (h rho)^4 / 100. With (h rho)^4 at most this many times rtol / epsilon, that is
  // a tenth of the tolerance.
  static constexpr double most_magnification = 10;
  // The estimate is of order 3, and the true error is far below it. Linear equations do not amplify that error, so
  // their estimate is scaled down.
  static constexpr double linear_error_scale = 0.1;
  // The bound on the rates serves for so many further steps, and is raised by a margin since the rates may grow.
  static constexpr int steps_per_bound = 8;
  static constexpr double rate_margin = 1.01;
  // A step uses only this share of the stable range, so that it still fits if the bound is renewed and has risen.
  static constexpr double share_of_reach = 0.95;

  // These are the places of the slopes. Those of the last four stages come first. Then follow the slopes at the two
  // ends of the step, the same less the error estimate for the interpolant, and three inner ones for the integrals.
  static constexpr std::size_t last = 4;
  static constexpr std::size_t first = 5;
  static constexpr std::size_t smoothed_first = 6;
  static constexpr std::size_t smoothed_last = 7;
  static constexpr std::size_t inner = 8;
  static constexpr std::size_t slope_count = 11;

  Scalar* slope(std::size_t k) { return slopes_.data() + k * shape_.width(); }

  // A stage that would lie outside the span is held at its end. The error estimate sees what that costs.
  void evaluate(System<Scalar>& system, double c, const Scalar* point, std::size_t k, bool with_integrals = false) {
    const Instant t = c >= 0 && c <= 1 ? stage_time(c, times_.begin, times_.end)
                                       : Instant(std::clamp(times_.begin + c * times_.length, low_, high_));
    system.slope(t, point, slope(k), with_integrals);
    ++work_.evaluations;
  }

  // out = base + factor sum_j weight_j k_j, where `base` may be null.
  void combine(const Weights& weights, Scalar factor, const Scalar* base, Scalar* out) const {
    for_each_processor_pack<Scalar>(width_, [=, k = slopes_.data(), stride = shape_.width(),
                                             row = std::span(weights)]<class P>(P sum, std::size_t i) {
      for (std::size_t j = 0; j < row.size(); ++j) {
        sum += static_cast<Scalar>(row[j]) * P::load(k + j * stride + i);
      }
      (base == nullptr ? factor * sum : P::load(base + i) + factor * sum).store(out + i);
    });
  }

  void add_integrals(const std::array<Scalar, 5>& factors, Scalar* sum) const {
    for (std::size_t k = 0; k < factors.size(); ++k) {
      add_scaled(sum + width_, h_ * factors[k] * terms_[k].weight, terms_[k].slope + width_, shape_.width() - width_);
    }
  }

  void run_stages(System<Scalar>& system, const StabilizedTableau& method, Scalar* y_next) {
    const Scalar* before = y_;
    const Scalar* g = y_;
    for (std::size_t j = 0; j < method.mu.size(); ++j) {
      Scalar* const next = points_.data() + j % 2 * width_;
      for_each_processor_pack<Scalar>(
          width_, [=, k = slope(j == 0 ? first : 0), mu = h_ * static_cast<Scalar>(method.mu[j]),
                   kappa = static_cast<Scalar>(method.kappa[j])]<class P>(P, std::size_t i) {
            const P now = P::load(g + i);
            (now + (kappa * (now - P::load(before + i)) + mu * P::load(k + i))).store(next + i);
          });
      before = std::exchange(g, next);
      evaluate(system, method.c[j + 1], g, 0);
    }
    for (std::size_t k = 1; k <= last; ++k) {
      combine(method.a[k - 1], h_, g, y_next);
      evaluate(system, k == last ? 1 : method.c[method.mu.size() + k], y_next, k, k == last);
    }
  }

  Work& work_;
  List<StabilizedTableau> tableaus_;  // for each number of stages, once needed
  double reach_ = 0;                  // the largest h rho
  Scalar error_scale_ = 0;
  double low_ = 0;
  double high_ = 0;
  Shape shape_;
  std::size_t width_ = 0;  // of the states
  Buffer<Scalar> slopes_;
  Buffer<Scalar> points_;
  Buffer<Scalar> cubic_;
  Buffer<Scalar> defect_;
  List<WeightedSlope<Scalar>> terms_;
  bool has_slope_ = false;
  double rate_ = 0;      // rho, a bound on the rates
  int bound_lasts_ = 0;  // the number of steps for which rho still serves
  int bound_lasts_after_step_ = 0;
  std::size_t stages_ = 0;
  StepTimes times_;
  Scalar h_ = 0;
  const Scalar* y_ = nullptr;
};

}  // namespace costate::detail
