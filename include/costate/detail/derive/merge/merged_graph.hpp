// Many paths through one callable as a single graph, in which each `if` has become a choice between two terms.
//
// A path is taken in by comparing it with the graph from the outputs down. Where the two part, a choice is put in, on a
// branch that went the other way in a neighbouring path. Independent branches then add up, and the graph is right for
// combinations that it has never seen. That is only a guess, since a callable may keep plain numbers between its
// branches. So nothing relies on it: a combination is used only after computes() has compared it with its own trace.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <span>
#include <utility>

#include "costate/detail/derive/merge/named_trace.hpp"

namespace costate::detail {

// For each branch of a merged graph: 0, 1 or Terms::absent.
using Outcomes = List<std::int8_t>;

class MergedGraph : public Terms {
 public:
  struct Branch {
    NodeId term;
    Name key;  // by which it is known when its condition has changed
    std::array<bool, 2> has_taken{};
    Name follows = 0;  // as in the latest trace that had it
  };

  enum class Change { none, some, refused };

  List<Branch> branches;
  NodeIds order;  // the terms in use, each after its operands
  NodeId root = 0;
  Indices output_sizes;
  Rules rules;
  bool is_search = false;  // whether the callable compares one state with several thresholds

  // The branch of the graph for each of the latest trace that was taken in.
  [[nodiscard]] const Indices& places() const { return places_; }

  // Takes in a trace. `outcomes` are those of a neighbouring path, and become its own.
  Change absorb(const NamedTrace& trace, Outcomes& outcomes) {
    if (order.empty()) {
      start(trace);
    }
    if (trace.black_boxes != black_boxes_ || trace.output_sizes != output_sizes) {
      return Change::refused;
    }
    const std::size_t known = branches.size();
    List<Use> uses = match(trace, outcomes);
    const bool is_changed = !std::all_of(uses.begin(), uses.end(), [&](const Use& use) { return agrees(trace, use); });
    if (is_changed && !mend(trace, std::move(uses), outcomes)) {
      branches.resize(known);
      sort();
      return Change::refused;
    }
    for (std::uint32_t k = 0; k < places_.size(); ++k) {
      branches[places_[k]].has_taken[trace.branches[k].outcome ? 1 : 0] = true;
      branches[places_[k]].follows = trace.branches[k].follows;
    }
    return is_changed ? Change::some : Change::none;
  }

  // Follows these outcomes, and lists that of each condition which they come to.
  void follow(const Outcomes& outcomes, NameTable& by_condition) {
    rename(outcomes, [&](std::uint32_t k, Name condition) {
      if (outcomes[k] != absent) {
        by_condition.add(condition, outcomes[k] == 0 ? 0 : 1);
      }
    });
  }

  // After follow(): whether the graph then has the very formulas of this trace, and watches just its conditions.
  [[nodiscard]] bool computes(const NamedTrace& trace, const NameTable& by_condition) const {
    const auto is_watched = [&](const NamedTrace::Branch& branch) {
      return by_condition.find(trace.name_of(branch)) == (branch.outcome ? 1U : 0U);
    };
    return terms[root].name == trace.terms.back().name && trace.black_boxes == black_boxes_ &&
           by_condition.size() == trace.by_condition.size() &&
           std::all_of(trace.branches.begin(), trace.branches.end(), is_watched);
  }

 private:
  // The first few terms that some are computed from, nearest first, with choices followed where `resolved` tells how.
  class Relatives {
   public:
    Relatives(const Terms& terms, std::initializer_list<NodeId> first, const NodeIds& resolved = {}) : terms_(terms) {
      add(first);
      for (std::size_t k = 0; k < count_; ++k) {
        add(terms.operands_of(ids_[k] < resolved.size() ? resolved[ids_[k]] : ids_[k]));
      }
    }

    [[nodiscard]] std::span<const NodeId> ids() const { return {ids_.data(), count_}; }

    [[nodiscard]] NodeId find(Name name) const {
      const auto found = std::ranges::find_if(ids(), [&](NodeId id) { return terms_.terms[id].name == name; });
      return found == ids().end() ? missing : *found;
    }

   private:
    void add(std::span<const NodeId> ids) {
      for (std::size_t k = 0; k < ids.size() && count_ < ids_.size(); ++k) {
        ids_[count_++] = ids[k];
      }
    }

    const Terms& terms_;
    std::array<NodeId, 16> ids_{};
    std::size_t count_ = 0;
  };

  // An operand of the graph, the term of the trace that it should equal, and the term that reads it there.
  struct Use {
    std::uint32_t place;
    NodeId wanted;
    NodeId reader;
  };

  // A branch whose outcome differs from that in the neighbouring path.
  struct Turn {
    NodeId position;  // in the trace
    std::uint32_t branch;
    bool is_new;  // no path has taken that outcome before
  };

  // The leading leaves keep their numbers.
  void start(const NamedTrace& trace) {
    do {
      terms.push_back(trace.terms[size()]);
    } while (trace.terms[size()].op == Op::input);
    leaves_ = size();
    operands.resize(trace.terms.back().count, 0);
    root = add(Term::Kind::operation, Op::copy, trace.terms.back().tag);
    output_sizes = trace.output_sizes;
    black_boxes_ = trace.black_boxes;
  }

  [[nodiscard]] bool agrees(const NamedTrace& trace, const Use& use) const {
    return terms[operands[use.place]].name == trace.terms[use.wanted].name;
  }

  // The place of the operand that a choice takes.
  [[nodiscard]] std::uint32_t taken(const Term& choice, const Outcomes& outcomes) const {
    return choice.first + (std::cmp_equal(outcomes[terms[operands[choice.first]].tag], choice.tag) ? 2 : 1);
  }

  // Names each term for these outcomes. `visit` gets each branch and its condition, before its outcome is read.
  template <std::invocable<std::uint32_t, Name> Visit>
  void rename(const Outcomes& outcomes, Visit visit) {
    resolved_.resize(size());
    for (const NodeId id : order) {
      Term& term = terms[id];
      resolved_[id] = term.kind == Term::Kind::choice ? resolved_[operands[taken(term, outcomes)]] : id;
      if (term.kind == Term::Kind::branch) {
        visit(static_cast<std::uint32_t>(term.tag), terms[operands[term.first]].name);
      } else if (term.kind == Term::Kind::choice) {
        term.name = terms[resolved_[id]].name;
      } else if (term.count > 0) {
        name(term);
      }
    }
  }

  // Paths in time alone, and those of a search, are all traced. They need no guess at what else a condition may be.
  [[nodiscard]] Name key_of(const NamedTrace& trace, const NamedTrace::Branch& branch) const {
    const bool is_local = trace.reads_state(branch.term) ? !is_search : !trace.is_in_time(branch.term);
    return is_local ? reinterpret_cast<std::uintptr_t>(branch.site) : trace.name_of(branch);
  }

  static std::int8_t outcome_of(const NamedTrace& trace, std::uint32_t rank) {
    return static_cast<std::int8_t>(rank == missing ? absent : int{trace.branches[rank].outcome});
  }

  // Pairs each branch with one of the trace that has its condition, the most alike if there are twins. Returns the
  // others that the path comes to.
  Indices pair_by_condition(const NamedTrace& trace, Outcomes& outcomes) {
    const auto distance = [&](std::uint32_t k, std::uint32_t rank) {
      return (branches[k].key == key_of(trace, trace.branches[rank]) ? 0 : 2) +
             (branches[k].follows == trace.branches[rank].follows ? 0 : 1);
    };
    Indices lost;
    places_.assign(trace.branches.size(), missing);
    rename(outcomes, [&](std::uint32_t k, Name condition) {
      std::uint32_t nearest = trace.by_condition.find(condition);
      for (std::uint32_t rank = nearest; rank != missing; rank = trace.branches[rank].twin) {
        nearest = rank != nearest && distance(k, rank) < distance(k, nearest) ? rank : nearest;
      }
      if (nearest != missing || condition == terms[0].name) {
        outcomes[k] = outcome_of(trace, nearest);
      }
      if (nearest != missing &&
          (places_[nearest] == missing || distance(k, nearest) < distance(places_[nearest], nearest))) {
        std::swap(k, places_[nearest]);
      }
      if (k != missing && condition != terms[0].name) {
        lost.push_back(k);
      }
    });
    return lost;
  }

  // Pairs the branches of the trace with those of the graph: by their conditions, then by their keys, and else with new
  // ones. Returns what each branch and each output should then be.
  List<Use> match(const NamedTrace& trace, Outcomes& outcomes) {
    const std::size_t known = branches.size();
    outcomes.resize(known, absent);
    const Outcomes before = outcomes;
    const Indices lost = pair_by_condition(trace, outcomes);
    std::for_each(lost.begin(), lost.end(), [&](std::uint32_t k) { outcomes[k] = absent; });
    turns_.clear();
    for (std::uint32_t rank = 0; rank < places_.size(); ++rank) {
      const NamedTrace::Branch& branch = trace.branches[rank];
      std::uint32_t& k = places_[rank];
      k = k == missing ? find_or_add(trace, branch, lost, outcomes) : k;
      outcomes[k] = outcome_of(trace, rank);
      const bool is_new = !branches[k].has_taken[branch.outcome ? 1 : 0];
      if (k < known && (is_new || (before[k] != outcomes[k] && before[k] != absent))) {
        turns_.push_back({branch.term, k, is_new});
      }
    }
    if (!lost.empty()) {
      rename(outcomes, [](std::uint32_t, Name) {});
    }
    List<Use> uses;
    for (const Branch& branch : branches) {
      uses.push_back({terms[branch.term].first, 0, 0});
    }
    for (std::size_t rank = 0; rank < places_.size(); ++rank) {
      uses[places_[rank]].wanted = trace.condition(trace.branches[rank]);
      uses[places_[rank]].reader = trace.branches[rank].term;
    }
    for (std::uint32_t k = 0; k < terms[root].count; ++k) {
      uses.push_back({terms[root].first + k, trace.operand(trace.size() - 1, k), trace.size() - 1});
    }
    return uses;
  }

  std::uint32_t find_or_add(const NamedTrace& trace, const NamedTrace::Branch& branch, const Indices& lost,
                            Outcomes& outcomes) {
    const Name key = key_of(trace, branch);
    for (const std::uint32_t k : lost) {
      if (branches[k].key == key && outcomes[k] == absent) {
        return k;
      }
    }
    operands.push_back(0);
    branches.push_back({add(Term::Kind::branch, Op::copy, branches.size()), key});
    outcomes.push_back(absent);
    return static_cast<std::uint32_t>(branches.size() - 1);
  }

  // Makes all uses agree, or else leaves the graph as it was and returns false.
  bool mend(const NamedTrace& trace, List<Use> uses, const Outcomes& outcomes) {
    const bool is_first = order.empty();
    if (!is_first && turns_.empty()) {
      return false;
    }
    const NodeIds before = operands;
    NameTable choices;  // Uses of one variable share a choice.
    copies_black_box_ = false;
    for (Use cut : find_cuts(trace, std::move(uses))) {
      const Turn turn = is_first ? Turn{} : cause_of(cut);
      // An outcome that other paths have taken must not change those, so it decides only among all present choices.
      while (!turn.is_new && !is_first && terms[operands[cut.place]].kind == Term::Kind::choice) {
        cut.place = taken(terms[operands[cut.place]], outcomes);
      }
      const NodeId old = operands[cut.place];
      const Name key = Digest{old, turn.branch}.add(trace.terms[cut.wanted].name).high;
      NodeId replacement = choices.find(key);
      if (replacement == missing) {
        replacement =
            copy(trace, cut.wanted, {*this, {old, is_first ? old : operand(branches[turn.branch].term, 0)}, resolved_});
        if (!is_first) {
          append(operands, std::array{branches[turn.branch].term, old, replacement});
          replacement = add(Term::Kind::choice, Op::select, outcomes[turn.branch] == 0 ? 0 : 1);
          terms[replacement].name = trace.terms[cut.wanted].name;
          choices.add(key, replacement);
        }
      }
      operands[cut.place] = replacement;
    }
    if ((is_first || !copies_black_box_) && sort()) {
      return true;
    }
    std::copy(before.begin(), before.end(), operands.begin());
    return false;
  }

  // Walks down both graphs, notes the image of each term of the trace, and returns the uses at which they part.
  List<Use> find_cuts(const NamedTrace& trace, List<Use> uses) {
    images_.assign(trace.size(), missing);
    std::iota(images_.begin(), images_.begin() + leaves_, 0U);
    resolved_.resize(size());
    std::iota(resolved_.begin(), resolved_.begin() + leaves_, 0U);
    NodeIds counterparts(size(), missing);
    std::reverse(uses.begin(), uses.end());
    List<Use> cuts;
    while (!uses.empty()) {
      const Use use = uses.back();
      uses.pop_back();
      const NodeId old = operands[use.place];
      const NodeId id = resolved_[old];
      const bool descends = counterparts[id] == missing;
      if (descends ? !agrees(trace, use) && !corresponds(id, trace, use.wanted)
                   : trace.terms[counterparts[id]].name != trace.terms[use.wanted].name) {
        cuts.push_back(use);
        continue;
      }
      counterparts[id] = use.wanted;
      // A value that is read through a choice is likely to be a variable, which new terms read too.
      NodeId& image = images_[use.wanted];
      image = image == missing || (image == id && id >= leaves_) ? old : image;
      for (std::uint32_t k = 0; descends && k < terms[id].count; ++k) {
        uses.push_back({terms[id].first + k, trace.operand(use.wanted, k), use.wanted});
      }
    }
    // But what a new branch tests is taken as it is, since other cells may have chosen the same value.
    for (const Use& cut : cuts) {
      if (trace.terms[cut.reader].kind == Term::Kind::branch) {
        const Relatives parts(trace, {cut.wanted});
        for (const NodeId tested : parts.ids()) {
          images_[tested] = images_[tested] == missing ? missing : resolved_[images_[tested]];
        }
      }
    }
    return cuts;
  }

  // Whether two terms that differ are one statement of the callable, run on other operands. They are not if one is a
  // part of the other: one path then computes more.
  [[nodiscard]] bool corresponds(NodeId id, const NamedTrace& trace, NodeId wanted) const {
    const Term& term = terms[id];
    const Term& other = trace.terms[wanted];
    return term.count > 0 && term.op == other.op && term.tag == other.tag && term.count == other.count &&
           wanted > turns_[0].position && Relatives(trace, {wanted}).find(term.name) == missing &&
           Relatives(*this, {id}, resolved_).find(other.name) == missing;
  }

  // The last turn before a new term, or else before its reader. One that no path has taken is the likelier cause.
  [[nodiscard]] Turn cause_of(const Use& cut) const {
    const bool is_computed_anew = images_[cut.wanted] == missing && cut.wanted > turns_[0].position;
    Turn cause = turns_[0];
    for (const Turn& turn : turns_) {
      if (turn.position < (is_computed_anew ? cut.wanted : cut.reader) && (turn.is_new || !cause.is_new)) {
        cause = turn;
      }
    }
    return cause;
  }

  // Adds a term of the trace to the graph. `if (y > 0) sum += y` reads the variables that it tests and replaces, with
  // all their choices, and not just their values on this path. So parts are first sought under those `relatives`.
  NodeId copy(const NamedTrace& trace, NodeId wanted, const Relatives& relatives) {
    const auto image_of = [&](NodeId id) {
      const NodeId relative = relatives.find(trace.terms[id].name);
      return relative != missing ? relative : images_[id];
    };
    for (NodeIds pending{wanted}; !pending.empty();) {
      const NodeId id = pending.back();
      const std::size_t count = pending.size();
      for (const NodeId operand : image_of(id) == missing ? trace.operands_of(id) : std::span<const NodeId>()) {
        pending.resize(pending.size() + (image_of(operand) == missing ? 1 : 0), operand);
      }
      if (pending.size() > count) {
        continue;
      }
      pending.pop_back();
      if (image_of(id) == missing) {
        for (const NodeId operand : trace.operands_of(id)) {
          operands.push_back(image_of(operand));
        }
        const Term& term = trace.terms[id];
        images_[id] = add(Term::Kind::operation, term.op, term.tag);
        terms.back().name = term.name;
        copies_black_box_ = copies_black_box_ || (term.op == Op::call && rules[term.tag]->is_black_box());
      }
    }
    return image_of(wanted);
  }

  // Finds the order by a search in depth, and returns false if a term has come to depend on itself.
  bool sort() {
    constexpr std::uint32_t done = missing;
    Indices visited(size(), 0);  // one more than the number of operands that have been looked at
    NodeIds pending;
    order.clear();
    for (std::size_t k = 0; k <= branches.size(); ++k) {
      const NodeId start = k < branches.size() ? branches[k].term : root;
      pending.resize(visited[start] == done ? 0 : 1, start);
      while (!pending.empty()) {
        const NodeId id = pending.back();
        if (const std::uint32_t next = visited[id]++; next == terms[id].count) {
          visited[id] = done;
          order.push_back(id);
          pending.pop_back();
        } else if (const NodeId part = operand(id, next); visited[part] == 0) {
          pending.push_back(part);
        } else if (visited[part] != done) {
          return false;
        }
      }
    }
    return true;
  }

  NodeId leaves_ = 0;
  // The user's functions must not be called where the callable does not call them, so all paths have the same ones.
  std::size_t black_boxes_ = 0;
  NodeIds resolved_;  // for each term, the operation that its choices lead to

  // Of the trace that is being taken in.
  Indices places_;
  List<Turn> turns_;
  NodeIds images_;
  bool copies_black_box_ = false;
};

}  // namespace costate::detail
