// Reads the tables of a PEtab 1 problem into a Study, and checks that they fit together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/petab/problem_file.hpp"
#include "costate/detail/petab/study.hpp"
#include "costate/detail/sbml/infix.hpp"
#include "costate/detail/sbml/sbml_reader.hpp"

namespace costate::detail::petab {

class StudyReader {
 public:
  explicit StudyReader(const std::filesystem::path& file)
      : files_(ProblemFile(file).read()), study_{sbml::SbmlReader(files_.model).read()} {}

  Study read() && {
    for (const auto& file : files_.parameters) {
      read_parameters(Tsv(file, {"parameterId", "parameterScale", "estimate"}));
    }
    for (const auto& file : files_.conditions) read_conditions(Tsv(file, {"conditionId"}));
    for (const auto& file : files_.observables) {
      const Tsv table(file, {"observableId", "observableFormula", "noiseFormula"});
      for (std::size_t row = 0; row < table.rows(); ++row) read_observable(table, row);
    }
    for (const auto& file : files_.measurements) {
      const Tsv table(file, {"observableId", "simulationConditionId", "time", "measurement"});
      for (std::size_t row = 0; row < table.rows(); ++row) read_measurement(table, row);
    }
    if (!unread_.empty()) {
      const Symbol& symbol = symbols()[*unread_.begin()];
      misuse(symbol.place, symbol.name,
             " is not in the model, and no other table uses it. Check its spelling, or remove it");
    }
    if (study_.estimated.empty()) {
      misuse(files_.parameters[0].string(), ": no parameter is estimated. Set estimate to 1 for at least one");
    }
    if (study_.measurements == 0) misuse(files_.measurements[0].string(), ": the table has no measurements. Add some");
    return std::move(study_);
  }

 private:
  using Symbol = sbml::Symbol;

  // The number in the name of a placeholder has at most this many digits.
  static constexpr std::size_t placeholder_digits = 3;

  sbml::Formulas& formulas() { return study_.model.formulas; }
  std::vector<Symbol>& symbols() { return study_.model.symbols; }

  // Returns the symbol to which a table gives a value.
  std::size_t target_of(const Entry& entry) {
    const std::string name = entry.identifier();
    const auto [known, is_new] = study_.model.symbol_named.try_emplace(name, symbols().size());
    if (is_new) {
      unread_.insert(symbols().size());
      symbols().push_back({name, entry.place()});
    }
    if (symbols()[known->second].assignment || symbols()[known->second].is_algebraic) {
      misuse(entry.place(), name, " cannot be given a value, since a rule or a kinetic law of the model sets it");
    }
    return known->second;
  }

  std::optional<Formula> lookup(const std::string& name) {
    const std::optional<std::size_t> symbol = study_.model.find(name);
    if (!symbol) return std::nullopt;
    unread_.erase(*symbol);
    return formulas().leaf(Kind::symbol, *symbol);
  }

  // Reads a number or the name of a parameter.
  Formula value_of(const Entry& entry) {
    const std::optional<Formula> named = lookup(std::string(entry.content));
    if (named && symbols()[formulas()[*named].index].role == Symbol::Role::parameter) return *named;
    if (!entry.as_number()) {
      misuse(entry.place(), "this is ", entry.shown(),
             ", expected a number, or a parameter of the model or of the parameter table");
    }
    return formulas().number(entry.finite_number());
  }

  void read_parameters(const Tsv& table) {
    for (std::size_t row = 0; row < table.rows(); ++row) {
      const Entry id = table.at(row, "parameterId");
      const std::size_t index = target_of(id);
      Symbol& symbol = symbols()[index];
      if (symbol.role != Symbol::Role::parameter) {
        misuse(id.place(), symbol.name, " is not a parameter. Give it a parameter as its value in the condition table");
      }
      if (!in_parameter_table_.insert(index).second) misuse(id.place(), symbol.name, " comes twice. Remove one");
      symbol.initial_assignment.reset();
      if (is_estimated(table.at(row, "estimate"))) {
        symbol.value = formulas().leaf(Kind::parameter, study_.estimated.size());
        study_.estimated.push_back(read_estimated(table, row));
      } else {
        symbol.value = formulas().number(table.at(row, "nominalValue").finite_number());
      }
    }
  }

  void read_conditions(const Tsv& table) {
    std::map<std::size_t, std::size_t> targets;  // of the columns
    for (std::size_t column = 0; column < table.columns(); ++column) {
      if (column == table.column_named("conditionId") || column == table.column_named("conditionName")) continue;
      bool is_blank = table.heading(column).content.empty();
      for (std::size_t row = 0; row < table.rows(); ++row) is_blank = is_blank && table.at(row, column).is_empty();
      if (is_blank) continue;
      targets[column] = target_of(table.heading(column));
      if (in_parameter_table_.contains(targets[column])) {
        misuse(table.heading(column).place(), table.heading(column).content,
               " is also in the parameter table. Remove it from one of them");
      }
    }
    for (std::size_t row = 0; row < table.rows(); ++row) {
      const Entry id = table.at(row, "conditionId");
      const auto [condition, is_new] = study_.conditions.try_emplace(id.identifier());
      if (!is_new) misuse(id.place(), "the condition ", id.content, " comes twice. Rename one");
      for (const auto& [column, symbol] : targets) {
        if (!table.at(row, column).is_empty()) condition->second[symbol] = value_of(table.at(row, column));
      }
    }
  }

  // Reads a name such as noiseParameter2_y, and raises `count` to its number.
  std::optional<Formula> placeholder(std::string_view name, std::string_view prefix, const std::string& observable,
                                     std::size_t& count, std::size_t offset) {
    const std::size_t end = name.find('_');
    if (!name.starts_with(prefix) || end == std::string_view::npos || name.substr(end + 1) != observable) {
      return std::nullopt;
    }
    const std::string digits(name.substr(prefix.size(), end - prefix.size()));
    if (!io::all_digits(digits) || digits.size() > placeholder_digits || digits[0] == '0') return std::nullopt;
    const std::size_t number = std::stoul(digits);
    count = std::max(count, number);
    return formulas().leaf(Kind::argument, 2 * (number - 1) + offset);
  }

  void read_observable(const Tsv& table, std::size_t row) {
    const Entry id = table.at(row, "observableId");
    if (!observable_named_.try_emplace(id.identifier(), study_.observables.size()).second) {
      misuse(id.place(), "the observable ", id.content, " comes twice. Rename one");
    }
    Observable found{id.identifier(), read_scale(table.at(row, "observableTransformation")),
                     table.at(row, "noiseDistribution").choice({"normal", "laplace"}) == 1};
    const auto in_prediction = [&](const std::string& name) {
      const auto own = placeholder(name, "observableParameter", found.name, found.observable_parameters, 0);
      return own ? own : lookup(name);
    };
    const auto in_sigma = [&](const std::string& name) {
      auto own = placeholder(name, "noiseParameter", found.name, found.noise_parameters, 1);
      own = own ? own : in_prediction(name);
      return !own && name == found.name ? found.prediction : own;
    };
    const auto formula = [&](const Entry& entry, const sbml::NameLookup& names) {
      return sbml::InfixReader(formulas(), entry.content, names, entry.place()).read();
    };
    found.prediction = formula(table.at(row, "observableFormula"), in_prediction);
    found.sigma = formula(table.at(row, "noiseFormula"), in_sigma);
    study_.observables.push_back(std::move(found));
  }

  std::vector<Formula> overrides_of(const Entry& entry, std::size_t placeholders, const Observable& observable) {
    std::vector<Formula> values;
    for (const Entry& item : entry.items()) values.push_back(value_of(item));
    if (values.size() != placeholders) {
      misuse(entry.place(), "there are ", values.size(), " values, expected ", placeholders,
             ", one for each such placeholder of ", observable.name);
    }
    return values;
  }

  [[nodiscard]] std::string condition_of(const Entry& entry) const {
    std::string name(entry.content);
    if (!study_.conditions.contains(name)) {
      misuse(entry.place(), "this is ", entry.shown(), ", expected a conditionId of the condition table");
    }
    return name;
  }

  Protocol& protocol_of(const Entry& before, const Entry& condition) {
    const std::pair key(before.is_empty() ? "" : condition_of(before), condition_of(condition));
    const auto [known, is_new] = protocol_for_.try_emplace(key, study_.protocols.size());
    if (is_new) study_.protocols.push_back({key.first, key.second, (before.is_empty() ? condition : before).place()});
    return study_.protocols[known->second];
  }

  void read_measurement(const Tsv& table, std::size_t row) {
    const Entry id = table.at(row, "observableId");
    const auto named = observable_named_.find(std::string(id.content));
    if (named == observable_named_.end()) {
      misuse(id.place(), "this is ", id.shown(), ", expected an observableId of the observable table");
    }
    const Observable& observable = study_.observables[named->second];
    const Entry time = table.at(row, "time");
    const Entry value = table.at(row, "measurement");
    Measurement found{study_.measurements++,
                      named->second,
                      time.number(),
                      value.is_empty() ? not_a_number : value.finite_number(),
                      overrides_of(table.at(row, "observableParameters"), observable.observable_parameters, observable),
                      overrides_of(table.at(row, "noiseParameters"), observable.noise_parameters, observable)};
    if (found.time < 0) {
      misuse(time.place(), "the time is ", found.time, ", expected at least 0, where each run starts");
    }
    if (observable.scale != Scale::linear && found.value <= 0) {
      misuse(value.place(), "the measurement is ", found.value, ", expected a positive one, since ", observable.name,
             " is on a log scale");
    }
    protocol_of(table.at(row, "preequilibrationConditionId"), table.at(row, "simulationConditionId"))
        .measurements.push_back(std::move(found));
  }

  ProblemFiles files_;
  Study study_;
  std::set<std::size_t> in_parameter_table_;
  std::set<std::size_t> unread_;  // symbols that a table has added, and that nothing uses so far
  std::map<std::string, std::size_t> observable_named_;
  std::map<std::pair<std::string, std::string>, std::size_t> protocol_for_;
};

}  // namespace costate::detail::petab
