// Leaves a maximum, a saddle or a point of inflection. Derivatives cannot show the way from a degenerate point, such as
// that of p^3 or -p^4, so F itself is probed along a direction that curvature_test.hpp has cast doubt on. Where the way
// down is curved, or a bound is in the way, a short search from a point beside this one finds it.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "costate/detail/optimize/stationary_point.hpp"

namespace costate::detail {

template <Precision Working>
class SaddleEscape {
  using VectorX = Eigen::VectorX<Working>;

 public:
  // Computes F, and gives infinity where the solve fails.
  using Value = std::function<double(const VectorX&)>;
  // Gives the point that a few steps from this one reach, if F there is below the target.
  using ShortSearch = std::function<std::optional<VectorX>(const VectorX&, double target)>;

  SaddleEscape(const StationaryPoint<Working>& point, Value value, ShortSearch search)
      : point_(point), value_(std::move(value)), search_(std::move(search)) {}

  // Looks for a point where F is clearly lower, by ever more costly means.
  [[nodiscard]] std::optional<VectorX> along(const VectorX& direction) const {
    const Profile forwards = probe(direction);
    if (std::optional<VectorX> lower = nearest_valley(direction, forwards)) {
      return lower;
    }
    const Profile backwards = probe(-direction);
    std::optional<VectorX> lower = nearest_valley(-direction, backwards);
    if (!lower) {
      lower = with_one_sign_changed(direction);
    }
    if (!lower) {
      lower = search_beside(direction, forwards);
    }
    return lower ? lower : search_beside(-direction, backwards);
  }

 private:
  // The change of F at each length along a direction.
  using Profile = std::map<Working, Working>;

  // Lengths are in units of the sizes of the variables. Those are only a guess for a variable near zero, so the lengths
  // range this far to either side of 1.
  static constexpr double range = 0x1p36;
  // Each length is the coarse ratio times the one before until F begins to change, and the fine ratio from then on.
  static constexpr double coarse_ratio = 64;
  static constexpr double fine_ratio = 4;
  // Each change of sign costs a profile. So only this many are tried, and only for entries of the direction that are
  // above the given share of their sizes.
  static constexpr int most_sign_changes = 4;
  static constexpr double least_entry = 0.1;
  // A short search starts where F has risen by at most this share, so that it stays in the same basin.
  static constexpr double rise_share = 0.01;
  // Where F is zero, or rises too fast for that, it starts at this length.
  static constexpr double usual_length = 1.0 / 16;

  [[nodiscard]] VectorX moved(const VectorX& step) const { return point_.bounds.mirror(point_.at.p + step); }
  [[nodiscard]] double change_at(const VectorX& step) const { return value_(moved(step)) - point_.at.value; }
  [[nodiscard]] bool is_gain(double change) const { return change < -point_.least_gain; }
  [[nodiscard]] bool is_felt(double change) const { return std::abs(change) > point_.least_gain; }

  // Tries growing lengths, because a solve far from the point may be slow. It ends at the first gain, or else at the
  // length 1, or beyond that at the first change of F.
  [[nodiscard]] Profile probe(const VectorX& direction) const {
    Profile profile;
    bool is_coarse = true;
    for (double length = 1 / range; length <= range;) {
      const double change = change_at(length * direction);
      if (is_coarse && is_felt(change) && !is_gain(change)) {
        // The valley of a high power is so narrow that the last coarse step may have passed over it.
        is_coarse = false;
        length *= fine_ratio / coarse_ratio;
        continue;
      }
      profile[length] = change;
      if (is_gain(change) || std::isinf(change) || (is_felt(change) && length >= 1)) {
        break;
      }
      length *= is_coarse ? coarse_ratio : fine_ratio;
    }
    return profile;
  }

  // If the profile ends in a gain, this goes on while F falls. A search from a point with almost no slope would begin
  // with a leap, and could pass over the nearest minimum.
  [[nodiscard]] std::optional<VectorX> nearest_valley(const VectorX& direction, const Profile& profile) const {
    auto [length, change] = std::pair<double, double>(*profile.rbegin());
    if (!is_gain(change)) {
      return std::nullopt;
    }
    while (length < range) {
      const double next = change_at(2 * length * direction);
      if (!(next < change)) {
        break;
      }
      length *= 2;
      change = next;
    }
    return moved(length * direction);
  }

  // A product such as p1 p2 p3 p4 has the same sign in opposite directions, and changes it with one of its factors.
  [[nodiscard]] std::optional<VectorX> with_one_sign_changed(const VectorX& direction) const {
    const auto is_factor =
        (point_.at.gradient.array() == 0 && direction.array().abs() > least_entry * point_.sizes.array()).eval();
    if (is_factor.count() < 2) {
      return std::nullopt;
    }
    std::optional<VectorX> lower;
    for (Eigen::Index i = 0, tried = 0; !lower && i < direction.size(); ++i) {
      if (is_factor[i] && ++tried <= most_sign_changes) {
        VectorX other = direction;
        other[i] = -other[i];
        lower = nearest_valley(other, probe(other));
      }
    }
    return lower;
  }

  [[nodiscard]] std::optional<VectorX> search_beside(const VectorX& direction, const Profile& profile) const {
    double length = 0;
    for (const auto& [distance, change] : profile) {
      if (distance > 1 || change > rise_share * point_.at.size()) {
        break;
      }
      length = distance;
    }
    return search_(moved((length > 0 ? length : usual_length) * direction), point_.at.value - point_.least_gain);
  }

  const StationaryPoint<Working>& point_;
  Value value_;
  ShortSearch search_;
};

}  // namespace costate::detail
