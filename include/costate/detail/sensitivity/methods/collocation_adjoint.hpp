// The adjoint of collocation, on the nodes of the forward steps; see collocation/scheme.hpp. For the multipliers U of
// the stages and H = U' rhs + f, the exact derivative of a step is
//
//   U = w + h B^-1 A' B K,    K_j = dH/dx at node j + forcing_j,    G += h sum_j b_j dH/dp at node j.
//
// An observation inside the step reads the polynomial  sum_j l_j(s) X_j + l_0(s) x.  So its cotangent c adds
// l_j(s) c / (h b_j) to the forcing, and l_0(s) c to the costate at the start, which also gains  h sum_j b_j K_j.
// In a stiff step U is far smaller than w, and its sum would lose its digits. There w enters as an observation at the
// end of the step instead.
//
// A step that had no probe must resolve the costate. If it does not, it is taken in two halves.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "costate/detail/collocation/step_error.hpp"
#include "costate/detail/sensitivity/methods/adjoint_method.hpp"
#include "costate/detail/sensitivity/methods/integrand_rounding.hpp"
#include "costate/detail/sensitivity/methods/linear_stages.hpp"
#include "costate/detail/sensitivity/methods/observation_forcing.hpp"

namespace costate::detail {

// Is shown the costate during a reverse pass over steps that have had a probe, and are therefore never halved.
template <Precision Scalar>
class CostateReader {
 public:
  virtual ~CostateReader() = default;

  // The multipliers of the piece at this place of the window. They `are_rough` in a stiff step or at an observation.
  virtual void read_step(std::size_t arc, std::size_t place, StepPoint& point, const double* multipliers,
                         bool are_rough) = 0;

  // The costate after the event that begins this arc.
  virtual void read_jump(std::size_t arc, const Scalar* costate) = 0;
};

template <Precision Scalar>
class CollocationAdjoint final : public AdjointMethod<Scalar> {
 public:
  CollocationAdjoint(ForwardSolution<Scalar>& solution, FunctionDerivatives<Scalar>& functions,
                     ObservationJumps<Scalar>& observations, CostateWatch<Scalar>& watch)
      : solution_(solution),
        observations_(observations),
        watch_(watch),
        n_(solution.model().states()),
        stages_(solution),
        solver_(stages_.solver()),
        inside_(solution, functions, observations, watch),
        forcing_(n_ * node_count),
        directly_(n_),
        legendre_(padded(n_) * node_count) {
    solver_.set(Slot::second_seed, &weight_);
    solver_.set(Slot::seed, forcing_.data());
  }

  // It may be null.
  void show_to(CostateReader<Scalar>* reader) { reader_ = reader; }

  void start(Scalar weight) override {
    weight_ = weight;
    stages_.begin_pass(solution_.settings().rtol);
    inside_.start();
    arc_ = solution_.arcs().size();
    spare_halvings_ = first_halvings;
  }

  // It goes back by whole steps, and takes the observations inside them.
  double run(std::size_t arc, double from, double to, Adjoint<Scalar>& adjoint) override {
    if (std::exchange(arc_, arc) != arc) {
      parameters_ = &solution_.arcs()[arc].path->parameters();
      stages_.enter(arc, [&](PathKernels& path) -> StageKernels& {
        with_time_ = adjoint.carried.is_known() && path.reads_time();
        return path.adjoint(*parameters_, with_time_);
      });
      piece_ = solution_.arcs()[arc].last_piece;
      by_parameters_.resize(padded(parameters_->size() + 1) * node_count);
      errors_.resize(padded(std::max(n_, parameters_->size())));
    }
    last_h_ = 0;
    double t = from;
    while (solution_.span().before(to, t)) {
      if (piece_ == solution_.arcs()[arc].first_piece) {
        return to;  // An arc that a guard ends at once has no step, and yet lasts a rounding error.
      }
      solution_.visit(arc, t);
      const double end = std::exchange(t, solution_.time(--piece_));
      spare_halvings_ += is_resolved() ? 1 : 0;
      watch_.add_slack(piece_, adjoint.costate.data());
      reverse({t, end}, observations_.take_after(arc, t), adjoint, adjoint);
      watch_.add_step(arc, t, adjoint.costate.data());
    }
    return t;
  }

  [[nodiscard]] Work work() const override { return stages_.work(); }

  // False if steps without a probe were far too long for the costate.
  [[nodiscard]] bool is_resolved() const { return spare_halvings_ >= 0; }

  // After a pass. Returns whether it should be repeated, because rounding may be all that broke its budget. Measuring
  // that takes a kernel, so it begins only then. It changes no derivative, and so it can go on in all later passes.
  bool begins_to_excuse_rounding() {
    if (rounding_ || reader_ != nullptr || solution_.model().is_implicit() || !is_resolved() || keeps_budget()) {
      return false;
    }
    rounding_.emplace(solution_);
    return true;
  }

  [[nodiscard]] double excused_error() const { return stages_.excused_error(); }
  bool keeps_budget() { return stages_.keeps_budget(); }
  [[nodiscard]] const ErrorBudget& budget() const { return stages_.budget(); }

 private:
  // Without a probe, the costate must meet this multiple of the tolerance.
  static constexpr double looser = 50;
  // Observations inside a step make it rough. But the changes of an iteration from nothing are the terms of the Taylor
  // series of its fastest mode, and so few of them reach the tolerance only if the polynomial resolves that mode.
  static constexpr std::size_t most_effort = 17;
  // A pass may halve so many steps, and one more for each step. Beyond that a probe is the cheaper way.
  static constexpr std::int64_t first_halvings = 8;

  // The largest entry |w_i| of a costate, and the largest effect |w_i x_i|.
  struct Largest {
    double entry = 0;
    double effect = 0;
  };

  [[nodiscard]] std::size_t integrals() const { return parameters_->size() + (with_time_ ? 1 : 0); }

  // Takes the adjoint over a part of the current piece. What the observations owe directly to p goes to `of_costs`.
  // NOLINTNEXTLINE(misc-no-recursion): bounded by the spare halvings, and by the digits of t
  void reverse(const Span& part, std::span<const Sample> inside, Adjoint<Scalar>& adjoint, Adjoint<Scalar>& of_costs) {
    solve(part, inside, adjoint.costate.data(), of_costs);
    if (piece_ >= solution_.summary().first_probed || resolves_costate(part.end - part.start, inside.empty()) ||
        --spare_halvings_ < 0) {
      collect(part.end - part.start, inside.empty(), adjoint);
      return;
    }
    stages_.count_rejection();
    last_h_ = 0;
    discarded_.reset(adjoint.costate.size(), adjoint.gradient.size());
    const double middle = part.node(1, 2);
    const auto is_early = [&](const Sample& sample) { return !part.before(middle, sample.time); };
    const auto early = static_cast<std::size_t>(std::ranges::partition_point(inside, is_early) - inside.begin());
    reverse({middle, part.end}, inside.subspan(early), adjoint, discarded_);
    reverse({part.start, middle}, inside.first(early), adjoint, discarded_);
  }

  void solve(const Span& part, std::span<const Sample> inside, const Scalar* w, Adjoint<Scalar>& of_costs) {
    const std::size_t place = solution_.place(piece_);
    const double h = part.end - part.start;
    const Iteration iteration = stages_.load(place, part);
    if (!inside.empty()) {
      inside_.write(arc_, place, part, inside, of_costs, forcing_.data(), directly_.data());
    } else if (is_forced_) {
      std::fill(forcing_.begin(), forcing_.end(), 0);
      std::fill(directly_.begin(), directly_.end(), 0);
    }
    is_forced_ = !inside.empty();
    std::copy_n(w, n_, solver_.start());
    const Largest largest = largest_of(w);
    stages_.solve(iteration, [&](Iteration kind, double floor) { prepare(kind, h, floor, largest); });

    const double* integrands = solver_.conclude();
    if (solution_.model().is_implicit()) {
      mix_all(schemes().adjoint.nodes_to_legendre.data(), 1, integrands, n_, legendre_.data());
      integrands += n_ * node_count;
    } else {
      solver_.write_legendre(legendre_.data());
    }
    mix_all(schemes().forward.slopes.to_legendre.data(), h, integrands, integrals(), by_parameters_.data());
    if (reader_ != nullptr) {
      reader_->read_step(arc_, place, stages_.point(), solver_.values(), is_forced_);
    }
    if (is_forced_) {
      level(solver_.values(), n_);
    }
    last_h_ = is_forced_ ? 0 : h;
  }

  // A state that rests at an unstable zero has a vast costate, which must not set the scale of the others.
  [[nodiscard]] Largest largest_of(const Scalar* w) const {
    Largest largest;
    double at_zero = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      const double size = std::abs(w[i]) + std::abs(directly_[i]);
      const double x = std::abs(solution_.state(piece_)[i]);
      double& entry = x == 0 ? at_zero : largest.entry;
      entry = std::max(entry, size);
      largest.effect = std::max(largest.effect, size * x);
    }
    largest.entry = largest.entry > 0 ? largest.entry : at_zero;
    return largest;
  }

  void prepare(Iteration iteration, double h, double floor, const Largest& largest) {
    double* const start = solver_.start();
    const Buffer<Scalar>& peaks = solution_.summary().excursion.peaks();
    for (std::size_t i = 0; i < n_; ++i) {
      if (iteration == Iteration::newton) {
        forcing_[i * node_count + last_node] += std::exchange(start[i], 0) / (h * schemes().b[last_node]);
      }
      // The costate of a state that stays zero may be all rounding, and in any unit.
      const double share = peaks[i] == 0 && stages_.has_met_rounding() ? 1 : floor;
      // Under a logarithm a tiny state has a vast costate, beside which that of a large one is small and still matters.
      const double top = largest.effect > 0 ? std::min(largest.entry, largest.effect / peaks[i]) : largest.entry;
      solver_.sizes()[i] = std::abs(start[i]) + share * top + underflow<double>;
    }
    if (iteration == Iteration::newton) {
      is_forced_ = true;
      solver_.guess_zero();
    } else if (is_forced_) {
      solver_.guess_slopes(forcing_.data());
    } else {
      solver_.continue_from(legendre_.data(), last_h_, iteration);
    }
  }

  bool resolves_costate(double h, bool has_no_observations) {
    if (solver_.iteration() == Iteration::newton || (!has_no_observations && solver_.effort() > most_effort)) {
      return false;
    }
    if (has_no_observations) {
      estimate_errors(legendre_.data(), n_, Reading::nowhere, nullptr, errors_.data());
    } else {
      // The iteration says nothing of how the Jacobian varies over the step.
      double* const slopes = solver_.slopes();
      add_scaled(slopes, -1, forcing_.data(), forcing_.size());
      mix_all(schemes().forward.slopes.to_legendre.data(), h, slopes, n_, slopes);
      estimate_errors(slopes, n_, Reading::everywhere, nullptr, errors_.data());
    }
    double sum = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      const double ratio = errors_[i] / (solver_.sizes()[i] + extent(&legendre_[i * node_count]));
      sum += ratio * ratio;
    }
    const double tolerance = looser * solution_.settings().rtol;
    return sum <= tolerance * tolerance * static_cast<double>(n_);
  }

  void collect(double h, bool has_no_observations, Adjoint<Scalar>& adjoint) {
    for (std::size_t i = 0; i < n_; ++i) {
      adjoint.costate[i] = static_cast<Scalar>(solver_.start()[i] + directly_[i] + legendre_[i * node_count]);
    }
    const Indices& parameters = *parameters_;
    for (std::size_t k = 0; k < parameters.size(); ++k) {
      adjoint.gradient[parameters[k]] += static_cast<Scalar>(by_parameters_[k * node_count]);
    }
    if (with_time_) {
      const double* const by_time = &by_parameters_[parameters.size() * node_count];
      adjoint.carried.add({by_time[0], extent(by_time)}, -1);
    }
    // Multipliers that are rough by nature have been levelled, so that only the roughness of dH/dp counts.
    if (is_forced_) {
      const double* const level = solver_.conclude() + (solution_.model().is_implicit() ? n_ * node_count : 0);
      mix_all(schemes().forward.slopes.to_legendre.data(), h, level, parameters.size(), by_parameters_.data());
    }
    estimate_errors(by_parameters_.data(), parameters.size(),
                    has_no_observations ? Reading::nowhere : Reading::everywhere, nullptr, errors_.data());
    if (rounding_ && reader_ == nullptr) {
      rounding_->excuse(arc_, stages_.point(), solver_.values(), weight_, errors_.data());
    }
    for (std::size_t k = 0; k < parameters.size(); ++k) {
      stages_.budget().add(parameters[k], errors_[k], extent(&by_parameters_[k * node_count]));
    }
  }

  ForwardSolution<Scalar>& solution_;
  ObservationJumps<Scalar>& observations_;
  CostateWatch<Scalar>& watch_;
  std::size_t n_;
  LinearStages<Scalar> stages_;
  StageSolver& solver_;
  ObservationForcing<Scalar> inside_;
  std::optional<IntegrandRounding<Scalar>> rounding_;

  CostateReader<Scalar>* reader_ = nullptr;
  double weight_ = 1;
  std::int64_t spare_halvings_ = 0;
  std::size_t arc_ = 0;
  std::size_t piece_ = 0;
  const Indices* parameters_ = nullptr;
  bool with_time_ = false;     // whether dH/dt is integrated too, to carry H
  Adjoint<Scalar> discarded_;  // takes what the halves of a step would count again

  // These are of the latest step.
  double last_h_ = 0;  // zero if its slopes say nothing about the next
  bool is_forced_ = false;
  Buffer<double> forcing_;
  Buffer<double> directly_;
  Buffer<double> legendre_;
  Buffer<double> by_parameters_;  // the coefficients of Legendre of h dH/dp
  Buffer<double> errors_;
};

}  // namespace costate::detail
