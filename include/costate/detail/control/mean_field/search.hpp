// Finds the characteristic of least cost through a cloud. Several starts are followed to their local optima on a small
// sample of the particles. Each optimum is then carried through ever larger samples to the cloud itself, where the mesh
// is refined until the gap is within the tolerance.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "costate/control/cloud.hpp"
#include "costate/detail/control/mean_field/control_domain.hpp"
#include "costate/detail/control/mean_field/descent.hpp"
#include "costate/detail/control/mean_field/refinement.hpp"
#include "costate/detail/control/mean_field/starts.hpp"
#include "costate/detail/control/mean_field/verdict.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail::cloud {

// Where the search from one start has got to.
struct Attempt {
  Characteristic path;
  Stop stop = Stop::converged;
  std::string reason{};
  double size = 0;  // of the cost
  double gap = 0;   // relative to that
  int leaps = 0;
  int iterations = 0;
};

class Search {
 public:
  Search(ControlModel problem, MeanFieldOptions options)
      : problem_(std::move(problem)),
        options_(std::move(options)),
        bounds_(problem_.control_bounds()),
        flow_(problem_, options_.solver),
        hamiltonian_(problem_, options_.solver.backend) {}
  Search(const Search&) = delete;
  Search& operator=(const Search&) = delete;
  ~Search() = default;

  [[nodiscard]] const ControlModel& problem() const { return problem_; }
  [[nodiscard]] const MeanFieldOptions& options() const { return options_; }
  [[nodiscard]] int iterations() const { return iterations_; }

  // The first of the levels is the cloud, and the others are its samples. They must outlive the result.
  Attempt run(double t, const std::vector<Particles>& levels) {
    flow_.expire();
    hamiltonian_.expire();
    iterations_ = 0;
    const Particles one = draw_from(levels[0], 1);
    require_smooth_in_control(problem_, hamiltonian_, one, t,
                              range_of_starts(problem_, t, VectorXd::Ones(problem_.controls)));
    reaches_ = reaches_of(problem_, hamiltonian_, probe_of(one, t, 0));
    if (t == problem_.end) {
      return at_final_time(levels[0]);
    }
    std::vector<Attempt> attempts;
    for (std::size_t level = levels.size(); level-- > 0;) {
      sample_ = level + 1 < levels.size() ? &levels[level + 1] : nullptr;
      attempts = carried(attempts, levels[level], level == 0 ? options_.tolerance : rough_tolerance());
      // A control that suits a sample may make another particle fail, and the starts then get another chance.
      if (attempts.empty()) {
        attempts = started(t, levels[level]);
      }
    }
    if (attempts.empty()) {
      std::rethrow_exception(first_failure_);
    }
    std::optional<Attempt> best;
    for (Attempt& attempt : attempts) {
      if (!best || attempt.path.value < best->path.value + close_values * attempt.size) {
        settle(attempt, options_.tolerance, was_carried_);
        if (!best || is_better(attempt, *best, options_.tolerance)) {
          best = std::move(attempt);
        }
      }
    }
    return std::move(*best);
  }

  MeanHamiltonian::Least least_at_start(const Characteristic& path) {
    return Survey(flow_.crossing(), hamiltonian_, path, bounds_).at_start();
  }

 private:
  // A sample differs from its cloud by far more than this, so a closer search on it would be wasted.
  static constexpr double tolerance_of_sample = 1e-5;
  // Optima whose costs differ by less than this share may change their order when their meshes are refined.
  static constexpr double close_values = 1e-3;
  // Controls that differ by less than this share of their size, for all but this share of the time, are on their way to
  // the same optimum.
  static constexpr double close_controls = 0.05;
  // The mesh is changed at most this often.
  static constexpr int most_rounds = 40;
  // A control that needs more leaps than this chatters.
  static constexpr int most_leaps = 5;
  // If not even the best leap lowers the cost, its stretch is shortened by this factor, down to the least share.
  static constexpr double leap_shortening = 8;
  static constexpr double shortest_leap = 1e-3;

  [[nodiscard]] double rough_tolerance() const { return std::max(options_.tolerance, tolerance_of_sample); }
  [[nodiscard]] double noise() const { return noise_of_objective<double>(options_.solver); }

  // Of two optima that cost the same within the tolerance, one that has converged is better.
  static bool is_better(const Attempt& a, const Attempt& b, double tolerance) {
    const auto rank = [&](const Attempt& attempt) {
      return attempt.path.value - (attempt.stop == Stop::converged ? tolerance * std::min(a.size, b.size) : 0);
    };
    return rank(a) < rank(b);
  }

  // No time is left, so the control changes nothing, and the best one is that which minimises H.
  Attempt at_final_time(const Particles& particles) {
    const auto holding = [&](const VectorXd& u) {
      return flow_.follow(particles, problem_.end, {{{0, Knot::fixed, u.replicate(1, order)}}});
    };
    return {holding(least_at_start(holding(problem_.first_control(problem_.end))).control), Stop::converged,
            "the cloud is at the final time"};
  }

  std::optional<Attempt> begin(const Particles& particles, double t, PolynomialControl control, double tolerance) {
    try {
      Attempt attempt{flow_.follow(particles, t, std::move(control))};
      descend(attempt, tolerance);
      return attempt;
    } catch (const Error&) {
      first_failure_ = first_failure_ ? first_failure_ : std::current_exception();
      return std::nullopt;
    }
  }

  std::vector<Attempt> started(double t, const Particles& particles) {
    first_failure_ = nullptr;
    was_carried_ = false;
    std::vector<Attempt> found;
    VectorXd sizes = VectorXd::Ones(problem_.controls);
    for (int number = 0; number < options_.starts; ++number) {
      if (std::optional<Attempt> attempt =
              begin(particles, t, start_number(number, problem_, t, sizes), rough_tolerance())) {
        sizes = found.empty() && attempt->stop == Stop::converged ? sizes_of(attempt->path.control, bounds_) : sizes;
        add_if_new(found, std::move(*attempt));
      }
    }
    std::vector<Attempt> settled;
    for (Attempt& attempt : found) {
      settle(attempt, rough_tolerance(), true);
      add_if_new(settled, std::move(attempt));
    }
    return settled;
  }

  std::vector<Attempt> carried(const std::vector<Attempt>& attempts, const Particles& particles, double tolerance) {
    was_carried_ = true;
    std::vector<Attempt> found;
    for (const Attempt& earlier : attempts) {
      // A search that has failed is costly to go on with, and matters only if it is the best.
      if (earlier.stop != Stop::converged && !found.empty()) {
        continue;
      }
      if (std::optional<Attempt> attempt = begin(particles, earlier.path.start, earlier.path.control, tolerance)) {
        attempt->leaps = earlier.leaps > most_leaps ? earlier.leaps : 0;
        add_if_new(found, std::move(*attempt));
      }
    }
    return found;
  }

  // Keeps the attempts distinct, and the best first.
  void add_if_new(std::vector<Attempt>& attempts, Attempt attempt) const {
    const auto twin = std::ranges::find_if(attempts, [&](const Attempt& other) { return are_alike(attempt, other); });
    if (twin == attempts.end()) {
      attempts.push_back(std::move(attempt));
    } else if (is_better(attempt, *twin, rough_tolerance())) {
      *twin = std::move(attempt);
    }
    std::ranges::sort(attempts, {}, [](const Attempt& each) { return each.path.value; });
  }

  [[nodiscard]] bool are_alike(const Attempt& a, const Attempt& b) const {
    constexpr int samples = 50;
    const VectorXd sizes = sizes_of(a.path.control, bounds_).cwiseMin(bounds_.upper - bounds_.lower);
    int apart = 0;
    for (int k = 0; k < samples; ++k) {
      const double share = (k + 0.5) / samples;
      const VectorXd distances = (a.path.control.at(share) - b.path.control.at(share)).cwiseAbs();
      apart += (distances.array() > close_controls * sizes.array()).any() ? 1 : 0;
    }
    const double difference = std::abs(a.path.value - b.path.value);
    const double size = std::min(a.size, b.size);
    return difference <= options_.tolerance * size ||
           (difference <= close_values * size && apart <= close_controls * samples);
  }

  void descend(Attempt& attempt, double tolerance) {
    const Descent::Outcome outcome = Descent(flow_, bounds_, reaches_, attempt.path, sample_, noise())
                                         .run(tolerance, options_.max_iterations - attempt.iterations);
    attempt.iterations += outcome.iterations;
    iterations_ += outcome.iterations;
    attempt.stop = outcome.stop;
    attempt.size = std::max(outcome.size, least_divisor);
  }

  // Descends and changes the mesh in turn, until the gap is within the tolerance.
  void settle(Attempt& attempt, double tolerance, bool has_descended) {
    Verdict verdict;
    for (int round = 0;; ++round) {
      if (round > 0 || !has_descended) {
        descend(attempt, verdict.share_for_descent() * tolerance);
      }
      const Survey::Findings found = Survey(flow_.crossing(), hamiltonian_, attempt.path, bounds_).run();
      const std::vector<const Survey::Sample*> leaps =
          leaps_of(found.intervals, tolerance * attempt.size / attempt.path.span);
      verdict.judge(found, !leaps.empty(), attempt.path.value, attempt.size, tolerance);
      std::optional<Characteristic> next;
      if (verdict.wants_more() && attempt.stop == Stop::converged && round < most_rounds) {
        next = improved(attempt, found.intervals, leaps, verdict.goal());
      }
      if (!next) {
        attempt.gap = found.gap / attempt.size;
        std::tie(attempt.stop, attempt.reason) = verdict.ending(attempt.stop);
        return;
      }
      attempt.path = std::move(*next);
    }
  }

  std::optional<Characteristic> follow_instead(const Characteristic& path, PolynomialControl control) {
    std::optional<Characteristic> next;
    if (control.pieces.size() <= options_.max_intervals) {
      succeeds([&] { next = flow_.follow(*path.particles, path.start, std::move(control)); });
    }
    return next;
  }

  // Leaps if that lowers the cost, and else refines the mesh.
  std::optional<Characteristic> improved(Attempt& attempt, const std::vector<Survey::Interval>& survey,
                                         std::vector<const Survey::Sample*> leaps, double allowed) {
    const Characteristic& path = attempt.path;
    if (!leaps.empty() && attempt.leaps++ >= most_leaps) {
      return std::nullopt;
    }
    std::optional<Characteristic> next;
    const auto gains = [&](const std::vector<const Survey::Sample*>& samples, double share) {
      next = follow_instead(path, with_leaps(path.control, samples, share));
      return next && next->value <= path.value + epsilon<double> * std::abs(path.value);
    };
    if (!leaps.empty() && gains(around(leaps, survey), 1)) {
      return next;
    }
    // H predicts the change of the cost only for a short time, so if all leaps together overshoot, fewer may not.
    for (double share = 1; !leaps.empty() && share > shortest_leap;) {
      if (gains(leaps, share)) {
        return next;
      }
      share /= leaps.size() == 1 ? leap_shortening : 1;
      leaps.resize((leaps.size() + 1) / 2);
    }
    PolynomialControl finer = refined(path.control, survey, allowed);
    return finer.intervals() > path.control.intervals() ? follow_instead(path, std::move(finer)) : std::nullopt;
  }

  ControlModel problem_;
  MeanFieldOptions options_;
  Bounds<double> bounds_;
  Bounds<double> reaches_;
  Flow flow_;
  MeanHamiltonian hamiltonian_;
  const Particles* sample_ = nullptr;  // of the cloud that is in work
  bool was_carried_ = false;           // whether the attempts have come from a sample
  std::exception_ptr first_failure_;
  int iterations_ = 0;
};

}  // namespace costate::detail::cloud
