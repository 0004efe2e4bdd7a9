// Rewrites the comparisons that test whether a limit is active, such as  min(u, top) == u  or  (u - min(u, top)) e > 0.
//
// On one side of the limit the argument of such a comparison is zero throughout, so it marks no surface. It is split
// into one comparison for each side, and the limit becomes the switch:  where(top < u, top == u, 1).
// Likewise |u| > 0 touches its level without crossing it, and becomes  u < 0 or u > 0.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/replay.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail {

class TieSplitter {
 public:
  explicit TieSplitter(const Graph& graph) : graph_(graph), replay_(graph) {}

  [[gnu::cold]] Graph run() && {
    replay_.run([&](NodeId id, const Real& copy) { return visit(id, copy); });
    replay_.copy_outputs();
    return simplify(replay_.graph());
  }

  static bool is_limit(Op op) { return op == Op::min || op == Op::max || op == Op::select; }
  static bool is_test(Op op) { return op == Op::less || op == Op::less_equal || op == Op::equal; }

 private:
  // A limit on both sides, within a difference within a product, lies four operations deep and has three cases.
  static constexpr int deepest = 5;
  static constexpr std::size_t most_cases = 12;

  // What a node is where a condition holds.
  struct Case {
    Real condition;
    Real value;
    bool is_limited = false;  // A min or max has chosen it.
    bool is_tie = false;      // It is zero because a limit is, or is not, active.
  };

  [[gnu::cold]] Real visit(NodeId id, const Real& copy) {
    const auto& [op, in] = graph_.nodes[id];
    if (!is_test(op)) {
      return copy;
    }
    for (const std::size_t k : {0U, 1U}) {
      if (graph_.nodes[in[k]].op == Op::abs && is_zero(replay_[in[1 - k]])) {
        return test_size(op, k == 0, graph_.nodes[in[k]].in[0], copy);
      }
    }
    const List<Case> cases = combine(Op::subtract, in[0], in[1], deepest);
    const bool has_tie = std::any_of(cases.begin(), cases.end(), [](const Case& one) { return one.is_tie; });
    return has_tie ? split(op, cases) : copy;
  }

  // Of  0 < |u|  and  |u| <= 0.  The other orderings never change.
  [[gnu::cold]] Real test_size(Op op, bool size_comes_first, NodeId u, const Real& copy) {
    if (op != (size_comes_first ? Op::less_equal : Op::less)) {
      return copy;
    }
    const List<Case> cases = cases_of(u, deepest);
    const Real is_nought = split(Op::less_equal, cases) - split(Op::less, cases);
    return size_comes_first ? is_nought : 1 - is_nought;
  }

  // Compares each case with zero.
  [[gnu::cold]] static Real split(Op op, const List<Case>& cases) {
    Real outcome;
    for (const Case& one : cases) {
      outcome = Recorder::record(Op::select, one.condition, Recorder::record(op, one.value, 0), outcome);
    }
    return outcome;
  }

  // NOLINTBEGIN(misc-no-recursion): bounded by `depth`
  [[gnu::cold]] List<Case> cases_of(NodeId id, int depth) {
    const auto& [op, in] = graph_.nodes[id];
    List<Case> cases;
    if (depth > 0 && is_limit(op)) {
      cases = choose(graph_.nodes[id], depth - 1);
    } else if (depth > 0 && (op == Op::subtract || op == Op::multiply)) {
      cases = combine(op, in[0], in[1], depth - 1);
    } else if (depth > 0 && (op == Op::abs || op == Op::negate)) {
      cases = cases_of(in[0], depth - 1);
      if (op == Op::abs && cases.size() > 1) {
        cases = by_sign(cases);
      } else {
        for (Case& one : cases) {
          one.value = Recorder::record(op, one.value);
        }
      }
    }
    if (cases.size() < 2) {
      cases.assign(1, {1, replay_[id]});
    }
    return cases;
  }

  // The cases of the absolute value. One of them may be the limit itself, as in  |clamp(u, -top, top)| >= top.
  [[gnu::cold]] static List<Case> by_sign(const List<Case>& cases) {
    List<Case> sizes;
    for (const Case& one : cases) {
      const Condition is_negative = one.value < 0;
      sizes.push_back({where(is_negative, 0, one.condition), one.value, one.is_limited, one.is_tie});
      sizes.push_back({where(is_negative, one.condition, 0), -one.value, one.is_limited, one.is_tie});
    }
    return sizes;
  }

  [[gnu::cold]] List<Case> choose(const Node& node, int depth) {
    const bool is_select = node.op == Op::select;
    const NodeId first = node.in[is_select ? 1 : 0];
    const NodeId second = node.in[is_select ? 2 : 1];
    const Real& a = replay_[node.op == Op::min ? first : second];
    const Real& b = replay_[node.op == Op::min ? second : first];
    const Real takes_first = is_select ? replay_[node.in[0]] : (a < b).indicator();
    List<Case> cases;
    for (const bool is_first : {true, false}) {
      for (Case& one : cases_of(is_first ? first : second, depth)) {
        one.condition = where(Condition(takes_first), is_first ? one.condition : 0, is_first ? 0 : one.condition);
        one.is_limited = one.is_limited || !is_select;
        cases.push_back(one);
      }
    }
    return cases;
  }

  // Gives no cases if there would be only one, or too many.
  [[gnu::cold]] List<Case> combine(Op op, NodeId left, NodeId right, int depth) {
    const List<Case> lefts = cases_of(left, depth);
    const List<Case> rights = cases_of(right, depth);
    const std::size_t count = lefts.size() * rights.size();
    List<Case> cases;
    for (std::size_t k = 0; count > 1 && count <= most_cases && k < count; ++k) {
      const Case& a = lefts[k / rights.size()];
      const Case& b = rights[k % rights.size()];
      const bool is_limited = a.is_limited || b.is_limited;
      const bool is_same = Recorder::is_same(a.value, b.value) ||
                           ((is_limited || a.is_tie || b.is_tie) && Recorder::is_constant(a.value) &&
                            Recorder::is_constant(b.value, Recorder::value(a.value)));
      const bool is_tie = op == Op::subtract ? is_same : a.is_tie || b.is_tie;
      cases.push_back({where(Condition(a.condition), b.condition, 0),
                       is_tie ? 0 : Recorder::record(op, a.value, b.value), is_limited, is_tie});
    }
    return cases;
  }
  // NOLINTEND(misc-no-recursion)

  const Graph& graph_;
  Replay replay_;
};

// A graph that can slide is left alone. It has been split before, and its gates must remain single comparisons.
inline Graph split_ties(Graph graph) {
  const bool may_tie = has_operation(graph, TieSplitter::is_test) &&
                       has_operation(graph, [](Op op) { return TieSplitter::is_limit(op) || op == Op::abs; });
  return may_tie && used_inputs(graph, Slot::regions).empty() ? TieSplitter(graph).run() : graph;
}

}  // namespace costate::detail
