// Fits to measurements that are not shipped. The expected optima come from collocation in extended precision, checked
// with CVODES.
#pragma once

#include <array>
#include <cmath>
#include <costate/io.hpp>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "types.hpp"

namespace fits {

struct Fit {
  std::string name;
  costate::Objective<> objective;
  std::vector<double> start;
  costate::MinimizeOptions options;
  double sum_of_squares;
  std::vector<double> p;
  std::vector<double> standard_errors;
};

inline std::optional<std::filesystem::path> data_folder() {
  const char* const folder = std::getenv("COSTATE_TEST_DATA");
  return folder == nullptr ? std::nullopt : std::optional<std::filesystem::path>(folder);
}

// Pelts traded by the Hudson's Bay Company, 1900 to 1920.
inline Fit lynx_hare(const std::filesystem::path& folder) {
  const Eigen::MatrixXd table = costate::read_table(folder / "lynx_hare.csv", {"year", "hare", "lynx"});
  costate::Problem<> problem(2, 6);
  problem.dynamics(
      [](In x, In p, Real t, Out dxdt) { dxdt << (p[0] - p[1] * x[1]) * x[0], (p[3] * x[0] - p[2]) * x[1]; });
  problem.initial_state([](In p, Out x0) { x0 << p[4], p[5]; });
  problem.span(1900, 1920);
  problem.least_squares(table.col(0), table.rightCols(2).array().log(),
                        [](In x, In p, Real t, Out y) { y << log(x[0]), log(x[1]); });
  return {"fit_lynx_hare",
          problem,
          {0.5, 0.025, 0.8, 0.025, 30, 4},
          {.lower = 0},
          2.018661155195447,
          {0.5401589923068157, 0.027165357158833562, 0.7963860434600928, 0.023694638358259267, 34.602424371882556,
           5.8445061397388764},
          {0.05948867218183292, 0.0038430442746055513, 0.08385636680812004, 0.003286034142334667, 2.9294081368965355,
           0.47930028017128756}};
}

// The isomerisation of alpha-pinene, from the COPS test set.
inline Fit pinene(const std::filesystem::path& folder) {
  const Eigen::MatrixXd table = costate::read_table(folder / "pinene.csv", {"t", "y1", "y2", "y3", "y4", "y5"});
  costate::Problem<> problem(5, 5);
  problem.dynamics([](In y, In p, Real t, Out dydt) {
    const Real exchange = p[3] * y[2] - p[4] * y[4];
    dydt << -(p[0] + p[1]) * y[0], p[0] * y[0], p[1] * y[0] - p[2] * y[2] - exchange, p[2] * y[2], exchange;
  });
  problem.initial_state({100, 0, 0, 0, 0});
  problem.span(0, table.col(0).maxCoeff());
  problem.least_squares(table.col(0), table.rightCols(5));
  return {
      "fit_pinene",
      problem,
      std::vector<double>(5, 1e-4),
      {.lower = 0},
      19.872166934247247,
      {5.925848773324e-05, 2.9634021134362118e-05, 2.047284011280384e-05, 0.0002744679314573179, 3.997949947054042e-05},
      {5.071165347618162e-07, 4.911119058626757e-07, 3.0950399514688338e-06, 2.3206555697169847e-05,
       8.383950437913013e-06}};
}

// Upton's study of theophylline: twelve subjects with eleven samples each.
inline Fit theophylline(const std::filesystem::path& folder) {
  const Eigen::MatrixXd table = costate::read_table(folder / "theophylline.csv", {"dose", "time", "concentration"});
  costate::Problem<> model(2, 3);
  const costate::Constants dose = model.constants(0);
  model.dynamics([](In x, In p, Real t, Out dxdt) {
    dxdt << -exp(p[1]) * x[0], exp(p[0] + p[1] - p[2]) * x[0] - exp(p[0]) * x[1];
  });
  model.initial_state([dose](In p, Out x0) { x0 << dose[0], 0; });
  costate::Objective study(3);
  for (Eigen::Index first = 0; first < table.rows(); first += 11) {
    const Eigen::MatrixXd rows = table.middleRows(first, 11);
    costate::Problem<> subject = model;
    subject.set(dose, rows(0, 0));
    subject.span(0, rows(10, 1));
    subject.least_squares(rows.col(1), rows.col(2), [](In x, In p, Real t, Out y) { y << x[1]; });
    study.add(subject);
  }
  return {"fit_theophylline",
          study,
          {-2, 0.5, -3},
          {},
          274.44913456783985,
          {-2.5242387227750385, 0.39922663256435, -3.24826261259537},
          {0.11034673123412914, 0.11753698651208606, 0.07439470426890807}};
}

inline std::vector<Fit> all(const std::filesystem::path& folder) {
  return {lynx_hare(folder), pinene(folder), theophylline(folder)};
}

// The negative log-likelihood of Boehm et al., Journal of Proteome Research 13, 2014, in the logarithms of p.
inline costate::Problem<> boehm(const std::filesystem::path& folder) {
  const Eigen::MatrixXd table =
      costate::read_table(folder / "boehm.csv", {"t", "pSTAT5A_rel", "pSTAT5B_rel", "rSTAT5A_rel"});
  costate::Problem<> problem(8, 9);
  problem.dynamics([](In x, In log_p, Real t, Out dxdt) {
    const costate::Vector<> p = log_p.unaryExpr([](Real exponent) { return pow(10, exponent); });
    const Real w = 1.25e-7 * p[5] * exp(-p[0] * t);
    const costate::Vector<3> bind(w * x[0] * x[1], w * x[0] * x[0], w * x[1] * x[1]);
    const costate::Vector<3> enter(p[3] * x[2], p[4] * x[3], p[4] * x[4]);
    const costate::Vector<3> leave(p[1] * x[5], p[2] * x[6], p[2] * x[7]);
    const double ratio = 0.45 / 1.4;
    const costate::Vector<3> freed = ratio * leave - bind;
    dxdt << freed[0] + 2 * freed[1], freed[0] + 2 * freed[2], bind - enter, enter / ratio - leave;
  });
  problem.initial_state({207.6 * 0.693, 207.6 * 0.307, 0, 0, 0, 0, 0, 0});
  problem.span(0, table(15, 0));
  problem.likelihood(table.col(0), table.rightCols(3), [](In x, In log_p, Real t) {
    const Real a = x[2] + 2 * 0.107 * x[3];
    const Real b = x[2] + 2 * 0.893 * x[4];
    const Real all_a = a + 0.107 * x[0];
    const Real all_b = b + 0.893 * x[1];
    const costate::Vector<3> predicted(a / all_a, b / all_b, all_a / (all_a + all_b));
    const auto noise = [&](int j) { return costate::Noise::normal(100 * predicted[j], pow(10, log_p[6 + j])); };
    return std::array{noise(0), noise(1), noise(2)};
  });
  return problem;
}

}  // namespace fits
