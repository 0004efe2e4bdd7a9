// The s Radau points of the interval (0, 1], which include its end, with their quadrature and their polynomials. On
// [-1, 1] the points are the roots of P_s - P_(s-1), where P are Legendre's polynomials, and the weights are
// (1 + x) / (s P_(s-1)(x))^2 (Abramowitz and Stegun, Handbook of Mathematical Functions, 25.4.31, mirrored).
//
// A state is the polynomial through the start and these points. A control is the one through the points alone.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"

namespace costate::detail {

class RadauRule {
 public:
  static constexpr Index highest_order = 15;

  // The weights of the values at the nodes in some quantity.
  using Basis = Eigen::Matrix<double, Eigen::Dynamic, 1, Eigen::ColMajor, highest_order + 1>;

  static const RadauRule& of(Index order) {
    static const std::vector<RadauRule> rules = [] {
      std::vector<RadauRule> all;
      while (std::ssize(all) < highest_order) {
        all.push_back(RadauRule(std::ssize(all) + 1));
      }
      return all;
    }();
    return rules[static_cast<std::size_t>(order - 1)];
  }

  // Node 0 is the start, and has no weight.
  [[nodiscard]] double node(Index j) const { return nodes_[j]; }
  [[nodiscard]] double weight(Index j) const { return weights_[j]; }

  // Gives the coefficient of P_(s-1) in a control, which shows how far that is from being resolved.
  [[nodiscard]] const Basis& last_mode() const { return last_mode_; }

  [[nodiscard]] Basis control_at(double share) const { return products(share, 1).first.cwiseProduct(of_control_); }

  // The value of a state, and its derivative in the share.
  [[nodiscard]] std::pair<Basis, Basis> state_at(double share) const {
    const auto [values, slopes] = products(share, 0);
    return {values.cwiseProduct(of_state_), slopes.cwiseProduct(of_state_)};
  }

 private:
  // From Chebyshev's points, Newton's method has found each root to rounding after this many steps.
  static constexpr int newton_steps = 8;

  explicit RadauRule(Index s) : nodes_(Basis::Zero(s + 1)), weights_(nodes_), last_mode_(s) {
    const auto count = static_cast<double>(s);
    for (Index j = 1; j <= s; ++j) {
      double x = std::cos(2 * std::numbers::pi * static_cast<double>(s - j) / (2 * count - 1));
      for (int step = 0; step < newton_steps && j < s; ++step) {
        const auto [lower, upper] = legendre(s, x);
        x -= (upper - lower) * (1 + x) / (count * (upper + lower));
      }
      const double lower = legendre(s, x).first;
      nodes_[j] = (1 + x) / 2;
      weights_[j] = nodes_[j] / std::pow(count * lower, 2);
      last_mode_[j - 1] = (2 * count - 1) * weights_[j] * lower;
    }
    of_state_ = Basis::NullaryExpr(s + 1, [&](Index j) { return 1 / products(nodes_[j], 0).first[j]; });
    of_control_ = of_state_.tail(s).cwiseProduct(nodes_.tail(s));
  }

  // Returns P_(s-1) and P_s.
  static std::pair<double, double> legendre(Index s, double x) {
    std::pair<double, double> pair{1, x};
    for (Index k = 1; k < s; ++k) {
      const auto degree = static_cast<double>(k);
      pair = {pair.second, ((2 * degree + 1) * x * pair.second - degree * pair.first) / (degree + 1)};
    }
    return pair;
  }

  // For each node from `first` on, the product of the distances to the others, and its derivative.
  [[nodiscard]] std::pair<Basis, Basis> products(double share, Index first) const {
    const Index count = nodes_.size() - first;
    Basis values(count);
    Basis slopes(count);
    double value = 1;
    double slope = 0;
    const auto pass = [&](Index j) {
      slope = slope * (share - nodes_[first + j]) + value;
      value *= share - nodes_[first + j];
    };
    for (Index j = 0; j < count; ++j) {
      values[j] = value;
      slopes[j] = slope;
      pass(j);
    }
    value = 1;
    slope = 0;
    for (Index j = count; j-- > 0;) {
      slopes[j] = slopes[j] * value + values[j] * slope;
      values[j] *= value;
      pass(j);
    }
    return {values, slopes};
  }

  Basis nodes_;
  Basis weights_;
  Basis last_mode_;
  Basis of_state_;  // the factors that make those products 1 at their own node
  Basis of_control_;
};

}  // namespace costate::detail
