// One step of a Runge-Kutta method whose matrix is lower triangular, with its first and second derivatives, as
// formulas. The control is held, and the running cost L is integrated along with the state:
//
//   Y_i = x + h sum_j a_ij f(Y_j),    x+ = x + h sum_i b_i f(Y_i),    cost+ = cost + h sum_i b_i L(Y_i).
//
// For a multiplier w of x+, the weights of the slopes follow backwards (Hager, Numer. Math. 87, 2000),
//
//   k_i = h b_i w + h sum_j a_ji v_j,    v_i = f_x(Y_i)' k_i + h b_i L_x(Y_i),
//
// and the multiplier of x is w + sum_i v_i. With Z_i the derivative of (Y_i, u), the Hessian of  w' x+ + cost+  is
//
//   sum_i Z_i' (Hessian of  k_i' f + h b_i L  at Y_i) Z_i,
//
// so only the sparse Hessian of the model is ever differentiated.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>

#include "costate/detail/control/mpc/stage_function.hpp"
#include "costate/detail/model/functions/point_function.hpp"

namespace costate::detail::mpc {

struct TriangularTableau {
  static constexpr std::size_t most_stages = 5;
  using Row = std::array<double, most_stages>;

  std::size_t stages;
  double diagonal;
  std::array<Row, most_stages> a;  // below the diagonal
  Row b;

  // The time of a stage as a share of the step. It stays just inside the step, so that a model which jumps at the
  // border between two steps is read on the right side.
  [[nodiscard]] double time(std::size_t i) const {
    constexpr double inset = 1e-9;
    return std::clamp(std::accumulate(a[i].begin(), a[i].end(), diagonal), inset, 1 - inset);
  }
};

inline constexpr TriangularTableau classical_tableau{
    4, 0, {{{}, {0.5}, {0, 0.5}, {0, 0, 1}}}, {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6}};

// The L-stable method of order 4 in Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.6. Its
// last stage is the result.
inline constexpr TriangularTableau stiff_tableau{5,
                                                 0.25,
                                                 {{{},
                                                   {0.5},
                                                   {17.0 / 50, -1.0 / 25},
                                                   {371.0 / 1360, -137.0 / 2720, 15.0 / 544},
                                                   {25.0 / 24, -49.0 / 48, 125.0 / 16, -85.0 / 12}}},
                                                 {25.0 / 24, -49.0 / 48, 125.0 / 16, -85.0 / 12, 0.25}};

class StepFormulas {
 public:
  // Declares the first two arguments of the kernel, which are the controls and the times at which the intervals start.
  // The shared numbers begin with the length of the step and its distance from the start of the interval.
  StepFormulas(const StageFunction& model, const TriangularTableau& tableau, StageWriter& writer)
      : model_(model),
        tableau_(tableau),
        n_(model.count()),
        u_(writer.read(model.size() - n_)),
        start_(writer.read(1)[0] + writer.shared(1)),
        h_(writer.shared(0)) {}

  // Takes x with the cost behind it, and returns the same after the step. An explicit method appends its Y_i to
  // `stages`, and an implicit one finds them there.
  Reals advance(const Reals& x, Reals& stages) const {
    List<Reals> slopes;
    Reals mean(n_ + 1);
    for (std::size_t i = 0; i < tableau_.stages; ++i) {
      if (!is_implicit()) {
        append(stages, known_part(slice(x, 0, n_), slopes, i));
      }
      add_product(mean, tableau_.b[i], slopes.push_back(model_.values(point(stages, i), time(i))));
    }
    Reals next = x;
    add_product(next, h_, mean);
    if (is_implicit()) {
      std::copy(stages.end() - n_, stages.end(), next.begin());
    }
    return next;
  }

  // Newton's correction for  Y = known + h a_ii f(Y),  at the start of the step.
  [[nodiscard]] Reals correction(const Reals& y, Reals known) const {
    const Reals z = join(y, u_);
    add_product(known, -1, y);
    add_product(known, h_ * tableau_.diagonal, model_.values(z, start_));
    FormulaLu(iteration_matrix(model_.jacobian(z, start_))).solve(known.data());
    return known;
  }

  // Returns all the k_i, and takes w back over the step. Any further entries of w gather the gradient in u.
  Reals reverse(const Reals& stages, Reals& w) const {
    const Reals after = w;
    Reals weights(stages.size());
    List<Reals> pulls(tableau_.stages);
    for (std::size_t i = tableau_.stages; i-- > 0;) {
      Reals sum(n_);
      add_product(sum, tableau_.b[i], after);
      for (std::size_t j = i + 1; j < tableau_.stages; ++j) {
        add_product(sum, tableau_.a[j][i], pulls[j]);
      }
      Reals k(n_);
      add_product(k, h_, sum);
      const FormulaMatrix transposed = model_.jacobian(point(stages, i), time(i)).transposed();
      pulls[i] = slice(transposed.times(join(k, Reals{h_ * tableau_.b[i]})), 0, n_);
      if (is_implicit()) {
        FormulaLu(iteration_matrix(transposed)).solve(pulls[i].data());
        add_product(k, h_ * tableau_.diagonal, pulls[i]);
      }
      std::copy(k.begin(), k.end(), &weights[i * n_]);
      const Reals of_z = transposed.times(join(k, Reals{h_ * tableau_.b[i]}));
      add_product(w, 1, join(pulls[i], slice(of_z, n_, u_.size())));
    }
    return weights;
  }

  // Takes the derivatives with respect to z at the start of the interval over the step.
  void differentiate(const Reals& stages, const Reals& weights, StageDerivatives::Formulas& derivatives) const {
    const std::size_t size = model_.size();
    FormulaMatrix start = FormulaMatrix::identity(size, size);
    set_states(start, derivatives.jacobian);
    List<Reals> slopes;
    Reals sum((n_ + 1) * size);
    for (std::size_t i = 0; i < tableau_.stages; ++i) {
      const Reals y = point(stages, i);
      const FormulaMatrix jacobian = model_.jacobian(y, time(i));
      FormulaMatrix z(size, size);
      z.entries() = known_part(start.entries(), slopes, i);
      if (is_implicit()) {
        solve_tangents(jacobian, z);
      }
      FormulaMatrix slope(n_ + 1, size);
      slope.add(jacobian, z);
      add_product(sum, tableau_.b[i], slope.entries());
      slopes.push_back(slope.resized(n_, size).resized(size, size).entries());
      derivatives.hessian.add_congruence(
          model_.hessian(y, time(i), join(slice(weights, i * n_, n_), Reals{h_ * tableau_.b[i]})), z);
    }
    add_product(derivatives.jacobian.entries(), h_, sum);
  }

 private:
  [[nodiscard]] bool is_implicit() const { return tableau_.diagonal != 0; }
  [[nodiscard]] Real time(std::size_t i) const { return start_ + h_ * tableau_.time(i); }
  [[nodiscard]] Reals point(const Reals& stages, std::size_t i) const { return join(slice(stages, i * n_, n_), u_); }

  // Adds the terms of the earlier stages.
  [[nodiscard]] Reals known_part(Reals start, const List<Reals>& slopes, std::size_t i) const {
    for (std::size_t j = 0; j < i; ++j) {
      add_product(start, tableau_.a[i][j] == 0 ? Real() : h_ * tableau_.a[i][j], slopes[j]);
    }
    return start;
  }

  // I - h a_ii J, for the leading block J of the matrix.
  [[nodiscard]] FormulaMatrix iteration_matrix(const FormulaMatrix& jacobian) const {
    FormulaMatrix matrix = FormulaMatrix::identity(n_, n_);
    add_product(matrix.entries(), -h_ * tableau_.diagonal, jacobian.resized(n_, n_).entries());
    return matrix;
  }

  // Turns the known part of Z_i into Z_i.
  void solve_tangents(const FormulaMatrix& jacobian, FormulaMatrix& z) const {
    const FormulaLu lu(iteration_matrix(jacobian));
    for (std::size_t j = 0; j < z.columns(); ++j) {
      for (std::size_t i = 0; i < n_ && j >= n_; ++i) {
        add_product(z(i, j), h_ * tableau_.diagonal, jacobian(i, j));
      }
      lu.solve(&z(0, j));
    }
  }

  void set_states(FormulaMatrix& z, const FormulaMatrix& source) const {
    for (std::size_t j = 0; j < z.columns(); ++j) {
      std::copy_n(&source(0, j), n_, &z(0, j));
    }
  }

  const StageFunction& model_;
  const TriangularTableau& tableau_;
  std::size_t n_;
  Reals u_;
  Real start_;
  Real h_;
};

}  // namespace costate::detail::mpc
