// The read-out and the loss on a tile of samples, at one visit of an itinerary, and their derivatives.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>

#include "costate/detail/neural/itinerary.hpp"

namespace costate::detail {

template <Precision Scalar>
class Readout {
 public:
  using Visit = std::span<const typename Itinerary<Scalar>::Observed>;

  // The layout must outlive this object.
  Readout(const NetworkLayout<Scalar>& layout, const SampleGraphs<Scalar>& graphs, std::size_t lanes)
      : layout_(layout),
        lanes_(lanes),
        loss_(graphs.of(NetworkPart::loss, false), lanes, layout.settings.options.backend),
        x_(lanes * static_cast<std::size_t>(layout.states())),
        y_(loss_.input_size()),
        y_bar_(y_.size()),
        data_(loss_.data_size()),
        losses_(lanes),
        counts_(lanes),
        loss_tape_(loss_.tape_size()) {
    if (layout.readout() != nullptr) {
      tape_.resize(
          layers_.emplace(graphs.of(NetworkPart::readout, false), lanes, layout.settings.options.backend).tape_size());
    }
  }

  // Adds to the losses of the job, and writes its predictions.
  void observe(const TileJob<Scalar>& job, Visit visit, const Scalar* x) {
    const Scalar* const y = job.losses != nullptr || job.predictions != nullptr ? evaluate(job, visit, x) : nullptr;
    const Eigen::Index outputs = layout_.outputs();
    for (std::size_t lane = 0; lane < lanes_ && y != nullptr; ++lane) {
      if (counts_[lane] == 0) {
        continue;
      }
      require_finite_results(job, visit, y, lane);
      if (job.losses != nullptr) {
        job.losses[lane] += losses_[lane];
      }
      for (Eigen::Index j = 0; j < outputs && job.predictions != nullptr; ++j) {
        job.predictions->coeffRef(job.row_of(lane), visit[lane].column * outputs + j) =
            y[static_cast<std::size_t>(j) * lanes_ + lane];
      }
    }
  }

  // Adds the derivative of the losses to the costate, and to the gradient after the knots unless that is null.
  void pull_back(const TileJob<Scalar>& job, Visit visit, const Scalar* x, Scalar* costate, Scalar* gradient) {
    if (evaluate(job, visit, x) == nullptr) {
      return;
    }
    const auto part_of = [&](const WeightBlock& block) {
      return gradient == nullptr ? nullptr : gradient + (block.packed - layout_.after_knots());
    };
    const auto pull = [&](TileFunction<Scalar>& function, const WeightBlock& block, const Scalar* tape,
                          const Scalar* seed, Scalar* bar) {
      function.pull_back(inputs(job, block), tape, seed, bar, part_of(block));
      if (job.points != nullptr && block.size() > 0) {
        job.points[&block - layout_.blocks.data()].add(function, inputs(job, block), tape, seed);
      }
    };
    pull(loss_, layout_.loss(), loss_tape_.data(), counts_.data(), y_bar_.data());
    if (layers_) {
      pull(*layers_, *layout_.readout(), tape_.data(), y_bar_.data(), x_.data());
    }
    add_scaled(costate, 1, layers_ ? x_.data() : y_bar_.data(), x_.size());
  }

 private:
  [[nodiscard]] TileInputs<Scalar> inputs(const TileJob<Scalar>& job, const WeightBlock& block) const {
    return {.weights = job.weights + block.packed, .revision = job.revision, .data = data_.data()};
  }

  // Returns the outputs, or null if no sample is observed. A lane that is not observed repeats one that is, because the
  // callables may be undefined at its own state.
  const Scalar* evaluate(const TileJob<Scalar>& job, Visit visit, const Scalar* x) {
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      counts_[lane] = lane < job.rows.size() && visit[lane].column >= 0 && load_data(job, visit, lane) ? 1 : 0;
    }
    const auto model = static_cast<std::size_t>(std::find(counts_.begin(), counts_.end(), 1) - counts_.begin());
    if (model == lanes_) {
      return nullptr;
    }
    if (std::find(counts_.begin(), counts_.end(), 0) != counts_.end()) {
      std::copy_n(x, x_.size(), x_.begin());
      fill_idle_lanes(x_, model);
      fill_idle_lanes(data_, model);
      x = x_.data();
    }
    if (layers_) {
      layers_->evaluate(inputs(job, *layout_.readout()), x, y_.data(), tape_.data());
    }
    const Scalar* const y = layers_ ? y_.data() : x;
    if (job.data != nullptr) {
      loss_.evaluate(inputs(job, layout_.loss()), y, losses_.data(), loss_tape_.data());
    }
    return y;
  }

  void fill_idle_lanes(Buffer<Scalar>& values, std::size_t model) const {
    for (std::size_t lane = 0; lane < lanes_; ++lane) {
      for (std::size_t first = 0; first < values.size() && counts_[lane] == 0; first += lanes_) {
        values[first + lane] = values[first + model];
      }
    }
  }

  // Returns false if the loss reads targets, and all of this lane's are missing.
  bool load_data(const TileJob<Scalar>& job, Visit visit, std::size_t lane) {
    data_[LegClock::start * lanes_ + lane] = static_cast<Scalar>(visit[lane].time);
    const Eigen::Index targets = job.data == nullptr ? 0 : layout_.targets();
    const Eigen::Index classes = layout_.architecture.loss == Loss::cross_entropy ? layout_.outputs() : 0;
    bool has_target = targets == 0;
    for (Eigen::Index j = 0; j < targets; ++j) {
      const double target =
          checked_target<Scalar>(*job.data, job.row_of(lane), visit[lane].column * targets + j, classes);
      data_[(LegClock::size + static_cast<std::size_t>(j)) * lanes_ + lane] = static_cast<Scalar>(target);
      has_target = has_target || !std::isnan(target);
    }
    return has_target;
  }

  void require_finite_results(const TileJob<Scalar>& job, Visit visit, const Scalar* y, std::size_t lane) const {
    for (std::size_t i = lane; i < y_.size(); i += lanes_) {
      if (!std::isfinite(y[i])) {
        fail(ErrorKind::not_finite, "output ", i / lanes_, " of sample ", job.row_of(lane), " is ", y[i],
             " at t = ", visit[lane].time,
             "; scale the inputs and the weights down, and keep the read-out within its domain");
      }
    }
    if (job.data != nullptr && std::isnan(losses_[lane])) {
      const Eigen::Index targets = layout_.targets();
      const bool lacks_one =
          job.data->targets.row(job.row_of(lane)).segment(visit[lane].column * targets, targets).hasNaN();
      fail(ErrorKind::not_finite, "the loss of sample ", job.row_of(lane), " is NaN at t = ", visit[lane].time,
           lacks_one ? ", where one of its targets is missing; leave that out with where(isnan(target[j]), 0, ...)"
                     : "; keep the outputs within the domain of the loss");
    }
  }

  const NetworkLayout<Scalar>& layout_;
  std::size_t lanes_;
  std::optional<TileFunction<Scalar>> layers_;
  TileFunction<Scalar> loss_;
  Buffer<Scalar> x_;  // the states, or their cotangents
  Buffer<Scalar> y_;
  Buffer<Scalar> y_bar_;
  Buffer<Scalar> data_;  // the times and the targets
  Buffer<Scalar> losses_;
  Buffer<Scalar> counts_;  // 1 for each lane that is observed, and 0 for the others
  Buffer<Scalar> tape_;
  Buffer<Scalar> loss_tape_;
};

}  // namespace costate::detail
