// Constrained optima by Ipopt's interior-point method. Whether it has converged is judged by our own KKT check.
// Ipopt stops at any KKT point, so beside one that is not clearly an optimum it starts again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <optional>
#include <ostream>
#include <string>
#include <utility>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/constrained/ipopt_program.hpp"
#include "costate/detail/optimize/constrained/kkt.hpp"
#include "costate/detail/optimize/stationary_point.hpp"
#include "costate/detail/optimize/uncertainty.hpp"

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

namespace detail {

template <Precision Scalar>
class ConstrainedSearch {
  using Point = typename ConstrainedSolver<Scalar>::Point;
  using Working = typename Point::Scalar;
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
    result_.kkt = check_at(p).run();
    result_.multipliers = result_.kkt.multipliers;
    result_.at_bound.clear();
    std::ranges::set_difference(result_.kkt.active_bounds, result_.fixed, std::back_inserter(result_.at_bound));
    const Square held = solver_.linearize(p).jacobian(result_.kkt.active, Eigen::seqN(0, p.size()));
    Uncertainty<Scalar>(information_, p.size(), options_).add_to(result_, coordinates_.start_of_p(), held);
    return std::move(result_);
  }

 private:
  // In the sizes of the parameters. The first is far beyond the error of a search, and yet local. The second leaves a
  // point that is flat to a high order.
  static constexpr double near_distance = 0.02;
  static constexpr double far_distance = 1;
  // Of a generic vector in each such move, for where the curvature does not show the way.
  static constexpr double generic_share = 0.5;

  struct End {
    LocalMinimum<Scalar> local;
    Point z{};
    KktReport report{};
    Point softest{};  // see KktCheck
  };

  KktCheck<Scalar> check_at(const Point& p) {
    return {solver_, p, coordinates_.bounds_of_p(), coordinates_.slopes(p).cwiseMin(1), tolerance_};
  }

  [[nodiscard]] IpoptSettings settings(int iterations) const {
    const double rtol = effective_rtol<Scalar>(options_.solver);
    const char* const hessian = coordinates_.start_of_p().size() > most_for_hessian ? "limited-memory" : "exact";
    return {std::max(1e-12, rtol / 100), std::max(1e-9, 10 * rtol), iterations,
            [=](Ipopt::OptionsList& options) { options.SetStringValue("hessian_approximation", hessian); }};
  }

  LocalMinimum<Scalar> search_from(const Point& z) {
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

  // The functions are scaled at the start, which may say little about the end. So a search that stalls runs again.
  End descend_from(const Point& z, int iterations) {
    End end{{.iterations = iterations}, z};
    LocalMinimum<Scalar>& local = end.local;
    for (int round = 0; round < 3 && local.stop == Stop::stalled; ++round) {
      const Ipopt::SmartPtr<IpoptProgram<Scalar>> program =
          new IpoptProgram<Scalar>(solver_, coordinates_, starts_, end.z, sign_);
      const Ipopt::ApplicationReturnStatus status =
          program->solve_with(settings(options_.max_iterations - local.iterations));
      end.z = program->iterate();
      result_.evaluations += program->evaluations();
      local.iterations += program->iterations();
      const Point p = coordinates_.to_p(end.z);
      local.parameters = p.template cast<Scalar>();
      local.value = static_cast<Scalar>(solver_.objective().value(p));
      KktCheck<Scalar> check = check_at(p);
      end.report = check.run();
      end.softest = check.softest_direction(sign_);
      judge(status, end.report, program->failure(), local);
    }
    return end;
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
    const Point p = coordinates_.to_p(end.z);
    bool falls = false;
    succeeds([&] {
      const double here = solver_.lagrangian(p, end.report.multipliers);
      const double noise = least_real_gain(here, noise_of_objective<Scalar>(options_.solver));
      for (const double distance : {near_distance, -near_distance}) {
        const Point beside = coordinates_.bounds_of_p().project(p + distance * end.softest);
        falls = falls || sign_ * (solver_.lagrangian(beside, end.report.multipliers) - here) < -noise;
      }
    });
    return falls;
  }

  std::optional<End> search_beside(const End& end) {
    const Point sizes = coordinates_.sizes(end.z);
    const Point softest = end.softest.cwiseQuotient(coordinates_.slopes(coordinates_.to_p(end.z)));
    Point direction = softest + generic_share * generic_vector<Working>(sizes.size()).cwiseProduct(sizes);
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

  // The end of a search from z, if it is clearly better than `end`.
  std::optional<End> improve_from(const Point& z, const End& end) {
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
  Coordinates<Working> coordinates_;
  ConstrainedSolver<Scalar> solver_;
  Information<Scalar> information_;
  MultiStart<Working> starts_;
  double tolerance_ = std::max(KktOptions().tolerance, 100 * options_.solver.rtol);
  ConstrainedOptimum<Scalar> result_;
};

}  // namespace detail

template <Precision Scalar>
ConstrainedOptimum<Scalar> minimize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options = {}) {
  const detail::MaskedTraps traps;
  return detail::ConstrainedSearch<Scalar>(problem, start, options, 1).run();
}

template <Precision Scalar>
ConstrainedOptimum<Scalar> maximize(const ConstrainedProblem<Scalar>& problem, const Values& start,
                                    const MinimizeOptions& options = {}) {
  const detail::MaskedTraps traps;
  return detail::ConstrainedSearch<Scalar>(problem, start, options, -1).run();
}

}  // namespace costate
