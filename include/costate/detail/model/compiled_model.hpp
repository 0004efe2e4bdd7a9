// The callables of a problem as kernels, at one value of p.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "costate/detail/linear/matrix_vector.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/functions/culprit.hpp"
#include "costate/detail/model/functions/traced_function.hpp"
#include "costate/detail/sensitivity/trust/cancellation_check.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"
#include "costate/options.hpp"

namespace costate::detail {

inline constexpr std::string_view domain_remedy =
    "keep the arguments of sqrt, log, pow and division inside their domains, or bound p";

// What the reverse pass adds up.
template <Precision Scalar>
struct Cotangents {
  Buffer<Scalar> state;       // the costate
  Buffer<Scalar> parameters;  // the gradient so far
  double start = 0;           // of the ends of the span
  double end = 0;

  void reset(std::size_t state_size, std::size_t parameter_count) {
    state.assign(state_size, 0);
    parameters.assign(parameter_count, 0);
    start = 0;
    end = 0;
  }
};

// A path together with the region of each of its switches.
template <Precision Scalar>
struct Mode {
  Path<Scalar>* path = nullptr;
  const Scalar* regions = nullptr;
};

// Refuses an `==` that holds in this mode between values that depend on p, unless it holds only for an instant.
template <Precision Scalar>
void refuse_held_equality(const Mode<Scalar>& mode, bool lasting, std::string_view name, double t) {
  const std::vector<Switch>& switches = mode.path->switches();
  for (std::size_t k = 0; k < switches.size(); ++k) {
    const Switch& test = switches[k];
    if (test.kind == SwitchKind::equality && mode.regions[k] != 0 && test.moves_with_p() &&
        (lasting || !test.depends_on(set_of(Slot::state, Slot::time)))) {
      fail(ErrorKind::not_differentiable, "the comparison ", mode.path->describe_switch(k), " in ", name,
           " holds at t = ", t,
           ", and a special case for equal values hides their derivative; use one formula on "
           "both sides, such as a series under abs(a - b) < 1e-4");
    }
  }
}

template <Precision Scalar>
class Model {
 public:
  using Function = TracedFunction<Scalar>;

  Model(Definition definition, const Settings<Scalar>& settings)
      : definition_(std::move(definition)),
        settings_(settings),
        p_(definition_.parameters),
        time_(1),
        state_bar_(definition_.states),
        parameter_bar_(definition_.parameters),
        cancellation_(definition_.states, definition_.parameters) {
    for (const Constants& block : definition_.constants) {
      append(constants_, block.initial_values());
    }
    frame_.bind(Slot::parameters, p_.data());
    frame_.bind(Slot::constants, constants_.data());
    frame_.bind(Slot::time, time_.data());
    frame_.offer(&matrices_);
  }
  Model(const Model&) = delete;
  Model(Model&&) = delete;
  ~Model() = default;

  [[nodiscard]] Definition& definition() { return definition_; }
  [[nodiscard]] const Definition& definition() const { return definition_; }
  [[nodiscard]] std::size_t states() const { return definition_.states; }
  [[nodiscard]] bool is_implicit() const { return definition_.implicit; }
  [[nodiscard]] double time() const { return t_; }
  [[nodiscard]] const Settings<Scalar>& settings() const { return settings_; }
  [[nodiscard]] const LinearAlgebra& algebra() const { return settings_.algebra; }

  [[nodiscard]] Buffer<Scalar>& constants() { return constants_; }
  [[nodiscard]] Frame<Scalar>& frame() { return frame_; }
  [[nodiscard]] Values parameters() const { return Buffer<double>(p_.begin(), p_.end()); }

  // Of the latest forward solution.
  [[nodiscard]] Excursion<Scalar>& excursion() { return excursion_; }

  // The largest relative error that check_digits() has let pass at this p.
  [[nodiscard]] double doubtful_digits() const { return doubtful_digits_; }

  [[nodiscard]] std::size_t traces() const {
    std::size_t count = 0;
    for (const Function& function : functions_) {
      count += function.compilations();
    }
    return count;
  }

  Function& add(Signature signature) {
    signature.parameters = p_.size();
    // Fixed steps are not cut at kinks, so that they stay the map that the user asked for.
    signature.all_kinks = settings_.adaptive;
    signature.constants = definition_.constants;
    return functions_.emplace_back(std::move(signature), settings_.options.backend);
  }

  Function* add_if_given(const Callable& callable, std::size_t states, std::size_t data = 0) {
    return callable ? &add({{callable}, states, data}) : nullptr;
  }

  void begin(const Values& p) {
    require_size(p, p_.size(), "p");
    detail::require_finite<Scalar>(p, "p");
    std::transform(p.begin(), p.end(), p_.begin(), [](double value) { return static_cast<Scalar>(value); });
    matrices_.reset(p_.data(), p_.size());
    doubtful_digits_ = 0;
    cancellation_.forget_parameters();
    for (Function& function : functions_) {
      function.expire();
    }
  }

  void forget_pivots() {
    for (Function& function : functions_) {
      function.forget_pivots();
    }
  }

  // Sets the point for the calls that follow.
  void move_to(double t, const Scalar* x) {
    t_ = t;
    time_[0] = static_cast<Scalar>(t);
    frame_.bind(Slot::state, x);
  }

  void read_row(const DataTable& data, Eigen::Index row) {
    row_.resize(static_cast<std::size_t>(data.cols()));
    for (Eigen::Index j = 0; j < data.cols(); ++j) {
      row_.data()[j] = static_cast<Scalar>(data(row, j));
    }
    frame_.bind(Slot::data, row_.data());
  }

  Mode<Scalar> select(Function& function) {
    Path<Scalar>& path = function.select(frame_);
    return {&path, frame_.input(Slot::regions)};
  }

  template <std::invocable<Frame<Scalar>&> Code>
  void run(Code& code, Scalar* first, Scalar* second = nullptr, Scalar* third = nullptr) {
    frame_.bind_output(0, first);
    frame_.bind_output(1, second);
    frame_.bind_output(2, third);
    code(frame_);
  }

  SparseJacobian<Scalar>& jacobian(const Mode<Scalar>& mode) {
    SparseJacobian<Scalar>* const jacobian = mode.path->jacobian();
    if (jacobian == nullptr) {
      fail(ErrorKind::limit,
           "the Jacobian of the model is too dense to form; give a shared sum a variable of its own, or with "
           "explicit dynamics and run-time sizes use LinearSolver::krylov");
    }
    return *jacobian;
  }

  // Of the first output, at the current point, where the state is rounded like the numbers `x`.
  void estimate_rounding(Path<Scalar>& path, const Scalar* x, Scalar* errors) {
    Scalar cost = 0;

    std::transform(x, x + states(), state_bar_.begin(),
                   [](Scalar value) { return static_cast<Scalar>(epsilon<Scalar>) * std::abs(value); });
    frame_.bind(Slot::state_error, state_bar_.data());
    run(path.rounding(), errors, &cost);
  }

  void evaluate(Function& function, Scalar* values) { run(select(function).path->value(), values); }

  Scalar evaluate_finite(Function& function) {
    Scalar value = 0;
    evaluate(function, &value);
    if (!std::isfinite(value)) {
      fail_not_finite(text(function.name(), " is ", value), culprit_in_value(*select(function).path));
    }
    return value;
  }

  // Adds seed' d(function)/d(x, p) to `costate` and `gradient`, either of which may be null. Returns the same for t if
  // `derivative` includes it.
  Scalar pull_back(Function& function, const Scalar* seed, Scalar* costate, Scalar* gradient,
                   Derivative derivative = Derivative::state_parameters) {
    const Mode<Scalar> mode = select(function);
    refuse_held_equality(mode, true, function.name(), t_);
    Scalar time_bar = 0;
    frame_.bind(Slot::seed, seed);
    run(mode.path->pullback(derivative), state_bar_.data(), parameter_bar_.data(), &time_bar);
    Scalar poison = 0 * time_bar;
    for (std::size_t i = 0; costate != nullptr && i < states(); ++i) {
      costate[i] += state_bar_[i];
      poison += 0 * state_bar_[i];
    }
    for (std::size_t i = 0; gradient != nullptr && i < mode.path->parameters().size(); ++i) {
      gradient[mode.path->parameters()[i]] += parameter_bar_[i];
      poison += 0 * parameter_bar_[i];
    }
    if (poison != 0) {
      fail_derivative(function, set_of(Slot::parameters) | (costate == nullptr ? 0 : set_of(Slot::state)) |
                                    (derivative == Derivative::state_parameters_time ? set_of(Slot::time) : 0));
    }
    check_digits(*mode.path, function.name());
    return time_bar;
  }

  // What the derivative of a path loses to a removable 0 / 0 at the current point.
  typename CancellationCheck<Scalar>::Loss lost_digits(Path<Scalar>& path) {
    if (path.divisors().empty() || excursion_.peaks().empty()) {
      return {};
    }
    return cancellation_.measure(path, frame_, excursion_.peaks().data());
  }

  // Refuses such a loss if it is certain and too large. The estimate is a bound, several times the usual error.
  void check_digits(Path<Scalar>& path, std::string_view name) {
    constexpr double pessimism = 4;
    const auto [possible, certain] = lost_digits(path);
    if (certain > 0 && certain > pessimism * required_accuracy(effective_rtol<Scalar>(settings_.options))) {
      refuse_cancellation(name, t_, cancellation_.culprit(path));
    }
    doubtful_digits_ = std::max(doubtful_digits_, possible / pessimism);
  }

  // The calls below explain what is not finite at the current point.

  [[nodiscard]] std::string culprit_in_value(const Path<Scalar>& path, std::size_t output = 0) const {
    return CulpritSearch(path.graph(), frame_).in_value(output);
  }

  [[nodiscard]] std::string culprit_in_derivative(const Path<Scalar>& path, SlotSet active, std::size_t output) const {
    return CulpritSearch(path.graph(), frame_).in_derivative(output, active);
  }

  [[noreturn]] void fail_not_finite(std::string_view what, std::string_view culprit, std::string_view more = "") const {
    fail(ErrorKind::not_finite, what, std::isnan(t_) ? "" : text(" at t = ", t_), culprit, "; ", domain_remedy, more);
  }

  [[noreturn]] void fail_derivative(Function& function, SlotSet active) {
    fail_not_finite(text("the derivative of ", function.name(), " is NaN or infinite"),
                    culprit_in_derivative(*select(function).path, active, 0));
  }

  // For a function that has just written these values.
  void require_finite(Function& function, const char* output, const Scalar* values, std::size_t size) {
    if (const std::size_t i = first_not_finite(values, size); i < size) {
      fail_not_finite(text(function.name(), " gives ", output, "[", i, "] = ", values[i]),
                      culprit_in_value(*select(function).path));
    }
  }

 private:
  Definition definition_;
  const Settings<Scalar>& settings_;
  std::list<Function> functions_;
  Frame<Scalar> frame_;
  double t_ = 0;
  Buffer<Scalar> p_;
  AlignedMatrices<Scalar> matrices_;
  Buffer<Scalar> constants_;
  Buffer<Scalar> time_;
  Buffer<Scalar> row_;
  Buffer<Scalar> state_bar_;
  Buffer<Scalar> parameter_bar_;
  Excursion<Scalar> excursion_;
  CancellationCheck<Scalar> cancellation_;
  double doubtful_digits_ = 0;
};

// The sum of scalar callables, as one.
inline Callable sum_of(std::vector<Callable> terms, const char* name) {
  return {name, [terms = std::move(terms)](const Arguments& arguments) {
            Real sum;
            for (const Callable& term : terms) {
              sum += term.run(arguments)[0];
            }
            return Reals{sum};
          }};
}

}  // namespace costate::detail
