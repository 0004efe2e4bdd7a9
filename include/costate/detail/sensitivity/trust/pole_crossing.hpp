// Looks for a step in which a divisor of the dynamics has passed zero. Error control lets such a step through if the
// numerator dies out on the way, as that of  x' = -x / d  does. But the solution beyond is not determined by the one
// before, so repeated solves disagree. The chord of the step misses the zero of the numerator, and so tells a pole from
// a removable 0 / 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/graph/describe.hpp"

namespace costate::detail {

struct PoleCrossing {
  double time;
  std::string divisor;
};

template <Precision Scalar>
class PoleCrossingSearch {
 public:
  explicit PoleCrossingSearch(ForwardSolution<Scalar>& solution)
      : solution_(solution), x_(padded(solution.model().states())) {}

  // Returns the first that the window of the solution holds.
  std::optional<PoleCrossing> run() && {
    for (std::size_t arc = 0; arc < solution_.arcs().size() && !solution_.model().is_implicit(); ++arc) {
      dynamics_ = solution_.dynamics(arc);
      const NodeIds& divisors = dynamics_.path().divisors();
      const std::size_t end = std::min<std::size_t>(solution_.arcs()[arc].last_piece, solution_.end_piece() - 1);
      piece_ = std::max<std::size_t>(solution_.arcs()[arc].first_piece, solution_.first_piece());
      for (; piece_ < end && !divisors.empty(); ++piece_) {
        move_to(0);
        before_ = divisors_;
        move_to(1);
        after_ = divisors_;
        for (std::size_t k = 0; k < divisors.size(); ++k) {
          if (before_[k] * after_[k] < 0 && is_pole(k)) {
            return PoleCrossing{t_, describe(dynamics_.path().graph(), divisors[k])};
          }
        }
      }
    }
    return std::nullopt;
  }

 private:
  // Each slope is compared after so many halvings of the chord, and after as many again. At a pole it grows by about
  // 2 to that power, and by at least the following factor.
  static constexpr int halvings = 10;
  static constexpr double least_growth = 30;

  // Evaluates the divisors at this fraction of the chord.
  void move_to(double fraction) {
    t_ = std::lerp(solution_.time(piece_), solution_.time(piece_ + 1), fraction);
    for (std::size_t i = 0; i < x_.size(); ++i) {
      x_[i] = std::lerp(solution_.state(piece_)[i], solution_.state(piece_ + 1)[i], static_cast<Scalar>(fraction));
    }
    evaluate_divisors(dynamics_.path(), dynamics_.at(t_, x_.data()), divisors_);
  }

  bool is_pole(std::size_t k) {
    double low = 0;
    double high = 1;
    // Returns each slope at the end of the bracket where it is smaller.
    const auto close_in = [&] {
      for (int round = 0; round < halvings; ++round) {
        const double middle = (low + high) / 2;
        move_to(middle);
        ((divisors_[k] < 0) == (before_[k] < 0) ? low : high) = middle;
      }
      Buffer<Scalar> sizes = slopes_at(low);
      const Buffer<Scalar> others = slopes_at(high);
      std::transform(sizes.begin(), sizes.end(), others.begin(), sizes.begin(),
                     [](Scalar a, Scalar b) { return std::min(std::abs(a), std::abs(b)); });
      return sizes;
    };
    const Buffer<Scalar> far = close_in();
    const Buffer<Scalar> near = close_in();
    return !std::equal(far.begin(), far.end(), near.begin(),
                       [](Scalar a, Scalar b) { return !(a > 0 && b > least_growth * a); });
  }

  Buffer<Scalar> slopes_at(double fraction) {
    move_to(fraction);
    Buffer<Scalar> slopes(solution_.model().shape().width());
    dynamics_.evaluate(t_, x_.data(), nullptr, slopes.data());
    return slopes;
  }

  ForwardSolution<Scalar>& solution_;
  Dynamics<Scalar> dynamics_;
  std::size_t piece_ = 0;
  double t_ = 0;
  Buffer<Scalar> x_;
  Buffer<Scalar> divisors_;
  Buffer<Scalar> before_;  // the divisors at the ends of the step
  Buffer<Scalar> after_;
};

}  // namespace costate::detail
