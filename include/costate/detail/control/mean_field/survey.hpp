// Measures how far a characteristic is from the maximum principle, by the gap
//
//   integral of  <H(u)> - min over v of <H(v)>  dt.
//
// If the problem is convex, the cost exceeds its least value by no more than that. The control v that minimises <H>
// also shows where the mesh needs a knot: where v reaches a bound, where it jumps, and where the model branches on the
// time.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <utility>
#include <vector>

#include "costate/detail/control/mean_field/mean_hamiltonian.hpp"
#include "costate/detail/control/mean_field/unknowns.hpp"

namespace costate::detail::cloud {

class Survey {
 public:
  // H at one time, which stands for the stretch around it. Times are shares of the span.
  struct Sample {
    double at;
    double from;
    double to;
    VectorXd present;
    MeanHamiltonian::Least least;
  };

  struct Junction {
    double at;
    Knot knot;
    Index control = 0;  // that jumps, from the one value to the other
    double before = 0;
    double after = 0;
  };

  struct Interval {
    double gap = 0;
    std::vector<Sample> samples{};
    std::vector<Junction> junctions{};
  };

  struct Findings {
    double gap = 0;
    double linear_gap = 0;  // the part of it from where H is linear in the control
    double stake = 0;       // the integral of that of H
    std::vector<Interval> intervals{};
  };

  Survey(Crossing& crossing, MeanHamiltonian& hamiltonian, const Characteristic& path, const Bounds<double>& bounds)
      : crossing_(crossing),
        hamiltonian_(hamiltonian),
        path_(path),
        bounds_(bounds),
        sizes_(sizes_of(path.control, bounds)),
        search_(bounds, sizes_) {}

  Findings run() && {
    for (Index k = 0; k < path_.control.intervals(); ++k) {
      findings_.intervals.push_back(inspect(k));
    }
    return std::move(findings_);
  }

  // The least H at the start, which is the one in the HJB equation.
  MeanHamiltonian::Least at_start() {
    return hamiltonian_.least({path_.start, *path_.particles, path_.x(0), path_.w(0)}, path_.control.at(0), {}, sizes_,
                              search_, searches_at_start);
  }

 private:
  // An interval is sampled at the ends of this many parts, which is more than a polynomial of the control can fit.
  static constexpr Index parts = order + 1;
  // The samples at the ends lie this share inside, since the model may branch at a knot.
  static constexpr double margin = 1e-9;
  // Along the way one search for each sample suffices, since a valley that lasts is sought many times.
  static constexpr int searches_at_start = 5;
  // If a control leaves one bound and reaches the other within this share of a part, it jumps.
  static constexpr double sharpness = 1e-3;
  // A polynomial that follows a jump is closer to it than this share of the jump, in the mean.
  static constexpr double singular_distance = 0.2;

  // Chebyshev's points, which are densest at the ends, where the error of a polynomial is largest.
  static double node(Index j) {
    return (1 - std::cos(std::numbers::pi * static_cast<double>(std::clamp<Index>(j, 0, parts)) / parts)) / 2;
  }

  [[nodiscard]] double share(Index k, double within) const {
    return path_.control.knot(k) + within * path_.control.length(k);
  }

  [[nodiscard]] Leg part_of(Index k, Index j) const {
    const Piece head{0, Knot::plain, path_.control[k].halves(node(j + 1)).first};
    return {head.halves(node(j) / node(j + 1)).second, path_.time(share(k, node(j))),
            path_.leg(k).length * (node(j + 1) - node(j))};
  }

  // The cloud at each node of an interval. Only those of one interval are in memory at a time.
  std::vector<Moment> moments_of(Index k) {
    const Particles& particles = *path_.particles;
    std::vector<MatrixXd> states{path_.x(k)};
    VectorXd unused = VectorXd::Zero(particles.size());
    for (Index j = 0; j + 1 < parts; ++j) {
      states.push_back(crossing_.forward(part_of(k, j), particles, states.back(), unused));
    }
    states.push_back(path_.x(k + 1));
    std::vector<Moment> moments;
    MatrixXd w = path_.w(k + 1);
    for (Index j = parts; j >= 0; --j, states.pop_back()) {
      if (j < parts) {
        w = j == 0 ? path_.w(k) : crossing_.backward(part_of(k, j), particles, states.back(), w, unused);
      }
      moments.emplace_back(path_.time(share(k, std::clamp(node(j), margin, 1 - margin))), particles, states.back(), w);
    }
    std::ranges::reverse(moments);
    return moments;
  }

  Interval inspect(Index k) {
    const std::vector<Moment> moments = moments_of(k);
    Interval interval;
    for (Index j = 0; j <= parts; ++j) {
      const VectorXd u = bounds_.project(path_.control[k].at(node(j)));
      const Sample& sample = interval.samples.emplace_back(
          Sample{share(k, node(j)), share(k, (node(j - 1) + node(j)) / 2), share(k, (node(j) + node(j + 1)) / 2), u,
                 hamiltonian_.least(moments[j], u, hint_, sizes_, search_, 1)});
      hint_ = sample.least.is_leap ? sample.least.control : VectorXd();
      const double gap = sample.least.fall * (sample.to - sample.from) * path_.span;
      interval.gap += gap;
      findings_.gap += gap;
      findings_.stake += sample.least.stake * (sample.to - sample.from) * path_.span;
      findings_.linear_gap += sample.least.is_linear ? gap : 0;
    }
    find_branch(moments, interval);
    for (Index i = 0; i < sizes_.size(); ++i) {
      find_contacts(moments, i, interval);
    }
    return interval;
  }

  // Finds by bisection one time at which the model branches.
  void find_branch(const std::vector<Moment>& moments, Interval& interval) {
    const auto branch = [&](double t) { return hamiltonian_.branch_at(moments[0], interval.samples[0].present, t); };
    const std::size_t first = branch(moments[0].t);
    const auto other = std::ranges::find_if(moments, [&](const Moment& at) { return branch(at.t) != first; });
    if (other != moments.end()) {
      const double t = find_change(branch, moments[0].t, other->t).second;
      interval.junctions.push_back({(t - path_.start) / path_.span, Knot::fixed});
    }
  }

  // Finds where the best value of control i reaches or leaves a bound. There the slope of H at that bound is zero.
  void find_contacts(const std::vector<Moment>& moments, Index i, Interval& interval) {
    // On a singular arc the best control goes to and fro with the errors of the costate, and shows no junction.
    double distance = 0;
    for (const Sample& sample : interval.samples) {
      distance += std::abs(sample.least.control[i] - sample.present[i]) * (sample.to - sample.from);
    }
    const double length = interval.samples.back().to - interval.samples.front().from;
    if (distance > singular_distance * (bounds_.upper[i] - bounds_.lower[i]) * length) {
      return;
    }
    for (std::size_t j = 0; j < parts; ++j) {
      const Sample& left = interval.samples[j];
      const Sample& right = interval.samples[j + 1];
      std::vector<double> times;
      for (const double bound : {bounds_.lower[i], bounds_.upper[i]}) {
        if ((left.least.control[i] == bound) != (right.least.control[i] == bound)) {
          const auto slope = [&](const Moment& at, VectorXd u) {
            u[i] = bound;
            return hamiltonian_.slope(at, u)[i];
          };
          const double first = slope(moments[j], left.least.control);
          const double zero = first / (first - slope(moments[j + 1], right.least.control));
          times.push_back(std::lerp(left.at, right.at, zero > 0 && zero < 1 ? zero : 0.5));
        }
      }
      if (times.size() == 2 && std::abs(times[1] - times[0]) < sharpness * (right.at - left.at)) {
        interval.junctions.push_back({times[0], Knot::jump, i, left.least.control[i], right.least.control[i]});
      } else {
        std::ranges::for_each(times, [&](double time) { interval.junctions.push_back({time, Knot::plain}); });
      }
    }
  }

  Crossing& crossing_;
  MeanHamiltonian& hamiltonian_;
  const Characteristic& path_;
  const Bounds<double>& bounds_;
  VectorXd sizes_;
  ControlSearch search_;
  Findings findings_;
  VectorXd hint_;  // the valley to which the latest sample has leapt, if any
};

}  // namespace costate::detail::cloud
