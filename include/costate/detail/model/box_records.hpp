// What the scans of a solve have learnt about each black box of time, and the noise that error control allows it.
//
// A formula such as tanh(a) - tanh(b) has tails that are nothing but rounding. The graph shows that, and a black box
// does not, so its noise is taken from the largest value that it has had. Without that allowance no step could follow
// an entry that starts from zero in such a tail.
#pragma once

#include <algorithm>
#include <cstddef>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/derive/switches.hpp"

namespace costate::detail {

struct BoxRecord {
  const Rule* rule = nullptr;
  std::size_t result = 0;
  double largest = 0;       // magnitude
  double jitter = 0;        // the most that the rounding of t has moved it
  double noise = 0;         // roughness below this is ignored
  std::size_t crowded = 0;  // features in a row that were closer together than the scan resolves
  double moving_jump = 0;   // the largest whose time depends on p
  double time_of_jump = 0;
};

template <Precision Scalar>
class BoxRecords {
 public:
  // For a new solve.
  void clear() { records_.clear(); }

  // A pass with other steps starts from what the last one has learnt. One that is taken `again` starts as it did
  // before.
  void begin_pass(bool again) {
    if (again) {
      records_ = at_start_;
    } else {
      at_start_ = records_;
    }
  }

  void save_or_restore(Snapshot& snapshot) { snapshot(records_); }

  BoxRecord& operator[](std::size_t place) { return records_[place]; }

  // Adds a record if there is none.
  std::size_t place_of(const TimedBox& box) {
    for (std::size_t k = 0; k < records_.size(); ++k) {
      if (records_[k].rule == box.rule && records_[k].result == box.result) {
        return k;
      }
    }
    records_.push_back({box.rule, box.result});
    return records_.size() - 1;
  }

  // The values of Slot::box_noise for a path with these boxes. They last until the next call.
  [[gnu::noinline]] const Scalar* noise_of(const List<TimedBox>& boxes) {
    for (std::size_t k = 0; k < boxes.size(); ++k) {
      const BoxRecord& record = records_[place_of(boxes[k])];
      const double observed = std::min(record.noise + record.jitter, most_excused * record.largest);
      noise_.resize(std::max(noise_.size(), 2 * k + 2));
      noise_[2 * k + 1] = static_cast<Scalar>(std::max(least_noise * record.largest, observed));
    }
    return noise_.data();
  }

  // A time that depends on p, and at which a black box has jumped by more than rounding; or NaN.
  [[nodiscard]] double moving_jump() const {
    const auto counts = [](const BoxRecord& record) { return record.moving_jump > least_jump * record.largest; };
    const auto found = std::find_if(records_.begin(), records_.end(), counts);
    return found == records_.end() ? not_a_number : found->time_of_jump;
  }

 private:
  // As shares of the largest value, which may itself be known only roughly.
  static constexpr double least_noise = 16 * epsilon<double>;
  // Louder noise may be the fine stairs of measured data, which error control must still follow.
  static constexpr double most_excused = 1e-9;
  // A jump below this share of the largest value may be the rounding of a float.
  static constexpr double least_jump = 8 * epsilon<float>;

  List<BoxRecord> records_;
  List<BoxRecord> at_start_;
  Buffer<Scalar> noise_;
};

}  // namespace costate::detail
