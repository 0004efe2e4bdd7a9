// In SBML, a value at the very time at which time >= 5 triggers an event is the one after the event. An observation of
// a Problem sees the state before it. So a measurement at such a time is taken a moment later.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "costate/detail/sbml/equations.hpp"

namespace costate::detail::petab {

class EventTimes {
 public:
  explicit EventTimes(sbml::Equations& equations) {
    sbml::Formulas& formulas = equations.formulas();
    std::vector<sbml::Formula> triggers;
    for (const sbml::ModelEvent& event : equations.model().events) triggers.push_back(equations.running(event.trigger));
    for (const sbml::Formula part : formulas.parts(triggers)) {
      const sbml::Term term = formulas[part];
      if (!term.is_comparison()) continue;
      const std::optional<sbml::Line> gap =
          sbml::as_line(formulas, formulas.difference(term.in[1], term.in[0]), formulas.leaf(sbml::Kind::time));
      if (!gap || !formulas.is_number(gap->slope) || !formulas.is_number(gap->intercept)) continue;
      // Where the gap is zero, a <= b is true and a < b is false.
      const double slope = formulas[gap->slope].number;
      const bool has_flipped_there = term.op == Op::equal || (slope > 0) == (term.op == Op::less_equal);
      if (has_flipped_there) times_.push_back(-formulas[gap->intercept].number / slope);
    }
  }

  [[nodiscard]] double observed_at(double time) const {
    for (const double event : times_) {
      if (std::abs(time - event) < moment * time) return time * (1 + 2 * moment);
    }
    return time;
  }

 private:
  // The engine takes times for the same that are ten times closer than this, relative to their size.
  static constexpr double moment = 1e-11;

  std::vector<double> times_;
};

}  // namespace costate::detail::petab
