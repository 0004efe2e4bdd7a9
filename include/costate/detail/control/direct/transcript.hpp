// The program for one mesh, and where its variables and rows are.
#pragma once

#include <cstddef>
#include <vector>

#include "costate/detail/control/direct/mesh/collocated.hpp"

namespace costate::detail {

struct Transcript {
  using Ints = BlockProgram::Ints;

  // There is an entry for each node. The first entry of `u` is empty unless limits are imposed at the start.
  struct Interval {
    std::vector<Ints> x;
    std::vector<Ints> u;
    std::vector<Ints> rows;  // the dynamics, the objective, and the path constraints
  };

  BlockProgram program;
  Ints p{};
  Ints times{};  // at the start of each arc, and at the end
  std::vector<Interval> intervals{};
  Ints first_control{};
  std::vector<Ints> last_controls{};
  Ints last_rows{};  // the objective and the terminal constraints of the last phase
  std::vector<Collocated::PhaseFacts> phases{};

  // Control i of interval k, with these weights of its Radau points.
  [[nodiscard]] std::vector<BlockProgram::Term> control_terms(std::size_t k, std::size_t i,
                                                              const RadauRule::Basis& basis) const {
    std::vector<BlockProgram::Term> terms;
    terms.reserve(basis.size());
    for (Index j = 0; j < basis.size(); ++j) {
      terms.push_back({intervals[k].u[j + 1][i], basis[j]});
    }
    return terms;
  }
};

}  // namespace costate::detail
