// Runs callables on a recorder, and turns their graph into a path.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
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
  bool merges_paths = false;  // see path_merger.hpp
  MemberLanes lanes{};        // The sizes above are those of one member, and the first member is the one traced.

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
    Buffer<Scalar> of_first;
    for (std::size_t k = 0; k < argument_count; ++k) {
      const auto slot = static_cast<Slot>(k);
      if (shared == nullptr || (slot != Slot::parameters && slot != Slot::constants)) {
        const Scalar* values = slot == Slot::time ? &time : inputs.vector(slot);
        if (const std::size_t stride = lanes.count_in(slot); stride > 1) {
          of_first.resize(counts[k]);
          for (std::size_t i = 0; i < counts[k]; ++i) {
            of_first[i] = values[i * stride];
          }
          values = of_first.data();
        }
        arguments[slot] = recorder.inputs(slot, values, counts[k]);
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
struct Tracer {
  Signature signature;
  Backend backend;
  LoopCompiler<Scalar> loop_compiler;
  SharedParameters* shared;  // may be null
  std::size_t compilations = 0;
  Care care{};

  // The last output holds the conditions of the branches.
  void run(Recorder& recorder, const Inputs<Scalar>& inputs) const {
    signature.trace(recorder, inputs, shared == nullptr ? nullptr : &shared->at(inputs.parameters));
    recorder.output(recorder.branches());
  }

  std::unique_ptr<Path<Scalar>> compile(Graph graph) {
    ++compilations;
    return std::make_unique<Path<Scalar>>(std::move(graph), signature.states, signature.form, signature.all_kinks,
                                          backend, loop_compiler, care, signature.lanes);
  }
};

// Overrules the comparisons that rounding would decide, because the state lies on their surface.
template <Precision Scalar>
class Arbiter {
 public:
  virtual ~Arbiter() = default;
  virtual void overrule(Path<Scalar>& path, Scalar* regions, Scalar* conditions) = 0;
};

// The regions of a path at one point, and the conditions of its branches.
template <Precision Scalar>
struct ProbeResults {
  Buffer<Scalar> regions{};
  Buffer<Scalar> conditions{};
  Arbiter<Scalar>* arbiter = nullptr;

  // The conditions never get fewer, so a path that has been probed before needs no count of its branches.
  void run(Path<Scalar>& path, const Inputs<Scalar>& inputs, std::size_t branches = 0) {
    regions.resize(path.switches().size());
    conditions.resize(std::max(conditions.size(), branches));
    path.kernel(Derived::probe)(inputs, {regions.data(), conditions.data()});
    if (arbiter != nullptr) {
      arbiter->overrule(path, regions.data(), conditions.data());
    }
  }
};

}  // namespace costate::detail
