// Solves each term of an objective in its own parameters, and adds the results up in the places of p. The terms may be
// solved on several threads, but they are added in order, so no bit depends on the number of threads.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/base/threads.hpp"
#include "costate/detail/optimize/objective/differenced_hessian.hpp"
#include "costate/detail/optimize/objective/term_solver.hpp"
#include "costate/detail/optimize/objective/terms.hpp"

namespace costate::detail {

template <Precision Working>
class ObjectiveEngine {
  using Pair = QuadraticPair<Working>;

 public:
  // Computes something of one term, at that term's own parameters.
  using Compute = std::function<Pair(std::size_t term, TermSolver& solver, const Values& own)>;

  ObjectiveEngine(const ObjectiveDefinition& objective, const ProblemScalar& scalar, const Options& options)
      : parameters_(objective.parameters), threads_(thread_count(options.threads)) {
    if (objective.terms.empty()) {
      misuse("the objective has no terms; call add()");
    }
    for (const ObjectiveTerm& term : objective.terms) {
      // The options describe the experiments. A term in p alone has other states, and nothing to integrate.
      const Options used = term.is_experiment ? options : Options{.backend = options.backend};
      terms_.push_back({scalar.make_solver(term.batch, used), term.places});
      // A batch uses the threads itself, and ranks must meet in one order.
      if (term.batch.size() > 1 || term.batch.ranks != nullptr) {
        threads_ = 1;
      }
    }
  }

  ObjectiveEngine(const ObjectiveEngine& other) : parameters_(other.parameters_), threads_(other.threads_) {
    for (const PlacedSolver& term : other.terms_) {
      terms_.push_back({term.solver->clone(), term.places});
    }
  }
  ObjectiveEngine(ObjectiveEngine&&) noexcept = default;

  double value(const Values& p) {
    const auto of_term = [](std::size_t /*term*/, TermSolver& solver, const Values& own) {
      return Pair{Quadratic<Working>{solver.value(own)}};
    };
    return sum(p, of_term)[0].value;
  }

  double value_and_gradient(const Values& p, Eigen::VectorX<Working>& gradient) {
    Pair total = sum(p, [](std::size_t /*term*/, TermSolver& solver, const Values& own) {
      Pair term;
      term[0].value = solver.value_and_gradient(own, term[0].gradient);
      return term;
    });
    gradient = std::move(total[0].gradient);
    return total[0].value;
  }

  // A term whose second derivatives are not supported, as across an event, gets differences of its gradient.
  Eigen::MatrixX<Working> hessian(const Values& p, ExactHessian exact) {
    const MaskedTraps traps;
    const auto of_term = [=](std::size_t /*term*/, TermSolver& solver, const Values& own) {
      Pair term;
      try {
        term[0].matrix = exact(solver, own);
      } catch (const Unsupported&) {
        term[0].matrix = hessian_by_differences<Working>(solver, own);
      }
      return term;
    };
    return sum(p, of_term)[0].matrix;
  }

  // Adds up what `compute` gives for each term. A gradient or a matrix that no term gives stays empty.
  Pair sum(const Values& p, const Compute& compute) {
    const MaskedTraps traps;
    require_size(p, static_cast<std::size_t>(parameters_), "p");
    Pair total;
    std::vector<Pair> results(std::min(terms_.size(), threads_ == 1 ? 1 : terms_per_thread * threads_));
    for (std::size_t first = 0; first < terms_.size(); first += results.size()) {
      const std::size_t count = std::min(results.size(), terms_.size() - first);
      pool_.run(count, threads_,
                [&](std::size_t /*thread*/, std::size_t k) { results[k] = compute_term(first + k, p, compute); });
      for (std::size_t k = 0; k < count; ++k) {
        add(results[k][0], terms_[first + k].places, total[0]);
        add(results[k][1], terms_[first + k].places, total[1]);
      }
    }
    return total;
  }

  void forget_pivots() {
    for (const PlacedSolver& term : terms_) {
      term.solver->forget_pivots();
    }
  }

 private:
  // The terms are solved in rounds of this many for each thread. That evens out terms of unequal cost, and yet an
  // objective with very many terms does not hold a matrix for each.
  static constexpr std::size_t terms_per_thread = 8;

  struct PlacedSolver {
    std::unique_ptr<TermSolver> solver;
    Indices places;  // of its parameters in p
  };

  // If there are several terms, a failure names the one that it came from.
  Pair compute_term(std::size_t term, const Values& p, const Compute& compute) {
    const Indices& places = terms_[term].places;
    Buffer<double> own(places.size());
    std::transform(places.begin(), places.end(), own.begin(), [&](std::uint32_t i) { return p[i]; });
    try {
      return compute(term, *terms_[term].solver, own);
    } catch (const Error& error) {
      if (terms_.size() == 1) {
        throw;
      }
      throw Error(error.kind(), text("in term #", term, " of the objective: ", error.cause()));
    }
  }

  void add(const Quadratic<Working>& term, const Indices& places, Quadratic<Working>& total) const {
    total.value += term.value;
    if (total.gradient.size() == 0 && term.gradient.size() > 0) {
      total.gradient.setZero(parameters_);
    }
    if (total.matrix.size() == 0 && term.matrix.size() > 0) {
      total.matrix.setZero(parameters_, parameters_);
    }
    const std::uint32_t* const place = places.data();
    for (Eigen::Index i = 0; i < term.gradient.size(); ++i) {
      total.gradient[place[i]] += term.gradient[i];
    }
    for (Eigen::Index j = 0; j < term.matrix.cols(); ++j) {
      for (Eigen::Index i = 0; i < term.matrix.rows(); ++i) {
        total.matrix(place[i], place[j]) += term.matrix(i, j);
      }
    }
  }

  Eigen::Index parameters_;
  std::size_t threads_;
  std::vector<PlacedSolver> terms_;
  ThreadPool pool_;
};

}  // namespace costate::detail
