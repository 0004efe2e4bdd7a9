// Refuses a derivative that rounding has spoilt at a removable 0 / 0; see autodiff/cancellation.hpp. A second solve
// could not tell, because a state that has settled there rounds the same way each time.
//
// A formula may also lose its digits harmlessly, as the square of a residual does at an exact fit. The sign of a
// singularity is that the rounding error falls steeply when the point is moved a little.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>

#include "costate/autodiff/culprit.hpp"
#include "costate/autodiff/path.hpp"
#include "costate/core/compact_code.hpp"

COSTATE_COMPACT_BEGIN
namespace costate::detail::inline COSTATE_ABI {

// A formula whose rounding error is this many times that of a plain one gets a closer look. It lies far below the
// accuracy that is asked for, because a parameter near zero shows only the square root of its true loss at first.
inline constexpr double suspect_rounding = 5e4;

template <Precision Scalar>
class CancellationCheck {
 public:
  CancellationCheck(std::size_t states, std::size_t parameters) : sizes_(states), x_(states), p_(parameters) {}

  // Relative errors of the derivative at a singular point, or zero.
  struct Loss {
    double possible = 0;  // if each state responds to p as much as at its peak
    double certain = 0;   // even if each responds only in proportion to its present size
  };

  // `frame` is bound to the point, and `peaks` has the largest magnitude of each state.
  Loss measure(Path<Scalar>& path, const Frame<Scalar>& frame, const Scalar* peaks) {
    rows_ = count_rows(path.graph());
    run(path, frame, peaks, 0, here_);
    bool is_suspect = false;
    for (std::size_t row = 0; row < rows_; ++row) {
      is_suspect = is_suspect || loss(here_, row) > suspect_rounding * epsilon<Scalar>;
    }
    if (!is_suspect) {
      return {};
    }
    const Scalar* const x = frame.input(Slot::state);
    for (std::size_t i = 0; i < x_.size(); ++i) {
      sizes_[i] = x == nullptr ? 0 : std::abs(x[i]);
      x_[i] = x == nullptr ? 0 : moved(x[i], peaks[i], 2 * i);
    }
    for (std::size_t k = 0; k < p_.size(); ++k) {
      const Scalar value = frame.input(Slot::parameters)[k];
      p_[k] = moved(value, std::max<Scalar>(std::abs(value), 1), 2 * k + 1);
    }
    return {singular_loss(path, frame, peaks), singular_loss(path, frame, sizes_.data())};
  }

  // After a loss was found at the point of `frame`: the divisor that is nearest to zero, with its value.
  [[nodiscard]] std::string culprit(const Path<Scalar>& path, const Frame<Scalar>& frame) const {
    const Graph& graph = path.graph();
    const CulpritSearch<Scalar> at_point(graph, frame);
    const CulpritSearch<Scalar> nearby(graph, moved(frame));
    const List<SlotSet> slots = dependence(graph);
    NodeId culprit = 0;
    double least = infinity;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (has_variable_divisor(graph, slots, id)) {
        const NodeId divisor = graph.nodes[id].in[graph.nodes[id].op == Op::pow ? 0 : 1];
        const double ratio = std::abs(at_point.value(divisor) / nearby.value(divisor));
        culprit = ratio < least ? divisor : culprit;
        least = std::min(least, ratio);
      }
    }
    constexpr int depth = 5;  // enough to reach the state in 1 - exp(-(x + 40) / 10)
    return text(describe(graph, culprit, depth), " = ", at_point.value(culprit));
  }

 private:
  // The share of its size by which each state and parameter moves. It is small beside the scale of a model, and still
  // leaves a singular formula ten digits.
  static constexpr double distance = 1e-3 * (std::same_as<Scalar, float> ? 100 : 1);
  // No regular formula changes its rounding error by this factor over that distance.
  static constexpr double steep_fall = 30;

  // Away from zero, which is where most domains end.
  static Scalar moved(Scalar value, Scalar size, std::size_t index) {
    return static_cast<Scalar>(value + std::copysign(distance * size * generic_weight(index), value));
  }

  [[nodiscard]] Frame<Scalar> moved(Frame<Scalar> frame) const {
    frame.bind(Slot::state, x_.data());
    frame.bind(Slot::parameters, p_.data());
    return frame;
  }

  // A parameter near zero says nothing about its own scale, so here each counts as at least 1.
  double singular_loss(Path<Scalar>& path, const Frame<Scalar>& frame, const Scalar* sizes) {
    run(path, frame, sizes, 1, here_);
    run(path, moved(frame), sizes, 1, moved_);
    double worst = 0;
    for (std::size_t row = 0; row < rows_; ++row) {
      if (loss(here_, row) > steep_fall * loss(moved_, row) && here_[row] > steep_fall * moved_[row]) {
        worst = std::max(worst, loss(here_, row));
      }
    }
    return worst;
  }

  // Writes the errors of the rows, and then their magnitudes.
  void run(Path<Scalar>& path, Frame<Scalar> frame, const Scalar* sizes, Scalar least_parameter, Buffer<Scalar>& out) {
    out.resize(2 * rows_);
    frame.bind(Slot::seed, sizes);
    frame.bind(Slot::second_seed, &least_parameter);
    frame.bind_output(0, out.data());
    frame.bind_output(1, out.data() + rows_);
    (*path.cancellation())(frame);
  }

  [[nodiscard]] double loss(const Buffer<Scalar>& out, std::size_t row) const {
    return out[row] == 0 ? 0 : out[row] / out[rows_ + row];
  }

  std::size_t rows_ = 0;
  Buffer<Scalar> here_;
  Buffer<Scalar> moved_;
  Buffer<Scalar> sizes_;  // of the states at the point
  Buffer<Scalar> x_;      // moved
  Buffer<Scalar> p_;
};

inline constexpr std::string_view cancellation_remedy =
    "use a series near that point, as in where(abs(u) < 1e-3, 1 + u / 2 + u * u / 12, u / (1 - exp(-u)))";

[[noreturn]] inline void refuse_cancellation(std::string_view name, double t, std::string_view divisor) {
  fail(ErrorKind::ill_conditioned, "a formula in ", name, " cancels", std::isnan(t) ? "" : text(" at t = ", t),
       ", where it divides by ", divisor, " and rounding leaves its derivative too few digits; ", cancellation_remedy);
}

}  // namespace costate::detail::inline COSTATE_ABI
COSTATE_COMPACT_END
