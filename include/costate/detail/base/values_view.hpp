// The type of the arguments that take a vector of numbers where nothing may be allocated.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <iterator>

#include "costate/concepts.hpp"
#include "costate/detail/base/messages.hpp"

namespace costate::detail {

// Accepts what Values does, but only refers to it, and so must not outlive the call.
class ValuesView {
 public:
  ValuesView(const std::initializer_list<double>& values) : ValuesView(std::data(values), values.size()) {}

  template <Arithmetic T>
  ValuesView(const T& value) : ValuesView(&value, 1) {}

  // A standard vector or array, or Values.
  template <class Range>
    requires(!std::derived_from<Range, Eigen::DenseBase<Range>>) && requires(const Range& range) {
      requires std::contiguous_iterator<decltype(range.begin())>;
      requires Arithmetic<std::iter_value_t<decltype(range.begin())>>;
    }
  ValuesView(const Range& values) : ValuesView(std::to_address(values.begin()), values.size()) {}

  template <class Derived>
    requires Arithmetic<typename Derived::Scalar>
  ValuesView(const Eigen::DenseBase<Derived>& values)
      : source_(&values.derived()),
        size_(static_cast<std::size_t>(values.size())),
        copy_([](const ValuesView& view, double* to) {
          const Derived& given = *static_cast<const Derived*>(view.source_);
          const Eigen::internal::evaluator<Derived> entries(given);
          for (Eigen::Index i = 0; i < given.size(); ++i) {
            to[i] = static_cast<double>(given.cols() == 1 ? entries.coeff(i, 0) : entries.coeff(0, i));
          }
        }) {
    if (values.rows() > 1 && values.cols() > 1) {
      misuse("expected a vector, but got a ", values.rows(), " x ", values.cols(), " matrix");
    }
  }

  // Copies the numbers, which must be `size` finite ones.
  void copy_to(double* to, std::size_t size, const char* name) const {
    if (size_ != size) {
      misuse(name, " has ", size_, " entries, expected ", size);
    }
    copy_(*this, to);
    for (std::size_t i = 0; i < size; ++i) {
      if (!std::isfinite(to[i])) {
        misuse(name, "[", i, "] is ", to[i], ", expected a finite number");
      }
    }
  }

 private:
  template <Arithmetic T>
  ValuesView(const T* first, std::size_t size)
      : source_(first), size_(size), copy_([](const ValuesView& view, double* to) {
          const T* const numbers = static_cast<const T*>(view.source_);
          std::transform(numbers, numbers + view.size_, to, [](T number) { return static_cast<double>(number); });
        }) {}

  const void* source_;
  std::size_t size_;
  void (*copy_)(const ValuesView&, double*);
};

}  // namespace costate::detail
