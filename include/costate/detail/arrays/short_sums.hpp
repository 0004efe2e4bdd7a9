// Turns overlapping scatters into gathers. The transpose of a stencil comes out of reverse mode as one scatter_add for
// each of its points, and each would read and write the whole result. But it is a stencil again:
//
//   y[index_k[i]] += a_k[i]  for all k and i      becomes      y[j] = sum over k of a_k[inverse_k[j]].
//
// The entries of y are sorted into kinds by which arrays their terms come from, and each kind becomes one formula.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "costate/detail/arrays/operations.hpp"

namespace costate::detail {

class ShortSums {
 public:
  struct Part {
    Real array;
    const Indices* index;
    bool is_negative;
  };

  ShortSums(const List<Part>& parts, std::size_t length) : parts_(parts), kinds_(1), kind_of_(length, 0) {}

  // Returns nothing if the sums are long, or of many kinds.
  std::optional<Real> record() && {
    if (!sort_entries()) {
      return std::nullopt;
    }
    Indices rank(kind_of_.size());
    for (std::uint32_t j = 0; j < kind_of_.size(); ++j) {
      rank[j] = static_cast<std::uint32_t>(kinds_[kind_of_[j]].entries.size());
      kinds_[kind_of_[j]].entries.push_back(j);
    }
    for (Kind& kind : kinds_) {
      kind.inverses.resize(kind.parts.size(), Indices(kind.entries.size()));
    }
    List<std::uint8_t> terms(kind_of_.size(), 0);
    for (const Part& part : parts_) {
      for (std::uint32_t i = 0; i < part.index->size(); ++i) {
        const std::uint32_t j = (*part.index)[i];
        kinds_[kind_of_[j]].inverses[terms[j]++][rank[j]] = i;
      }
    }
    Real total;
    for (Kind& kind : kinds_) {
      Real sum;
      for (std::size_t k = 0; k < kind.parts.size() && !kind.entries.empty(); ++k) {
        const Part& part = parts_[kind.parts[k]];
        const std::size_t length = part.index->size();
        Indices& inverse = kind.inverses[k];
        const Real term = is_identity(inverse, length) ? part.array : gather(part.array, length, std::move(inverse));
        sum = part.is_negative ? sum - term : sum + term;
      }
      total += scatter_unless_whole(sum, std::move(kind.entries), kind_of_.size());
    }
    return total;
  }

 private:
  // The boundaries of a grid in three dimensions make 125 kinds, each of which is reached through a few others.
  static constexpr std::size_t most_kinds = 2048;
  // A long sum is better left to the loop that computes its terms.
  static constexpr std::size_t most_terms = 32;

  struct Kind {
    Indices parts{};  // from which its terms come
    Indices entries{};
    List<Indices> inverses{};                                  // for each term
    std::pair<std::uint32_t, std::uint32_t> next{missing, 0};  // a part, and the kind with one more term from it
  };

  bool sort_entries() {
    std::size_t entries = 0;
    std::size_t terms = 0;
    for (std::uint32_t k = 0; k < parts_.size(); ++k) {
      terms += parts_[k].index->size();
      for (const std::uint32_t j : *parts_[k].index) {
        std::uint32_t& kind = kind_of_[j];
        entries += kind == 0 ? 1 : 0;
        if (kinds_[kind].next.first != k) {
          if (kinds_.size() == most_kinds || kinds_[kind].parts.size() == most_terms) {
            return false;
          }
          kinds_[kind].next = {k, static_cast<std::uint32_t>(kinds_.size())};
          kinds_.push_back({kinds_[kind].parts}).parts.push_back(k);
        }
        kind = kinds_[kind].next.second;
      }
    }
    // The overlap must be large, and each kind must serve a few entries.
    constexpr std::size_t entries_per_kind = 4;
    return 2 * terms > 3 * entries && entries >= entries_per_kind * kinds_.size();
  }

  const List<Part>& parts_;
  List<Kind> kinds_;
  Indices kind_of_;  // each entry
};

inline Graph gather_short_sums(const ArrayGraph& arrays) {
  const Graph& graph = arrays.graph;
  const Indices lengths = lengths_of(arrays);
  const Indices uses = count_uses(graph);
  List<bool> is_inner(graph.size(), false);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (uses[id] > 0 && is_signed_sum(graph.nodes[id].op)) {
      graph.for_each_operand(id, [&](NodeId operand) { is_inner[operand] = uses[operand] == 1; });
    }
  }
  Replay replay(graph);
  replay.run([&](NodeId sum, const Real& copy) {
    if (is_inner[sum] || !is_signed_sum(graph.nodes[sum].op)) {
      return copy;
    }
    List<ShortSums::Part> parts;
    Real rest;
    const auto opens = [&](NodeId id) { return id == sum || is_inner[id]; };
    for_each_term(graph, sum, opens, [&](NodeId id, bool is_negative) {
      if (const IndexMap* const map = is_inner[id] ? scatter_map(graph, id) : nullptr) {
        parts.push_back({replay[argument_of(graph, id)], &map->index, is_negative});
      } else {
        rest = is_negative ? rest - replay[id] : rest + replay[id];
      }
    });
    const std::optional<Real> gathered = parts.size() > 1 ? ShortSums(parts, lengths[sum]).record() : std::nullopt;
    return gathered ? *gathered + rest : copy;
  });
  replay.copy_outputs();
  return simplify(replay.graph());
}

}  // namespace costate::detail
