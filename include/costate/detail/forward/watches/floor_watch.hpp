// Error control is relative only down to a floor, far below the largest state; see integrate/error_norm.hpp. What lies
// below is noise, which most costs never notice. A logarithm or a quotient does. So wherever a cost is taken beside
// such a state, it is taken once more with that state moved by its tolerance. If the changes matter to F, the problem
// is solved again without floors. Only underflow is then left to hide a state, and a cost that notices it is refused.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/integrate/troubled_lanes.hpp"

namespace costate::detail {

template <Precision Scalar>
class FloorWatch {
 public:
  explicit FloorWatch(ForwardSolution<Scalar>& solution) : solution_(solution), n_(solution.model().states()) {}

  void start() {
    doubt_ = 0;
    size_ = 0;
    largest_ = {};
  }

  // Whether a state in this step may lie below its floor.
  [[nodiscard]] bool may_hide(const StepOfState<Scalar>& step) const {
    return has_tiny([&](std::size_t i) { return step.start[i]; }, n_) ||
           has_tiny([&](std::size_t i) { return step.start[i] + step.change[i]; }, n_);
  }

  // A group has no second try, so those of its members that have such a state leave it.
  void require_resolved_lanes(const Scalar* x) const {
    const std::size_t count = solution_.model().lanes().count;
    List<std::size_t> troubled;
    for (std::size_t lane = 0; lane < count; ++lane) {
      if (has_tiny([&](std::size_t i) { return x[i * count + lane]; }, n_ / count)) {
        troubled.push_back(lane);
      }
    }
    if (!troubled.empty()) {
      throw TroubledLanes(std::move(troubled));
    }
  }

  // For a part of F that no floor can have touched.
  void add_resolved(double term) { size_ += std::abs(term); }

  // Returns cost(x), which throws unless it is finite. The last call of `cost` is that for x.
  template <std::invocable<const Scalar*> Cost>
  double measure(double t, const Scalar* x, Cost cost) {
    const bool is_tiny = has_tiny([&](std::size_t i) { return x[i]; }, n_);
    const double moved = is_tiny ? cost_when_moved(x, false, cost) : not_a_number;
    try {
      const double value = cost(x);
      add_resolved(value);
      if (is_tiny && !std::isnan(moved)) {
        add_doubt(t, std::abs(moved - value));
      }
      return value;
    } catch (const Error&) {
      if (!std::isnan(cost_when_moved(x, true, cost))) {
        add_doubt(t, infinity);
      }
      throw;
    }
  }

  [[nodiscard]] bool is_in_doubt() const { return doubt_ > roundings * epsilon<Scalar> * size_; }

  // After a pass, whether it has failed or not. Returns whether to solve again, now without floors.
  bool drops_floors() {
    if (!is_in_doubt()) {
      return false;
    }
    if (std::exchange(solution_.summary().has_floors, false)) {
      return true;
    }
    if (doubt_ > vanishing) {
      fail(ErrorKind::not_finite, "a cost at t = ", largest_.time,
           " needs the digits of states that have underflowed, as a logarithm does: x[", largest_.state, "] is below ",
           MessagePart(least(), 1),
           "; add a small constant inside the logarithm, integrate the logarithms of such states, or bound p");
    }
    return false;
  }

 private:
  // Any change beyond so many roundings of F counts, since the true state may be smaller by any factor.
  static constexpr double roundings = 4;
  // A cost that vanishes along with its state, as a power does, changes far less than this when that state underflows.
  static constexpr double vanishing = epsilon<Scalar>;

  struct Doubt {
    double change = 0;
    double time = 0;
    std::size_t state = 0;  // the largest of those that were moved
  };

  // Fixed steps, an absolute tolerance and a grid each say for themselves what is resolved.
  [[nodiscard]] bool is_in_charge() const {
    const Settings<Scalar>& settings = solution_.settings();
    return settings.adaptive && !settings.has_atol() && !solution_.arcs()[0].path->is_grid();
  }

  // Below this the absolute tolerance for underflow outweighs the relative one.
  [[nodiscard]] double least() const { return underflow<Scalar> / solution_.settings().rtol; }

  // A state that is exactly zero is usually so in truth.
  template <std::invocable<std::size_t> State>
  [[nodiscard]] bool has_tiny(State state, std::size_t count) const {
    double largest = 0;
    double smallest = infinity;
    for (std::size_t i = 0; i < count; ++i) {
      const double size = std::abs(state(i));
      largest = std::max(largest, size);
      smallest = std::min(smallest, size > 0 ? size : infinity);
    }
    return smallest < std::max(least_resolved_from_zero * largest, least()) && is_in_charge();
  }

  // A decay that ends at zero leaves a trail of values below the floor, which an event or an edge does not.
  [[nodiscard]] bool has_decayed(std::size_t i, double floor) const {
    for (std::size_t piece = solution_.first_piece(); piece < solution_.end_piece(); ++piece) {
      if (const double size = std::abs(solution_.state(piece)[i]); size > 0 && size < floor) {
        return true;
      }
    }
    return false;
  }

  // Moves each state below its floor by its tolerance. Returns NaN if there is none, or if the cost fails there.
  template <std::invocable<const Scalar*> Cost>
  [[gnu::noinline]] double cost_when_moved(const Scalar* x, bool moves_zeros, Cost cost) {
    const double largest = largest_magnitude(x, n_);
    moved_.assign(x, x + padded(n_));
    largest_moved_ = n_;
    for (std::size_t i = 0; i < n_; ++i) {
      const double floor = std::max(solution_.floor_of(i, largest), least());
      if (x[i] != 0 ? std::abs(x[i]) < floor : moves_zeros && has_decayed(i, floor)) {
        moved_[i] = static_cast<Scalar>(std::abs(x[i]) + solution_.settings().rtol * floor);
        largest_moved_ = largest_moved_ == n_ || std::abs(x[i]) > std::abs(x[largest_moved_]) ? i : largest_moved_;
      }
    }
    double value = not_a_number;
    if (largest_moved_ < n_ && is_in_charge()) {
      succeeds([&] { value = cost(moved_.data()); });
    }
    return value;
  }

  void add_doubt(double t, double change) {
    doubt_ += change;
    largest_ = change > largest_.change ? Doubt{change, t, largest_moved_} : largest_;
  }

  ForwardSolution<Scalar>& solution_;
  std::size_t n_;
  double doubt_ = 0;  // the sum of the changes of the costs
  double size_ = 0;   // and that of their magnitudes
  Doubt largest_;
  Buffer<Scalar> moved_;
  std::size_t largest_moved_ = 0;
};

}  // namespace costate::detail
