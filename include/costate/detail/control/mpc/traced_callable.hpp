// One callable of a problem as a single formula for all stages of a horizon.
//
// SIMD lanes cannot branch, so the paths that the callable has taken so far are joined by where(). Any other path gives
// NaN, and is traced once it is met. Each path can be recorded again without allocation, to see whether the callable
// has captured something that has changed. A number that has changed becomes a constant of the kernels, so that its
// later changes cost nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "costate/detail/control/mpc/stage_function.hpp"
#include "costate/detail/sensitivity/lanes/lane_function.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

// What the kernels read from Slot::constants: the blocks of the problem, and then the captured numbers that change.
struct ModelConstants {
  List<Constants> blocks;
  Buffer<double> values{};
};

class TracedCallable {
 public:
  TracedCallable(Callable callable, std::size_t states, std::size_t controls)
      : callable_(std::move(callable)), states_(states), size_(states + controls) {
    arguments_[Slot::state].resize(states);
    arguments_[Slot::control].resize(controls);
    arguments_[Slot::time].resize(1);
  }

  [[nodiscard]] const std::string& name() const { return callable_.name; }
  [[nodiscard]] bool has_branches() const { return !paths_.empty() && !paths_[0].outcomes.empty(); }

  // Runs the callable at a point, which holds x, u and t. Returns whether it took a new path.
  bool visit(const double* point, const ModelConstants& constants) {
    if (!paths_.empty() && !has_branches()) {
      return false;
    }
    record(point, nullptr, constants);
    if (std::any_of(paths_.begin(), paths_.end(),
                    [&](const Path& path) { return path.outcomes == latest_.outcomes; })) {
      return false;
    }
    if (paths_.size() == most_paths) {
      fail(ErrorKind::limit, name(), " has taken more than ", most_paths,
           " different paths, which is too many for Mpc; write its branches with where(), min(), max() or a Table");
    }
    paths_.push_back(latest_).constant_of_node.resize(latest_.graph.size(), missing);
    return true;
  }

  // Records each path again, and returns whether the formula still holds. If not, visit() must follow.
  bool refresh(ModelConstants& constants) {
    bool holds = true;
    for (Path& path : paths_) {
      record(nullptr, &path.outcomes, constants);
      if (!has_same_operations(path)) {
        paths_.clear();
        return false;
      }
      holds = take_numbers(path, constants.values) && holds;
    }
    return holds;
  }

  // Records the callable in the present trace.
  [[nodiscard]] Reals formula(const Reals& z, const Real& t) const {
    Reals results(paths_[0].results.size(), not_a_number);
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
    Graph graph{};
    NodeIds results{};
    NodeIds conditions{};
    List<bool> outcomes{};
    Indices constant_of_node{};  // where ModelConstants holds the number, or `missing`
  };

  // Fills `latest_`, either at a point or along the `forced` outcomes.
  void record(const double* point, const List<bool>* forced, const ModelConstants& constants) {
    Recorder recorder(latest_.graph, name());
    if (point == nullptr) {
      recorder.skip_values();
    }
    const auto at = [&](std::size_t i) { return point == nullptr ? not_a_number : point[i]; };
    for (std::size_t i = 0; i < size_; ++i) {
      arguments_.replace(i < states_ ? Slot::state : Slot::control, i < states_ ? i : i - states_,
                         recorder.input(Slot::state, i, at(i)));
    }
    arguments_.replace(Slot::time, 0, recorder.input(Slot::time, 0, at(size_)));
    recorder.provide_constants([&](const void* key, std::size_t index) {
      const std::size_t entry = offset_of(key, constants.blocks) + index;
      return recorder.input(Slot::constants, entry, constants.values[entry]);
    });
    latest_.outcomes.clear();
    recorder.steer([&outcomes = latest_.outcomes, forced](NodeId /*condition*/, const void* /*site*/, bool outcome) {
      return outcomes.push_back(forced != nullptr && outcomes.size() < forced->size() ? (*forced)[outcomes.size()]
                                                                                      : outcome);
    });
    latest_.conditions.clear();
    recorder.swap_branches(latest_.conditions);
    Reals results = callable_.run(arguments_);
    recorder.swap_branches(latest_.conditions);
    latest_.results.clear();
    for (const Real& result : results) {
      latest_.results.push_back(recorder.id(result));
    }
    arguments_.take_back(std::move(results));
  }

  [[nodiscard]] bool has_same_operations(const Path& path) const {
    const auto are_alike = [](const Node& a, const Node& b) {
      return a == b || (a.op == b.op && a.op == Op::constant);
    };
    const List<Node>& nodes = latest_.graph.nodes;
    return latest_.results == path.results && latest_.conditions == path.conditions &&
           latest_.graph.calls == path.graph.calls &&
           std::equal(nodes.begin(), nodes.end(), path.graph.nodes.begin(), path.graph.nodes.end(), are_alike);
  }

  // Returns false if a number has changed for the first time.
  bool take_numbers(Path& path, Buffer<double>& constants) const {
    bool are_known = true;
    for (NodeId id = 0; id < path.graph.size(); ++id) {
      if (const Node& node = latest_.graph.nodes[id]; path.constant_of_node[id] != missing) {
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
    graph.outputs = {path.results, path.conditions};
    const Graph plain = without_calls(graph);
    return plain.outputs.empty() ? graph : plain;
  }

  Callable callable_;
  std::size_t states_;
  std::size_t size_;
  Arguments arguments_;
  List<Path> paths_;
  Path latest_;
};

}  // namespace costate::detail
