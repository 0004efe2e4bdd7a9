// What the passes ask about the algebraic variables of implicit dynamics. It is implemented in consistency.hpp, which
// only a program that calls implicit_dynamics compiles.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "costate/detail/model/dynamics.hpp"
#include "costate/detail/model/index_reduction.hpp"
#include "costate/options.hpp"

namespace costate::detail {

template <Precision Scalar>
class AlgebraicPart {
 public:
  virtual ~AlgebraicPart() = default;

  // Starts a new solve.
  virtual void forget() = 0;

  // Gives the dynamics in the mode of a state.
  using DynamicsOfState = std::function<Dynamics<Scalar>(const Scalar*)>;

  // Corrects x so that h = 0 can hold, and finds the rate, for which `rate` holds a guess. Returns whether it has
  // called `find_mode`, as it does for a start that has no solution in the mode of its guess.
  virtual bool make_consistent(const Dynamics<Scalar>& dynamics, const DynamicsOfState& find_mode, double t, Scalar* x,
                               Scalar* rate) = 0;

  // After a solve has failed: the reduced problem if the cause was an index above 1, and otherwise null.
  virtual std::unique_ptr<IndexReduction<Scalar>> reduce_index(const Options& options) = 0;

  // After a switch has chattered: the problem with explicit dynamics, which can slide. It is null if there is none.
  virtual std::unique_ptr<IndexReduction<Scalar>> solve_for_rates(const Inputs<Scalar>& start,
                                                                  const Options& options) = 0;

  // After a solve or its derivative has failed: a stand-in for the dynamics, if an equation has no slope somewhere
  // along the `solution`, and otherwise none. It builds on the last one, unless it is the `first` of this solve.
  virtual Callable give_slopes(const Inputs<Scalar>& start, const DenseOutput<Scalar>& solution, bool first) = 0;

  // Whether the latest stand-in is as good as the dynamics along its `solution`.
  virtual bool slopes_are_harmless(const Inputs<Scalar>& fixed, const DenseOutput<Scalar>& solution) = 0;

  // The calls below need a consistent solution.
  [[nodiscard]] virtual bool rate_part_varies() const = 0;

  // Prepares the two calls below at a point of the solution. Returns false if no variable is algebraic.
  virtual bool linearize_at(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate) = 0;

  // Takes the algebraic part out of a cotangent of x, and adds what it is worth to `gradient`. Returns the same for t.
  virtual Scalar pull_back(Scalar* costate, Scalar* gradient, bool with_time) = 0;

  // Sets the algebraic part of dx/dp_k for each k, in columns that are `stride` apart. The time has the derivatives
  // `time_derivative`, unless that is null.
  virtual void push_forward(Scalar* columns, std::size_t stride, const Scalar* time_derivative) = 0;
  // The same for one tangent, which belongs to this change of p.
  virtual void push_forward_along(const Scalar* direction, Scalar* tangent, const Scalar* time_derivative) = 0;
};

}  // namespace costate::detail
