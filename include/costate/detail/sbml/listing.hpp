// Formulas in x, p and t, listed step by step. A callable of a problem runs such a listing on Real, so the engine
// traces a model from a file as it does one in C++.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "costate/detail/sbml/formula.hpp"
#include "costate/functions.hpp"
#include "costate/vector.hpp"

namespace costate::detail::sbml {

// Numbers the parameters that one experiment reads, in the order in which they are met.
class ParameterPlaces {
 public:
  // The first `count` parameters keep their numbers.
  explicit ParameterPlaces(std::size_t count = 0) {
    for (std::size_t k = 0; k < count; ++k) number_of(k);
  }

  std::size_t number_of(std::size_t place) {
    const auto [entry, is_new] = numbers_.try_emplace(place, places_.size());
    if (is_new) places_.push_back(static_cast<int>(place));
    return entry->second;
  }

  [[nodiscard]] const std::vector<int>& places() const { return places_; }

 private:
  std::map<std::size_t, std::size_t> numbers_;
  std::vector<int> places_;
};

inline std::span<const Real> entries(const Vector<>& vector) {
  return {vector.data(), static_cast<std::size_t>(vector.size())};
}

inline std::span<Real> entries(Vector<>& vector) { return {vector.data(), static_cast<std::size_t>(vector.size())}; }

struct Point {
  std::span<const Real> x{};
  std::span<const Real> p{};
  Real t{};
  std::span<const Real> arguments{};
};

class Listing {
 public:
  Listing() = default;

  // The formulas must have no symbols left.
  Listing(const Formulas& formulas, const std::vector<Formula>& outputs, ParameterPlaces& places) {
    const std::vector<Formula> parts = formulas.parts(outputs);
    const auto step_of = [&](Formula part) {
      return static_cast<Formula>(std::lower_bound(parts.begin(), parts.end(), part) - parts.begin());
    };
    for (const Formula part : parts) {
      Term& step = steps_.emplace_back(formulas[part]);
      for (std::size_t k = 0; k < step.operands(); ++k) step.in[k] = step_of(step.in[k]);
      if (step.kind == Kind::parameter) step.index = places.number_of(step.index);
    }
    for (const Formula output : outputs) outputs_.push_back(step_of(output));
  }

  void write(const Point& at, std::span<Real> results) const {
    std::vector<Real> values(steps_.size());
    for (std::size_t k = 0; k < steps_.size(); ++k) values[k] = value_of(steps_[k], at, values.data());
    for (std::size_t k = 0; k < outputs_.size(); ++k) results[k] = values[outputs_[k]];
  }

  std::vector<Real> operator()(const Point& at) const {
    std::vector<Real> results(outputs_.size());
    write(at, results);
    return results;
  }

 private:
  static Real value_of(const Term& step, const Point& at, const Real* values) {
    const Real& a = values[step.in[0]];
    const Real& b = values[step.in[1]];
    switch (step.kind) {
      case Kind::number:
        return step.number;
      case Kind::time:
        return at.t;
      case Kind::state:
        return at.x[step.index];
      case Kind::parameter:
        return at.p[step.index];
      case Kind::argument:
        return at.arguments[step.index];
      case Kind::both:
        return a * b;
      case Kind::negation:
        return 1 - a;
      default:
        break;
    }
    if (step.op == Op::pow) return pow(a, b);
    // Models test their flags for equality. The engine refuses a gradient where == holds, even one for other
    // parameters.
    if (step.op == Op::equal) return (a <= b && b <= a).indicator();
    const std::size_t count = step.operands();
    return Recorder::record(step.op, a, count > 1 ? b : Real(), count > 2 ? values[step.in[2]] : Real());
  }

  std::vector<Term> steps_;
  std::vector<Formula> outputs_;
};

}  // namespace costate::detail::sbml
