// The switches of the current mode, watched for a flip.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>

#include "costate/detail/base/list.hpp"
#include "costate/detail/forward/watches/stretch.hpp"
#include "costate/detail/integrate/flip_locator.hpp"
#include "costate/detail/model/dynamics.hpp"
#include "costate/detail/model/settings.hpp"

namespace costate::detail {

// Switches in time alone are found before a step is taken, those in the state afterwards.
enum class Watched { time, state };

template <Precision Scalar>
class SwitchWatch final : private Watch {
 public:
  // Switches that read one of the `ignored` slots are left out.
  SwitchWatch(const Settings<Scalar>& settings, std::size_t states, Watched watched, SlotSet ignored)
      : settings_(settings), watched_(watched), ignored_(ignored), x_(padded(states)), errors_(states) {}

  void start(const Span& span) { span_ = span; }

  // At the start of each arc.
  void enter(const Dynamics<Scalar>& dynamics) {
    dynamics_ = dynamics;
    const List<Switch>& switches = dynamics_.path().switches();
    arguments_.resize(switches.size());
    regions_.resize(switches.size());
    indices_.clear();
    may_turn_.clear();
    turning_nodes_.clear();
    margins_.assign(switches.size(), 0);
    has_kinks_ = false;
    for (std::uint32_t k = 0; k < switches.size(); ++k) {
      const bool in_state = switches[k].depends_on(set_of(Slot::state));
      const bool is_in_time = !in_state && switches[k].depends_on(set_of(Slot::time));
      if ((watched_ == Watched::state ? in_state : is_in_time) && !switches[k].depends_on(ignored_)) {
        indices_.push_back(k);
        has_kinks_ = has_kinks_ || switches[k].kind == SwitchKind::kink;
        if (!switches[k].is_steady && switches[k].kind != SwitchKind::equality &&
            switches[k].kind != SwitchKind::edge) {
          may_turn_.push_back(k);
        }
      }
    }
  }

  // The first flip from `from` to `to`, with the state taken from the last piece of `solution`.
  std::optional<Flip> find(double from, double to, const DenseOutput<Scalar>& solution) {
    solution_ = &solution;
    if (has_kinks_) {
      measure_margins(to, watched_ == Watched::time ? x_.data() : solution.start_of(solution.pieces().size() - 1));
    }
    return indices_.empty() ? std::nullopt : first_flip(span_, from, to);
  }

  // Restoring follows enter().
  void save_or_restore(Snapshot& snapshot) { snapshot(margins_); }

  void drop_margins() { std::fill(margins_.begin(), margins_.end(), 0); }

  // Appends the switches that have flipped at this point, and returns whether there are any.
  bool list_flipped(double t, const Scalar* x, Indices& flipped) {
    const std::size_t before = flipped.size();
    if (!indices_.empty()) {
      evaluate(t, x);
    }
    append_changed(flipped);
    return flipped.size() > before;
  }

 private:
  void list_changed(double t, Indices& changed) override {
    move_to(t);
    append_changed(changed);
  }

  void append_changed(Indices& changed) const {
    const Scalar* const frozen = dynamics_.mode().regions;
    for (const std::uint32_t k : indices_) {
      if (regions_[k] != frozen[k] && has_changed(k)) {
        changed.push_back(k);
      }
    }
  }

  void move_to(double t) override {
    if (watched_ == Watched::state) {
      solution_->evaluate(solution_->pieces().size() - 1, t, x_.data());
    }
    evaluate(t, x_.data());
  }

  [[nodiscard]] double distance(std::size_t k) const override {
    const double margin = kind(k) == SwitchKind::kink ? margins_[k] : 0;
    return kind(k) == SwitchKind::interval ? not_a_number
                                           : arguments_[k] + (dynamics_.mode().regions[k] == 0 ? margin : -margin);
  }

  bool find_suspects(const Span& whole) override {
    if (may_turn_.empty()) {
      return false;
    }
    if (turning_nodes_.empty()) {
      bounds().list_ancestors(may_turn_, turning_nodes_);
    }
    enclose(turning_nodes_, whole, Sampling::ends);
    suspects_.clear();
    for (const std::uint32_t k : may_turn_) {
      if (may_flip_and_return(k)) {
        suspects_.push_back(k);
      }
    }
    if (suspects_.empty()) {
      return false;
    }
    bounds().list_ancestors(suspects_, suspect_nodes_);
    return may_return(whole);
  }

  bool may_return(const Span& part) override {
    enclose(suspect_nodes_, part, Sampling::inside);
    return std::any_of(suspects_.begin(), suspects_.end(), [&](std::size_t k) { return may_flip_and_return(k); });
  }

  [[nodiscard]] SwitchKind kind(std::size_t k) const { return dynamics_.path().switches()[k].kind; }
  [[nodiscard]] GraphBounds& bounds() const { return dynamics_.path().switch_bounds(); }

  void enclose(const NodeIds& nodes, const Span& times, Sampling sampling) {
    bounds().enclose(nodes, Stretch(dynamics_.at(times.start, nullptr), *solution_, times), sampling);
  }

  // After enclose().
  [[nodiscard]] bool may_flip_and_return(std::size_t k) const {
    const Enclosure& argument = bounds()[bounds().graph().outputs[0][k]];
    if (argument.is_monotone()) {
      return false;
    }
    const auto [low, high] = argument.value;
    if (kind(k) == SwitchKind::interval) {
      return !(interval_of(k, low) == interval_of(k, high));
    }
    const double margin = kind(k) == SwitchKind::kink ? margins_[k] : 0;
    return !(dynamics_.mode().regions[k] == 0 ? low > -margin : high < margin);
  }

  // The region of a floor or a table at this value of its argument.
  [[nodiscard]] double interval_of(std::size_t k, double argument) const {
    const Graph& graph = bounds().graph();
    const NodeId id = graph.outputs[1][k];
    double region = std::floor(argument);
    if (const double* const arguments = &argument; graph.nodes[id].op == Op::result) {
      graph.call_of(id).rule->evaluate(&arguments, &region);
    }
    return region;
  }

  [[nodiscard]] bool has_changed(std::size_t k) const override {
    const Scalar frozen = dynamics_.mode().regions[k];
    const bool marginal = kind(k) == SwitchKind::kink && std::abs(arguments_[k]) < margins_[k];
    return regions_[k] != frozen && !marginal && !(std::isnan(regions_[k]) && std::isnan(frozen));
  }

  // A kink counts as passed only beyond the uncertainty of its argument, or noise would flip it without end. The lag
  // is within the tolerance, and keeps u / abs(u) away from 0 / 0.
  void measure_margins(double t, const Scalar* x) {
    // The error of a state in practice: a share of the tolerance, or a few roundings.
    const double relative_error = std::max(4 * epsilon<Scalar>, 0.1 * settings_.rtol);
    // A state that is exactly zero is given this share of the largest, so that its margin is not zero too.
    constexpr double least_error = 1e-35;
    constexpr Scalar safety = 4;
    const std::size_t n = errors_.size();
    const double largest =
        std::abs(*std::max_element(x, x + n, [](Scalar a, Scalar b) { return std::abs(a) < std::abs(b); }));
    for (std::size_t i = 0; i < n; ++i) {
      errors_[i] = static_cast<Scalar>(settings_.atol[i] + relative_error * std::abs(x[i]) + least_error * largest);
    }
    dynamics_.path().kernel(Derived::switch_rounding)(dynamics_.at(t, x), {{Slot::state_error, errors_.data()}},
                                                      {margins_.data()});
    std::transform(margins_.begin(), margins_.end(), margins_.begin(),
                   [](Scalar error) { return std::isfinite(error) ? safety * error : 0; });
  }

  void evaluate(double t, const Scalar* x) {
    dynamics_.path().kernel(Derived::switches)(dynamics_.at(t, x), {arguments_.data(), regions_.data()});
  }

  const Settings<Scalar>& settings_;
  Dynamics<Scalar> dynamics_;
  Watched watched_;
  SlotSet ignored_;
  Span span_;
  const DenseOutput<Scalar>* solution_ = nullptr;
  Indices indices_;
  Indices may_turn_;       // those of them whose arguments need bounds
  NodeIds turning_nodes_;  // all that these are computed from; listed when first needed
  Indices suspects_;       // those that the bounds over a whole search have not settled
  NodeIds suspect_nodes_;
  Buffer<Scalar> x_;
  Buffer<Scalar> arguments_;
  Buffer<Scalar> regions_;
  Buffer<Scalar> margins_;
  Buffer<Scalar> errors_;
  bool has_kinks_ = false;
};

}  // namespace costate::detail
