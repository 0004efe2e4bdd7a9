// What the caller of an Integrator asks of one pass.
#pragma once

#include <span>

#include "costate/detail/base/span.hpp"

namespace costate::detail {

struct StepControl {
  double rtol = 0;
  std::span<const double> atol{};  // for the states; it may be empty
  Span span{};
  double first_step = 0;  // zero has it estimated
  // The equations are linear along a known solution, as those of the adjoint and the tangents are. They then have no
  // poles of their own, and their coefficients change slowly.
  bool linear = false;
  double floor = 0;           // no entry counts as smaller than this fraction of the largest
  bool may_stabilize = true;  // stabilised steps have no discrete adjoint
  // The states are the values of a field on a grid. They then share their units, so that an entry far below the largest
  // may be neglected; see error_norm.hpp.
  bool is_grid = false;
  // The states are followed only down to a small fraction of the largest that they have been. The caller must then
  // make sure that what lies below has no part in its result.
  bool neglects_decay = false;
  // Without the floors of error_norm.hpp, each entry is resolved relative to itself until it underflows.
  bool has_floors = true;
};

}  // namespace costate::detail
