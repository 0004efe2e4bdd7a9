// The integrals that the continuous adjoint carries, and the entries of the gradient that they stand for. Most are
// entries themselves. For a matrix of parameters they are the factors of outer products
// (arrays/parameter_cotangent.hpp), which are multiplied here, many at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "costate/detail/arrays/parameter_cotangent.hpp"
#include "costate/detail/integrate/system.hpp"
#include "costate/detail/linear/matrix_product.hpp"

namespace costate::detail {

template <Precision Scalar>
class GradientIntegral {
 public:
  // The integrals start at `offset` in y. The layout must outlive its use.
  void reset(const FactoredOutput& layout, std::size_t offset) {
    layout_ = &layout;
    offset_ = offset;
    terms_ = 0;
    find_runs(layout.plain, runs_);
    sums_.resize(layout.products.size());
    for (std::size_t k = 0; k < sums_.size(); ++k) {
      const OuterProduct& product = layout.products[k];
      sums_[k].left.assign(height(product) * terms_at_once, 0);
      sums_[k].right.resize(product.columns * terms_at_once);
      sums_[k].total.assign(height(product) * product.columns, 0);
    }
  }

  // The first parameter that entry `index` of y belongs to.
  [[nodiscard]] std::size_t parameter(std::size_t index) const {
    std::size_t first = index - offset_ < layout_->plain.size() ? layout_->plain[index - offset_] : 0;
    for (const OuterProduct& product : layout_->products) {
      first = product.factors <= index - offset_ ? product.parameters[0] : first;
    }
    return first;
  }

  void gather(const Scalar* gradient, Scalar* y) const {
    for (const IndexRun& run : runs_) {
      std::copy_n(gradient + run.first, run.count, y + offset_ + run.place);
    }
  }

  // These two move the integrals that are entries themselves into y and back. Meanwhile others may add to the gradient.
  void borrow(Scalar* gradient, Scalar* y) const {
    gather(gradient, y);
    for (const IndexRun& run : runs_) {
      std::fill_n(gradient + run.first, run.count, 0);
    }
  }
  void give_back(const Scalar* y, Scalar* gradient) const {
    for (const IndexRun& run : runs_) {
      add_scaled(gradient + run.first, 1, y + offset_ + run.place, run.count);
    }
  }

  void add_step(Scalar h, std::span<const WeightedSlope<Scalar>> terms) {
    for (std::size_t j = 0; j < terms.size() && !sums_.empty(); ++j) {
      for (std::size_t k = 0; k < sums_.size(); ++k) {
        const OuterProduct& product = layout_->products[k];
        const Scalar* const u = terms[j].slope + offset_ + product.factors;
        Scalar* const left = &sums_[k].left[terms_ * height(product)];
        std::fill_n(left, product.rows, 0);
        add_scaled(left, h * terms[j].weight, u, product.rows);
        std::copy_n(u + product.rows, product.columns, &sums_[k].right[terms_ * product.columns]);
      }
      if (++terms_ == terms_at_once) {
        multiply();
      }
    }
  }

  // Writes the gradient so far. The integrals in y go on from there.
  void scatter(Scalar* y, Scalar* gradient) {
    for (const IndexRun& run : runs_) {
      std::copy_n(y + offset_ + run.place, run.count, gradient + run.first);
    }
    if (sums_.empty()) {
      return;
    }
    multiply();
    for (std::size_t k = 0; k < sums_.size(); ++k) {
      const OuterProduct& product = layout_->products[k];
      Buffer<Scalar>& total = sums_[k].total;
      for (std::size_t j = 1; j < product.columns; ++j) {
        std::memmove(&total[j * product.rows], &total[j * height(product)], product.rows * sizeof(Scalar));
      }
      for (std::size_t i = 0; i < product.cells.size(); ++i) {
        gradient[product.parameters[i]] += total[product.cells[i]];
      }
      std::fill(total.begin(), total.end(), 0);
    }
    gather(gradient, y);
  }

 private:
  // So many terms make up for the pass over the sums, and their factors still stay in the cache.
  static constexpr std::size_t terms_at_once = 32;

  // The factors of the terms that are waiting, and the sum of the earlier ones. The columns are padded.
  struct Sum {
    Buffer<Scalar> left;
    Buffer<Scalar> right;
    Buffer<Scalar> total;
  };

  static std::size_t height(const OuterProduct& product) { return padded_row<Scalar>(product.rows); }

  void multiply() {
    for (std::size_t k = 0; k < sums_.size() && terms_ > 0; ++k) {
      const std::size_t rows = height(layout_->products[k]);
      const std::size_t columns = layout_->products[k].columns;
      auto& [left, right, total] = sums_[k];
      MatrixProduct<Scalar>{
          rows, terms_, columns, {left.data(), 1, rows}, {right.data(), columns, 1}, {total.data(), 1, rows}, true}
          .run();
    }
    terms_ = 0;
  }

  const FactoredOutput* layout_ = nullptr;
  std::size_t offset_ = 0;
  List<IndexRun> runs_;  // of the integrals that are entries themselves
  List<Sum> sums_;
  std::size_t terms_ = 0;  // that are waiting
};

}  // namespace costate::detail
