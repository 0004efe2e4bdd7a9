// A user's callable with its types erased, and the constants that it may read.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/trace/eigen_algebra.hpp"
#include "costate/values.hpp"

namespace costate {

// Inputs that are not differentiated. Capture the handle by value and read c[i] inside a callable; Solver::set changes
// the values without a new trace.
class Constants {
 public:
  explicit Constants(Values values) : key_(std::make_shared<const Values>(std::move(values))), initial_(key_) {}

  // The same handle, starting from other values.
  [[nodiscard]] Constants with(const Values& values) const {
    detail::require_size(values, initial_->size(), "the vector of constants");
    Constants changed = *this;
    changed.initial_ = std::make_shared<const Values>(values);
    return changed;
  }

  [[nodiscard]] Eigen::Index size() const { return static_cast<Eigen::Index>(initial_->size()); }

  Real operator[](Eigen::Index i) const {
    detail::check_index(i, size());
    return detail::Recorder::active().constant(key(), static_cast<std::size_t>(i));
  }

  [[nodiscard]] Vector<> vector() const {
    Vector<> values(size());
    for (Eigen::Index i = 0; i < size(); ++i) {
      values[i] = (*this)[i];
    }
    return values;
  }

  [[nodiscard]] const Values& initial_values() const { return *initial_; }
  [[nodiscard]] const void* key() const { return key_.get(); }

 private:
  std::shared_ptr<const Values> key_;
  std::shared_ptr<const Values> initial_;
};

namespace detail {

// Where the block with this key starts when all blocks are laid end to end.
inline std::size_t offset_of(const void* key, const std::vector<Constants>& blocks) {
  std::size_t offset = 0;
  for (const Constants& block : blocks) {
    if (block.key() == key) {
      return offset;
    }
    offset += block.initial_values().size();
  }
  misuse("these constants belong to another problem, or were added after the Solver was made");
}

// The slots that a callable is given.
inline constexpr std::size_t argument_count = index_of(Slot::control) + 1;

class Arguments {
 public:
  Reals& operator[](Slot slot) { return slots_[index_of(slot)]; }
  const Reals& operator[](Slot slot) const { return slots_[index_of(slot)]; }

 private:
  std::array<Reals, argument_count> slots_;
};

// Several of these may be traced into one graph, each giving one output.
struct Callable {
  std::string name;
  std::function<Reals(const Arguments&)> run;

  explicit operator bool() const { return static_cast<bool>(run); }
};

}  // namespace detail
}  // namespace costate
