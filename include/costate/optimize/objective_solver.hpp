#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "costate/batch/batch_solver.hpp"
#include "costate/optimize/objective.hpp"

namespace costate {
namespace detail::inline COSTATE_ABI {

// One-sided where the solve fails on the other side.
template <Precision Scalar, class Point = Eigen::VectorX<std::common_type_t<Scalar, double>>>
auto hessian_by_differences(BatchSolver<Scalar>& solver, const Values& own) {
  const Point p = to_eigen(own.begin(), own.size());
  const BatchGradient middle = solver.gradient(p);
  const double fraction = std::cbrt(effective_rtol<Scalar>(solver.options())) / 4;
  const auto column = [&](Eigen::Index k, double size) -> Point {
    Point difference = Point::Zero(p.size());
    double distance = 0;
    for (const double side : {-1.0, 1.0}) {
      Point moved = p;
      moved[k] += side * fraction * size;
      if (succeeds([&] { difference += side * (Point(solver.gradient(moved).gradient) - middle.gradient); })) {
        distance += std::abs(moved[k] - p[k]);
      }
    }
    return difference / distance;
  };
  Eigen::MatrixX<typename Point::Scalar> matrix(p.size(), p.size());
  for (Eigen::Index k = 0; k < p.size(); ++k) {
    // A parameter that only happens to be near zero needs a step that F can feel.
    double size = p[k] == 0 ? 1 : std::max(std::abs(p[k]), 1e-40);
    matrix.col(k) = column(k, size);
    while (size < 1 && std::abs(matrix(k, k)) * size * size < 1e-6 * std::abs(middle.value)) {
      size = std::min(1e3 * size, 1.0);
      matrix.col(k) = column(k, size);
    }
  }
  return ((matrix + matrix.transpose()) / 2).eval();
}

}  // namespace detail::inline COSTATE_ABI

inline namespace COSTATE_ABI {

// Evaluates an Objective many times, with a BatchSolver for each term. Sums are in double. Each thread needs its own.
template <Precision Scalar = double>
class ObjectiveSolver {
 public:
  using Number = std::common_type_t<Scalar, double>;
  using Point = Eigen::VectorX<Number>;
  using Square = Eigen::MatrixX<Number>;
  using Sum = detail::Squares<Number>;

  explicit ObjectiveSolver(const Objective<Scalar>& objective, const Options& options = {})
      : m_(objective.parameters()), threads_(detail::thread_count(options.threads)) {
    if (objective.terms().empty()) {
      detail::misuse("the objective has no terms; call add()");
    }
    for (const auto& term : objective.terms()) {
      const Options used = term.is_experiment ? options : Options{.backend = options.backend};
      parts_.push_back({BatchSolver<Scalar>(term.batch, used), term.places});
      // A batch uses the threads itself, and ranks must meet in one order.
      threads_ = term.batch.size() > 1 || term.batch.ranks() != nullptr ? 1 : threads_;
    }
  }

  double value(const Values& p) {
    return sum(p, [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) { return Sum{solver.value(own)}; })
        .value;
  }

  // Returns F and writes dF/dp.
  double operator()(const Values& p, Point& gradient) {
    Sum total = sum(p, [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) {
      Sum term;
      term.value = solver(own, term.gradient);
      return term;
    });
    gradient = std::move(total.gradient);
    return total.value;
  }

  // Of the least-squares costs.
  Sum normal_equations(const Values& p) {
    return sum(p, [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) {
      const auto [a, b] = solver.squares(own, Jacobian::rough);
      return Sum{a.value + b.value, a.gradient + b.gradient, a.matrix + b.matrix};
    });
  }

  // A term whose second derivatives are refused, as for an event, gets differences of its gradient.
  Square hessian(const Values& p) {
    return sum(p,
               [](std::size_t, BatchSolver<Scalar>& solver, const Values& own) {
                 try {
                   return Sum{.matrix = solver.hessian(own)};
                 } catch (const std::invalid_argument&) {
                   return Sum{.matrix = detail::hessian_by_differences(solver, own)};
                 }
               })
        .matrix;
  }

  // Differences of gradients for every term, which compile faster and are right to about sqrt(rtol).
  Square hessian_by_differences(const Values& p) {
    return sum(p, [](std::size_t, BatchSolver<Scalar>& solver,
                     const Values& own) { return Sum{.matrix = detail::hessian_by_differences(solver, own)}; })
        .matrix;
  }

  // Adds up, in order, what `compute` gives for each term in that term's own parameters.
  Sum sum(const Values& p, const std::function<Sum(std::size_t term, BatchSolver<Scalar>&, const Values&)>& compute) {
    detail::require_size(p, static_cast<std::size_t>(m_), "p");
    Sum total;
    detail::List<Sum> terms(std::min(parts_.size(), threads_ == 1 ? 1 : 8 * threads_));
    for (std::size_t first = 0; first < parts_.size(); first += terms.size()) {
      const std::size_t count = std::min(terms.size(), parts_.size() - first);
      detail::in_parallel(count, threads_, [&](std::size_t /*thread*/, std::size_t k) {
        name_failure(first + k,
                     [&] { terms[k] = compute(first + k, parts_[first + k].solver, parts_[first + k].own(p)); });
      });
      for (std::size_t k = 0; k < count; ++k) {
        add(terms[k], parts_[first + k].places, total);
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
      detail::List<double> values(places.size());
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
    if (total.gradient.size() == 0) {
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
  detail::List<Part> parts_;
};

}  // namespace COSTATE_ABI
}  // namespace costate
