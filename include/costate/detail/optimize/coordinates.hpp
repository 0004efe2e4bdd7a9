// The variables z that a search moves:  p = unit * z,  or  p = unit * exp(z)  on a log scale. A fixed parameter has
// equal bounds.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "costate/detail/optimize/bounds.hpp"
#include "costate/detail/optimize/objective/terms.hpp"
#include "costate/minimize_options.hpp"

namespace costate::detail {

// How a parameter on a linear scale is measured: as given, or by its start if that is far from 1. Ipopt needs the
// second, because its tolerances are absolute.
enum class Units { as_given, of_start };

template <Precision Working>
class Coordinates {
  using VectorX = Eigen::VectorX<Working>;

 public:
  Coordinates(const Values& start, const ObjectiveDefinition& objective, const MinimizeOptions& options, Units units)
      : names_(options.names.empty() ? objective.names() : options.names), start_quantile_(options.start_quantile) {
    const auto size = static_cast<std::size_t>(objective.parameters);
    require_size(start, size, "p");
    require_finite(start, "p");
    if (names_.size() != size) {
      misuse("names has ", names_.size(), " entries, expected ", size);
    }
    of_p_ = read_bounds<Working>(options.lower, options.upper, size, EntryNames(names_));
    const std::vector<bool> fixed = selected(options.fixed, "fixed");
    is_log_ = selected(options.log_scale, "log_scale");
    start_ = of_p_.project(to_eigen(start.begin(), size));
    unit_ = VectorX::Ones(start_.size());
    for (Eigen::Index i = 0; i < start_.size(); ++i) {
      if (fixed[static_cast<std::size_t>(i)]) {
        of_p_.lower[i] = of_p_.upper[i] = start_[i] = start.begin()[i];
      }
      choose_unit(i, units);
    }
    of_z_ = {to_z(of_p_.lower), to_z(of_p_.upper)};
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] const Bounds<Working>& bounds() const { return of_z_; }
  [[nodiscard]] const Bounds<Working>& bounds_of_p() const { return of_p_; }
  [[nodiscard]] const VectorX& start_of_p() const { return start_; }
  [[nodiscard]] bool is_log(Eigen::Index i) const { return is_log_[static_cast<std::size_t>(i)]; }
  [[nodiscard]] bool is_fixed(Eigen::Index i) const { return of_p_.lower[i] == of_p_.upper[i]; }

  // Tells for each parameter whether it is selected. `option` is the name of the selection, for messages.
  [[nodiscard]] std::vector<bool> selected(const Selection& selection, const char* option) const {
    return Access::inside(selection).among(names_, option, "parameter", "parameter_names or in MinimizeOptions::names");
  }

  // These coordinates, with p[i] fixed at the value.
  [[nodiscard]] Coordinates holding(Eigen::Index i, double value) const {
    Coordinates held = *this;
    held.is_log_[static_cast<std::size_t>(i)] = false;
    held.unit_[i] = 1;
    held.start_[i] = held.of_p_.lower[i] = held.of_p_.upper[i] = held.of_z_.lower[i] = held.of_z_.upper[i] = value;
    return held;
  }

  // These coordinates, with each parameter on a linear scale measured by its entry of `sizes`, as by a start.
  [[nodiscard]] Coordinates measured_by(const VectorX& sizes) const {
    Coordinates measured = *this;
    for (Eigen::Index i = 0; i < sizes.size(); ++i) {
      measured.unit_[i] = is_log(i) ? unit_[i] : unit_for(sizes[i]);
    }
    measured.of_z_ = {measured.to_z(of_p_.lower), measured.to_z(of_p_.upper)};
    return measured;
  }

  // Whether any z stands for this p. On a log scale only positive numbers have one.
  [[nodiscard]] bool admits(const VectorX& p) const { return to_z(p).allFinite(); }

  // How far one step may move each z.
  [[nodiscard]] VectorX reach() const {
    return VectorX::NullaryExpr(start_.size(),
                                [&](Eigen::Index i) { return is_log(i) ? std::log(largest_log_step) : infinity; });
  }

  [[nodiscard]] VectorX to_z(const VectorX& p) const {
    return VectorX::NullaryExpr(p.size(), [&](Eigen::Index i) { return to_z(i, p[i]); });
  }

  // If z is on a bound, p is exactly on that bound, whatever the rounding of exp.
  [[nodiscard]] VectorX to_p(const VectorX& z) const {
    return VectorX::NullaryExpr(z.size(), [&](Eigen::Index i) {
      if (z[i] <= of_z_.lower[i] || z[i] >= of_z_.upper[i]) {
        return z[i] <= of_z_.lower[i] ? of_p_.lower[i] : of_p_.upper[i];
      }
      return std::clamp(unit_[i] * (is_log(i) ? std::exp(z[i]) : z[i]), of_p_.lower[i], of_p_.upper[i]);
    });
  }

  // Returns dp/dz for each parameter.
  [[nodiscard]] VectorX slopes(const VectorX& p) const {
    return VectorX::NullaryExpr(p.size(), [&](Eigen::Index i) { return is_log(i) ? p[i] : unit_[i]; });
  }

  // The change of each z that changes its parameter by about its own value.
  [[nodiscard]] VectorX magnitudes(const VectorX& z) const {
    return VectorX::NullaryExpr(z.size(), [&](Eigen::Index i) { return is_log(i) ? 1 : std::abs(z[i]); });
  }

  // A change of each z that counts as large. It is positive, also at zero and for a fixed parameter.
  [[nodiscard]] VectorX sizes(const VectorX& z) const {
    const VectorX widths = of_z_.upper - of_z_.lower;
    return (widths.array() > 0).select(magnitudes(z).cwiseMax(1).cwiseMin(widths), 1);
  }

  // Draws a start uniformly between the bounds. A parameter that lacks a bound is drawn from near its given start.
  [[nodiscard]] VectorX random_z(std::mt19937_64& random) const {
    VectorX z = to_z(start_);
    for (Eigen::Index i = 0; i < z.size(); ++i) {
      const double u = random_fraction(random);
      const double lower = of_z_.lower[i];
      const double upper = of_z_.upper[i];
      const double drawn = start_quantile_ ? start_quantile_(static_cast<int>(i), u) : not_a_number;
      if (const double inside = std::clamp(to_z(i, drawn), lower, upper); std::isfinite(inside)) {
        z[i] = inside;
      } else if (std::isfinite(upper - lower)) {
        z[i] = lower + u * (upper - lower);
      } else if (is_log(i) || z[i] == 0) {
        z[i] += (2 * u - 1) * (is_log(i) ? std::log(start_spread) : 1);
      } else {
        z[i] *= std::pow(start_spread, 2 * u - 1);
      }
    }
    return of_z_.mirror(z);
  }

 private:
  // One step changes a parameter on a log scale by at most this factor, because a longer leap lands where F is flat.
  static constexpr double largest_log_step = 100;
  // Without both bounds, a random start lies within this factor of the given one.
  static constexpr double start_spread = 10;
  // With Units::of_start, a start whose binary exponent is beyond this in either direction counts as far from 1.
  static constexpr int largest_plain_exponent = 6;

  void choose_unit(Eigen::Index i, Units units) {
    is_log_[static_cast<std::size_t>(i)] = is_log(i) && !is_fixed(i);
    if (is_log(i) && start_[i] <= 0) {
      misuse(names_[static_cast<std::size_t>(i)], " starts at ", start_[i],
             ", expected a positive number on a log scale");
    }
    if (is_log(i)) {
      unit_[i] = start_[i];
    } else if (units == Units::of_start) {
      unit_[i] = unit_for(start_[i]);
    }
  }

  // A unit is a power of two, which rounds nothing.
  static double unit_for(double size) {
    return size != 0 && std::abs(std::ilogb(size)) > largest_plain_exponent ? std::exp2(std::ilogb(size)) : 1;
  }

  [[nodiscard]] double to_z(Eigen::Index i, double p) const {
    return is_log(i) ? std::log(std::max(p, 0.0) / unit_[i]) : p / unit_[i];
  }

  std::vector<std::string> names_;
  std::function<double(int, double)> start_quantile_;
  std::vector<bool> is_log_;
  Bounds<Working> of_p_;
  Bounds<Working> of_z_;
  VectorX start_;
  VectorX unit_;
};

}  // namespace costate::detail
