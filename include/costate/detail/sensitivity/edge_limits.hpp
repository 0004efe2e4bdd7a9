// Refuses a derivative that is infinite at the edge of a root. While a state rests at zero, a careful solve gives its
// roots no slope. That is the limit if the state stays at zero when p changes, as it does before a dose or after it has
// run out. It is wrong if p could move the state, as when the dose itself is a parameter that is zero.
//
// So this follows which states p can reach, by tangents in one generic direction at the ends of each arc.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/forward/forward_solution.hpp"

namespace costate::detail {

template <Precision Scalar>
class EdgeLimits {
 public:
  explicit EdgeLimits(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        model_(solution.model()),
        n_(model_.states()),
        direction_(model_.parameters()),
        reached_(padded(n_)),
        tangent_(padded(n_)) {
    for (std::size_t k = 0; k < direction_.size(); ++k) {
      direction_[k] = static_cast<Scalar>(generic_weight(n_ + k));
    }
  }

  // `under_root` marks the states that a root reads in any callable, and `at_points` those outside the dynamics.
  void check(const List<bool>& under_root, const List<bool>& at_points) {
    const ArcList<Scalar>& arcs = solution_.arcs();
    solution_.rewind(false);
    if (model_.initial() != nullptr && !model_.definition().initial.is_condition()) {
      pass_through(*model_.initial(), solution_.fixed_inputs().at(solution_.span().start, nullptr));
    }
    for (std::size_t arc = 0; arc < arcs.size(); ++arc) {
      const Span extent = arcs[arc].extent;
      solution_.visit(arc, extent.start);
      first_.assign(solution_.first_state(arc), solution_.first_state(arc) + n_);
      enter(arc);
      refuse(at_points, arc, first_);
      // An arc of no length moves nothing, whatever its slope is. Sliding begins with such arcs.
      const bool moves = extent.length() > 0;
      if (moves) {
        spread(arc, extent.start, first_);
      }
      solution_.visit(arc, extent.end);
      last_.assign(solution_.last_state(arc), solution_.last_state(arc) + n_);
      if (moves) {
        spread(arc, extent.end, last_);
      }
      forget_spent(first_, last_);
      if (extent.length() > lasting * solution_.span().length()) {
        refuse(under_root, arc, last_);
      }
    }
  }

 private:
  // In a shorter share of the span, a state that is leaving zero may not have shown it yet.
  static constexpr double lasting = 1e-6;

  void mark(std::size_t i) { reached_[i] = static_cast<Scalar>(generic_weight(i)); }

  void take_tangent(Path<Scalar>& path, const Inputs<Scalar>& inputs) {
    Scalar of_cost = 0;
    path.kernel(Derived::tangent_of_state_parameters)(
        inputs, {{Slot::state_tangent, reached_.data()}, {Slot::parameter_tangent, direction_.data()}},
        {tangent_.data(), &of_cost});
  }

  // For a function that gives the whole state.
  void pass_through(TracedFunction<Scalar>& function, const Inputs<Scalar>& point) {
    const Mode<Scalar> mode = function.select(point);
    take_tangent(*mode.path, point.with_regions(mode.regions));
    std::fill(reached_.begin(), reached_.end(), 0);
    mark_tangent();
  }

  // Returns whether that marks any more states.
  bool mark_tangent() {
    bool grows = false;
    for (std::size_t i = 0; i < n_; ++i) {
      if (tangent_[i] != 0 && reached_[i] == 0) {
        mark(i);
        grows = true;
      }
    }
    return grows;
  }

  void enter(std::size_t arc) {
    const Firing<Scalar>& firing = solution_.arcs()[arc].firing;
    if (solution_.arcs().begins_with_event(arc) && !solution_.is_stop(arc)) {
      pass_through(*model_.event(firing.event).jump,
                   solution_.fixed_inputs()
                       .at(solution_.arcs()[arc].extent.start, last_.data())
                       .with_data(read_row(model_.definition().events[firing.event].data, firing.row, row_)));
    } else if (arc > 0) {
      forget_spent(last_, first_);
    }
  }

  // The rows of implicit dynamics do not belong to states, so nothing spreads through them.
  void spread(std::size_t arc, double t, const Buffer<Scalar>& x) {
    for (bool grows = !model_.is_implicit(); grows; grows = mark_tangent()) {
      take_tangent(*solution_.arcs()[arc].path, solution_.dynamics(arc).at(t, x.data()));
    }
  }

  // A state that has run out would do so at a nearby p too.
  void forget_spent(const Buffer<Scalar>& before, const Buffer<Scalar>& after) {
    for (std::size_t i = 0; i < n_; ++i) {
      reached_[i] = before[i] != 0 && after[i] == 0 ? 0 : reached_[i];
    }
  }

  void refuse(const List<bool>& under_root, std::size_t arc, const Buffer<Scalar>& x) const {
    const double t = solution_.arcs()[arc].extent.start;
    for (std::size_t i = 0; i < n_; ++i) {
      if (under_root[i] && x[i] == 0 && reached_[i] != 0) {
        // If the slope in p is itself infinite, that is the nearer cause.
        if (const Dynamics<Scalar> dynamics = solution_.dynamics(arc); !model_.is_implicit()) {
          dynamics.require_finite_derivative(dynamics.at(t, x.data()), set_of(Slot::parameters));
        }
        fail(ErrorKind::not_finite, "x[", i, "] rests at 0 at t = ", t,
             ", where a root or a power of it has no finite slope, and a change of p would move it; keep the "
             "parameters that feed it away from zero");
      }
    }
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  std::size_t n_;
  Buffer<Scalar> direction_;
  Buffer<Scalar> reached_;  // a generic weight for each state that p can move, and otherwise zero
  Buffer<Scalar> tangent_;
  Buffer<Scalar> first_;  // the states at the ends of an arc
  Buffer<Scalar> last_;
  Buffer<Scalar> row_;  // the data of an event
};

}  // namespace costate::detail
