// The matrix N that stands for the curvature of an objective: J' J of the terms that are least squares, plus the
// Hessians of the others. The search, its second opinion and the standard errors all need N at the best point, so the
// last one is kept.
//
// For the standard errors, the residuals from which the noise is estimated are kept apart. They are called the sample:
// the data without a sigma, or all data if each has one.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/optimize/objective/objective_engine.hpp"
#include "costate/detail/sensitivity/methods/forward_sensitivities.hpp"

namespace costate::detail {

template <Precision Working>
class Curvature {
  using VectorX = Eigen::VectorX<Working>;
  using MatrixX = Eigen::MatrixX<Working>;

 public:
  // Beyond this many parameters J' J, which is dense, costs too much to form and to factor at every step.
  static constexpr Eigen::Index most_for_jacobian = 1000;
  // A Hessian by differences costs two gradients for each parameter, and is not formed for more than this many.
  static constexpr Eigen::Index most_for_hessian = 64;

  struct AtPoint {
    VectorX p{};
    double value = 0;           // F, if has_jacobian()
    VectorX gradient{};         // dF/dp, if has_jacobian()
    MatrixX matrix{};           // N
    MatrixX outside_sample{};   // the part of N that does not come from the sample
    double sample_squares = 0;  // the sum of the squares of the sample
  };

  // `solver` must have been made from `objective`, and must outlive this object.
  Curvature(const ObjectiveDefinition& objective, ObjectiveEngine<Working>& solver)
      : solver_(solver), parameters_(objective.parameters), has_jacobian_(parameters_ <= most_for_jacobian) {
    double residuals = 0;
    for (const ObjectiveTerm& term : objective.terms) {
      const TermSummary& added = terms_.emplace_back(summarize(term));
      residuals += added.residuals;
      has_jacobian_ = has_jacobian_ && added.has_jacobian;
      has_data_ = has_data_ || (added.is_experiment && added.residuals > 0);
    }
    if (has_jacobian_ && residuals == 0) {
      misuse("all data are missing or have no weight, so there is nothing to fit");
    }
    for (const TermSummary& term : terms_) {
      knows_sigma_ = knows_sigma_ && !(is_data(term) && term.without_sigma > 0);
      is_differenced_ = is_differenced_ || (is_data(term) && !term.has_jacobian);
    }
  }

  // Whether F is a sum of squares whose Jacobian can be formed.
  [[nodiscard]] bool has_jacobian() const { return has_jacobian_; }
  // Whether at() may be called.
  [[nodiscard]] bool is_affordable() const { return has_jacobian_ || parameters_ <= most_for_hessian; }
  // Whether any experiment has least-squares data.
  [[nodiscard]] bool has_data() const { return has_data_; }
  // Whether all data have a known sigma.
  [[nodiscard]] bool knows_sigma() const { return knows_sigma_; }
  // Whether some of the data reach N through differences, which are less accurate than a Jacobian.
  [[nodiscard]] bool is_differenced() const { return is_differenced_; }

  [[nodiscard]] double sample_size() const {
    double size = 0;
    for (const TermSummary& term : terms_) {
      size += in_sample(term);
    }
    return size;
  }

  // The result lasts until the next call.
  const AtPoint& at(const VectorX& p) {
    if (last_.p.size() == 0 || last_.p != p) {
      const auto [sample, rest] = solver_.sum(p, [this](std::size_t k, TermSolver& solver, const Values& own) {
        return sample_and_rest(terms_[k], solver, own);
      });
      Quadratic<Working> all{0, VectorX::Zero(parameters_), MatrixX::Zero(parameters_, parameters_)};
      add(rest, all);
      MatrixX outside = all.matrix;
      add(sample, all);
      last_ = {p, all.value, std::move(all.gradient), std::move(all.matrix), std::move(outside), 2 * sample.value};
    }
    return last_;
  }

  void forget() { last_ = {}; }

 private:
  struct TermSummary {
    bool is_experiment = false;
    bool has_jacobian = false;  // it is a sum of squares whose Jacobian fits into memory
    double residuals = 0;
    double without_sigma = 0;  // how many of its residuals have no known sigma
  };

  static TermSummary summarize(const ObjectiveTerm& term) {
    TermSummary summary{term.is_experiment};
    double most = 0;  // residuals in one member
    for (std::size_t member = 0; member < term.batch.size(); ++member) {
      const double before = summary.residuals;
      for (const ObservationCost& cost : term.batch.observation_costs(member)) {
        const auto residuals = static_cast<double>(cost.count_residuals());
        summary.residuals += residuals;
        summary.without_sigma += term.batch.knows_sigma(cost) ? 0 : residuals;
      }
      most = std::max(most, summary.residuals - before);
    }
    const Definition& problem = *term.batch.problem;
    const double entries = static_cast<double>(problem.parameters) * (static_cast<double>(problem.states) + most);
    summary.has_jacobian = problem.is_least_squares() && entries <= ForwardSensitivities<Working>::max_entries;
    return summary;
  }

  // Squares in p alone count as data only where no experiment has any.
  [[nodiscard]] bool is_data(const TermSummary& term) const { return term.is_experiment || !has_data_; }

  // The number of residuals that this term adds to the sample.
  [[nodiscard]] double in_sample(const TermSummary& term) const {
    const double residuals = knows_sigma_ ? term.residuals : term.without_sigma;
    return is_data(term) ? residuals : 0;
  }

  QuadraticPair<Working> sample_and_rest(const TermSummary& term, TermSolver& solver, const Values& own) const {
    const bool is_sampled = in_sample(term) > 0;
    QuadraticPair<Working> parts;
    if (term.has_jacobian || is_sampled) {
      parts = solver.squares(own, term.has_jacobian ? Jacobian::rough : Jacobian::none);
    }
    // The parts now hold the squares without a sigma and those with one. As a rule these are the sample and the rest,
    // but a term may lie wholly outside the sample, or wholly inside it.
    auto& [sample, rest] = parts;
    if (!is_sampled) {
      add(std::exchange(sample, {}), rest);
    } else if (knows_sigma_) {
      add(std::exchange(rest, {}), sample);
    }
    if (!term.has_jacobian) {
      (is_sampled ? sample : rest).matrix = hessian_by_differences<Working>(solver, own);
    }
    return parts;
  }

  // An empty gradient or matrix in `part` counts as zero.
  static void add(const Quadratic<Working>& part, Quadratic<Working>& total) {
    total.value += part.value;
    if (part.gradient.size() > 0) {
      total.gradient += part.gradient;
    }
    if (part.matrix.size() > 0) {
      total.matrix += part.matrix;
    }
  }

  ObjectiveEngine<Working>& solver_;
  Eigen::Index parameters_;
  std::vector<TermSummary> terms_;
  bool has_jacobian_;
  bool has_data_ = false;
  bool knows_sigma_ = true;
  bool is_differenced_ = false;
  AtPoint last_;
};

}  // namespace costate::detail
