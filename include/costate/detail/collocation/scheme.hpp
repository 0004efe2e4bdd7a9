// The collocation method as data: Radau IIA with eight nodes c_j, of order 15. The polynomial u of degree 8 with
// u(t) = y meets the equations at the times t + c_j h. For Z_j = u(t + c_j h) - y and the slopes K_j there,
//
//   Z = h A K,    and    Z = T W    with    A^-1 = T L T^-1,
//
// where L multiplies each of four complex numbers by one eigenvalue (Hairer and Wanner, Solving Ordinary Differential
// Equations II, sections IV.5 and IV.8). W holds the four real parts, and then the four imaginary ones. So one SIMD
// lane serves each node, or each eigenvalue.
//
// The exact derivative of a step is a step on the adjoint equation with B^-1 A' B in place of A, where B = diag(b)
// holds the weights of the quadrature (Hager, Numerische Mathematik 87, 2000). It has the same nodes and eigenvalues.
#pragma once

#include <array>
#include <complex>
#include <cstddef>
#include <functional>

#include "costate/detail/integrate/methods/tableau.hpp"
#include "costate/detail/linear/row_reduction.hpp"

namespace costate::detail {

inline constexpr std::size_t node_count = 8;
inline constexpr std::size_t shift_count = node_count / 2;

// The zeros of P_8(2 c - 1) - P_7(2 c - 1), with the polynomials P of Legendre.
inline constexpr std::array<double, node_count> nodes{
    0.022479386438712497, 0.11467905316090424, 0.26578982278458946, 0.45284637366944464,
    0.6473752828868303,   0.8197593082631076,  0.9437374394630779,  1.0};
inline constexpr std::size_t middle_node = 3;
inline constexpr std::size_t last_node = node_count - 1;

// The poles of the Pade approximant of exp with the degrees 7 and 8, laid out as W is.
inline constexpr std::array<double, node_count> eigenvalues{10.169446006657514, 9.40637121369074,   7.738688146830548,
                                                            4.685494632821197,  1.6492017968222277, 4.969217287623294,
                                                            8.370879306237983,  12.01057859981379};

// A matrix of 8 x 8 that acts on the nodes. It is stored by columns, and each column fills the lanes.
using NodeMatrix = Buffer<double>;

inline NodeMatrix node_matrix(const std::function<long double(std::size_t row, std::size_t column)>& entry) {
  NodeMatrix matrix(node_count * node_count);
  for (std::size_t k = 0; k < matrix.size(); ++k) {
    matrix[k] = static_cast<double>(entry(k % node_count, k / node_count));
  }
  return matrix;
}

inline long double at(const NodeMatrix& matrix, std::size_t row, std::size_t column) {
  return matrix[column * node_count + row];
}

// Returns  a b - diagonal * I.  These matrices are ill-conditioned, so the sums are taken with more digits.
inline NodeMatrix product(const NodeMatrix& a, const NodeMatrix& b, double diagonal = 0) {
  return node_matrix([&](std::size_t i, std::size_t j) {
    long double sum = i == j ? -diagonal : 0;
    for (std::size_t k = 0; k < node_count; ++k) {
      sum += at(a, i, k) * at(b, k, j);
    }
    return sum;
  });
}

inline NodeMatrix refined_inverse(const NodeMatrix& matrix) {
  const NodeMatrix rough = inverse(matrix, node_count);
  const NodeMatrix error = product(rough, product(matrix, rough, 1));
  return node_matrix([&](std::size_t i, std::size_t j) { return at(rough, i, j) - at(error, i, j); });
}

// The column of T for the eigenvalue l holds q(c_j), where q is the sum over k of the k-th derivative of the polynomial
// with the roots c_j, divided by l^k. For then q' = l q at the nodes, and q(0) = 0.
inline std::complex<long double> eigenvector_entry(std::size_t node, std::size_t shift) {
  std::array<long double, node_count + 1> taylor{1};
  for (const double root : nodes) {
    for (std::size_t k = node_count + 1; k-- > 0;) {
      taylor[k] = taylor[k] * (static_cast<long double>(nodes[node]) - root) + (k == 0 ? 0 : taylor[k - 1]);
    }
  }
  const std::complex<long double> eigenvalue(eigenvalues[shift], eigenvalues[shift_count + shift]);
  std::complex<long double> sum;
  for (std::size_t k = node_count; k > 0; --k) {
    sum = (sum + taylor[k]) * static_cast<long double>(k) / eigenvalue;
  }
  return sum;
}

// The polynomials P_0 to P_7 of Legendre at u, by their recurrence.
template <class Number>
[[gnu::always_inline]] inline std::array<Number, node_count> legendre_at(const Number& u) {
  std::array<Number, node_count> p{1.0, u};
#pragma GCC unroll 8
  for (std::size_t k = 2; k < node_count; ++k) {
    const auto degree = static_cast<double>(k);
    p[k] = (2 * degree - 1) / degree * u * p[k - 1] - (degree - 1) / degree * p[k - 2];
  }
  return p;
}

// What follows from the eight coordinates of an unknown, which are h K or W.
struct StageBasis {
  NodeMatrix to_nodes;     // Z
  NodeMatrix to_slopes;    // h K
  NodeMatrix to_legendre;  // the coefficients of h K in the polynomials of Legendre; the first is the step's change
  NodeMatrix to_dense;     // r_1 to r_8 of tableau.hpp, which mean nothing for the adjoint
};

// One direction of time.
struct Scheme {
  StageBasis slopes;
  StageBasis shifted;
  NodeMatrix to_shifted;         // T^-1
  NodeMatrix slopes_to_shifted;  // T^-1 A
  NodeMatrix nodes_to_legendre;
};

struct Schemes {
  Scheme forward;
  Scheme adjoint;
  Weights b;
  NodeMatrix dense_to_nodes;
  NodeMatrix dense_to_slopes;
  NodeMatrix dense_to_forcing;  // what a cotangent of r_k adds to h K_j in the adjoint equation
};

// The basis of the dense output at the nodes, or its slopes.
inline NodeMatrix dense_basis_at_nodes(bool of_slopes) {
  return node_matrix([=](std::size_t j, std::size_t k) {
    const auto [value, slope] = dense_basis(k + 1, nodes[j]);
    return of_slopes ? slope : value;
  });
}

[[gnu::cold]] inline Scheme make_scheme(const NodeMatrix& a, const NodeMatrix& t) {
  const NodeMatrix identity = node_matrix([](std::size_t i, std::size_t j) { return i == j ? 1 : 0; });
  const NodeMatrix to_legendre =
      refined_inverse(node_matrix([](std::size_t j, std::size_t k) { return legendre_at(2 * nodes[j] - 1)[k]; }));
  const NodeMatrix to_dense = refined_inverse(dense_basis_at_nodes(true));
  const auto coordinates = [&](const NodeMatrix& to_nodes, const NodeMatrix& to_slopes) {
    return StageBasis{to_nodes, to_slopes, product(to_legendre, to_slopes), product(to_dense, to_slopes)};
  };
  // T L, which is A^-1 T without the rounding of that product.
  const NodeMatrix shifted_to_slopes = node_matrix([&](std::size_t j, std::size_t k) {
    const std::size_t shift = k % shift_count;
    const double imaginary = eigenvalues[shift_count + shift];
    return at(t, j, k) * eigenvalues[shift] +
           (k < shift_count ? at(t, j, k + shift_count) : -at(t, j, shift)) * imaginary;
  });
  const NodeMatrix t_inverse = refined_inverse(t);
  return {coordinates(a, identity), coordinates(t, shifted_to_slopes), t_inverse, product(t_inverse, a),
          product(to_legendre, refined_inverse(a))};
}

[[gnu::cold]] inline Schemes make_schemes() {
  const NodeMatrix a = product(dense_basis_at_nodes(false), refined_inverse(dense_basis_at_nodes(true)));
  const auto b = [&](std::size_t j) { return at(a, last_node, j); };
  const NodeMatrix t = node_matrix([](std::size_t j, std::size_t k) {
    const auto entry = eigenvector_entry(j, k % shift_count) / eigenvector_entry(last_node, k % shift_count);
    return k < shift_count ? entry.real() : -entry.imag();
  });
  const NodeMatrix t_inverse = refined_inverse(t);
  const NodeMatrix nodes_to_dense = refined_inverse(dense_basis_at_nodes(false));
  // Transposing conjugates the eigenvalues. A change of sign in the imaginary parts undoes that.
  const auto adjoint_t = [&](std::size_t j, std::size_t k) {
    return (k < shift_count ? 1 : -1) * at(t_inverse, k, j) / b(j);
  };
  const NodeMatrix weights = node_matrix([&](std::size_t j, std::size_t) { return b(j); });
  return {
      .forward = make_scheme(a, t),
      .adjoint = make_scheme(node_matrix([&](std::size_t i, std::size_t j) { return at(a, j, i) * b(j) / b(i); }),
                             node_matrix(adjoint_t)),
      .b = {weights.begin(), weights.begin() + node_count},
      .dense_to_nodes = dense_basis_at_nodes(false),
      .dense_to_slopes = dense_basis_at_nodes(true),
      .dense_to_forcing = node_matrix([&](std::size_t j, std::size_t k) { return at(nodes_to_dense, k, j) / b(j); })};
}

inline const Schemes& schemes() {
  static const Schemes both = make_schemes();
  return both;
}

}  // namespace costate::detail
