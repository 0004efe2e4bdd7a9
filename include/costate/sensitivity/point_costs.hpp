// The costs that are read at single times: observations, least squares and the terminal cost.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "costate/integrate/trajectory.hpp"
#include "costate/sensitivity/model.hpp"

namespace costate::detail::inline COSTATE_ABI {

struct Sample {
  double time;
  std::size_t cost;
  Eigen::Index row;
};

// Observation times in the order in which a solve meets them.
class Timetable {
 public:
  void clear() {
    given_.clear();
    span_.reset();
  }

  void add(const Values& times, std::size_t cost) {
    for (std::size_t row = 0; row < times.size(); ++row) {
      given_.emplace_hint(given_.end(), times[row], Sample{times[row], cost, static_cast<Eigen::Index>(row)});
    }
  }

  template <Precision Scalar>
  void fit_to(const Span& span) {
    if (span_ == span) {
      return;
    }
    span_.reset();
    samples_.clear();
    for (const auto& [time, sample] : given_) {
      if (!span.contains<Scalar>(time)) {
        misuse("the observation time ", time, " is outside the span from ", span.start, " to ", span.end);
      }
      samples_.push_back({span.clamp(time), sample.cost, sample.row});
    }
    span_ = span;
    if (span.end < span.start) {
      std::reverse(samples_.begin(), samples_.end());
    }
  }

  [[nodiscard]] std::span<const Sample> samples() const { return samples_; }

 private:
  std::multimap<double, Sample> given_;
  std::optional<Span> span_;  // that the samples fit
  std::vector<Sample> samples_;
};

template <Precision Scalar>
class PointCosts {
 public:
  explicit PointCosts(Model<Scalar>& model) : model_(model), x_(padded(model.states())) {
    const Definition& definition = model.definition();
    if (!definition.terminal_costs.empty()) {
      terminal_ = &model.add({{sum_of(definition.terminal_costs, "terminal_cost")}, model.states()});
    }
    for (const ObservationCost& cost : definition.observation_costs) {
      const auto columns = static_cast<std::size_t>(cost.data.cols());
      terms_.push_back({&model.add({{cost.callable}, model.states(), cost.least_squares ? 0 : columns}), 0});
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

  double value(const DenseOutput<Scalar>& solution) {
    const std::size_t last = solution.pieces().size() - 1;
    double sum = 0;
    std::size_t piece = 0;
    for (const Sample& sample : timetable_.samples()) {
      piece = solution.walk(sample.time, piece, 0, last);
      solution.evaluate(piece, sample.time, x_.data());
      move_to(sample, x_.data());
      sum += cost(sample.cost).least_squares ? squares(sample) : model_.evaluate_finite(*terms_[sample.cost].function);
    }
    if (terminal_ != nullptr) {
      model_.move_to(solution.span().end, solution.start_of(last));
      sum += model_.evaluate_finite(*terminal_);
    }
    return sum;
  }

  void pull_back(const Sample& sample, const Scalar* x, Cotangents<Scalar>& bars) {
    static constexpr Scalar one = 1;
    move_to(sample, x);
    const ObservationCost& term = cost(sample.cost);
    for (Eigen::Index j = 0; term.least_squares && j < term.data.cols(); ++j) {
      const double r = residual(sample, j);
      row_.data()[j] = static_cast<Scalar>(r == 0 ? 0 : r / term.sigma_of(sample.row, j));
    }
    model_.pull_back(*terms_[sample.cost].function, term.least_squares ? row_.data() : &one, bars.state.data(),
                     bars.parameters.data());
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

  [[nodiscard]] const ObservationCost& cost(std::size_t k) const { return model_.definition().observation_costs[k]; }

  void move_to(const Sample& sample, const Scalar* x) {
    const ObservationCost& term = cost(sample.cost);
    for (Eigen::Index j = 0; !term.least_squares && j < term.data.cols(); ++j) {
      row_.data()[j] = static_cast<Scalar>(term.data(sample.row, j));
    }
    model_.frame().bind(Slot::data, row_.data());
    model_.move_to(sample.time, x);
  }

  Scalar* prediction(const Sample& sample) {
    return predictions_.data() + (terms_[sample.cost].first_prediction + sample.row) * predictions_.cols();
  }

  // Zero where the datum is missing.
  double residual(const Sample& sample, Eigen::Index column) {
    const ObservationCost& term = cost(sample.cost);
    const double datum = term.data(sample.row, column);
    return std::isnan(datum) ? 0 : (prediction(sample)[column] - datum) / term.sigma_of(sample.row, column);
  }

  double squares(const Sample& sample) {
    model_.evaluate(*terms_[sample.cost].function, prediction(sample));
    double sum = 0;
    for (Eigen::Index j = 0; j < cost(sample.cost).data.cols(); ++j) {
      const double r = residual(sample, j);
      if (!std::isfinite(r)) {
        model_.fail_not_finite("least_squares predicts y[", j, "] = ", prediction(sample)[j]);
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

  Buffer<Scalar> x_;
  Buffer<Scalar> row_;  // of data, or of seeds
};

}  // namespace costate::detail::inline COSTATE_ABI
