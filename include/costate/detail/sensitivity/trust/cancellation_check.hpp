// Refuses a derivative that rounding has spoilt at a removable 0 / 0; see derive/cancellation.hpp. A second solve
// could not tell, because a state that has settled there rounds the same way each time.
//
// A formula may also lose its digits harmlessly, as the square of a residual does at an exact fit. The signs of a
// singularity are that a divisor grows steeply, and the rounding error falls steeply, when the point is moved a little.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "costate/detail/graph/describe.hpp"
#include "costate/detail/model/functions/path.hpp"

namespace costate::detail {

// A formula whose rounding error is this many times that of a plain one gets a closer look. The first look varies each
// parameter by its own size. For (exp(p) - 1) / p it finds an error of epsilon / p, where the derivative has one of
// epsilon / p^2, so this threshold lies far below the accuracy that is asked for.
inline constexpr double suspect_rounding = 5e4;

template <Precision Scalar>
class CancellationCheck {
 public:
  CancellationCheck(std::size_t states, std::size_t parameters) : states_(states), parameters_(parameters) {}

  // To be called when p has changed.
  void forget_parameters() { p_.clear(); }

  // Relative errors of the derivative at a singular point, or zero.
  struct Loss {
    double possible = 0;  // if each state responds to p as much as at its peak
    double certain = 0;   // even if each responds only in proportion to its present size
  };

  // `peaks` has the largest magnitude of each state.
  Loss measure(Path<Scalar>& path, const Inputs<Scalar>& point, const Scalar* peaks) {
    move_from(point, peaks);
    if (!has_vanishing_divisor(path, point)) {
      return {};
    }
    rows_ = count_rows(path.graph());
    run(path, point, peaks, 0, here_);
    bool is_suspect = false;
    for (std::size_t row = 0; row < rows_; ++row) {
      is_suspect = is_suspect || loss(here_, row) > suspect_rounding * epsilon<Scalar>;
    }
    if (!is_suspect) {
      return {};
    }
    const Scalar* const x = point.state;
    sizes_.assign(states_, 0);
    if (x != nullptr) {
      std::transform(x, x + states_, sizes_.begin(), [](Scalar value) { return std::abs(value); });
    }
    return {singular_loss(path, point, peaks), singular_loss(path, point, sizes_.data())};
  }

  // After a loss was found: the divisor that is nearest to zero, with its value.
  [[nodiscard]] std::string culprit(Path<Scalar>& path) const {
    constexpr int depth = 5;  // enough to reach the state in 1 - exp(-(x + 40) / 10)
    return text(describe(path.graph(), path.divisors()[nearest_], depth), " = ", divisors_[nearest_]);
  }

 private:
  // The share of its size by which each state and parameter moves. It is small beside the scale of a model, and still
  // leaves a singular formula ten digits.
  static constexpr double distance = 1e-3 * (std::same_as<Scalar, float> ? 100 : 1);
  // No regular formula changes its rounding error by this factor over that distance.
  static constexpr double steep_fall = 30;
  // A divisor that grows by less than this factor is not near enough to zero for that.
  static constexpr double steep_growth = 5;

  // Finds a point nearby. It lies away from zero, which is where most domains end. A parameter counts as at least 1, as
  // in singular_loss().
  void move_from(const Inputs<Scalar>& point, const Scalar* peaks) {
    for (std::size_t k = p_.size(); k < parameters_; ++k) {
      const double value = point.parameters[k];
      const double step = distance * std::max(std::abs(value), 1.0) * generic_weight(2 * k + 1);
      p_.push_back(static_cast<Scalar>(value + std::copysign(step, value)));
    }
    for (std::size_t i = shares_.size(); i < states_; ++i) {
      shares_.push_back(static_cast<Scalar>(distance * generic_weight(2 * i)));
    }
    x_.resize(states_);
    const Scalar* const x = point.state;
    if (x == nullptr) {
      return;
    }
    for (std::size_t i = 0; i < states_; ++i) {
      x_[i] = x[i] + std::copysign(shares_[i] * peaks[i], x[i]);
    }
  }

  bool has_vanishing_divisor(Path<Scalar>& path, const Inputs<Scalar>& point) {
    const std::size_t count = path.divisors().size();
    divisors_.resize(2 * count);
    path.kernel(Derived::divisors)(point, {divisors_.data()});
    path.kernel(Derived::divisors)(moved(point), {divisors_.data() + count});
    double steepest = 0;
    for (std::size_t k = 0; k < count; ++k) {
      if (const double growth = std::abs(divisors_[count + k] / divisors_[k]); growth > steepest) {
        steepest = growth;
        nearest_ = k;
      }
    }
    return steepest > steep_growth;
  }

  [[nodiscard]] Inputs<Scalar> moved(Inputs<Scalar> point) const {
    point.state = x_.data();
    point.parameters = p_.data();
    return point;
  }

  // A parameter near zero says nothing about its own scale, so here each counts as at least 1.
  double singular_loss(Path<Scalar>& path, const Inputs<Scalar>& point, const Scalar* sizes) {
    run(path, point, sizes, 1, here_);
    run(path, moved(point), sizes, 1, moved_);
    double worst = 0;
    for (std::size_t row = 0; row < rows_; ++row) {
      if (loss(here_, row) > steep_fall * loss(moved_, row) && here_[row] > steep_fall * moved_[row]) {
        worst = std::max(worst, loss(here_, row));
      }
    }
    return worst;
  }

  // Writes the errors of the rows, and then their magnitudes.
  void run(Path<Scalar>& path, const Inputs<Scalar>& point, const Scalar* sizes, Scalar least_parameter,
           Buffer<Scalar>& out) {
    out.resize(2 * rows_);
    path.kernel(Derived::cancellation)(point, {{Slot::state_sizes, sizes}, {Slot::least_parameter, &least_parameter}},
                                       {out.data(), out.data() + rows_});
  }

  [[nodiscard]] double loss(const Buffer<Scalar>& out, std::size_t row) const {
    return out[row] == 0 ? 0 : out[row] / out[rows_ + row];
  }

  std::size_t states_;
  std::size_t parameters_;
  std::size_t rows_ = 0;
  Buffer<Scalar> shares_;    // of its peak by which each state moves
  Buffer<Scalar> divisors_;  // at the point, and then at the moved one
  std::size_t nearest_ = 0;  // to zero
  Buffer<Scalar> here_;
  Buffer<Scalar> moved_;
  Buffer<Scalar> sizes_;  // of the states at the point
  Buffer<Scalar> x_;      // moved
  Buffer<Scalar> p_;
};

inline constexpr std::string_view cancellation_remedy =
    "use a series near that point, as in where(abs(u) < 0.05, 1 + u / 2 + pow(u, 2) / 12 - pow(u, 4) / 720, u / (1 - "
    "exp(-u)))";

[[noreturn]] inline void refuse_cancellation(std::string_view name, double t, std::string_view divisor) {
  fail(ErrorKind::ill_conditioned, "a formula in ", name, " cancels", std::isnan(t) ? "" : text(" at t = ", t),
       ", where it divides by ", divisor, " and rounding leaves its derivative too few digits; ", cancellation_remedy);
}

}  // namespace costate::detail
