// The three sets of equations that collocation solves, each derived from the graph of the dynamics: the state, its
// adjoint, and its tangents. The linear ones read the solution at the nodes from Slot::state and Slot::rate.
#pragma once

#include <cstddef>
#include <numeric>
#include <utility>

#include "costate/detail/collocation/stage_kernels.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail {

// The tangents of the outputs of the dynamics, which `replay` has recorded. That of the state is among the unknowns
// from `first` on, and that of the rate `unknowns` further. That of p begins at `direction` in its slot.
inline Reals record_tangent(const Graph& dynamics, const Replay& replay, std::size_t first, std::size_t unknowns,
                            std::size_t direction) {
  Reals dots(dynamics.size());
  for (NodeId id = 0; id < dynamics.size(); ++id) {
    const Node& node = dynamics.nodes[id];
    if (node.op == Op::input && node.slot() == Slot::parameters) {
      dots[id] = input(Slot::parameter_tangent, direction + node.index());
    } else if (node.op == Op::input && (node.slot() == Slot::state || node.slot() == Slot::rate)) {
      dots[id] = input(Slot::unknowns, first + node.index() + (node.slot() == Slot::rate ? unknowns : 0));
    }
  }
  record_tangents(dynamics, feeds_output(dynamics), replay.values(), Products::plain, dots);
  Reals tangents = gather(dots, dynamics.outputs[0]);
  tangents.push_back(dots[dynamics.outputs[1][0]]);
  return tangents;
}

inline StageEquations finish_equations(Replay& replay, Reals slopes, const Reals& integrands, bool is_implicit) {
  const std::size_t unknowns = slopes.size();
  for (Real& slope : slopes) {
    slope = is_implicit ? -slope : slope;
  }
  replay.output(slopes);
  replay.output(integrands);
  replay.output({});
  return {share_reciprocals(simplify(replay.graph())), unknowns,
          is_implicit ? StageForm::residuals : StageForm::slopes};
}

// The unknowns are x. With their slopes comes the running cost.
inline StageEquations state_equations(const Graph& dynamics, bool is_implicit) {
  const std::size_t n = dynamics.outputs[0].size();
  Replay replay(dynamics);
  replay.run([&](NodeId id, const Real& copy) {
    const Node& node = dynamics.nodes[id];
    const bool is_unknown = node.op == Op::input && (node.slot() == Slot::state || node.slot() == Slot::rate);
    return is_unknown ? input(Slot::unknowns, node.index() + (node.slot() == Slot::rate ? n : 0)) : copy;
  });
  return finish_equations(replay, replay[dynamics.outputs[0]], replay[dynamics.outputs[1]], is_implicit);
}

// The unknowns are some `columns` of dx/dp, each for its own direction among the `parameters`. With their slopes come
// the tangents of the running cost.
inline StageEquations tangent_equations(const Graph& dynamics, bool is_implicit, std::size_t columns,
                                        std::size_t parameters) {
  const std::size_t n = dynamics.outputs[0].size();
  Replay replay(dynamics);
  replay.run();
  Reals slopes;
  Reals costs;
  for (std::size_t column = 0; column < columns; ++column) {
    const Reals tangents = record_tangent(dynamics, replay, column * n, columns * n, column * parameters);
    slopes.append(tangents.begin(), tangents.begin() + n);
    costs.push_back(tangents[n]);
  }
  StageEquations equations = finish_equations(replay, slopes, costs, is_implicit);
  equations.per_solve = set_of(Slot::parameter_tangent);
  return equations;
}

// The unknowns are the multipliers of the stages. Time runs backwards, so with the Hamiltonian H of
// sensitivity/adjoint_equation.hpp their slopes are +dH/dx, to which Slot::seed adds the forcing of the observations.
// The third output is dH/dp for the `parameters`, and then dH/dt if it is wanted `with_time`. For implicit dynamics it
// begins with M' U, which is the costate.
inline StageEquations adjoint_equations(const Graph& dynamics, bool is_implicit, const Indices& parameters,
                                        bool with_time) {
  const std::size_t n = dynamics.outputs[0].size();
  Indices states(n);
  std::iota(states.begin(), states.end(), 0U);
  const List<Target> targets{{Slot::state, states},
                             {Slot::rate, is_implicit ? states : Indices()},
                             {Slot::parameters, parameters},
                             {Slot::time, Indices(with_time ? 1 : 0)}};
  ReverseMode derivative(dynamics, targets, Products::plain);
  for (std::size_t i = 0; i < n; ++i) {
    derivative.seed(dynamics.outputs[0][i], (is_implicit ? -1.0 : 1.0) * input(Slot::unknowns, i));
  }
  derivative.seed(dynamics.outputs[1][0], input(Slot::second_seed, 0));
  const Graph partials = std::move(derivative).run();

  Replay replay(partials);
  replay.run();
  Reals slopes = replay[partials.outputs[0]];
  for (std::size_t i = 0; i < n; ++i) {
    slopes[i] += input(Slot::seed, i);
  }
  Reals conclusions;
  for (const NodeId by_rate : partials.outputs[1]) {
    slopes.push_back(conclusions.push_back(-replay[by_rate]));
  }
  append(conclusions, replay[partials.outputs[2]]);
  append(conclusions, replay[partials.outputs[3]]);
  replay.output(slopes);
  replay.output({});
  replay.output(conclusions);
  return {.graph = simplify(replay.graph()),
          .unknowns = n,
          .form = is_implicit ? StageForm::adjoint_residuals : StageForm::slopes,
          .is_adjoint = true,
          .per_solve = set_of(Slot::seed)};
}

// The tangents of the cotangents of the state and of the `parameters`. That is the Hessian of the outputs, weighted by
// their seeds, times a direction.
inline Graph curvature_of(const Graph& graph, std::size_t states, const Indices& parameters) {
  Indices all(states);
  std::iota(all.begin(), all.end(), 0U);
  const Graph partials = pull_back(graph, {{Slot::state, all}, {Slot::parameters, parameters}}, products_for(graph));
  return push_forward(partials, set_of(Slot::state, Slot::parameters), products_for(partials));
}

// For the dynamics, that is the third output of equations without unknowns.
inline StageEquations curvature_equations(const Graph& dynamics, const Indices& parameters) {
  const Graph graph = curvature_of(dynamics, dynamics.outputs[0].size(), parameters);
  NodeIds products = graph.outputs[0];
  append(products, graph.outputs[1]);
  return {.graph = extract(graph, {NodeIds(), NodeIds(), products}),
          .per_solve = set_of(Slot::seed, Slot::state_tangent, Slot::parameter_tangent)};
}

}  // namespace costate::detail
