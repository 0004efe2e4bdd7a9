// The exact derivative of an explicit Runge-Kutta step. The step is taken again to get its stage points
// X_i, and then, for i from the last stage to the first,
//
//   K_i = h (b_i w + sum_(j > i) a_ji W_j),    (W_i, G_i) = K_i' d(rhs)/d(x, p) + h b_i df/d(x, p)  at X_i,
//
// after which w += sum W_i and the gradient += sum G_i (Hager, Numerische Mathematik 87, 2000).
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/integrate/methods/runge_kutta.hpp"
#include "costate/detail/model/dynamics_system.hpp"
#include "costate/detail/sensitivity/adjoint.hpp"

namespace costate::detail {

template <Precision Scalar>
class ReversedRungeKutta {
 public:
  explicit ReversedRungeKutta(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        model_(solution.model()),
        settings_(solution.settings()),
        system_(model_, settings_),
        stepper_(settings_.methods.explicit_method, work_),
        width_(padded(model_.states())),
        steps_move_(!settings_.adaptive && (model_.start() != nullptr || model_.end() != nullptr)),
        y_(model_.shape().width()),
        y_next_(y_.size()),
        last_slope_(y_.size()),
        seed_(width_),
        stage_costates_(stepper_.tableau().stages * width_),
        by_parameters_(model_.parameters()) {}

  void start(Scalar weight) {
    weight_ = weight;
    work_ = {};

    stepper_.reshape(model_.shape());
  }

  // Takes the adjoint from the end of this piece of the solution to its beginning.
  void run(std::size_t arc, std::size_t piece, Adjoint<Scalar>& adjoint) {
    system_.enter(solution_.dynamics(arc));
    std::copy_n(solution_.state(piece), width_, y_.begin());
    const Span step{solution_.time(piece), solution_.time(piece + 1)};
    if (model_.lanes().is_group() && reverse_at_once(step, adjoint)) {
      return;
    }
    reverse_step(step.start, step.end, adjoint);
    // The costate at the start matters only if the initial state depends on p, and is checked there.
    if (piece > 0 && !all_finite(adjoint.costate.data(), width_)) {
      if (model_.lanes().is_group()) {
        throw TroubledLanes(first_not_finite(adjoint.costate.data(), width_) % model_.lanes().count);
      }
      fail(ErrorKind::not_finite, "the derivative of ", model_.dynamics_name(),
           " is NaN or infinite at t = ", solution_.time(piece), "; ",
           unknown_culprit(solution_.arcs()[arc].path->graph()).remedy);
    }
  }

  [[nodiscard]] Work work() const { return work_; }

 private:
  // Returns whether one kernel could do it. A result that is not finite is left to the masked products of the stages.
  bool reverse_at_once(const Span& step, Adjoint<Scalar>& adjoint) {
    const Tableau& tableau = stepper_.tableau();
    const auto h = static_cast<Scalar>(step.end - step.start);
    const StageRun<Scalar> run{tableau, model_.shape(), 0, tableau.stages, step.start, step.end, h, y_.data(), nullptr};
    Path<Scalar>& path = system_.dynamics().path();
    if (!fused_.can_reverse(path, tableau)) {
      return false;
    }
    fused_.reverse(path, run, system_.dynamics().at(step.start, y_.data()), adjoint.costate.data(), weight_,
                   {seed_.data(), by_parameters_.data()});
    if (!all_finite(seed_.data(), width_) || !all_finite(by_parameters_.data(), path.parameters().size())) {
      return false;
    }
    std::copy_n(seed_.begin(), width_, adjoint.costate.begin());
    path.add_to_gradient(by_parameters_.data(), adjoint.gradient.data());
    work_ += {.steps = 1, .evaluations = 2 * tableau.stages};
    return true;
  }

  void reverse_step(double t, double t_next, Adjoint<Scalar>& adjoint) {
    const Tableau& tableau = stepper_.tableau();

    stepper_.restart();
    stepper_.step(system_, {t, t_next, t_next - t}, y_.data(), y_next_.data());

    Scalar* const w = adjoint.costate.data();
    const std::optional<double> begin = share_of_span(t);
    const std::optional<double> end = share_of_span(t_next);
    for (std::size_t i = tableau.stages; i-- > 0;) {
      const auto [by_time, by_length] = reverse_stage(i, t_next - t, adjoint);
      move(begin, 1 - tableau.c[i], by_time, adjoint);
      move(end, tableau.c[i], by_time, adjoint);
      move(begin, -1, by_length, adjoint);
      move(end, 1, by_length, adjoint);
    }
    // The reverse pass moves each end of the span by its Hamiltonian. Only the difference from that belongs here.
    if (end) {
      system_.dynamics().slope(t_next, y_next_.data(), nullptr, last_slope_.data());
      move(end, -1, hamiltonian(model_.shape(), last_slope_.data(), w, weight_), adjoint);
    }
    for (std::size_t i = 0; i < tableau.stages; ++i) {
      add_scaled(w, 1, stage_costate(i), width_);
    }
    if (begin) {
      move(begin, 1, hamiltonian(model_.shape(), stepper_.slope(0), w, weight_), adjoint);
    }
    ++work_.steps;
  }

  // Returns the cotangents of the stage's time and of the step's length, if the steps move with the span.
  std::pair<double, double> reverse_stage(std::size_t i, double h, Adjoint<Scalar>& adjoint) {
    const Tableau& tableau = stepper_.tableau();
    const auto b = static_cast<Scalar>(h * weight(tableau.b(), i));
    for_each_pack<Scalar>(width_, [b, w = adjoint.costate.data(), seed = seed_.data()]<class P>(P, std::size_t k) {
      (b * P::load(w + k)).store(seed + k);
    });
    for (std::size_t j = i + 1; j < tableau.stages; ++j) {
      if (const double a = weight(tableau.a[j], i); a != 0) {
        add_scaled(seed_.data(), static_cast<Scalar>(h * a), stage_costate(j), width_);
      }
    }
    const Dynamics<Scalar>& dynamics = system_.dynamics();
    Path<Scalar>& path = dynamics.path();
    const Scalar cost_seed = b * weight_;
    Scalar by_time = 0;
    const Inputs<Scalar> inputs = dynamics.at(stepper_.time(i), stepper_.point(i));
    path.pullback(steps_move_ ? Derivative::state_parameters_time : Derivative::state_parameters)(
        inputs, {{Slot::seed, seed_.data()}, {Slot::second_seed, &cost_seed}},
        {stage_costate(i), by_parameters_.data(), &by_time});
    ++work_.evaluations;
    path.add_to_gradient(by_parameters_.data(), adjoint.gradient.data());
    // The gradients of a group are checked at the end, member by member.
    if (!model_.lanes().is_group() && !all_finite(by_parameters_.data(), path.parameters().size())) {
      const std::size_t k = first_not_finite(by_parameters_.data(), path.parameters().size());
      dynamics.require_finite_derivative(inputs, set_of(Slot::parameters),
                                         text(" with respect to p[", path.parameters()[k], "]"));
    }
    if (!all_finite(stage_costate(i), width_) && stepper_.time(i) != solution_.span().start) {
      dynamics.require_finite_derivative(inputs, set_of(Slot::state));
    }
    return {by_time, steps_move_ ? hamiltonian(model_.shape(), stepper_.slope(i), seed_.data(), cost_seed) / h : 0};
  }

  // The ends of fixed steps keep their share of the span when it moves. Other times stay, such as observations, and
  // have none.
  [[nodiscard]] std::optional<double> share_of_span(double t) const {
    const Span& span = solution_.span();
    const double share = (t - span.start) / (span.end - span.start);
    const bool on_fixed_step =
        steps_move_ && t == settings_.fixed_step_time(span, std::round(share * static_cast<double>(settings_.steps)));
    return on_fixed_step ? std::optional(share) : std::nullopt;
  }

  // Adds factor * derivative to the derivative with respect to a node. Where the factor is zero, `derivative` may be
  // infinite, as for sqrt(t) at 0.
  static void move(const std::optional<double>& share, double factor, double derivative, Adjoint<Scalar>& adjoint) {
    if (share && factor != 0) {
      adjoint.by_start += *share == 1 ? 0 : (1 - *share) * factor * derivative;
      adjoint.by_end += *share == 0 ? 0 : *share * factor * derivative;
    }
  }

  Scalar* stage_costate(std::size_t stage) { return stage_costates_.data() + stage * width_; }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  const Settings<Scalar>& settings_;
  DynamicsSystem<Scalar> system_;
  Work work_;
  RungeKutta<Scalar> stepper_;
  FusedStages<Scalar> fused_;
  std::size_t width_;
  bool steps_move_;
  Scalar weight_ = 1;

  Buffer<Scalar> y_;
  Buffer<Scalar> y_next_;
  Buffer<Scalar> last_slope_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> stage_costates_;
  Buffer<Scalar> by_parameters_;
};

}  // namespace costate::detail
