// Judges a training after each epoch on samples that it does not learn from, and keeps its best parameters.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <functional>
#include <stdexcept>
#include <utility>

#include "costate/detail/base/messages.hpp"
#include "costate/training.hpp"

namespace costate::detail {

// Runs `work`, and has its messages say which samples they speak of.
template <std::invocable Work>
auto on_validation_data(Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.kind(), "in the validation samples, ", error.cause());
  } catch (const Unsupported&) {
    throw;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(text(error.what(), " (in TrainOptions::validation)"));
  }
}

class Validation {
 public:
  using Loss = std::function<double(const Eigen::VectorXd& p)>;

  // Without a `loss` there is nothing to judge. `tolerance` is the relative change of it that shows other data.
  Validation(Loss loss, int patience, double tolerance)
      : loss_(std::move(loss)), patience_(patience), tolerance_(tolerance) {
    if (patience < 0 || (patience > 0 && !loss_)) {
      misuse("patience is ", patience,
             ", expected 0, or a number of epochs beside samples in TrainOptions::validation");
    }
  }

  // A resumed run keeps its record only if that is of the same data.
  void resume(Training& run) const {
    const auto is_of_same_data = [&] {
      const double least = *std::min_element(run.validation_losses.begin(), run.validation_losses.end());
      return std::abs(loss_(run.best_parameters) - least) <= tolerance_ * std::abs(least);
    };
    if (!loss_ || run.validation_losses.empty() || run.best_parameters.size() != run.parameters.size() ||
        !is_of_same_data()) {
      run.validation_losses.clear();
      run.best_parameters.resize(0);
    }
  }

  void judge(Training& run) const {
    if (loss_) {
      run.validation_losses.push_back(loss_(run.parameters));
      run.best_parameters = run.best_epoch() == run.epochs() ? run.parameters : run.best_parameters;
    }
  }

  [[nodiscard]] bool has_lost_patience(const Training& run) const {
    return patience_ > 0 && !run.validation_losses.empty() && run.epochs() - run.best_epoch() >= patience_;
  }

 private:
  Loss loss_;
  int patience_;
  double tolerance_;
};

}  // namespace costate::detail
