// Arithmetic on the eight nodes of a step at once. A vector of unknowns has entry i at node j in place 8 i + j.
#pragma once

#include <concepts>
#include <cstddef>

#include "costate/detail/base/pack.hpp"
#include "costate/detail/collocation/scheme.hpp"

namespace costate::detail {

template <std::size_t Bytes>
using NodePack = Pack<double, node_count, Bytes>;

// Collocation is left out on an x86 processor without AVX2, so that no narrower width need be compiled.
inline bool has_node_width() {
#ifdef __x86_64__
  return processor_bytes() >= avx2_bytes;
#else
  return true;
#endif
}

// As at_processor_width, where has_node_width().
template <std::invocable<Width<avx2_bytes>> Loop>
[[gnu::always_inline]] inline void at_node_width(const Loop& loop) {
#ifdef __x86_64__
  if (processor_bytes() == avx512_bytes) {
    run_with_avx512(loop);
  } else {
    run_with_avx2(loop);
  }
#else
  loop(Width<narrowest_bytes>());
#endif
}

// A NodeMatrix times eight numbers that lie `stride` apart, which is called mixing them. The even and the odd terms are
// summed apart, so that the processor can overlap them.
template <std::size_t Bytes>
[[gnu::always_inline]] inline NodePack<Bytes> mix(const double* matrix, const double* numbers, std::size_t stride = 1) {
  using P = NodePack<Bytes>;
  P even = P::load(matrix) * numbers[0];
  P odd = P::load(matrix + node_count) * numbers[stride];
#pragma GCC unroll 4
  for (std::size_t j = 2; j < node_count; j += 2) {
    even += P::load(matrix + j * node_count) * numbers[j * stride];
    odd += P::load(matrix + (j + 1) * node_count) * numbers[(j + 1) * stride];
  }
  return even + odd;
}

// Writes `factor` times the mix of each entry. It may write over them.
[[gnu::noinline]] inline void mix_all(const double* matrix, double factor, const double* from, std::size_t entries,
                                      double* to) {
  at_node_width([=]<std::size_t Bytes>(Width<Bytes>) {
    for (std::size_t k = 0; k < entries * node_count; k += node_count) {
      (factor * mix<Bytes>(matrix, from + k)).store(to + k);
    }
  });
}

// Writes `factor` times the polynomials that multiply r_1 to r_8 of a piece, at eight fractions s of its step; see
// tableau.hpp.
template <std::size_t Bytes>
[[gnu::always_inline]] inline void write_dense_basis(const NodePack<Bytes>& s, double factor, double* matrix) {
  const NodePack<Bytes> both = s * (1.0 - s);
  std::array<NodePack<Bytes>, 2> basis{s * factor, both * factor};
#pragma GCC unroll 8
  for (std::size_t k = 0; k < node_count; ++k) {
    basis[k % 2].store(matrix + k * node_count);
    basis[k % 2] = basis[k % 2] * both;
  }
}

// Writes the entries of a piece at the nodes, given its `basis` there. Its coefficients r are rows that lie `width`
// apart.
[[gnu::always_inline]] inline void read_at_nodes(const double* r, std::size_t entries, std::size_t width,
                                                 const double* basis, double* values) {
  at_node_width([=]<std::size_t Bytes>(Width<Bytes>) {
    for (std::size_t i = 0; i < entries; ++i) {
      (r[i] + mix<Bytes>(basis, r + width + i, width)).store(values + i * node_count);
    }
  });
}

// Replaces each entry by its mean over the step. Linear equations in such values vary only with their coefficients, and
// so show how well the step resolves those.
inline void level(double* values, std::size_t entries) {
  at_node_width([=, b = schemes().b.data()]<std::size_t Bytes>(Width<Bytes>) {
    using P = NodePack<Bytes>;
    for (std::size_t k = 0; k < entries * node_count; k += node_count) {
      P((P::load(b) * P::load(values + k)).sum()).store(values + k);
    }
  });
}

// Sums one entry over the nodes.
[[gnu::always_inline]] inline double over_nodes(const double* values) {
  return (load(values) + load(values + pack_size)).sum();
}

// Writes the r_1 to r_8 of each entry as rows that are `width` apart, which is how a DenseOutput holds them.
template <Precision Scalar>
void write_as_rows(const double* coefficients, std::size_t entries, std::size_t width, Scalar* rows) {
  for (std::size_t i = 0; i < entries; ++i) {
#pragma GCC unroll 8
    for (std::size_t k = 0; k < node_count; ++k) {
      rows[k * width + i] = static_cast<Scalar>(coefficients[i * node_count + k]);
    }
  }
}

}  // namespace costate::detail
