// Keeps the evidence on which the integrator changes its method. Stiffness is settled by trial.
//
// It is suspected when explicit steps keep near the edge of their stability region, with the fastest rate rho taken
// from two stages at one time (Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.2). The
// implicit method then stays for as long as its steps are longer by more than they cost. A trial that did not pay
// multiplies the evidence that the next one needs, so a problem that is not stiff loses little. Where a factorisation
// is costly, the stabilised explicit method has its trial first, on the same terms. All costs are counted in explicit
// steps.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

namespace costate::detail {

enum class MethodChange { none, to_explicit, to_implicit };

class StiffnessMonitor {
 public:
  void start() { *this = {}; }

  // Counts an explicit step, and returns whether h * rho should be measured in it.
  bool is_due() { return ++steps_ % steps_between_measurements == 0; }

  static bool is_near_edge(double h_rho) { return h_rho > near_stability_edge; }
  static bool is_too_late(double h, double remaining) { return remaining < fewest_steps_left * h; }

  // Judges a measurement of h * rho. `price` gives the cost of a factorisation, and is called only when that matters.
  template <std::invocable Price>
  bool should_start_trial(double h, double h_rho, double remaining, Price price) {
    signs_ = is_near_edge(h_rho) ? signs_ + 1 : 0;
    if (signs_ < signs_needed_ || is_too_late(h, remaining)) {
      return false;
    }
    price_ = price_ > 0 ? price_ : price();
    if (static_cast<double>(steps_) < prices_spent * price_ || remaining < prices_left * price_ * h) {
      return false;
    }
    start_trial(h);
    return true;
  }

  // In place of explicit steps of the length h.
  void start_trial(double h) {
    explicit_step_ = h;
    balance_ = 0;
    longest_ = 0;
    signs_ = 0;
    steps_ = 0;
  }

  // Judges an implicit step of the given cost. `rho` is an upper bound on the fastest rate.
  MethodChange judge_implicit(double h, double rho, double cost) {
    const double gain = h / std::max(explicit_step_, std::min(h, stable_h_rho / rho)) - cost;
    balance_ += gain;
    const bool growing = h > clear_growth * longest_;
    longest_ = growing || gain > 0 ? h : longest_;
    signs_ = gain > 0 || growing ? 0 : signs_ + 1;
    if (signs_ < losing_steps) {
      return MethodChange::none;
    }
    signs_needed_ = balance_ > 0 ? fewest_signs : penalty_of_implicit_loss * signs_needed_;
    signs_ = 0;
    return MethodChange::to_explicit;
  }

  [[nodiscard]] bool may_stabilize() const { return stabilized_losses_ < most_stabilized_losses; }

  // Judges a stabilised step of the given cost. `against_implicit` is the ratio of that cost to the cost of implicit
  // steps over the same time.
  MethodChange judge_stabilized(double h, double cost, double against_implicit) {
    const double gain = h / explicit_step_ - cost;
    balance_ += gain;
    signs_ = gain > 0 && against_implicit < 1 ? 0 : signs_ + 1;
    if (signs_ < losing_steps) {
      return MethodChange::none;
    }
    stabilized_losses_ += against_implicit >= 1 ? most_stabilized_losses : static_cast<int>(balance_ <= 0);
    signs_needed_ = balance_ <= 0 && may_stabilize() ? penalty_of_stabilized_loss * signs_needed_ : fewest_signs;
    signs_ = 0;
    steps_ = 0;
    price_ = 0;
    balance_ = 0;
    return may_stabilize() ? MethodChange::to_explicit : MethodChange::to_implicit;
  }

 private:
  // A measurement is not free, and stiffness lasts for many steps.
  static constexpr std::size_t steps_between_measurements = 4;
  // Explicit steps are taken to be stable up to this h * rho, and to be held back by stability from half of it on.
  static constexpr double stable_h_rho = 3;
  static constexpr double near_stability_edge = 1.5;
  // One measurement near the edge may be chance.
  static constexpr std::size_t fewest_signs = 2;
  // No trial can pay if fewer explicit steps than this would finish the pass.
  static constexpr double fewest_steps_left = 50;
  // A trial takes several factorisations. So it waits until explicit steps have cost as much as this many,
  static constexpr double prices_spent = 3;
  // and it starts only if the rest of the pass would cost as much as this many.
  static constexpr double prices_left = 10;
  // A trial starts at the length of the explicit steps. While its steps grow by this factor, they do not count as lost.
  static constexpr double clear_growth = 1.2;
  // A trial ends after this many steps in a row that did not pay.
  static constexpr std::size_t losing_steps = 12;
  // After a trial that lost in all, the next one needs so many times the signs.
  static constexpr std::size_t penalty_of_implicit_loss = 4;
  static constexpr std::size_t penalty_of_stabilized_loss = 2;
  // The stabilised method may lose to the explicit one this often, since a transient may have kept its steps short. One
  // loss to the implicit method is final.
  static constexpr int most_stabilized_losses = 3;

  std::size_t steps_ = 0;  // explicit ones since the last trial
  std::size_t signs_ = 0;  // in a row that another method would do better
  std::size_t signs_needed_ = fewest_signs;
  int stabilized_losses_ = 0;
  double price_ = 0;          // zero until it is known
  double explicit_step_ = 0;  // its length when the trial began
  double longest_ = 0;        // the step against which growth is measured
  double balance_ = 0;        // explicit steps saved in this trial
};

}  // namespace costate::detail
