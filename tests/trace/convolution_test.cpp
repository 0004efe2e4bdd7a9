#include <cmath>
#include <numbers>

#include "support/checks.hpp"
#include "support/networks.hpp"

namespace {

using costate::Convolution;
using costate::Filter;
using costate::Image;
using costate::Padding;
using Eigen::Index;
using Eigen::VectorXd;

// The formula of convolution.hpp, as loops over the taps of one entry of the output.
template <class Vector>
Vector convolve_by_loops(const Image& in, const Filter& filter, const Image& out, const Vector& kernel,
                         const Vector& x) {
  const auto source = [&](Index place, Index tap, Index size) -> Index {
    const Index i =
        filter.stride * place + tap - (filter.padding == Padding::none || size == 1 ? 0 : (filter.size - 1) / 2);
    if (i >= 0 && i < size) {
      return i;
    }
    const Index mirrored = i < 0 ? -1 - i : 2 * size - 1 - i;
    return filter.padding == Padding::zero ? -1 : (filter.padding == Padding::periodic ? (i + size) % size : mirrored);
  };
  const Index width = in.columns > 1 ? filter.size : 1;
  Vector y = Vector::Zero(out.size());
  for (Index k = 0; k < y.size(); ++k) {
    for (Index entry = k / (out.rows * out.columns); entry < kernel.size(); entry += out.channels) {
      const Index tap = entry / out.channels / in.channels;
      const Index row = source(k / out.columns % out.rows, tap / width, in.rows);
      const Index column = source(k % out.columns, tap % width, in.columns);
      if (row >= 0 && column >= 0) {
        y[k] += kernel[entry] * x[(entry / out.channels % in.channels * in.rows + row) * in.columns + column];
      }
    }
  }
  return y;
}

}  // namespace

TEST_CASE("a convolution is its formula, and has its transpose") {
  check_close(Convolution({1, 1, 4}, {})(Eigen::Vector3d(1, 10, 100), Eigen::Vector4d(1, 2, 3, 4)), {210, 321, 432, 43},
              0);
  const Padding padding = GENERATE(Padding::zero, Padding::periodic, Padding::mirror, Padding::none);
  for (const auto& [image, filter] : {std::pair{Image{1, 4, 5}, Filter{2, 3, 1, padding}},
                                      {{3, 1, 9}, {2, 4, 1, padding}},
                                      {{2, 7, 1}, {3, 5, 3, padding}},
                                      {{9, 3, 3}, {10, 3, 1, padding}},
                                      {{5, 6, 7}, {1, 2, 2, padding}}}) {
    const Convolution convolution(image, filter);
    const VectorXd kernel = networks::table(convolution.parameters(), 1);
    const VectorXd x = networks::table(image.size(), 1, 1000);
    const VectorXd y = convolution(kernel, x);
    CHECK(networks::distance(y, convolve_by_loops(image, filter, convolution.output(), kernel, x)) < 1e-14);
    const VectorXd v = networks::table(y.size(), 1, 2000);
    CHECK_THAT(convolution.transposed(kernel, v).dot(x), WithinRel(v.dot(y), 1e-12));
  }
}

TEST_CASE("a convolution in a model has the derivatives of the same loops", "[slow]") {
  const Image image{3, 3, 2};
  const Convolution convolution(image, {3});
  const auto model = [&](bool by_loops) {
    costate::Problem<> problem(image.size(), convolution.parameters());
    problem.dynamics([=](In x, In p, Real t, Out dxdt) {
      const costate::Vector<> bent = x.array().tanh();
      dxdt = by_loops ? convolve_by_loops(image, {3}, image, p, bent) : convolution(p, bent);
    });
    problem.initial_state(networks::table(image.size(), 1));
    problem.span(0, 1);
    problem.terminal_cost([](In x, In p, Real t) { return x.squaredNorm(); });
    return problem;
  };
  const VectorXd p = 0.3 * networks::table(convolution.parameters(), 1, 500);
  check_all_methods(model(false), p, costate::gradient(model(true), p).gradient);
  const VectorXd v = networks::table(p.size(), 1, 900);
  CHECK(networks::distance(costate::hessian_product(model(false), p, v), costate::hessian_product(model(true), p, v)) <
        1e-7);
}

TEST_CASE("a convolution that does not fit is refused") {
  CHECK_THAT(misuse_of([] { Convolution({1, 0, 3}, {}); }), contains("1 x 0 x 3"));
  CHECK_THAT(misuse_of([] { Convolution({1, 2, 9}, {.padding = Padding::none}); }), contains("does not fit"));
  CHECK_THAT(misuse_of([] { Convolution({1, 1'000'000'000'000, 1'000'000'000'000}, {}); }), contains("limit"));
  CHECK_THAT(misuse_of([] {
               Convolution({2, 3, 3}, {})(VectorXd::Zero(9), VectorXd::Zero(18));
             }),
             contains("expected 18"));
}
