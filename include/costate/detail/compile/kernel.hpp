// A graph ready to run, as machine code or on the interpreter.
//
// With Arithmetics::as_written, machine code performs the interpreter's operations in its order, and gives the same
// bits. With Arithmetics::fastest it fuses products into sums, takes long sums in groups, packs divisions, and runs
// loops in SIMD lanes, so it agrees with the interpreter only to rounding. Even then, last_bits.hpp protects the values
// whose last bit could flip a switch or leave the domain of a function.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include "costate/backend.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/find_back_end.hpp"
#include "costate/detail/compile/loop_code.hpp"
#include "costate/detail/compile/packed_divisions.hpp"
#include "costate/detail/compile/schedule.hpp"
#include "costate/detail/derive/last_bits.hpp"

namespace costate::detail {

template <Precision Scalar>
class Kernel : public TakesArguments<Scalar, Kernel<Scalar>> {
 public:
  // Only Arithmetics::fastest uses `loop_compiler`, and without one it looks for no loops.
  Kernel(const Graph& graph, Backend backend, Arithmetics arithmetics = Arithmetics::as_written,
         LoopCompiler<Scalar> loop_compiler = nullptr)
      : slots_read_(slots_read(graph)) {
    if (const BackEnd back_end = find_back_end(backend); back_end.generate != nullptr) {
      compile(graph, backend, back_end, arithmetics, loop_compiler);
    }
    if (entry_ == nullptr) {
      program_ = schedule(graph);
    }
    workspace_.assign(program_.workspace.begin(), program_.workspace.end());
    program_.workspace = Buffer<double>();
  }

  // Returns the choice that took effect, which is the interpreter if no machine code could be made.
  [[nodiscard]] Backend backend() const { return backend_; }

#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  [[gnu::always_inline]] void
  run(AddressTable<Scalar>& addresses) {
    addresses.require(slots_read_);
    addresses.set_workspace(workspace_.data());
    copies_ = addresses.matrices();
    if (entry_ != nullptr && !loops_) [[likely]] {
      entry_(addresses.bases(), this);
    } else if (loops_) {
      run_with_loops(addresses);
    } else {
      interpret(addresses.bases());
    }
    if (exception_) [[unlikely]] {
      rethrow();
    }
  }

 private:
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  [[gnu::noinline]] void
  run_with_loops(AddressTable<Scalar>& addresses) {
    addresses.set_output(loop_table_output, loops_->table());
    entry_(addresses.bases(), this);
    loops_->run(addresses);
  }

  // The commonest operations are done in line, which saves the call of apply().
  [[gnu::noinline]] void interpret(Scalar* const* bases) {
    const auto at = [&](Place place) -> Scalar& { return bases[place.base][place.index]; };
    for (const auto& [op, out, in, fusion, is_packed_division] : program_.instructions) {
      if (op == Op::multiply) {
        at(out) = at(in[0]) * at(in[1]);
      } else if (op == Op::add) {
        at(out) = at(in[0]) + at(in[1]);
      } else if (op == Op::subtract) {
        at(out) = at(in[0]) - at(in[1]);
      } else if (op == Op::copy) {
        at(out) = at(in[0]);
      } else if (op == Op::call) {
        run_call(this, bases, out.index);
      } else {
        at(out) = apply(op, at(in[0]), at(in[1]), at(in[2]));
      }
    }
  }

  // An exception cannot unwind through emitted code, so it waits until the kernel has returned.
  static void run_call(Kernel* kernel, Scalar* const* bases, std::uint32_t index) noexcept {
    if (kernel->exception_) {
      return;
    }
    const CallSite& site = kernel->program_.calls[index];
    std::array<const Scalar*, Rule::max_arguments> arguments{};
    for (std::size_t k = 0; k < site.arguments.size(); ++k) {
      arguments[k] = bases[site.arguments[k].base] + site.arguments[k].index;
    }
    Scalar* const results = bases[site.results.base] + site.results.index;
    try {
      if (kernel->copies_ != nullptr && site.rule->evaluate_aligned(arguments.data(), results, *kernel->copies_)) {
        return;
      }
      if constexpr (std::same_as<Scalar, float>) {
        site.rule->evaluate(arguments.data(), results, kernel->scratch_);
      } else {
        site.rule->evaluate(arguments.data(), results);
      }
    } catch (...) {
      kernel->exception_ = std::current_exception();
    }
  }

  [[noreturn, gnu::noinline]] void rethrow() { std::rethrow_exception(std::exchange(exception_, nullptr)); }

  void compile(const Graph& graph, Backend backend, const BackEnd& back_end, Arithmetics arithmetics,
               LoopCompiler<Scalar> loop_compiler) {
    std::unique_ptr<LoopCode<Scalar>> loops;
    if (arithmetics == Arithmetics::fastest && back_end.has_vectors()) {
      // NOLINTNEXTLINE(misc-const-correctness): the loop compiler takes its loops out of the graph.
      Graph rest = bar_fusion(regroup_sums(graph));
      loops = loop_compiler == nullptr ? nullptr : loop_compiler(rest, backend);
      program_ = schedule(rest, arithmetics, pack_divisions(rest));
    } else {
      program_ = schedule(graph);
    }
    code_ = back_end.generate(
        back_end, program_, {sizeof(Scalar)},
        {reinterpret_cast<std::uintptr_t>(&apply<Scalar>), reinterpret_cast<std::uintptr_t>(&run_call)});
    if (!code_) {
      return;
    }
    entry_ = code_->entry<Scalar>();
    backend_ = backend;
    loops_ = std::move(loops);
    program_.instructions = List<Instruction>();  // Only the calls are still needed.
  }

  SlotSet slots_read_;
  std::unique_ptr<MachineCode> code_;
  MachineCode::Entry<Scalar> entry_ = nullptr;
  std::unique_ptr<LoopCode<Scalar>> loops_;
  Backend backend_ = Backend::interpreter;
  Program program_;
  Buffer<Scalar> workspace_;
  AlignedMatrices<Scalar>* copies_ = nullptr;
  Buffer<double> scratch_;
  std::exception_ptr exception_;
};

}  // namespace costate::detail
