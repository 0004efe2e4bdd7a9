// usage: petab_fit [problem.yaml [starts]]
// Fits a PEtab problem from many starts. It writes the parameters with their profile intervals, and pictures of the
// fit, the starts and the profiles. Ctrl-C ends the search or the profiles, and what is known by then is written.
#include <algorithm>
#include <cmath>
#include <costate/bands.hpp>
#include <costate/petab.hpp>
#include <costate/profile.hpp>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "support/fitting.hpp"
#include "support/plot.hpp"

namespace {

// A large problem has hundreds of panels, so they go on numbered pages.
class Pages {
 public:
  explicit Pages(const std::string& name) : name_(name), page_(name) {}

  plot::Figure& panel(const std::string& title, const std::string& vertical) {
    if (panels_ > 0 && panels_ % on_page == 0) {
      page_.save();
      page_ = plot::Figure(name_ + "_" + std::to_string(panels_ / on_page + 1));
    }
    ++panels_;
    return page_.panel(title, vertical);
  }

  void save() const {
    if (panels_ > 0) page_.save();
  }

 private:
  static constexpr int on_page = 16;
  std::string name_;
  plot::Figure page_;
  int panels_ = 0;
};

template <class... Columns>
Eigen::MatrixXd side_by_side(const Eigen::VectorXd& first, const Columns&... others) {
  Eigen::MatrixXd rows(first.size(), 1 + sizeof...(others));
  ((rows << first), ..., others);
  return rows;
}

int count_of_starts(int argc, char** argv) {
  int starts = 20;
  std::istringstream word(argc > 2 ? argv[2] : std::to_string(starts));
  if (argc > 3 || !(word >> starts) || !word.eof() || starts < 1) {
    throw std::invalid_argument("usage: petab_fit [problem.yaml [starts]], with at least 1 start");
  }
  return starts;
}

// read_petab allows only letters, digits and underscores in a name, so no cell can pass for a formula.
void write_parameters(const costate::Minimum<>& fit, const costate::Profiles& profiles) {
  std::ofstream out("petab_fit_parameters.tsv");
  out.precision(12);
  out << "parameterId\testimate\tstandardError\tlower95\tupper95\tlowerEnd\tupperEnd\n";
  const auto kind = [](const costate::IntervalEnd& end) { return end.is_open() ? "open: " + end.reason : "closed"; };
  for (int k = 0; k < fit.parameters.size(); ++k) {
    out << fit.names[static_cast<std::size_t>(k)] << '\t' << fit.parameters[k] << '\t' << fit.standard_errors[k];
    const auto found = std::ranges::find(profiles.parameters, k, &costate::Profile::place);
    if (found == profiles.parameters.end()) {
      out << "\t\t\t\t\n";
    } else {
      out << '\t' << found->lower.value << '\t' << found->upper.value << '\t' << kind(found->lower) << '\t'
          << kind(found->upper) << '\n';
    }
  }
  if (!out.flush()) throw std::runtime_error("cannot write petab_fit_parameters.tsv");
}

// Starts that end at the same height have most likely found the same minimum.
void draw_starts(const costate::Minimum<>& fit) {
  std::vector<double> heights(fit.starts.size());
  std::ranges::transform(fit.starts, heights.begin(),
                         [&](const auto& end) { return 1 + std::max(end.value - fit.value, 0.0); });
  plot::Figure("petab_fit_starts")
      .panel("Where the starts ended", "log10(1 + F - best F)")
      .points("values", {"starts, best first", "log10(1 + F - best F)"}, plot::decades(heights))
      .save();
}

// Draws either the time course of a series, or its measurements at rest, if it has such.
void draw_series(const costate::PetabExperiment& experiment, const costate::PetabSeries& series, bool at_rest,
                 const costate::Minimum<>& fit, Pages& pages) {
  std::vector<Eigen::Index> rows;
  for (Eigen::Index k = 0; k < series.times.size(); ++k) {
    if (std::isinf(series.times[k]) == at_rest && !std::isnan(series.data[k])) rows.push_back(k);
  }
  if (rows.empty()) return;
  const double last = series.times(rows).maxCoeff();
  const bool is_course = !at_rest && last > 0;
  Eigen::VectorXd times = Eigen::VectorXd::Constant(1, last);
  // The end of the span can lie a rounding error before a measurement that coincides with an event.
  if (is_course) times = Eigen::VectorXd::LinSpaced(201, 0, last * (1 - 1e-9));
  const auto shown = [](const Eigen::VectorXd& t) -> Eigen::VectorXd { return t.array().isInf().select(0, t); };

  const std::string axis = at_rest ? "at rest" : "time";
  const std::string after = experiment.preequilibration.empty() ? "" : " after " + experiment.preequilibration;
  plot::Figure& figure = pages.panel(experiment.condition + after, series.observable);
  try {
    const auto bands = costate::bands(experiment.problem, fit, times, 1, series.noise, {.places = experiment.places});
    figure.band(axis, "95% prediction", side_by_side(shown(times), bands.prediction_lower, bands.prediction_upper))
        .band(axis, "95% confidence", side_by_side(shown(times), bands.lower, bands.upper))
        .lines("", {axis, "fit"}, side_by_side(shown(times), bands.value));
  } catch (const std::exception& error) {
    std::cerr << "only the data of " << series.observable << " in " << experiment.condition
              << " are drawn: " << error.what() << '\n';
  }
  figure.points("", {axis, "data"}, side_by_side(shown(series.times(rows)), series.data(rows)));
}

void draw_fit(const costate::PetabProblem& study, const costate::Minimum<>& fit) {
  Pages pages("petab_fit");
  for (const costate::PetabExperiment& experiment : study.experiments) {
    for (const costate::PetabSeries& series : experiment.series) {
      for (const bool at_rest : {false, true}) draw_series(experiment, series, at_rest, fit, pages);
    }
  }
  pages.save();
}

void draw_profiles(const costate::PetabProblem& study, const costate::Profiles& profiles) {
  Pages pages("petab_fit_profiles");
  for (const costate::Profile& profile : profiles.parameters) {
    if (profile.values.size() < 2) continue;
    const bool is_log = std::ranges::count(study.log_scale, profile.place) > 0;
    const Eigen::VectorXd values = is_log ? profile.values.array().log10().matrix().eval() : profile.values;
    pages.panel(profile.name, "2 (F - best F)")
        .lines("", {(is_log ? "log10 " : "") + profile.name, "2 (F - best F)", "95% threshold"},
               side_by_side(values, profile.rises, Eigen::VectorXd::Constant(values.size(), profiles.threshold)));
  }
  pages.save();
}

}  // namespace

int main(int argc, char** argv) try {
  const int starts = count_of_starts(argc, argv);
  const costate::PetabProblem study = costate::read_petab(example::data_file(argc, argv, "receptor/problem.yaml"));
  const costate::MinimizeOptions options =
      study.options({.solver = {.threads = 0}, .starts = starts, .stop_if = example::on_interrupt()});

  const costate::Minimum<> fit = costate::minimize(study, options);
  std::cout << fit << '\n';
  // The profiles take longest, so the estimates are safe on the disk before they begin.
  write_parameters(fit, {});
  draw_starts(fit);
  draw_fit(study, fit);

  if (fit.stop != costate::Stop::requested) {
    const costate::Profiles profiles = costate::profile(study.objective, fit, options);
    std::cout << '\n' << profiles << '\n';
    write_parameters(fit, profiles);
    draw_profiles(study, profiles);
  }
  std::cout << "wrote petab_fit_parameters.tsv\n";
  return fit.converged ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
