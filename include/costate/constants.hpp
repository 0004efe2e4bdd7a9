// Inputs of a model that can change between solves, but are not differentiated.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <memory>
#include <utility>

#include "costate/detail/base/value_checks.hpp"
#include "costate/values.hpp"
#include "costate/vector.hpp"

namespace costate {

// Capture the handle by value and read c[i] inside a callable; Solver::set changes
// the values without a new trace.
class Constants {
 public:
  explicit Constants(Values values) : key_(std::make_shared<const Values>(std::move(values))), initial_(key_) {}

  // Returns a handle to the same constants, which starts from other values.
  [[nodiscard]] Constants with(const Values& values) const {
    detail::require_size(values, initial_->size(), "the vector of constants");
    Constants changed = *this;
    changed.initial_ = std::make_shared<const Values>(values);
    return changed;
  }

  [[nodiscard]] Eigen::Index size() const { return static_cast<Eigen::Index>(initial_->size()); }

  // Reads one constant. This works only inside a callable.
  Real operator[](Eigen::Index i) const {
    detail::check_index(i, size());
    return detail::Recorder::active().constant(key(), static_cast<std::size_t>(i));
  }

  // Reads all the constants. This works only inside a callable.
  [[nodiscard]] Vector<> vector() const {
    Vector<> values(size());
    for (Eigen::Index i = 0; i < size(); ++i) {
      values[i] = (*this)[i];
    }
    return values;
  }

  [[nodiscard]] const Values& initial_values() const { return *initial_; }

  // Two handles stand for the same constants if their keys are equal.
  [[nodiscard]] const void* key() const { return key_.get(); }

 private:
  std::shared_ptr<const Values> key_;
  std::shared_ptr<const Values> initial_;
};

}  // namespace costate
