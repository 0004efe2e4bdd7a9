// Penalties that keep the control of a collocation smooth. They are added to the objective, but not to the cost that is
// reported. Each function takes interval k, and its tie to the one before within an arc.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/control/direct/transcript.hpp"

namespace costate::detail {

// Where H does not determine the control, as on a singular arc, it would swing from point to point. So its last
// Legendre coefficient and its jumps have a penalty, which vanishes as the mesh resolves the control.
inline void penalize_ringing(Transcript& transcript, const Mesh& mesh, std::size_t k) {
  // This is far below the curvature of a regular problem, and far above that of a singular arc.
  constexpr double weight = 1e-2;
  const RadauRule& rule = RadauRule::of(mesh[k].order);
  for (std::size_t i = 0; i < transcript.intervals[k].u[1].size(); ++i) {
    if (!transcript.program.is_free(transcript.intervals[k].u[1][i])) {
      continue;
    }
    transcript.program.add_penalty(weight * weight_of(mesh, k), transcript.control_terms(k, i, rule.last_mode()));
    if (mesh[k].seam == Seam::none) {
      std::vector<BlockProgram::Term> jump = transcript.control_terms(k, i, rule.control_at(0));
      jump.push_back({transcript.intervals[k - 1].u.back()[i], -1});
      transcript.program.add_penalty(weight * std::min(weight_of(mesh, k), weight_of(mesh, k - 1)), std::move(jump));
    }
  }
}

// Far from a solution, neighbouring points could settle in different valleys of H. A penalty on the square of du/dt
// ties them together, and fades with the barrier.
inline void penalize_roughness(Transcript& transcript, const Mesh& mesh, std::size_t k) {
  // In the end it smears a jump over a few points only.
  constexpr double weight = 2e-5;
  const RadauRule& rule = RadauRule::of(mesh[k].order);
  const std::vector<BlockProgram::Ints>& u = transcript.intervals[k].u;
  for (Index j = mesh[k].seam == Seam::none ? 1 : 2; j <= mesh[k].order; ++j) {
    const BlockProgram::Ints& before = j == 1 ? transcript.intervals[k - 1].u.back() : u[j - 1];
    const double distance = weight_of(mesh, k) * (rule.node(j) - rule.node(j - 1));
    for (std::size_t i = 0; i < before.size(); ++i) {
      transcript.program.add_penalty(weight / distance, {{u[j][i], 1}, {before[i], -1}}, true);
    }
  }
}

}  // namespace costate::detail
