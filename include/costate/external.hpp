// Functions on plain numbers inside a traced model: black boxes, and functions with a hand-written derivative.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "costate/detail/trace/external_rule.hpp"
#include "costate/vector.hpp"

namespace costate {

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
    auto forward = [=, value = std::move(value)](const double* const* in, double* out) {
      Output y(out, outputs);
      value(Input(in[0], inputs), y);
    };
    auto backward = [=, pullback = std::move(pullback)](const double* const* in, double* out) {
      Output u_bar(out, inputs);
      pullback(Input(in[0], inputs), Input(in[1], outputs), u_bar);
    };
    rule_ = detail::function_rule(static_cast<std::uint32_t>(inputs), static_cast<std::uint32_t>(outputs),
                                  std::move(forward), std::move(backward));
  }

  // Makes a function of one number.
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
