// The middle stages of the direct method. They take a solution on one mesh to the tolerance, by giving each arc a phase
// of its own, by shooting, and by refining the mesh.
//
// Collocation comes first because it converges from a poor guess and finds the order of the arcs, which shooting must
// be told. Shooting then gives the switch times and the costate to near rounding, which a mesh cannot.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/control/direct/arc_finder.hpp"
#include "costate/detail/control/direct/collocator.hpp"
#include "costate/detail/control/direct/guesses.hpp"
#include "costate/detail/control/direct/mesh_errors.hpp"
#include "costate/detail/control/ending.hpp"
#include "costate/detail/control/pontryagin.hpp"
#include "costate/detail/control/shooting/shoot.hpp"
#include "costate/detail/control/violations.hpp"

namespace costate::detail {

class MeshSearch {
 public:
  explicit MeshSearch(Collocator& collocator)
      : collocator_(collocator),
        problem_(collocator.problem()),
        options_(collocator.options()),
        hamiltonian_(collocator.hamiltonian()) {}

  ControlSolution run(Collocated now) {
    for (int round = 0;; ++round) {
      const bool seeks_arcs = now.solved() && round <= last_round_for_arcs;
      if (seeks_arcs) {
        separate_arcs(now);
      }
      if (seeks_arcs && options_.polish) {
        if (std::optional<ControlSolution> polished = polish(now)) {
          return std::move(*polished);
        }
      }
      if (std::optional<ControlSolution> result = judge_and_refine(now, round)) {
        return std::move(*result);
      }
    }
  }

 private:
  // The search gives up in this round, even if the mesh may still grow.
  static constexpr int last_round = 20;
  // Arcs are sought, and shooting is tried, up to this round. Later rounds only refine the mesh.
  static constexpr int last_round_for_arcs = 2;
  // A mesh with new phases may raise the cost by these shares. The first applies where it replaces the even mesh, whose
  // cost still has the errors of a coarse mesh. The second applies where it has no more phases than the present one.
  static constexpr double leeway_of_first_phases = 1e-5;
  static constexpr double leeway_of_other_phases = 1e-8;
  // Ringing looks like further arcs, so a mesh with more phases must lower the cost by this many tolerances.
  static constexpr double gain_of_more_phases = 10;
  // Shooting cannot handle an active path constraint, so it is not tried if one comes within this relative distance.
  static constexpr double clearance_for_shooting = 1e-4;
  // The extremal may cost this share more than the solution on the mesh, whose cost is not exact. One that costs more
  // still is another extremal.
  static constexpr double leeway_of_shooting = 1e-4;
  // A control is released from its bound only if the cost then falls by this many tolerances, which no error explains.
  static constexpr double gain_of_release = 3;
  // A refinement aims at errors this many times below the tolerance, so that it does not just miss it.
  static constexpr double refinement_margin = 2;
  // Each error falls about as this power of the length of its interval.
  static constexpr double error_order = 4;
  // One round aims to reduce an error by no more than this factor, so it cuts an interval into at most four parts.
  static constexpr double largest_reduction = 200;

  // By what share the cost may rise when the mesh `next` replaces `present`.
  [[nodiscard]] double leeway(const Mesh& present, const Mesh& next) const {
    if (present.phases.size() == 1) {
      return leeway_of_first_phases;
    }
    return next.phases.size() <= present.phases.size() ? leeway_of_other_phases
                                                       : -gain_of_more_phases * options_.tolerance;
  }

  // Solves again with a phase for each arc. Only a control in which H is not strictly convex can jump.
  void separate_arcs(Collocated& now) {
    Eigen::ArrayX<bool> may_jump = Eigen::ArrayX<bool>::Constant(problem_.controls, false);
    for (const Collocated::Interval& at : now.intervals) {
      const double t = at.begin + cubic_nodes[2] * at.length;
      may_jump = may_jump ||
                 hamiltonian_.curvature({at.x.col(2), now.control(t), at.w.col(2), now.parameters, t}).array() <= 0;
    }
    Mesh mesh = ArcFinder(now.control, problem_.control_bounds()).find(may_jump, std::ssize(now.intervals));
    if (mesh.phases.size() > 1 && mesh.phases.size() <= Mesh::most_phases && !mesh.has_arcs_of(now.mesh)) {
      Collocated phased = collocator_.solve(std::move(mesh), now.candidate(), Start::warm);
      if (phased.solved() && phased.value <= now.value + leeway(now.mesh, phased.mesh) * now.size_of_value) {
        now = std::move(phased);
      }
    }
  }

  std::optional<ControlSolution> polish(const Collocated& now) {
    const Candidate guess = now.candidate();
    const MeshErrors errors(problem_, hamiltonian_, now, collocator_.finest());
    if (errors.nearest > -clearance_for_shooting) {
      return std::nullopt;
    }
    ControlSolution polished = shoot(problem_, hamiltonian_, guess, options_.solver);
    if (!polished.converged || polished.constraint_error > options_.tolerance * errors.x_size.maxCoeff() ||
        polished.value > now.value + leeway_of_shooting * now.size_of_value) {
      return std::nullopt;
    }
    polished.method = "collocation and shooting";
    return polished;
  }

  // Returns the final result, or else replaces `now` by a better solution for the next round.
  std::optional<ControlSolution> judge_and_refine(Collocated& now, int round) {
    ControlSolution result{now.candidate()};
    result.method = "collocation";
    result.multipliers = now.multipliers;
    const VectorXd x_size = now.state_sizes(collocator_.finest());
    std::string failure;
    const bool integrated = succeeds(
        [&] {
          ControlGradient run = collocator_.grid_solver().solve(now.control, setting_of(problem_, result));
          result.value = run.value;
          result.state = std::move(run.state);
          result.constraint_error = largest_violation(problem_, hamiltonian_, result, x_size).absolute;
        },
        &failure);
    // The mesh has no constraint at the start itself, and would be refined there without end.
    if (const std::optional<Index> broken =
            broken_at_start(problem_, hamiltonian_, result, x_size, options_.tolerance)) {
      end_with(result, Stop::infeasible,
               text("the initial state breaks path constraint #", *broken,
                    ", which no control can mend; start inside it, or relax it"));
    } else if (!now.solved()) {
      explain(now.status, result);
    } else if (const Eigen::ArrayXi parts = plan_refinement(now, integrated ? &result : nullptr);
               (parts == 1).all() && integrated) {
      if (round < last_round && release_wrong_bounds(now)) {
        return std::nullopt;
      }
      end_with(result, Stop::converged,
               text("the errors are within the tolerance on ", now.intervals.size(), " intervals"));
    } else if (std::cmp_greater(parts.sum(), options_.max_intervals) || round >= last_round) {
      end_with(result, Stop::max_iterations,
               text("the errors are above the tolerance on ", now.intervals.size(),
                    " intervals; raise it or max_intervals", integrated ? "" : text(" (", failure, ")")));
    } else if (refine(now, parts)) {
      return std::nullopt;
    } else {
      end_with(result, Stop::stalled,
               text("Ipopt found no solution on a mesh finer than ", now.intervals.size(),
                    " intervals, where the errors are above the tolerance"));
    }
    if (result.final_time > problem_.start) {
      result.pontryagin = check_principle(problem_, hamiltonian_, result);
    }
    return result;
  }

  // Solves on the mesh with its intervals cut into `parts`, and returns whether that succeeded.
  bool refine(Collocated& now, const Eigen::ArrayXi& parts) {
    Mesh mesh = now.mesh;
    mesh.split(parts);
    for (const Start start : {Start::warm, Start::cold}) {
      if (Collocated finer = collocator_.solve(mesh, now.candidate(), start); finer.solved()) {
        now = std::move(finer);
        return true;
      }
    }
    // A solution at rest gives the variables no sizes, so the last try starts from a wavering control.
    Guesses guesses(problem_, collocator_.grid_solver(), collocator_.hamiltonian());
    guesses.skip_to_wavering();
    const std::optional<Candidate> guess = guesses.next();
    if (guess && mesh.phases.size() == 1) {
      mesh.times.back() = guess->final_time;
      if (Collocated finer = collocator_.solve(mesh, *guess, Start::cold); finer.solved()) {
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

  // Frees the held controls that pull away from their bounds, and returns whether that helped. Beside an active path
  // constraint the multipliers are not unique, so a pull counts only if the cost does fall.
  bool release_wrong_bounds(Collocated& now) {
    Mesh mesh = now.mesh;
    for (const Collocated::Interval& at : now.intervals) {
      VectorXd& held = mesh.phases[at.phase].held;
      held = (pull_from_bounds(now, at).array() > options_.tolerance).select(not_a_number, held);
    }
    if (mesh.has_arcs_of(now.mesh)) {
      return false;
    }
    Collocated freed = collocator_.solve(std::move(mesh), now.candidate(), Start::warm);
    const bool gains =
        freed.solved() && freed.value < now.value - gain_of_release * options_.tolerance * now.size_of_value;
    if (gains) {
      now = std::move(freed);
    }
    return gains;
  }

  // Returns the number of parts into which to cut each interval. `integrated` is null if the control could not be
  // integrated.
  Eigen::ArrayXi plan_refinement(const Collocated& now, const ControlSolution* integrated) {
    const MeshErrors errors(problem_, hamiltonian_, now, collocator_.finest());
    double drift = 1;
    if (integrated != nullptr) {
      const VectorXd end = integrated->state(integrated->final_time) - now.intervals.back().x.col(3);
      drift = std::max(std::abs(integrated->value - now.value) / now.size_of_value,
                       end.cwiseQuotient(errors.x_size).cwiseAbs().maxCoeff());
    }
    Eigen::ArrayXi parts = Eigen::ArrayXi::Ones(errors.state.size());
    const auto cut = [&](const Eigen::ArrayXd& local, double error) {
      if (error > options_.tolerance) {
        const Eigen::ArrayXd excess =
            local / local.maxCoeff() * std::min(refinement_margin * error / options_.tolerance, largest_reduction);
        parts = parts.max(excess.isFinite().select(excess.pow(1 / error_order).ceil(), 2).cast<int>());
      }
    };
    cut(errors.state, drift);
    cut(errors.path, errors.path.maxCoeff());
    cut(errors.control, errors.control.sum());
    return parts;
  }

  // Turns Ipopt's status into a reason with a remedy.
  static void explain(Ipopt::ApplicationReturnStatus status, ControlSolution& result) {
    if (status == Ipopt::Infeasible_Problem_Detected) {
      end_with(result, Stop::infeasible, "no feasible control was found: none near the guesses meets the constraints");
    } else if (status == Ipopt::Maximum_Iterations_Exceeded) {
      end_with(result, Stop::max_iterations,
               "max_iterations was reached; the problem may have no feasible control or no minimum, need a "
               "guess, or have a kink such as |u| (split u into two positive controls)");
    } else if (status == Ipopt::Diverging_Iterates) {
      end_with(result, Stop::blocked, "the control or the state grows without bound; the problem may have no minimum");
    } else {
      end_with(result, Stop::stalled,
               text("Ipopt ended with the status ", static_cast<int>(status),
                    "; the problem may have no feasible control, or need a guess"));
    }
  }

  Collocator& collocator_;
  const ControlModel& problem_;
  const ControlOptions& options_;
  Hamiltonian& hamiltonian_;
};

}  // namespace costate::detail
