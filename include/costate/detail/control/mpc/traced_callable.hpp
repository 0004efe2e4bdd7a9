// One callable of a problem as a single formula for all stages of a horizon.
//
// SIMD lanes cannot branch, so the paths that the callable has taken so far are joined by where(). Any other path gives
// NaN, and is traced once it is met. Each path can be recorded again, to see whether the callable
// has captured something that has changed. A number that has changed becomes a constant of the kernels, so that its
// later changes cost nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "costate/detail/control/mpc/stage_function.hpp"
#include "costate/detail/derive/unrolled_products.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail::mpc {

// What the kernels read from Slot::constants: the blocks of the problem, and then the captured numbers that change.
struct ModelConstants {
  List<Constants> blocks;
  Buffer<double> values{};
};

class TracedCallable {
 public:
  TracedCallable(Callable callable, std::size_t states, std::size_t controls)
      : callable_(std::move(callable)), states_(states), size_(states + controls) {}

  [[nodiscard]] const std::string& name() const { return callable_.name; }
  [[nodiscard]] bool has_branches() const { return !paths_.empty() && !paths_[0].outcomes.empty(); }

  // Runs the callable at a point, which holds x, u and t. Returns whether it took a new path.
  bool visit(const double* point, const ModelConstants& constants) {
    if (!paths_.empty() && !has_branches()) {
      return false;
    }
    const Path latest = record(point, nullptr, constants);
    if (std::any_of(paths_.begin(), paths_.end(), [&](const Path& path) { return path.outcomes == latest.outcomes; })) {
      return false;
    }
    if (paths_.size() == most_paths) {
      fail(ErrorKind::limit, name(), " has taken more than ", most_paths,
           " different paths, which is too many for Mpc; write its branches with where(), min(), max() or a Table");
    }
    paths_.push_back(latest).constant_of_node.resize(latest.graph.size(), missing);
    return true;
  }

  // Records each path again, and returns whether the formula still holds. If not, visit() must follow.
  bool refresh(ModelConstants& constants) {
    bool holds = true;
    for (Path& path : paths_) {
      const Graph latest = record(nullptr, &path.outcomes, constants).graph;
      if (!have_same_operations(latest, path.graph)) {
        paths_.clear();
        return false;
      }
      holds = take_numbers(latest, path, constants.values) && holds;
    }
    return holds;
  }

  // Records the callable in the present trace.
  [[nodiscard]] Reals formula(const Reals& z, const Real& t) const {
    Reals results(paths_[0].graph.outputs[0].size(), not_a_number);
    for (const Path& path : paths_) {
      const Graph graph = graph_of(path);
      const Reals values = record_at(graph, z, t);
      Real is_taken = 1;
      for (std::size_t k = 0; k < path.outcomes.size(); ++k) {
        const Real& condition = values[graph.outputs[1][k]];
        is_taken *= path.outcomes[k] ? condition : 1 - condition;
      }
      for (std::size_t i = 0; i < results.size(); ++i) {
        const Real& value = values[graph.outputs[0][i]];
        results[i] = has_branches() ? where(Condition(is_taken), value, results[i]) : value;
      }
    }
    return results;
  }

 private:
  // All paths are computed in every lane, and recorded again in every step.
  static constexpr std::size_t most_paths = 64;

  struct Path {
    Graph graph{};  // Its outputs are the results, and the conditions of the branches.
    List<bool> outcomes{};
    Indices constant_of_node{};  // where ModelConstants holds the number, or `missing`
  };

  // Either at a point, or along the `forced` outcomes.
  [[nodiscard]] Path record(const double* point, const List<bool>* forced, const ModelConstants& constants) const {
    Path path;
    Recorder recorder(path.graph, name());
    if (point == nullptr) {
      recorder.skip_values();
    }
    const auto at = [&](std::size_t i) { return point == nullptr ? not_a_number : point[i]; };
    Arguments arguments;
    for (std::size_t i = 0; i < size_; ++i) {
      arguments[i < states_ ? Slot::state : Slot::control].push_back(recorder.input(Slot::state, i, at(i)));
    }
    arguments[Slot::time] = {recorder.input(Slot::time, 0, at(size_))};
    recorder.provide_constants([&](const void* key, std::size_t index) {
      const std::size_t entry = offset_of(key, constants.blocks) + index;
      return recorder.input(Slot::constants, entry, constants.values[entry]);
    });
    recorder.steer([&outcomes = path.outcomes, forced](NodeId /*condition*/, const void* /*site*/, bool outcome) {
      const bool is_forced = forced != nullptr && outcomes.size() < forced->size();
      return outcomes.push_back(is_forced ? (*forced)[outcomes.size()] : outcome);
    });
    recorder.output(callable_.run(arguments));
    recorder.output(recorder.branches());
    return path;
  }

  static bool have_same_operations(const Graph& a, const Graph& b) {
    const auto are_alike = [](const Node& x, const Node& y) {
      return x == y || (x.op == y.op && x.op == Op::constant);
    };
    return a.outputs == b.outputs && a.calls == b.calls &&
           std::equal(a.nodes.begin(), a.nodes.end(), b.nodes.begin(), b.nodes.end(), are_alike);
  }

  // Returns false if a number has changed for the first time.
  static bool take_numbers(const Graph& latest, Path& path, Buffer<double>& constants) {
    bool are_known = true;
    for (NodeId id = 0; id < path.graph.size(); ++id) {
      if (const Node& node = latest.nodes[id]; path.constant_of_node[id] != missing) {
        constants[path.constant_of_node[id]] = node.value();
      } else if (node != path.graph.nodes[id]) {
        path.constant_of_node[id] = static_cast<std::uint32_t>(constants.size());
        constants.push_back(node.value());
        are_known = false;
      }
    }
    return are_known;
  }

  static Graph graph_of(const Path& path) {
    Graph graph = path.graph;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (path.constant_of_node[id] != missing) {
        graph.nodes[id] = Node::input(Slot::constants, path.constant_of_node[id]);
      }
    }
    const Graph plain = without_calls(graph);
    return plain.outputs.empty() ? graph : plain;
  }

  Callable callable_;
  std::size_t states_;
  std::size_t size_;
  List<Path> paths_;
};

}  // namespace costate::detail::mpc
