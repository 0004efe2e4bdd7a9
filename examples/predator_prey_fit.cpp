// usage: predator_prey_fit [file.csv]
// Fits the Lotka-Volterra model to the columns year, hare and lynx. The data that ship with it are synthetic.
#include <costate/costate.hpp>
#include <costate/io.hpp>
#include <iostream>

#include "support/fitting.hpp"
#include "support/plot.hpp"

int main(int argc, char** argv) try {
  const Eigen::MatrixXd table =
      costate::read_table(example::data_file(argc, argv, "predator_prey.csv"), {"year", "hare", "lynx"});
  const double first = table.col(0).minCoeff();
  const double last = table.col(0).maxCoeff();

  costate::Problem<2, 6> problem;
  problem.dynamics([](const auto& x, const auto& p, auto t, auto& dxdt) {
    dxdt << (p[0] - p[1] * x[1]) * x[0], (p[3] * x[0] - p[2]) * x[1];
  });
  problem.initial_state([](const auto& p, auto& x0) { x0 << p[4], p[5]; });
  problem.span(first, last);
  problem.least_squares(table.col(0), example::logarithms(table.rightCols(2)),
                        [](const auto& x, const auto& p, auto t, auto& y) { y << log(x[0]), log(x[1]); });

  const auto best =
      costate::minimize(problem, {0.5, 0.025, 0.8, 0.025, 30, 4},
                        {.names = {"births", "predation", "deaths", "conversion", "first hares", "first lynxes"},
                         .log_scale = costate::Selection::all(),
                         .starts = 10,
                         .stop_if = example::on_interrupt()});
  std::cout << best << '\n';

  plot::Figure("predator_prey_fit")
      .panel("Data and fit", "population")
      .points("data", {"year", "hare", "lynx"}, table)
      .lines("fit", {"year", "fitted hare", "fitted lynx"},
             plot::sample(first, last, costate::solve(problem, best.parameters).state))
      .save();
  return best.converged ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
