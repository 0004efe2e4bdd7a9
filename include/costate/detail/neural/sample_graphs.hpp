// Traces each part of a NeuralOde on one sample, and rolls it up into a graph of arrays. Its parameters are the packed
// weights of the part.
//
// A part does not read t itself, but the time s that has passed in the present leg of an itinerary, and the clock of
// that leg. A clock is either shared by a tile, or each sample has its own, which may run at any rate:
//
//   t = start + rate s,    dx/ds = rate f(x, theta(t), t).
//
// For a partitioned network the dynamics are a whole Verlet step, as the change of x divided by h, so that an Euler
// step carries it out. That step moves y for h/2, then z for h, then y for h/2 again (Hairer, Lubich and Wanner,
// Geometric Numerical Integration, section I.1.4).
#pragma once

#include <Eigen/Core>
#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include "costate/detail/arrays/roll.hpp"
#include "costate/detail/derive/continuity.hpp"
#include "costate/detail/graph/describe.hpp"
#include "costate/detail/neural/network_layout.hpp"
#include "costate/detail/neural/time_cuts.hpp"

namespace costate::detail {

// A shared clock lies in Slot::of_step, and the clock of a sample at the start of Slot::data.
struct LegClock {
  enum Entry : std::size_t {
    start,
    rate,
    share,       // of the later knot in piecewise linear weights, at the start
    share_rate,  // and how fast that grows with s
    size,
  };
};

// A function of one sample, and how many numbers it reads from the state, the data and the weights.
struct SampleGraph {
  ArrayGraph arrays;
  std::size_t states;
  std::size_t data;
  std::size_t weights;
};

// Records calls of one network. The values are of no importance, but a black box should get plausible ones.
class SampleTrace {
 public:
  SampleTrace(const Network& network, NetworkPart part) : network_(untied(network)), recorder_(graph_, name_of(part)) {
    recorder_.prepare_for_samples();
    recorder_.steer([part](NodeId /*condition*/, const void* /*site*/, bool /*outcome*/) -> bool {
      unsupported(name_of(part),
                  " of a NeuralOde uses a comparison as a bool, but all samples must run the same formulas; write it "
                  "with where(), min() or max()");
    });
    recorder_.provide_constants([part](const void* /*key*/, std::size_t /*index*/) -> Real {
      misuse(name_of(part), " of a NeuralOde reads the constants of a Problem; capture plain numbers instead");
    });
  }

  static std::string_view name_of(NetworkPart part) {
    constexpr std::array names{"the network", "the encoder", "the read-out", "the loss"};
    return names[static_cast<std::size_t>(part)];
  }

  // Tells whether the callable still records the same, or has captured something that has changed.
  Fingerprint fingerprint() && {
    Fingerprint result;
    recorder_.take(result, false);
    recorder_.output(entries(call_once()));
    return result;
  }

  // Returns the graph of numbers of one call.
  Graph plain_graph() && { return finish(call_once()); }

  SampleGraph encoder() && {
    const Vector<> x = inputs(Slot::state, network_.inputs());
    return rolled(network_(inputs(Slot::parameters, network_.parameters()), x, 0), x.size(), 0, network_.parameters());
  }

  // For the read-out or the loss, whose last `targets` inputs follow the clock in the data.
  SampleGraph observation(Eigen::Index targets) && {
    const Vector<> data = inputs(Slot::data, Eigen::Index{LegClock::size} + targets);
    Vector<> x(network_.inputs());
    x << inputs(Slot::state, x.size() - targets), data.tail(targets);
    const Vector<> y = network_(inputs(Slot::parameters, network_.parameters()), x, data[LegClock::start]);
    return rolled(y, x.size() - targets, data.size(), network_.parameters());
  }

  template <Precision Scalar>
  SampleGraph step(const NetworkLayout<Scalar>& layout, bool has_own_clocks) && {
    const auto weights = static_cast<Eigen::Index>(layout.segment_size());
    const Vector<> knots = inputs(Slot::parameters, weights);
    const Vector<> x = inputs(Slot::state, network_.inputs());
    const Vector<> clock = inputs(has_own_clocks ? Slot::data : Slot::of_step, LegClock::size);
    const Real rate = has_own_clocks ? clock[LegClock::rate] : Real(1);
    const auto slope = [&](const Vector<>& point, const Real& s) -> Vector<> {
      Vector<> theta = knots.head(network_.parameters());
      if (layout.is_linear()) {
        const Real share = clock[LegClock::share] + clock[LegClock::share_rate] * s;
        theta = (1 - share) * theta + share * knots.segment(weights / 2, theta.size());
      }
      // A sample that stands still may do so outside the domain of the dynamics.
      return network_(theta, point, Real(clock[LegClock::start] + rate * s)).unaryExpr([&](const Real& f) {
        return masked_product(rate, f);
      });
    };
    const Real s = inputs(Slot::time, 1)[0];
    return rolled(layout.is_partitioned() ? verlet_step(slope, x, s) : slope(x, s), x.size(),
                  has_own_clocks ? clock.size() : 0, weights);
  }

 private:
  Vector<> inputs(Slot slot, Eigen::Index count) {
    const Buffer<double> values(static_cast<std::size_t>(count), generic_weight(0));
    return to_vector(recorder_.inputs(slot, values.data(), values.size()));
  }

  Vector<> call_once() {
    const Vector<> theta = inputs(Slot::parameters, network_.parameters());
    const Vector<> x = inputs(Slot::state, network_.inputs());
    return network_(theta, x, Real(inputs(Slot::time, 1)[0]));
  }

  // Each move reads one half of a slope, and simplification drops the other.
  template <std::invocable<const Vector<>&, const Real&> Slope>
  Vector<> verlet_step(const Slope& slope, const Vector<>& x, const Real& s) {
    const Real h = inputs(Slot::step_length, 1)[0];
    const Eigen::Index half = x.size() / 2;
    Vector<> change = Vector<>::Zero(x.size());
    change.head(half) = 0.5 * slope(x, s).head(half);
    change.tail(half) = slope(x + h * change, s + 0.5 * h).tail(half);
    change.head(half) += 0.5 * slope(x + h * change, s + h).head(half);
    return change;
  }

  Graph finish(const Vector<>& y) {
    recorder_.output(entries(y));
    return simplify(graph_);
  }

  SampleGraph rolled(const Vector<>& y, Eigen::Index states, Eigen::Index data, Eigen::Index weights) {
    const Graph graph = finish(y);
    return {Roller(graph, Grouping(graph, Grouping::ForSamples())).run(), static_cast<std::size_t>(states),
            static_cast<std::size_t>(data), static_cast<std::size_t>(weights)};
  }

  const Network& network_;
  Graph graph_;
  Recorder recorder_;
};

// The graphs of all parts, which the threads share.
template <Precision Scalar>
class SampleGraphs {
 public:
  // The layout must outlive this object.
  explicit SampleGraphs(const NetworkLayout<Scalar>& layout) : layout_(layout) { refresh(); }

  // Makes sure that the graphs are what the callables record now.
  void refresh() {
    List<Fingerprint> fingerprints;
    for_each_part([&](const WeightBlock& block) {
      if (Access::inside(*block.network).is_users) {
        fingerprints.push_back(SampleTrace(*block.network, block.part).fingerprint());
      }
    });
    if (fingerprints_ != fingerprints) {
      ++generation_;
      fingerprints_.reset();
      steps_ = {};
      inspect_dynamics();
      for_each_part([&](const WeightBlock& block) { record(block); });
      require_step(false);
      fingerprints_ = std::move(fingerprints);
    }
  }

  // Records the dynamics for this kind of clock, unless that has been done.
  void require_step(bool has_own_clocks) {
    if (std::optional<SampleGraph>& step = steps_[has_own_clocks ? 1 : 0]; !step) {
      step = SampleTrace(layout_.dynamics, NetworkPart::dynamics).step(layout_, has_own_clocks);
    }
  }

  // It is null unless adaptive steps take a callable of the user's.
  TimeCuts<Scalar>* cuts() { return cuts_ ? &*cuts_ : nullptr; }

  // This counts how often the callables have changed.
  [[nodiscard]] std::size_t generation() const { return generation_; }

  [[nodiscard]] const SampleGraph& of(NetworkPart part, bool has_own_clocks) const {
    return part == NetworkPart::dynamics ? steps_[has_own_clocks ? 1 : 0].value()
                                         : others_[static_cast<std::size_t>(part)];
  }

 private:
  template <std::invocable<const WeightBlock&> Visit>
  void for_each_part(Visit visit) const {
    for (const WeightBlock* const block : {layout_.encoder(), &layout_.knot(0), layout_.readout(), &layout_.loss()}) {
      if (block != nullptr) {
        visit(*block);
      }
    }
  }

  void record(const WeightBlock& block) {
    SampleGraph& graph = others_[static_cast<std::size_t>(block.part)];
    if (block.part == NetworkPart::encoder) {
      graph = SampleTrace(*block.network, block.part).encoder();
    } else if (block.part != NetworkPart::dynamics) {
      graph =
          SampleTrace(*block.network, block.part).observation(block.part == NetworkPart::loss ? layout_.targets() : 0);
    }
  }

  // The adjoint equation lacks the term of a jump whose time depends on x or on the weights, and the samples of a tile
  // cannot each stop at their own.
  void inspect_dynamics() {
    if (!layout_.settings.adaptive || !Access::inside(layout_.dynamics).is_users) {
      return;
    }
    const Graph graph = SampleTrace(layout_.dynamics, NetworkPart::dynamics).plain_graph();
    const auto moves = [&](SlotSet read) {
      const bool varies = (read & set_of(Slot::time)) != 0 || layout_.is_linear();
      return (read & set_of(Slot::state)) != 0 || (varies && (read & set_of(Slot::parameters)) != 0);
    };
    if (const NodeId jump = find_jump(graph, moves); jump != missing) {
      unsupported(
          "the dynamics of a NeuralOde may jump at ", describe(graph, jump),
          ", which its adaptive steps do not locate; write them with min() or max() if they are continuous, set "
          "Options::steps, or put the network in a Problem and train a Batch");
    }
    cuts_.emplace(layout_, graph);
  }

  const NetworkLayout<Scalar>& layout_;
  std::optional<List<Fingerprint>> fingerprints_;  // of the users' callables, once all graphs are theirs
  std::size_t generation_ = 0;
  std::optional<TimeCuts<Scalar>> cuts_;
  std::array<std::optional<SampleGraph>, 2> steps_;  // with a shared clock, and with one for each sample
  std::array<SampleGraph, 4> others_{};              // by NetworkPart
};

}  // namespace costate::detail
