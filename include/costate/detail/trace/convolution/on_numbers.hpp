// A convolution on plain numbers. With u the input, K the kernel and v the output, it belongs to the sum
//
//   sum over the links (p, tap, q), the channels i and o, and the members m  of  u[i, p, m] K[tap, i, o] v[o, q, m].
//
// Each of the three arrays is computed as the derivative of that sum with respect to it. For one pixel or tap this is a
// sum of small matrix products, one for each of its links, which stays in registers (Georganas and others, High-
// performance deep learning via a single building block, 2019). No term of a zero boundary is computed.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "costate/detail/linear/matrix_product.hpp"
#include "costate/detail/trace/convolution/links.hpp"

namespace costate::detail {

struct ConvolutionShape {
  using Part = ConvolutionPart;

  std::shared_ptr<const PixelLinks> links;
  std::size_t inputs;  // channels
  std::size_t outputs;
  std::size_t members = 1;

  // The distance between two channels of an image.
  [[nodiscard]] std::size_t plane(Part::Index image) const { return links->size(image) * members; }
  [[nodiscard]] std::size_t channels(Part::Index image) const { return image == Part::input ? inputs : outputs; }

  [[nodiscard]] std::size_t length(Part::Index part) const {
    return part == Part::kernel ? links->size(part) * inputs * outputs : channels(part) * plane(part);
  }
};

// Computes the input or the output from the other image and the kernel, with the members in the lanes.
template <Precision Scalar>
void convolve_images(const ConvolutionShape& shape, ConvolutionPart::Index to, const Scalar* image,
                     const Scalar* kernel, Scalar* result) {
  using Factor = MatrixView<const Scalar>;
  const ConvolutionPart::Index from = ConvolutionPart::factors_of(to)[0];
  const Factor weights =
      to == ConvolutionPart::output ? Factor{kernel, shape.outputs, 1} : Factor{kernel, 1, shape.outputs};
  for (std::size_t pixel = 0; pixel < shape.links->size(to); ++pixel) {
    MatrixProduct<Scalar>{.rows = shape.members,
                          .depth = shape.channels(from),
                          .columns = shape.channels(to),
                          .a = {image, 1, shape.plane(from)},
                          .b = weights,
                          .c = {result + pixel * shape.members, 1, shape.plane(to)},
                          .terms = {shape.links->of(to, pixel), shape.members, shape.inputs * shape.outputs}}
        .run();
  }
}

// Computes the kernel from both images. The channels of the output are turned into the lanes, if they fill a register.
template <Precision Scalar>
void correlate_images(const ConvolutionShape& shape, const Scalar* output, const Scalar* input, Scalar* kernel) {
  const std::size_t plane = shape.plane(ConvolutionPart::output);
  MatrixView<const Scalar> left{output, plane, 1};
  Buffer<Scalar> turned;
  if (std::min(shape.outputs, shape.members) * sizeof(Scalar) >= narrowest_bytes) {
    turned.resize(shape.length(ConvolutionPart::output));
    store_by_columns(output, plane, shape.outputs, plane, turned.data());
    left = {turned.data(), 1, shape.outputs};
  }
  for (std::size_t tap = 0; tap < shape.links->size(ConvolutionPart::kernel); ++tap) {
    MatrixProduct<Scalar>{
        .rows = shape.outputs,
        .depth = shape.members,
        .columns = shape.inputs,
        .a = left,
        .b = {input, 1, shape.plane(ConvolutionPart::input)},
        .c = {kernel + tap * shape.inputs * shape.outputs, 1, shape.outputs},
        .terms = {shape.links->of(ConvolutionPart::kernel, tap), shape.members * left.across, shape.members}}
        .run();
  }
}

template <Precision Scalar>
void convolve_members(const ConvolutionShape& shape, ConvolutionPart::Index part, const Scalar* left,
                      const Scalar* right, Scalar* result) {
  part == ConvolutionPart::kernel ? correlate_images(shape, left, right, result)
                                  : convolve_images(shape, part, left, right, result);
}

// A single image has no members to fill the lanes. So the patch that each pixel of the output reads is copied, and
// counts as a member: an image with one pixel for each tap, whose output is a single pixel.
template <Precision Scalar>
void convolve_patches(const ConvolutionShape& shape, ConvolutionPart::Index part, const Scalar* left,
                      const Scalar* right, Scalar* result) {
  const std::size_t taps = shape.links->size(ConvolutionPart::kernel);
  List<PixelLinks::Link> links;
  for (std::uint32_t tap = 0; tap < taps; ++tap) {
    links.push_back({tap, tap, 0});
  }
  const ConvolutionShape each{std::make_shared<const PixelLinks>(PixelLinks::Sizes{taps, taps, 1}, links), shape.inputs,
                              shape.outputs, shape.plane(ConvolutionPart::output)};
  Buffer<Scalar> patches(each.length(ConvolutionPart::input), 0);
  const auto for_each_entry = [&](auto visit) {
    for (std::size_t row = 0; row < shape.inputs * taps; ++row) {
      const std::size_t first = row / taps * shape.plane(ConvolutionPart::input);
      Scalar* const entries = &patches[row * each.members];
      for (const auto& [output, input] : shape.links->of(ConvolutionPart::kernel, row % taps)) {
        visit(entries[output], first + input);
      }
    }
  };
  if (part == ConvolutionPart::input) {
    convolve_members(each, part, left, right, patches.data());
    std::fill_n(result, shape.length(part), 0);
    for_each_entry([&](Scalar entry, std::size_t place) { result[place] += entry; });
    return;
  }
  const Scalar*& image = part == ConvolutionPart::output ? left : right;
  for_each_entry([&](Scalar& entry, std::size_t place) { entry = image[place]; });
  image = patches.data();
  convolve_members(each, part, left, right, result);
}

}  // namespace costate::detail
