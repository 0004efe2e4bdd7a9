// Records the equations of a DAE with their derivatives in time, as far as the offsets c and d of structure.hpp say.
// Three sets of equations are made from these.
//
// The reduced dynamics have index 1. Their hidden states are the derivatives of x_j of the orders 1 to d_j, and
// equation i is replaced by its derivative of order c_i. Its lower derivatives are the constraints. The reduced
// dynamics keep them if they hold at the start, and no variable is chosen to be dependent, so no choice has to change
// on the way.
//
// The explicit dynamics are the same equations, solved for the highest derivatives. Only they can slide along a switch.
// An algebraic variable z is then a formula Z, which the rates read. The state that costs and results see follows
// z' = (Z - z) / lag, so that it takes the blend of both sides where the solution slides.
//
// The equations of the projection move a given state onto the constraints, as impulses of the algebraic variables
// would. Stage s, from -max c to 0, has the unknowns x_j^(d_j + s), where a negative order stands for an impulse. Its
// equations are
//
//   h_i^(c_i + s) = 0   if c_i + s >= 0,        sum_j J_ij change_j = 0   otherwise,
//
// where the change is the impulse, or x_j less its given value. So the result does not depend on units: masses keep
// their momentum along a constraint, and capacitors their charge.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/derive/jacobian.hpp"
#include "costate/detail/model/reduction/elimination.hpp"
#include "costate/detail/model/reduction/structure.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

class DerivativeArray {
 public:
  DerivativeArray(Callable written, Offsets offsets)
      : written_(std::move(written)),
        offsets_(std::move(offsets)),
        n_(offsets_.of_variables.size()),
        depth_(offsets_.most_differentiations()),
        places_(n_),
        size_(n_) {
    for (std::uint32_t j = 0; j < n_; ++j) {
      places_[j].push_back(j);
      while (places_[j].size() <= order(j)) {
        places_[j].push_back(static_cast<std::uint32_t>(size_++));
        owners_.push_back(j);
      }
    }
    states_ = size_;
    for (Indices& places : places_) {
      while (places.size() <= depth_) {
        places.push_back(static_cast<std::uint32_t>(size_++));
      }
    }
  }

  [[nodiscard]] std::size_t written_states() const { return n_; }
  [[nodiscard]] std::size_t states() const { return states_; }

  // The projection has the states first, and then the impulses.
  [[nodiscard]] std::size_t unknowns() const { return size_; }

  // Whether the given value of this unknown is more than a guess.
  [[nodiscard]] bool is_given(std::size_t unknown) const { return unknown < n_ && order(unknown) > 0; }

  // Whether a state is the highest derivative of its variable, which no constraint reads.
  [[nodiscard]] bool is_highest(std::size_t state) const {
    const std::size_t j = state < n_ ? state : owners_[state - n_];
    return places_[j][order(j)] == state;
  }

  [[nodiscard]] bool has_constraints() const { return depth_ > 0; }

  // The equation of the user's from which this one of the projection comes.
  [[nodiscard]] std::size_t origin(std::size_t equation) const { return equation % n_; }

  // Whether an equation of the projection is a constraint.
  [[nodiscard]] bool is_constraint(std::size_t equation) const {
    const std::size_t stage = equation / n_;
    return stage > 0 && stage <= offsets_.of_equations[origin(equation)];
  }

  // With a `damping` g, equation i is (d/dt + g)^c_i h_i = 0, under which a violation of the constraints decays
  // (Baumgarte, Computer Methods in Applied Mechanics and Engineering 1, 1972).
  [[nodiscard]] Reals reduced_dynamics(const Arguments& arguments, const Real& damping) const {
    const Reals& x = arguments[Slot::state];
    Reals links(states_);
    for (std::size_t j = 0; j < n_; ++j) {
      for (std::size_t k = 1; k <= order(j); ++k) {
        links[places_[j][k]] = arguments[Slot::rate][places_[j][k - 1]] - x[places_[j][k]];
      }
    }
    const Reals written = evaluate(written_, arguments, x);
    require_structure(written);
    const Reals equations = differentiate(written, arguments, x, damping)[0];
    std::copy(equations.begin(), equations.end(), links.begin());
    return links;
  }

  // Gives nothing if the equations cannot be solved; see elimination.hpp.
  [[nodiscard]] std::optional<Reals> explicit_dynamics(const Arguments& arguments, const Real& damping,
                                                       const Real& lag) const {
    const Reals& x = arguments[Slot::state];
    const Reals written = evaluate(written_, arguments, x);
    require_structure(written);
    Reals highest(n_);
    std::transform(places_.begin(), places_.end(), offsets_.of_variables.begin(), highest.begin(),
                   [&](const Indices& places, std::uint32_t top) { return x[places[top]]; });
    const std::optional<Reals> solved = Elimination(differentiate(written, arguments, x, damping)[0], highest).run();
    if (!solved) {
      return std::nullopt;
    }
    Reals rates(states_);
    for (std::size_t j = 0; j < n_; ++j) {
      for (std::size_t k = 1; k <= order(j); ++k) {
        rates[places_[j][k - 1]] = k < order(j) ? x[places_[j][k]] : (*solved)[j];
      }
      rates[j] = order(j) > 0 ? rates[j] : ((*solved)[j] - x[j]) / lag;
    }
    return rates;
  }

  // The equations that are differentiated, as they were written.
  [[nodiscard]] Reals constraints(const Arguments& arguments) const {
    Reals written = evaluate(written_, arguments, arguments[Slot::state]);
    for (std::size_t i = 0; i < n_; ++i) {
      written[i] = offsets_.of_equations[i] > 0 ? written[i] : 0;
    }
    return written;
  }

  // The state of the `arguments` holds the unknowns. The equations come stage by stage, from stage 0 down.
  [[nodiscard]] Reals projection(const Arguments& arguments, const Real* given) const {
    const Reals& unknowns = arguments[Slot::state];
    const List<Reals> stages = differentiate(evaluate(written_, arguments, unknowns), arguments, unknowns, 0);
    Reals equations = stages[0];
    for (std::size_t stage = 1; stage <= depth_; ++stage) {
      Assignments changes;
      for (std::size_t j = 0; j < n_; ++j) {
        if (order(j) <= stage) {
          changes.push_back({unknowns[places_[j][order(j)]],
                             order(j) == stage ? unknowns[j] - given[j] : unknowns[places_[j][stage]]});
        }
      }
      const Reals balances = recorded_tangents(stages[0], changes);
      for (std::size_t i = 0; i < n_; ++i) {
        equations.push_back(stage <= offsets_.of_equations[i] ? stages[stage][i] : balances[i]);
      }
    }
    for (std::size_t j = 0; j < n_; ++j) {
      if (order(j) > depth_) {
        equations.push_back(unknowns[j] - given[j]);
      }
    }
    return equations;
  }

  // Runs equations in x and xdot, with xdot taken from the hidden states.
  [[nodiscard]] Reals evaluate(const Callable& equations, const Arguments& arguments, const Reals& unknowns) const {
    Arguments written = arguments;
    written[Slot::state].resize(n_);
    Reals& rate = written[Slot::rate];
    rate.resize(n_);
    for (std::size_t j = 0; j < n_; ++j) {
      rate[j] = order(j) > 0 ? unknowns[places_[j][1]] : rate[j];
    }
    return equations.run(written);
  }

 private:
  [[nodiscard]] std::size_t order(std::size_t j) const { return offsets_.of_variables[j]; }

  // Entry s of the result holds the derivatives of the orders c_i - s, as far as those are not negative.
  [[nodiscard]] List<Reals> differentiate(const Reals& written, const Arguments& arguments, const Reals& unknowns,
                                          const Real& damping) const {
    Assignments flow{{arguments[Slot::time][0], 1}};
    for (std::size_t j = 0; j < n_; ++j) {
      for (std::size_t k = 0; k < order(j); ++k) {
        flow.push_back({unknowns[places_[j][k]], unknowns[places_[j][k + 1]]});
      }
    }
    List<Reals> stages(depth_ + 1);
    Reals latest(n_);
    for (std::size_t stage = depth_ + 1; stage-- > 0;) {
      refuse_black_boxes(latest);
      const Reals rates = recorded_tangents(latest, flow);
      for (std::size_t i = 0; i < n_; ++i) {
        if (stage <= offsets_.of_equations[i]) {
          latest[i] = stage == offsets_.of_equations[i] ? written[i] : rates[i] + damping * latest[i];
        }
      }
      stages[stage] = latest;
    }
    return stages;
  }

  static void refuse_black_boxes(const Reals& equations) {
    const Graph graph = Recorder::active().so_far(equations).first;
    const List<SlotSet> slots = dependence(graph);
    const List<bool> live = feeds_output(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (live[id] && graph.nodes[id].op == Op::call && graph.call_of(id).rule->is_black_box() &&
          (slots[id] & set_of(Slot::state, Slot::rate, Slot::time)) != 0) {
        unsupported(
            "implicit_dynamics has an index above 1, and an equation that must be differentiated in time calls a ",
            graph.call_of(id).rule->name(), ", which can only be sampled; write it with Real, or as a Table");
      }
    }
  }

  // The offsets were found for one path of the callable, and another may read higher derivatives than they provide.
  void require_structure(const Reals& written) const {
    Graph graph = simplify(Recorder::active().so_far(written).first);
    for (Node& node : graph.nodes) {
      if (node.op == Op::input && node.slot() == Slot::state && node.index() >= n_) {
        node = Node::input(Slot::rate, owners_[node.index() - n_]);
      }
    }
    const std::optional<JacobianGraph> jacobian = JacobianBuilder(graph, false, Products::plain).run();
    for (std::size_t i = 0; jacobian && i < n_; ++i) {
      for (std::size_t e = jacobian->pattern.starts[i]; e < jacobian->pattern.starts[i + 1]; ++e) {
        if (offsets_.slack(jacobian->pattern, jacobian->has_rate, i, e) < 0) {
          fail(ErrorKind::singular, "a branch of implicit_dynamics changes its index: h[", i, "] reads ",
               jacobian->has_rate[e] ? "xdot[" : "x[", jacobian->pattern.columns[e],
               "] on one side only; keep the same constraints on both sides, or solve each part of the span by itself");
        }
      }
    }
  }

  Callable written_;
  Offsets offsets_;
  std::size_t n_;
  std::size_t depth_;     // max c
  List<Indices> places_;  // among the unknowns: of the derivatives of each variable by order, and then of its impulses
  Indices owners_;        // the variable of each hidden state
  std::size_t size_;
  std::size_t states_ = 0;
};

}  // namespace costate::detail
