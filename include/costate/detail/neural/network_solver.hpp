// The loss of a network over a data set, and its gradient; architecture.hpp states the problem.
//
// The samples are cut into tiles, and the tiles are grouped into chunks, which the threads share out. Both cuts depend
// only on the number of samples, and the chunks' gradients are summed in order. Results are therefore the same, to the
// last bit, for any number of threads.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/threads.hpp"
#include "costate/detail/batch/batch_definition.hpp"
#include "costate/detail/neural/tile.hpp"

namespace costate::detail {

template <Precision Scalar>
class NetworkSolver {
 public:
  using Samples = const std::span<const std::size_t>*;  // rows of the data, or null for all

  NetworkSolver(const Network& dynamics, const Architecture& architecture, const Options& options)
      : layout_(dynamics, architecture, options), packed_(layout_.packed_size) {}

  [[nodiscard]] const NetworkLayout<Scalar>& layout() const { return layout_; }

  // The number of samples in a tile, in the latest call.
  [[nodiscard]] std::size_t tile_size() const { return tile_size_; }

  Eigen::MatrixXd predict(const Values& p, const Eigen::MatrixXd& inputs, const Values& times) {
    const MaskedTraps traps;
    prepare(p, inputs, times, nullptr);
    Eigen::MatrixXd predictions(inputs.rows(), layout_.outputs() * std::ssize(timetable_.samples()));
    run({{packed_.data(), &revision_}, inputs, timetable_.samples(), nullptr, &predictions}, nullptr, false, nullptr);
    return predictions;
  }

  // Unless it is null, `points` receives the states and costates at which the reverse pass met each block.
  BatchGradient evaluate(const Values& p, const Dataset& data, Samples samples, bool with_gradient,
                         std::vector<BlockPoints<Scalar>>* points = nullptr) {
    const MaskedTraps traps;
    require_targets(data);
    prepare(p, data.inputs, data.times, samples);
    const double weight = 1 / static_cast<double>(rows_.size());
    BatchGradient result{.gradient = Eigen::VectorXd::Zero(static_cast<Eigen::Index>(with_gradient ? p.size() : 0)),
                         .values = Eigen::VectorXd::Zero(std::ssize(rows_))};
    result.stats = run({{packed_.data(), &revision_}, data.inputs, timetable_.samples(), &data}, result.values.data(),
                       with_gradient, points);
    result.value = weight * std::accumulate(result.values.data(), result.values.data() + rows_.size(), 0.0) +
                   layout_.regularize(p.begin(), with_gradient ? result.gradient.data() : nullptr);
    if (with_gradient) {
      for (const WeightBlock<Scalar>& block : layout_.blocks) {
        block.packing->unpack(gradient_.data() + block.packed, weight, result.gradient.data() + block.parameters);
      }
    }
    if (!std::isfinite(result.value) || !all_finite(result.gradient.data(), with_gradient ? p.size() : 0)) {
      fail(ErrorKind::not_finite,
           "the loss of the network or its gradient overflows; scale the data and the weights down");
    }
    return result;
  }

  void require_targets(const Dataset& data) const {
    const Eigen::Index columns = SampleLoss(layout_.architecture.loss, layout_.outputs()).columns();
    const auto times = std::max<Eigen::Index>(static_cast<Eigen::Index>(data.times.size()), 1);
    if (data.inputs.rows() == 0 || data.targets.rows() != data.inputs.rows() ||
        data.targets.cols() != columns * times) {
      misuse("the targets are ", data.targets.rows(), " x ", data.targets.cols(), ", expected a row for each of the ",
             data.inputs.rows(), " samples, at least one, and ", columns * times,
             " columns: ", layout_.architecture.loss == Loss::cross_entropy ? "the number of the class" : "the outputs",
             " at each time");
    }
  }

 private:
  // The activations of this many samples stay in the cache.
  static constexpr std::size_t most_in_tile = 16;
  // Each chunk costs a gradient that must be cleared and summed, and there can be no more threads than chunks.
  static constexpr std::size_t most_chunks = 32;

  struct Chunk {
    Buffer<Scalar> gradient;
    std::vector<BlockPoints<Scalar>> points;
    BatchStats stats;
    bool is_done = false;
  };

  // Checks the arguments, lists the rows and times, and packs the weights.
  void prepare(const Values& p, const Eigen::MatrixXd& inputs, const Values& times, Samples samples) {
    require_size(p, layout_.parameters, "p");
    require_finite<Scalar>(p, "p");
    if (inputs.cols() != layout_.inputs()) {
      misuse("the inputs are ", inputs.rows(), " x ", inputs.cols(), ", expected a row for each sample and ",
             layout_.inputs(), " columns");
    }
    require_members(samples, static_cast<std::size_t>(inputs.rows()));
    require_finite(times, "the times");
    const double depth = layout_.architecture.depth;
    timetable_.clear();
    timetable_.add(times.empty() ? Values(depth) : times, 0);
    timetable_.fit_to<Scalar>({0, depth});
    if (samples == nullptr) {
      rows_.resize(static_cast<std::size_t>(inputs.rows()));
      std::iota(rows_.begin(), rows_.end(), 0U);
    } else {
      rows_.assign(samples->data(), samples->data() + samples->size());
    }
    ++revision_;
    for (const WeightBlock<Scalar>& block : layout_.blocks) {
      block.packing->pack(p.begin() + block.parameters, packed_.data() + block.packed);
    }
  }

  Tile<Scalar>& tile_of(std::size_t thread) {
    std::list<Tile<Scalar>>& known = tiles_[thread];
    const auto found =
        std::find_if(known.begin(), known.end(), [&](const auto& tile) { return tile.size() == tile_size_; });
    return found != known.end() ? *found : known.emplace_back(layout_, tile_size_);
  }

  // Runs all tiles, and leaves the sum of their packed gradients in gradient_.
  BatchStats run(const TileRequest<Scalar>& request, double* losses, bool with_gradient,
                 std::vector<BlockPoints<Scalar>>* points) {
    const std::size_t tiles = (rows_.size() + most_in_tile - 1) / most_in_tile;
    const std::size_t chunks = std::min(tiles, most_chunks);
    const std::size_t threads = std::min(chunks, thread_count(layout_.settings.options.threads));
    // Tiles are filled evenly, up to whole registers. A single sample needs no lanes.
    constexpr std::size_t lanes = narrowest_lane_bytes / sizeof(Scalar);
    tile_size_ = rows_.size() > 1 ? ((rows_.size() + tiles - 1) / tiles + lanes - 1) / lanes * lanes : 1;
    tiles_.resize(std::max(tiles_.size(), threads));
    chunks_.clear();
    chunks_.resize(chunks);
    summed_ = 0;
    pool_.run(chunks, threads, [&](std::size_t thread, std::size_t k) {
      Chunk& chunk = chunks_[k];
      chunk.gradient = spare_gradient();
      chunk.gradient.assign(with_gradient ? layout_.packed_size : 0, 0);
      chunk.points.assign(points == nullptr ? 0 : layout_.blocks.size(), {});
      for (std::size_t tile = k * tiles / chunks; tile < (k + 1) * tiles / chunks; ++tile) {
        const std::size_t first = tile * tile_size_;
        chunk.stats += tile_of(thread).run(request, {&rows_[first], std::min(tile_size_, rows_.size() - first)},
                                           losses == nullptr ? nullptr : losses + first,
                                           with_gradient ? chunk.gradient.data() : nullptr,
                                           points == nullptr ? nullptr : chunk.points.data());
      }
      add_in_order(chunk);
    });
    BatchStats stats;
    for (Chunk& chunk : chunks_) {
      stats += chunk.stats;
      if (points != nullptr) {
        append_points(*points, std::exchange(chunk.points, {}));
      }
    }
    return stats;
  }

  Buffer<Scalar> spare_gradient() {
    const std::lock_guard lock(mutex_);
    Buffer<Scalar> buffer;
    if (!spare_gradients_.empty()) {
      buffer.swap(spare_gradients_.back());
      spare_gradients_.pop_back();
    }
    return buffer;
  }

  // A chunk's gradient is added as soon as all earlier chunks are done, so that few gradients are held at once.
  void add_in_order(Chunk& finished) {
    const std::lock_guard lock(mutex_);
    finished.is_done = true;
    for (; summed_ < chunks_.size() && chunks_[summed_].is_done; ++summed_) {
      Buffer<Scalar>& own = chunks_[summed_].gradient;
      if (summed_ == 0) {
        gradient_.swap(own);
      } else {
        add_scaled(gradient_.data(), 1, own.data(), own.size());
      }
      spare_gradients_.push_back(std::move(own));
    }
  }

  static void append_points(std::vector<BlockPoints<Scalar>>& all, const std::vector<BlockPoints<Scalar>>& more) {
    all.resize(more.size());
    for (std::size_t block = 0; block < more.size(); ++block) {
      append(all[block].inputs, more[block].inputs);
      append(all[block].seeds, more[block].seeds);
      append(all[block].steps, more[block].steps);
    }
  }

  NetworkLayout<Scalar> layout_;
  Buffer<Scalar> packed_;
  std::uint64_t revision_ = 0;  // of those weights
  Timetable timetable_;
  std::vector<std::size_t> rows_;
  std::size_t tile_size_ = 0;
  std::vector<std::list<Tile<Scalar>>> tiles_;  // each thread has one for each size that it has met
  std::vector<Chunk> chunks_;
  ThreadPool pool_;
  std::mutex mutex_;        // protects the three members below
  std::size_t summed_ = 0;  // how many chunks have been added to gradient_
  Buffer<Scalar> gradient_;
  std::vector<Buffer<Scalar>> spare_gradients_;
};

}  // namespace costate::detail
