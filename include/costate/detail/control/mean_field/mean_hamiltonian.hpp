// The mean of H over a cloud at one time, as a function of the control, and its least value within the bounds.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>

#include "costate/detail/control/mean_field/particles.hpp"
#include "costate/detail/control/mean_field/trust_region.hpp"
#include "costate/detail/control/principle/control_search.hpp"

namespace costate::detail::cloud {

// A cloud with its costates at one time.
struct Moment {
  double t;
  MatrixXd data;  // x, w and the label, with a column for each particle
  const VectorXd* weights;

  Moment(double time, const Particles& particles, const MatrixXd& x, const MatrixXd& w)
      : t(time), data(2 * x.rows() + particles.labels.rows(), x.cols()), weights(&particles.weights) {
    data.topRows(x.rows()) = x;
    data.middleRows(x.rows(), x.rows()) = w;
    data.bottomRows(particles.labels.rows()) = particles.labels;
  }
};

// Narrows the place where `branch` changes down to two neighbouring numbers, by bisection.
inline std::pair<double, double> find_change(const std::function<std::size_t(double)>& branch, double before,
                                             double after) {
  // This many halvings exhaust the digits of the interval, also if the change is at zero.
  constexpr int halvings = 64;
  const std::size_t first = branch(before);
  for (int k = 0; k < halvings; ++k) {
    const double middle = std::midpoint(before, after);
    (branch(middle) == first ? before : after) = middle;
  }
  return {before, after};
}

class MeanHamiltonian {
 public:
  struct Expansion {
    double value;
    double size;  // of its two terms
    VectorXd slope;
    MatrixXd curvature;
  };

  // The least H, and how it compares with H at the present control.
  struct Least {
    VectorXd control;
    double value;
    double fall;
    double size;
    double stake;    // the part of H that is quadratic in the control
    bool is_linear;  // H falls along its slope all the way, as it does on a singular arc
    bool is_leap;    // H falls far more than its slope explains, so no descent would get there
  };

  // The problem must outlive this object.
  MeanHamiltonian(const ControlModel& problem, Backend backend)
      : bounds_(problem.control_bounds()),
        plain_(formula(problem, false), problem.controls + 1, 2 * problem.n + problem.parameters, problem.constants,
               backend),
        expanded_(formula(problem, true), problem.controls + 1, 2 * problem.n + problem.parameters, problem.constants,
                  backend) {}

  void expire() {
    plain_.expire();
    expanded_.expire();
  }

  // Is infinite where the model is not finite.
  double value(const Moment& at, const VectorXd& u) {
    const double h = mean(plain_, at, u, 1)[0];
    return std::isfinite(h) ? h : infinity;
  }

  Expansion expand(const Moment& at, const VectorXd& u) {
    const Index m = u.size();
    const VectorXd all = mean(expanded_, at, u, 2 + m + m * m);
    const VectorXd derivatives = all.tail(m + m * m).array().isFinite().select(all.tail(m + m * m), 0);
    return {all[0], std::abs(all[1]) + std::abs(all[0] - all[1]), derivatives.head(m),
            MatrixXd::Map(derivatives.data() + m, m, m)};
  }

  // H_u, which is NaN where H itself is not finite.
  VectorXd slope(const Moment& at, const VectorXd& u) {
    const VectorXd all = mean(expanded_, at, u, 2 + u.size() + u.size() * u.size());
    return all.segment(2, u.size()).array() + (std::isfinite(all[0]) ? 0 : not_a_number);
  }

  // Returns a number that differs where the first particle's model takes other branches, or other sides of its kinks.
  std::size_t branch_at(const Moment& at, const VectorXd& u, double t) {
    return expanded_.branch_at(stack(u, t), at.data.col(0));
  }

  // Descends from the present control, tries the hint, and lets the search sample all other controls so many times.
  Least least(const Moment& at, const VectorXd& u, const VectorXd& hint, const VectorXd& sizes, ControlSearch& search,
              int searches) {
    const Expansion present = expand(at, u);
    const ControlSearch::Choice near = descend(at, u, present, sizes);
    ControlSearch::Choice best = near;
    const ControlSearch::Cost cost = [&](const VectorXd& v) { return value(at, v); };
    const auto consider = [&](const VectorXd& v) {
      if (const auto other = descend(at, v, expand(at, v), sizes); other.cost < best.cost) {
        best = other;
      }
    };
    if (hint.size() > 0) {
      consider(hint);
    }
    for (int k = 0; k < searches; ++k) {
      if (const auto found = search.least(cost, best); found.cost < best.cost - rounding * present.size) {
        consider(found.u);
      }
    }
    const double fall = present.value - best.cost;
    const VectorXd slope = bounds_.free_variables(u, present.slope).cwiseProduct(present.slope);
    const double explained = slope.cwiseProduct(best.u - u).cwiseAbs().sum();
    return {best.u,
            best.cost,
            fall,
            present.size,
            u.cwiseAbs().dot(present.curvature.cwiseAbs() * u.cwiseAbs()),
            fall > linear_share * explained,
            fall > rounding * present.size + beyond_slope * explained};
  }

 private:
  // A sum over many particles may be off by this share of its terms.
  static constexpr double rounding = 1e-12;
  // A line falls as far as its slope explains, and a parabola half as far.
  static constexpr double linear_share = 0.9;
  // In a leap, H falls this many times as far as its slope explains. That never happens where H is convex.
  static constexpr double beyond_slope = 2;
  // Over a shorter step, relative to the size of the control, H is a quadratic for all purposes.
  static constexpr double short_step = 1e-4;
  // Newton's method takes more steps than this only if H falls without bound.
  static constexpr int most_steps = 30;

  // H as a function of (u, t), and with `expanded` also L and the first two derivatives of H in u.
  static PointFormula formula(const ControlModel& problem, bool expanded) {
    return [&problem, expanded](const Reals& z, const Reals& data) {
      Unstack given(data);
      Reals x = given.take(problem.n);
      const Reals w = given.take(problem.n);
      const Reals u = Unstack(z).take(problem.controls);
      const Arguments at = arguments_of(std::move(x), u, given.take(problem.parameters), z.back());
      const Reals h{problem.hamiltonian(at, w)};
      const Reals slope = expanded ? partials(h, u) : Reals();
      return expanded ? join(h, Reals{problem.running_cost(at)}, slope, partials(slope, u)) : h;
    };
  }

  static VectorXd mean(PointFunction& function, const Moment& at, const VectorXd& u, Index count) {
    const VectorXd z = stack(u, at.t);
    VectorXd sum = VectorXd::Zero(count);
    VectorXd own(count);
    for (Index i = 0; i < at.data.cols(); ++i) {
      if (const double weight = (*at.weights)[i]; weight > 0) {
        const auto [path, inputs] = function.select(z.data(), &at.data(0, i));
        path->value()(inputs, {own.data()});
        for (Index j = 0; j < count; ++j) {
          sum[j] += weight * own[j];
        }
      }
    }
    return sum;
  }

  ControlSearch::Choice descend(const Moment& at, VectorXd u, Expansion here, const VectorXd& sizes) {
    TrustRegion region;
    for (int k = 0; k < most_steps; ++k) {
      const TrustRegion::Proposal step = region.propose(u, here.slope, here.curvature, bounds_, sizes);
      Expansion there = expand(at, step.point);
      if (step.length < short_step && std::abs(here.value - there.value - step.gain) <= rounding * here.size) {
        return {step.point, here.value - step.gain};
      }
      if (region.accepts(step, std::isfinite(there.value) ? here.value - there.value : not_a_number)) {
        u = step.point;
        here = std::move(there);
      }
    }
    return {u, here.value};
  }

  Bounds<double> bounds_;
  PointFunction plain_;
  PointFunction expanded_;
};

}  // namespace costate::detail::cloud
