#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "costate/optimize/objective.hpp"
#include "costate/sensitivity/solver.hpp"

namespace costate::detail::inline COSTATE_ABI {
template <Precision Scalar>
class Uncertainty;
}

namespace costate::inline COSTATE_ABI {

// Evaluates an Objective many times, with a Solver for each term. Sums are in double. Each thread needs its own.
template <Precision Scalar = double>
class ObjectiveSolver {
 public:
  using Number = std::common_type_t<Scalar, double>;
  using Point = Eigen::VectorX<Number>;
  using Square = Eigen::MatrixX<Number>;

  // Of the least-squares costs, with r the residuals and J their Jacobian.
  struct NormalEquations {
    double value = 0;  // r' r / 2
    Point gradient;    // J' r
    Square matrix;     // J' J
  };

  explicit ObjectiveSolver(const Objective<Scalar>& objective, const Options& options = {})
      : m_(objective.parameters()) {
    if (objective.terms().empty()) {
      detail::misuse("the objective has no terms; call add()");
    }
    for (const auto& term : objective.terms()) {
      const Options used = term.is_experiment ? options : Options{.backend = options.backend};
      parts_.push_back({Solver<Scalar>(term.definition, used, term.algebra), term.places, term.is_experiment});
    }
  }

  double value(const Values& p) {
    double sum = 0;
    for_each_part(p, [&](Part& part, const Values& own) { sum += part.solver.value(own); });
    return sum;
  }

  // Returns F and writes dF/dp.
  double operator()(const Values& p, Point& gradient) {
    double sum = 0;
    gradient.setZero(m_);
    for_each_part(p, [&](Part& part, const Values& own) {
      const Gradient<Scalar> result = part.solver.gradient(own);
      sum += result.value;
      part.add(result.gradient, gradient);
    });
    return sum;
  }

  NormalEquations normal_equations(const Values& p) {
    NormalEquations sum{0, Point::Zero(m_), Square::Zero(m_, m_)};
    for_each_part(p, [&](Part& part, const Values& own) {
      const Residuals<Scalar> residuals = part.solver.residuals(own, Jacobian::rough);
      const Point r = residuals.values.template cast<Number>();
      const Square jacobian = residuals.jacobian.template cast<Number>();
      sum.value += r.squaredNorm() / 2;
      part.add(Point(jacobian.transpose() * r), sum.gradient);
      part.add(Square(jacobian.transpose() * jacobian), sum.matrix);
    });
    return sum;
  }

  // A term whose second derivatives are refused, as for an event, gets differences of its gradient.
  Square hessian(const Values& p) {
    Square sum = Square::Zero(m_, m_);
    for_each_part(p, [&](Part& part, const Values& own) {
      try {
        part.add(part.solver.hessian(own), sum);
      } catch (const std::invalid_argument&) {
        part.add(part.hessian_by_differences(own), sum);
      }
    });
    return sum;
  }

  // Differences of gradients for every term, which compile faster and are right to about sqrt(rtol).
  Square hessian_by_differences(const Values& p) {
    Square sum = Square::Zero(m_, m_);
    for_each_part(p, [&](Part& part, const Values& own) { part.add(part.hessian_by_differences(own), sum); });
    return sum;
  }

 private:
  friend class detail::Uncertainty<Scalar>;

  struct Part {
    Solver<Scalar> solver;
    detail::Indices places;
    bool is_experiment;

    template <Precision Own>
    void add(const Eigen::VectorX<Own>& own, Point& sum) const {
      for (Eigen::Index i = 0; i < own.size(); ++i) {
        sum[places.data()[i]] += own[i];
      }
    }

    template <Precision Own>
    void add(const Eigen::MatrixX<Own>& own, Square& sum) const {
      for (Eigen::Index j = 0; j < own.cols(); ++j) {
        for (Eigen::Index i = 0; i < own.rows(); ++i) {
          sum(places.data()[i], places.data()[j]) += own(i, j);
        }
      }
    }

    // One-sided where the solve fails on the other side.
    Square hessian_by_differences(const Values& own) {
      const Point p = detail::to_eigen(own.begin(), own.size());
      const Gradient<Scalar> middle = solver.gradient(p);
      const double fraction = std::cbrt(detail::effective_rtol<Scalar>(solver.options())) / 4;
      const auto column = [&](Eigen::Index k, double size) -> Point {
        Point difference = Point::Zero(p.size());
        double distance = 0;
        for (const double side : {-1.0, 1.0}) {
          Point moved = p;
          moved[k] += side * fraction * size;
          if (detail::succeeds([&] {
                difference += side * (solver.gradient(moved).gradient - middle.gradient).template cast<Number>();
              })) {
            distance += std::abs(moved[k] - p[k]);
          }
        }
        return difference / distance;
      };
      Square matrix(p.size(), p.size());
      for (Eigen::Index k = 0; k < p.size(); ++k) {
        // A parameter that only happens to be near zero needs a step that F can feel.
        double size = p[k] == 0 ? 1 : std::max(std::abs(p[k]), 1e-40);
        matrix.col(k) = column(k, size);
        while (size < 1 && std::abs(matrix(k, k)) * size * size < 1e-6 * std::abs(middle.value)) {
          size = std::min(1e3 * size, 1.0);
          matrix.col(k) = column(k, size);
        }
      }
      return (matrix + matrix.transpose()) / 2;
    }
  };

  template <std::invocable<Part&, const Values&> Visit>
  void for_each_part(const Values& p, Visit visit) {
    detail::require_size(p, static_cast<std::size_t>(m_), "p");
    for (Part& part : parts_) {
      detail::List<double> own(part.places.size());
      for (std::size_t k = 0; k < own.size(); ++k) {
        own[k] = p[part.places[k]];
      }
      try {
        visit(part, std::move(own));
      } catch (const Error& error) {
        if (parts_.size() == 1) {
          throw;
        }
        throw Error(error.kind(),
                    detail::text("in term #", &part - parts_.data(), " of the objective: ", error.cause()));
      }
    }
  }

  Eigen::Index m_;
  detail::List<Part> parts_;
};

}  // namespace costate::inline COSTATE_ABI
