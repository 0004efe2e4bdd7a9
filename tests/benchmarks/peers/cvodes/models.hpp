// The workloads' equations with hand-written derivatives. A model has
//   n, np                              numbers of states and of parameters in the right-hand side
//   rhs(x, p, f)                       f = f(x, p)
//   vjp_state(x, p, l, out)            out = (df/dx)^T l
//   vjp_parameters(x, p, l, out)       out = (df/dp)^T l
//   observe(x, g)                      the objective's term at an output time; g is its gradient
// and, where a method needs them,
//   jacobian(x, p, add)                add(row, column, value) for df/dx, always in the same order
//   jvp_state(x, p, v, out)            out = (df/dx) v
//   add_parameter_column(x, k, out)    out += df/dp_k
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <type_traits>
#include <utility>

namespace models {

using In = const double* __restrict;
using Out = double* __restrict;

struct Defaults {
  static constexpr bool integrates_half_square = false;  // F includes the integral of |x|^2 / 2
  static constexpr bool initial_state_is_parameter = false;
  static constexpr bool stiff = false;              // a reaction network or a PDE, with a Jacobian
  static constexpr bool scaled_parameters = false;  // errors are measured in p_i dF/dp_i
  static constexpr bool few_parameters = false;     // has add_parameter_column
  static constexpr bool has_diffusion = false;      // has invert_diffusion
};

template <int N>
double dot(const double* a, const double* b) {
  double sum = 0;
#pragma omp simd reduction(+ : sum) if (simd : N >= 8)
  for (int i = 0; i < N; ++i) sum += a[i] * b[i];
  return sum;
}

// B independent members as one system: all prey, then all predators.
template <int B>
struct LotkaVolterra : Defaults {
  static constexpr int n = 2 * B, np = 4;
  static constexpr bool few_parameters = true;

  static void rhs(In x, In p, Out f) {
    for (int i = 0; i < B; ++i) {
      f[i] = x[i] * (p[0] - p[1] * x[B + i]);
      f[B + i] = x[B + i] * (p[3] * x[i] - p[2]);
    }
  }
  static void jvp_state(In x, In p, In v, Out out) {
    for (int i = 0; i < B; ++i) {
      out[i] = (p[0] - p[1] * x[B + i]) * v[i] - p[1] * x[i] * v[B + i];
      out[B + i] = p[3] * x[B + i] * v[i] + (p[3] * x[i] - p[2]) * v[B + i];
    }
  }
  static void add_parameter_column(In x, int k, Out out) {
    for (int i = 0; i < B; ++i) {
      if (k == 0) out[i] += x[i];
      if (k == 1) out[i] -= x[i] * x[B + i];
      if (k == 2) out[B + i] -= x[B + i];
      if (k == 3) out[B + i] += x[i] * x[B + i];
    }
  }
  static void vjp_state(In x, In p, In l, Out out) {
    for (int i = 0; i < B; ++i) {
      out[i] = (p[0] - p[1] * x[B + i]) * l[i] + p[3] * x[B + i] * l[B + i];
      out[B + i] = (p[3] * x[i] - p[2]) * l[B + i] - p[1] * x[i] * l[i];
    }
  }
  static void vjp_parameters(In x, In /*unused*/, In l, Out out) {
    double encounters[B];
    for (int i = 0; i < B; ++i) encounters[i] = x[i] * x[B + i];
    out[0] = dot<B>(x, l);
    out[1] = -dot<B>(encounters, l);
    out[2] = -dot<B>(x + B, l + B);
    out[3] = dot<B>(encounters, l + B);
  }
  static double observe(In x, Out g) {
    for (int i = 0; i < n; ++i) g[i] = x[i] - 1;
    return 0.5 * dot<n>(g, g);
  }
};

struct Pleiades : Defaults {
  static constexpr int bodies = 7, n = 28, np = bodies;
  static constexpr int first_x = 0, first_y = 7, first_u = 14, first_v = 21;  // offsets of positions and velocities
  static constexpr bool initial_state_is_parameter = true;

  // visit(i, j, dx, dy, 1 / r^2, 1 / r^3) for i < j, with (dx, dy) pointing from i to j.
  template <class Visit>
  static void for_each_pair(In x, Visit visit) {
    constexpr int padded_pairs = 24;
    double dx[padded_pairs];
    double dy[padded_pairs];
    double r2inv[padded_pairs];
    double r3inv[padded_pairs];
    const auto pairs = [](auto body) {
      int k = 0;
#pragma GCC unroll 7
      for (int i = 0; i < bodies; ++i) {
#pragma GCC unroll 7
        for (int j = i + 1; j < bodies; ++j) body(i, j, k++);
      }
    };
    std::fill_n(dx, padded_pairs, 1.0);
    std::fill_n(dy, padded_pairs, 1.0);
    pairs([&](int i, int j, int k) {
      dx[k] = x[first_x + j] - x[first_x + i];
      dy[k] = x[first_y + j] - x[first_y + i];
    });
    for (int k = 0; k < padded_pairs; ++k) {
      r2inv[k] = 1 / (dx[k] * dx[k] + dy[k] * dy[k]);
      r3inv[k] = r2inv[k] * std::sqrt(r2inv[k]);
    }
    pairs([&](int i, int j, int k) { visit(i, j, dx[k], dy[k], r2inv[k], r3inv[k]); });
  }
  static void rhs(In x, In m, Out f) {
    std::copy_n(x + first_u, 2 * bodies, f);
    std::fill_n(f + first_u, 2 * bodies, 0.0);
    for_each_pair(x, [&](int i, int j, double dx, double dy, double, double r3inv) {
      const double ax = dx * r3inv;
      const double ay = dy * r3inv;
      f[first_u + i] += m[j] * ax;
      f[first_v + i] += m[j] * ay;
      f[first_u + j] -= m[i] * ax;
      f[first_v + j] -= m[i] * ay;
    });
  }
  static void vjp_state(In x, In m, In l, Out out) {
    std::fill_n(out, 2 * bodies, 0.0);
    std::copy_n(l, 2 * bodies, out + first_u);
    for_each_pair(x, [&](int i, int j, double dx, double dy, double r2inv, double r3inv) {
      const double wx = m[j] * l[first_u + i] - m[i] * l[first_u + j];
      const double wy = m[j] * l[first_v + i] - m[i] * l[first_v + j];
      const double radial = 3 * (wx * dx + wy * dy) * r2inv;
      const double gx = r3inv * (wx - radial * dx);
      const double gy = r3inv * (wy - radial * dy);
      out[first_x + j] += gx;
      out[first_y + j] += gy;
      out[first_x + i] -= gx;
      out[first_y + i] -= gy;
    });
  }
  static void vjp_parameters(In x, In /*unused*/, In l, Out out) {
    std::fill_n(out, np, 0.0);
    for_each_pair(x, [&](int i, int j, double dx, double dy, double, double r3inv) {
      out[j] += r3inv * (l[first_u + i] * dx + l[first_v + i] * dy);
      out[i] -= r3inv * (l[first_u + j] * dx + l[first_v + j] * dy);
    });
  }
  static double observe(In x, Out g) {
    std::copy_n(x, 2 * bodies, g);
    std::fill_n(g + first_u, 2 * bodies, 0.0);
    return 0.5 * dot<2 * bodies>(x, x);
  }
};

// Expects p = (r, A row-major, A column-major), so that both products run over contiguous rows.
struct Glv : Defaults {
  static constexpr int n = 50, np = n + n * n;
  static constexpr bool integrates_half_square = true;

  // out = start + sum over k of v[k] * (row k of the matrix)
  static void combine_rows(In start, In matrix, In v, Out out) {
    double sum[n];
    std::copy_n(start, n, sum);
#pragma GCC unroll 1
    for (int k = 0; k < n; ++k) {
#pragma omp simd
      for (int i = 0; i < n; ++i) sum[i] += v[k] * matrix[n * k + i];
    }
    std::copy_n(sum, n, out);
  }
  static void rhs(In x, In p, Out f) {
    combine_rows(p, p + np, x, f);
    for (int i = 0; i < n; ++i) f[i] *= x[i];
  }
  static void vjp_state(In x, In p, In l, Out out) {
    double diagonal[n];
    double weighted[n];
    combine_rows(p, p + np, x, diagonal);
    for (int i = 0; i < n; ++i) {
      diagonal[i] *= l[i];
      weighted[i] = l[i] * x[i];
    }
    combine_rows(diagonal, p + n, weighted, out);
  }
  static void vjp_parameters(In x, In /*unused*/, In l, Out out) {
    for (int i = 0; i < n; ++i) {
      const double weighted = out[i] = l[i] * x[i];
      for (int j = 0; j < n; ++j) out[n + n * i + j] = weighted * x[j];
    }
  }
  static double observe(In /*unused*/, Out g) {
    std::fill_n(g, n, 0.0);
    return 0;
  }
};

// Species are numbered from 1; 0 marks an unused place.
struct Reaction {
  int reactants[2];
  int products[3];
};

struct RobertsonTable {
  static constexpr std::array<Reaction, 3> reactions{{{{1}, {2}}, {{2, 2}, {2, 3}}, {{2, 3}, {1, 3}}}};
  static constexpr std::array<double, 3> weights{1, 1e4, 0};
};

struct PolluTable {
  static constexpr std::array<Reaction, 25> reactions{{
      {{1}, {2, 3}},     {{2, 4}, {1}},      {{5, 2}, {1, 6}},
      {{7}, {5, 5, 8}},  {{7}, {8}},         {{7, 6}, {5, 8}},
      {{9}, {5, 8, 10}}, {{9, 6}, {11}},     {{11, 2}, {1, 10, 12}},
      {{11, 1}, {13}},   {{13}, {1, 11}},    {{10, 2}, {1, 14}},
      {{14}, {5, 7}},    {{1, 6}, {15}},     {{3}, {4}},
      {{4}, {16}},       {{4}, {3}},         {{16}, {6, 6}},
      {{16}, {3}},       {{17, 6}, {5, 18}}, {{19}, {2}},
      {{19}, {1, 3}},    {{1, 4}, {19}},     {{19, 1}, {20}},
      {{20}, {1, 19}},
  }};
  static constexpr std::array<double, 20> weights{0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 0, 1, 0, 0};
};

// Mass-action kinetics. The tables are unrolled at compile time into straight-line code.
template <class Table>
struct Network : Defaults {
  static constexpr int n = Table::weights.size(), np = Table::reactions.size();
  static constexpr bool stiff = true, scaled_parameters = true, few_parameters = true;

  template <int Count, class Body>
  [[gnu::always_inline]] static void unrolled(Body body) {
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (body(std::integral_constant<int, I>{}), ...);
    }(std::make_integer_sequence<int, Count>{});
  }
  static constexpr int stoichiometry(int k, int i) {
    const Reaction& reaction = Table::reactions[k];
    return static_cast<int>(std::ranges::count(reaction.products, i + 1) -
                            std::ranges::count(reaction.reactants, i + 1));
  }
  // visit(i, coefficient) for the species that reaction K changes.
  template <int K, class Visit>
  static void for_each_change(Visit visit) {
    unrolled<n>([&](auto i) {
      constexpr int coefficient = stoichiometry(K, i);
      if constexpr (coefficient != 0) visit(i(), coefficient);
    });
  }
  // visit(j, derivative of reaction K's product of concentrations by x_j)
  template <int K, class Visit>
  static void for_each_reactant(In x, Visit visit) {
    constexpr int a = Table::reactions[K].reactants[0] - 1;
    constexpr int b = Table::reactions[K].reactants[1] - 1;
    if constexpr (b < 0) {
      visit(a, 1.0);
    } else {
      visit(a, x[b]);
      visit(b, x[a]);
    }
  }
  template <int K>
  static double concentrations(In x) {
    constexpr int a = Table::reactions[K].reactants[0] - 1;
    constexpr int b = Table::reactions[K].reactants[1] - 1;
    if constexpr (b < 0) {
      return x[a];
    } else {
      return x[a] * x[b];
    }
  }
  template <int K>
  static void add_change(double rate, Out out) {
    for_each_change<K>([&](int i, double coefficient) { out[i] += coefficient * rate; });
  }
  template <int K>
  static double projected_change(In l) {
    double sum = 0;
    for_each_change<K>([&](int i, double coefficient) { sum += coefficient * l[i]; });
    return sum;
  }

  [[gnu::flatten]] static void rhs(In x, In p, Out f) {
    std::fill_n(f, n, 0.0);
    unrolled<np>([&](auto k) { add_change<k>(p[k] * concentrations<k>(x), f); });
  }
  template <class Add>
  [[gnu::flatten]] static void jacobian(In x, In p, Add add) {
    unrolled<np>([&]<int K>(std::integral_constant<int, K>) {
      for_each_reactant<K>(x, [&](int j, double slope) {
        for_each_change<K>([&](int i, double change) { add(i, j, change * p[K] * slope); });
      });
    });
  }
  [[gnu::flatten]] static void jvp_state(In x, In p, In v, Out out) {
    std::fill_n(out, n, 0.0);
    unrolled<np>([&](auto k) {
      double rate = 0;
      for_each_reactant<k>(x, [&](int j, double slope) { rate += slope * v[j]; });
      add_change<k>(p[k] * rate, out);
    });
  }
  [[gnu::flatten]] static void add_parameter_column(In x, int column, Out out) {
    unrolled<np>([&](auto k) {
      if (k == column) add_change<k>(concentrations<k>(x), out);
    });
  }
  [[gnu::flatten]] static void vjp_state(In x, In p, In l, Out out) {
    std::fill_n(out, n, 0.0);
    unrolled<np>([&](auto k) {
      const double weight = p[k] * projected_change<k>(l);
      for_each_reactant<k>(x, [&](int j, double slope) { out[j] += weight * slope; });
    });
  }
  [[gnu::flatten]] static void vjp_parameters(In x, In /*unused*/, In l, Out out) {
    unrolled<np>([&](auto k) { out[k] = concentrations<k>(x) * projected_change<k>(l); });
  }
  static double observe(In x, Out g) {
    std::ranges::copy(Table::weights, g);
    return dot<n>(x, g);
  }
};

using Robertson = Network<RobertsonTable>;
using Pollu = Network<PolluTable>;

// x = (u, v) and p = (A, B). The objective is |x|^2 / 2; the caller divides by n.
struct Brusselator : Defaults {
  static constexpr int side = 24, cells = side * side, n = 2 * cells, np = n;
  static constexpr double coupling = 1.0 * side * side;  // D / h^2
  static constexpr bool stiff = true, has_diffusion = true;

  static constexpr int cell(int i, int j) { return (i + side) % side * side + (j + side) % side; }

  static void diffuse(In x, Out out) {
    for (int field = 0; field < n; field += cells) {
      for (int i = 0; i < side; ++i) {
        const double* row = x + field + cell(i, 0);
        const double* above = x + field + cell(i - 1, 0);
        const double* below = x + field + cell(i + 1, 0);
        double* result = out + field + cell(i, 0);
        const auto point = [&](int j, int left, int right) {
          result[j] = coupling * (above[j] + below[j] + row[left] + row[right] - 4 * row[j]);
        };
        point(0, side - 1, 1);
        for (int j = 1; j < side - 1; ++j) point(j, j - 1, j + 1);
        point(side - 1, side - 2, 0);
      }
    }
  }

  // The Hartley basis is symmetric and orthogonal, and diagonalises the periodic second difference.
  struct Spectrum {
    Spectrum() {
      const double step = 2 * std::numbers::pi / side;
      for (int c = 0; c < cells; ++c) {
        const int i = c / side;
        const int j = c % side;
        basis[c] = (std::cos(step * i * j) + std::sin(step * i * j)) / std::sqrt(side);
        eigenvalues[c] = coupling * (2 * std::cos(step * i) + 2 * std::cos(step * j) - 4);
      }
    }
    alignas(64) double basis[cells], eigenvalues[cells];
  };
  static void multiply(In a, In b, Out product) {
    for (int i = 0; i < side; i += 2) {
      double rows[2][side] = {};
#pragma GCC unroll 1
      for (int k = 0; k < side; ++k) {
#pragma omp simd
        for (int j = 0; j < side; ++j) {
          rows[0][j] += a[side * i + k] * b[side * k + j];
          rows[1][j] += a[side * (i + 1) + k] * b[side * k + j];
        }
      }
      std::copy_n(rows[0], side, product + side * i);
      std::copy_n(rows[1], side, product + side * (i + 1));
    }
  }
  // z = (I - gamma * diffusion)^-1 r
  static void invert_diffusion(double gamma, const double* r, double* z) {
    static const Spectrum spectrum;
    alignas(64) double half[cells];
    alignas(64) double modes[cells];
    for (int field = 0; field < n; field += cells) {
      multiply(spectrum.basis, r + field, half);
      multiply(half, spectrum.basis, modes);
      for (int c = 0; c < cells; ++c) modes[c] /= 1 - gamma * spectrum.eigenvalues[c];
      multiply(spectrum.basis, modes, half);
      multiply(half, spectrum.basis, z + field);
    }
  }

  static void rhs(In x, In p, Out f) {
    diffuse(x, f);
    for (int c = 0; c < cells; ++c) {
      const double u = x[c];
      const double exchange = u * (u * x[cells + c] - p[cells + c]);
      f[c] += p[c] - u + exchange;
      f[cells + c] -= exchange;
    }
  }
  template <class Add>
  static void jacobian(In x, In p, Add add) {
    for (int c = 0; c < cells; ++c) {
      const int i = c / side;
      const int j = c % side;
      const double by_u = 2 * x[c] * x[cells + c] - p[cells + c];
      const double by_v = x[c] * x[c];
      add(c, c, by_u - 1 - 4 * coupling);
      add(c, cells + c, by_v);
      add(cells + c, c, -by_u);
      add(cells + c, cells + c, -by_v - 4 * coupling);
      for (int const neighbour : {cell(i - 1, j), cell(i + 1, j), cell(i, j - 1), cell(i, j + 1)}) {
        add(c, neighbour, coupling);
        add(cells + c, cells + neighbour, coupling);
      }
    }
  }
  static void jvp_state(In x, In p, In v, Out out) {
    diffuse(v, out);
    for (int c = 0; c < cells; ++c) {
      const double by_u = 2 * x[c] * x[cells + c] - p[cells + c];
      const double by_v = x[c] * x[c];
      const double exchange = by_u * v[c] + by_v * v[cells + c];
      out[c] += exchange - v[c];
      out[cells + c] -= exchange;
    }
  }
  static void vjp_state(In x, In p, In l, Out out) {
    diffuse(l, out);
    for (int c = 0; c < cells; ++c) {
      const double exchange = l[c] - l[cells + c];
      out[c] += (2 * x[c] * x[cells + c] - p[cells + c]) * exchange - l[c];
      out[cells + c] += x[c] * x[c] * exchange;
    }
  }
  static void vjp_parameters(In x, In /*unused*/, In l, Out out) {
    for (int c = 0; c < cells; ++c) {
      out[c] = l[c];
      out[cells + c] = x[c] * (l[cells + c] - l[c]);
    }
  }
  static double observe(In x, Out g) {
    std::copy_n(x, n, g);
    return 0.5 * dot<n>(x, x);
  }
};

}  // namespace models
