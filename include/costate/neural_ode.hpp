// A network whose layers are the steps of an ODE solver, evaluated on whole data sets. See docs/networks.md.
#pragma once

#include <Eigen/Core>
#include <cstdint>
#include <memory>

#include "costate/architecture.hpp"
#include "costate/batch_results.hpp"
#include "costate/concepts.hpp"
#include "costate/dataset.hpp"
#include "costate/detail/base/access.hpp"
#include "costate/network.hpp"
#include "costate/options.hpp"
#include "costate/values.hpp"

namespace costate {
namespace detail {

template <Precision Scalar>
class NetworkSolver;
class Ranks;

}  // namespace detail

// It keeps kernels and memory between calls, so each thread needs its own. The layers compute in Scalar, while
// parameters, data and results are in double.
template <Precision Scalar = double>
class NeuralOde {
 public:
  // The stepper and the number of steps in the options complete the architecture.
  explicit NeuralOde(const Network& dynamics, const Architecture& architecture = {}, const Options& options = {},
                     const LayerParallel& parallel = {});

  NeuralOde(const NeuralOde& other);
  NeuralOde(NeuralOde&& other) noexcept;
  NeuralOde& operator=(NeuralOde other) noexcept;
  ~NeuralOde();

  // The size of p, which holds the weights of the encoder, theta at each knot, and those of the read-out and the loss.
  [[nodiscard]] Eigen::Index parameters() const;

  // theta starts the same at every knot, so the flow does not depend on how finely it is cut.
  [[nodiscard]] Eigen::VectorXd initial_parameters(std::uint64_t seed = 0) const;

  // Returns the mean loss of the samples, plus the regularization.
  double value(const Values& p, const Dataset& data);

  // Returns the same with its gradient, and with the loss of each sample in `values`.
  BatchGradient gradient(const Values& p, const Dataset& data);

  // Takes only these rows of the data, which may repeat.
  BatchGradient gradient(const Values& p, const Dataset& data, Subset samples);

  // Returns a row for each sample, with the outputs at each time side by side.
  Eigen::MatrixXd predict(const Values& p, const SampleMatrix& inputs, const Values& times = {});

  // The same at the times of the data, whose targets are not read. The outputs at a time that is NaN are NaN.
  Eigen::MatrixXd predict(const Values& p, const Dataset& data);

  // Returns the share of the targets whose class has the largest output.
  double accuracy(const Values& p, const Dataset& data);

 private:
  friend detail::Access;

  detail::NetworkSolver<Scalar>& inside() { return *solver_; }

  std::unique_ptr<detail::NetworkSolver<Scalar>> solver_;
};

namespace detail {

template <Precision Scalar>
void share_slabs(NeuralOde<Scalar>& network, std::shared_ptr<const Ranks> ranks);

}  // namespace detail
}  // namespace costate

#ifndef COSTATE_COMPILED
#include "costate/detail/neural/neural_ode_definitions.hpp"
#endif
