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
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <numeric>
#include <span>
#include <string_view>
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

  NetworkSolver(const Network& dynamics, const Architecture& architecture, const Options& options,
                const LayerParallel& parallel)
      : layout_(dynamics, architecture, options, parallel), graphs_(layout_), packed_(layout_.packed_size) {}

  [[nodiscard]] const NetworkLayout<Scalar>& layout() const { return layout_; }
  [[nodiscard]] const SampleGraphs<Scalar>& graphs() const { return graphs_; }

  // The number of samples in a tile, in the latest call.
  [[nodiscard]] std::size_t tile_size() const { return tile_size_; }

  Eigen::MatrixXd predict(const Values& p, const Eigen::MatrixXd& inputs, const Values& times,
                          const Eigen::MatrixXd& own_times) {
    const MaskedTraps traps;
    TileJob<Scalar> job = prepare(p, inputs, times, own_times, nullptr);
    Eigen::MatrixXd predictions =
        Eigen::MatrixXd::Constant(inputs.rows(), layout_.outputs() * count_times(times, own_times), not_a_number);
    job.predictions = &predictions;
    run(job, Wanted::values, nullptr);
    return predictions;
  }

  // Unless it is null, `points` receives the states and costates at which the reverse pass met each block.
  BatchGradient evaluate(const Values& p, const Dataset& data, Samples samples, bool with_gradient,
                         std::vector<BlockPoints<Scalar>>* points = nullptr) {
    const MaskedTraps traps;
    const bool in_slabs = with_gradient && points == nullptr && layout_.parallel.slabs > 1;
    const Ranks* others = in_slabs ? ranks.get() : nullptr;
    TileJob<Scalar> job{};
    on_all_ranks(others, [&] {
      require_targets(data);
      if (in_slabs && data.own_times.size() > 0) {
        misuse("samples with own_times cannot share the cuts between slabs; leave out the slabs, or share the times");
      }
      job = prepare(p, data.inputs, data.times, data.own_times, samples);
      return others == nullptr ? 0 : hash_of_call(p, data);
    });
    BatchGradient result{.gradient = Eigen::VectorXd::Zero(static_cast<Eigen::Index>(with_gradient ? p.size() : 0)),
                         .values = Eigen::VectorXd::Zero(std::ssize(rows_))};
    job.data = &data;
    job.losses = result.values.data();
    const auto run_in_slabs = [&] {
      try {
        result.stats = run(job, Wanted::gradient_in_slabs, nullptr);
        return true;
      } catch (const Error&) {
        // A poor coarse step may have led where the network itself never goes, so the serial pass decides.
        result.values.setZero();
        return false;
      }
    };
    if (!in_slabs || !run_in_slabs()) {
      others = nullptr;
      result.stats = run(job, with_gradient ? Wanted::gradient : Wanted::values, points);
    }
    const double weight = 1 / static_cast<double>(rows_.size());
    for (std::size_t k = 0; k < layout_.blocks.size() && with_gradient; ++k) {
      const WeightBlock& block = layout_.blocks[k];
      block.unpack(gradient_.data() + block.packed, weight, result.gradient.data() + block.parameters);
    }
    if (others != nullptr) {
      others->sum({result.values.data(), rows_.size()});
      others->sum({result.gradient.data(), p.size()});
    }
    result.value = weight * std::accumulate(result.values.data(), result.values.data() + rows_.size(), 0.0) +
                   layout_.regularize(p.begin(), with_gradient ? result.gradient.data() : nullptr);
    if (!std::isfinite(result.value) || !all_finite(result.gradient.data(), with_gradient ? p.size() : 0)) {
      fail(ErrorKind::not_finite,
           "the loss of the network or its gradient overflows; scale the data and the weights down",
           result.gradient.hasNaN() ? ", and keep each function off the edge of its domain" : "");
    }
    return result;
  }

  void require_targets(const Dataset& data) const {
    const Eigen::Index columns = layout_.targets() * count_times(data.times, data.own_times);
    if (data.inputs.rows() == 0 || data.targets.cols() != columns ||
        (data.targets.rows() != data.inputs.rows() && columns > 0)) {
      const LossFunction& loss = layout_.architecture.loss;
      const char* const of_others = loss == Loss::squared_error ? "the outputs" : "what the loss reads";
      misuse("the targets are ", data.targets.rows(), " x ", data.targets.cols(), ", expected a row for each of the ",
             data.inputs.rows(), " samples, at least one, and ", columns,
             " columns: ", loss == Loss::cross_entropy ? "the number of the class" : of_others, " at each time");
    }
  }

  std::shared_ptr<const Ranks> ranks;  // that share the slabs, or null

 private:
  // The activations of this many samples stay in the cache, and they fill the rows of a block of the matrix product.
  static constexpr std::size_t most_in_tile = 2 * line_size<Scalar>;
  // Each chunk costs a gradient that must be cleared and summed, and there can be no more threads than chunks.
  static constexpr std::size_t most_chunks = 32;

  enum class Wanted { values, gradient, gradient_in_slabs };

  struct Chunk {
    Buffer<Scalar> gradient;
    std::vector<BlockPoints<Scalar>> points;
    BatchStats stats;
    bool is_done = false;
  };

  static Eigen::Index count_times(const Values& times, const Eigen::MatrixXd& own_times) {
    return std::max<Eigen::Index>(
        {static_cast<Eigen::Index>(times.size()), own_times.size() > 0 ? own_times.cols() : 0, 1});
  }

  // Covers all that the ranks must agree on, since a failure on one alone would leave the others waiting.
  [[nodiscard]] std::size_t hash_of_call(const Values& p, const Dataset& data) const {
    Buffer<double> numbers{static_cast<double>(layout_.settings.steps), static_cast<double>(layout_.parallel.slabs),
                           static_cast<double>(layout_.parallel.iterations)};
    append(numbers, p);
    append(numbers, data.times);
    for (const std::size_t row : rows_) {
      for (const SampleMatrix* const matrix : {&data.inputs, &data.targets}) {
        for (Eigen::Index j = 0; j < matrix->cols(); ++j) {
          numbers.push_back((*matrix)(static_cast<Eigen::Index>(row), j));
        }
      }
    }
    return std::hash<std::string_view>()(
        {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double)});
  }

  // Checks the arguments and the callables, lists the rows and times, and packs the weights.
  TileJob<Scalar> prepare(const Values& p, const Eigen::MatrixXd& inputs, const Values& times,
                          const Eigen::MatrixXd& own_times, Samples samples) {
    require_size(p, layout_.parameters, "p");
    require_finite<Scalar>(p, "p");
    if (inputs.cols() != layout_.inputs()) {
      misuse("the inputs are ", inputs.rows(), " x ", inputs.cols(), ", expected a row for each sample and ",
             layout_.inputs(), " columns");
    }
    require_members(samples, static_cast<std::size_t>(inputs.rows()));
    require_finite(times, "the times");
    const bool has_own_times = own_times.size() > 0;
    if (has_own_times && (!times.empty() || own_times.rows() != inputs.rows())) {
      misuse("own_times has ", own_times.rows(), " rows beside ", times.size(),
             " shared times, expected a row for each of the ", inputs.rows(), " samples, and no shared times");
    }
    graphs_.refresh();
    if (traced_ != graphs_.generation()) {
      tiles_.clear();
      traced_ = graphs_.generation();
    }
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
    for (const WeightBlock& block : layout_.blocks) {
      block.pack(p.begin() + block.parameters, packed_.data() + block.packed);
    }
    TileJob<Scalar> job{packed_.data(), &revision_, &inputs, timetable_.samples(),
                        has_own_times ? &own_times : nullptr};
    job.longest_step = layout_.settings.max_step(layout_.span());
    job.largest_weight = layout_.settings.adaptive ? largest_magnitude(p.begin(), p.size()) : 0;
    if (TimeCuts<Scalar>* const cuts = graphs_.cuts()) {
      job.cuts = cuts->find(p.begin());
      job.longest_step = std::min(job.longest_step, cuts->longest_step());
    }
    graphs_.require_step(job.needs_own_clocks());
    return job;
  }

  Tile<Scalar>& tile_of(std::size_t thread, bool has_own_clocks) {
    std::list<Tile<Scalar>>& known = tiles_[thread];
    const auto found = std::find_if(known.begin(), known.end(),
                                    [&](const auto& tile) { return tile.suits(tile_size_, has_own_clocks); });
    return found != known.end() ? *found : known.emplace_back(layout_, graphs_, tile_size_, has_own_clocks);
  }

  // Runs all tiles, and leaves the sum of their packed gradients in gradient_. The threads take tiles, or slabs.
  BatchStats run(const TileJob<Scalar>& whole, Wanted wanted, std::vector<BlockPoints<Scalar>>* points) {
    const bool in_slabs = wanted == Wanted::gradient_in_slabs;
    const std::size_t tiles = (rows_.size() + most_in_tile - 1) / most_in_tile;
    const std::size_t chunks = std::min(tiles, in_slabs ? 1 : most_chunks);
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
      chunk.gradient.assign(wanted == Wanted::values ? 0 : std::max<std::size_t>(layout_.packed_size, 1), 0);
      chunk.points.assign(points == nullptr ? 0 : layout_.blocks.size(), {});
      for (std::size_t tile = k * tiles / chunks; tile < (k + 1) * tiles / chunks; ++tile) {
        const std::size_t first = tile * tile_size_;
        TileJob<Scalar> job = whole;
        job.rows = {&rows_[first], std::min(tile_size_, rows_.size() - first)};
        job.losses = whole.losses == nullptr ? nullptr : whole.losses + first;
        job.points = points == nullptr ? nullptr : chunk.points.data();
        Tile<Scalar>& own = tile_of(thread, whole.needs_own_clocks());
        Scalar* const gradient = wanted == Wanted::values ? nullptr : chunk.gradient.data();
        chunk.stats += in_slabs ? own.run_in_slabs({pool_, ranks.get()}, job, gradient) : own.run(job, gradient);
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
      all[block].add(more[block]);
    }
  }

  NetworkLayout<Scalar> layout_;
  SampleGraphs<Scalar> graphs_;
  std::size_t traced_ = 0;  // the generation of the graphs that the tiles were compiled from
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
