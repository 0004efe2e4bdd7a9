// A convolution as one node. The rule computes one of the input, the kernel and the output from the other two, and the
// cotangent of a factor is the rule that computes that factor; see on_numbers.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/trace/bilinear.hpp"
#include "costate/detail/trace/convolution/on_numbers.hpp"

namespace costate::detail {

class ConvolutionRule final : public BilinearRule {
 public:
  using Part = ConvolutionPart;

  ConvolutionRule(const ConvolutionShape& shape, Part::Index part, Nodes nodes)
      : BilinearRule(
            {shape.length(Part::factors_of(part)[0]), shape.length(Part::factors_of(part)[1]), shape.length(part)},
            nodes),
        shape_(shape),
        part_(part) {}

  [[nodiscard]] const char* name() const override { return "convolution"; }

  [[nodiscard]] std::shared_ptr<const Rule> on(Nodes nodes) const override {
    return std::make_shared<ConvolutionRule>(shape_, part_, nodes);
  }

  [[nodiscard]] std::shared_ptr<const Rule> for_members(std::size_t members) const override {
    if (part_ == Part::kernel) {
      return nullptr;
    }
    return std::make_shared<ConvolutionRule>(ConvolutionShape{shape_.links, shape_.inputs, shape_.outputs, members},
                                             part_, Nodes::for_arrays);
  }

  void evaluate(const double* const* arguments, double* results) const override { convolve(arguments, results); }

  void evaluate(const float* const* arguments, float* results, Buffer<double>& /*scratch*/) const override {
    convolve(arguments, results);
  }

  [[nodiscard]] Reals pull_back(std::size_t which, std::span<const Reals> arguments,
                                const Reals& cotangent) const override {
    const Part::Index wanted = Part::factors_of(part_)[which];
    const auto known = [&](Part::Index part) -> const Reals& {
      return part == part_ ? cotangent : arguments[1 - which];
    };
    const auto [left, right] = Part::factors_of(wanted);
    return call(std::make_shared<ConvolutionRule>(shape_, wanted, nodes()), known(left), known(right));
  }

  // This is asked only of a convolution without members.
  void for_each_term(std::size_t result, const VisitTerm& visit) const override {
    const std::size_t channels = shape_.inputs * shape_.outputs;
    if (part_ == Part::kernel) {
      const std::size_t first_input = result % channels / shape_.outputs * shape_.plane(Part::input);
      for (const auto& [output, input] : shape_.links->of(part_, result / channels)) {
        visit(result % shape_.outputs * shape_.plane(Part::output) + output, first_input + input);
      }
      return;
    }
    const Part::Index from = Part::factors_of(part_)[0];
    const std::size_t own = result / shape_.plane(part_);
    for (std::size_t other = 0; other < shape_.channels(from); ++other) {
      const std::size_t weight = part_ == Part::output ? other * shape_.outputs + own : own * shape_.outputs + other;
      for (const auto& [pixel, tap] : shape_.links->of(part_, result % shape_.plane(part_))) {
        visit(other * shape_.plane(from) + pixel, tap * channels + weight);
      }
    }
  }

  [[nodiscard]] bool same_as(const Rule& other) const override {
    const auto* rule = dynamic_cast<const ConvolutionRule*>(&other);
    return rule != nullptr && rule->part_ == part_ && rule->lengths() == lengths() &&
           (rule->shape_.links == shape_.links || *rule->shape_.links == *shape_.links);
  }

 private:
  template <Precision Scalar>
  void convolve(const Scalar* const* arguments, Scalar* results) const {
    const auto method = shape_.members > 1 ? convolve_members<Scalar> : convolve_patches<Scalar>;
    method(shape_, part_, arguments[0], arguments[1], results);
  }

  ConvolutionShape shape_;
  Part::Index part_;
};

}  // namespace costate::detail
