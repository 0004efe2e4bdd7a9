// The part of the compiled form that runs constrained searches, and needs Ipopt. Only one translation unit of a program
// may include it, and the program needs detail/optimize/instances.hpp too.
#pragma once

#include "costate/detail/optimize/constrained/ipopt_definitions.hpp"

namespace costate {

template ConstrainedOptimum<double> minimize(const ConstrainedProblem<double>&, const Values&, const MinimizeOptions&);
template ConstrainedOptimum<float> minimize(const ConstrainedProblem<float>&, const Values&, const MinimizeOptions&);
template ConstrainedOptimum<double> maximize(const ConstrainedProblem<double>&, const Values&, const MinimizeOptions&);
template ConstrainedOptimum<float> maximize(const ConstrainedProblem<float>&, const Values&, const MinimizeOptions&);

}  // namespace costate
