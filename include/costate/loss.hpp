// The loss of one sample at one time, as a function of the output y and of the targets.
#pragma once

#include <Eigen/Core>
#include <concepts>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

#include "costate/detail/base/access.hpp"
#include "costate/network.hpp"

namespace costate {

enum class Loss {
  squared_error,  // |output - target|^2
  cross_entropy,  // of the softmax of the output; the target is the number of a class
};

namespace detail {

struct LossDefinition {
  std::optional<Loss> standard;  // If there is one, the rest is not used.
  Eigen::Index targets = 0;
  InitialWeights weights{};
  std::function<Real(const Vector<>& y, const Vector<>& target, const Vector<>& theta, const Real& t)> formula{};
};

}  // namespace detail

// One of the standard losses, or a traced callable that returns a number and reads this many targets, which may be 0.
class LossFunction {
 public:
  LossFunction(Loss standard = Loss::squared_error) : definition_{standard} {}

  // `fn` takes (y, target).
  template <std::copy_constructible Fn>
  LossFunction(Eigen::Index targets, Fn fn) : definition_{std::nullopt, targets} {
    constexpr bool fits = std::is_invocable_r_v<Real, Fn&, In, In>;
    static_assert(fits, "costate: a loss without weights needs a callable (y, target) that returns one number");
    if constexpr (fits) {
      definition_.formula = [fn = std::move(fn)](In y, In target, In /*theta*/, const Real& /*t*/) mutable -> Real {
        return fn(y, target);
      };
    }
  }

  // `fn` takes (y, target, theta, t), where theta are weights of its own.
  template <std::copy_constructible Fn>
  LossFunction(Eigen::Index targets, InitialWeights weights, Fn fn)
      : definition_{std::nullopt, targets, std::move(weights)} {
    constexpr bool fits = std::is_invocable_r_v<Real, Fn&, In, In, In, const Real&>;
    static_assert(fits, "costate: a loss with weights needs a callable (y, target, theta, t) that returns one number");
    if constexpr (fits) {
      definition_.formula = std::move(fn);
    }
  }

  bool operator==(Loss standard) const { return definition_.standard == standard; }

 private:
  friend detail::Access;

  using In = const Vector<>&;

  [[nodiscard]] const detail::LossDefinition& inside() const { return definition_; }

  detail::LossDefinition definition_;
};

}  // namespace costate
