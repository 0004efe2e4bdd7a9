// Refuses a solution whose steps have reached or left a pole in time, whatever their errors were. It looks only at
// steps that have been committed, since a switch or an event may take the solution away before it gets there.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/watches/pole_probe.hpp"
#include "costate/detail/integrate/troubled_lanes.hpp"

namespace costate::detail {

// No change to a model should hide a pole, so the remedies for other failures can tell this one apart.
class PoleError : public Error {
 public:
  using Error::Error;
};

template <Precision Scalar>
class PoleCheck {
 public:
  explicit PoleCheck(ForwardSolution<Scalar>& solution) : solution_(solution) {}

  // To be called at the start of each arc, at (t, x).
  void enter(const Dynamics<Scalar>& dynamics, double t, const Scalar* x) {
    Poles& poles = dynamics.path().poles();
    is_active_ = !poles.empty();
    suspect_.reset();
    search_.start(poles, solution_.span(), t);
    if (is_active_ && solution_.model().lanes().is_group()) {
      is_active_ = false;
      give_up_suspect_lanes(dynamics, t, x);
    }
  }

  // Checks the last piece of the solution, and the way from its end to the time t if the solution is to leap there.
  void check_step(const Dynamics<Scalar>& dynamics, double t) {
    if (is_active_ && (suspect_ || !search_.has_passed(t)) && !solution_.window().pieces().empty()) {
      search_step(dynamics, t);
    }
  }

 private:
  // A state is taken to be off by this many times rtol, but by no more than this share of itself.
  static constexpr double error_in_tolerances = 100;
  static constexpr double largest_error = 0.01;

  [[nodiscard]] std::size_t last_piece() const { return solution_.window().pieces().size() - 1; }

  void read_clock_rates(const Dynamics<Scalar>& dynamics, double t, const Scalar* x) {
    clock_rates_.assign(solution_.model().shape().width(), 0);
    if (!dynamics.path().poles().clocks().empty()) {
      dynamics.evaluate(t, x, nullptr, clock_rates_.data());
    }
  }

  // A group searches the rest of the span at once. Whether a suspect is a pole is left to a solve of that member alone.
  [[gnu::noinline]] void give_up_suspect_lanes(const Dynamics<Scalar>& dynamics, double t, const Scalar* x) {
    const Lanes& lanes = solution_.model().lanes();
    read_clock_rates(dynamics, t, x);
    List<std::size_t> suspects;
    for (std::size_t lane = 0; lane < lanes.count; ++lane) {
      search_.start(dynamics.path().poles(), solution_.span(), t);
      if (search_.next(dynamics.at(t, x, clock_rates_.data()), solution_.span().end, {lane, lanes})) {
        suspects.push_back(lane);
      }
    }
    if (!suspects.empty()) {
      throw TroubledLanes(std::move(suspects));
    }
  }

  // A side of a suspect time is probed by the step that covers it. On the other side another mode may hold.
  [[gnu::noinline]] void search_step(const Dynamics<Scalar>& dynamics, double until) {
    const Span& span = solution_.span();
    const Span step{solution_.window().pieces().back().begin, solution_.window().pieces().back().end};
    if (step.length() == 0) {
      return;
    }
    const double onwards = span.before(0, 1) ? 1 : -1;
    const auto covers = [&](double side, double t) {
      return side * (t - *suspect_) > nearness_at<Scalar>(span, *suspect_);
    };
    const Scalar* const start = solution_.window().start_of(last_piece());
    read_clock_rates(dynamics, step.start, start);
    while (!suspect_ || covers(onwards, step.end)) {
      if (suspect_) {
        probe(dynamics, step, onwards);
      }
      suspect_ = search_.next(dynamics.at(step.start, start, clock_rates_.data()), until);
      if (!suspect_) {
        return;
      }
      if (covers(-onwards, step.start)) {
        probe(dynamics, step, -onwards);
      }
    }
  }

  [[nodiscard]] SuspectPoint<Scalar> read_point(const Span& step, const Indices& clocks) const {
    const Settings<Scalar>& settings = solution_.settings();
    const Buffer<Scalar> zeros(padded(solution_.model().states()), 0);
    SuspectPoint<Scalar> point{*suspect_, zeros, zeros, zeros};
    const Scalar* const start = solution_.window().start_of(last_piece());
    Buffer<Scalar> end = zeros;
    solution_.window().evaluate(last_piece(), step.end, end.data());
    solution_.window().evaluate(last_piece(), step.clamp(point.time), point.state.data());
    const double share = std::min(error_in_tolerances * settings.rtol, largest_error);
    const double nearness = nearness_at<Scalar>(solution_.span(), point.time);
    for (std::size_t i = 0; i < solution_.model().states(); ++i) {
      const double speed = std::abs(end[i] - start[i]) / step.length();
      // A state that has not grown on the way there may reach zero in the last roundings of it.
      const bool shrinks = std::abs(point.state[i]) <= std::abs(start[i]);
      point.errors[i] = static_cast<Scalar>(settings.atol[i] + share * std::max(std::abs(start[i]), std::abs(end[i])) +
                                            (shrinks ? nearness * speed : 0));
    }
    // A clock is read as the search has read it, so that the pole lies where it was found.
    for (const std::uint32_t i : clocks) {
      point.rate[i] = clock_rates_[i];
      point.state[i] = static_cast<Scalar>(start[i] + point.rate[i] * (point.time - step.start));
      point.errors[i] = static_cast<Scalar>(epsilon<Scalar> * std::abs(start[i]) +
                                            tick_at<Scalar>(solution_.span(), point.time) * std::abs(point.rate[i]));
    }
    return point;
  }

  void probe(const Dynamics<Scalar>& dynamics, const Span& step, double side) const {
    const CompiledModel<Scalar>& model = solution_.model();
    const Shape shape = model.shape();
    const SuspectPoint<Scalar> point = read_point(step, dynamics.path().poles().clocks());
    if (const std::optional<std::size_t> entry = PoleProbe(dynamics, shape, point).find(solution_.span(), side)) {
      const std::string culprit = *entry >= model.states() ? "running_cost"
                                  : model.is_implicit()    ? text("the solution of h[", *entry, "] = 0")
                                                           : text("the slope of x[", *entry, "]");
      throw PoleError(
          ErrorKind::blow_up,
          text(culprit, " blows up at t = ", point.time,
               ", too steeply to be integrated; keep that time out of the span, or look for a division by zero"));
    }
  }

  ForwardSolution<Scalar>& solution_;
  PoleSearch<Scalar> search_;
  bool is_active_ = false;
  std::optional<double> suspect_;  // The steps have reached this time, and have not yet left it.
  Buffer<Scalar> clock_rates_;
};

}  // namespace costate::detail
