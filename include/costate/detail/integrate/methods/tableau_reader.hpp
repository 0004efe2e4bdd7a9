// Reads the tableau out of an explicit Runge-Kutta stepper of Boost.Odeint. A step of length 1 from y = 0, in which
// stage j has slope 1 and all others 0, evaluates stage i at (c_i, a_ij) and ends at b_j.
//
// What was read is checked twice: it must repeat the stepper's own step on a nonlinear problem, and it must meet the
// conditions of the order that the stepper claims.
#pragma once

#include <Eigen/Dense>
#include <algorithm>
#include <boost/core/typeinfo.hpp>
#include <boost/numeric/odeint/util/is_resizeable.hpp>
#include <boost/numeric/odeint/util/resize.hpp>
#include <boost/numeric/odeint/util/same_size.hpp>
// After the primary templates that it specialises. Without it, Odeint never sizes buffers of type Eigen::VectorXd.
#include <boost/numeric/odeint/external/eigen/eigen_resize.hpp>
#include <cmath>
#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/integrate/methods/order_conditions.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"

namespace costate {

// Only a one-step explicit method can take a step from a given slope. Its state type does not matter here.
template <class T>
concept OdeintRungeKutta =
    requires(T method, typename T::state_type y, typename T::deriv_type slope,
             void (*system)(const typename T::state_type&, typename T::deriv_type&, typename T::time_type)) {
      typename T::stepper_category;
      method.order();
      requires requires { method.do_step_impl(system, y, slope, 0.0, y, 1.0); } ||
                   requires { method.do_step_impl(system, y, slope, 0.0, y, slope, 1.0); };
    };

namespace detail {

template <class State>
auto& first_entry(State& state) {
  if constexpr (Arithmetic<State>) {
    return state;
  } else {
    return state[0];
  }
}

template <class State>
void set_entries(State& state, double value) {
  using Entry = std::remove_reference_t<decltype(first_entry(state))>;
  if constexpr (Arithmetic<State>) {
    state = static_cast<Entry>(value);
  } else {
    if constexpr (requires { state.resize(1); }) {
      state.resize(std::max<decltype(state.size())>(state.size(), 1));
    }
    std::fill_n(&state[0], state.size(), static_cast<Entry>(value));
  }
}

// One step on a scalar problem: what is asked of the stepper, and what it did.
struct ProbeStep {
  double t = 0;
  double y = 0;
  double h = 1;
  std::function<double(std::size_t stage, double t, double y)> slope{};

  Buffer<double> times{};
  Buffer<double> points{};
  Weights slopes{};
  double y_next = 0;
  double error = 0;

  double evaluate(double time, double point) {
    times.push_back(time);
    points.push_back(point);
    slopes.push_back(slope(slopes.size(), time, point));
    return slopes.back();
  }
};

// The step is taken out of place, because extrapolation_stepper reads its input again after it has written the output.
// Odeint's do_step hides that form when the state is a plain double, so do_step_impl is called.
template <OdeintRungeKutta Method>
void take_step(Method method, ProbeStep& step) {
  using State = typename Method::state_type;
  using Slope = typename Method::deriv_type;
  using Time = typename Method::time_type;
  const auto system = [&](const State& point, Slope& slope, Time time) {
    set_entries(slope, step.evaluate(static_cast<double>(time), static_cast<double>(first_entry(point))));
  };
  const auto t = static_cast<Time>(step.t);
  const auto h = static_cast<Time>(step.h);
  State y{};
  set_entries(y, step.y);
  method.adjust_size(y);
  Slope slope{};
  system(y, slope, t);
  State y_next = y;
  if constexpr (!requires { method.error_order(); }) {
    method.do_step_impl(system, y, slope, t, y_next, h);
  } else {
    State error = y;
    // A method whose last stage is the first of the next step also hands back that slope.
    if constexpr (requires { method.do_step_impl(system, y, slope, t, y_next, slope, h, error); }) {
      Slope next_slope = slope;
      method.do_step_impl(system, y, slope, t, y_next, next_slope, h, error);
    } else {
      method.do_step_impl(system, y, slope, t, y_next, h, error);
    }
    step.error = static_cast<double>(first_entry(error));
  }
  step.y_next = static_cast<double>(first_entry(y_next));
}

// A stepper without its type, so that the reading is compiled once.
class TableauReader {
 public:
  // `method` must outlive this object.
  template <OdeintRungeKutta Method>
  explicit TableauReader(const Method& method)
      : take_step_([&method](ProbeStep& step) { take_step(method, step); }),
        type_(boost::core::demangled_name(BOOST_CORE_TYPEID(Method))),
        order_(method.order()) {
    if constexpr (requires { method.error_order(); }) error_order_ = method.error_order();
    type_.resize(std::min(type_.find('<'), type_.size()));
  }

  [[nodiscard]] Tableau read(const char* name) const {
    const MaskedTraps traps;
    if (order_ > highest_order) {
      refuse(text("has order ", order_, ", and the limit is ", highest_order, "; choose a lower order"));
    }
    Tableau tableau{.name = name, .source = type_, .order = order_, .error_exponent = error_order_ + 1};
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
        tableau.c = step.times;
        tableau.a.resize(step.times.size());
      }
      if (step.times != tableau.c) refuse_kind();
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
  void check_step(const Tableau& tableau, const Weights& b) const {
    ProbeStep step{.t = 0.25, .y = 0.75, .h = 0.5, .slope = [](std::size_t /*stage*/, double t, double y) {
                     return std::cos(t + 3 * y);
                   }};
    take_step_(step);
    const auto reaches = [&](const Weights& weights, double point) {
      return sum_defect(weights, step.slopes, (point - step.y) / step.h) <= largest_defect;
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
    const OrderConditions conditions(tableau, order_);
    for (int order = 1; order <= order_; ++order) {
      require(conditions.defect(b, order, 1), text("a condition of order ", order));
    }
    // The estimate only steers the steps, so its rounding does not count.
    const double of_step = largest;
    require(conditions.defect(tableau.error, std::min(order_, error_order_), 0), "a condition of its error estimate");
    return of_step > negligible_defect ? of_step : 0;
  }

  std::function<void(ProbeStep&)> take_step_;
  std::string type_;
  int order_;
  int error_order_ = 0;
};

}  // namespace detail
}  // namespace costate
