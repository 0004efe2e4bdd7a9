// What a Kernel asks of the code for loops. It is implemented in array_kernel.hpp, which a program need not compile if
// its models are too small to have a loop.
#pragma once

#include <memory>
#include <optional>

#include "costate/backend.hpp"
#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/compile/arguments.hpp"

namespace costate::detail {

template <Precision Scalar>
class LoopCode {
 public:
  virtual ~LoopCode() = default;
  [[nodiscard]] virtual Backend backend() const = 0;
  virtual void run(AddressTable<Scalar>& addresses) = 0;
};

template <Precision Scalar>
struct LoopTools {
  std::optional<ArrayGraph> (*roll)(const Graph& graph);
  std::unique_ptr<LoopCode<Scalar>> (*compile)(const ArrayGraph& arrays, Backend backend);
};

// It is null if the program has no code for loops.
template <Precision Scalar>
using LoopCompiler = const LoopTools<Scalar>*;

// Returns nothing unless loops are faster than the graph as it stands.
template <Precision Scalar>
std::optional<ArrayGraph> find_loops(const Graph& graph, LoopCompiler<Scalar> loop_compiler) {
  return loop_compiler == nullptr ? std::nullopt : loop_compiler->roll(graph);
}

}  // namespace costate::detail
