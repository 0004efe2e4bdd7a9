// A problem as optimal_control and check_pontryagin see it: a ring of smooth phases with the same variables; see
// split.hpp and hidden.hpp. This file also translates candidates between the user's variables and these.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "costate/control_solution.hpp"
#include "costate/detail/control/hamiltonian.hpp"
#include "costate/detail/control/phases/hidden.hpp"
#include "costate/detail/control/phases/split.hpp"

namespace costate::detail {

enum class Kinks { hidden, kept };

class Lowering {
 public:
  Lowering(const ControlModel& problem, Kinks kinks) : layout_{problem.n, problem.controls} {
    const std::vector<ControlModel> parts = PhaseSplitter(problem).run();
    layout_.rates = read_bounds<double>(problem.rate_lower, problem.rate_upper,
                                        static_cast<std::size_t>(problem.controls), problem.control_names);
    for (Index j = 0; j < problem.controls; ++j) {
      if (std::isfinite(layout_.rates.lower[j]) || std::isfinite(layout_.rates.upper[j])) {
        layout_.ramps.push_back(j);
      }
    }
    layout_.is_periodic = Access::inside(problem.periodic_states).all;
    std::vector<Index> counts;
    for (const ControlModel& part : parts) {
      part.require_valid_guess();
      counts.push_back(
          kinks == Kinks::kept ? 0 : count_kinks(part, problem.x0.size() > 0 ? problem.x0 : VectorXd::Ones(problem.n)));
      layout_.hidden_controls = std::max(layout_.hidden_controls, counts.back() + HiddenPhase::count_soft(part));
      has_kinks_ = has_kinks_ || counts.back() > 0;
    }
    for (std::size_t k = 0; k < parts.size(); ++k) {
      models_.push_back(HiddenPhase(parts[k], layout_, counts[k]).run(k + 1 == parts.size()));
      phases_.push_back(&hamiltonians_.emplace_back(models_.back()));
    }
  }

  // The traced functions refer to the models.
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;

  [[nodiscard]] Phases phases() const { return phases_; }
  [[nodiscard]] bool has_kinks() const { return has_kinks_; }

  // Takes the values that may change between solves, and has the callables checked against their traces.
  void refresh(const ControlModel& problem) {
    if (problem.x0.size() > 0 && !problem.initial) {
      models_.front().x0.head(problem.n) = problem.x0;
    }
    for (ControlModel& model : models_) {
      model.constants = problem.constants;
    }
    for (Hamiltonian& hamiltonian : hamiltonians_) {
      hamiltonian.expire();
    }
  }

  // Leaves the user's variables in a candidate. The result does not refer to this object.
  void hide(Candidate& candidate) const {
    if (layout_.hidden_controls == 0 && layout_.ramps.empty()) {
      return;
    }
    candidate.control = [layout = layout_, x = candidate.state, u = candidate.control](double t) -> VectorXd {
      return (layout.ramps.empty() ? u(t) : layout.control_in(x(t), u(t))).head(layout.controls);
    };
    for (Curve* curve : {&candidate.state, &candidate.costate}) {
      *curve = [n = layout_.n, all = *curve](double t) -> VectorXd { return all(t).head(n); };
    }
  }

  // Adds the hidden controls to a user's candidate. The result refers to this object.
  [[nodiscard]] Candidate reveal(Candidate candidate) const {
    if (!layout_.ramps.empty()) {
      misuse(
          "check_pontryagin cannot check bounds on the rate of a control, since the candidate lacks their costate; "
          "make that control a state, or read the report that optimal_control returns");
    }
    if (layout_.hidden_controls > 0 && candidate.control && candidate.state) {
      candidate.control = [this, given = candidate](double t) {
        const VectorXd x = given.state(t);
        const VectorXd u = given.control(t);
        require_size(x, static_cast<std::size_t>(layout_.n), "the candidate's state");
        require_size(u, static_cast<std::size_t>(layout_.controls), "the candidate's control");
        return phases_[phase_at(given, t)]->tight_control(
            {x, stack(u, VectorXd::Zero(layout_.hidden_controls)), {}, given.parameters, t});
      };
    }
    return candidate;
  }

 private:
  HiddenLayout layout_;
  bool has_kinks_ = false;
  std::deque<ControlModel> models_;
  std::deque<Hamiltonian> hamiltonians_;
  std::vector<Hamiltonian*> phases_;
};

}  // namespace costate::detail
