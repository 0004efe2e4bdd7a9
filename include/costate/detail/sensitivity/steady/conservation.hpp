// Finds from the formulas of a flow the totals  l' x  that it conserves for every p. Each rate is multiplied out into
// terms, so that  x' = N v(x, p)  with plain numbers in N, and the totals are the solutions of  l' N = 0.  That is
// exact however far apart the rates are. A total that is missed here, as one whose weights depend on p, is found at the
// steady state by rest_point.hpp, at a higher cost.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/graph/simplify.hpp"
#include "costate/detail/sensitivity/steady/row_basis.hpp"
#include "costate/detail/trace/digest.hpp"

namespace costate::detail {

struct Conservation {
  List<NoisyRow> totals{};
  List<bool> is_absent{};  // The state starts at zero and nothing makes it, whatever p is. It is a total by itself.
};

class ConservationSearch {
 public:
  // The outputs of the graph are the start and the rates. The constants count as the numbers that they now are.
  static Conservation of(const Graph& graph, const Buffer<double>& constants) {
    ConservationSearch search(simplify(graph), constants);
    search.find_absent_states();
    search.expand();
    search.find_totals();
    return std::move(search.found_);
  }

 private:
  // A formula with more terms than this is not multiplied out.
  static constexpr std::size_t most_terms = 256;

  // A term is a number times a product of factors. Its `index` is the sum of a random code for each factor, so that
  // their order does not matter. The terms of a sum are sorted by that index.
  using Sum = NoisyRow;

  ConservationSearch(Graph graph, const Buffer<double>& constants)
      : graph_(std::move(graph)), constants_(constants), is_zero_(graph_.size(), false), sums_(graph_.size()) {}

  // Is NaN unless the node is a number.
  [[nodiscard]] double number(const Node& node) const {
    if (node.op == Op::input && node.slot() == Slot::constants) {
      return constants_[node.index()];
    }
    return node.op == Op::constant ? node.value() : not_a_number;
  }

  [[nodiscard]] bool vanishes(const Node& node) const {
    const auto& [op, in] = node;
    switch (op) {
      case Op::input:
        return node.slot() == Slot::state ? found_.is_absent[node.index()] : number(node) == 0;
      case Op::multiply:
        return is_zero_[in[0]] || is_zero_[in[1]];
      case Op::divide:
        return is_zero_[in[0]];
      case Op::pow:
        return is_zero_[in[0]] && !(number(graph_.nodes[in[1]]) <= 0);
      case Op::select:
        return is_zero_[in[1]] && is_zero_[in[2]];
      default:
        break;
    }
    const std::size_t count = operand_count(op);
    const bool has_zero_operands = count > 0 && is_zero_[in[0]] && (count == 1 || is_zero_[in[1]]);
    return has_zero_operands ? apply(op, 0.0, 0.0, 0.0) == 0 : number(node) == 0;
  }

  // Supposes that all states are absent, and drops those that this refutes until no more are.
  void find_absent_states() {
    found_.is_absent.assign(graph_.outputs[1].size(), true);
    for (bool has_dropped = true; std::exchange(has_dropped, false);) {
      for (NodeId id = 0; id < graph_.size(); ++id) {
        is_zero_[id] = vanishes(graph_.nodes[id]);
      }
      for (std::size_t i = 0; i < found_.is_absent.size(); ++i) {
        if (found_.is_absent[i] && !(is_zero_[graph_.outputs[0][i]] && is_zero_[graph_.outputs[1][i]])) {
          found_.is_absent[i] = false;
          has_dropped = true;
        }
      }
    }
  }

  static NoisyEntry factor(NodeId id) { return {static_cast<std::size_t>(Digest().add(id).low), 1}; }

  static void add_product(Sum& sum, const Sum& terms, const NoisyEntry& by) {
    for (const NoisyEntry& term : terms) {
      const NoisyEntry product{term.index + by.index, term.value * by.value};
      auto* const place =
          std::lower_bound(sum.begin(), sum.end(), product.index,
                           [](const NoisyEntry& entry, std::size_t index) { return entry.index < index; });
      if (place != sum.end() && place->index == product.index) {
        place->value += product.value;
      } else {
        const std::ptrdiff_t position = place - sum.begin();
        sum.push_back(product);
        std::copy_backward(sum.begin() + position, sum.end() - 1, sum.end());
        sum.data()[position] = product;
      }
    }
  }

  [[nodiscard]] Sum multiplied_out(NodeId id) const {
    const auto& [op, in] = graph_.nodes[id];
    Sum sum;
    if (const double value = number(graph_.nodes[id]); std::isfinite(value)) {
      sum = {{0, value}};
    } else if (op == Op::negate) {
      add_product(sum, sums_[in[0]], {0, -1});
    } else if ((op == Op::add || op == Op::subtract) && sums_[in[0]].size() + sums_[in[1]].size() <= most_terms) {
      sum = sums_[in[0]];
      add_product(sum, sums_[in[1]], {0, op == Op::add ? 1.0 : -1.0});
    } else if (op == Op::multiply && sums_[in[0]].size() * sums_[in[1]].size() <= most_terms) {
      for (const NoisyEntry& term : sums_[in[1]]) {
        add_product(sum, sums_[in[0]], term);
      }
    } else if (op == Op::divide) {
      const Sum& below = sums_[in[1]];
      const NoisyEntry divisor = below.size() == 1 && below[0].value != 0 ? below[0] : factor(in[1]);
      add_product(sum, sums_[in[0]], {0 - divisor.index, 1 / divisor.value});
    } else {
      sum = {factor(id)};
    }
    return sum;
  }

  void expand() {
    Indices uses = count_uses(graph_);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (uses[id] == 0) {
        continue;
      }
      sums_[id] = is_zero_[id] ? Sum() : multiplied_out(id);
      graph_.for_each_operand(id, [&](NodeId operand) {
        if (--uses[operand] == 0) {
          sums_[operand] = Sum();
        }
      });
    }
  }

  void find_totals() {
    List<std::size_t> codes;
    for (const NodeId rate : graph_.outputs[1]) {
      for (const NoisyEntry& term : sums_[rate]) {
        codes.push_back(term.index);
      }
    }
    std::sort(codes.begin(), codes.end());
    codes.resize(static_cast<std::size_t>(std::unique(codes.begin(), codes.end()) - codes.begin()));
    RowBasis rates(Buffer<double>(codes.size(), 1));
    for (const NodeId rate : graph_.outputs[1]) {
      NoisyRow row = sums_[rate];
      for (NoisyEntry& term : row) {
        term.index = static_cast<std::size_t>(std::lower_bound(codes.begin(), codes.end(), term.index) - codes.begin());
      }
      rates.add(row);
      if (rates.is_dependent(rates.rows() - 1)) {
        found_.totals.push_back(rates.dependence(rates.rows() - 1));
      }
    }
  }

  Graph graph_;
  const Buffer<double>& constants_;
  List<bool> is_zero_;
  List<Sum> sums_;
  Conservation found_;
};

}  // namespace costate::detail
