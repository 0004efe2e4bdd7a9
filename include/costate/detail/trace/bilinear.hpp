// A rule of two arguments in which each result is a sum of products, with one factor from each argument. The matrix
// product and the convolution are such rules. Their derivatives are rules of the same kind again.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "costate/detail/graph/rule.hpp"
#include "costate/real.hpp"

namespace costate::detail {

// In a graph of arrays, each factor and the result are one node; see arrays/operations.hpp.
enum class Nodes { for_entries, for_arrays };

class BilinearRule : public Rule {
 public:
  // The numbers of entries of the left factor, of the right one, and of the result.
  using Lengths = std::array<std::size_t, 3>;
  using VisitTerm = std::function<void(std::size_t left, std::size_t right)>;

  BilinearRule(const Lengths& lengths, Nodes nodes)
      : Rule({count(nodes, lengths[0]), count(nodes, lengths[1])}, count(nodes, lengths[2])),
        lengths_(lengths),
        nodes_(nodes) {}

  [[nodiscard]] const Lengths& lengths() const { return lengths_; }
  [[nodiscard]] Nodes nodes() const { return nodes_; }

  // Returns the same operation, on this kind of nodes.
  [[nodiscard]] virtual std::shared_ptr<const Rule> on(Nodes nodes) const = 0;

  // Returns the operation on arrays whose left factor and result hold several members, as in arrays/map.hpp. They share
  // the right factor. It is null if the rule has no form of its own for that.
  [[nodiscard]] virtual std::shared_ptr<const Rule> for_members(std::size_t /*members*/) const { return nullptr; }

  // Visits the entries of the two factors in each term of one result.
  virtual void for_each_term(std::size_t result, const VisitTerm& visit) const = 0;

  [[nodiscard]] bool is_product() const final { return true; }

  [[nodiscard]] Reals push_forward(std::size_t which, std::span<const Reals> arguments,
                                   const Reals& tangent) const final {
    return which == 0 ? call(on(nodes_), tangent, arguments[1]) : call(on(nodes_), arguments[0], tangent);
  }

  void for_each_partial(std::size_t which, std::span<const Reals> arguments, std::size_t result,
                        const Visit& visit) const final {
    for_each_term(result, [&](std::size_t left, std::size_t right) {
      visit(which == 0 ? left : right, which == 0 ? arguments[1][right] : arguments[0][left]);
    });
  }

  // Records the operation as arithmetic on single numbers.
  [[nodiscard]] Reals unrolled(const Reals& left, const Reals& right) const {
    Reals results(lengths_[2]);
    for (std::size_t k = 0; k < results.size(); ++k) {
      for_each_term(k, [&](std::size_t i, std::size_t j) { results[k] += left[i] * right[j]; });
    }
    return results;
  }

 private:
  static std::uint32_t count(Nodes nodes, std::size_t entries) {
    return nodes == Nodes::for_arrays ? 1 : static_cast<std::uint32_t>(entries);
  }

  Lengths lengths_;
  Nodes nodes_;
};

}  // namespace costate::detail
