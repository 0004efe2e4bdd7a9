// The unknowns of a descent as one vector: the coefficients of the control, and the times of its jumps.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <vector>

#include "costate/detail/control/mean_field/characteristic.hpp"

namespace costate::detail::cloud {

// The size of each control. One that is nearly zero says nothing about its units, so it takes 1 if its bounds allow.
inline VectorXd sizes_of(const PolynomialControl& control, const Bounds<double>& bounds) {
  return control.magnitudes().cwiseMax((bounds.upper - bounds.lower).cwiseMin(1));
}

class Unknowns {
 public:
  // `reaches` holds the share of the way to each bound that one step may go.
  Unknowns(const Characteristic& path, const Bounds<double>& bounds, const Bounds<double>& reaches)
      : control_(path.control), span_(path.span), count_(control_.coefficient_count()) {
    std::vector<Index> anchors;
    for (Index k = 0; k <= control_.intervals(); ++k) {
      if (k == control_.intervals() || control_[k].knot != Knot::plain) {
        anchors.push_back(k);
      }
    }
    const Index jumps = std::ranges::count(control_.pieces, Knot::jump, &Piece::knot);
    const Index repeats = count_ / control_.controls();
    point = stack(VectorXd(count_), VectorXd::Zero(jumps));
    for (Index k = 0; k < control_.intervals(); ++k) {
      std::copy_n(control_[k].coefficients.data(), control_[k].coefficients.size(), coefficients_in(point.data(), k));
    }
    const auto for_all = [&](const VectorXd& each) { return stack(each.replicate(repeats, 1), VectorXd::Zero(jumps)); };
    const auto limit = [&](const VectorXd& bound, const VectorXd& reach) -> VectorXd {
      const VectorXd shares = for_all(reach);
      return (shares.array() == 1).select(for_all(bound), point + shares.cwiseProduct(for_all(bound) - point));
    };
    limits = {limit(bounds.lower, reaches.lower), limit(bounds.upper, reaches.upper)};
    sizes = for_all(sizes_of(control_, bounds));
    shifts_.setZero(control_.intervals() + 1, jumps);
    for (std::size_t a = 1, j = 0; a + 1 < anchors.size(); ++a) {
      if (control_[anchors[a]].knot == Knot::jump) {
        add_jump(static_cast<Index>(j++), anchors[a - 1], anchors[a], anchors[a + 1]);
      }
    }
  }

  [[nodiscard]] PolynomialControl control_at(const VectorXd& other) const {
    PolynomialControl control = control_;
    const VectorXd moves = shifts_ * other.tail(shifts_.cols());
    for (Index k = 0; k < control.intervals(); ++k) {
      std::copy_n(coefficients_in(other.data(), k), control[k].coefficients.size(), control[k].coefficients.data());
      control[k].from += moves[k];
    }
    return control;
  }

  // Turns derivatives in all coefficients and knots, which are the rows, into those in the unknowns.
  [[nodiscard]] MatrixXd reduce(const MatrixXd& all) const {
    MatrixXd reduced(point.size(), all.cols());
    reduced.topRows(count_) = all.topRows(count_);
    reduced.bottomRows(shifts_.cols()) = span_ * shifts_.transpose().lazyProduct(all.bottomRows(shifts_.rows()));
    return reduced;
  }

  VectorXd point;
  VectorXd sizes;
  Bounds<double> limits;

 private:
  // In one step a jump may cover this share of the way to its neighbour, or half as much if that one moves too.
  static constexpr double farthest_move = 0.99;

  template <class Number>
  [[nodiscard]] Number* coefficients_in(Number* all, Index k) const {
    return all + k * control_[k].coefficients.size();
  }

  // The unknown is how far the jump moves. The plain knots on either side follow it in proportion.
  void add_jump(Index j, Index before, Index own, Index after) {
    const double left = control_.knot(own) - control_.knot(before);
    const double right = control_.knot(after) - control_.knot(own);
    for (Index k = before + 1; k < after; ++k) {
      shifts_(k, j) = k < own ? (control_.knot(k) - control_.knot(before)) / left
                              : (control_.knot(after) - control_.knot(k)) / right;
    }
    const auto reach = [&](Index other) {
      return other < control_.intervals() && control_[other].knot == Knot::jump ? farthest_move / 2 : farthest_move;
    };
    limits.lower[count_ + j] = -reach(before) * left;
    limits.upper[count_ + j] = reach(after) * right;
    sizes[count_ + j] = std::max(left, right) / 2;
  }

  PolynomialControl control_;
  double span_;
  Index count_;
  MatrixXd shifts_;  // of each knot, for a unit move of each jump
};

}  // namespace costate::detail::cloud
