// A flow whose points of rest are wanted, with those that have been found. All copies of a problem share one, on all
// threads, so experiments that have the same steady state compute it once. A result is known by the trace of the flow
// and by the numbers that this trace reads, and does not depend on who has computed it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "costate/detail/sensitivity/steady/rest_derivative.hpp"
#include "costate/detail/sensitivity/tangent_problem.hpp"

namespace costate::detail {

// The start and the rates of a flow, recorded at one point.
struct FlowTrace {
  Graph graph{};
  Fingerprint fingerprint{};
  Buffer<double> rates{};
  bool has_branches = false;
  Indices parameters{};  // that the flow may read
  Indices constants{};

  // Whether the flow could change without a change of this trace.
  [[nodiscard]] bool is_opaque() const {
    return has_branches || std::any_of(graph.calls.begin(), graph.calls.end(),
                                       [](const Call& call) { return call.rule->is_black_box(); });
  }
};

// Records the rates at x, or if that is null at the start.
template <Precision Scalar>
FlowTrace trace_flow(const Definition& flow, const FlowInputs& inputs, const Scalar* x = nullptr) {
  FlowTrace trace;
  Recorder recorder(trace.graph, flow.dynamics.name);
  recorder.take(trace.fingerprint, true);
  const auto both = [&](const Arguments& given) {
    Reals start = flow.initial.callable.run(given);
    recorder.output(start);
    Arguments arguments = given;
    for (std::size_t i = 0; i < flow.states; ++i) {
      arguments[Slot::state].push_back(recorder.input(Slot::state, i, x == nullptr ? Recorder::value(start[i]) : x[i]));
    }
    Reals rates = flow.dynamics.run(arguments);
    for (const Real& rate : rates) {
      trace.rates.push_back(Recorder::value(rate));
    }
    return rates;
  };
  const Signature signature{
      .outputs = {{flow.dynamics.name, both}}, .parameters = flow.parameters, .constants = flow.constants};
  signature.trace(recorder, Inputs<Scalar>{.parameters = inputs.parameters.data(),
                                           .constants = inputs.constants.data(),
                                           .time = inputs.origin});
  trace.has_branches = !recorder.branches().empty();
  const List<bool> is_read = feeds_output(trace.graph);
  for (NodeId id = 0; id < trace.graph.size(); ++id) {
    const Node& node = trace.graph.nodes[id];
    if (node.op == Op::input && (is_read[id] || trace.has_branches) &&
        (node.slot() == Slot::parameters || node.slot() == Slot::constants)) {
      (node.slot() == Slot::parameters ? trace.parameters : trace.constants).push_back(node.in[1]);
    }
  }
  return trace;
}

template <Precision Scalar>
class Flow {
 public:
  using Trace = std::shared_ptr<const FlowTrace>;

  // What is known for one trace and one set of inputs. A part that has been set does not change.
  struct Result {
    Trace trace;
    FlowInputs inputs;
    std::mutex mutex{};
    std::optional<Rest> rest{};
    std::optional<List<RestSlope>> slopes{};   // for the parameters of the trace
    std::optional<FlowTrace> trace_at_rest{};  // of an opaque flow
  };

  // The definition has only dynamics, an initial callable and constants. `subject` is the call that messages name.
  Flow(Definition definition, std::string subject) : definition_(std::move(definition)), subject_(std::move(subject)) {
    // The elimination takes time in proportion to the square of the size at least.
    constexpr std::size_t most_states = 20'000;
    if (definition_.states > most_states) {
      fail(ErrorKind::limit, subject_, " takes at most ", most_states, " states, and the problem has ",
           definition_.states, "; use initial_condition, or simulate a fixed time");
    }
  }

  [[nodiscard]] const Definition& definition() const { return definition_; }
  [[nodiscard]] const std::string& subject() const { return subject_; }

  // The inputs that the trace does not read must be zero.
  std::shared_ptr<const Result> find(const Trace& trace, FlowInputs inputs, bool with_slopes) {
    const std::shared_ptr<Result> result = result_for(trace, std::move(inputs));
    const std::lock_guard lock(result->mutex);
    if (result->rest && (result->slopes || !with_slopes)) {
      return result;
    }
    std::unique_ptr<Worker> worker = take_worker();
    try {
      complete(*worker, *result, with_slopes);
    } catch (const Error&) {
      give_back(std::move(worker));
      throw;
    }
    give_back(std::move(worker));
    return result;
  }

  // A callable may have captured something that has changed since a result was found. If the trace cannot show that,
  // the flow is recorded at the point of rest too. `own` is the caller's copy of the definition.
  void forget_if_stale(const Trace& trace, FlowInputs inputs, const Definition& own) {
    const std::shared_ptr<Result> result = result_for(trace, std::move(inputs));
    const std::lock_guard lock(result->mutex);
    if (!result->trace_at_rest) {
      return;
    }
    const FlowTrace now = trace_flow<Scalar>(own, result->inputs, result->rest->point.x.data());
    if (now.fingerprint != result->trace_at_rest->fingerprint || now.rates != result->trace_at_rest->rates) {
      const std::lock_guard lock_of_list(mutex_);
      std::replace(results_.begin(), results_.end(), result, make_result(trace, result->inputs));
    }
  }

  // The flow of x together with its tangent, for second derivatives. Its last constants are the direction in p.
  std::shared_ptr<Flow> with_tangent() {
    const std::lock_guard lock(mutex_);
    if (!with_tangent_) {
      Definition extended = TangentProblem(definition_, false).definition();
      extended.terminal_costs.clear();
      with_tangent_ = std::make_shared<Flow>(std::move(extended), subject_);
    }
    return with_tangent_;
  }

 private:
  // It serves one thread at a time.
  struct Worker {
    explicit Worker(const Definition& shared) : definition(shared), flow(shared) {}

    Definition definition;  // a copy, since a callable may change itself
    FlowEngine<Scalar> flow;
    FlowTraits traits;
    Trace trace;  // that the traits belong to, with these constants
    Buffer<double> constants;
  };

  static std::shared_ptr<Result> make_result(const Trace& trace, FlowInputs inputs) {
    auto result = std::make_shared<Result>();
    result->trace = trace;
    result->inputs = std::move(inputs);
    return result;
  }

  // The latest results are kept, as many as fit in about 128 MB.
  [[nodiscard]] std::size_t capacity() const {
    constexpr std::size_t most_numbers = std::size_t{1} << 24;
    constexpr std::size_t most_results = 64;
    const std::size_t numbers = definition_.states * (definition_.states + definition_.parameters);
    return std::clamp<std::size_t>(most_numbers / numbers, 2, most_results);
  }

  std::shared_ptr<Result> result_for(const Trace& trace, FlowInputs inputs) {
    const std::lock_guard lock(mutex_);
    std::size_t k = 0;
    while (k < results_.size() &&
           !(results_[k]->inputs.parameters == inputs.parameters && results_[k]->inputs.constants == inputs.constants &&
             results_[k]->inputs.origin == inputs.origin && results_[k]->trace->fingerprint == trace->fingerprint)) {
      ++k;
    }
    if (k == results_.size()) {
      results_.resize(std::min(k + 1, capacity()));
      k = results_.size() - 1;
      results_[k] = make_result(trace, std::move(inputs));
    }
    for (; k > 0; --k) {
      results_[k].swap(results_[k - 1]);
    }
    return results_[0];
  }

  std::unique_ptr<Worker> take_worker() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      return std::make_unique<Worker>(definition_);
    }
    std::unique_ptr<Worker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }

  void give_back(std::unique_ptr<Worker> worker) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(worker));
  }

  // With branches, one trace says nothing of the other paths.
  [[nodiscard]] FlowTraits traits_of(const FlowTrace& trace, const Buffer<double>& constants) const {
    const Graph rates = extract(trace.graph, {trace.graph.outputs[1]});
    const bool reads_time = !used_inputs(rates, Slot::time).empty();
    if (trace.has_branches) {
      return {{{}, List<bool>(definition_.states, false)}, false, reads_time};
    }
    return {ConservationSearch::of(trace.graph, constants), is_affine_in_state(rates) && !reads_time, reads_time};
  }

  void complete(Worker& worker, Result& result, bool with_slopes) const {
    const FlowInputs& inputs = result.inputs;
    if (!result.rest) {
      if (!worker.trace || worker.trace->fingerprint != result.trace->fingerprint ||
          worker.constants != inputs.constants) {
        worker.traits = traits_of(*result.trace, inputs.constants);
        worker.trace = result.trace;
        worker.constants = inputs.constants;
      }
      worker.flow.begin(inputs);
      result.rest = RestSearch<Scalar>(worker.flow, worker.traits, subject_).run();
      if (result.trace->is_opaque()) {
        result.trace_at_rest = trace_flow<Scalar>(worker.definition, inputs, result.rest->point.x.data());
      }
    }
    if (with_slopes) {
      worker.flow.begin(inputs);
      result.slopes = RestDerivative<Scalar>(worker.flow, *result.rest).columns(result.trace->parameters);
    }
  }

  Definition definition_;
  std::string subject_;
  std::mutex mutex_;                       // for the three members below
  List<std::shared_ptr<Result>> results_;  // the one that was used last comes first
  List<std::unique_ptr<Worker>> idle_;
  std::shared_ptr<Flow> with_tangent_;
};

}  // namespace costate::detail
