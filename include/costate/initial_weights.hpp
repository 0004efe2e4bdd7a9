// How many weights a Network has, and where training starts them.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "costate/detail/base/linkage.hpp"
#include "costate/values.hpp"

namespace costate {

class Network;

// It is made from a network, a number with a decimal point, an Eigen vector, uniform(), or a braced list of these,
// whose weights follow each other. network.hpp brings its definitions.
class InitialWeights {
 public:
  InitialWeights() = default;
  COSTATE_INLINE InitialWeights(std::initializer_list<InitialWeights> parts);

  // As that network draws its own.
  COSTATE_INLINE InitialWeights(const Network& network);

  // A whole number is not accepted, since it would be mistaken for a count.
  template <std::floating_point Number>
  InitialWeights(Number value) {
    add({1, static_cast<double>(value), 0});
  }

  template <class Derived>
  InitialWeights(const Eigen::DenseBase<Derived>& values) {
    for (const double value : Values(values)) {
      add({1, value, 0});
    }
  }

  // This many weights, drawn between -range and range.
  COSTATE_INLINE static InitialWeights uniform(Eigen::Index count, double range);

  // Appends further weights.
  COSTATE_INLINE InitialWeights& operator+=(InitialWeights more);

  [[nodiscard]] Eigen::Index size() const { return size_; }

  // A seed gives the same weights on every platform.
  [[nodiscard]] COSTATE_INLINE Eigen::VectorXd draw(std::uint64_t seed) const;

 private:
  struct Run {
    Eigen::Index count;
    double centre;
    double range;
  };

  COSTATE_INLINE void add(const Run& run);

  std::vector<Run> runs_;
  Eigen::Index size_ = 0;
};

}  // namespace costate
