// The Jacobian of a callable as a sparse matrix, with its LU factors.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/jacobian.hpp"
#include "costate/detail/linear/lu.hpp"

namespace costate::detail {

// What is solved for. Each has factors of its own, since their passes take turns.
enum class Unknown { state, cotangent, tangent };

// A Jacobian ready to be evaluated, and its factorisations, which keep their pivots from one solve to the next.
template <Precision Scalar>
struct SparseJacobian {
  SparseJacobian(JacobianGraph source, Backend backend, LoopCompiler<Scalar> loop_compiler)
      : pattern(std::move(source.pattern)),
        has_rate(std::move(source.has_rate)),
        rate_part_varies(source.rate_part_varies),
        kernel(source.graph, backend, Arithmetics::as_written, loop_compiler),
        by_state(pattern.entries()),
        by_rate(pattern.entries()) {}

  void evaluate(const Inputs<Scalar>& inputs) { kernel(inputs, {by_state.data(), by_rate.data()}); }

  Lu<Scalar>& lu(Unknown unknown, PivotSearch search) {
    std::optional<Lu<Scalar>>& factors = factorizations[static_cast<std::size_t>(unknown)];
    return factors ? *factors : factors.emplace(pattern, unknown == Unknown::cotangent, search);
  }

  Pattern pattern;
  List<bool> has_rate;
  bool rate_part_varies;
  Kernel<Scalar> kernel;
  Buffer<Scalar> by_state;
  Buffer<Scalar> by_rate;
  std::array<std::optional<Lu<Scalar>>, 3> factorizations;
  double expected_operations = not_a_number;  // of a factorisation, once they have been counted
};

}  // namespace costate::detail
