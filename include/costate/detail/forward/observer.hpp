// Adds up the observation costs from each window of the solution in turn.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/observation_lanes.hpp"
#include "costate/detail/forward/watches/floor_watch.hpp"

namespace costate::detail {

template <Precision Scalar>
class Observer {
 public:
  Observer(ForwardSolution<Scalar>& solution, FloorWatch<Scalar>& floors)
      : solution_(solution), floors_(floors), lanes_(solution), x_(padded(solution.model().states())) {}

  void start() {
    pending_ = solution_.costs().samples();
    arc_ = 0;
    sum_ = 0;
    sums_.assign(solution_.model().lanes().count * solution_.model().lanes().sums, 0);
    terms_.resize(sums_.size());
    lanes_.start(true);
  }

  // Unless the solution is `finished`, its last arc is still open and has reached `time`.
  void read_window(bool finished, double time) {
    const std::size_t open_arc = solution_.arcs().size() - (finished ? 0 : 1);
    for (std::size_t place = 0; !pending_.empty();) {
      const Sample& sample = pending_[0];
      while (arc_ < open_arc && !solution_.is_seen_by(arc_, sample.time)) {
        ++arc_;
      }
      if (arc_ == open_arc && (finished || !solution_.span().before(sample.time, time))) {
        return;
      }
      const auto& arc = solution_.arcs()[arc_];
      const double t =
          arc_ == open_arc ? solution_.span().later(sample.time, arc.extent.start) : arc.extent.clamp(sample.time);
      const std::size_t first = solution_.place(arc.first_piece);
      place = solution_.window().walk(t, std::max(place, first), first, solution_.place(arc.last_piece));
      if (const std::size_t count = count_inside(place); count > 0) {
        lanes_.for_each_group(pending_.first(count), place, [&](const ObservationGroup& group) { add(group); });
        pending_ = pending_.subspan(count);
        continue;
      }
      solution_.window().evaluate(place, t, x_.data());
      if (const CompiledModel<Scalar>& model = solution_.model(); model.lanes().is_group()) {
        add_to_lanes(model.observation_cost(sample.source),
                     solution_.costs().inputs_of(sample, solution_.fixed_inputs(), x_.data()));
      } else {
        sum_ += floors_.measure(sample.time, x_.data(), [&](const Scalar* x) {
          return solution_.costs().value(sample, solution_.fixed_inputs(), x);
        });
      }
      pending_ = pending_.subspan(1);
    }
  }

  // After the last window.
  [[nodiscard]] double sum() const {
    if (!pending_.empty()) {
      solution_.require_seen(pending_[0].time);
    }
    return sum_;
  }

  // A group has a sum for each member, which may not be finite. This adds its other costs, from the last y.
  void finish_lanes(const Scalar* y) {
    const CompiledModel<Scalar>& model = solution_.model();
    if (model.terminal_cost() != nullptr) {
      add_to_lanes(*model.terminal_cost(), solution_.fixed_inputs().at(solution_.end_time(), y));
    }
    add_scaled(sums_.data(), 1, y + model.shape().state_width(), model.shape().integrals);
  }

  [[nodiscard]] const Buffer<Scalar>& sums_of_lanes() const { return sums_; }

 private:
  void add_to_lanes(TracedFunction<Scalar>& cost, const Inputs<Scalar>& inputs) {
    const Mode<Scalar> mode = cost.select(inputs);
    // A polynomial cannot magnify a tiny state.
    if (products_for(mode.path->graph()) == Products::masked) {
      floors_.require_resolved_lanes(inputs.state);
    }
    mode.path->value()(inputs.with_regions(mode.regions), {terms_.data()});
    add_scaled(sums_.data(), 1, terms_.data(), sums_.size());
  }

  // How many of the next observations lie strictly inside this piece, if it is a step of collocation and
  // they can be taken together.
  [[nodiscard]] std::size_t count_inside(std::size_t place) const {
    const auto& piece = solution_.window().pieces()[place];
    if (!solution_.summary().is_collocated || !solution_.span().before(piece.begin, pending_[0].time)) {
      return 0;
    }
    std::size_t count = 0;
    while (count < pending_.size() && solution_.span().before(pending_[count].time, piece.end)) {
      ++count;
    }
    return count > 0 && floors_.may_hide(step_of(solution_.window(), place)) ? 0 : count;
  }

  void add(const ObservationGroup& group) {
    if (group.kernels == nullptr) {
      for (const Sample* const sample : group.members()) {
        add_term(solution_.costs().value(*sample, solution_.fixed_inputs(), lanes_.state_at(*sample)));
      }
      return;
    }
    outputs_.resize(group.kernels->outputs() * node_count);
    lanes_.run(group.kernels->value(), group, nullptr, {outputs_.data()});
    double sum = 0;
    for (std::size_t lane = 0; lane < group.size; ++lane) {
      sum += solution_.costs().value_of_outputs(*group.samples[lane], &outputs_[lane], node_count);
    }
    add_term(sum);
  }

  void add_term(double term) {
    sum_ += term;
    floors_.add_resolved(term);
  }

  ForwardSolution<Scalar>& solution_;
  FloorWatch<Scalar>& floors_;
  ObservationLanes<Scalar> lanes_;
  Buffer<double> outputs_;
  std::span<const Sample> pending_;
  std::size_t arc_ = 0;
  double sum_ = 0;
  Buffer<Scalar> sums_;  // of the members of a group
  Buffer<Scalar> terms_;
  Buffer<Scalar> x_;
};

}  // namespace costate::detail
