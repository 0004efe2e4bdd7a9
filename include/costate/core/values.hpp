#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/core/compact_code.hpp"
#include "costate/core/error.hpp"
#include "costate/core/vectors.hpp"

namespace costate {

// Numbers given as one number, a braced list, or an Eigen or standard vector. Eigen's own types will not do for
// arguments, because Eigen::VectorXd{0, 0} is empty.
class Values {
 public:
  Values() = default;
  Values(std::initializer_list<double> values) : values_(values) {}

  template <Arithmetic T>
  Values(T value) : values_(1, static_cast<double>(value)) {}

  template <Arithmetic T>
  Values(const std::vector<T>& values) : values_(values.data(), values.data() + values.size()) {}

  Values(detail::List<double> values) : values_(std::move(values)) {}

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

COSTATE_COMPACT_BEGIN
namespace detail {

inline void require_size(const Values& values, std::size_t size, std::string_view name) {
  if (values.size() != size) {
    misuse(name, " has ", values.size(), " entries, expected ", size);
  }
}

template <Precision Scalar = double>
void require_finite(const Values& values, std::string_view name) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!(std::abs(values[i]) <= std::numeric_limits<Scalar>::max())) {
      misuse(name, "[", i, "] is ", values[i], ", expected a finite number");
    }
  }
}

// A point that is in no way special, with each entry moved by about this fraction, or by this much if it is zero.
inline Values nearby(const Values& values, double fraction) {
  List<double> moved(values.begin(), values.end());
  for (std::size_t i = 0; i < moved.size(); ++i) {
    moved[i] += fraction * (moved[i] == 0 ? 1 : std::abs(moved[i])) * (2 + std::sin(static_cast<double>(i * i)));
  }
  return moved;
}

// `size` entries from that many, from one for all, or from none and the default.
inline List<double> broadcast(const Values& values, std::size_t size, double otherwise, std::string_view name) {
  if (values.size() > 1) {
    require_size(values, size, name);
    return {values.begin(), values.end()};
  }
  List<double> repeated(size, values.empty() ? otherwise : values[0]);
  return repeated;
}

}  // namespace detail
}  // namespace costate
COSTATE_COMPACT_END
