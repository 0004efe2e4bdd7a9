// What the solving calls return.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cstddef>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "costate/detail/base/access.hpp"
#include "costate/detail/base/messages.hpp"
#include "costate/options.hpp"
#include "costate/trajectory.hpp"
#include "costate/work.hpp"

namespace costate {

struct Stats {
  Work forward{};
  Work reverse{};            // of the adjoint, or of the forward sensitivities
  std::size_t switches = 0;  // branches that flipped along the way
  std::size_t bytes = 0;     // of the stored solution and the checkpoints, at their peak
  std::size_t traces = 0;    // paths of callables that this call had to turn into kernels
  std::string stepper{};     // of the forward pass: "dop853+radau9" if it changed method
  std::string reverse_stepper{};
  GradientMethod method = GradientMethod::automatic;  // stays automatic if no gradient was computed
  Backend backend = Backend::interpreter;
  LinearSolver linear_solver = LinearSolver::automatic;  // stays automatic without implicit steps
  std::size_t checkpoints = 0;                           // the most that were kept at once
  std::size_t verifications = 0;  // further solves that a doubtful result took, whose work is not counted above
  double rtol = 0;                // of the solve that gave the result
  double estimated_error = 0;     // of the derivatives, relative to their terms; an order of magnitude
};

inline std::ostream& operator<<(std::ostream& out, const Work& work) {
  out << work.steps << " steps, " << work.rejected_steps << " rejected, " << work.evaluations << " evaluations";
  if (work.stabilized_steps > 0) {
    out << ", " << work.stabilized_steps << " stabilized steps";
  }
  return work.implicit_steps == 0
             ? out
             : out << ", " << work.implicit_steps << " implicit steps, " << work.factorizations << " factorizations";
}

inline std::ostream& operator<<(std::ostream& out, const Stats& stats) {
  constexpr std::array methods{"", "continuous adjoint", "discrete adjoint", "forward sensitivities", "backward solve"};
  constexpr std::array solvers{"", ", dense LU", ", sparse LU", ", GMRES"};
  out << "forward (" << stats.stepper << "): " << stats.forward << '\n';
  if (stats.method != GradientMethod::automatic) {
    out << methods[static_cast<std::size_t>(stats.method)] << " (" << stats.reverse_stepper << "): " << stats.reverse
        << '\n';
  }
  if (stats.verifications > 0) {
    out << "verified by " << stats.verifications << " more solves, down to rtol = " << stats.rtol << '\n';
  }
  return out << stats.switches << " switches, " << stats.bytes << " bytes stored, "
             << (stats.checkpoints == 0 ? "" : detail::text(stats.checkpoints, " checkpoints, "))
             << (stats.backend == Backend::interpreter ? "interpreted" : "native") << " kernels"
             << solvers[static_cast<std::size_t>(stats.linear_solver)] << '\n';
}

// An event that happened.
struct Event {
  double time = 0;
  std::size_t index = 0;  // counts the calls of event, event_at and stop_when, in the order declared
  std::size_t row = 0;    // which of the times of event_at
};

// dx(t)/dp, with a column for each parameter.
template <Precision Scalar = double>
class Sensitivity {
 public:
  Sensitivity() = default;

  Eigen::MatrixX<Scalar> operator()(double t) const {
    if (states_ == 0) {
      detail::misuse("this result holds no sensitivities; call sensitivities() to get sensitivity(t)");
    }
    const Eigen::VectorX<Scalar> values = columns_(t);
    const auto height = static_cast<Eigen::Index>(stride_);
    return values.reshaped(height, values.size() / height).topRows(static_cast<Eigen::Index>(states_));
  }

 private:
  friend detail::Access;

  Sensitivity(Trajectory<Scalar> columns, std::size_t states, std::size_t stride)
      : columns_(std::move(columns)), states_(states), stride_(stride) {}

  Trajectory<Scalar> columns_;
  std::size_t states_ = 0;
  std::size_t stride_ = 0;  // between the columns
};

template <Precision Scalar = double>
struct Solution {
  Scalar value = 0;
  Trajectory<Scalar> state{};
  // For least squares, a row for each time as given. Several costs are stacked in order and padded with NaN.
  Eigen::MatrixX<Scalar> predictions{};
  Stats stats{};
  std::vector<Event> events{};
  double final_time = 0;  // the end of the span, or where stop_when ended the run
};

enum class Jacobian {
  none,
  rough,  // at a tolerance of 1e-7 or the solver's, which is ample to steer a fit
  accurate,
};

// (prediction - datum) / sigma for each datum that is not missing: cost by cost, and row by row.
template <Precision Scalar = double>
struct Residuals {
  Eigen::VectorX<Scalar> values{};
  Eigen::MatrixX<Scalar> jacobian{};  // a row for each residual
};

template <Precision Scalar = double>
struct Gradient {
  Scalar value = 0;
  Eigen::VectorX<Scalar> gradient{};
  Trajectory<Scalar> state{};    // with Options::keep_trajectory
  Trajectory<Scalar> costate{};  // likewise: d(cost from t on) / dx(t)
  Stats stats{};
  Sensitivity<Scalar> sensitivity{};  // likewise, in place of the costate, from forward sensitivities
  std::vector<Event> events{};
  double final_time = 0;
};

template <Precision Scalar = double>
struct AdjointSolution {
  Eigen::VectorX<Scalar> initial_costate{};  // dF/dx(t0)
  Eigen::VectorX<Scalar> direct_gradient{};  // dF/dp with x(t0) held fixed
  Trajectory<Scalar> costate{};              // with Options::keep_trajectory
  Stats stats{};                             // of both passes
};

// What gradient_within aims for in each entry:  error <= relative * |entry| + absolute.
struct Accuracy {
  double relative = 1e-8;
  double absolute = 0;
};

template <Precision Scalar = double>
struct GradientWithError : Gradient<Scalar> {
  double value_error = 0;
  Eigen::VectorXd gradient_error{};
  double rtol = 0;  // at which the result was computed
};

}  // namespace costate
