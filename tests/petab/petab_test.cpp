// PEtab problems against closed forms, and the tables that must be refused.
#include <cmath>
#include <costate/bands.hpp>
#include <costate/petab.hpp>
#include <numbers>
#include <string>

#include "petab/files.hpp"
#include "support/checks.hpp"

namespace model_files {
namespace {

// In these tables a bar stands for a tab.
struct Tables {
  std::string model = exchange();
  std::string parameters =
      "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\n"
      "forward|log10|0.01|10|0.75|1\n";
  std::string conditions = "conditionId\nplain\n";
  std::string observables = "observableId|observableFormula|noiseFormula\ny|B|0.5\n";
  std::string measurements = "observableId|simulationConditionId|time|measurement\ny|plain|2|1\n";
  std::string problem =
      "format_version: 1\nparameter_file: p.tsv\nproblems:\n- sbml_files: [model.xml]\n  condition_files: [c.tsv]\n"
      "  observable_files: [o.tsv]\n  measurement_files: [m.tsv]\n";
};

costate::PetabProblem study_of(const Tables& tables) {
  const Folder folder;
  const auto write = [&](const char* name, std::string content) {
    std::ranges::replace(content, '|', '\t');
    folder.write(name, content);
  };
  folder.write("model.xml", tables.model);
  write("p.tsv", tables.parameters);
  write("c.tsv", tables.conditions);
  write("o.tsv", tables.observables);
  write("m.tsv", tables.measurements);
  return costate::read_petab(folder.write("problem.yaml", tables.problem));
}

std::string refusal_of_study(const Tables& tables) {
  return misuse_of([&] { study_of(tables); });
}

double value_of(const costate::Objective<>& objective, const costate::Values& p) {
  return costate::ObjectiveSolver<>(objective).value(p);
}

double normal_cost(double residual, double sigma) {
  return std::log(2 * std::numbers::pi * sigma * sigma) / 2 + residual * residual / (2 * sigma * sigma);
}

// B at time t in the model `exchange`, from A = a and B = b.
double product_at(double t, double forward, double back = 0.25, double a = 2, double b = 0) {
  const double rest = (a + b) * forward / (forward + back);
  return rest + (b - rest) * std::exp(-(forward + back) * t);
}

TEST_CASE("A total that falls by many decades is observed as the sum of its parts") {
  // Each part leaves the total when it decays. The total may hold a rest besides.
  const double rest = GENERATE(0.0, 0.5);
  const auto decay = [](const std::string& part, const std::string& rate) {
    return replaced(reaction(part, "waste", "cell * " + rate), "</listOfReactants>",
                    "<speciesReference species='total' stoichiometry='1' constant='true'/></listOfReactants>");
  };
  Tables tables;
  tables.model = document(
      cell(3) + list("Species", species("total", 3 + rest) + species("A", 2) + species("B", 1) + species("waste", 0)) +
      list("Parameters", parameter("forward", 0.75)) +
      list("Reactions", decay("A", "forward * A") + decay("B", "0.8 * B")));
  tables.observables = "observableId|observableFormula|noiseFormula\ny|log(total)|0.5\n";
  tables.measurements = "observableId|simulationConditionId|time|measurement\ny|plain|80|-1\n";
  const double total = rest + 2 * std::exp(-60) + std::exp(-64);
  check_close(value_of(study_of(tables).likelihood, 0.75), normal_cost(std::log(total) + 1, 0.5));
}

TEST_CASE("The noise of a series gives its prediction band") {
  const costate::PetabProblem study =
      study_of({.observables = "observableId|observableFormula|noiseFormula\ny|B|noiseParameter1_y\n",
                .measurements = "observableId|simulationConditionId|time|measurement|noiseParameters\n"
                                "y|plain|1|1|0.25\ny|plain|2|1.3|0.75\n"});
  const costate::Minimum<> fit = costate::minimize(study);
  const costate::PetabExperiment& experiment = study.experiments[0];
  const costate::Bands bands =
      costate::bands(experiment.problem, fit, {0.0, 1.5}, 1, experiment.series[0].noise, {.places = experiment.places});
  check_close(bands.value(1, 0), product_at(1.5, fit.parameters[0]));
  check_close(bands.prediction_upper(0, 0), 1.959964 * 0.5);
}

TEST_CASE("A PEtab problem has its conditions, placeholders, transformations and noise") {
  const costate::PetabProblem study = study_of(
      {.parameters = Tables().parameters + "start|lin|0|9|4|1\ngain|lin|||3|0\nnoise|log|0.001|5|0.2|1\n",
       .conditions = "conditionId|conditionName|A|back\nplain|no change|NaN|\nfast|two changes|start|1.25\n",
       .observables = "observableId|observableFormula|noiseFormula|observableTransformation|noiseDistribution\n"
                      "y|observableParameter1_y * B + observableParameter2_y|noiseParameter1_y||\n"
                      "z|B|noise|log10|normal\nw|B|0.1 * w|log|laplace\n",
       .measurements = "observableId|simulationConditionId|time|measurement|observableParameters|noiseParameters\n"
                       "y|plain|2|5|gain;1|0.5\ny|plain|1|3|gain;1|0.25\ny|fast|1|2|1;0|noise\n"
                       "z|fast|1|1.5\nw|plain|inf|2\nz|plain|1|NaN\n"});
  CHECK(study.names == std::vector<std::string>{"forward", "start", "noise"});
  CHECK(study.log_scale == std::vector<int>{0, 2});
  check_close(study.lower, {0.01, 0, 0.001}, 0);
  check_close(study.upper, {10, 9, 5}, 0);

  const double fast = product_at(1, 0.75, 1.25, 4);
  const std::vector<double> y{3 * product_at(2, 0.75) + 1, 3 * product_at(1, 0.75) + 1, fast, fast, 1.5,
                              product_at(1, 0.75)};
  const costate::PetabSimulation simulated = study.simulate(study.nominal);
  check_close(simulated.predictions, y, 1e-8);
  check_close(simulated.sigmas, {0.5, 0.25, 0.2, 0.2, 0.15, 0.2}, 1e-8);
  const double expected = normal_cost(y[0] - 5, 0.5) + normal_cost(y[1] - 3, 0.25) + normal_cost(fast - 2, 0.2) +
                          normal_cost(std::log10(fast / 1.5), 0.2) + std::log(1.5 * std::numbers::ln10) +
                          std::log(2 / 1.5) / 0.15 + std::log(2 * 0.15 * 2);
  check_close(value_of(study.likelihood, study.nominal), expected, 1e-8);
  CHECK(costate::check_gradient(study.likelihood, study.nominal).passed);
}

TEST_CASE("After pre-equilibration a condition resets only the species that it names") {
  const costate::PetabProblem study =
      study_of({.conditions = "conditionId|back|A\nbefore|2.25|8\nkept||\nreset||1\n",
                .measurements = "observableId|preequilibrationConditionId|simulationConditionId|time|measurement\n"
                                "y|before|kept|0|1\ny|before|kept|1|1\ny|before|reset|1|1\ny||reset|1|1\n"});
  // The first condition rests at A = 6 and B = 2.
  check_close(study.simulate(study.nominal).predictions,
              {2, product_at(1, 0.75, 0.25, 6, 2), product_at(1, 0.75, 0.25, 1, 2), product_at(1, 0.75, 0.25, 1, 0)},
              1e-8);
  CHECK(costate::check_gradient(study.likelihood, study.nominal).passed);
}

TEST_CASE("A species that nothing changes keeps its value from pre-equilibration") {
  const costate::PetabProblem study =
      study_of({.model = replaced(exchange(), "</listOfSpecies>", species("C", 1) + "</listOfSpecies>"),
                .conditions = "conditionId|C\nbefore|7\nkept|\n",
                .observables = "observableId|observableFormula|noiseFormula\ny|C|1\n",
                .measurements = "observableId|preequilibrationConditionId|simulationConditionId|time|measurement\n"
                                "y|before|kept|1|1\ny||kept|1|1\n"});
  check_close(study.simulate(study.nominal).predictions, {7, 1}, 0);
}

TEST_CASE("A measurement at the time of an event sees what its trigger says") {
  for (const auto& [trigger, expected] : {std::pair("time >= 2", 9.0), std::pair("time > 2", product_at(2, 0.75))}) {
    const costate::PetabProblem study = study_of({.model = exchange(list("Events", event(trigger, "B", "9")))});
    check_close(value_of(study.likelihood, study.nominal), normal_cost(expected - 1, 0.5), 1e-8);
  }
}

TEST_CASE("Each prior of PEtab adds its density, and only to the objective") {
  const double p = 0.75;
  const auto laplace_cost = [](double x) { return std::abs(x - 0.5) / 2 + std::log(4.0); };
  const std::vector<std::pair<std::string, double>> priors{
      {"uniform", std::log(1.5)},
      {"normal", normal_cost(p - 0.5, 2)},
      {"laplace", laplace_cost(p)},
      {"logNormal", normal_cost(std::log(p) - 0.5, 2) + std::log(p)},
      {"logLaplace", laplace_cost(std::log(p)) + std::log(p)},
      {"parameterScaleNormal", normal_cost(std::log10(p) - 0.5, 2)},
      {"parameterScaleLaplace", laplace_cost(std::log10(p))}};
  for (const auto& [type, expected] : priors) {
    INFO(type);
    const costate::PetabProblem study =
        study_of({.parameters = replaced(
                      replaced(Tables().parameters, "estimate", "estimate|objectivePriorType|objectivePriorParameters"),
                      "0.75|1", "0.75|1|" + type + "|0.5;2")});
    check_close(value_of(study.objective, p) - value_of(study.likelihood, p), expected, 1e-10);
    CHECK(study.upper[0] == (type == "uniform" ? 2 : 10));
  }
}

TEST_CASE("minimize fits a PEtab problem, from the starts that it asks for") {
  const costate::PetabProblem study = study_of(
      {.parameters = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate|initializationPriorType|"
                     "initializationPriorParameters\nforward|log10|0.01|10||1|parameterScaleNormal|0;0.5\n",
       .measurements = "observableId|simulationConditionId|time|measurement\ny|plain|inf|1.6\n"});
  // 2 f / (f + 0.25) = 1.6 at f = 1, where its slope is 0.32.
  const auto best = costate::minimize(study, {.starts = 3});
  check_close(best.parameters, 1);
  check_close(best.standard_errors, 0.5 / 0.32, 1e-4);
  check_close(study.options().start_quantile(0, 0.8413447460685429), std::sqrt(10.0), 1e-12);
}

TEST_CASE("PEtab tables are read as spreadsheets and R save them") {
  const costate::PetabProblem study = study_of(
      {.parameters = "\"parameterId\"|\"parameterScale\"|lowerBound|upperBound|nominalValue|estimate\r"
                     "\"forward\"|\"log10\"|1E-02|10|0.75|TRUE\r",
       .conditions = "conditionId||\nplain||\n||\n",
       .measurements = "\xEF\xBB\xBFtime|ObservableID |note|simulationConditionId|measurement|noiseParameters\r\n\r\n"
                       " 2.0|y|\"two\nlines\"|plain|+1|NA"});
  check_close(value_of(study.likelihood, study.nominal), normal_cost(product_at(2, 0.75) - 1, 0.5), 1e-8);
}

TEST_CASE("A malformed PEtab problem gets its file, its place and its cause") {
  const auto check = [](std::string Tables::*table, const char* from, const std::string& to, const char* message) {
    Tables tables;
    tables.*table = replaced(tables.*table, from, to);
    CHECK_THAT(refusal_of_study(tables), contains(message));
  };
  check(&Tables::measurements, "2|1", "2|1,5", R"(m.tsv, line 2, column 4 ("measurement"): "1,5" has a comma)");
  check(&Tables::measurements, "2|1", "-2|1", "the time is -2");
  check(&Tables::measurements, "2|1", "2|1|7", "the row has 5 cells");
  check(&Tables::measurements, "y|plain", "y|plane", "\"plane\", expected a conditionId");
  check(&Tables::measurements, "|time|", ",time,", "m.tsv, line 1: the table has no column simulationConditionId");
  check(&Tables::observables, "y|B", "y|observableParameter1_y * B", "there are 0 values, expected 1");
  check(&Tables::observables, "y|B", "y|C", R"(o.tsv, line 2, column 2 ("observableFormula"): the formula reads "C")");
  check(&Tables::observables, "Formula\ny|B|0.5", "Formula|noiseDistribution\ny|B|1|cauchy",
        "\"cauchy\" is not supported");
  check(&Tables::parameters, "forward", "forwad", "forwad is not in the model");
  check(&Tables::parameters, "0.01|10", "-2|1", "Give bounds on the linear scale");
  check(&Tables::parameters, "0.75|1", "0.75|2", "expected 0 or 1");
  check(&Tables::conditions, "\nplain", "|bak\nplain|1", "c.tsv, line 1, column 2: bak is not in the model");
  check(&Tables::conditions, "\nplain", "|forward\nplain|1", "also in the parameter table");
  check(&Tables::conditions, "plain", "plain\nplain", "comes twice");
  check(&Tables::problem, "version: 1", "version: 2.0.0", "format_version \"2.0.0\" is not supported");
  check(&Tables::problem, "problems:", "extensions: {a: 1}\nproblems:", "problem.yaml, line 3: \"extensions\"");
  check(&Tables::problem, "[m.tsv]", "[n.tsv]", "n.tsv: cannot open");
  check(&Tables::problem, "[m.tsv]", std::string(5000, '['), "not valid YAML");
}

TEST_CASE("Pre-equilibration is refused where it would ignore time or an event") {
  Tables tables{.measurements =
                    "observableId|preequilibrationConditionId|simulationConditionId|time|measurement\n"
                    "y|plain|plain|1|1\n"};
  tables.model = exchange(list("Events", event("A < 1", "A", "2")));
  CHECK_THAT(refusal_of_study(tables), contains("m.tsv, line 2") && contains("with events"));
  tables.model = exchange("", "forward * A * exp(-time)");
  CHECK_THAT(refusal_of_study(tables), contains("depend on time"));
}

}  // namespace
}  // namespace model_files
