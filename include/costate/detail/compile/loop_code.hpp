// What a Kernel asks of the loops in its graph. It is implemented in loop_kernel.hpp, which a program need not compile
// if its models are too small to have a loop.
#pragma once

#include <cstddef>
#include <memory>

#include "costate/backend.hpp"
#include "costate/detail/compile/arguments.hpp"

namespace costate::detail {

// A loop has this many passes.
inline constexpr std::size_t loop_length = 8;

template <Precision Scalar>
class LoopCode {
 public:
  virtual ~LoopCode() = default;

  // The kernel of the rest of the graph runs first, and writes here.
  [[nodiscard]] virtual Scalar* table() = 0;

  virtual void run(AddressTable<Scalar>& addresses) = 0;
};

// Takes the loops out of a graph and compiles them. It returns null, and leaves the graph alone, if there are too few.
template <Precision Scalar>
using LoopCompiler = std::unique_ptr<LoopCode<Scalar>> (*)(Graph& graph, Backend backend);

}  // namespace costate::detail
