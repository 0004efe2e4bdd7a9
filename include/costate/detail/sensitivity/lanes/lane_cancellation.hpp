// The first look for formulas that cancel, in SIMD lanes; see cancellation_check.hpp. A lane that is suspect is solved
// again by itself, where the closer look follows. Errors and magnitudes are added up over the points, so that a row
// which is small at one of them by chance raises no suspicion.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/excursion.hpp"
#include "costate/detail/sensitivity/lanes/lane_model.hpp"
#include "costate/detail/sensitivity/trust/cancellation_check.hpp"

namespace costate::detail {

template <Precision Scalar>
class LaneCancellation {
 public:
  explicit LaneCancellation(std::size_t lanes) : lanes_(lanes) {}

  void start(const Scalar* x, std::size_t width) {
    states_.start(x, width);
    for (Sums& sums : sums_) {
      sums.of_rows.clear();
    }
  }

  // To be called every few steps.
  void add_state(const Scalar* x) { states_.add(x); }

  // Of every state so far.
  [[nodiscard]] const Excursion<Scalar>& excursion() {
    states_.measure();
    return states_;
  }

  [[gnu::noinline]] void inspect(LaneFunction<Scalar>& function, const Inputs<Scalar>& inputs) {
    static constexpr Scalar zero = 0;
    const std::size_t size = count_rows(function.graph()) * lanes_;
    latest_.resize(2 * size);
    function.kernel({KernelKind::cancellation}, [&] { return measure_cancellation<Scalar>(function.graph()); })(
        inputs, {{Slot::state_sizes, excursion().peaks().data()}, {Slot::least_parameter, &zero}},
        {latest_.data(), latest_.data() + size});
    auto sums = std::find_if(sums_.begin(), sums_.end(), [&](const Sums& one) { return one.function == &function; });
    if (sums == sums_.end()) {
      sums = &sums_.push_back({&function});
    }
    sums->of_rows.resize(latest_.size());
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
    const LaneFunction<Scalar>* function;
    Buffer<Scalar> of_rows{};  // the errors, and then the magnitudes
  };

  std::size_t lanes_;
  Excursion<Scalar> states_;
  List<Sums> sums_;
  Buffer<Scalar> latest_;
};

}  // namespace costate::detail
