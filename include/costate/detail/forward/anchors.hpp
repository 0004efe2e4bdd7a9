// What the forward pass asks of a backward solve. It is implemented in backward_solve.hpp, which only a program that
// passes Options compiles.
#pragma once

#include <cmath>
#include <cstddef>

#include "costate/detail/forward/arc.hpp"
#include "costate/work.hpp"

namespace costate::detail {

// The forward pass leaves about this many anchors, which are states that the backward solve must arrive at.
inline constexpr double anchors_in_span = 32;

// The relative distance within which it must arrive. A stable backward solve loses few digits, and an unstable one
// soon loses all, so a little more than half of them tells the two apart.
inline double anchor_tolerance(double rtol) {
  constexpr double share_of_digits = 0.6;
  return std::pow(rtol, share_of_digits);
}

class AnchoredRecomputation : public Recomputation {
 public:
  // The pieces in a window. The memory of a backward solve does not grow beyond these.
  static constexpr std::size_t block_size = 32;

  [[nodiscard]] virtual Work work() const = 0;
  [[nodiscard]] virtual std::size_t bytes() const = 0;

  // For a new solve.
  virtual void forget() = 0;

  // From each window of the forward pass in turn.
  virtual void take_anchors() = 0;
};

}  // namespace costate::detail
