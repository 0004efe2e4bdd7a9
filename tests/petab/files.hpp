// Writes small SBML models and PEtab tables for the tests.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <sbml/SBMLTypes.h>
#include <string>

namespace model_files {

// A folder that is removed with this object.
class Folder {
 public:
  Folder() { std::filesystem::create_directory(path_); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path_); }

  // NOLINTNEXTLINE(modernize-use-nodiscard): most callers need only the file
  std::filesystem::path write(const std::string& name, const std::string& content) const {
    std::ofstream(path_ / name, std::ios::binary) << content;
    return path_ / name;
  }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("costate_model_" + std::to_string(std::random_device()()));
};

// The MathML that libSBML writes for an infix formula.
inline std::string math(const std::string& formula) {
  LIBSBML_CPP_NAMESPACE_USE
  const std::unique_ptr<ASTNode> tree(SBML_parseL3Formula(formula.c_str()));
  const std::string xml = writeMathMLToStdString(tree.get());
  return xml.substr(xml.find("<math"));
}

inline std::string list(const std::string& of, const std::string& content) {
  return "<listOf" + of + ">" + content + "</listOf" + of + ">\n";
}

inline std::string document(const std::string& content) {
  return "<?xml version='1.0' encoding='UTF-8'?>\n"
         "<sbml xmlns='http://www.sbml.org/sbml/level3/version2/core' level='3' version='2'>\n<model>\n" +
         content + "</model></sbml>\n";
}

inline std::string parameter(const std::string& id, double value, bool is_constant = true) {
  return "<parameter id='" + id + "' value='" + std::to_string(value) + "' constant='" +
         (is_constant ? "true" : "false") + "'/>";
}

inline std::string cell(double size) {
  return list("Compartments", "<compartment id='cell' size='" + std::to_string(size) + "' constant='true'/>");
}

inline std::string species(const std::string& id, double concentration) {
  return "<species id='" + id + "' compartment='cell' initialConcentration='" + std::to_string(concentration) +
         "' hasOnlySubstanceUnits='false' boundaryCondition='false' constant='false'/>";
}

inline std::string reaction(const std::string& from, const std::string& to, const std::string& rate) {
  const auto one = [](const std::string& id) {
    return "<speciesReference species='" + id + "' stoichiometry='1' constant='true'/>";
  };
  return "<reaction id='" + from + "_to_" + to + "' reversible='false'>" + list("Reactants", one(from)) +
         list("Products", one(to)) + "<kineticLaw>" + math(rate) + "</kineticLaw></reaction>";
}

// `kind` is rate or assignment.
inline std::string rule(const std::string& kind, const std::string& variable, const std::string& formula) {
  return "<" + kind + "Rule variable='" + variable + "'>" + math(formula) + "</" + kind + "Rule>";
}

inline std::string event(const std::string& trigger, const std::string& variable, const std::string& value,
                         const std::string& more = "") {
  return "<event useValuesFromTriggerTime='false'><trigger initialValue='true' persistent='true'>" + math(trigger) +
         "</trigger>" + more +
         list("EventAssignments",
              "<eventAssignment variable='" + variable + "'>" + math(value) + "</eventAssignment>") +
         "</event>";
}

// A turns into B at the rate `forward`, and back at the rate `back`, from A = 2 and B = 0.
inline std::string exchange(const std::string& more = "", const std::string& rate = "forward * A") {
  return document(cell(3) + list("Species", species("A", 2) + species("B", 0)) +
                  list("Parameters", parameter("forward", 0.75) + parameter("back", 0.25)) +
                  list("Reactions", reaction("A", "B", "cell * " + rate) + reaction("B", "A", "cell * back * B")) +
                  more);
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace model_files
