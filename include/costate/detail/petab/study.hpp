// What the files of a PEtab 1 problem say, in formulas on the symbols of its model. A parameter that only the tables
// know becomes a symbol too.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/petab/parameters.hpp"
#include "costate/detail/sbml/equations.hpp"

namespace costate::detail::petab {

using sbml::Formula;
using sbml::Kind;

// In its formulas, argument 2k is observableParameter k + 1, and argument 2k + 1 is noiseParameter k + 1.
struct Observable {
  std::string name;
  Scale scale = Scale::linear;
  bool is_laplace = false;
  Formula prediction = 0;
  Formula sigma = 0;
  std::size_t observable_parameters = 0;
  std::size_t noise_parameters = 0;
};

struct Measurement {
  std::size_t row;  // counted through all measurement tables
  std::size_t observable;
  double time;
  double value;
  std::vector<Formula> observable_parameters;
  std::vector<Formula> noise_parameters;
};

// The measurements of one simulation.
struct Protocol {
  std::string preequilibration;  // empty if there is none
  std::string condition;
  std::string place;  // of its first measurement
  std::vector<Measurement> measurements{};
};

struct Study {
  sbml::Model model;
  std::vector<Estimated> estimated{};
  std::map<std::string, sbml::Overrides> conditions{};
  std::vector<Observable> observables{};
  std::vector<Protocol> protocols{};
  std::size_t measurements = 0;
};

}  // namespace costate::detail::petab
