// Bands from the model linearised at the fit. An output with the gradient g has the variance g' C g, where C is the
// covariance of the parameters. The gradients come from forward sensitivities, in blocks of parameters that run on
// threads. The blocks do not depend on the number of threads, so neither does the result.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <utility>

#include "costate/bands.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/threads.hpp"
#include "costate/detail/io/progress.hpp"
#include "costate/detail/optimize/bands/free_parameters.hpp"
#include "costate/detail/optimize/bands/intervals.hpp"
#include "costate/solver.hpp"

namespace costate::detail {

template <Precision Scalar>
class BandBuilder {
 public:
  // The arguments must outlive this object.
  BandBuilder(Definition problem, const Minimum<Scalar>& fit, const Values& times, const BandOutputs& outputs,
              const BandOptions& options)
      : problem_(std::move(problem)),
        fit_(fit),
        options_(options),
        rows_(static_cast<Eigen::Index>(times.size())),
        columns_(outputs.count),
        stride_(outputs.noises ? numbers_of_noise : 1),
        line_(options.progress) {
    require_valid_request();
    choose_parameters();
    observe(times, outputs);
  }

  Bands run() {
    differentiate();
    const Values& times = problem_.observation_costs[0].times;
    const Eigen::MatrixXd table(rows_, columns_);
    Bands result{options_.level, to_eigen(times.begin(), times.size()), table, table, table, table, table};
    const double freedom = fit_.degrees_of_freedom;
    const double quantile = two_sided_quantile(
        std::isinf(freedom) ? Law<Sloped>{Family::normal, 0, 1, 1} : Law<Sloped>{Family::student, 0, 1, freedom},
        options_.level);
    on_threads("times", times.size(), [&](std::size_t row) {
      for (Eigen::Index column = 0; column < columns_; ++column) {
        fill(static_cast<Eigen::Index>(row), column, quantile, result);
      }
    });
    return result;
  }

 private:
  // A Noise is traced as its three arguments, its family and its scale.
  static constexpr Eigen::Index numbers_of_noise = law_arguments + 2;
  // Each block solves for the states again, which is a small share of the work beside this many sensitivities.
  static constexpr std::size_t block_size = 16;

  void require_valid_request() const {
    if (!(options_.level > 0 && options_.level < 1)) {
      misuse("the level of the bands is ", options_.level, ", expected a number between 0 and 1");
    }
    if (rows_ < 1 || columns_ < 1) {
      misuse("bands was given ", rows_, " times and ", columns_, " outputs, expected at least 1 of each");
    }
    if (stride_ > 1 && Access::inside(options_.sigma).size() > 0) {
      misuse("bands was given both a sigma and a callable that returns the noise; leave out the sigma");
    }
    const Eigen::MatrixX<Scalar>& covariance = fit_.determined_covariance;
    if (covariance.size() == 0 || covariance.rows() != fit_.parameters.size() || !covariance.allFinite()) {
      misuse(
          "bands needs the covariance of the fit, which has none; fit at most 1000 parameters to more data than that, "
          "by "
          "least_squares or likelihood, or set MinimizeOptions::likelihood if F is a negative log-likelihood");
    }
  }

  // Parameters that are fixed or at a bound do not spread, and need not have a derivative.
  void choose_parameters() {
    const std::vector<int>& places = options_.places;
    const auto fitted = static_cast<std::size_t>(fit_.parameters.size());
    if (problem_.parameters != (places.empty() ? fitted : places.size())) {
      misuse("the problem has ", problem_.parameters, " parameters, expected ", places.empty() ? fitted : places.size(),
             "; give the place of each among those of the fit as BandOptions::places");
    }
    for (std::uint32_t k = 0; k < problem_.parameters; ++k) {
      const int place = places.empty() ? static_cast<int>(k) : places[k];
      if (place < 0 || std::cmp_greater_equal(place, fitted)) {
        misuse("the place of parameter ", k, " is ", place, ", expected 0 to ", fitted - 1);
      }
      p_.push_back(fit_.parameters[place]);
      if (std::ranges::count(fit_.fixed, place) + std::ranges::count(fit_.at_bound, place) == 0) {
        free_.push_back(k);
        places_.push_back(place);
      }
    }
  }

  // The outputs replace the costs, as the residuals of data that are all zero.
  void observe(const Values& times, const BandOutputs& outputs) {
    noise_ = {.least_squares = true,
              .times = times,
              .data = DataTable::Zero(rows_, columns_),
              .sigma = table_of(options_.sigma, columns_)};
    noise_.may_be_at_rest = noise_.has_infinite_time();
    noise_.validate();
    problem_.running_costs.clear();
    problem_.terminal_costs.clear();
    problem_.observation_costs = {{.callable = outputs.noises ? as_numbers(outputs.noises) : outputs.values,
                                   .least_squares = true,
                                   .times = times,
                                   .data = DataTable::Zero(rows_, columns_ * stride_),
                                   .may_be_at_rest = noise_.may_be_at_rest}};
  }

  static Callable as_numbers(const Likelihood::Noises& noises) {
    return {"bands", [noises](const Arguments& arguments) {
              Reals numbers;
              for (const NoiseModel& noise : noises(arguments)) {
                const auto& [family, location, scale, shape] = noise.law;
                append(numbers, Reals{location, scale, shape, static_cast<int>(family), static_cast<int>(noise.scale)});
              }
              return numbers;
            }};
  }

  template <std::invocable<std::size_t> Task>
  void on_threads(const char* what, std::size_t count, Task task) {
    std::mutex mutex;
    std::size_t done = 0;
    const auto report = [&] { line_.update([&] { return text("bands: ", done, " of ", count, " ", what); }); };
    report();
    pool_.run(count, thread_count(options_.solver.threads), [&](std::size_t /*thread*/, std::size_t index) {
      task(index);
      const std::lock_guard lock(mutex);
      ++done;
      report();
    });
  }

  void differentiate() {
    gradients_.resize(static_cast<Eigen::Index>(free_.size()), rows_ * columns_);
    const std::size_t blocks = std::max<std::size_t>((free_.size() + block_size - 1) / block_size, 1);
    on_threads("blocks of parameters", blocks, [&](std::size_t block) {
      const std::size_t first = block * block_size;
      const Indices own(free_.begin() + first, free_.begin() + std::min(first + block_size, free_.size()));
      Buffer<double> values(own.size());
      std::transform(own.begin(), own.end(), values.begin(), [&](std::size_t k) { return p_[k]; });
      const Residuals<Scalar> found =
          Access::make<Solver<Scalar>>(with_free_parameters(problem_, p_, own), options_.solver).residuals(values);
      for (Eigen::Index k = 0; k < gradients_.cols(); ++k) {
        for (Eigen::Index j = 0; j < found.jacobian.cols(); ++j) {
          gradients_(static_cast<Eigen::Index>(first) + j, k) = found.jacobian(k * stride_, j);
        }
      }
      if (block == 0) {
        numbers_ = found.values.template cast<double>();
      }
    });
  }

  // Is infinite if the output changes in a direction that the data leave open.
  [[nodiscard]] double standard_error(const double* gradient) const {
    // An output that the data determine still feels those directions a little, through the errors of the Jacobians.
    constexpr double margin = 100;
    const auto along = [&](const Eigen::MatrixX<Scalar>& matrix, Eigen::Index column) {
      double sum = 0;
      for (std::size_t k = 0; k < places_.size(); ++k) {
        sum += gradient[k] * matrix(places_[k], column);
      }
      return sum;
    };
    double determined = 0;
    for (std::size_t k = 0; k < places_.size(); ++k) {
      determined += gradient[k] * along(fit_.determined_covariance, places_[k]);
    }
    determined = std::max(determined, 0.0);
    double open = 0;
    for (Eigen::Index k = 0; k < fit_.open_directions.cols(); ++k) {
      open += std::pow(along(fit_.open_directions, k), 2);
    }
    return open > margin * determined ? infinity : std::sqrt(determined + open);
  }

  // Is NaN if neither the options nor the fit tell it.
  [[nodiscard]] double sigma_of(Eigen::Index row, Eigen::Index column) const {
    const double estimated = std::isinf(fit_.degrees_of_freedom) ? not_a_number : fit_.residual_sd;
    return noise_.sigma_of(row, column) * (options_.sigma.is_absolute() ? 1 : estimated);
  }

  void fill(Eigen::Index row, Eigen::Index column, double quantile, Bands& result) const {
    const Eigen::Index place = row * columns_ + column;
    const double* const numbers = numbers_.data() + place * stride_;
    const bool has_noise = stride_ > 1;
    const Law<Sloped> law =
        has_noise ? sloped_law(numbers) : Law<Sloped>{Family::normal, numbers[0], sigma_of(row, column), 1};
    const NoiseScale scale =
        has_noise ? static_cast<NoiseScale>(static_cast<int>(numbers[law_arguments + 1])) : NoiseScale::linear;
    const bool may_be_negative = scale == NoiseScale::linear && !is_count(law.family);
    if (has_noise && !(law.scale.value > 0 && law.shape.value > 0 && (may_be_negative || numbers[0] >= 0))) {
      fail(ErrorKind::not_finite, "the noise of output ", column, " at t = ", result.times[row], " has the location ",
           numbers[0], ", the scale ", numbers[1], " and the shape ", numbers[2],
           "; the last two must be positive, and on a log scale or for counts the first cannot be negative");
    }
    const OutputIntervals intervals(law, scale, standard_error(gradients_.data() + place * gradients_.rows()));
    const BandLimits confidence = intervals.confidence(quantile);
    const BandLimits prediction = std::isnan(law.scale.value) ? BandLimits{not_a_number, not_a_number}
                                                              : intervals.prediction(quantile, options_.level);
    result.value(row, column) = numbers[0];
    result.lower(row, column) = confidence.lower;
    result.upper(row, column) = confidence.upper;
    result.prediction_lower(row, column) = prediction.lower;
    result.prediction_upper(row, column) = prediction.upper;
  }

  Definition problem_;
  const Minimum<Scalar>& fit_;
  const BandOptions& options_;
  Eigen::Index rows_;
  Eigen::Index columns_;
  Eigen::Index stride_;  // the numbers that are traced for each output
  ProgressLine line_;
  ThreadPool pool_;
  ObservationCost noise_;  // holds the sigma of the options
  Buffer<double> p_;
  Indices free_;      // among the parameters of the problem
  List<int> places_;  // of those among the parameters of the fit
  Eigen::VectorXd numbers_;
  Eigen::MatrixXd gradients_;  // a column for each output at each time
};

template <Precision Scalar>
Bands compute_bands(const Definition& problem, const Minimum<Scalar>& fit, const Values& times,
                    const BandOutputs& outputs, const BandOptions& options) {
  const MaskedTraps traps;
  return BandBuilder<Scalar>(problem, fit, times, outputs, options).run();
}

}  // namespace costate::detail
