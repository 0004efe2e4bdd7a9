// Callables as a cache of traced paths. A path is valid where its branches come out as recorded. Once in each solve it
// is also recorded again and compared, because a callable may have captured something that has changed since.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/functions/path.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

// Each callable gives one output. The sizes are those of the slots that they read.
struct Signature {
  List<Callable> outputs{};
  std::size_t states = 0;
  std::size_t data = 0;
  Form form = Form::point;
  bool all_kinks = false;
  std::size_t parameters = 0;
  List<Constants> constants{};

  [[nodiscard]] std::array<std::size_t, argument_count> sizes() const {
    std::size_t values = 0;
    for (const Constants& block : constants) {
      values += block.initial_values().size();
    }
    return {states, parameters, 1, values, data, form == Form::implicit_dynamics ? states : 0, 0};
  }

  // Runs the callables at these inputs. With `shared` parameters, these and the constants cost only where they are
  // read.
  template <Precision Scalar>
  void trace(Recorder& recorder, const Inputs<Scalar>& inputs, const Vector<>* shared = nullptr) const {
    const auto time = static_cast<Scalar>(inputs.time);
    Arguments arguments(shared);
    const auto counts = sizes();
    for (std::size_t k = 0; k < argument_count; ++k) {
      const auto slot = static_cast<Slot>(k);
      if (shared == nullptr || (slot != Slot::parameters && slot != Slot::constants)) {
        arguments[slot] = recorder.inputs(slot, slot == Slot::time ? &time : inputs.vector(slot), counts[k]);
      }
    }
    if (shared != nullptr && parameters > 0) {
      recorder.accept_shared_parameters(*shared->data());
    }
    recorder.provide_constants([&](const void* key, std::size_t index) {
      const std::size_t entry = offset_of(key, constants) + index;
      return shared == nullptr ? arguments[Slot::constants][entry]
                               : recorder.input(Slot::constants, entry, inputs.constants[entry]);
    });
    for (const Callable& callable : outputs) {
      recorder.rename(callable.name);
      recorder.output(callable.run(arguments));
    }
  }
};

// The parameters of one solve, made once for all the callables that each read a few of them.
class SharedParameters {
 public:
  explicit SharedParameters(std::size_t size) : reals_(static_cast<Eigen::Index>(size)) {}

  void expire() { source_ = nullptr; }

  template <Precision Scalar>
  const Vector<>& at(const Scalar* values) {
    if (std::exchange(source_, values) != values) {
      Recorder::make_shared_parameters(values, {reals_.data(), static_cast<std::size_t>(reals_.size())});
    }
    return reals_;
  }

 private:
  Vector<> reals_;
  const void* source_ = nullptr;
};

template <Precision Scalar>
class TracedFunction {
 public:
  static constexpr std::size_t kept_paths = 256;  // from one solve to the next
  static constexpr std::size_t max_paths = 4096;  // in one solve

  TracedFunction(Signature signature, Backend backend, LoopCompiler<Scalar> loop_compiler = nullptr,
                 SharedParameters* shared = nullptr)
      : signature_(std::move(signature)), backend_(backend), loop_compiler_(loop_compiler), shared_(shared) {}

  [[nodiscard]] const std::string& name() const { return signature_.outputs[0].name; }
  [[nodiscard]] std::size_t compilations() const { return compilations_; }

  // Starts a new solve. Paths handed out before are no longer valid.
  void expire() {
    if (entries_.size() > kept_paths) {
      entries_.clear();
    }
    for (Entry& entry : entries_) {
      entry.checked = false;
    }
    latest_ = 0;
  }

  void forget_pivots() {
    for (Entry& entry : entries_) {
      entry.path->forget_pivots();
    }
  }

  // The mode that these inputs are in. Its regions last until the next call.
  Mode<Scalar> select(const Inputs<Scalar>& inputs) {
    prefix_.clear();
    if (entries_.empty() || !entries_[latest_].checked) {
      find(inputs);
    }
    while (!entries_[latest_].path->switches().empty() || !entries_[latest_].outcomes.empty()) {
      if (follows(entries_[latest_], inputs)) {
        break;
      }
      find(inputs);
    }
    return {entries_[latest_].path.get(), regions_.data()};
  }

  // The path of these inputs, with its switches not frozen.
  Graph whole_graph(const Inputs<Scalar>& inputs) { return record(inputs, {}, true).graph; }

  // After select().
  [[nodiscard]] bool has_branches() const { return !entries_[latest_].outcomes.empty(); }

  // Likewise: whether a formula of the path may cancel.
  [[nodiscard]] bool has_divisors() const { return !entries_[latest_].path->divisors().empty(); }

 private:
  struct Trace {
    Graph graph{};
    Fingerprint fingerprint{};
    List<bool> outcomes{};
  };

  struct Entry {
    Fingerprint fingerprint;
    List<bool> outcomes;
    std::unique_ptr<Path<Scalar>> path;
    bool checked = true;
  };

  // Whether the inputs take this path. If not, `prefix_` receives their outcomes up to the first that differs. Those
  // already there are settled, so that the search ends even if two paths round one comparison differently.
  bool follows(Entry& entry, const Inputs<Scalar>& inputs) {
    regions_.resize(entry.path->switches().size());
    conditions_.resize(entry.outcomes.size());
    entry.path->kernel(Derived::probe)(inputs, {regions_.data(), conditions_.data()});
    for (std::size_t k = prefix_.size(); k < conditions_.size(); ++k) {
      prefix_.push_back(conditions_[k] != 0);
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
      } else if (entry.checked || record(inputs, entry.outcomes, false).fingerprint == entry.fingerprint) {
        entry.checked = true;
        return;
      } else {
        entry = std::move(entries_.back());
        entries_.pop_back();
      }
    }
    if (entries_.size() == max_paths) {
      fail(ErrorKind::limit, name(), " took more than ", max_paths,
           " different paths in one solve; write its branches with where(), min() or max(), which add no paths");
    }
    Trace trace = record(inputs, prefix_, true);
    auto path = std::make_unique<Path<Scalar>>(std::move(trace.graph), signature_.states, signature_.form,
                                               signature_.all_kinks, backend_, loop_compiler_);
    entries_.push_back({std::move(trace.fingerprint), std::move(trace.outcomes), std::move(path)});
    ++compilations_;
  }

  Trace record(const Inputs<Scalar>& inputs, const List<bool>& forced, bool with_graph) {
    Trace trace;
    Recorder recorder(trace.graph, name(), forced);
    recorder.take(trace.fingerprint, with_graph || reads_its_trace_);
    signature_.trace(recorder, inputs, shared_ == nullptr ? nullptr : &shared_->at(inputs.parameters));
    recorder.output(recorder.branches());
    reads_its_trace_ = reads_its_trace_ || recorder.was_read();
    trace.outcomes = recorder.outcomes();
    return trace;
  }

  Signature signature_;
  Backend backend_;
  LoopCompiler<Scalar> loop_compiler_;
  SharedParameters* shared_;
  List<Entry> entries_;
  std::size_t latest_ = 0;
  std::size_t compilations_ = 0;
  bool reads_its_trace_ = false;  // as a callable does that records its own derivatives
  List<bool> prefix_;
  Buffer<Scalar> regions_;
  Buffer<Scalar> conditions_;
};

}  // namespace costate::detail
