// Interpolation of a measured signal:  v(t) = v_i + s_i (t - t_i)  on the interval i that holds t, with s_i = 0 for
// `hold`. Finding i is a switch, so the integrator stops at every knot and never steps over one.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/base/value_checks.hpp"
#include "costate/real.hpp"
#include "costate/values.hpp"

namespace costate {

enum class Interpolation {
  linear,
  hold,  // each value lasts until the next time
};

namespace detail {

// A rule of one number whose results are constant between jumps.
class PiecewiseConstantRule : public Rule {
 public:
  explicit PiecewiseConstantRule(std::size_t result_size) : Rule({1}, result_size) {}

  [[nodiscard]] const char* name() const override { return "Table"; }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> /*arguments*/,
                                const Reals& /*cotangent*/) const override {
    return Reals(1);
  }
};

// The number of knots at or before t.
class IntervalRule final : public PiecewiseConstantRule {
 public:
  explicit IntervalRule(Values knots) : PiecewiseConstantRule(1), knots_(std::move(knots)) {}

  void evaluate(const double* const* arguments, double* results) const override { *results = find(*arguments[0]); }

  void evaluate(const float* const* arguments, float* results, Buffer<double>& /*scratch*/) const override {
    *results = find(*arguments[0]);
  }

  [[nodiscard]] bool is_switch() const override { return true; }

 private:
  template <Precision Scalar>
  [[nodiscard]] Scalar find(Scalar t) const {
    const auto before = [](Scalar time, double knot) { return time < static_cast<Scalar>(knot); };
    const auto count = std::upper_bound(knots_.begin(), knots_.end(), t, before) - knots_.begin();
    return std::isnan(t) ? -1 : static_cast<Scalar>(count);
  }

  Values knots_;
};

// The start, the value there and the slope of an interval.
class PieceRule final : public PiecewiseConstantRule {
 public:
  using Piece = std::array<double, 3>;

  explicit PieceRule(std::vector<Piece> pieces) : PiecewiseConstantRule(3), pieces_(std::move(pieces)) {}

  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    const double interval = *arguments[0];
    std::ranges::copy(interval >= 0 ? pieces_[static_cast<std::size_t>(interval)] : Piece{0, not_a_number, 0}, results);
  }

 private:
  std::vector<Piece> pieces_;
};

}  // namespace detail

// A signal given at increasing times. Before the first and after the last it keeps the nearest value.
class Table {
 public:
  // The interval is counted in the problem's scalar, and float counts exactly up to here.
  static constexpr std::size_t max_size = std::size_t{1} << 24;

  Table(const Values& times, const Values& values, Interpolation interpolation = Interpolation::linear) {
    if (times.empty() || times.size() > max_size) {
      detail::misuse("a Table has ", times.size(), " times, expected 1 to ", max_size);
    }
    detail::require_size(values, times.size(), "the values of a Table");
    detail::require_finite(times, "Table times");
    detail::require_finite(values, "Table values");
    std::vector<detail::PieceRule::Piece> pieces{{times[0], values[0], 0}};
    for (std::size_t i = 0; i < times.size(); ++i) {
      const bool last = i + 1 == times.size();
      if (!last && times[i + 1] <= times[i]) {
        detail::misuse("Table times[", i + 1, "] is ", times[i + 1], ", expected more than ", times[i]);
      }
      const bool flat = last || interpolation == Interpolation::hold;
      pieces.push_back({times[i], values[i], flat ? 0 : (values[i + 1] - values[i]) / (times[i + 1] - times[i])});
    }
    interval_ = std::make_shared<detail::IntervalRule>(times);
    piece_ = std::make_shared<detail::PieceRule>(std::move(pieces));
  }

  Real operator()(const Real& t) const {
    const detail::Reals piece = detail::call(piece_, detail::call(interval_, {t}));
    return piece[1] + piece[2] * (t - piece[0]);
  }

  template <Arithmetic T>
  double operator()(T t) const {
    return detail::Recorder::value((*this)(Real(t)));
  }

 private:
  std::shared_ptr<const detail::Rule> interval_;
  std::shared_ptr<const detail::Rule> piece_;
};

}  // namespace costate
