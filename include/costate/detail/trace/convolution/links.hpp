// Which pixels meet in a convolution. A link says that one pixel of the output reads one pixel of the input through one
// tap of the kernel. Strides and boundaries show only in the links.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

#include "costate/detail/base/vectors.hpp"

namespace costate::detail {

// The three arrays of a convolution. Each can be computed from the other two.
struct ConvolutionPart {
  enum Index : std::size_t { input, kernel, output };

  // Returns the other two, as the left and the right factor.
  static constexpr std::array<Index, 2> factors_of(Index part) {
    return {part == output ? input : output, part == kernel ? input : kernel};
  }
};

class PixelLinks {
 public:
  // These have one number for each ConvolutionPart: the pixels and the tap, or how many of them there are.
  using Link = std::array<std::uint32_t, 3>;
  using Sizes = std::array<std::size_t, 3>;
  using Pair = std::array<std::uint32_t, 2>;

  PixelLinks(const Sizes& sizes, const List<Link>& links) : sizes_(sizes) {
    for (const ConvolutionPart::Index part :
         {ConvolutionPart::input, ConvolutionPart::kernel, ConvolutionPart::output}) {
      Indices& starts = starts_[part];
      starts.resize(sizes[part] + 1, 0);
      for (const Link& link : links) {
        ++starts[link[part] + 1];
      }
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      const auto [left, right] = ConvolutionPart::factors_of(part);
      Indices next = starts;
      pairs_[part].resize(links.size());
      for (const Link& link : links) {
        pairs_[part][next[link[part]]++] = {link[left], link[right]};
      }
    }
  }

  bool operator==(const PixelLinks&) const = default;

  [[nodiscard]] std::size_t size(ConvolutionPart::Index part) const { return sizes_[part]; }

  // Returns the links of one pixel or tap of a part, as places in its two factors.
  [[nodiscard]] std::span<const Pair> of(ConvolutionPart::Index part, std::size_t place) const {
    return {pairs_[part].data() + starts_[part][place], pairs_[part].data() + starts_[part][place + 1]};
  }

 private:
  Sizes sizes_;
  std::array<Indices, 3> starts_;
  std::array<List<Pair>, 3> pairs_;
};

}  // namespace costate::detail
