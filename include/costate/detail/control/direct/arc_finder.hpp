// Reads from a control on a grid where it stays at a bound, and so where it may jump.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "costate/control_grid.hpp"
#include "costate/detail/control/direct/mesh.hpp"
#include "costate/detail/optimize/bounds.hpp"

namespace costate::detail {

class ArcFinder {
 public:
  ArcFinder(const ControlGrid& control, const Bounds<double>& bounds) : control_(control), bounds_(bounds) {}

  // Returns a mesh with a phase wherever one of the controls that `may_jump` stays at a bound or stays off them.
  [[nodiscard]] Mesh find(const Eigen::ArrayX<bool>& may_jump, Index intervals) const {
    const VectorXd& times = control_.times;
    const double length = times[times.size() - 1] - times[0];
    std::vector<std::vector<Run>> runs(static_cast<std::size_t>(may_jump.size()));
    Mesh mesh{{times[0]}, {}};
    for (Index j = 0; j < may_jump.size(); ++j) {
      runs[j] = may_jump[j] ? runs_of(j) : std::vector<Run>{{not_a_number, 0, 0, infinity}};
      for (const Run& run : runs[j]) {
        mesh.times.push_back(std::min(run.end, times[times.size() - 1]));
      }
    }
    std::ranges::sort(mesh.times);
    mesh.times.erase(std::unique(mesh.times.begin(), mesh.times.end(),
                                 [&](double a, double b) { return b - a < shortest_phase * length; }),
                     mesh.times.end());
    mesh.times.back() = times[times.size() - 1];
    for (std::size_t k = 1; k < mesh.times.size(); ++k) {
      VectorXd held(may_jump.size());
      for (Index j = 0; j < held.size(); ++j) {
        held[j] = std::ranges::find_if(runs[j], [&](const Run& run) {
                    return 2 * run.end > mesh.times[k - 1] + mesh.times[k];
                  })->bound;
      }
      mesh.add_phase(intervals, held);
    }
    return mesh;
  }

 private:
  // Switches of different controls that are closer than this share of the span are taken as one.
  static constexpr double shortest_phase = 1e-4;
  // A control counts as at a bound within this share of its range, since Ipopt's solution stays slightly inside.
  static constexpr double bound_margin = 1e-3;

  // Consecutive nodes at which a control stays at one bound, or stays off both.
  struct Run {
    double bound;  // NaN between the bounds
    Index first_node;
    Index last_node;
    double end;  // the time at which the next run takes over
  };

  static bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

  [[nodiscard]] double bound_at(Index node, Index j) const {
    const double u = control_.values(node, j);
    const double margin =
        bound_margin * std::min(bounds_.upper[j] - bounds_.lower[j], 2 * control_.values.col(j).cwiseAbs().maxCoeff());
    if (u - bounds_.lower[j] <= margin || bounds_.upper[j] - u <= margin) {
      return u - bounds_.lower[j] <= margin ? bounds_.lower[j] : bounds_.upper[j];
    }
    return not_a_number;
  }

  [[nodiscard]] std::vector<Run> runs_of(Index j) const {
    const Index count = control_.times.size();
    std::vector<Run> runs;
    for (Index node = 0; node < count; ++node) {
      double bound = bound_at(node, j);
      // A singular control rings, and may touch a bound for one node.
      if (node > 0 && node + 1 < count && std::isnan(bound_at(node - 1, j)) && std::isnan(bound_at(node + 1, j))) {
        bound = not_a_number;
      }
      if (runs.empty() || !same(runs.back().bound, bound)) {
        runs.push_back({bound, node, node, 0});
      }
      runs.back().last_node = node;
    }
    // One or two nodes on the way from one bound to the other are a jump that the mesh has smeared, and not an arc.
    std::vector<Run> arcs;
    for (std::size_t k = 0; k < runs.size(); ++k) {
      const bool crosses = k > 0 && k + 1 < runs.size() && std::isnan(runs[k].bound) &&
                           runs[k].last_node - runs[k].first_node < 2 && runs[k - 1].bound != runs[k + 1].bound;
      if (!crosses) {
        arcs.push_back(runs[k]);
      }
    }
    for (std::size_t k = 0; k < arcs.size(); ++k) {
      arcs[k].end = k + 1 < arcs.size()
                        ? (control_.times[arcs[k].last_node] + control_.times[arcs[k + 1].first_node]) / 2
                        : infinity;
    }
    return arcs;
  }

  const ControlGrid& control_;
  const Bounds<double>& bounds_;
};

}  // namespace costate::detail
