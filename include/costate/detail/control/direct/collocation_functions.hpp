// The traced functions of one phase, of which transcription.hpp builds its program. They serve every mesh.
#pragma once

#include <cstddef>
#include <utility>

#include "costate/detail/control/direct/mesh/mesh.hpp"
#include "costate/detail/control/program/block_function.hpp"

namespace costate::detail {

struct CollocationFunctions {
  explicit CollocationFunctions(const ControlModel& problem)
      : node(node_of(problem), problem.n + problem.controls + problem.parameters + 2, 3, problem.constants),
        junction(junction_of(problem), problem.parameters + 2 * (problem.n + problem.controls) + 1, 0,
                 problem.constants) {}

  void expire() {
    node.expire();
    junction.expire();
  }

  // Reads how the model depends on the controls, on the path that it takes at this point.
  ControlUses uses_at(const ControlModel& problem, const Hamiltonian::Point& at) {
    const Index m = problem.controls;
    ControlUses uses{Eigen::ArrayXX<bool>::Constant(2 * m + problem.path_count, m, false), Limits::Constant(m, false)};
    for (Index j = 0; j < m; ++j) {
      uses.reads(j, j) = uses.reads(m + j, j) = true;
    }
    const auto is_control = [&](Index variable) { return variable >= problem.n && variable < problem.n + m; };
    const VectorXd z = stack(at.x, at.u, at.p, at.t, at.t);
    const VectorXd zeros = VectorXd::Zero(problem.n + 2 + problem.path_count);
    for (const auto [row, column] : node.differentiate(z.data(), zeros.data(), zeros.data()).jacobian) {
      if (row > problem.n && is_control(column)) {
        uses.reads(2 * m + row - problem.n - 1, column - problem.n) = true;
      }
    }
    for (const Index variable : node.angles(z.data(), zeros.data())) {
      if (is_control(variable)) {
        uses.is_angle[variable - problem.n] = true;
      }
    }
    return uses;
  }

  BlockFunction node;
  BlockFunction junction;

 private:
  // Gives h f, h b L and c at one node, as a function of x, u, p and both ends of its arc. The data are its time and
  // the length h of its interval, as shares of the arc, and its weight b.
  static PointFormula node_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals& data) {
      Unstack parts(z);
      Reals x = parts.take(problem.n);
      Reals u = parts.take(problem.controls);
      Reals p = parts.take(problem.parameters);
      const Real begin = parts.one();
      const Real length = parts.one() - begin;
      const Arguments at = arguments_of(std::move(x), std::move(u), std::move(p), begin + data[0] * length);
      Reals changes = join(problem.rate(at), Reals{data[2] * problem.running_cost(at)});
      const Real h = data[1] * length;
      for (Real& change : changes) {
        change *= h;
      }
      return join(std::move(changes), problem.path_residuals(at));
    };
  }

  // Takes p, and then the variables of Hamiltonian::junction.
  static PointFormula junction_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals&) {
      Unstack variables(z);
      const Reals p = variables.take(problem.parameters);
      return Hamiltonian::junction(problem, variables, p);
    };
  }
};

}  // namespace costate::detail
