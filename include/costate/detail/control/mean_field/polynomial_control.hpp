// A control that is a polynomial on each interval of a mesh. The polynomials are in Bernstein's form, which stays
// between its least and its largest coefficient. So bounds on the coefficients hold at all times, and the cost is that
// of an admissible control. Times are shares of the span, from 0 to 1.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"

namespace costate::detail::cloud {

// The coefficients of one polynomial. With this many, a few intervals resolve a smooth control.
inline constexpr Index order = 6;

// What happens at the start of an interval.
enum class Knot {
  plain,  // Nothing. The knot keeps its relative place between the nearest knots of the other kinds.
  jump,   // The control jumps, at a time that is an unknown.
  fixed,  // The span starts, or the model branches on the time.
};

struct Piece {
  double from;
  Knot knot;
  MatrixXd coefficients;  // a row for each control

  // The coefficients before and after a share of the interval, by de Casteljau's algorithm.
  [[nodiscard]] std::pair<MatrixXd, MatrixXd> halves(double share) const {
    MatrixXd before = coefficients;
    MatrixXd after = coefficients;
    for (Index k = 1; k < order; ++k) {
      for (Index j = 0; j + k < order; ++j) {
        after.col(j) += share * (after.col(j + 1) - after.col(j));
      }
      before.col(k) = after.col(0);
    }
    return {before, after};
  }

  [[nodiscard]] VectorXd at(double share) const { return halves(share).second.col(0); }
};

struct PolynomialControl {
  // A shorter interval has no effect to speak of, and its length has few digits.
  static constexpr double shortest = 1e-11;

  std::vector<Piece> pieces;

  [[nodiscard]] Index intervals() const { return std::ssize(pieces); }
  [[nodiscard]] Index controls() const { return pieces[0].coefficients.rows(); }
  [[nodiscard]] Index coefficient_count() const { return intervals() * controls() * order; }
  [[nodiscard]] const Piece& operator[](Index k) const { return pieces[static_cast<std::size_t>(k)]; }
  Piece& operator[](Index k) { return pieces[static_cast<std::size_t>(k)]; }

  [[nodiscard]] double knot(Index k) const { return k < intervals() ? (*this)[k].from : 1; }
  [[nodiscard]] double length(Index k) const { return knot(k + 1) - knot(k); }

  // The interval that holds this time. At a knot it is the later one.
  [[nodiscard]] Index find(double share) const {
    return std::ranges::upper_bound(pieces.begin() + 1, pieces.end(), share, {}, &Piece::from) - pieces.begin() - 1;
  }

  [[nodiscard]] VectorXd at(double share) const {
    const Index k = find(share);
    return (*this)[k].at((share - knot(k)) / length(k));
  }

  // The largest magnitude of each control.
  [[nodiscard]] VectorXd magnitudes() const {
    VectorXd largest = VectorXd::Zero(controls());
    for (const Piece& piece : pieces) {
      largest = largest.cwiseMax(piece.coefficients.cwiseAbs().rowwise().maxCoeff());
    }
    return largest;
  }

  // How far each control jumps at the start of interval k.
  [[nodiscard]] VectorXd jump(Index k) const {
    return ((*this)[k].coefficients.col(0) - (*this)[k - 1].coefficients.col(order - 1)).cwiseAbs();
  }

  // Adds a knot without changing the control, unless there is one already. Returns the interval that starts there.
  Index cut(double share) {
    const Index k = find(share);
    if (share - knot(k) < shortest || knot(k + 1) - share < shortest) {
      return share - knot(k) < shortest ? k : k + 1;
    }
    auto [before, after] = (*this)[k].halves((share - knot(k)) / length(k));
    (*this)[k].coefficients = std::move(before);
    pieces.insert(pieces.begin() + k + 1, {share, Knot::plain, std::move(after)});
    return k + 1;
  }

  // Drops the intervals that moving jumps have squeezed to nothing, and returns whether there were any.
  bool drop_vanished() {
    const Index before = intervals();
    for (Index k = before; k-- > 0;) {
      if (length(k) < shortest) {
        if (k + 1 < intervals() && (*this)[k].knot > (*this)[k + 1].knot) {
          (*this)[k + 1].from = knot(k);
          (*this)[k + 1].knot = (*this)[k].knot;
        }
        pieces.erase(pieces.begin() + k);
      }
    }
    pieces[0].from = 0;
    return intervals() < before;
  }

  // Frees the time of a knot, unless it is fixed or is the end of the span.
  void mark_jump(Index k) {
    if (k < intervals() && (*this)[k].knot == Knot::plain) {
      (*this)[k].knot = Knot::jump;
    }
  }
};

}  // namespace costate::detail::cloud
