// Defines profile. Each side of each parameter is one task for a thread, and no result depends on how many there are.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <memory>
#include <mutex>
#include <ostream>
#include <sstream>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/cast_minimum.hpp"
#include "costate/detail/optimize/profile/profile_walk.hpp"
#include "costate/profile.hpp"

namespace costate {
namespace detail {

template <Precision Working>
class Profiler {
  using Point = LocalMinimum<Working>;

 public:
  Profiler(const ObjectiveDefinition& objective, const ProblemScalar& scalar, Minimum<Working> fit,
           const MinimizeOptions& options, const ProfileOptions& wanted)
      : objective_(objective),
        scalar_(scalar),
        fit_(std::move(fit)),
        options_(options),
        level_(wanted.level),
        coordinates_(fit_.parameters, objective, options, Units::as_given),
        places_(places_of(wanted.parameters)),
        test_(make_test()),
        line_(options.progress) {}

  Profiles run() && {
    sides_.resize(2 * places_.size());
    const std::size_t threads = objective_.is_sharded() ? 1 : thread_count(options_.solver.threads);
    std::vector<std::unique_ptr<HeldSearch<Working>>> searches(std::min(threads, sides_.size()));
    std::vector<std::size_t> tasks(searches.size());
    for (std::size_t thread = 0; thread < searches.size(); ++thread) {
      MinimizeOptions own = options_;
      own.progress = Progress::never;
      own.solver.threads = threads == 1 ? own.solver.threads : 1;
      own.stop_if = [this, &task = tasks[thread]](const costate::Iteration& step) { return should_stop(task, step); };
      searches[thread] = std::make_unique<HeldSearch<Working>>(objective_, scalar_, std::move(own), coordinates_);
    }
    ThreadPool().run(sides_.size(), searches.size(), [&](std::size_t thread, std::size_t k) {
      tasks[thread] = k;
      sides_[k] = ProfileWalk(*searches[thread], coordinates_, fit_, test_, places_[k / 2], k % 2 == 0 ? -1 : 1).run();
      const std::lock_guard lock(mutex_);
      ++finished_;
    });
    Profiles result{.level = level_, .threshold = test_.quantile * test_.quantile};
    for (std::size_t k = 0; k < places_.size(); ++k) {
      result.parameters.push_back(join(places_[k], sides_[2 * k], sides_[2 * k + 1]));
    }
    result.better = better_point();
    return result;
  }

 private:
  // A change of the rise by less than this moves no interval by a visible amount.
  static constexpr double least_rise = 0.01;

  [[nodiscard]] std::vector<int> places_of(const Selection& selection) const {
    const std::vector<bool> selected = coordinates_.selected(selection, "ProfileOptions::parameters");
    std::vector<int> places;
    for (int i = 0; i < fit_.parameters.size(); ++i) {
      const std::string& name = coordinates_.names()[static_cast<std::size_t>(i)];
      const bool was_fixed = std::binary_search(fit_.fixed.begin(), fit_.fixed.end(), i);
      if (was_fixed != coordinates_.is_fixed(i) || scalar_.round(coordinates_.start_of_p()[i]) != fit_.parameters[i]) {
        misuse("the options of profile fix or bound ", name, " otherwise than the fit did; pass those of the fit");
      }
      if (selected[static_cast<std::size_t>(i)] && !was_fixed) {
        places.push_back(i);
      } else if (selected[static_cast<std::size_t>(i)] && !Access::inside(selection).all) {
        misuse("ProfileOptions::parameters lists ", name, ", which is fixed");
      }
    }
    return places;
  }

  [[nodiscard]] RatioTest make_test() const {
    ObjectiveEngine<Working> solver(objective_, scalar_, options_.solver);
    const RatioTest test = ratio_test(Curvature<Working>(objective_, solver), solver.value(fit_.parameters),
                                      fit_.residual_sd, options_.likelihood, level_);
    // A fit from several starts that was stopped early has its F from a looser tolerance.
    constexpr double loose_error = 1e-3;
    const double error = std::abs(fit_.value - test.least_value);
    if (!(std::abs(test.rise(fit_.value)) <= 1 || error <= loose_error * std::abs(fit_.value))) {
      misuse("F is ", test.least_value, " at the parameters of the fit, expected its value ", fit_.value,
             "; pass profile the problem and the options of the fit");
    }
    return test;
  }

  // Shows the progress, and asks stop_if.
  bool should_stop(std::size_t task, const costate::Iteration& step) {
    const std::lock_guard lock(mutex_);
    const int place = places_[task / 2];
    line_.update([&] {
      return text(finished_, " of ", sides_.size(), " ends of intervals found, ",
                  coordinates_.names()[static_cast<std::size_t>(place)], " = ", step.parameters[place],
                  ", F = ", step.value);
    });
    stopped_ = stopped_ || (options_.stop_if && options_.stop_if({place, step.iteration, step.value, step.parameters}));
    return stopped_;
  }

  [[nodiscard]] Profile join(int place, const ProfileSide<Working>& lower, const ProfileSide<Working>& upper) const {
    Profile one{coordinates_.names()[static_cast<std::size_t>(place)], place, fit_.parameters[place], lower.end,
                upper.end};
    std::vector<Point> points(lower.points.rbegin(), lower.points.rend());
    points.insert(points.end(), upper.points.begin() + 1, upper.points.end());
    one.points.resize(std::ssize(points), fit_.parameters.size());
    one.rises.resize(std::ssize(points));
    Eigen::Index row = 0;
    for (const Point& point : points) {
      one.points.row(row) = point.parameters;
      one.rises[row++] = test_.rise(point.value);
    }
    one.values = one.points.col(place);
    return one;
  }

  [[nodiscard]] std::optional<Point> better_point() const {
    std::optional<Point> better;
    for (const ProfileSide<Working>& side : sides_) {
      for (const Point& point : side.points) {
        if (test_.rise(point.value) < -least_rise && (!better || point.value < better->value)) {
          better = Point{.parameters = point.parameters, .value = point.value, .reason = "met on a profile"};
        }
      }
    }
    return better;
  }

  const ObjectiveDefinition& objective_;
  ProblemScalar scalar_;
  Minimum<Working> fit_;
  const MinimizeOptions& options_;
  double level_;
  Coordinates<Working> coordinates_;
  std::vector<int> places_;
  RatioTest test_;
  std::vector<ProfileSide<Working>> sides_;  // the lower and the upper one of each place
  std::mutex mutex_;
  ProgressLine line_;
  std::size_t finished_ = 0;
  bool stopped_ = false;
};

template <Precision Working, Precision Scalar>
Profiles profile_in(const Objective<Scalar>& objective, const Minimum<Scalar>& fit, const MinimizeOptions& options,
                    const ProfileOptions& wanted) {
  if (fit.parameters.size() != objective.parameters() || fit.standard_errors.size() != objective.parameters()) {
    misuse("profile expected the result of minimize on these ", objective.parameters(), " parameters");
  }
  return Profiler<Working>(Access::inside(objective), problem_scalar<Scalar>(),
                           cast_minimum<Working>(Minimum<Scalar>(fit)), options, wanted)
      .run();
}

}  // namespace detail

template <Precision Scalar>
Profiles profile(const Objective<Scalar>& objective, const Minimum<Scalar>& fit, const MinimizeOptions& options,
                 const ProfileOptions& wanted) {
  const detail::MaskedTraps traps;
  return detail::profile_in<double>(objective, fit, options, wanted);
}

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const Profiles& profiles) {
  const detail::MaskedTraps traps;
  std::ostringstream text;
  text << 100 * profiles.level << "% intervals from the profiles";
  if (profiles.better) {
    text << "\nThe fit is NOT the minimum: fit again from `better`, where F = " << profiles.better->value;
  }
  std::size_t width = 0;
  for (const Profile& one : profiles.parameters) {
    width = std::max(width, one.name.size());
  }
  for (const Profile& one : profiles.parameters) {
    text << "\n  " << std::left << std::setw(static_cast<int>(width)) << one.name << " = " << std::right
         << std::setw(12) << one.estimate << "  from " << std::setw(12) << one.lower.value << " to " << std::setw(12)
         << one.upper.value;
    for (const IntervalEnd* end : {&one.lower, &one.upper}) {
      if (end->is_open()) {
        text << "\n    " << (end == &one.lower ? "lower" : "upper") << " end "
             << (end->kind == IntervalEnd::Kind::unknown ? "UNKNOWN: " : "OPEN: ") << end->reason;
      }
    }
  }
  return out << text.str() << '\n';
}

}  // namespace costate
