// The reverse pass over a bundle. Fixed steps are differentiated exactly, from the tapes of their stages:
//
//   K_i = h (b_i w + sum_(j > i) a_ji W_j),    (W_i, G_i) = K_i' d(rhs)/d(x, p),    w += sum W_i.
//
// After adaptive steps the costate and the gradient are integrated under their own error control, in s = -t:
//
//   d(w, G)/ds = w' d(rhs)/d(x, p).
//
// See reversed_runge_kutta.hpp and continuous_adjoint.hpp, which do the same for a single trajectory with its jumps.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/neural/bundle_pass.hpp"

namespace costate::detail {

template <Precision Scalar>
class DifferentiableBundle : public Bundle<Scalar> {
 public:
  // The size of the part of the gradient that one segment adds to, padded to whole packs.
  [[nodiscard]] virtual std::size_t gradient_size() const = 0;

  // Pulls the seed K back through the evaluation that left `tape`. Writes W, and adds G to `gradient`.
  virtual void pull_back(double t, const Scalar* tape, const Scalar* seed, Scalar* state_bar, Scalar* gradient) = 0;

  // Writes d(w, G)/ds.
  virtual void adjoint_slope(double t, const Scalar* x, const Scalar* w, Scalar* out) = 0;

  // Adds the derivative of this observation's cost to the costate.
  virtual void pull_back_observation(std::size_t observation, const Scalar* x, Scalar* costate) = 0;

  // Receives the part of the gradient that belongs to a segment, once the pass has left it.
  virtual void collect(std::size_t segment, const Scalar* gradient) = 0;
};

template <Precision Scalar>
class BundleAdjoint final : private ExplicitSystem<Scalar> {
 public:
  // The arguments must outlive this object.
  BundleAdjoint(DifferentiableBundle<Scalar>& bundle, const Course& course, const Settings<Scalar>& settings,
                BundlePass<Scalar>& forward)
      : bundle_(bundle), course_(course), settings_(settings), forward_(forward), stepper_(settings) {}

  // The forward pass must have retained its solution or its anchors.
  [[nodiscard]] std::optional<Trouble> run() {
    width_ = course_.shape.state_width();
    states_.resize((tableau().stages + 1) * width_);
    pending_ = course_.observations.size();
    reversed_ = {};
    stepper_.begin({course_.shape.states, bundle_.gradient_size()});
    if (!settings_.adaptive) {
      reverse_steps();
      return std::nullopt;
    }
    place_ = forward_.solution().pieces().size() - 1;
    for (std::size_t segment = course_.segments; segment-- > 0;) {
      if (const auto trouble = integrate(segment)) {
        return trouble;
      }
      collect(segment);
    }
    return std::nullopt;
  }

  [[nodiscard]] const Scalar* initial_costate() const { return stepper_.y(); }
  [[nodiscard]] const Work& work() const { return settings_.adaptive ? stepper_.work() : reversed_; }

 private:
  // A reverse step may reach over at most this many forward steps, so that it does not miss what they resolved.
  static constexpr std::size_t most_steps_spanned = 3;

  [[nodiscard]] const Tableau& tableau() const { return *settings_.methods.explicit_method; }
  Scalar* costate() { return stepper_.y(); }
  Scalar* gradient() { return stepper_.y() + width_; }

  void collect(std::size_t segment) {
    bundle_.collect(segment, gradient());
    std::fill_n(gradient(), bundle_.gradient_size(), 0);
  }

  void reverse_steps() {
    const auto& nodes = forward_.nodes();
    for (std::size_t k = nodes.size(); k-- > 0;) {
      for (; pending_ > (k == 0 ? 0 : nodes[k - 1].observed); --pending_) {
        bundle_.pull_back_observation(pending_ - 1, forward_.solution().start_of(k), costate());
      }
      if (k > 0) {
        bundle_.enter(nodes[k].segment, nodes[k].time - nodes[k - 1].time);
        reverse_step(k - 1, nodes[k - 1].time, nodes[k].time);
      }
      if (k == 0 || (k > 1 && nodes[k - 1].segment != nodes[k].segment)) {
        collect(nodes[k].segment);
      }
    }
  }

  // Reverses one fixed step. `states_` holds W_i for each stage, and after those the present K_i.
  void reverse_step(std::size_t step, double t, double t_next) {
    const std::size_t stages = tableau().stages;
    const double h = t_next - t;
    Scalar* const seed = states_.data() + stages * width_;
    for (std::size_t i = stages; i-- > 0;) {
      const auto b = static_cast<Scalar>(h * weight(tableau().b(), i));
      std::fill_n(seed, width_, 0);
      add_scaled(seed, b, costate(), width_);
      for (std::size_t j = i + 1; j < stages; ++j) {
        if (const double a = weight(tableau().a[j], i); a != 0) {
          add_scaled(seed, static_cast<Scalar>(h * a), states_.data() + j * width_, width_);
        }
      }
      bundle_.pull_back(stage_time(tableau().c[i], t, t_next), forward_.tape(step * stages + i), seed,
                        states_.data() + i * width_, gradient());
    }
    for (std::size_t i = 0; i < stages; ++i) {
      add_scaled(costate(), 1, states_.data() + i * width_, width_);
    }
    reversed_ += {.steps = 1, .evaluations = stages};
  }

  // Integrates back over one segment, and stops at each observation to add its jump to the costate.
  std::optional<Trouble> integrate(std::size_t segment) {
    const Span& span = course_.span;
    const double knot = course_.knot(segment);
    bundle_.enter(segment, 0);
    for (double t = course_.knot(segment + 1);;) {
      for (; pending_ > 0 && course_.observations[pending_ - 1] == t; --pending_) {
        bundle_.pull_back_observation(pending_ - 1, read(t), costate());
      }
      if (t == knot) {
        return std::nullopt;
      }
      if (t == span.end) {
        stepper_.start(*this, -t,
                       {settings_.rtol, {}, {-span.end, -span.start}, extent(t, 1), true, course_.floor, true});
      }
      bound_gradient_tolerance(t);
      stepper_.jump_to(-t);
      t = pending_ > 0 ? span.later(course_.observations[pending_ - 1], knot) : knot;
      while (stepper_.time() != -t) {
        if (const auto trouble = step(segment, t)) {
          return trouble;
        }
      }
    }
  }

  // A gradient that is still zero, or only rounding, cannot be accurate relative to itself. A relative change of x
  // moves the loss by w x, so a gradient of that size over that of the weights is a natural one, and one far below it
  // is resolved only absolutely.
  void bound_gradient_tolerance(double t) {
    constexpr double share_of_natural = 1e-3;
    const double x = largest_magnitude(read(t), width_);
    const double natural = course_.floor * largest_magnitude(costate(), width_) * (x > 0 ? x : 1) / course_.weight_size;
    for (std::size_t i = 0; i < bundle_.gradient_size(); ++i) {
      stepper_.norm().resolve_entry_down_to(width_ + i, share_of_natural * natural);
    }
  }

  std::optional<Trouble> step(std::size_t segment, double stop) {
    const double t = -stepper_.time();
    if (forward_.solves_backwards()) {
      if (forward_.time() == t) {
        if (const auto trouble = forward_.step_back(segment)) {
          return trouble;
        }
      }
      stop = course_.span.later(stop, forward_.time());
    }
    auto trouble = stepper_.advance(*this, -stop, extent(t, most_steps_spanned), nullptr);
    if (trouble) {
      trouble->time = t;
    }
    return trouble;
  }

  // Returns how far back from t the last `count` forward steps reach, up to the longest step allowed.
  double extent(double t, std::size_t count) {
    const double longest = settings_.max_step(course_.span);
    if (forward_.solves_backwards()) {
      return longest;
    }
    const auto& pieces = forward_.solution().pieces();
    place_ = forward_.solution().walk(t, place_, 0, pieces.size() - 1);
    const std::size_t back = pieces[place_].begin == t ? count : count - 1;
    return std::min(longest, std::abs(t - pieces[place_ - std::min(back, place_)].begin));
  }

  // Returns x(t).
  const Scalar* read(Instant t) {
    const DenseOutput<Scalar>& solution = forward_.solution();
    place_ = forward_.solves_backwards() ? 0 : solution.walk(t, place_, 0, solution.pieces().size() - 1);
    solution.evaluate(place_, t, states_.data());
    return states_.data();
  }

  void slope(Instant s, const Scalar* w, Scalar* out, bool /*with_integrals*/) override {
    bundle_.adjoint_slope(-s, read(-s), w, out);
  }

  [[nodiscard]] std::size_t width() const override { return stepper_.shape().width(); }

  DifferentiableBundle<Scalar>& bundle_;
  const Course& course_;
  const Settings<Scalar>& settings_;
  BundlePass<Scalar>& forward_;
  BundleStepper<Scalar> stepper_;
  std::size_t width_ = 0;
  std::size_t pending_ = 0;  // how many observations are still to be met
  std::size_t place_ = 0;    // the piece of the solution that was read last
  Buffer<Scalar> states_;    // a state, or its cotangent, for each stage
  Work reversed_;            // the work of reversing fixed steps
};

}  // namespace costate::detail
