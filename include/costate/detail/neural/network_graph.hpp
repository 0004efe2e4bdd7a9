// Records a network on one sample as a graph of arrays. Its parameters are the packed weights.
//
// For a Hamiltonian network it records a whole Verlet step, as the change of x divided by h, so that an Euler step
// carries it out. That step moves y for h/2, then z for h, then y for h/2 again (Hairer, Lubich and Wanner, Geometric
// Numerical Integration, section I.1.4).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "costate/detail/arrays/operations.hpp"
#include "costate/detail/neural/packing.hpp"

namespace costate::detail {

template <Precision Scalar>
class NetworkGraph {
 public:
  // Unless `segment` is zero, the weights run linearly from one block of the parameters to the next over a segment of
  // that length. The time is then counted from the start of the segment.
  NetworkGraph(const Packing<Scalar>& packing, double segment) : packing_(packing), segment_(segment) {
    recorder_.skip_values();
    weights_ = recorder_.input(Slot::parameters, 0);
  }

  ArrayGraph record() && {
    const Real x = recorder_.input(Slot::state, 0);
    const Real t = recorder_.input(Slot::time, 0);
    recorder_.output(Reals{packing_.stacks().size() == 1 ? stack(0, x, t) : verlet_step(x, t)});
    return {simplify(graph_), {static_cast<std::uint32_t>(packing_.network().outputs())}};
  }

 private:
  static Real repeated(const Real& number, std::size_t count) { return gather(number, 1, Indices(count, 0)); }

  [[nodiscard]] Real weights_at(const Real& t, std::size_t first, std::size_t count) const {
    const auto of_block = [&](std::size_t k) {
      return gather(weights_, 2 * packing_.size(), consecutive(k * packing_.size() + first, count));
    };
    if (segment_ == 0) {
      return of_block(0);
    }
    const Real share = repeated(t / segment_, count);
    const Real from_start = (1 - share) * of_block(0);
    return from_start + share * of_block(1);
  }

  [[nodiscard]] Real stack(std::size_t k, Real x, const Real& t) const {
    for (const auto& layer : packing_.stacks()[k]) {
      const DenseLayer& dense = *layer.dense;
      const Real matrix = weights_at(t, layer.matrix, dense.outputs * dense.inputs);
      const Real sums = multiply({dense.outputs, dense.inputs, 1, true, false}, matrix, x);
      x = activate(dense.activation, sums + weights_at(t, layer.bias(), dense.outputs));
    }
    return x;
  }

  Real verlet_step(const Real& x, const Real& t) {
    struct Move {
      std::size_t stack;
      double length;  // as a share of the step
      double time;    // when it reads the weights, as a share of the step
    };
    const Real h = recorder_.input(Slot::step_length, 0);
    const Real lengths = repeated(h, static_cast<std::size_t>(packing_.network().inputs()));
    Real slope;
    for (const Move& move : std::array<Move, 3>{{{0, 0.5, 0}, {1, 1, 0.5}, {0, 0.5, 1}}}) {
      const Real point = x + lengths * slope;
      slope += move.length * stack(move.stack, point, t + move.time * h);
    }
    return slope;
  }

  const Packing<Scalar>& packing_;
  double segment_;
  Graph graph_;
  Recorder recorder_{graph_};
  Real weights_;
};

}  // namespace costate::detail
