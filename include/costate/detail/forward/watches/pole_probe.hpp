// Tells whether the slope of a solution has a pole that cannot be integrated, on one side of a suspect time c.
//
// With the state held, the slope is sampled at the distances d, 4 d, 16 d and so on from c. Differences of neighbouring
// samples drop the regular part of the slope, and for |t - c|^-a they fall by 4^a from each to the next. The nearest
// one that stands out from rounding and from the error of the state decides. So a removable 0 / 0 passes, and so does a
// term x / (t - c) whose x is zero at c. For implicit dynamics the slope is the Newton correction of each equation.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <optional>

#include "costate/detail/forward/watches/pole_search.hpp"
#include "costate/detail/model/dynamics.hpp"

namespace costate::detail {

// A solution at a suspect time.
template <Precision Scalar>
struct SuspectPoint {
  double time = 0;
  Buffer<Scalar> state{};
  Buffer<Scalar> errors{};  // of the state
  Buffer<Scalar> rate{};    // of the clocks, and otherwise zero, since the rounding of a vast rate would hide the pole
};

template <Precision Scalar>
class PoleProbe {
 public:
  // The arguments must outlive this object.
  PoleProbe(const Dynamics<Scalar>& dynamics, const Shape& shape, const SuspectPoint<Scalar>& point)
      : dynamics_(dynamics),
        shape_(shape),
        point_(point),
        poles_(dynamics.path().poles()),
        is_implicit_(dynamics.path().form() == Form::implicit_dynamics),
        x_(point.state),
        rate_(point.rate) {}

  // Returns the entry of the slope that has such a pole, if any. `side` is 1 or -1.
  std::optional<std::size_t> find(const Span& span, double side) {
    const double farthest = span.length() * std::pow(epsilon<Scalar>, farthest_power);
    List<bool> is_decided(shape_.width(), false);
    double distance = nearest * nearness_at<Scalar>(span, point_.time);
    for (std::size_t count = 1; distance <= farthest; ++count, distance *= spacing) {
      const double t = point_.time + side * distance;
      if (t != span.clamp(t)) {
        break;
      }
      std::rotate(samples_.begin(), samples_.begin() + 1, samples_.end());
      take_sample(t, samples_.back());
      for (std::size_t i = 0; count >= samples_.size() && i < is_decided.size(); ++i) {
        if (!is_decided[i] && stands_out(i)) {
          is_decided[i] = true;
          if (falls_like_pole(i) && is_linear_in_unknowns(i)) {
            return i;
          }
        }
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr double spacing = 4;
  // The samples begin this many times as far from the suspect time as that may be off.
  static constexpr double nearest = 8;
  // Samples reach to this power of the precision times the span, which is beyond the noise around a fourfold zero.
  static constexpr double farthest_power = 0.2;
  // The estimate of rounding keeps only its largest term, so a difference must exceed it by this factor.
  static constexpr double significance = 8;
  // From this order on, more than a twentieth of the integral lies within one rounding of the time.
  static constexpr double least_order = 0.92;
  // The first ratio suffers most from an error of the suspect time, and may miss that order by this share.
  static constexpr double scatter = 0.2;

  struct Sample {
    double time = 0;
    Buffer<Scalar> slope{};
    Buffer<Scalar> error{};
  };

  // The derivatives of the equations along a generic change of the rates, and along one of the algebraic states.
  struct Coefficients {
    Buffer<Scalar> of_rates;
    Buffer<Scalar> of_algebraic;

    [[nodiscard]] Scalar of(std::size_t i) const { return of_rates[i] != 0 ? of_rates[i] : of_algebraic[i]; }
  };

  void take_sample(double t, Sample& sample) {
    sample.time = t;
    sample.slope.assign(shape_.width(), 0);
    sample.error.assign(shape_.width(), 0);
    for (const std::uint32_t i : poles_.clocks()) {
      x_[i] = static_cast<Scalar>(point_.state[i] + rate_[i] * (t - point_.time));
    }
    dynamics_.evaluate(t, x_.data(), rate_.data(), sample.slope.data());
    dynamics_.rounding_error(t, x_.data(), rate_.data(), point_.errors.data(), sample.error.data());
    if (is_implicit_) {
      turn_into_corrections(sample);
    }
  }

  // An equation without rates is solved for its algebraic states, so their errors do not count in it.
  void turn_into_corrections(Sample& sample) {
    Buffer<Scalar> errors = point_.errors;
    for (const std::uint32_t i : poles_.algebraic()) {
      errors[i] = epsilon<Scalar> * std::abs(x_[i]);
    }
    Buffer<Scalar> without_algebraic(shape_.width(), 0);
    dynamics_.rounding_error(sample.time, x_.data(), rate_.data(), errors.data(), without_algebraic.data());
    const Coefficients found = coefficients(sample.time);
    for (std::size_t i = 0; i < shape_.states; ++i) {
      sample.slope[i] /= found.of(i);
      sample.error[i] = (found.of_rates[i] != 0 ? sample.error[i] : without_algebraic[i]) / std::abs(found.of(i));
    }
  }

  Coefficients coefficients(double t) {
    const Buffer<Scalar> none(x_.size(), 0);
    Buffer<Scalar> rates = none;
    Buffer<Scalar> states = none;
    for (std::size_t i = 0; i < shape_.states; ++i) {
      rates[i] = static_cast<Scalar>(1 + std::fmod(std::numbers::phi * static_cast<double>(i), 1));
    }
    for (const std::uint32_t i : poles_.algebraic()) {
      states[i] = rates[i];
    }
    const auto derivative = [&](const Scalar* state_change, const Scalar* rate_change) {
      Buffer<Scalar> result = none;
      Scalar of_cost = 0;
      dynamics_.path().kernel(Derived::tangent_of_state)(
          dynamics_.at(t, x_.data(), rate_.data()),
          {{Slot::state_tangent, state_change}, {Slot::rate_tangent, rate_change}}, {result.data(), &of_cost});
      return result;
    };
    return {derivative(none.data(), rates.data()), derivative(states.data(), none.data())};
  }

  [[nodiscard]] double difference(std::size_t k, std::size_t i) const {
    return static_cast<double>(samples_[k].slope[i]) - samples_[k + 1].slope[i];
  }

  [[nodiscard]] bool stands_out(std::size_t i) const {
    return std::isfinite(difference(0, i)) &&
           std::abs(difference(0, i)) > significance * (samples_[0].error[i] + samples_[1].error[i]);
  }

  [[nodiscard]] bool falls_like_pole(std::size_t i) const {
    const double least = std::pow(spacing, least_order);
    const double first = difference(0, i) / difference(1, i);
    const double second = difference(1, i) / difference(2, i);
    return first > (1 - scatter) * least && second > least;
  }

  // Otherwise a Newton correction says nothing of the order of the solution, as in x'^3 = 1 / |t - c|.
  bool is_linear_in_unknowns(std::size_t i) {
    if (!is_implicit_ || i >= shape_.states) {
      return true;
    }
    const Scalar before = coefficients(samples_[0].time).of(i);
    const Scalar correction = samples_[0].slope[i];
    std::for_each_n(rate_.begin(), shape_.states, [&](Scalar& rate) { rate -= correction; });
    for (const std::uint32_t j : poles_.algebraic()) {
      x_[j] -= correction;
    }
    const Scalar after = coefficients(samples_[0].time).of(i);
    x_ = point_.state;
    rate_ = point_.rate;
    return std::abs(after - before) <= scatter * std::abs(before);
  }

  const Dynamics<Scalar>& dynamics_;
  const Shape& shape_;
  const SuspectPoint<Scalar>& point_;
  const Poles& poles_;
  bool is_implicit_;
  Buffer<Scalar> x_;
  Buffer<Scalar> rate_;
  std::array<Sample, 4> samples_;  // The nearest comes first.
};

}  // namespace costate::detail
