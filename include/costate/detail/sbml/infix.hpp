// Reads an infix formula as PEtab 1 means it, which is as SymPy does. The parser of libSBML would misread some: it has
// no **, takes the base of log first, and reads the names Time or PI as its own constants.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/number.hpp"
#include "costate/detail/sbml/math_functions.hpp"

namespace costate::detail::sbml {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char c) { return c == '_' || (io::lower_case(c) >= 'a' && io::lower_case(c) <= 'z'); }

using NameLookup = std::function<std::optional<Formula>(const std::string&)>;

// NOLINTBEGIN(misc-no-recursion): max_nesting bounds the depth
class InfixReader {
 public:
  // `place` starts each message.
  InfixReader(Formulas& formulas, std::string_view text, NameLookup lookup, std::string place)
      : formulas_(formulas), text_(text), rest_(text), lookup_(std::move(lookup)), place_(std::move(place)) {}

  Formula read() {
    const Formula formula = operands_from(0);
    if (!rest_.empty()) refuse("an operator");
    return formula;
  }

 private:
  struct Operator {
    std::string_view sign;
    std::string_view function;
    int rank;
  };

  static constexpr int rank_of_powers = 5;
  // A sign comes before any other that it starts with.
  static constexpr std::array<Operator, 14> operators{{{"||", "or", 0},
                                                       {"&&", "and", 1},
                                                       {"<=", "leq", 2},
                                                       {">=", "geq", 2},
                                                       {"==", "eq", 2},
                                                       {"!=", "neq", 2},
                                                       {"<", "lt", 2},
                                                       {">", "gt", 2},
                                                       {"+", "plus", 3},
                                                       {"-", "minus", 3},
                                                       {"**", "power", rank_of_powers},
                                                       {"^", "power", rank_of_powers},
                                                       {"*", "times", 4},
                                                       {"/", "divide", 4}}};

  [[noreturn]] void refuse(const char* expected) const {
    misuse(place_, "the formula ", io::shown(text_), " needs ", expected, " at character ",
           text_.size() - rest_.size() + 1, ", where it has ", rest_.empty() ? "its end" : io::shown(rest_));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view sign) {
    skip_spaces();
    const bool found = rest_.starts_with(sign);
    if (found) rest_.remove_prefix(sign.size());
    return found;
  }

  Formula call(std::string_view name, const std::vector<Formula>& arguments) {
    return call_function(formulas_, name, arguments, place_);
  }

  // Reads operands that are joined by operators of at least this rank.
  Formula operands_from(int rank) {
    if (++depth_ > max_nesting) {
      misuse(place_, "the formula is nested deeper than the limit of ", max_nesting, ". Move parts of it into rules");
    }
    Formula left = operand();
    for (bool has_compared = false;;) {
      skip_spaces();
      const auto* const next = std::find_if(operators.begin(), operators.end(),
                                            [&](const Operator& known) { return rest_.starts_with(known.sign); });
      if (next == operators.end() || next->rank < rank) break;
      if (next->rank == 2 && std::exchange(has_compared, true)) refuse("&& between two comparisons");
      take(next->sign);
      left = call(next->function, {left, operands_from(std::min(next->rank + 1, rank_of_powers))});
    }
    --depth_;
    return left;
  }

  Formula operand() {
    if (take("-")) return call("minus", {operands_from(rank_of_powers)});
    if (take("+")) return operands_from(rank_of_powers);
    if (take("!")) return call("not", {operands_from(rank_of_powers)});
    if (take("(")) {
      const Formula inner = operands_from(0);
      if (!take(")")) refuse("a closing parenthesis");
      return inner;
    }
    return !rest_.empty() && is_letter(rest_[0]) ? named() : number();
  }

  Formula number() {
    const auto end_of = [&](const char* digits, std::size_t from) {
      return std::min(rest_.find_first_not_of(digits, from), rest_.size());
    };
    std::size_t end = end_of("0123456789.", 0);
    if (end > 0 && end < rest_.size() && io::lower_case(rest_[end]) == 'e') {
      end = end_of("0123456789", end_of("+-", end + 1));
    }
    const io::Number found = io::parse_number(rest_.substr(0, end));
    if (found.kind != io::Number::Kind::number) refuse("a number or a name");
    rest_.remove_prefix(end);
    return formulas_.number(found.value);
  }

  Formula named() {
    const auto is_inside = [](char c) { return is_letter(c) || is_digit(c) || c == '.'; };
    const std::string name(rest_.begin(), std::find_if_not(rest_.begin(), rest_.end(), is_inside));
    rest_.remove_prefix(name.size());
    if (take("(")) return function(io::folded(name));
    if (const std::optional<Formula> found = lookup_(name)) return *found;
    if (name == "time" || name == "t") return formulas_.leaf(Kind::time);
    if (name == "pi") return formulas_.number(std::numbers::pi);
    misuse(place_, "the formula reads ", io::shown(name), ", which is not defined. Check its spelling");
  }

  Formula function(const std::string& name) {
    std::vector<Formula> arguments{operands_from(0)};
    while (take(",")) arguments.push_back(operands_from(0));
    if (!take(")")) refuse("a comma or a closing parenthesis");
    if (name == "log" && arguments.size() == 1) return call("ln", arguments);
    if (name == "log" || name == "root") std::reverse(arguments.begin(), arguments.end());
    return call(name, arguments);
  }

  Formulas& formulas_;
  std::string_view text_;
  std::string_view rest_;
  NameLookup lookup_;
  std::string place_;
  std::size_t depth_ = 0;
};
// NOLINTEND(misc-no-recursion)

}  // namespace costate::detail::sbml
