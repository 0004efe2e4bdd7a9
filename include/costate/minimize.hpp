// minimize without constraints: local searches from one start or several, and the uncertainty of the best result.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/local_search.hpp"
#include "costate/detail/optimize/uncertainty.hpp"

namespace costate {
namespace detail {

template <Precision Scalar>
class Minimizer {
  using Point = typename ObjectiveSolver<Scalar>::Point;
  using Working = typename Point::Scalar;

 public:
  Minimizer(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options)
      : objective_(objective),
        options_(options),
        coordinates_(start, static_cast<std::size_t>(objective.parameters()), options, Units::as_given),
        starts_(coordinates_, options),
        search_(make_search(options.solver)) {}

  Minimum<Scalar> run() && {
    result_.algorithm = search_->algorithm();
    if (options_.starts == 1) {
      starts_.run([&](std::size_t /*thread*/, const Point& z) { return search_->from(z); }, 1, result_);
    } else {
      explore();
    }
    result_.evaluations += search_->evaluations();
    starts_.report_best(result_);
    Uncertainty<Scalar>(search_->information(), objective_.parameters(), options_)
        .add_to(result_, coordinates_.start_of_p(), {0, objective_.parameters()});
    return std::move(result_);
  }

 private:
  using Search = std::unique_ptr<LocalSearch<Scalar>>;

  Search make_search(const Options& solver) {
    return std::make_unique<LocalSearch<Scalar>>(objective_, options_, solver, coordinates_, starts_);
  }

  // Most starts lead nowhere, so only the best is followed to the full tolerance.
  void explore() {
    // stop_if and the ranks of a batch must see the starts in order.
    const bool in_order = options_.stop_if || std::ranges::any_of(objective_.terms(), [](const auto& term) {
                            return detail::Access::inside(term.batch).ranks != nullptr;
                          });
    Options loose = options_.solver;
    loose.rtol = loose.steps == 0 ? std::max(loose.rtol, 1e-6) : loose.rtol;
    const std::size_t threads = in_order ? 1 : thread_count(std::exchange(loose.threads, 1));
    std::vector<Search> explorers(std::min(threads, static_cast<std::size_t>(options_.starts)));
    for (Search& explorer : explorers) {
      explorer = make_search(loose);
    }
    starts_.run([&](std::size_t thread, const Point& z) { return explorers[thread]->from(z); }, explorers.size(),
                result_);
    for (const Search& explorer : explorers) {
      result_.evaluations += explorer->evaluations();
    }
    if (LocalMinimum<Scalar>& best = result_.starts[0]; loose.rtol != options_.solver.rtol && !starts_.has_stopped()) {
      best = search_->from(coordinates_.to_z(best.parameters.template cast<double>()), best.iterations);
    }
  }

  const Objective<Scalar>& objective_;
  const MinimizeOptions& options_;
  Coordinates<Working> coordinates_;
  MultiStart<Working> starts_;
  Search search_;
  Minimum<Scalar> result_;
};

}  // namespace detail

// A local minimum of F near `start`, by Levenberg-Marquardt for least squares and L-BFGS otherwise. The search backs
// away from points where the solve fails; at the start itself a failure is thrown.
template <Precision Scalar>
Minimum<Scalar> minimize(const Objective<Scalar>& objective, const Values& start, const MinimizeOptions& options = {}) {
  const detail::MaskedTraps traps;
  return detail::Minimizer<Scalar>(objective, start, options).run();
}

template <int N, int M, Precision Scalar>
Minimum<Scalar> minimize(const Problem<N, M, Scalar>& problem, const Values& start,
                         const MinimizeOptions& options = {}) {
  return minimize(Objective<Scalar>(problem), start, options);
}

template <Precision Scalar>
Minimum<Scalar> minimize(const Batch<Scalar>& batch, const Values& start, const MinimizeOptions& options = {}) {
  return minimize(Objective<Scalar>(batch), start, options);
}

}  // namespace costate
