// Reads from a guess what shooting cannot find by itself: which controls stay at a bound on each arc, and which
// terminal constraints are active. It also gives the unknowns their first values and their sizes.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <string>

#include "costate/control_solution.hpp"
#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/nearest_solution.hpp"
#include "costate/detail/control/shooting/unknowns.hpp"

namespace costate::detail {

class GuessReader {
 public:
  // The reader fills `unknowns`, which must be empty.
  GuessReader(const ControlModel& problem, Hamiltonian& hamiltonian, const Candidate& guess, ShootingUnknowns& unknowns)
      : problem_(problem), hamiltonian_(hamiltonian), guess_(guess), unknowns_(unknowns), n_(problem.n) {}

  // Returns the name of a feature that shooting cannot handle, or an empty string.
  std::string read() {
    if (problem_.parameters > 0) {
      return "design parameters";
    }
    unknowns_.states = n_;
    unknowns_.arcs = std::ssize(guess_.switch_times) + 1;
    VectorXd times =
        stack(problem_.start, to_eigen(guess_.switch_times.data(), guess_.switch_times.size()), guess_.final_time);
    const double length = guess_.final_time - problem_.start;
    unknowns_.curvature.setZero(problem_.controls);
    for (Index arc = 0; arc < unknowns_.arcs; ++arc) {
      if (!read_arc(times[arc], times[arc + 1])) {
        return "a singular arc or an active path constraint";
      }
      const auto count = static_cast<int>(std::ceil(segments_in_span * (times[arc + 1] - times[arc]) / length));
      for (int k = 0; k < count; ++k) {
        unknowns_.segments.push_back({arc, 1.0 * k / count, (k + 1.0) / count, {}});
      }
    }
    unknowns_.curvature = (unknowns_.curvature.array() > 0).select(unknowns_.curvature, 1);
    read_values(times);
    return "";
  }

 private:
  // The span is cut into about this many segments. The canonical equations are unstable in both directions of time,
  // and short segments limit the growth of an error.
  static constexpr int segments_in_span = 12;
  // An arc is examined at the inner ends of this many equal parts.
  static constexpr int parts_of_arc = 20;
  // A guess for a control counts as saturated within this relative distance of a bound, since the solution of an
  // interior-point method stays slightly inside.
  static constexpr double saturation_margin = 1e-3;
  // For the same reason a terminal inequality counts as active within this share of its change over the sizes of x and
  // the span, and the final time as at its limit within this share of the span.
  static constexpr double active_margin = 1e-5;
  static constexpr double limit_margin = 1e-6;
  // A state or a costate below this share of the largest one is zero but for its errors, and takes the largest's size.
  static constexpr double negligible = 1e-8;

  [[nodiscard]] Hamiltonian::Point guess_at(double t) const {
    return {guess_.state(t), guess_.control(t), guess_.costate(t), {}, t};
  }

  // Gives the unknowns their first values and their sizes. `times` bound the arcs.
  void read_values(const VectorXd& times) {
    const double length = guess_.final_time - problem_.start;
    unknowns_.z.setZero(unknowns_.nu() + problem_.terminal_count());
    unknowns_.z.segment(unknowns_.time(0), unknowns_.arcs + 1) = times;
    Extent states(n_);
    Extent costates(n_);
    for (std::size_t k = 0; k <= unknowns_.segments.size(); ++k) {
      const Hamiltonian::Point at = guess_at(k < unknowns_.segments.size() ? unknowns_.start_of(k) : guess_.final_time);
      unknowns_.z.segment(unknowns_.node(k), 2 * n_) = stack(at.x, at.w);
      states.add(at.x);
      costates.add(at.w);
      if (k < unknowns_.segments.size()) {
        unknowns_.segments[k].u = at.u;
      }
    }
    const auto sizes = [](const Extent& extent, double finest) {
      const double largest = extent.magnitudes().maxCoeff();
      return extent.sizes(finest, negligible, largest > 0 ? largest : 1);
    };
    const VectorXd size = stack(sizes(states, 1 / shooting_slack), sizes(costates, 1));
    unknowns_.scale = stack(size.replicate(std::ssize(unknowns_.segments) + 1, 1),
                            VectorXd::Constant(unknowns_.arcs + 1, length), read_end(size));
  }

  // A control in which H is not convex must stay at one bound throughout the arc, and is held there. Returns false if
  // such a control does not.
  bool read_arc(double from, double to) {
    const Bounds<double> bounds = problem_.control_bounds();
    const VectorXd middle = guess_.control((from + to) / 2);
    const VectorXd nearest = (middle.array() - bounds.lower.array() < bounds.upper.array() - middle.array())
                                 .select(bounds.lower, bounds.upper);
    Eigen::ArrayX<bool> convex = Eigen::ArrayX<bool>::Constant(middle.size(), true);
    Eigen::ArrayX<bool> saturated = nearest.array().isFinite();
    for (int k = 1; k < parts_of_arc; ++k) {
      const Hamiltonian::Point at = guess_at(from + (to - from) * k / parts_of_arc);
      const VectorXd curvature = hamiltonian_.curvature(at);
      convex = convex && curvature.array() > 0;
      saturated =
          saturated && (at.u - nearest).array().abs() <=
                           saturation_margin * (bounds.upper - bounds.lower).array().min(1 + nearest.array().abs());
      unknowns_.curvature = unknowns_.curvature.cwiseMax(curvature);
    }
    unknowns_.held.emplace_back(convex.select(VectorXd::Constant(middle.size(), not_a_number), nearest));
    return (convex || saturated).all();
  }

  // Finds the active terminal constraints and a guess for nu, and returns the size of each.
  VectorXd read_end(const VectorXd& size) {
    const Hamiltonian::Point at = guess_at(guess_.final_time);
    const double length = guess_.final_time - problem_.start;
    const MatrixXd end = hamiltonian_.at_end(at.x, {}, at.t);
    const VectorXd scale = stack(size.head(n_), length);
    MatrixXd normals = (end.bottomRightCorner(problem_.terminal_count(), n_ + 1) * scale.asDiagonal()).transpose();
    const VectorXd reach = normals.cwiseAbs().colwise().sum().cwiseMax(least_divisor);
    for (Index k = 0; k < reach.size(); ++k) {
      unknowns_.active.push_back(problem_.is_equality[k] || end(k + 1, 0) >= -active_margin * reach[k]);
      normals.col(k) *= unknowns_.active.back() ? 1 : 0;
    }
    unknowns_.free_end =
        at.t > problem_.earliest_end + limit_margin * length && at.t < problem_.latest_end - limit_margin * length;
    if (reach.size() > 0) {
      const Index rows = unknowns_.free_end ? n_ + 1 : n_;
      const VectorXd mismatch =
          (stack(at.w, -hamiltonian_(at).h) - end.row(0).tail(n_ + 1).transpose()).cwiseProduct(scale);
      unknowns_.z.tail(reach.size()) = nearest_solution(normals.topRows(rows), mismatch.head(rows));
    }
    return size.head(n_).cwiseProduct(size.tail(n_)).maxCoeff() * reach.cwiseInverse();
  }

  const ControlModel& problem_;
  Hamiltonian& hamiltonian_;
  const Candidate& guess_;
  ShootingUnknowns& unknowns_;
  Index n_;
};

}  // namespace costate::detail
