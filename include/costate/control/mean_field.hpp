// The value function of a cloud of particles that all obey one control:
//
//   V(t, rho) = least over u of  sum_i m_i J_i,
//   where  J_i = integral from t to T of L(x_i, u, p_i, s) ds + Phi(x_i(T), p_i),
//          x_i' = f(x_i, u, p_i, s),  and rho puts the weight m_i on the state x_i(t) with the label p_i.
//
// With H = w' f + L and its mean <H> over the particles, V solves the mean-field HJB equation
//
//   dV/dt + min over v of <H(x, D_rho V(x), v)> = 0,    V(T, rho) = <Phi>.
//
// Its characteristics are the solutions of the mean-field maximum principle,
//
//   x_i' = f,    w_i' = -H_x,    w_i(T) = Phi_x,    u(s) = argmin over v of <H(x, w, v)>,
//
// and along them Lions's derivative D_rho V(x_i) is w_i (E, Han and Li, A mean-field optimal control formulation of
// deep learning, Research in the Mathematical Sciences 6, 2019).
#pragma once

#include <iosfwd>
#include <memory>

#include "costate/control/cloud.hpp"
#include "costate/control_problem.hpp"
#include "costate/detail/base/linkage.hpp"

namespace costate::detail::cloud {
class Search;
}

namespace costate {

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const MeanFieldValue& result);

// Evaluates V many times, as a closed loop does. It keeps its kernels between calls, so each thread needs its own.
class MeanFieldSolver {
 public:
  // The problem is that of one particle. It needs no initial state, and may have bounds on the control.
  template <int N, int U, int M>
  explicit MeanFieldSolver(const ControlProblem<N, U, M>& particle, const MeanFieldOptions& options = {})
      : MeanFieldSolver(detail::Access::inside(particle), options) {}

  MeanFieldSolver(MeanFieldSolver&& other) noexcept;
  MeanFieldSolver& operator=(MeanFieldSolver&& other) noexcept;
  ~MeanFieldSolver();

  // The time may be anywhere in the span, its ends included.
  MeanFieldValue solve(double t, const Cloud& cloud);

 private:
  MeanFieldSolver(const detail::ControlDefinition& particle, const MeanFieldOptions& options);

  std::unique_ptr<detail::cloud::Search> search_;
};

template <int N, int U, int M>
MeanFieldValue mean_field_value(const ControlProblem<N, U, M>& particle, double t, const Cloud& cloud,
                                const MeanFieldOptions& options = {}) {
  return MeanFieldSolver(particle, options).solve(t, cloud);
}

}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/control/mean_field/mean_field_definitions.hpp"
#endif
