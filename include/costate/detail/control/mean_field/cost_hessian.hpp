// The Hessian of the mean cost in the coefficients of the control and in the times of its knots.
//
// Let q be those of them that belong to one interval. Differences of the gradients of a Crossing give, for each
// particle, the derivatives A and B of its final state in x and q, and the Hessian of F in both. With W the Hessian of
// the later cost in the state, and Z its mixed derivative in the later unknowns and the state, the chain rule gives
//
//   block (q, q) = F_qq + B' W B,    block (later, q) = Z B,    Z <- (F_qx + B' W A;  Z A),    W <- F_xx + A' W A.
//
// So the work is that of a few gradients, however many intervals there are. The Hessian only steers the search, and its
// errors do not reach the result.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <vector>

#include "costate/detail/control/extent.hpp"
#include "costate/detail/control/mean_field/characteristic.hpp"

namespace costate::detail::cloud {

class CostHessian {
 public:
  // `sizes` are those of the controls. The rows of the knots stay zero unless the control has a jump.
  CostHessian(Flow& flow, const Characteristic& path, const Bounds<double>& bounds, const VectorXd& sizes)
      : flow_(flow),
        path_(path),
        n_(path.x(0).rows()),
        coefficients_(path.control[0].coefficients.size()),
        local_(coefficients_ + (std::ranges::count(path.control.pieces, Knot::jump, &Piece::knot) > 0 ? 2 : 0)),
        bounds_(bounds),
        control_steps_(relative_step * sizes),
        state_steps_(relative_step * state_sizes(path)),
        blocks_(MatrixXd::Zero(local_ * path.control.intervals(), local_ * path.control.intervals())) {}

  // In the order of Characteristic::gradient.
  MatrixXd compute() && {
    const Index at_once = std::max<Index>(Crossing::rows_at_once / rows_each(), 1);
    for (first_ = 0; first_ < path_.particles->size(); first_ += at_once) {
      count_ = std::min(at_once, path_.particles->size() - first_);
      start_at_end();
      for (Index k = path_.control.intervals(); k-- > 0;) {
        step_back(k);
      }
    }
    // Neighbouring intervals share a knot, so their entries for it add up.
    const auto place = [&](Index j) {
      return j % local_ < coefficients_ ? j / local_ * coefficients_ + j % local_
                                        : path_.control.coefficient_count() + j / local_ + j % local_ - coefficients_;
    };
    MatrixXd hessian = MatrixXd::Zero(path_.gradient.size(), path_.gradient.size());
    for (Index j = 0; j < blocks_.cols(); ++j) {
      for (Index i = 0; i < blocks_.rows(); ++i) {
        hessian(place(i), place(j)) += (blocks_(i, j) + blocks_(j, i)) / (i / local_ == j / local_ ? 2 : 1);
      }
    }
    return hessian;
  }

 private:
  // The errors of the gradients, divided by this, are about as large as the error of the difference itself.
  static constexpr double relative_step = 1e-6;
  // A state far from its origin takes its size from its motion, but at least this share of its magnitude.
  static constexpr double size_at_rest = 1e-2;

  static VectorXd state_sizes(const Characteristic& path) {
    Extent extent(path.x(0).rows());
    for (const MatrixXd& x : path.states) {
      extent.add(x.rowwise().minCoeff());
      extent.add(x.rowwise().maxCoeff());
    }
    const VectorXd sizes = extent.motions().cwiseMax(size_at_rest * extent.magnitudes());
    return (sizes.array() > least_divisor).select(sizes, 1);
  }

  // A particle has a row as it is, and one for the change of each entry of x and q.
  [[nodiscard]] Index rows_each() const { return 1 + n_ + local_; }

  void start_at_end() {
    later_.resize(n_, n_ * count_);
    mixed_.resize(blocks_.rows(), n_ * count_);
    for (Index i = 0; i < count_; ++i) {
      const VectorXd label = path_.particles->labels.col(first_ + i);
      for (Index j = 0; j < n_; ++j) {
        VectorXd x = path_.states.back().col(first_ + i);
        x[j] += state_steps_[j];
        later_.col(i * n_ + j) =
            (flow_.terminal(x, label).tail(n_) - path_.costates.back().col(first_ + i)) / state_steps_[j];
      }
    }
  }

  // The change of each entry of x and q. A coefficient moves away from its nearer bound, and a knot into its interval.
  [[nodiscard]] VectorXd steps_on(const Leg& leg) const {
    VectorXd steps(n_ + local_);
    steps.head(n_) = state_steps_;
    const Index m = control_steps_.size();
    for (Index j = 0; j < order; ++j) {
      steps.segment(n_ + j * m, m) = bounds_.moved(leg.coefficients.col(j), control_steps_) - leg.coefficients.col(j);
    }
    if (local_ > coefficients_) {
      const double step = std::min(relative_step * path_.span, leg.length / 2);
      steps.tail(2) << step, -step;
    }
    return steps;
  }

  // The gradients of all rows, with the derivatives in the start and the length turned into those in the two knots.
  MatrixXd solve_rows(Index k, const Leg& leg, const VectorXd& steps) {
    Crossing& crossing = flow_.crossing();
    const Crossing::Places& places = crossing.places();
    const MatrixXd& labels = path_.particles->labels;
    DataTable rows(count_ * rows_each(), places.size);
    for (Index r = 0; r < rows.rows(); ++r) {
      const Index i = first_ + r / rows_each();
      crossing.write(&rows(r, 0), leg, &path_.x(k)(0, i), &path_.w(k + 1)(0, i), labels.data() + i * labels.rows());
      if (const Index j = r % rows_each() - 1; j >= 0) {
        rows(r, j) += steps[j];
        rows(r, places.length) -= j == places.start ? steps[j] : 0;
      }
    }
    MatrixXd gradients = crossing.solve(rows, leg, first_, rows_each()).gradients;
    gradients.col(places.start) -= gradients.col(places.length);
    return gradients;
  }

  void step_back(Index k) {
    const Leg leg = path_.leg(k);
    const VectorXd steps = steps_on(leg);
    const VectorXd inverse_steps = (steps.array() == 0).select(0, steps.cwiseInverse());
    const MatrixXd gradients = solve_rows(k, leg, steps);
    const Index size = n_ + local_;
    const Index own = k * local_;
    const Index rest = blocks_.rows() - own - local_;
    MatrixXd differences(size, gradients.cols());
    MatrixXd motion(size, n_);  // (A, B)'
    MatrixXd pulled(size, n_);
    MatrixXd local(size, size);
    MatrixXd carried(rest, n_);
    MatrixXd weighted(n_ * count_, local_);  // B of each particle, times its weight
    MatrixXd transitions(n_, n_ * count_);   // A' of each particle
    for (Index i = 0; i < count_; ++i) {
      const double weight = path_.particles->weights[first_ + i];
      for (Index j = 0; j < gradients.cols(); ++j) {
        const auto column = gradients.col(j).segment(i * rows_each(), rows_each());
        differences.col(j) = (column.tail(size).array() - column[0]) * inverse_steps.array();
      }
      motion = differences.middleCols(flow_.crossing().places().costate, n_);
      pulled = motion.lazyProduct(later_.middleCols(i * n_, n_));
      local = differences.leftCols(size) + pulled.lazyProduct(motion.transpose());
      blocks_.block(own, own, local_, local_) += weight * local.bottomRightCorner(local_, local_);
      later_.middleCols(i * n_, n_) = local.topLeftCorner(n_, n_);
      mixed_.block(own, i * n_, local_, n_) = local.bottomLeftCorner(local_, n_);
      weighted.middleRows(i * n_, n_) = weight * motion.bottomRows(local_).transpose();
      transitions.middleCols(i * n_, n_) = motion.topRows(n_);
    }
    blocks_.block(own + local_, own, rest, local_) += mixed_.bottomRows(rest) * weighted;
    for (Index i = 0; i < count_; ++i) {
      auto z = mixed_.block(own + local_, i * n_, rest, n_);
      carried = z.lazyProduct(transitions.middleCols(i * n_, n_).transpose());
      z = carried;
    }
  }

  Flow& flow_;
  const Characteristic& path_;
  Index n_;
  Index coefficients_;  // of one interval
  Index local_;         // the size of q
  const Bounds<double>& bounds_;
  VectorXd control_steps_;
  VectorXd state_steps_;
  MatrixXd blocks_;  // on and below the diagonal, with the q of all intervals end to end
  Index first_ = 0;  // the particles that are in work
  Index count_ = 0;
  MatrixXd later_;  // their W, side by side
  MatrixXd mixed_;  // their Z, likewise
};

}  // namespace costate::detail::cloud
