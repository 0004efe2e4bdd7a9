// The first look for formulas that cancel, for the members of a group; see cancellation_check.hpp. A member that is
// suspect is solved again by itself, where the closer look follows. Errors and magnitudes are added up over the points,
// so that a row which is small at one of them by chance raises no suspicion.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/sensitivity/trust/cancellation_check.hpp"

namespace costate::detail {

template <Precision Scalar>
class LaneCancellation {
 public:
  explicit LaneCancellation(std::size_t lanes) : lanes_(lanes) {}

  void start() { sums_.clear(); }

  // `peaks` has the largest magnitude of each state.
  [[gnu::noinline]] void inspect(Path<Scalar>& path, const Inputs<Scalar>& inputs, const Scalar* peaks) {
    static constexpr Scalar zero = 0;
    const std::size_t size = count_rows(path.graph()) * lanes_;
    latest_.resize(2 * size);
    path.kernel(Derived::cancellation)(inputs, {{Slot::state_sizes, peaks}, {Slot::least_parameter, &zero}},
                                       {latest_.data(), latest_.data() + size});
    auto* sums = std::find_if(sums_.begin(), sums_.end(), [&](const Sums& one) { return one.path == &path; });
    if (sums == sums_.end()) {
      sums = &sums_.push_back({&path, Buffer<Scalar>(latest_.size(), 0)});
    }
    add_scaled(sums->of_rows.data(), 1, latest_.data(), latest_.size());
  }

  [[nodiscard]] bool is_suspect(std::size_t lane) const {
    for (const Sums& sums : sums_) {
      const std::size_t size = sums.of_rows.size() / 2;
      for (std::size_t i = lane; i < size; i += lanes_) {
        if (sums.of_rows[i] > suspect_rounding * epsilon<Scalar> * sums.of_rows[size + i]) {
          return true;
        }
      }
    }
    return false;
  }

 private:
  struct Sums {
    const Path<Scalar>* path;
    Buffer<Scalar> of_rows;  // the errors, and then the magnitudes
  };

  std::size_t lanes_;
  List<Sums> sums_;
  Buffer<Scalar> latest_;
};

}  // namespace costate::detail
