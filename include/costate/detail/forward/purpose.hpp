// What the caller of a forward pass will do with its solution. The pass resolves and keeps no more than that needs.
#pragma once

#include <span>

namespace costate::detail {

// How much of the solution is kept.
enum class Storage { nothing, for_gradient, what_fits, everything };

// How it will be differentiated.
enum class Changes {
  none,
  by_adjoint,     // and in no other way
  of_parameters,  // by either method
  of_start_too,   // and also with respect to x(t0)
};

struct Purpose {
  Storage storage = Storage::for_gradient;
  Changes changes = Changes::none;
  bool reads_trajectory = false;       // at other times than those of the costs
  double share_of_rtol = 1;            // the steps of collocation meet this share of the tolerance
  std::span<const double> emphasis{};  // unless empty, the probe changes each parameter this many times as much
};

}  // namespace costate::detail
