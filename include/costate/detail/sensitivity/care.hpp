// Decides when a model is solved with care for the edge of its domain; see derive/edges/care.hpp. Each solve begins
// with the model as it is written. If that solve or its derivative fails in a way that a root, an overflow or a
// singular start could explain, both are repeated with care.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <tuple>

#include "costate/detail/sensitivity/edge_limits.hpp"

namespace costate::detail {

template <Precision Scalar>
class Caretaker {
 public:
  Caretaker(CompiledModel<Scalar>& model, Settings<Scalar>& settings) : model_(model), settings_(settings) {}

  [[nodiscard]] bool is_careful() const { return model_.dynamics().care().is_taken(); }

  // Whether the solve has needed care, and a root of the model can have an infinite slope.
  [[nodiscard]] bool is_at_steep_edge() const { return is_careful() && any_path(has_steep_root); }

  // Discards the solution, if it changes anything.
  void take_care(bool careful) {
    if (careful == is_careful()) {
      return;
    }
    const Care care = careful ? Care::at_tolerance<Scalar>(effective_rtol<Scalar>(settings_.options)) : Care();
    for (TracedFunction<Scalar>& function : model_.functions()) {
      function.take_care(care);
    }
    if (model_.reduction() != nullptr) {
      model_.reduction()->projection_equations().take_care(care);
    }
    // An absolute tolerance leaves a small state without a sign, and a root magnifies its error.
    settings_.ignore_atol(careful);
  }

  // Calls `attempt`. If care may mend its failure, takes care and calls `again`.
  template <std::invocable Attempt, std::invocable Again>
  void run(Attempt attempt, Again again) {
    std::exception_ptr first;
    try {
      attempt();
      return;
    } catch (const Error& error) {
      if (is_careful() || !may_mend(error.kind())) {
        throw;
      }
      // A failure at a root may hide the true cause, which the careful solve then names.
      first = any_path(has_root) ? nullptr : std::current_exception();
    }
    take_care(true);
    try {
      again();
    } catch (const Error&) {
      std::rethrow_exception(first ? first : std::current_exception());
    }
  }

  // To be called before a careful solution is differentiated.
  void require_finite_limits(ForwardSolution<Scalar>& solution) const {
    List<bool> under_root(model_.states(), false);
    List<bool> at_points(model_.states(), false);
    for (const TracedFunction<Scalar>& function : model_.functions()) {
      std::ignore = function.any_path([&](const Path<Scalar>& path) {
        for (const std::uint32_t i : states_under_roots(path.graph())) {
          under_root[i] = true;
          at_points[i] = at_points[i] || path.form() == Form::point;
        }
        return false;
      });
    }
    if (std::find(under_root.begin(), under_root.end(), true) != under_root.end()) {
      EdgeLimits(solution).check(under_root, at_points);
    }
  }

 private:
  // A root may also feed nothing but a comparison.
  static bool has_root(const Path<Scalar>& path) {
    return !root_arguments(path.graph()).empty() || std::ranges::any_of(path.switches(), &Switch::meets_root);
  }

  static bool has_steep_root(const Path<Scalar>& path) {
    const Graph& graph = path.graph();
    return has_root(path) && std::ranges::any_of(graph.nodes, [&](const Node& node) {
             const bool is_gentle = node.op == Op::pow && graph.nodes[node.in[1]].op == Op::constant &&
                                    graph.nodes[node.in[1]].value() >= 1;
             return may_have_edge(node.op) && !is_gentle;
           });
  }

  static bool has_hazard(const Path<Scalar>& path) {
    const List<bool> overflows = may_overflow(path.graph());
    const auto is_timed = [](const Switch& one) { return one.depends_on(set_of(Slot::time)); };
    return std::find(overflows.begin(), overflows.end(), true) != overflows.end() ||
           (std::any_of(path.switches().begin(), path.switches().end(), is_timed) &&
            has_operation(path.graph(), [](Op op) { return op == Op::divide; }));
  }

  [[nodiscard]] bool any_path(bool (*holds)(const Path<Scalar>&)) const {
    return std::ranges::any_of(model_.functions(),
                               [&](const TracedFunction<Scalar>& function) { return function.any_path(holds); }) ||
           (model_.reduction() != nullptr && model_.reduction()->projection_equations().any_path(holds));
  }

  [[nodiscard]] bool may_mend(ErrorKind kind) const {
    const bool is_of_step = kind == ErrorKind::not_finite || kind == ErrorKind::blow_up ||
                            kind == ErrorKind::step_too_small || kind == ErrorKind::no_convergence;
    return (is_of_step && any_path(has_hazard)) ||
           (kind != ErrorKind::limit && kind != ErrorKind::not_reproducible && any_path(has_root));
  }

  CompiledModel<Scalar>& model_;
  Settings<Scalar>& settings_;
};

}  // namespace costate::detail
