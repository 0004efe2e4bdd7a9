// Takes a tile of samples along an itinerary, forwards and back. The samples share their steps as one bundle.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>

#include "costate/batch_results.hpp"
#include "costate/detail/neural/bundle_adjoint.hpp"
#include "costate/detail/neural/implicit_euler_step.hpp"
#include "costate/detail/neural/readout.hpp"

namespace costate::detail {

// The code that a passage runs. It keeps nothing from one pass to the next, so a thread needs only one.
template <Precision Scalar>
struct PassageKernels {
  PassageKernels(const NetworkLayout<Scalar>& layout, const SampleGraphs<Scalar>& graphs, std::size_t lanes,
                 bool has_own_clocks)
      : readout(layout, graphs, lanes) {
    const SampleGraph& graph = graphs.of(NetworkPart::dynamics, has_own_clocks);
    const Backend backend = layout.settings.options.backend;
    step = layout.implicit ? std::make_unique<ImplicitEulerStep<Scalar>>(graph, lanes, backend)
                           : std::make_unique<LayerStep<Scalar>>(graph, lanes, backend);
    tape.resize(step->tape_size());
  }

  std::unique_ptr<LayerStep<Scalar>> step;
  Readout<Scalar> readout;
  Buffer<Scalar> tape;  // for an evaluation whose tape need not be stored
};

template <Precision Scalar>
class Passage final : private DifferentiableBundle<Scalar> {
 public:
  // The layout must outlive this object. It may use the memory of the options divided by `parts`.
  Passage(const NetworkLayout<Scalar>& layout, std::size_t lanes, std::int64_t parts = 1)
      : itinerary(layout, lanes),
        layout_(layout),
        lanes_(lanes),
        settings_(layout.settings),
        forward_(*this, course_, settings_),
        adjoint_(*this, course_, settings_, forward_) {
    settings_.options.memory /= parts;
    for (const double tolerance : layout.settings.atol) {
      course_.atol.resize(course_.atol.size() + lanes, tolerance);
    }
  }

  // Returns the states at the end. With `retains`, it keeps what backward() needs.
  const Scalar* forward(PassageKernels<Scalar>& kernels, const TileJob<Scalar>& job, const Scalar* x0, bool retains) {
    begin(kernels, job);
    course_.span = itinerary.span;
    course_.segments = itinerary.legs.size();
    course_.shape = {kernels.step->width()};
    course_.tape = kernels.step->tape_size();
    // One more visit, at the very end, brings in the costate of what follows.
    course_.observations = itinerary.visits;
    course_.observations.push_back(itinerary.span.end);
    settings_.options.steps = itinerary.steps;
    settings_.options.max_step = job.longest_step / itinerary.unit;
    settings_.options.first_step = layout_.settings.options.first_step / itinerary.unit;
    course_.floor = settings_.adaptive ? error_floor(x0) : 1;
    course_.weight_size = std::max(job.largest_weight, 1.0);
    const Retain kept = settings_.options.method == GradientMethod::backward_solve ? Retain::anchors : Retain::solution;
    check(forward_.run(x0, retains ? kept : Retain::nothing));
    stats += {.forward = forward_.work(), .bytes = forward_.bytes()};
    return forward_.state();
  }

  // Returns the costate at the start, given that at the end or null for zero.
  const Scalar* backward(PassageKernels<Scalar>& kernels, const TileJob<Scalar>& job, const Scalar* final_costate,
                         const PackedSums<Scalar>& sums) {
    begin(kernels, job);
    final_costate_ = final_costate;
    sums_ = sums;
    check(adjoint_.run());
    stats += {.reverse = adjoint_.work(), .bytes = forward_.bytes()};
    return adjoint_.initial_costate();
  }

  Itinerary<Scalar> itinerary;
  BatchStats stats;  // Each pass adds to it.

 private:
  void begin(PassageKernels<Scalar>& kernels, const TileJob<Scalar>& job) {
    kernels_ = &kernels;
    job_ = &job;
    kernels.step->begin();
  }

  // A state of a network has no scale of its own, so its error is measured against the largest entry of the tile. This
  // returns the share of that entry to use. The size of a sample is how far it is from zero, or how far its first slope
  // would take it.
  double error_floor(const Scalar* x0) {
    // Errors are measured against at most this many times the smallest sample. Otherwise one huge sample would leave
    // the others without error control.
    constexpr double allowed_ratio = 16;
    first_slope_.resize(course_.shape.states);
    enter(0, 0);
    slope(course_.span.start, x0, first_slope_.data(), nullptr);
    double smallest = infinity;
    double largest = 0;
    for (std::size_t first = 0; first < lanes_; ++first) {
      double size = 0;
      for (std::size_t i = first; i < first_slope_.size(); i += lanes_) {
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
    const double t = itinerary.true_time(trouble->time);
    const Options& options = settings_.options;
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
        fail(trouble->kind, "the network's state or its derivative grows out of range",
             Access::inside(layout_.dynamics).is_users ? ", or leaves the domain of a function," : "", " at t = ", t,
             "; scale the inputs and the weights down, or take more steps");
    }
  }

  [[nodiscard]] Scalar* sum_of(std::size_t leg) const {
    const std::size_t knot = itinerary.legs[leg].knot - itinerary.legs[0].knot;
    return sums_.of_knots == nullptr ? nullptr : sums_.of_knots + knot * layout_.knot_size();
  }

  void enter(std::size_t leg, double step) override {
    const std::size_t block = layout_.first_knot + itinerary.legs[leg].knot;
    TileInputs<Scalar> inputs = job_->of(layout_.blocks[block]);
    inputs.weights = itinerary.own_weights.empty() ? inputs.weights : itinerary.own_weights.data();
    inputs.moment = {0, static_cast<Scalar>(step), itinerary.legs[leg].clock};
    inputs.data = itinerary.own_clocks(leg);
    kernels_->step->enter(inputs, job_->points == nullptr ? nullptr : job_->points + block);
    leg_ = leg;
    leg_start_ = course_.knot(leg);
  }

  void slope(double t, const Scalar* x, Scalar* dydt, Scalar* tape) override {
    kernels_->step->slope(t - leg_start_, x, dydt, tape == nullptr ? kernels_->tape.data() : tape);
  }

  void observe(std::size_t visit, const Scalar* x) override {
    if (visit < itinerary.visits.size()) {
      kernels_->readout.observe(*job_, itinerary.observed(visit), x);
    }
  }

  // Fixed steps add straight to the sums, and need no gradient of the integrator's.
  [[nodiscard]] std::size_t gradient_size() const override { return settings_.adaptive ? layout_.segment_size() : 0; }

  void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* /*gradient*/) override {
    kernels_->step->pull_back(t - leg_start_, tape, seed, state_bar, sum_of(leg_));
  }

  void adjoint_slope(double t, const Scalar* x, const Scalar* w, Scalar* out) override {
    Scalar* const gradient = out + course_.shape.states;
    slope(t, x, out, nullptr);
    std::fill_n(gradient, gradient_size(), 0);
    kernels_->step->pull_back(t - leg_start_, kernels_->tape.data(), w, out, gradient);
  }

  void pull_back_observation(std::size_t visit, const Scalar* x, Scalar* costate) override {
    if (visit < itinerary.visits.size()) {
      kernels_->readout.pull_back(*job_, itinerary.observed(visit), x, costate, sums_.after_knots);
    } else if (final_costate_ != nullptr) {
      add_scaled(costate, 1, final_costate_, course_.shape.states);
    }
  }

  void collect(std::size_t leg, const Scalar* gradient) override {
    add_scaled(sum_of(leg), 1, gradient, gradient_size());
  }

  const NetworkLayout<Scalar>& layout_;
  std::size_t lanes_;
  Settings<Scalar> settings_;  // with the steps of the itinerary
  Course course_;
  BundlePass<Scalar> forward_;
  BundleAdjoint<Scalar> adjoint_;
  Buffer<Scalar> first_slope_;

  PassageKernels<Scalar>* kernels_ = nullptr;
  const TileJob<Scalar>* job_ = nullptr;
  const Scalar* final_costate_ = nullptr;
  PackedSums<Scalar> sums_;
  std::size_t leg_ = 0;
  double leg_start_ = 0;
};

}  // namespace costate::detail
