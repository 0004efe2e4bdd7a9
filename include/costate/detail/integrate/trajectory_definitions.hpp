// The members of Trajectory.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <memory>

#include "costate/detail/base/messages.hpp"
#include "costate/detail/integrate/dense_output.hpp"
#include "costate/trajectory.hpp"

namespace costate {

template <Precision Scalar>
Trajectory<Scalar>::Trajectory(const detail::DenseOutput<Scalar>& pieces, bool whole, std::size_t shown)
    : pieces_(std::make_shared<const detail::DenseOutput<Scalar>>(pieces)),
      whole_(whole),
      size_(std::min(shown, pieces.size())) {}

template <Precision Scalar>
Eigen::VectorX<Scalar> Trajectory<Scalar>::operator()(double t) const {
  if (!pieces_ || pieces_->pieces().empty()) {
    detail::misuse("this result holds no trajectory; set Options::keep_trajectory to get state(t) and costate(t)");
  }
  const detail::Span& span = pieces_->span();
  if (!span.contains<Scalar>(t)) {
    detail::misuse("the time ", t, " is outside the span from ", span.start, " to ", span.end);
  }
  const detail::Span kept{pieces_->pieces()[0].begin, pieces_->pieces().back().end};
  if (!whole_ && !kept.contains<Scalar>(t)) {
    detail::fail(ErrorKind::limit, "the solution did not fit in memory and is kept only from t = ", kept.start, " to ",
                 kept.end, ", not at ", t, "; raise Options::memory, or read it at given times with least_squares");
  }
  detail::Buffer<Scalar> y(detail::padded(pieces_->size()));
  pieces_->evaluate(pieces_->find(span.clamp(t)), span.clamp(t), y.data());
  return detail::to_eigen(y.data(), size_);
}

}  // namespace costate
