// Leaves a place where a violated constraint is flat, as p^4 = 16 is near 0. Derivatives show no way to its limit
// there, so the limit is bracketed along a few rays, by values alone.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "costate/detail/optimize/constrained/constrained_solver.hpp"
#include "costate/detail/optimize/coordinates.hpp"
#include "costate/detail/optimize/stationary_point.hpp"

namespace costate::detail {

class Plateau {
 public:
  Plateau(ConstrainedSolver& solver, const Coordinates<double>& coordinates)
      : solver_(solver), coordinates_(coordinates) {}

  // Returns a point near the limits of the constraints that are violated and flat at p, if it finds one.
  std::optional<Eigen::VectorXd> leave(const Eigen::VectorXd& p) {
    std::optional<Eigen::VectorXd> found;
    for (Eigen::Index k = 0; k < solver_.size(); ++k) {
      succeeds([&] {
        if (const std::optional<Eigen::VectorXd> z = approach(k, found.value_or(p))) {
          found = coordinates_.to_p(*z);
        }
      });
    }
    return found;
  }

 private:
  // A constraint is flat if its tangent reaches the limit only after this many sizes of the parameters.
  static constexpr double flat_distance = 100;
  // A ray is sampled at distances that grow by this factor, from a tiny share of the sizes to a million times them.
  static constexpr double first_distance = 1.0 / 64;
  static constexpr double growth = 4;
  static constexpr int most_samples = 14;
  // Where at most this share of the violation is left, the constraint has a slope. Twice as much ends a ray.
  static constexpr double near_share = 0.5;
  // This many halvings narrow any bracket to its rounding.
  static constexpr int most_halvings = 60;

  struct Violation {
    Eigen::Index constraint;
    double limit;
    double excess;  // of the constraint over the limit, with its sign
  };

  std::optional<Eigen::VectorXd> approach(Eigen::Index k, const Eigen::VectorXd& p) {
    const ConstrainedSolver::Linearized at = solver_.linearize(p);
    const double limit = std::clamp(at.constraints[k], solver_.limits().lower[k], solver_.limits().upper[k]);
    const Violation violation{k, limit, at.constraints[k] - limit};
    const Eigen::VectorXd z = coordinates_.to_z(p);
    const Eigen::VectorXd sizes = coordinates_.sizes(z);
    const Eigen::VectorXd slope =
        at.jacobian.row(k).transpose().cwiseProduct(coordinates_.slopes(p).cwiseProduct(sizes));
    if (!(std::abs(violation.excess) > flat_distance * slope.norm())) {
      return std::nullopt;
    }
    for (const Eigen::VectorXd& ray : rays(violation.excess > 0 ? Eigen::VectorXd(-slope) : slope)) {
      if (std::optional<Eigen::VectorXd> near = follow(violation, z, ray.cwiseProduct(sizes))) {
        return near;
      }
    }
    return std::nullopt;
  }

  // A product such as p1 p2 has the same sign in opposite directions, so the last ray turns one of its factors.
  static std::vector<Eigen::VectorXd> rays(const Eigen::VectorXd& downhill) {
    const Eigen::VectorXd generic = generic_vector<double>(downhill.size()).cwiseAbs();
    std::vector<Eigen::VectorXd> result{generic, -generic, generic};
    result.back()[0] = -generic[0];
    if (const double largest = downhill.cwiseAbs().maxCoeff(); largest > 0) {
      result.insert(result.begin(), downhill / largest);
    }
    return result;
  }

  std::optional<Eigen::VectorXd> follow(const Violation& violation, const Eigen::VectorXd& z,
                                        const Eigen::VectorXd& ray) {
    const auto point = [&](double distance) { return coordinates_.bounds().project(z + distance * ray); };
    double short_of = 0;
    double beyond = infinity;
    double distance = first_distance;
    for (int samples = 0, halvings = 0; samples < most_samples && halvings < most_halvings;) {
      const double left = share_left(violation, point(distance));
      if (std::abs(left) <= near_share) {
        return point(distance);
      }
      if (left > 1 / near_share) {
        break;
      }
      (left > 0 ? short_of : beyond) = distance;
      ++(std::isfinite(beyond) ? halvings : samples);
      distance = std::isfinite(beyond) ? (short_of + beyond) / 2 : growth * distance;
    }
    return std::nullopt;
  }

  // The share of the violation that is left at z. It is negative beyond the limit, and NaN where the model fails.
  double share_left(const Violation& violation, const Eigen::VectorXd& z) {
    double value = not_a_number;
    succeeds([&] { value = solver_.constraint(violation.constraint, coordinates_.to_p(z)); });
    return (value - violation.limit) / violation.excess;
  }

  ConstrainedSolver& solver_;
  const Coordinates<double>& coordinates_;
};

}  // namespace costate::detail
