// The back end for AArch64. Every such processor has NEON and fused products, so there is nothing to ask it.
#pragma once

#include <memory>

#include "costate/backend.hpp"
#include "costate/detail/compile/aarch64/assembler.hpp"
#include "costate/detail/compile/aarch64/executable_memory.hpp"
#include "costate/detail/compile/emitter.hpp"

namespace costate::detail::aarch64 {

class MappedCode final : public MachineCode {
 public:
  explicit MappedCode(const List<Word>& words) : memory_(words.data(), words.size() * sizeof(Word)) {}

  [[nodiscard]] const void* start() const override { return memory_.start(); }

 private:
  ExecutableMemory memory_;
};

inline std::unique_ptr<MachineCode> generate(const BackEnd& /*back_end*/, const Program& program,
                                             const DataLayout& layout, const Callbacks& callbacks) {
  if (program.instructions.size() > most_instructions || (layout.has_lanes() && layout.bytes != neon_bytes)) {
    return nullptr;
  }
  NeonAssembler assembler(layout);
  Emitter(assembler, program, layout, callbacks).run();
  auto code = std::make_unique<MappedCode>(assembler.finish());
  if (code->start() == nullptr) {
    return nullptr;
  }
  return code;
}

inline BackEnd back_end(Backend wanted) {
  return wanted == Backend::interpreter ? BackEnd{} : BackEnd{&generate, neon_bytes};
}

}  // namespace costate::detail::aarch64
