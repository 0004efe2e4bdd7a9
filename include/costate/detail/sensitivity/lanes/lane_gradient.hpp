// Tries the gradient of a small fit in one forward pass; see forward_lanes.hpp.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "costate/detail/sensitivity/engine.hpp"
#include "costate/detail/sensitivity/lanes/forward_lanes.hpp"

namespace costate::detail {

// Returns nothing if that method does not suit the problem, fails, or gives a doubtful result.
template <Precision Scalar>
std::optional<Gradient<Scalar>> gradient_in_lanes(Engine<Scalar>& engine, const Values& p) {
  const Definition& problem = engine.definition();
  const Settings<Scalar>& settings = engine.settings();
  if (!ForwardLanes<Scalar>::is_wanted(problem, settings)) {
    return std::nullopt;
  }
  problem.require_cost();
  ForwardSolution<Scalar>& solution = engine.without_solution(p);
  std::shared_ptr<ForwardLanes<Scalar>>& lanes = engine.passes().lanes;
  if (!lanes || !lanes->fits()) {
    lanes = std::make_shared<ForwardLanes<Scalar>>(problem, settings);
  }
  lanes->follow_data(engine.data_version());
  const std::size_t traces = lanes->traces();
  const Scalar* const values = lanes->run(p, engine.constants());
  if (values == nullptr) {
    return std::nullopt;
  }
  if (const Buffer<Scalar> unreached = lanes->unreached_states();
      !unreached.empty() &&
      may_amplify(solution, unreached, {problem.start.time, problem.end.time}, lanes->final_state().data())) {
    return std::nullopt;
  }
  const std::string& stepper = settings.methods.explicit_method->name;
  return Gradient<Scalar>{.value = *values,
                          .gradient = to_eigen(values + lanes->lanes(), p.size()),
                          .stats = {.forward = lanes->work(),
                                    .traces = lanes->traces() - traces,
                                    .stepper = stepper,
                                    .reverse_stepper = stepper,
                                    .method = GradientMethod::forward_sensitivities,
                                    .backend = settings.options.backend,
                                    .rtol = settings.rtol,
                                    .estimated_error = lanes->estimated_error()},
                          .final_time = problem.end.time};
}

}  // namespace costate::detail
