// The integrals that the continuous adjoint carries, and the entries of the gradient that they stand for. Most are
// entries themselves. For a matrix of parameters they are the factors of outer products (autodiff/outer_products.hpp),
// which are multiplied here, once for each step.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "costate/autodiff/outer_products.hpp"
#include "costate/integrate/system.hpp"

namespace costate::detail {

template <Precision Scalar>
class GradientIntegral {
 public:
  // The integrals start at `offset` in y. The arguments must outlive their use.
  void reset(const FactoredOutput& layout, const Indices& parameters, std::size_t offset) {
    layout_ = &layout;
    parameters_ = &parameters;
    offset_ = offset;
    std::size_t size = 0;
    for (const OuterProduct& product : layout.products) {
      size += padded(product.rows) * padded(product.columns);
    }
    sums_.assign(size, 0);
  }

  // The first parameter that entry `index` of y belongs to.
  [[nodiscard]] std::size_t parameter(std::size_t index) const {
    std::size_t entry = index - offset_ < layout_->plain.size() ? layout_->plain[index - offset_] : 0;
    for (const OuterProduct& product : layout_->products) {
      entry = product.factors <= index - offset_ ? product.first : entry;
    }
    return (*parameters_)[entry];
  }

  void gather(const Scalar* gradient, Scalar* y) const {
    for (std::size_t i = 0; i < layout_->plain.size(); ++i) {
      y[offset_ + i] = gradient[(*parameters_)[layout_->plain[i]]];
    }
  }

  void add_step(Scalar h, std::span<const Term<Scalar>> terms) {
    Scalar* sum = sums_.data();
    for (const OuterProduct& product : layout_->products) {
      for (std::size_t j = 0; j < product.columns; j += pack_size, sum += pack_size * padded(product.rows)) {
        add_columns(h, terms, product, j, sum);
      }
    }
  }

  void scatter(const Scalar* y, Scalar* gradient) {
    for (std::size_t i = 0; i < layout_->plain.size(); ++i) {
      gradient[(*parameters_)[layout_->plain[i]]] = y[offset_ + i];
    }
    const Scalar* sum = sums_.data();
    for (const OuterProduct& product : layout_->products) {
      const std::uint32_t* parameter = parameters_->data() + product.first;
      for (std::size_t j = 0; j < product.columns; ++j) {
        for (std::size_t i = 0; i < product.rows; ++i) {
          gradient[*parameter++] += sum[j * padded(product.rows) + i];
        }
      }
      sum += padded(product.rows) * padded(product.columns);
    }
    std::fill(sums_.begin(), sums_.end(), 0);
  }

 private:
  // Four columns. Packs and columns past the end read the entries that follow u and v, and their sums are never used.
  void add_columns(Scalar h, std::span<const Term<Scalar>> terms, const OuterProduct& product, std::size_t first,
                   Scalar* sum) const {
    const std::size_t u = offset_ + product.factors;
    const std::size_t v = u + product.rows + first;
    const std::size_t height = padded(product.rows);
    for_each_pack<Scalar>(height, [=]<class P>(P, std::size_t i) {
      P a = P::load(sum + i);
      P b = P::load(sum + height + i);
      P c = P::load(sum + 2 * height + i);
      P d = P::load(sum + 3 * height + i);
      for (const Term<Scalar>& term : terms) {
        const P left = (h * term.weight) * P::load(term.slope + u + i);
        a += term.slope[v] * left;
        b += term.slope[v + 1] * left;
        c += term.slope[v + 2] * left;
        d += term.slope[v + 3] * left;
      }
      a.store(sum + i);
      b.store(sum + height + i);
      c.store(sum + 2 * height + i);
      d.store(sum + 3 * height + i);
    });
  }

  const FactoredOutput* layout_ = nullptr;
  const Indices* parameters_ = nullptr;
  std::size_t offset_ = 0;
  Buffer<Scalar> sums_;
};

}  // namespace costate::detail
