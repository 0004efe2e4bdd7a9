// Constrained optima by Ipopt's interior-point method. Whether it has converged is judged by our own KKT check.
#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <ostream>
#include <string>
#include <utility>

#include "costate/optimize/ipopt_application.hpp"
#include "costate/optimize/ipopt_program.hpp"
#include "costate/optimize/kkt.hpp"
#include "costate/optimize/uncertainty.hpp"

namespace costate {

template <Precision Scalar = double>
struct ConstrainedOptimum : Minimum<Scalar> {
  Eigen::VectorXd multipliers{};  // of the constraints, in L = F + multipliers' g
  KktReport kkt{};
};

template <Precision Scalar>
std::ostream& operator<<(std::ostream& out, const ConstrainedOptimum<Scalar>& optimum) {
  return out << static_cast<const Minimum<Scalar>&>(optimum) << optimum.kkt;
}

namespace detail::inline COSTATE_ABI {

template <Precision Scalar>
class ConstrainedSearch {
  using Point = typename ConstrainedSolver<Scalar>::Point;
  using Square = typename ConstrainedSolver<Scalar>::Square;

 public:
  // Beyond this many parameters the Hessian is approximated.
  static constexpr Eigen::Index most_for_hessian = 100;
  static constexpr Eigen::Index most_parameters = 2000;

  ConstrainedSearch(const ConstrainedProblem<Scalar>& problem, const Values& start, const MinimizeOptions& options,
                    double sign)
      : options_(options),
        sign_(sign),
        coordinates_(start, static_cast<std::size_t>(problem.objective().parameters()), options, Units::of_start),
        solver_(problem, options.solver),
        information_(problem.objective(), solver_.objective()),
        starts_(coordinates_, options, sign) {
    if (problem.objective().parameters() > most_parameters) {
      fail(ErrorKind::limit, "a constrained problem has ", problem.objective().parameters(),
           " parameters, and its dense derivatives allow ", most_parameters,
           "; hand the gradients of a Solver to a sparse optimiser");
    }
  }

  ConstrainedOptimum<Scalar> run() && {
    result_.algorithm = "Ipopt";
    starts_.run([&](std::size_t /*thread*/, const Point& z) { return search_from(z); }, 1, result_);
    starts_.report_best(result_);
    const Point p = result_.parameters.template cast<double>();
    result_.kkt = check(p);
    result_.multipliers = result_.kkt.multipliers;
    result_.at_bound.clear();
    std::ranges::set_difference(result_.kkt.active_bounds, result_.fixed, std::back_inserter(result_.at_bound));
    const Square held = solver_.linearize(p).jacobian(result_.kkt.active, Eigen::seqN(0, p.size()));
    Uncertainty<Scalar>(information_, p.size(), options_).add_to(result_, coordinates_.start_of_p(), held);
    return std::move(result_);
  }

 private:
  KktReport check(const Point& p) {
    const double tolerance = std::max(KktOptions().tolerance, 100 * options_.solver.rtol);
    return KktCheck<Scalar>(solver_, p, coordinates_.bounds_of_p(), coordinates_.slopes(p).cwiseMin(1), tolerance)
        .run();
  }

  [[nodiscard]] Ipopt::SmartPtr<Ipopt::IpoptApplication> application(int iterations) const {
    const double rtol = effective_rtol<Scalar>(options_.solver);
    const auto ipopt = make_ipopt(std::max(1e-12, rtol / 100), std::max(1e-9, 10 * rtol), iterations);
    ipopt->Options()->SetStringValue("hessian_approximation",
                                     coordinates_.start_of_p().size() > most_for_hessian ? "limited-memory" : "exact");
    return ipopt;
  }

  // The functions are scaled at the start, which may say little about the end. So a search that stalls runs again.
  LocalMinimum<Scalar> search_from(Point z) {
    LocalMinimum<Scalar> local;
    for (int round = 0; round < 3 && local.stop == Stop::stalled; ++round) {
      const Ipopt::SmartPtr<IpoptProgram<Scalar>> program =
          new IpoptProgram<Scalar>(solver_, coordinates_, starts_, z, sign_);
      const Ipopt::ApplicationReturnStatus status =
          program->solve_with(*application(options_.max_iterations - local.iterations));
      z = program->iterate();
      result_.evaluations += program->evaluations();
      local.iterations += program->iterations();
      const Point p = coordinates_.to_p(z);
      local.parameters = p.template cast<Scalar>();
      local.value = static_cast<Scalar>(solver_.objective().value(p));
      judge(status, check(p), program->failure(), local);
    }
    return local;
  }

  void judge(Ipopt::ApplicationReturnStatus status, const KktReport& report, const std::string& failure,
             LocalMinimum<Scalar>& local) const {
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
  Coordinates<Point> coordinates_;
  ConstrainedSolver<Scalar> solver_;
  Information<Scalar> information_;
  MultiStart<Point> starts_;
  ConstrainedOptimum<Scalar> result_;
};

}  // namespace detail::inline COSTATE_ABI

inline namespace COSTATE_ABI {

template <Precision Scalar>
ConstrainedOptimum<Scalar> minimize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options = {}) {
  return detail::ConstrainedSearch<Scalar>(problem, start, options, 1).run();
}

template <Precision Scalar>
ConstrainedOptimum<Scalar> maximize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options = {}) {
  return detail::ConstrainedSearch<Scalar>(problem, start, options, -1).run();
}

}  // namespace COSTATE_ABI
}  // namespace costate
