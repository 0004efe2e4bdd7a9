#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/cancellation.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/derive/switches.hpp"
#include "costate/detail/graph/describe.hpp"
#include "costate/detail/model/functions/pullback.hpp"
#include "costate/detail/model/functions/sparse_jacobian.hpp"

namespace costate::detail {

enum class Form {
  point,          // read at one point at a time
  explicit_flow,  // the outputs are the rate and a cost; the state and the time change while a path is in use
  implicit_flow,  // the first output is a function of the rate too, and should be zero
};

// The vector-Jacobian products of a path. Their outputs are the cotangents of the state, of Path::parameters() and of
// the time, as far as the name says.
enum class Derivative {
  state_parameters,
  state_parameters_time,
  adjoint_state,  // for Purpose::adjoint_equations, with the cotangent of the rate after that of the state
  adjoint_state_parameters,
  switches,  // of the switches' arguments instead of the outputs: state, switch_parameters() and time
};

// The Jacobian-vector products of a path; see forward_mode.hpp.
enum class Tangent { of_state, of_state_parameters, of_state_parameters_time, rounding };

// One path through the branches of a callable, with its kernels. Each is built when first needed.
template <Precision Scalar>
class Path {
 public:
  // See expose_kinks for `all_kinks`.
  Path(const Graph& recorded, std::size_t state_size, Form form, bool all_kinks, Backend backend)
      : graphs_(prepare(recorded, form, all_kinks)),
        form_(form),
        state_size_(state_size),
        backend_(backend),
        parameters_(used_inputs(graphs_.smooth, Slot::parameters)),
        switch_parameters_(used_inputs(graphs_.watch, Slot::parameters)),
        reads_state_(!used_inputs(graphs_.smooth, Slot::state).empty()),
        is_affine_(is_affine_in_state(graphs_.smooth)),
        value_(graphs_.smooth, backend, form == Form::explicit_flow ? Arithmetics::fastest : Arithmetics::as_written),
        timed_boxes_(list_timed_boxes(graphs_.black_boxes)) {}
  Path(const Path&) = delete;
  Path& operator=(const Path&) = delete;
  ~Path() = default;

  [[nodiscard]] std::size_t size() const { return graphs_.smooth.size(); }
  [[nodiscard]] const std::vector<Switch>& switches() const { return graphs_.switches; }
  [[nodiscard]] const Indices& parameters() const { return parameters_; }
  [[nodiscard]] const Indices& switch_parameters() const { return switch_parameters_; }
  [[nodiscard]] bool moves_with_p() const { return reads_state_ || !parameters_.empty(); }
  [[nodiscard]] bool is_affine() const { return is_affine_; }
  [[nodiscard]] std::string describe_switch(std::size_t k) const {
    return describe(graphs_.probe, graphs_.probe.outputs[0][k]);
  }

  Kernel<Scalar>& value() { return value_; }
  Kernel<Scalar>& probe() { return probe_ ? *probe_ : probe_.emplace(graphs_.probe, backend_); }
  Kernel<Scalar>& watch() { return watch_ ? *watch_ : watch_.emplace(graphs_.watch, backend_); }

  // Over the graph of watch(), and over that of value().
  GraphBounds& watch_bounds() { return watch_bounds_ ? *watch_bounds_ : watch_bounds_.emplace(graphs_.watch); }
  GraphBounds& value_bounds() { return value_bounds_ ? *value_bounds_ : value_bounds_.emplace(graphs_.smooth); }

  Pulses& pulses() { return pulses_ ? *pulses_ : pulses_.emplace(graphs_.smooth); }

  // Gives the results of the black boxes that depend on time alone, and the first argument of each.
  Kernel<Scalar>& black_boxes() {
    return black_boxes_ ? *black_boxes_ : black_boxes_.emplace(graphs_.black_boxes, backend_);
  }

  // One for each of those results.
  [[nodiscard]] const std::vector<TimedBox>& timed_boxes() const { return timed_boxes_; }

  // Gives the rounding errors of the switches' arguments.
  Kernel<Scalar>& watch_rounding() {
    return watch_rounding_
               ? *watch_rounding_
               : watch_rounding_.emplace(estimate_rounding<Scalar>(extract(graphs_.watch, {graphs_.watch.outputs[0]})),
                                         backend_);
  }

  // Gives the rounding errors of the values; see rounding.hpp.
  Kernel<Scalar>& rounding() {
    return rounding_ ? *rounding_ : rounding_.emplace(estimate_rounding<Scalar>(graphs_.smooth), backend_);
  }

  // The nodes of graph() at which a formula may cancel, and a kernel for their values; see cancellation.hpp.
  const NodeIds& divisors() { return divisors_ ? *divisors_ : divisors_.emplace(variable_divisors(graphs_.smooth)); }
  Kernel<Scalar>& divisor_values() {
    return divisor_values_ ? *divisor_values_
                           : divisor_values_.emplace(extract(graphs_.smooth, {divisors()}), backend_);
  }

  // Tells how many digits the derivative has left.
  Kernel<Scalar>& cancellation() {
    return cancellation_ ? *cancellation_
                         : cancellation_.emplace(measure_cancellation<Scalar>(graphs_.smooth), backend_);
  }

  Pullback<Scalar>& pullback(Derivative derivative) {
    auto& pullback = pullbacks_[static_cast<std::size_t>(derivative)];
    if (!pullback) {
      pullback = build(derivative);
    }
    return *pullback;
  }

  Kernel<Scalar>& tangent(Tangent kind) {
    std::optional<Kernel<Scalar>>& kernel = tangents_[static_cast<std::size_t>(kind)];
    if (!kernel) {
      const SlotSet active = set_of(Slot::state, Slot::rate) |
                             (kind == Tangent::of_state ? 0 : set_of(Slot::parameters)) |
                             (kind == Tangent::of_state_parameters_time ? set_of(Slot::time) : 0);
      const Graph graph = push_forward(graphs_.smooth, active, products_for(graphs_.smooth));
      kernel.emplace(kind == Tangent::rounding ? estimate_rounding<Scalar>(graph) : graph, backend_);
    }
    return *kernel;
  }

  [[nodiscard]] const Graph& graph() const { return graphs_.smooth; }

  [[nodiscard]] bool is_native() const { return value_.backend() != Backend::interpreter; }

  // A kernel that the caller derives from this path, kept under `key`.
  template <std::invocable Build>
  Kernel<Scalar>& kernel(std::size_t key, Build graph) {
    for (DerivedKernel* entry = derived_.get(); entry != nullptr; entry = entry->next.get()) {
      if (entry->key == key) {
        return entry->kernel;
      }
    }
    derived_ = std::make_unique<DerivedKernel>(
        DerivedKernel{key, {graph(), backend_, Arithmetics::fastest}, std::move(derived_)});
    return derived_->kernel;
  }

  // Of the first output. Null if it is too dense to form.
  SparseJacobian<Scalar>* jacobian() {
    if (!std::exchange(jacobian_tried_, true)) {
      if (auto source =
              JacobianBuilder(graphs_.smooth, form_ == Form::explicit_flow, products_for(graphs_.smooth)).run()) {
        jacobian_ = std::make_unique<SparseJacobian<Scalar>>(std::move(*source), backend_);
      }
    }
    return jacobian_.get();
  }

  void forget_pivots() {
    if (jacobian_) {
      jacobian_->factorizations = {};
    }
  }

 private:
  struct DerivedKernel {
    std::size_t key;
    Kernel<Scalar> kernel;
    std::unique_ptr<DerivedKernel> next;
  };

  static FrozenGraph prepare(const Graph& recorded, Form form, bool all_kinks) {
    const Graph graph = share_reciprocals(simplify(recorded));
    return form == Form::point ? freeze(graph, 1) : freeze(expose_kinks(graph, all_kinks), 2);
  }

  std::unique_ptr<Pullback<Scalar>> build(Derivative derivative) {
    const bool of_switches = derivative == Derivative::switches;
    std::vector<Target> targets{{Slot::state, Indices(state_size_)}};
    std::iota(targets[0].indices.begin(), targets[0].indices.end(), 0U);
    const bool adjoint = derivative == Derivative::adjoint_state || derivative == Derivative::adjoint_state_parameters;
    if (adjoint) {
      targets.push_back({Slot::rate, form_ == Form::implicit_flow ? targets[0].indices : Indices()});
    }
    if (derivative != Derivative::adjoint_state) {
      targets.push_back({Slot::parameters, of_switches ? switch_parameters_ : parameters_});
    }
    if (of_switches || derivative == Derivative::state_parameters_time) {
      targets.push_back({Slot::time, {0}});
    }
    if (of_switches) {
      switch_arguments_ = extract(graphs_.watch, {sensitive_arguments()});
    }
    return std::make_unique<Pullback<Scalar>>(of_switches ? switch_arguments_ : graphs_.smooth, std::move(targets),
                                              adjoint ? Purpose::adjoint_equations : Purpose::plain, backend_);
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
  Graph switch_arguments_;
  Form form_;
  std::size_t state_size_;
  Backend backend_;
  Indices parameters_;
  Indices switch_parameters_;
  bool reads_state_;
  bool is_affine_;
  Kernel<Scalar> value_;
  std::vector<TimedBox> timed_boxes_;
  std::optional<Kernel<Scalar>> probe_;
  std::optional<Kernel<Scalar>> watch_;
  std::optional<Kernel<Scalar>> watch_rounding_;
  std::optional<Kernel<Scalar>> rounding_;
  std::optional<GraphBounds> watch_bounds_;
  std::optional<GraphBounds> value_bounds_;
  std::optional<Pulses> pulses_;
  std::optional<Kernel<Scalar>> black_boxes_;
  std::optional<Kernel<Scalar>> cancellation_;
  std::optional<NodeIds> divisors_;
  std::optional<Kernel<Scalar>> divisor_values_;
  std::array<std::optional<Kernel<Scalar>>, static_cast<std::size_t>(Tangent::rounding) + 1> tangents_;
  std::unique_ptr<SparseJacobian<Scalar>> jacobian_;
  bool jacobian_tried_ = false;
  std::unique_ptr<DerivedKernel> derived_;
  std::array<std::unique_ptr<Pullback<Scalar>>, static_cast<std::size_t>(Derivative::switches) + 1> pullbacks_;
};

}  // namespace costate::detail
