// The numbers that a solve returns, in one form for all calls, and how far two such results differ.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/sensitivity/trust/amplification.hpp"
#include "costate/values.hpp"

namespace costate::detail {

// Rows that each hold a value and its derivatives with respect to p: F, a residual, or a state at some time.
class Outcome {
 public:
  struct Row {
    double value;
    double size;     // of the numbers that the value is computed from, such as the prediction behind a residual
    double largest;  // of the numbers that it has come from in the course of the run
  };

  explicit Outcome(std::size_t parameters) : m_(parameters) {}

  template <Precision Scalar>
  void add(const Row& row, const Scalar* derivatives, std::size_t stride = 1) {
    rows_.push_back(row);
    for (std::size_t k = 0; k < m_; ++k) {
      derivatives_.push_back(derivatives[k * stride]);
    }
  }

  [[nodiscard]] const List<Row>& rows() const { return rows_; }
  [[nodiscard]] double value(std::size_t row) const { return rows_[row].value; }
  [[nodiscard]] double derivative(std::size_t row, std::size_t k) const { return derivatives_[row * m_ + k]; }

  [[nodiscard]] double response(std::size_t row, const Values& p) const {
    return largest_response(p.begin(), derivatives_.data() + row * m_, m_);
  }

 private:
  std::size_t m_;
  List<Row> rows_;
  Buffer<double> derivatives_;
};

// Adds the states and their derivatives at a few times. `tangents` holds dx/dp with its columns padded.
template <Precision Scalar>
void add_states(const DenseOutput<Scalar>& states, const DenseOutput<Scalar>& tangents, const Buffer<Scalar>& peaks,
                Outcome& outcome) {
  constexpr int times = 4;
  Buffer<Scalar> x(padded(states.size()));
  Buffer<Scalar> columns(tangents.size());
  for (int k = 1; k <= times; ++k) {
    const double t = states.span().node(k, times);
    states.evaluate(states.find(t), t, x.data());
    tangents.evaluate(tangents.find(t), t, columns.data());
    for (std::size_t i = 0; i < states.size(); ++i) {
      outcome.add({x[i], peaks[i], largest_magnitude(peaks.data(), peaks.size())}, columns.data() + i, x.size());
    }
  }
}

struct Yardstick {
  const Values& p;
  double curvature;  // the size of the terms that cancel in the gradient at an optimum, or zero
  double precision;  // of the numbers
  double least = 0;  // Below this they have lost digits to underflow, and count as zero.
};

// The largest relative differences.
struct Difference {
  double of_values = 0;  // each against itself and its size
  double overall = 0;    // of values and derivatives, each against itself plus a share of the terms of its row
};

inline Difference compare(const Outcome& a, const Outcome& b, const Yardstick& yardstick) {
  // An entry that is a small share of the terms of its row is not held to its own size, since it may be zero in truth.
  constexpr double share_of_terms = 0.1;
  // A number that is this many roundings of what it has come from counts as zero.
  constexpr double roundings = 1e3;
  const Values& p = yardstick.p;
  Difference result;
  for (std::size_t row = 0; row < b.rows().size(); ++row) {
    const auto [value, size, largest] = b.rows()[row];
    // The smaller, so that a derivative which has exploded in one of the two cannot excuse itself.
    const double response = std::min(a.response(row, p), b.response(row, p));
    const double terms = size + response + yardstick.curvature;
    const double extent = std::max({std::abs(value), std::abs(a.value(row)), a.response(row, p), b.response(row, p)});
    if (extent <= std::max(roundings * yardstick.precision * largest, yardstick.least)) {
      continue;
    }
    const auto share = [](double difference, double scale) { return difference == 0 ? 0 : difference / scale; };
    const auto add = [&](double first, double second) {
      const double change = std::abs(first - second);
      const double entry = std::min(std::abs(first), std::abs(second));
      result.overall = std::max(result.overall, share(change, entry + share_of_terms * terms));
    };
    result.of_values = std::max(result.of_values, share(std::abs(a.value(row) - value), std::abs(value) + size));
    add(a.value(row), value);
    for (std::size_t k = 0; k < p.size(); ++k) {
      add(a.derivative(row, k) * parameter_size(p[k]), b.derivative(row, k) * parameter_size(p[k]));
    }
  }
  return result;
}

}  // namespace costate::detail
