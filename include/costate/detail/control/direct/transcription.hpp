// Direct collocation. On each interval of length h the control is linear, and the state is the cubic X through its
// start and the three Radau points c_j, where
//
//   h f(X_j, u_j, p, t_j) - X'(c_j) = 0,    c(X_j, u_j, p, t_j) <= 0,    and the cost is  sum h b_j L_j + Phi.
//
// With nu_j the multipliers of the first, the costate is nu_j / b_j at c_j and -sum_j D_j0 nu_j at the start, D being
// the derivatives of the Lagrange polynomials (Garg, Patterson, Francolin, Darby, Huntington, Hager and Rao,
// Computational Optimization and Applications 49, 2011).
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/collocated.hpp"
#include "costate/detail/control/direct/collocation_functions.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/model/settings.hpp"
#include "costate/detail/optimize/constrained/ipopt_application.hpp"

namespace costate::detail {

// How near the guess is to the solution.
enum class Start {
  smoothed,  // far from the solution, with a penalty that keeps the control from oscillating between the Radau points
  cold,      // far from the solution, without that penalty
  warm,      // the guess is nearly the solution
};

class Transcription {
  using Int = Ipopt::Index;
  using Ints = std::vector<Int>;

 public:
  // `finest` is as for Extent::sizes.
  Transcription(const ControlModel& problem, CollocationFunctions& functions, Mesh mesh, const Candidate& guess,
                double tolerance, double finest)
      : problem_(problem),
        functions_(functions),
        guess_(guess),
        mesh_(std::move(mesh)),
        program_(new BlockProgram(tolerance / leeways_per_tolerance)) {
    measure_guess(finest);
    add_times();
    const Bounds<double> bounds = problem.parameter_bounds();
    for (Index i = 0; i < problem.parameters; ++i) {
      p_.push_back(program_->add_variable(guess.parameters[i],
                                          guess.parameters[i] == 0 ? 1 : std::abs(guess.parameters[i]), bounds.lower[i],
                                          bounds.upper[i]));
    }
    Ints x = add_state(mesh_.times[0]);
    add_start(x);
    for (std::size_t phase = 0; phase < mesh_.phases.size(); ++phase) {
      Ints u = add_control(phase, 0);
      for (std::size_t k = 0; k + 1 < mesh_.phases[phase].nodes.size(); ++k) {
        Places& places = places_.emplace_back(Places{phase, k, {x}, {u, add_control(phase, k + 1)}, {}, {}});
        add_stages(places);
        x = places.x[3];
        u = places.u[1];
      }
    }
    for (const bool equality : problem.is_equality) {
      ends_.push_back(program_->add_row(equality ? 0 : -infinity, 0));
    }
    program_->add_block(functions.end, joined({x, p_, {times_.back()}}), {},
                        joined({{BlockProgram::objective}, ends_}));
  }

  Collocated solve(Start start, int max_iterations, double cost_floor) && {
    const StartSettings& settings = start == Start::warm ? warm_start : cold_start;
    Collocated result;
    if (program_->scale(cost_floor)) {
      if (start == Start::smoothed) {
        penalize_roughness();
        // A time that shrinks before the constraints are met may never meet them.
        if (mesh_.times.back() > problem_.end) {
          program_->keep_above_guess(times_.back());
        }
      }
      const auto set_start = [&settings](Ipopt::OptionsList& options) {
        options.SetNumericValue("mu_init", settings.barrier);
        for (const char* const option : {"bound_push", "bound_frac", "slack_bound_push", "slack_bound_frac"}) {
          options.SetNumericValue(option, settings.push);
        }
        options.SetStringValue("bound_mult_init_method", settings.multipliers);
        options.SetNumericValue("bound_mult_init_val", first_multiplier);
      };
      result.status = program_->solve_with({settings.tolerance, acceptable_tolerance, max_iterations, set_start});
    }
    read(result);
    return result;
  }

 private:
  struct StartSettings {
    double barrier;           // the first weight of the barrier
    double push;              // how far Ipopt moves the guess away from its bounds
    const char* multipliers;  // how it chooses the first multipliers of the bounds
    double tolerance;
  };
  // A warm start keeps the barrier weak and the push small, so that Ipopt stays near the guess. Its solution may be the
  // final one, so it also has the tighter tolerance.
  static constexpr StartSettings warm_start{1e-7, 1e-5, "mu-based", 1e-12};
  static constexpr StartSettings cold_start{1e-3, 1e-2, "constant", 1e-10};
  // A cold start gives this value to the multipliers of the bounds.
  static constexpr double first_multiplier = 1e-2;
  // Ipopt may stop here if rounding keeps it from its tolerance. This is still below the default of ControlOptions.
  static constexpr double acceptable_tolerance = 1e-8;
  // Inequalities are relaxed by the tolerance divided by this, which leaves most of the tolerance to the mesh.
  static constexpr double leeways_per_tolerance = 20;
  // The sizes of the variables are measured at this many times of the guess.
  static constexpr Index guess_samples = 41;
  // A guess below this share of the largest state, or of the range of its control, counts as zero and gives no size.
  static constexpr double negligible = 1e-7;
  // The guess for the control is read this share inside its phase, so that it comes from the right side of a jump.
  static constexpr double inset = 1e-6;
  // The penalty on roughness adds this share of the objective for a control that crosses its size evenly over the span.
  static constexpr double roughness_share = 1e-4;
  // The size of the cost is at least this share of the objective's size in the program, since the cost may be zero.
  static constexpr double least_value_share = 1e-3;

  // Where the variables, the rows and the blocks of one interval are in the program.
  struct Places {
    std::size_t phase;
    std::size_t node;
    std::array<Ints, 4> x;
    std::array<Ints, 2> u;
    std::array<Ints, 4> rows;  // of the defects, at the Radau points
    std::array<std::size_t, 4> blocks;
  };

  static Ints joined(std::initializer_list<Ints> parts) {
    Ints all;
    for (const Ints& part : parts) {
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

  [[nodiscard]] double time_at(std::size_t phase, double fraction) const {
    return std::lerp(mesh_.times[phase], mesh_.times[phase + 1], fraction);
  }

  void measure_guess(double finest) {
    Extent states(problem_.n);
    u_size_.setZero(problem_.controls);
    for (const double t : VectorXd(VectorXd::LinSpaced(guess_samples, mesh_.times[0], mesh_.times.back()))) {
      const VectorXd x = guess_.state(t);
      require_size(x, static_cast<std::size_t>(problem_.n), "the guess for the state");
      states.add(x);
      u_size_ = u_size_.cwiseMax(guess_.control(t).cwiseAbs());
    }
    const VectorXd range = bounds_.upper - bounds_.lower;
    x_size_ = states.sizes(finest, negligible);
    u_size_ = (u_size_.array() > negligible * range.cwiseMin(1).array())
                  .select(u_size_, (range.array().isFinite() && range.array() > 0).select(range, 1));
  }

  // Adds the ends of the phases as variables, with rows that keep them in order.
  void add_times() {
    const double length = mesh_.times.back() - mesh_.times[0];
    times_.push_back(program_->add_variable(problem_.start, 1, problem_.start, problem_.start));
    for (std::size_t k = 1; k < mesh_.times.size(); ++k) {
      const bool last = k + 1 == mesh_.times.size();
      times_.push_back(last ? program_->add_variable(mesh_.times[k], length, problem_.earliest_end, problem_.latest_end)
                            : program_->add_variable(mesh_.times[k], length));
      if (mesh_.phases.size() > 1) {
        const Int row = program_->add_row(0, infinity);
        program_->add_linear(row, times_[k], 1);
        program_->add_linear(row, times_[k - 1], -1);
      }
    }
  }

  Ints add_state(double t) {
    const VectorXd x = guess_.state(t);
    Ints places;
    for (Index i = 0; i < x.size(); ++i) {
      places.push_back(program_->add_variable(x[i], x_size_[i]));
    }
    return places;
  }

  Ints add_control(std::size_t phase, std::size_t node) {
    const VectorXd u = guess_.control(time_at(phase, std::clamp(mesh_.phases[phase].nodes[node], inset, 1 - inset)));
    const VectorXd& held = mesh_.phases[phase].held;
    Ints places;
    for (Index j = 0; j < u.size(); ++j) {
      places.push_back(std::isnan(held[j])
                           ? program_->add_variable(u[j], u_size_[j], bounds_.lower[j], bounds_.upper[j])
                           : program_->add_variable(held[j], 1, held[j], held[j]));
    }
    return places;
  }

  void add_start(const Ints& x) {
    Ints rows;
    for (const Int i : x) {
      // A given state is a bound and not traced, so that it can change from one solve to the next.
      const double given = problem_.initial ? 0 : -problem_.x0[std::ssize(rows)];
      rows.push_back(program_->add_row(given, given));
      program_->add_linear(rows.back(), i, -1);
    }
    if (problem_.initial) {
      program_->add_block(functions_.start, p_, {}, rows);
    }
  }

  void add_stages(Places& places) {
    const std::vector<double>& nodes = mesh_.phases[places.phase].nodes;
    const double begin = nodes[places.node];
    const double length = nodes[places.node + 1] - begin;
    for (std::size_t j = 1; j < 4; ++j) {
      places.x[j] = add_state(time_at(places.phase, begin + cubic_nodes[j] * length));
    }
    for (std::size_t j = 1; j < 4; ++j) {
      const Eigen::Vector4d slopes = cubic_basis(cubic_nodes[j]).col(1);
      for (std::size_t i = 0; i < places.x[0].size(); ++i) {
        places.rows[j].push_back(program_->add_row(0, 0));
        for (std::size_t k = 0; k < 4; ++k) {
          program_->add_linear(places.rows[j][i], places.x[k][i], -slopes.data()[k]);
        }
      }
      Ints rows = joined({places.rows[j], {BlockProgram::objective}});
      for (Index k = 0; k < problem_.path_count; ++k) {
        rows.push_back(program_->add_row(-infinity, 0));
      }
      places.blocks[j] = program_->add_block(
          functions_.stage,
          joined({places.x[j], places.u[0], places.u[1], p_, {times_[places.phase], times_[places.phase + 1]}}),
          Eigen::Vector4d(cubic_nodes[j], radau_weights[j], begin, length), std::move(rows));
    }
  }

  void penalize_roughness() {
    const double weight = roughness_share * program_->size_of_objective() * static_cast<double>(places_.size());
    for (const Places& places : places_) {
      for (Index j = 0; j < problem_.controls; ++j) {
        program_->add_block(functions_.roughness, {places.u[0][j], places.u[1][j]},
                            stack(weight / (u_size_[j] * u_size_[j])), {BlockProgram::objective});
      }
    }
  }

  [[nodiscard]] VectorXd values_at(const Ints& places, double (BlockProgram::*get)(Int) const) const {
    VectorXd values(places.size());
    std::ranges::transform(places, values.data(), [&](Int i) { return ((*program_).*get)(i); });
    return values;
  }

  [[nodiscard]] Collocated::Interval read(const Places& places) const {
    const Index m = problem_.controls;
    const std::vector<double>& nodes = mesh_.phases[places.phase].nodes;
    const double begin = time_at(places.phase, nodes[places.node]);
    Collocated::Interval at{begin,
                            time_at(places.phase, nodes[places.node + 1]) - begin,
                            places.phase,
                            MatrixXd(problem_.n, 4),
                            MatrixXd::Zero(problem_.n, 4),
                            MatrixXd(m, 2),
                            MatrixXd(m, 3)};
    at.u << values_at(places.u[0], &BlockProgram::variable), values_at(places.u[1], &BlockProgram::variable);
    for (Index j = 0; j < 4; ++j) {
      at.x.col(j) = values_at(places.x[j], &BlockProgram::variable);
      if (j > 0) {
        const VectorXd nu = values_at(places.rows[j], &BlockProgram::multiplier);
        at.w.col(j) = nu / radau_weights.data()[j];
        at.w.col(0) -= cubic_basis(cubic_nodes.data()[j])(0, 1) * nu;
        const VectorXd gradient = program_->gradient_of(places.blocks[j]);
        at.slope.col(j - 1) = gradient.segment(problem_.n, m) + gradient.segment(problem_.n + m, m);
      }
    }
    return at;
  }

  void read(Collocated& result) {
    for (std::size_t k = 1; k < times_.size(); ++k) {
      mesh_.times[k] = std::max(program_->variable(times_[k]), mesh_.times[k - 1]);
    }
    mesh_.times.back() = std::clamp(mesh_.times.back(), problem_.earliest_end, problem_.latest_end);
    const auto rows = static_cast<Index>(places_.size() + mesh_.phases.size());
    result.control = {VectorXd(rows), MatrixXd(rows, problem_.controls)};
    Index row = 0;
    for (const Places& places : places_) {
      const Collocated::Interval& at = result.intervals.emplace_back(read(places));
      for (std::size_t side = places.node == 0 ? 0 : 1; side < 2; ++side) {
        result.control.times[row] = time_at(places.phase, mesh_.phases[places.phase].nodes[places.node + side]);
        result.control.values.row(row++) = at.u.col(static_cast<Index>(side));
      }
    }
    result.iterations = program_->iterations();
    result.value = program_->value();
    result.size_of_value = std::max(std::abs(result.value), least_value_share * program_->size_of_objective());
    result.parameters = values_at(p_, &BlockProgram::variable);
    result.multipliers = values_at(ends_, &BlockProgram::multiplier);
    result.mesh = mesh_;
  }

  const ControlModel& problem_;
  CollocationFunctions& functions_;
  const Candidate& guess_;
  Mesh mesh_;
  Bounds<double> bounds_ = problem_.control_bounds();
  Ipopt::SmartPtr<BlockProgram> program_;
  VectorXd x_size_;
  VectorXd u_size_;
  Ints times_;
  Ints p_;
  Ints ends_;
  std::vector<Places> places_;
};

}  // namespace costate::detail
