// Functions on plain numbers inside a traced model: black boxes, and functions with a hand-written derivative.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "costate/detail/trace/eigen_algebra.hpp"

namespace costate {
namespace detail {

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

}  // namespace detail

// A black-box function of time, called with a plain double at every evaluation. Each solve scans it for jumps and
// pulses, at 20,000 points in the span.
class Signal {
 public:
  // If `finest_feature` is positive, the scan finds every pulse or gap of that width instead, however long the span.
  explicit Signal(std::function<double(double)> function, double finest_feature = 0)
      : rule_(std::make_shared<detail::ExternalRule>(
            "Signal", detail::Indices{1}, 1,
            [function = std::move(function)](const double* const* in, double* out) { *out = function(*in[0]); },
            nullptr,
            "the gradient needs the derivative of a Signal, because its argument or the time at which it is read "
            "depends on x or p; use a Function, which has one, or a Table",
            finest_feature)) {
    if (!(finest_feature >= 0)) {
      detail::misuse("the finest feature of a Signal is ", finest_feature,
                     ", expected a positive width; leave it out for a scan at 20,000 points");
    }
  }

  Real operator()(const Real& t) const { return detail::call(rule_, {t})[0]; }

 private:
  std::shared_ptr<const detail::Rule> rule_;
};

// A function on plain numbers with a hand-written derivative.
class Function {
 public:
  using Input = Eigen::Map<const Eigen::VectorXd>;
  using Output = Eigen::Map<Eigen::VectorXd>;
  using Value = std::function<void(const Input& u, Output& y)>;
  // Writes u_bar = (dy/du)' y_bar.
  using Pullback = std::function<void(const Input& u, const Input& y_bar, Output& u_bar)>;

  Function(Eigen::Index inputs, Eigen::Index outputs, Value value, Pullback pullback) {
    if (inputs < 1 || outputs < 1) {
      detail::misuse("a Function has ", inputs, " inputs and ", outputs, " outputs, expected at least 1 of each");
    }
    const auto u_size = static_cast<std::uint32_t>(inputs);
    const auto y_size = static_cast<std::uint32_t>(outputs);
    auto backward = [=, pullback = std::move(pullback)](const double* const* in, double* out) {
      const Input y_bar(in[1], outputs);
      Output u_bar(out, inputs);
      if (std::all_of(in[1], in[1] + outputs, [](double seed) { return seed == 0; })) {
        std::fill_n(out, inputs, 0);  // also where the function is undefined and where() has not chosen it
      } else {
        pullback(Input(in[0], inputs), y_bar, u_bar);
      }
    };
    auto forward = [=, value = std::move(value)](const double* const* in, double* out) {
      Output y(out, outputs);
      value(Input(in[0], inputs), y);
    };
    auto derivative = std::make_shared<detail::ExternalRule>(
        "Function", detail::Indices{u_size, y_size}, u_size, std::move(backward), nullptr,
        "hessian and hessian_product do not support a Function, which has a first derivative only; write it with Real, "
        "or take differences of gradients");
    rule_ = std::make_shared<detail::ExternalRule>("Function", detail::Indices{u_size}, y_size, std::move(forward),
                                                   derivative, "");
  }

  // Of one number.
  Function(std::function<double(double)> value, std::function<double(double)> derivative)
      : Function(
            1, 1, [value = std::move(value)](const Input& u, Output& y) { y[0] = value(u[0]); },
            [derivative = std::move(derivative)](const Input& u, const Input& y_bar, Output& u_bar) {
              u_bar[0] = y_bar[0] * derivative(u[0]);
            }) {}

  template <class Derived>
  Vector<> operator()(const Eigen::DenseBase<Derived>& u) const {
    const detail::Reals y = apply(detail::entries(u.derived()));
    return Eigen::Map<const Vector<>>(y.data(), static_cast<Eigen::Index>(y.size()));
  }

  Real operator()(const Real& u) const {
    if (rule_->result_size() != 1) {
      detail::misuse("a Function with ", rule_->result_size(), " outputs takes a vector, but was given a number");
    }
    return apply({u})[0];
  }

 private:
  [[nodiscard]] detail::Reals apply(detail::Reals u) const {
    if (u.size() != rule_->argument_sizes()[0]) {
      detail::misuse(detail::Recorder::subject(), " calls a Function with ", u.size(), " inputs, expected ",
                     rule_->argument_sizes()[0]);
    }
    return detail::call(rule_, std::move(u));
  }

  std::shared_ptr<const detail::Rule> rule_;
};

}  // namespace costate
