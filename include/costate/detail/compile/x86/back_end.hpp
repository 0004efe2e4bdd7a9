// The back end for x86-64 processors with AVX.
#pragma once

#include <memory>

#include "costate/backend.hpp"
#include "costate/detail/base/processor_width.hpp"
#include "costate/detail/compile/emitter.hpp"
#include "costate/detail/compile/x86/assembler.hpp"

namespace costate::detail::x86 {

inline std::unique_ptr<MachineCode> generate(const BackEnd& back_end, const Program& program, const DataLayout& layout,
                                             const Callbacks& callbacks) {
  if (program.instructions.size() > most_instructions) {
    return nullptr;
  }
  try {
    auto code =
        std::make_unique<AvxAssembler>(program.instructions.size(), layout, back_end.vector_bytes == avx512_bytes);
    Emitter(*code, program, layout, callbacks).run();
    code->finish();
    return code;
  } catch (const Xbyak::Error&) {
    return nullptr;
  }
}

// Asks the processor what it can do, within what the user has allowed.
inline BackEnd back_end(Backend wanted) {
  if (wanted == Backend::interpreter || !__builtin_cpu_supports("avx")) {
    return {};
  }
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    return {&generate, 0};
  }
  const bool has_avx512 =
      wanted != Backend::avx2 && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return {&generate, has_avx512 ? avx512_bytes : avx2_bytes};
}

}  // namespace costate::detail::x86
