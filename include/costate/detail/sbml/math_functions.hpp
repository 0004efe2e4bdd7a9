// The functions that a formula may call, under their names in MathML and in the infix formulas of PEtab.
#pragma once

#include <array>
#include <cstddef>
#include <numbers>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/io/spelling.hpp"
#include "costate/detail/sbml/formula.hpp"

namespace costate::detail::sbml {

// Formulas are read by recursion, and this depth is safe on a stack of one megabyte.
inline constexpr std::size_t max_nesting = 256;

class FunctionCall {
 public:
  // `place` starts each message.
  FunctionCall(Formulas& formulas, std::string_view name, const std::vector<Formula>& arguments,
               const std::string& place)
      : f_(formulas), name_(name), in_(arguments), place_(place) {}

  Formula result() {
    for (const auto attempt : {&FunctionCall::of_many, &FunctionCall::comparison, &FunctionCall::elementary,
                               &FunctionCall::of_one, &FunctionCall::of_two}) {
      if (const std::optional<Formula> found = (this->*attempt)()) return *found;
    }
    unsupported(place_, "the function ", io::shown(name_), " is not known. Write it out in elementary functions");
  }

 private:
  // Returns argument k of a function that takes `count`.
  [[nodiscard]] Formula argument(std::size_t k, std::size_t count) const {
    if (in_.size() != count) misuse(place_, name_, " has ", in_.size(), " arguments, expected ", count);
    return in_[k];
  }

  Formula reciprocal(Formula a) { return f_.quotient(f_.number(1), a); }
  Formula negative(Formula a) { return f_.apply(Op::negate, a); }
  Formula is_negative(Formula a) { return f_.apply(Op::less, a, f_.number(0)); }
  Formula ceiling(Formula a) { return negative(f_.apply(Op::floor, negative(a))); }
  Formula truncated(Formula a) { return f_.where(is_negative(a), ceiling(a), f_.apply(Op::floor, a)); }

  template <std::invocable<Formula, Formula> Join>
  Formula fold(Formula all, Join join) {
    for (const Formula next : in_) all = join(all, next);
    return all;
  }

  std::optional<Formula> of_many() {
    if (name_ == "plus") return fold(f_.number(0), [&](Formula a, Formula b) { return f_.sum(a, b); });
    if (name_ == "times") return fold(f_.number(1), [&](Formula a, Formula b) { return f_.product(a, b); });
    if (name_ == "and") return fold(f_.number(1), [&](Formula a, Formula b) { return f_.both(a, b); });
    if (name_ == "or") return fold(f_.number(0), [&](Formula a, Formula b) { return f_.either(a, b); });
    if (name_ == "xor") {
      return fold(f_.number(0),
                  [&](Formula a, Formula b) { return f_.both(f_.either(a, b), f_.negation(f_.both(a, b))); });
    }
    if (name_ == "min" || name_ == "max") {
      if (in_.empty()) misuse(place_, name_, " has no arguments, expected at least 1");
      const Op op = name_ == "min" ? Op::min : Op::max;
      return fold(in_[0], [&](Formula a, Formula b) { return a == b ? a : f_.apply(op, a, b); });
    }
    if (name_ != "piecewise") return std::nullopt;
    Formula rest = in_.size() % 2 == 1 ? in_.back() : f_.number(not_a_number);
    for (std::size_t k = in_.size() / 2; k > 0; --k) rest = f_.where(in_[2 * k - 1], in_[2 * k - 2], rest);
    return rest;
  }

  std::optional<Formula> comparison() {
    const bool is_reversed = name_ == "gt" || name_ == "geq";
    const bool is_strict = name_ == "lt" || name_ == "gt";
    if (!is_reversed && !is_strict && name_ != "leq" && name_ != "eq") return std::nullopt;
    if (in_.size() < 2) misuse(place_, name_, " has ", in_.size(), " arguments, expected at least 2");
    const Op op = name_ == "eq" ? Op::equal : is_strict ? Op::less : Op::less_equal;
    Formula all = f_.number(1);
    for (std::size_t k = 1; k < in_.size(); ++k) {
      all = f_.both(all, is_reversed ? f_.apply(op, in_[k], in_[k - 1]) : f_.apply(op, in_[k - 1], in_[k]));
    }
    return all;
  }

  std::optional<Formula> elementary() {
    struct Family {
      std::string_view name;
      std::string_view reciprocal;
      Op op;
      Op inverse;
    };
    static constexpr std::array<Family, 6> families{{{"sin", "csc", Op::sin, Op::asin},
                                                     {"cos", "sec", Op::cos, Op::acos},
                                                     {"tan", "cot", Op::tan, Op::atan},
                                                     {"sinh", "csch", Op::sinh, Op::asinh},
                                                     {"cosh", "sech", Op::cosh, Op::acosh},
                                                     {"tanh", "coth", Op::tanh, Op::atanh}}};
    const std::string_view inverted = name_.substr(name_.starts_with("arc") ? 3 : name_.starts_with('a') ? 1 : 0);
    for (const Family& family : families) {
      if (name_ == family.name) return f_.apply(family.op, argument(0, 1));
      if (name_ == family.reciprocal) return reciprocal(f_.apply(family.op, argument(0, 1)));
      if (inverted == family.name) return f_.apply(family.inverse, argument(0, 1));
      if (inverted == family.reciprocal) return f_.apply(family.inverse, reciprocal(argument(0, 1)));
    }
    static constexpr std::array<std::pair<std::string_view, Op>, 6> others{{{"abs", Op::abs},
                                                                            {"exp", Op::exp},
                                                                            {"floor", Op::floor},
                                                                            {"ln", Op::log},
                                                                            {"sqrt", Op::sqrt},
                                                                            {"erf", Op::erf}}};
    for (const auto& [name, op] : others) {
      if (name_ == name) return f_.apply(op, argument(0, 1));
    }
    return std::nullopt;
  }

  std::optional<Formula> of_one() {
    if (name_ == "minus" && in_.size() == 1) return negative(in_[0]);
    if (name_ == "not") return f_.negation(argument(0, 1));
    if (name_ == "ceiling" || name_ == "ceil") return ceiling(argument(0, 1));
    if (name_ == "factorial") return f_.apply(Op::tgamma, f_.sum(argument(0, 1), f_.number(1)));
    if (name_ == "log10") return f_.quotient(f_.apply(Op::log, argument(0, 1)), f_.number(std::numbers::ln10));
    if (name_ == "log2") return f_.quotient(f_.apply(Op::log, argument(0, 1)), f_.number(std::numbers::ln2));
    if (name_ == "sign") return f_.difference(is_negative(negative(argument(0, 1))), is_negative(in_[0]));
    return std::nullopt;
  }

  std::optional<Formula> of_two() {
    if (name_ == "minus") return f_.difference(argument(0, 2), argument(1, 2));
    if (name_ == "divide") return f_.quotient(argument(0, 2), argument(1, 2));
    if (name_ == "power" || name_ == "pow") return f_.apply(Op::pow, argument(0, 2), argument(1, 2));
    if (name_ == "neq") return f_.negation(f_.apply(Op::equal, argument(0, 2), argument(1, 2)));
    if (name_ == "implies") return f_.either(f_.negation(argument(0, 2)), argument(1, 2));
    // As in MathML, the base and the degree come first.
    if (name_ == "log") return f_.quotient(f_.apply(Op::log, argument(1, 2)), f_.apply(Op::log, argument(0, 2)));
    if (name_ == "root") return root(argument(0, 2), argument(1, 2));
    if (name_ != "quotient" && name_ != "rem") return std::nullopt;
    const Formula whole = truncated(f_.quotient(argument(0, 2), argument(1, 2)));
    return name_ == "rem" ? f_.difference(in_[0], f_.product(in_[1], whole)) : whole;
  }

  Formula root(Formula degree, Formula a) {
    return f_.is(degree, 3) ? f_.apply(Op::cbrt, a) : f_.apply(Op::pow, a, reciprocal(degree));
  }

  Formulas& f_;
  std::string_view name_;
  const std::vector<Formula>& in_;
  const std::string& place_;
};

inline Formula call_function(Formulas& formulas, std::string_view name, const std::vector<Formula>& arguments,
                             const std::string& place) {
  return FunctionCall(formulas, name, arguments, place).result();
}

}  // namespace costate::detail::sbml
