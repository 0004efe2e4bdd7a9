// The integrals that the continuous adjoint carries, and the entries of the gradient that they stand for. Most are
// entries themselves. For a matrix of parameters they are the factors of outer products (derive/outer_products.hpp),
// which are multiplied here, once for each step.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "costate/detail/derive/outer_products.hpp"
#include "costate/detail/integrate/system.hpp"
#include "costate/detail/linear/matrix_vector.hpp"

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
      size += height(product) * product.columns;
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

  void add_step(Scalar h, std::span<const WeightedSlope<Scalar>> terms) {
    Scalar* sum = sums_.data();
    for (const OuterProduct& product : layout_->products) {
      for (std::size_t first = 0; first < terms.size(); first += terms_at_once) {
        at_processor_width(
            [&]<std::size_t Bytes>(Width<Bytes>) { add_terms<Bytes>(h, terms.subspan(first), product, sum); },
            std::min(processor_bytes(), product.columns * sizeof(Scalar)));
      }
      sum += height(product) * product.columns;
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
          gradient[*parameter++] += sum[j * height(product) + i];
        }
      }
      sum += height(product) * product.columns;
    }
    std::fill(sums_.begin(), sums_.end(), 0);
  }

 private:
  // The eighth-order method has this many weights that are not zero, so that one pass over the sums takes them all.
  static constexpr std::size_t terms_at_once = 8;

  static std::size_t height(const OuterProduct& product) { return padded_row<Scalar>(product.rows); }

  // A pack past the end of u reads entries of v, which is at least a register long. Their sums are never used.
  template <std::size_t Bytes>
  [[gnu::always_inline]] void add_terms(Scalar h, std::span<const WeightedSlope<Scalar>> terms,
                                        const OuterProduct& product, Scalar* sum) const {
    using Wide = WidePack<Scalar, Bytes>;
    const std::size_t stride = height(product);
    for (std::size_t i = 0; i < product.rows; i += Wide::size) {
      std::array<Wide, terms_at_once> u;
      std::array<const Scalar*, terms_at_once> v{};
#pragma GCC unroll 8
      for (std::size_t k = 0; k < terms_at_once; ++k) {
        const WeightedSlope<Scalar> term = k < terms.size() ? terms[k] : WeightedSlope<Scalar>{0, terms[0].slope};
        u[k] = (h * term.weight) * Wide::load(term.slope + offset_ + product.factors + i);
        v[k] = term.slope + offset_ + product.factors + product.rows;
      }
      for (std::size_t j = 0, columns = product.columns; j < columns; ++j) {
        std::array<Wide, 2> halves{Wide::load(sum + j * stride + i), Wide()};
#pragma GCC unroll 8
        for (std::size_t k = 0; k < terms_at_once; ++k) {
          halves[k % 2] += v[k][j] * u[k];
        }
        (halves[0] + halves[1]).store(sum + j * stride + i);
      }
    }
  }

  const FactoredOutput* layout_ = nullptr;
  const Indices* parameters_ = nullptr;
  std::size_t offset_ = 0;
  Buffer<Scalar> sums_;
};

}  // namespace costate::detail
