// The dynamics and the adjoint equation of a problem, evaluated one point at a time for an integrator outside the
// library. Such an integrator applies no jumps, so whatever would make x or w jump is refused.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <vector>

#include "costate/detail/sensitivity/adjoint_equation.hpp"
#include "costate/detail/sensitivity/boundary_derivatives.hpp"

namespace costate::detail {

template <Precision Scalar>
class PointwiseEquations {
 public:
  using State = std::vector<Scalar>;

  PointwiseEquations(const Definition& definition, const Values& p)
      : settings_({}, definition),
        model_(definition, settings_.options.backend, true),
        solution_(model_, settings_),
        functions_(solution_),
        slope_(model_.shape().width()) {
    if (definition.implicit || !definition.events.empty()) {
      unsupported("Odeint integrates an explicit ODE without jumps, but the problem has ",
                  definition.implicit ? "implicit_dynamics" : "events", "; use solve or gradient");
    }
    names().use_in_errors([&] { solution_.begin(p); });
  }

  [[nodiscard]] const Names& names() const { return model_.definition().names; }
  [[nodiscard]] const Span& span() const { return solution_.span(); }

  [[nodiscard]] State initial_state() const {
    State y(solution_.initial_state(), solution_.initial_state() + n());
    y.push_back(0);
    return y;
  }

  void dynamics(double t, const State& y, State& dydt) {
    require_state(y);
    solution_.dynamics_at(t, y.data(), nullptr).evaluate(t, y.data(), nullptr, slope_.data());
    dydt.assign(slope_.data(), slope_.data() + n());
    dydt.resize(y.size(), model_.shape().integrals == 0 ? 0 : slope_.data()[model_.shape().state_width()]);
  }

  [[nodiscard]] Scalar value(const State& y) const {
    require_no_observations();
    require_size(y, n() + 1, "y, which is x and then the integral of the running cost,");
    return y.back() + (model_.terminal_cost() == nullptr ? 0 : evaluate_finite(*model_.terminal_cost(), at_end(y)));
  }

  State final_adjoint(const State& y) {
    static constexpr Scalar one = 1;
    require_differentiable();
    model_.definition().require_cost();
    require_state(y);
    State z(n() + model_.parameters());
    if (model_.terminal_cost() != nullptr) {
      functions_.pull_back(*model_.terminal_cost(), at_end(y), &one, z.data(), z.data() + n());
    }
    return z;
  }

  void adjoint(double t, const State& y, const State& z, State& dzdt) {
    static constexpr Scalar one = 1;
    require_state(y);
    require_adjoint(z);
    const Dynamics<Scalar> dynamics = solution_.dynamics_at(t, y.data(), nullptr);
    Path<Scalar>& path = dynamics.path();
    refuse_jumps(dynamics.mode(), t);
    dzdt.assign(z.size(), 0);
    by_parameters_.resize(path.parameters().size());
    path.kernel({KernelKind::pullback},
                [&] {
                  return adjoint_equation(path.graph(), {path.state_target(), {Slot::parameters, path.parameters()}},
                                          Products::masked);
                })(dynamics.at(t, y.data()), {{Slot::seed, z.data()}, {Slot::second_seed, &one}},
                   {dzdt.data(), by_parameters_.data()});
    for (std::size_t k = 0; k < by_parameters_.size(); ++k) {
      dzdt[n() + path.parameters()[k]] = by_parameters_[k];
    }
  }

  Eigen::VectorX<Scalar> gradient(const State& z) {
    require_differentiable();
    require_adjoint(z);
    require_finite<Scalar>(z, "z");
    Eigen::VectorX<Scalar> gradient = to_eigen(z.data() + n(), model_.parameters());
    BoundaryDerivatives(solution_, functions_).add_initial_state(z.data(), gradient.data());
    return gradient;
  }

 private:
  [[nodiscard]] std::size_t n() const { return model_.states(); }
  [[nodiscard]] Inputs<Scalar> at_end(const State& y) const {
    return solution_.fixed_inputs().at(span().end, y.data());
  }

  void require_state(const State& y) const {
    if (y.size() != n() && y.size() != n() + 1) {
      misuse("y has ", y.size(), " entries, expected ", n(),
             " for x, or one more with the integral of the running cost");
    }
  }

  void require_adjoint(const State& z) const {
    if (z.size() != n() + model_.parameters()) {
      misuse("z has ", z.size(), " entries, expected ", n() + model_.parameters(),
             ": the costate and then the gradient");
    }
  }

  void require_no_observations() const {
    if (!model_.definition().observation_costs.empty()) {
      unsupported("the systems for Odeint leave out costs at single times, but the problem has some; use gradient");
    }
  }

  void require_differentiable() const {
    require_no_observations();
    if (model_.start() != nullptr || model_.end() != nullptr) {
      unsupported("the adjoint system for Odeint needs a span that does not depend on p; use gradient");
    }
  }

  // A kink does no harm, and nor does a jump at a fixed time.
  void refuse_jumps(const Mode<Scalar>& mode, double t) const {
    refuse_held_equality(mode, false, model_.dynamics_name(), t);
    for (const TimedBox& box : mode.path->timed_boxes()) {
      if (box.is_shifted_by_p) {
        unsupported("the time of a black box in ", model_.dynamics_name(),
                    " depends on p, and Odeint cannot see whether it jumps there; use gradient");
      }
    }
    for (std::size_t k = 0; k < mode.path->switches().size(); ++k) {
      if (const Switch& test = mode.path->switches()[k];
          test.may_jump && test.moves_with_p() && test.depends_on(set_of(Slot::state, Slot::time))) {
        unsupported("the costate may jump where ", mode.path->describe_switch(k), " in ", model_.dynamics_name(),
                    " flips, and Odeint applies no jumps; use gradient");
      }
    }
  }

  Settings<Scalar> settings_;
  CompiledModel<Scalar> model_;
  ForwardSolution<Scalar> solution_;
  FunctionDerivatives<Scalar> functions_;
  Buffer<Scalar> slope_;
  Buffer<Scalar> by_parameters_;
};

}  // namespace costate::detail
