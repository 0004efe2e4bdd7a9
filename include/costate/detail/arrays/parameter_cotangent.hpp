// Brings the cotangent of p in a graph of arrays into the form that its caller wants.
//
// It is cut down to the entries that the model reads. And the cotangent of a matrix that multiplies a vector is an
// outer product u v'. Writing that out at every evaluation costs more than everything else, so the graph can give the
// factors instead, for the caller to multiply many pairs at once. Beside them it gives (u v') r and (u v')' r for a
// fixed r without pattern, which stand in for the product wherever only its accuracy is in question.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/arrays/operations.hpp"

namespace costate::detail {

// Entry cells[k] of this product, which is stored by columns, is a term of the cotangent of p[parameters[k]].
struct OuterProduct {
  std::size_t rows;
  std::size_t columns;
  Indices parameters;
  Indices cells;
  std::size_t factors = 0;  // where u, v and then the stand-ins start in the output
};

struct FactoredOutput {
  Indices plain{};  // the parameters with whose other terms the output starts
  List<OuterProduct> products{};
  std::size_t size = 0;
};

class ParameterCotangent {
 public:
  // Output k of `graph` is the cotangent of p as a whole, which is a sum of scatters.
  ParameterCotangent(const Graph& graph, std::size_t k) : graph_(graph), output_(k), replay_(graph) { replay_.run(); }

  // Returns the graph whose output has an entry for each of these parameters, which are sorted.
  Graph of(const Indices& parameters) && {
    for_each_scatter([&](const Term& term) { plain_terms_.push_back(term); });
    return finish({parameters, {}, parameters.size()});
  }

  // Returns the graph that leaves its outer products as factors, and writes the layout of its output.
  Graph factored(FactoredOutput& layout) && {
    layout = {};
    List<bool> is_plain;
    for_each_scatter([&](const Term& term) {
      if (!take_outer_products(term, layout.products)) {
        plain_terms_.push_back(term);
        const IndexMap& map = *scatter_map(graph_, term.node);
        is_plain.resize(map.extent, false);
        std::for_each(map.index.begin(), map.index.end(), [&](std::uint32_t i) { is_plain[i] = true; });
      }
    });
    for (std::uint32_t i = 0; i < is_plain.size(); ++i) {
      if (is_plain[i]) {
        layout.plain.push_back(i);
      }
    }
    layout.size = layout.plain.size();
    for (OuterProduct& product : layout.products) {
      product.factors = std::exchange(layout.size, layout.size + 2 * (product.rows + product.columns));
    }
    return finish(layout);
  }

 private:
  // Two factors and their stand-ins take 2 (m + n) numbers. From this length on, that is at most half of the m n
  // entries of their product.
  static constexpr std::size_t shortest_factor = 8;

  struct Term {
    NodeId node;
    bool is_negative;
  };

  [[nodiscard]] List<Term> terms_of(const Term& sum) const {
    List<Term> terms;
    for_each_term(
        graph_, sum.node, [](NodeId) { return true; },
        [&](NodeId id, bool is_negative) {
          terms.push_back({id, is_negative != sum.is_negative});
        });
    return terms;
  }

  template <std::invocable<Term> Visit>
  void for_each_scatter(Visit visit) const {
    for (const Term& term : terms_of({graph_.outputs[output_][0], false})) {
      if (graph_.nodes[term.node].op != Op::constant) {
        visit(term);
      }
    }
  }

  // Returns whether all that this term scatters are outer products, or entries of them. If so, it lists them.
  bool take_outer_products(const Term& scatter, List<OuterProduct>& products) {
    const Indices& parameters = scatter_map(graph_, scatter.node)->index;
    const NodeId source = argument_of(graph_, scatter.node);
    const IndexMap* const cells = gather_map(graph_, source);
    const List<Term> parts = terms_of({cells == nullptr ? source : argument_of(graph_, source), scatter.is_negative});
    const auto is_outer_product = [&](const Term& part) {
      const auto* const rule = rule_of<ProductRule>(graph_, part.node);
      return rule != nullptr && rule->shape().depth == 1 &&
             std::min(rule->shape().rows, rule->shape().columns) >= shortest_factor;
    };
    if (!std::all_of(parts.begin(), parts.end(), is_outer_product)) {
      return false;
    }
    for (const Term& part : parts) {
      const ProductShape& shape = rule_of<ProductRule>(graph_, part.node)->shape();
      products.push_back(
          {shape.rows, shape.columns, parameters, cells == nullptr ? consecutive(0, parameters.size()) : cells->index});
      product_terms_.push_back(part);
    }
    return true;
  }

  // Returns `copies` times  factor' r,  where r_i = cos(i^2) is the fixed vector without pattern.
  static Real project(const Real& factor, std::size_t length, std::size_t copies) {
    Buffer<double> r(length);
    for (std::size_t i = 0; i < length; ++i) {
      r[i] = std::cos(static_cast<double>(i * i));
    }
    return gather(scatter_add(ConstantArray::record(std::move(r)) * factor, Indices(length, 0), 1), 1,
                  Indices(copies, 0));
  }

  Graph finish(const FactoredOutput& layout) {
    Indices places(layout.plain.empty() ? 0 : layout.plain.back() + 1);
    for (std::uint32_t i = 0; i < layout.plain.size(); ++i) {
      places[layout.plain[i]] = i;
    }
    Real output;
    for (const Term& term : plain_terms_) {
      Indices index = scatter_map(graph_, term.node)->index;
      std::transform(index.begin(), index.end(), index.begin(), [&](std::uint32_t i) { return places[i]; });
      const Real part = scatter_add(replay_[argument_of(graph_, term.node)], std::move(index), layout.size);
      output += term.is_negative ? -part : part;
    }
    for (std::size_t k = 0; k < layout.products.size(); ++k) {
      const OuterProduct& product = layout.products[k];
      const List<Reals> factors = replay_.arguments(product_terms_[k].node);
      const Real u = product_terms_[k].is_negative ? -factors[0][0] : factors[0][0];
      const Real& v = factors[1][0];
      std::size_t next = product.factors;
      const auto put = [&](const Real& array, std::size_t length) {
        output += scatter_add(array, consecutive(std::exchange(next, next + length), length), layout.size);
      };
      put(u, product.rows);
      put(v, product.columns);
      put(u * project(v, product.columns, product.rows), product.rows);
      put(v * project(u, product.rows, product.columns), product.columns);
    }
    for (std::size_t k = 0; k < graph_.outputs.size(); ++k) {
      replay_.output(k == output_ ? Reals(layout.size > 0 ? 1 : 0, output) : replay_[graph_.outputs[k]]);
    }
    return simplify(replay_.graph());
  }

  const Graph& graph_;
  std::size_t output_;
  Replay replay_;
  List<Term> plain_terms_;
  List<Term> product_terms_;
};

}  // namespace costate::detail
