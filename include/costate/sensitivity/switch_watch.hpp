// The switches of the current mode, watched for a flip.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <vector>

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
    const std::vector<Switch>& switches = flow_.mode().path->switches();
    arguments_.resize(switches.size());
    regions_.resize(switches.size());
    indices_.clear();
    for (std::size_t k = 0; k < switches.size(); ++k) {
      const bool in_state = switches[k].depends_on(set_of(Slot::state));
      if (watched_ == Watched::state ? in_state : !in_state && switches[k].depends_on(set_of(Slot::time))) {
        indices_.push_back(k);
      }
    }
  }

  // The first flip from `from` to `to`, with the state taken from the last piece of `solution`.
  std::optional<Flip> find(double from, double to, const DenseOutput<Scalar>& solution) {
    solution_ = &solution;
    return indices_.empty() ? std::nullopt : locator_.first_flip(*this, from, to);
  }

  // Appends the switches that have flipped at this point, and returns whether there are any.
  bool list_flipped(double t, const Scalar* x, std::vector<std::size_t>& flipped) {
    const std::size_t before = flipped.size();
    if (!indices_.empty()) {
      evaluate(t, x);
    }
    for (const std::size_t k : indices_) {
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
    for (const std::size_t k : indices_) {
      *arguments++ = kind(k) == SwitchKind::equality ? 1 : arguments_[k];
      flipped = flipped || has_flipped(k);
    }
    return flipped;
  }

  [[nodiscard]] SwitchKind kind(std::size_t k) const { return flow_.mode().path->switches()[k].kind; }

  [[nodiscard]] bool has_flipped(std::size_t k) const {
    const Scalar frozen = flow_.mode().regions[k];
    return regions_[k] != frozen && !(std::isnan(regions_[k]) && std::isnan(frozen));
  }

  void evaluate(double t, const Scalar* x) {
    flow_.move_to(t, x);
    model_.run(flow_.mode().path->watch(), arguments_.data(), regions_.data());
  }

  Model<Scalar>& model_;
  Flow<Scalar>& flow_;
  Watched watched_;
  FlipLocator locator_;
  const DenseOutput<Scalar>* solution_ = nullptr;
  std::vector<std::size_t> indices_;
  Buffer<Scalar> x_;
  Buffer<Scalar> arguments_;
  Buffer<Scalar> regions_;
};

}  // namespace costate::detail::inline COSTATE_ABI
