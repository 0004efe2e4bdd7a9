// Collocation as a method of the Integrator; see scheme.hpp. It iterates to a fixed point while that converges quickly,
// and otherwise by Newton's method.
//
// The derivatives are later taken on the same nodes, so the steps must suit them too. Three checks see to that:
//
// - The steps meet the tolerance for a probe; see probe.hpp. As long as the problem is far from stiff, a pass may leave
//   that to the costate, which can then tell by itself whether it is resolved.
// - The effect of one parameter could hide below that of the others. So each derivative also adds up its own errors;
//   see sensitivity/trust/error_budget.hpp.
// - The result must be large enough to have been resolved; see sensitivity/trust/conditioning.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <span>

#include "costate/detail/collocation/headway.hpp"
#include "costate/detail/collocation/iteration_choice.hpp"
#include "costate/detail/collocation/probe.hpp"
#include "costate/detail/collocation/slack.hpp"
#include "costate/detail/integrate/method.hpp"
#include "costate/detail/model/dynamics.hpp"

namespace costate::detail {

enum class Probing { never, when_stiff, always };

template <Precision Scalar>
class Collocation final : public Method<Scalar> {
 public:
  Collocation(const CompiledModel<Scalar>& model, ErrorNorm<Scalar>& norm, Work& work)
      : model_(model),
        norm_(norm),
        work_(work),
        n_(model.states()),
        has_cost_(model.shape().integrals > 0),
        probe_(point_, n_, has_cost_),
        rate_(model.shape().width()),
        legendre_(padded(n_) * node_count),
        last_legendre_(legendre_.size()),
        errors_(padded(n_)),
        damped_(padded(n_)),
        scales_(padded(n_)) {}

  void begin_pass(const Buffer<Scalar>& p, double rtol, Probing probing) {
    point_.take_parameters(p, model_.constants());
    rtol_ = rtol;
    probing_ = probing;
    if (probing != Probing::never) {
      probe_.begin_pass(p);
    }
    std::fill(rate_.begin(), rate_.end(), 0);
    reading_ = Reading::everywhere;
    memory_ = {.choice = IterationChoice(model_.is_implicit()),
               .is_probed = probing == Probing::always || (probing == Probing::when_stiff && model_.is_implicit())};
  }

  // At the start of each arc.
  void enter(const Dynamics<Scalar>& dynamics) {
    point_.enter(dynamics.mode());
    solver_.enter(point_.path().state());
    probe_.enter();
  }

  // The caller takes the probe across each jump, as long as it is carried or no step has been taken without it.
  [[nodiscard]] bool has_probe() const {
    return probing_ != Probing::never && (memory_.is_probed || !memory_.has_stepped);
  }
  Probe& probe() { return probe_; }

  // Whether the latest step has met the tolerance for the probe.
  [[nodiscard]] bool is_probed() const { return memory_.is_probed; }

  // Holds for the steps that follow.
  // A stiff state may be right though its rate is not, so a rate counts as much as reading the whole step.
  void expect(Reading reading, bool reads_rates) {
    reading_ = reading;
    reads_rates_ = reads_rates;
  }

  // Likewise, for steps by Newton's method. It may be null.
  void allow(const Slack* slack, bool is_opening) {
    slack_ = slack;
    is_opening_ = is_opening;
  }

  void reshape(Shape /*shape*/) override {}
  void set_rate(const Scalar* rate) override { std::copy_n(rate, n_, rate_.begin()); }

  void restart() override {
    memory_.last_h = 0;
    memory_.headway.forgive();
    probe_.restart();
  }

  void carry_on() override {
    if (memory_.last_h == 0) {
      memory_.opening = memory_.headway.tries() > 1 ? std::abs(point_.h()) : opening_growth * memory_.opening;
    }
    if (memory_.headway.count_step()) {
      look_at_roughness();
    }
    for (std::size_t i = 0; i < n_; ++i) {
      rate_[i] = static_cast<Scalar>(over_nodes(&legendre_[i * node_count]) * point_.inverse_h());
    }
    if (memory_.is_probed) {
      probe_.carry_on();
    }
    legendre_.swap(last_legendre_);
    memory_.last_h = point_.h();
    memory_.has_stepped = true;
  }

  void save_or_restore(Snapshot& snapshot) override {
    snapshot(memory_, rate_, last_legendre_);
    probe_.save_or_restore(snapshot);
  }

  bool step(System<Scalar>& /*system*/, const StepTimes& times, const Scalar* y, Scalar* y_next) override {
    if (memory_.headway.tries() > 0 && is_solved_ && memory_.last_h != 0) {
      look_at_roughness();
    }
    memory_.headway.count_try(times);
    y_ = y;
    y_next_ = y_next;
    probe_error_.reset();
    std::copy_n(y, n_, solver_.start());
    point_.begin_step(times.begin, times.end);
    solver_.begin_step();
    is_solved_ = solve() || (memory_.choice.after_failure(!memory_.has_stepped) && solve());
    if (is_solved_) {
      finish();
      is_solved_ = !skips_growth();
    }
    return is_solved_;
  }

  void estimate_error(System<Scalar>& /*system*/, bool /*dense*/, Scalar* error, Scalar* /*coarse_error*/) override {
    if (damps()) {
      point_.damp(legendre_.data(), 1, damped_.data());
    }
    estimate_errors(legendre_.data(), n_, reading_, damps() ? damped_.data() : nullptr, errors_.data());
    if (has_slack()) {
      discount_errors();
    }
    const double share = damps() ? share_when_stiff : 1;
    std::transform(errors_.begin(), errors_.end(), error,
                   [&](double value) { return static_cast<Scalar>(share * value); });
    if (has_cost_) {
      estimate_errors(solver_.integrands(), 1, std::min(reading_, Reading::at_end), nullptr, errors_.data());
      error[padded(n_)] = static_cast<Scalar>(errors_[0]);
    }
  }

  [[nodiscard]] double further_error(bool is_needed) override {
    if (memory_.is_probed && is_needed && !probe_error_) {
      probe_error_ = step_probe();
    }
    return probe_error_.value_or(0);
  }

  [[nodiscard]] int error_exponent() const override {
    return reading_ >= Reading::at_observations ? exponent_inside : exponent_at_end;
  }
  [[nodiscard]] Pace pace() const override { return is_implicit() ? stiff_pace : usual_pace; }
  [[nodiscard]] std::size_t degree() const override { return node_count; }
  [[nodiscard]] std::span<const WeightedSlope<Scalar>> quadrature() const override { return {}; }
  [[nodiscard]] const Scalar* rate() const override { return rate_.data(); }
  [[nodiscard]] std::optional<std::size_t> not_finite_entry() const override { return std::nullopt; }
  [[nodiscard]] bool is_implicit() const override { return solver_.iteration() == Iteration::newton; }
  [[nodiscard]] bool has_rate_of_step() const override { return is_implicit() && memory_.last_h != 0; }

  // A step that was forced on the integrator has had no estimate of its error, so the probe may still have to follow.
  bool interpolate(System<Scalar>& /*system*/, Scalar* r) override {
    const std::size_t width = padded(n_);
    std::copy_n(y_, width, r);
    for (std::size_t k = 1; k <= node_count; ++k) {
      Pack<Scalar>().store(r + (k + 1) * width - pack_size);
    }
    write_as_rows(solver_.dense_coefficients(), n_, width, r + width);
    return probe_error_ || !std::isnan(further_error(true));
  }

  // The first step after a jump must resolve the transient that follows it, or be far longer.
  [[nodiscard]] double longest_retry() const override {
    if (memory_.last_h != 0 || !is_implicit() || model_.is_implicit()) {
      return infinity;
    }
    const double h = std::abs(point_.h());
    if (!is_solved_) {
      return h / hopeless_excess;
    }
    const double transient = transient_steps / point_.fastest_rate();
    const bool tries_over = passes_opening() && memory_.headway.tries() <= tries_over_transient;
    return h > hopeless_excess * transient ? (tries_over ? h / between_transients : transient) : infinity;
  }

  // The length for the first step after a jump. Each jump tends to start the same transient, so the step that the last
  // one needed saves rejections. But a far longer step may be able to pass over this transient, and gets its try.
  [[nodiscard]] double opening(double proposal) const {
    return proposal > hopeless_excess * memory_.opening ? proposal : std::min(proposal, memory_.opening);
  }

  // Also chooses the iteration for the next step.
  double settle(double proposal) override {
    const std::size_t sweeps = std::max(solver_.sweeps(), memory_.is_probed ? probe_.solver().sweeps() : 0);
    return memory_.choice.after_step(point_, solver_.iteration(), sweeps, proposal);
  }

  // Nothing is excused. Steps that rounding holds back end the attempt at collocation.
  void measure_rounding(System<Scalar>& /*system*/, double /*rtol*/, Scalar* /*rounding*/) override {}

 private:
  // The iteration ends when the error that it leaves is this share of the tolerance.
  static constexpr double goal = 0.01;
  // What it leaves in an algebraic variable shows in the estimate of the next step, however short that is.
  static constexpr double implicit_goal = 0.002;

  // The estimate goes with h^9 inside a step. At its end it would go with h^13 if it were not bounded from below.
  static constexpr int exponent_inside = 9;
  static constexpr int exponent_at_end = 11;
  // The steps of a stiff problem tend to grow for decades.
  static constexpr Pace usual_pace{.safety = 0.88, .steepest_trend = 1.1};
  static constexpr Pace stiff_pace{.safety = 0.9, .steepest_trend = 1.6};
  // The margin of the estimate is for oscillations, which keep their errors. A stiff step needs only this share of it.
  static constexpr double share_when_stiff = 0.1;

  // A step resolves a transient of up to so many time constants.
  static constexpr double transient_steps = 4;
  // A first step that is this many times too long will not pass when it is a little shorter.
  static constexpr double hopeless_excess = 30;
  // With slack a step may resolve a slower transient and pass over the fastest. It gets so many tries, each this many
  // times shorter.
  static constexpr int tries_over_transient = 2;
  static constexpr double between_transients = 10;
  // A first step that had no trouble lets the next one after a jump be this many times as long.
  static constexpr double opening_growth = 1.1;

  // A rough entry limits the step if it has this share of its tolerance.
  static constexpr double noticeable = 0.01;

  // What one step hands on to the next.
  struct Memory {
    IterationChoice choice{};
    Headway headway{};
    bool is_probed = false;
    bool has_stepped = false;
    double last_h = 0;          // zero after a jump
    double opening = infinity;  // the length of the first step after the last jump that had trouble, or a little more
  };

  [[nodiscard]] bool is_stiff_and_stable() const { return is_implicit() && !model_.is_implicit() && unstable_.empty(); }

  // A stiff mode that the polynomial does not resolve is still damped by the end of the step.
  [[nodiscard]] bool damps() const { return is_stiff_and_stable() && reading_ <= Reading::at_end; }

  // A state that is seeded smoothly would follow its unstable balance, with no sign of an error. That is right only if
  // it is at rest.
  bool skips_growth() {
    const auto moves = [&](std::size_t i) { return extent(&legendre_[i * node_count]) != 0; };
    unstable_.clear();
    if (is_implicit()) {
      point_.list_unstable_states(unstable_);
    }
    const bool skips = std::ranges::any_of(unstable_, moves);
    if (skips && memory_.headway.tries() == 1) {
      memory_.headway.count_rough_step();
    }
    return skips;
  }

  [[nodiscard]] bool has_slack() const { return slack_ != nullptr && is_stiff_and_stable(); }
  [[nodiscard]] bool passes_opening() const { return has_slack() && is_opening_ && reading_ == Reading::nowhere; }

  // The norm knows nothing of the slack, so the errors shrink instead.
  void discount_errors() {
    norm_.write_scales(y_, y_next_, scales_.data());
    slack_->for_each(y_next_, passes_opening(),
                     [&](std::size_t i, double slack) { errors_[i] *= scales_[i] / (scales_[i] + rtol_ * slack); });
  }

  // Of the latest try, which must have been solved.
  [[gnu::noinline]] void look_at_roughness() {
    estimate_errors(legendre_.data(), n_, reading_, nullptr, errors_.data());
    if (has_slack()) {
      discount_errors();
    }
    norm_.write_scales(y_, y_next_, scales_.data());
    bool is_limited = probe_error_ >= 0 && probe_.is_rough(noticeable);
    for (std::size_t i = 0; i < n_; ++i) {
      is_limited = is_limited || (errors_[i] > noticeable * scales_[i] && is_rough(&legendre_[i * node_count]));
    }
    const double* const cost = solver_.integrands();
    if (is_limited || (has_cost_ && is_rough(cost) &&
                       std::abs(cost[last_node]) > noticeable * rtol_ * std::abs(y_next_[padded(n_)]))) {
      memory_.headway.count_rough_step();
    }
  }

  bool solve() {
    reading_ = reads_rates_ && memory_.choice.iteration() == Iteration::newton ? Reading::everywhere : reading_;
    if (memory_.choice.iteration() == Iteration::newton && probing_ == Probing::when_stiff && !memory_.is_probed) {
      memory_.is_probed = true;
      if (memory_.has_stepped) {
        std::fill(probe_.value().begin(), probe_.value().end(), 0);
        probe_.disturb(y_);
      }
    }
    norm_.write_scales(y_, y_, scales_.data());
    std::transform(scales_.begin(), scales_.end(), solver_.sizes(), [by = 1 / rtol_](double one) { return by * one; });
    if (slack_ != nullptr && memory_.choice.iteration() == Iteration::newton) {
      slack_->for_each(y_, false, [&](std::size_t i, double slack) { solver_.sizes()[i] += slack; });
    }
    solver_.continue_from(last_legendre_.data(), memory_.last_h, memory_.choice.iteration());
    const bool solved =
        solver_.solve(memory_.choice.iteration(), (model_.is_implicit() ? implicit_goal : goal) * rtol_);
    work_ += solver_.take_work();
    return solved;
  }

  void finish() {
    solver_.write_legendre(legendre_.data());
    for (std::size_t i = 0; i < n_; ++i) {
      y_next_[i] = static_cast<Scalar>(y_[i] + legendre_[i * node_count]);
    }
    if (has_cost_) {
      double* const cost = solver_.integrands();
      mix_all(schemes().forward.slopes.to_legendre.data(), point_.h(), cost, 1, cost);
      y_next_[padded(n_)] = static_cast<Scalar>(y_[padded(n_)] + cost[0]);
    }
  }

  double step_probe() {
    // What the scale of a state holds beyond its size are floors, which the probe shares in full.
    norm_.write_scales(y_, y_next_, scales_.data());
    const double inverse_rtol = 1 / rtol_;
    for (std::size_t i = 0; i < n_; ++i) {
      const double size = std::max(std::abs(y_[i]), std::abs(y_next_[i]));
      damped_[i] = std::max(scales_[i] * inverse_rtol - size, 0.0) + probe_share * size;
    }
    if (has_slack()) {
      slack_->for_each(y_next_, passes_opening(),
                       [&](std::size_t i, double slack) { damped_[i] += probe_share_of_slack * slack; });
    }
    const double cost = has_cost_ ? std::abs(y_[padded(n_)]) + extent(solver_.integrands()) : 0;
    const double error =
        probe_.step({solver_.iteration(), reading_, damps(), rtol_, damped_.data(), probe_share * cost});
    work_ += probe_.solver().take_work();
    if (std::isnan(error)) {
      memory_.choice.after_failure(false);
    }
    return error;
  }

  const CompiledModel<Scalar>& model_;
  ErrorNorm<Scalar>& norm_;
  Work& work_;
  std::size_t n_;
  bool has_cost_;
  StepPoint point_;
  StageSolver solver_{point_, false};
  Probe probe_;

  double rtol_ = 0;
  Probing probing_ = Probing::never;
  Reading reading_ = Reading::everywhere;
  bool reads_rates_ = false;
  const Slack* slack_ = nullptr;
  bool is_opening_ = false;
  Memory memory_;
  Buffer<Scalar> rate_;
  Buffer<double> legendre_;
  Buffer<double> last_legendre_;

  // These are of the latest try.
  bool is_solved_ = false;
  const Scalar* y_ = nullptr;
  Scalar* y_next_ = nullptr;
  Indices unstable_;
  std::optional<double> probe_error_;
  Buffer<double> errors_;
  Buffer<double> damped_;
  Buffer<Scalar> scales_;
};

}  // namespace costate::detail
