// A small traced function with its sparse first and second derivatives, which one kernel computes together.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "costate/detail/control/stack.hpp"
#include "costate/detail/derive/jacobian.hpp"
#include "costate/detail/derive/reverse_mode.hpp"

namespace costate::detail {

class BlockFunction {
 public:
  struct Place {
    int row;
    int column;
  };

  // The entries of the Jacobian come first, and then those of the lower triangle of the Hessian.
  struct Derivatives {
    std::vector<Place> jacobian;
    std::vector<Place> hessian;
    std::vector<double> entries;
  };

  BlockFunction(PointFormula formula, Index size, Index data_size, const List<Constants>& constants)
      : function_(std::move(formula), size, data_size, constants) {}

  void expire() { function_.expire(); }

  void evaluate(const double* z, const double* data, double* values) {
    const auto [path, inputs] = function_.select(z, data);
    path->value()(inputs, {values});
  }

  // The Hessian is that of the sum of the values times their `weights`. The result lasts until the next call.
  const Derivatives& differentiate(const double* z, const double* data, const double* weights) {
    const auto [path, inputs] = function_.select(z, data);
    Derivatives& derivatives = derivatives_[path];
    const Path<double>& source = *path;
    path->kernel({KernelKind::curvature}, [&] { return derive(source, derivatives); })(inputs, {{Slot::seed, weights}},
                                                                                       {derivatives.entries.data()});
    return derivatives;
  }

  // The variables that reach a sine, a cosine or a tangent, on the path of this point.
  Indices angles(const double* z, const double* data) {
    const Graph& graph = function_.select(z, data).first->graph();
    NodeIds turns;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (const Op op = graph.nodes[id].op; op == Op::sin || op == Op::cos || op == Op::tan) {
        turns.push_back(id);
      }
    }
    return used_inputs(extract(graph, {std::move(turns)}), Slot::state);
  }

 private:
  // Both matrices are parts of one Jacobian: that of the values followed by the gradient of their weighted sum.
  static Graph derive(const Path<double>& path, Derivatives& derivatives) {
    const List<Target> targets{path.state_target()};
    const Products products = products_for(path.graph());
    const std::size_t count = path.graph().outputs[0].size();
    Graph both = [&] {
      ReverseMode reverse(path.graph(), targets, products);
      for (std::size_t i = 0; i < count; ++i) {
        reverse.seed(path.graph().outputs[0][i], reverse.input(Slot::seed, i));
      }
      return std::move(reverse).run(true);
    }();
    append(both.outputs[1], both.outputs[0]);
    both.outputs = {NodeIds(both.outputs[1])};
    std::optional<JacobianGraph> all = JacobianBuilder(both, false, products).run();
    if (!all) {
      fail(ErrorKind::limit, "the Hessian of the model is too dense to form; use successive_approximations");
    }
    derivatives = {};
    NodeIds kept;
    for (std::uint32_t row = 0; row < all->pattern.size(); ++row) {
      for (std::uint32_t k = all->pattern.starts[row]; k < all->pattern.starts[row + 1]; ++k) {
        const std::uint32_t column = all->pattern.columns[k];
        if (row < count || column <= row - count) {
          (row < count ? derivatives.jacobian : derivatives.hessian)
              .push_back({static_cast<int>(row < count ? row : row - count), static_cast<int>(column)});
          kept.push_back(all->graph.outputs[0][k]);
        }
      }
    }
    derivatives.entries.resize(kept.size());
    return extract(std::move(all->graph), {std::move(kept)});
  }

  PointFunction function_;
  // A new path that gets the address of an old one has no kernel yet, so its entry here is written again.
  std::map<const Path<double>*, Derivatives> derivatives_;
};

}  // namespace costate::detail
