// The solvers that only large problems need: pivots for a sparse LU, and stabilised explicit steps.
#pragma once

#include <memory>

#include "costate/detail/integrate/methods/stabilized.hpp"
#include "costate/detail/linear/sparse_pivots.hpp"
#include "costate/detail/model/definition.hpp"

namespace costate::detail {

template <Precision Scalar>
LargeSystemSolvers large_system_solvers() {
  return {.sparse_pivots = sparse_pivots<double>,
          .sparse_operations = sparse_operations<double>,
          .make_stabilized = [](Work& work) -> std::unique_ptr<StabilizedMethod<double>> {
            return std::make_unique<Stabilized<double>>(work);
          }};
}

}  // namespace costate::detail
