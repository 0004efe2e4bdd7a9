// Ends an attempt at collocation that makes no headway. Collocation has no policies for singular points and for entries
// that are all rounding. It only notices them, and leaves them to the other methods.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/collocation/path_kernels.hpp"
#include "costate/detail/integrate/method.hpp"

namespace costate::detail {

class Headway {
 public:
  // The tries at the current step so far.
  [[nodiscard]] int tries() const { return tries_; }

  void count_try(const StepTimes& times) {
    const bool is_tiny = std::abs(times.length) < shortest_retry * epsilon<double> * std::abs(times.begin);
    if (++tries_ > most_tries || (is_tiny && tries_ > 2) || times.begin == times.end) {
      abandon_collocation();
    }
  }

  // Counts an accepted step, and returns whether to look at its roughness.
  bool count_step() {
    tries_ = 0;
    roughness_ = std::max(roughness_ - 1, 0);
    return ++steps_ % steps_between_looks == 0;
  }

  // A step was limited by an entry whose coefficients do not fall, so a shorter one would hardly do better.
  void count_rough_step() {
    roughness_ += weight_of_rough_step;
    if (roughness_ > most_rough_steps * weight_of_rough_step) {
      abandon_collocation();
    }
  }

  // The transient after a jump may look rough too, and says nothing about the next one.
  void forgive() { roughness_ = 0; }

 private:
  // No step takes more tries, and none is tried again when it is so few roundings of t long.
  static constexpr int most_tries = 24;
  static constexpr double shortest_retry = 1e3;
  // Rounding can keep steps short without any being rejected, so accepted ones get a look this often.
  static constexpr std::size_t steps_between_looks = 8;
  // A rough step is forgotten after this many others.
  static constexpr int weight_of_rough_step = 24;
  static constexpr int most_rough_steps = 8;

  int tries_ = 0;
  int roughness_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace costate::detail
