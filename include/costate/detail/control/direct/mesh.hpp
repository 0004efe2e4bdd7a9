// The mesh of the direct method. Its phases are divided by times at which a control may jump. Those times are unknowns,
// and the nodes of a phase stretch with it.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"

namespace costate::detail {

struct Phase {
  std::vector<double> nodes;  // from 0 to 1
  VectorXd held;              // the bound at which each control stays, or NaN

  static Phase uniform(Index intervals, VectorXd held) {
    const VectorXd nodes = VectorXd::LinSpaced(intervals + 1, 0, 1);
    return {{nodes.begin(), nodes.end()}, std::move(held)};
  }
};

struct Mesh {
  // A control that seems to have more arcs than this rings or chatters, and gets no phases.
  static constexpr std::size_t most_phases = 100;
  // Even the shortest phase has this many intervals, so that its control can be more than one line.
  static constexpr Index least_intervals = 4;

  std::vector<double> times;  // at both ends of each phase
  std::vector<Phase> phases;

  // Adds the next phase, with its share of `intervals` for the whole span. All times must be in place.
  void add_phase(Index intervals, VectorXd held) {
    const double share = (times[phases.size() + 1] - times[phases.size()]) / (times.back() - times[0]);
    phases.push_back(Phase::uniform(
        std::max<Index>(least_intervals, std::lround(share * static_cast<double>(intervals))), std::move(held)));
  }

  // Whether both meshes hold the same controls at the same bounds, phase by phase.
  [[nodiscard]] bool has_arcs_of(const Mesh& other) const {
    return std::ranges::equal(phases, other.phases, [](const Phase& a, const Phase& b) {
      return (a.held.array() == b.held.array() || (a.held.array().isNaN() && b.held.array().isNaN())).all();
    });
  }

  // Cuts each interval into its number of parts.
  void split(const Eigen::ArrayXi& parts) {
    Index interval = 0;
    for (Phase& phase : phases) {
      std::vector<double> nodes{0};
      for (std::size_t k = 1; k < phase.nodes.size(); ++k, ++interval) {
        for (int part = 1; part <= parts[interval]; ++part) {
          nodes.push_back(std::lerp(phase.nodes[k - 1], phase.nodes[k], 1.0 * part / parts[interval]));
        }
      }
      phase.nodes = std::move(nodes);
    }
  }
};

}  // namespace costate::detail
