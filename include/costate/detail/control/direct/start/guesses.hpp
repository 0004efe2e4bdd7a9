// First guesses for a direct method, to be tried in turn. An interior-point method can stall short of feasibility,
// above all if a free final time starts too small.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/start/domain.hpp"
#include "costate/detail/control/direct/start/simulation.hpp"

namespace costate::detail {

class Guesses {
 public:
  Guesses(Phases phases, const Options& options)
      : phases_(phases), options_(options), start_(start_in_domain(phases)) {}

  // Returns the next guess, which has no costate, or nothing if all have been tried.
  std::optional<Candidate> next() {
    while (next_ < recipes.size()) {
      const Recipe& recipe = recipes[next_++];
      Candidate guess = without_state(recipe);
      if (has_usable_times(guess, recipe) && succeeds([&] { add_state(guess, recipe); }) && !explodes(guess, recipe)) {
        return guess;
      }
    }
    return std::nullopt;
  }

  // Whether the latest guess is longer than the first.
  [[nodiscard]] bool is_stretched() const { return recipes[next_ - 1].stretch > 1; }

  // Skips to the guess with a wavering control and the span that the user gave.
  void skip_to_wavering() { next_ = std::max<std::size_t>(next_, wavering_recipe); }

  // Throws an error that names what is not finite under the first guess, if anything.
  void explain_failure() {
    Candidate guess = without_state(recipes[0]);
    add_state(guess, recipes[0], true);
  }

 private:
  enum class Path {
    simulated,  // the state follows from the control
    straight,   // it goes straight to the terminal constraints
    resting,    // it stays where it starts, and so inside the model's domain
  };

  struct Recipe {
    double stretch;  // the factor on the length of each phase with a free end
    Path path;
    bool wavers;  // a sine is added to the control, which moves it off a point of symmetry
  };
  // The user's guess for the state takes the place of the first path.
  static constexpr std::array<Recipe, 10> recipes{{{1, Path::simulated, false},
                                                   {1, Path::straight, false},
                                                   {3, Path::straight, false},
                                                   {3, Path::simulated, true},
                                                   {1, Path::simulated, true},
                                                   {10, Path::straight, true},
                                                   {0.3, Path::straight, true},
                                                   {1, Path::resting, false},
                                                   {100, Path::straight, false},
                                                   {1e4, Path::straight, false}}};
  static constexpr std::size_t wavering_recipe = 4;
  // A guess for the control is integrated on this many intervals in each phase.
  static constexpr Index simulation_intervals = 40;
  // It is useless if the state grows by more than this factor after this share of the span.
  static constexpr double largest_growth = 1e6;
  static constexpr double early_share = 0.2;
  // The sine turns through this many radians over a phase for the last control, and up to twice as many for the
  // others, so that no two move alike and none ends where it began.
  static constexpr double waver_angle = 5;

  [[nodiscard]] const ControlModel& model(std::size_t k) const { return phases_[k]->problem(); }
  [[nodiscard]] TimeSpan span(const Candidate& guess, std::size_t k) const { return span_of(guess, model(0).start, k); }

  [[nodiscard]] bool has_usable_times(const Candidate& guess, const Recipe& recipe) const {
    bool moved = false;
    for (std::size_t k = 0; k < phases_.size(); ++k) {
      if (!(span(guess, k).length() > 0)) {
        return false;
      }
      moved = moved || span(guess, k).to != model(k).end;
    }
    return moved || recipe.stretch == 1;
  }

  // An unstable system runs away from any solution under a control that is only guessed.
  [[nodiscard]] bool explodes(const Candidate& guess, const Recipe& recipe) const {
    const auto size_at = [&](double share) {
      return guess.state(std::lerp(model(0).start, guess.final_time, share)).norm();
    };
    const double early = std::max(size_at(0), size_at(early_share));
    return recipe.path == Path::simulated && !model(0).state_guess && early > 0 && size_at(1) > largest_growth * early;
  }

  [[nodiscard]] Candidate without_state(const Recipe& recipe) const {
    Candidate guess{.parameters = start_.parameters};
    std::vector<Curve> parts;
    double from = model(0).start;
    for (std::size_t k = 0; k < phases_.size(); ++k) {
      const ControlModel& phase = model(k);
      const double end = recipe.stretch == 1 ? phase.end : from + recipe.stretch * (phase.end - phase.start);
      const TimeSpan span{from, std::clamp(end, phase.earliest_end, phase.latest_end)};
      parts.emplace_back([&phase, &bounds = phases_[k]->bounds(), shift = start_.shifts[k], wavers = recipe.wavers,
                          span](double t) {
        const double share = (t - span.from) / span.length();
        VectorXd u = bounds.project(phase.first_control(std::lerp(phase.start, phase.end, share)) + shift);
        if (!wavers) {
          return u;
        }
        const Eigen::ArrayXd range = bounds.upper - bounds.lower;
        const Eigen::ArrayXd angles = Eigen::ArrayXd::LinSpaced(u.size(), 2, 1) * (1 + waver_angle * share);
        return bounds.project(u.array() + angles.sin() * range.isFinite().select(range / 3, 1 + u.array().abs()) / 2);
      });
      guess.phase_times.push_back(from = span.to);
    }
    guess.final_time = from;
    guess.phase_times.pop_back();
    guess.control = joined_curve(std::move(parts), guess);
    return guess;
  }

  void add_state(Candidate& guess, const Recipe& recipe, bool explains = false) {
    const auto at = [&](double t, const VectorXd& x) {
      return Hamiltonian::Point{x, guess.control(t), {}, guess.parameters, t};
    };
    const Hamiltonian::Point first = at(model(0).start, start_.state);
    Hamiltonian::Point next = first;
    std::vector<Curve> parts;
    for (std::size_t k = 0; k < phases_.size(); ++k) {
      const TimeSpan times = span(guess, k);
      const bool is_last = k + 1 == phases_.size();
      const VectorXd from = next.x;
      Curve part;
      if (&recipe == recipes.data() && model(k).state_guess && !explains) {
        part = checked(model(k).state_guess);
      } else if (recipe.path == Path::simulated) {
        part = simulate(*phases_[k], guess, times, from, options_, simulation_intervals, explains).state;
      }
      Hamiltonian::Point end = at(times.at(1), part ? part(times.at(1)) : from);
      end.t = times.to;
      next = is_last ? first : at(times.to, end.x);
      meet_junction(*phases_[k], end, next, recipe.path == Path::straight, !is_last);
      parts.push_back(part ? part : [times, from, to = end.x](double t) -> VectorXd {
        return from + (t - times.from) / times.length() * (to - from);
      });
    }
    guess.state = joined_curve(std::move(parts), guess);
  }

  [[nodiscard]] Curve checked(const Curve& state) const {
    return [state, n = static_cast<std::size_t>(model(0).n)](double t) {
      const VectorXd x = state(t);
      require_size(x, n, "the guess for the state");
      require_finite(x, "the guess for the state");
      return x;
    };
  }

  Phases phases_;
  const Options& options_;
  DomainStart start_;
  std::size_t next_ = 0;
};

}  // namespace costate::detail
