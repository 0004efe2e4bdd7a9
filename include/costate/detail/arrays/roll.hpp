// Rolls a graph of numbers up into a graph of arrays. Each group of groups.hpp becomes one node. It gathers its
// operands from the arrays in which they lie, unless they line up with its members already, and a long sum becomes a
// scatter_add of its terms. This one mechanism covers stencils with their boundaries, forces between all pairs and
// reaction networks. Sums that amount to a fixed matrix times a vector become a matrix product.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "costate/detail/arrays/cost.hpp"
#include "costate/detail/arrays/groups.hpp"
#include "costate/detail/derive/hoist.hpp"

namespace costate::detail {

class Roller {
 public:
  Roller(const Graph& graph, Grouping grouping)
      : graph_(graph),
        grouping_(std::move(grouping)),
        varies_(reads_any(graph, ~fixed_slots)),
        may_be_unused_(feeds_select(graph)),
        entries_(graph.size()),
        recorder_(result_.graph) {
    recorder_.skip_values();
    arrays_.resize(slot_count);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (const Node& node = graph.nodes[id]; node.op == Op::input) {
        entries_[id] = {node.in[0], node.in[1]};
        arrays_[node.in[0]].length = std::max(arrays_[node.in[0]].length, node.index() + 1);
      }
    }
    for (std::size_t slot = 0; slot < slot_count; ++slot) {
      arrays_[slot].value = recorder_.input(static_cast<Slot>(slot), 0);
    }
  }

  ArrayGraph run() && {
    for (List<Group>& groups = grouping_.groups(); !groups.empty(); groups.pop_back()) {
      add(groups.back());
    }
    for (std::size_t k = 0; k < graph_.outputs.size(); ++k) {
      const std::size_t length = graph_.outputs[k].size();
      recorder_.output(length == 0 ? Reals() : Reals{sum(grouping_.outputs()[k], length)});
      result_.lengths.push_back(static_cast<std::uint32_t>(length));
    }
    return {simplify(result_.graph), result_.lengths};
  }

 private:
  // A matrix with fewer rows or columns than this is multiplied as fast by a plain loop.
  static constexpr std::size_t smallest_matrix = 8;
  // A matrix product takes this many entries, zeros included, in the time that a plain loop takes for one term.
  static constexpr std::size_t entries_per_term = 3;

  struct Array {
    Real value{};
    std::size_t length = 0;
    bool holds_products = false;
    List<std::pair<const IndexMap*, Real>> gathers{};
  };

  // Where the value of a node lies. The first arrays are the slots.
  struct Entry {
    std::uint32_t array = 0;
    std::uint32_t position = 0;
  };

  // What where() does not choose may be NaN, and a matrix product would spread that to its other entries.
  static List<bool> feeds_select(const Graph& graph) {
    List<bool> marked(graph.size(), false);
    std::transform(graph.nodes.begin(), graph.nodes.end(), marked.begin(),
                   [](const Node& node) { return node.op == Op::select; });
    return with_ancestors(graph, std::move(marked));
  }

  [[nodiscard]] bool is_constant(NodeId id) const { return graph_.nodes[id].op == Op::constant; }

  Array& place(const NodeIds& members, const Real& value) {
    for (std::uint32_t i = 0; i < members.size(); ++i) {
      entries_[members[i]] = {static_cast<std::uint32_t>(arrays_.size()), i};
    }
    return arrays_.push_back({value, members.size()});
  }

  void add(Group& group) {
    if (group.kind == Group::long_sums) {
      place(group.members, sum(group.terms, group.members.size()));
    } else if (group.kind == Group::loop) {
      line_up(group.members);
      add_operation(group.members);
    } else {
      for (const NodeId id : group.members) {
        graph_.nodes[id].op == Op::call ? add_call(id) : add_operation({id});
      }
    }
  }

  [[nodiscard]] NodeIds operands(const NodeIds& members, std::size_t k) const {
    NodeIds ids(members.size());
    std::transform(members.begin(), members.end(), ids.begin(), [&](NodeId id) { return grouping_.operand(id, k); });
    return ids;
  }

  // If the members read a whole array in another order, and none in their own, they take that order.
  void line_up(NodeIds& members) const {
    NodeIds best;
    for (std::size_t k = 0; k < operand_count(graph_.nodes[members[0]].op); ++k) {
      const std::uint32_t array = entries_[grouping_.operand(members[0], k)].array;
      if (array < slot_count || arrays_[array].length != members.size()) {
        continue;
      }
      NodeIds ordered(members.size(), 0);
      for (const NodeId id : members) {
        const Entry& entry = entries_[grouping_.operand(id, k)];
        ordered[entry.array == array ? entry.position : 0] = entry.array == array ? id : 0;
      }
      if (ordered == members) {
        return;
      }
      // The first node of a graph has no operands, so it is no member.
      if (std::find(ordered.begin(), ordered.end(), 0U) == ordered.end()) {
        best = std::move(ordered);
      }
    }
    if (!best.empty()) {
      members = std::move(best);
    }
  }

  void add_operation(const NodeIds& members) {
    const Op op = graph_.nodes[members[0]].op;
    std::array<Real, 3> in{};
    for (std::size_t k = 0; k < operand_count(op); ++k) {
      in[k] = array_of(operands(members, k));
    }
    place(members, Recorder::record(op, in[0], in[1], in[2])).holds_products = op == Op::multiply;
  }

  // Any call but a product stays as it is, on arrays of one entry.
  void add_call(NodeId id) {
    const Call& call = graph_.call_of(id);
    const NodeIds results = consecutive(id + 1, call.rule->result_size());
    if (const auto* const product = rule_of<BilinearRule>(graph_, id)) {
      const Real left = array_of(call.arguments[0]);
      place(results, detail::call(product->on(Nodes::for_arrays), {left}, {array_of(call.arguments[1])})[0]);
      return;
    }
    List<Reals> arguments;
    for (const NodeIds& argument : call.arguments) {
      Reals& values = arguments.push_back({});
      std::for_each(argument.begin(), argument.end(), [&](NodeId entry) { values.push_back(array_of({entry})); });
    }
    const Reals values = Recorder::call(call.rule, arguments);
    for (std::size_t k = 0; k < results.size(); ++k) {
      place({results[k]}, values[k]);
    }
  }

  // NOLINTBEGIN(misc-no-recursion): each part lies in one array, and is not searched for products again
  // Returns an array with the values of these nodes.
  Real array_of(const NodeIds& ids) {
    const std::uint32_t array = entries_[ids[0]].array;
    if (std::all_of(ids.begin(), ids.end(),
                    [&](NodeId id) { return !is_constant(id) && entries_[id].array == array; })) {
      Indices index(ids.size());
      std::transform(ids.begin(), ids.end(), index.begin(), [&](NodeId id) { return entries_[id].position; });
      const std::uint32_t source = in_planes(array, index);
      return read(source, std::move(index));
    }
    if (std::all_of(ids.begin(), ids.end(), [&](NodeId id) { return is_constant(id); })) {
      Buffer<double> values(ids.size());
      std::transform(ids.begin(), ids.end(), values.begin(), [&](NodeId id) { return graph_.nodes[id].value(); });
      return ConstantArray::record(std::move(values));
    }
    List<Addend> terms(ids.size());
    for (std::uint32_t i = 0; i < ids.size(); ++i) {
      terms[i] = {ids[i], i};
    }
    // The copy keeps these sums apart from one that reads them, whose order may matter.
    return Recorder::record(Op::copy, scatter_terms(terms, ids.size(), false));
  }

  // Where the species of a cell, or the coordinates of a body, lie side by side, each is read with a stride. Such an
  // array is sorted once into a plane for each of them. This returns the array to read, and changes the index to suit.
  std::uint32_t in_planes(std::uint32_t which, Indices& index) {
    constexpr std::uint32_t most_planes = 16;
    const std::size_t middle = index.size() / 2 + std::min<std::size_t>(index.size() / 4, 3);  // not the end of a row
    const std::size_t length = arrays_[which].length;
    const std::uint32_t stride = index.size() < most_planes ? 0 : index[middle] - index[middle - 1];
    if (stride < 2 || stride > most_planes || 2 * index.size() * stride < length ||
        IndexMap::shortest_mean_run * count_breaks(index, stride) > index.size()) {
      return which;
    }
    const auto sorted = [&](std::uint32_t i) {
      const std::size_t plane = i % stride;
      return static_cast<std::uint32_t>(plane * (length / stride) + std::min(plane, length % stride) + i / stride);
    };
    const auto [planes, is_new] = planes_.try_emplace({which, stride}, arrays_.size());
    if (is_new) {
      Indices order(length);
      for (std::uint32_t i = 0; i < length; ++i) {
        order[sorted(i)] = i;
      }
      arrays_.push_back({gather(arrays_[which].value, length, std::move(order)), length});
    }
    std::transform(index.begin(), index.end(), index.begin(), sorted);
    return planes->second;
  }

  // Equal gathers are one node, so that reverse mode adds their cotangents before it scatters them. A slot has no
  // length of its own, so it is always gathered.
  Real read(std::uint32_t which, Indices index) {
    constexpr std::size_t most_comparisons = 64;  // This keeps the time linear.
    Array& array = arrays_[which];
    const auto map = std::make_shared<const IndexMap>(std::move(index), array.length);
    if (which >= slot_count && is_identity(map->index, array.length)) {
      return array.value;
    }
    for (std::size_t k = array.gathers.size(); k-- > 0 && k + most_comparisons >= array.gathers.size();) {
      if (array.gathers[k].first->index == map->index) {
        return array.gathers[k].second;
      }
    }
    const Real value = IndexRule::record(map, false, array.value);
    return Recorder::is_constant(value) ? value : array.gathers.push_back({map.get(), value}).second;
  }

  Real sum(const List<Addend>& terms, std::size_t length) { return scatter_terms(terms, length, true); }

  Real scatter_terms(const List<Addend>& terms, std::size_t length, bool finds_products) {
    constexpr std::uint32_t constants = ~std::uint32_t{0};
    std::map<std::pair<std::uint32_t, bool>, List<Addend>> by_array;
    for (const Addend& term : terms) {
      if (!is_constant(term.node) || graph_.nodes[term.node].value() != 0) {
        by_array[{is_constant(term.node) ? constants : entries_[term.node].array, term.is_negative}].push_back(term);
      }
    }
    Real total;
    for (const auto& [key, part] : by_array) {
      const auto [array, is_negative] = key;
      const bool may_be_product = finds_products && array != constants && arrays_[array].holds_products;
      const std::optional<Real> product = may_be_product ? as_product(part, length) : std::nullopt;
      const Real value = product ? *product : scatter_part(part, array == constants ? 0 : array, length);
      total = is_negative ? total - value : total + value;
    }
    return total;
  }

  // The terms are constants, or lie in one array. As often as they take in all of it, it is scattered as it stands.
  Real scatter_part(const List<Addend>& terms, std::uint32_t which, std::size_t length) {
    const std::size_t size = arrays_[which].length;
    std::size_t rounds = 0;
    Indices seen;
    if (which >= slot_count && terms.size() >= size) {
      seen.resize(size, 0);
      std::for_each(terms.begin(), terms.end(), [&](const Addend& term) { ++seen[entries_[term.node].position]; });
      rounds = *std::min_element(seen.begin(), seen.end());
      rounds = rounds > size ? 0 : rounds;  // Many short scatters would cost more than one long one.
    }
    List<Indices> whole(rounds, Indices(rounds > 0 ? size : 0));
    NodeIds others;
    Indices positions;
    for (const Addend& term : terms) {
      const std::uint32_t member = entries_[term.node].position;
      if (rounds > 0 && --seen[member] < rounds) {
        whole[seen[member]][member] = term.position;
      } else {
        others.push_back(term.node);
        positions.push_back(term.position);
      }
    }
    Real total = others.empty() ? Real() : scatter_unless_whole(array_of(others), std::move(positions), length);
    for (Indices& index : whole) {
      total += scatter_unless_whole(arrays_[which].value, std::move(index), length);
    }
    return total;
  }

  // Returns the distinct numbers in order, and replaces each by its place among them.
  static Indices number_distinct(Indices& values) {
    Indices distinct = values;
    std::sort(distinct.begin(), distinct.end());
    distinct.resize(static_cast<std::size_t>(std::unique(distinct.begin(), distinct.end()) - distinct.begin()));
    for (std::uint32_t& value : values) {
      value = static_cast<std::uint32_t>(std::lower_bound(distinct.begin(), distinct.end(), value) - distinct.begin());
    }
    return distinct;
  }

  // The terms are products. They are a matrix times a vector if one factor is fixed, and the other is one of few.
  std::optional<Real> as_product(const List<Addend>& terms, std::size_t length) {
    NodeIds fixed;
    Indices rows;
    Indices columns;
    for (const Addend& term : terms) {
      const auto [a, b, c] = graph_.nodes[term.node].in;
      if (varies_[a] == varies_[b] || may_be_unused_[term.node] || length < smallest_matrix) {
        return std::nullopt;
      }
      fixed.push_back(varies_[a] ? b : a);
      columns.push_back(varies_[a] ? a : b);
      rows.push_back(term.position);
    }
    const NodeIds vector = number_distinct(columns);
    Indices positions = number_distinct(rows);
    const std::size_t cells = positions.size() * vector.size();
    if (std::min(positions.size(), vector.size()) < smallest_matrix || cells > entries_per_term * terms.size()) {
      return std::nullopt;
    }
    // The matrix is stored as it lies in p, so that it can be read in place.
    const bool by_rows = entries_[fixed[1]].position == entries_[fixed[0]].position + 1;
    const ProductShape shape{positions.size(), vector.size(), 1, by_rows, false};
    List<Addend> entries(terms.size());
    NodeIds dense(cells, graph_.size());
    for (std::size_t k = 0; k < terms.size(); ++k) {
      entries[k] = {fixed[k], static_cast<std::uint32_t>(shape.left(rows[k], columns[k]))};
      dense[entries[k].position] = fixed[k];
    }
    const bool is_full = cells == terms.size() && std::find(dense.begin(), dense.end(), graph_.size()) == dense.end();
    const Real matrix = is_full ? array_of(dense) : scatter_terms(entries, cells, false);
    return scatter_unless_whole(multiply(shape, matrix, array_of(vector)), std::move(positions), length);
  }
  // NOLINTEND(misc-no-recursion)

  const Graph& graph_;
  Grouping grouping_;
  List<bool> varies_;
  List<bool> may_be_unused_;
  List<Entry> entries_;
  List<Array> arrays_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> planes_;  // by array and stride
  ArrayGraph result_;
  Recorder recorder_;
};

// Returns nothing unless the arrays are likely to be faster.
inline std::optional<ArrayGraph> roll(const Graph& graph) {
  const double as_it_stands = estimate_cost(graph);
  if (as_it_stands < least_cost_of_loops) {
    return std::nullopt;
  }
  // A single node costs more among arrays than in a graph of numbers. Too many of them pay only beside large products.
  Grouping grouping(graph, graph.size() / 2 + entries_of_matrices(graph));
  if (!grouping.is_complete()) {
    return std::nullopt;
  }
  ArrayGraph arrays = Roller(graph, std::move(grouping)).run();
  return estimate_cost(arrays) < as_it_stands ? std::optional(std::move(arrays)) : std::nullopt;
}

}  // namespace costate::detail
