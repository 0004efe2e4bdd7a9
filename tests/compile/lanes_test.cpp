#include <cmath>
#include <costate/detail/compile/kernel.hpp>
#include <functional>
#include <limits>
#include <numbers>
#include <random>
#include <vector>

#include "support/checks.hpp"

namespace {

using costate::Backend;
using costate::detail::Slot;

// The function at each of x, whose number is a multiple of 16.
template <class Scalar>
std::vector<Scalar> in_lanes(const std::function<Real(Real)>& function, const std::vector<Scalar>& x, Backend backend) {
  namespace detail = costate::detail;
  detail::Graph graph;
  {
    detail::Recorder recorder(graph);
    recorder.output(detail::Reals{function(recorder.input(Slot::state, 0))});
  }
  detail::Kernel<Scalar> kernel(detail::simplify(graph), backend, detail::Lanes{16});
  std::vector<Scalar> y(x.size());
  for (std::size_t first = 0; first < x.size(); first += 16) {
    kernel({.state = &x[first]}, {&y[first]});
  }
  return y;
}

// Every binade with both signs, dense samples where the functions bend, near multiples of pi/2, and special values.
template <class Scalar>
std::vector<Scalar> arguments() {
  using Limits = std::numeric_limits<Scalar>;
  std::mt19937 random(1);
  const auto unit = [&] { return static_cast<Scalar>(static_cast<double>(random()) / 0x1p32); };
  std::vector<Scalar> x{
      0, 1, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent) {
    for (int k = 0; k < 4; ++k) {
      x.push_back(std::ldexp(1 + unit(), exponent));
    }
  }
  for (int k = 0; k < 4000; ++k) {
    x.insert(x.end(), {2 * unit(), 25 * unit(), 800 * unit(), 1 + (unit() - static_cast<Scalar>(0.5)) / 1000,
                       static_cast<Scalar>(std::numbers::pi / 2 *
                                           std::floor(std::pow(Limits::digits > 24 ? 5e11 : 5e4, unit())))});
  }
  for (std::size_t k = 0, count = x.size(); k < count; ++k) {
    x.push_back(-x[k]);
  }
  x.resize((x.size() + 15) / 16 * 16);
  return x;
}

template <class Scalar, class Function>
void check_ulps(const char* name, Function function, double most) {
  using Limits = std::numeric_limits<Scalar>;
  static const std::vector<Scalar> x = arguments<Scalar>();
  for (const Backend backend : {Backend::native, Backend::avx2}) {
    const std::vector<Scalar> y = in_lanes<Scalar>(function, x, backend);
    double worst = 0;
    Scalar at = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const long double exact = function(static_cast<long double>(x[i]));
      const auto rounded = static_cast<Scalar>(exact);
      const Scalar ulp =
          std::max(Limits::denorm_min(), std::abs(rounded) - std::nextafter(std::abs(rounded), Scalar{0}));
      const bool same = y[i] == rounded || (std::isnan(y[i]) && std::isnan(rounded));
      const double error = same ? 0 : std::fmin(static_cast<double>(std::abs(y[i] - exact) / ulp), 1e300);
      at = error > worst ? x[i] : at;
      worst = std::max(worst, error);
    }
    INFO(name << " at " << at);
    CHECK(worst <= most);
  }
}

}  // namespace

TEMPLATE_TEST_CASE("the functions in lanes are right to a few ulps over the whole range", "", double, float) {
  using std::cos, std::exp, std::expm1, std::log, std::log1p, std::sin, std::tanh;
  check_ulps<TestType>(
      "exp", [](auto x) { return exp(x); }, 2);
  check_ulps<TestType>(
      "expm1", [](auto x) { return expm1(x); }, 3);
  check_ulps<TestType>(
      "log", [](auto x) { return log(x); }, 2);
  check_ulps<TestType>(
      "log1p", [](auto x) { return log1p(x); }, 2);
  check_ulps<TestType>(
      "sin", [](auto x) { return sin(x); }, 2);
  check_ulps<TestType>(
      "sin of a negative", [](auto x) { return sin(-x); }, 2);
  check_ulps<TestType>(
      "cos", [](auto x) { return cos(x); }, 2);
  check_ulps<TestType>(
      "tanh", [](auto x) { return tanh(x); }, 4);
}
