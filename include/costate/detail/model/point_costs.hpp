// The costs that are read at single times: observations, least squares and the terminal cost.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/model/compiled_model.hpp"
#include "costate/detail/model/timetable.hpp"

namespace costate::detail {

template <Precision Scalar>
class PointCosts {
 public:
  explicit PointCosts(Model<Scalar>& model) : model_(model) {
    const Definition& definition = model.definition();
    if (!definition.terminal_costs.empty()) {
      terminal_ = model.add_if_given(sum_of(definition.terminal_costs, "terminal_cost"), model.states());
    }
    for (const ObservationCost& cost : definition.observation_costs) {
      const auto columns = static_cast<std::size_t>(cost.data.cols());
      terms_.push_back({model.add_if_given(cost.callable, model.states(), cost.least_squares ? 0 : columns), 0});
      row_.resize(std::max(row_.size(), columns));
    }
    read_data();
  }

  // To be called when the times or the data have changed.
  void read_data() {
    timetable_.clear();

    Eigen::Index rows = 0;
    Eigen::Index columns = 0;
    for (std::size_t k = 0; k < terms_.size(); ++k) {
      timetable_.add(cost(k).times, k);
      terms_[k].first_prediction = rows;
      rows += cost(k).least_squares ? cost(k).data.rows() : 0;
      columns = std::max(columns, cost(k).least_squares ? cost(k).data.cols() : 0);
    }
    predictions_.setConstant(rows, columns, static_cast<Scalar>(not_a_number));
  }

  Timetable& timetable() { return timetable_; }
  [[nodiscard]] const auto& predictions() const { return predictions_; }

  double value(const Sample& sample, const Scalar* x) {
    move_to(sample, x);
    return cost(sample.source).least_squares ? squares(sample)
                                             : model_.evaluate_finite(*terms_[sample.source].function);
  }

  double terminal_value(double t, const Scalar* x) {
    model_.move_to(t, x);
    return terminal_ == nullptr ? 0 : model_.evaluate_finite(*terminal_);
  }

  void pull_back(const Sample& sample, const Scalar* x, Cotangents<Scalar>& bars) {
    static constexpr Scalar one = 1;
    move_to(sample, x);
    const ObservationCost& term = cost(sample.source);
    for (Eigen::Index j = 0; term.least_squares && j < term.data.cols(); ++j) {
      const double r = residual(sample, j);
      row_.data()[j] = static_cast<Scalar>(r == 0 ? 0 : r / term.sigma_of(sample.row, j));
    }
    model_.pull_back(*terms_[sample.source].function, term.least_squares ? row_.data() : &one, bars.state.data(),
                     bars.parameters.data());
  }

  [[nodiscard]] const ObservationCost& cost(std::size_t k) const { return model_.definition().observation_costs[k]; }

  // The place of a prediction in predictions().
  [[nodiscard]] std::size_t place(const Sample& sample, Eigen::Index column) const {
    return static_cast<std::size_t>((terms_[sample.source].first_prediction + sample.row) * predictions_.cols() +
                                    column);
  }

  // Zero where the datum is missing.
  [[nodiscard]] double residual(const Sample& sample, Eigen::Index column) const {
    const ObservationCost& term = cost(sample.source);
    const double datum = term.data(sample.row, column);
    const double sigma = term.sigma_of(sample.row, column);
    return std::isnan(datum) || std::isinf(sigma) ? 0 : (predictions_.data()[place(sample, column)] - datum) / sigma;
  }

  void pull_back_residual(const Sample& sample, Eigen::Index column, const Scalar* x, Cotangents<Scalar>& bars) {
    move_to(sample, x);
    std::fill(row_.begin(), row_.end(), 0);
    row_.data()[column] = static_cast<Scalar>(1 / cost(sample.source).sigma_of(sample.row, column));
    model_.pull_back(*terms_[sample.source].function, row_.data(), bars.state.data(), bars.parameters.data());
  }

  void pull_back_terminal(double t, const Scalar* x, bool end_moves, Cotangents<Scalar>& bars) {
    static constexpr Scalar one = 1;
    if (terminal_ != nullptr) {
      model_.move_to(t, x);
      bars.end += model_.pull_back(*terminal_, &one, bars.state.data(), bars.parameters.data(),
                                   end_moves ? Derivative::state_parameters_time : Derivative::state_parameters);
    }
  }

 private:
  struct Term {
    TracedFunction<Scalar>* function;
    Eigen::Index first_prediction;
  };

  void move_to(const Sample& sample, const Scalar* x) {
    const ObservationCost& term = cost(sample.source);
    if (!term.least_squares) {
      model_.read_row(term.data, sample.row);
    }
    model_.move_to(sample.time, x);
  }

  Scalar* prediction(const Sample& sample) { return predictions_.data() + place(sample, 0); }

  double squares(const Sample& sample) {
    model_.evaluate(*terms_[sample.source].function, prediction(sample));
    double sum = 0;
    for (Eigen::Index j = 0; j < cost(sample.source).data.cols(); ++j) {
      const double r = residual(sample, j);
      if (!std::isfinite(r)) {
        model_.fail_not_finite(text("least_squares predicts y[", j, "] = ", prediction(sample)[j]),
                               model_.culprit_in_value(*model_.select(*terms_[sample.source].function).path));
      }
      sum += r * r / 2;
    }
    return sum;
  }

  Model<Scalar>& model_;
  TracedFunction<Scalar>* terminal_ = nullptr;
  std::vector<Term> terms_;
  Timetable timetable_;
  Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> predictions_;

  Buffer<Scalar> row_;  // of seeds
};

}  // namespace costate::detail
