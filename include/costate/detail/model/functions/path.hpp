// One path through the branches of a callable, with its kernels. Its switches are frozen: each reads its region from
// an input, so that the graph is smooth and can be differentiated; see derive/switches.hpp.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/cancellation.hpp"
#include "costate/detail/derive/edges/care.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/derive/grid.hpp"
#include "costate/detail/derive/poles.hpp"
#include "costate/detail/derive/sliding/ties.hpp"
#include "costate/detail/derive/switches.hpp"
#include "costate/detail/graph/describe.hpp"
#include "costate/detail/model/functions/kernel_cache.hpp"
#include "costate/detail/model/functions/member_lanes.hpp"
#include "costate/detail/model/functions/pullback.hpp"
#include "costate/detail/model/functions/sparse_jacobian.hpp"

namespace costate::detail {

// The vector-Jacobian products of a path. Their outputs are the cotangents of the state, of Path::parameters() and of
// the time, as far as the name says.
enum class Derivative {
  state_parameters,
  state_parameters_time,
  switches,  // of the switches' arguments instead of the outputs: state, switch_parameters() and time
  // These two are derived by sensitivity/adjoint_equation.hpp.
  adjoint_state,
  adjoint_state_parameters,
};

// The other kernels of a path.
enum class Derived {
  probe,             // the region of each switch, and the outcome of each branch
  switches,          // the argument of each switch, and its region
  switch_rounding,   // the rounding errors of those arguments
  black_boxes,       // the result of each black box of time, and its first argument
  rounding,          // the rounding errors of the values; see rounding.hpp
  divisors,          // the values of Path::divisors()
  cancellation,      // how many digits the derivative has left; see cancellation.hpp
  tangent_of_state,  // Jacobian-vector products, see forward_mode.hpp; the rate counts with the state
  tangent_of_state_parameters,
  tangent_of_state_parameters_time,
  tangent_rounding,  // the rounding errors of tangent_of_state_parameters
};

class CostKernels;
class PathKernels;
template <Precision Scalar>
class Surfaces;

// What collocation derives from a path. A shared_ptr can be destroyed without its class.
struct KernelsInLanes {
  std::shared_ptr<PathKernels> of_dynamics;
  std::shared_ptr<CostKernels> of_cost;
};

template <Precision Scalar>
class Path {
 public:
  // See expose_kinks for `all_kinks`. There are `states` in each member.
  Path(Graph recorded, std::size_t states, Form form, bool all_kinks, Backend backend,
       LoopCompiler<Scalar> loop_compiler, const Care& care = {}, const MemberLanes& lanes = {})
      : graphs_(lanes.is_group() ? lanes.prepare(recorded, form, all_kinks, lanes)
                                 : prepare(std::move(recorded), form, all_kinks, care)),
        lanes_(lanes),
        form_(form),
        states_(states),
        backend_(backend),
        loop_compiler_(loop_compiler),
        parameters_(in_each_lane(used_inputs(graphs_.smooth, Slot::parameters), lanes.count_in(Slot::parameters))),
        switch_parameters_(used_inputs(graphs_.watch, Slot::parameters)),
        divisors_(variable_divisors(graphs_.smooth)),
        reads_state_(!used_inputs(graphs_.smooth, Slot::state).empty()),
        is_affine_(is_affine_in_state(graphs_.smooth)),
        is_grid_(form != Form::point && detail::is_grid(graphs_.smooth)),
        arrays_(lanes.is_group() ? lanes.map(graphs_.smooth, lanes) : find_loops(graphs_.smooth, loop_compiler)),
        value_(compile(rolled(), form == Form::explicit_dynamics ? Arithmetics::fastest : Arithmetics::as_written)),
        timed_boxes_(list_timed_boxes(graphs_.black_boxes)) {
    find_runs(parameters_, parameter_runs_);
  }

  Path(const Path&) = delete;
  Path& operator=(const Path&) = delete;
  ~Path() = default;

  [[nodiscard]] const Graph& graph() const { return graphs_.smooth; }
  [[nodiscard]] const FrozenGraph& graphs() const { return graphs_; }
  [[nodiscard]] Form form() const { return form_; }
  [[nodiscard]] std::size_t states_of_member() const { return states_; }
  [[nodiscard]] const List<Switch>& switches() const { return graphs_.switches; }
  [[nodiscard]] const List<TimedBox>& timed_boxes() const { return timed_boxes_; }

  // Whether the flip of these switches may make the outputs jump at a time that moves with p.
  [[nodiscard]] bool jump_moves(std::span<const std::uint32_t> flipped) const {
    return std::ranges::any_of(flipped,
                               [&](std::uint32_t k) { return switches()[k].moves_with_p() && switches()[k].may_jump; });
  }

  // The entries of p that the outputs read, and those that the switches read.
  [[nodiscard]] const Indices& parameters() const { return parameters_; }
  [[nodiscard]] const Indices& switch_parameters() const { return switch_parameters_; }

  // Adds a cotangent of parameters() to the whole gradient.
  [[gnu::always_inline]] void add_to_gradient(const Scalar* cotangent, Scalar* gradient) const {
    for (const auto& [place, first, count] : parameter_runs_) {
      if (count > longest_short_vector) {
        add_scaled(gradient + first, 1, cotangent + place, count);
      } else {
        std::transform(gradient + first, gradient + first + count, cotangent + place, gradient + first, std::plus<>());
      }
    }
  }

  // The nodes of graph() at which a formula may cancel.
  [[nodiscard]] const NodeIds& divisors() const { return divisors_; }

  [[nodiscard]] bool moves_with_p() const { return reads_state_ || !parameters_.empty(); }
  [[nodiscard]] bool is_affine() const { return is_affine_; }
  [[nodiscard]] bool is_grid() const { return is_grid_; }
  [[nodiscard]] bool has_loops() const { return arrays_.has_value(); }
  // Whether several stages of a step may be compiled into one kernel.
  [[nodiscard]] bool may_fuse() const { return value_.is_native() && !has_loops(); }

  [[nodiscard]] std::string describe_switch(std::size_t k) const {
    return describe(graphs_.probe, graphs_.probe.outputs[0][k]);
  }

  // All states, as the target of a vector-Jacobian product.
  [[nodiscard]] Target state_target() const { return {Slot::state, consecutive(0, states_ * lanes_.count)}; }

  // The calls below build what they return when it is first needed, apart from the first.
  Kernel<Scalar>& value() { return value_; }

  Kernel<Scalar>& kernel(Derived which) {
    const std::unique_ptr<Kernel<Scalar>>& kernel = kernels_[static_cast<std::size_t>(which)];
    return kernel ? *kernel : compile(which);
  }

  // A kernel whose graph the caller derives from this path.
  template <std::invocable Derive>
  Kernel<Scalar>& kernel(const KernelKey& key, Derive derive) {
    Kernel<Scalar>* const known = others_.find(key);
    return known != nullptr ? *known : others_.add(key, std::make_unique<Kernel<Scalar>>(derive(), backend_, lanes_));
  }

  Pullback<Scalar>& pullback(Derivative derivative, PullbackRecipe (*recipe)(const Path&, Derivative) = plain_recipe) {
    const std::unique_ptr<Pullback<Scalar>>& pullback = pullbacks_[static_cast<std::size_t>(derivative)];
    return pullback ? *pullback : compile(derivative, recipe(*this, derivative));
  }

  // Bounds over intervals, on the arguments of the switches and on the values.
  GraphBounds& switch_bounds() { return switch_bounds_ ? *switch_bounds_ : switch_bounds_.emplace(graphs_.watch); }
  GraphBounds& value_bounds() { return value_bounds_ ? *value_bounds_ : value_bounds_.emplace(graphs_.smooth); }

  const Indices& rooted_states() {
    return rooted_states_ ? *rooted_states_
                          : rooted_states_.emplace(in_each_lane(states_under_roots(graphs_.smooth), lanes_.count));
  }

  Pulses& pulses() { return pulses_ ? *pulses_ : pulses_.emplace(unscaled()); }
  Poles& poles() { return poles_ ? *poles_ : poles_.emplace(unscaled(), form_ == Form::implicit_dynamics); }

  // Of the first output. Null if it is too dense to form.
  SparseJacobian<Scalar>* jacobian() {
    if (!std::exchange(has_tried_jacobian_, true)) {
      if (auto source = JacobianBuilder(graph(), form_ == Form::explicit_dynamics, products_for(graph())).run()) {
        jacobian_ =
            std::make_unique<SparseJacobian<Scalar>>(std::move(*source), backend_, arrays_ ? loop_compiler_ : nullptr);
      }
    }
    return jacobian_.get();
  }

  // For a caller that cannot do without it.
  SparseJacobian<Scalar>& required_jacobian() {
    if (jacobian() == nullptr) {
      fail(ErrorKind::limit,
           "the Jacobian of the model is too dense to form; give a shared sum a variable of its own, or with "
           "explicit dynamics use LinearSolver::krylov");
    }
    return *jacobian_;
  }

  KernelsInLanes& in_lanes() { return in_lanes_; }
  std::shared_ptr<Surfaces<Scalar>>& surfaces() { return surfaces_; }

  void forget_pivots() {
    if (jacobian_) {
      jacobian_->factorizations = {};
    }
  }

 private:
  static FrozenGraph prepare(Graph graph, Form form, bool all_kinks, const Care& care) {
    graph = simplify(graph);
    if (form == Form::point) {
      // A guard must round alike by itself and among others, so no reciprocal is shared.
      return freeze(std::move(graph), 1, care);
    }
    return freeze(expose_kinks(share_reciprocals(split_ties(std::move(graph))), all_kinks), 2, care);
  }

  static PullbackRecipe plain_recipe(const Path& path, Derivative derivative) {
    PullbackRecipe recipe{{path.state_target()}};
    recipe.targets.push_back(
        {Slot::parameters, derivative == Derivative::switches ? path.switch_parameters_ : path.parameters_});
    if (derivative != Derivative::state_parameters) {
      recipe.targets.push_back({Slot::time, {0}});
    }
    return recipe;
  }

  [[gnu::noinline]] Pullback<Scalar>& compile(Derivative derivative, PullbackRecipe recipe) {
    if (derivative == Derivative::switches) {
      switch_arguments_ = extract(graphs_.watch, {sensitive_arguments()});
    }
    auto& pullback = pullbacks_[static_cast<std::size_t>(derivative)];
    const bool of_values = derivative != Derivative::switches;
    pullback = std::make_unique<Pullback<Scalar>>(of_values ? graph() : switch_arguments_,
                                                  of_values && arrays_ ? &*arrays_ : nullptr, std::move(recipe),
                                                  backend_, loop_compiler_, lanes_);
    return *pullback;
  }

  [[gnu::noinline]] Kernel<Scalar>& compile(Derived which) {
    auto& kernel = kernels_[static_cast<std::size_t>(which)];
    kernel = std::make_unique<Kernel<Scalar>>(derive(which));
    return *kernel;
  }

  [[nodiscard]] const Graph& unscaled() const { return graphs_.unscaled.outputs.empty() ? graph() : graphs_.unscaled; }

  // The graph with its loops, if it has any. A transformation that keeps the lengths of the outputs should take this.
  [[nodiscard]] const Graph& rolled() const { return arrays_ ? arrays_->graph : graph(); }

  [[nodiscard]] Kernel<Scalar> compile(const Graph& from_rolled,
                                       Arithmetics arithmetics = Arithmetics::as_written) const {
    return arrays_ ? Kernel<Scalar>(ArrayGraph{from_rolled, arrays_->lengths}, backend_, loop_compiler_)
                   : Kernel<Scalar>(from_rolled, backend_, lanes_, {}, arithmetics);
  }

  [[nodiscard]] Kernel<Scalar> derive(Derived which) const {
    constexpr SlotSet of_state = set_of(Slot::state, Slot::rate);
    const auto tangent = [&](SlotSet active) { return push_forward(rolled(), active, products_for(graph())); };
    const auto of_numbers = [&](const Graph& derived) {
      if (!lanes_.is_group()) {
        return Kernel<Scalar>(derived, backend_, Arithmetics::as_written, arrays_ ? loop_compiler_ : nullptr);
      }
      const std::optional<ArrayGraph> mapped = lanes_.map(derived, lanes_);
      return mapped ? Kernel<Scalar>(*mapped, backend_, loop_compiler_) : Kernel<Scalar>(derived, backend_, lanes_);
    };
    // The kernels that decide a switch must round alike, so they take no loops. In a group they read one member.
    switch (which) {
      case Derived::probe:
        return {of_first_member(graphs_.probe, lanes_), backend_};
      case Derived::switches:
        return {of_first_member(graphs_.watch, lanes_), backend_};
      case Derived::switch_rounding:
        return {estimate_rounding<Scalar>(of_first_member(extract(graphs_.watch, {graphs_.watch.outputs[0]}), lanes_)),
                backend_};
      case Derived::black_boxes:
        return {graphs_.black_boxes, backend_};
      case Derived::divisors:
        return of_numbers(extract(graph(), {divisors_}));
      case Derived::cancellation:
        return of_numbers(measure_cancellation<Scalar>(graph()));
      case Derived::rounding:
        return compile(estimate_rounding<Scalar>(rolled()));
      case Derived::tangent_of_state:
        return compile(tangent(of_state));
      case Derived::tangent_of_state_parameters:
        return compile(tangent(of_state | set_of(Slot::parameters)));
      case Derived::tangent_of_state_parameters_time:
        return compile(tangent(of_state | set_of(Slot::parameters, Slot::time)));
      case Derived::tangent_rounding:
        break;
    }
    return compile(estimate_rounding<Scalar>(tangent(of_state | set_of(Slot::parameters))));
  }

  // A switch in time alone does not move with p, and may hold a black box that cannot be differentiated. Its region,
  // which has no derivative, stands in for its argument.
  [[nodiscard]] NodeIds sensitive_arguments() const {
    NodeIds ids = graphs_.watch.outputs[0];
    for (std::size_t k = 0; k < ids.size(); ++k) {
      if (!switches()[k].moves_with_p()) {
        ids[k] = graphs_.watch.outputs[1][k];
      }
    }
    return ids;
  }

  FrozenGraph graphs_;
  MemberLanes lanes_;
  Graph switch_arguments_;
  Form form_;
  std::size_t states_;
  Backend backend_;
  LoopCompiler<Scalar> loop_compiler_;
  Indices parameters_;
  List<IndexRun> parameter_runs_;
  Indices switch_parameters_;
  NodeIds divisors_;
  bool reads_state_;
  bool is_affine_;
  bool is_grid_;
  std::optional<ArrayGraph> arrays_;
  Kernel<Scalar> value_;
  List<TimedBox> timed_boxes_;
  std::array<std::unique_ptr<Kernel<Scalar>>, static_cast<std::size_t>(Derived::tangent_rounding) + 1> kernels_;
  std::array<std::unique_ptr<Pullback<Scalar>>, static_cast<std::size_t>(Derivative::adjoint_state_parameters) + 1>
      pullbacks_;
  KernelCache<Kernel<Scalar>> others_;
  std::optional<GraphBounds> switch_bounds_;
  std::optional<GraphBounds> value_bounds_;
  std::optional<Pulses> pulses_;
  std::optional<Poles> poles_;
  std::optional<Indices> rooted_states_;
  std::unique_ptr<SparseJacobian<Scalar>> jacobian_;
  bool has_tried_jacobian_ = false;
  KernelsInLanes in_lanes_;
  std::shared_ptr<Surfaces<Scalar>> surfaces_;  // null until a solution may slide on this path
};

// A path together with the region of each of its switches. Within one mode a callable is smooth.
template <Precision Scalar>
struct Mode {
  Path<Scalar>* path = nullptr;
  const Scalar* regions = nullptr;
};

}  // namespace costate::detail
