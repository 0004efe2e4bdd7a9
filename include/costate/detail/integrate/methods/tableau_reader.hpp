// Reads the tableau out of an explicit Runge-Kutta stepper of Boost.Odeint. A step of length 1 from y = 0, in which
// stage j has slope 1 and all others 0, evaluates stage i at (c_i, a_ij) and ends at b_j.
//
// What was read is checked twice: it must repeat the stepper's own step on a nonlinear problem, and it must meet the
// conditions of the order that the stepper claims.
//
// The stepper is read and not run, because one engine for all tableaus gives each of them dense output and a discrete
// adjoint, and is compiled only once.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/integrate/methods.hpp"
#include "costate/detail/integrate/methods/odeint_probe.hpp"
#include "costate/detail/integrate/methods/order_conditions.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"

namespace costate::detail {

template <std::invocable<ProbeStep&> TakeStep>
class TableauReader {
 public:
  explicit TableauReader(const StepperProbe<TakeStep>& probe)
      : take_step_(probe.take_step),
        type_(probe.type.substr(0, probe.type.find('<'))),
        order_(probe.order),
        error_order_(probe.error_order) {}

  [[nodiscard]] Tableau read() const {
    const MaskedTraps traps;
    if (order_ > highest_order) {
      refuse(text("has order ", order_, ", and the limit is ", highest_order, "; choose a lower order"));
    }
    Tableau tableau{.name = "odeint", .source = type_, .order = order_, .error_exponent = error_order_ + 1};
    const Weights b = read_stages(tableau);
    check_stages(tableau);
    check_step(tableau, b);
    tableau.defect = order_defect(tableau, b);
    if (std::ranges::all_of(tableau.error, [](double weight) { return weight == 0; })) tableau.error.clear();

    const bool last_is_next_first =
        b.back() == 0 && std::ranges::equal(tableau.a.back(), Weights(b.begin(), b.end() - 1));
    if (!last_is_next_first) {
      tableau.c.push_back(1);
      tableau.a.push_back(b);
    }
    tableau.stages = tableau.a.size() - 1;
    return with_dense_output(std::move(tableau));
  }

 private:
  // Above this order, the dense output that is added to a method loses digits: five of them at order 20.
  static constexpr int highest_order = 16;
  // The tableau grows with the square of this number.
  static constexpr std::size_t most_stages = 1000;
  // A larger defect is a wrong coefficient. Coefficients that were rounded to a float stay well below it.
  static constexpr double largest_defect = 1e-5;
  // A smaller defect is the rounding of a double.
  static constexpr double negligible_defect = 1e-13;

  [[noreturn]] void refuse(const std::string& cause) const { misuse("the stepper ", type_, " ", cause); }

  [[noreturn]] void refuse_kind() const {
    refuse("does not step as an explicit Runge-Kutta method does; use one that does, such as Stepper::dopri5()");
  }

  // Fills c, a and the weights of the error, and returns b.
  Weights read_stages(Tableau& tableau) const {
    Weights b;
    do {
      const std::size_t j = b.size();
      ProbeStep step{.slope = [j](std::size_t stage, double /*t*/, double /*y*/) { return stage == j ? 1.0 : 0.0; }};
      take_step_(step);
      if (step.times.size() > most_stages) {
        refuse(text("has ", step.times.size(), " stages, and the limit is ", most_stages,
                    "; give it fewer, and raise Options::steps instead"));
      }
      if (j == 0) {
        tableau.c.assign(step.times.begin(), step.times.end());
        tableau.a.resize(step.times.size());
      }
      if (!std::ranges::equal(step.times, tableau.c)) refuse_kind();
      for (std::size_t i = j + 1; i < tableau.a.size(); ++i) tableau.a[i].push_back(step.points[i]);
      tableau.error.push_back(step.error);
      b.push_back(step.y_next);
    } while (b.size() < tableau.a.size());
    return b;
  }

  // The engine never calls the model outside a step, and builds each later stage from at least one slope.
  void check_stages(const Tableau& tableau) const {
    for (std::size_t i = 1; i < tableau.a.size(); ++i) {
      const bool is_inside = tableau.c[i] >= 0 && tableau.c[i] <= 1 + largest_defect;
      if (!is_inside || std::ranges::all_of(tableau.a[i], [](double weight) { return weight == 0; })) {
        refuse(text("has stage ", i + 1, is_inside ? " at the same point as the first" : " outside the step",
                    "; use a method without such a stage, such as Stepper::dopri5()"));
      }
    }
  }

  // A unit step from zero cannot show whether the stepper is linear in the slopes, the state and the length of a step.
  // This step can, since none of its numbers is special.
  void check_step(const Tableau& tableau, const Weights& b) const {
    ProbeStep step{.t = 0.25, .y = 0.75, .h = 0.5, .slope = [](std::size_t /*stage*/, double t, double y) {
                     return std::cos(t + 3 * y);
                   }};
    take_step_(step);
    const Weights slopes(step.slopes.begin(), step.slopes.end());
    const auto reaches = [&](const Weights& weights, double point) {
      return sum_defect(weights, slopes, (point - step.y) / step.h) <= largest_defect;
    };
    if (step.points.size() != b.size() || !reaches(b, step.y_next)) refuse_kind();
    for (std::size_t i = 0; i < b.size(); ++i) {
      if (!reaches(tableau.a[i], step.points[i])) refuse_kind();
    }
  }

  [[nodiscard]] double order_defect(const Tableau& tableau, const Weights& b) const {
    double largest = 0;
    const auto require = [&](double defect, const std::string& condition) {
      if (!(defect <= largest_defect)) {
        refuse(
            text("has coefficients that miss ", condition, " by ", defect, "; correct them, or the order it claims"));
      }
      largest = std::max(largest, defect);
    };
    const Weights ones(b.size(), 1);
    for (std::size_t i = 0; i < b.size(); ++i) {
      require(sum_defect(tableau.a[i], ones, tableau.c[i]), "c_i = sum_j a_ij");
    }
    const OrderConditions<double> conditions(tableau, order_);
    for (int order = 1; order <= order_; ++order) {
      require(conditions.defect(b, order, 1), text("a condition of order ", order));
    }
    // The estimate only steers the steps, so its rounding does not count.
    const double of_step = largest;
    require(conditions.defect(tableau.error, std::min(order_, error_order_), 0), "a condition of its error estimate");
    return of_step > negligible_defect ? of_step : 0;
  }

  TakeStep take_step_;
  std::string type_;
  int order_;
  int error_order_;
};

template <std::invocable<ProbeStep&> TakeStep>
Methods read_stepper(const StepperProbe<TakeStep>& probe) {
  return {.explicit_method = std::make_shared<const Tableau>(TableauReader<TakeStep>(probe).read())};
}

}  // namespace costate::detail
