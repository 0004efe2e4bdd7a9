// Takes a tile of samples through a whole network: the encoder, and then one passage or many slabs. A tile is so small
// that its activations stay in the cache.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <utility>

#include "costate/batch_results.hpp"
#include "costate/detail/neural/passage.hpp"
#include "costate/detail/neural/slabs.hpp"

namespace costate::detail {

template <Precision Scalar>
class Tile {
 public:
  // The layout and the graphs must outlive this object.
  Tile(const NetworkLayout<Scalar>& layout, const SampleGraphs<Scalar>& graphs, std::size_t lanes, bool has_own_clocks)
      : layout_(layout),
        graphs_(graphs),
        lanes_(lanes),
        has_own_clocks_(has_own_clocks),
        kernels_(layout, graphs, lanes, has_own_clocks),
        passage_(layout, lanes),
        inputs_(padded(lanes * static_cast<std::size_t>(layout.inputs()))),
        x0_(kernels_.step->width()) {
    if (layout.encoder() != nullptr) {
      encoder_tape_.resize(
          encoder_.emplace(graphs.of(NetworkPart::encoder, false), lanes, layout.settings.options.backend).tape_size());
    }
  }

  [[nodiscard]] bool suits(std::size_t lanes, bool has_own_clocks) const {
    return lanes == lanes_ && has_own_clocks == has_own_clocks_;
  }

  // Adds to the packed gradient, unless that is null.
  BatchStats run(const TileJob<Scalar>& job, Scalar* gradient) {
    has_own_clocks_ ? passage_.itinerary.cover_own_stops(job) : passage_.itinerary.cover_depth(job);
    passage_.stats = {.together = job.rows.size()};
    passage_.forward(kernels_, job, encode(job), gradient != nullptr);
    if (gradient != nullptr) {
      const PackedSums<Scalar> sums{gradient + layout_.knot(0).packed, gradient + layout_.after_knots()};
      pull_back_encoder(job, passage_.backward(kernels_, job, nullptr, sums), gradient);
    }
    return passage_.stats;
  }

  // Adds the part of this rank to the packed gradient.
  BatchStats run_in_slabs(const SlabWorkers& workers, const TileJob<Scalar>& job, Scalar* gradient) {
    if (!slabs_) {
      slabs_.emplace(layout_, graphs_, lanes_);
    }
    BatchStats stats{.together = job.rows.size()};
    const Scalar* const costate = slabs_->run(workers, job, encode(job), gradient, stats);
    if (workers.rank() == 0) {
      pull_back_encoder(job, costate, gradient);
    }
    return stats;
  }

 private:
  // Returns the initial states.
  const Scalar* encode(const TileJob<Scalar>& job) {
    const Eigen::MatrixXd& given = *job.inputs;
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      const Eigen::Index row = job.row_of(lane);
      for (Eigen::Index j = 0; j < given.cols(); ++j) {
        // An encoder of the user's may give NaN a meaning, and is then judged by its outputs.
        if (!(std::abs(given(row, j)) <= std::numeric_limits<Scalar>::max()) &&
            !(std::isnan(given(row, j)) && encoder_ && Access::inside(*layout_.encoder()->network).is_users)) {
          misuse("inputs(", row, ", ", j, ") is ", given(row, j), ", expected a finite number");
        }
        inputs_[static_cast<std::size_t>(j) * lanes_ + lane] = static_cast<Scalar>(given(row, j));
      }
    }
    if (!encoder_) {
      return inputs_.data();
    }
    encoder_->evaluate(job.of(*layout_.encoder()), inputs_.data(), x0_.data(), encoder_tape_.data());
    if (!all_finite(x0_.data(), x0_.size())) {
      const std::size_t i = first_not_finite(x0_.data(), x0_.size());
      fail(ErrorKind::not_finite, "the encoder gives ", x0_[i], " as state ", i / lanes_, " of sample ",
           job.row_of(i % lanes_), "; scale the inputs and the weights down, and keep the inputs within its domain");
    }
    return x0_.data();
  }

  void pull_back_encoder(const TileJob<Scalar>& job, const Scalar* costate, Scalar* gradient) {
    if (!encoder_) {
      return;
    }
    const TileInputs<Scalar> at = job.of(*layout_.encoder());
    encoder_->pull_back(at, encoder_tape_.data(), costate, nullptr, gradient);
    if (job.points != nullptr) {
      job.points->add(*encoder_, at, encoder_tape_.data(), costate);
    }
  }

  const NetworkLayout<Scalar>& layout_;
  const SampleGraphs<Scalar>& graphs_;
  std::size_t lanes_;
  bool has_own_clocks_;
  PassageKernels<Scalar> kernels_;
  Passage<Scalar> passage_;
  std::optional<Slabs<Scalar>> slabs_;
  std::optional<TileFunction<Scalar>> encoder_;
  Buffer<Scalar> inputs_;
  Buffer<Scalar> x0_;
  Buffer<Scalar> encoder_tape_;
};

}  // namespace costate::detail
