// The distribution of one datum, as the callable of Problem::likelihood returns it.
#pragma once

#include "costate/detail/base/access.hpp"
#include "costate/detail/model/likelihood/law.hpp"
#include "costate/real.hpp"

namespace costate {

// Every argument may be any formula in x, p, t and the covariates.
class Noise {
 public:
  static Noise normal(const Real& mean, const Real& sigma) { return Noise({detail::Family::normal, mean, sigma, 1}); }

  // The logarithm of the datum is normal, with the mean log(median) and the standard deviation sigma.
  static Noise log_normal(const Real& median, const Real& sigma) { return normal(median, sigma).on_log_scale(); }

  // The density is exp(-|datum - median| / scale) / (2 scale).
  static Noise laplace(const Real& median, const Real& scale) {
    return Noise({detail::Family::laplace, median, scale, 1});
  }

  // (datum - median) / scale follows Student's t distribution with this many degrees of freedom.
  static Noise student(const Real& median, const Real& scale, const Real& freedom) {
    return Noise({detail::Family::student, median, scale, freedom});
  }

  static Noise poisson(const Real& mean) { return Noise({detail::Family::poisson, mean, 1, 1}); }

  // The variance is mean + mean^2 / size.
  static Noise negative_binomial(const Real& mean, const Real& size) {
    return Noise({detail::Family::negative_binomial, mean, 1, size});
  }

  // The noise is added to the logarithm of the prediction. The prediction, the data and their limits are still given as
  // they are measured, and the density is that of the datum itself.
  [[nodiscard]] Noise on_log_scale() const { return on(detail::NoiseScale::log); }
  [[nodiscard]] Noise on_log10_scale() const { return on(detail::NoiseScale::log10); }

  // A datum at or below the limit says only that the value was at most the limit.
  [[nodiscard]] Noise censored_below(const Real& limit) const {
    Noise changed = *this;
    changed.model_.lower = limit;
    changed.model_.has_lower = true;
    return changed;
  }

  // A datum at or above the limit says only that the value was at least the limit.
  [[nodiscard]] Noise censored_above(const Real& limit) const {
    Noise changed = *this;
    changed.model_.upper = limit;
    changed.model_.has_upper = true;
    return changed;
  }

 private:
  friend detail::Access;

  explicit Noise(const detail::Law<Real>& law) : model_{law} {}

  [[nodiscard]] const detail::NoiseModel& inside() const { return model_; }

  [[nodiscard]] Noise on(detail::NoiseScale scale) const {
    if (detail::is_count(model_.law.family) || model_.scale != detail::NoiseScale::linear) {
      detail::misuse("this noise is of counts or on a log scale already, expected normal, laplace or student");
    }
    Noise changed = *this;
    changed.model_.scale = scale;
    return changed;
  }

  detail::NoiseModel model_;
};

}  // namespace costate
