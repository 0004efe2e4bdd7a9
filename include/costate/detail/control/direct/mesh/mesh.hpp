// The mesh of the direct method. Seams divide its intervals into arcs. The control is smooth within an arc, and may
// jump or turn a corner at a seam. The ends of an arc may be unknowns, and its intervals then stretch with it.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "costate/detail/control/hamiltonian.hpp"

namespace costate::detail {

// What lies at the start of an interval.
enum class Seam {
  none,
  phase,    // the start of a phase
  movable,  // a junction at which the control may jump, and whose time is an unknown
  parked,   // such a junction, which stays where it is for one solve
  corner,   // a junction at which the control is continuous; see corners.hpp
  timed,    // a branch of the model on t
};

// A flag for each limit: the lower bounds of the controls, their upper bounds, and then the path constraints.
using Limits = Eigen::ArrayX<bool>;

struct ControlUses {
  Eigen::ArrayXX<bool> reads;    // whether each limit depends on each control
  Eigen::ArrayX<bool> is_angle;  // whether each control reaches a periodic function
};

struct MeshInterval : TimeSpan {
  Index order;  // the number of its Radau points
  std::size_t phase;
  Seam seam;
  Limits held;        // the limits that are met exactly throughout
  int misses = 0;     // the refinements in a row that have not brought it within the tolerance
  bool lags = false;  // whether its seam would have moved further than one solve allows
};

using Mesh = std::vector<MeshInterval>;

// A first mesh has this order, at which a cold start is cheap and the control cannot swing much.
inline constexpr Index first_order = 3;
// A control that seems to have more junctions than this rings or chatters, and gets no seams for them.
inline constexpr std::size_t most_junctions = 100;

// A mesh of about this many intervals over the phases of a candidate, with a movable seam at each of the `junctions`.
inline Mesh even_mesh(Phases phases, const Candidate& candidate, const std::vector<double>& junctions,
                      Index intervals) {
  // Even the shortest arc has this many intervals, since it may matter as much as a long one.
  constexpr Index least_intervals = 3;
  const double start = phases[0]->problem().start;
  Mesh mesh;
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    const ControlModel& problem = phases[phase]->problem();
    const auto add_arc = [&](const TimeSpan& arc, Seam seam) {
      const double share = arc.length() / (candidate.final_time - start);
      const Index count = std::max<Index>(least_intervals, std::lround(share * static_cast<double>(intervals)));
      const VectorXd times = VectorXd::LinSpaced(count + 1, arc.from, arc.to);
      for (Index k = 0; k < count; ++k) {
        mesh.push_back({{k == 0 ? arc.from : times[k], k + 1 == count ? arc.to : times[k + 1]},
                        first_order,
                        phase,
                        k == 0 ? seam : Seam::none,
                        Limits::Constant(2 * problem.controls + problem.path_count, false)});
      }
    };
    TimeSpan rest = span_of(candidate, start, phase);
    Seam seam = Seam::phase;
    for (const double t : junctions) {
      if (rest.from < t && t < rest.to) {
        add_arc({std::exchange(rest.from, t), t}, std::exchange(seam, Seam::movable));
      }
    }
    add_arc(rest, seam);
  }
  return mesh;
}

// The share of the span that interval k stands for. One that has vanished keeps a little.
inline double weight_of(const Mesh& mesh, std::size_t k) {
  constexpr double least_share = 1e-9;
  return std::max(mesh[k].length() / (mesh.back().to - mesh[0].from), least_share);
}

// The end of the arc that starts with interval `first`.
inline std::size_t end_of_arc(const Mesh& mesh, std::size_t first) {
  do {
    ++first;
  } while (first < mesh.size() && mesh[first].seam == Seam::none);
  return first;
}

// The shares of an arc at which its intervals begin, followed by 1. They are even if the arc is too short for its times
// to tell.
inline VectorXd shares_of_arc(const Mesh& mesh, std::size_t first) {
  // The times of an interval must differ in this share of their magnitude.
  constexpr double resolution = 1e3 * epsilon<double>;
  const auto count = static_cast<Index>(end_of_arc(mesh, first) - first);
  const TimeSpan arc{mesh[first].from, mesh[first + count - 1].to};
  VectorXd shares = VectorXd::LinSpaced(count + 1, 0, 1);
  for (Index k = 1; k < count && arc.length() > resolution * static_cast<double>(count) * std::abs(arc.to); ++k) {
    shares[k] = (mesh[first + k].from - arc.from) / arc.length();
  }
  return shares;
}

inline std::vector<double> lengths_of_phases(const Mesh& mesh) {
  std::vector<double> lengths(mesh.back().phase + 1);
  for (const MeshInterval& interval : mesh) {
    lengths[interval.phase] += interval.length();
  }
  return lengths;
}

// Says for each interval whether its arc is too short to count. The only arc of a phase always counts.
inline std::vector<bool> vanished_intervals(const Mesh& mesh) {
  // An arc that is shorter than this share of its phase has collapsed.
  constexpr double shortest_arc = 1e-6;
  const std::vector<double> lengths = lengths_of_phases(mesh);
  std::vector<bool> vanished;
  while (vanished.size() < mesh.size()) {
    const MeshInterval& first = mesh[vanished.size()];
    const std::size_t end = end_of_arc(mesh, vanished.size());
    vanished.resize(end, mesh[end - 1].to - first.from < shortest_arc * lengths[first.phase]);
  }
  return vanished;
}

// Frees the limits of interval k. A junction beside it then has nothing to place it, so it is parked.
inline void release(Mesh& mesh, std::size_t k) {
  mesh[k].held.setConstant(false);
  for (std::size_t side = k; side <= k + 1 && side < mesh.size(); ++side) {
    mesh[side].seam =
        mesh[side].seam == Seam::movable || mesh[side].seam == Seam::corner ? Seam::parked : mesh[side].seam;
  }
}

// The same mesh with no limit held and no junction movable, on which the solver finds the arcs by itself.
inline Mesh loosened(Mesh mesh) {
  for (std::size_t k = 0; k < mesh.size(); ++k) {
    release(mesh, k);
  }
  return mesh;
}

// The work of one Newton step on an interval, in nanoseconds of a typical processor. Only ratios of it are used. It
// grows more slowly than the cube of the unknowns, because small fronts are not dense.
inline double work_of(Index unknowns) {
  constexpr double factor = 0.6;
  constexpr double power = 2.5;
  constexpr double per_unknown = 200;
  const auto count = static_cast<double>(unknowns);
  return factor * std::pow(count, power) + per_unknown * count;
}

inline double work_of(const Mesh& mesh, const ControlModel& problem) {
  double sum = 0;
  for (const MeshInterval& interval : mesh) {
    sum += work_of(interval.order * (2 * problem.n + interval.held.size() - problem.controls) + problem.n);
  }
  return sum;
}

}  // namespace costate::detail
