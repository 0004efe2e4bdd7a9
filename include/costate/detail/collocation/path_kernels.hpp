// All that collocation derives from one path of the dynamics, each part built when it is first needed, and the choice
// of whether collocation suits that path. The kernels compute in double precision, whatever the precision of the
// problem.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "costate/detail/collocation/equations.hpp"
#include "costate/detail/collocation/node_pack.hpp"
#include "costate/detail/collocation/unrolled_lu.hpp"
#include "costate/detail/model/functions/path.hpp"

namespace costate::detail {

// Ends an attempt at collocation. Its caller then solves by the methods of integrate/methods/, which know how to step
// over a singular point, or else how to explain it.
[[noreturn, gnu::cold]] inline void abandon_collocation() {
  fail(ErrorKind::no_convergence, "collocation does not suit this problem");
}

// The Jacobian of a path, and its LU as kernels.
class NewtonKernels {
 public:
  NewtonKernels(JacobianGraph jacobian, Pivots pivots, Backend backend)
      : jacobian_(std::move(jacobian)),
        lu_(jacobian_, std::move(pivots)),
        backend_(backend),
        reads_(slots_read(jacobian_.graph)) {
    for (std::uint32_t i = 0; i < lu_.size(); ++i) {
      const auto row = jacobian_.pattern.row(i);
      if (const auto place = std::ranges::find(row, i); place != row.end()) {
        diagonal_.push_back(jacobian_.pattern.starts[i] + static_cast<std::uint32_t>(place - row.begin()));
      }
    }
  }

  [[nodiscard]] const UnrolledLu& lu() const { return lu_; }
  [[nodiscard]] std::size_t entries() const { return jacobian_.pattern.entries(); }
  // Whether the Jacobian is the same all along an arc.
  [[nodiscard]] bool is_constant() const { return (reads_ & set_of(Slot::state, Slot::rate, Slot::time)) == 0; }
  [[nodiscard]] bool depends_on_mode() const { return (reads_ & set_of(Slot::regions)) != 0; }
  [[nodiscard]] const Indices& diagonal() const { return diagonal_; }

  Kernel<double>& jacobian() {
    if (!jacobian_kernel_) {
      jacobian_kernel_ = std::make_unique<Kernel<double>>(jacobian_.graph, backend_);
      factor_kernel_ = UnrolledLu::kernel(lu_.factor_graph(), backend_);
    }
    return *jacobian_kernel_;
  }
  // After jacobian().
  NodeKernel& factor() { return *factor_kernel_; }

  NodeKernel& correction(bool transposed) {
    std::unique_ptr<NodeKernel>& kernel = corrections_[transposed ? 1 : 0];
    if (!kernel) {
      kernel = UnrolledLu::kernel(lu_.correction_graph(transposed), backend_);
    }
    return *kernel;
  }

 private:
  JacobianGraph jacobian_;
  UnrolledLu lu_;
  Backend backend_;
  SlotSet reads_;
  Indices diagonal_;
  std::unique_ptr<Kernel<double>> jacobian_kernel_;
  std::unique_ptr<NodeKernel> factor_kernel_;
  std::array<std::unique_ptr<NodeKernel>, 2> corrections_;
};

class PathKernels {
 public:
  template <Precision Scalar>
  static PathKernels& of(Path<Scalar>& path) {
    std::shared_ptr<PathKernels>& kernels = path.in_lanes().of_dynamics;
    if (!kernels) {
      kernels =
          std::make_shared<PathKernels>(path.graph(), path.form() == Form::implicit_dynamics, path.value().backend());
    }
    return *kernels;
  }

  // `dynamics` must outlive this object.
  PathKernels(const Graph& dynamics, bool is_implicit, Backend backend)
      : dynamics_(dynamics),
        is_implicit_(is_implicit),
        backend_(backend),
        reads_time_((slots_read(dynamics) & set_of(Slot::time)) != 0),
        is_suited_(has_node_width() && states() > 0 && states() <= most_states && dynamics.size() <= most_operations &&
                   fits_lanes(dynamics)) {}

  // Lanes cannot call a black box or a large matrix product. A call that reads only the regions of the mode, as a Table
  // does, is made before each arc.
  static bool fits_lanes(const Graph& graph) {
    const List<bool> varies =
        reads_any(graph, set_of(Slot::state, Slot::rate, Slot::time, Slot::parameters, Slot::box_noise));
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph.nodes[id].op == Op::call && varies[id]) {
        return false;
      }
    }
    return true;
  }

  [[nodiscard]] bool is_suited() const { return is_suited_; }
  [[nodiscard]] bool reads_time() const { return reads_time_; }
  [[nodiscard]] bool is_implicit() const { return is_implicit_; }
  [[nodiscard]] std::size_t states() const { return dynamics_.outputs[0].size(); }

  StageKernels& state() {
    return cached(state_, [&] { return state_equations(dynamics_, is_implicit_); });
  }
  StageKernels& adjoint(const Indices& parameters, bool with_time) {
    return cached(adjoints_[with_time ? 1 : 0],
                  [&] { return adjoint_equations(dynamics_, is_implicit_, parameters, with_time); });
  }
  StageKernels& tangents(std::size_t columns, std::size_t parameters) {
    return cached(columns == 1 ? one_tangent_ : tangents_,
                  [&] { return tangent_equations(dynamics_, is_implicit_, columns, parameters); });
  }
  StageKernels& curvature(const Indices& parameters) {
    return cached(curvature_, [&] { return curvature_equations(dynamics_, parameters); });
  }

  // Null if the matrix is singular by its pattern, or too full to be unrolled.
  NewtonKernels* newton() {
    if (!std::exchange(has_tried_newton_, true)) {
      make_newton();
    }
    return newton_.get();
  }

 private:
  // Mixing costs each state as much as a few dozen operations of the model, and larger models tend to have few for
  // each. They are better served by the loops and the sparse solvers of the other methods.
  static constexpr std::size_t most_states = 64;
  // Beyond these sizes, making the code takes longer than a solve, and the code no longer fits the caches.
  static constexpr std::size_t most_operations = 4000;
  static constexpr double most_lu_operations = 5000;

  template <std::invocable Derive>
  StageKernels& cached(std::unique_ptr<StageKernels>& kernels, Derive derive) {
    if (!kernels) {
      kernels = std::make_unique<StageKernels>(derive(), backend_);
    }
    return *kernels;
  }

  // The pivots follow from the pattern alone, so that no result depends on an earlier solve. They suit short steps, in
  // which the entries with a rate outweigh the others.
  [[gnu::noinline]] void make_newton() {
    constexpr double weight_of_rates = 1e4;
    std::optional<JacobianGraph> jacobian = JacobianBuilder(dynamics_, !is_implicit_, products_for(dynamics_)).run();
    if (!jacobian) {
      return;
    }
    Buffer<double> values;
    for (const bool has_rate : jacobian->has_rate) {
      values.push_back(generic_weight(values.size()) * (has_rate ? weight_of_rates : 1));
    }
    if (Pivots pivots = dense_pivots(jacobian->pattern, values, epsilon<double>); pivots.rows.size() == states()) {
      newton_ = std::make_unique<NewtonKernels>(std::move(*jacobian), std::move(pivots), backend_);
    }
    if (newton_ && newton_->lu().operations() > most_lu_operations) {
      newton_.reset();
    }
  }

  const Graph& dynamics_;
  bool is_implicit_;
  Backend backend_;
  bool reads_time_;
  bool is_suited_;
  std::unique_ptr<StageKernels> state_;
  std::unique_ptr<StageKernels> one_tangent_;
  std::array<std::unique_ptr<StageKernels>, 2> adjoints_;
  std::unique_ptr<StageKernels> tangents_;
  std::unique_ptr<StageKernels> curvature_;
  std::unique_ptr<NewtonKernels> newton_;
  bool has_tried_newton_ = false;
};

}  // namespace costate::detail
