// A trace in the form that merging works on. Each term has a name, a digest of its whole formula, so that the formulas
// of different traces are compared in one step.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/base/vectors.hpp"
#include "costate/real.hpp"

namespace costate::detail {

using Name = std::uint64_t;

// A map from names to numbers, with open addressing. Names are evenly spread, so they need no further hash.
class NameTable {
 public:
  void clear() {
    std::fill(entries_.begin(), entries_.end(), Entry());
    size_ = 0;
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::uint32_t find(Name name) const { return size_ == 0 ? missing : entries_[place(name)].number; }

  // Returns the number that the name has afterwards, which is its earlier one if it had any.
  [[gnu::noinline]] std::uint32_t add(Name name, std::uint32_t number) {
    if (2 * size_ >= entries_.size()) {
      List<Entry> old(4 * std::max<std::size_t>(entries_.size(), 4));
      old.swap(entries_);
      for (const Entry& entry : old) {
        if (entry.number != missing) {
          entries_[place(entry.name)] = entry;
        }
      }
    }
    Entry& entry = entries_[place(name)];
    if (entry.number == missing) {
      entry = {name, number};
      ++size_;
    }
    return entry.number;
  }

 private:
  struct Entry {
    Name name = 0;
    std::uint32_t number = missing;
  };

  [[nodiscard]] std::size_t place(Name name) const {
    std::size_t k = name & (entries_.size() - 1);
    while (entries_[k].number != missing && entries_[k].name != name) {
      k = (k + 1) & (entries_.size() - 1);
    }
    return k;
  }

  List<Entry> entries_;
  std::size_t size_ = 0;
};

struct Term {
  enum class Kind : std::uint32_t {
    operation,  // The tag holds the bits of a leaf, the number of a rule, or the place of a result.
    branch,     // The operand is its condition, and the tag its number.
    choice,     // Its third operand if the first, a branch, has the outcome in the tag, and else its second.
  };

  Kind kind = Kind::operation;
  Op op = Op::copy;
  std::uint64_t tag = 0;
  std::uint32_t first = 0;  // of its operands
  std::uint32_t count = 0;
  Name name = 0;
};

struct Terms {
  // The first term is this constant, which is the condition of a branch that a path does not come to.
  static constexpr int absent = -1;

  List<Term> terms;
  NodeIds operands;

  [[nodiscard]] NodeId size() const { return static_cast<NodeId>(terms.size()); }
  [[nodiscard]] NodeId operand(NodeId id, std::size_t k) const { return operands[terms[id].first + k]; }
  [[nodiscard]] std::span<const NodeId> operands_of(NodeId id) const {
    return {operands.data() + terms[id].first, terms[id].count};
  }

  // Its operands are those that have been appended since the last term.
  NodeId add(Term::Kind kind, Op op, std::uint64_t tag) {
    const std::uint32_t first = terms.empty() ? 0 : terms.back().first + terms.back().count;
    name(terms.push_back({kind, op, tag, first, static_cast<std::uint32_t>(operands.size()) - first}));
    return size() - 1;
  }

  void name(Term& term) const {
    const auto name_at = [&](std::size_t k) { return k < term.count ? terms[operands[term.first + k]].name : 0; };
    Digest digest = Digest{term.tag, static_cast<std::uint64_t>(term.op)}.add(name_at(0), name_at(1));
    for (std::size_t k = 2; k < term.count; k += 2) {
      digest.add(name_at(k), name_at(k + 1));
    }
    term.name = digest.high;
  }
};

using Rules = List<std::shared_ptr<const Rule>>;

// It follows a graph while that is recorded. The inputs come first, and the last term has all outputs as its operands.
class NamedTrace : public Terms {
 public:
  struct Branch {
    NodeId term;
    const void* site;  // the place of its `if` in the program
    bool outcome;
    std::size_t step;    // its place among `steps`
    Name follows;        // the last condition before it that is not constant, plus the number of those that are
    std::uint32_t twin;  // another with the same condition, or missing
    int twins = 1;
  };

  List<Branch> branches;
  NameTable by_condition;                    // the first of each
  List<std::pair<const void*, bool>> steps;  // the site and the outcome of every branch, however often it repeats
  List<bool> path;                           // those outcomes that a plain trace has, which folds constants
  Indices output_sizes;
  std::size_t black_boxes = 0;
  bool feeds_black_box = false;  // with anything but the time

  // What a term is computed from.
  struct Source {
    Name shape = 0;  // a digest of how it reads the state and the data, whatever the constants and the parameters
    bool is_constant = true;
    bool reads_time = false;
  };

  List<Source> sources;

  void start() {
    terms.clear();
    operands.clear();
    branches.clear();
    by_condition.clear();
    steps.clear();
    path.clear();
    output_sizes.clear();
    black_boxes = 0;
    feeds_black_box = false;
    sources.clear();
    term_of_.clear();
    append(Term::Kind::operation, Op::constant, std::bit_cast<std::uint64_t>(double{absent}));
  }

  [[nodiscard]] NodeId condition(const Branch& branch) const { return operand(branch.term, 0); }

  [[nodiscard]] Name name_of(const Branch& branch) const { return terms[condition(branch)].name; }
  [[nodiscard]] bool reads_state(NodeId id) const { return sources[id].shape != 0; }
  [[nodiscard]] bool is_in_time(NodeId id) const { return !reads_state(id) && sources[id].reads_time; }

  // Takes in the nodes that are new, and returns the term of the node `id`. Equal rules get one number in `rules`.
  NodeId follow(const Graph& graph, Rules& rules, NodeId id = 0) {
    for (auto next = static_cast<NodeId>(term_of_.size()); next < graph.size(); ++next) {
      const auto& [op, in] = graph.nodes[next];
      graph.for_each_operand(next, [&](NodeId operand) { operands.push_back(term_of_[operand]); });
      std::uint64_t tag = has_kind(op, OpKind::leaf) ? std::bit_cast<std::uint64_t>(std::array{in[0], in[1]}) : 0;
      tag = op == Op::result ? next - in[0] - 1 : tag;
      term_of_.push_back(append(Term::Kind::operation, op, op == Op::call ? number_of(graph, next, rules) : tag));
    }
    return term_of_[id];
  }

  void add_branch(NodeId condition, const void* site, bool outcome) {
    steps.push_back({site, outcome});
    path.resize(path.size() + (sources[condition].is_constant ? 0 : 1), outcome);
    const auto next = static_cast<std::uint32_t>(branches.size());
    const std::uint32_t first = by_condition.add(terms[condition].name, next);
    if (first != next) {
      if (branches[first].twins == most_twins && !sources[condition].is_constant) {
        return;
      }
      ++branches[first].twins;
    }
    const bool follows_constant = next > 0 && sources[branches.back().term].is_constant;
    const Name before = follows_constant ? branches.back().follows + 1 : (next > 0 ? name_of(branches.back()) : 0);
    const std::uint32_t twin = first == next ? missing : std::exchange(branches[first].twin, next);
    operands.push_back(condition);
    branches.push_back({append(Term::Kind::branch, Op::copy, next), site, outcome, steps.size() - 1, before, twin});
  }

  void finish(const Graph& graph, Rules& rules) {
    follow(graph, rules);
    for (std::size_t k = 0; k + 1 < graph.outputs.size(); ++k) {
      output_sizes.push_back(static_cast<std::uint32_t>(graph.outputs[k].size()));
      std::for_each(graph.outputs[k].begin(), graph.outputs[k].end(),
                    [&](NodeId id) { operands.push_back(term_of_[id]); });
    }
    append(Term::Kind::operation, Op::copy, Digest().add(output_sizes).high);
  }

  static Node leaf(const Term& term) {
    const auto in = std::bit_cast<std::array<NodeId, 2>>(term.tag);
    return {term.op, {in[0], in[1], 0}};
  }

 private:
  // Neighbouring cells may test the same value by chance, and not on other paths. Any more repeat one test.
  static constexpr int most_twins = 4;

  NodeId append(Term::Kind kind, Op op, std::uint64_t tag) {
    const NodeId id = add(kind, op, tag);
    const Slot slot = leaf(terms[id]).slot();
    Name shape = op == Op::input && (slot == Slot::state || slot == Slot::data) ? terms[id].name : 0;
    bool is_constant = op != Op::input && op != Op::call;
    bool reads_time = op == Op::input && slot == Slot::time;
    for (const NodeId operand : operands_of(id)) {
      const Name part = sources[operand].shape;
      is_constant = is_constant && sources[operand].is_constant;
      reads_time = reads_time || sources[operand].reads_time;
      shape = shape == 0 || part == 0 ? shape | part : Digest{static_cast<Name>(op), 0}.add(shape, part).high;
    }
    const bool is_function = shape != 0 && operand_count(op) == 1;
    sources.push_back(
        {is_function ? Digest{static_cast<Name>(op), 0}.add(shape).high : shape, is_constant, reads_time});
    return id;
  }

  std::uint64_t number_of(const Graph& graph, NodeId id, Rules& rules) {
    const std::shared_ptr<const Rule>& rule = graph.call_of(id).rule;
    if (rule->is_black_box()) {
      ++black_boxes;
      graph.for_each_operand(id, [&](NodeId operand) {
        feeds_black_box = feeds_black_box || !(graph.nodes[operand] == Node::input(Slot::time, 0));
      });
    }
    std::size_t number = 0;
    while (number < rules.size() && !rules[number]->same_as(*rule)) {
      ++number;
    }
    rules.resize(std::max(rules.size(), number + 1), rule);
    return number;
  }

  NodeIds term_of_;  // each node of the graph
};

}  // namespace costate::detail
