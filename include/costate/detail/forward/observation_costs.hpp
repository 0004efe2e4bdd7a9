// The observation and least-squares costs of a problem: their times, their values, and what they predict.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/functions/evaluation.hpp"
#include "costate/detail/model/timetable.hpp"

namespace costate::detail {

template <Precision Scalar>
class ObservationCosts {
 public:
  explicit ObservationCosts(const CompiledModel<Scalar>& model) : model_(model) { read_data(); }

  // To be called when the times or the data have changed.
  void read_data() {
    timetable_.clear();
    first_rows_.clear();
    Eigen::Index rows = 0;
    Eigen::Index columns = 0;
    for (const ObservationCost& cost : model_.definition().observation_costs) {
      timetable_.add(cost.times, first_rows_.size());
      first_rows_.push_back(static_cast<std::uint32_t>(rows));
      rows += cost.least_squares ? cost.data.rows() : 0;
      columns = std::max(columns, cost.least_squares ? cost.data.cols() : 0);
    }
    rows_ = rows;
    columns_ = columns;
    predictions_.assign(static_cast<std::size_t>(rows * columns), static_cast<Scalar>(not_a_number));
  }

  void fit_to(const Span& span) { timetable_.fit_to<Scalar>(span, Timed::observations_or_rest); }
  [[nodiscard]] std::span<const Sample> samples() const { return timetable_.samples(); }

  // A row for each time. The rows of several costs are stacked, and padded with NaN.
  [[nodiscard]] auto predictions() const {
    return Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>::Map(predictions_.data(), rows_,
                                                                                       columns_);
  }

  [[nodiscard]] const ObservationCost& cost_of(const Sample& sample) const {
    return model_.definition().observation_costs[sample.source];
  }

  // For the callable of this sample. Its row of data lasts until the next call.
  Inputs<Scalar> inputs_of(const Sample& sample, const Inputs<Scalar>& fixed, const Scalar* x) {
    const DataTable& table = cost_of(sample).inputs();
    const Inputs<Scalar> point = fixed.at(sample.stated_time(), x);
    if constexpr (std::same_as<Scalar, double>) {
      return point.with_data(table.data() + sample.row * table.cols());
    }
    return point.with_data(table.cols() == 0 ? nullptr : read_row(table, sample.row, row_));
  }

  double value(const Sample& sample, const Inputs<Scalar>& fixed, const Scalar* x) {
    const Inputs<Scalar> inputs = inputs_of(sample, fixed, x);
    return cost_of(sample).least_squares ? squares(sample, inputs)
                                         : evaluate_finite(model_.observation_cost(sample.source), inputs);
  }

  // The same, from what the callable has given. Its outputs are `stride` apart, and the result may not be finite.
  [[gnu::always_inline]] double value_of_outputs(const Sample& sample, const double* outputs, std::size_t stride) {
    const ObservationCost& cost = cost_of(sample);
    double sum = cost.least_squares ? 0 : outputs[0];
    for (Eigen::Index j = 0; cost.least_squares && j < cost.data.cols(); ++j) {
      predictions_[place(sample, j)] = static_cast<Scalar>(outputs[static_cast<std::size_t>(j) * stride]);
      const double r = residual(sample, j);
      sum += r * r / 2;
    }
    return sum;
  }

  // After value(): the cotangent of one output of the callable. For least squares it is the residual over sigma.
  [[nodiscard, gnu::always_inline]] double seed(const Sample& sample, Eigen::Index column) const {
    if (!cost_of(sample).least_squares) {
      return 1;
    }
    const double r = residual(sample, column);
    return r == 0 ? 0 : r / cost_of(sample).sigma_of(sample.row, column);
  }

  // Those of all its outputs.
  void write_seeds(const Sample& sample, Buffer<Scalar>& seeds) const {
    seeds.resize(cost_of(sample).least_squares ? static_cast<std::size_t>(cost_of(sample).data.cols()) : 1);
    for (std::size_t j = 0; j < seeds.size(); ++j) {
      seeds[j] = static_cast<Scalar>(seed(sample, static_cast<Eigen::Index>(j)));
    }
  }

  // The place of a prediction among all, row by row.
  [[nodiscard]] std::size_t place(const Sample& sample, Eigen::Index column) const {
    return static_cast<std::size_t>((first_rows_[sample.source] + sample.row) * columns_ + column);
  }

  // After value(). It is zero where the datum is missing.
  [[nodiscard]] double residual(const Sample& sample, Eigen::Index column) const {
    const double datum = cost_of(sample).data(sample.row, column);
    const double sigma = cost_of(sample).sigma_of(sample.row, column);
    return std::isnan(datum) || std::isinf(sigma) ? 0 : (predictions_[place(sample, column)] - datum) / sigma;
  }

 private:
  double squares(const Sample& sample, const Inputs<Scalar>& inputs) {
    TracedFunction<Scalar>& function = model_.observation_cost(sample.source);
    Scalar* const prediction = predictions_.data() + place(sample, 0);
    evaluate(function, inputs, prediction);
    double sum = 0;
    for (Eigen::Index j = 0; j < cost_of(sample).data.cols(); ++j) {
      const double r = residual(sample, j);
      if (!std::isfinite(r)) {
        fail_not_finite(text("least_squares predicts y[", j, "] = ", prediction[j]), sample.time,
                        culprit_in_value(function, inputs));
      }
      sum += r * r / 2;
    }
    return sum;
  }

  const CompiledModel<Scalar>& model_;
  Timetable timetable_;
  Indices first_rows_;  // of each cost among the predictions
  Eigen::Index rows_ = 0;
  Eigen::Index columns_ = 0;
  Buffer<Scalar> predictions_;
  Buffer<Scalar> row_;
};

}  // namespace costate::detail
