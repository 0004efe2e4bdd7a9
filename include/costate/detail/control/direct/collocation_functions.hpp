// The traced functions of which transcription.hpp builds its program. They serve every mesh.
#pragma once

#include <initializer_list>
#include <utility>

#include "costate/detail/control/control_model.hpp"
#include "costate/detail/control/direct/block_program.hpp"

namespace costate::detail {

struct CollocationFunctions {
  explicit CollocationFunctions(const ControlModel& problem)
      : stage(stage_of(problem), problem.n + 2 * problem.controls + problem.parameters + 2, 4,
              problem.n + 1 + problem.path_count, problem.constants),
        end(end_of(problem), problem.n + problem.parameters + 1, 0, 1 + problem.terminal_count(), problem.constants),
        start([&problem](const Reals& p, const Reals&) { return problem.initial_state(p); }, problem.parameters, 0,
              problem.n, problem.constants),
        roughness([](const Reals& u, const Reals& weight) { return Reals{weight[0] * (u[1] - u[0]) * (u[1] - u[0])}; },
                  2, 1, 1, problem.constants) {}

  void expire() {
    for (BlockFunction* block : {&stage, &end, &start}) {
      for (PointFunction* function : {&block->value, &block->jacobian, &block->hessian}) {
        function->expire();
      }
    }
  }

  BlockFunction stage;
  BlockFunction end;
  BlockFunction start;
  BlockFunction roughness;

 private:
  // Gives h f, h b_j L and c at one Radau point, as a function of X_j, the control at both nodes, p and both ends of
  // the phase. The data are c_j, b_j, and the start and the length of the interval as fractions of the phase.
  static PointFormula stage_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals& data) {
      Unstack parts(z);
      Reals x = parts.take(problem.n);
      Reals u = parts.take(problem.controls);
      for (Real& left : u) {
        left = (1 - data[0]) * left + data[0] * parts.one();
      }
      Reals p = parts.take(problem.parameters);
      const Real begin = parts.one();
      const Real length = parts.one() - begin;
      const Arguments at =
          arguments_of(std::move(x), std::move(u), std::move(p), begin + (data[2] + data[0] * data[3]) * length);
      Reals changes = join(problem.rate(at), Reals{data[1] * problem.running_cost(at)});
      for (Real& change : changes) {
        change *= data[3] * length;
      }
      return join(std::move(changes), problem.path_residuals(at));
    };
  }

  static PointFormula end_of(const ControlModel& problem) {
    return [&problem](const Reals& z, const Reals&) {
      Unstack parts(z);
      Reals x = parts.take(problem.n);
      const Arguments at = arguments_of(std::move(x), {}, parts.take(problem.parameters), z.back());
      return join({problem.terminal_cost(at)}, problem.terminal_residuals(at));
    };
  }
};

}  // namespace costate::detail
