// Direct collocation. On an interval of length h with s Radau points c_j, the state is the polynomial X through its
// start and these points, and the control the one through the points alone, where
//
//   h f(X_j, u_j, p, t_j) - X'(c_j) = 0,    c(X_j, u_j, p, t_j) <= 0,    and the cost is  sum h b_j L_j + Phi.
//
// With nu_j the multipliers of the first, the costate is nu_j / b_j at c_j and -sum_j D_j0 nu_j at the start, D being
// the derivatives of the Lagrange polynomials (Garg, Patterson, Francolin, Darby, Huntington, Hager and Rao,
// Computational Optimization and Applications 49, 2011).
//
// The stages of the factorisation run backwards in time, as in a Riccati recursion.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <deque>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/collocation_functions.hpp"
#include "costate/detail/control/direct/smoothing.hpp"

namespace costate::detail {

class Transcription {
  using Ints = BlockProgram::Ints;
  using Kind = BlockProgram::Kind;
  using Slot = BlockProgram::Slot;

 public:
  // Inequalities and the bounds of the state are relaxed by the relative `leeway`.
  Transcription(Phases phases, std::deque<CollocationFunctions>& functions, const Mesh& mesh, const Candidate& guess,
                VariableSizes sizes, double leeway)
      : phases_(phases),
        functions_(functions),
        mesh_(mesh),
        guess_(guess),
        sizes_(std::move(sizes)),
        leeway_(leeway),
        result_{BlockProgram(leeway)} {}

  Transcript run(Start start) && {
    for (std::size_t k = 0; k < phases_.size(); ++k) {
      const double t = span_of(guess_, mesh_[0].from, k).at(0.5);
      result_.phases.push_back(
          {functions_[k].uses_at(model(k), {guess_.state(t), guess_.control(t), {}, guess_.parameters, t}),
           phases_[k]->bounds()});
    }
    const Bounds<double> bounds = model(0).parameter_bounds();
    for (Index i = 0; i < bounds.lower.size(); ++i) {
      const double p = guess_.parameters[i];
      result_.p.push_back(
          program_.add_variable({{stage(0)}, p, p == 0 ? 1 : std::abs(p), bounds.lower[i], bounds.upper[i]}));
    }
    result_.times.push_back(program_.add_variable(
        {{stage(0)}, mesh_[0].from, length(), mesh_[0].from, mesh_[0].from, infinity, mesh_[0].from}));
    for (std::size_t first = 0; first < mesh_.size(); first = end_of_arc(mesh_, first)) {
      add_arc(first, end_of_arc(mesh_, first), start);
    }
    add_junction(mesh_.size() - 1, 0);
    return std::move(result_);
  }

 private:
  // The model is read this share inside an arc, so that a branch on t at a seam takes the arc's side.
  static constexpr double inset = 1e-13;
  // A control at one instant, which a constraint reads, stays near its polynomial under a penalty of this weight. That
  // is too small to move the polynomial.
  static constexpr double instant_weight = 1e-8;
  // The weight of the rows that keep the times in order, and of the variables at the start of an arc. Their barriers
  // should disturb the solution no more than those of one node.
  static constexpr double side_weight = 1e-3;
  // In one solve a junction moves by no more than an interval beside it, or this share of the span. Otherwise the
  // solver could stretch an interval until its errors lower the cost.
  static constexpr double least_reach = 0.02;
  // A cold start allows this many times as much, and so does a junction that was held back in the last solve.
  static constexpr double longer_reaches = 4;
  // The cost may be flat in the time of a junction, as beside a singular arc. A penalty of this weight keeps it near
  // its guess then, and otherwise shortens its move by about this share.
  static constexpr double junction_weight = 1e-6;
  // A step changes an angle by at most this many sizes. A longer one could carry its nodes into different turns.
  static constexpr double angle_stride = 0.2;

  static Ints joined(std::initializer_list<Ints> parts) {
    Ints all;
    for (const Ints& part : parts) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

  [[nodiscard]] const ControlModel& model(std::size_t phase) const { return phases_[phase]->problem(); }
  [[nodiscard]] int stage(std::size_t k) const { return static_cast<int>(mesh_.size() - 1 - k); }
  [[nodiscard]] double length() const { return mesh_.back().to - mesh_[0].from; }

  void add_arc(std::size_t first, std::size_t end, Start start) {
    first_of_arc_ = first;
    shares_ = shares_of_arc(mesh_, first);
    add_end_time(first, end, start);
    state_bounds_ = model(mesh_[first].phase).state_bounds();
    for (std::size_t k = first; k < end; ++k) {
      add_interval(k);
      penalize_ringing(result_, mesh_, k);
      if (is_smoothed(start)) {
        penalize_roughness(result_, mesh_, k);
      }
      // At a corner a bound would bend the polynomial from which the corner is located, and clipping keeps it anyway.
      const Index bounds = 2 * model(0).controls;
      if (k == first &&
          (mesh_[k].seam != Seam::corner || mesh_[k - 1].held.tail(mesh_[k].held.size() - bounds).any())) {
        add_start_of_arc(k);
      }
    }
    const std::size_t phase = mesh_[first].phase;
    if (end == mesh_.size() || mesh_[end].phase != phase) {
      result_.last_controls.push_back(
          model(phase).reads_last_control ? add_instant(end - 1, 1, result_.intervals.back().u.back()) : Ints());
    }
    if (first > 0 && mesh_[first].seam == Seam::phase) {
      add_junction(first - 1, first);
    }
  }

  void add_end_time(std::size_t first, std::size_t end, Start start) {
    const double t = mesh_[end - 1].to;
    BlockProgram::Variable time{{stage(first)}, t, length(), t, t};
    time.origin = mesh_[0].from;
    if (end == mesh_.size() || mesh_[end].seam == Seam::phase) {
      time.lower = model(mesh_[first].phase).earliest_end;
      time.upper = model(mesh_[first].phase).latest_end;
      if (start < Start::smoothed) {
        const double share = start == Start::stretched ? 1 : least_share_of_span;
        time.lower = std::max(time.lower, std::lerp(time.origin, t, share));
      }
    } else if (mesh_[end].seam == Seam::movable) {
      const double reach = std::max({mesh_[end - 1].length(), mesh_[end].length(), least_reach * length()}) *
                           (start == Start::cold || mesh_[end].lags ? longer_reaches : 1);
      time.lower -= reach;
      time.upper += reach;
      time.slot.weight = side_weight;
    }
    const int before = result_.times.back();
    result_.times.push_back(program_.add_variable(time));
    if (end < mesh_.size() && mesh_[end].seam == Seam::movable) {
      const int anchor = program_.add_variable({time.slot, t, time.size, t, t, infinity, time.origin});
      program_.add_penalty(junction_weight, {{result_.times.back(), 1}, {anchor, -1}});
    }
    if (program_.is_free(before) || program_.is_free(result_.times.back())) {
      const int row = program_.add_row({stage(first), side_weight}, Kind::strict_inequality);
      program_.add_linear(row, {before, 1});
      program_.add_linear(row, {result_.times.back(), -1});
    }
  }

  Ints add_state(Slot slot, double t, bool is_bounded = true) {
    const VectorXd x = guess_.state(t);
    Ints places;
    for (Index i = 0; i < x.size(); ++i) {
      const double room = is_bounded ? leeway_ * sizes_.x[i] : infinity;
      places.push_back(program_.add_variable({slot, x[i], sizes_.x[i], state_bounds_.lower[i] - room,
                                              state_bounds_.upper[i] + room, infinity, origin_[i]}));
    }
    return places;
  }

  // A given initial state is a pair of bounds and not traced, so that it can change from one solve to the next.
  Ints add_first_state(std::size_t k) {
    const Ints x = add_state({stage(k), side_weight}, mesh_[k].from);
    for (Index i = 0; i < std::ssize(x) && k == 0; ++i) {
      if (!model(0).initial && !model(0).starts_freely(i)) {
        BlockProgram::Variable& variable = program_.variables()[x[i]];
        variable.lower = variable.upper = model(0).x0[i];
      }
    }
    return x;
  }

  Ints add_control(Slot slot, double t, std::size_t phase, const Limits& held) {
    const VectorXd u = guess_.control(t);
    const Bounds<double>& bounds = phases_[phase]->bounds();
    Ints places;
    for (Index j = 0; j < u.size(); ++j) {
      const double lower = held[u.size() + j] ? bounds.upper[j] : bounds.lower[j];
      places.push_back(program_.add_variable({slot, u[j], sizes_.u[j], lower, held[j] ? lower : bounds.upper[j],
                                              result_.phases[phase].is_angle[j] ? angle_stride : infinity}));
    }
    return places;
  }

  // `kind_of` takes the index of a limit, and gives the kind of its row or nothing. The bounds of the state
  // get rows only `with_bounds`.
  template <std::invocable<Index> KindOf>
  Ints add_path_rows(Slot slot, std::size_t phase, KindOf kind_of, bool with_bounds = false) {
    const ControlModel& problem = model(phase);
    Ints rows;
    for (Index k = 0; k < problem.path_count; ++k) {
      const std::optional<Kind> kind = with_bounds || k < problem.path_count - problem.repeated_bounds
                                           ? kind_of(2 * problem.controls + k)
                                           : std::optional<Kind>();
      rows.push_back(kind ? program_.add_row(slot, *kind) : BlockProgram::unused);
    }
    return rows;
  }

  [[nodiscard]] bool is_equality(std::size_t phase, Index limit) const {
    return model(phase).is_path_equality[limit - 2 * model(phase).controls];
  }

  // Evaluates the model at a share of interval k, which must be in the latest arc.
  void add_node(std::size_t k, double at, double weight, const Ints& x, const Ints& u, const Ints& rows) {
    const double begin = shares_[static_cast<Index>(k - first_of_arc_)];
    const double part = shares_[static_cast<Index>(k - first_of_arc_) + 1] - begin;
    program_.add_block(functions_[mesh_[k].phase].node,
                       joined({x, u, result_.p, {result_.times.end() - 2, result_.times.end()}}),
                       {std::clamp(begin + at * part, inset, 1 - inset), part, weight}, rows);
  }

  void add_interval(std::size_t k) {
    const MeshInterval& interval = mesh_[k];
    const RadauRule& rule = RadauRule::of(interval.order);
    const auto slot = [&](Index j) { return Slot{stage(k), weight_of(mesh_, k) * rule.weight(j)}; };
    // An arc that holds a limit on the state starts on it. A bound that is held becomes a row, as do those beside it.
    const Limits of_state = result_.phases[interval.phase].of_state();
    const bool has_next = k + 1 < mesh_.size() && mesh_[k + 1].phase == interval.phase;
    const Limits held_at_end = has_next ? Limits(interval.held || (mesh_[k + 1].held && of_state)) : interval.held;
    const auto held = [&](Index j) -> const Limits& { return j == interval.order ? held_at_end : interval.held; };
    const auto holds_bound = [&](Index j) { return held(j).tail(model(interval.phase).repeated_bounds).any(); };
    Transcript::Interval places{{}, {{}}, {{}}};
    for (Index j = 1; j <= interval.order; ++j) {
      places.u.push_back(add_control(slot(j), interval.at(rule.node(j) - inset), interval.phase, interval.held));
    }
    places.x.push_back(interval.seam == Seam::phase ? add_first_state(k) : result_.intervals.back().x.back());
    for (Index j = 1; j <= interval.order; ++j) {
      places.x.push_back(add_state(slot(j), interval.at(rule.node(j)), !holds_bound(j)));
    }
    for (Index j = 1; j <= interval.order; ++j) {
      const RadauRule::Basis slopes = rule.state_at(rule.node(j)).second;
      Ints rows;
      for (std::size_t i = 0; i < places.x[0].size(); ++i) {
        rows.push_back(program_.add_row(slot(j), Kind::equality));
        for (Index l = 0; l <= interval.order; ++l) {
          program_.add_linear(rows.back(), {places.x[l][i], -slopes[l]});
        }
      }
      const auto kind_of = [&](Index limit) {
        return std::optional(held(j)[limit] || is_equality(interval.phase, limit) ? Kind::pointwise_equality
                                                                                  : Kind::inequality);
      };
      places.rows.push_back(
          joined({rows, {BlockProgram::objective}, add_path_rows(slot(j), interval.phase, kind_of, holds_bound(j))}));
      add_node(k, rule.node(j), rule.weight(j), places.x[j], places.u[j], places.rows[j]);
    }
    result_.intervals.push_back(std::move(places));
  }

  // No Radau point lies at the start of an interval. At the start of an arc the limits are imposed there as well, which
  // keeps a junction from moving to where the polynomial would break them.
  void add_start_of_arc(std::size_t k) {
    const MeshInterval& interval = mesh_[k];
    const Slot slot{stage(k), weight_of(mesh_, k) * RadauRule::of(interval.order).weight(interval.order)};
    const Ints u = result_.intervals[k].u[0] = add_control(slot, interval.at(inset), interval.phase, interval.held);
    for (std::size_t i = 0; i < u.size(); ++i) {
      if (program_.is_free(result_.intervals[k].u[1][i])) {
        const int row = program_.add_row(slot, Kind::pointwise_equality);
        program_.add_linear(row, {u[i], -1});
        for (const BlockProgram::Term& term :
             result_.control_terms(k, i, RadauRule::of(interval.order).control_at(0))) {
          program_.add_linear(row, term);
        }
      }
    }
    const bool is_given = k == 0 && !model(0).initial && std::ranges::count(model(0).is_free_at_start, true) == 0;
    const bool is_new_state = interval.seam == Seam::phase && !is_given;
    add_limits(k, 0, u, add_path_rows(slot, interval.phase, [&](Index limit) {
                 const bool reads_control = result_.phases[interval.phase].reads.row(limit).any();
                 if (is_equality(interval.phase, limit) || interval.held[limit]) {
                   return is_new_state && !reads_control ? std::optional(Kind::pointwise_equality) : std::nullopt;
                 }
                 const bool applies = is_new_state || reads_control;
                 return applies ? std::optional(Kind::inequality) : std::nullopt;
               }));
    if (k == 0 && model(0).reads_first_control) {
      result_.first_control = add_instant(0, 0, u);
    }
  }

  // Evaluates only the path constraints at the start of an interval, if `at` is 0, or else at its end.
  void add_limits(std::size_t k, double at, const Ints& u, const Ints& rows) {
    const Ints& x = at == 0 ? result_.intervals[k].x.front() : result_.intervals[k].x.back();
    if (std::ranges::any_of(rows, [](int row) { return row != BlockProgram::unused; })) {
      add_node(k, at, 0, x, u, joined({Ints(x.size() + 1, BlockProgram::unused), rows}));
    }
  }

  // A control at one instant does not move the state, so a condition on it concerns that instant alone. It gets
  // variables of its own, which must keep within the limits. `near` is the value of the polynomial there.
  Ints add_instant(std::size_t k, double at, const Ints& near) {
    const std::size_t phase = mesh_[k].phase;
    const Slot slot{stage(k), side_weight};
    const Ints u = add_control(slot, mesh_[k].at(at), phase, Limits::Constant(mesh_[k].held.size(), false));
    for (std::size_t i = 0; i < u.size(); ++i) {
      program_.add_penalty(instant_weight, {{u[i], 1}, {near[i], -1}});
    }
    add_limits(k, at, u, add_path_rows(slot, phase, [&](Index limit) {
                 const Kind kind = is_equality(phase, limit) ? Kind::pointwise_equality : Kind::inequality;
                 return result_.phases[phase].reads.row(limit).any() ? std::optional(kind) : std::nullopt;
               }));
    return u;
  }

  // Joins the phase that ends with interval `last` to the one that starts with interval `next`.
  void add_junction(std::size_t last, std::size_t next) {
    const ControlModel& problem = model(mesh_[last].phase);
    Ints rows{BlockProgram::objective};
    for (const bool equality : problem.is_equality) {
      rows.push_back(program_.add_row({stage(next == 0 ? last : next)}, equality ? Kind::equality : Kind::inequality));
    }
    const Transcript::Interval& end = result_.intervals[last];
    const Ints& last_control = result_.last_controls[mesh_[last].phase];
    const Ints& first_control = result_.first_control;
    program_.add_block(functions_[mesh_[last].phase].junction,
                       joined({result_.p,
                               end.x.back(),
                               {result_.times.end()[next == 0 ? -1 : -2]},
                               last_control.empty() ? end.u.back() : last_control,
                               result_.intervals[next].x[0],
                               next == 0 && !first_control.empty() ? first_control : result_.intervals[next].u[0]}),
                       {}, rows);
    result_.last_rows = std::move(rows);
  }

  Phases phases_;
  std::deque<CollocationFunctions>& functions_;
  const Mesh& mesh_;
  const Candidate& guess_;
  VariableSizes sizes_;
  double leeway_;
  // A state that moves little beside its magnitude is measured from its start, which keeps rounding out of its defects.
  VectorXd origin_ =
      (guess_.state(mesh_[0].from).array().abs() > sizes_.x.array()).select(guess_.state(mesh_[0].from), 0);
  Transcript result_;
  BlockProgram& program_ = result_.program;
  std::size_t first_of_arc_ = 0;  // of the arc that is being added
  VectorXd shares_;               // of its intervals
  Bounds<double> state_bounds_;   // of its phase
};

}  // namespace costate::detail
