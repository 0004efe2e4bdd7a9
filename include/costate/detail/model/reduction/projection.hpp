// Moves a state onto the constraints of a DAE by Newton's method, and differentiates that move. The equations
// G(u, a, p, t) = 0 for the given state a are in derivative_array.hpp, and  du = -G_u^-1 (G_a da + G_p dp + G_t dt).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "costate/detail/linear/newton.hpp"
#include "costate/detail/model/functions/evaluation.hpp"
#include "costate/detail/model/linear_algebra.hpp"
#include "costate/detail/model/reduction/derivative_array.hpp"

namespace costate::detail {

template <Precision Scalar>
class Projection final : private Equations<Scalar> {
 public:
  // `array` must outlive this object.
  Projection(const DerivativeArray& array, const Definition& problem, const LinearAlgebra& algebra, Backend backend)
      : array_(array),
        algebra_(algebra),
        m_(problem.parameters),
        function_(signature(array, problem), backend),
        rounding_(array.unknowns()),
        parameters_(m_ + array.states()),
        by_parameters_(parameters_.size()),
        u_(array.unknowns()),
        v_(u_.size()),
        w_(u_.size()) {}

  [[nodiscard]] TracedFunction<Scalar>& equations() { return function_; }

  void expire() {
    function_.expire();
    earlier_path_ = nullptr;
    is_solved_ = false;
  }

  // Returns the state on the constraints, or null if none is found. The calls below are about that point.
  const Scalar* try_solve(const Inputs<Scalar>& given) {
    if (!is_solved_ || !is_at(given)) {
      enter(given);
      outcome_ = search();
      is_solved_ = outcome_ == NewtonOutcome::converged;
    }
    return is_solved_ ? u_.data() : nullptr;
  }

  const Scalar* solve(const Inputs<Scalar>& given) {
    if (try_solve(given) == nullptr) {
      report();
    }
    return u_.data();
  }

  // For these two see IndexReduction.
  Scalar pull_back(Scalar* costate, Scalar* gradient) {
    std::fill(v_.begin(), v_.end(), 0);
    add_scaled(v_.data(), -1, costate, array_.states());
    factors(Unknown::cotangent).solve(v_.data());
    const Mode<Scalar> mode = function_.select(at(u_.data()));
    Scalar by_time = 0;
    mode.path->pullback(Derivative::state_parameters_time)(at(u_.data()).with_regions(mode.regions),
                                                           {{Slot::seed, v_.data()}},
                                                           {w_.data(), by_parameters_.data(), &by_time});
    std::fill_n(costate, array_.states(), 0);
    for (std::size_t k = 0; k < mode.path->parameters().size(); ++k) {
      const std::size_t j = mode.path->parameters()[k];
      (j < m_ ? gradient[j] : costate[j - m_]) += by_parameters_[k];
    }
    return by_time;
  }

  void push_forward(const Scalar* direction, Scalar delay, Scalar* tangent) {
    std::copy_n(tangent, array_.states(), std::copy_n(direction, m_, by_parameters_.begin()));
    std::fill(w_.begin(), w_.end(), 0);
    const Mode<Scalar> mode = function_.select(at(u_.data()));
    mode.path->kernel(Derived::tangent_of_state_parameters_time)(at(u_.data()).with_regions(mode.regions),
                                                                 {{Slot::state_tangent, w_.data()},
                                                                  {Slot::parameter_tangent, by_parameters_.data()},
                                                                  {Slot::time_tangent, &delay}},
                                                                 {v_.data()});
    factors(Unknown::state).solve(v_.data());
    std::transform(v_.data(), v_.data() + array_.states(), tangent, std::negate<>());
  }

  // Whether a constraint is off at `point` by more than this `share` of its terms, in which the states count with these
  // `sizes`.
  bool is_violated(const Inputs<Scalar>& point, const Scalar* sizes, double share) {
    measure(point, sizes, share);
    for (std::size_t e = 0; e < v_.size(); ++e) {
      if (array_.is_constraint(e) && std::abs(v_[e]) > w_[e]) {
        return true;
      }
    }
    return false;
  }

  // The equation of a constraint that is off in that way, and would have another value in the mode of the call before.
  // That tells a jump from the rounding of a state that has been at rest so far, and so has no size.
  std::optional<std::size_t> jumped(const Inputs<Scalar>& point, const Scalar* sizes, double share) {
    const Mode<Scalar> mode = measure(point, sizes, share);
    Buffer<Scalar> earlier = v_;
    if (earlier_path_ != nullptr) {
      earlier_path_->value()(at(u_.data()).with_regions(earlier_regions_.data()), {earlier.data()});
    }
    earlier_path_ = mode.path;
    earlier_regions_.assign(mode.regions, mode.regions + mode.path->switches().size());
    for (std::size_t e = 0; e < v_.size(); ++e) {
      if (array_.is_constraint(e) && std::abs(v_[e]) > w_[e] && !(std::abs(v_[e] - earlier[e]) <= w_[e])) {
        return array_.origin(e);
      }
    }
    return std::nullopt;
  }

 private:
  // A constraint within so many roundings cannot be met any better.
  static constexpr double least_roundings = 8;
  // A guess that has failed is tried at these shares of its size, where an exponential is tamer.
  static constexpr Scalar bold_share = 0.5;
  static constexpr Scalar timid_share = Scalar{1} / 64;

  // The given state follows the parameters, so that the kernels of a path give the derivatives with respect to it.
  static Signature signature(const DerivativeArray& array, const Definition& problem) {
    const auto equations = [&array, m = problem.parameters](const Arguments& arguments) {
      Arguments written = arguments;
      written[Slot::parameters].resize(m);
      return array.projection(written, arguments[Slot::parameters].data() + m);
    };
    return {.outputs = {{problem.dynamics.name, equations}},
            .states = array.unknowns(),
            .parameters = problem.parameters + array.states(),
            .constants = problem.constants,
            .merges_paths = true};
  }

  [[nodiscard]] Inputs<Scalar> at(const Scalar* u) const { return point_.at(point_.time, u); }

  [[nodiscard]] bool is_at(const Inputs<Scalar>& given) const {
    return given.time == point_.time && std::equal(parameters_.data(), parameters_.data() + m_, given.parameters) &&
           std::equal(parameters_.begin() + m_, parameters_.end(), given.state);
  }

  void enter(const Inputs<Scalar>& given) {
    std::copy_n(given.state, array_.states(), std::copy_n(given.parameters, m_, parameters_.begin()));
    ++revision_;
    point_ = {
        .parameters = parameters_.data(), .constants = given.constants, .revision = &revision_, .time = given.time};
    is_solved_ = false;
  }

  // Leaves the equations at `point` in v_, and how far each may be off in w_.
  Mode<Scalar> measure(const Inputs<Scalar>& point, const Scalar* sizes, double share) {
    enter(point);
    guess(0, 1);
    residual(u_.data(), v_.data());
    sizes_.assign(sizes, sizes + array_.states());
    sizes_.resize(u_.size());
    const Mode<Scalar> mode = function_.select(at(u_.data()));
    rounding_.estimate(mode, at(u_.data()), sizes_.data(), w_.data());
    for (Scalar& allowance : w_) {
      allowance *= static_cast<Scalar>(std::max(share / epsilon<Scalar>, least_roundings));
    }
    return mode;
  }

  // Starts from the given state. What is only a guess is scaled by `share`, and moved by `offset` times something
  // generic.
  void guess(Scalar offset, Scalar share) {
    std::fill(std::copy(parameters_.begin() + m_, parameters_.end(), u_.begin()), u_.end(), 0);
    for (std::size_t k = 0; k < array_.states(); ++k) {
      u_[k] = array_.is_given(k) ? u_[k] : share * u_[k] + offset * static_cast<Scalar>(generic_weight(k));
    }
  }

  NewtonOutcome attempt(Scalar offset, Scalar share) {
    guess(offset, share);
    jacobian_ = nullptr;
    return newton_.solve(*this, u_.data(), u_.size(), {.shares_units = share != 1});
  }

  // A guess of zero is often singular, as the tension is in the rope of a crane.
  NewtonOutcome search() {
    const auto finds = [&](Scalar offset, Scalar share) { return attempt(offset, share) == NewtonOutcome::converged; };
    return finds(0, 1) || finds(1, 1) || finds(-1, 1) || finds(0, bold_share) || finds(0, timid_share)
               ? NewtonOutcome::converged
               : attempt(0, 1);
  }

  void residual(const Scalar* u, Scalar* g) override { evaluate(function_, at(u), g); }

  void rounding_error(const Scalar* u, Scalar* errors) override {
    rounding_.estimate(function_.select(at(u)), at(u), u, errors);
  }

  bool linearize(const Scalar* u) override {
    const Mode<Scalar> mode = function_.select(at(u));
    if (SparseJacobian<Scalar>& jacobian = mode.path->required_jacobian(); &jacobian != jacobian_) {
      jacobian_ = &jacobian;
      jacobian.factorizations = {};  // old pivots would make a repeated pass round differently
    }
    jacobian_->evaluate(at(u).with_regions(mode.regions));
    has_transposed_ = false;
    return lu(Unknown::state).factor(jacobian_->by_state.data());
  }

  void solve(Scalar* b) override { lu(Unknown::state).solve(b); }

  Lu<Scalar>& lu(Unknown unknown) { return jacobian_->lu(unknown, algebra_.pivot_search(jacobian_->pattern)); }

  Lu<Scalar>& factors(Unknown unknown) {
    if (unknown == Unknown::cotangent && !std::exchange(has_transposed_, true) &&
        !lu(unknown).factor(jacobian_->by_state.data())) {
      outcome_ = NewtonOutcome::singular;
      report();
    }
    return lu(unknown);
  }

  [[noreturn]] void report() {
    const double t = point_.time;
    is_solved_ = false;
    if (outcome_ == NewtonOutcome::not_finite) {
      fail(ErrorKind::not_finite, "implicit_dynamics, or a derivative of it in time, is NaN or infinite at t = ", t,
           "; give a state inside its domain");
    }
    guess(0, 1);
    if (outcome_ == NewtonOutcome::stalled || linearize(u_.data())) {
      fail(ErrorKind::no_convergence, "inconsistent state at t = ", t,
           ": Newton's method found no point that meets the constraints of implicit_dynamics and their derivatives; "
           "check that they can be met and are independent there, and give a state nearer to them");
    }
    point_.time += (t == 0 ? 1 : t) * generic_weight(u_.size()) * timid_share;
    for (std::size_t k = 0; k < array_.states(); ++k) {
      u_[k] += static_cast<Scalar>(generic_weight(k)) * timid_share * (u_[k] == 0 ? 1 : u_[k]);
    }
    if (linearize(u_.data())) {
      fail(ErrorKind::singular, "singular start: at t = ", t,
           " the constraints of implicit_dynamics are not independent, though they are nearby; give another state");
    }
    fail(ErrorKind::singular, "implicit_dynamics has an index above 1 at t = ", t,
         ", and cannot be reduced: its equations stay dependent when they are differentiated as their pattern asks. "
         "Remove a constraint that follows from the others, and give a sum of derivatives that occurs in several "
         "equations a variable of its own");
  }

  const DerivativeArray& array_;
  LinearAlgebra algebra_;
  std::size_t m_;
  TracedFunction<Scalar> function_;
  ValueRounding<Scalar> rounding_;
  Newton<Scalar> newton_;
  SparseJacobian<Scalar>* jacobian_ = nullptr;
  bool has_transposed_ = false;  // factors of that Jacobian

  Inputs<Scalar> point_;
  std::uint64_t revision_ = 0;
  bool is_solved_ = false;
  NewtonOutcome outcome_ = NewtonOutcome::converged;
  Buffer<Scalar> parameters_;  // p, and then the given state
  Buffer<Scalar> by_parameters_;
  Buffer<Scalar> u_;
  Buffer<Scalar> v_;
  Buffer<Scalar> w_;
  Buffer<Scalar> sizes_;
  Path<Scalar>* earlier_path_ = nullptr;  // with the regions, the mode of the latest call of jumped()
  Buffer<Scalar> earlier_regions_;
};

}  // namespace costate::detail
