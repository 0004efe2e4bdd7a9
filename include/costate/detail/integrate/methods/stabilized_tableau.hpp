// An explicit method of order 4 whose s stages are stable for  -(0.33 s^2 - 3) <= h lambda <= 0.  The first s - 4
// follow
//
//   g_(j+1) = g_j + kappa_j (g_j - g_(j-1)) + mu_j h f(g_j),
//
// the recurrence of orthogonal polynomials, and four Runge-Kutta stages from the last g restore the order (Abdulle,
// Fourth order Chebyshev methods with recurrence relation, SIAM Journal on Scientific Computing 23, 2002). Those four
// multiply a stiff mode by about (h lambda)^4. The polynomials here are Jacobi's for alpha = 15/2 and beta = -1/2,
// which fall off at just that rate, and need no table.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"
#include "costate/detail/linear/row_reduction.hpp"

namespace costate::detail {

class StabilizedTableau {
 public:
  static constexpr std::size_t fewest_stages = 6;

  // The largest stable h rho for this many stages, and the inverse of that function.
  static double reach(std::size_t stages) {
    return reach_per_square * static_cast<double>(stages * stages) - reach_offset;
  }
  static std::size_t stages_for(double reach) {
    return std::max(fewest_stages,
                    static_cast<std::size_t>(std::ceil(std::sqrt((reach + reach_offset) / reach_per_square))));
  }

  StabilizedTableau() = default;

  explicit StabilizedTableau(std::size_t stages) {
    Series before(trees);
    Series g(trees);
    double ratio = 1;  // of the polynomial at 1 to the one before
    for (std::size_t stage = 0; stage + 4 < stages; ++stage) {
      const auto j = static_cast<double>(stage);
      // This is the three-term recurrence of Jacobi's polynomials, with alpha + beta = 7.
      const double k = 2 * j + 7;
      const double older = 4 * j * (j + 7.5) * (j - 0.5) * (j + 7) / (k * k * (k * k - 1)) / ratio;
      ratio = 1 + 56 / (k * (k + 2)) - older;
      c.push_back(g[0]);
      Series next = g;
      add_scaled(next, kappa.push_back(older / ratio), g);
      add_scaled(next, -kappa.back(), before);
      add_scaled(next, mu.push_back(2 / reach(stages) / ratio), slope_of(g));
      before = std::exchange(g, next);
    }
    finish(g);
  }

  Buffer<double> mu;
  Buffer<double> kappa;
  Buffer<double> c;          // of every stage; the last is about 1.04
  std::array<Weights, 4> a;  // of the last three stages and of the step, from the last g
  Weights error;             // of the last four slopes and that at the end; it vanishes to third order

 private:
  // These give the stable range that the opening comment states.
  static constexpr double reach_per_square = 0.33;
  static constexpr double reach_offset = 3;
  // Newton's method takes a fixed number of iterations. Its Jacobian comes from differences with about the root of
  // epsilon as their step.
  static constexpr int newton_iterations = 12;
  static constexpr double difference_step = 1e-7;
  static constexpr double inverse_step = 1e7;

  // The coefficients of a B-series for the trees of up to four nodes.
  using Series = Buffer<double>;
  static constexpr std::size_t trees = 8;

  static Series exact() { return {1, 1.0 / 2, 1.0 / 3, 1.0 / 6, 1.0 / 4, 1.0 / 8, 1.0 / 12, 1.0 / 24}; }
  static Series slope_of(const Series& y) {
    return {1, y[0], y[0] * y[0], y[1], y[0] * y[0] * y[0], y[0] * y[1], y[2], y[3]};
  }

  // Sets `a` from its free entries, and returns the series of the four slopes and then that of the step's error.
  List<Series> run(const Series& g, const Buffer<double>& free) {
    const double rest = 1 - g[0];
    a = {Weights{rest / 3},
         {2 * rest / 3 - free[0], free[0]},
         {free[1], free[2], free[3]},
         {free.begin() + 4, free.end()}};
    List<Series> slopes;
    Series point = g;
    for (const Weights& row : a) {
      slopes.push_back(slope_of(point));
      point = g;
      for (std::size_t j = 0; j < row.size(); ++j) {
        add_scaled(point, row[j], slopes[j]);
      }
    }
    add_scaled(point, -1, exact());
    slopes.push_back(point);
    return slopes;
  }

  // x -= A^-1 b, where `columns` are those of A, cut to the length of x.
  static void subtract_solution(Buffer<double>& x, const List<Series>& columns, const Series& b) {
    Buffer<double> matrix(x.size() * x.size());
    for (std::size_t k = 0; k < matrix.size(); ++k) {
      matrix[k] = columns[k % x.size()][k / x.size()];
    }
    matrix = inverse(matrix, x.size());
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] -= dot(&matrix[i * x.size()], b.data(), x.size());
    }
  }

  // Finds the last four stages by Newton's method on the eight order conditions, starting from Kutta's 3/8 rule.
  void finish(const Series& g) {
    Buffer<double> free;
    add_scaled(free, 1 - g[0], {1, 1, -1, 1, 0.125, 0.375, 0.375, 0.125});
    for (int iteration = 0; iteration < newton_iterations; ++iteration) {
      const Series miss = run(g, free).back();
      List<Series> columns(trees);
      for (std::size_t j = 0; j < trees; ++j) {
        Buffer<double> moved = free;
        moved[j] += difference_step;
        add_scaled(columns[j], inverse_step, run(g, moved).back());
        add_scaled(columns[j], -inverse_step, miss);
      }
      subtract_solution(free, columns, miss);
    }
    const List<Series> slopes = run(g, free);
    for (std::size_t j = 0; j < 4; ++j) {
      c.push_back(slopes[j][1]);
    }
    error.resize(4);
    subtract_solution(error, slopes, slope_of(exact()));
    error.push_back(1);
  }
};

}  // namespace costate::detail
