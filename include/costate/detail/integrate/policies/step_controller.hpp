// The next step size, for an error estimate e = O(h^k) that should be 1:
//
//   h_next = safety * h * e^(-1/k) * min(1, (h / h_last) * (e_last / e)^(1/k)).
//
// The last factor is Gustafsson's prediction, which spares rejections where steps must keep shrinking
// (Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8).
#pragma once

#include <algorithm>
#include <cmath>

namespace costate::detail {

class StepController {
 public:
  void start(double step) {
    proposal_ = step;
    last_step_ = 0;
    rejected_ = false;
  }

  [[nodiscard]] double proposal() const { return proposal_; }

  void amend(double step) { proposal_ = step; }

  void reject(double step, double error, int exponent) {
    // An error that does not fall with the step comes from instability or an unresolved transient, and the step may be
    // too long by many decades.
    const bool stubborn = rejected_ && !(error < std::min(rejected_error_ / 2, 1e12));
    stubborn_ = stubborn ? stubborn_ + 1 : 0;
    const double usual = std::isfinite(error) ? std::max(0.1, safety * root(error, exponent)) : 0.3;
    proposal_ = step * std::min(usual, std::pow(0.3, std::min(stubborn_, 3)));
    rejected_error_ = error;
    rejected_ = true;
  }

  void accept(double step, double error, int exponent) {
    // A step that was cut short by a stop says little about the one proposed.
    if (2 * step < proposal_ && error < 0.25) {
      last_step_ = 0;
      return;
    }
    const double room = root(std::max(error, 1e-12), exponent);
    if (step < 0.99 * proposal_ && safety * room >= 1) {
      proposal_ = std::max(proposal_, step * std::min(safety * room, max_growth));
      last_step_ = 0;
    } else {
      const double trend = last_step_ > 0 ? std::min(1.0, step * room / (last_step_ * last_room_)) : 1;
      proposal_ = step * std::clamp(safety * room * trend, 0.2, rejected_ ? 1 : max_growth);
      last_step_ = step;
      last_room_ = std::min(room, 2.0);
    }
    rejected_ = false;
  }

 private:
  // The usual 0.9 loses more to rejections than it saves in steps.
  static constexpr double safety = 0.8;
  static constexpr double max_growth = 10;

  // error^(-1/exponent); single precision is ample, and faster.
  static double root(double error, int exponent) {
    return std::pow(static_cast<float>(std::min(error, 1e30)), -1.0F / static_cast<float>(exponent));
  }

  double proposal_ = 0;
  double last_step_ = 0;
  double last_room_ = 1;
  bool rejected_ = false;
  int stubborn_ = 0;
  double rejected_error_ = 0;
};

}  // namespace costate::detail
