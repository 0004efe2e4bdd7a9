// The epochs of a training run. Each depends only on the options and on the Training before it, so a run that is saved
// and resumed has the same bits as one that is not.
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
#include "costate/detail/batch/ranks.hpp"
#include "costate/detail/io/progress.hpp"
#include "costate/detail/optimize/momentum.hpp"
#include "costate/detail/optimize/sweeps.hpp"
#include "costate/training.hpp"

namespace costate {

enum class Optimizer { adam, sgd, lbfgs, successive_approximations };

struct TrainOptions {
  Optimizer optimizer = Optimizer::adam;
  int epochs = 100;              // in all, with those of a run that is resumed; without minibatches, iterations
  Eigen::Index batch_size = 32;  // for adam and sgd, as are the next three; 0 for all samples
  double learning_rate = 0.01;
  double decay = 1;  // multiplies the rate after each epoch
  double momentum = 0.9;
  std::uint64_t seed = 0;  // of the minibatches, and of the first parameters
  SweepKind sweep = SweepKind::extended;
  double rho = 1;                                  // at first
  std::function<bool(const Training&)> stop_if{};  // called after each epoch
  Progress progress = Progress::on_terminal;
};

namespace detail {

// A template, so that only programs that train compile it.
template <std::same_as<Eigen::VectorXd> Point>
class Trainer {
 public:
  // The loss over some of the samples, and its gradient.
  using Loss = std::function<BatchGradient(const Point& p, std::span<const std::size_t> samples)>;

  // `noise` is the relative error of the loss.
  Trainer(Loss loss, std::size_t samples, double noise, const TrainOptions& options, Training from)
      : loss_(std::move(loss)), order_(samples), noise_(noise), options_(options), now_(std::move(from)) {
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
  }

  Training& state() { return now_; }

  // Given the loss at the present parameters. If it is not the last one of the run, the data have changed, and nothing
  // that the optimizer has learnt holds.
  void notice(double loss) {
    if (!now_.losses.empty() && std::abs(loss - now_.losses.back()) > 10 * noise_ * std::abs(loss)) {
      now_.converged = false;
      now_.optimizer_state.clear();
    }
  }

  // The state of the optimizer, which is `fresh` at the start of a run.
  std::vector<double>& resume(std::vector<double> fresh) {
    require_state(now_.optimizer_state.empty() || now_.optimizer_state.size() == fresh.size());
    return now_.optimizer_state.empty() ? now_.optimizer_state = std::move(fresh) : now_.optimizer_state;
  }

  Training run() && {
    if (options_.optimizer == Optimizer::lbfgs) {
      return run_lbfgs();
    }
    const auto m = static_cast<std::size_t>(now_.parameters.size());
    resume(std::vector<double>(options_.optimizer == Optimizer::adam ? 1 + 2 * m : m));
    return repeat([&] { return run_minibatches(); });
  }

  // `epoch` changes the state, and returns the loss.
  Training repeat(const std::function<double()>& epoch) {
    ProgressLine line(options_.progress);
    while (now_.epochs() < options_.epochs && !now_.converged) {
      now_.losses.push_back(epoch());
      line.update(
          [&] { return text("epoch ", now_.epochs(), " of ", options_.epochs, ", loss ", now_.losses.back()); });
      if (options_.stop_if && options_.stop_if(now_)) {
        break;
      }
    }
    return std::move(now_);
  }

 private:
  static void require_state(bool fits) {
    if (!fits) {
      misuse(
          "the state of the optimizer does not fit the parameters; start a new run from {.parameters = "
          "run.parameters}");
    }
  }

  // Fisher and Yates's shuffle, since that of the standard library differs between platforms.
  void shuffle() {
    std::seed_seq seeds{options_.seed, options_.seed >> 32U, static_cast<std::uint64_t>(now_.epochs())};
    std::mt19937_64 random(seeds);
    for (std::size_t k = 0; k < order_.size(); ++k) {
      order_[k] = k;
      std::swap(order_[k], order_[random() % (k + 1)]);
    }
  }

  // Returns the mean of the losses met.
  double run_minibatches() {
    const std::size_t size = options_.batch_size == 0 ? order_.size() : static_cast<std::size_t>(options_.batch_size);
    const double rate = options_.learning_rate * std::pow(options_.decay, now_.epochs());
    const std::span<double> p(now_.parameters.data(), static_cast<std::size_t>(now_.parameters.size()));
    if (size < order_.size()) {
      shuffle();
    }
    double mean = 0;
    for (std::size_t first = 0; first < order_.size(); first += size) {
      const std::span<const std::size_t> samples(&order_[first], std::min(size, order_.size() - first));
      const BatchGradient result = loss_in_epoch(samples, first == 0 && now_.epochs() == 0);
      mean += result.value * static_cast<double>(samples.size()) / static_cast<double>(order_.size());
      (options_.optimizer == Optimizer::adam ? step_with_adam : step_with_momentum)(
          p, result.gradient.data(), rate, options_.momentum, now_.optimizer_state.data());
      if (!all_finite(p.data(), p.size())) {
        diverge(ErrorKind::not_finite, "the parameters overflow");
      }
    }
    return mean;
  }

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
    const auto evaluate = [&](const Point& p) {
      BatchGradient result = loss_(p, order_);
      return Iterate<double>{p, result.value, std::move(result.gradient)};
    };
    const auto try_evaluate = [&](const Point& p) {
      std::optional<Iterate<double>> at;
      succeeds([&] { at = evaluate(p); });
      return at;
    };
    const Iterate<double> start = evaluate(now_.parameters);
    notice(start.value);
    Lbfgs<double> search(try_evaluate, start, Bounds<double>::none(now_.parameters.size()), noise_);
    require_state(now_.optimizer_state.empty() || search.restore(now_.optimizer_state));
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
  std::vector<std::size_t> order_;
  double noise_;
  const TrainOptions& options_;
  Training now_;
};

}  // namespace detail
}  // namespace costate
