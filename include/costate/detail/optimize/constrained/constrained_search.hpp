// Constrained optima by Ipopt's interior-point method. The library's own KKT check judges whether it has converged.
// Ipopt stops at any KKT point, so beside one that is not clearly an optimum it starts again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/model/settings.hpp"
#include "costate/detail/optimize/constrained/ipopt_program.hpp"
#include "costate/detail/optimize/constrained/kkt_findings.hpp"
#include "costate/detail/optimize/constrained/plateau.hpp"
#include "costate/detail/optimize/multi_start.hpp"
#include "costate/detail/optimize/stationary_point.hpp"
#include "costate/detail/optimize/uncertainty.hpp"

namespace costate::detail {

class ConstrainedSearch {
 public:
  // `sign` is -1 to maximise.
  template <Precision Scalar>
  ConstrainedSearch(const ConstrainedProblem<Scalar>& problem, const Values& start, const MinimizeOptions& options,
                    double sign)
      : options_(options),
        sign_(sign),
        coordinates_(start, Access::inside(problem.objective()), options, Units::of_start),
        solver_(problem, options.solver),
        curvature_(Access::inside(problem.objective()), solver_.objective()),
        starts_(coordinates_, options, sign) {
    if (problem.objective().parameters() > most_parameters) {
      fail(ErrorKind::limit, "a constrained problem has ", problem.objective().parameters(),
           " parameters, and its dense derivatives allow ", most_parameters,
           "; hand the gradients of a Solver to a sparse optimiser");
    }
  }

  // Returns the best end, and the KKT report there.
  std::pair<Minimum<double>, KktReport> run() && {
    result_.algorithm = "Ipopt";
    starts_.run([&](std::size_t /*thread*/, const Eigen::VectorXd& z) { return search_from(z); }, 1, result_);
    starts_.report_best(scalar(), result_);
    const Eigen::VectorXd p = result_.parameters;
    KktReport kkt = examine_at(p).report;
    kkt.names = coordinates_.names();
    result_.at_bound.clear();
    std::ranges::set_difference(kkt.active_bounds, result_.fixed, std::back_inserter(result_.at_bound));
    const Eigen::MatrixXd held = solver_.linearize(p).jacobian(kkt.active, Eigen::seqN(0, p.size()));
    add_uncertainty(curvature_, scalar(), options_, coordinates_.start_of_p(), held, result_);
    return {std::move(result_), std::move(kkt)};
  }

 private:
  // All derivatives are dense, which limits the number of parameters.
  static constexpr Eigen::Index most_parameters = 2000;
  // An exact Hessian costs a second-order solve for each parameter. Beyond this many, Ipopt approximates it.
  static constexpr Eigen::Index most_for_hessian = 100;
  // Ipopt aims well below the rtol of the solves, and accepts somewhat above it, where their error may hold it up.
  // Neither tolerance goes below what rounding lets it reach.
  static constexpr double tolerance_below_rtol = 100;
  static constexpr double acceptable_above_rtol = 10;
  static constexpr double least_tolerance = 1e-12;
  static constexpr double least_acceptable = 1e-9;
  // With a loose rtol the KKT check must allow for the error of the gradients, so its tolerance is this many times
  // rtol.
  static constexpr double kkt_above_rtol = 100;
  // A search is scaled anew and goes on until this many rounds have failed for another reason than their scales.
  static constexpr int most_failures = 3;
  // Each round covers three decades of some scale, so this many cover all numbers.
  static constexpr int most_rounds = 200;
  // A parameter has no bound once it is this many times its start, or 1. Ipopt has the same limit within a round.
  static constexpr double unbounded_growth = 1e20;
  // A search starts again at these distances from a doubtful point, in the sizes of the parameters. The first is far
  // beyond the error of a search, and yet local. The second leaves a point that is flat to a high order.
  static constexpr double near_distance = 0.02;
  static constexpr double far_distance = 1;
  // Each such move includes this share of a generic vector, in case the curvature does not show the way.
  static constexpr double generic_share = 0.5;

  struct End {
    LocalMinimum<double> local;
    Eigen::VectorXd z{};
    KktReport report{};
    Eigen::VectorXd softest{};  // see KktFindings
  };

  [[nodiscard]] const ProblemScalar& scalar() const { return solver_.scalar(); }

  KktFindings examine_at(const Eigen::VectorXd& p) {
    return examine_kkt(solver_, p, coordinates_.bounds_of_p(), coordinates_.slopes(p).cwiseMin(1), tolerance_, sign_);
  }

  [[nodiscard]] IpoptSettings settings(int iterations) const {
    const double rtol = scalar().rtol(options_.solver);
    const char* const hessian = coordinates_.start_of_p().size() > most_for_hessian ? "limited-memory" : "exact";
    return {std::max(least_tolerance, rtol / tolerance_below_rtol),
            std::max(least_acceptable, acceptable_above_rtol * rtol), iterations,
            [=](Ipopt::OptionsList& options) { options.SetStringValue("hessian_approximation", hessian); }};
  }

  LocalMinimum<double> search_from(const Eigen::VectorXd& z) {
    End end = descend_from(z, 0);
    while (is_doubtful(end)) {
      std::optional<End> better = search_beside(end);
      if (!better) {
        break;
      }
      end = std::move(*better);
    }
    return end.local;
  }

  End descend_from(const Eigen::VectorXd& z, int iterations) {
    End end = run_rounds(coordinates_.to_p(z), iterations);
    if (!end.local.feasible && has_failed(end.local)) {
      const Eigen::VectorXd p = coordinates_.to_p(end.z);
      const Coordinates<double> plain = coordinates_.measured_by(p.cwiseAbs().cwiseMax(1));
      if (const std::optional<Eigen::VectorXd> start = Plateau(solver_, plain).leave(p)) {
        succeeds([&] { end = run_rounds(*start, end.local.iterations); });
      }
    }
    return end;
  }

  static bool has_failed(const LocalMinimum<double>& local) {
    return local.stop == Stop::stalled || local.stop == Stop::infeasible;
  }

  // A tiny start may tell the size of a parameter, or stand for zero. After each failure the other reading is tried.
  End run_rounds(Eigen::VectorXd p, int iterations) {
    End end{{.iterations = iterations}};
    LocalMinimum<double>& local = end.local;
    const Eigen::VectorXd units = coordinates_.slopes(p);
    const auto should_stop = [&](int done, double value, const Eigen::VectorXd& at) {
      return starts_.should_stop(local.iterations + done, value, coordinates_.to_z(at));
    };
    for (int round = 1, failures = 0; round <= most_rounds && failures < most_failures && has_failed(local); ++round) {
      const Eigen::VectorXd least_sizes = units.cwiseMin(1).cwiseMax(failures % 2);
      const Ipopt::SmartPtr<IpoptProgram> program =
          new IpoptProgram(solver_, coordinates_, p, least_sizes, sign_, should_stop);
      Ipopt::ApplicationReturnStatus status = program->solve_with(settings(options_.max_iterations - local.iterations));
      p = program->parameters();
      result_.evaluations += program->evaluations();
      local.iterations += program->iterations();
      if (program->has_outgrown_scales()) {
        const bool diverges = (p.array().abs() > unbounded_growth * units.array().max(1)).any();
        if (!diverges && round < most_rounds) {
          continue;
        }
        status = diverges ? Ipopt::Diverging_Iterates : Ipopt::Maximum_Iterations_Exceeded;
      }
      conclude(p, status, program->failure(), end);
      failures += program->has_shrunk() && local.stop == Stop::stalled ? 0 : 1;
    }
    return end;
  }

  void conclude(const Eigen::VectorXd& p, Ipopt::ApplicationReturnStatus status, const std::string& failure, End& end) {
    end.z = coordinates_.to_z(p);
    end.local.parameters = p.unaryExpr(scalar().round);
    end.local.value = scalar().round(solver_.objective().value(p));
    KktFindings findings = examine_at(p);
    end.report = std::move(findings.report);
    end.softest = std::move(findings.softest);
    judge(status, end.report, failure, end.local);
  }

  // Whether this is a KKT point that may not be an optimum.
  bool is_doubtful(const End& end) {
    if (end.report.kind == Extremum::none || !(end.local.converged || end.local.stop == Stop::stalled)) {
      return false;
    }
    if (end.report.kind != (sign_ > 0 ? Extremum::minimum : Extremum::maximum)) {
      return true;
    }
    // A search that creeps up to a point of inflection stops just short of it, where the curvature is still positive.
    const Eigen::VectorXd p = coordinates_.to_p(end.z);
    bool falls = false;
    succeeds([&] {
      const double here = solver_.lagrangian(p, end.report.multipliers);
      const double noise = least_real_gain(here, scalar().noise(options_.solver));
      for (const double distance : {near_distance, -near_distance}) {
        const Eigen::VectorXd beside = coordinates_.bounds_of_p().project(p + distance * end.softest);
        falls = falls || sign_ * (solver_.lagrangian(beside, end.report.multipliers) - here) < -noise;
      }
    });
    return falls;
  }

  std::optional<End> search_beside(const End& end) {
    const Eigen::VectorXd sizes = coordinates_.sizes(end.z);
    const Eigen::VectorXd softest = end.softest.cwiseQuotient(coordinates_.slopes(coordinates_.to_p(end.z)));
    Eigen::VectorXd direction = softest + generic_share * generic_vector<double>(sizes.size()).cwiseProduct(sizes);
    for (const double distance : {near_distance, far_distance}) {
      for (const double side : {1.0, -1.0}) {
        std::optional<End> better;
        succeeds(
            [&] { better = improve_from(coordinates_.bounds().mirror(end.z + side * distance * direction), end); });
        if (better) {
          return better;
        }
      }
      // A product such as p1 p2 p3 p4 has the same sign in opposite directions, and changes it with one of its factors.
      Eigen::Index largest = 0;
      direction.cwiseQuotient(sizes).cwiseAbs().maxCoeff(&largest);
      direction[largest] = -direction[largest];
    }
    return std::nullopt;
  }

  // Returns the end of a search from z, if it is clearly better than `end`.
  std::optional<End> improve_from(const Eigen::VectorXd& z, const End& end) {
    if (starts_.has_stopped()) {
      return std::nullopt;
    }
    const double value = end.local.value;
    const double scale = std::max(std::abs(value), std::abs(solver_.objective().value(coordinates_.to_p(z)) - value));
    End next = descend_from(z, end.local.iterations);
    // A search that has not converged may owe a small gain to constraints that it meets only roughly.
    const double least_gain = (next.local.converged ? tolerance_ : std::sqrt(tolerance_)) * scale;
    return next.local.feasible && sign_ * (value - next.local.value) > least_gain ? std::optional(std::move(next))
                                                                                  : std::nullopt;
  }

  // Says why the search ended, from the KKT report and the status of Ipopt.
  void judge(Ipopt::ApplicationReturnStatus status, const KktReport& report, const std::string& failure,
             LocalMinimum<double>& local) const {
    const auto end = [&](Stop stop, const std::string& reason) {
      local.stop = stop;
      local.reason = reason;
    };
    local.feasible = report.feasible;
    // Far out, where an unbounded search gives up, every slope is small beside the curvature.
    const bool gave_up = status == Ipopt::Maximum_Iterations_Exceeded || status == Ipopt::Diverging_Iterates;
    local.converged =
        (sign_ > 0 ? report.may_be_minimum : report.may_be_maximum) && !(gave_up && report.kind == Extremum::undecided);
    if (local.converged) {
      end(Stop::converged, "the KKT conditions hold");
    } else if (status == Ipopt::User_Requested_Stop) {
      end(Stop::requested, "stop_if asked for the end");
    } else if (status == Ipopt::Maximum_Iterations_Exceeded) {
      end(Stop::max_iterations, "max_iterations was reached");
    } else if (status == Ipopt::Infeasible_Problem_Detected ||
               (status == Ipopt::Solve_Succeeded && !report.feasible && !report.independent)) {
      end(Stop::infeasible, "no point near here meets the constraints");
    } else if (status == Ipopt::Diverging_Iterates) {
      end(Stop::blocked, "the parameters grow without bound");
    } else if (report.kind != Extremum::none) {
      end(Stop::stalled, "this KKT point is not the optimum asked for; start elsewhere");
    } else {
      end(Stop::stalled,
          text("Ipopt ended with the status ", static_cast<int>(status), " where the KKT conditions do not hold",
               failure.empty() ? "" : text(" (", failure, ")")));
    }
  }

  const MinimizeOptions& options_;
  double sign_;
  Coordinates<double> coordinates_;
  ConstrainedSolver solver_;
  Curvature<double> curvature_;
  MultiStart<double> starts_;
  double tolerance_ = std::max(KktOptions().tolerance, kkt_above_rtol* options_.solver.rtol);
  Minimum<double> result_;
};

}  // namespace costate::detail
