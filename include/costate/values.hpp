// The type of the arguments that take a vector of numbers.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/concepts.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/base/messages.hpp"

namespace costate {

// Numbers given as one number, a braced list, or an Eigen or standard vector. Eigen's own types will not do for
// arguments, because Eigen::VectorXd{0, 0} is empty.
class Values {
 public:
  Values() = default;
  Values(std::initializer_list<double> values) : values_(values) {}

  template <Arithmetic T>
  Values(T value) : values_(1, static_cast<double>(value)) {}

  // A std::vector, or anything else that holds its numbers side by side and can grow.
  template <class Vector>
    requires Arithmetic<typename Vector::value_type> && (!std::convertible_to<Vector, std::string_view>) &&
             requires(Vector vector) {
               vector.data();
               vector.pop_back();
             }
  Values(const Vector& values) : values_(values.data(), values.data() + values.size()) {}

  template <Arithmetic T, std::size_t Size>
  Values(const std::array<T, Size>& values) : values_(values.data(), values.data() + Size) {}

  template <class Derived>
    requires Arithmetic<typename Derived::Scalar>
  Values(const Eigen::DenseBase<Derived>& values) {
    if (values.rows() > 1 && values.cols() > 1) {
      detail::misuse("expected a vector, but got a ", values.rows(), " x ", values.cols(), " matrix");
    }
    const auto& plain = values.eval();
    values_.assign(plain.data(), plain.data() + plain.size());
  }

  [[nodiscard]] std::size_t size() const { return values_.size(); }
  [[nodiscard]] bool empty() const { return values_.empty(); }
  [[nodiscard]] double operator[](std::size_t i) const { return values_[i]; }
  [[nodiscard]] const double* begin() const { return values_.data(); }
  [[nodiscard]] const double* end() const { return values_.data() + values_.size(); }

 private:
  detail::List<double> values_;
};

}  // namespace costate
