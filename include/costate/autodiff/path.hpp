#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "costate/autodiff/describe.hpp"
#include "costate/autodiff/kernel.hpp"
#include "costate/autodiff/pullback.hpp"
#include "costate/autodiff/switches.hpp"

namespace costate::detail::inline COSTATE_ABI {

// The vector-Jacobian products of a path. Their outputs are the cotangents of the state, of Path::parameters() and of
// the time, as far as the name says.
enum class Derivative {
  state,
  state_parameters,
  state_parameters_time,
  adjoint_state,  // for Purpose::adjoint_equations
  adjoint_state_parameters,
  switches,  // of the switches' arguments instead of the outputs: state, switch_parameters() and time
};

// One path through the branches of a callable, with its kernels. Each is built when first needed.
template <Precision Scalar>
class Path {
 public:
  // `moving` says whether the state and the time change while the path is in use.
  Path(const Graph& recorded, std::size_t state_size, bool moving, Backend backend)
      : graphs_(prepare(recorded, moving)),
        state_size_(state_size),
        backend_(backend),
        parameters_(used_inputs(graphs_.smooth, Slot::parameters)),
        switch_parameters_(used_inputs(graphs_.watch, Slot::parameters)),
        value_(graphs_.smooth, backend) {}
  Path(const Path&) = delete;
  Path& operator=(const Path&) = delete;
  ~Path() = default;

  [[nodiscard]] const std::vector<Switch>& switches() const { return graphs_.switches; }
  [[nodiscard]] const std::vector<std::size_t>& parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<std::size_t>& switch_parameters() const { return switch_parameters_; }
  [[nodiscard]] std::string describe_switch(std::size_t k) const {
    return describe(graphs_.probe, graphs_.probe.outputs[0][k]);
  }

  Kernel<Scalar>& value() { return value_; }
  Kernel<Scalar>& probe() { return probe_ ? *probe_ : probe_.emplace(graphs_.probe, backend_); }
  Kernel<Scalar>& watch() { return watch_ ? *watch_ : watch_.emplace(graphs_.watch, backend_); }

  // Gives the rounding errors of the values; see rounding.hpp.
  Kernel<Scalar>& rounding() {
    return rounding_ ? *rounding_ : rounding_.emplace(estimate_rounding(graphs_.smooth, epsilon<Scalar>), backend_);
  }

  Pullback<Scalar>& pullback(Derivative derivative) {
    auto& pullback = pullbacks_[static_cast<std::size_t>(derivative)];
    if (!pullback) {
      pullback = build(derivative);
    }
    return *pullback;
  }

 private:
  static FrozenGraph prepare(const Graph& recorded, bool moving) {
    const Graph graph = share_reciprocals(simplify(recorded));
    return freeze(moving ? expose_kinks(graph) : graph);
  }

  std::unique_ptr<Pullback<Scalar>> build(Derivative derivative) {
    const bool of_switches = derivative == Derivative::switches;
    std::vector<Target> targets{{Slot::state, std::vector<std::size_t>(state_size_)}};
    std::iota(targets[0].indices.begin(), targets[0].indices.end(), std::size_t{0});
    if (derivative != Derivative::state && derivative != Derivative::adjoint_state) {
      targets.push_back({Slot::parameters, of_switches ? switch_parameters_ : parameters_});
    }
    if (of_switches || derivative == Derivative::state_parameters_time) {
      targets.push_back({Slot::time, {0}});
    }
    if (of_switches) {
      switch_arguments_ = extract(graphs_.watch, {sensitive_arguments()});
    }
    const bool adjoint = derivative == Derivative::adjoint_state || derivative == Derivative::adjoint_state_parameters;
    return std::make_unique<Pullback<Scalar>>(of_switches ? switch_arguments_ : graphs_.smooth, std::move(targets),
                                              adjoint ? Purpose::adjoint_equations : Purpose::plain, backend_);
  }

  // A switch in time alone does not move with p, and may hold a black box that cannot be differentiated. Its region,
  // which has no derivative, stands in for its argument.
  [[nodiscard]] NodeIds sensitive_arguments() const {
    NodeIds ids = graphs_.watch.outputs[0];
    for (std::size_t k = 0; k < ids.size(); ++k) {
      if (!switches()[k].moves_with_p()) {
        ids[k] = graphs_.watch.outputs[1][k];
      }
    }
    return ids;
  }

  FrozenGraph graphs_;
  Graph switch_arguments_;
  std::size_t state_size_;
  Backend backend_;
  std::vector<std::size_t> parameters_;
  std::vector<std::size_t> switch_parameters_;
  Kernel<Scalar> value_;
  std::optional<Kernel<Scalar>> probe_;
  std::optional<Kernel<Scalar>> watch_;
  std::optional<Kernel<Scalar>> rounding_;
  std::array<std::unique_ptr<Pullback<Scalar>>, static_cast<std::size_t>(Derivative::switches) + 1> pullbacks_;
};

}  // namespace costate::detail::inline COSTATE_ABI
