// Finds where the model takes another branch along a solution. A branch on t gets a seam of the mesh. At a jump of the
// model that the state sets off, the true costate jumps, which collocation cannot follow.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "costate/detail/control/violations.hpp"

namespace costate::detail {

class Branchings {
 public:
  Branchings(Phases phases, const Candidate& candidate) : candidate_(candidate) {
    const double start = phases[0]->problem().start;
    for (std::size_t k = 0; k < phases.size(); ++k) {
      const TimeSpan span = span_of(candidate, start, k);
      const auto count = static_cast<int>(std::ceil(path_samples * span.length() / (candidate.final_time - start)));
      Hamiltonian::Point last = point_of(candidate, span.from);
      std::size_t branch = phases[k]->branch_at(last);
      for (int i = 1; i <= count && branch != 0; ++i) {
        Hamiltonian::Point next = point_of(candidate, span.at(1.0 * i / count));
        if (const std::size_t other = phases[k]->branch_at(next); other != std::exchange(branch, other)) {
          examine(*phases[k], last, next);
        }
        last = std::move(next);
      }
    }
  }

  // The first times on the new branches, in order.
  [[nodiscard]] const std::vector<double>& times() const { return times_; }

  [[nodiscard]] bool costate_jumps() const { return costate_jumps_; }

 private:
  // A branch on the state may make H jump by this share of its terms before the result is refused.
  static constexpr double largest_jump = 0.01;

  void examine(Hamiltonian& phase, Hamiltonian::Point before, Hamiltonian::Point after) {
    const std::size_t first = phase.branch_at(before);
    for (double t = std::midpoint(before.t, after.t); before.t < t && t < after.t;
         t = std::midpoint(before.t, after.t)) {
      Hamiltonian::Point middle = point_of(candidate_, t);
      (phase.branch_at(middle) == first ? before : after) = std::move(middle);
    }
    const std::size_t second = phase.branch_at(after);
    if (phase.branch_at({after.x, after.u, after.w, after.p, before.t}) != second) {
      times_.push_back(after.t);
      return;
    }
    after.w = candidate_.costate(after.t);
    const Hamiltonian::Evaluation new_side = phase(after);
    const Hamiltonian::Evaluation old_side = phase({before.x, after.u, after.w, after.p, after.t});
    const double terms = std::abs(new_side.cost) + after.w.cwiseProduct(new_side.rate).lpNorm<1>();
    costate_jumps_ = costate_jumps_ || std::abs(new_side.h - old_side.h) > largest_jump * terms;
  }

  const Candidate& candidate_;
  std::vector<double> times_;
  bool costate_jumps_ = false;
};

}  // namespace costate::detail
