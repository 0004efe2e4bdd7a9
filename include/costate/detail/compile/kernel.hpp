// A graph ready to run, as machine code or on the interpreter: at one point, at many points in SIMD lanes, or as the
// loops of a graph of arrays.
//
// With Arithmetics::as_written, machine code performs the interpreter's operations in its order, and gives the same
// bits. With Arithmetics::fastest, in lanes and in loops it fuses products into sums, reorders long sums and has its
// own elementary functions, so it agrees with the interpreter only to rounding. Even then, last_bits.hpp protects the
// values whose last bit could flip a switch or leave the domain of a function.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include "costate/backend.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/find_back_end.hpp"
#include "costate/detail/compile/interleave.hpp"
#include "costate/detail/compile/interpreter.hpp"
#include "costate/detail/compile/loop_compiler.hpp"
#include "costate/detail/compile/packed_divisions.hpp"
#include "costate/detail/compile/schedule.hpp"
#include "costate/detail/compile/vector_math.hpp"
#include "costate/detail/derive/last_bits.hpp"

namespace costate::detail {

template <Precision Scalar>
class Kernel : public TakesArguments<Scalar, Kernel<Scalar>> {
 public:
  // With a `loop_compiler`, the loops of the graph are found and used if they pay.
  Kernel(const Graph& graph, Backend backend, Arithmetics arithmetics = Arithmetics::as_written,
         LoopCompiler<Scalar> loop_compiler = nullptr)
      : slots_read_(slots_read(graph)) {
    if (const std::optional<ArrayGraph> arrays = find_loops(graph, loop_compiler)) {
      loops_ = loop_compiler->compile(*arrays, backend);
    } else {
      prepare(graph, backend, arithmetics, {});
    }
  }

  Kernel(const ArrayGraph& arrays, Backend backend, LoopCompiler<Scalar> loop_compiler)
      : slots_read_(slots_read(arrays.graph)), loops_(loop_compiler->compile(arrays, backend)) {}

  // There is one lane, or they fill a multiple of `narrowest_lane_bytes` and the graph has no calls.
  Kernel(const Graph& graph, Backend backend, const Lanes& lanes, const Placement& placement = {},
         Arithmetics of_one_lane = Arithmetics::fastest)
      : slots_read_(slots_read(graph)), lanes_(lanes) {
    context_.lanes = lanes.count;
    prepare(graph, backend, of_one_lane, placement);
  }

  // Returns the choice that took effect, which is the interpreter if no machine code could be made.
  [[nodiscard]] Backend backend() const { return loops_ ? loops_->backend() : backend_; }
  [[nodiscard]] bool is_native() const { return backend() != Backend::interpreter; }
  [[nodiscard]] bool reads(Slot slot) const { return (slots_read_ & set_of(slot)) != 0; }

  // Allocates now what the interpreter would on its first run. Machine code falls back on it for huge angles.
  void reserve_memory() { workspace_.reserve(program_.workspace.size() * lanes_.count); }

  [[gnu::always_inline]] void run(AddressTable<Scalar>& addresses) {
    addresses.require(slots_read_);
    if (needs_only_code_) [[likely]] {
      run_code(addresses.bases());
    } else if (loops_) {
      loops_->run(addresses);
    } else {
      run_with_care(addresses.bases());
    }
  }

  // Runs the body of a loop on some of its lanes, which must fill a cache line unless there is only one.
  [[gnu::always_inline]] void run(Scalar** bases, std::size_t lanes) {
    context_.lanes = lanes;
    needs_only_code_ ? run_code(bases) : run_with_care(bases);
  }

 private:
  // What machine code is given beside the bases. It reads the first member.
  struct Context {
    std::size_t lanes = 1;
    List<CallSite> calls;
    Buffer<double> scratch;
    std::exception_ptr exception;
  };

  static VectorMath math() { return VectorMath(std::same_as<Scalar, float>); }

#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  [[gnu::always_inline]] void
  run_code(Scalar** bases) {
    bases[workspace_base] = workspace_of_code_.data();
    entry_(bases, &context_);
  }

  [[gnu::noinline]] void run_with_care(Scalar** bases) {
    if (entry_ != nullptr) {
      bases[first_output_base + largest_angle_output] = angles_.data();
      run_code(bases);
    }
    if (entry_ == nullptr || has_large_angle()) {
      if (workspace_.empty()) {
        spread(program_.workspace, lanes_.count, workspace_);
      }
      bases[workspace_base] = workspace_.data();
      if (lanes_.count > 1) {
        interpret(program_, bases, lanes_, context_.lanes);
      } else {
        interpret(program_, bases, [&](std::uint32_t index) { run_call(&context_, bases, index); });
      }
    }
    if (context_.exception) {
      std::rethrow_exception(std::exchange(context_.exception, nullptr));
    }
  }

  [[nodiscard]] bool has_large_angle() const {
    Pack<Scalar> largest;
    for (std::size_t first = 0; first < context_.lanes && !angles_.empty(); first += pack_size) {
      largest = larger(load(angles_.data() + std::min(first, context_.lanes - pack_size)), largest);
    }
    return largest.largest() > math().largest_angle();
  }

  static void spread(const Buffer<double>& values, std::size_t width, Buffer<Scalar>& workspace) {
    workspace.resize(values.size() * width);
    for (std::size_t k = 0; k < values.size(); ++k) {
      std::fill_n(&workspace[k * width], width, static_cast<Scalar>(values[k]));
    }
  }

  // An exception cannot unwind through emitted code, so it waits until the kernel has returned.
  static void run_call(Context* context, Scalar* const* bases, std::uint32_t index) noexcept {
    if (context->exception) {
      return;
    }
    const CallSite& site = context->calls[index];
    std::array<const Scalar*, Rule::max_arguments> arguments{};
    for (std::size_t k = 0; k < site.arguments.size(); ++k) {
      arguments[k] = bases[site.arguments[k].base] + site.arguments[k].index;
    }
    Scalar* const results = bases[site.results.base] + site.results.index;
    try {
      site.rule->run(arguments.data(), results, context->scratch);
    } catch (...) {
      context->exception = std::current_exception();
    }
  }

  static void apply_in_place(Op op, Scalar* a, const Scalar* b, std::uint32_t count) noexcept {
    for (std::uint32_t k = 0; k < count; ++k) {
      a[k] = apply<Scalar>(op, a[k], b[k], 0);
    }
  }

  void prepare(const Graph& graph, Backend backend, Arithmetics arithmetics, const Placement& placement) {
    const BackEnd back_end = find_back_end(backend);
    if (lanes_.count > 1 && back_end.has_vectors()) {
      compile_for_lanes(graph, back_end, placement);
    } else if (lanes_.count == 1 && back_end.generate != nullptr) {
      compile_for_point(graph, back_end, arithmetics, placement);
    }
    if (code_) {
      entry_ = code_->entry<Scalar>();
      backend_ = backend;
    }
    if (!code_ || !angles_.empty()) {
      program_ = schedule(graph, Arithmetics::as_written, placement);
      context_.calls = std::move(program_.calls);
    }
    needs_only_code_ = code_ && angles_.empty() && context_.calls.empty();
  }

  void compile_for_point(const Graph& graph, const BackEnd& back_end, Arithmetics arithmetics,
                         const Placement& placement) {
    Program program;
    if (arithmetics == Arithmetics::fastest && back_end.has_vectors()) {
      const Graph regrouped = bar_fusion(regroup_sums(graph));
      program = schedule(regrouped, arithmetics, placement, pack_divisions(regrouped));
    } else {
      program = schedule(graph, Arithmetics::as_written, placement);
    }
    code_ = back_end.generate(
        back_end, program, {sizeof(Scalar)},
        {reinterpret_cast<std::uintptr_t>(&apply<Scalar>), reinterpret_cast<std::uintptr_t>(&run_call)});
    spread(program.workspace, 1, workspace_of_code_);
    context_.calls = std::move(program.calls);
  }

  void compile_for_lanes(const Graph& graph, const BackEnd& back_end, const Placement& placement) {
    const Graph expanded = math().expand(bar_fusion(graph));
    Program program = schedule(expanded, Arithmetics::fastest, placement);
    interleave(program);
    const bool fills_widest = lanes_.count * sizeof(Scalar) % back_end.vector_bytes == 0;
    const std::size_t bytes = fills_widest ? back_end.vector_bytes : narrowest_lane_bytes;
    code_ = back_end.generate(back_end, program, {sizeof(Scalar), bytes, lanes_},
                              {reinterpret_cast<std::uintptr_t>(&apply_in_place)});
    spread(program.workspace, bytes / sizeof(Scalar), workspace_of_code_);
    angles_.resize(expanded.outputs.size() > largest_angle_output ? lanes_.count : 0);
  }

  SlotSet slots_read_;
  bool needs_only_code_ = false;
  MachineCode::Entry<Scalar> entry_ = nullptr;
  Buffer<Scalar> workspace_of_code_;
  Context context_;
  Lanes lanes_;
  std::unique_ptr<MachineCode> code_;
  std::unique_ptr<LoopCode<Scalar>> loops_;
  Backend backend_ = Backend::interpreter;
  Buffer<Scalar> angles_;  // the largest angle in each lane; see vector_math.hpp
  Program program_;        // for the interpreter
  Buffer<Scalar> workspace_;
};

}  // namespace costate::detail
