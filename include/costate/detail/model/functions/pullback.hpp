// A vector-Jacobian product of a graph, ready to run. It uses plain products, which are faster, and runs again with
// masked ones, in which zero times infinity is zero, only if the first result is not finite.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "costate/detail/arrays/parameter_cotangent.hpp"
#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/compile/kernel.hpp"
#include "costate/detail/derive/reverse_mode.hpp"
#include "costate/detail/derive/rounding.hpp"
#include "costate/detail/model/functions/member_lanes.hpp"

namespace costate::detail {

// How a vector-Jacobian product is derived and compiled.
struct PullbackRecipe {
  List<Target> targets;
  Graph (*derive)(const Graph& graph, const List<Target>& targets, Products products) = pull_back;
  Arithmetics arithmetics = Arithmetics::as_written;
  bool factors_outer_products = false;  // in the last output; see arrays/parameter_cotangent.hpp
};

template <Precision Scalar>
class Pullback : public TakesArguments<Scalar, Pullback<Scalar>> {
 public:
  // `graph` and `arrays` must outlive this object. The second is the first with its loops, or null. The targets
  // are places in the vectors of all the `lanes`.
  Pullback(const Graph& graph, const ArrayGraph* arrays, PullbackRecipe recipe, Backend backend,
           LoopCompiler<Scalar> loop_compiler, const Lanes& lanes)
      : graph_(&graph),
        arrays_(arrays),
        recipe_(std::move(recipe)),
        backend_(backend),
        loop_compiler_(loop_compiler),
        lanes_(lanes),
        plain_(compile(build(Products::plain), recipe_.arithmetics)),
        stays_plain_(products_for(graph) == Products::plain || (lanes.count > 1 && !often_needs_masks(graph))) {}

  // Only for a graph without loops.
  [[nodiscard]] Graph graph() { return build(Products::plain); }

  // Whether masked products are never tried. A polynomial needs none. A group does without them unless they are often
  // needed, since members whose result is not finite are solved again alone.
  [[nodiscard]] bool stays_plain() const { return stays_plain_; }

  // Of the last output, if its outer products are factored.
  [[nodiscard]] const FactoredOutput& layout() const { return layout_; }

  [[gnu::always_inline]] void run(AddressTable<Scalar>& addresses) {
    plain_.run(addresses);
    if (!stays_plain_) {
      mend(addresses);
    }
  }

  // Gives the rounding errors of the outputs; see rounding.hpp.
  Kernel<Scalar>& rounding() {
    if (!rounding_) {
      rounding_ = std::make_unique<Kernel<Scalar>>(compile(estimate_rounding<Scalar>(build(Products::masked))));
    }
    return *rounding_;
  }

 private:
  static bool often_needs_masks(const Graph& graph) {
    return has_operation(graph, [](Op op) { return op == Op::select || op == Op::pow; });
  }

  Graph build(Products products) {
    const List<Target>& targets = recipe_.targets;
    layout_ = {targets.back().indices, {}, targets.back().indices.size()};
    lengths_.clear();
    List<Target> in_graph;  // An array is a whole slot, and a graph of numbers is that of one lane.
    for (const Target& target : targets) {
      lengths_.push_back(static_cast<std::uint32_t>(target.indices.size()));
      in_graph.push_back({target.slot, arrays_ == nullptr ? of_one_lane(target.indices, lanes_.count)
                                                          : Indices(target.indices.empty() ? 0 : 1, 0)});
    }
    if (arrays_ == nullptr) {
      return recipe_.derive(*graph_, in_graph, products);
    }
    Graph graph = recipe_.derive(arrays_->graph, in_graph, products);
    if (lanes_.count > 1) {
      graph = spread_slot(graph, Slot::second_seed, lanes_.count);
    }
    for (std::size_t k = 0; k < targets.size(); ++k) {
      if (targets[k].slot == Slot::parameters && lengths_[k] > 0) {
        const bool factors = recipe_.factors_outer_products;
        Graph shorter = factors ? ParameterCotangent(graph, k).factored(layout_)
                                : ParameterCotangent(graph, k).of(targets[k].indices);
        graph = std::move(shorter);
        lengths_[k] = factors ? static_cast<std::uint32_t>(layout_.size) : lengths_[k];
      }
    }
    return graph;
  }

  Kernel<Scalar> compile(Graph graph, Arithmetics arithmetics = Arithmetics::as_written) {
    return arrays_ == nullptr ? Kernel<Scalar>(graph, backend_, lanes_, {}, arithmetics)
                              : Kernel<Scalar>(ArrayGraph{std::move(graph), lengths_}, backend_, loop_compiler_);
  }

  [[gnu::noinline]] void mend(AddressTable<Scalar>& addresses) {
    for (std::size_t k = 0; k < recipe_.targets.size(); ++k) {
      if (!all_finite(addresses.output(k), lengths_[k])) {
        if (!masked_) {
          masked_ = std::make_unique<Kernel<Scalar>>(compile(build(Products::masked)));
        }
        masked_->run(addresses);
        return;
      }
    }
  }

  const Graph* graph_;
  const ArrayGraph* arrays_;
  PullbackRecipe recipe_;
  FactoredOutput layout_;
  Indices lengths_;  // of the outputs
  Backend backend_;
  LoopCompiler<Scalar> loop_compiler_;
  Lanes lanes_;
  Kernel<Scalar> plain_;
  bool stays_plain_;
  std::unique_ptr<Kernel<Scalar>> masked_;
  std::unique_ptr<Kernel<Scalar>> rounding_;
};

}  // namespace costate::detail
