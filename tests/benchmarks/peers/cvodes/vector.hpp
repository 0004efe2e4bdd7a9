// Serial N_Vectors whose hot operations are compiled here, for a known length and for this CPU.
// The packaged SUNDIALS is built with -O2 for generic x86-64, which would handicap it.
#pragma once

#include <algorithm>
#include <cmath>
#include <nvector/nvector_serial.h>

#include "models.hpp"

inline double* data(N_Vector v) { return NV_DATA_S(v); }

// Operands are either the same vector or disjoint, so the simd loops are safe.
template <int N>
struct NativeKernels {
  template <class Element>
  static void assign(N_Vector result, Element element) {
    double* z = data(result);
#pragma omp simd if (simd : N >= 8)
    for (int i = 0; i < N; ++i) z[i] = element(i);
  }
  static void linear_sum(double a, N_Vector x, double b, N_Vector y, N_Vector z) {
    assign(z, [a, b, x = data(x), y = data(y)](int i) { return a * x[i] + b * y[i]; });
  }
  static void constant(double c, N_Vector z) {
    assign(z, [c](int) { return c; });
  }
  static void scale(double c, N_Vector x, N_Vector z) {
    assign(z, [c, x = data(x)](int i) { return c * x[i]; });
  }
  static void product(N_Vector x, N_Vector y, N_Vector z) {
    assign(z, [x = data(x), y = data(y)](int i) { return x[i] * y[i]; });
  }
  static void quotient(N_Vector x, N_Vector y, N_Vector z) {
    assign(z, [x = data(x), y = data(y)](int i) { return x[i] / y[i]; });
  }
  static void absolute(N_Vector x, N_Vector z) {
    assign(z, [x = data(x)](int i) { return std::abs(x[i]); });
  }
  static void inverse(N_Vector x, N_Vector z) {
    assign(z, [x = data(x)](int i) { return 1 / x[i]; });
  }
  static void add_constant(N_Vector x, double c, N_Vector z) {
    assign(z, [c, x = data(x)](int i) { return x[i] + c; });
  }
  static double dot(N_Vector x, N_Vector y) { return models::dot<N>(data(x), data(y)); }
  static double weighted_rms(N_Vector values, N_Vector weights) {
    const double* x = data(values);
    const double* w = data(weights);
    double sum = 0;
#pragma omp simd reduction(+ : sum) if (simd : N >= 8)
    for (int i = 0; i < N; ++i) sum += (x[i] * w[i]) * (x[i] * w[i]);
    return std::sqrt(sum / N);
  }
  static SUNErrCode linear_combination(int count, double* c, N_Vector* x, N_Vector z) {
    scale(c[0], x[0], z);
    for (int k = 1; k < count; ++k) linear_sum(c[k], x[k], 1, z, z);
    return SUN_SUCCESS;
  }
  static SUNErrCode scale_add_multi(int count, double* c, N_Vector x, N_Vector* y, N_Vector* z) {
    for (int k = 0; k < count; ++k) linear_sum(c[k], x, 1, y[k], z[k]);
    return SUN_SUCCESS;
  }
  static SUNErrCode linear_sum_array(int count, double a, N_Vector* x, double b, N_Vector* y, N_Vector* z) {
    for (int k = 0; k < count; ++k) linear_sum(a, x[k], b, y[k], z[k]);
    return SUN_SUCCESS;
  }
  static SUNErrCode scale_array(int count, double* c, N_Vector* x, N_Vector* z) {
    for (int k = 0; k < count; ++k) scale(c[k], x[k], z[k]);
    return SUN_SUCCESS;
  }
  static SUNErrCode scale_add_multi_array(int count, int sums, double* c, N_Vector* x, N_Vector** y, N_Vector** z) {
    for (int j = 0; j < sums; ++j) linear_sum_array(count, c[j], x, 1, y[j], z[j]);
    return SUN_SUCCESS;
  }

  // Clones inherit the operations.
  static void install(N_Vector v) {
    v->ops->nvlinearsum = linear_sum;
    v->ops->nvconst = constant;
    v->ops->nvscale = scale;
    v->ops->nvprod = product;
    v->ops->nvdiv = quotient;
    v->ops->nvabs = absolute;
    v->ops->nvinv = inverse;
    v->ops->nvaddconst = add_constant;
    v->ops->nvdotprod = dot;
    v->ops->nvwrmsnorm = weighted_rms;
    v->ops->nvlinearcombination = linear_combination;
    v->ops->nvscaleaddmulti = scale_add_multi;
    v->ops->nvlinearsumvectorarray = linear_sum_array;
    v->ops->nvscalevectorarray = scale_array;
    v->ops->nvscaleaddmultivectorarray = scale_add_multi_array;
  }
};
