// Follows one side of one profile. The parameter is held at one value after another, and the others are fitted again
// from a point on the line through the last two results.
//
// The root r of the rise is nearly linear in the parameter. So each step is chosen by the secant to raise r by a fixed
// amount, or to the quantile if that is nearer. A step that raises r much more is taken again shorter, since its search
// may have lost the valley. A search can only overestimate the profile, which would make the interval too short. So an
// end counts only if the search there converged, and if no search from elsewhere shows that the interval goes on.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/optimize/profile/held_search.hpp"
#include "costate/detail/optimize/profile/ratio_test.hpp"
#include "costate/profile_results.hpp"

namespace costate::detail {

template <Precision Working>
struct ProfileSide {
  std::vector<LocalMinimum<Working>> points{};  // from the estimate outwards, and beginning with it
  IntervalEnd end{};
};

template <Precision Working>
class ProfileWalk {
  using VectorX = Eigen::VectorX<Working>;
  using Point = LocalMinimum<Working>;
  using Kind = IntervalEnd::Kind;

 public:
  // `direction` is -1 or 1.
  ProfileWalk(HeldSearch<Working>& search, const Coordinates<Working>& coordinates, const Minimum<Working>& fit,
              const RatioTest& test, Eigen::Index place, double direction)
      : search_(search),
        coordinates_(coordinates),
        fit_(fit),
        test_(test),
        i_(place),
        direction_(direction),
        origin_(coordinates.to_z(fit.parameters)),
        bound_(direction < 0 ? coordinates.bounds_of_p().lower[place] : coordinates.bounds_of_p().upper[place]),
        rung_(test.quantile / rungs),
        tangent_(VectorX::Zero(origin_.size())) {
    points_.push_back({.parameters = fit.parameters, .value = test.least_value, .converged = true});
    const VectorX slopes = coordinates.slopes(fit.parameters);
    const double error = fit.standard_errors[i_] / slopes[i_];
    const double magnitude = coordinates.magnitudes(origin_)[i_];
    size_ = std::max(magnitude, 1.0);
    step_ = blind_step * (magnitude > 0 ? magnitude : 1);
    if (std::isfinite(error) && error > 0) {
      // Where F has no curvature at its minimum, the standard error is far too large.
      step_ = std::min(rung_ * error, size_);
      size_ = std::max(size_, error);
    }
    if (fit.covariance.size() > 0) {
      tangent_ =
          (fit.covariance.col(i_).cwiseQuotient(slopes) / (slopes[i_] * error * error)).unaryExpr([](double slope) {
            return std::isfinite(slope) ? slope : 0;
          });
    }
    first_step_ = step_;
  }

  ProfileSide<Working> run() && {
    std::optional<IntervalEnd> end;
    for (int trial = 0; !end && trial < most_trials && !search_.has_stopped(); ++trial) {
      end = advance();
      if (end && resume_at_other_minimum()) {
        end.reset();
      }
    }
    if (!end || search_.has_stopped()) {
      end = open(Kind::unknown, search_.has_stopped() ? "stop_if ended the run at " : "the steps ran out at ");
    }
    return {std::move(points_), std::move(*end)};
  }

 private:
  // This many steps lead to the threshold, which is enough for a picture.
  static constexpr double rungs = 6;
  // A step is taken again if it raises r by more than this many rungs.
  static constexpr double most_rungs = 2.5;
  // Without a standard error, the first step is this share of the parameter.
  static constexpr double blind_step = 0.05;
  // From one trial to the next, a step changes by at most these factors.
  static constexpr double fastest_growth = 3;
  static constexpr double fastest_cut = 0.1;
  // A step that must be taken again shrinks at least to this share, or by half if it has just been shrunk.
  static constexpr double slowest_cut = 0.999;
  // On a log scale, one step changes the parameter by at most this factor.
  static constexpr double largest_log_step = 5;
  // An end is placed to this share of the quantile, and so to about this share of its distance from the estimate.
  static constexpr double accuracy = 1e-5;
  // A search on the way stops when the log-likelihood has this little left to gain, which is well within that accuracy.
  static constexpr double negligible_gain = 1e-7;
  // Without a bound, a profile is followed until the parameter has changed by this factor, or this many times its size.
  static constexpr double farthest = 1e6;
  // An ordinary side takes about ten trials, and one that ends at a jump about fifty.
  static constexpr int most_trials = 300;

  [[nodiscard]] const Point& last() const { return points_.back(); }
  [[nodiscard]] double rough_tolerance() const { return negligible_gain * test_.variance; }
  [[nodiscard]] double root(const Point& point) const { return test_.root(point.value); }
  [[nodiscard]] bool is_inside(const Point& point) const { return root(point) < (1 - accuracy) * test_.quantile; }
  [[nodiscard]] bool is_outside(const Point& point) const { return root(point) > (1 + accuracy) * test_.quantile; }

  // How far the point lies from the estimate, in z and in the direction of the walk.
  [[nodiscard]] double distance(const Point& point) const {
    return direction_ * (coordinates_.to_z(point.parameters)[i_] - origin_[i_]);
  }

  // A shorter step than this is not worth taking. Near zero it shrinks, since an end may be decades below the estimate.
  [[nodiscard]] double least_step() const {
    const double travelled = std::max(distance(last()), accuracy * first_step_);
    const double magnitude = coordinates_.magnitudes(coordinates_.to_z(last().parameters))[i_];
    return accuracy * std::clamp(magnitude, travelled / farthest, travelled);
  }

  [[nodiscard]] IntervalEnd open(Kind kind, const std::string& cause, const std::string& detail = "") const {
    const double value = coordinates_.is_log(i_) ? std::max(bound_, 0.0) : bound_;
    return {kind, value, text(cause, last().parameters[i_], detail)};
  }

  // Searches one step beyond the last point.
  std::optional<Point> try_step() {
    const VectorX from = coordinates_.to_z(last().parameters);
    step_ = coordinates_.is_log(i_) ? std::min(step_, std::log(largest_log_step)) : step_;
    VectorX beside = from;
    beside[i_] += direction_ * step_;
    beside = coordinates_.bounds().project(beside);
    step_ = std::abs(beside[i_] - from[i_]);
    VectorX ahead = from + direction_ * step_ * tangent_;
    ahead[i_] = beside[i_];
    return search_.from_lower_of(coordinates_.to_p(ahead), coordinates_.to_p(beside), i_, rough_tolerance());
  }

  // Makes one trial, and returns the end if that is reached.
  std::optional<IntervalEnd> advance() {
    if (last().parameters[i_] == bound_) {
      return open(Kind::bound, "below the threshold at the bound ");
    }
    if (distance(last()) > (coordinates_.is_log(i_) ? std::log(farthest) : farthest * size_) && is_unbounded()) {
      return open(Kind::flat, "below the threshold as far as ");
    }
    std::optional<Point> next = try_step();
    const bool is_shortest = step_ <= least_step();
    if (!next || (!next->converged && !is_inside(*next))) {
      step_ /= 2 * fastest_growth;
      if (is_shortest) {
        return open(Kind::unknown, "no fit succeeds beyond ", ": " + (next ? next->reason : search_.failure()));
      }
      return std::nullopt;
    }
    const double gain = root(*next) - root(last());
    if (!is_shortest && (is_outside(*next) || gain > most_rungs * rung_)) {
      step_ *= std::clamp(wanted_gain() / gain, fastest_cut, std::exchange(was_cut_, true) ? 0.5 : slowest_cut);
      return std::nullopt;
    }
    const double usual_step = step_;
    accept(std::move(*next));
    step_ *= std::min(fastest_growth, gain > 0 ? wanted_gain() / gain : infinity);
    step_ = std::max(step_, least_step());
    return is_inside(last()) ? std::nullopt : confirm_end(std::max(usual_step, distance(last()) / (2 * rungs)));
  }

  [[nodiscard]] bool is_unbounded() const {
    return std::isinf(direction_ < 0 ? coordinates_.bounds().lower[i_] : coordinates_.bounds().upper[i_]);
  }

  [[nodiscard]] double wanted_gain() const {
    const double rest = test_.quantile - root(last());
    return rest < 1.5 * rung_ ? rest : rung_;
  }

  void accept(Point next) {
    // Over a very short step, the errors of the searches would be all that the secant shows.
    if (step_ > accuracy * rungs * rungs * distance(next)) {
      tangent_ = (coordinates_.to_z(next.parameters) - coordinates_.to_z(last().parameters)) / (direction_ * step_);
    }
    points_.push_back(std::move(next));
    was_cut_ = false;
  }

  // The last point is at the threshold. This tries a full search from there, a rough one from the estimates, and then a
  // step beyond.
  std::optional<IntervalEnd> confirm_end(double step) {
    const IntervalEnd end{Kind::closed, last().parameters[i_]};
    step_ = step;
    VectorX afresh = fit_.parameters;
    afresh[i_] = end.value;
    for (const bool is_afresh : {false, true}) {
      std::optional<Point> other =
          is_afresh ? search_.from(afresh, i_, rough_tolerance()) : search_.from(last().parameters, i_, 0);
      if (other && is_inside(*other)) {
        points_.back() = std::move(*other);
        tangent_.setZero();
        return std::nullopt;
      }
    }
    std::optional<Point> beyond = end.value == bound_ ? std::nullopt : try_step();
    if (beyond) {
      accept(std::move(*beyond));
    }
    return is_inside(last()) ? std::nullopt : std::optional(end);
  }

  // Another start of the fit may have ended farther out, at a minimum that passes the test.
  bool resume_at_other_minimum() {
    for (; other_ < fit_.starts.size() && is_inside(fit_.starts[other_]); ++other_) {
      const Point& other = fit_.starts[other_];
      if (distance(other) > distance(last())) {
        points_.push_back(other);
        tangent_.setZero();
        step_ = first_step_;
        return true;
      }
    }
    return false;
  }

  HeldSearch<Working>& search_;
  const Coordinates<Working>& coordinates_;
  const Minimum<Working>& fit_;
  RatioTest test_;
  Eigen::Index i_;
  double direction_;
  VectorX origin_;   // the fit, in z
  double bound_;     // in p
  double rung_;      // by which a step should raise r
  VectorX tangent_;  // of the valley: dz / dz_i
  std::vector<Point> points_;
  double size_ = 1;  // of the parameter, in z
  double step_ = 0;  // in z
  double first_step_ = 0;
  bool was_cut_ = false;   // the last trial raised r too much
  std::size_t other_ = 0;  // the next of the starts of the fit to look at
};

}  // namespace costate::detail
