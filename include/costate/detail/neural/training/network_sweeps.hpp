// Trains a network by successive approximations; see optimize/sweeps.hpp. The control is theta, and each block of
// weights minimises its own Hamiltonian. The encoder, the read-out and the loss count as segments of length 1.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/neural/network_solver.hpp"
#include "costate/detail/neural/training/mean_field.hpp"
#include "costate/detail/neural/training/trainer.hpp"
#include "costate/detail/optimize/sweeps.hpp"

namespace costate::detail {

template <Precision Scalar>
class NetworkSweeps {
 public:
  NetworkSweeps(NetworkSolver<Scalar>& solver, const Dataset& data, const TrainOptions& options)
      : solver_(solver),
        layout_(solver.layout()),
        data_(data),
        rule_{options.sweep, options.rho},
        hamiltonians_(std::min(layout_.blocks.size(), thread_count(layout_.settings.options.threads))) {
    if (layout_.settings.adaptive || layout_.is_linear()) {
      misuse(
          "successive approximations need fixed steps, and weights that are constant or piecewise constant; set "
          "Options::steps and Architecture::weights, or choose another optimizer");
    }
  }

  Training run(Trainer& trainer) && {
    Training& training = trainer.state();
    IterateWithCostates now = solve(training.parameters);
    trainer.restart_if_data_changed(now.value);
    // A run saves rho and the count of rises. The count may come from a file, so it is bounded before it becomes an
    // int.
    std::vector<double>& state = trainer.resume({rule_.rho, 0});
    rule_.rho = state[0];
    rule_.rises = static_cast<int>(std::fmin(std::abs(state[1]), SweepRule::most_rises));

    return trainer.repeat([&] {
      const auto improve = [&] { return rule_.improve(now, [&] { return solve(update(now)); }); };
      std::optional<IterateWithCostates> next = improve();
      if (!next && rule_.kind != SweepKind::basic) {
        rule_.rho = restart_rho;
        next = improve();
      }
      if (!next && rule_.kind == SweepKind::basic) {
        fail(ErrorKind::no_convergence, "the basic sweep diverges in epoch ", training.epochs() + 1,
             "; use SweepKind::extended");
      }
      training.converged = !next;
      if (next) {
        now = std::move(*next);
      }
      training.parameters = now.p;
      state = {rule_.rho, static_cast<double>(rule_.rises)};
      return now.value;
    });
  }

 private:
  // The search for rho only goes upwards, so it fails if it began far above any good value. Before the run counts as
  // converged, the search is repeated from this small one.
  static constexpr double restart_rho = 1e-6;
  // The relative error of H. It comes from rounding alone, since no ODE is solved to evaluate H.
  static constexpr double hamiltonian_error = 8 * epsilon<Scalar>;
  // A rough minimum of H serves as well as an exact one.
  static constexpr int iterations_on_each_segment = 10;

  // The loss and its gradient at some parameters, with the states and costates that the Hamiltonians need.
  struct IterateWithCostates : Iterate<double> {
    std::vector<BlockPoints<Scalar>> points{};

    [[nodiscard]] double slope_towards(const IterateWithCostates& next) const { return gradient.dot(next.p - p); }
  };

  IterateWithCostates solve(const Eigen::VectorXd& p) {
    IterateWithCostates result;
    BatchGradient loss = solver_.evaluate(p, data_, nullptr, true, &result.points);
    result.p = p;
    result.value = loss.value;
    result.gradient = std::move(loss.gradient);
    return result;
  }

  MeanFieldHamiltonian<Scalar>& hamiltonian_of(std::size_t thread, const WeightBlock& block) {
    return hamiltonians_[thread]
        .try_emplace(block.part, block, solver_.graphs().of(block.part, data_.own_times.size() > 0),
                     solver_.tile_size(), layout_.settings.options.backend)
        .first->second;
  }

  // Returns the parameters with each block replaced by the minimum of its Hamiltonian.
  Eigen::VectorXd update(const IterateWithCostates& now) {
    if (traced_ != solver_.graphs().generation()) {
      std::for_each(hamiltonians_.begin(), hamiltonians_.end(), [](auto& known) { known.clear(); });
      traced_ = solver_.graphs().generation();
    }
    Eigen::VectorXd p = now.p;
    pool_.run(layout_.blocks.size(), hamiltonians_.size(), [&](std::size_t thread, std::size_t k) {
      const WeightBlock& block = layout_.blocks[k];
      const bool in_flow = block.part == NetworkPart::dynamics;
      const Eigen::Index size = block.network->parameters();
      if (size == 0) {
        return;
      }
      const Eigen::VectorXd present = Eigen::VectorXd::Map(now.p.data() + block.parameters, size);
      MeanFieldHamiltonian<Scalar>& hamiltonian = hamiltonian_of(thread, block);
      hamiltonian.enter(now.points[k], present, static_cast<double>(data_.inputs.rows()),
                        in_flow ? layout_.segment_length() : 1, in_flow ? layout_.architecture.regularization : 0);
      const auto augmented = [&](const Eigen::VectorXd& theta) { return hamiltonian(theta, rule_.penalty()); };
      const std::optional<Iterate<double>> start = augmented(present);
      Eigen::VectorXd::Map(p.data() + block.parameters, size) =
          start ? rule_.update(augmented, *start, Bounds<double>::none(size), iterations_on_each_segment,
                               hamiltonian_error)
                : present;
    });
    return p;
  }

  NetworkSolver<Scalar>& solver_;
  const NetworkLayout<Scalar>& layout_;
  const Dataset& data_;
  SweepRule rule_;
  // Each thread has a Hamiltonian for each part of the network.
  std::vector<std::map<NetworkPart, MeanFieldHamiltonian<Scalar>>> hamiltonians_;
  std::size_t traced_ = 0;  // the generation of the graphs that those were compiled from
  ThreadPool pool_;
};

}  // namespace costate::detail
