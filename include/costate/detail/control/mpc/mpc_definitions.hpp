// The controller behind Mpc. It keeps the plan from one step to the next, and makes the kernels again when a callable
// has changed or has taken a new path.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <memory>
#include <utility>

#include "costate/control/mpc.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/mpc/explanation.hpp"
#include "costate/detail/control/mpc/first_plan.hpp"

namespace costate::detail::mpc {

class Controller {
 public:
  Controller(const ControlDefinition& problem, const MpcOptions& options)
      : options_(options),
        horizon_(horizon_of(problem, options)),
        model_(problem, horizon_),
        first_plan_(model_, horizon_),
        iterate_{{model_.states() + model_.controls(), horizon_}, {1, horizon_}, {model_.states(), horizon_}},
        last_z_(iterate_.z),
        explanation_(model_, horizon_),
        state_(model_.states()),
        given_(model_.constants().values.size()) {
    for (std::shared_ptr<Plan>& plan : plans_) {
      plan = blank_plan();
    }
    first_plan_.typical_state(state_);
    set_times(problem.start);
    first_plan_.write(state_, iterate_.z);
    compile();
  }

  [[nodiscard]] const Names& names() const { return model_.problem().names; }

  void reset() { has_plan_ = false; }

  void set(const Constants& constants, const ValuesView& values) {
    const std::size_t offset = offset_of(constants.key(), model_.constants().blocks);
    const std::size_t size = constants.initial_values().size();
    values.copy_to(given_.data(), size, "the vector of constants");
    std::copy_n(given_.data(), size, model_.constants().values.data() + offset);
  }

  Move step(const ValuesView& x, double t) {
    Budget budget(options_.max_iterations, options_.time_limit);
    x.copy_to(state_.data(), state_.size(), "x");
    if (!std::isfinite(t)) {
      misuse("the time of a step is ", t, ", expected a finite number");
    }
    if (options_.check_captures || !search_) {
      std::unique_ptr<HorizonSearch> search = std::move(search_);  // If a callable throws, the kernels are not trusted.
      search_ = model_.refresh() ? std::move(search) : nullptr;
    }
    const bool is_warm = move_on(t);
    if (is_warm) {
      last_z_ = iterate_.z;
    } else {
      first_plan_.write(state_, last_z_);
    }
    SearchEnd end = search(budget, is_warm ? Origin::last_plan : Origin::guess);
    const auto has_failed = [&] {
      return (is_lost(end) || end == SearchEnd::stalled) && budget.has_iterations() && budget.has_time();
    };
    if (is_warm && has_failed()) {
      end = search(budget, Origin::guess);
    }
    if (!first_plan_.follows_controls() && has_failed()) {
      end = search(budget, Origin::controls);
    }
    Move move;
    explanation_.write(end, *search_, iterate_, move);
    if (is_lost(end)) {
      iterate_.z = last_z_;
    }
    has_plan_ = is_warm || !is_lost(end);
    move.iterations = budget.iterations();
    move.plan = current_plan();
    // A plan that was only moved on may pass a bound by a rounding.
    const Bounds<double>& bounds = model_.control_bounds();
    move.control = move.plan->controls.row(0).transpose().cwiseMax(bounds.lower).cwiseMin(bounds.upper);
    return move;
  }

 private:
  // Where a search starts. The last takes the guess for the control, and the states that it leads to.
  enum class Origin { last_plan, guess, controls };

  // A user may hold all but one of this many plans before a step has to allocate another.
  static constexpr std::size_t pooled_plans = 4;

  static Horizon horizon_of(const ControlDefinition& problem, const MpcOptions& options) {
    require_suitable(ControlModel(problem), options);
    return {static_cast<std::size_t>(options.intervals),
            (problem.end - problem.start) / static_cast<double>(options.intervals)};
  }

  void set_times(double t) {
    for (std::size_t k = 0; k <= horizon_.intervals; ++k) {
      iterate_.times.data()[k] = t + static_cast<double>(k) * horizon_.h;
    }
    iterate_.times.pad(0, horizon_.intervals + 1);
  }

  // Moves the last plan on to this time and the present state. Returns false if nothing of it is left.
  bool move_on(double t) {
    const double distance = (t - iterate_.times.data()[0]) / horizon_.h;
    set_times(t);
    if (!(std::exchange(has_plan_, false) && distance >= 0 && distance < static_cast<double>(horizon_.intervals))) {
      return false;
    }
    for (std::size_t j = 0; j < iterate_.z.rows(); ++j) {
      const std::size_t columns = horizon_.intervals + (j < state_.size() ? 1 : 0);
      iterate_.z.shift(j, columns, distance);
      if (j < state_.size()) {
        iterate_.z.row(j)[0] = state_[j];
        iterate_.costates.shift(j, horizon_.intervals, distance);
      }
      iterate_.z.pad(j, columns);
    }
    if (search_) {
      search_->shift(distance);
    }
    return true;
  }

  // Traces the callables at the nodes of the plan.
  void compile() {
    for (std::size_t k = 0; k <= horizon_.intervals; ++k) {
      for (const Role role : {k < horizon_.intervals ? Role::dynamics : Role::terminal, Role::path}) {
        model_.visit(role, iterate_.z.data() + k, iterate_.z.row(model_.states()) + k, iterate_.times.data()[k]);
      }
    }
    model_.refresh();  // This fills the recycler.
    try {
      search_ = std::make_unique<HorizonSearch>(model_, horizon_, iterate_, options_.tolerance, options_.accuracy);
    } catch (const Unsupported&) {
      unsupported(
          "Mpc needs second derivatives, which a Function, a Signal, tgamma and lgamma do not have in x or u; "
          "write the formula with Real, or use a Table");
    }
  }

  SearchEnd search(Budget& budget, Origin origin) {
    const bool is_warm = origin == Origin::last_plan;
    for (bool needs_plan = !is_warm;;) {
      if (needs_plan) {
        first_plan_.write(state_, iterate_.z);
      }
      if (!search_) {
        compile();
      }
      try {
        if (needs_plan) {
          search_->forget();
          if (origin == Origin::controls || first_plan_.follows_controls()) {
            search_->follow_controls();
          }
          needs_plan = false;
        }
        const SearchEnd end = search_->run(budget);
        if (end != SearchEnd::not_finite || is_warm || !first_plan_.leave_bounds(iterate_.z)) {
          return end;
        }
      } catch (const NewPath&) {
        search_ = nullptr;
      }
    }
  }

  [[nodiscard]] std::shared_ptr<Plan> blank_plan() const {
    const Index intervals = options_.intervals;
    const ControlModel& problem = model_.problem();
    return std::make_shared<Plan>(
        Plan{VectorXd(intervals + 1), MatrixXd(intervals + 1, problem.n), MatrixXd(intervals, problem.controls)});
  }

  // Writes into a plan that no move refers to.
  std::shared_ptr<const Plan> current_plan() {
    const auto* const free =
        std::find_if(plans_.begin(), plans_.end(), [](const auto& one) { return one.use_count() == 1; });
    if (free == plans_.end()) {
      plans_.back() = blank_plan();
    }
    std::shared_ptr<Plan> plan = free == plans_.end() ? plans_.back() : *free;
    const std::size_t intervals = horizon_.intervals;
    std::copy_n(iterate_.times.data(), intervals + 1, plan->times.data());
    for (std::size_t i = 0; i < model_.states(); ++i) {
      std::copy_n(iterate_.z.row(i), intervals + 1, plan->states.data() + i * (intervals + 1));
    }
    for (std::size_t j = 0; j < model_.controls(); ++j) {
      std::copy_n(iterate_.z.row(model_.states() + j), intervals, plan->controls.data() + j * intervals);
    }
    return plan;
  }

  MpcOptions options_;
  Horizon horizon_;
  StageModel model_;
  FirstPlan first_plan_;
  Iterate iterate_;
  StageArray last_z_;  // the plan to fall back on
  Explanation explanation_;
  Buffer<double> state_;
  Buffer<double> given_;  // constants, until they have been checked
  std::unique_ptr<HorizonSearch> search_;
  std::array<std::shared_ptr<Plan>, pooled_plans> plans_;
  bool has_plan_ = false;
};

}  // namespace costate::detail::mpc

namespace costate {

COSTATE_INLINE Mpc::Mpc(const detail::ControlDefinition& problem, const MpcOptions& options) {
  const detail::MaskedTraps masked;
  controller_ =
      problem.names.use_in_errors([&] { return std::make_unique<detail::mpc::Controller>(problem, options); });
}

COSTATE_INLINE Mpc::Mpc(Mpc&& other) noexcept = default;
COSTATE_INLINE Mpc& Mpc::operator=(Mpc&& other) noexcept = default;
COSTATE_INLINE Mpc::~Mpc() = default;

COSTATE_INLINE Move Mpc::step(const detail::ValuesView& x, double t) {
  const detail::MaskedTraps masked;
  return controller_->names().use_in_errors([&] { return controller_->step(x, t); });
}

COSTATE_INLINE void Mpc::set(const Constants& constants, const detail::ValuesView& values) {
  controller_->set(constants, values);
}

COSTATE_INLINE void Mpc::reset() { controller_->reset(); }

}  // namespace costate
