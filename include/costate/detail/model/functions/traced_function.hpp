// Callables as a cache of traced paths. A path is valid where its branches come out as recorded. Once in each solve it
// is also recorded again and compared, because a callable may have captured something that has changed since.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/functions/path_merger.hpp"

namespace costate::detail {

template <Precision Scalar>
class TracedFunction {
 public:
  static constexpr std::size_t kept_paths = 256;  // from one solve to the next
  static constexpr std::size_t max_paths = 4096;  // in one solve

  TracedFunction(Signature signature, Backend backend, LoopCompiler<Scalar> loop_compiler = nullptr,
                 SharedParameters* shared = nullptr)
      : tracer_{std::move(signature), backend, loop_compiler, shared} {}

  [[nodiscard]] const std::string& name() const { return tracer_.signature.outputs[0].name; }
  [[nodiscard]] std::size_t compilations() const { return tracer_.compilations; }

  // Starts a new solve. Paths handed out before are no longer valid.
  void expire() {
    if (entries_.size() > kept_paths) {
      entries_.clear();
    }
    if (derived_.size() > kept_paths) {
      derived_.clear();
    }
    for (Entry& entry : entries_) {
      entry.checked = false;
    }
    latest_ = 0;
    if (merger_) {
      merger_->expire();
    }
  }

  [[nodiscard]] const Care& care() const { return tracer_.care; }

  // Changes between the paths with care and those without. A new solve must follow.
  void take_care(const Care& care) {
    tracer_.care = care;
    std::swap(entries_, other_entries_);
    std::swap(derived_, other_derived_);
    std::swap(merger_, other_merger_);
    expire();
  }

  // Whether something holds for one of the single paths that have been traced.
  template <std::predicate<const Path<Scalar>&> Holds>
  [[nodiscard]] bool any_path(Holds holds) const {
    return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) { return holds(*entry.path); });
  }

  void foresee(const Outlook& outlook) { outlook_ = outlook; }

  void forget_pivots() {
    for (List<Entry>* const entries : {&entries_, &other_entries_}) {
      for (Entry& entry : *entries) {
        entry.path->forget_pivots();
      }
    }
    for (List<DerivedPath>* const paths : {&derived_, &other_derived_}) {
      for (DerivedPath& derived : *paths) {
        if (derived.path) {
          derived.path->forget_pivots();
        }
      }
    }
    for (PathMerger<Scalar>* const merger : {merger_.get(), other_merger_.get()}) {
      if (merger != nullptr) {
        merger->forget_pivots();
      }
    }
  }

  // The mode that these inputs are in. Its regions last until the next call.
  Mode<Scalar> select(const Inputs<Scalar>& inputs, Arbiter<Scalar>* arbiter = nullptr) {
    probe_.arbiter = arbiter;
    selected_ = merger_ ? merger_->find(tracer_, inputs, probe_) : nullptr;
    if (selected_ == nullptr) {
      const Entry& entry = select_single(inputs);
      selected_ = merger_ ? merger_->note(tracer_, inputs, outlook_, entry, probe_) : entry.path.get();
    }
    return {selected_, probe_.regions.data()};
  }

  // A path that the caller derives from those of this function, and that `key` identifies. It is null if `derive` gives
  // no graph.
  template <std::invocable Derive>
  Path<Scalar>* derived(const List<int>& key, Derive derive) {
    for (const DerivedPath& known : derived_) {
      if (known.key == key) {
        return known.path.get();
      }
    }
    require_room(derived_.size());
    std::optional<Graph> graph = derive();
    return derived_.push_back({key, graph ? tracer_.compile(std::move(*graph)) : nullptr}).path.get();
  }

  // For such keys. The address of a path would not do, since a later path may get it.
  int new_serial_number() { return ++serial_numbers_; }

  // The path of these inputs, with its switches not frozen.
  Graph whole_graph(const Inputs<Scalar>& inputs) { return record(inputs, {}, true).graph; }

  // After select().
  [[nodiscard]] bool has_branches() const { return !entries_[latest_].outcomes.empty(); }

  // Likewise: whether a formula of the path may cancel.
  [[nodiscard]] bool has_divisors() const { return !selected_->divisors().empty(); }

 private:
  struct Trace {
    Graph graph{};
    Fingerprint fingerprint{};
    List<bool> outcomes{};
  };

  struct Entry : SinglePath<Scalar> {
    bool checked = true;
  };

  struct DerivedPath {
    List<int> key;
    std::unique_ptr<Path<Scalar>> path;
  };

  void require_room(std::size_t paths) const {
    if (paths == max_paths) {
      fail(ErrorKind::limit, name(), " took more than ", max_paths,
           " different paths in one solve; write its branches with where(), min() or max(), which add no paths");
    }
  }

  const Entry& select_single(const Inputs<Scalar>& inputs) {
    prefix_.clear();
    if (entries_.empty() || !entries_[latest_].checked) {
      find(inputs);
    }
    while ((!entries_[latest_].path->switches().empty() || has_branches()) && !follows(entries_[latest_], inputs)) {
      find(inputs);
    }
    return entries_[latest_];
  }

  // Whether the inputs take this path. If not, `prefix_` receives their outcomes up to the first that differs. Those
  // already there are settled, so that the search ends even if two paths round one comparison differently.
  bool follows(Entry& entry, const Inputs<Scalar>& inputs) {
    probe_.run(*entry.path, inputs, entry.outcomes.size());
    for (std::size_t k = prefix_.size(); k < entry.outcomes.size(); ++k) {
      prefix_.push_back(probe_.conditions[k] != 0);
      if (prefix_[k] != entry.outcomes[k]) {
        return false;
      }
    }
    return true;
  }

  // Makes `latest_` a checked path that starts with `prefix_`.
  void find(const Inputs<Scalar>& inputs) {
    for (latest_ = 0; latest_ < entries_.size();) {
      Entry& entry = entries_[latest_];
      if (entry.outcomes.size() < prefix_.size() ||
          !std::equal(prefix_.begin(), prefix_.end(), entry.outcomes.begin())) {
        ++latest_;
      } else if (entry.checked || is_fresh(entry, inputs)) {
        entry.checked = true;
        return;
      } else {
        entry = std::move(entries_.back());
        entries_.pop_back();
      }
    }
    require_room(entries_.size());
    Trace trace = record(inputs, prefix_, true);
    if (!merger_ && tracer_.signature.merges_paths && !trace.outcomes.empty()) {
      merger_ = std::make_unique<PathMerger<Scalar>>();
    }
    const std::size_t nodes = trace.graph.size();
    entries_.push_back(
        {{std::move(trace.fingerprint), std::move(trace.outcomes), nodes, tracer_.compile(std::move(trace.graph))}});
  }

  bool is_fresh(const Entry& entry, const Inputs<Scalar>& inputs) {
    const Trace trace = record(inputs, entry.outcomes, false);
    return trace.fingerprint == entry.fingerprint && trace.outcomes == entry.outcomes;
  }

  // The first branches take the `forced` outcomes, and the rest follow the values.
  Trace record(const Inputs<Scalar>& inputs, const List<bool>& forced, bool with_graph) {
    Trace trace;
    Recorder recorder(trace.graph, name());
    recorder.take(trace.fingerprint, with_graph || reads_its_trace_);
    recorder.steer([&](NodeId /*condition*/, const void* /*site*/, bool outcome) {
      return trace.outcomes.push_back(trace.outcomes.size() < forced.size() ? forced[trace.outcomes.size()] : outcome);
    });
    tracer_.run(recorder, inputs);
    reads_its_trace_ = reads_its_trace_ || recorder.was_read();
    return trace;
  }

  Tracer<Scalar> tracer_;
  List<Entry> entries_;
  List<DerivedPath> derived_;
  int serial_numbers_ = 0;
  std::size_t latest_ = 0;
  Path<Scalar>* selected_ = nullptr;
  bool reads_its_trace_ = false;                // as a callable does that records its own derivatives
  std::unique_ptr<PathMerger<Scalar>> merger_;  // null until the callable branches
  List<Entry> other_entries_;                   // these three wait while take_care() has chosen the others
  List<DerivedPath> other_derived_;
  std::unique_ptr<PathMerger<Scalar>> other_merger_;
  Outlook outlook_;
  List<bool> prefix_;
  ProbeResults<Scalar> probe_;
};

}  // namespace costate::detail
