// The matrix N that stands for the curvature of an objective: J' J of the terms that are least squares, the
// information of the likelihoods, and the Hessians of the others. The search, its second opinion and the standard
// errors all need N at the best point, so the last one is kept.
//
// For the standard errors, the residuals from which the noise is estimated are kept apart. They are called the sample:
// the data without a sigma, or all data if each has one.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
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
      : solver_(solver), parameters_(objective.parameters), has_jacobian_(fits_in_memory()) {
    double residuals = 0;
    for (const ObjectiveTerm& term : objective.terms) {
      has_likelihood_ = has_likelihood_ || detail::has_likelihood(*term.batch.problem);
    }
    for (const ObjectiveTerm& term : objective.terms) {
      const TermSummary& added = terms_.emplace_back(summarize(term));
      residuals += added.residuals + added.likelihood_data;
      likelihood_data_ += added.likelihood_data * added.weight;
      squares_of_data_ += added.squares_of_data * added.weight;
      // Beside a likelihood, a term in p alone is a prior, and its Hessian costs no solve.
      has_jacobian_ = has_jacobian_ && (added.has_jacobian || (has_likelihood_ && !added.is_experiment));
      is_least_squares_ = is_least_squares_ && term.batch.problem->is_least_squares();
      has_data_ = has_data_ || (added.is_experiment && added.residuals + added.likelihood_data > 0);
      is_averaged_ = is_averaged_ || (added.likelihood_data > 0 && added.weight != 1);
    }
    if (has_jacobian_ && residuals == 0) {
      misuse("all data are missing or have no weight, so there is nothing to fit");
    }
    for (const TermSummary& term : terms_) {
      knows_sigma_ = knows_sigma_ && !(is_data(term) && term.without_sigma > 0);
      is_differenced_ = is_differenced_ || (is_data(term) && !term.has_jacobian);
    }
  }

  // Whether at() may be called.
  [[nodiscard]] bool fits_in_memory() const {
    return static_cast<std::size_t>(parameters_ * parameters_) <= ForwardSensitivities<Working>::max_entries;
  }
  // Whether the gradient and N of every experiment come from a Jacobian, which can be formed.
  [[nodiscard]] bool has_jacobian() const { return has_jacobian_; }
  [[nodiscard]] bool is_least_squares() const { return is_least_squares_; }
  [[nodiscard]] bool has_likelihood() const { return has_likelihood_; }
  // Whether F holds the mean of several likelihoods, which is none itself.
  [[nodiscard]] bool is_averaged() const { return is_averaged_; }
  // The number of data under a likelihood.
  [[nodiscard]] double likelihood_data() const { return likelihood_data_; }
  // The sum of (datum / sigma)^2 over the least-squares data.
  [[nodiscard]] double squares_of_data() const { return squares_of_data_; }
  // Whether any experiment has data.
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

  // Whether F is half the sum of the squares of the sample, and nothing else.
  [[nodiscard]] bool is_one_sample() const {
    return is_least_squares_ && std::all_of(terms_.begin(), terms_.end(),
                                            [&](const TermSummary& term) { return in_sample(term) == term.residuals; });
  }

  // The result lasts until the next call.
  const AtPoint& at(const VectorX& p, Information kind = Information::of_search) {
    if (last_.p.size() == 0 || last_.p != p || (has_likelihood_ && kind != kind_)) {
      const auto [sample, rest] = solver_.sum(p, [&](std::size_t k, TermSolver& solver, const Values& own) {
        return sample_and_rest(terms_[k], solver, own, kind);
      });
      kind_ = kind;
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
    bool has_jacobian = false;  // its costs are squares and likelihoods, and their Jacobian fits into memory
    double residuals = 0;
    double without_sigma = 0;  // how many of its residuals have no known sigma
    double likelihood_data = 0;
    double squares_of_data = 0;
    double weight = 1;  // of each member

    void add(const ObservationCost& cost, bool knows_sigma) {
      const Eigen::Index columns = cost.likelihood ? cost.likelihood->columns : cost.data.cols();
      for (Eigen::Index i = 0; (cost.least_squares || cost.likelihood) && i < cost.data.rows(); ++i) {
        for (Eigen::Index j = 0; j < columns; ++j) {
          if (cost.likelihood) {
            likelihood_data += std::isnan(cost.data(i, j)) ? 0 : 1;
          } else if (cost.counts(i, j)) {
            residuals += 1;
            without_sigma += knows_sigma ? 0 : 1;
            squares_of_data += std::pow(cost.data(i, j) / cost.sigma_of(i, j), 2);
          }
        }
      }
    }

    // A datum under a likelihood has one for its location, its scale and its shape.
    [[nodiscard]] double rows() const { return residuals + 3 * likelihood_data; }
  };

  static TermSummary summarize(const ObjectiveTerm& term) {
    TermSummary summary{term.is_experiment};
    summary.weight = term.batch.is_mean ? 1 / static_cast<double>(term.batch.size()) : 1;
    double most = 0;  // rows in one member
    for (std::size_t member = 0; member < term.batch.size(); ++member) {
      const double before = summary.rows();
      for (const ObservationCost& cost : term.batch.observation_costs(member)) {
        summary.add(cost, term.batch.knows_sigma(cost));
      }
      most = std::max(most, summary.rows() - before);
    }
    const Definition& problem = *term.batch.problem;
    const double entries = static_cast<double>(problem.parameters) * (static_cast<double>(problem.states) + most);
    summary.has_jacobian = problem.running_costs.empty() && problem.terminal_costs.empty() &&
                           entries <= ForwardSensitivities<Working>::max_entries;
    for (const ObservationCost& cost : problem.observation_costs) {
      summary.has_jacobian = summary.has_jacobian && (cost.least_squares || cost.likelihood);
    }
    return summary;
  }

  // Squares in p alone count as data only where no experiment has any.
  [[nodiscard]] bool is_data(const TermSummary& term) const { return term.is_experiment || !has_data_; }

  // The number of residuals that this term adds to the sample.
  [[nodiscard]] double in_sample(const TermSummary& term) const {
    const double residuals = knows_sigma_ ? term.residuals : term.without_sigma;
    return is_data(term) ? residuals : 0;
  }

  QuadraticPair<Working> sample_and_rest(const TermSummary& term, TermSolver& solver, const Values& own,
                                         Information kind) const {
    const bool is_sampled = in_sample(term) > 0;
    QuadraticPair<Working> parts;
    if (term.has_jacobian || is_sampled) {
      parts = solver.squares(own, term.has_jacobian ? Jacobian::rough : Jacobian::none, kind);
    }
    // The parts now hold the squares without a sigma and those with one. As a rule these are the sample and the rest,
    // but a term may lie wholly outside the sample, or wholly inside it.
    auto& [sample, rest] = parts;
    if (!is_sampled) {
      add(std::exchange(sample, {}), rest);
    } else if (knows_sigma_) {
      add(std::exchange(rest, {}), sample);
    }
    if (!term.has_jacobian && has_jacobian_ && kind == Information::of_search) {
      // A search needs the value and the gradient of a prior too, and a curvature that is not negative.
      rest.value = solver.value_and_gradient(own, rest.gradient);
      rest.matrix = hessian_by_differences<Working>(solver, own, Columns::with_slope);
      for (Eigen::Index k = 0; k < rest.matrix.rows(); ++k) {
        rest.matrix(k, k) = std::abs(rest.matrix(k, k));
      }
    } else if (!term.has_jacobian) {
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
  bool is_least_squares_ = true;
  bool has_likelihood_ = false;
  bool is_averaged_ = false;
  double likelihood_data_ = 0;
  double squares_of_data_ = 0;
  bool has_data_ = false;
  bool knows_sigma_ = true;
  bool is_differenced_ = false;
  AtPoint last_;
  Information kind_ = Information::of_search;  // of last_
};

}  // namespace costate::detail
