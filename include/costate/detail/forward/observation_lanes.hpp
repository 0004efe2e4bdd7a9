// Takes the observations that lie inside one step of collocation in groups of eight, so that each costs a few
// nanoseconds. The observations of a group belong to one cost.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cassert>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/collocation/cost_kernels.hpp"
#include "costate/detail/collocation/step_point.hpp"
#include "costate/detail/forward/forward_solution.hpp"

namespace costate::detail {

// The coefficients of a step of collocation in double precision. A float is converted into `buffer`.
template <Precision Scalar>
const double* wide_piece(const DenseOutput<Scalar>& window, std::size_t place, Buffer<double>& buffer) {
  assert(window.pieces()[place].degree == node_count);
  if constexpr (std::same_as<Scalar, double>) {
    return window.start_of(place);
  } else {
    buffer.assign(window.start_of(place), window.start_of(place) + (node_count + 1) * padded(window.size()));
    return buffer.data();
  }
}

struct ObservationGroup {
  std::array<const Sample*, node_count> samples{};
  std::size_t size = 0;
  // The lanes beyond the size repeat the first.
  std::array<double, node_count> fractions{};
  CostKernels* kernels = nullptr;  // null if the observations must be taken one by one

  [[nodiscard]] std::span<const Sample* const> members() const { return {samples.data(), size}; }
};

template <Precision Scalar>
class ObservationLanes {
 public:
  explicit ObservationLanes(ForwardSolution<Scalar>& solution) : solution_(solution) {}

  // Starts a pass. The observations of an outside loss have no callable.
  void start(bool of_costs) {
    inputs_.take_parameters(solution_.parameters(), solution_.model().constants());
    sources_.assign(of_costs ? solution_.model().definition().observation_costs.size() : 1, {.is_known = !of_costs});
  }

  // Calls visit(group) for these samples, which lie in the piece at this place of the window.
  template <std::invocable<const ObservationGroup&> Visit>
  void for_each_group(std::span<const Sample> samples, std::size_t place, Visit visit) {
    place_ = place;
    piece_ = wide_piece(solution_.window(), place, wide_);
    const auto& piece = solution_.window().pieces()[place];
    const auto flush = [&](Source& source) {
      complete(source);
      visit(source.group);
      source.group.size = 0;
    };
    for (const Sample& sample : samples) {
      ObservationGroup& group = sources_[sample.source].group;
      group.fractions[group.size] = (sample.time - piece.begin) * piece.inverse_length;
      group.samples[group.size] = &sample;
      if (++group.size == node_count) {
        flush(sources_[sample.source]);
      }
    }
    for (std::size_t k = samples.size(); k-- > 0 && (sources_.size() > 1 || k + 1 == samples.size());) {
      if (Source& source = sources_[samples[k].source]; source.group.size > 0) {
        flush(source);
      }
    }
  }

  // Within a visit: runs a kernel of the group, and gives the state at one observation.
  void run(NodeKernel& kernel, const ObservationGroup& group, const double* seeds, const Outputs<double>& outputs) {
    const ObservationCost& cost = solution_.costs().cost_of(*group.samples[0]);
    const auto columns = static_cast<std::size_t>(cost.inputs().cols());
    data_.resize(columns * node_count);
    for (std::size_t lane = 0; lane < node_count; ++lane) {
      times_[lane] = group.samples[lane]->time;
      for (std::size_t j = 0; j < columns; ++j) {
        data_[j * node_count + lane] =
            static_cast<Scalar>(cost.inputs()(group.samples[lane]->row, static_cast<Eigen::Index>(j)));
      }
    }
    kernel(inputs_.inputs().with_data(data_.data()),
           {{Slot::time, times_.data()},
            {Slot::of_step, group.fractions.data()},
            {Slot::piece, piece_},
            {Slot::seed, seeds}},
           outputs);
  }

  const Scalar* state_at(const Sample& sample) {
    x_.resize(padded(solution_.model().states()));
    solution_.window().evaluate(place_, sample.time, x_.data());
    return x_.data();
  }

 private:
  // A cost with fewer observations than this would not repay the making of its kernels.
  static constexpr std::size_t fewest_observations = 16;

  struct Source {
    ObservationGroup group{};
    bool is_known = false;  // whether it has kernels
  };

  void complete(Source& source) {
    ObservationGroup& group = source.group;
    for (std::size_t lane = group.size; lane < node_count; ++lane) {
      group.samples[lane] = group.samples[0];
      group.fractions[lane] = group.fractions[0];
    }
    if (!std::exchange(source.is_known, true)) {
      group.kernels = find_kernels(*group.samples[0]);
    }
  }

  [[gnu::noinline]] CostKernels* find_kernels(const Sample& sample) {
    if (solution_.costs().cost_of(sample).times.size() < fewest_observations) {
      return nullptr;
    }
    TracedFunction<Scalar>& function = solution_.model().observation_cost(sample.source);
    const Inputs<Scalar> inputs = solution_.costs().inputs_of(sample, solution_.fixed_inputs(), state_at(sample));
    Path<Scalar>& path = *function.select(inputs).path;
    std::shared_ptr<CostKernels>& kernels = path.in_lanes().of_cost;
    if (!kernels && !function.has_branches()) {
      kernels = std::make_shared<CostKernels>(function.whole_graph(inputs), solution_.model().states(),
                                              path.value().backend());
    }
    return kernels && kernels->is_suited() ? kernels.get() : nullptr;
  }

  ForwardSolution<Scalar>& solution_;
  StepPoint inputs_;
  List<Source> sources_;
  std::size_t place_ = 0;
  const double* piece_ = nullptr;
  Buffer<double> wide_;
  std::array<double, node_count> times_{};
  Buffer<double> data_;
  Buffer<Scalar> x_;
};

}  // namespace costate::detail
