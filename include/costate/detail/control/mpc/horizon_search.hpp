// The search for the best plan of one horizon. It decides where the interior-point method starts and when it has
// finished, and steps in where iterations alone would not do: at a saddle, where a constraint is worth more than its
// price, and where the plan needs a finer integration.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "costate/detail/control/mpc/interior_point.hpp"

namespace costate::detail::mpc {

// What one step of the controller may spend.
class Budget {
 public:
  Budget(int iterations, double seconds) : most_iterations_(iterations), seconds_(seconds), begin_(now()) {}

  [[nodiscard]] int iterations() const { return iterations_; }
  [[nodiscard]] bool has_iterations() const { return iterations_ < most_iterations_; }

  // Whether one more iteration of the average length would end in time. The first is always allowed.
  [[nodiscard]] bool has_time() const {
    return iterations_ == 0 || (now() - begin_) * (iterations_ + 1) <= seconds_ * iterations_;
  }

  void count() { ++iterations_; }

 private:
  [[nodiscard]] double now() const {
    using Clock = std::chrono::steady_clock;
    return seconds_ < infinity ? std::chrono::duration<double>(Clock::now().time_since_epoch()).count() : 0;
  }

  int most_iterations_;
  double seconds_;
  double begin_;
  int iterations_ = 0;
};

enum class SearchEnd {
  converged,
  iterations,
  time,
  infeasible,
  not_finite,
  unbounded,
  stalled,
  inaccurate,  // The integration misses the accuracy.
  unresolved,  // It misses it by so much that the plan means nothing.
};

// Whether the search has left no plan that could be followed.
constexpr bool is_lost(SearchEnd end) {
  return end == SearchEnd::not_finite || end == SearchEnd::unbounded || end == SearchEnd::unresolved;
}

class HorizonSearch {
 public:
  HorizonSearch(StageModel& model, const Horizon& horizon, Iterate& iterate, double tolerance, double accuracy)
      : iterate_(iterate),
        tolerance_(tolerance),
        accuracy_(accuracy),
        program_(model, model.functions(), horizon),
        sizes_(program_),
        resolution_(program_, sizes_),
        method_(program_, sizes_, resolution_, iterate) {}

  HorizonSearch(const HorizonSearch&) = delete;
  HorizonSearch& operator=(const HorizonSearch&) = delete;
  ~HorizonSearch() = default;

  [[nodiscard]] StageProgram& program() { return program_; }
  [[nodiscard]] const ResolutionChoice& resolution() const { return resolution_; }
  [[nodiscard]] const ProgramValues& values() const { return method_.values(); }
  [[nodiscard]] Violation violation() const { return program_.violation(values().constraints, sizes_.rows()); }
  [[nodiscard]] double cost() { return values().cost + method_.barrier().penalties(values().constraints); }

  // The next search takes nothing over but the plan.
  void forget() { start_ = Start::cold; }

  // Moves the multipliers by this many intervals, as the caller has moved the plan.
  void shift(double distance) {
    method_.barrier().shift(distance);
    resumed_mu_ = std::max(resumed_mu_, distance > 0 ? warm_mu : 0);
  }

  // Replaces the states by those that the controls lead to, if these are finite.
  void follow_controls() {
    sizes_.guess(iterate_.z);
    resolution_.refine(iterate_.point(), rough_accuracy);
    program_.roll_out(iterate_.z, iterate_.times, resolution_.chosen(), sizes_.variables().data());
  }

  SearchEnd run(Budget& budget) {
    const Start start = std::exchange(start_, Start::cold);
    if (start != Start::cold && ++searches_ % coarsening_period == 0) {
      resolution_.coarsen(iterate_.point(), accuracy_);
    }
    const bool is_finite = start == Start::cold   ? start_cold()
                           : start == Start::warm ? method_.start(warm_mu, price_, true)
                                                  : method_.resume(resumed_mu_, price_);
    const SearchEnd end = is_finite ? descend(budget, start != Start::cold) : SearchEnd::not_finite;
    if (end == SearchEnd::converged) {
      sizes_.remember(values().cost);
    }
    if (end == SearchEnd::converged || end == SearchEnd::inaccurate) {
      start_ = Start::warm;
    } else if (end == SearchEnd::iterations || end == SearchEnd::time) {
      resolution_.refine(iterate_.point(), is_near_ ? accuracy_ : rough_accuracy);
      resumed_mu_ = std::clamp(method_.mu(), least_start_mu, cold_mu);
      start_ = Start::resumed;
    }
    return end;
  }

 private:
  using Progress = InteriorPoint::Progress;

  enum class Start { cold, warm, resumed };

  // The first mu without a plan, after a kick, with the plan of the last step, and after a change of the integration.
  // The better the plan, the less it should be disturbed. A search that was cut short goes on with its own mu.
  static constexpr double cold_mu = 1;
  static constexpr double kick_mu = 1e-5;
  static constexpr double warm_mu = 1e-6;
  static constexpr double polish_mu = 1e-8;
  static constexpr double least_start_mu = 1e-12;
  // With a larger mu, the barrier could make a saddle look like a minimum.
  static constexpr double sharp_mu = 1e-4;
  // The price of breaking a hard constraint by its size, in units of the size of the cost. A low price keeps the first
  // steps moderate. A problem that is still infeasible at the highest would need multipliers that rounding spoils.
  static constexpr double first_price = 1e2;
  static constexpr double price_growth = 1e2;
  static constexpr double last_price = 1e6;
  // The prices are set anew if the cost has shrunk by this factor, because their rounding would then hide it.
  static constexpr double most_overprice = 1e6;
  // Below the first length of a step the plan has taken its shape, and below the second it is near a solution.
  static constexpr double shaped_length = 0.1;
  static constexpr double near_length = 1e-3;
  // The later steps are not expected to mend a violation of more than this many times the present one.
  static constexpr double reach_of_step = 10;
  // The last step may be at most this many times the tolerance, since some entries can converge slower than the rest.
  static constexpr double most_credit = 100;
  // Far from the solution the integration need only be stable. That is checked after this many iterations.
  static constexpr double rough_accuracy = 1e-2;
  static constexpr int review_period = 10;
  // A violation has settled if it changes by less than this share from one such review to the next.
  static constexpr double settled_share = 1e-2;
  // Every so many searches begin by asking whether a coarser integration would do.
  static constexpr std::size_t coarsening_period = 8;
  // A last plan that needs more iterations than this is a worse start than the guess.
  static constexpr int most_warm_iterations = 100;
  // Symmetry can hold a plan on a saddle. The controls are then given a push, at most this often.
  static constexpr int most_kicks = 3;
  // A plan that has grown by this factor, in any units, has no bound.
  static constexpr double unbounded_growth = 1e40;

  [[nodiscard]] double plan_size() const { return largest_magnitude(sizes_.variables().data(), program_.variables()); }

  bool start_cold() {
    iterate_.costates.clear();
    method_.barrier().forget();
    price_ = first_price;
    resolution_.reset();
    sizes_.guess(iterate_.z);
    resolution_.refine(iterate_.point(), rough_accuracy);
    if (!method_.linearize(true)) {
      return false;
    }
    // Only now are there sizes for all states. Those from steps that prove unstable are measured again.
    if (resolution_.refine(iterate_.point(), rough_accuracy)) {
      sizes_.guess(iterate_.z);
      if (!method_.linearize(true)) {
        return false;
      }
    }
    return method_.start(cold_mu, price_, true);
  }

  SearchEnd descend(Budget& budget, bool is_warm) {
    double last_length = 0;
    first_size_ = std::max(plan_size(), 1.0);
    last_violation_ = 0;
    kicks_ = 0;
    is_near_ = false;
    while (budget.has_iterations() && budget.has_time()) {
      if (is_warm && budget.iterations() >= most_warm_iterations) {
        return SearchEnd::stalled;
      }
      budget.count();
      const Progress progress = method_.iterate();
      is_near_ = progress.length < near_length;
      if (const std::optional<SearchEnd> end = judge(progress, last_length, budget.iterations() % review_period == 0)) {
        return *end;
      }
      last_length = progress.is_full ? progress.length : 0;
    }
    return budget.has_iterations() ? SearchEnd::time : SearchEnd::iterations;
  }

  // Returns nothing if the search is to go on.
  std::optional<SearchEnd> judge(const Progress& progress, double last_length, bool is_review) {
    if (progress.kind != Progress::Kind::moved) {
      const SearchEnd end = progress.kind == Progress::Kind::stalled ? SearchEnd::stalled : SearchEnd::not_finite;
      return resolution_.refine(iterate_.point(), accuracy_) ? restart(cold_mu) : end;
    }
    if (progress.length > shaped_length && plan_size() > unbounded_growth * first_size_) {
      return SearchEnd::unbounded;
    }
    const double price = method_.barrier().price();
    if (price < price_ / price_growth) {
      return restart(std::clamp(method_.mu(), warm_mu, cold_mu));
    }
    if (price > most_overprice * price_ && price < infinity) {
      method_.barrier().forget();
      return restart(warm_mu);
    }
    if (is_near_ && !progress.is_convex && kicks_ < most_kicks) {
      return restart(kick_mu, ++kicks_);
    }
    if (progress.is_full && progress.length < shaped_length) {
      const double violation = this->violation().relative;
      if (violation > tolerance_ + reach_of_step * progress.length) {
        return insist(progress);
      }
      // While the steps shrink fast, the error that the last one leaves is a fraction of it.
      const double credit =
          last_length > 2 * progress.length ? std::min(last_length / progress.length / 2, most_credit) : 1;
      if (violation <= tolerance_ && progress.length <= credit * tolerance_ && progress.is_convex &&
          progress.mu < sharp_mu) {
        return conclude(SearchEnd::converged);
      }
    }
    return is_review ? review() : std::nullopt;
  }

  // For a search that takes long.
  std::optional<SearchEnd> review() {
    if (resolution_.refine(iterate_.point(), rough_accuracy)) {
      return restart(std::clamp(method_.mu(), warm_mu, cold_mu));
    }
    // At the highest price the cost has so little weight that it settles far later than the violation does.
    const double violation = price_ == last_price ? this->violation().relative : 0;
    const double change = std::abs(violation - std::exchange(last_violation_, violation));
    return violation > tolerance_ && change < settled_share * violation ? conclude(SearchEnd::infeasible)
                                                                        : std::nullopt;
  }

  // The plan would rather pay for breaking a constraint.
  std::optional<SearchEnd> insist(const Progress& progress) {
    if (method_.barrier().price() * std::sqrt(price_growth) < last_price) {
      price_ = std::min(price_ * price_growth, last_price);
      method_.raise_prices(price_growth);
      return std::nullopt;
    }
    return is_near_ && progress.is_convex ? conclude(SearchEnd::infeasible) : std::nullopt;
  }

  // A finding holds only if the integration was accurate.
  std::optional<SearchEnd> conclude(SearchEnd end) {
    if (resolution_.refine(iterate_.point(), accuracy_)) {
      // A new start would forget which constraints the plan pays for.
      if (end == SearchEnd::infeasible) {
        return method_.linearize(false) ? std::nullopt : std::optional(SearchEnd::not_finite);
      }
      return restart(polish_mu);
    }
    const double error = resolution_.estimate().error;
    return error <= accuracy_ ? end : error <= rough_accuracy ? SearchEnd::inaccurate : SearchEnd::unresolved;
  }

  std::optional<SearchEnd> restart(double mu, int kick = 0) {
    return method_.start(mu, price_, false, kick) ? std::nullopt : std::optional(SearchEnd::not_finite);
  }

  Iterate& iterate_;
  double tolerance_;
  double accuracy_;
  StageProgram program_;
  Sizes sizes_;
  ResolutionChoice resolution_;
  InteriorPoint method_;
  Start start_ = Start::cold;  // of the next search
  bool is_near_ = false;
  double resumed_mu_ = warm_mu;
  double price_ = first_price;
  std::size_t searches_ = 0;
  double first_size_ = 1;
  double last_violation_ = 0;  // at the last review
  int kicks_ = 0;
};

}  // namespace costate::detail::mpc
