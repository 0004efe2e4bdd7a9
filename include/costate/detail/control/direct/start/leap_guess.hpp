// A guess and a mesh from which collocation goes on, once Pontryagin's check has found better controls far away. No
// local method carries a control from one valley of H to another, or moves a jump between them across the nodes of a
// mesh. So the guess makes the leaps, and each of its jumps gets a movable seam, which makes its time an unknown.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/direct/mesh/mesh.hpp"
#include "costate/detail/control/principle/leaps.hpp"

namespace costate::detail {

class LeapGuess {
 public:
  // Only the cells whose indices are `chosen` leap.
  LeapGuess(const Candidate& present, const Leaps& leaps, std::span<const std::size_t> chosen)
      : present_(present), cells_(leaps.cells()) {
    for (Leaps::Found& cell : cells_) {
      cell.is_leap = false;
    }
    for (const std::size_t k : chosen) {
      cells_[k].is_leap = true;
    }
  }

  [[nodiscard]] Curve control() const {
    return [cells = cells_, otherwise = present_.control](double t) {
      const Leaps::Found& cell =
          *(std::ranges::upper_bound(cells.begin() + 1, cells.end(), t, {}, &Leaps::Found::from) - 1);
      return cell.is_leap ? cell.best : otherwise(t);
    };
  }

  [[nodiscard]] Mesh mesh(Phases phases, Index intervals) const {
    std::vector<double> junctions;
    for (std::size_t k = 1; k < cells_.size(); ++k) {
      const bool same_phase = phase_at(present_, std::midpoint(cells_[k - 1].from, cells_[k - 1].to)) ==
                              phase_at(present_, std::midpoint(cells_[k].from, cells_[k].to));
      if (same_phase && jumps_between(cells_[k - 1], cells_[k])) {
        junctions.push_back(cells_[k].from);
      }
    }
    return even_mesh(phases, present_, junctions.size() > most_junctions ? std::vector<double>() : junctions,
                     intervals);
  }

 private:
  [[nodiscard]] bool jumps_between(const Leaps::Found& before, const Leaps::Found& after) const {
    if (!before.is_leap && !after.is_leap) {
      return std::ranges::any_of(present_.switch_times, [&](double t) {
        return 2 * t > before.from + before.to && 2 * t <= after.from + after.to;
      });
    }
    // Two controls that are nearer to each other than half a leap lie in one valley.
    const auto chosen = [](const Leaps::Found& cell) { return cell.is_leap ? cell.best : cell.present; };
    const double leap = std::max((chosen(before) - before.present).norm(), (chosen(after) - after.present).norm());
    return 2 * (chosen(after) - chosen(before)).norm() > leap;
  }

  const Candidate& present_;
  std::vector<Leaps::Found> cells_;
};

}  // namespace costate::detail
