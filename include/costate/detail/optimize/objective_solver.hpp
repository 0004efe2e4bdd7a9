#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#include "costate/batch_solver.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/optimize/differenced_hessian.hpp"
#include "costate/objective.hpp"

namespace costate {

// Evaluates an Objective many times, with a BatchSolver for each term. Sums are in double. Each thread needs its own.
template <Precision Scalar = double>
class ObjectiveSolver {
 public:
  using Number = std::common_type_t<Scalar, double>;
  using Point = Eigen::VectorX<Number>;
  using Square = Eigen::MatrixX<Number>;
  using Sum = detail::Squares<Number>;
  using Sums = std::array<Sum, 2>;  // for a caller that keeps two parts of F apart

  explicit ObjectiveSolver(const Objective<Scalar>& objective, const Options& options = {})
      : m_(objective.parameters()), threads_(detail::thread_count(options.threads)) {
    if (objective.terms().empty()) {
      detail::misuse("the objective has no terms; call add()");
    }
    for (const auto& term : objective.terms()) {
      const Options used = term.is_experiment ? options : Options{.backend = options.backend};
      parts_.push_back({BatchSolver<Scalar>(term.batch, used), term.places});
      // A batch uses the threads itself, and ranks must meet in one order.
      threads_ = term.batch.size() > 1 || detail::Access::inside(term.batch).ranks != nullptr ? 1 : threads_;
    }
  }

  double value(const Values& p) {
    const auto of_term = [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) {
      return Sums{Sum{solver.value(own)}};
    };
    return sum(p, of_term)[0].value;
  }

  // Returns F and writes dF/dp.
  double operator()(const Values& p, Point& gradient) {
    Sums total = sum(p, [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) {
      Sums term;
      term[0].value = solver(own, term[0].gradient);
      return term;
    });
    gradient = std::move(total[0].gradient);
    return total[0].value;
  }

  // A term whose second derivatives are refused, as for an event, gets differences of its gradient.
  Square hessian(const Values& p) {
    const detail::MaskedTraps traps;
    const auto of_term = [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) {
      try {
        return Sums{Sum{.matrix = solver.hessian(own)}};
      } catch (const Unsupported&) {
        return Sums{Sum{.matrix = detail::hessian_by_differences(solver, own)}};
      }
    };
    return sum(p, of_term)[0].matrix;
  }

  // Adds up, in order, what `compute` gives for each term in that term's own parameters. A gradient or a matrix that no
  // term gives stays empty.
  Sums sum(const Values& p, const std::function<Sums(std::size_t term, BatchSolver<Scalar>&, const Values&)>& compute) {
    const detail::MaskedTraps traps;
    detail::require_size(p, static_cast<std::size_t>(m_), "p");
    Sums total;
    std::vector<Sums> terms(std::min(parts_.size(), threads_ == 1 ? 1 : 8 * threads_));
    for (std::size_t first = 0; first < parts_.size(); first += terms.size()) {
      const std::size_t count = std::min(terms.size(), parts_.size() - first);
      detail::in_parallel(count, threads_, [&](std::size_t /*thread*/, std::size_t k) {
        name_failure(first + k,
                     [&] { terms[k] = compute(first + k, parts_[first + k].solver, parts_[first + k].own(p)); });
      });
      for (std::size_t k = 0; k < count; ++k) {
        add(terms[k][0], parts_[first + k].places, total[0]);
        add(terms[k][1], parts_[first + k].places, total[1]);
      }
    }
    return total;
  }

  void forget_pivots() {
    for (Part& part : parts_) {
      part.solver.forget_pivots();
    }
  }

 private:
  struct Part {
    BatchSolver<Scalar> solver;
    detail::Indices places;

    [[nodiscard]] Values own(const Values& p) const {
      detail::Buffer<double> values(places.size());
      std::transform(places.begin(), places.end(), values.begin(), [&](std::uint32_t i) { return p[i]; });
      return values;
    }
  };

  template <std::invocable Work>
  void name_failure(std::size_t term, Work work) const {
    try {
      work();
    } catch (const Error& error) {
      if (parts_.size() == 1) {
        throw;
      }
      throw Error(error.kind(), detail::text("in term #", term, " of the objective: ", error.cause()));
    }
  }

  void add(const Sum& term, const detail::Indices& places, Sum& total) const {
    total.value += term.value;
    if (total.gradient.size() == 0 && term.gradient.size() > 0) {
      total.gradient.setZero(m_);
    }
    if (total.matrix.size() == 0 && term.matrix.size() > 0) {
      total.matrix.setZero(m_, m_);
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

  Eigen::Index m_;
  std::size_t threads_;
  std::vector<Part> parts_;
};

}  // namespace costate
