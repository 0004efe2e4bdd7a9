// Turns libSBML's trees of MathML into formulas, with the model's function definitions written out.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <numbers>
#include <optional>
#include <sbml/FunctionDefinition.h>
#include <sbml/Model.h>
#include <sbml/math/ASTNode.h>
#include <string>
#include <vector>

#include "costate/detail/sbml/math_functions.hpp"
#include "costate/detail/sbml/model.hpp"
#include "costate/detail/sbml/sbml_document.hpp"

namespace costate::detail::sbml {

// Where a formula stands.
struct Scope {
  std::string place;
  std::map<std::string, Formula> locals{};  // the parameters of a kinetic law, or the arguments of a function
};

// NOLINTBEGIN(misc-no-recursion): max_nesting bounds the depth
class MathReader {
 public:
  MathReader(const libsbml::Model& file, Model& model, const std::string& source)
      : file_(file), model_(model), formulas_(model.formulas), source_(source) {}

  Formula read(const libsbml::ASTNode& node, const Scope& scope) {
    if (++depth_ > max_nesting) {
      misuse(scope.place, "the formula and the functions that it calls are nested deeper than the limit of ",
             max_nesting, ". Move parts of it into rules");
    }
    const std::optional<Formula> leaf = read_leaf(node, scope);
    const Formula formula = leaf ? *leaf : read_call(node, scope);
    --depth_;
    return formula;
  }

  Formula named(const std::string& name, const Scope& scope) {
    if (const auto local = scope.locals.find(name); local != scope.locals.end()) return local->second;
    const std::optional<std::size_t> symbol = model_.find(name);
    if (!symbol) misuse(scope.place, io::shown(name), " is not defined in the model. Check its spelling");
    return formulas_.leaf(Kind::symbol, *symbol);
  }

 private:
  // SBML fixes this value, which is older than that of the SI.
  static constexpr double avogadro = 6.02214179e23;

  static std::string name_of(const libsbml::ASTNode& node) {
    LIBSBML_CPP_NAMESPACE_USE
    // The text of a csymbol is free, and the name of an operator is kept apart.
    if (node.getType() == AST_FUNCTION_RATE_OF) return "rateOf";
    const char* const name = node.isOperator() ? node.getOperatorName() : node.getName();
    return name == nullptr ? "" : name;
  }

  std::optional<Formula> read_leaf(const libsbml::ASTNode& node, const Scope& scope) {
    LIBSBML_CPP_NAMESPACE_USE
    switch (node.getType()) {
      case AST_INTEGER:
        return formulas_.number(static_cast<double>(node.getInteger()));
      case AST_REAL:
      case AST_REAL_E:
      case AST_RATIONAL:
        return formulas_.number(node.getReal());
      case AST_NAME:
        return named(name_of(node), scope);
      case AST_NAME_TIME:
        return formulas_.leaf(Kind::time);
      case AST_NAME_AVOGADRO:
        return formulas_.number(avogadro);
      case AST_CONSTANT_E:
        return formulas_.number(std::numbers::e);
      case AST_CONSTANT_PI:
        return formulas_.number(std::numbers::pi);
      case AST_CONSTANT_TRUE:
        return formulas_.number(1);
      case AST_CONSTANT_FALSE:
        return formulas_.number(0);
      case AST_FUNCTION_DELAY:
        unsupported(scope.place, "the function delay is not supported. Replace it by a chain of states");
      default:
        return std::nullopt;
    }
  }

  Formula read_call(const libsbml::ASTNode& node, const Scope& scope) {
    LIBSBML_CPP_NAMESPACE_USE
    // A long sum or product comes as a chain of first operands, which does not count as nesting.
    const bool is_chain = node.getType() == AST_PLUS || node.getType() == AST_TIMES;
    std::vector<Formula> arguments;
    for (const libsbml::ASTNode* link = &node; link != nullptr;) {
      const libsbml::ASTNode* const first = link->getChild(0);
      const bool goes_on = is_chain && first != nullptr && first->getType() == node.getType();
      for (unsigned k = link->getNumChildren(); k > (goes_on ? 1U : 0U); --k) {
        arguments.push_back(read(*link->getChild(k - 1), scope));
      }
      link = goes_on ? first : nullptr;
    }
    std::reverse(arguments.begin(), arguments.end());
    if (node.getType() == AST_FUNCTION) return call_defined(name_of(node), arguments, scope);
    if (node.getType() != AST_FUNCTION_RATE_OF) return call_function(formulas_, name_of(node), arguments, scope.place);
    if (arguments.size() != 1 || formulas_[arguments[0]].kind != Kind::symbol) {
      unsupported(scope.place, "rateOf is supported only for one identifier of the model");
    }
    return formulas_.leaf(Kind::rate_of, formulas_[arguments[0]].index);
  }

  Formula call_defined(const std::string& name, const std::vector<Formula>& arguments, const Scope& scope) {
    const auto* const function = file_.getFunctionDefinition(name);
    if (function == nullptr || function->getBody() == nullptr) {
      misuse(scope.place, "the function ", io::shown(name), " is not defined in the model. Check its spelling");
    }
    if (arguments.size() != function->getNumArguments()) {
      misuse(scope.place, name, " has ", arguments.size(), " arguments, expected ", function->getNumArguments());
    }
    if (bodies_.try_emplace(name).second) {
      Scope inside{line_place(source_, function->getLine())};
      for (unsigned k = 0; k < arguments.size(); ++k) {
        inside.locals[name_of(*function->getArgument(k))] = formulas_.leaf(Kind::argument, k);
      }
      const Formula body = read(*function->getBody(), inside);
      bodies_[name] = body;
    }
    if (!bodies_[name]) misuse(scope.place, "the function ", name, " calls itself, which SBML forbids");
    return formulas_.substitute(*bodies_[name], Kind::argument, arguments);
  }

  const libsbml::Model& file_;
  Model& model_;
  Formulas& formulas_;
  const std::string& source_;
  std::map<std::string, std::optional<Formula>> bodies_;  // empty while a function is being read
  std::size_t depth_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace costate::detail::sbml
