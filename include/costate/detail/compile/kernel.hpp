// A graph ready to run, as machine code or on the interpreter.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "costate/backend.hpp"
#include "costate/detail/compile/loop_kernel.hpp"
#include "costate/detail/compile/program.hpp"
#include "costate/detail/compile/x86/native_code.hpp"
#include "costate/detail/derive/last_bits.hpp"

namespace costate::detail {

template <Precision Scalar>
class Kernel {
 public:
  // Only machine code is ever other than as written: it fuses products, regroups sums, and runs windows in lanes.
  Kernel(const Graph& graph, [[maybe_unused]] Backend backend,
         [[maybe_unused]] Arithmetics arithmetics = Arithmetics::as_written) {
#ifdef COSTATE_HAS_XBYAK
    compile(graph, backend, arithmetics);
#endif
    if (entry_ == nullptr) {
      program_ = schedule(graph);
    }
    workspace_.assign(program_.workspace.begin(), program_.workspace.end());
    program_.workspace = Buffer<double>();
  }

  [[nodiscard]] Backend backend() const { return backend_; }

  [[gnu::always_inline]] void operator()(const Inputs<Scalar>& inputs, FurtherInputs<Scalar> further,
                                         const Outputs<Scalar>& outputs) {
    Frame<Scalar> frame(inputs, further, outputs);
    (*this)(frame);
  }

  [[gnu::always_inline]] void operator()(const Inputs<Scalar>& inputs, const Outputs<Scalar>& outputs) {
    (*this)(inputs, {}, outputs);
  }

  // The outputs must not overlap the inputs.
#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  [[gnu::always_inline]] void
  operator()(Frame<Scalar>& frame) {
    frame.bind_workspace(workspace_.data());
    copies_ = frame.copies();
    if (entry_ != nullptr && !wide_) [[likely]] {
      entry_(frame.bases(), this);
    } else {
      wide_ ? run_with_windows(frame) : interpret(frame.bases());
    }
    if (exception_) [[unlikely]] {
      rethrow();
    }
  }

 private:
  using Entry = void (*)(Scalar* const* bases, Kernel* kernel);

#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  [[gnu::noinline]] void
  run_with_windows(Frame<Scalar>& frame) {
    wide_->prepare(frame);
    entry_(frame.bases(), this);
    (*wide_)(frame);
  }

  [[gnu::noinline]] void interpret(Scalar* const* bases) {
    const auto at = [&](Place place) -> Scalar& { return bases[place.base][place.index]; };
    for (const auto& [op, out, in, fusion, in_quartet] : program_.instructions) {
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

#ifdef COSTATE_HAS_XBYAK
  void compile(const Graph& graph, Backend backend, Arithmetics arithmetics) {
    const InstructionSet available = InstructionSet::of(backend);
    const bool fastest = available.avx2 && arithmetics == Arithmetics::fastest;
    const Graph barred = fastest ? bar_fusion(regroup_sums(graph)) : Graph();
    const std::optional<Windows> windows = fastest ? WindowFinder::split(barred) : std::nullopt;
    if (available.avx) {
      const Graph& rest = windows ? windows->rest : barred;
      program_ = fastest ? schedule(rest, arithmetics, find_quartets(rest)) : schedule(graph);
      code_ = NativeCode::of(
          program_, {sizeof(Scalar), sizeof(Scalar), available.avx512}, {},
          {reinterpret_cast<std::uintptr_t>(&apply<Scalar>), reinterpret_cast<std::uintptr_t>(&run_call)});
    }
    if (code_) {
      entry_ = code_->getCode<Entry>();
      backend_ = backend;
      wide_ = windows ? std::make_unique<WideKernel<Scalar>>(*windows, backend) : nullptr;
      program_.instructions = std::vector<Instruction>();
    }
  }

  std::unique_ptr<NativeCode> code_;
#endif

  Entry entry_ = nullptr;
  std::unique_ptr<WideKernel<Scalar>> wide_;
  Backend backend_ = Backend::interpreter;
  Program program_;
  Buffer<Scalar> workspace_;
  AlignedMatrices<Scalar>* copies_ = nullptr;
  Buffer<double> scratch_;
  std::exception_ptr exception_;
};

}  // namespace costate::detail
