// Names the members of a group that must be solved alone. It is thrown where a single trajectory would try the implicit
// method, take care for an edge, probe a pole or report a failure.
#pragma once

#include <cstddef>
#include <exception>
#include <utility>

#include "costate/detail/base/list.hpp"

namespace costate::detail {

struct TroubledLanes : std::exception {
  explicit TroubledLanes(std::size_t first) : lanes(1, first) {}
  explicit TroubledLanes(List<std::size_t> all) : lanes(std::move(all)) {}

  List<std::size_t> lanes;
};

}  // namespace costate::detail
