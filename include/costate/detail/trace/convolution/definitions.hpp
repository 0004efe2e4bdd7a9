// Defines Convolution: it checks the sizes, lists the links between the pixels, and records the operation.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "costate/convolution.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/detail/trace/convolution/rule.hpp"

namespace costate {
namespace detail {

// The rows or the columns of a convolution.
struct ConvolutionSide {
  Eigen::Index inputs;
  Filter filter;

  [[nodiscard]] Eigen::Index taps() const { return inputs > 1 ? filter.size : 1; }

  [[nodiscard]] Eigen::Index outputs() const {
    return (inputs - (filter.padding == Padding::none ? taps() : 1)) / filter.stride + 1;
  }

  // The pixels and the tap of each link are numbered along this side alone.
  [[nodiscard]] List<PixelLinks::Link> links() const {
    const auto wrap = [](Eigen::Index place, Eigen::Index period) { return (place % period + period) % period; };
    const Eigen::Index margin = filter.padding == Padding::none ? 0 : (taps() - 1) / 2;
    List<PixelLinks::Link> all;
    for (std::uint32_t output = 0; output < outputs(); ++output) {
      for (std::uint32_t tap = 0; tap < taps(); ++tap) {
        Eigen::Index input = output * filter.stride + tap - margin;
        if (filter.padding == Padding::periodic) {
          input = wrap(input, inputs);
        } else if (filter.padding == Padding::mirror) {
          input = std::min(wrap(input, 2 * inputs), wrap(-1 - input, 2 * inputs));
        }
        if (input >= 0 && input < inputs) {
          all.push_back({static_cast<std::uint32_t>(input), tap, output});
        }
      }
    }
    return all;
  }

  [[nodiscard]] PixelLinks::Link sizes() const {
    return {static_cast<std::uint32_t>(inputs), static_cast<std::uint32_t>(taps()),
            static_cast<std::uint32_t>(outputs())};
  }
};

inline PixelLinks link_pixels(const ConvolutionSide& rows, const ConvolutionSide& columns) {
  const PixelLinks::Link widths = columns.sizes();
  const List<PixelLinks::Link> across = columns.links();
  List<PixelLinks::Link> links;
  for (const PixelLinks::Link& row : rows.links()) {
    for (const PixelLinks::Link& column : across) {
      links.push_back({row[0] * widths[0] + column[0], row[1] * widths[1] + column[1], row[2] * widths[2] + column[2]});
    }
  }
  const auto total = [&](std::size_t part) { return std::size_t{rows.sizes()[part]} * widths[part]; };
  return {{total(0), total(1), total(2)}, links};
}

}  // namespace detail

COSTATE_INLINE Convolution::Convolution(const Image& input, const Filter& filter) : input_(input) {
  if (std::min({input.channels, input.rows, input.columns, filter.channels, filter.size, filter.stride}) < 1) {
    detail::misuse("a convolution has an image of ", input.channels, " x ", input.rows, " x ", input.columns,
                   " and a filter with ", filter.channels, " channels, the size ", filter.size, " and the stride ",
                   filter.stride, "; expected at least 1 for each");
  }
  const detail::ConvolutionSide rows{input.rows, filter};
  const detail::ConvolutionSide columns{input.columns, filter};
  if (filter.padding == Padding::none && (rows.taps() > input.rows || columns.taps() > input.columns)) {
    detail::misuse("a filter of the size ", filter.size, " does not fit into ", input.rows, " x ", input.columns,
                   " pixels; make it smaller, or give it a padding");
  }
  output_ = {filter.channels, rows.outputs(), columns.outputs()};
  const auto count = [](auto... sizes) { return (static_cast<double>(sizes) * ...); };
  if (std::max({count(input.channels, input.rows, input.columns), count(filter.channels, output_.rows, output_.columns),
                count(rows.taps(), columns.taps(), input.channels, filter.channels),
                count(rows.taps(), columns.taps(), output_.rows, output_.columns)}) > max_entries) {
    detail::misuse("a convolution has more than the limit of ", max_entries,
                   " entries in an image, in its kernel or in the patches of one channel; make it smaller");
  }
  shape_ = std::make_shared<const detail::ConvolutionShape>(
      detail::ConvolutionShape{std::make_shared<const detail::PixelLinks>(detail::link_pixels(rows, columns)),
                               static_cast<std::size_t>(input.channels), static_cast<std::size_t>(filter.channels)});
}

COSTATE_INLINE Eigen::Index Convolution::parameters() const {
  return static_cast<Eigen::Index>(shape_->length(detail::ConvolutionPart::kernel));
}

COSTATE_INLINE detail::Reals Convolution::apply(const detail::Reals& kernel, const detail::Reals& image,
                                                bool is_transposed) const {
  // Up to this many pairs of channels leave a matrix product nothing to gain. Such a convolution is recorded as the
  // stencil that it is, which also shows the model to be a grid. A tile of samples gains nothing from either.
  constexpr std::size_t most_channels_of_stencil = 4;
  const Image& expected = is_transposed ? output_ : input_;
  if (std::ssize(kernel) != parameters() || std::ssize(image) != expected.size()) {
    detail::misuse("a convolution was given a kernel of ", kernel.size(), " entries and an image of ", image.size(),
                   ", expected ", parameters(), " and ", expected.channels, " x ", expected.rows, " x ",
                   expected.columns);
  }
  const auto rule = std::make_shared<const detail::ConvolutionRule>(
      *shape_, is_transposed ? detail::ConvolutionPart::input : detail::ConvolutionPart::output,
      detail::Nodes::for_entries);
  return shape_->inputs * shape_->outputs > most_channels_of_stencil || detail::Recorder::is_for_samples()
             ? detail::call(rule, image, kernel)
             : rule->unrolled(image, kernel);
}

}  // namespace costate
