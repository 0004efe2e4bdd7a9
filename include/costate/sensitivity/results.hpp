#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <ostream>
#include <string>

#include "costate/integrate/integrator.hpp"
#include "costate/sensitivity/options.hpp"

namespace costate {

struct Stats {
  Work forward{};
  Work reverse{};
  std::size_t switches = 0;  // branches that flipped along the way
  std::size_t bytes = 0;     // of the stored solution
  std::size_t traces = 0;    // paths of callables that this call had to turn into kernels
  std::string stepper{};
  GradientMethod method = GradientMethod::automatic;  // stays automatic if no gradient was computed
  Backend backend = Backend::interpreter;
};

inline std::ostream& operator<<(std::ostream& out, const Work& work) {
  return out << work.steps << " steps, " << work.rejected_steps << " rejected, " << work.evaluations << " evaluations";
}

inline std::ostream& operator<<(std::ostream& out, const Stats& stats) {
  out << "forward (" << stats.stepper << "): " << stats.forward << '\n';
  if (stats.method != GradientMethod::automatic) {
    out << "reverse (" << (stats.method == GradientMethod::discrete_adjoint ? "discrete" : "continuous")
        << " adjoint): " << stats.reverse << '\n';
  }
  return out << stats.switches << " switches, " << stats.bytes << " bytes stored, "
             << (stats.backend == Backend::native ? "native" : "interpreted") << " kernels\n";
}

template <Precision Scalar = double>
struct Solution {
  Scalar value = 0;
  Trajectory<Scalar> state{};
  // For least squares, a row for each time as given. Several costs are stacked in order and padded with NaN.
  Eigen::MatrixX<Scalar> predictions{};
  Stats stats{};
};

template <Precision Scalar = double>
struct Gradient {
  Scalar value = 0;
  Eigen::VectorX<Scalar> gradient{};
  Trajectory<Scalar> state{};    // with Options::keep_trajectory
  Trajectory<Scalar> costate{};  // likewise: d(cost from t on) / dx(t)
  Stats stats{};
};

}  // namespace costate
