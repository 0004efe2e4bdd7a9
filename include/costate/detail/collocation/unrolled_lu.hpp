// The LU factors of  (l / h) M + B  for the four complex eigenvalues l, one in each SIMD lane, as straight-line code.
// M and B are the derivatives of the residual with respect to the rate and the state. The pivots are fixed when the
// code is made, and the entries that are zero cost nothing. A poor pivot only slows Newton's method, whose residuals do
// not depend on these factors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/detail/collocation/node_graphs.hpp"
#include "costate/detail/derive/jacobian.hpp"
#include "costate/detail/linear/lu.hpp"

namespace costate::detail {

struct TracedComplex {
  Real real{};
  Real imaginary{};

  static TracedComplex read(Slot slot, std::size_t index) {
    return {input(slot, 2 * index), input(slot, 2 * index + 1)};
  }

  TracedComplex operator*(const TracedComplex& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }

  // Each product is taken from the sum by itself, so that the two become one instruction.
  void subtract_product(const TracedComplex& a, const TracedComplex& b) {
    real = (real - a.real * b.real) + a.imaginary * b.imaginary;
    imaginary = (imaginary - a.real * b.imaginary) - a.imaginary * b.real;
  }

  [[nodiscard]] TracedComplex reciprocal() const {
    const Real scale = 1 / (real * real + imaginary * imaginary);
    return {real * scale, -imaginary * scale};
  }

  void append_to(Reals& values) const {
    values.push_back(real);
    values.push_back(imaginary);
  }
};

class UnrolledLu {
 public:
  // `jacobian` must outlive this object.
  UnrolledLu(const JacobianGraph& jacobian, Pivots pivots)
      : jacobian_(jacobian), pivots_(std::move(pivots)), place_of_column_(size()) {
    for (std::uint32_t k = 0; k < size(); ++k) {
      place_of_column_[pivots_.columns[k]] = k;
    }
    fill_ = Fill::of(jacobian.pattern, pivots_.rows, place_of_column_);
  }

  [[nodiscard]] std::uint32_t size() const { return jacobian_.pattern.size(); }
  [[nodiscard]] double operations() const { return fill_.operations; }
  [[nodiscard]] std::size_t entries() const { return fill_.pattern.entries(); }

  // The factors are followed by l / h. Each pivot is stored as its reciprocal.
  [[nodiscard]] std::size_t numbers() const { return (entries() + 1) * node_count; }

  // Pivot k for the first eigenvalue, which is nearly real, and the unknown that it belongs to.
  [[nodiscard]] bool is_negative(const double* factors, std::size_t k) const {
    return factors[fill_.diagonal[k] * node_count] < 0;
  }
  [[nodiscard]] std::uint32_t unknown(std::size_t k) const { return pivots_.columns[k]; }

  static std::unique_ptr<NodeKernel> kernel(const Graph& graph, Backend backend) {
    const SlotSet shared = set_of(Slot::step_length, Slot::of_step);
    return std::make_unique<NodeKernel>(simplify(graph), backend, Lanes{shift_count, shared});
  }

  // Reads the entries of B and then those of M from Slot::of_step, the eigenvalues from Slot::factors, and 1 / h from
  // Slot::step_length.
  [[nodiscard]] Graph factor_graph() const {
    GraphWriter writer;
    const Pattern& matrix = jacobian_.pattern;
    const TracedComplex shift = TracedComplex::read(Slot::factors, 0) * TracedComplex{input(Slot::step_length, 0)};
    List<TracedComplex> factors;
    for (std::uint32_t k = 0; k < size(); ++k) {
      List<TracedComplex> row(size());
      for (std::uint32_t e = matrix.starts[pivots_.rows[k]]; e < matrix.starts[pivots_.rows[k] + 1]; ++e) {
        const Real mass = jacobian_.has_rate[e] ? input(Slot::of_step, matrix.entries() + e) : Real();
        row[place_of_column_[matrix.columns[e]]] = {input(Slot::of_step, e) + shift.real * mass,
                                                    shift.imaginary * mass};
      }
      for (const std::uint32_t j : fill_.pattern.row(k)) {
        if (j < k) {
          row[j] = row[j] * factors[fill_.diagonal[j]];
          for (std::uint32_t e = fill_.diagonal[j] + 1; e < fill_.pattern.starts[j + 1]; ++e) {
            row[fill_.pattern.columns[e]].subtract_product(row[j], factors[e]);
          }
        }
        factors.push_back(j == k ? row[j].reciprocal() : row[j]);
      }
    }
    factors.push_back(shift);
    Reals numbers;
    for (const TracedComplex& factor : factors) {
      factor.append_to(numbers);
    }
    writer.output(numbers);
    return writer.graph();
  }

  // Writes  W + the solution for  R - (l / h) V,  with W, R and V from Slot::unknowns, Slot::seed and
  // Slot::second_seed. Each entry of the result depends on the same entry of all three, so it may be written over any
  // of them.
  [[nodiscard]] Graph correction_graph(bool transposed) const {
    GraphWriter writer;
    List<TracedComplex> z;
    for (std::uint32_t i = 0; i < size(); ++i) {
      z.push_back(TracedComplex::read(Slot::seed, i))
          .subtract_product(factor(entries()), TracedComplex::read(Slot::second_seed, i));
    }
    solve(z.data(), transposed);
    Reals corrected;
    for (std::uint32_t i = 0; i < size(); ++i) {
      const TracedComplex old = TracedComplex::read(Slot::unknowns, i);
      TracedComplex{old.real + z[i].real, old.imaginary + z[i].imaginary}.append_to(corrected);
    }
    writer.output(corrected);
    return writer.graph();
  }

 private:
  static TracedComplex factor(std::size_t entry) { return TracedComplex::read(Slot::factors, entry); }

  // Records the solution of one system, with the factors in Slot::factors.
  void solve(TracedComplex* b, bool transposed) const {
    const Indices& equations = transposed ? pivots_.columns : pivots_.rows;
    const Indices& unknowns = transposed ? pivots_.rows : pivots_.columns;
    List<TracedComplex> z;
    for (const std::uint32_t i : equations) {
      z.push_back(b[i]);
    }
    for (std::uint32_t k = 0; k < size(); ++k) {
      transposed ? with_upper(k, z, true) : with_lower(k, z, false);
    }
    for (std::uint32_t k = size(); k-- > 0;) {
      transposed ? with_lower(k, z, true) : with_upper(k, z, false);
      b[unknowns[k]] = z[k];
    }
  }

  // Eliminates with the entries from `first` up to `last` of row k.
  void eliminate(std::uint32_t k, std::uint32_t first, std::uint32_t last, List<TracedComplex>& z,
                 bool transposed) const {
    for (std::uint32_t e = first; e < last; ++e) {
      const std::uint32_t j = fill_.pattern.columns[e];
      z[transposed ? j : k].subtract_product(factor(e), z[transposed ? k : j]);
    }
  }

  void with_lower(std::uint32_t k, List<TracedComplex>& z, bool transposed) const {
    eliminate(k, fill_.pattern.starts[k], fill_.diagonal[k], z, transposed);
  }

  void with_upper(std::uint32_t k, List<TracedComplex>& z, bool transposed) const {
    z[k] = transposed ? z[k] * factor(fill_.diagonal[k]) : z[k];
    eliminate(k, fill_.diagonal[k] + 1, fill_.pattern.starts[k + 1], z, transposed);
    z[k] = transposed ? z[k] : z[k] * factor(fill_.diagonal[k]);
  }

  const JacobianGraph& jacobian_;
  Pivots pivots_;
  Indices place_of_column_;
  Fill fill_;
};

}  // namespace costate::detail
