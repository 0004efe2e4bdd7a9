// The matrices of an implicit step:  shift * A + B,  with A = dh/dxdot and B = dh/dx,  or for the adjoint
// shift * A' - B'.  Explicit dynamics have h = xdot - rhs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>

#include "costate/detail/base/list.hpp"
#include "costate/detail/linear/krylov.hpp"
#include "costate/detail/model/dynamics.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

template <Precision Scalar>
class IterationMatrix final : private ShiftedOperator<Scalar> {
 public:
  // Gives the kernel that writes -B' v and -A' v for the seed v, with B and A of the function as the user gave it.
  using TransposedProduct = Pullback<Scalar>& (*)(Path<Scalar>& path);

  // Only the adjoint needs `transposed`.
  IterationMatrix(const CompiledModel<Scalar>& model, const Settings<Scalar>& settings, Unknown unknown,
                  TransposedProduct transposed)
      : model_(model),
        settings_(settings),
        n_(model.states()),
        unknown_(unknown),
        adjoint_(unknown == Unknown::cotangent),
        transposed_(transposed) {}

  // LinearSolver::automatic until the first use.
  [[nodiscard]] LinearSolver solver() const { return solver_; }

  // These two are counted in evaluations of the model.
  [[nodiscard]] double factor_cost() const {
    return lu_ == nullptr ? 0 : jacobian_cost + shifts_cost * operations() / evaluation_cost();
  }
  [[nodiscard]] double solve_cost() const {
    if (lu_ == nullptr) {
      return iterative_ ? krylov_product_cost * iterative_->products() : 0;
    }
    return shifts_cost * static_cast<double>(lu_->entries()) / evaluation_cost();
  }

  void linearize(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate) {
    dynamics_ = dynamics;
    path_ = &dynamics.path();
    t_ = t;
    if (x != x_.data()) {
      x_.assign(x, x + n_);
      rate_.assign(rate, rate + (model_.is_implicit() ? n_ : 0));
    }
    scratch_.resize(n_);
    factored_ = false;
    fastest_rate_ = infinity;
    jacobian_ = choose_jacobian();
    if (jacobian_ == nullptr) {
      solver_ = LinearSolver::krylov;
      lu_ = nullptr;
      if (!iterative_) {
        iterative_ = std::make_unique<Krylov<Scalar>>(n_);
      }
      if (settings_.algebra.requested() == LinearSolver::automatic && dynamics.path().jacobian() != nullptr) {
        evaluate(*dynamics.path().jacobian());
      }
      return;
    }
    solver_ = settings_.algebra.direct_solver(jacobian_->pattern);
    lu_ = &jacobian_->lu(unknown_, settings_.algebra.pivot_search(jacobian_->pattern));
    if (unknown_ == Unknown::state) {
      remember_first_pivots();
    }
    evaluate(*jacobian_);
  }

  // Starts a forward pass, or the same one again.
  void begin_pass(bool again) {
    dynamics_ = {};
    path_ = nullptr;
    lu_ = nullptr;
    factored_ = false;
    if (again) {
      restore_first_pivots(0);
    } else {
      used_.clear();
    }
  }

  // `dynamics` are those that the pass is in. Factors from an earlier mode are never used again, but their pivots are.
  void save_or_restore(Snapshot& snapshot, const Dynamics<Scalar>& dynamics) {
    std::size_t count = used_.size();
    snapshot(path_, lu_, t_, x_, rate_, shifts_, factored_, count);
    for (std::size_t k = 0; k < count; ++k) {
      used_[k]->save_or_restore(snapshot);
    }
    restore_first_pivots(count);
    if (snapshot.restoring() && path_ == &dynamics.path()) {
      const bool factored = factored_;
      linearize(dynamics, t_, x_.data(), rate_.data());
      factored_ = factored;
      if (factored && lu_ != nullptr) {
        lu_->refactor(jacobian_->by_rate.data(), jacobian_->by_state.data(), shifts_);
      }
    }
  }

  // The costate of implicit dynamics is the difference of two corrections, each of the size of rounding.
  [[nodiscard]] double resolution() const {
    constexpr double margin = 1e3;
    const double direct =
        adjoint_ && model_.is_implicit() ? margin * epsilon<Scalar> * epsilon<Scalar> / settings_.rtol : 0;
    return lu_ == nullptr ? iterative_resolution<Scalar>() : direct;
  }

  [[nodiscard]] double fastest_rate() const { return fastest_rate_; }

  bool factor(const Shifts<Scalar>& shifts) {
    shifts_ = shifts;
    factored_ = true;
    return lu_ == nullptr || lu_->factor(jacobian_->by_rate.data(), jacobian_->by_state.data(), shifts);
  }

  [[nodiscard]] const Shifts<Scalar>& shifts() const { return shifts_; }

  bool solve(Scalar* b, std::size_t count, std::size_t stride, const Scalar* weights) {
    if (lu_ == nullptr) {
      return iterative_->solve(*this, shifts_, b, count, stride, weights);
    }
    lu_->solve(b, count, stride);
    return true;
  }

  // out -= A' v
  void subtract_transposed_mass(const Scalar* v, Scalar* out) {
    second_scratch_.resize(n_);
    pull_back(v, second_scratch_.data(), scratch_.data());
    add_scaled(out, 1, scratch_.data(), n_);
  }

 private:
  // A rough model of costs, from which the integrator decides whether implicit steps pay. An evaluation of the model
  // counts as its operations, and these for the call and for the sums of a stage.
  static constexpr double call_operations = 100;
  static constexpr std::size_t operations_per_state = 8;
  // An operation of a factorisation or a solve counts this many times, since it is done for several complex shifts.
  static constexpr double shifts_cost = 4;
  // Evaluating the Jacobian, and one iteration of GMRES, each cost about this many evaluations.
  static constexpr double jacobian_cost = 3;
  static constexpr double krylov_product_cost = 3;
  // Stands in for a count that was given up.
  static constexpr double most_operations = 1e9;

  [[nodiscard]] Inputs<Scalar> inputs() const { return dynamics_.at(t_, x_.data(), rate_.data()); }

  // Also bounds the eigenvalues, by Gershgorin's theorem.
  void evaluate(SparseJacobian<Scalar>& jacobian) {
    jacobian.evaluate(inputs());
    // An infinite slope, as of a square root at zero, would only stop an iteration that can do without it.
    Scalar largest_row = 0;
    for (std::size_t i = 0, e = 0; i < n_; ++i) {
      Scalar row = 0;
      for (; e < jacobian.pattern.starts[i + 1]; ++e) {
        Scalar& value = jacobian.by_state[e];
        value = std::isfinite(value) ? value : 0;
        value = adjoint_ ? -value : value;
        row += std::abs(value);
      }
      largest_row = std::max(largest_row, row);
    }
    fastest_rate_ = largest_row;
  }

  [[nodiscard]] double evaluation_cost() const {
    return call_operations + static_cast<double>(dynamics_.path().graph().size() + operations_per_state * n_);
  }

  [[nodiscard]] double operations() const {
    return factored_ ? lu_->operations() : std::fmin(jacobian_->expected_operations, most_operations);
  }

  // Pivots last from one solve to the next, and a pass that is repeated must round alike.
  void remember_first_pivots() {
    if (std::find(used_.begin(), used_.end(), lu_) == used_.end()) {
      used_.push_back(lu_);
      first_pivots_.resize(std::max(first_pivots_.size(), used_.size()));
      first_pivots_[used_.size() - 1].begin_saving();
      lu_->save_or_restore(first_pivots_[used_.size() - 1]);
    }
  }

  void restore_first_pivots(std::size_t from) {
    for (std::size_t k = from; k < used_.size(); ++k) {
      first_pivots_[k].begin_restoring();
      used_[k]->save_or_restore(first_pivots_[k]);
    }
  }

  // Null where the solver is to be matrix-free.
  SparseJacobian<Scalar>* choose_jacobian() {
    const LinearAlgebra& algebra = settings_.algebra;
    if (algebra.requested() == LinearSolver::krylov) {
      return nullptr;
    }
    // Without a preconditioner, iterating is hopeless for algebraic equations.
    const bool may_iterate = algebra.may_iterate() && !model_.is_implicit();
    SparseJacobian<Scalar>* const jacobian =
        may_iterate ? dynamics_.path().jacobian() : &dynamics_.path().required_jacobian();
    if (jacobian != nullptr && std::isnan(jacobian->expected_operations)) {
      jacobian->expected_operations = algebra.expected_operations(jacobian->pattern);
    }
    return jacobian == nullptr || (may_iterate && std::isinf(jacobian->expected_operations)) ? nullptr : jacobian;
  }

  void pull_back(const Scalar* v, Scalar* by_state, Scalar* by_rate) {
    static constexpr Scalar no_cost = 0;
    transposed_(dynamics_.path())(inputs(), {{Slot::seed, v}, {Slot::second_seed, &no_cost}}, {by_state, by_rate});
  }

  void apply(const Scalar* a, const Scalar* b, Scalar* out) override {
    if (adjoint_) {
      pull_back(b, out, scratch_.data());
    } else {
      Scalar cost = 0;
      dynamics_.path().kernel(Derived::tangent_of_state)(inputs(), {{Slot::state_tangent, b}, {Slot::rate_tangent, a}},
                                                         {out, &cost});
    }
    if (!model_.is_implicit()) {
      std::transform(a, a + n_, out, out, std::minus<>());
    } else if (adjoint_) {
      second_scratch_.resize(n_);
      pull_back(a, second_scratch_.data(), scratch_.data());
      add_scaled(out, -1, scratch_.data(), n_);
    }
  }

  void precondition(double shift, Scalar* v) override {
    const Preconditioner& preconditioner = settings_.options.preconditioner;
    if (!preconditioner) {
      std::transform(v, v + n_, v, [factor = static_cast<Scalar>(1 / shift)](Scalar value) { return factor * value; });
      return;
    }
    const Scalar* const p = inputs().parameters;
    const std::size_t m = model_.definition().parameters;
    wide_.resize(2 * n_ + m);
    std::copy_n(p, m, std::copy_n(x_.data(), n_, std::copy_n(v, n_, wide_.data())));
    const auto n = static_cast<Eigen::Index>(n_);
    Eigen::Map<Eigen::VectorXd> vector(wide_.data(), n);
    preconditioner({t_,
                    {wide_.data() + n_, n},
                    {wide_.data() + 2 * n_, static_cast<Eigen::Index>(m)},
                    adjoint_ ? -shift : shift,
                    adjoint_},
                   vector);
    std::transform(wide_.data(), wide_.data() + n_, v, [](double value) { return static_cast<Scalar>(value); });
  }

  const CompiledModel<Scalar>& model_;
  const Settings<Scalar>& settings_;
  std::size_t n_;
  Unknown unknown_;
  bool adjoint_;
  TransposedProduct transposed_;
  List<Lu<Scalar>*> used_;       // in this pass
  List<Snapshot> first_pivots_;  // of each of them
  bool factored_ = false;
  LinearSolver solver_ = LinearSolver::automatic;
  Dynamics<Scalar> dynamics_;
  const Path<Scalar>* path_ = nullptr;  // of those, for a snapshot
  double t_ = 0;
  double fastest_rate_ = infinity;
  Buffer<Scalar> x_;
  Buffer<Scalar> rate_;
  Shifts<Scalar> shifts_;
  SparseJacobian<Scalar>* jacobian_ = nullptr;
  Lu<Scalar>* lu_ = nullptr;
  std::unique_ptr<Krylov<Scalar>> iterative_;
  Buffer<Scalar> scratch_;
  Buffer<Scalar> second_scratch_;
  Buffer<double> wide_;
};

// A system whose implicit steps solve with the iteration matrix of the model.
template <Precision Scalar>
class ModelSystem : public System<Scalar> {
 public:
  ModelSystem(const CompiledModel<Scalar>& model, const Settings<Scalar>& settings, Unknown unknown,
              typename IterationMatrix<Scalar>::TransposedProduct transposed = nullptr)
      : matrix_(model, settings, unknown, transposed), implicit_(model.is_implicit()) {}

  [[nodiscard]] bool is_implicit() const final { return implicit_; }
  bool factor(const Shifts<Scalar>& shifts) final { return matrix_.factor(shifts); }
  [[nodiscard]] double factor_cost() const override { return matrix_.factor_cost(); }
  [[nodiscard]] double solve_cost() const final { return matrix_.solve_cost(); }
  [[nodiscard]] double resolution() const final { return matrix_.resolution(); }
  [[nodiscard]] double fastest_rate() const final { return matrix_.fastest_rate(); }

  IterationMatrix<Scalar>& matrix() { return matrix_; }
  [[nodiscard]] LinearSolver linear_solver() const { return matrix_.solver(); }

 private:
  IterationMatrix<Scalar> matrix_;
  bool implicit_;
};

}  // namespace costate::detail
