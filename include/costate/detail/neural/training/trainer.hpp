// Runs the epochs of a training with Adam, momentum or L-BFGS. An epoch depends only on the options and on the Training
// before it, so a run that is saved and resumed has the same bits as one that is not.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "costate/batch_results.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/io/progress.hpp"
#include "costate/detail/neural/training/validation.hpp"
#include "costate/detail/optimize/lbfgs.hpp"
#include "costate/detail/optimize/momentum.hpp"
#include "costate/train_options.hpp"
#include "costate/training.hpp"

namespace costate::detail {

class Trainer {
 public:
  // Returns the loss over some of the samples, and its gradient.
  using Loss = std::function<BatchGradient(const Eigen::VectorXd& p, std::span<const std::size_t> samples)>;

  // `noise` is the relative error of the loss.
  Trainer(Loss loss, Validation::Loss validation, std::size_t samples, double noise, const TrainOptions& options,
          Training from)
      : loss_(std::move(loss)),
        validation_(std::move(validation), options.patience, noise_margin * noise),
        order_(samples),
        noise_(noise),
        options_(options),
        now_(std::move(from)) {
    if (options.epochs < 0 || options.batch_size < 0) {
      misuse("epochs is ", options.epochs, " and batch_size is ", options.batch_size, ", expected positive numbers");
    }
    if (!(options.learning_rate > 0 && options.rho > 0 && std::isfinite(options.learning_rate + options.rho))) {
      misuse("learning_rate is ", options.learning_rate, " and rho is ", options.rho, ", expected positive numbers");
    }
    if (!(options.decay > 0 && options.decay <= 1 && options.momentum >= 0 && options.momentum < 1)) {
      misuse("decay is ", options.decay, " and momentum is ", options.momentum,
             ", expected 0 < decay <= 1 and 0 <= momentum < 1");
    }
    constexpr std::array names{"adam", "sgd", "lbfgs", "successive_approximations"};
    const char* const name = names[static_cast<std::size_t>(options.optimizer)];
    if (!now_.optimizer.empty() && now_.optimizer != name) {
      misuse("the run was trained by ", now_.optimizer, " and cannot go on by ", name,
             "; start a new one from {.parameters = run.parameters}");
    }
    now_.optimizer = name;
    std::iota(order_.begin(), order_.end(), 0U);
    validation_.resume(now_);
  }

  Training& state() { return now_; }

  // `loss` is the loss at the present parameters. If it is not the last one of the run, the data have changed, and
  // nothing that the optimizer has learnt still holds.
  void restart_if_data_changed(double loss) {
    if (!now_.losses.empty() && std::abs(loss - now_.losses.back()) > noise_margin * noise_ * std::abs(loss)) {
      now_.converged = false;
      now_.optimizer_state.clear();
    }
  }

  // Returns the state of the optimizer, which is `fresh` at the start of a run.
  std::vector<double>& resume(std::vector<double> fresh) {
    require_state(now_.optimizer_state.empty() || now_.optimizer_state.size() == fresh.size());
    if (now_.optimizer_state.empty()) {
      now_.optimizer_state = std::move(fresh);
    }
    return now_.optimizer_state;
  }

  Training run() && {
    if (options_.optimizer == Optimizer::lbfgs) {
      return run_lbfgs();
    }
    const auto m = static_cast<std::size_t>(now_.parameters.size());
    resume(std::vector<double>(options_.optimizer == Optimizer::adam ? 1 + 2 * m : m));
    return repeat([&] { return run_minibatches(); });
  }

  // Calls `epoch` until the run is over. It must update the state and return the loss.
  Training repeat(const std::function<double()>& epoch) {
    ProgressLine line(options_.progress);
    while (now_.epochs() < options_.epochs && !now_.converged && !validation_.has_lost_patience(now_)) {
      now_.losses.push_back(epoch());
      validation_.judge(now_);
      line.update([&] {
        return text("epoch ", now_.epochs(), " of ", options_.epochs, ", loss ", now_.losses.back(),
                    now_.validation_losses.empty() ? "" : text(", validation ", now_.validation_losses.back()));
      });
      if (options_.stop_if && options_.stop_if(now_)) {
        break;
      }
    }
    return std::move(now_);
  }

 private:
  // A loss must differ by this many times its error to show other data. A resumed run on the same data must keep its
  // state, even if another processor rounds differently.
  static constexpr double noise_margin = 10;

  static void require_state(bool fits) {
    if (!fits) {
      misuse(
          "the state of the optimizer does not fit the parameters; start a new run from {.parameters = "
          "run.parameters}");
    }
  }

  // This is Fisher and Yates's shuffle, written out because std::shuffle differs between platforms. A seed_seq reads 32
  // bits of each number, so the seed is given in two halves.
  void shuffle() {
    std::seed_seq seeds{options_.seed, options_.seed >> 32U, static_cast<std::uint64_t>(now_.epochs())};
    std::mt19937_64 random(seeds);
    for (std::size_t k = 0; k < order_.size(); ++k) {
      order_[k] = k;
      std::swap(order_[k], order_[random() % (k + 1)]);
    }
  }

  // Runs one epoch, and returns the mean of the losses of its minibatches.
  double run_minibatches() {
    const std::size_t size = options_.batch_size == 0 ? order_.size() : static_cast<std::size_t>(options_.batch_size);
    const double rate = options_.learning_rate * std::pow(options_.decay, now_.epochs());
    const std::span<double> p(now_.parameters.data(), static_cast<std::size_t>(now_.parameters.size()));
    if (size < order_.size()) {
      shuffle();
    }
    const auto step = options_.optimizer == Optimizer::adam ? step_with_adam : step_with_momentum;
    double mean = 0;
    for (std::size_t first = 0; first < order_.size(); first += size) {
      const std::span<const std::size_t> samples(&order_[first], std::min(size, order_.size() - first));
      const BatchGradient result = loss_in_epoch(samples, first == 0 && now_.epochs() == 0);
      mean += result.value * static_cast<double>(samples.size()) / static_cast<double>(order_.size());
      step(p, result.gradient.data(), rate, options_.momentum, now_.optimizer_state.data());
      if (!all_finite(p.data(), p.size())) {
        diverge(ErrorKind::not_finite, "the parameters overflow");
      }
    }
    return mean;
  }

  // Adds the epoch to the message of a failure. The learning rate is not blamed for the first minibatch, which comes
  // before any step.
  BatchGradient loss_in_epoch(std::span<const std::size_t> samples, bool is_first) {
    try {
      return loss_(now_.parameters, samples);
    } catch (const MemberError& error) {
      throw MemberError(error.kind(), text("in epoch ", now_.epochs() + 1, " of training, ", error.cause()),
                        error.member());
    } catch (const Error& error) {
      if (is_first) {
        throw;
      }
      diverge(error.kind(), error.cause());
    }
  }

  [[noreturn]] void diverge(ErrorKind kind, const char* cause) const {
    fail(kind, "training failed in epoch ", now_.epochs() + 1, ", perhaps because learning_rate is too high: ", cause);
  }

  Training run_lbfgs() {
    const auto evaluate = [&](const Eigen::VectorXd& p) {
      BatchGradient result = loss_(p, order_);
      return Iterate<double>{p, result.value, std::move(result.gradient)};
    };
    const auto try_evaluate = [&](const Eigen::VectorXd& p) {
      std::optional<Iterate<double>> at;
      succeeds([&] { at = evaluate(p); });
      return at;
    };
    const Iterate<double> start = evaluate(now_.parameters);
    restart_if_data_changed(start.value);
    Lbfgs<double> search(try_evaluate, start, Bounds<double>::none(now_.parameters.size()), noise_);
    if (!now_.optimizer_state.empty()) {
      require_state(search.restore(now_.optimizer_state));
    }
    return repeat([&] {
      const StepOutcome outcome = search.step();
      if (outcome == StepOutcome::stuck) {
        fail(ErrorKind::no_convergence, "in epoch ", now_.epochs() + 1,
             " the loss falls towards parameters at which the solve fails; add a regularization");
      }
      now_.converged = outcome == StepOutcome::converged;
      now_.parameters = search.best().p;
      now_.optimizer_state = search.save();
      return search.best().value;
    });
  }

  Loss loss_;
  Validation validation_;
  std::vector<std::size_t> order_;  // of the samples in this epoch
  double noise_;
  const TrainOptions& options_;
  Training now_;
};

}  // namespace costate::detail
