// Measures how large the states of a solution are, in one step and over the whole run. Vectors are padded to whole
// packs.
#pragma once

#include <concepts>
#include <cstddef>

#include "costate/detail/base/pack.hpp"
#include "costate/detail/integrate/dense_output.hpp"

namespace costate::detail {

// A step of the stored solution. A state counts as |start| + |change| there, so that it has a size where it crosses
// zero.
template <Precision Scalar>
struct StepOfState {
  const Scalar* start;
  const Scalar* change;  // the start again, for a single point
  double inverse_length;
  const Scalar* bend = nullptr;  // the coefficient of the parabola through the step, if there is one
};

template <Precision Scalar>
StepOfState<Scalar> step_of(const DenseOutput<Scalar>& solution, std::size_t piece) {
  const Scalar* const start = solution.start_of(piece);
  const auto& about = solution.pieces()[piece];
  return {start, about.degree == 0 ? start : start + padded(solution.size()), about.inverse_length,
          about.degree < 2 ? nullptr : start + 2 * padded(solution.size())};
}

// The least and the greatest value that each state has had.
template <Precision Scalar>
class Excursion {
 public:
  void start(const Scalar* x, std::size_t width) {
    low_.assign(x, x + width);
    high_.assign(x, x + width);
  }

  void add(const Scalar* x) {
    extend([=]<class P>(P, std::size_t i) { return P::load(x + i); });
  }

  // Adds the state at the end of a step.
  void add(const StepOfState<Scalar>& step) {
    if (step.inverse_length == 0) {
      add(step.start);
    } else {
      extend([&]<class P>(P, std::size_t i) { return P::load(step.start + i) + P::load(step.change + i); });
    }
  }

  // Makes peaks() and ranges() current.
  void measure() {
    peaks_.resize(low_.size());
    ranges_.resize(low_.size());
    for_each_pack<Scalar>(low_.size(), [&]<class P>(P, std::size_t i) {
      larger(magnitude(P::load(&low_[i])), magnitude(P::load(&high_[i]))).store(&peaks_[i]);
      (P::load(&high_[i]) - P::load(&low_[i])).store(&ranges_[i]);
    });
  }

  [[nodiscard]] const Buffer<Scalar>& peaks() const { return peaks_; }
  [[nodiscard]] const Buffer<Scalar>& ranges() const { return ranges_; }

 private:
  template <std::invocable<Pack<Scalar>, std::size_t> State>
  [[gnu::always_inline]] void extend(State state) {
    Scalar* const low = low_.data();
    Scalar* const high = high_.data();
    for_each_processor_pack<Scalar>(low_.size(), [=]<class P>(P zero, std::size_t i) {
      const P x = state(zero, i);
      smaller(P::load(low + i), x).store(low + i);
      larger(P::load(high + i), x).store(high + i);
    });
  }

  Buffer<Scalar> low_;
  Buffer<Scalar> high_;
  Buffer<Scalar> peaks_;
  Buffer<Scalar> ranges_;
};

}  // namespace costate::detail
