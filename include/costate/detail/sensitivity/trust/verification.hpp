// Verifies a result that its pass has found doubtful; see conditioning.hpp. The problem is solved again at a
// hundredth of the tolerance, and again, until two results in a row agree. The later one is returned. If the tolerance
// reaches the precision of the numbers first, the result is refused with the likeliest cause.
//
// Fixed steps are the user's own choice, and their result is the derivative of what they compute. If it is doubtful, it
// is compared with that of steps half as long. It is refused if the two differ entirely, unless the steps are so long
// that F differs too: then they define a map of their own, as the layers of a network do.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "costate/detail/forward/forward_pass.hpp"
#include "costate/detail/sensitivity/trust/cancellation_check.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"
#include "costate/detail/sensitivity/trust/final_state.hpp"
#include "costate/detail/sensitivity/trust/outcome.hpp"
#include "costate/detail/sensitivity/trust/pole_crossing.hpp"

namespace costate::detail {

// A pass that differentiates the latest forward solution.
template <Precision Scalar>
class DerivativePass {
 public:
  virtual ~DerivativePass() = default;

  // Returns what the pass has learnt about the conditioning.
  [[nodiscard]] virtual Conditioning run() const = 0;

  // These three are of the latest run.
  [[nodiscard]] virtual Outcome outcome(const Amplification& found) const = 0;
  [[nodiscard]] virtual const CostSize<Scalar>& cost_size() const = 0;
  [[nodiscard]] virtual Work work() const = 0;

  // Whether the first row of the outcome is F.
  [[nodiscard]] virtual bool is_of_cost() const = 0;
};

// Calls `run`, which differentiates the solution. If that is one of collocation and does not suit its derivative, the
// problem is solved again by the other methods.
template <Precision Scalar, std::invocable Run>
Conditioning differentiate_by_suited_method(const ForwardSolution<Scalar>& solution, ForwardPass<Scalar>& forward,
                                            Run run) {
  while (solution.summary().is_collocated) {
    Conditioning conditioning;
    const bool has_run = succeeds([&] { conditioning = run(); });
    if (has_run && conditioning.is_resolved) {
      return conditioning;
    }
    forward.retreat(has_run, conditioning.emphasis);
  }
  return run();
}

// The outcome of a pass that gives F, or 0 for an outside loss, and its gradient.
template <Precision Scalar>
Outcome outcome_of_cost(double value, const Buffer<Scalar>& gradient, const Amplification& found) {
  Outcome outcome(gradient.size());
  outcome.add({value, std::max(found.cost_size, found.cost_balance), found.cost_origin}, gradient.data());
  return outcome;
}

// The factor by which the error of a step has grown at the end of the run, from a solve at a looser tolerance. Leaves
// the forward solution as it was.
template <Precision Scalar>
double measure_growth(const ForwardSolution<Scalar>& solution, Settings<Scalar>& settings,
                      ForwardPass<Scalar>& forward) {
  constexpr double looser = 10;
  const Values p = solution.parameters();
  const Buffer<Scalar> end = solution.summary().final_state;
  const Buffer<Scalar> peaks = solution.summary().excursion.peaks();
  const double rtol = settings.rtol;
  settings.refine(looser * rtol);
  double difference = succeeds([&] { forward.solve_again(p); }) ? 0 : 1;
  for (std::size_t i = 0; i < end.size(); ++i) {
    difference = std::max<double>(difference,
                                  peaks[i] > 0 ? std::abs(solution.summary().final_state[i] - end[i]) / peaks[i] : 0);
  }
  settings.refine(rtol);
  forward.solve_again(p);
  return difference / (looser * rtol);
}

template <Precision Scalar>
class Verification {
 public:
  // The pass has run, and has found this `conditioning`.
  Verification(ForwardSolution<Scalar>& solution, Settings<Scalar>& settings, ForwardPass<Scalar>& forward,
               const DerivativePass<Scalar>& pass, const Conditioning& conditioning)
      : solution_(solution),
        settings_(settings),
        forward_(forward),
        pass_(pass),
        suspicion_(conditioning),
        conditioning_(conditioning),
        p_(solution.parameters()),
        rtol_(effective_rtol<Scalar>(settings_.options)),
        tightest_rtol_(std::max(least_useful_rtol,
                                settings_.methods.explicit_method ? settings_.methods.explicit_method->defect : 0)) {}

  struct Verdict {
    std::size_t solves = 0;
    double difference = 0;  // of the last two results
  };

  // Leaves the forward solution and the result of the pass at their best, or throws.
  Verdict run() && {
    balanced_ = peaks_of_balanced_states(solution_);
    const Outcome given = outcome();
    if (!settings_.adaptive) {
      compare_with_shorter_steps(given);
      return verdict_;
    }
    limit_steps();
    if (!settles_when_tightened(given)) {
      const double difference = verdict_.difference;
      const std::string finding = describe_tightening();
      if (!holds_when_loosened(given)) {
        look_for_pole();
        refuse(difference, finding);
      }
    }
    refuse_repeated_rounding();
    return verdict_;
  }

 private:
  static constexpr double tightening = 100;
  // Below this, rounding holds the steps back and the error hardly falls.
  static constexpr double least_useful_rtol = 45 * epsilon<Scalar>;
  // Tolerances closer than this factor give errors of one size, so that their difference shows the error of both.
  static constexpr double much_tighter = 3;
  static constexpr double slightly_looser = 1.25;
  // The tightest tolerance takes less than ten times the steps of the default. A pass that takes this many times those
  // of the first, or of a short one, is held back by rounding and is given up.
  static constexpr std::size_t more_steps = 30;
  static constexpr std::size_t few_steps = 500;
  // A flow that magnifies a disturbance by this factor is the cause of the doubt.
  static constexpr double unstable = 30;
  // Fixed steps of half the length may change a stable derivative by up to this share.
  static constexpr double coarse_agreement = 0.5;
  // If they change F by less than this share, the steps suit x.
  static constexpr double same_value = 0.01;

  [[nodiscard]] Outcome outcome() const {
    Amplification found = conditioning_.amplification;
    found.cost_balance = pass_.cost_size().with(balanced_, 0);
    return pass_.outcome(found);
  }

  void solve_again() {
    ++verdict_.solves;
    forward_.solve_again(p_);
    conditioning_ = pass_.run();
    limit_steps();
  }

  // The steps of collocation say nothing of those that the other methods need, if it has to give way to them.
  void limit_steps() {
    if (settings_.adaptive && !solution_.summary().is_collocated && !std::exchange(has_step_limit_, true)) {
      settings_.max_steps = static_cast<std::int64_t>(
          more_steps * std::max({solution_.summary().ordinary_steps(), pass_.work().steps, few_steps}));
    }
  }

  bool solves_at(double rtol) {
    settings_.refine(rtol);
    std::string message;
    const bool solved = succeeds([&] { solve_again(); }, &message);
    if (solved) {
      tightest_solved_ = std::min(tightest_solved_, rtol);
    } else {
      failure_ = text("the solve at rtol = ", rough(rtol), " fails: ", cause_in(message));
    }
    return solved;
  }

  // The remedy of a message is left out, because the user has not asked for that solve.
  static std::string cause_in(const std::string& message) {
    const std::size_t start = message.starts_with(message_prefix) ? message_prefix.size() : 0;
    return message.substr(start, message.find(';') - start);
  }

  // Says why tighter solves have not settled the result.
  [[nodiscard]] std::string describe_tightening() const {
    if (!(verdict_.difference > required_accuracy(rtol_)) && !failure_.empty()) {
      return text("they are in doubt and cannot be verified, because ", failure_);
    }
    return text("down to rtol = ", rough(std::min(tightest_solved_, rtol_)), " repeated solves do not agree to ",
                rough(required_accuracy(rtol_)), failure_.empty() ? "" : ", and ", failure_);
  }

  bool settles_when_tightened(Outcome earlier) {
    const double required = required_accuracy(rtol_);
    int agreements = 0;
    bool is_enough = false;  // the last two results agree as well as is wanted, or as any tolerance can make them
    for (int round = 1;; ++round) {
      const double earlier_rtol = settings_.rtol;
      const bool has_tightened = !is_enough && solves_tighter();
      // Otherwise a slightly other tolerance gives other steps, with other errors.
      if (!has_tightened && !solves_at(slightly_looser * earlier_rtol)) {
        return false;
      }
      Outcome later = outcome();
      const bool has_moved_p = measure_difference(earlier, later);
      // Two errors of one size differ by up to twice that size.
      agreements = verdict_.difference <= (has_tightened ? 1 : 2) * required ? agreements + 1 : 0;
      is_enough = agreements > 0 && (verdict_.difference <= wanted_accuracy(rtol_) || !can_tighten() || !has_tightened);
      if (is_enough && !has_moved_p && agreements >= agreements_needed()) {
        return true;
      }
      // Errors fall at best in proportion to the tolerance.
      const bool is_hopeless = round > 1 && verdict_.difference * tightest_rtol_ > tightening * earlier_rtol * required;
      if (agreements == 0 && (is_hopeless || (!has_tightened && !can_tighten()))) {
        return false;
      }
      earlier = std::move(later);
    }
  }

  // One agreement settles it if the latest result is no longer in doubt. Otherwise it may be chance, most of all at the
  // limit of the tolerance, where the errors are random.
  [[nodiscard]] int agreements_needed() const {
    if (conditioning_.estimated_error() <= required_accuracy(rtol_)) {
      return 1;
    }
    return can_tighten() ? 2 : 3;
  }

  [[nodiscard]] bool can_tighten() const { return !has_met_limit_ && settings_.rtol > much_tighter * tightest_rtol_; }

  // A tolerance at which the solve fails is a limit too.
  bool solves_tighter() {
    has_met_limit_ = !can_tighten() || !solves_at(std::max(settings_.rtol / tightening, tightest_rtol_));
    return !has_met_limit_;
  }

  // Returns whether that took a solve at another p, which is then the latest.
  bool measure_difference(const Outcome& earlier, const Outcome& later) {
    verdict_.difference = compare(earlier, later, yardstick()).overall;
    if (verdict_.difference <= wanted_accuracy(rtol_) || curvature_ || !pass_.is_of_cost()) {
      return false;
    }
    curvature_ = measure_curvature(later.value(0));
    verdict_.difference = compare(earlier, later, yardstick()).overall;
    return true;
  }

  // A tighter tolerance can do harm, when it brings steps nearer to a point where a formula cancels. The first result
  // still stands if several looser ones agree with it.
  bool holds_when_loosened(const Outcome& given) {
    double largest = 0;
    for (const double factor : {8.0, 4.0, 2.0}) {
      largest = solves_at(std::min(factor * rtol_, 1.0))
                    ? std::max(largest, compare(outcome(), given, yardstick()).overall)
                    : infinity;
      if (largest > required_accuracy(rtol_)) {
        return false;
      }
    }
    verdict_.difference = largest;
    return solves_at(rtol_);
  }

  // The jumps of events round alike at any tolerance. If they magnify that rounding, solves agree far better than they
  // can be right.
  void refuse_repeated_rounding() const {
    constexpr double margin = 10;
    constexpr double too_good = 1e-4;
    const Amplification& found = conditioning_.amplification;
    // A result that is zero by symmetry is far smaller than its origin, and is judged against that.
    const double share = found.cost_origin > found.cost_size ? found.cost_size / found.cost_origin : 1;
    const double rounding = epsilon<Scalar> * found.instability * share;
    if (solution_.arcs().size() > 1 && rounding > margin * required_accuracy(rtol_) &&
        verdict_.difference < too_good * rounding) {
      fail(ErrorKind::ill_conditioned, "the derivatives cannot be trusted, because of rounding in the events. ",
           cause());
    }
  }

  [[nodiscard]] Yardstick yardstick() const {
    return {p_, curvature_.value_or(0), epsilon<Scalar>, underflow<Scalar> / epsilon<Scalar>};
  }

  // At an optimum the gradient is a remainder of terms as large as p' F_pp p. Returns their size if F rises to both
  // sides of p, or falls to both, and otherwise zero.
  double measure_curvature(double value) {
    constexpr double usual = 0.005;
    // A long oscillation changes its phase entirely over the usual distance, so a shorter one is tried first. Chaos
    // would show a huge curvature there too, so that counts only for a fit so exact that F is below this share of it.
    constexpr double shorter = usual / 100;
    constexpr double exact_fit = 1e-14;
    const double curvature = measure_curvature(value, shorter);
    return std::abs(value) < exact_fit * curvature ? curvature : measure_curvature(value, usual);
  }

  double measure_curvature(double value, double distance) {
    double least = infinity;
    double product = 1;
    for (const double side : {distance, -distance}) {
      double change = 0;
      succeeds([&] {
        forward_.solve_again(nearby(p_, side));
        change = solution_.summary().value - value;
      });
      least = std::min(least, std::abs(change));
      product *= std::copysign(1.0, change);
    }
    // nearby() moves each parameter by about twice the distance.
    return product > 0 ? 2 * least / (4 * distance * distance) : 0;
  }

  void compare_with_shorter_steps(const Outcome& given) {
    settings_.steps = 2 * settings_.options.steps;
    const bool solved = succeeds([&] { solve_again(); });
    // The derivative with respect to a parameter near zero may have exploded, and still be small when multiplied by it.
    Buffer<double> sizes(p_.size());
    std::transform(p_.begin(), p_.end(), sizes.begin(), [](double value) { return std::max(std::abs(value), 1.0); });
    const Difference difference = solved ? compare(given, outcome(), {sizes, 0, epsilon<Scalar>}) : Difference();
    settings_.steps = settings_.options.steps;
    verdict_.difference = difference.overall;
    if (difference.overall > coarse_agreement) {
      if (suspicion_.step_rate > surely_stable && difference.of_values <= same_value) {
        fail(ErrorKind::ill_conditioned, "the ", settings_.steps,
             " fixed steps are unstable for the derivative, though x may look right: their length times the fastest "
             "rate of the model is about ",
             rough(suspicion_.step_rate), "; raise Options::steps to ",
             std::ceil(suspicion_.step_rate) * static_cast<double>(settings_.steps),
             " or leave it out, or use Stepper::radau()");
      }
      if (suspicion_.step_rate <= surely_stable) {
        fail(ErrorKind::ill_conditioned,
             "the derivatives cannot be trusted: they change entirely if the steps are halved. ", cause());
      }
    }
    solve_again();
  }

  // The latest solve may have failed, so this looks at the one that was asked for.
  void look_for_pole() {
    settings_.refine(rtol_);
    if (succeeds([&] { forward_.solve_again(p_); })) {
      pole_ = PoleCrossingSearch(solution_).run();
    }
  }

  [[noreturn]] void refuse(double difference, const std::string& finding) const {
    // The accuracy that is required follows rtol, so a looser one helps where some digits are right.
    constexpr double margin = 10;
    const double enough = margin * difference / ordinary_amplification;
    const bool helps = !pole_ && enough > rtol_ && wanted_accuracy(enough) < wanted_accuracy(1);
    fail(ErrorKind::ill_conditioned, "the derivatives cannot be trusted: ", finding, ". ", cause(),
         settings_.options.method == GradientMethod::automatic ? "" : ", or leave out Options::method",
         std::same_as<Scalar, float> ? ", or use double" : "",
         helps ? text(". If fewer digits will do, set rtol = ", rough(enough)) : "");
  }

  [[nodiscard]] std::string cause() const {
    const double growth = suspicion_.amplification.growth;
    const double timing = suspicion_.amplification.timing;
    const Span& span = solution_.span();
    const double tick = epsilon<Scalar> * std::max(std::abs(span.start), std::abs(span.end));
    if (pole_) {
      return text("The solution ends near t = ", MessagePart(pole_->time, 3), ", where the divisor ", pole_->divisor,
                  " of ", solution_.model().dynamics_name(),
                  " passes zero, and F has no meaning beyond that; end the span earlier, or bound p");
    }
    if (suspicion_.of_formulas > wanted_accuracy(rtol_)) {
      return text("A formula cancels where a state comes near a removable 0 / 0; ", cancellation_remedy);
    }
    if (suspicion_.excused > rtol_ && rtol_ * suspicion_.amplification.largest() <= wanted_accuracy(rtol_)) {
      return tick > rtol_ * span.length() && reads_time()
                 ? text("The model reads t, which rounding resolves only to ", rough(tick),
                        " so far from 0; count time from the start of the span")
                 : text("A formula in ", solution_.model().dynamics_name(),
                        " cancels, so that rounding leaves each step an error of ", rough(suspicion_.excused),
                        "; rewrite it without the difference of nearly equal numbers");
    }
    if (timing > growth) {
      return text("The timing of fast transitions is ill-conditioned, as in a relaxation oscillation: terms ",
                  rough(timing), " times as large as the result cancel; ",
                  "take differences of F, or make the transitions less abrupt");
    }
    if (suspicion_.amplification.instability > unstable) {
      return text("The solution is chaotic or unstable, and amplifies the error of a step about ", rough(growth),
                  " times; shorten the span, or cut it into pieces with a start of their own (multiple shooting)");
    }
    return text("The result cancels: it is what remains of numbers ", rough(growth),
                " times as large, whose errors stay; give the small quantity an equation of its own, and replace the "
                "equation of one state in each conserved sum by that sum");
  }

  [[nodiscard]] bool reads_time() const { return !used_inputs(solution_.arcs()[0].path->graph(), Slot::time).empty(); }

  // To one digit, for messages.
  static std::string rough(double number) {
    return MessagePart::join({MessagePart(number, number >= 1 && number < 1e3 ? 3 : 1)});
  }

  ForwardSolution<Scalar>& solution_;
  Settings<Scalar>& settings_;
  ForwardPass<Scalar>& forward_;
  const DerivativePass<Scalar>& pass_;
  Conditioning suspicion_;     // of the first run
  Conditioning conditioning_;  // of the latest
  Values p_;
  double rtol_;  // as asked for
  double tightest_rtol_;
  double tightest_solved_ = infinity;
  std::string failure_;  // of the latest repeated solve that has failed
  bool has_step_limit_ = false;
  bool has_met_limit_ = false;
  std::optional<double> curvature_;
  std::optional<PoleCrossing> pole_;
  Buffer<Scalar> balanced_;
  Verdict verdict_;
};

}  // namespace costate::detail
