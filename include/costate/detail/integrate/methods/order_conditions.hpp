// Measures how well the coefficients of an explicit Runge-Kutta method meet the conditions of an order.
//
// There is one condition for each rooted tree u with at most that many nodes (Butcher):
//
//   sum_i b_i Phi_i(u) = 1 / gamma(u).
//
// A single node has Phi_i = 1 and gamma = 1. If the root of u has the subtrees v_1, ..., v_m, then
//
//   Phi_i(u) = prod_k sum_j a_ij Phi_j(v_k),    gamma(u) = |u| prod_k gamma(v_k).
//
// These suffice for a model that depends on time as long as c_i = sum_j a_ij.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/methods/tableau.hpp"

namespace costate::detail {

// There are 1205 trees with up to this many nodes, and each further order nearly triples their number.
inline constexpr int highest_checked_order = 10;

// How far sum_j weights_j values_j is from `expected`, relative to the size of its terms.
inline double sum_defect(const Weights& weights, const Weights& values, double expected) {
  double size = 1;
  for (std::size_t j = 0; j < weights.size(); ++j) {
    expected -= weights[j] * values[j];
    size += std::abs(weights[j] * values[j]);
  }
  return std::abs(expected) / size;
}

template <Precision Number>
class OrderConditions {
 public:
  OrderConditions(const Tableau& tableau, int order) {
    trees_.push_back({.nodes = 1, .gamma = 1, .last_subtree = 0, .phi = Buffer<Number>(tableau.a.size(), 1)});
    for (int nodes = 2; nodes <= std::min(order, highest_checked_order); ++nodes) add_trees(tableau, nodes);
  }

  // The largest defect of the weights in the conditions up to this order. The weights of a step aim at `target` = 1
  // times 1 / gamma. Those of an error estimate are the difference of two steps, and aim at 0.
  [[nodiscard]] double defect(const Weights& weights, int order, double target) const {
    double largest = 0;
    for (const Tree& tree : trees_) {
      if (tree.nodes <= order) largest = std::max(largest, sum_defect(weights, tree.phi, target / tree.gamma));
    }
    return largest;
  }

 private:
  struct Tree {
    int nodes = 0;
    Number gamma = 0;
    std::size_t last_subtree = 0;  // its index in trees_
    Buffer<Number> phi{};
  };

  // Each tree is a smaller one whose root gains a subtree. Subtrees are added in the order of the list, so that every
  // tree is made once.
  void add_trees(const Tableau& tableau, int nodes) {
    const std::size_t known = trees_.size();
    for (std::size_t trunk = 0; trunk < known; ++trunk) {
      for (std::size_t subtree = trees_[trunk].last_subtree; subtree < known; ++subtree) {
        if (trees_[trunk].nodes + trees_[subtree].nodes == nodes) trees_.push_back(graft(tableau, trunk, subtree));
      }
    }
  }

  [[nodiscard]] Tree graft(const Tableau& tableau, std::size_t trunk, std::size_t subtree) const {
    Tree tree = trees_[trunk];
    const Tree& branch = trees_[subtree];
    tree.gamma *= branch.gamma * (tree.nodes + branch.nodes) / tree.nodes;
    tree.nodes += branch.nodes;
    tree.last_subtree = subtree;
    for (std::size_t i = 0; i < tableau.a.size(); ++i) {
      Number sum = 0;
      for (std::size_t j = 0; j < tableau.a[i].size(); ++j) sum += tableau.a[i][j] * branch.phi[j];
      tree.phi[i] *= sum;
    }
    return tree;
  }

  List<Tree> trees_;
};

}  // namespace costate::detail
