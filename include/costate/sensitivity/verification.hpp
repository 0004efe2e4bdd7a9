// Verifies a result that its pass has found doubtful; see trust/conditioning.hpp. The problem is solved again at a
// hundredth of the tolerance, and again, until two results in a row agree. The later one is returned. If the tolerance
// reaches the precision of the numbers first, the result is refused with the likeliest cause.
//
// Fixed steps are the user's own choice, and their result is the derivative of what they compute. It is refused only if
// steps of half the length give quite another derivative although F is the same, or although only rounding is in doubt.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "costate/core/compact_code.hpp"
#include "costate/sensitivity/forward_pass.hpp"
#include "costate/trust/conditioning.hpp"
#include "costate/trust/outcome.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail::inline COSTATE_ABI {

// A pass that differentiates the latest forward solution.
struct DerivativePass {
  std::function<Conditioning()> run;
  std::function<Outcome(const Amplification&)> outcome;  // of the latest run
  bool of_cost = true;                                   // whether the first row of that outcome is F
};

template <Precision Scalar>
class Verification {
 public:
  // The pass has run, and has found this `conditioning`.
  Verification(Parts<Scalar>& parts, ForwardPass<Scalar>& forward, DerivativePass pass,
               const Conditioning& conditioning)
      : parts_(parts),
        settings_(parts.settings),
        forward_(forward),
        pass_(std::move(pass)),
        suspicion_(conditioning),
        conditioning_(conditioning),
        p_(parts.model.parameters()),
        rtol_(effective_rtol<Scalar>(settings_.options)),
        least_rtol_(std::max(least_useful_rtol,
                             settings_.methods.explicit_method ? settings_.methods.explicit_method->defect : 0)) {}

  struct Verdict {
    std::size_t solves = 0;
    double difference = 0;  // of the last two results
  };

  // Leaves the forward solution and the result of the pass at their best, or throws.
  Verdict run() && {
    const Outcome given = outcome();
    if (!settings_.adaptive) {
      compare_with_shorter_steps(given);
    } else if (!settles_when_tightened(given)) {
      const double difference = verdict_.difference;
      const double tightest = settings_.rtol;
      if (!holds_when_loosened(given)) {
        refuse(given, difference, tightest);
      }
    }
    return verdict_;
  }

 private:
  static constexpr double tightening = 100;
  // Below this, rounding holds the steps back and the error hardly falls.
  static constexpr double least_useful_rtol = 45 * epsilon<Scalar>;
  // Tolerances closer than this factor give errors of one size, so that their difference shows the error of both.
  static constexpr double much_tighter = 3;
  static constexpr double slightly_looser = 1.25;
  // Fixed steps of half the length may change a stable derivative by up to this share.
  static constexpr double coarse_agreement = 0.5;
  // If they change F by less than this share, the steps suit x.
  static constexpr double same_value = 0.01;

  [[nodiscard]] Outcome outcome() const { return pass_.outcome(conditioning_.amplification); }

  void solve_again() {
    ++verdict_.solves;
    forward_.solve_again(p_);
    conditioning_ = pass_.run();
  }

  bool solves_at(double rtol) {
    settings_.refine(rtol);
    return succeeds([&] { solve_again(); });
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
      const bool is_doubtful = conditioning_.estimated_error() > required;
      const bool has_moved_p = measure_difference(earlier, later);
      agreements = verdict_.difference <= required ? agreements + 1 : 0;
      is_enough = agreements > 0 && (verdict_.difference <= wanted_accuracy(rtol_) || !can_tighten() || !has_tightened);
      // Results that are in doubt may agree by chance, and more easily the more tolerances have been tried in vain.
      if (is_enough && !has_moved_p && agreements >= (is_doubtful ? (can_tighten() ? 2 : 3) : 1)) {
        return true;
      }
      // Errors fall at best in proportion to the tolerance.
      const bool is_hopeless = round > 1 && verdict_.difference * least_rtol_ > tightening * earlier_rtol * required;
      if (agreements == 0 && (is_hopeless || (!has_tightened && !can_tighten()))) {
        return false;
      }
      earlier = std::move(later);
    }
  }

  [[nodiscard]] bool can_tighten() const { return !has_met_limit_ && settings_.rtol > much_tighter * least_rtol_; }

  // A tolerance at which the solve fails is a limit too.
  bool solves_tighter() {
    has_met_limit_ = !can_tighten() || !solves_at(std::max(settings_.rtol / tightening, least_rtol_));
    return !has_met_limit_;
  }

  // Returns whether that took a solve at another p, which is then the latest.
  bool measure_difference(const Outcome& earlier, const Outcome& later) {
    verdict_.difference = compare(earlier, later, yardstick()).overall;
    if (verdict_.difference <= wanted_accuracy(rtol_) || curvature_ || !pass_.of_cost) {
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

  [[nodiscard]] Yardstick yardstick() const { return {p_, curvature_.value_or(0), epsilon<Scalar>}; }

  // At an optimum the gradient is a remainder of terms as large as p' F_pp p. Returns their size if F rises to both
  // sides of p, or falls to both, and otherwise zero.
  double measure_curvature(double value) {
    constexpr double distance = 0.005;
    double least = infinity;
    double product = 1;
    for (const double side : {distance, -distance}) {
      double change = 0;
      succeeds([&] {
        forward_.solve_again(nearby(p_, side));
        change = forward_.value() - value;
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
    const Difference difference = solved ? compare(given, outcome(), yardstick()) : Difference();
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
             "the derivatives cannot be trusted: they change entirely if the steps are halved. ", cause(given));
      }
    }
    solve_again();
  }

  [[noreturn]] void refuse(const Outcome& result, double difference, double tightest) const {
    // The accuracy that is required follows rtol, so a looser one helps where some digits are right.
    constexpr double margin = 10;
    const double enough = margin * difference / ordinary_amplification;
    fail(ErrorKind::ill_conditioned, "the derivatives cannot be trusted: down to rtol = ", rough(tightest),
         " repeated solves differ by ", rough(difference), " of their size, where ", rough(required_accuracy(rtol_)),
         " is required. ", cause(result), std::same_as<Scalar, float> ? ", or use double" : "",
         wanted_accuracy(enough) < wanted_accuracy(1) ? text(". If fewer digits will do, set rtol = ", rough(enough))
                                                      : "");
  }

  [[nodiscard]] std::string cause(const Outcome& result) const {
    const double growth = suspicion_.amplification.growth;
    const double timing = suspicion_.amplification.timing;
    const Span& span = parts_.span();
    const double tick = epsilon<Scalar> * std::max(std::abs(span.start), std::abs(span.end));
    if (suspicion_.of_formulas > wanted_accuracy(rtol_)) {
      return text("A formula cancels where a state comes near a removable 0 / 0; ", cancellation_remedy);
    }
    if (suspicion_.excused > rtol_ && rtol_ * suspicion_.amplification.largest() <= wanted_accuracy(rtol_)) {
      return tick > rtol_ * span.length() && parts_.flow.reads_time()
                 ? text("The model reads t, which rounding resolves only to ", rough(tick),
                        " so far from 0; count time from the start of the span")
                 : text("A formula in ", parts_.flow.name(), " cancels, so that rounding leaves each step an error of ",
                        rough(suspicion_.excused), "; rewrite it without the difference of nearly equal numbers");
    }
    if (timing > growth) {
      return text("The timing of fast transitions is ill-conditioned, as in a relaxation oscillation: terms ",
                  rough(timing), " times as large as the result cancel; ",
                  settings_.options.method == GradientMethod::automatic ? "" : "leave out Options::method, or ",
                  "take differences of F, or make the transitions less abrupt");
    }
    if (result.elasticity(p_) > std::sqrt(growth)) {
      return text("The solution is chaotic or unstable, and amplifies the error of a step about ", rough(growth),
                  " times; shorten the span, or cut it into pieces with a start of their own (multiple shooting)");
    }
    return text("The result cancels: it is what remains of numbers ", rough(growth),
                " times as large, whose errors stay; give the small quantity an equation of its own, and replace the "
                "equation of one state in each conserved sum by that sum");
  }

  // To one digit, for messages.
  static std::string rough(double number) { return Word::join({Word(number, number >= 1 && number < 1e3 ? 3 : 1)}); }

  Parts<Scalar>& parts_;
  Settings<Scalar>& settings_;
  ForwardPass<Scalar>& forward_;
  DerivativePass pass_;
  Conditioning suspicion_;     // of the first run
  Conditioning conditioning_;  // of the latest
  Values p_;
  double rtol_;  // as asked for
  double least_rtol_;
  bool has_met_limit_ = false;
  std::optional<double> curvature_;
  Verdict verdict_;
};

}  // namespace costate::detail::inline COSTATE_ABI
COSTATE_COMPACT_END
