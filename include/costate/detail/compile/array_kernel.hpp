// Runs a graph of arrays, as the loops and the matrix products of array_plan.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <tuple>
#include <utility>

#include "costate/detail/arrays/roll.hpp"
#include "costate/detail/compile/loop.hpp"

namespace costate::detail {

template <Precision Scalar>
class ArrayKernel final : public LoopCode<Scalar> {
 public:
  ArrayKernel(const ArrayGraph& arrays, Backend backend)
      : backend_(find_back_end(backend).generate == nullptr ? Backend::interpreter : backend) {
    ArrayPlan plan(arrays, line_size<Scalar>);
    workspace_.resize(plan.workspace_size());
    for (const auto& [place, values] : plan.constants()) {
      std::transform(values.begin(), values.end(), &workspace_[place.index],
                     [](double value) { return static_cast<Scalar>(value); });
    }
    for_each_p_ = compile(plan.stage(false), backend);
    for_each_call_ = compile(plan.stage(true), backend);
  }

  [[nodiscard]] Backend backend() const override { return backend_; }

  void run(AddressTable<Scalar>& addresses) override {
    Scalar** const bases = addresses.bases();
    bases[workspace_base] = workspace_.data();
    bases[staging_base] = staging_.data();
    const std::uint64_t* const revision = addresses.revision();
    const Revision now{revision, revision == nullptr ? 0 : *revision, bases[index_of(Slot::parameters)]};
    if (revision == nullptr || now != known_) {
      known_ = {};
      run(for_each_p_, bases);
      known_ = now;
    }
    run(for_each_call_, bases);
  }

 private:
  using Revision = std::tuple<const std::uint64_t*, std::uint64_t, const Scalar*>;

  // A loop, or without one a product.
  struct Step {
    std::unique_ptr<Loop<Scalar>> loop{};
    PlannedProduct product{};
  };

  struct Steps {
    List<std::pair<Place, std::size_t>> zeros;
    List<Step> steps{};
  };

  Steps compile(Stage& stage, Backend backend) {
    Steps result{std::move(stage.zeros)};
    List<PlannedProduct> products;
    for (const auto& [id, product] : stage.products) {
      products.push_back(product);
      staging_.resize(
          std::max(staging_.size(), transposes(product.shape) ? product.shape.rows * product.shape.depth : 0));
    }
    std::sort(products.begin(), products.end(), [](const auto& a, const auto& b) { return a.level < b.level; });
    const auto add_products_above = [&](std::uint32_t level) {
      for (; !products.empty() && products.back().level >= level; products.pop_back()) {
        result.steps.push_back({.product = products.back()});
      }
    };
    for (; !stage.loops.empty(); stage.loops.erase(std::prev(stage.loops.end()))) {
      const auto& [key, body] = *stage.loops.rbegin();
      add_products_above(key.first);
      const std::size_t longest = longest_chunk(body, backend_ == Backend::interpreter);
      for (const Chunks& chunks : cut_into_chunks(body, Loop<Scalar>::fewest_lanes, longest)) {
        if (!chunks.ends.empty()) {
          const Step& step = result.steps.push_back({std::make_unique<Loop<Scalar>>(body, chunks, backend)});
          staging_.resize(std::max(staging_.size(), step.loop->staging_size()));
          backend_ = step.loop->backend() == Backend::interpreter ? Backend::interpreter : backend_;
        }
      }
    }
    add_products_above(0);
    return result;
  }

  // A product of several columns is fast only if its left factor is stored by columns.
  static bool transposes(const ProductShape& shape) {
    constexpr std::size_t fewest_columns = 4;  // that make up for the copy
    return shape.left_by_rows && !shape.is_transposed_dots() && shape.columns >= fewest_columns &&
           std::min(shape.rows, shape.depth) * sizeof(Scalar) >= narrowest_bytes;
  }

  static void run(const PlannedProduct& product, Scalar* const* bases) {
    const auto at = [&](Place place) { return bases[place.base] + place.index; };
    if (product.other_rule) {
      Buffer<double> scratch;
      product.other_rule->run(std::array<const Scalar*, 2>{at(product.left), at(product.right)}.data(),
                              at(product.result), scratch);
    } else if (ProductShape shape = product.shape; transposes(shape)) {
      store_by_columns(at(product.left), product.stride, shape.rows, shape.depth, bases[staging_base]);
      shape.left_by_rows = false;
      multiply_matrices(shape, bases[staging_base], shape.rows, at(product.right), at(product.result), product.adds);
    } else {
      multiply_matrices(shape, at(product.left), product.stride, at(product.right), at(product.result), product.adds);
    }
  }

  static void run(const Steps& stage, Scalar* const* bases) {
    for (const auto& [place, count] : stage.zeros) {
      std::fill_n(bases[place.base] + place.index, count, 0);
    }
    for (const auto& [loop, product] : stage.steps) {
      if (loop) {
        loop->run(bases);
      } else {
        run(product, bases);
      }
    }
  }

  Backend backend_;
  Buffer<Scalar> workspace_;
  Buffer<Scalar> staging_;
  Steps for_each_p_;
  Steps for_each_call_;
  Revision known_{};  // of the inputs from which `for_each_p_` last ran
};

template <Precision Scalar>
std::unique_ptr<LoopCode<Scalar>> compile_arrays(const ArrayGraph& arrays, Backend backend) {
  return std::make_unique<ArrayKernel<Scalar>>(arrays, backend);
}

template <Precision Scalar>
inline constexpr LoopTools<Scalar> loop_tools{roll, compile_arrays<Scalar>};

}  // namespace costate::detail
