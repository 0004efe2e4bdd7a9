// A solution that can be read at any time.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <limits>
#include <memory>

#include "costate/concepts.hpp"
#include "costate/detail/base/access.hpp"

namespace costate {

namespace detail {
template <Precision Scalar>
class DenseOutput;
}

// A vector as a function of time over the span of a solve. It stays valid after the solver has gone, and its copies
// share their memory.
template <Precision Scalar = double>
class Trajectory {
 public:
  Trajectory() = default;

  // The vector at the time t. Throws std::invalid_argument if t is outside the span or no trajectory was kept, and
  // Error if the part that holds t did not fit in Options::memory.
  Eigen::VectorX<Scalar> operator()(double t) const;

 private:
  friend struct detail::Access;

  // Copies the pieces. Unless `whole` is set, they cover only a part of their span. Entries beyond the first `shown`
  // stay hidden.
  explicit Trajectory(const detail::DenseOutput<Scalar>& pieces, bool whole = true,
                      std::size_t shown = std::numeric_limits<std::size_t>::max());

  std::shared_ptr<const detail::DenseOutput<Scalar>> pieces_;
  bool whole_ = true;
  std::size_t size_ = 0;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/integrate/trajectory_definitions.hpp"
#endif
