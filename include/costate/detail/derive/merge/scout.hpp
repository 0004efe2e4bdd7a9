// Finds the paths that a solution has yet to take, so that one merged graph serves them all.
//
// A callable may rely on its comparisons, to stay inside a table for example, so it is not sent just anywhere:
//
// - A branch in time alone is never forced. The callable is traced at the later times at which such a branch turns.
// - A branch in the state is forced the other way, one at a time, only if the same `if` goes that way for another state
//   in the present call. It never is if the callable searches, by comparing one quantity with several thresholds, or if
//   it hands the user's functions anything but the time.
// - An `if` on the state that goes only one way in the present call, as a check does, is kept to that way.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "costate/detail/base/span.hpp"
#include "costate/detail/derive/merge/merged_graph.hpp"

namespace costate::detail {

class Scout {
 public:
  // Runs the callable at the present state and this time.
  using Run = std::function<void(Recorder&, double time)>;
  // Gives the value of an input there.
  using Input = std::function<double(const Node&)>;

  [[nodiscard]] MergedGraph& merged() { return merged_; }

  // Returns the path at this time if the merged graph has its formulas, and else null. That graph has these outcomes.
  const List<bool>* covered_path(const Run& run, double time, const Outcomes& outcomes) {
    steering_.clear();
    merged_.follow(outcomes, steering_);
    trace(run, time, trial_);
    return merged_.computes(trial_, steering_) ? &trial_.path : nullptr;
  }

  // Takes in `path`, which is that at the start of `times`, and the paths around it. `outcomes` are those of the path
  // before it in the merged graph, and become its own. Times that are a `tick` apart are clearly different.
  void explore(const Run& run, const Input& input, const Span& times, double tick, const List<bool>& path,
               Outcomes& outcomes) {
    NamedTrace present;
    for (bool is_in = false; !is_in;) {
      steering_.clear();
      trace(run, times.start, present, path);
      merged_.is_search = merged_.is_search || searches(present);
      is_in = !is_full() && merged_.absorb(present, outcomes) != MergedGraph::Change::refused;
      if (!is_in) {
        merged_ = {};
      }
    }
    steer_like(present);
    force_branches(run, times.start, present, outcomes, 0, 0);
    trial_ = std::move(present);
    Outcomes later = outcomes;
    double t = times.start;
    for (std::size_t idle = 0; idle < most_idle_times && !is_full();) {
      t = next_turn(input, {t, times.end}, tick);
      if (!times.before(t, times.end)) {
        break;
      }
      const MergedGraph::Change change = try_path(run, t, trial_, later);
      idle = change == MergedGraph::Change::refused ? most_idle_times
                                                    : (change == MergedGraph::Change::none ? idle + 1 : 0);
    }
  }

 private:
  // Evaluation should not cost much more than that of one path, so a graph is full at this many times the largest trace
  // and some. It is then begun afresh.
  static constexpr std::size_t most_growth = 4;
  static constexpr std::size_t spare_terms = 2000;
  // Looking ahead ends after this many times in a row that bring nothing new.
  static constexpr std::size_t most_idle_times = 16;
  // Forced branches are nested this deep, so that a loop that a forced branch prolongs comes to an end.
  static constexpr int deepest_nesting = 4;
  // A secant this long finds a zero to within a tick.
  static constexpr double secant_ticks = 1e4;

  [[nodiscard]] bool is_full() const { return merged_.order.size() > most_growth * largest_trace_ + spare_terms; }

  static Name name_of(const void* site, Name more) { return Digest().add(reinterpret_cast<Name>(site), more).high; }
  [[nodiscard]] bool goes(const void* site, bool way) const { return ways_.find(name_of(site, way ? 1 : 0)) == 0; }

  // A path of the solution follows `path` if there is one, and else `steering_`.
  void trace(const Run& run, double time, NamedTrace& named, const List<bool>& path = {}) {
    record(run, time, named, [&](NodeId condition, const void* /*site*/, bool outcome) {
      const bool is_given = !named.sources[condition].is_constant && named.path.size() < path.size();
      return is_given ? path[named.path.size()] : steered(named, condition).value_or(outcome);
    });
  }

  [[nodiscard]] std::optional<bool> steered(const NamedTrace& named, NodeId condition) const {
    const std::uint32_t known = steering_.find(named.terms[condition].name);
    return known == missing ? std::nullopt : std::optional(known != 0);
  }

  void record(const Run& run, double time, NamedTrace& named, const Recorder::Steering& steer) {
    named.start();
    Recorder recorder(graph_);
    recorder.unfold_constants();
    recorder.steer([&](NodeId node, const void* site, bool outcome) {
      const NodeId condition = named.follow(graph_, merged_.rules, node);
      outcome = steer(condition, site, outcome);
      named.add_branch(condition, site, outcome);
      return outcome;
    });
    run(recorder, time);
    named.finish(graph_, merged_.rules);
    largest_trace_ = std::max<std::size_t>(largest_trace_, named.size());
  }

  // A trial follows `model` up to the step `turned`, and takes the other way there. The branches that this changes keep
  // their outcomes too, as long as the same ones come up, so that all that differs has one cause.
  MergedGraph::Change try_path(const Run& run, double time, NamedTrace& named, Outcomes& outcomes,
                               const NamedTrace* model = nullptr, std::size_t turned = 0) {
    const auto steer = [&](NodeId condition, const void* site, bool outcome) {
      const std::size_t step = named.steps.size();
      model = model != nullptr && step < model->steps.size() && model->steps[step].first == site ? model : nullptr;
      if (model != nullptr && step <= turned) {
        return model->steps[step].second != (step == turned);
      }
      if (const std::optional<bool> known = steered(named, condition); known || named.is_in_time(condition)) {
        return known.value_or(outcome);
      }
      const bool is_one_way = named.reads_state(condition) && goes(site, !outcome) && !goes(site, outcome);
      return model != nullptr ? model->steps[step].second : outcome != is_one_way;
    };
    try {
      record(run, time, named, steer);
    } catch (...) {
      return MergedGraph::Change::refused;  // The solution will report it, if it gets there.
    }
    return merged_.absorb(named, outcomes);
  }

  // Trials keep the outcomes that the present call has for its branches in the state.
  void steer_like(const NamedTrace& present) {
    ways_.clear();
    for (const NamedTrace::Branch& branch : present.branches) {
      ways_.add(name_of(branch.site, branch.outcome ? 1 : 0), 0);
      if (present.reads_state(branch.term)) {
        steering_.add(present.name_of(branch), branch.outcome ? 1 : 0);
      }
    }
  }

  static bool searches(const NamedTrace& named) {
    NameTable compared;
    return std::any_of(named.branches.begin(), named.branches.end(), [&](const NamedTrace::Branch& branch) {
      const Name shape = named.sources[branch.term].shape;
      const std::uint32_t first = named.by_condition.find(named.name_of(branch));
      return shape != 0 && compared.add(name_of(branch.site, shape), first) != first;
    });
  }

  // For a trace that has just been taken in, and the branches of the merged graph from `first` on.
  // NOLINTNEXTLINE(misc-no-recursion): bounded by deepest_nesting
  void force_branches(const Run& run, double time, const NamedTrace& named, const Outcomes& outcomes, std::size_t first,
                      int depth) {
    if (first == merged_.branches.size() || depth == deepest_nesting) {
      return;
    }
    merged_.is_search = merged_.is_search || searches(named);
    const Indices places = merged_.places();
    NamedTrace forced;
    for (std::size_t k = 0; k < places.size() && !merged_.is_search && !named.feeds_black_box && !is_full(); ++k) {
      const NamedTrace::Branch& branch = named.branches[k];
      if (places[k] >= first && named.reads_state(branch.term) && goes(branch.site, !branch.outcome) &&
          !merged_.branches[places[k]].has_taken[branch.outcome ? 0 : 1]) {
        const std::size_t known = merged_.branches.size();
        if (Outcomes others = outcomes;
            try_path(run, time, forced, others, &named, branch.step) != MergedGraph::Change::refused) {
          force_branches(run, time, forced, others, known, depth + 1);
        }
      }
    }
  }

  // A `tick` past the first zero of a comparison of `trial_` in time alone, by the secant, or the end if there is none.
  double next_turn(const Input& input, const Span& times, double tick) {
    const double step = std::copysign(std::min(times.length(), secant_ticks * tick), times.end - times.start);
    double nearest = infinity;
    samples_.resize(trial_.size());
    for (NodeId id = 0; id < trial_.size(); ++id) {
      const Term& term = trial_.terms[id];
      const Node leaf = NamedTrace::leaf(term);
      std::array<double, 2>& sample = samples_[id];
      if (trial_.reads_state(id) || term.op == Op::call || term.op == Op::result || term.op == Op::copy) {
        sample.fill(not_a_number);
      } else if (term.op == Op::input && leaf.slot() == Slot::time) {
        sample = {times.start, times.start + step};
      } else if (term.count == 0) {
        sample.fill(term.op == Op::input ? input(leaf) : leaf.value());
      } else {
        const auto& a = samples_[trial_.operand(id, 0)];
        const auto& b = samples_[trial_.operand(id, term.count > 1 ? 1 : 0)];
        const auto& c = samples_[trial_.operand(id, term.count - 1)];
        sample = {apply(term.op, a[0], b[0], c[0]), apply(term.op, a[1], b[1], c[1])};
        if (has_kind(term.op, OpKind::comparison)) {
          const double steps = (a[0] - b[0]) / ((a[0] - a[1]) - (b[0] - b[1]));
          nearest = steps >= 0 ? std::min(nearest, steps) : nearest;
        }
      }
    }
    return std::isfinite(nearest) ? times.start + nearest * step + std::copysign(tick, step) : times.end;
  }

  MergedGraph merged_;
  Graph graph_;
  NamedTrace trial_;
  NameTable steering_;  // the outcome for each condition
  NameTable ways_;      // the outcomes that each `if` has in the present call
  std::size_t largest_trace_ = 0;
  List<std::array<double, 2>> samples_;
};

}  // namespace costate::detail
