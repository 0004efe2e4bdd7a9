// The extremes of x y on the ellipse x^2 + y^2 + x y = 4, and its maximum under an inequality.
#include <costate/ipopt.hpp>
#include <iostream>

#include "support/plot.hpp"

int main() {
  const auto product = [](const auto& p) { return p[0] * p[1]; };
  costate::ConstrainedProblem ellipse(2, product);
  ellipse.equality([](const auto& p) { return p[0] * p[0] + p[1] * p[1] + p[0] * p[1]; }, 4);
  const auto highest = costate::maximize(ellipse, {1, 0.5}, {.names = {"x", "y"}});
  const auto lowest = costate::minimize(ellipse, {1, 0.5}, {.names = {"x", "y"}});
  std::cout << highest << '\n' << lowest << "\nAt (2, 0): " << costate::check_kkt(ellipse, {2, 0}) << '\n';

  costate::ConstrainedProblem parabola(2, product);
  parabola.inequality([](const auto& p) { return p[0] + p[1] * p[1]; }, 2);
  const auto best = costate::maximize(parabola, {1, 1}, {.lower = 0, .names = {"x", "y"}});
  std::cout << best << '\n';

  const auto on_ellipse = [](double angle) -> Eigen::Vector2d {
    return Eigen::Vector2d(std::cos(angle), std::sin(angle)) * 2 / std::sqrt(1 + std::sin(2 * angle) / 2);
  };
  const Eigen::MatrixXd curve = plot::sample(-3.2, 3.2, on_ellipse).rightCols(2);
  const auto level = [](double value, double from, double to) {
    return plot::sample(from, to, [=](double x) { return Eigen::Vector<double, 1>(value / x); });
  };
  plot::Figure("lagrange_kkt")
      .panel("The level curves of x y touch the ellipse", "y")
      .lines("ellipse", {"x", "constraint"}, curve)
      .lines("highest_level", {"x", "x y = 4/3"}, level(highest.value, 0.45, 3))
      .lines("lowest_level", {"x", "x y = -4"}, level(lowest.value, -3, -1.35))
      .points("extremes", {"x", "extremes"},
              (Eigen::Matrix<double, 2, 4>() << highest.parameters, -highest.parameters, lowest.parameters,
               -lowest.parameters)
                  .finished()
                  .transpose())
      .save();

  using costate::Extremum;
  return highest.kkt.kind == Extremum::maximum && lowest.kkt.kind == Extremum::minimum &&
                 best.kkt.kind == Extremum::maximum
             ? 0
             : 1;
}
