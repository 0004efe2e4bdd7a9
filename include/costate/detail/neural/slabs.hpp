// Takes a tile of samples through the layers of a deep network in parallel, by two-level multigrid in time. The depth
// is cut into slabs. With F_k the layers of slab k, and G_k one coarse step across it with their mean weights, the
// states U at the cuts are corrected by
//
//   U_(k+1) = F_k(old U_k) + G_k(U_k) - G_k(old U_k).
//
// All F_k run at the same time, and only the cheap G_k one after another. The costates at the cuts are found in the
// same way, backwards, and the last sweep over the slabs gives the gradient (Guenther, Ruthotto, Schroder, Cyr and
// Gauger, Layer-parallel training of deep residual neural networks, SIAM Journal on Mathematics of Data Science 2,
// 2020). Each correction makes one more cut exact, so the iteration ends even if G is poor, unless it overflows.
//
// The threads share out the slabs of their rank. Every rank takes all coarse steps itself, so one exchange follows each
// sweep.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

#include "costate/detail/base/threads.hpp"
#include "costate/detail/batch/ranks.hpp"
#include "costate/detail/neural/passage.hpp"

namespace costate::detail {

// Who takes part. `ranks` is null if this process is alone.
struct SlabWorkers {
  ThreadPool& pool;
  const Ranks* ranks;

  [[nodiscard]] std::size_t rank() const { return ranks == nullptr ? 0 : ranks->rank(); }
  [[nodiscard]] std::size_t size() const { return ranks == nullptr ? 1 : ranks->size(); }
};

template <Precision Scalar>
class Slabs {
 public:
  // The layout must outlive this object.
  Slabs(const NetworkLayout<Scalar>& layout, const SampleGraphs<Scalar>& graphs, std::size_t lanes)
      : layout_(layout), lanes_(lanes) {
    const auto count = static_cast<std::size_t>(layout.parallel.slabs);
    while (kernels_.size() < std::min(count, thread_count(layout.settings.options.threads))) {
      kernels_.emplace_back(layout, graphs, lanes, false);
    }
    while (slabs_.size() < count) {
      slabs_.emplace_back(layout, lanes);
    }
    width_ = kernels_[0].step->width();
  }

  // Adds this rank's part to the losses of the job and to the packed gradient. Returns the costate at the start.
  const Scalar* run(const SlabWorkers& workers, const TileJob<Scalar>& job, const Scalar* x0, Scalar* gradient,
                    BatchStats& stats) {
    const std::size_t count = slabs_.size();
    workers_ = &workers;
    first_own_ = workers.rank() * count / workers.size();
    last_own_ = (workers.rank() + 1) * count / workers.size();
    TileJob<Scalar> unobserved = job;
    unobserved.losses = nullptr;
    plan(job);

    const Passes forward{
        .coarse = [&](Slab& slab, const Scalar* x) { return slab.coarse.forward(kernels_[0], unobserved, x, true); },
        .fine =
            [&](Slab& slab, PassageKernels<Scalar>& kernels, const Scalar* x, bool /*is_last*/) {
              slab.losses.assign(job.rows.size(), 0);
              slab.job = job;
              slab.job.losses = slab.losses.data();
              return slab.fine.forward(kernels, slab.job, x, true);
            }};
    const std::size_t forward_corrections = solve(forward, x0);

    const Passes backward{
        .is_backward = true,
        .coarse = [&](Slab& slab, const Scalar* w) { return slab.coarse.backward(kernels_[0], job, w, {}); },
        .fine =
            [&](Slab& slab, PassageKernels<Scalar>& kernels, const Scalar* w, bool is_last) {
              return slab.fine.backward(kernels, job, w, is_last ? cleared_sums(slab) : PackedSums<Scalar>());
            }};
    stats.corrections = std::max(forward_corrections, solve(backward, Buffer<Scalar>(width_, 0).data()));

    collect(job, gradient, stats);
    return &ends_[(count - 1) * width_];
  }

 private:
  // Even a limited iteration goes on until the gaps at the cuts are this small. They then disturb a gradient less than
  // the choice of a minibatch does.
  static constexpr double rough_tolerance = 0.03;

  struct Slab {
    Slab(const NetworkLayout<Scalar>& layout, std::size_t lanes)
        : fine(layout, lanes, layout.parallel.slabs), coarse(layout, lanes) {}

    Passage<Scalar> fine;
    Passage<Scalar> coarse;
    TileJob<Scalar> job{};
    Buffer<double> losses;
    Buffer<Scalar> of_knots;  // its part of the gradient
    Buffer<Scalar> after_knots;
  };

  // G and F in one direction. Each takes the value at one cut, and returns that at the next.
  struct Passes {
    bool is_backward = false;
    std::function<const Scalar*(Slab&, const Scalar*)> coarse;
    std::function<const Scalar*(Slab&, PassageKernels<Scalar>&, const Scalar*, bool is_last)> fine;
  };

  void plan(const TileJob<Scalar>& job) {
    const std::int64_t count = layout_.parallel.slabs;
    std::int64_t k = 0;
    for (Slab& slab : slabs_) {
      const std::int64_t first = k * layout_.settings.steps / count;
      const std::int64_t last = ++k * layout_.settings.steps / count;
      slab.fine.itinerary.cover_layers(job, first, last, false);
      slab.coarse.itinerary.cover_layers(job, first, last, true);
      if (averaged_ != *job.revision) {
        average_weights(job, slab);
      }
    }
    averaged_ = *job.revision;
  }

  // Where the weights differ from layer to layer, those of any one layer would say little about the slab.
  void average_weights(const TileJob<Scalar>& job, Slab& slab) const {
    const auto& legs = slab.fine.itinerary.legs;
    const std::size_t size = layout_.knot_size();
    Buffer<Scalar>& mean = slab.coarse.itinerary.own_weights;
    mean.assign(layout_.segment_size(), 0);
    const Scalar each = 1 / static_cast<Scalar>(legs.size());
    for (const auto& [knot, clock] : legs) {
      const Scalar* const weights = job.of(layout_.knot(knot)).weights;
      const Scalar later = layout_.is_linear() ? each * clock[LegClock::share] : 0;
      add_scaled(mean.data(), each - later, weights, size);
      add_scaled(mean.data(), later, weights + size, mean.size() - size);
    }
    std::copy_n(mean.data(), mean.size() - size, mean.data() + size);
  }

  // The place of a slab in the order of a pass is also the slab at that place.
  [[nodiscard]] std::size_t in_order(const Passes& passes, std::size_t k) const {
    return passes.is_backward ? slabs_.size() - 1 - k : k;
  }

  // Returns the number of corrections.
  std::size_t solve(const Passes& passes, const Scalar* start) {
    const std::size_t exact = slabs_.size() - 1;
    const auto asked = static_cast<std::size_t>(layout_.parallel.iterations);
    cuts_.assign(start, start + width_);
    cuts_.resize((slabs_.size() + 1) * width_);
    // With these two at zero, the first correction is a plain coarse solve.
    ends_.assign(slabs_.size() * width_, 0);
    coarse_ends_.assign(ends_.size(), 0);
    for (std::size_t corrections = 0;; ++corrections) {
      correct(passes);
      const bool may_be_last = corrections == exact || (asked > 0 && corrections >= asked);
      sweep(passes, may_be_last);
      if (corrections == exact || (may_be_last && is_continuous(rough_tolerance, lanes_))) {
        return corrections;
      }
      if (is_continuous(layout_.settings.rtol, 1)) {
        if (passes.is_backward && !may_be_last) {
          sweep(passes, true);
        }
        return corrections;
      }
    }
  }

  void correct(const Passes& passes) {
    for (std::size_t k = 0; k < slabs_.size(); ++k) {
      const Scalar* end = passes.coarse(slabs_[in_order(passes, k)], &cuts_[k * width_]);
      for (std::size_t i = k * width_; i < (k + 1) * width_; ++i, ++end) {
        cuts_[i + width_] = ends_[i] + (*end - std::exchange(coarse_ends_[i], *end));
      }
    }
  }

  void sweep(const Passes& passes, bool is_last) {
    std::fill(ends_.begin(), ends_.end(), 0);
    on_all_ranks(workers_->ranks, [&] {
      workers_->pool.run(last_own_ - first_own_, kernels_.size(), [&](std::size_t thread, std::size_t own) {
        const std::size_t place = in_order(passes, first_own_ + own) * width_;
        std::copy_n(passes.fine(slabs_[first_own_ + own], kernels_[thread], &cuts_[place], is_last), width_,
                    &ends_[place]);
      });
      return std::size_t{0};
    });
    if (workers_->ranks != nullptr) {
      Buffer<double> all(ends_.begin(), ends_.end());
      workers_->ranks->sum({all.data(), all.size()});
      ends_.assign(all.begin(), all.end());
    }
  }

  // Whether each slab ends where the next has started. Each `group` of entries is measured against the largest that it
  // has at any cut: one entry alone, or one state of all samples.
  [[nodiscard]] bool is_continuous(double tolerance, std::size_t group) const {
    for (std::size_t first = 0; first + group <= width_; first += group) {
      double size = 0;
      double gap = 0;
      for (std::size_t place = first; place + width_ < ends_.size(); place += width_) {
        for (std::size_t i = place; i < place + group; ++i) {
          size = std::max<double>(size, std::abs(ends_[i]));
          gap = std::max<double>(gap, std::abs(ends_[i] - cuts_[i + width_]));
        }
      }
      if (!(gap <= tolerance * size)) {
        return false;
      }
    }
    return true;
  }

  PackedSums<Scalar> cleared_sums(Slab& slab) const {
    const auto& legs = slab.fine.itinerary.legs;
    slab.of_knots.assign((legs.back().knot - legs[0].knot) * layout_.knot_size() + layout_.segment_size(), 0);
    slab.after_knots.assign(slab.fine.itinerary.visits.empty() ? 0 : layout_.packed_size - layout_.after_knots(), 0);
    return {slab.of_knots.data(), slab.after_knots.data()};
  }

  // The slabs are summed in order, so that the bits do not depend on the threads.
  void collect(const TileJob<Scalar>& job, Scalar* gradient, BatchStats& stats) {
    std::size_t bytes = 0;
    for (std::size_t k = 0; k < slabs_.size(); ++k) {
      Slab& slab = slabs_[k];
      bytes += slab.fine.stats.bytes + slab.coarse.stats.bytes;
      stats += std::exchange(slab.fine.stats, {});
      stats += std::exchange(slab.coarse.stats, {});
      if (k >= first_own_ && k < last_own_) {
        add_scaled(job.losses, 1, slab.losses.data(), slab.losses.size());
        add_scaled(gradient + layout_.knot(slab.fine.itinerary.legs[0].knot).packed, 1, slab.of_knots.data(),
                   slab.of_knots.size());
        add_scaled(gradient + layout_.after_knots(), 1, slab.after_knots.data(), slab.after_knots.size());
      }
    }
    stats.bytes = bytes;
  }

  const NetworkLayout<Scalar>& layout_;
  std::size_t lanes_;
  std::deque<PassageKernels<Scalar>> kernels_;  // of each thread
  std::deque<Slab> slabs_;
  std::size_t width_ = 0;       // of the states of a tile
  std::uint64_t averaged_ = 0;  // the revision of the weights whose means the coarse steps have

  const SlabWorkers* workers_ = nullptr;
  std::size_t first_own_ = 0;  // This rank has the slabs from here up to the next.
  std::size_t last_own_ = 0;
  // These three are in the order of the pass.
  Buffer<Scalar> cuts_;         // U
  Buffer<Scalar> ends_;         // F(U)
  Buffer<Scalar> coarse_ends_;  // G(U)
};

}  // namespace costate::detail
