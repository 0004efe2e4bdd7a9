// The whole Hessian from one pass of forward sensitivities and one of the adjoint, on the steps of collocation. With
// z = (x, p) and Z = dz/dp, it is
//
//   the integral of  Z' H_zz Z  +  the sum of  Z' (c' g)_zz Z,
//
// where H is the Hamiltonian. The sum is over the functions g that are read at one point, which are the costs, the
// jumps and x0, each with its cotangent c (Ozyurt and Barton; see ../tangent_problem.hpp). Least squares add J' J for
// the Jacobian J of the residuals. So no equation is solved for a second derivative.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/sensitivity/methods/forward_sensitivities.hpp"
#include "costate/detail/sensitivity/reverse_pass.hpp"

namespace costate::detail {

template <Precision Scalar>
class HessianIntegral final : private CostateReader<Scalar> {
 public:
  // The formula lacks the terms of a time that moves with p, and those of an equation that defines the rate or x0.
  static bool applies_to(const ForwardSolution<Scalar>& solution) {
    // The work goes with the square of the number of parameters, and that of the tangent problem only with the number.
    constexpr std::size_t most_parameters = 100;
    const CompiledModel<Scalar>& model = solution.model();
    const ArcList<Scalar>& arcs = solution.arcs();
    for (std::size_t arc = 1; arc < arcs.size(); ++arc) {
      const auto moves = [&](std::uint32_t k) { return arcs[arc - 1].path->switches()[k].moves_with_p(); };
      if (arcs[arc].firing.moves || std::ranges::any_of(arcs.flipped(arc), moves)) {
        return false;
      }
    }
    return solution.summary().is_collocated && solution.is_stored_whole() && model.end() == nullptr &&
           !model.is_implicit() && !model.definition().initial.is_condition() && model.parameters() > 0 &&
           model.parameters() <= most_parameters;
  }

  // The solution must have been made for forward sensitivities that are read everywhere.
  HessianIntegral(ForwardSolution<Scalar>& solution, ForwardSensitivities<Scalar>& tangents,
                  ReversePass<Scalar>& reverse)
      : solution_(solution),
        model_(solution.model()),
        tangents_(tangents),
        reverse_(reverse),
        n_(model_.states()),
        m_(model_.parameters()),
        width_(padded(n_)),
        sums_(m_ * m_),
        sizes_(m_ * m_),
        errors_(m_ * m_),
        direction_(m_),
        at_nodes_(m_ * n_ * node_count),
        multipliers_(n_ * node_count),
        integrands_(padded(m_) * node_count),
        step_errors_(padded(m_)),
        unit_(m_),
        columns_(m_ * width_),
        products_(n_ + m_) {}

  // Empty if the result is in any doubt. The tangent problem then has the means to verify or refuse it.
  std::optional<Eigen::MatrixX<Scalar>> run() && {
    Buffer<Scalar> jacobian(m_ * static_cast<std::size_t>(solution_.costs().predictions().size()));
    const Conditioning forward = tangents_.run(true, jacobian.empty() ? nullptr : jacobian.data());
    if (!is_sound(forward)) {
      return std::nullopt;
    }
    reverse_.integrate(nullptr, Decay::neglected, this);
    reverse_.add_initial_state();
    add_costs(jacobian);
    if (model_.initial() != nullptr) {
      add_point(*model_.initial(), solution_.fixed_inputs().at(solution_.span().start, nullptr),
                reverse_.adjoint().costate.data());
    }
    if (!is_sound(reverse_.conditioning()) || !is_resolved()) {
      return std::nullopt;
    }
    const auto m = static_cast<Eigen::Index>(m_);
    return Eigen::MatrixXd::Map(sums_.data(), m, m).cast<Scalar>().template selfadjointView<Eigen::Upper>();
  }

 private:
  // Near a removable 0 / 0 a second derivative loses more digits than the first.
  [[nodiscard]] bool is_sound(const Conditioning& found) const {
    return found.is_resolved && found.of_formulas == 0 && !found.is_doubtful(solution_.settings().rtol);
  }

  // Each entry is held to its own terms and to those of the diagonal, and the terms must not cancel far.
  [[nodiscard]] bool is_resolved() const {
    const double rtol = solution_.settings().rtol;
    const Buffer<Scalar>& p = solution_.parameters();
    double largest = 0;
    double largest_terms = 0;
    for (std::size_t k = 0; k < m_; ++k) {
      for (std::size_t j = 0; j <= k; ++j) {
        const std::size_t entry = k * m_ + j;
        const double size = sizes_[entry] + std::sqrt(sizes_[j * m_ + j] * sizes_[k * m_ + k]);
        if (!(errors_[entry] <= ErrorBudget::looser * rtol * size && std::isfinite(size))) {
          return false;
        }
        const double unit = parameter_size(p[j]) * parameter_size(p[k]);
        largest = std::max(largest, unit * std::abs(sums_[entry]));
        largest_terms = std::max(largest_terms, unit * sizes_[entry]);
      }
    }
    return largest_terms <= ordinary_amplification * largest;
  }

  void add(std::size_t j, std::size_t k, double term, double size) {
    sums_[k * m_ + j] += term;
    sizes_[k * m_ + j] += size;
  }

  void read_step(std::size_t arc, std::size_t place, StepPoint& point, const double* multipliers,
                 bool are_rough) override {
    const Indices& parameters = solution_.arcs()[arc].path->parameters();
    if (std::exchange(arc_, arc) != arc) {
      StageSolver& solver = solver_ ? *solver_ : solver_.emplace(point, true);
      solver.set(Slot::seed, multipliers_.data());
      solver.set(Slot::second_seed, &weight);
      solver.set(Slot::parameter_tangent, direction_.data());
      solver.enter(point.path().curvature(parameters));
    }
    solver_->begin_step();
    const double* const piece = wide_piece(tangents_.columns(), place, wide_);
    for (std::size_t k = 0; k < m_; ++k) {
      read_at_nodes(piece + k * width_, n_, m_ * width_, schemes().dense_to_nodes.data(),
                    &at_nodes_[k * n_ * node_count]);
    }
    std::copy_n(multipliers, multipliers_.size(), multipliers_.begin());
    integrate_step(parameters, point.h(), true, !are_rough);
    if (are_rough) {
      level(multipliers_.data(), n_);
      integrate_step(parameters, point.h(), false, true);
    }
  }

  void integrate_step(const Indices& parameters, double h, bool adds_values, bool adds_errors) {
    for (std::size_t k = 0; k < m_; ++k) {
      solver_->set(Slot::state_tangent, &at_nodes_[k * n_ * node_count]);
      direction_[k] = 1;
      const double* const products = solver_->conclude();
      direction_[k] = 0;
      at_node_width([=, n = n_, columns = at_nodes_.data(), out = integrands_.data(), which = parameters.data(),
                     count = parameters.size(),
                     to_legendre = schemes().forward.slopes.to_legendre.data()]<std::size_t Bytes>(Width<Bytes>) {
        using P = NodePack<Bytes>;
        for (std::size_t j = 0, next = 0; j <= k; ++j) {
          P sum = next < count && which[next] == j ? P::load(products + (n + next++) * node_count) : P();
          for (std::size_t i = 0; i < n; ++i) {
            sum += P::load(columns + (j * n + i) * node_count) * P::load(products + i * node_count);
          }
          (h * sum).store(out + j * node_count);
        }
        for (std::size_t j = 0; j <= k; ++j) {
          mix<Bytes>(to_legendre, out + j * node_count).store(out + j * node_count);
        }
      });
      for (std::size_t j = 0; adds_values && j <= k; ++j) {
        add(j, k, integrands_[j * node_count], extent(&integrands_[j * node_count]));
      }
      if (adds_errors) {
        estimate_errors(integrands_.data(), k + 1, Reading::nowhere, nullptr, step_errors_.data());
        add_scaled(&errors_[k * m_], 1, step_errors_.data(), k + 1);
      }
    }
  }

  void read_jump(std::size_t arc, const Scalar* costate) override {
    const Firing<Scalar>& firing = solution_.arcs()[arc].firing;
    const auto& before = solution_.arcs()[arc - 1];
    const Scalar* const row = read_row(model_.definition().events[firing.event].data, firing.row, row_);
    add_point(*model_.event(firing.event).jump,
              solution_.fixed_inputs().at(before.extent.end, solution_.last_state(arc - 1)).with_data(row), costate,
              before.last_piece);
  }

  void add_costs(const Buffer<Scalar>& jacobian) {
    const ArcList<Scalar>& arcs = solution_.arcs();
    ObservationCosts<Scalar>& costs = solution_.costs();
    Buffer<Scalar> x(width_);
    Buffer<Scalar> seeds;
    std::size_t arc = 0;
    std::size_t place = 0;
    for (const Sample& sample : costs.samples()) {
      while (!solution_.is_seen_by(arc, sample.time)) {
        place = arcs[++arc].first_piece;
      }
      const double t = arcs[arc].extent.clamp(sample.time);
      place = solution_.window().walk(t, place, place, arcs[arc].last_piece);
      solution_.window().evaluate(place, t, x.data());
      costs.write_seeds(sample, seeds);
      add_point(model_.observation_cost(sample.source), costs.inputs_of(sample, solution_.fixed_inputs(), x.data()),
                seeds.data(), place);
    }
    if (model_.terminal_cost() != nullptr) {
      const Scalar one = 1;
      add_point(*model_.terminal_cost(),
                solution_.fixed_inputs().at(solution_.end_time(), solution_.last_state(arcs.size() - 1)), &one,
                arcs.back().last_piece);
    }
    for (const Scalar* row = jacobian.begin(); row != jacobian.end(); row += m_) {
      for (std::size_t k = 0; k < m_; ++k) {
        for (std::size_t j = 0; j <= k; ++j) {
          add(j, k, row[j] * row[k], std::abs(row[j] * row[k]));
        }
      }
    }
  }

  // The point lies in the piece at this `place`, unless it has no state.
  void add_point(TracedFunction<Scalar>& function, const Inputs<Scalar>& point, const Scalar* cotangent,
                 std::optional<std::size_t> place = std::nullopt) {
    const Mode<Scalar> mode = function.select(point);
    const Indices& parameters = mode.path->parameters();
    if (mode.path->is_affine() && parameters.empty()) {
      return;
    }
    Kernel<Scalar>& kernel =
        mode.path->kernel({KernelKind::curvature}, [&] { return curvature_of(mode.path->graph(), n_, parameters); });
    std::fill(columns_.begin(), columns_.end(), 0);
    if (place) {
      tangents_.columns().evaluate(*place, point.time, columns_.data());
    }
    for (std::size_t k = 0; k < m_; ++k) {
      unit_[k] = 1;
      kernel(point.with_regions(mode.regions),
             {{Slot::seed, cotangent},
              {Slot::state_tangent, &columns_[k * width_]},
              {Slot::parameter_tangent, unit_.data()}},
             {products_.data(), products_.data() + n_});
      unit_[k] = 0;
      for (std::size_t j = 0, next = 0; j <= k; ++j) {
        const double direct = next < parameters.size() && parameters[next] == j ? products_[n_ + next++] : 0;
        const double through_state = dot(&columns_[j * width_], products_.data(), n_);
        add(j, k, direct + through_state, std::abs(direct) + std::abs(through_state));
      }
    }
  }

  static constexpr double weight = 1;  // of the running cost

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  ForwardSensitivities<Scalar>& tangents_;
  ReversePass<Scalar>& reverse_;
  std::size_t n_;
  std::size_t m_;
  std::size_t width_;

  // For the upper triangle, column by column.
  Buffer<double> sums_;
  Buffer<double> sizes_;  // of their terms
  Buffer<double> errors_;

  // For a step.
  std::optional<std::size_t> arc_;
  std::optional<StageSolver> solver_;  // which has no unknowns
  Buffer<double> direction_;
  Buffer<double> wide_;
  Buffer<double> at_nodes_;  // S
  Buffer<double> multipliers_;
  Buffer<double> integrands_;
  Buffer<double> step_errors_;

  // For a point.
  Buffer<Scalar> unit_;
  Buffer<Scalar> columns_;
  Buffer<Scalar> products_;
  Buffer<Scalar> row_;
};

}  // namespace costate::detail
