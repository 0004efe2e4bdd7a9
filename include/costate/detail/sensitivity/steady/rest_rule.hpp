// The point of rest of a flow as an operation in a graph, with its first and second derivatives. To the problem that
// uses it, a steady state is then one more function of p, which every gradient method can differentiate.
//
// The first argument holds the parameters that the flow reads. The second holds the constants that it reads, and then
// the time at which it starts, on which the point of rest does not depend.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/sensitivity/steady/flow.hpp"

namespace costate::detail {

// What a rule computes. With S = dx/dp, the derivatives take a direction v in p, a cotangent w of x, or both.
enum class RestPart {
  value,      // x
  tangent,    // S v
  cotangent,  // S' w
  curvature,  // the gradient of w' S v
};

template <Precision Scalar>
class RestRule final : public Rule {
 public:
  using Trace = typename Flow<Scalar>::Trace;

  // The parameters from `first_state` on are the states of another solution, and no entries of the user's p.
  RestRule(std::shared_ptr<Flow<Scalar>> flow, Trace trace, std::size_t first_state, RestPart part = RestPart::value)
      : Rule(sizes_of_arguments(*flow, *trace, part),
             part == RestPart::value || part == RestPart::tangent ? flow->definition().states : width(*trace)),
        flow_(std::move(flow)),
        trace_(std::move(trace)),
        first_state_(first_state),
        part_(part) {}

  // The length of the first argument, which may not be empty.
  static std::size_t width(const FlowTrace& trace) { return std::max<std::size_t>(trace.parameters.size(), 1); }

  [[nodiscard]] const char* name() const override { return "the steady state"; }
  [[nodiscard]] bool is_black_box() const override { return true; }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* const rule = dynamic_cast<const RestRule*>(&other);
    return rule != nullptr && rule->flow_ == flow_ && rule->part_ == part_ &&
           rule->trace_->fingerprint == trace_->fingerprint;
  }

  [[nodiscard]] FlowInputs inputs_of(const double* parameters, const double* constants) const {
    FlowInputs inputs{Buffer<double>(flow_->definition().parameters), {}, constants[trace_->constants.size()]};
    for_each_constant(flow_->definition().constants, [&](std::size_t, double) { inputs.constants.push_back(0); });
    scatter(parameters, trace_->parameters, inputs.parameters.data());
    scatter(constants, trace_->constants, inputs.constants.data());
    return inputs;
  }

  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    // A trace of derivatives has no values, and gets none.
    for (std::size_t k = 0; k < argument_sizes().size(); ++k) {
      if (first_not_finite(arguments[k], argument_sizes()[k]) < argument_sizes()[k]) {
        std::fill_n(results, result_size(), not_a_number);
        return;
      }
    }
    std::fill_n(results, result_size(), 0);
    FlowInputs inputs = inputs_of(arguments[0], arguments[1]);
    if (part_ == RestPart::value) {
      std::copy_n(flow_->find(trace_, std::move(inputs), false)->rest->point.x.begin(), result_size(), results);
    } else if (largest_magnitude(arguments[2], argument_sizes()[2]) == 0) {
      return;
    } else if (part_ == RestPart::curvature) {
      find_curvature(std::move(inputs), arguments[2], results);
    } else {
      multiply(*flow_->find(trace_, std::move(inputs), true)->slopes, arguments[2], results);
    }
  }

  [[nodiscard]] Reals pull_back(std::size_t which, std::span<const Reals> arguments,
                                const Reals& cotangent) const override {
    if (which == 1) {
      return Reals(arguments[1].size());
    }
    if (part_ == RestPart::value || (part_ == RestPart::tangent && which == 2)) {
      return record(RestPart::cotangent, arguments, cotangent);
    }
    if (part_ == RestPart::cotangent && which == 2) {
      return record(RestPart::tangent, arguments, cotangent);
    }
    return part_ == RestPart::tangent ? record_curvature(arguments, arguments[2], cotangent)
                                      : record_curvature(arguments, cotangent, arguments[2]);
  }

  [[nodiscard]] Reals push_forward(std::size_t which, std::span<const Reals> arguments,
                                   const Reals& tangent) const override {
    if (which == 1) {
      return Reals(result_size());
    }
    if (part_ == RestPart::value || which == 2) {
      return record(part_ == RestPart::value ? RestPart::tangent : part_, arguments, tangent);
    }
    // Second derivatives are symmetric.
    return part_ == RestPart::cotangent ? record_curvature(arguments, tangent, arguments[2])
                                        : Rule::push_forward(which, arguments, tangent);
  }

 private:
  static Indices sizes_of_arguments(const Flow<Scalar>& flow, const FlowTrace& trace, RestPart part) {
    const auto parameters = static_cast<std::uint32_t>(width(trace));
    const auto states = static_cast<std::uint32_t>(flow.definition().states);
    Indices sizes{parameters, static_cast<std::uint32_t>(trace.constants.size() + 1)};
    if (part != RestPart::value) {
      sizes.push_back((part == RestPart::cotangent ? 0 : parameters) + (part == RestPart::tangent ? 0 : states));
    }
    return sizes;
  }

  static void scatter(const double* values, const Indices& places, double* all) {
    for (std::size_t k = 0; k < places.size(); ++k) {
      all[places[k]] = values[k];
    }
  }

  [[nodiscard]] Reals record(RestPart part, std::span<const Reals> arguments, const Reals& further) const {
    return Recorder::call(std::make_shared<RestRule>(flow_, trace_, first_state_, part),
                          std::array{arguments[0], arguments[1], further});
  }

  [[nodiscard]] Reals record_curvature(std::span<const Reals> arguments, Reals direction,
                                       const Reals& cotangent) const {
    if (part_ == RestPart::curvature) {
      unsupported("a steady state has no third derivatives; take differences of gradients instead");
    }
    append(direction, cotangent);
    return record(RestPart::curvature, arguments, direction);
  }

  // Writes S v or S' w.
  void multiply(const List<RestSlope>& slopes, const double* factor, double* results) const {
    for (std::size_t k = 0; k < slopes.size(); ++k) {
      const Buffer<double>& column = slopes[k].values;
      if (part_ == RestPart::cotangent) {
        require_derivative(slopes[k], trace_->parameters[k]);
        results[k] = dot(column.data(), factor, column.size());
      } else if (factor[k] != 0) {
        require_derivative(slopes[k], trace_->parameters[k]);
        add_scaled(results, factor[k], column.data(), column.size());
      }
    }
  }

  // A state of another solution may be one that p cannot move, such as a species that is absent throughout.
  void require_derivative(const RestSlope& slope, std::size_t k) const {
    if (slope.flaw == RestSlope::Flaw::is_not_finite) {
      fail(ErrorKind::not_finite, "the derivative of the steady state of ", flow_->subject(), " with respect to ",
           k < first_state_ ? text("p[", k, "]") : text("x[", k - first_state_, "]"),
           " is NaN or infinite; keep the rates smooth where the flow rests");
    }
    if (slope.flaw != RestSlope::Flaw::none && k < first_state_) {
      fail(ErrorKind::not_differentiable, "the steady state of ", flow_->subject(),
           " has no derivative with respect to p[", k, "]: ",
           slope.flaw == RestSlope::Flaw::drifts ? "any change of it starts a process that is now switched off"
                                                 : "it is unstable, and any change of that parameter upsets it",
           ", so the flow would rest somewhere else; bound it away from this value, or make it a constant");
    }
  }

  // S v is the second half of the point of rest of the flow with its tangent. `seeds` holds v and then w.
  void find_curvature(FlowInputs inputs, const double* seeds, double* results) const {
    const std::shared_ptr<Flow<Scalar>> extended = flow_->with_tangent();
    const Definition own = extended->definition();
    for_each_constant(own.constants, [&](std::size_t i, double) {
      inputs.constants.resize(std::max(inputs.constants.size(), i + 1), 0);
    });
    scatter(seeds, trace_->parameters, inputs.constants.end() - own.parameters);
    const auto trace = std::make_shared<const FlowTrace>(trace_flow<Scalar>(own, inputs));
    const std::size_t n = flow_->definition().states;
    try {
      const auto result = extended->find(trace, std::move(inputs), true);
      for (std::size_t k = 0, own_k = 0; k < trace->parameters.size(); ++k) {
        if (own_k < trace_->parameters.size() && trace->parameters[k] == trace_->parameters[own_k]) {
          require_derivative((*result->slopes)[k], trace->parameters[k]);
          results[own_k++] = dot((*result->slopes)[k].values.data() + n, seeds + width(*trace_), n);
        }
      }
    } catch (const Error& error) {
      refuse_hessian(text("this steady state, whose tangent cannot be followed to rest (", error.cause(), ")"));
    }
  }

  std::shared_ptr<Flow<Scalar>> flow_;
  Trace trace_;
  std::size_t first_state_;
  RestPart part_;
};

// Records the point of rest of a flow in the active trace. Each copy of a callable has a copy of this.
template <Precision Scalar>
class RestRecorder {
 public:
  RestRecorder(const Definition& flow, const char* subject, std::size_t first_state)
      : own_(flow), flow_(std::make_shared<Flow<Scalar>>(flow, subject)), first_state_(first_state) {}

  Reals operator()(const Reals& parameters, const Real& origin) const {
    Reals constants;
    for (const Constants& block : own_.constants) {
      for (Eigen::Index i = 0; i < block.size(); ++i) {
        constants.push_back(block[i]);
      }
    }
    const auto trace = std::make_shared<const FlowTrace>(
        trace_flow<Scalar>(own_, {values_of(parameters), values_of(constants), Recorder::value(origin)}));
    const auto rule = std::make_shared<RestRule<Scalar>>(flow_, trace, first_state_);
    std::array arguments{gather(parameters, trace->parameters), gather(constants, trace->constants)};
    arguments[0].resize(RestRule<Scalar>::width(*trace));
    arguments[1].push_back(origin);
    if (trace->is_opaque()) {
      flow_->forget_if_stale(trace, rule->inputs_of(values_of(arguments[0]).data(), values_of(arguments[1]).data()),
                             own_);
    }
    return Recorder::call(rule, arguments);
  }

 private:
  static Buffer<double> values_of(const Reals& reals) {
    Buffer<double> values(reals.size());
    std::transform(reals.begin(), reals.end(), values.begin(), Recorder::value);
    return values;
  }

  Definition own_;
  std::shared_ptr<Flow<Scalar>> flow_;
  std::size_t first_state_;
};

}  // namespace costate::detail
