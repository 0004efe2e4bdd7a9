// Takes a tile of samples through a network, forwards and back. A tile is so small that its activations stay in the
// cache, and its samples share their steps as one bundle.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <span>

#include "costate/batch_results.hpp"
#include "costate/detail/model/timetable.hpp"
#include "costate/detail/neural/bundle_adjoint.hpp"
#include "costate/detail/neural/implicit_euler_step.hpp"
#include "costate/detail/neural/loss.hpp"

namespace costate::detail {

// What is asked of every tile. The results that are not wanted are null.
template <Precision Scalar>
struct TileRequest {
  TileInputs<Scalar> packed;
  const Eigen::MatrixXd& inputs;
  std::span<const Sample> times;
  const Dataset* data = nullptr;
  Eigen::MatrixXd* predictions = nullptr;
};

template <Precision Scalar>
class Tile final : private DifferentiableBundle<Scalar> {
 public:
  Tile(const NetworkLayout<Scalar>& layout, std::size_t size)
      : layout_(layout),
        size_(size),
        step_(make_step(layout, size)),
        loss_(layout.architecture.loss, layout.outputs()),
        input_(layers_of(layout.input())),
        output_(layers_of(layout.output())),
        inputs_(padded(size * static_cast<std::size_t>(layout.inputs()))),
        input_tape_(input_ ? input_->tape_size() : 0),
        x_(step_->width()),
        y_(padded(size * static_cast<std::size_t>(layout.outputs()))),
        sample_(2 * static_cast<std::size_t>(layout.outputs())),
        tape_(std::max(step_->tape_size(), output_ ? output_->tape_size() : 0)),
        course_{.span = {0, layout.architecture.depth},
                .segments = layout.segments,
                .shape = {x_.size()},
                .tape = step_->tape_size()},
        forward_(*this, course_, layout.settings),
        adjoint_(*this, course_, layout.settings, forward_) {
    for (const double tolerance : layout.settings.atol) {
      course_.atol.resize(course_.atol.size() + size, tolerance);
    }
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  // Solves up to size() rows of the request. Adds to the loss of each row, to the packed gradient, and to the costate
  // points of each block. Any of these three may be null.
  BatchStats run(const TileRequest<Scalar>& request, std::span<const std::size_t> rows, double* losses,
                 Scalar* gradient, BlockPoints<Scalar>* points) {
    request_ = &request;
    rows_ = rows;
    losses_ = losses;
    gradient_ = gradient;
    points_ = points;
    course_.observations.clear();
    for (const Sample& time : request.times) {
      course_.observations.push_back(time.time);
    }
    step_->begin(request.packed, points);
    load_inputs();
    const Scalar* const x0 = input_ ? x_.data() : inputs_.data();
    course_.floor = layout_.settings.adaptive ? error_floor(x0) : 1;
    const bool backwards = layout_.settings.options.method == GradientMethod::backward_solve;
    const Retain retain = backwards ? Retain::anchors : Retain::solution;
    check(forward_.run(x0, gradient == nullptr ? Retain::nothing : retain));
    BatchStats stats{.together = rows.size(), .bytes = forward_.bytes()};
    if (gradient != nullptr) {
      check(adjoint_.run());
      stats.reverse = adjoint_.work();
      if (input_) {
        pull_back_affine(*input_, *layout_.input(), input_tape_.data(), adjoint_.initial_costate(), nullptr);
      }
    }
    stats.forward = forward_.work();
    stats.bytes = std::max(stats.bytes, forward_.bytes());
    return stats;
  }

 private:
  static std::unique_ptr<LayerStep<Scalar>> make_step(const NetworkLayout<Scalar>& layout, std::size_t size) {
    if (layout.implicit) {
      return std::make_unique<ImplicitEulerStep<Scalar>>(layout, size);
    }
    return std::make_unique<LayerStep<Scalar>>(layout, size);
  }

  [[nodiscard]] std::optional<TileFunction<Scalar>> layers_of(const WeightBlock<Scalar>* block) const {
    if (block == nullptr) {
      return std::nullopt;
    }
    return compile_network(*block->packing, 0, size_, layout_.settings.options.backend);
  }

  // If there are fewer samples than the tile has lanes, the spare lanes repeat them. Those add no loss.
  void load_inputs() {
    const Eigen::MatrixXd& given = request_->inputs;
    for (std::size_t k = 0; k < size_; ++k) {
      const auto row = static_cast<Eigen::Index>(rows_[k % rows_.size()]);
      for (Eigen::Index j = 0; j < given.cols(); ++j) {
        if (!(std::abs(given(row, j)) <= std::numeric_limits<Scalar>::max())) {
          misuse("inputs(", row, ", ", j, ") is ", given(row, j), ", expected a finite number");
        }
        inputs_[static_cast<std::size_t>(j) * size_ + k] = static_cast<Scalar>(given(row, j));
      }
    }
    if (input_) {
      input_->evaluate(weights_of(*layout_.input()), inputs_.data(), x_.data(), input_tape_.data());
    }
  }

  // A state of a network has no scale of its own, so its error is measured against the largest entry of the tile. This
  // returns the share of that entry to use. The size of a sample is how far it is from zero, or how far its first slope
  // would take it.
  double error_floor(const Scalar* x0) {
    // Errors are measured against at most this many times the smallest sample. Otherwise one huge sample would leave
    // the others without error control.
    constexpr double allowed_ratio = 16;
    first_slope_.resize(x_.size());
    step_->enter(0, 0);
    step_->slope(0, x0, first_slope_.data(), tape_.data());
    double smallest = infinity;
    double largest = 0;
    for (std::size_t first = 0; first < size_; ++first) {
      double size = 0;
      for (std::size_t i = first; i < x_.size(); i += size_) {
        size = std::max<double>({size, std::abs(x0[i]), course_.span.length() * std::abs(first_slope_[i])});
      }
      smallest = size > 0 ? std::min(smallest, size) : smallest;
      largest = std::max(largest, size);
    }
    return std::fmin(1, allowed_ratio * smallest / largest);
  }

  // Throws the error that explains why a pass was given up, if it was.
  void check(const std::optional<Trouble>& trouble) const {
    if (!trouble) {
      return;
    }
    const double t = trouble->time;
    const Options& options = layout_.settings.options;
    switch (trouble->kind) {
      case ErrorKind::limit:
        fail(trouble->kind, "the activations of the network need more than Options::memory; raise it",
             options.steps > 0 ? ", or take fewer steps" : ", or use GradientMethod::backward_solve");
      case ErrorKind::not_reproducible:
        fail(trouble->kind, "backward_solve does not recover the state of the network before t = ", t,
             "; leave out the method, or tighten rtol");
      case ErrorKind::too_many_steps:
        fail(trouble->kind, "the network took more than ", options.max_steps, " steps and reached t = ", t,
             "; loosen rtol, raise the regularization, or take fixed steps");
      default:
        fail(trouble->kind, "the network's state or its derivative grows out of range at t = ", t,
             "; scale the inputs and the weights down, or take more steps");
    }
  }

  [[nodiscard]] TileInputs<Scalar> weights_of(const WeightBlock<Scalar>& block) const {
    return {request_->packed.weights + block.packed, request_->packed.revision};
  }

  // Returns the outputs of one sample, with as many zeros after them.
  Scalar* outputs_of(const Scalar* y, std::size_t sample) {
    for (std::size_t j = 0; j < sample_.size(); ++j) {
      sample_[j] = 2 * j < sample_.size() ? y[j * size_ + sample] : 0;
    }
    return sample_.data();
  }

  // Returns the outputs of the tile. The input of the last layer goes on the tape.
  const Scalar* output_at(const Scalar* x) {
    if (!output_) {
      return x;
    }
    output_->evaluate(weights_of(*layout_.output()), x, y_.data(), tape_.data());
    return y_.data();
  }

  void pull_back_affine(TileFunction<Scalar>& layers, const WeightBlock<Scalar>& block, const Scalar* tape,
                        const Scalar* seed, Scalar* input_bar) {
    layers.pull_back(weights_of(block), tape, seed, input_bar, gradient_ + block.packed);
    if (points_ != nullptr) {
      points_[&block - layout_.blocks.data()].add(layers, 0, tape, seed);
    }
  }

  void enter(std::size_t segment, double step) override { step_->enter(segment, step); }

  void slope(double t, const Scalar* x, Scalar* dydt, Scalar* tape) override {
    step_->slope(t, x, dydt, tape == nullptr ? tape_.data() : tape);
  }

  void observe(std::size_t observation, const Scalar* x) override {
    const Scalar* const all = output_at(x);
    const Eigen::Index time = request_->times[observation].row;
    const Eigen::Index outputs = layout_.outputs();
    for (std::size_t k = 0; k < rows_.size(); ++k) {
      const Scalar* const y = outputs_of(all, k);
      const auto row = static_cast<Eigen::Index>(rows_[k]);
      if (!all_finite(y, static_cast<std::size_t>(outputs))) {
        check(Trouble{ErrorKind::not_finite, course_.observations[observation]});
      }
      if (losses_ != nullptr) {
        losses_[k] += loss_(y, *request_->data, row, time, static_cast<Scalar*>(nullptr));
      }
      if (request_->predictions != nullptr) {
        for (Eigen::Index j = 0; j < outputs; ++j) {
          request_->predictions->coeffRef(row, time * outputs + j) = y[j];
        }
      }
    }
  }

  [[nodiscard]] std::size_t gradient_size() const override { return step_->gradient_size(); }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) override {
    step_->pull_back(t, tape, seed, state_bar, gradient);
  }

  void adjoint_slope(double t, const Scalar* x, const Scalar* w, Scalar* out) override {
    step_->slope(t, x, out, tape_.data());
    std::fill_n(out + x_.size(), gradient_size(), 0);
    step_->pull_back(t, tape_.data(), w, out, out + x_.size());
  }

  void pull_back_observation(std::size_t observation, const Scalar* x, Scalar* costate) override {
    const Scalar* const y = output_at(x);
    y_bar_.assign(y_.size(), 0);
    for (std::size_t k = 0; k < rows_.size(); ++k) {
      Scalar* const bar = outputs_of(y, k) + layout_.outputs();
      loss_(sample_.data(), *request_->data, static_cast<Eigen::Index>(rows_[k]), request_->times[observation].row,
            bar);
      for (std::size_t j = 0; 2 * j < sample_.size(); ++j) {
        y_bar_[j * size_ + k] = bar[j];
      }
    }
    if (output_) {
      pull_back_affine(*output_, *layout_.output(), tape_.data(), y_bar_.data(), x_.data());
    }
    add_scaled(costate, 1, output_ ? x_.data() : y_bar_.data(), x_.size());
  }

  void collect(std::size_t segment, const Scalar* gradient) override {
    add_scaled(gradient_ + layout_.blocks[layout_.first_knot + segment].packed, 1, gradient, gradient_size());
  }

  const NetworkLayout<Scalar>& layout_;
  std::size_t size_;
  std::unique_ptr<LayerStep<Scalar>> step_;
  SampleLoss loss_;
  std::optional<TileFunction<Scalar>> input_;
  std::optional<TileFunction<Scalar>> output_;
  Buffer<Scalar> inputs_;
  Buffer<Scalar> input_tape_;
  Buffer<Scalar> x_;
  Buffer<Scalar> first_slope_;
  Buffer<Scalar> y_;
  Buffer<Scalar> sample_;
  Buffer<Scalar> y_bar_;
  Buffer<Scalar> tape_;  // for an evaluation whose tape need not be stored
  Course course_;
  BundlePass<Scalar> forward_;
  BundleAdjoint<Scalar> adjoint_;

  const TileRequest<Scalar>* request_ = nullptr;
  std::span<const std::size_t> rows_;
  double* losses_ = nullptr;
  Scalar* gradient_ = nullptr;
  BlockPoints<Scalar>* points_ = nullptr;
};

}  // namespace costate::detail
