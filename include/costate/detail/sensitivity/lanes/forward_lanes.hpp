// The gradient of a small smooth problem in one forward pass. Lane k carries x together with s = dx/dp_k,
//
//   s' = rhs_x s + rhs_p e_k,    dF/dp_k = the tangent of each cost, summed,
//
// and the steps meet the tolerance for both. The adjoint must stop at each observation, and this does not.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/sensitivity/lanes/lane_bundle.hpp"
#include "costate/detail/sensitivity/trust/tangent_growth.hpp"

namespace costate::detail {

template <Precision Scalar>
class ForwardLanes final : public LaneBundle<Scalar, Bundle<Scalar>> {
 public:
  // Whether this method is asked for, or is likely to be faster than the adjoint.
  static bool is_wanted(const Definition& problem, const Settings<Scalar>& settings) {
    std::size_t observations = 0;
    for (const ObservationCost& cost : problem.observation_costs) {
      observations += cost.times.size();
    }
    const Options& options = settings.options;
    const bool chosen = options.method == GradientMethod::forward_sensitivities ||
                        (options.method == GradientMethod::automatic && observations > fewest_observations);
    return chosen && settings.adaptive && !options.keep_trajectory && options.backend != Backend::interpreter &&
           problem.parameters >= 1 && problem.parameters <= most_lanes && problem.states <= most_states &&
           !problem.initial.is_condition() && may_use_lanes(problem, settings);
  }

  // The arguments must outlive this object.
  ForwardLanes(const Definition& problem, const Settings<Scalar>& settings)
      : LaneBundle<Scalar, Bundle<Scalar>>(
            problem, settings, problem.parameters <= fewest_lanes<Scalar> ? fewest_lanes<Scalar> : most_lanes, true),
        problem_(problem),
        settings_(settings),
        p_(problem.parameters),
        read_(problem.states * this->lanes()) {
    this->directions().resize(problem.parameters * this->lanes());
    for (std::size_t k = 0; k < problem.parameters; ++k) {
      this->directions()[k * this->lanes() + k] = 1;
    }
  }

  // The times and the data are read again when this number has changed.
  void follow_data(std::size_t version) {
    if (std::exchange(data_version_, version) != version) {
      this->model().forget_plan();
    }
  }

  // False once the initial state has become a function of p, as it does between the members of a batch.
  [[nodiscard]] bool fits() { return !problem_.initial.callable || this->model().initial() != nullptr; }

  // Returns F and then, from lanes() on, the gradient. Null if the problem branches, turns stiff or fails, or if the
  // result is doubtful.
  const Scalar* run(const Values& p, const Buffer<Scalar>& constants) {
    LaneModel<Scalar>& model = this->model();
    if (!this->refresh() || !this->value(model.dynamics()).is_native() || !model.plan({}, this->course())) {
      return nullptr;
    }
    for (std::size_t lane = 0; lane < this->lanes(); ++lane) {
      model.load(lane, p.begin(), {});
    }
    model.share_constants(constants);
    std::fill(this->x0().begin(), this->x0().end(), 0);
    for (std::size_t i = 0; i < problem_.initial.values.size(); ++i) {
      std::fill_n(&this->x0()[i * this->lanes()], this->lanes(), static_cast<Scalar>(problem_.initial.values[i]));
    }
    if (model.initial() != nullptr) {
      this->compute_x0();
    }
    std::transform(p.begin(), p.end(), p_.begin(), [](double value) { return static_cast<Scalar>(value); });
    const std::size_t half = read_.size();
    growth_.start({problem_.states, problem_.parameters, this->lanes(), 1}, {this->x0().data(), half},
                  {this->x0().data() + half, half});
    read_by_ = nullptr;
    const Buffer<Scalar>& values = this->values();
    const bool solved = !this->run_forward(Retain::nothing, true) && all_finite(values.data(), values.size());
    return solved && is_trusted() ? values.data() : nullptr;
  }

  [[nodiscard]] double estimated_error() const { return conditioning_.estimated_error(); }
  [[nodiscard]] Buffer<Scalar> unreached_states() const { return growth_.unreached_states(); }

  [[nodiscard]] Buffer<Scalar> final_state() {
    Buffer<Scalar> x(padded(problem_.states));
    for (std::size_t i = 0; i < problem_.states; ++i) {
      x[i] = this->forward().state()[i * this->lanes()];
    }
    return x;
  }

  [[nodiscard]] std::size_t traces() { return this->model().traces(); }
  [[nodiscard]] const Work& work() { return this->forward().work(); }

 private:
  // Up to this many observations, the stops of the adjoint cost less than carrying the tangents does.
  static constexpr std::size_t fewest_observations = 8;
  // One parameter takes each lane, and only so small a model has its stages fused.
  static constexpr std::size_t most_lanes = 8;
  static constexpr std::size_t most_states = 8;

  using Base = LaneBundle<Scalar, Bundle<Scalar>>;

  void sample(double t, const Scalar* x) override {
    const Span& span = this->course().span;
    growth_.add_step({x, x, 0}, x + read_.size(), std::abs(t - span.start) / span.length());
  }

  // The slopes of the costs are not computed here, so each state that a cost reads counts alike.
  void observe(std::size_t observation, const Scalar* x) override {
    Base::observe(observation, x);
    if (!this->is_sampled(observation)) {
      return;
    }
    const LaneFunction<Scalar>& cost = this->model().cost(observation);
    if (std::exchange(read_by_, &cost) != &cost) {
      std::fill(read_.begin(), read_.end(), 0);
      for (const std::size_t i : cost.states_read()) {
        read_[i * this->lanes()] = 1;
      }
    }
    growth_.costs().add(read_.data(), {x, x, 0}, 0);
  }

  bool is_trusted() {
    const ResultSize size{.value = 0, .derivatives = 0, .moving_end = 0, .steps = work().steps};
    conditioning_ = {.amplification = growth_.amplification(p_.data(), this->forward().state() + read_.size(), size,
                                                            this->model().dynamics().is_affine()),
                     .tolerance = settings_.rtol,
                     .excused = this->forward().excused_error()};
    bool is_suspect = conditioning_.is_doubtful(settings_.rtol);
    for (std::size_t lane = 0; lane < problem_.parameters; ++lane) {
      is_suspect = is_suspect || this->cancellation().is_suspect(lane);
    }
    return !is_suspect;
  }

  const Definition& problem_;
  const Settings<Scalar>& settings_;
  Buffer<Scalar> p_;
  Buffer<Scalar> read_;  // 1 in the first lane of each state that the cost `read_by_` reads
  const LaneFunction<Scalar>* read_by_ = nullptr;
  TangentGrowth<Scalar> growth_;
  Conditioning conditioning_;
  std::size_t data_version_ = 0;
};

}  // namespace costate::detail
