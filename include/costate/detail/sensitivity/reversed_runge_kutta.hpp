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

#include "costate/detail/forward/parts.hpp"
#include "costate/detail/integrate/methods/runge_kutta.hpp"

namespace costate::detail {

template <Precision Scalar>
class ReversedRungeKutta {
 public:
  explicit ReversedRungeKutta(Parts<Scalar>& parts)
      : parts_(parts),
        stepper_(parts.settings.methods.explicit_method, work_),
        width_(padded(parts.model.states())),
        grid_moves_(!parts.settings.adaptive && (parts.boundary.start_moves() || parts.boundary.end_moves())),
        y_(parts.flow.shape().width()),
        y_next_(y_.size()),
        seed_(width_),
        stage_bars_(stepper_.tableau().stages * width_),
        parameter_bar_(parts.model.definition().parameters) {}

  void start(Scalar weight) {
    weight_ = weight;
    work_ = {};

    stepper_.reshape(parts_.flow.shape());
  }

  // Takes `bars` from the end of this piece of the solution to its beginning.
  void run(std::size_t piece, Cotangents<Scalar>& bars) {
    const History<Scalar>& history = parts_.history;
    std::copy_n(history.state(piece), width_, y_.begin());
    reverse_step(history.time(piece), history.time(piece + 1), bars);
    // At the start it only matters if the initial state depends on p, and is checked there.
    if (piece > 0 && !all_finite(bars.state.data(), width_)) {
      fail(ErrorKind::not_finite, "the derivative of ", parts_.flow.name(),
           " is NaN or infinite at t = ", history.time(piece), "; ", domain_remedy);
    }
  }

  [[nodiscard]] Work work() const { return work_; }

 private:
  void reverse_step(double t, double t_next, Cotangents<Scalar>& bars) {
    const Tableau& tableau = stepper_.tableau();

    stepper_.restart();
    stepper_.step(parts_.flow, {t, t_next, t_next - t}, y_.data(), y_next_.data());

    Scalar* const w = bars.state.data();
    const std::optional<double> begin = share_of_span(t);
    const std::optional<double> end = share_of_span(t_next);
    for (std::size_t i = tableau.stages; i-- > 0;) {
      const auto [time_bar, length_bar] = reverse_stage(i, t_next - t, bars);
      move(begin, 1 - tableau.c[i], time_bar, bars);
      move(end, tableau.c[i], time_bar, bars);
      move(begin, -1, length_bar, bars);
      move(end, 1, length_bar, bars);
    }
    // The reverse pass moves each end of the span by its Hamiltonian. Only the difference from that belongs here.
    if (end) {
      move(end, -1, parts_.flow.hamiltonian(parts_.flow.slope_at(t_next, y_next_.data(), nullptr), w, weight_), bars);
    }
    for (std::size_t i = 0; i < tableau.stages; ++i) {
      add_scaled(w, 1, stage_bar(i), width_);
    }
    if (begin) {
      move(begin, 1, parts_.flow.hamiltonian(stepper_.slope(0), w, weight_), bars);
    }
    ++work_.steps;
  }

  // Returns the cotangents of the stage's time and of the step's length, if the grid moves.
  std::pair<double, double> reverse_stage(std::size_t i, double h, Cotangents<Scalar>& bars) {
    const Tableau& tableau = stepper_.tableau();
    const auto b = static_cast<Scalar>(h * weight(tableau.b(), i));
    for (std::size_t k = 0; k < width_; k += pack_size) {
      Pack<Scalar> sum = b * load(bars.state.data() + k);
      for (std::size_t j = i + 1; j < tableau.stages; ++j) {
        sum += static_cast<Scalar>(h * weight(tableau.a[j], i)) * load(stage_bar(j) + k);
      }
      sum.store(seed_.data() + k);
    }
    Path<Scalar>& path = *parts_.flow.mode().path;
    const Scalar cost_seed = b * weight_;
    Scalar time_bar = 0;
    parts_.flow.move_to(stepper_.time(i), stepper_.point(i), nullptr);
    parts_.model.frame().bind(Slot::seed, seed_.data());
    parts_.model.frame().bind(Slot::second_seed, &cost_seed);
    parts_.model.run(path.pullback(grid_moves_ ? Derivative::state_parameters_time : Derivative::state_parameters),
                     stage_bar(i), parameter_bar_.data(), &time_bar);
    ++work_.evaluations;
    for (std::size_t k = 0; k < path.parameters().size(); ++k) {
      bars.parameters[path.parameters()[k]] += parameter_bar_[k];
    }
    if (const std::size_t k = first_not_finite(parameter_bar_.data(), path.parameters().size());
        k < path.parameters().size()) {
      parts_.flow.require_finite_derivative(set_of(Slot::parameters),
                                            text(" with respect to p[", path.parameters()[k], "]"));
    }
    if (!all_finite(stage_bar(i), width_) && stepper_.time(i) != parts_.span().start) {
      parts_.flow.require_finite_derivative(set_of(Slot::state));
    }
    return {time_bar, grid_moves_ ? parts_.flow.hamiltonian(stepper_.slope(i), seed_.data(), cost_seed) / h : 0};
  }

  // Nodes of the grid keep their share of the span when it moves. Nothing for times that stay, such as observations.
  [[nodiscard]] std::optional<double> share_of_span(double t) const {
    const Span& span = parts_.span();
    const double share = (t - span.start) / (span.end - span.start);
    const bool on_grid =
        grid_moves_ && t == parts_.grid_time(std::round(share * static_cast<double>(parts_.settings.steps)));
    return on_grid ? std::optional(share) : std::nullopt;
  }

  // Adds factor * bar to the cotangent of a node. Where the factor is zero `bar` may be infinite, as for sqrt(t) at 0.
  static void move(const std::optional<double>& share, double factor, double bar, Cotangents<Scalar>& bars) {
    if (share && factor != 0) {
      bars.start += *share == 1 ? 0 : (1 - *share) * factor * bar;
      bars.end += *share == 0 ? 0 : *share * factor * bar;
    }
  }

  Scalar* stage_bar(std::size_t stage) { return stage_bars_.data() + stage * width_; }

  Parts<Scalar>& parts_;
  Work work_;
  RungeKutta<Scalar> stepper_;
  std::size_t width_;
  bool grid_moves_;
  Scalar weight_ = 1;

  Buffer<Scalar> y_;
  Buffer<Scalar> y_next_;
  Buffer<Scalar> seed_;
  Buffer<Scalar> stage_bars_;
  Buffer<Scalar> parameter_bar_;
};

}  // namespace costate::detail
