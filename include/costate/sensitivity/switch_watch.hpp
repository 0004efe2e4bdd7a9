// The switches of the current mode, watched for a flip.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/integrate/flip_locator.hpp"
#include "costate/integrate/trajectory.hpp"
#include "costate/sensitivity/flow.hpp"

namespace costate::detail::inline COSTATE_ABI {

// Switches in time alone are found before a step is taken, those in the state afterwards.
enum class Watched { time, state };

template <Precision Scalar>
class SwitchWatch final : private Watch {
 public:
  SwitchWatch(Model<Scalar>& model, Flow<Scalar>& flow, Watched watched)
      : model_(model), flow_(flow), watched_(watched), x_(padded(model.states())) {}

  void start(const Span& span) { locator_.start(span.length(), epsilon<Scalar>); }

  // To be called when the flow has entered a mode.
  void reset() {
    const List<Switch>& switches = flow_.mode().path->switches();
    arguments_.resize(switches.size());
    regions_.resize(switches.size());
    indices_.clear();
    margins_.assign(switches.size(), 0);
    has_kinks_ = false;
    for (std::uint32_t k = 0; k < switches.size(); ++k) {
      const bool in_state = switches[k].depends_on(set_of(Slot::state));
      if (watched_ == Watched::state ? in_state : !in_state && switches[k].depends_on(set_of(Slot::time))) {
        indices_.push_back(k);
        has_kinks_ = has_kinks_ || switches[k].kind == SwitchKind::kink;
      }
    }
  }

  // The first flip from `from` to `to`, with the state taken from the last piece of `solution`.
  std::optional<Flip> find(double from, double to, const DenseOutput<Scalar>& solution) {
    solution_ = &solution;
    if (has_kinks_) {
      measure_margins(to, watched_ == Watched::time ? x_.data() : solution.start_of(solution.pieces().size() - 1));
    }
    return indices_.empty() ? std::nullopt : locator_.first_flip(*this, from, to);
  }

  // Restoring follows reset().
  void keep(Snapshot& snapshot) {
    locator_.keep(snapshot);
    snapshot(margins_);
  }

  void drop_margins() { std::fill(margins_.begin(), margins_.end(), 0); }

  // Appends the switches that have flipped at this point, and returns whether there are any.
  bool list_flipped(double t, const Scalar* x, Indices& flipped) {
    const std::size_t before = flipped.size();
    if (!indices_.empty()) {
      evaluate(t, x);
    }
    for (const std::uint32_t k : indices_) {
      if (has_flipped(k)) {
        flipped.push_back(k);
      }
    }
    return flipped.size() > before;
  }

 private:
  [[nodiscard]] std::size_t size() const override { return indices_.size(); }

  [[nodiscard]] bool flips_at_zero(std::size_t i) const override { return kind(indices_[i]) != SwitchKind::interval; }

  bool sample(double t, double* arguments) override {
    if (watched_ == Watched::state) {
      solution_->evaluate(solution_->pieces().size() - 1, t, x_.data());
    }
    evaluate(t, x_.data());
    bool flipped = false;
    for (const std::uint32_t k : indices_) {
      *arguments++ = kind(k) == SwitchKind::equality ? 1 : beyond_margin(k);
      flipped = flipped || has_flipped(k);
    }
    return flipped;
  }

  [[nodiscard]] SwitchKind kind(std::size_t k) const { return flow_.mode().path->switches()[k].kind; }

  // The argument, shifted so that it is zero where the flip counts.
  [[nodiscard]] double beyond_margin(std::size_t k) const {
    const double margin = kind(k) == SwitchKind::kink ? margins_[k] : 0;
    return arguments_[k] + (flow_.mode().regions[k] == 0 ? margin : -margin);
  }

  [[nodiscard]] bool has_flipped(std::size_t k) const {
    const Scalar frozen = flow_.mode().regions[k];
    const bool marginal = kind(k) == SwitchKind::kink && std::abs(arguments_[k]) < margins_[k];
    return regions_[k] != frozen && !marginal && !(std::isnan(regions_[k]) && std::isnan(frozen));
  }

  // A kink counts as passed only beyond the uncertainty of its argument, or noise would flip it without end. The delay
  // is within the tolerance, and keeps u / abs(u) away from 0 / 0.
  void measure_margins(double t, const Scalar* x) {
    const Settings<Scalar>& settings = model_.settings();
    const std::size_t n = model_.states();
    errors_.resize(n);
    const double largest =
        std::abs(*std::max_element(x, x + n, [](Scalar a, Scalar b) { return std::abs(a) < std::abs(b); }));
    for (std::size_t i = 0; i < n; ++i) {
      errors_[i] = static_cast<Scalar>(
          settings.atol[i] + std::max(4 * epsilon<Scalar>, 0.1 * settings.rtol) * std::abs(x[i]) + 1e-35 * largest);
    }
    flow_.move_to(t, x, nullptr);
    model_.frame().bind(Slot::state_error, errors_.data());
    model_.run(flow_.mode().path->watch_rounding(), margins_.data());
    std::transform(margins_.begin(), margins_.end(), margins_.begin(),
                   [](Scalar error) { return std::isfinite(error) ? 4 * error : 0; });
  }

  void evaluate(double t, const Scalar* x) {
    flow_.move_to(t, x, nullptr);
    model_.run(flow_.mode().path->watch(), arguments_.data(), regions_.data());
  }

  Model<Scalar>& model_;
  Flow<Scalar>& flow_;
  Watched watched_;
  FlipLocator locator_;
  const DenseOutput<Scalar>* solution_ = nullptr;
  Indices indices_;
  Buffer<Scalar> x_;
  Buffer<Scalar> arguments_;
  Buffer<Scalar> regions_;
  Buffer<Scalar> margins_;
  Buffer<Scalar> errors_;
  bool has_kinks_ = false;
};

}  // namespace costate::detail::inline COSTATE_ABI
