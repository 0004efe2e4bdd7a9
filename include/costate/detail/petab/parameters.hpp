// Reads a row of the parameter table that is to be estimated.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>

#include "costate/detail/petab/priors.hpp"
#include "costate/detail/petab/tsv.hpp"

namespace costate::detail::petab {

struct Estimated {
  std::string name;
  Scale scale;
  double lower;
  double upper;
  double nominal = 0;
  std::optional<Prior> prior{};
  std::optional<Prior> start_prior{};
};

inline bool is_estimated(const Entry& entry) {
  const std::string word = io::folded(entry.content);
  if (word == "true" || word == "false") return word == "true";
  const std::optional<double> flag = entry.as_number();
  if (flag != 0 && flag != 1) misuse(entry.place(), "this is ", entry.shown(), ", expected 0 or 1");
  return flag == 1;
}

inline Estimated read_estimated(const Tsv& table, std::size_t row) {
  const Entry lower = table.at(row, "lowerBound");
  Estimated found{table.at(row, "parameterId").identifier(), read_scale(table.at(row, "parameterScale")),
                  lower.number(), table.at(row, "upperBound").number()};
  if (found.scale != Scale::linear && found.lower < 0) {
    misuse(lower.place(), "the bound is negative, which a log scale does not allow. Give bounds on the linear scale");
  }
  if (const Entry draft = table.at(row, "priorType"); !draft.is_empty()) {
    unsupported(draft.place(),
                "this column is not part of PEtab 1. Name it objectivePriorType or initializationPriorType");
  }
  found.prior = read_prior(table.at(row, "objectivePriorType"), table.at(row, "objectivePriorParameters"), found.scale);
  found.start_prior =
      read_prior(table.at(row, "initializationPriorType"), table.at(row, "initializationPriorParameters"), found.scale);
  if (found.prior && found.prior->shape == Prior::Shape::uniform) {
    found.lower = std::max(found.lower, unscaled(found.prior->first, found.prior->scale));
    found.upper = std::min(found.upper, unscaled(found.prior->second, found.prior->scale));
  }
  if (found.lower > found.upper) {
    misuse(lower.place(), "the bounds and the prior leave no value, since ", found.lower, " is above ", found.upper);
  }
  const Entry nominal = table.at(row, "nominalValue");
  const double middle = found.scale == Scale::linear || found.lower == 0
                            ? found.lower / 2 + found.upper / 2
                            : std::sqrt(found.lower) * std::sqrt(found.upper);
  found.nominal = nominal.is_empty() && std::isfinite(middle) ? middle : nominal.finite_number();
  return found;
}

}  // namespace costate::detail::petab
