// The interface between the kernels and a generator of machine code. A Kernel knows no more than this
// about a processor. Each back end has a folder of its own, and find_back_end.hpp chooses among them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "costate/detail/compile/program.hpp"

namespace costate::detail {

// How the numbers of a program lie in registers and in memory.
struct DataLayout {
  std::size_t number_bytes;
  // An instruction works on this many bytes: one number, or a whole SIMD register of lanes. Each place of the workspace
  // is as wide.
  std::size_t bytes = number_bytes;
  Lanes lanes{};

  [[nodiscard]] bool has_lanes() const { return bytes > number_bytes; }
};

// The addresses of the functions that machine code calls. They never throw.
struct Callbacks {
  // This computes an operation of the kind `library`. Without lanes it is Scalar(Op, Scalar a, Scalar b, Scalar), and
  // with lanes void(Op, Scalar* a_and_result, const Scalar* b, std::uint32_t count).
  std::uintptr_t apply;
  // This runs one of Program::calls, as void(void* context, Scalar* const* bases, std::uint32_t index). A program with
  // lanes has no calls.
  std::uintptr_t call = 0;
};

// Owns executable memory.
class MachineCode {
 public:
  // The bases are those of an AddressTable. Without lanes, the context is handed on to Callbacks::call. With lanes it
  // points to a std::size_t, the number of lanes, which fill at least one register. If they do not fill a whole number
  // of registers, the last pass overlaps the one before.
  template <Precision Scalar>
  using Entry = void (*)(Scalar* const* bases, void* context);

  virtual ~MachineCode() = default;

  template <Precision Scalar>
  [[nodiscard]] Entry<Scalar> entry() const {
    return reinterpret_cast<Entry<Scalar>>(const_cast<void*>(start()));
  }

 private:
  [[nodiscard]] virtual const void* start() const = 0;
};

// What a back end can do on the processor at hand. By default it can do nothing, and the kernels are interpreted.
struct BackEnd {
  // Returns null if the program is too long, or if the system refuses executable memory.
  using Generate = std::unique_ptr<MachineCode> (*)(const BackEnd&, const Program&, const DataLayout&,
                                                    const Callbacks&);

  Generate generate = nullptr;
  // The width of the widest SIMD register. Lanes that do not fill it use `narrowest_lane_bytes`, if that is less. A
  // back end that gives a width must also handle fused products. With 0 it gets only scalar programs as they are
  // written.
  std::size_t vector_bytes = 0;

  [[nodiscard]] bool has_vectors() const { return vector_bytes > 0; }
};

// The lanes of a kernel fill a whole number of registers of this width.
inline constexpr std::size_t narrowest_lane_bytes = 32;

}  // namespace costate::detail
