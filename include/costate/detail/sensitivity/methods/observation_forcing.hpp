// The observations inside a step of collocation, as a forcing of its adjoint; see collocation_adjoint.hpp.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/forward/observation_lanes.hpp"
#include "costate/detail/sensitivity/observation_jumps.hpp"

namespace costate::detail {

template <Precision Scalar>
class ObservationForcing {
 public:
  ObservationForcing(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions,
                     ObservationJumps<Scalar>& observations, CostateWatch<Scalar>& watch)
      : solution_(solution),
        functions_(functions),
        observations_(observations),
        watch_(watch),
        n_(solution.model().states()),
        lanes_(solution),
        cotangents_(n_ * node_count),
        of_dense_((node_count + 1) * cotangents_.size()),
        slopes_of_costs_(padded(n_)),
        rate_(padded(n_)) {}

  // Starts a pass.
  void start() { lanes_.start(observations_.are_of_costs()); }

  // For a step over this `part` of the piece at this place of the window, writes the forcing at the nodes, and what the
  // observations add `directly` to the costate at its start. Their derivatives with respect to p go to `adjoint`.
  void write(std::size_t arc, std::size_t place, const Span& part, std::span<const Sample> inside,
             Adjoint<Scalar>& adjoint, double* forcing, double* directly) {
    arc_ = arc;
    const auto& piece = solution_.window().pieces()[place];
    const double h = part.end - part.start;
    std::fill(slopes_of_costs_.begin(), slopes_of_costs_.end(), 0);
    bool is_first = true;
    lanes_.for_each_group(inside, place, [&](const ObservationGroup& group) {
      if (group.kernels != nullptr) {
        differentiate_together(group, adjoint);
      } else {
        differentiate_singly(group, adjoint);
      }
      if (adjoint.carried.is_known()) {
        carry_hamiltonian(group, place, adjoint.carried);
      }
      add(group, (piece.end - piece.begin) / h, (piece.begin - part.start) / h, std::exchange(is_first, false));
    });
    at_node_width([=, this, &all = schemes()]<std::size_t Bytes>(Width<Bytes>) {
      using P = NodePack<Bytes>;
      for (std::size_t i = 0; i < n_; ++i) {
        std::array<double, node_count + 1> sums{};
#pragma GCC unroll 9
        for (std::size_t k = 0; k <= node_count; ++k) {
          sums[k] = P::load(of_dense(i, k)).sum();
        }
        const P whole = mix<Bytes>(all.dense_to_forcing.data(), &sums[1]);
        (whole * (1 / h)).store(forcing + i * node_count);
        directly[i] = sums[0] - (whole * P::load(all.b.data())).sum();
      }
    });
    watch_.add_cost(arc, inside[0].time, slopes_of_costs_.data());
    if (observations_.are_of_costs()) {
      check_digits(inside[0]);
    }
  }

 private:
  // The cotangent of r_k of state i, with a share for each lane.
  [[gnu::always_inline]] double* of_dense(std::size_t i, std::size_t k) {
    return of_dense_.data() + (i * (node_count + 1) + k) * node_count;
  }

  // The fractions of the piece, times `scale` and plus `offset`, are those of the step.
  void add(const ObservationGroup& group, double scale, double offset, bool is_first) {
    at_node_width([=, this, &group, basis = basis_.data()]<std::size_t Bytes>(Width<Bytes>) {
      using P = NodePack<Bytes>;
      write_dense_basis<Bytes>(offset + scale * P::load(group.fractions.data()), 1, basis);
      for (std::size_t i = 0; i < n_; ++i) {
        const P cotangents = P::load(cotangents_.data() + i * node_count);
        double* const sums = of_dense(i, 0);
#pragma GCC unroll 9
        for (std::size_t k = 0; k <= node_count; ++k) {
          const P term = k == 0 ? cotangents : cotangents * P::load(basis + (k - 1) * node_count);
          (is_first ? term : term + P::load(sums + k * node_count)).store(sums + k * node_count);
        }
      }
    });
  }

  // At each observation H jumps by its cotangent times the rate.
  void carry_hamiltonian(const ObservationGroup& group, std::size_t place, HamiltonianSum& carried) {
    for (std::size_t lane = 0; lane < group.size; ++lane) {
      solution_.window().evaluate_rate(place, group.samples[lane]->time, rate_.data());
      for (std::size_t i = 0; i < n_; ++i) {
        const double term = cotangents_[i * node_count + lane] * rate_[i];
        carried.add({term, std::abs(term)});
      }
    }
  }

  void differentiate_singly(const ObservationGroup& group, Adjoint<Scalar>& adjoint) {
    std::fill(cotangents_.begin(), cotangents_.end(), 0);
    for (std::size_t lane = 0; lane < group.size; ++lane) {
      const Sample& sample = *group.samples[lane];
      const Scalar* const jump =
          observations_.differentiate(sample, arc_, sample.time, lanes_.state_at(sample), adjoint);
      for (std::size_t i = 0; i < n_; ++i) {
        cotangents_[i * node_count + lane] = jump[i];
      }
    }
  }

  void differentiate_together(const ObservationGroup& group, Adjoint<Scalar>& adjoint) {
    CostKernels& kernels = *group.kernels;
    seeds_.resize(kernels.outputs() * node_count);
    by_parameters_.resize(kernels.parameters().size() * node_count);
    for (std::size_t j = 0; j < kernels.outputs(); ++j) {
      for (std::size_t lane = 0; lane < node_count; ++lane) {
        seeds_[j * node_count + lane] =
            lane < group.size ? solution_.costs().seed(*group.samples[lane], static_cast<Eigen::Index>(j)) : 0;
      }
    }
    lanes_.run(kernels.pullback(), group, seeds_.data(), {cotangents_.data(), by_parameters_.data()});
    for (std::size_t i = 0; i < n_; ++i) {
      const double* const lanes = &cotangents_[i * node_count];
      slopes_of_costs_[i] += static_cast<Scalar>((magnitude(load(lanes)) + magnitude(load(lanes + pack_size))).sum());
    }
    for (std::size_t k = 0; k < kernels.parameters().size(); ++k) {
      const double* const lanes = &by_parameters_[k * node_count];
      adjoint.gradient[kernels.parameters()[k]] += static_cast<Scalar>(over_nodes(lanes));
    }
  }

  // A formula that cancels is looked for at one observation of each step.
  void check_digits(const Sample& sample) {
    TracedFunction<Scalar>& cost = solution_.model().observation_cost(sample.source);
    if (cost.has_divisors()) {
      functions_.differentiable_mode(
          cost, solution_.costs().inputs_of(sample, solution_.fixed_inputs(), lanes_.state_at(sample)));
    }
  }

  ForwardSolution<Scalar>& solution_;
  FunctionDerivatives<Scalar>& functions_;
  ObservationJumps<Scalar>& observations_;
  CostateWatch<Scalar>& watch_;
  std::size_t n_;
  ObservationLanes<Scalar> lanes_;
  std::size_t arc_ = 0;

  // These have one observation in each lane.
  Buffer<double> seeds_;
  Buffer<double> cotangents_;
  Buffer<double> by_parameters_;
  NodeMatrix basis_ = NodeMatrix(node_count * node_count);
  Buffer<double> of_dense_;

  Buffer<Scalar> slopes_of_costs_;  // the sum of the magnitudes of the cotangents
  Buffer<Scalar> rate_;
};

}  // namespace costate::detail
