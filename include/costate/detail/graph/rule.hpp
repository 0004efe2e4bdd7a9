// The interface of an operation that is not in the table of operations, because it acts on whole vectors or holds data
// of its own: a Table, a Signal, a Function or a large matrix product. Each use of one is a single call node.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/vectors.hpp"

namespace costate {

class Real;

namespace detail {

using Reals = List<Real>;

// A call node computes a function of a few vectors that brings its own derivative. A rule is immutable, so
// graphs and threads share it.
class Rule {
 public:
  static constexpr std::size_t max_arguments = 3;

  Rule(Indices argument_sizes, std::size_t result_size)
      : argument_sizes_(std::move(argument_sizes)), result_size_(result_size) {}
  virtual ~Rule() = default;

  [[nodiscard]] const Indices& argument_sizes() const { return argument_sizes_; }
  [[nodiscard]] std::size_t result_size() const { return result_size_; }

  // Returns what a message calls this rule.
  [[nodiscard]] virtual const char* name() const = 0;

  virtual void evaluate(const double* const* arguments, double* results) const = 0;

  // By default this computes in double precision, through `scratch`, which the caller keeps between calls.
  virtual void evaluate(const float* const* arguments, float* results, Buffer<double>& scratch) const {
    scratch.resize(std::accumulate(argument_sizes_.begin(), argument_sizes_.end(), result_size_));
    std::array<const double*, max_arguments> wide{};
    double* next = scratch.data();
    for (std::size_t i = 0; i < argument_sizes_.size(); ++i) {
      wide[i] = next;
      next = std::copy_n(arguments[i], argument_sizes_[i], next);
    }
    evaluate(wide.data(), next);
    std::transform(next, next + result_size_, results, [](double value) { return static_cast<float>(value); });
  }

  // Calls one of those two.
  void run(const double* const* arguments, double* results, Buffer<double>& /*scratch*/) const {
    evaluate(arguments, results);
  }
  void run(const float* const* arguments, float* results, Buffer<double>& scratch) const {
    evaluate(arguments, results, scratch);
  }

  // Records the cotangent of argument `which`, given that of the results.
  [[nodiscard]] virtual Reals pull_back(std::size_t which, std::span<const Reals> arguments,
                                        const Reals& cotangent) const = 0;

  // Records the tangent of the results, given that of argument `which`. The default sums the partial derivatives.
  [[nodiscard]] virtual Reals push_forward(std::size_t which, std::span<const Reals> arguments,
                                           const Reals& tangent) const;

  // Records the derivatives of one result with respect to the entries of argument `which`. The default calls pull_back.
  using Visit = std::function<void(std::size_t entry, const Real& partial)>;
  virtual void for_each_partial(std::size_t which, std::span<const Reals> arguments, std::size_t result,
                                const Visit& visit) const;

  // Whether each result is a sum of products of entries, one from each argument.
  [[nodiscard]] virtual bool is_product() const { return false; }

  // Whether this is a step function of one number, which has no derivative but may jump.
  [[nodiscard]] virtual bool is_switch() const { return false; }

  // Whether this is a function of the user's, which can only be sampled.
  [[nodiscard]] virtual bool is_black_box() const { return false; }

  // Returns the width of a black box's narrowest feature in its first argument, or 0 if that is not known.
  [[nodiscard]] virtual double finest_feature() const { return 0; }

  // Whether this adds the entries of an array into a larger one; see arrays/operations.hpp.
  [[nodiscard]] virtual bool is_scatter() const { return false; }

  // Whether two rules compute the same function, so that a new trace can be compared with a cached one.
  [[nodiscard]] virtual bool same_as(const Rule& other) const { return this == &other; }

 private:
  Indices argument_sizes_;
  std::size_t result_size_;
};

}  // namespace detail
}  // namespace costate
