// Runs one time course of the SBML Test Suite, whose files are not shipped.
#pragma once

#include <algorithm>
#include <cmath>
#include <costate/sbml.hpp>
#include <costate/solver.hpp>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sbml/SBMLTypes.h>
#include <sstream>
#include <string>
#include <vector>

namespace sbml_suite {

// Each line of the file is a key, a colon and a list.
inline std::map<std::string, std::vector<std::string>> read_settings(const std::filesystem::path& file) {
  std::map<std::string, std::vector<std::string>> settings;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    std::ranges::replace(line, ',', ' ');
    std::ranges::replace(line, ':', ' ');
    std::istringstream words(line);
    std::string key;
    words >> key;
    for (std::string word; words >> word;) settings[key].push_back(word);
  }
  return settings;
}

// The suite asks for amounts or for concentrations, whichever of them the identifier of a species means.
inline std::string formula_for(const costate::detail::sbml::libsbml::Model& model, const std::string& name,
                               bool wants_amount) {
  const auto* const species = model.getSpecies(name);
  if (species == nullptr || model.getCompartment(species->getCompartment())->getSpatialDimensionsAsDouble() == 0 ||
      species->getHasOnlySubstanceUnits() == wants_amount) {
    return name;
  }
  return name + (wants_amount ? " * " : " / ") + species->getCompartment();
}

// Returns the first value that is outside the tolerance of the case, or an empty text.
inline std::string first_difference(const std::filesystem::path& folder) {
  const std::string stem = (folder / folder.filename()).string();
  std::filesystem::path file;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".xml") file = std::max(file, entry.path());
  }
  auto settings = read_settings(stem + "-settings.txt");
  const auto setting = [&](const char* key) { return std::stod(settings[key].at(0)); };
  const double end = setting("start") + setting("duration");

  costate::SbmlModel model = costate::read_sbml(file);
  model.span(0, end);
  const auto solution = costate::solve(model, model.nominal);

  const std::unique_ptr<costate::detail::sbml::libsbml::SBMLDocument> document(
      costate::detail::sbml::libsbml::SBMLReader().readSBML(file.string()));
  std::ifstream results(stem + "-results.csv");
  std::string line;
  std::getline(results, line);
  std::vector<costate::SbmlFormula> formulas;
  for (const std::string& name : settings["variables"]) {
    formulas.push_back(
        model.formula(formula_for(*document->getModel(), name, std::ranges::count(settings["amount"], name) > 0)));
  }
  for (int row = 0; row <= setting("steps"); ++row) {
    const double t = std::min(end, setting("start") + setting("duration") * row / setting("steps"));
    std::getline(results, line);
    std::istringstream cells(line);
    std::string cell;
    std::getline(cells, cell, ',');
    for (std::size_t k = 0; k < formulas.size(); ++k) {
      std::getline(cells, cell, ',');
      const double expected = std::strtod(cell.c_str(), nullptr);
      const double found = formulas[k].value(solution.state(t), model.nominal, t);
      const bool agrees = std::isfinite(expected) ? std::abs(found - expected) <=
                                                        setting("absolute") + setting("relative") * std::abs(expected)
                                                  : found == expected || (std::isnan(found) && std::isnan(expected));
      if (!agrees) {
        return costate::detail::text(settings["variables"][k], " is ", found, " at t = ", t, ", expected ", expected);
      }
    }
  }
  return "";
}

}  // namespace sbml_suite
