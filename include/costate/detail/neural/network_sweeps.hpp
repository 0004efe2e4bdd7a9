// Training by successive approximations; see control/sweeps.hpp. The control is theta on each segment, and the input
// and output layers are one more segment each.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/neural/mean_field.hpp"
#include "costate/detail/neural/neural_ode.hpp"
#include "costate/detail/neural/trainer.hpp"

namespace costate::detail {

template <Precision Scalar>
class NetworkSweeps {
  using Point = Eigen::VectorX<std::common_type_t<Scalar, double>>;

 public:
  NetworkSweeps(NetworkSolver<Scalar>& solver, const Dataset& data, const TrainOptions& options)
      : solver_(solver),
        blueprint_(solver.blueprint()),
        data_(data),
        sweeps_{options.sweep, options.rho},
        hamiltonians_(std::min(blueprint_.blocks.size(), thread_count(blueprint_.settings.options.threads))) {
    if (blueprint_.settings.adaptive || blueprint_.is_linear()) {
      misuse(
          "successive approximations need fixed steps, and weights that are constant or piecewise constant; set "
          "Options::steps and Architecture::weights, or choose another optimizer");
    }
  }

  Training run(Trainer<Point>& trainer) && {
    Training& training = trainer.state();
    Sweep now = sweep(training.parameters);
    trainer.notice(now.value);
    std::vector<double>& state = trainer.resume({sweeps_.rho, 0});
    sweeps_.rho = state[0];
    sweeps_.rises = static_cast<int>(std::fmin(std::abs(state[1]), 10));

    return trainer.repeat([&] {
      const auto improve = [&] { return sweeps_.improve(now, [&] { return sweep(update(now)); }); };
      std::optional<Sweep> next = improve();
      // The search for rho only goes upwards, and may have begun too far from any good one.
      if (!next && sweeps_.kind != SweepKind::basic) {
        sweeps_.rho = 1e-6;
        next = improve();
      }
      if (!next && sweeps_.kind == SweepKind::basic) {
        fail(ErrorKind::no_convergence, "the basic sweep diverges in epoch ", training.epochs() + 1,
             "; use SweepKind::extended");
      }
      training.converged = !next;
      if (next) {
        now = std::move(*next);
      }
      training.parameters = now.p;
      state = {sweeps_.rho, static_cast<double>(sweeps_.rises)};
      return now.value;
    });
  }

 private:
  // A rough minimum of H serves as well as an exact one.
  static constexpr int iterations_on_each_segment = 10;

  struct Sweep : Iterate<double> {
    std::vector<BlockVisits<Scalar>> visits{};

    [[nodiscard]] double slope_towards(const Sweep& next) const { return this->gradient.dot(next.p - this->p); }
  };

  Sweep sweep(const Point& p) {
    Sweep result;
    BatchGradient loss = solver_.evaluate(p, data_, nullptr, true, &result.visits);
    result.p = p;
    result.value = loss.value;
    result.gradient = std::move(loss.gradient);
    return result;
  }

  MeanFieldHamiltonian<Scalar>& hamiltonian_of(std::size_t thread, const Packing<Scalar>& packing) {
    for (auto& [known, hamiltonian] : hamiltonians_[thread]) {
      if (known == &packing) {
        return hamiltonian;
      }
    }
    return hamiltonians_[thread]
        .emplace_back(&packing,
                      MeanFieldHamiltonian<Scalar>(packing, solver_.tile_size(), blueprint_.settings.options.backend))
        .second;
  }

  Point update(const Sweep& now) {
    Point p(now.p.size());
    in_parallel(blueprint_.blocks.size(), hamiltonians_.size(), [&](std::size_t thread, std::size_t k) {
      const Block<Scalar>& block = blueprint_.blocks[k];
      const bool in_flow = block.packing == &blueprint_.flow;
      const Eigen::Index size = block.packing->network().parameters();
      const Point present = Point::Map(now.p.data() + block.parameters, size);
      MeanFieldHamiltonian<Scalar>& hamiltonian = hamiltonian_of(thread, *block.packing);
      hamiltonian.enter(now.visits[k], present, static_cast<double>(data_.inputs.rows()),
                        in_flow ? blueprint_.segment_length() : 1,
                        in_flow ? blueprint_.architecture.regularization : 0);
      const auto augmented = [&](const Point& theta) { return hamiltonian(theta, sweeps_.penalty()); };
      const std::optional<Iterate<double>> start = augmented(present);
      Point::Map(p.data() + block.parameters, size) =
          start ? sweeps_.update(augmented, *start, Bounds<double>::none(size), iterations_on_each_segment,
                                 8 * epsilon<Scalar>)
                : present;
    });
    return p;
  }

  NetworkSolver<Scalar>& solver_;
  const Blueprint<Scalar>& blueprint_;
  const Dataset& data_;
  SweepRule sweeps_;
  std::vector<std::list<std::pair<const Packing<Scalar>*, MeanFieldHamiltonian<Scalar>>>>
      hamiltonians_;  // of each thread
};

}  // namespace costate::detail
