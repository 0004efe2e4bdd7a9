// The recorder, which turns arithmetic on Real into a graph, and the operators of Real, which call it.
//
// A trace holds one path through the user's code. A comparison that is used as a bool is therefore recorded as a
// branch, so that the caller can tell when the path no longer applies. A Real belongs to the trace that made it, and
// any other trace refuses it.
//
// An operator on Real has no argument through which to reach the graph, so the active recorder is thread_local. A Real
// is then a small plain value whose constants need no graph, and threads trace independently.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <ostream>
#include <span>
#include <string_view>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/base/vectors.hpp"
#include "costate/detail/trace/digest.hpp"
#include "costate/real.hpp"  // NOLINT(misc-header-include-cycle): it only declares what this file defines

namespace costate {

namespace detail {

// What tells one trace from another, in place of its graph.
struct Fingerprint {
  Digest digest{};
  List<std::shared_ptr<const Rule>> rules{};

  bool operator==(const Fingerprint& other) const {
    const auto is_same = [](const auto& a, const auto& b) { return a->same_as(*b); };
    return digest == other.digest &&
           std::equal(rules.begin(), rules.end(), other.rules.begin(), other.rules.end(), is_same);
  }
};

// While it lives, operations on Real in this thread are appended to its graph.
class Recorder {
 public:
  // A graph of this many nodes takes a gigabyte. A larger one is refused before it exhausts the memory.
  static constexpr NodeId max_nodes = NodeId{1} << 26;
  // This limit ends a loop whose condition is traced and never turns false.
  static constexpr std::size_t max_branches = std::size_t{1} << 20;

  // Stands for an operand that an operation does not have. One shared object saves a temporary at every call.
  static constexpr Real absent{};

  // Finds entry `index` of the block of constants that `key` identifies.
  using ConstantLookup = std::function<Real(const void* key, std::size_t index)>;

  // Says which way a branch goes, given the node of its condition, the place of its `if` in the program, and the way
  // that the values go.
  using Steering = std::function<bool(NodeId condition, const void* site, bool outcome)>;

  // Is told of each operation and call that is recorded while a Listening for it lives.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void operation(Op op, std::span<const Real> operands, const Real& result) = 0;
    virtual void call(const std::shared_ptr<const Rule>& rule, std::span<const Reals> arguments,
                      const Reals& results) = 0;
  };

  class Listening {
   public:
    Listening(Recorder& recorder, Listener& listener) : recorder_(recorder) {
      recorder.listeners_.push_back(&listener);
    }
    Listening(const Listening&) = delete;
    Listening& operator=(const Listening&) = delete;
    ~Listening() { recorder_.listeners_.pop_back(); }

   private:
    Recorder& recorder_;
  };

  [[gnu::noinline]] explicit Recorder(Graph& graph, std::string_view name = "the model")
      : graph_(graph), name_(name), outer_(std::exchange(thread().active, this)), trace_(new_trace()) {
    graph.nodes.clear();
    graph.calls.clear();
    graph.outputs.clear();
  }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { thread().active = outer_; }

  static Recorder& active() {
    if (thread().active == nullptr) {
      misuse("a costate::Real or a constant of a problem was used outside the problem's callables");
    }
    return *thread().active;
  }

  // Has all that follows added to `fingerprint`. Without `keeps_nodes` the graph stays empty.
  void take(Fingerprint& fingerprint, bool keeps_nodes) {
    fingerprint.digest = {};
    fingerprint.rules.clear();
    fingerprint_ = &fingerprint;
    keeps_nodes_ = keeps_nodes;
  }

  // Names what is being traced, for messages.
  static std::string_view subject() { return thread().active == nullptr ? "the model" : thread().active->name_; }
  void rename(std::string_view name) { name_ = name; }

  static bool is_constant(const Real& x) { return x.trace_ == 0; }
  static bool is_constant(const Real& x, double value) { return x.trace_ == 0 && x.value_ == value; }
  static bool is_same(const Real& a, const Real& b) {
    return a.trace_ != 0 && a.trace_ == b.trace_ && a.node_ == b.node_;
  }
  static double value(const Real& x) { return x.value_; }
  [[nodiscard]] bool owns(const Real& x) const { return x.trace_ == trace_; }

  // An output holds this value until the callable sets it.
  static Real unset() { return {not_a_number, 0, unset_trace}; }
  static bool is_unset(const Real& x) { return x.trace_ == unset_trace; }

  [[gnu::noinline]] Real input(Slot slot, std::size_t index, double value = not_a_number) {
    return {value, append(Node::input(slot, index)), trace_};
  }

  template <Precision Scalar>
  Reals inputs(Slot slot, const Scalar* values, std::size_t size) {
    graph_.nodes.resize(keeps_nodes_ ? size_ + size : 0);
    given_ += static_cast<NodeId>(size);
    Reals reals(size);
    for (NodeId i = 0; i < size; ++i, ++size_) {
      if (keeps_nodes_) {
        graph_.nodes[size_] = Node::input(slot, i);
      }
      reals[i] = {values[i], size_, trace_};
    }
    return reals;
  }

  // Makes parameters that several traces can read. Each becomes a node only where it is used, so that a trace costs
  // nothing for the others.
  template <Precision Scalar>
  static void make_shared_parameters(const Scalar* values, std::span<Real> parameters) {
    const std::uint32_t trace = new_trace();
    for (NodeId i = 0; i < parameters.size(); ++i) {
      parameters[i] = {values[i], i, trace};
    }
  }

  void accept_shared_parameters(const Real& any) { shared_trace_ = any.trace_; }

  // Appends an operation to the graph, unless all its operands are constants.
  [[gnu::noinline]] static Real record(Op op, const Real& a, const Real& b = absent, const Real& c = absent) {
    const double value = apply(op, a.value_, b.value_, c.value_);
    if ((a.trace_ | b.trace_ | c.trace_) == 0 &&
        (op == Op::equal || thread().active == nullptr || thread().active->folds_constants_)) {
      return value;
    }
    Recorder& self = active();
    if ((op == Op::multiply && !std::islessgreater(a.value_, b.value_)) || (op == Op::pow && is_constant(b, 2))) {
      // These squares are smooth at zero, though what is squared is not.
      if (const Node base = self.root_of(a); is_root(base) && (op == Op::pow || self.root_of(b) == base)) {
        const Real inner{value, base.in[0], self.trace_};
        return base.op == Op::sqrt ? inner : self.operate(Op::multiply, value, inner, inner, absent);
      }
    }
    return self.operate(op, value, a, b, c);
  }

  // Returns x as a node of its own, so that what reads it can be told from what reads x. Simplification removes it.
  Real distinct_copy(const Real& x) { return operate(Op::add, x.value_, x, absent, absent); }

  // Outside a trace the arguments must be constants, and so are the results.
  static Reals call(const std::shared_ptr<const Rule>& rule, std::span<const Reals> arguments) {
    Recorder* const self = thread().active;
    const bool with_values = self == nullptr || self->with_values_;
    const Buffer<double> values =
        with_values ? evaluate(*rule, arguments) : Buffer<double>(rule->result_size(), not_a_number);
    Reals results(values.begin(), values.end());
    if (self != nullptr) {
      Call call{rule, {}};
      for (const Reals& argument : arguments) {
        call.arguments.push_back(self->ids(argument));
      }
      NodeId next = self->append(std::move(call));
      for (Real& result : results) {
        result = {result.value_, next++, self->trace_};
      }
      for (Listener* const listener : self->listeners_) {
        listener->call(rule, arguments, results);
      }
    }
    return results;
  }

  // Transformations of a graph have no point at which to evaluate it.
  void skip_values() { with_values_ = false; }

  // Has operations on constants recorded too, so that paths which give a variable a constant look like the others. An
  // equality is still folded, since one that holds between variables is refused.
  void unfold_constants() { folds_constants_ = false; }

  // Says that the graph will be mapped over samples, where even a small matrix product is best kept whole.
  void prepare_for_samples() { is_for_samples_ = true; }
  static bool is_for_samples() { return thread().active != nullptr && thread().active->is_for_samples_; }

  // Records that the path depends on `condition`, and says which way to go.
  [[gnu::noinline]] bool branch(const Real& condition) {
    if (branches_.size() == max_branches) {
      fail(ErrorKind::limit, name_, " takes more than ", max_branches,
           " branches in one call; look for a loop that never ends, or use where() in place of if");
    }
    branches_.push_back(id(condition));
    const bool outcome = condition.value_ != 0;
    return steering_ ? steering_(branches_.back(), __builtin_return_address(0), outcome) : outcome;
  }

  void steer(Steering steering) { steering_ = std::move(steering); }

  // Returns the condition of each branch so far.
  [[nodiscard]] const NodeIds& branches() const { return branches_; }

  // Returns all that has been recorded, with `values` as its only output, and a Real for each node. These have no
  // values.
  std::pair<Graph, Reals> so_far(std::span<const Real> values) {
    NodeIds output = ids(values);
    was_read_ = true;
    folds_constants_ = true;     // Derivatives rely on knowing their zeros.
    graph_.nodes.resize(size_);  // Without `keeps_nodes` this gives zeros, and the fingerprint will differ.
    Reals reals(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      reals[id] = graph_.nodes[id].op == Op::constant ? graph_.nodes[id].value() : Real(not_a_number, id, trace_);
    }
    return {Graph{graph_.nodes, graph_.calls, {std::move(output)}}, std::move(reals)};
  }

  // Whether so_far() has been called.
  [[nodiscard]] bool was_read() const { return was_read_; }

  static NodeId node(const Real& x) { return x.node_; }

  [[gnu::noinline]] void output(std::span<const Real> values) { output(ids(values)); }

  void output(NodeIds ids) {
    if (fingerprint_ != nullptr) {
      fingerprint_->digest.add(ids);
    }
    if (keeps_nodes_) {
      graph_.outputs.push_back(std::move(ids));
    }
  }

  void provide_constants(ConstantLookup lookup) { lookup_ = std::move(lookup); }
  [[nodiscard]] Real constant(const void* key, std::size_t index) const { return lookup_(key, index); }

 private:
  static constexpr std::uint32_t unset_trace = 0xFFFFFFFF;

  struct Thread {
    Recorder* active = nullptr;
    std::uint32_t traces = 0;
  };

  // The state is visible across shared libraries, so that a model compiled in one can be traced from another.
  [[gnu::visibility("default")]] static Thread& thread() {
    thread_local Thread state;
    return state;
  }

  static std::uint32_t new_trace() { return thread().traces = thread().traces % (unset_trace - 1) + 1; }

  static bool is_root(const Node& node) { return node.op == Op::sqrt || node.op == Op::abs; }

  // The node of x, at least if is_root() holds for it.
  [[nodiscard]] Node root_of(const Real& x) const {
    if (x.trace_ != trace_ || keeps_nodes_) {
      return x.trace_ == trace_ ? graph_.nodes[x.node_] : Node();
    }
    const NodeId* const place = std::lower_bound(root_ids_.begin(), root_ids_.end(), x.node_);
    return place != root_ids_.end() && *place == x.node_ ? roots_[static_cast<std::size_t>(place - root_ids_.begin())]
                                                         : Node();
  }

  static Buffer<double> evaluate(const Rule& rule, std::span<const Reals> arguments) {
    std::array<Buffer<double>, Rule::max_arguments> values;
    std::array<const double*, Rule::max_arguments> pointers{};
    for (std::size_t k = 0; k < arguments.size(); ++k) {
      values[k].resize(arguments[k].size());
      std::transform(arguments[k].begin(), arguments[k].end(), values[k].begin(), value);
      pointers[k] = values[k].data();
    }
    Buffer<double> results(rule.result_size());
    rule.evaluate(pointers.data(), results.data());
    return results;
  }

  [[gnu::always_inline]] Real operate(Op op, double value, const Real& a, const Real& b, const Real& c) {
    const std::size_t count = operand_count(op);
    const Node node{op, {id(a), count > 1 ? id(b) : 0, count > 2 ? id(c) : 0}};
    const Real result{value, append(node), trace_};
    for (Listener* const listener : listeners_) {
      listener->operation(op, std::span<const Real>(std::array{a, b, c}).first(count), result);
    }
    return result;
  }

  NodeId append(const Node& node) {
    if (size_ - given_ >= max_nodes) {
      fail(ErrorKind::limit, name_, " takes more than ", max_nodes,
           " operations in one call; write sums of products as matrix products, or split the model");
    }
    if (fingerprint_ != nullptr) {
      fingerprint_->digest.add(node);
    }
    if (keeps_nodes_) {
      graph_.append(node);
    } else if (is_root(node)) {
      root_ids_.push_back(size_);
      roots_.push_back(node);
    }
    return size_++;
  }

  // Returns the first result.
  NodeId append(Call call) {
    if (fingerprint_ != nullptr) {
      fingerprint_->rules.push_back(call.rule);
      for (const NodeIds& argument : call.arguments) {
        fingerprint_->digest.add(argument);
      }
    }
    const NodeId first = size_ + 1;
    size_ = first + static_cast<NodeId>(call.rule->result_size());
    return keeps_nodes_ ? graph_.append(std::move(call)) : first;
  }

  NodeId id(const Real& x) { return x.trace_ == trace_ ? x.node_ : adopt(x); }

  [[gnu::noinline]] NodeId adopt(const Real& x) {
    if (is_unset(x)) {
      misuse(name_, " reads an output before setting it; call setZero() on the output before adding to it");
    }
    if (x.trace_ == shared_trace_) {
      return append(Node::input(Slot::parameters, x.node_));
    }
    if (!is_constant(x)) {
      misuse(name_, " uses a costate::Real kept from an earlier call; compute it again in each call");
    }
    return append(Node::constant(x.value_));
  }

  [[gnu::noinline]] NodeIds ids(std::span<const Real> values) {
    NodeIds result(values.size());
    std::transform(values.begin(), values.end(), result.begin(), [&](const Real& x) { return id(x); });
    return result;
  }

  Graph& graph_;
  std::string_view name_;
  Recorder* outer_;
  std::uint32_t trace_;
  std::uint32_t shared_trace_ = unset_trace;
  NodeId size_ = 0;
  NodeId given_ = 0;  // how many of those nodes are inputs, which do not count towards the limit
  Fingerprint* fingerprint_ = nullptr;
  bool with_values_ = true;
  bool keeps_nodes_ = true;
  bool folds_constants_ = true;
  bool was_read_ = false;
  bool is_for_samples_ = false;
  NodeIds root_ids_;  // without `keeps_nodes_`, the nodes that root_of() looks for
  List<Node> roots_;
  NodeIds branches_;
  Steering steering_;
  List<Listener*> listeners_;
  ConstantLookup lookup_;
};

inline bool is_zero(const Real& x) { return Recorder::is_constant(x, 0); }

inline void Rule::for_each_partial(std::size_t which, std::span<const Reals> arguments, std::size_t result,
                                   const Visit& visit) const {
  Reals unit(result_size());
  unit[result] = 1;
  const Reals row = pull_back(which, arguments, unit);
  for (std::size_t i = 0; i < row.size(); ++i) {
    visit(i, row[i]);
  }
}

inline Reals Rule::push_forward(std::size_t which, std::span<const Reals> arguments, const Reals& tangent) const {
  Reals results(result_size());
  for (std::size_t k = 0; k < results.size(); ++k) {
    for_each_partial(which, arguments, k, [&](std::size_t i, const Real& partial) {
      results[k] = Recorder::record(Op::add, results[k], Recorder::record(Op::masked_multiply, tangent[i], partial));
    });
  }
  return results;
}

// These record a call with one or two arguments.
inline Reals call(const std::shared_ptr<const Rule>& rule, Reals argument) {
  return Recorder::call(rule, std::array{std::move(argument)});
}

inline Reals call(const std::shared_ptr<const Rule>& rule, Reals first, Reals second) {
  return Recorder::call(rule, std::array{std::move(first), std::move(second)});
}

}  // namespace detail

inline Real operator+(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::add, a, b); }
inline Real operator-(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::subtract, a, b); }
inline Real operator*(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::multiply, a, b); }
inline Real operator/(const Real& a, const Real& b) { return detail::Recorder::record(detail::Op::divide, a, b); }
inline Real operator-(const Real& a) { return detail::Recorder::record(detail::Op::negate, a); }

inline std::ostream& operator<<(std::ostream& out, const Real& x) { return out << detail::Recorder::value(x); }

// It is always inlined, so that each `if` calls branch() from a place of its own.
[[gnu::always_inline]] inline Condition::operator bool() const {
  using detail::Recorder;
  return Recorder::is_constant(indicator_) ? Recorder::value(indicator_) != 0 : Recorder::active().branch(indicator_);
}

inline Condition operator==(const Real& a, const Real& b) {
  using detail::Op;
  using detail::Recorder;
  // x == x only asks whether x is a number.
  return Condition(Recorder::is_same(a, b) ? Recorder::record(Op::less_equal, a, detail::infinity)
                                           : Recorder::record(Op::equal, a, b));
}

inline Condition operator<(const Real& a, const Real& b) {
  return Condition(detail::Recorder::record(detail::Op::less, a, b));
}

inline Condition operator<=(const Real& a, const Real& b) {
  // Eigen's Householder reflections take their shortcut for an exact zero by comparing with the least normal number.
  if (detail::Recorder::is_constant(b, std::numeric_limits<double>::min())) {
    return a == 0 || a < 0;
  }
  return Condition(detail::Recorder::record(detail::Op::less_equal, a, b));
}

inline Real where(const Condition& condition, const Real& chosen, const Real& otherwise) {
  return detail::Recorder::record(detail::Op::select, condition.indicator(), chosen, otherwise);
}

}  // namespace costate
