// Evaluates a callable at one point, and explains a value or a derivative that is not finite.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "costate/detail/model/functions/culprit.hpp"
#include "costate/detail/model/functions/traced_function.hpp"

namespace costate::detail {

// These find the operation at fault. The inputs include the regions of the path.
template <Precision Scalar>
Culprit culprit_in_value(const Path<Scalar>& path, const Inputs<Scalar>& inputs, std::size_t output = 0) {
  return CulpritSearch(path.graph(), inputs).in_value(output);
}

template <Precision Scalar>
Culprit culprit_in_derivative(const Path<Scalar>& path, const Inputs<Scalar>& inputs, SlotSet active,
                              std::size_t output = 0) {
  return CulpritSearch(path.graph(), inputs).in_derivative(output, active);
}

template <Precision Scalar>
Culprit culprit_in_value(TracedFunction<Scalar>& function, const Inputs<Scalar>& inputs) {
  const Mode<Scalar> mode = function.select(inputs);
  return culprit_in_value(*mode.path, inputs.with_regions(mode.regions));
}

// `t` is NaN for a callable of p alone.
[[noreturn]] inline void fail_not_finite(std::string_view what, double t, const Culprit& culprit,
                                         std::string_view further_remedy = "") {
  fail(ErrorKind::not_finite, what, std::isnan(t) ? "" : text(" at t = ", t), culprit, "; ", culprit.remedy,
       further_remedy);
}

template <Precision Scalar>
void evaluate(TracedFunction<Scalar>& function, const Inputs<Scalar>& inputs, Scalar* values) {
  const Mode<Scalar> mode = function.select(inputs);
  mode.path->value()(inputs.with_regions(mode.regions), {values});
}

// For a callable that returns one number.
template <Precision Scalar>
Scalar evaluate_finite(TracedFunction<Scalar>& function, const Inputs<Scalar>& inputs) {
  Scalar value = 0;
  evaluate(function, inputs, &value);
  if (!std::isfinite(value)) {
    fail_not_finite(text(function.name(), " is ", value), inputs.time, culprit_in_value(function, inputs));
  }
  return value;
}

// For a callable that writes a vector, which the user knows as `output`.
template <Precision Scalar>
void evaluate_finite(TracedFunction<Scalar>& function, const Inputs<Scalar>& inputs, const char* output,
                     std::span<Scalar> values) {
  evaluate(function, inputs, values.data());
  if (const std::size_t i = first_not_finite(values.data(), values.size()); i < values.size()) {
    fail_not_finite(text(function.name(), " gives ", output, "[", i, "] = ", values[i]), inputs.time,
                    culprit_in_value(function, inputs));
  }
}

template <Precision Scalar>
void evaluate_divisors(Path<Scalar>& path, const Inputs<Scalar>& inputs, Buffer<Scalar>& values) {
  values.resize(path.divisors().size());
  if (!values.empty()) {
    path.kernel(Derived::divisors)(inputs, {values.data()});
  }
}

// Estimates the rounding errors of the first output of a path.
template <Precision Scalar>
class ValueRounding {
 public:
  explicit ValueRounding(std::size_t states) : state_errors_(states) {}

  // Each state is taken to be rounded like its entry of `sizes`.
  void estimate(const Mode<Scalar>& mode, const Inputs<Scalar>& inputs, const Scalar* sizes, Scalar* errors) {
    for (std::size_t i = 0; i < state_errors_.size(); ++i) {
      state_errors_[i] = static_cast<Scalar>(epsilon<Scalar>) * std::abs(sizes[i]);
    }
    Scalar of_cost = 0;
    mode.path->kernel(Derived::rounding)(inputs.with_regions(mode.regions), {{Slot::state_error, state_errors_.data()}},
                                         {errors, &of_cost});
  }

 private:
  Buffer<Scalar> state_errors_;
};

// Copies a row of data in the precision of the solve.
template <Precision Scalar, class Table>
const Scalar* read_row(const Table& data, Eigen::Index row, Buffer<Scalar>& buffer) {
  buffer.resize(static_cast<std::size_t>(data.cols()));
  for (Eigen::Index j = 0; j < data.cols(); ++j) {
    buffer.data()[j] = static_cast<Scalar>(data(row, j));
  }
  return buffer.data();
}

}  // namespace costate::detail
