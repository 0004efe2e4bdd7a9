// Defines minimize: a local search from each start, and then the uncertainty of the best result.
//
// The optimisers are templates on `Working`, the precision in which they compute. The library always chooses double,
// whatever the scalar of the problem; being templates, they cost nothing in a program that does not minimise.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/cast_minimum.hpp"
#include "costate/detail/optimize/local_search.hpp"
#include "costate/detail/optimize/multi_start.hpp"
#include "costate/detail/optimize/uncertainty.hpp"
#include "costate/minimize.hpp"

namespace costate {
namespace detail {

template <Precision Working>
class Minimizer {
  using VectorX = Eigen::VectorX<Working>;

 public:
  Minimizer(const ObjectiveDefinition& objective, const ProblemScalar& scalar, const Values& start,
            const MinimizeOptions& options)
      : objective_(objective),
        scalar_(scalar),
        options_(options),
        coordinates_(start, objective, options, Units::as_given),
        starts_(coordinates_, options),
        search_(make_search(options.solver)) {}

  Minimum<Working> run() && {
    if (options_.starts == 1) {
      starts_.run([&](std::size_t /*thread*/, const VectorX& z) { return search_->from(z); }, 1, result_);
    } else {
      explore();
    }
    result_.evaluations += search_->evaluations();
    starts_.report_best(scalar_, result_);
    result_.algorithm = search_->algorithm(result_.iterations);
    const Eigen::MatrixX<Working> no_constraints(0, objective_.parameters);
    add_uncertainty(search_->curvature(), scalar_, options_, coordinates_.start_of_p(), no_constraints, result_);
    return std::move(result_);
  }

 private:
  using Search = std::unique_ptr<LocalSearch<Working>>;

  // Most starts lead nowhere, so they are followed at an rtol no tighter than this. Only the best is then followed to
  // the full tolerance.
  static constexpr double exploring_rtol = 1e-6;

  Search make_search(const Options& solver) {
    return std::make_unique<LocalSearch<Working>>(objective_, scalar_, options_, solver, coordinates_, starts_);
  }

  void explore() {
    // stop_if and the ranks of a batch must see the starts in order.
    const bool in_order = options_.stop_if || objective_.is_sharded();
    Options loose = options_.solver;
    if (loose.steps == 0) {
      loose.rtol = std::max(loose.rtol, exploring_rtol);
    }
    // The threads go either to the starts or to each solve.
    std::size_t threads = 1;
    if (!in_order) {
      threads = thread_count(loose.threads);
      loose.threads = 1;
    }
    std::vector<Search> explorers(std::min(threads, static_cast<std::size_t>(options_.starts)));
    for (Search& explorer : explorers) {
      explorer = make_search(loose);
    }
    starts_.run([&](std::size_t thread, const VectorX& z) { return explorers[thread]->from(z); }, explorers.size(),
                result_);
    for (const Search& explorer : explorers) {
      result_.evaluations += explorer->evaluations();
    }
    if (loose.rtol != options_.solver.rtol && !starts_.has_stopped()) {
      LocalMinimum<Working>& best = result_.starts[0];
      best = search_->from(coordinates_.to_z(best.parameters), best.iterations);
    }
  }

  const ObjectiveDefinition& objective_;
  ProblemScalar scalar_;
  const MinimizeOptions& options_;
  Coordinates<Working> coordinates_;
  MultiStart<Working> starts_;
  Search search_;
  Minimum<Working> result_;
};

template <Precision Working, Precision Scalar>
Minimum<Scalar> minimize_in(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options) {
  return cast_minimum<Scalar>(
      Minimizer<Working>(Access::inside(objective), problem_scalar<Scalar>(), start, options).run());
}

}  // namespace detail

template <Precision Scalar>
Minimum<Scalar> minimize(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options) {
  const detail::MaskedTraps traps;
  return detail::minimize_in<double>(objective, start, options);
}

}  // namespace costate
