// What this layer adds to the compiled form of the library; see detail/base/linkage.hpp.
#pragma once

#include "costate/detail/integrate/methods_definitions.hpp"
#include "costate/detail/integrate/stepper_definitions.hpp"
#include "costate/detail/integrate/trajectory_definitions.hpp"

template class costate::Trajectory<double>;
template class costate::Trajectory<float>;
template costate::detail::Methods costate::detail::read_stepper(const StepperProbe<ErasedStep>&);
