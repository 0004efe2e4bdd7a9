// Has libSBML parse a file. A pass over the XML comes first, which refuses packages, and nesting that would overflow
// the stack of libSBML's recursive reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <sbml/SBMLDocument.h>
#include <sbml/SBMLReader.h>
#include <sbml/xml/XMLErrorLog.h>
#include <sbml/xml/XMLInputStream.h>
#include <string>
#include <string_view>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/read_text.hpp"
#include "costate/detail/sbml/math_functions.hpp"

namespace costate::detail::sbml {

// libSBML may be built with a namespace or without one.
namespace libsbml {
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER ASTNode;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER Model;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER SBase;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER SBMLDocument;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER SBMLReader;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER XMLErrorLog;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER XMLInputStream;
using ::LIBSBML_CPP_NAMESPACE_QUALIFIER XMLToken;
}  // namespace libsbml

// libSBML takes about 30 times the size of a file in memory.
inline constexpr io::SizeLimit sbml_limit{.mebibytes = 64, .content = "model", .remedy = "Split it"};
// libSBML stores a sum as a chain, which it copies and frees by recursion.
inline constexpr std::size_t max_operands = 10'000;

inline std::string line_place(const std::string& source, std::size_t line) {
  return text(source, ", line ", line, ": ");
}

inline void refuse_first_error(const libsbml::XMLErrorLog& log, const std::string& source) {
  for (unsigned k = 0; k < log.getNumErrors(); ++k) {
    const auto& error = *log.getError(k);
    if (!error.isError() && !error.isFatal()) continue;
    std::string message = error.getMessage();
    std::replace(message.begin(), message.end(), '\n', ' ');
    misuse(line_place(source, std::max(error.getLine(), 1U)), "this is not valid SBML. ", io::trimmed(message));
  }
}

// Packages that only draw, group or label the parts of a model leave its equations alone.
inline void refuse_package(const libsbml::XMLToken& element, const std::string& source) {
  constexpr std::string_view prefix = "http://www.sbml.org/sbml/level3/version";
  const std::string& uri = element.getURI();
  if (!uri.starts_with(prefix)) return;
  std::string package = uri.substr(uri.find('/', prefix.size()) + 1);
  package = package.substr(0, package.find('/'));
  const bool is_port = package == "comp" && (element.getName() == "listOfPorts" || element.getName() == "port");
  if (is_port || package == "core" || package == "layout" || package == "render" || package == "groups") return;
  unsupported(line_place(source, element.getLine()), "<", element.getName(), "> belongs to the SBML package ", package,
              ", which is not supported. ",
              package == "comp" ? "Flatten the model first" : "Save the model in core SBML");
}

inline void inspect_xml(const std::string& xml, const std::string& source) {
  struct Open {
    std::size_t operands;  // so far, in this element and those around it
    bool is_apply;
    bool is_remark;  // within notes or an annotation
  };
  libsbml::XMLErrorLog log;
  libsbml::XMLInputStream stream(xml.c_str(), false, "", &log);
  std::vector<Open> open{{0, false, false}};
  while (stream.isGood()) {
    const libsbml::XMLToken token = stream.next();
    if (token.isStart()) {
      const std::string& name = token.getName();
      if (open.size() == 1 && name != "sbml") {
        misuse(line_place(source, token.getLine()), "this is not SBML, since it starts with <", name, ">");
      }
      if (open.size() > max_nesting) {
        misuse(line_place(source, token.getLine()), "the elements are nested deeper than the limit of ", max_nesting,
               ". Move parts of the formula into rules");
      }
      if (open.back().is_apply && ++open.back().operands > max_operands) {
        misuse(line_place(source, token.getLine()), "the formula has more operands than the limit of ", max_operands,
               ". Move parts of it into rules");
      }
      if (!open.back().is_remark) refuse_package(token, source);
      open.push_back(
          {open.back().operands, name == "apply", open.back().is_remark || name == "annotation" || name == "notes"});
    }
    if (token.isEnd() && open.size() > 1) open.pop_back();
  }
  refuse_first_error(log, source);
}

inline std::unique_ptr<libsbml::SBMLDocument> read_document(const std::filesystem::path& file) {
  const std::string source = file.string();
  std::string xml = io::read_text(file, sbml_limit);
  const std::size_t first = xml.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || xml[first] != '<') misuse(source, ": this is not SBML, since it holds no XML");
  // The text is now UTF-8, whatever its declaration says.
  if (const std::size_t end = xml.find("?>"); xml.compare(first, 6, "<?xml ") == 0 && end != std::string::npos) {
    xml.erase(first, end + 2 - first);
  }
  xml.insert(0, R"(<?xml version="1.0" encoding="UTF-8"?>)");
  if (xml.find("<!ENTITY") != std::string::npos) {
    unsupported(source, ": the file defines XML entities, which are not supported. Write them out");
  }
  inspect_xml(xml, source);
  std::unique_ptr<libsbml::SBMLDocument> document(libsbml::SBMLReader().readSBMLFromString(xml));
  refuse_first_error(*document->getErrorLog(), source);
  if (document->getLevel() == 1) unsupported(source, ": SBML Level 1 is not supported. Convert it to Level 2 or 3");
  if (document->getModel() == nullptr) misuse(source, ": the file has no <model>");
  return document;
}

}  // namespace costate::detail::sbml
