// Decides between an explicit and an implicit method. The explicit one is suspected when its steps keep near the edge
// of its stability region, h * rho > 1.5 with rho from two stages at one time (Hairer and Wanner II, section IV.2). The
// implicit one then stays for as long as its steps are longer by more than they cost. A trial that did not pay
// quadruples the evidence that the next needs, so a problem that is not stiff loses little. Where a
// factorisation is costly, a stabilised explicit method has its trial first, on the same terms.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>

namespace costate::detail {

enum class Verdict { stay, turn_explicit, turn_implicit };

class StiffnessMonitor {
 public:
  void start() { *this = {}; }

  // After an explicit step: whether to measure h * rho.
  bool is_due() { return ++steps_ % 4 == 0; }

  // `price` gives the cost of a factorisation in explicit steps. A trial takes several, so it waits until the explicit
  // method has spent as much.
  template <std::invocable Price>
  bool should_turn_implicit(double h, double h_rho, double remaining, Price price) {
    hits_ = h_rho > 1.5 ? hits_ + 1 : 0;
    if (hits_ < patience_ || remaining < 50 * h) {
      return false;
    }
    price_ = price_ > 0 ? price_ : price();
    if (static_cast<double>(steps_) < 3 * price_ || remaining < 10 * price_ * h) {
      return false;
    }
    explicit_step_ = h;
    balance_ = 0;
    longest_ = 0;
    hits_ = 0;
    steps_ = 0;
    return true;
  }

  // After an implicit step that took as long as `cost` explicit ones, with rho known to be at most `rho`.
  bool should_turn_explicit(double h, double rho, double cost) {
    const double gain = h / std::max(explicit_step_, std::min(h, 3 / rho)) - cost;
    balance_ += gain;
    const bool growing = h > 1.2 * longest_;
    longest_ = growing || gain > 0 ? h : longest_;
    hits_ = gain > 0 || growing ? 0 : hits_ + 1;
    if (hits_ < 12) {
      return false;
    }
    patience_ = balance_ > 0 ? least_patience : 4 * patience_;
    hits_ = 0;
    return true;
  }

  [[nodiscard]] bool may_stabilize() const { return stabilized_losses_ < 3; }

  // After a stabilised step. `cost` is against that of implicit steps over the same time.
  Verdict judge_stabilized(double h, double stages, double cost) {
    const double gain = h / explicit_step_ - stages / 12;
    balance_ += gain;
    hits_ = gain > 0 && cost < 1 ? 0 : hits_ + 1;
    if (hits_ < 12) {
      return Verdict::stay;
    }
    // A transient may have kept its steps short.
    stabilized_losses_ += cost >= 1 ? 3 : static_cast<int>(balance_ <= 0);
    patience_ = balance_ <= 0 && may_stabilize() ? 2 * patience_ : least_patience;
    hits_ = 0;
    steps_ = 0;
    price_ = 0;
    balance_ = 0;
    return may_stabilize() ? Verdict::turn_explicit : Verdict::turn_implicit;
  }

 private:
  static constexpr std::size_t least_patience = 2;

  std::size_t steps_ = 0;
  std::size_t hits_ = 0;  // signs in a row that the other method would do better
  std::size_t patience_ = least_patience;
  int stabilized_losses_ = 0;
  double price_ = 0;
  double explicit_step_ = 0;
  double longest_ = 0;
  double balance_ = 0;  // explicit steps saved in this trial
};

}  // namespace costate::detail
