// The call that the jump of an event records to have its result moved onto the constraints of a DAE. Its argument is
// the point (x, p, t). Its two derivatives are calls too, which take the point and a seed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "costate/detail/model/index_reduction.hpp"
#include "costate/real.hpp"

namespace costate::detail {

// Unlike other rules it works through the state of one model, so its graphs must stay in that model. They must also be
// interpreted, since it may throw.
template <Precision Scalar>
class ProjectionRule final : public Rule {
 public:
  enum class Kind { value, tangent, cotangent };

  // The references must outlive this object.
  ProjectionRule(IndexReduction<Scalar>& reduction, const Buffer<Scalar>& constants, std::size_t point_size,
                 Kind kind = Kind::value)
      : Rule(Indices(kind == Kind::value ? 1 : 2, static_cast<std::uint32_t>(point_size)), point_size),
        reduction_(reduction),
        constants_(constants),
        kind_(kind) {}

  [[nodiscard]] const char* name() const override { return "the move onto the constraints"; }

  // The result is the point with its x replaced.
  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    const std::size_t n = reduction_.states();
    const Buffer<Scalar> point = narrow(arguments[0]);
    const Inputs<Scalar> given{.parameters = point.data() + n,
                               .constants = constants_.data(),
                               .time = arguments[0][result_size() - 1],
                               .state = point.data()};
    Buffer<Scalar> result = kind_ == Kind::value ? point : narrow(arguments[1]);
    // A point that is not finite is passed on, so that the caller can name the operation at fault.
    const bool is_finite = all_finite(point.data(), point.size());
    if (is_finite && kind_ == Kind::value) {
      reduction_.project(given, result.data());
    } else if (is_finite && kind_ == Kind::tangent) {
      reduction_.push_forward(given, result.data() + n, result.back(), result.data());
    } else if (is_finite) {
      result.back() += reduction_.pull_back(given, result.data(), result.data() + n);
    }
    std::copy(result.begin(), result.end(), results);
  }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> arguments,
                                const Reals& cotangent) const override {
    return call(derivative(Kind::cotangent), arguments[0], cotangent);
  }

  [[nodiscard]] Reals push_forward(std::size_t /*which*/, std::span<const Reals> arguments,
                                   const Reals& tangent) const override {
    return call(derivative(Kind::tangent), arguments[0], tangent);
  }

 private:
  [[nodiscard]] Buffer<Scalar> narrow(const double* values) const {
    Buffer<Scalar> narrowed(result_size());
    std::transform(values, values + result_size(), narrowed.begin(),
                   [](double value) { return static_cast<Scalar>(value); });
    return narrowed;
  }

  // A Hessian reduces its tangent problem anew, and so needs no second derivative.
  [[nodiscard]] std::shared_ptr<const Rule> derivative(Kind kind) const {
    if (kind_ != Kind::value) {
      unsupported(name(), " after an event has a first derivative only; take differences of gradients");
    }
    return std::make_shared<ProjectionRule>(reduction_, constants_, result_size(), kind);
  }

  IndexReduction<Scalar>& reduction_;
  const Buffer<Scalar>& constants_;
  Kind kind_;
};

}  // namespace costate::detail
