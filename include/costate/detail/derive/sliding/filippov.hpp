// Filippov's field on surfaces g_i(x, p, t) = 0, as a transformation of graphs (Filippov, Differential Equations with
// Discontinuous Righthand Sides, 1988). Let f be the slope on the side of each surface that its flag names, and D_j
// what is added to it on the other side of surface j. With each g_i signed so that it grows into its named side,
//
//   xdot = f + sum of a_j D_j,    where    sum of M_ij a_j = -(dg_i/dx f + dg_i/dt),    M_ij = dg_i/dx D_j,
//
// and i and j run over the surfaces that slide. The running cost is blended with the same shares a_j.
//
// The named side drives the state at the surface with the speed `push`, and the other side with the speed `back`. Their
// sum is M_ii. Sliding ends where either turns negative. The field is continuous there, so these are kinks.
//
// The state then leaves along the surface, where the errors of a step would carry it back and forth. So the surface
// stays held until `push` turns positive again. Until then g grows, and the state cannot return.
//
// A model may have a case of its own for g = 0, as static friction has. While that holds the state, it `rests`.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/sliding/normals.hpp"
#include "costate/detail/derive/sliding/sides.hpp"

namespace costate::detail {

// The last output of the graph begins with these numbers for each surface. Two follow for each entry of the slope: its
// value on the other side of all surfaces that slide, if their D_j add up; and the sum of the squares of those D_j.
enum class Report : std::uint32_t {
  gate,        // see Sides
  push,        //
  back,        //
  stiffness,   // M_ii
  pivot,       // what the earlier surfaces leave of that in the elimination
  push_turns,  // whether `push` has the wrong sign for the flags
  back_turns,  // likewise `back`; or, at rest, whether the state is driven off
};
inline constexpr std::size_t report_count = 7;

class Filippov {
 public:
  // `slack` is the share of M_ii by which a speed must be negative to end the sliding.
  Filippov(const SlidingRecipe& recipe, const Sides& sides, const Graph& graph, double slack)
      : graph_(graph),
        replay_(graph),
        count_(recipe.others.size()),
        states_(graph.outputs[Sides::slope].size() - 1),
        slack_(slack),
        direction_(recipe.runs_backwards ? -1 : 1),
        surfaces_(count_),
        jumps_(states_ + 1) {
    replay_.run();
    slope_ = replay_[graph.outputs[Sides::slope]];
    Normals normals(graph, replay_.values(), states_, false);
    for (std::uint32_t i = 0; i < count_; ++i) {
      // The argument of a gate chooses g.
      const NodeId argument = graph.nodes[graph.outputs[Sides::gates][i]].in[0];
      surfaces_[i].normal = normals.of(graph.nodes[argument].in[1], std::nullopt);
      for (std::size_t k = 0; k < sides.entries(i).size(); ++k) {
        const std::uint32_t entry = sides.entries(i)[k];
        if (const NodeId other = graph.outputs[Sides::first_other + i][k];
            other != graph.outputs[Sides::slope][entry]) {
          jumps_[entry].push_back({i, replay_[other]});
        }
      }
    }
  }

  // Gives up if the graph would have more nodes than `limit`.
  [[gnu::cold]] std::optional<Graph> run(std::size_t limit) && {
    for (std::uint32_t i = 0; i < count_; ++i) {
      form_equation(i);
      eliminate(i);
      if (replay_.graph().size() > limit) {
        return std::nullopt;
      }
    }
    for (std::size_t i = count_; i-- > 0;) {
      Surface& surface = surfaces_[i];
      surface.share = (surface.right_side - weighted_shares(surface.upper)) / surface.pivot;
    }
    Reals report;
    for (std::size_t i = 0; i < count_; ++i) {
      report_on(i, report);
    }
    blend(report);
    keep_tangent();
    replay_.output({slope_.begin(), slope_.begin() + states_});
    replay_.output({slope_[states_]});
    replay_.output(replay_[graph_.outputs[Sides::flags]]);
    replay_.output(replay_[graph_.outputs[Sides::switches]]);
    replay_.output(report);
    return replay_.graph();
  }

 private:
  struct Surface {
    List<SparseEntry> normal{};
    // These three are without the shares of the other surfaces.
    Real push{};
    Real back{};
    Real stiffness{};
    Real squares{};                // of the terms of `push`
    List<SparseEntry> coupling{};  // M_ij for the other surfaces, or zero if they do not slide
    // Its equation after the elimination.
    Real pivot{};
    List<SparseEntry> upper{};
    Real right_side{};
    Real share{};
  };

  [[nodiscard]] Condition flag(Flag which, std::size_t i) const {
    return Condition(replay_[graph_.outputs[Sides::flags][place_of(which, i)]]);
  }

  // Away from a surface its other side may be undefined, so it counts only while it slides.
  [[nodiscard]] Real jump(std::size_t entry, const SparseEntry& other) const {
    return where(flag(Flag::slides, other.index), other.value - slope_[entry], 0);
  }

  [[nodiscard]] Real weighted_shares(const List<SparseEntry>& weights) const {
    Real sum;
    for (const auto& [j, weight] : weights) {
      sum += weight * surfaces_[j].share;
    }
    return sum;
  }

  [[gnu::cold]] void form_equation(std::uint32_t i) {
    Surface& surface = surfaces_[i];
    const Real sign = where(flag(Flag::above, i), direction_, -direction_);
    Reals row(count_);
    for (const auto& [column, partial] : surface.normal) {
      const Real weight = sign * partial;
      const Real rate = column < states_ ? slope_[column] : 1;
      Real other_rate = rate;
      for (std::size_t k = 0; column < states_ && k < jumps_[column].size(); ++k) {
        const SparseEntry& other = jumps_[column][k];
        if (other.index == i) {
          other_rate = other.value;
          surface.stiffness += weight * (other_rate - rate);
        } else {
          row[other.index] += weight * jump(column, other);
        }
      }
      surface.push -= weight * rate;
      surface.squares += (weight * rate) * (weight * rate);
      surface.back += weight * other_rate;
    }
    for (std::uint32_t j = 0; j < count_; ++j) {
      if (!is_zero(row[j])) {
        surface.coupling.push_back({j, row[j]});
      }
    }
  }

  // Gauss's elimination of one sparse row. The shares are unique only if all principal minors of M are positive, and
  // then no pivoting is needed. A surface that does not slide has the equation a_i = 0.
  [[gnu::cold]] void eliminate(std::uint32_t i) {
    Surface& surface = surfaces_[i];
    const Condition slides = flag(Flag::slides, i);
    Reals row(count_);
    for (const auto& [j, value] : surface.coupling) {
      row[j] = where(slides, value, 0);
    }
    row[i] = where(slides, surface.stiffness, 1);
    surface.right_side = where(slides, surface.push, 0);
    for (std::uint32_t j = 0; j < count_; ++j) {
      if (j < i && !is_zero(row[j])) {
        const Real factor = row[j] / surfaces_[j].pivot;
        for (const auto& [column, value] : surfaces_[j].upper) {
          row[column] -= factor * value;
        }
        surface.right_side -= factor * surfaces_[j].right_side;
      } else if (j > i && !is_zero(row[j])) {
        surface.upper.push_back({j, row[j]});
      }
    }
    surface.pivot = row[i];
  }

  [[gnu::cold]] void report_on(std::size_t i, Reals& report) const {
    const Surface& surface = surfaces_[i];
    const Real from_others = weighted_shares(surface.coupling);
    const Real push = surface.push - from_others;
    const Real back = surface.back + from_others;
    const Real slack = slack_ * surface.stiffness;
    const Condition slides = flag(Flag::slides, i);
    const Condition rests = flag(Flag::rests, i);
    const Real stillness = slack_ * slack_ * surface.squares - push * push;
    const auto is_negative = [](const Real& speed) { return Recorder::record(Op::less_at_kink, speed, 0); };
    append(report,
           Reals{replay_[graph_.outputs[Sides::gates][i]], push, back, surface.stiffness, surface.pivot,
                 is_negative(where(slides, push + slack, where(rests, 1, where(flag(Flag::held, i), -push, 1)))),
                 is_negative(where(slides, back + slack, where(rests, stillness, 1)))});
  }

  [[gnu::cold]] void blend(Reals& report) {
    for (std::size_t entry = 0; entry <= states_; ++entry) {
      Real blended = slope_[entry];
      Real opposite = slope_[entry];
      Real squares;
      for (const SparseEntry& other : jumps_[entry]) {
        const Real change = jump(entry, other);
        blended += surfaces_[other.index].share * change;
        opposite += change;
        squares += change * change;
      }
      slope_[entry] = blended;
      append(report, Reals{opposite, squares});
    }
  }

  // The blend leaves a stuck velocity with the rounding of the forces on it, which no relative tolerance can follow. So
  // one state of each surface takes its rate from  dg/dt = 0  instead, and that of a stuck velocity is exactly zero.
  [[gnu::cold]] void keep_tangent() {
    List<Indices> rows(count_);
    for (std::size_t i = 0; i < count_; ++i) {
      for (const SparseEntry& entry : surfaces_[i].normal) {
        if (entry.index < states_ && !jumps_[entry.index].empty()) {
          rows[i].push_back(entry.index);
        }
      }
    }
    Indices readers;
    for (const std::uint32_t i : triangular_order(rows, states_, readers)) {
      const SparseEntry* const chosen = divisor_of(i, readers, rows[i].size() == 1);
      Real others;
      for (const SparseEntry& entry : surfaces_[i].normal) {
        others -= &entry == chosen ? 0 : entry.value * (entry.index < states_ ? slope_[entry.index] : 1);
      }
      if (chosen != nullptr) {
        const Real rate = is_zero(others) ? others : others / chosen->value;
        slope_[chosen->index] = where(flag(Flag::slides, i), rate, slope_[chosen->index]);
      }
    }
  }

  // An entry of the normal of a surface that cannot vanish, or null. It cannot if it is a constant, or if its state is
  // the only one of the surface that jumps.
  [[nodiscard]] const SparseEntry* divisor_of(std::uint32_t surface, const Indices& readers, bool is_only) const {
    const SparseEntry* chosen = nullptr;
    for (const SparseEntry& entry : surfaces_[surface].normal) {
      if (entry.index < states_ && readers[entry.index] == surface &&
          (is_only || (Recorder::is_constant(entry.value) && size_of(&entry) > size_of(chosen)))) {
        chosen = &entry;
      }
    }
    return chosen;
  }

  static double size_of(const SparseEntry* entry) {
    return entry == nullptr ? 0 : std::abs(Recorder::value(entry->value));
  }

  const Graph& graph_;
  Replay replay_;
  std::size_t count_;
  std::size_t states_;
  double slack_;
  double direction_;  // of time
  List<Surface> surfaces_;
  Reals slope_;
  List<List<SparseEntry>> jumps_;  // for each entry of the slope, its values on the other sides that change it
};

// The graph of a path that can slide, unless it would have more nodes than `limit`.
[[gnu::cold]] inline std::optional<Graph> sliding_graph(const SlidingRecipe& recipe, double slack, std::size_t limit) {
  Sides sides(recipe);
  const std::optional<Graph> graph = sides.record(limit);
  return graph ? Filippov(recipe, sides, *graph, slack).run(limit) : std::nullopt;
}

}  // namespace costate::detail
