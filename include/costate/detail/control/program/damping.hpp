// The multiple of the identity that is added to the Hessian of a Newton step. It is raised until the step leads
// downhill, and after a step that had to be cut short. After good steps it falls to zero.
#pragma once

#include <algorithm>
#include <concepts>
#include <utility>

namespace costate::detail {

class Damping {
 public:
  // That of the latest step.
  [[nodiscard]] double value() const { return value_; }

  // Tries rising values until one `suffices`, and returns whether one did.
  template <std::predicate<double> Suffices>
  bool find(Suffices suffices) {
    const double last = std::exchange(value_, next_);
    next_ = value_ / (growth * growth);
    while (!suffices(value_)) {
      value_ = value_ > 0 ? growth * value_ : (last > 0 ? last : first);
      next_ = value_ / growth;
      if (value_ > most) {
        return false;
      }
    }
    next_ = next_ < least ? 0 : next_;
    return true;
  }

  void start_next_at(double value) { next_ = value; }
  void raise_next() { next_ = growth * std::max(value_, first); }

  // The line search has taken the share `length` of the step, after this many halvings.
  void after_step(double length, int halvings) {
    if (halvings >= many_halvings) {
      raise_next();
    } else if (length < good_share) {
      next_ = std::max(next_, value_ / growth);
    }
  }

  // Returns whether it can still be raised.
  bool after_failure() {
    raise_next();
    next_ *= growth;
    return next_ < most;
  }

 private:
  // It starts at the first value, and moves by this factor between the least and the most.
  static constexpr double first = 1e-4;
  static constexpr double growth = 8;
  static constexpr double least = 1e-10;
  static constexpr double most = 1e14;
  // After this many halvings the model was poor. It was good if this share of the step was taken.
  static constexpr int many_halvings = 3;
  static constexpr double good_share = 0.5;

  double value_ = 0;
  double next_ = 0;
};

}  // namespace costate::detail
