// Follows a flow until it rests. The flow is a problem of its own, which the engine solves in legs of growing length.
// After each leg, Newton's method looks for a root close by. The distance to that root, and not the size of the rates,
// says whether the flow has arrived, so a slow process is not taken for rest. The root must also attract.
//
// The first attempt has loose tolerances, which are enough to find the root. A second one, with tight tolerances,
// follows if the first goes astray, or if the point of rest depends on the path.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/sensitivity/engine.hpp"
#include "costate/detail/sensitivity/steady/unrest.hpp"

namespace costate::detail {

// The numbers that a search is run for.
struct FlowInputs {
  Buffer<double> parameters{};
  Buffer<double> constants{};
  double origin = 0;  // the time at which the flow starts
};

struct Rest {
  RestPoint point{};
  double elapsed = 0;      // until the flow had arrived
  double time = 0;         // at which the rates were read
  List<bool> is_poised{};  // The state has not moved only because nothing has disturbed it. Empty if there is none.
};

// The engine of a flow, with the calls that solve one leg of it.
template <Precision Scalar>
class FlowEngine {
 public:
  // The tolerance of a leg, for the rest of which the default options hold.
  struct Tolerance {
    double relative = Options().rtol;
    Buffer<double> absolute{};
    std::int64_t max_steps = Options().max_steps;
  };

  explicit FlowEngine(const Definition& flow)
      : leg_(Buffer<double>(first_state + flow.states)),
        engine_(in_legs(flow, leg_), {.max_step = infinity, .memory = memory}) {}

  [[nodiscard]] Engine<Scalar>& engine() { return engine_; }
  [[nodiscard]] const FlowInputs& inputs() const { return inputs_; }

  // Evaluates the start. No result depends on what the engine has solved before.
  void begin(const FlowInputs& inputs) {
    inputs_ = inputs;
    engine_.take_constants(inputs.constants);
    engine_.forget_pivots();
    solve(0, 0, nullptr, {});
  }

  // The times count from the origin. Without `x` the leg begins at the start of the flow.
  void solve(double from, double to, const double* x, const Tolerance& tolerance, Changes changes = Changes::none) {
    Buffer<double> leg{inputs_.origin + from, inputs_.origin + to, x == nullptr ? 0.0 : 1.0};
    leg.resize(first_state + engine_.definition().states, 0);
    std::copy_n(x, x == nullptr ? 0 : engine_.definition().states, leg.begin() + first_state);
    engine_.set(leg_, leg);
    Settings<Scalar>& settings = engine_.settings();
    settings.options.rtol = tolerance.relative;
    settings.options.atol = tolerance.absolute;
    settings.options.max_steps = tolerance.max_steps;
    settings.refine(tolerance.relative);
    engine_.solve(inputs_.parameters, {Storage::what_fits, changes});
  }

 private:
  static constexpr std::int64_t memory = std::int64_t{1} << 29;
  // The constants of a leg are its two ends, whether it goes on from a given state, and that state.
  static constexpr std::size_t first_state = 3;

  static Definition in_legs(Definition flow, const Constants& leg) {
    flow.constants.push_back(leg);
    flow.start = {.callable = {flow.dynamics.name, [leg](const Arguments&) { return Reals{leg[0]}; }}};
    flow.end = {.callable = {flow.dynamics.name, [leg](const Arguments&) { return Reals{leg[1]}; }}};
    flow.initial.callable.run = [leg, start = flow.initial.callable.run](const Arguments& arguments) {
      Reals x = start(arguments);
      for (std::size_t i = 0; i < x.size(); ++i) {
        x[i] = Recorder::record(Op::select, leg[2], leg[static_cast<Eigen::Index>(first_state + i)], x[i]);
      }
      return x;
    };
    return flow;
  }

  Constants leg_;
  Engine<Scalar> engine_;
  FlowInputs inputs_;
};

// What the formulas of a flow say about it.
struct FlowTraits {
  Conservation conservation{};
  bool is_affine = false;
  bool reads_time = false;
};

template <Precision Scalar>
class RestSearch {
 public:
  // `subject` is the call that messages name. The flow has begun, and the arguments must outlive this object.
  RestSearch(FlowEngine<Scalar>& flow, const FlowTraits& traits, const std::string& subject)
      : flow_(flow), traits_(traits), subject_(subject), n_(flow.engine().definition().states) {
    history_.start.assign(solution().initial_state(), solution().initial_state() + n_);
    history_.start.resize(padded(n_), 0);
  }

  Rest run() {
    return_to_start();
    RestPolish<Scalar> polish(solution(), flow_.inputs().origin, traits_.conservation, history_);
    const bool has_root = polish.run(traits_.is_affine);
    fastest_rate_ = polish.fastest_rate();
    // A linear flow reaches a root that attracts from anywhere, however many oscillations that takes.
    if (has_root && !traits_.reads_time && !polish.point().equations.depends_on_path()) {
      const Stability stability = polish.point().equations.stability(List<bool>(n_, true));
      if (stability.is_known && stability.may_attract()) {
        return {std::move(polish.point()), 0, flow_.inputs().origin};
      }
    }
    // The first leg lasts this many times as long as the fastest process.
    constexpr double first_length = 30;
    first_leg_ = std::max(fastest_rate_ > 0 ? first_length / fastest_rate_ : 1, std::abs(flow_.inputs().origin));
    if (std::optional<Rest> rest = attempt(first_leg_)) {
      return std::move(*rest);
    }
    const double length = is_on_neutral_rest_ ? history_.elapsed : first_leg_;
    is_careful_ = true;
    return_to_start();
    return std::move(*attempt(length));
  }

 private:
  // One attempt takes at most this many steps.
  static constexpr std::int64_t most_steps = 200'000;
  // A flow that still moves after this many times the first leg never rests.
  static constexpr double longest_wait = 1e40;

  ForwardSolution<Scalar>& solution() { return flow_.engine().solution(); }

  void return_to_start() {
    history_.x = earlier_ = history_.start;
    history_.peaks.resize(n_);
    std::transform(history_.x.begin(), history_.x.begin() + n_, history_.peaks.begin(),
                   [](double x) { return std::abs(x); });
    history_.has_moved.assign(n_, false);
    history_.elapsed = 0;
    steps_ = 0;
    last_root_.clear();
  }

  // Returns nothing if a careful attempt should follow.
  std::optional<Rest> attempt(double length) {
    // Legs grow quickly while they are cheap. Those of an oscillation are not, and must not overshoot by much.
    constexpr std::size_t steps_of_cheap_leg = 300;
    constexpr double quick_growth = 30;
    constexpr double slow_growth = 3;
    // A rate that depends on time may yet change, so such a flow is followed for this many times the first leg.
    constexpr double least_wait_for_time = 1e4;
    while (follow(length)) {
      const std::size_t steps = solution().summary().steps;
      if (!traits_.reads_time || history_.elapsed >= least_wait_for_time * first_leg_) {
        if (std::optional<Rest> rest = look_for_rest()) {
          return rest;
        }
      }
      if (!is_careful_ && !last_root_.empty()) {
        break;
      }
      if (const std::string cycle = describe_oscillation(solution().window(), history_, false); !cycle.empty()) {
        refuse_oscillation(cycle);
      }
      if (history_.elapsed > longest_wait * first_leg_) {
        refuse_drift();
      }
      const bool confirms = is_on_neutral_rest_ && !last_root_.empty();
      length = history_.elapsed * (confirms ? 1 : steps < steps_of_cheap_leg ? quick_growth : slow_growth);
    }
    return std::nullopt;
  }

  // Whether rounding may keep the steps from growing to this length.
  [[nodiscard]] bool is_beyond_rounding(double length) const { return length * fastest_rate_ * epsilon<double> > 1; }

  [[nodiscard]] typename FlowEngine<Scalar>::Tolerance tolerance(double length) const {
    constexpr double loose_rtol = 1e-8;
    // Without this, a state that tends to zero would be followed through a hundred decades.
    constexpr double share_of_peak = 1e-13;
    constexpr std::int64_t steps_beyond_rounding = 2000;
    typename FlowEngine<Scalar>::Tolerance result{.max_steps = std::max(most_steps - steps_, std::int64_t{1})};
    if (is_beyond_rounding(length)) {
      result.max_steps = std::min(result.max_steps, steps_beyond_rounding);
    }
    if (!is_careful_) {
      result.relative = loose_rtol;
      for (const double peak : history_.peaks) {
        result.absolute.push_back(share_of_peak * peak);
      }
    }
    return result;
  }

  // Solves one more leg. Returns false if the loose tolerances may be why it failed.
  bool follow(double length) {
    try {
      flow_.solve(history_.elapsed, history_.elapsed + length, history_.x.data(), tolerance(length));
    } catch (const Error& error) {
      const bool has_stalled = error.kind() == ErrorKind::too_many_steps;
      if (is_beyond_rounding(length) && (has_stalled || error.kind() == ErrorKind::step_too_small)) {
        refuse_drift();
      }
      if (has_stalled) {
        refuse_long_way(length);
      }
      if (is_careful_) {
        fail(error.kind(), subject_, " finds no steady state, because the flow fails on the way: ", error.cause());
      }
      is_on_neutral_rest_ = false;
      return false;
    }
    const SolutionSummary<Scalar>& summary = solution().summary();
    earlier_ = history_.x;
    std::copy_n(summary.final_state.begin(), n_, history_.x.begin());
    for (std::size_t i = 0; i < n_; ++i) {
      history_.peaks[i] = std::max(history_.peaks[i], summary.excursion.peaks()[i]);
      history_.has_moved[i] = history_.has_moved[i] || summary.excursion.ranges()[i] > 0;
    }
    history_.elapsed += length;
    steps_ += static_cast<std::int64_t>(summary.steps);
    return true;
  }

  // A root that cannot be accepted yet is left in `last_root_`.
  std::optional<Rest> look_for_rest() {
    // This many times the time that has passed stands for infinity.
    constexpr double far_ahead = 1e12;
    const double t = flow_.inputs().origin + history_.elapsed * (traits_.reads_time ? far_ahead : 1);
    std::optional<RestPoint> root = find_root(t);
    const Buffer<double> root_before = std::exchange(last_root_, root ? root->x : Buffer<double>());
    if (!root) {
      return std::nullopt;
    }
    const bool has_stayed = !root_before.empty() && history_.are_close(root_before, last_root_);
    arrival_ = has_stayed ? arrival_ : history_.elapsed;
    Rest rest{std::move(*root), history_.elapsed, t};
    RestEquations& equations = rest.point.equations;
    is_on_neutral_rest_ = false;
    if (!equations.stability(List<bool>(n_, true)).may_attract()) {
      rest.is_poised = poised_states(t);
      if (const Stability stability = stability_without(rest.is_poised, equations); !stability.may_attract()) {
        refuse_if_stuck(stability);
        return std::nullopt;
      }
    }
    // Rounding can hide a drift from the rates, but not from the flow.
    is_on_neutral_rest_ = equations.depends_on_path();
    if (is_on_neutral_rest_ && !has_stayed) {
      return std::nullopt;
    }
    rest.elapsed = arrival_;
    return rest;
  }

  // States that seem extinct may only be very scarce, if the root without them does not attract.
  std::optional<RestPoint> find_root(double t) {
    if (RestPolish<Scalar> polish(solution(), t, traits_.conservation, history_);
        polish.clear_extinct_states() && polish.run(false) &&
        stability_without(poised_states(t), polish.point().equations).may_attract()) {
      return std::move(polish.point());
    }
    RestPolish<Scalar> polish(solution(), t, traits_.conservation, history_);
    const bool has_root = polish.run(false);
    fastest_rate_ = polish.fastest_rate();
    return has_root ? std::optional(std::move(polish.point())) : std::nullopt;
  }

  static Stability stability_without(List<bool> states, RestEquations& equations) {
    std::transform(states.begin(), states.end(), states.begin(), [](bool is_left_out) { return !is_left_out; });
    return equations.stability(std::move(states));
  }

  [[nodiscard]] List<bool> poised_states(double t) {
    Buffer<double> rates(padded(n_));
    solution().dynamics_at(t, history_.x.data(), nullptr).evaluate(t, history_.x.data(), nullptr, rates.data());
    List<bool> poised(n_);
    for (std::size_t i = 0; i < n_; ++i) {
      poised[i] = !history_.has_moved[i] && rates[i] == 0;
    }
    return poised;
  }

  void refuse_if_stuck(const Stability& stability) const {
    // In this many growth times, the least number there is would have become large.
    constexpr double growth_times = 1000;
    if (stability.growth * (history_.elapsed - arrival_) > growth_times) {
      fail(ErrorKind::ill_conditioned, subject_,
           " finds only an unstable steady state, from which any disturbance grows at the rate ", stability.growth,
           ": the start lies on the border between the ways that the flow can go; move it to one side");
    }
  }

  [[noreturn]] void refuse_oscillation(const std::string& cycle) const {
    fail(ErrorKind::no_convergence, subject_, " finds no steady state: ", cycle, " at t = ", now(),
         "; bound p to where the oscillation dies out, or simulate a fixed time instead");
  }

  [[noreturn]] void refuse_drift() const {
    fail(ErrorKind::no_convergence, subject_, " finds no steady state: ", describe_drift(earlier_, history_),
         " at t = ", now(), "; give it a process that balances this, or set its rate to zero in the flow");
  }

  // A shorter leg shows what has taken all the steps.
  [[noreturn]] void refuse_long_way(double length) {
    constexpr std::int64_t steps_of_sample = 20'000;
    constexpr double shrinkage = 8;
    steps_ = most_steps - steps_of_sample;
    const auto solve = [&] {
      flow_.solve(history_.elapsed, history_.elapsed + length, history_.x.data(), tolerance(0));
    };
    do {
      length /= shrinkage;
    } while (!succeeds(solve) && length > 0);
    if (const std::string cycle = describe_oscillation(solution().window(), history_, true); !cycle.empty()) {
      refuse_oscillation(cycle);
    }
    refuse_drift();
  }

  [[nodiscard]] double now() const { return flow_.inputs().origin + history_.elapsed; }

  FlowEngine<Scalar>& flow_;
  const FlowTraits& traits_;
  const std::string& subject_;
  std::size_t n_;
  FlowHistory history_;
  Buffer<double> earlier_;  // the state before the latest leg
  Buffer<double> last_root_;
  double arrival_ = 0;  // near that root
  double first_leg_ = 0;
  double fastest_rate_ = 0;
  std::int64_t steps_ = 0;
  bool is_careful_ = false;
  bool is_on_neutral_rest_ = false;
};

}  // namespace costate::detail
