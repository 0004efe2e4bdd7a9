// tgamma and lgamma on Real, from  (log|Gamma|)' = psi  and  Gamma' = Gamma psi.
#pragma once

#include <boost/math/policies/policy.hpp>
#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <concepts>
#include <memory>
#include <span>

#include "costate/autodiff/functions.hpp"

namespace costate {
namespace detail {

enum class GammaFunction { gamma, log_gamma, digamma };

// A template, so that only programs that call these functions compile them.
template <std::same_as<Real> Scalar>
class GammaRule final : public Rule {
 public:
  explicit GammaRule(GammaFunction function) : Rule({1}, 1), function_(function) {}

  static Scalar of(GammaFunction function, const Scalar& x) {
    return call(std::make_shared<GammaRule>(function), {x})[0];
  }

  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    namespace policies = boost::math::policies;
    const policies::policy<policies::domain_error<policies::ignore_error>, policies::pole_error<policies::ignore_error>,
                           policies::overflow_error<policies::ignore_error>, policies::promote_double<false>>
        quiet;
    const std::conditional_t<true, double, Scalar> x = *arguments[0];
    if (!std::isfinite(x)) {
      *results = not_a_number;
    } else if (function_ == GammaFunction::gamma) {
      *results = boost::math::tgamma(x, quiet);
    } else if (function_ == GammaFunction::log_gamma) {
      *results = boost::math::lgamma(x, quiet);
    } else {
      *results = boost::math::digamma(x, quiet);
    }
  }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> arguments,
                                const Reals& cotangent) const override {
    if (function_ == GammaFunction::digamma) {
      misuse("tgamma and lgamma have first derivatives only");
    }
    const Scalar& x = arguments[0][0];
    const Scalar psi = of(GammaFunction::digamma, x);
    const Scalar slope = function_ == GammaFunction::gamma ? of(function_, x) * psi : psi;
    return {Recorder::record(Op::masked_multiply, cotangent[0], slope)};
  }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const GammaRule*>(&other);
    return rule != nullptr && rule->function_ == function_;
  }

 private:
  GammaFunction function_;
};

}  // namespace detail

template <std::same_as<Real> Scalar>
Real tgamma(const Scalar& x) {
  return detail::GammaRule<Scalar>::of(detail::GammaFunction::gamma, x);
}

template <std::same_as<Real> Scalar>
Real lgamma(const Scalar& x) {
  return detail::GammaRule<Scalar>::of(detail::GammaFunction::log_gamma, x);
}

}  // namespace costate
