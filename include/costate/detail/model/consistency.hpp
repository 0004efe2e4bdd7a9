// Consistent points of an implicit system h(x, xdot, p, t) = 0, and their derivatives. With A = dh/dxdot, B = dh/dx and
// the null vectors N of A, the algebraic part of x is found together with xdot from
//
//   h(x + N z, xdot) = 0,    whose Jacobian is K = [A in the pivot columns, B N in the free ones].
//
// K is regular exactly if the index is at most 1 (Brenan, Campbell and Petzold, Numerical Solution of Initial-Value
// Problems in Differential-Algebraic Equations, chapters 2 and 5). A change of x and p moves z by
// -K^-1 (B dx + h_p dp).
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/linear/newton.hpp"
#include "costate/detail/linear/null_space.hpp"
#include "costate/detail/model/algebraic_part.hpp"
#include "costate/detail/model/linear_algebra.hpp"
#include "costate/detail/model/reduction/reduced_problem.hpp"

namespace costate::detail {

template <Precision Scalar>
class Consistency final : public AlgebraicPart<Scalar>, private Equations<Scalar> {
  using DynamicsOfState = typename AlgebraicPart<Scalar>::DynamicsOfState;

 public:
  Consistency(const CompiledModel<Scalar>& model, const LinearAlgebra& algebra)
      : model_(model),
        algebra_(algebra),
        n_(model.states()),
        given_(n_),
        x_(n_),
        rate_(n_),
        u_(n_),
        v_(n_),
        row_(n_),
        state_bar_(n_),
        parameter_bar_(model.parameters()),
        rounding_(n_) {}

  void forget() override {
    dynamics_ = {};
    free_.clear();
    ambiguous_at_.reset();
    loses_rank_ = false;
  }

  std::unique_ptr<IndexReduction<Scalar>> reduce_index(const Options& options) override {
    const std::optional<AnalyzedEquations> analyzed = std::exchange(analyzed_, std::nullopt);
    return analyzed ? std::make_unique<ReducedProblem<Scalar>>(model_, *analyzed, algebra_, options) : nullptr;
  }

  [[gnu::cold]] std::unique_ptr<IndexReduction<Scalar>> solve_for_rates(const Inputs<Scalar>& start,
                                                                        const Options& options) override {
    const Definition& problem = model_.definition();
    if (problem.states > most_solved_equations || algebra_.requested() == LinearSolver::krylov) {
      return nullptr;
    }
    const AnalyzedEquations analyzed =
        HiddenConstraints(problem, start.at(start.time, start.state, rate_.data())).run();
    if (analyzed.has_sums) {
      return nullptr;
    }
    auto solved = std::make_unique<ReducedProblem<Scalar>>(model_, analyzed, algebra_, options, true);
    Buffer<Scalar> x(start.state, start.state + problem.states);
    x.resize(solved->states());
    Signature trial = signature_of_equations(solved->dynamics(), problem);
    trial.states = solved->states();
    trial.form = Form::explicit_dynamics;
    try {
      TracedFunction<Scalar>(std::move(trial), Backend::interpreter).whole_graph(start.at(start.time, x.data()));
    } catch (const Error&) {
      return nullptr;
    }
    return solved;
  }

  Callable give_slopes(const Inputs<Scalar>& start, const DenseOutput<Scalar>& solution, bool first) override {
    if (!flat_) {
      flat_ = std::make_unique<FlatEquations<Scalar>>(model_.definition());
    }
    if (first) {
      flat_->forget();
    }
    return model_.reduction() == nullptr && flat_->widen(start, solution) ? flat_->with_slopes() : Callable();
  }

  bool slopes_are_harmless(const Inputs<Scalar>& fixed, const DenseOutput<Scalar>& solution) override {
    return flat_->are_harmless(fixed, solution);
  }

  [[nodiscard]] bool rate_part_varies() const override { return jacobian_->rate_part_varies; }

  bool make_consistent(const Dynamics<Scalar>& dynamics, const DynamicsOfState& find_mode, double t, Scalar* x,
                       Scalar* rate) override {
    find_mode_ = nullptr;
    enter(dynamics, t);
    if (model_.reduction() != nullptr) {
      model_.reduction()->require_constraints(dynamics.at(t, x));
    }
    factorizations_ = {};  // old pivots would make a repeated pass round differently
    std::copy_n(x, n_, given_.begin());
    NewtonOutcome outcome = search(rate, 0);
    for (int attempt = 1; outcome != NewtonOutcome::converged && attempt <= 2; ++attempt) {
      // A rate of zero is often singular, as for xdot^3.
      outcome = search(rate, attempt == 1 ? 1 : -1);
    }
    // Later on, a root that is found from afar could belong to another solution.
    const bool searches_widely = outcome != NewtonOutcome::converged && free_.empty() && has_algebraic_part();
    if (searches_widely) {
      outcome = search_widely(find_mode, rate);
    }
    if (outcome != NewtonOutcome::converged) {
      report(outcome);
    }
    if (!free_.empty() && free_ != null_space().free()) {
      fail(ErrorKind::singular, "a branch of implicit_dynamics changes which variables are algebraic at t = ", t,
           "; keep the same equations algebraic on both sides, with a small mass if need be");
    }
    free_ = null_space().free();
    std::copy(x_.begin(), x_.end(), x);
    std::copy(rate_.begin(), rate_.end(), rate);
    if (has_algebraic_part() && jacobian_->rate_part_varies && !ambiguous_at_ && is_ambiguous(x)) {
      ambiguous_at_ = t;
    }
    return searches_widely;
  }

  bool linearize_at(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate) override {
    if (!has_algebraic_part()) {
      return false;
    }
    require_differentiable();
    const bool same = is_in(dynamics) && !jacobian_->rate_part_varies;
    enter(dynamics, t);
    std::copy_n(x, n_, x_.begin());
    std::copy_n(rate, n_, rate_.begin());
    evaluate_jacobian();
    if (!same) {
      null_space().analyze(jacobian_->by_rate.data());
    }
    assemble();
    return true;
  }

  Scalar pull_back(Scalar* costate, Scalar* gradient, bool with_time) override {
    static constexpr Scalar no_cost = 0;
    std::fill(v_.begin(), v_.end(), 0);
    null_space().add_product(costate, v_.data(), true);
    factored(true).solve(v_.data());
    Scalar time_bar = 0;
    dynamics_.path().pullback(with_time ? Derivative::state_parameters_time : Derivative::state_parameters)(
        inputs(), {{Slot::seed, v_.data()}, {Slot::second_seed, &no_cost}},
        {state_bar_.data(), parameter_bar_.data(), &time_bar});
    add_scaled(costate, -1, state_bar_.data(), n_);
    // What rounding has left of the algebraic part would look like a jump to the integrator.
    std::fill(v_.begin(), v_.end(), 0);
    null_space().add_product(costate, v_.data(), true);
    add_scaled(costate, -1, v_.data(), n_);
    for (std::size_t i = 0; i < dynamics_.path().parameters().size(); ++i) {
      gradient[dynamics_.path().parameters()[i]] -= parameter_bar_[i];
    }
    return -time_bar;
  }

  void push_forward(Scalar* columns, std::size_t stride, const Scalar* time_derivative) override {
    std::fill(parameter_bar_.begin(), parameter_bar_.end(), 0);
    for (std::size_t k = 0; k < parameter_bar_.size(); ++k) {
      parameter_bar_[k] = 1;
      push_forward_along(parameter_bar_.data(), columns + k * stride,
                         time_derivative == nullptr ? nullptr : time_derivative + k);
      parameter_bar_[k] = 0;
    }
  }

  void push_forward_along(const Scalar* direction, Scalar* tangent, const Scalar* time_derivative) override {
    Lu<Scalar>& lu = factored(false);
    Scalar cost = 0;
    std::fill(u_.begin(), u_.end(), 0);
    dynamics_.path().kernel(time_derivative == nullptr
                                ? Derived::tangent_of_state_parameters
                                : Derived::tangent_of_state_parameters_time)(inputs(),
                                                                             {{Slot::state_tangent, tangent},
                                                                              {Slot::parameter_tangent, direction},
                                                                              {Slot::rate_tangent, u_.data()},
                                                                              {Slot::time_tangent, time_derivative}},
                                                                             {v_.data(), &cost});
    lu.solve(v_.data());
    std::transform(v_.begin(), v_.end(), v_.begin(), std::negate<>());
    null_space().add_product(v_.data(), tangent, false);
  }

 private:
  // The formula for the rates grows with the cube of the number of equations.
  static constexpr std::size_t most_solved_equations = 200;
  // A point nearby has its numbers, and its time, moved by one part in these. They differ, so that a model which reads
  // x - t sees a change too.
  static constexpr Scalar state_disturbance = 64;
  static constexpr double time_disturbance = 61;

  [[nodiscard]] bool has_algebraic_part() const { return algebraic_ > 0; }

  [[nodiscard]] bool is_in(const Dynamics<Scalar>& dynamics) const {
    return dynamics.mode().path == dynamics_.mode().path;
  }

  void require_differentiable() const {
    if (ambiguous_at_) {
      fail(ErrorKind::not_differentiable, "the state at t = ", *ambiguous_at_,
           " is not consistent, and the direction in which it is corrected changes with x or p; give a consistent "
           "start, with initial_condition for example");
    }
  }

  NullSpace<Scalar>& null_space() { return *null_space_; }

  void enter(const Dynamics<Scalar>& dynamics, double t) {
    if (!is_in(dynamics)) {
      jacobian_ = &dynamics.path().required_jacobian();
      null_space_.emplace(jacobian_->pattern, jacobian_->has_rate, algebra_.sparse_pivots());
    }
    dynamics_ = dynamics;
    t_ = t;
  }

  [[nodiscard]] Inputs<Scalar> inputs() const { return dynamics_.at(t_, x_.data(), rate_.data()); }

  void evaluate_jacobian() { jacobian_->evaluate(inputs()); }

  // Numbers between 0.5 and 1 without a pattern.
  static Scalar generic(std::size_t i) { return static_cast<Scalar>(generic_weight(i)); }

  void disturb(Buffer<Scalar>& values) const {
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] += generic(i) / state_disturbance * (values[i] == 0 ? 1 : values[i]);
    }
  }

  std::size_t analyze() {
    evaluate_jacobian();
    return null_space().analyze(jacobian_->by_rate.data());
  }

  // The dimension of the null space at a point nearby that is in no way special.
  std::size_t generic_dimension() {
    const double t = t_;
    t_ += (t == 0 ? 1 : t) / time_disturbance;
    x_ = given_;
    disturb(x_);
    disturb(rate_);
    const std::size_t dimension = analyze();
    t_ = t;
    return all_finite(jacobian_->by_rate.data(), jacobian_->by_rate.size()) ? dimension : n_;
  }

  // Lets the mode follow the iterates. A guess at which the equations are flat is moved to both sides, which must not
  // lead to different roots.
  NewtonOutcome search_widely(const DynamicsOfState& find_mode, const Scalar* rate) {
    const auto finds = [&](Scalar shift) {
      enter(find_mode(given_.data()), t_);
      find_mode_ = &find_mode;
      const NewtonOutcome outcome = search(rate, 0, shift);
      find_mode_ = nullptr;
      if (outcome == NewtonOutcome::converged) {
        enter(find_mode(x_.data()), t_);
      }
      return outcome == NewtonOutcome::converged;
    };
    const auto is_close = [](Scalar a, Scalar b) {
      return std::abs(a - b) <= std::sqrt(epsilon<Scalar>) * (1 + std::abs(a));
    };
    if (finds(0)) {
      return NewtonOutcome::converged;
    }
    const bool is_below = finds(-1);
    const Buffer<Scalar> below = x_;
    if (finds(1) ? !is_below || std::equal(below.begin(), below.end(), x_.begin(), is_close) : finds(-1)) {
      return NewtonOutcome::converged;
    }
    enter(find_mode(given_.data()), t_);
    return search(rate, -1);
  }

  // From the guess `rate`, moved by `offset` times something generic. The algebraic variables are moved by `shift`.
  NewtonOutcome search(const Scalar* rate, Scalar offset, Scalar shift = 0) {
    const auto begin = [&] {
      x_ = given_;
      for (std::size_t i = 0; i < n_; ++i) {
        rate_[i] = rate[i] + offset * generic(i);
      }
      algebraic_ = analyze();
    };
    begin();
    if (has_algebraic_part() && jacobian_->rate_part_varies) {
      const std::size_t elsewhere = generic_dimension();
      begin();
      loses_rank_ = elsewhere < algebraic_;
      if (loses_rank_) {
        return NewtonOutcome::singular;
      }
    }
    for (std::size_t j = 0; j < n_; ++j) {
      u_[j] = null_space().free()[j] ? given_[j] + shift * generic(j) : rate_[j];
    }
    const NewtonOutcome outcome = newton_.search(*this, u_.data(), n_);
    unpack(u_.data());
    return outcome;
  }

  // The unknown of a free column is that entry of x, and of the others that entry of the rate.
  void unpack(const Scalar* u) {
    x_ = given_;
    for (std::size_t j = 0; j < n_; ++j) {
      const bool free = null_space().free()[j];
      rate_[j] = free ? 0 : u[j];
      v_[j] = free ? u[j] - given_[j] : 0;
    }
    null_space().add_product(v_.data(), x_.data(), false);
    for (std::size_t j = 0; j < n_; ++j) {
      x_[j] = null_space().free()[j] ? u[j] : x_[j];  // without the rounding of the guess
    }
  }

  [[nodiscard]] Dynamics<Scalar> dynamics_here() const {
    return find_mode_ == nullptr ? dynamics_ : (*find_mode_)(x_.data());
  }

  void residual(const Scalar* u, Scalar* g) override {
    Scalar cost = 0;
    unpack(u);
    const Dynamics<Scalar> here = dynamics_here();
    here.path().value()(here.at(t_, x_.data(), rate_.data()), {g, &cost});
  }

  void rounding_error(const Scalar* u, Scalar* noise) override {
    unpack(u);
    // An entry that moves with the free ones has their rounding too.
    for (std::size_t i = 0; i < n_; ++i) {
      row_[i] = std::abs(x_[i]);
      for (std::size_t k = 0; k < null_space().block_of(i).free.size(); ++k) {
        row_[i] += std::abs(static_cast<Scalar>(null_space().entry(i, k)) * u[null_space().block_of(i).free[k]]);
      }
    }
    const Dynamics<Scalar> here = dynamics_here();
    rounding_.estimate(here.mode(), here.at(t_, x_.data(), rate_.data()), row_.data(), noise);
  }

  bool linearize(const Scalar* u) override {
    unpack(u);
    const Dynamics<Scalar> here = dynamics_here();
    const bool is_new = !is_in(here);
    const List<bool> free = is_new ? null_space().free() : List<bool>();
    enter(here, t_);
    evaluate_jacobian();
    if (is_new) {
      null_space().analyze(jacobian_->by_rate.data());
      if (free != null_space().free()) {
        return false;
      }
    }
    assemble();
    return lu(false).factor(values_.data());
  }

  void solve(Scalar* b) override { lu(false).solve(b); }

  void divisors(const Scalar* u, Buffer<Scalar>& values) override {
    if (find_mode_ == nullptr) {  // Only on one path can two points be compared.
      unpack(u);
      evaluate_divisors(dynamics_.path(), inputs(), values);
    }
  }

  // Forms K from the latest Jacobian and null space.
  void assemble() {
    const Pattern& source = jacobian_->pattern;
    Pattern pattern;
    Indices seen(n_, source.size());
    values_.clear();
    for (std::uint32_t i = 0; i < n_; ++i) {
      const auto add = [&](std::uint32_t j, double value) {
        if (std::exchange(seen[j], i) != i) {
          pattern.columns.push_back(j);
          row_[j] = 0;
        }
        row_[j] += static_cast<Scalar>(value);
      };
      for (std::uint32_t e = source.starts[i]; e < source.starts[i + 1]; ++e) {
        const std::uint32_t c = source.columns[e];
        if (jacobian_->has_rate[e] && !null_space().free()[c]) {
          add(c, jacobian_->by_rate[e]);
        }
        const auto& block = null_space().block_of(c);
        for (std::size_t k = 0; k < block.free.size(); ++k) {
          if (null_space().entry(c, k) != 0) {
            add(block.free[k], jacobian_->by_state[e] * null_space().entry(c, k));
          }
        }
      }
      pattern.end_row();
      for (const std::uint32_t j : pattern.row(i)) {
        values_.push_back(row_[j]);
      }
    }
    if (pattern.starts != pattern_.starts || pattern.columns != pattern_.columns) {
      pattern_ = std::move(pattern);
      factorizations_ = {};
    }
  }

  Lu<Scalar>& lu(bool transposed) {
    std::optional<Lu<Scalar>>& factors = factorizations_[transposed ? 1 : 0];
    return factors ? *factors : factors.emplace(pattern_, transposed, algebra_.pivot_search(pattern_));
  }

  Lu<Scalar>& factored(bool transposed) {
    if (!lu(transposed).factor(values_.data())) {
      fail(ErrorKind::singular, "the algebraic equations of implicit_dynamics are singular at t = ", t_,
           ", so the solution has no derivative there; end the span earlier, or change p");
    }
    return lu(transposed);
  }

  // Whether x was moved from the given state along null vectors that would be different for another x or p.
  bool is_ambiguous(const Scalar* x) {
    // A change below this share of its terms is rounding.
    const double negligible = 1e-3 * std::sqrt(epsilon<Scalar>);
    Inputs<Scalar> nearby = inputs();
    Buffer<Scalar> p(nearby.parameters, nearby.parameters + parameter_bar_.size());
    disturb(p);
    disturb(x_);
    nearby.parameters = p.data();
    jacobian_->evaluate(nearby);
    const Pattern& pattern = jacobian_->pattern;
    for (std::size_t i = 0; i < n_; ++i) {
      double change = 0;
      double terms = 0;
      for (std::uint32_t e = pattern.starts[i]; e < pattern.starts[i + 1]; ++e) {
        const std::size_t j = pattern.columns[e];
        change += jacobian_->by_rate[e] * (x[j] - given_[j]);
        terms += std::abs(jacobian_->by_rate[e]) * (std::abs(x[j]) + std::abs(given_[j]));
      }
      if (std::abs(change) > negligible * terms) {
        return true;
      }
    }
    return false;
  }

  [[noreturn]] void report(NewtonOutcome outcome) {
    if (loses_rank_) {
      fail(ErrorKind::singular,
           "singular start: the derivative of implicit_dynamics with respect to xdot loses rank at t = ", t_,
           ", where it leaves xdot[",
           std::find(null_space().free().begin(), null_space().free().end(), true) - null_space().free().begin(),
           "] undetermined; start a little away from that point");
    }
    if (outcome == NewtonOutcome::not_finite) {
      residual(u_.data(), row_.data());
      fail_not_finite(text("implicit_dynamics gives NaN or infinity in h[", first_not_finite(row_.data(), n_), "]"), t_,
                      culprit_in_value(dynamics_.path(), inputs()));
    }
    if (outcome == NewtonOutcome::stalled) {
      fail(ErrorKind::no_convergence, free_.empty() ? "inconsistent start" : "after a switch or an event",
           ": Newton's method found no xdot and algebraic variables with h[", newton_.worst_equation(*this, u_.data()),
           "] = 0 at t = ", t_, "; check that equation and the initial state, or give a closer guess");
    }
    const std::optional<std::size_t> row = dependent_row();
    const std::string equation = row ? text("equation h[", *row, "]") : "an equation";
    const Buffer<Scalar> start = given_;
    disturb(given_);
    disturb(u_);
    if (linearize(u_.data())) {
      fail(ErrorKind::singular, "singular start: at t = ", t_, " ", equation,
           " of implicit_dynamics determines neither a derivative nor an algebraic variable, though it does nearby; "
           "give another initial state");
    }
    if (!free_.empty()) {
      fail(ErrorKind::singular, "a branch of implicit_dynamics changes its index at t = ", t_, ": ", equation,
           " then determines neither a derivative nor an algebraic variable; keep the same constraints on both sides, "
           "or solve each part of the span by itself");
    }
    if (model_.reduction() == nullptr) {
      AnalyzedEquations analyzed =
          HiddenConstraints(model_.definition(), dynamics_.at(t_, start.data(), rate_.data())).run();
      if (analyzed.offsets.most_differentiations() > 0) {
        analyzed_ = std::move(analyzed);  // The engine takes these, and does not pass the error on.
      }
    }
    fail(ErrorKind::singular, "implicit_dynamics has an index above 1 at t = ", t_, ": ", equation,
         " determines neither a derivative nor an algebraic variable, and its pattern does not show why, because terms "
         "cancel, are zero or are not chosen by where(); leave those terms out, or differentiate the constraint by "
         "hand");
  }

  std::optional<std::size_t> dependent_row() {
    for (std::size_t i = 0; i < n_; ++i) {
      if (pattern_.row(i).empty()) {
        return i;
      }
    }
    return lu(false).dependent_row();
  }

  const CompiledModel<Scalar>& model_;
  LinearAlgebra algebra_;
  std::size_t n_;
  Dynamics<Scalar> dynamics_;
  double t_ = 0;
  SparseJacobian<Scalar>* jacobian_ = nullptr;
  std::optional<NullSpace<Scalar>> null_space_;

  std::size_t algebraic_ = 0;
  List<bool> free_;  // at the start of the solve
  bool loses_rank_ = false;
  const DynamicsOfState* find_mode_ = nullptr;   // null unless the mode follows the iterates
  std::optional<AnalyzedEquations> analyzed_;    // after a start that has failed for its index
  std::unique_ptr<FlatEquations<Scalar>> flat_;  // null until a solve has failed
  std::optional<double> ambiguous_at_;
  Pattern pattern_;
  Buffer<Scalar> values_;
  std::array<std::optional<Lu<Scalar>>, 2> factorizations_;
  Newton<Scalar> newton_;
  Buffer<Scalar> given_;
  Buffer<Scalar> x_;
  Buffer<Scalar> rate_;
  Buffer<Scalar> u_;
  Buffer<Scalar> v_;
  Buffer<Scalar> row_;
  Buffer<Scalar> state_bar_;
  Buffer<Scalar> parameter_bar_;
  ValueRounding<Scalar> rounding_;
};

}  // namespace costate::detail
