// The members of Methods, which need the tableaus in full.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "costate/detail/base/linkage.hpp"
#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/methods/collocation_tableau.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"

namespace costate::detail {

COSTATE_INLINE std::size_t Methods::degree() const {
  return std::max(explicit_method ? explicit_method->degree() : 0, implicit_method ? implicit_method->stages() : 0);
}

COSTATE_INLINE std::string Methods::name(const Work& work) const {
  if (!explicit_method || !implicit_method) {
    return explicit_method ? explicit_method->name : implicit_method->name;
  }
  std::string names = explicit_method->name;
  if (work.stabilized_steps > 0) {
    names += "+stabilized4";
  }
  if (work.implicit_steps > 0) {
    names.append("+").append(implicit_method->name);
  }
  return names;
}

}  // namespace costate::detail
