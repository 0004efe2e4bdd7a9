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

#include <Eigen/Core>
#include <cstddef>
#include <iosfwd>
#include <memory>
#include <string>

#include "costate/control_problem.hpp"
#include "costate/curve.hpp"
#include "costate/detail/base/linkage.hpp"
#include "costate/minimum.hpp"
#include "costate/options.hpp"

namespace costate::detail::cloud {
class Search;
}

namespace costate {

// A distribution of particles. Each member has a row for each particle.
struct Cloud {
  Eigen::MatrixXd states{};
  Eigen::MatrixXd labels{};   // the particle's own p, such as its target, if the problem has parameters
  Eigen::VectorXd weights{};  // by default equal; they are divided by their sum, and some may be 0
};

struct MeanFieldOptions {
  double tolerance = 1e-9;          // of MeanFieldValue::gap
  int starts = 5;                   // the problem's guess, and then other controls
  int max_iterations = 200;         // from one start, over all meshes
  std::size_t max_intervals = 100;  // of any mesh
  Options solver{};                 // for one interval of the mesh, on which the time runs from 0 to 1
};

// The value function at one time and one cloud.
struct MeanFieldValue {
  double value = detail::not_a_number;
  Eigen::MatrixXd derivative{};       // Lions's: row i is D_rho V(x_i), which is dV/dx_i divided by the weight m_i
  Eigen::VectorXd flat_derivative{};  // dV/drho(x_i) = J_i - V, whose gradient in x is Lions's derivative
  Eigen::VectorXd feedback{};         // the best control at this time

  double time_derivative = detail::not_a_number;  // dV/dt, from differentiating the cost in its initial time
  double hamiltonian = detail::not_a_number;      // the least <H> over all controls
  double residual = detail::not_a_number;         // of the HJB equation: the sum of those two
  double gap = detail::not_a_number;              // the integral of <H> - least <H>, relative to the size of the cost

  Curve control{};                 // along the characteristic, from t to T
  Eigen::MatrixXd final_states{};  // the cloud at T

  bool converged = false;
  Stop stop = Stop::stalled;
  std::string reason{};
  int iterations = 0;  // from all starts
};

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
