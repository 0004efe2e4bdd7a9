// The forward pass over a bundle, and what it keeps for the reverse one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/anchors.hpp"
#include "costate/detail/neural/bundle.hpp"

namespace costate::detail {

enum class Retain {
  nothing,
  solution,  // the dense output, or with fixed steps the nodes and the tapes
  anchors,   // the state at a few times, for a backward solve
};

template <Precision Scalar>
class BundlePass final : private ExplicitSystem<Scalar> {
 public:
  struct Node {
    double time;
    std::size_t segment;   // of the step that ends here
    std::size_t observed;  // so far
  };

  // The arguments must outlive this object.
  BundlePass(Bundle<Scalar>& bundle, const Course& course, const Settings<Scalar>& settings)
      : bundle_(bundle), course_(course), settings_(settings), stepper_(settings) {}

  [[nodiscard]] std::optional<Trouble> run(const Scalar* x0, Retain retain) {
    const Shape shape = course_.shape;
    retain_ = retain;
    observed_ = 0;
    tape_ = nullptr;
    x_.resize(shape.state_width());
    solution_.start(course_.span, shape.states, 0);
    anchors_.start(course_.span, shape.states, 0);
    nodes_.clear();
    stepper_.begin(shape);
    std::copy_n(x0, shape.states, stepper_.y());
    if (!all_finite(x0, shape.states)) {
      return Trouble{ErrorKind::not_finite, course_.span.start};
    }
    bundle_.enter(0, 0);
    stepper_.start(*this, course_.span.start, control(course_.span, settings_.options.first_step));
    return settings_.adaptive ? run_adaptive() : run_fixed();
  }

  [[nodiscard]] const Scalar* state() const { return stepper_.y(); }
  [[nodiscard]] const Work& work() const { return stepper_.work(); }
  [[nodiscard]] std::size_t bytes() const {
    return solution_.bytes() + anchors_.bytes() + (tape_ == nullptr ? 0 : tapes_.size() * sizeof(Scalar));
  }

  // With fixed steps it holds the state at each node. In a backward solve it holds one step.
  [[nodiscard]] const DenseOutput<Scalar>& solution() const { return solution_; }
  [[nodiscard]] const List<Node>& nodes() const { return nodes_; }
  [[nodiscard]] const Scalar* tape(std::size_t evaluation) const { return tapes_.data() + evaluation * course_.tape; }

  [[nodiscard]] bool solves_backwards() const { return retain_ == Retain::anchors; }
  [[nodiscard]] double time() const { return stepper_.time(); }

  // Replaces the solution by the step before it. The flow must bring the state back to each anchor, within rtol^0.6.
  [[nodiscard]] std::optional<Trouble> step_back(std::size_t segment) {
    const Span& span = course_.span;
    if (time() == course_.knot(segment + 1)) {
      stepper_.start(*this, time(), control({span.end, span.start}, std::abs(stepper_.step_length())));
    }
    solution_.clear();
    const double anchor = anchors_.pieces().back().begin;
    const Trouble lost{ErrorKind::not_reproducible, time()};
    if (stepper_.advance(*this, span.later(anchor, course_.knot(segment)), settings_.max_step(span), &solution_)) {
      return lost;
    }
    if (time() != anchor) {
      return std::nullopt;
    }
    const Scalar* const expected = anchors_.start_of(anchors_.pieces().size() - 1);
    double size = 0;
    double miss = 0;
    for (std::size_t i = 0; i < course_.shape.states; ++i) {
      size = std::max<double>({size, std::abs(expected[i]), std::abs(solution_.start_of(0)[i])});
      miss = std::max<double>(miss, std::abs(std::exchange(stepper_.y()[i], expected[i]) - expected[i]));
    }
    anchors_.drop_last();
    stepper_.jump_to(anchor);
    return miss <= anchor_tolerance(settings_.rtol) * size ? std::nullopt : std::optional(lost);
  }

 private:
  [[nodiscard]] StepControl control(const Span& span, double first_step) const {
    return {
        .rtol = settings_.rtol, .atol = course_.atol, .span = span, .first_step = first_step, .floor = course_.floor};
  }

  [[nodiscard]] bool is_due(double t) const {
    return observed_ < course_.observations.size() && !course_.span.before(t, course_.observations[observed_]);
  }

  void observe_last_step() {
    for (; is_due(time()); ++observed_) {
      const double t = course_.observations[observed_];
      if (t != time()) {
        solution_.evaluate(solution_.pieces().size() - 1, t, x_.data());
      }
      bundle_.observe(observed_, t == time() ? stepper_.y() : x_.data());
    }
  }

  void leave_anchor() {
    const Span& span = course_.span;
    const auto mark = [&](double t) {
      return std::floor(anchors_in_span * (t - span.start) / (span.end - span.start));
    };
    if (solves_backwards() && (anchors_.pieces().empty() || mark(time()) != mark(anchors_.pieces().back().begin))) {
      anchors_.append_point(time(), stepper_.y());
    }
  }

  std::optional<Trouble> run_adaptive() {
    const double longest = settings_.max_step(course_.span);
    observe_last_step();
    for (std::size_t segment = 0; segment < course_.segments; ++segment) {
      bundle_.enter(segment, 0);
      stepper_.jump_to(time());
      for (const double stop = course_.knot(segment + 1); time() != stop;) {
        leave_anchor();
        if (retain_ != Retain::solution) {
          solution_.clear();
        }
        const double reach = stepper_.reach(stop, longest);
        const bool dense = retain_ == Retain::solution || (is_due(reach) && course_.observations[observed_] != reach);
        if (const auto trouble = stepper_.advance(*this, stop, longest, dense ? &solution_ : nullptr)) {
          return trouble;
        }
        if (solution_.bytes() > settings_.memory() / 2) {
          return Trouble{ErrorKind::limit, time()};
        }
        observe_last_step();
      }
    }
    if (retain_ != Retain::solution) {
      solution_.clear();
    }
    solution_.append_point(time(), stepper_.y());
    return std::nullopt;
  }

  // Equal steps, cut further at knots and observations.
  std::optional<Trouble> run_fixed() {
    const Span& span = course_.span;
    const auto steps = static_cast<double>(settings_.options.steps);
    const double slack =
        std::copysign(4 * epsilon<double> * (std::abs(span.start) + std::abs(span.end)), span.end - span.start);
    if (retain_ == Retain::solution && !make_room()) {
      return Trouble{ErrorKind::limit, time()};
    }
    std::size_t segment = 0;
    for (double node = 0;;) {
      for (; is_due(time() + slack); ++observed_) {
        bundle_.observe(observed_, stepper_.y());
      }
      if (retain_ == Retain::solution) {
        nodes_.push_back({time(), segment, observed_});
        solution_.append_point(time(), stepper_.y());
      }
      if (!span.before(time() + slack, span.end)) {
        return std::nullopt;
      }
      while (!span.before(time() + slack, span.node(node, steps))) {
        ++node;
      }
      while (!span.before(time() + slack, course_.knot(segment + 1))) {
        ++segment;
      }
      double stop = span.earlier(span.node(node, steps), course_.knot(segment + 1));
      stop = is_due(stop) ? course_.observations[observed_] : stop;
      bundle_.enter(segment, stop - time());
      stepper_.jump_to(time());
      if (const auto trouble = stepper_.advance(*this, stop, infinity, nullptr)) {
        return trouble;
      }
    }
  }

  bool make_room() {
    const auto cuts = static_cast<double>(course_.observations.size() + course_.segments);
    const double steps = static_cast<double>(settings_.options.steps) + cuts;
    const double numbers = steps * static_cast<double>(settings_.methods.explicit_method->stages * course_.tape);
    if ((numbers + steps * static_cast<double>(x_.size())) * sizeof(Scalar) > static_cast<double>(settings_.memory())) {
      return false;
    }
    tapes_.resize(static_cast<std::size_t>(numbers) + 1);
    tape_ = tapes_.data();
    return true;
  }

  void slope(Instant t, const Scalar* x, Scalar* dydt, bool /*with_integrals*/) override {
    bundle_.slope(t, x, dydt, tape_);
    tape_ += tape_ == nullptr ? 0 : course_.tape;
  }

  [[nodiscard]] std::size_t width() const override { return course_.shape.width(); }

  Bundle<Scalar>& bundle_;
  const Course& course_;
  const Settings<Scalar>& settings_;
  BundleStepper<Scalar> stepper_;
  Retain retain_ = Retain::nothing;
  std::size_t observed_ = 0;
  DenseOutput<Scalar> solution_;
  DenseOutput<Scalar> anchors_;
  List<Node> nodes_;
  Buffer<Scalar> tapes_;
  Scalar* tape_ = nullptr;  // the next
  Buffer<Scalar> x_;
};

}  // namespace costate::detail
