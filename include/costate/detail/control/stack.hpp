// Joins several vectors into one and takes them apart again, because a PointFunction takes its arguments as one vector.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <utility>

#include "costate/detail/model/functions/point_function.hpp"

namespace costate::detail {

using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

// Lays vectors and numbers end to end.
template <class... Parts>
VectorXd stack(const Parts&... parts) {
  const auto size = []<class Part>(const Part& part) -> Index {
    if constexpr (Arithmetic<Part>) {
      return 1;
    } else {
      return part.size();
    }
  };
  VectorXd all((size(parts) + ...));
  Index next = 0;
  const auto put = [&]<class Part>(const Part& part) {
    if constexpr (Arithmetic<Part>) {
      all[next] = part;
    } else {
      all.segment(next, part.size()) = part;
    }
    next += size(part);
  };
  (put(parts), ...);
  return all;
}

// Reads the parts of a traced vector, one after the other.
class Unstack {
 public:
  explicit Unstack(const Reals& all) : all_(all) {}

  Reals take(Index count) {
    const auto size = static_cast<std::size_t>(count);
    return slice(all_, std::exchange(next_, next_ + size), size);
  }
  Real one() { return all_[next_++]; }

 private:
  const Reals& all_;
  std::size_t next_ = 0;
};

}  // namespace costate::detail
