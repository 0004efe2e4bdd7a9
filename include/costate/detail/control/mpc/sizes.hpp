// The sizes against which steps, errors and penalties are measured, so that nothing depends on the user's units.
//
// The size of a variable is its extent in the plan. A variable that is at rest has none, so each also has a floor: a
// share of the least change of it that matters, be it to the cost, to its bounds, or to a state that it drives.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/control/mpc/stage_program.hpp"

namespace costate::detail::mpc {

class Sizes {
 public:
  explicit Sizes(const StageProgram& program)
      : program_(program),
        variables_(program.variables()),
        extents_(program.variables()),
        peaks_(program.variables()),
        first_curvatures_(program.variables(), infinity),
        slopes_(program.variables()),
        reaches_(program.variables()),
        repairs_(program.variables()),
        gradient_(program.variables()),
        later_gradient_(program.states()),
        rows_(program.rows().size(), 1.0) {}

  [[nodiscard]] const Buffer<double>& variables() const { return variables_; }

  // How much a constraint changes over the sizes of the variables.
  [[nodiscard]] const Buffer<double>& rows() const { return rows_; }

  // Likewise for the cost, and its share for one interval.
  [[nodiscard]] double cost() const { return cost_; }
  [[nodiscard]] double stage_cost() const { return cost_ / static_cast<double>(program_.horizon().intervals); }

  // Before there are derivatives. A variable that is zero then has no size.
  void guess(const StageArray& z) {
    measure_extents(z, true);
    variables_ = extents_;
    cost_ = infinity;
    std::fill(first_curvatures_.begin(), first_curvatures_.end(), infinity);
  }

  // The first call of a search must say so.
  void update(const StageArray& z, const ProgramValues& values, bool is_first) {
    measure_cost(z, values, is_first);
    measure_reaches(z);
    for (std::size_t j = 0; j < variables_.size(); ++j) {
      const double size = std::max(extents_[j], reaches_[j] < infinity ? floor_share * reaches_[j] : 0);
      variables_[j] = size > 0 ? size : 1;
    }
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      rows_[row] = size_of_row(row, values.constraints.row(row));
    }
  }

  // The sizes of a solution stay in memory, so that later ones need not chase a state that has come to rest.
  void remember(double cost) {
    for (std::size_t j = 0; j < peaks_.size(); ++j) {
      peaks_[j] = std::max(peaks_[j], extents_[j]);
    }
    peak_cost_ = std::max(peak_cost_, std::min(measured_cost_, cost == 0 ? infinity : most_memory * std::abs(cost)));
  }

 private:
  // Far from its origin a variable is measured by this many times the distance that it moves, but at least by a share
  // of its magnitude that stays clear of rounding.
  static constexpr double distances = 10;
  static constexpr double magnitude_share = 1e-5;
  // This share of the largest size in any earlier solution is kept, and its square of the cost.
  static constexpr double memory_share = 1e-2;
  // The size of a cost is remembered as at most this many times its value. One plan with huge derivatives would
  // otherwise loosen the tolerance for good.
  static constexpr double most_memory = 1e3;
  // Within one search the size of the cost may fall this far, and no further, since the optimum may be zero. That
  // leaves room for a wild guess or iterate.
  static constexpr double search_share = 1e-36;
  // The floor is this share of the reach, since a plan that moves a variable at all mostly moves it that far.
  static constexpr double floor_share = 0.1;
  // A constraint that is flat is measured by this share of its distance from zero.
  static constexpr double distance_share = 1e-2;

  [[nodiscard]] std::size_t intervals() const { return program_.horizon().intervals; }

  void measure_extents(const StageArray& z, bool by_magnitude) {
    for (std::size_t j = 0; j < extents_.size(); ++j) {
      double low = z.row(j)[0];
      double high = low;
      for (std::size_t k = 1; k <= intervals(); ++k) {
        low = std::min(low, z.row(j)[k]);
        high = std::max(high, z.row(j)[k]);
      }
      const double magnitude = std::max(-low, high);
      const double extent = std::clamp(distances * (high - low), magnitude_share * magnitude, magnitude);
      extents_[j] = std::max(by_magnitude && low == high ? magnitude : extent, memory_share * peaks_[j]);
    }
  }

  // Measures the cost, and by it the change of each variable that would alter the cost by its size.
  void measure_cost(const StageArray& z, const ProgramValues& values, bool is_first) {
    const ConstraintGroup& last = program_.group(Site::final_node);
    const auto count = static_cast<double>(intervals());
    const auto curvature = [&](std::size_t j) {
      return count * program_.dynamics().largest_curvature(j, intervals()) + last.derivatives.largest_curvature(j, 1);
    };
    double change = 0;
    measure_extents(z, true);
    for (std::size_t j = 0; j < slopes_.size(); ++j) {
      slopes_[j] = count * program_.dynamics().largest_slope(program_.states(), j, intervals()) +
                   last.derivatives.largest_slope(last.rows, j, 1);
      change += slopes_[j] * extents_[j];
    }
    measure_extents(z, false);
    for (std::size_t j = 0; j < slopes_.size(); ++j) {
      // Later curvatures grow with the multipliers, whose limits in turn grow with this size.
      first_curvatures_[j] = first_curvatures_[j] < infinity ? first_curvatures_[j] : curvature(j);
      change += std::min(first_curvatures_[j], curvature(j)) * extents_[j] * extents_[j] / 2;
    }
    double repair = infinity;
    const Buffer<double>& changes = repairs(values.constraints);
    for (std::size_t j = program_.states(); j < slopes_.size(); ++j) {
      if (changes[j] < infinity) {
        repair =
            std::min(repair, changes[j] * (slopes_[j] + std::min(first_curvatures_[j], curvature(j)) * changes[j] / 2));
      }
    }
    change += repair < infinity ? repair : 0;
    measured_cost_ = change;
    search_cost_ = is_first ? 0 : std::max(search_cost_, cost_);
    cost_ = std::max({change, search_share * search_cost_, memory_share * memory_share * peak_cost_});
    cost_ = cost_ > 0 ? cost_ : values.cost != 0 ? std::abs(values.cost) : 1;
    for (std::size_t j = 0; j < slopes_.size(); ++j) {
      reaches_[j] = 2 * cost_ / (slopes_[j] + std::sqrt(slopes_[j] * slopes_[j] + 2 * curvature(j) * cost_));
    }
  }

  // The change of each control, at all times, that would mend the hard constraint which is broken most. Without it, a
  // plan that costs nothing would give the constraints no price.
  const Buffer<double>& repairs(const StageArray& constraints) {
    const std::size_t n = program_.states();
    std::fill(repairs_.begin(), repairs_.end(), infinity);
    const Violation worst = program_.violation(constraints, rows_);
    if (worst.relative == 0) {
      return repairs_;
    }
    const ConstraintGroup& group = program_.group_of(worst.row);
    for (std::size_t j = 0; j < repairs_.size(); ++j) {
      gradient_[j] = group.derivatives.slope(worst.row - group.first_row, j, worst.column);
      repairs_[j] = std::abs(gradient_[j]);
    }
    for (std::size_t k = group.first_node + worst.column; k-- > 0;) {
      std::copy_n(gradient_.data(), n, later_gradient_.data());
      for (std::size_t j = 0; j < repairs_.size(); ++j) {
        gradient_[j] = 0;
        for (std::size_t i = 0; i < n; ++i) {
          gradient_[j] += later_gradient_[i] * program_.dynamics().slope(i, j, k);
        }
        repairs_[j] += j < n ? 0 : std::abs(gradient_[j]);
      }
    }
    for (std::size_t j = n; j < repairs_.size(); ++j) {
      repairs_[j] = repairs_[j] > 0
                        ? std::min(std::abs(constraints.row(worst.row)[worst.column]) / repairs_[j], half_room(j))
                        : infinity;
    }
    return repairs_;
  }

  // Between the bounds of a control, unless they are equal.
  [[nodiscard]] double half_room(std::size_t j) const {
    const Bounds<double>& bounds = program_.control_bounds();
    const double room = bounds.upper.data()[j - program_.states()] - bounds.lower.data()[j - program_.states()];
    return room > 0 ? room / 2 : infinity;
  }

  // Lowers the reaches by the bounds and by the dynamics. No state gets more than its causes can give it.
  void measure_reaches(const StageArray& z) {
    const std::size_t n = program_.states();
    for (std::size_t j = n; j < reaches_.size(); ++j) {
      reaches_[j] = std::min(reaches_[j], half_room(j));
    }
    const auto coupling = [&](std::size_t i, std::size_t j) {
      return i == j ? 0 : program_.dynamics().largest_slope(i, j, intervals());
    };
    for (std::size_t j = 0; j < reaches_.size(); ++j) {
      for (std::size_t i = 0; i < n; ++i) {
        reaches_[j] = std::min(reaches_[j], reaches_[i] / coupling(i, j));
      }
    }
    for (std::size_t i = n; i-- > 0;) {
      double reach = 0;
      for (std::size_t j = 0; j < reaches_.size(); ++j) {
        reach += coupling(i, j) * (reaches_[j] < infinity ? reaches_[j] : extents_[j]);
      }
      reach = std::max(static_cast<double>(intervals()) * reach, std::abs(z.row(i)[0]));
      reaches_[i] = reach > 0 ? std::min(reaches_[i], reach) : reaches_[i];
    }
  }

  // A row is measured where it is nearest to being broken, or broken most.
  [[nodiscard]] double size_of_row(std::size_t row, const double* values) const {
    const ConstraintGroup& group = program_.group_of(row);
    const ConstraintRow& given = program_.rows()[row];
    const double* const worst = std::max_element(values, values + group.columns,
                                                 [&](double a, double b) { return given.excess(a) < given.excess(b); });
    double change = 0;
    for (std::size_t j = 0; j < variables_.size(); ++j) {
      change += variables_[j] *
                std::abs(group.derivatives.slope(row - group.first_row, j, static_cast<std::size_t>(worst - values)));
    }
    const double distance = given.kind == ConstraintRow::Kind::control_bound ? 0 : std::abs(*worst);
    const double size = std::max({change, given.excess(*worst), distance_share * distance});
    return size > 0 ? size : 1;
  }

  const StageProgram& program_;
  Buffer<double> variables_;
  Buffer<double> extents_;
  Buffer<double> peaks_;
  Buffer<double> first_curvatures_;
  Buffer<double> slopes_;   // of the cost, over the whole horizon
  Buffer<double> reaches_;  // the least change of each variable that matters
  Buffer<double> repairs_;
  Buffer<double> gradient_;        // of one constraint, with respect to z at a node
  Buffer<double> later_gradient_;  // and to x at the next
  Buffer<double> rows_;
  double cost_ = infinity;
  double measured_cost_ = 0;  // before any floor
  double search_cost_ = 0;
  double peak_cost_ = 0;
};

}  // namespace costate::detail::mpc
