// A convolution in one or two dimensions, for any model. As in deep learning the kernel is not flipped:
//
//   y[o, r, c] = sum over i, a, b  of  K[a, b, i, o] x[i, stride r + a - margin, stride c + b - margin],
//
// where the margin is (size - 1) / 2, rounded down. See docs/layers.md.
#pragma once

#include <Eigen/Core>
#include <memory>

#include "costate/detail/base/linkage.hpp"
#include "costate/vector.hpp"

namespace costate {
namespace detail {

struct ConvolutionShape;

}  // namespace detail

// An image is a vector that holds channel after channel, and each of them row by row. With one row it is a signal.
struct Image {
  Eigen::Index channels = 1;
  Eigen::Index rows = 1;
  Eigen::Index columns = 1;

  [[nodiscard]] Eigen::Index size() const { return channels * rows * columns; }
};

// What a filter reads beyond the edge of an image.
enum class Padding {
  zero,
  periodic,
  mirror,  // the image reflected at its edge, which makes the flux across the edge zero
  none,    // nothing: the margin is 0, and the output has only the pixels whose patch lies inside
};

struct Filter {
  Eigen::Index channels = 1;  // of the output
  Eigen::Index size = 3;      // of the kernel, along each side of the image that has more than one pixel
  Eigen::Index stride = 1;
  Padding padding = Padding::zero;
};

// It holds the shape of the operation and not the kernel, and is cheap to copy.
class Convolution {
 public:
  // Neither an image nor the kernel may have more entries, nor the output's pixels times the kernel's.
  static constexpr Eigen::Index max_entries = Eigen::Index{1} << 26;

  COSTATE_INLINE Convolution(const Image& input, const Filter& filter);

  [[nodiscard]] const Image& input() const { return input_; }
  [[nodiscard]] const Image& output() const { return output_; }

  // The size of the kernel K[a, b, i, o], whose last index runs fastest.
  [[nodiscard]] COSTATE_INLINE Eigen::Index parameters() const;

  // Inside a model these two give a Vector<>, and on plain numbers an Eigen::VectorXd.
  template <class Kernel, class Pixels>
  auto operator()(const Eigen::DenseBase<Kernel>& kernel, const Eigen::DenseBase<Pixels>& x) const {
    return detail::to_vector_like<Kernel, Pixels>(
        apply(detail::entries(kernel.derived()), detail::entries(x.derived()), false));
  }

  // Applies the transpose of the same linear map, from an image like the output to one like the input.
  template <class Kernel, class Pixels>
  [[nodiscard]] auto transposed(const Eigen::DenseBase<Kernel>& kernel, const Eigen::DenseBase<Pixels>& y) const {
    return detail::to_vector_like<Kernel, Pixels>(
        apply(detail::entries(kernel.derived()), detail::entries(y.derived()), true));
  }

 private:
  [[nodiscard]] COSTATE_INLINE detail::Reals apply(const detail::Reals& kernel, const detail::Reals& image,
                                                   bool is_transposed) const;

  Image input_;
  Image output_;
  std::shared_ptr<const detail::ConvolutionShape> shape_;
};

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/trace/convolution/definitions.hpp"
#endif
