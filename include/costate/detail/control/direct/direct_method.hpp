// The default way to an optimal control:
//
//   1. Collocate on an even mesh.
//   2. If the control jumps, give each arc a phase of its own, whose ends the next solve moves to the switch times.
//   3. Polish by indirect shooting, which ends the search if it can.
//   4. Integrate the control accurately, refine the mesh where the errors are, and solve again.
//   5. If a distant control makes H lower, leap to it, and go on from step 2.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "costate/control/shooting.hpp"
#include "costate/detail/control/cost_floor.hpp"
#include "costate/detail/control/direct/arc_finder.hpp"
#include "costate/detail/control/direct/guesses.hpp"
#include "costate/detail/control/direct/leap_guess.hpp"
#include "costate/detail/control/direct/mesh_errors.hpp"
#include "costate/detail/control/direct/transcription.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate {

struct ControlOptions {
  double tolerance = 1e-7;      // of the cost and the constraints, relative
  bool polish = true;           // by indirect shooting, where that applies
  Eigen::Index intervals = 40;  // of the first mesh
  std::size_t max_intervals = 2000;
  int max_iterations = 500;  // of Ipopt on one mesh
  Options solver{};          // for the accurate integrations
};

namespace detail {

class DirectMethod {
 public:
  DirectMethod(ControlDefinition problem, ControlOptions options)
      : problem_(std::move(problem)), options_(std::move(options)) {
    if (!(options_.tolerance > 0) || options_.intervals < 4 || options_.max_iterations < 1) {
      misuse("the tolerance is ", options_.tolerance, ", intervals ", options_.intervals, " and max_iterations ",
             options_.max_iterations, ", expected positive numbers, and at least 4 intervals");
    }
  }

  ControlDefinition& problem() { return problem_; }

  ControlSolution run() {
    iterations_ = 0;
    hamiltonian_.expire();
    functions_.expire();
    intervals_ = options_.intervals;
    ControlSolution result = follow_leaps(search(solve_first()));
    if (is_refuted(result)) {
      // The mesh may have stepped over an arc.
      intervals_ = std::min(10 * intervals_, static_cast<Index>(options_.max_intervals));
      last_.reset();
      if (ControlSolution again = follow_leaps(search(solve_first())); again.converged) {
        result = std::move(again);
      }
    }
    if (is_refuted(result)) {
      result.end_with(Stop::stalled,
                      "the best control on the mesh breaks Pontryagin's principle; give a guess or more intervals, and "
                      "smooth any branch on the state or the control");
    }
    if (result.converged && costate_jumps(result)) {
      result.end_with(Stop::stalled,
                      "the model jumps at a branch on the state, which collocation cannot follow; smooth that branch, "
                      "or hand the gradient of a GridSolver to an optimiser");
    }
    result.iterations += iterations_;
    last_ = result.converged ? std::optional<Candidate>(result) : std::nullopt;
    return result;
  }

 private:
  static constexpr int last_round = 20;
  // Where the best control chatters, each round gains a little and none is the last.
  static constexpr int most_leaps = 6;

  // By far more than the errors of a mesh explain.
  static bool is_refuted(const ControlSolution& result) {
    return result.converged && std::max(result.pontryagin.optimality, result.pontryagin.constancy) > 0.03;
  }

  // The adjoint of the integrator has the jumps that the costate of the mesh lacks.
  bool costate_jumps(const ControlSolution& result) {
    bool jumps = false;
    succeeds([&] {
      ControlSetting setting = setting_of(problem_, result);
      setting.multipliers = result.multipliers;
      const ControlGrid control = sample_control(problem_, result.control, result.final_time, 200);
      if (grid_solver_.solve(control, setting).stats.switches > 0) {
        const ControlGradient run = grid_solver_.gradient(control, setting);
        const Candidate exact{control, run.state, run.costate, result.final_time, {}, result.parameters};
        jumps = PontryaginCheck(problem_, hamiltonian_, exact).run(pontryagin_tolerance).costate_equation > 0.01;
      }
    });
    return jumps;
  }

  // A cost with a relative error e leaves falls of H whose root mean square is up to sqrt(e).
  [[nodiscard]] bool needs_leap(const ControlSolution& result) const {
    return result.pontryagin.leap > std::max(pontryagin_tolerance, 3 * std::sqrt(options_.tolerance));
  }

  static bool is_feasible(const ControlSolution& result) {
    return result.converged || (result.stop != Stop::infeasible && std::isfinite(result.value) &&
                                result.pontryagin.feasibility <= pontryagin_tolerance);
  }

  ControlSolution follow_leaps(ControlSolution result) {
    for (int round = 0; round < most_leaps && needs_leap(result) && is_feasible(result); ++round) {
      std::optional<ControlSolution> better = leap_from(result);
      if (!better) {
        break;
      }
      result = std::move(*better);
    }
    if (result.converged && needs_leap(result)) {
      result.end_with(
          Stop::stalled,
          "a distant control makes H lower, and no control that meets Pontryagin's principle was found from "
          "there; the problem may have no minimum or need a control that chatters, so bound the control, "
          "make H convex in it, or give a guess");
    }
    return result;
  }

  // Tries all leaps, and then fewer and fewer of the best.
  std::optional<ControlSolution> leap_from(const ControlSolution& present) {
    const Leaps leaps = PontryaginCheck(problem_, hamiltonian_, present).leaps();
    const std::vector<std::size_t> ranked = leaps.ranked();
    for (std::size_t count = ranked.size(); count > 0; count /= 4) {
      const LeapGuess leap(present, leaps, std::span(ranked).first(count));
      Candidate guess = present;
      guess.control = leap.control();
      succeeds([&] {
        const ControlGrid grid = sample_control(problem_, guess.control, guess.final_time, std::ssize(leaps.cells()));
        guess.state = grid_solver_.solve(grid, setting_of(problem_, guess)).state;
      });
      // A warm start keeps the control in its new valley. A cold one copes with a guess that breaks the constraints.
      Collocated next = collocate(leap.mesh(intervals_), guess, Start::warm);
      next = next.solved() ? std::move(next) : collocate(leap.mesh(intervals_), guess, Start::cold);
      const double target = present.value - options_.tolerance * next.size_of_value;
      if (next.solved() && next.value < target) {
        if (ControlSolution result = search(std::move(next)); is_feasible(result) && result.value < target) {
          return result;
        }
      }
    }
    return std::nullopt;
  }

  ControlSolution search(Collocated now) {
    std::optional<ControlSolution> result;
    for (int round = 0; !result; ++round) {
      if (now.solved() && round <= 2) {
        separate_arcs(now);
      }
      result = now.solved() && options_.polish && round <= 2 ? polish(now) : std::nullopt;
      result = result ? result : judge_and_refine(now, round);
    }
    return std::move(*result);
  }

  [[nodiscard]] Mesh even_mesh(double end) const {
    return {{problem_.start, end}, {Phase::uniform(intervals_, VectorXd::Constant(problem_.controls, not_a_number))}};
  }

  Collocated collocate(Mesh mesh, const Candidate& guess, Start start) {
    // A first guess does not show how far the state will move.
    const double finest = start == Start::smoothed ? 1 : finest_;
    Transcription transcription(problem_, functions_, std::move(mesh), guess, options_.tolerance, finest);
    Collocated solution =
        std::move(transcription).solve(start, options_.max_iterations, cost_floor(problem_, hamiltonian_, guess));
    iterations_ += solution.iterations;
    return solution;
  }

  Collocated collocate_from(const Candidate& guess) {
    Collocated solution = collocate(even_mesh(guess.final_time), guess, Start::smoothed);
    if (solution.solved()) {
      solution = collocate(solution.mesh, solution.candidate(), Start::warm);
    }
    return solution;
  }

  // Whether some control has not moved from its guess, which may then be a maximum or a saddle.
  static bool is_stationary(const Candidate& guess, const Collocated& solution) {
    const Eigen::RowVectorXd first = guess.control(solution.control.times[0]);
    const VectorXd moved = (solution.control.values.rowwise() - first).cwiseAbs().colwise().maxCoeff();
    return (moved.array() <= 1e-9 * (1 + first.transpose().array().abs())).any();
  }

  Collocated leave_stationary(Collocated solution, Guesses& guesses) {
    guesses.skip_to_wavering();
    if (const std::optional<Candidate> guess = guesses.next()) {
      Collocated other = collocate_from(*guess);
      const bool unbounded =
          other.status == Ipopt::Diverging_Iterates || other.status == Ipopt::Maximum_Iterations_Exceeded;
      if ((other.solved() || unbounded) && other.value < solution.value - 1e-4 * other.size_of_value) {
        return other;
      }
    }
    return solution;
  }

  Collocated solve_first() {
    if (last_) {
      if (Collocated solution = collocate(even_mesh(last_->final_time), *last_, Start::warm); solution.solved()) {
        return solution;
      }
    }
    Guesses guesses(problem_, grid_solver_, hamiltonian_);
    std::optional<Collocated> failed;
    while (const std::optional<Candidate> guess = guesses.next()) {
      Collocated solution = collocate_from(*guess);
      if (solution.solved()) {
        return is_stationary(*guess, solution) ? leave_stationary(std::move(solution), guesses) : solution;
      }
      if (!failed ||
          (failed->status != Ipopt::Infeasible_Problem_Detected && solution.status != Ipopt::Invalid_Number_Detected)) {
        failed = std::move(solution);
      }
    }
    if (failed->status == Ipopt::Invalid_Number_Detected) {
      guesses.explain_failure();
    }
    return std::move(*failed);
  }

  void separate_arcs(Collocated& now) {
    Eigen::ArrayX<bool> may_jump = Eigen::ArrayX<bool>::Constant(problem_.controls, false);
    for (const Collocated::Interval& at : now.intervals) {
      const double t = at.begin + cubic_nodes[2] * at.length;
      may_jump = may_jump ||
                 hamiltonian_.curvature({at.x.col(2), now.control(t), at.w.col(2), now.parameters, t}).array() <= 0;
    }
    Mesh mesh = ArcFinder(now.control, problem_.control_bounds()).find(may_jump, std::ssize(now.intervals));
    if (mesh.phases.size() > 1 && mesh.phases.size() <= Mesh::most_phases && !mesh.has_arcs_of(now.mesh)) {
      Collocated phased = collocate(std::move(mesh), now.candidate(), Start::warm);
      // Ringing looks like further arcs, so those must earn their place.
      double leeway = phased.mesh.phases.size() <= now.mesh.phases.size() ? 1e-8 : -10 * options_.tolerance;
      leeway = now.mesh.phases.size() == 1 ? 1e-5 : leeway;
      if (phased.solved() && phased.value <= now.value + leeway * now.size_of_value) {
        now = std::move(phased);
      }
    }
  }

  std::optional<ControlSolution> polish(const Collocated& now) {
    const Candidate guess = now.candidate();
    const MeshErrors errors(problem_, hamiltonian_, now, finest_);
    // An active path constraint is not worth a try.
    if (errors.nearest > -1e-4) {
      return std::nullopt;
    }
    ControlSolution polished = Shooting(problem_, hamiltonian_, guess, options_.solver).run();
    if (!polished.converged || polished.constraint_error > options_.tolerance * errors.x_size.maxCoeff() ||
        polished.value > now.value + 1e-4 * now.size_of_value) {
      return std::nullopt;
    }
    polished.method = "collocation and shooting";
    return polished;
  }

  // Gives the result, or else replaces `now` by a solution on a finer mesh.
  std::optional<ControlSolution> judge_and_refine(Collocated& now, int round) {
    ControlSolution result{now.candidate()};
    result.method = "collocation";
    result.multipliers = now.multipliers;
    const VectorXd x_size = now.state_sizes(finest_);
    std::string failure;
    const bool integrated = succeeds(
        [&] {
          ControlGradient run = grid_solver_.solve(now.control, setting_of(problem_, result));
          result.value = run.value;
          result.state = std::move(run.state);
          result.constraint_error = largest_violation(problem_, hamiltonian_, result, x_size).absolute;
        },
        &failure);
    // The mesh has no constraint at the start itself, and would be refined there without end.
    if (const std::optional<Index> broken =
            broken_at_start(problem_, hamiltonian_, result, x_size, options_.tolerance)) {
      result.end_with(Stop::infeasible, text("the initial state breaks path constraint #", *broken,
                                             ", which no control can mend; start inside it, or relax it"));
    } else if (!now.solved()) {
      explain(now.status, result);
    } else if (const Eigen::ArrayXi parts = plan_refinement(now, integrated ? &result : nullptr);
               (parts == 1).all() && integrated) {
      if (round < last_round && release_wrong_bounds(now)) {
        return std::nullopt;
      }
      result.end_with(Stop::converged,
                      text("the errors are within the tolerance on ", now.intervals.size(), " intervals"));
    } else if (std::cmp_greater(parts.sum(), options_.max_intervals) || round >= last_round) {
      result.end_with(Stop::max_iterations,
                      text("the errors are above the tolerance on ", now.intervals.size(),
                           " intervals; raise it or max_intervals", integrated ? "" : text(" (", failure, ")")));
    } else if (refine(now, parts)) {
      return std::nullopt;
    } else {
      result.end_with(Stop::stalled, text("Ipopt found no solution on a mesh finer than ", now.intervals.size(),
                                          " intervals, where the errors are above the tolerance"));
    }
    if (result.final_time > problem_.start) {
      result.pontryagin = PontryaginCheck(problem_, hamiltonian_, result).run(pontryagin_tolerance);
    }
    return result;
  }

  bool refine(Collocated& now, const Eigen::ArrayXi& parts) {
    Mesh mesh = now.mesh;
    mesh.split(parts);
    for (const Start start : {Start::warm, Start::cold}) {
      if (Collocated finer = collocate(mesh, now.candidate(), start); finer.solved()) {
        now = std::move(finer);
        return true;
      }
    }
    // A solution at rest gives the variables no sizes.
    Guesses guesses(problem_, grid_solver_, hamiltonian_);
    guesses.skip_to_wavering();
    const std::optional<Candidate> guess = guesses.next();
    if (guess && mesh.phases.size() == 1) {
      mesh.times.back() = guess->final_time;
      if (Collocated finer = collocate(mesh, *guess, Start::cold); finer.solved()) {
        now = std::move(finer);
        return true;
      }
    }
    return false;
  }

  // How much the cost would fall, relative to its size, if the held controls of an interval left their bounds.
  [[nodiscard]] VectorXd pull_from_bounds(const Collocated& now, const Collocated::Interval& at) const {
    const Bounds<double> bounds = problem_.control_bounds();
    const VectorXd& held = now.mesh.phases[at.phase].held;
    const VectorXd size =
        (bounds.upper - bounds.lower).cwiseMin(2 * now.control.values.cwiseAbs().colwise().maxCoeff().transpose());
    const VectorXd inwards = (held.array() == bounds.lower.array()).select(size, -size);
    return held.array().isNaN().select(
        0, (-at.slope.rowwise().sum().cwiseProduct(inwards)).cwiseMax(0) / now.size_of_value);
  }

  // Beside an active path constraint the multipliers are not unique, so a pull counts only if the cost does fall.
  bool release_wrong_bounds(Collocated& now) {
    Mesh mesh = now.mesh;
    for (const Collocated::Interval& at : now.intervals) {
      VectorXd& held = mesh.phases[at.phase].held;
      held = (pull_from_bounds(now, at).array() > options_.tolerance).select(not_a_number, held);
    }
    if (mesh.has_arcs_of(now.mesh)) {
      return false;
    }
    Collocated freed = collocate(std::move(mesh), now.candidate(), Start::warm);
    const bool gains = freed.solved() && freed.value < now.value - 3 * options_.tolerance * now.size_of_value;
    if (gains) {
      now = std::move(freed);
    }
    return gains;
  }

  // Into how many parts to cut each interval. `integrated` is null if the control could not be integrated.
  Eigen::ArrayXi plan_refinement(const Collocated& now, const ControlSolution* integrated) {
    const MeshErrors errors(problem_, hamiltonian_, now, finest_);
    double drift = 1;
    if (integrated != nullptr) {
      const VectorXd end = integrated->state(integrated->final_time) - now.intervals.back().x.col(3);
      drift = std::max(std::abs(integrated->value - now.value) / now.size_of_value,
                       end.cwiseQuotient(errors.x_size).cwiseAbs().maxCoeff());
    }
    Eigen::ArrayXi parts = Eigen::ArrayXi::Ones(errors.state.size());
    const auto cut = [&](const Eigen::ArrayXd& local, double error) {
      if (error > options_.tolerance) {
        // Each error falls about as the fourth power of the length.
        const Eigen::ArrayXd excess = local / local.maxCoeff() * std::min(2 * error / options_.tolerance, 200.0);
        parts = parts.max(excess.isFinite().select(excess.pow(0.25).ceil(), 2).cast<int>());
      }
    };
    cut(errors.state, drift);
    cut(errors.path, errors.path.maxCoeff());
    cut(errors.control, errors.control.sum());
    return parts;
  }

  static void explain(Ipopt::ApplicationReturnStatus status, ControlSolution& result) {
    if (status == Ipopt::Infeasible_Problem_Detected) {
      result.end_with(Stop::infeasible, "no feasible control was found: none near the guesses meets the constraints");
    } else if (status == Ipopt::Maximum_Iterations_Exceeded) {
      result.end_with(Stop::max_iterations,
                      "max_iterations was reached; the problem may have no feasible control or no minimum, need a "
                      "guess, or have a kink such as |u| (split u into two positive controls)");
    } else if (status == Ipopt::Diverging_Iterates) {
      result.end_with(Stop::blocked, "the control or the state grows without bound; the problem may have no minimum");
    } else {
      result.end_with(Stop::stalled, text("Ipopt ended with the status ", static_cast<int>(status),
                                          "; the problem may have no feasible control, or need a guess"));
    }
  }

  ControlDefinition problem_;
  ControlOptions options_;
  // For Extent::sizes: the tolerance must stay above the integrator's, and Ipopt's above rounding.
  double finest_ = std::min(std::max(options_.solver.rtol / options_.tolerance, 1e-3), 1.0);
  GridSolver grid_solver_{problem_, options_.solver};
  Hamiltonian hamiltonian_{problem_};
  CollocationFunctions functions_{problem_};
  std::optional<Candidate> last_;
  Index intervals_ = 0;  // of the first mesh
  int iterations_ = 0;
};

}  // namespace detail

}  // namespace costate
