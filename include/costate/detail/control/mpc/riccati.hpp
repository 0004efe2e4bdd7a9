// Newton's step for a StageProgram, by the Riccati recursion (Rao, Wright and Rawlings, JOTA 99, 1998). It solves
//
//   minimise  sum_k  dz_k' (H_k + C_k' W_k C_k + D) dz_k / 2 + (g_k + C_k' v_k)' dz_k,
//   where     dx_k+1 = S_k dz_k + b_k  and  dx_0 = 0.
//
// S, C, g and H are the derivatives of the dynamics, the constraints, the cost and the Lagrangian. The barrier gives
// the weights W and the pulls v, and the diagonal D makes the problem convex. If the cost to go from node k + 1 is dx'
// P dx / 2 + p' dx, then that from node k follows by eliminating du from
//
//   M = H + C' W C + D + S' P S,    q = g + C' v + S' (P b + p).
//
// The problem is convex exactly if all pivots of those eliminations are positive. Each stage is one kernel, which is
// recorded with the sparsity of the model.
#pragma once

#include <cstddef>
#include <utility>

#include "costate/detail/control/mpc/stage_program.hpp"

namespace costate::detail::mpc {

struct NewtonStep {
  StageArray z;
  StageArray costates;     // the new multipliers of the dynamics, and not their changes
  StageArray constraints;  // C dz
  double slope = 0;        // g' dz
};

class Riccati {
 public:
  explicit Riccati(const StageProgram& program)
      : program_(program),
        n_(program.states()),
        m_(program.controls()),
        triangle_(n_ * (n_ + 1) / 2),
        factors_((intervals() + 1) * factor_size()),
        vectors_((intervals() + 1) * (n_ + m_)),
        slopes_(1, program.horizon()) {
    const auto compile = [&](void (Riccati::*formula)(StageWriter&) const) {
      return StageKernel(program.horizon(), StageKernel::Reach::one_column,
                         [&](StageWriter& writer) { (this->*formula)(writer); });
    };
    factor_last_ = compile(&Riccati::record_last_factor);
    factor_ = compile(&Riccati::record_factor);
    backward_last_ = compile(&Riccati::record_last_backward);
    backward_ = compile(&Riccati::record_backward);
    forward_ = compile(&Riccati::record_forward);
    forward_last_ = compile(&Riccati::record_last_forward);
  }

  [[nodiscard]] NewtonStep blank_step() const {
    const Horizon& horizon = program_.horizon();
    return {{n_ + m_, horizon}, {n_, horizon}, {program_.rows().size(), horizon}};
  }

  // Returns whether the problem is convex.
  bool factor(const StageArray& weights, const double* diagonal) {
    const std::size_t last = intervals();
    factor_last_({diagonal}, {numbers(final_node), rows(final_node, weights), numbers(ends) + last - 1,
                              rows(ends, weights) + last - 1, factors(last)});
    for (std::size_t k = last; k-- > 0;) {
      factor_({diagonal}, {dynamics() + k, numbers(starts) + k, rows(starts, weights) + k, numbers(ends) + before(k),
                           rows(ends, weights) + before(k), factors(k + 1), factors(k)});
      const double* const reciprocals = factors(k) + triangle_;
      if (!std::all_of(reciprocals, reciprocals + m_, [](double r) { return r > 0 && r < infinity; })) {
        return false;
      }
    }
    return true;
  }

  void solve(const StageArray& defects, const StageArray& pulls, NewtonStep& step) {
    const std::size_t last = intervals();
    backward_last_({}, {numbers(final_node), rows(final_node, pulls), numbers(ends) + last - 1,
                        rows(ends, pulls) + last - 1, vectors(last)});
    for (std::size_t k = last; k-- > 0;) {
      backward_({}, {dynamics() + k, numbers(starts) + k, rows(starts, pulls) + k, numbers(ends) + before(k),
                     rows(ends, pulls) + before(k), defects.data() + k, factors(k + 1), vectors(k + 1), factors(k),
                     vectors(k)});
    }
    for (std::size_t k = 0; k < last; ++k) {
      forward_({}, {dynamics() + k, numbers(starts) + k, numbers(ends) + k, defects.data() + k, factors(k), vectors(k),
                    factors(k + 1), vectors(k + 1), step.z.data() + k, step.z.row(n_) + k, step.z.data() + k + 1,
                    step.costates.data() + k, rows(starts, step.constraints) + k, rows(ends, step.constraints) + k,
                    slopes_.data() + k});
    }
    forward_last_(
        {}, {numbers(final_node), step.z.data() + last, rows(final_node, step.constraints), slopes_.data() + last});
    step.slope = std::accumulate(slopes_.data(), slopes_.data() + last + 1, 0.0);
  }

 private:
  static constexpr Site starts = Site::interval_starts;
  static constexpr Site ends = Site::interval_ends;
  static constexpr Site final_node = Site::final_node;
  static constexpr StageWriter::Layout packed = StageWriter::Layout::packed;

  // What the elimination of du leaves. The controls are eliminated from the last to the first.
  struct Factor {
    FormulaMatrix cost_to_go;  // P
    Reals reciprocals;         // of the pivots
    List<Reals> gains;         // of each control, on dx and on the controls before it
  };

  [[nodiscard]] std::size_t intervals() const { return program_.horizon().intervals; }
  [[nodiscard]] std::size_t factor_size() const { return triangle_ + m_ * (n_ + 1) + m_ * (m_ - 1) / 2; }
  double* factors(std::size_t k) { return &factors_[k * factor_size()]; }
  double* vectors(std::size_t k) { return &vectors_[k * (n_ + m_)]; }  // p, and the part of du that dx does not change
  [[nodiscard]] const double* dynamics() const { return program_.dynamics().numbers.data(); }
  [[nodiscard]] const double* numbers(Site site) const { return program_.group(site).derivatives.numbers.data(); }
  [[nodiscard]] const double* rows(Site site, const StageArray& all) const {
    return all.row(program_.group(site).first_row);
  }

  // The interval that ends at node k. The cost to go from the first node is never read, so any will do for that.
  static std::size_t before(std::size_t k) { return k > 0 ? k - 1 : 0; }

  // Reads the derivatives and the weights of a site, and adds its H + C' W C.
  void add_curvature(StageWriter& writer, Site site, FormulaMatrix& sum) const {
    const ConstraintGroup& group = program_.group(site);
    const auto [jacobian, hessian] = group.derivatives.read(writer);
    const Reals weights = writer.read(group.rows);
    FormulaMatrix middle(group.rows, group.rows);
    for (std::size_t i = 0; i < group.rows; ++i) {
      middle(i, i) = weights[i];
    }
    sum.add_congruence(middle, jacobian.resized(group.rows, sum.rows()));
    add_product(sum.entries(), 1, hessian.resized(sum.rows(), sum.rows()).entries());
  }

  // Reads the derivatives and the pulls of a site, and adds its g + C' v.
  void add_gradient(StageWriter& writer, Site site, Reals& sum) const {
    const ConstraintGroup& group = program_.group(site);
    const FormulaMatrix jacobian = group.derivatives.read(writer).jacobian;
    sum = jacobian.transposed().times(join(writer.read(group.rows), Reals{1}), sum);
  }

  static void add_diagonal(StageWriter& writer, FormulaMatrix& sum) {
    for (std::size_t j = 0; j < sum.rows(); ++j) {
      sum(j, j) += writer.shared(j);
    }
  }

  [[nodiscard]] Reals lower_triangle(const FormulaMatrix& matrix) const {
    Reals entries;
    for (std::size_t j = 0; j < n_; ++j) {
      entries.append(&matrix(j, j), &matrix(j, j) + (n_ - j));
    }
    return entries;
  }

  Factor read_factor(StageWriter& writer) const {
    const Reals stored = writer.read(factor_size(), packed);
    Unstack parts(stored);
    Factor factor{{n_, n_}, {}, {}};
    for (std::size_t j = 0; j < n_; ++j) {
      for (std::size_t i = j; i < n_; ++i) {
        factor.cost_to_go(i, j) = factor.cost_to_go(j, i) = parts.one();
      }
    }
    factor.reciprocals = parts.take(static_cast<Index>(m_));
    for (std::size_t j = n_; j < n_ + m_; ++j) {
      factor.gains.push_back(parts.take(static_cast<Index>(j)));
    }
    return factor;
  }

  void record_last_factor(StageWriter& writer) const {
    FormulaMatrix cost_to_go(n_, n_);
    add_curvature(writer, final_node, cost_to_go);
    add_curvature(writer, ends, cost_to_go);
    add_diagonal(writer, cost_to_go);
    writer.write(lower_triangle(cost_to_go), packed);
  }

  void record_factor(StageWriter& writer) const {
    auto [jacobian, matrix] = program_.dynamics().read(writer);
    add_curvature(writer, starts, matrix);
    add_curvature(writer, ends, matrix);
    add_diagonal(writer, matrix);
    matrix.add_congruence(read_factor(writer).cost_to_go, jacobian.resized(n_, n_ + m_));
    Reals reciprocals(m_);
    List<Reals> gains(m_);
    for (std::size_t pivot = n_ + m_; pivot-- > n_;) {
      const Real reciprocal = reciprocals[pivot - n_] = 1 / matrix(pivot, pivot);
      for (std::size_t j = 0; j < pivot; ++j) {
        const Real gain = gains[pivot - n_].push_back(-matrix(pivot, j) * reciprocal);
        for (std::size_t i = j; i < pivot; ++i) {
          add_product(matrix(i, j), gain, matrix(pivot, i));
        }
      }
    }
    Reals stored = join(lower_triangle(matrix), reciprocals);
    for (const Reals& row : gains) {
      append(stored, row);
    }
    writer.write(stored, packed);
  }

  void record_last_backward(StageWriter& writer) const {
    Reals gradient;
    add_gradient(writer, final_node, gradient);
    add_gradient(writer, ends, gradient);
    writer.write(slice(gradient, 0, n_), packed);
  }

  void record_backward(StageWriter& writer) const {
    const FormulaMatrix jacobian = program_.dynamics().read(writer).jacobian;
    Reals gradient;
    add_gradient(writer, starts, gradient);
    add_gradient(writer, ends, gradient);
    const Reals defect = writer.read(n_);
    const Factor next = read_factor(writer);
    const Reals costate = next.cost_to_go.times(defect, writer.read(n_, packed));
    gradient = jacobian.transposed().times(join(costate, Reals{1}), gradient);
    const Factor factor = read_factor(writer);
    for (std::size_t pivot = n_ + m_; pivot-- > n_;) {
      for (std::size_t j = 0; j < pivot; ++j) {
        add_product(gradient[j], factor.gains[pivot - n_][j], gradient[pivot]);
      }
      gradient[pivot] *= -factor.reciprocals[pivot - n_];
    }
    writer.write(gradient, packed);
  }

  void record_forward(StageWriter& writer) const {
    const FormulaMatrix jacobian = program_.dynamics().read(writer).jacobian;
    const FormulaMatrix at_start = program_.group(starts).derivatives.read(writer).jacobian;
    const FormulaMatrix at_end = program_.group(ends).derivatives.read(writer).jacobian;
    const Reals defect = writer.read(n_);
    const Factor factor = read_factor(writer);
    const Reals offsets = writer.read(n_ + m_, packed);
    const Factor next = read_factor(writer);
    const Reals next_gradient = writer.read(n_, packed);
    Reals dz = writer.read(n_);
    for (std::size_t j = 0; j < m_; ++j) {
      dz.push_back(offsets[n_ + j] + inner(factor.gains[j], dz));
    }
    const Reals changes = jacobian.times(dz, defect);
    const Reals dx = slice(changes, 0, n_);
    writer.write(slice(dz, n_, m_));
    writer.write(dx);
    writer.write(next.cost_to_go.times(dx, next_gradient));
    writer.write(slice(at_start.times(dz), 0, program_.group(starts).rows));
    writer.write(slice(at_end.times(dx), 0, program_.group(ends).rows));
    writer.write({changes.back()});
  }

  void record_last_forward(StageWriter& writer) const {
    const ConstraintGroup& group = program_.group(final_node);
    const FormulaMatrix jacobian = group.derivatives.read(writer).jacobian;
    const Reals changes = jacobian.times(writer.read(n_));
    writer.write(slice(changes, 0, group.rows));
    writer.write({changes.back()});
  }

  const StageProgram& program_;
  std::size_t n_;
  std::size_t m_;
  std::size_t triangle_;
  Buffer<double> factors_;
  Buffer<double> vectors_;
  StageArray slopes_;
  StageKernel factor_last_;
  StageKernel factor_;
  StageKernel backward_last_;
  StageKernel backward_;
  StageKernel forward_;
  StageKernel forward_last_;
};

}  // namespace costate::detail::mpc
