// usage: pharmacokinetic_fit [file.csv]
// Fits one model of an oral dose to all subjects, from the columns subject (a number), dose, time and concentration.
// The data that ship with it are synthetic.
#include <costate/costate.hpp>
#include <costate/io.hpp>
#include <iostream>
#include <map>
#include <vector>

#include "support/fitting.hpp"
#include "support/plot.hpp"

int main(int argc, char** argv) try {
  const Eigen::MatrixXd table = costate::read_table(example::data_file(argc, argv, "pharmacokinetics.csv"),
                                                    {"subject", "dose", "time", "concentration"});
  if (table.leftCols(3).hasNaN()) {
    throw std::invalid_argument("only the concentration may be missing; give each row its subject, dose and time");
  }
  std::map<double, std::vector<Eigen::Index>> rows_of_subject;
  for (Eigen::Index row = 0; row < table.rows(); ++row) {
    rows_of_subject[table(row, 0)].push_back(row);
  }

  costate::Problem<2, 3> model;  // the amount in the gut, and the concentration in the blood
  model.dynamics(
      [](const auto& x, const auto& p, auto t, auto& dxdt) { dxdt << -p[0] * x[0], p[0] * x[0] / p[2] - p[1] * x[1]; });
  model.span(0, table.col(2).maxCoeff());

  costate::Objective study(3);
  for (const auto& [subject, rows] : rows_of_subject) {
    auto experiment = model;
    experiment.initial_state({table(rows[0], 1), 0.0});
    experiment.least_squares(table(rows, 2), table(rows, 3),
                             [](const auto& x, const auto& p, auto t, auto& y) { y << x[1]; });
    study.add(experiment);
  }
  const auto best = costate::minimize(study, {1, 0.1, 1},
                                      {.names = {"absorption", "elimination", "volume"},
                                       .log_scale = costate::Selection::all(),
                                       .stop_if = example::on_interrupt()});
  std::cout << best << "\ncorrelations\n" << best.correlations << "\n\n";

  model.initial_state({1, 0});
  const auto unit_dose = costate::solve(model, best.parameters);
  Eigen::MatrixXd measured(table.rows(), 2);
  measured << table.col(2), table.col(3).cwiseQuotient(table.col(1));
  plot::Figure("pharmacokinetic_fit")
      .panel("Concentration for a dose of 1", "concentration")
      .points("data", {"time", "all subjects"}, measured)
      .lines("fit", {"time", "fit"},
             plot::sample(0, unit_dose.final_time, [&](double t) { return unit_dose.state(t).tail(1).eval(); }))
      .save();
  return best.converged ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
