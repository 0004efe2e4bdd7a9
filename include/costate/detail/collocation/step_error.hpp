// The error of a step of collocation, from the decay of its coefficients of Legendre.
//
// The coefficients L_k of a smooth function fall like r^k. The polynomial leaves out L_9, which is its error inside the
// step. At the end of the step the error is only about L_16, since the method has the order 15. Both are extrapolated
// with the r that the last coefficients show. A function that is not smooth has an r near 1, and gets no credit.
#pragma once

#include <array>
#include <cstddef>
#include <limits>

#include "costate/detail/collocation/node_pack.hpp"

namespace costate::detail {

// Where the polynomial of a step will be read.
enum class Reading {
  nowhere,  // and nothing is read for half a step after it either
  at_end,
  at_observations,
  everywhere,
};

// The share of the error inside a step that counts in any case.
inline double least_share(Reading reading) {
  // Even where nothing is read, a small rough part may hide below a large smooth one. An error at an observation has
  // no later step to damp it. But it is not passed on either, as the error at the end of each step is.
  constexpr std::array shares{1e-4, 1e-3, 0.05, 1.0};
  return shares[static_cast<std::size_t>(reading)];
}

// Writes the error of each entry, given the coefficients of h times its slope. Both vectors are padded to whole packs.
// Unless `damped` is null, it has what a step leaves of the sum of the last two coefficients; see StepPoint::damp.
[[gnu::noinline]] inline void estimate_errors(const double* legendre, std::size_t entries, Reading reading,
                                              const double* damped, double* errors) {
  at_node_width([=, share = least_share(reading)]<std::size_t Bytes>(Width<Bytes>) {
    using P = PackIn<double, Bytes>;
    // A bound on r that needs no root is exact at this r, which is typical, and is never below half of it.
    constexpr double typical = 0.2;
    // The end gains r^7 in theory. A power that is measured over few coefficients scatters, so it gets r^4 times this.
    constexpr double margin = 6;
    const P tiny = std::numeric_limits<double>::min();
    for (std::size_t i = 0; i < entries; i += pack_size) {
      // L_k, since the slope of P_k begins with 2 (2 k - 1) P_(k - 1).
      const auto coefficient = [first = legendre + i * node_count](std::size_t k) __attribute__((always_inline)) {
        const double* const own = first + k - 1;
        return magnitude(P(own[0], own[node_count], own[2 * node_count], own[3 * node_count])) *
               (0.5 / static_cast<double>(2 * k - 1));
      };
      const P highest = coefficient(8);
      const P next = coefficient(7);
      const P decay = (highest + next) / (larger(coefficient(6) + coefficient(5), highest + next) + tiny);
      const P ratio = smaller(P(1), decay * (0.5 / typical) + typical / 2);
      // Coefficients that have fallen to a level of noise show it only in the last four.
      const P gain_at_end =
          larger(margin * (highest + next) / (coefficient(4) + coefficient(3) + tiny), decay * decay * decay);
      // L_8 may be near zero by chance, so L_7 has an equal say.
      P error = 0.5 * ratio * (highest + ratio * next) * larger(smaller(P(1), gain_at_end), P(share));
      if (damped != nullptr) {
        error = error * smaller(P(1), P::load(damped + i) / (30.0 * highest + 26.0 * next + tiny));
      }
      error.store(errors + i);
    }
  });
}

// Whether the coefficients of an entry have stopped falling, as those of rounding do.
inline bool is_rough(const double* legendre) {
  constexpr double flat = 0.1;
  return std::abs(legendre[7]) + std::abs(legendre[6]) >= flat * (std::abs(legendre[3]) + std::abs(legendre[2]));
}

// About the integral over the step of the magnitude of a slope.
inline double extent(const double* legendre) { return magnitude(load(legendre)).sum(); }

}  // namespace costate::detail
