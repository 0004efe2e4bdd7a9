// Defines the derivatives that a model may take inside itself. While the user's function runs, the operations that
// depend on its argument are copied into a small graph. Forward or reverse mode then walks that graph, and records the
// derivative in the trace of the model, from the very values that the function has computed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/derivatives.hpp"
#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail {

// One call of a function within a trace. Entry i of its argument is node i, and its value is the one output.
class InnerFunction final : private Recorder::Listener {
 public:
  InnerFunction(const VectorFunction& f, const Reals& x) : recorder_(Recorder::active()), size_(x.size()) {
    Reals variables;
    for (const Real& entry : x) {
      variables.push_back(recorder_.distinct_copy(entry));
    }
    first_ = variables.empty() ? missing : Recorder::node(variables[0]);
    for (std::size_t i = 0; i < size_; ++i) {
      enter(variables[i], graph_.append(Node::input(Slot::state, i)));
    }
    const Recorder::Listening listening(recorder_, *this);
    value_ = f(to_vector(variables));
    graph_.outputs.push_back(nodes_of({value_.data(), static_cast<std::size_t>(value_.size())}));
    products_ = products_for(graph_);
  }

  [[nodiscard]] const Vector<>& value() const { return value_; }

  // Of the first entry of the value.
  [[nodiscard]] Reals gradient() const {
    Reals bars(graph_.size());
    bars[graph_.outputs[0][0]] = 1;
    record_cotangents(graph_, depends_on(graph_, set_of(Slot::state)), values_, products_, bars);
    return {bars.data(), bars.data() + size_};
  }

  // Returns the tangents of these nodes.
  [[nodiscard]] Reals tangents(const NodeIds& wanted, Reals direction) const {
    List<bool> live(graph_.size(), false);
    std::for_each(wanted.begin(), wanted.end(), [&](NodeId id) { live[id] = true; });
    direction.resize(graph_.size());
    record_tangents(graph_, with_ancestors(graph_, std::move(live)), values_, products_, direction);
    return gather(direction, wanted);
  }

  [[nodiscard]] const NodeIds& outputs() const { return graph_.outputs[0]; }

 private:
  void operation(Op op, std::span<const Real> operands, const Real& result) override {
    if (any_varies(operands)) {
      Node node{op};
      std::ranges::copy(nodes_of(operands), node.in.begin());
      enter(result, graph_.append(node));
    }
  }

  void call(const std::shared_ptr<const Rule>& rule, std::span<const Reals> arguments, const Reals& results) override {
    if (std::ranges::none_of(arguments, [&](const Reals& argument) { return any_varies(argument); })) {
      return;
    }
    Call copy{rule, {}};
    for (const Reals& argument : arguments) {
      copy.arguments.push_back(nodes_of(argument));
    }
    NodeId next = graph_.append(std::move(copy));
    for (const Real& result : results) {
      enter(result, next++);
    }
  }

  void enter(const Real& x, NodeId id) {
    nodes_.resize(Recorder::node(x) - first_, missing);
    nodes_.push_back(id);
    values_.resize(id);
    values_.push_back(x);
  }

  // Returns `missing` for a number that does not depend on the argument.
  [[nodiscard]] NodeId find(const Real& x) const {
    const NodeId id = Recorder::node(x);
    return recorder_.owns(x) && id >= first_ && id - first_ < nodes_.size() ? nodes_[id - first_] : missing;
  }

  [[nodiscard]] bool any_varies(std::span<const Real> numbers) const {
    return std::ranges::any_of(numbers, [&](const Real& x) { return find(x) != missing; });
  }

  // A number that does not depend on the argument becomes a leaf.
  NodeIds nodes_of(std::span<const Real> numbers) {
    NodeIds ids;
    for (const Real& x : numbers) {
      if (NodeId& id = ids.push_back(find(x)); id == missing) {
        id = graph_.append(Node::input(Slot::constants, 0));
        values_.push_back(x);
      }
    }
    return ids;
  }

  Recorder& recorder_;
  std::size_t size_;
  NodeId first_;   // the first node of the trace that can depend on the argument
  NodeIds nodes_;  // for that one and each after it, its node in graph_
  Graph graph_;
  Reals values_;  // of each node of graph_, in the trace
  Vector<> value_;
  Products products_ = Products::masked;
};

COSTATE_INLINE ValueAndGradient record_gradient(const VectorFunction& f, const Reals& x) {
  const InnerFunction function(f, x);
  return {function.value()[0], to_vector(function.gradient())};
}

COSTATE_INLINE ValueAndProduct record_jacobian_product(const VectorFunction& f, const Reals& x, const Reals& v) {
  if (v.size() != x.size()) {
    misuse(Recorder::subject(), " gives jacobian_product a direction of ", v.size(), " entries, expected ", x.size());
  }
  const InnerFunction function(f, x);
  return {function.value(), to_vector(function.tangents(function.outputs(), v))};
}

COSTATE_INLINE ValueAndTrace record_jacobian_trace(const VectorFunction& f, const Reals& x) {
  const InnerFunction function(f, x);
  if (function.outputs().size() != x.size()) {
    misuse(Recorder::subject(), " asks for the trace of a Jacobian that is ", function.outputs().size(), " x ",
           x.size(), ", expected a square one");
  }
  Real trace;
  for (std::size_t i = 0; i < x.size(); ++i) {
    Reals unit(x.size());
    unit[i] = 1;
    trace += function.tangents({function.outputs()[i]}, std::move(unit))[0];
  }
  return {function.value(), trace};
}

}  // namespace costate::detail
