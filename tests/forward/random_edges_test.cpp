// Draws models that reach the edge of a domain, in random units and with random constants. Each has a closed form for
// F, whose differences give the gradient.
#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "support/edges.hpp"

namespace edges::drawn {

using Point = std::vector<double>;

struct Case {
  costate::Problem<> problem;
  Point p;
  std::function<double(const Point&)> exact;
};

class Draw {
 public:
  explicit Draw(unsigned seed) : random_(seed) {}

  // The standard fixes the numbers of the engine, but not those of its distributions.
  double between(double low, double high) {
    return low + (high - low) * static_cast<double>(random_()) / static_cast<double>(std::mt19937::max());
  }
  double unit() { return std::pow(10, between(-3, 3)); }

 private:
  std::mt19937 random_;
};

// A reaction of an order below 1 runs out, and again after a dose.
Case reaction(Draw& draw) {
  const double x0 = draw.unit();
  const double dose = x0 * draw.between(0.5, 2);
  const double second = draw.unit();
  const Point p{draw.between(1, 2) * x0 / second, draw.between(0.1, 0.8)};
  auto problem =
      model({x0}, 2, 14 * second, [=](In x, In q, Real t, Out dxdt) { dxdt << -q[0] * pow(x[0] / x0, q[1]); });
  problem.event_at(6 * second, [=](In x, In q, Real t, Out after) { after[0] += dose; });
  return {area(problem, 0), p,
          [=](const Point& q) { return x0 * x0 * (1 + std::pow(dose / x0, 2 - q[1])) / (q[0] * (2 - q[1])); }};
}

// A tank drains to the height of its outlet. The root may be guarded by max.
Case outlet(Draw& draw) {
  const double metre = draw.unit();
  const bool is_guarded = draw.between(0, 1) < 0.5;
  const Point p{draw.between(0.4, 2) * std::sqrt(metre), draw.between(0.5, 3) * metre};
  const auto problem = model({4 * metre}, 2, 12, [=](In x, In q, Real t, Out dxdt) {
    dxdt << -q[0] * sqrt(is_guarded ? max(x[0] - q[1], 0) : x[0] - q[1]);
  });
  return {area(problem, 0), p,
          [=](const Point& q) { return 12 * q[1] + 2 * std::pow(4 * metre - q[1], 1.5) / (3 * q[0]); }};
}

// Two tanks, with areas in the ratio p[1], come to one level through a valve.
Case two_tanks(Draw& draw) {
  const double metre = draw.unit();
  const double gap = draw.between(1, 3) * metre;
  const Point p{draw.between(0.4, 2) * std::sqrt(metre), draw.between(0.5, 3)};
  const auto problem = model({metre + gap, metre}, 2, 10, [](In x, In q, Real t, Out dxdt) {
    const Real flow = q[0] * sign(x[0] - x[1]) * sqrt(abs(x[0] - x[1]));
    dxdt << -flow, flow / q[1];
  });
  return {area(problem, 0), p, [=](const Point& q) {
            const double share = q[1] / (1 + q[1]);
            return 10 * (metre + (1 - share) * gap) + 2 * share * share * std::pow(gap, 1.5) / (3 * q[0]);
          }};
}

// The effect of a drug that is given late and then decays, by a Hill curve.
Case hill(Draw& draw) {
  const double dose = draw.unit();
  const double wait = draw.between(0.1, 3);
  const Point p{draw.between(0.3, 2), draw.between(0.1, 0.5) * dose, draw.between(0.3, 3)};
  auto problem = model({0, 0}, 3, wait + 30, [](In x, In q, Real t, Out dxdt) {
    dxdt << -q[0] * x[0], pow(x[0], q[2]) / (pow(q[1], q[2]) + pow(x[0], q[2]));
  });
  problem.event_at(wait, [=](In x, In q, Real t, Out after) { after[0] += dose; });
  return {final_value(problem, 1), p, [=](const Point& q) {
            const double first = std::pow(dose / q[1], q[2]);
            return (std::log1p(first) - std::log1p(first * std::exp(-30 * q[0] * q[2]))) / (q[0] * q[2]);
          }};
}

// A steep softplus of a rising state. It differs from a ramp by the area pi^2 / (6 steepness^2).
Case softplus(Draw& draw) {
  const double steepness = std::pow(10, draw.between(3, 4));
  const auto problem = model({0, 0}, 2, 3, [=](In x, In q, Real t, Out dxdt) {
    dxdt << q[0], log(1 + exp(steepness * (x[0] - q[1]))) / steepness;
  });
  return {final_value(problem, 1), {draw.between(1, 2), draw.between(0.5, 1.5)}, [=](const Point& q) {
            return (std::pow(3 * q[0] - q[1], 2) / 2 + std::pow(std::numbers::pi / steepness, 2) / 6) / q[0];
          }};
}

// Gompertz growth, x' = r x log(K / x), from a seed that comes late.
Case gompertz(Draw& draw) {
  const double seed = draw.unit();
  auto problem = model({0}, 2, 3, [](In x, In q, Real t, Out dxdt) { dxdt << q[0] * x[0] * log(q[1] / x[0]); });
  problem.event_at(1, [=](In x, In q, Real t, Out after) { after[0] += seed; });
  return {final_value(problem, 0), {draw.between(0.2, 1), draw.between(3, 30) * seed}, [=](const Point& q) {
            return q[1] * std::pow(seed / q[1], std::exp(-2 * q[0]));
          }};
}

// The integral of x log x for a state that runs out.
Case entropy(Draw& draw) {
  auto problem = model({1}, 2, 8, [](In x, In q, Real t, Out dxdt) { dxdt << -q[0] * pow(x[0], q[1]); });
  problem.running_cost([](In x, In q, Real t) { return x[0] * log(x[0]); });
  return {problem, {draw.between(0.7, 2), draw.between(0.1, 0.8)}, [](const Point& q) {
            return -1 / (q[0] * (2 - q[1]) * (2 - q[1]));
          }};
}

// Diffusion with reaction in a sphere, whose term 2 y' / r has a limit at the centre.
Case pellet(Draw& draw) {
  const double radius = draw.unit();
  const auto problem = model({1, 0}, 1, radius, [](In x, In q, Real r, Out dxdt) {
    dxdt << x[1], r > 0 ? q[0] * x[0] - 2 * x[1] / r : q[0] * x[0] / 3;
  });
  return {final_value(problem, 0), {draw.between(0.5, 9) / (radius * radius)}, [=](const Point& q) {
            return std::sinh(radius * std::sqrt(q[0])) / (radius * std::sqrt(q[0]));
          }};
}

// F, and its gradient by differences of the fourth order.
Point expected(const Case& drawn) {
  Point values{drawn.exact(drawn.p)};
  for (std::size_t k = 0; k < drawn.p.size(); ++k) {
    const double h = 1e-4 * drawn.p[k];
    const auto at = [&](double change) {
      Point p = drawn.p;
      p[k] += change;
      return drawn.exact(p);
    };
    values.push_back((8 * (at(h) - at(-h)) - at(2 * h) + at(-2 * h)) / (12 * h));
  }
  return values;
}

TEST_CASE("random models at the edge of a domain agree with their closed forms", "[slow]") {
  constexpr std::array kinds{reaction, outlet, two_tanks, hill, softplus, gompertz, entropy, pellet};
  const unsigned seed = GENERATE(range(0U, 80U));
  CAPTURE(seed, seed % kinds.size());
  Case (*const kind)(Draw&) = kinds.at(seed % kinds.size());
  Draw draw(seed);
  const Case drawn = kind(draw);
  check_both_modes(drawn.problem, drawn.p, expected(drawn));
}

}  // namespace edges::drawn
