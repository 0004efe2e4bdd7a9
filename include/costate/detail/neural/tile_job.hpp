// What is asked of a tile of samples, and where its results go.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <cstdint>
#include <span>

#include "costate/dataset.hpp"
#include "costate/detail/model/timetable.hpp"
#include "costate/detail/neural/tile_function.hpp"

namespace costate::detail {

// The results that are not wanted are null.
template <Precision Scalar>
struct TileJob {
  const Scalar* weights;          // all of them, packed
  const std::uint64_t* revision;  // of those
  const Eigen::MatrixXd* inputs;
  std::span<const Sample> times;     // that all samples share
  const Eigen::MatrixXd* own_times;  // or null
  std::span<const double> cuts{};    // further times at which adaptive steps must stop
  double longest_step = 0;
  double largest_weight = 0;
  const Dataset* data = nullptr;  // for its targets
  Eigen::MatrixXd* predictions = nullptr;

  std::span<const std::size_t> rows{};    // of the data, at most one for each lane
  double* losses = nullptr;               // to add to, for each of these rows
  BlockPoints<Scalar>* points = nullptr;  // to add to, for each block

  [[nodiscard]] bool needs_own_clocks() const { return own_times != nullptr || !cuts.empty(); }

  [[nodiscard]] TileInputs<Scalar> of(const WeightBlock& block) const { return {weights + block.packed, revision}; }

  // If there are fewer samples than lanes, the spare lanes repeat them. Those add no loss.
  [[nodiscard]] Eigen::Index row_of(std::size_t lane) const {
    return static_cast<Eigen::Index>(rows[lane % rows.size()]);
  }
};

// The parts of a packed gradient that a reverse pass adds to. Both are null if only the costate is wanted.
template <Precision Scalar>
struct PackedSums {
  Scalar* of_knots = nullptr;  // from the first knot that the pass meets
  Scalar* after_knots = nullptr;
};

}  // namespace costate::detail
