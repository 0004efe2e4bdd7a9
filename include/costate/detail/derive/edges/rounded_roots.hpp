// Gives each root a finite slope where its argument u is zero. With m = hypot(u, w),
//
//   u^a  becomes  (u / m) m^a,
//
// which differs from it by the share (w / u)^2, and is a straight line through zero. The width w is the uncertainty of
// u: the tolerance of the terms that cancel in it. A difference that the root drives to zero is then held there by a
// stiff linear term, which also damps its derivatives as the infinite slope would. Many widths below zero the root
// is undefined as before, so a model that leaves its domain still fails.
//
// An argument in which nothing cancels, such as a state, has next to no width. It is followed until it runs out, and is
// then set to zero; see forward/watches/edge_watch.hpp. A switch holds the root at zero, without a slope, for as long
// as the argument stays there.
#pragma once

#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/derive/edges/roots.hpp"
#include "costate/detail/derive/replay.hpp"

namespace costate::detail {

struct EdgeWidths {
  double of_state = 0;  // relative to each state that the argument reads
  double of_time = 0;   // relative to the time
  double least = 0;
};

class RootRounding {
 public:
  RootRounding(const Graph& graph, const EdgeWidths& widths)
      : graph_(graph),
        widths_(widths),
        search_(graph),
        roles_(search_.roles()),
        replay_(graph),
        errors_(graph.size()) {}

  Graph run() && {
    List<bool> under_root(graph_.size(), false);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      under_root[id] = roles_[id] != RootRole::none;
    }
    under_root = with_ancestors(graph_, std::move(under_root));
    replay_.run([&](NodeId id, const Real& copy) {
      if (roles_[id] != RootRole::none) {
        return rounded(id);
      }
      errors_[id] = under_root[id] && !graph_.is_switch(id) ? error_of(id, copy) : 0;
      return copy;
    });
    replay_.copy_outputs();
    return simplify(replay_.graph());
  }

 private:
  // How far the errors of the state and of the time can move a node, to first order.
  [[nodiscard]] Real error_of(NodeId id, const Real& value) const {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::result || (node.op == Op::input && node.slot() == Slot::state)) {
      return widths_.of_state * abs(value);
    }
    if (node.op == Op::input) {
      return node.slot() == Slot::time ? widths_.of_time * abs(value) : 0;
    }
    Real error;
    for (std::size_t k = 0; k < operand_count(node.op); ++k) {
      if (!is_zero(errors_[node.in[k]])) {
        error += abs(replay_.chain(id, k, errors_[node.in[k]], Products::masked));
      }
    }
    return error;
  }

  Real rounded(NodeId id) {
    const auto& [op, in] = graph_.nodes[id];
    const RootRole role = roles_[id];
    Real u = replay_[in[0]];
    Real error = errors_[in[0]];
    const bool is_inverted = role == RootRole::inverted || (op == Op::log && search_.is_inverse(in[0]));
    if (is_inverted) {
      u = replay_.operand(in[0], 1) / replay_.operand(in[0], 0);
      error = errors_[graph_.nodes[in[0]].in[1]] / abs(replay_.operand(in[0], 0));
    }
    error = Recorder::record(Op::held, error);
    const Real width = error + widths_.least;
    // The copy tells freeze() that this switch is an edge.
    const Condition is_off_edge = 0 < Recorder::record(Op::copy, abs(u) + error);
    // A cube root is odd, so it is taken apart at a kink, on which steps then close in as they do for other roots.
    const Real side = op == Op::cbrt ? where(Condition(Recorder::record(Op::less_at_kink, u, 0)), -1, 1) : 1;
    Real size = Recorder::record(Op::edge_size, where(is_off_edge, side * u, 1), width);
    if (op == Op::log) {
      errors_[id] = where(is_off_edge, error / size, 0);
      const Real logarithm = where(is_off_edge, log(size), role == RootRole::exponent ? -infinity : 0);
      return is_inverted ? -logarithm : logarithm;
    }
    const bool is_in_product = role == RootRole::factor || role == RootRole::divisor;
    Real scale = where(is_off_edge, is_in_product ? side : u / size, role == RootRole::divisor ? infinity : 0);
    const Real exponent = op == Op::pow ? replay_[in[1]] : 1.0 / 3;
    if (op == Op::pow && !is_in_product) {
      size = where(exponent > 0, size, u);
      scale = where(exponent > 0, scale, 1);
    }
    const Real root = op == Op::sqrt ? sqrt(size) : Recorder::record(Op::pow, size, exponent);
    errors_[id] = role == RootRole::inverted ? where(is_off_edge, error / size / root, 0) : abs(root / size) * error;
    return role == RootRole::inverted ? 1 / (scale * root) : scale * root;
  }

  const Graph& graph_;
  EdgeWidths widths_;
  RootSearch search_;
  List<RootRole> roles_;
  Replay replay_;
  Reals errors_;
};

// The kinks of `graph` must have been exposed, because those that this adds are not to become switches.
inline Graph round_roots(const Graph& graph, const EdgeWidths& widths) { return RootRounding(graph, widths).run(); }

}  // namespace costate::detail
