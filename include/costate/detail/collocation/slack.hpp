// In a network of reactions most states start at zero, and many stay far below the largest. To resolve each of them to
// rtol would take most of the steps, though few of those digits matter. So on the first try at a gradient, stiff steps
// add a slack to the size of each such state. It is the largest state, but at most a multiple of the state itself.
//
// That multiple limits the harm to any derivative, however small. The costate shows how far the slack has widened the
// tolerance for F. If that puts the result in doubt, the problem is solved again without slack.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

class Slack {
 public:
  // The fastest states rise from zero within the first pieces of a solution. A step can pass over that only roughly,
  // but later steps damp or dilute its errors.
  static bool is_opening(std::size_t piece) { return piece < opening_pieces; }

  // After this call no state has slack.
  void clear() { states_.clear(); }

  template <Precision Scalar>
  void start(const Scalar* x0, std::size_t states, double rtol) {
    n_ = states;
    multiple_ = std::min(most_multiple, roughest / rtol) - 1;
    opening_multiple_ = roughest_opening / rtol;
    states_.clear();
    for (std::uint32_t i = 0; i < states && multiple_ > 0; ++i) {
      if (x0[i] == 0) {
        states_.push_back(i);
      }
    }
  }

  [[nodiscard]] bool is_given() const { return !states_.empty(); }

  // Calls add(i, slack) for each entry that has it. The `sizes` are those of x or of a tangent.
  template <Precision Scalar, std::invocable<std::size_t, double> Add>
  void for_each(const Scalar* sizes, bool is_opening, Add add) const {
    const double largest = largest_magnitude(sizes, n_);
    for (const std::uint32_t i : states_) {
      add(i, std::min(largest, (is_opening ? opening_multiple_ : multiple_) * std::abs(sizes[i])));
    }
  }

 private:
  static constexpr std::size_t opening_pieces = 3;
  // This keeps a result that rests on such a state alone within the accuracy that rtol stands for.
  static constexpr double most_multiple = 1e3;
  // Whatever rtol is, no step leaves a state with a larger relative error than these.
  static constexpr double roughest = 1e-6;
  static constexpr double roughest_opening = 1e-4;

  std::size_t n_ = 0;
  double multiple_ = 0;
  double opening_multiple_ = 0;
  Indices states_;
};

}  // namespace costate::detail
