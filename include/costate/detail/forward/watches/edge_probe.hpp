// Looks at the arguments of the roots at one point of a solution. It evaluates the graph node by node, which is slow
// but needs no kernel, and so suits a look that is taken now and then.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/forward/watches/stretch.hpp"

namespace costate::detail {

template <Precision Scalar>
class EdgeProbe {
 public:
  // In a group it looks at one `lane`.
  EdgeProbe(ForwardSolution<Scalar>& solution, const Dynamics<Scalar>& dynamics, double t, const Scalar* x,
            const Scalar* rate, std::size_t lane = 0)
      : solution_(solution),
        graph_(dynamics.path().graph()),
        inputs_(dynamics.at(t, x, rate)),
        x_(x),
        n_(dynamics.path().states_of_member()),
        lane_{lane, solution.model().lanes()} {}

  // For a solve without care: whether a small relative change of the states could bring an argument to zero.
  [[nodiscard]] bool is_beside() const {
    // Steps close in on the edge of sqrt and pow until they fail. They pass that of cbrt, after coming about this near.
    constexpr double near_cube_root = 1e-4;
    const NodeIds arguments = root_arguments(graph_);
    if (arguments.empty()) {
      return false;
    }
    const bool has_cube_root = has_operation(graph_, [](Op op) { return op == Op::cbrt; });
    List<double> change(n_);
    for (std::size_t i = 0; i < n_; ++i) {
      change[i] = x_[lane_.place(Slot::state, i)] * generic_weight(i);
    }
    const List<double> here = evaluate(arguments);
    const List<double> moved =
        evaluate(arguments, {change, has_cube_root ? near_cube_root : near_edge * solution_.settings().rtol, 0});
    return !std::equal(here.begin(), here.end(), moved.begin(),
                       [](double u, double v) { return !(std::abs(u) < std::abs(v - u)); });
  }

  // For a solve with care. A rounded root pushes back an argument that is below zero, so it can hide a weak flow out
  // of the domain. This follows the flow without that push, and throws if the model is undefined where it leads.
  void require_inside() const {
    NodeIds arguments;
    NodeIds widths;
    for (NodeId id = 0; id < graph_.size() && !solution_.model().is_implicit(); ++id) {
      if (graph_.nodes[id].op == Op::edge_size) {
        arguments.push_back(graph_.nodes[id].in[0]);
        widths.push_back(graph_.nodes[id].in[1]);
      }
    }
    const List<double> here = evaluate(arguments);
    if (std::none_of(here.begin(), here.end(), [](double u) { return u < 0; })) {
      return;
    }
    const List<double> width = evaluate(widths);
    List<bool> at_edge(graph_.size(), false);
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const Node& choice = graph_.nodes[arguments[k]];
      at_edge[choice.op == Op::select ? choice.in[1] : arguments[k]] = here[k] < near_edge * width[k];
    }
    const List<double> slope = evaluate(graph_.outputs[0], {}, at_edge);
    const double glance = share_in_glance * (solution_.span().end - solution_.span().start);
    const List<double> next = evaluate(arguments, {slope, glance, glance});
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      const double glances = 2 * edge_reach * width[k] / (here[k] - next[k]);
      if (here[k] < 0 && glances > 0 && glances * share_in_glance < 1) {
        require_defined(slope, glances * glance);
      }
    }
  }

 private:
  // An argument is at its edge if it is within so many times its uncertainty.
  static constexpr double near_edge = 16;
  // The rate of an argument is measured over this share of the span.
  static constexpr double share_in_glance = 1e-4;

  // From (t, x) to (t + time, x + distance * direction).
  struct Move {
    List<double> direction{};
    double distance = 0;
    double time = 0;
  };

  // The values of these nodes, if those that are `zeroed` count as zero.
  [[nodiscard]] List<double> evaluate(const NodeIds& ids, const Move& move = {}, const List<bool>& zeroed = {}) const {
    List<bool> needed(graph_.size(), false);
    for (const NodeId id : ids) {
      needed[id] = true;
    }
    needed = with_ancestors(graph_, std::move(needed));
    Reals values(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needed[id] || (!zeroed.empty() && zeroed[id])) {
        continue;
      }
      if (const Node& node = graph_.nodes[id]; node.op == Op::input) {
        const bool moves = node.slot() == Slot::state && move.distance != 0;
        values[id] = inputs_.value(node.slot(), lane_.place(node.slot(), node.index())) +
                     (node.slot() == Slot::time ? move.time : 0) +
                     (moves ? move.distance * move.direction[node.index()] : 0);
      } else {
        compute(graph_, id, values);
      }
    }
    List<double> results(ids.size());
    std::transform(ids.begin(), ids.end(), results.begin(), [&](NodeId id) { return Recorder::value(values[id]); });
    return results;
  }

  // After this much `time` along the slope, in whichever mode holds there.
  void require_defined(const List<double>& slope, double time) const {
    const double t = inputs_.time + time;
    if (solution_.span().before(solution_.span().end, t)) {
      return;
    }
    Buffer<Scalar> x(padded(n_));
    for (std::size_t i = 0; i < n_; ++i) {
      x[i] = static_cast<Scalar>(x_[i] + time * slope[i]);
    }
    Buffer<Scalar> there(solution_.model().shape().width());
    const Dynamics<Scalar> dynamics = solution_.dynamics_at(t, x.data(), nullptr);
    dynamics.evaluate(t, x.data(), nullptr, there.data());
    for (std::size_t i = 0; i < there.size(); ++i) {
      if (!std::isfinite(there[i])) {
        fail_not_finite(dynamics.describe_not_finite(i), inputs_.time,
                        culprit_in_value(dynamics.path(), dynamics.at(t, x.data()), i < n_ ? 0 : 1));
      }
    }
  }

  ForwardSolution<Scalar>& solution_;
  const Graph& graph_;
  Inputs<Scalar> inputs_;
  const Scalar* x_;
  std::size_t n_;
  Lane lane_;
};

}  // namespace costate::detail
