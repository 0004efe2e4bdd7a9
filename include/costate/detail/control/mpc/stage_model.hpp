// A control problem as the functions of one stage: the dynamics with the running cost, and three groups of constraints.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <exception>
#include <string>
#include <utility>

#include "costate/detail/control/control_model.hpp"
#include "costate/detail/control/mpc/kinks.hpp"
#include "costate/detail/control/mpc/traced_callable.hpp"

namespace costate::detail::mpc {

// One entry c of the constraints.
struct ConstraintRow {
  enum class Kind { control_bound, inequality, equality, soft };

  Kind kind;
  std::string name{};
  double linear = 0;  // the weights of the penalty of a soft one
  double quadratic = 0;
  std::size_t control = 0;  // that a control bound limits
  bool is_upper = false;

  [[nodiscard]] bool is_hard() const { return kind == Kind::inequality || kind == Kind::equality; }

  // How far the value c breaks it, if that is positive.
  [[nodiscard]] double excess(double c) const { return kind == Kind::equality ? std::abs(c) : c; }
};

// Where a group of constraints holds. One that reads no control cannot be changed at the first node.
enum class Site : std::size_t { interval_starts, interval_ends, final_node };
inline constexpr std::array all_sites{Site::interval_starts, Site::interval_ends, Site::final_node};

struct StageFunctions {
  struct Group {
    StageFunction function;  // its cost is the terminal one at the final node, and otherwise zero
    List<ConstraintRow> rows;
  };

  StageFunction dynamics;
  std::array<Group, all_sites.size()> groups;
};

// The callables that are evaluated at the same points.
enum class Role { dynamics, path, terminal };

// Is thrown when a callable has taken a path that the kernels do not have. They must then be made again.
struct NewPath : std::exception {};

class StageModel {
 public:
  StageModel(const ControlDefinition& definition, const Horizon& horizon)
      : problem_(definition),
        n_(static_cast<std::size_t>(definition.n)),
        m_(static_cast<std::size_t>(definition.controls)),
        control_bounds_(without_huge(problem_.control_bounds())),
        state_bounds_(without_huge(problem_.state_bounds())),
        stride_(horizon.stride),
        point_(n_ + m_ + 1),
        constants_{definition.constants} {
    problem_.lower = control_bounds_.lower;  // The first guess lies between them.
    problem_.upper = control_bounds_.upper;
    for (const Constants& block : constants_.blocks) {
      append(constants_.values, block.initial_values());
    }
    add(Role::dynamics, {problem_.dynamics});
    add(Role::dynamics, problem_.running_costs);
    add(Role::path, problem_.path_constraints);
    for (const SoftConstraint& soft : problem_.soft_constraints) {
      add(Role::path, {soft.callable});
    }
    add(Role::terminal, problem_.terminal_constraints);
    add(Role::terminal, problem_.terminal_costs);
  }

  [[nodiscard]] const ControlModel& problem() const { return problem_; }
  [[nodiscard]] std::size_t states() const { return n_; }
  [[nodiscard]] std::size_t controls() const { return m_; }
  [[nodiscard]] const Bounds<double>& control_bounds() const { return control_bounds_; }
  [[nodiscard]] ModelConstants& constants() { return constants_; }

  [[nodiscard]] bool has_branches(Role role) const {
    const List<TracedCallable>& callables = of(role);
    return std::any_of(callables.begin(), callables.end(), [](const auto& one) { return one.has_branches(); });
  }

  // Runs the callables at a point whose states and controls are columns of a StageArray. Returns whether one of them
  // took a new path.
  bool visit(Role role, const double* x, const double* u, double t) {
    for (std::size_t j = 0; j < n_ + m_; ++j) {
      point_[j] = j < n_ ? x[j * stride_] : u[(j - n_) * stride_];
    }
    point_.back() = t;
    const Recycler::Scope recycling(recycler_);
    bool is_new = false;
    for (TracedCallable& callable : callables_[static_cast<std::size_t>(role)]) {
      is_new = (all_finite(point_.data(), point_.size()) && callable.visit(point_.data(), constants_)) || is_new;
    }
    return is_new;
  }

  // For a point at which the kernels have given NaN, which they also do on a path that they do not have.
  void look_for_path(Role role, const double* x, const double* u, double t) {
    if (visit(role, x, u, t)) {
      throw NewPath();
    }
  }

  // Returns whether the functions still are those of the callables.
  bool refresh() {
    const Recycler::Scope recycling(recycler_);
    bool hold = true;
    for (List<TracedCallable>& callables : callables_) {
      for (TracedCallable& callable : callables) {
        hold = callable.refresh(constants_) && hold;
      }
    }
    return hold;
  }

  // Each role must have been visited.
  [[nodiscard]] StageFunctions functions() const {
    StageFunctions result;
    const Graph dynamics = with_costs(Role::dynamics, 1);
    const auto smooth_part = [&](const Reals& z, const Real& t) {
      const Reals values = record_at(dynamics, z, t);
      Reals results = gather(values, dynamics.outputs[0]);
      List<Hinge> hinges;
      results.back() = without_hinges(dynamics, values, n_, hinges);
      return results;
    };
    result.dynamics = {graph_of(n_ + m_, smooth_part), n_ + m_};
    StageFunctions::Group& terminal = result.groups[static_cast<std::size_t>(Site::final_node)];
    terminal.function = {with_costs(Role::terminal, problem_.terminal_constraints.size()), n_ + m_};
    for (const bool is_equality : problem_.is_equality) {
      terminal.rows.push_back({is_equality ? Kind::equality : Kind::inequality,
                               text("entry ", terminal.rows.size(), " of the terminal constraints")});
    }
    divide_path_constraints(dynamics, result);
    return result;
  }

 private:
  using Kind = ConstraintRow::Kind;

  // Users of other solvers write such a number for a bound that is absent.
  static constexpr double huge_bound = 1e19;

  static Bounds<double> without_huge(Bounds<double> bounds) {
    std::replace_if(
        bounds.lower.begin(), bounds.lower.end(), [](double b) { return b <= -huge_bound; }, -infinity);
    std::replace_if(
        bounds.upper.begin(), bounds.upper.end(), [](double b) { return b >= huge_bound; }, infinity);
    return bounds;
  }

  [[nodiscard]] const List<TracedCallable>& of(Role role) const { return callables_[static_cast<std::size_t>(role)]; }

  void add(Role role, const std::vector<Callable>& callables) {
    for (const Callable& callable : callables) {
      callables_[static_cast<std::size_t>(role)].push_back({callable, n_, m_});
    }
  }

  // The values of the first `count` callables, followed by the sum of the others.
  [[nodiscard]] Graph with_costs(Role role, std::size_t count) const {
    return graph_of(n_ + m_, [&](const Reals& z, const Real& t) {
      Reals values;
      Real cost;
      for (std::size_t k = 0; k < of(role).size(); ++k) {
        const Reals results = of(role)[k].formula(z, t);
        k < count ? append(values, results) : add_product(cost, 1, results[0]);
      }
      return join(values, Reals{cost});
    });
  }

  // Records the callables of the path and all bounds, and describes each entry in `rows`.
  Reals path_constraints(const Reals& z, const Real& t, List<ConstraintRow>& rows) const {
    Reals values;
    for (const TracedCallable& callable : of(Role::path)) {
      append(values, callable.formula(z, t));
    }
    for (const bool is_equality : problem_.is_path_equality) {
      rows.push_back(
          {is_equality ? Kind::equality : Kind::inequality, text("entry ", rows.size(), " of the path constraints")});
    }
    for (const SoftConstraint& soft : problem_.soft_constraints) {
      for (Eigen::Index i = 0; i < soft.count; ++i) {
        rows.push_back({Kind::soft,
                        text("entry ", rows.size() - problem_.is_path_equality.size(), " of the soft constraints"),
                        soft.linear, soft.quadratic});
      }
    }
    for (std::size_t j = 0; j < n_ + m_; ++j) {
      const Bounds<double>& bounds = j < n_ ? state_bounds_ : control_bounds_;
      const std::size_t i = j < n_ ? j : j - n_;
      const double lower = bounds.lower.data()[i];
      const double upper = bounds.upper.data()[i];
      const std::string name = (j < n_ ? problem_.names.states : problem_.control_names)[i];
      const Kind kind = lower == upper ? Kind::equality : j < n_ ? Kind::inequality : Kind::control_bound;
      if (std::isfinite(lower)) {
        values.push_back(lower - z[j]);
        rows.push_back({.kind = kind, .name = text("the lower bound of ", name), .control = i});
      }
      if (std::isfinite(upper) && lower != upper) {
        values.push_back(z[j] - upper);
        rows.push_back({.kind = kind, .name = text("the upper bound of ", name), .control = i, .is_upper = true});
      }
    }
    return values;
  }

  void divide_path_constraints(const Graph& dynamics, StageFunctions& result) const {
    List<ConstraintRow> rows;
    Graph graph = graph_of(n_ + m_, [&](const Reals& z, const Real& t) {
      Reals values = path_constraints(z, t, rows);
      List<Hinge> hinges;
      without_hinges(dynamics, record_at(dynamics, z, t), n_, hinges);
      for (const Hinge& hinge : hinges) {
        values.push_back(hinge.argument);
        rows.push_back({Kind::soft, "the argument of abs or max in running_cost", hinge.weight});
      }
      return values;
    });
    const List<bool> reads_control =
        reads_input(graph, [&](const Node& input) { return input.slot() == Slot::state && input.index() >= n_; });
    const NodeId no_cost = graph.append(Node::constant(0));
    for (const Site site : {Site::interval_starts, Site::interval_ends}) {
      StageFunctions::Group& group = result.groups[static_cast<std::size_t>(site)];
      NodeIds chosen;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (reads_control[graph.outputs[0][i]] == (site == Site::interval_starts)) {
          chosen.push_back(graph.outputs[0][i]);
          group.rows.push_back(rows[i]);
        }
      }
      chosen.push_back(no_cost);
      group.function = {extract(graph, {chosen}), n_ + m_};
    }
  }

  ControlModel problem_;
  std::size_t n_;
  std::size_t m_;
  Bounds<double> control_bounds_;
  Bounds<double> state_bounds_;
  std::size_t stride_;
  Buffer<double> point_;
  ModelConstants constants_;
  std::array<List<TracedCallable>, 3> callables_;
  Recycler recycler_;  // With it, a callable that has been run once can be run again without allocation.
};

}  // namespace costate::detail::mpc
