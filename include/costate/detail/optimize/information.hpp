// The matrix N that stands for the curvature of an objective: J' J of the terms that are least squares, plus the
// Hessians of the others. The search, its second opinion and the standard errors all need it at the best point, so the
// last one is kept.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/optimize/objective_solver.hpp"

namespace costate::detail {

template <Precision Scalar>
class Information {
  using Point = typename ObjectiveSolver<Scalar>::Point;
  using Working = typename Point::Scalar;
  using Square = typename ObjectiveSolver<Scalar>::Square;
  using Sum = typename ObjectiveSolver<Scalar>::Sum;
  using Sums = typename ObjectiveSolver<Scalar>::Sums;

 public:
  // Beyond these sizes the Jacobian, and the Hessian, cost too much.
  static constexpr Eigen::Index most_for_jacobian = 1000;
  static constexpr Eigen::Index most_for_hessian = 64;

  // The "sample" is the residuals from which the noise is estimated: the data without a sigma, or all data if each has
  // one.
  struct At {
    Point p{};
    double value = 0;  // F and its gradient, if has_jacobian()
    Point gradient{};
    Square matrix{};
    Square rest{};       // the part of the matrix that does not come from the sample
    double squares = 0;  // of the sample
  };

  // `solver` is that of the objective.
  Information(const Objective<Scalar>& objective, ObjectiveSolver<Scalar>& solver)
      : solver_(solver), m_(objective.parameters()), has_jacobian_(m_ <= most_for_jacobian) {
    double residuals = 0;
    for (const auto& term : objective.terms()) {
      const Term& added = terms_.emplace_back(describe(Access::inside(term.batch), term.is_experiment));
      residuals += added.residuals;
      has_jacobian_ = has_jacobian_ && added.is_squares;
      has_data_ = has_data_ || (added.is_experiment && added.residuals > 0);
    }
    if (has_jacobian_ && residuals == 0) {
      misuse("all data are missing or have no weight, so there is nothing to fit");
    }
    for (const Term& term : terms_) {
      knows_sigma_ = knows_sigma_ && !(is_data(term) && term.without_sigma > 0);
      is_rough_ = is_rough_ || (is_data(term) && !term.is_squares);
    }
  }

  // Whether F is a sum of squares whose Jacobian can be formed.
  [[nodiscard]] bool has_jacobian() const { return has_jacobian_; }
  [[nodiscard]] bool is_affordable() const { return has_jacobian_ || m_ <= most_for_hessian; }
  // Whether any experiment has least-squares data.
  [[nodiscard]] bool has_data() const { return has_data_; }
  [[nodiscard]] bool knows_sigma() const { return knows_sigma_; }
  // Whether the part of the data has the error of differences.
  [[nodiscard]] bool is_rough() const { return is_rough_; }

  [[nodiscard]] double sample_size() const {
    double size = 0;
    for (const Term& term : terms_) {
      size += in_sample(term);
    }
    return size;
  }

  // The result lasts until the next call.
  const At& at(const Point& p) {
    if (last_.p.size() == 0 || last_.p != p) {
      const Sums sums = solver_.sum(p, [this](std::size_t k, BatchSolver<Scalar>& solver, const Values& own) {
        return sample_and_rest(terms_[k], solver, own);
      });
      Sum all{0, Point::Zero(m_), Square::Zero(m_, m_)};
      add(sums[1], all);
      Square rest = all.matrix;
      add(sums[0], all);
      last_ = {p, all.value, std::move(all.gradient), std::move(all.matrix), std::move(rest), 2 * sums[0].value};
    }
    return last_;
  }

  void forget() { last_ = {}; }

 private:
  struct Term {
    bool is_experiment = false;
    bool is_squares = false;  // with a Jacobian that can be formed
    double residuals = 0;
    double without_sigma = 0;
  };

  static Term describe(const BatchDefinition& batch, bool is_experiment) {
    Term term{is_experiment};
    double most = 0;  // residuals in one member
    for (std::size_t member = 0; member < batch.size(); ++member) {
      const double before = term.residuals;
      for (const ObservationCost& cost : batch.observation_costs(member)) {
        const auto residuals = static_cast<double>(cost.count_residuals());
        term.residuals += residuals;
        term.without_sigma += batch.knows_sigma(cost) ? 0 : residuals;
      }
      most = std::max(most, term.residuals - before);
    }
    const Definition& definition = *batch.problem;
    const double entries = static_cast<double>(definition.parameters) * (static_cast<double>(definition.states) + most);
    term.is_squares = definition.is_least_squares() && entries <= ForwardSensitivities<Scalar>::max_entries;
    return term;
  }

  // Squares in p alone are the data only where no experiment has any.
  [[nodiscard]] bool is_data(const Term& term) const { return term.is_experiment || !has_data_; }

  [[nodiscard]] double in_sample(const Term& term) const {
    const double residuals = knows_sigma_ ? term.residuals : term.without_sigma;
    return is_data(term) ? residuals : 0;
  }

  Sums sample_and_rest(const Term& term, BatchSolver<Scalar>& solver, const Values& own) const {
    const bool sampled = in_sample(term) > 0;
    Sums sums;
    if (term.is_squares || sampled) {
      sums = solver.squares(own, term.is_squares ? Jacobian::rough : Jacobian::none);
    }
    // The squares come as those without a sigma and those with one, so at most one of them changes sides.
    if (!sampled) {
      add(std::exchange(sums[0], {}), sums[1]);
    } else if (knows_sigma_) {
      add(std::exchange(sums[1], {}), sums[0]);
    }
    if (!term.is_squares) {
      sums[sampled ? 0 : 1].matrix = hessian_by_differences(solver, own);
    }
    return sums;
  }

  // What is empty in `part` is zero.
  static void add(const Sum& part, Sum& total) {
    total.value += part.value;
    if (part.gradient.size() > 0) {
      total.gradient += part.gradient;
    }
    if (part.matrix.size() > 0) {
      total.matrix += part.matrix;
    }
  }

  ObjectiveSolver<Scalar>& solver_;
  Eigen::Index m_;
  std::vector<Term> terms_;
  bool has_jacobian_;
  bool has_data_ = false;
  bool knows_sigma_ = true;
  bool is_rough_ = false;
  At last_;
};

}  // namespace costate::detail
