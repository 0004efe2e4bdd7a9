// The problem whose forward pass gives a group the matrices J' J of its least squares. The state of each member is
// followed by one column S_k = dx/dp_k for each parameter:
//
//   S_k' = rhs_x S_k + rhs_p_k,    and at an observation    J_k = (y_x S_k + y_p_k) / sigma.
//
// That pass says nothing of how far it can be trusted. So it also adds up J' r, which the adjoint has found in another
// way, and the matrix of a member counts only if the two agree.
#pragma once

#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/sensitivity/traced_tangents.hpp"

namespace costate::detail {

class NormalProblem {
 public:
  explicit NormalProblem(const Definition& problem) : n_(problem.states), m_(problem.parameters) {}

  [[nodiscard]] std::size_t states() const { return n_ * (1 + m_); }

  // The sums of a member are the squares of its residuals and predictions, J' r, and the lower triangle of J' J.
  [[nodiscard]] std::size_t sums() const { return 1 + m_ + m_ * (m_ + 1) / 2; }

  // `group` is the GroupProblem of `problem`, all of whose costs are least squares.
  [[nodiscard]] Definition definition(Definition group, const Definition& problem) const {
    group.states = states();
    group.dynamics = with_columns(group.dynamics);
    group.initial.callable = with_columns(group.initial.callable);
    for (EventRule& event : group.events) {
      event.jump = with_columns(event.jump);
    }
    for (std::size_t k = 0; k < group.observation_costs.size(); ++k) {
      group.observation_costs[k].callable = normal_terms(with_columns(problem.observation_costs[k].callable));
    }
    return group;
  }

  // `row` holds F and the gradient of a member, whose sums are `stride` apart. Appends the matrix, and returns whether
  // the gradient agrees with J' r to this share of the largest that J' r could be.
  template <Precision Scalar>
  bool write_matrix(const Scalar* sums, std::size_t stride, double tolerance, double* row) const {
    double* const matrix = row + 1 + m_;
    const Scalar* entry = sums + (1 + m_) * stride;
    bool agrees = true;
    for (std::size_t k = 0; k < m_; ++k) {
      for (std::size_t j = 0; j <= k; ++j, entry += stride) {
        matrix[k * m_ + j] = matrix[j * m_ + k] = *entry;
      }
      const double largest = std::sqrt(matrix[k * m_ + k]) * std::sqrt(sums[0]);
      agrees = agrees && std::isfinite(largest) && std::abs(sums[(1 + k) * stride] - row[1 + k]) <= tolerance * largest;
    }
    return agrees;
  }

 private:
  // The results are followed by their derivatives with respect to each parameter in turn. Plain products are enough,
  // since a member whose result is not finite is solved alone.
  [[nodiscard]] Callable with_columns(const Callable& original) const {
    return {original.name, [run = original.run, m = m_](const Arguments& arguments) {
              const Reals& all = arguments[Slot::state];
              const std::size_t n = all.size() / (1 + m);
              Arguments own = arguments;
              own[Slot::state].resize(n);
              Reals results = run(own);
              const TracedTangents tangents(own, results);
              for (std::size_t k = 0; k < m; ++k) {
                Arguments dots;
                dots[Slot::state].assign(all.data() + (k + 1) * n, all.data() + (k + 2) * n);
                dots[Slot::parameters].resize(k);
                dots[Slot::parameters].push_back(1);
                append(results, tangents.along(dots, Products::plain));
              }
              return results;
            }};
  }

  // Each row of the data holds the measurements, and then 1 / sigma.
  [[nodiscard]] Callable normal_terms(const Callable& prediction) const {
    return {prediction.name, [predict = prediction.run, m = m_, count = sums()](const Arguments& arguments) {
              const Reals y = predict(arguments);
              const Reals& row = arguments[Slot::data];
              const std::size_t columns = row.size() / 2;
              Reals terms(count);
              Reals slopes(m);
              for (std::size_t i = 0; i < columns; ++i) {
                const Real& weight = row[columns + i];
                const Real scaled = y[i] * weight;
                const Real residual = (y[i] - row[i]) * weight;
                terms[0] += residual * residual + scaled * scaled;
                Real* entry = &terms[1 + m];
                for (std::size_t k = 0; k < m; ++k) {
                  slopes[k] = y[(k + 1) * columns + i] * weight;
                  terms[1 + k] += slopes[k] * residual;
                  for (std::size_t j = 0; j <= k; ++j) {
                    *entry++ += slopes[k] * slopes[j];
                  }
                }
              }
              return terms;
            }};
  }

  std::size_t n_;
  std::size_t m_;
};

}  // namespace costate::detail
