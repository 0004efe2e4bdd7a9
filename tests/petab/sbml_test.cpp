// SBML models against their closed forms, and the files that must be refused.
#include <cmath>
#include <costate/sbml.hpp>
#include <string>

#include "petab/files.hpp"
#include "support/checks.hpp"

namespace model_files {
namespace {

costate::SbmlModel model_of(const std::string& content) {
  return costate::read_sbml(Folder().write("model.xml", content));
}

std::string refusal_of_model(const std::string& content) {
  return misuse_of([&] { model_of(content); });
}

costate::Gradient<> at_end(costate::SbmlModel model, const std::string& formula, double end) {
  model.span(0, end);
  model.terminal_cost(model.formula(formula));
  return costate::gradient(model, model.nominal);
}

TEST_CASE("An SBML model has the names, values and gradient of its reactions") {
  const costate::SbmlModel model = model_of(exchange());
  CHECK(model.states == std::vector<std::string>{"A", "B"});
  CHECK(model.names == std::vector<std::string>{"forward", "back"});
  // B = 2 f (1 - exp(-s t)) / s, where s = f + b = 1.
  const double decay = std::exp(-2.0);
  const auto result = at_end(model, "B", 2);
  check_close(result.value, 1.5 * (1 - decay), 1e-9);
  check_close(result.gradient, {0.5 * (1 - decay) + 3 * decay, -1.5 * (1 - decay) + 3 * decay});
}

TEST_CASE("SBML rules, functions, initial assignments and piecewise formulas hold together") {
  const std::string content =
      document(list("FunctionDefinitions",
                    "<functionDefinition id='twice'>" + math("lambda(a, 2 * a)") + "</functionDefinition>") +
               list("Parameters", parameter("x", 0, false) + parameter("u", 0, false) + parameter("w", 0, false) +
                                      parameter("a", 3) + parameter("off", 1.5)) +
               list("InitialAssignments", "<initialAssignment symbol='x'>" + math("a^2") + "</initialAssignment>") +
               list("Rules", rule("rate", "x", "u") + rule("assignment", "u", "piecewise(twice(a), time < off, 0)") +
                                 "<algebraicRule>" + math("w + x - 20") + "</algebraicRule>"));
  // w = 20 - a^2 - 2 a off.
  const auto result = at_end(model_of(content), "w", 4);
  check_close(result.value, 2, 1e-9);
  check_close(result.gradient, {-9, -6});
}

TEST_CASE("A growing SBML compartment dilutes its species") {
  const std::string content =
      document(replaced(cell(2), "'true'", "'false'") + list("Species", species("A", 6)) +
               list("Parameters", parameter("growth", 1)) + list("Rules", rule("rate", "cell", "growth")));
  // A = 12 / (2 + growth t).
  const auto result = at_end(model_of(content), "A", 2);
  check_close(result.value, 3, 1e-9);
  check_close(result.gradient, -1.5);
}

TEST_CASE("SBML events run by priority, and their time is differentiated") {
  const auto priority = [](const char* value) { return "<priority>" + math(value) + "</priority>"; };
  const std::string content = document(
      list("Parameters", parameter("x", 0, false) + parameter("y", 1, false) + parameter("speed", 2)) +
      list("Rules", rule("rate", "x", "speed")) +
      list("Events", event("x > 3", "y", "10 * y", priority("1")) + event("x > 3", "y", "y + time", priority("2"))));
  // y = 10 (1 + 3 / speed).
  const auto result = at_end(model_of(content), "y", 4);
  check_close(result.value, 25, 1e-9);
  check_close(result.gradient, -7.5);
}

TEST_CASE("Infix formulas are read as in PEtab") {
  const costate::SbmlModel model = model_of(exchange());
  const auto value = [&](const std::string& text) { return model.formula(text).value({2, 8}, model.nominal, 5); };
  check_close({value("-A**2"), value("A^3^2"), value("log(B, A)"), value("log(exp(B))"), value("B / A / A - 1e-1"),
               value("time * cell"), value("A_to_B")},
              {-4, 512, 3, 8, 1.9, 15, 4.5}, 1e-14);
  CHECK_THAT(misuse_of([&] { value("A +* B"); }), contains("at character 4"));
  CHECK_THAT(misuse_of([&] { value("C"); }), contains("\"C\", which is not defined"));
  CHECK_THAT(misuse_of([&] { value(std::string(5000, '(')); }), contains("limit of 256"));
}

TEST_CASE("What SBML has and the library lacks is refused by name") {
  const auto check = [](const std::string& content, const char* name) {
    CHECK_THROWS_AS(model_of(content), costate::Unsupported);
    CHECK_THAT(refusal_of_model(content), contains("model.xml, line") && contains(name));
  };
  check(exchange("", "delay(A, 1)"), "the function delay");
  check(exchange(list("Events", event("time > 1", "A", "0", "<delay>" + math("1") + "</delay>"))),
        "the delay of an event");
  check(exchange(list("Constraints", "<constraint>" + math("A > 0") + "</constraint>")), "a constraint");
  check(exchange("<f:listOfObjectives xmlns:f='http://www.sbml.org/sbml/level3/version1/fbc/version2'/>"),
        "package fbc");
}

TEST_CASE("A malformed SBML file gets its place and its cause") {
  CHECK_THAT(refusal_of_model(""), contains("model.xml: this is not SBML"));
  CHECK_THAT(refusal_of_model("<html></html>"), contains("line 1: this is not SBML"));
  CHECK_THAT(refusal_of_model(replaced(exchange(), "</listOfSpecies>", "")), contains("this is not valid SBML"));
  CHECK_THAT(refusal_of_model(exchange("", "forwad * A")), contains("\"forwad\" is not defined"));
  CHECK_THAT(refusal_of_model(replaced(exchange(), "id='back'", "id='A'")), contains("line 6: the identifier \"A\""));
  CHECK_THAT(refusal_of_model(replaced(exchange(), "value='0.250000'", "")), contains("line 6: back has no value"));
  CHECK_THAT(
      refusal_of_model(document(
          list("Parameters", parameter("x", 0, false) + parameter("a", 0, false) + parameter("b", 0, false)) +
          list("Rules", rule("rate", "x", "a") + rule("assignment", "a", "b") + rule("assignment", "b", "a + 1")))),
      contains("depends on itself"));
  std::string deep;
  for (int k = 0; k < 20'000; ++k) deep += "<apply><abs/>";
  CHECK_THAT(refusal_of_model(replaced(exchange(), "<apply>", deep)), contains("limit of 256"));
}

TEST_CASE("An SBML file may have a byte-order mark, Latin-1 and Windows line ends") {
  const std::string plain = exchange();
  for (const std::string& content : {"\xEF\xBB\xBF" + plain, replaced(plain, "<model>\n", "<model name='\xB5M'>\r\n"),
                                     plain.substr(plain.find("<sbml"))}) {
    check_close(model_of(content).nominal, {0.75, 0.25}, 0);
  }
}

}  // namespace
}  // namespace model_files
