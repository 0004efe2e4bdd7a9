// The call that a Signal or a Function records: a function of the user's on plain numbers, which can only be sampled.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "costate/real.hpp"

namespace costate::detail {

class ExternalRule final : public Rule {
 public:
  using Body = std::function<void(const double* const* arguments, double* results)>;

  // `derivative` takes the argument and the cotangent. Without one, differentiating throws `refusal`.
  ExternalRule(const char* name, Indices argument_sizes, std::size_t result_size, Body body,
               std::shared_ptr<const Rule> derivative, std::string refusal, double finest_feature = 0)
      : Rule(std::move(argument_sizes), result_size),
        name_(name),
        body_(std::move(body)),
        derivative_(std::move(derivative)),
        refusal_(std::move(refusal)),
        finest_feature_(finest_feature) {}

  [[nodiscard]] const char* name() const override { return name_; }
  [[nodiscard]] bool is_black_box() const override { return true; }
  [[nodiscard]] double finest_feature() const override { return finest_feature_; }

  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    std::fill_n(results, result_size(), not_a_number);  // so that an entry left unset is noticed
    body_(arguments, results);
  }

  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> arguments,
                                const Reals& cotangent) const override {
    if (!derivative_) {
      unsupported(refusal_);
    }
    return call(derivative_, arguments[0], cotangent);
  }

 private:
  const char* name_;
  Body body_;
  std::shared_ptr<const Rule> derivative_;
  std::string refusal_;
  double finest_feature_;
};

// Makes the rule of a Function. `pullback` takes the argument and the cotangent of the results.
inline std::shared_ptr<const Rule> function_rule(std::uint32_t inputs, std::uint32_t outputs, ExternalRule::Body value,
                                                 ExternalRule::Body pullback) {
  // A zero cotangent gives zero without a call, since the function may be undefined where where() has not chosen it.
  auto masked = [=, pullback = std::move(pullback)](const double* const* in, double* out) {
    if (std::all_of(in[1], in[1] + outputs, [](double seed) { return seed == 0; })) {
      std::fill_n(out, inputs, 0);
    } else {
      pullback(in, out);
    }
  };
  auto derivative = std::make_shared<ExternalRule>(
      "Function", Indices{inputs, outputs}, inputs, std::move(masked), nullptr,
      "hessian and hessian_product do not support a Function, which has a first derivative only; write it with Real, "
      "or take differences of gradients. The same holds for the gradient of a model that differentiates one inside");
  return std::make_shared<ExternalRule>("Function", Indices{inputs}, outputs, std::move(value), derivative, "");
}

}  // namespace costate::detail
