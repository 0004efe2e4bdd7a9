// The integration methods that a pass may use. This header only names their tableaus, so that the public Stepper can
// hold them without bringing in the engine.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "costate/concepts.hpp"
#include "costate/work.hpp"

namespace costate::detail {

struct Tableau;
struct CollocationTableau;
template <Precision Scalar>
class StabilizedMethod;

// If there is both an explicit and an implicit method, the integrator changes between them as stiffness comes and goes.
struct Methods {
  std::shared_ptr<const Tableau> explicit_method{};
  std::shared_ptr<const CollocationTableau> implicit_method{};
  // This adds the stabilised method as a third choice. It may be set only if both of the others are.
  std::unique_ptr<StabilizedMethod<double>> (*make_stabilized)(Work& work) = nullptr;

  // The highest degree of their dense outputs.
  [[nodiscard]] std::size_t degree() const;

  // The names of the methods that took part in this work, such as "dop853+radau9".
  [[nodiscard]] std::string name(const Work& work) const;
};

}  // namespace costate::detail

#ifndef COSTATE_COMPILED
#include "costate/detail/integrate/methods_definitions.hpp"
#endif
