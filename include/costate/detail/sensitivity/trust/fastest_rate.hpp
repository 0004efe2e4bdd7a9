// The largest magnitude of an eigenvalue of rhs_x, roughly, by power iteration along a solution. Two products are taken
// at a time, because one alone turns the state of an oscillator into its velocity, which has other units.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>

#include "costate/detail/base/pack.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// For one trajectory or for several in lanes, of which it gives the fastest.
template <Precision Scalar>
class FastestRate {
 public:
  void start(std::size_t size, std::size_t width, std::size_t lanes) {
    size_ = size;
    lanes_ = lanes;
    is_warm_ = false;
    for (Buffer<Scalar>* buffer : {&vector_, &once_}) {
      buffer->assign(width, 0);
    }
    while (generic_.size() < size) {
      generic_.resize(generic_.size() + lanes,
                      static_cast<Scalar>(refreshment * generic_weight(generic_.size() / lanes)));
    }
  }

  // `multiply(v, out)` writes the product of v with the matrix, with its transpose, or with the negative of either.
  template <std::invocable<const Scalar*, Scalar*> Multiply>
  double measure(Multiply multiply) {
    double rate = 0;
    for (int round = is_warm_ ? cold_rounds - 1 : 0; round < cold_rounds; ++round) {
      // The generic part keeps modes alive that were slow at the earlier points.
      add_scaled(vector_.data(), 1, generic_.data(), size_);
      normalize();
      multiply(vector_.data(), once_.data());
      multiply(once_.data(), vector_.data());
      rate = std::sqrt(normalize());
    }
    is_warm_ = true;
    return rate;
  }

 private:
  static constexpr int cold_rounds = 3;
  static constexpr double refreshment = 0.1;

  // Scales each lane to a largest entry of 1, and returns the largest that there was.
  double normalize() {
    double largest = 0;
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      Scalar norm = 0;
      for (std::size_t i = lane; i < size_; i += lanes_) {
        vector_[i] = std::isfinite(vector_[i]) ? vector_[i] : 0;
        norm = std::max(norm, std::abs(vector_[i]));
      }
      for (std::size_t i = lane; norm > 0 && i < size_; i += lanes_) {
        vector_[i] /= norm;
      }
      largest = std::max<double>(largest, norm);
    }
    return largest;
  }

  std::size_t size_ = 0;
  std::size_t lanes_ = 1;
  bool is_warm_ = false;
  Buffer<Scalar> vector_;
  Buffer<Scalar> once_;
  Buffer<Scalar> generic_;
};

}  // namespace costate::detail
