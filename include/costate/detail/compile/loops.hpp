// A model on a grid computes neighbouring outputs by one formula from neighbouring inputs. A window of such outputs is
// one vector operation for each node of the formula (Larsen and Amarasinghe, Exploiting superword level parallelism
// with multimedia instruction sets, PLDI 2000). This splits a graph into its windows and the rest.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/compile/program.hpp"

namespace costate::detail {

inline constexpr std::size_t window_size = 8;

struct Windows {
  // Each input and output stands for a window from its index on. Slot::loop_scalars and Slot::loop_table are one
  // vector, from which it reads what is the same across a window, and constants and results of calls that differ.
  Graph wide;
  Graph rest;            // the last of all possible outputs writes that vector
  Buffer<double> table;  // the constants in it
};

class WindowFinder {
 public:
  // Nothing unless windows cover at least half of a large output.
  static std::optional<Windows> split(const Graph& graph) {
    const auto is_large = [](const NodeIds& output) { return output.size() >= 4 * window_size; };
    if (std::none_of(graph.outputs.begin(), graph.outputs.end(), is_large)) {
      return std::nullopt;
    }
    WindowFinder finder(graph);
    bool pays = false;
    for (std::size_t k = 0; k < graph.outputs.size(); ++k) {
      pays = (2 * finder.cover(k) >= graph.outputs[k].size() && is_large(graph.outputs[k])) || pays;
    }
    return pays ? std::optional(std::move(finder.result_)) : std::nullopt;
  }

 private:
  using Window = std::array<NodeId, window_size>;
  static constexpr NodeId none = ~NodeId{0};

  struct Known {
    Window window;
    NodeId wide;  // or none
    NodeId next;  // with the same first node
  };

  explicit WindowFinder(const Graph& graph)
      : graph_(graph),
        shapes_(graph.size()),
        first_known_(graph.size(), none),
        results_(graph.calls.size(), none),
        budget_(8 * std::size_t{graph.size()}) {
    result_.rest = graph;
    result_.rest.outputs.resize(output_count);
    blank_ = result_.rest.append(Node::constant(untouched));
    result_.wide.append(Node::constant(untouched));
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.nodes[id];
      NodeId shape = static_cast<NodeId>(node.op) + 64 * (node.op == Op::input ? node.in[0] : 0);
      for (NodeId k = 0; k < operand_count(node.op); ++k) {
        shape += shapes_[node.in[k]] * (commutes(node.op) ? 3 : 5 + 2 * k);
      }
      shapes_[id] = (shape * 0x9E3779B9U) ^ (shape * 0x9E3779B9U >> 15U);
    }
  }

  static bool commutes(Op op) { return op == Op::add || op == Op::multiply || op == Op::masked_multiply; }

  // Returns how many entries of the output are in windows. The last window of a run overlaps the one before.
  std::size_t cover(std::size_t k) {
    const NodeIds& output = graph_.outputs[k];
    NodeIds& wide = result_.wide.outputs.emplace_back(output.size(), 0);
    std::size_t count = 0;
    for (std::size_t next = 0, overlap = 0; next < output.size();) {
      std::size_t back = 0;
      while (back <= overlap && !try_window(output, next - back, wide)) {
        ++back;
      }
      const bool found = back <= overlap;
      const std::size_t step = found ? window_size - back : 1;
      std::fill_n(&result_.rest.outputs[k][next], found ? step : 0, blank_);
      count += found ? step : 0;
      next += step;
      overlap = found && back == 0 ? window_size - 2 : 0;
    }
    return count;
  }

  bool try_window(const NodeIds& output, std::size_t first, NodeIds& wide) {
    if (first + window_size > output.size()) {
      return false;
    }
    Window window{};
    std::copy_n(&output[first], window_size, window.begin());
    const auto is_blank = [&](NodeId id) { return graph_.nodes[id] == Node::constant(untouched); };
    const NodeId id = std::any_of(window.begin(), window.end(), is_blank) ? none : widen(window, 0);
    wide[first] = id == none ? wide[first] : id;
    return id != none;
  }

  // NOLINTBEGIN(misc-no-recursion): bounded by `depth`
  NodeId widen(const Window& window, int depth) {
    const auto differs = [&](NodeId id) {
      return shapes_[id] != shapes_[window[0]] || graph_.nodes[id].op != graph_.nodes[window[0]].op;
    };
    if (std::any_of(window.begin(), window.end(), differs) || depth > 200) {
      return none;
    }
    for (NodeId k = first_known_[window[0]]; k != none && budget_ > 0; k = known_[k].next, --budget_) {
      if (known_[k].window == window) {
        return known_[k].wide;
      }
    }
    if (budget_ == 0) {
      return none;
    }
    --budget_;
    const NodeId wide = build(window, depth);
    known_.push_back({window, wide, first_known_[window[0]]});
    first_known_[window[0]] = static_cast<NodeId>(known_.size() - 1);
    return wide;
  }

  NodeId build(const Window& window, int depth) {
    Node node = graph_.nodes[window[0]];
    const bool uniform = std::count(window.begin(), window.end(), window[0]) == window_size;
    if (uniform && node.op != Op::constant) {
      return result_.wide.append(Node::input(Slot::loop_scalars, share(window[0], 0)));
    }
    for (NodeId lane = 0; lane < window_size; ++lane) {
      const Node& own = graph_.nodes[window[lane]];
      if ((own.op == Op::input && !(own == Node::input(node.slot(), node.index() + lane))) ||
          (own.op == Op::result && window[lane] != window[0] + lane)) {
        return none;
      }
      if (own.op == Op::constant && !uniform) {
        share(blank_, own.value());
      }
    }
    if (node.op == Op::constant && !uniform) {
      node = Node::input(Slot::loop_table, result_.table.size() - window_size);
    } else if (node.op == Op::result) {
      node = Node::input(Slot::loop_table, share_results(node.in[0]) + (window[0] - node.in[0] - 1));
    }
    for (std::size_t k = 0; k < operand_count(node.op); ++k) {
      node.in[k] = widen(operands(window, k), depth + 1);
      if (node.in[k] == none) {
        return none;
      }
    }
    return result_.wide.append(node);
  }
  // NOLINTEND(misc-no-recursion)

  // Returns the place in the table.
  std::uint32_t share(NodeId id, double constant) {
    result_.rest.outputs.back().push_back(id);
    result_.table.push_back(constant);
    return static_cast<std::uint32_t>(result_.table.size() - 1);
  }

  std::uint32_t share_results(NodeId call) {
    std::uint32_t& start = results_[graph_.nodes[call].in[0]];
    if (start == none) {
      while (result_.table.size() % window_size != 0) {
        share(blank_, 0);
      }
      start = static_cast<std::uint32_t>(result_.table.size());
      for (NodeId k = 0; k < graph_.call_of(call).rule->result_size(); ++k) {
        share(call + 1 + k, 0);
      }
    }
    return start;
  }

  [[nodiscard]] Window operands(const Window& window, std::size_t k) const {
    const Node& model = graph_.nodes[window[0]];
    Window result{};
    for (std::size_t lane = 0; lane < window_size; ++lane) {
      const Node& node = graph_.nodes[window[lane]];
      const bool swapped = commutes(node.op) && shapes_[node.in[0]] != shapes_[model.in[0]];
      result[lane] = node.in[swapped ? 1 - k : k];
    }
    return result;
  }

  const Graph& graph_;
  NodeIds shapes_;  // equal for formulas that differ only in their indices and constants
  NodeIds first_known_;
  Indices results_;  // where those of each call start in the table
  std::vector<Known> known_;
  std::size_t budget_;  // of work, which keeps it linear
  NodeId blank_ = 0;
  Windows result_;
};

}  // namespace costate::detail
