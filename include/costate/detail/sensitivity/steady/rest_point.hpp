// Newton's method for the point of rest that a flow x' = f(x, p) is about to reach. The Jacobian J of f is singular
// wherever such points are not isolated. The rows of W span the left null spaces of J and of its powers, so near rest
// the flow does not change W x, and the correction solves
//
//   W dx = 0,    J dx = -f.
//
// The first rows of W are the conserved totals, for which the right-hand side restores the total of the start. The
// others are called neutral. Their values depend on the path that the flow has taken. The system has more rows than
// unknowns, and if the spare rows do not hold, the flow drifts.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/forward/forward_solution.hpp"
#include "costate/detail/sensitivity/steady/conservation.hpp"
#include "costate/detail/sensitivity/steady/stability.hpp"

namespace costate::detail {

// The linear system above, at one point.
class RestEquations {
 public:
  List<NoisyRow> jacobian;
  List<NoisyRow> invariants;      // W
  std::size_t totals = 0;         // The first rows are conserved.
  std::size_t first_neutral = 0;  // Those between are states that vanish; see pin().

  [[nodiscard]] bool depends_on_path() const { return invariants.size() > first_neutral; }

  // Given the Jacobian, finds the neutral rows and factors the system. Returns false if noise leaves no clear rank.
  bool factor(const List<NoisyRow>& conserved, const Buffer<double>& sizes, const Buffer<double>& noise_of_rates) {
    totals = first_neutral = conserved.size();
    sizes_ = sizes;
    choose_rates(conserved, noise_of_rates);
    for (List<NoisyRow> next = conserved;;) {
      invariants = std::exchange(next, conserved);
      basis_ = eliminate(invariants);
      if (basis_.rank() == jacobian.size()) {
        return true;
      }
      add_neutral_rows(next);
      if (next.size() <= invariants.size()) {
        return false;
      }
    }
  }

  // A state that tends to zero more slowly than an exponential, as by x' = -x^2, makes J singular although the root is
  // isolated. If holding these states at zero leaves nothing open, their rows replace the neutral ones.
  void pin(const Indices& vanishing) {
    List<NoisyRow> rows(invariants.begin(), invariants.begin() + totals);
    for (const std::size_t i : vanishing) {
      rows.push_back({{i, 1}});
    }
    if (RowBasis basis = eliminate(rows); basis.rank() == jacobian.size()) {
      basis_ = std::move(basis);
      invariants = std::move(rows);
      first_neutral = invariants.size();
    }
  }

  // Solves  W dx = changes,  J dx = -rates.  Returns whether the spare rows hold.
  bool solve(NoisyRow changes, const Buffer<double>& rates, const Buffer<double>& noise_of_rates, double* dx) const {
    for (const std::size_t i : rates_) {
      changes.push_back({i, -rates[i], noise_of_rates[i]});
    }
    return basis_.solve(changes, dx);
  }

  // Of the motion that leaves W x as it is, and leaves out the states that are not `included`.
  Stability stability(List<bool> included) {
    if (has_dominant_diagonal(jacobian)) {
      return {};
    }
    List<NoisyRow> reduced;
    for (const NoisyRow& row : jacobian) {
      NoisyRow factors;
      reduced.push_back(basis_.reduce(row, invariants.size(), factors));
    }
    for (std::size_t k = 0; k < invariants.size(); ++k) {
      included[basis_.pivot_column(k)] = included[basis_.pivot_column(k)] && basis_.is_dependent(k);
    }
    return StabilityTest::of(reduced, std::move(included));
  }

 private:
  [[nodiscard]] RowBasis eliminate(const List<NoisyRow>& first_rows) const {
    RowBasis basis(sizes_);
    for (const NoisyRow& row : first_rows) {
      basis.add(row);
    }
    for (const std::size_t i : rates_) {
      basis.add(jacobian[i]);
    }
    return basis;
  }

  // Each total makes one rate redundant. The noisiest goes, so that no slow rate is left as a difference of fast ones.
  void choose_rates(const List<NoisyRow>& conserved, const Buffer<double>& noise_of_rates) {
    RowBasis by_noise(noise_of_rates);
    List<bool> is_redundant(jacobian.size(), false);
    for (const NoisyRow& total : conserved) {
      by_noise.add(total);
      is_redundant[by_noise.pivot_column(by_noise.rows() - 1)] = true;
    }
    rates_.clear();
    for (std::uint32_t i = 0; i < jacobian.size(); ++i) {
      if (!is_redundant[i]) {
        rates_.push_back(i);
      }
    }
  }

  // They are the combinations y of the rates for which y' J is a combination of the rows that W has so far.
  void add_neutral_rows(List<NoisyRow>& rows) const {
    for (std::size_t k = invariants.size(); k < basis_.rows(); ++k) {
      if (!basis_.is_dependent(k)) {
        continue;
      }
      NoisyRow& row = rows.push_back({});
      for (const auto& [index, value, noise] : basis_.dependence(k)) {
        if (index >= invariants.size()) {
          row.push_back({rates_[index - invariants.size()], value, noise});
        }
      }
    }
  }

  Indices rates_;  // that are not redundant
  Buffer<double> sizes_;
  RowBasis basis_;
};

inline double weighted_sum(const NoisyRow& weights, const double* values) {
  double sum = 0;
  for (const NoisyEntry& weight : weights) {
    sum += weight.value * values[weight.index];
  }
  return sum;
}

// What is known of the way that a flow has come.
struct FlowHistory {
  Buffer<double> start{};
  Buffer<double> x{};
  Buffer<double> peaks{};
  List<bool> has_moved{};
  double elapsed = 0;

  // The scale on which a state is close to `value`. A state that tends to zero has only its peak to go by.
  [[nodiscard]] double size(std::size_t i, double value) const {
    constexpr double share_of_peak = 1e-5;
    return std::abs(value) + share_of_peak * peaks[i];
  }

  // Whether the flow is as good as linear between these values.
  [[nodiscard]] bool is_close(std::size_t i, double a, double b) const {
    constexpr double closeness = 1e-5;
    return std::abs(a - b) <= closeness * size(i, a);
  }

  [[nodiscard]] bool are_close(const Buffer<double>& a, const Buffer<double>& b) const {
    bool all = true;
    for (std::size_t i = 0; i < peaks.size(); ++i) {
      all = all && is_close(i, a[i], b[i]);
    }
    return all;
  }
};

struct RestPoint {
  Buffer<double> x{};
  Buffer<double> disturbed{};  // by as much as x is uncertain
  RestEquations equations{};
};

template <Precision Scalar>
class RestPolish {
 public:
  // The flow is that of `solution` at the time t. The arguments must outlive this object.
  RestPolish(ForwardSolution<Scalar>& solution, double t, const Conservation& conservation, const FlowHistory& history)
      : solution_(solution),
        t_(t),
        conservation_(conservation),
        history_(history),
        n_(history.peaks.size()),
        rates_(padded(n_)),
        noise_(padded(n_)),
        correction_(n_),
        slow_steps_(n_, 0),
        is_extinct_(n_, false) {
    point_.x = history.x;
  }

  // Holds at zero the states that have all but vanished, and that nothing would make again if they were gone. What is
  // left of them is noise, which would pass for entries of J and hide its rank. Returns whether there are any.
  bool clear_extinct_states() {
    bool has_cleared = false;
    for (std::size_t i = 0; i < n_; ++i) {
      is_extinct_[i] = history_.is_close(i, 0, history_.x[i]);
    }
    for (bool has_dropped = true; std::exchange(has_dropped, false);) {
      has_cleared = false;
      for (std::size_t i = 0; i < n_; ++i) {
        point_.x[i] = is_extinct_[i] ? 0 : history_.x[i];
        has_cleared = has_cleared || (is_extinct_[i] && history_.has_moved[i]);
      }
      if (!has_cleared) {
        break;
      }
      solution_.dynamics_at(t_, point_.x.data(), nullptr).evaluate(t_, point_.x.data(), nullptr, rates_.data());
      for (std::size_t i = 0; i < n_; ++i) {
        has_dropped = (rates_[i] != 0 && std::exchange(is_extinct_[i], false)) || has_dropped;
      }
    }
    return has_cleared;
  }

  // Returns whether there is a root close to where the flow has got, or with `at_any_distance` whether there is one.
  bool run(bool at_any_distance) {
    // At a multiple root each step only halves the error.
    constexpr int most_iterations = 100;
    for (int iteration = 0; iteration < most_iterations && linearize(); ++iteration) {
      const bool is_noise = has_only_noise();
      const bool was_negligible = iteration > 0 && is_negligible();
      const bool is_consistent = find_correction();
      if (iteration > 0 && (is_noise || was_negligible)) {
        pin_vanishing_states();
        return is_noise || is_consistent;
      }
      const Buffer<double> before = point_.x;
      correct();
      if (!at_any_distance && !history_.are_close(history_.x, point_.x)) {
        if (!is_noise) {
          return false;
        }
        // A state that is zero but for rounding has no size to go by. Only the totals can then be improved.
        point_.x = before;
        std::fill(rates_.begin(), rates_.end(), 0);
        find_correction();
        correct();
        return linearize();
      }
    }
    return false;
  }

  [[nodiscard]] RestPoint& point() { return point_; }

  // The largest entry on the diagonal of the latest Jacobian, or of the geometric means of entries opposite each other.
  [[nodiscard]] double fastest_rate() const {
    double fastest = 0;
    const List<NoisyRow>& rows = point_.equations.jacobian;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (const NoisyEntry& entry : rows[i]) {
        for (const NoisyEntry& opposite : rows[entry.index]) {
          fastest = std::max(fastest, opposite.index == i ? std::sqrt(std::abs(entry.value * opposite.value)) : 0);
        }
      }
    }
    return std::isfinite(fastest) ? fastest : 0;
  }

 private:
  // A state is not resolved below this share of its peak.
  static constexpr double least_share = 1e-20;
  // The estimates of noise are multiplied by this.
  static constexpr double margin = 4;

  [[nodiscard]] double resolution(std::size_t i, double relative) const {
    return relative * std::abs(point_.x[i]) + least_share * history_.peaks[i];
  }

  [[nodiscard]] bool has_only_noise() const {
    return std::equal(rates_.begin(), rates_.begin() + n_, noise_.begin(),
                      [](double rate, double noise) { return std::abs(rate) <= noise; });
  }

  [[nodiscard]] bool is_negligible() const {
    constexpr double negligible_share = 1e-12;
    bool all = true;
    for (std::size_t i = 0; i < n_; ++i) {
      all = all && std::abs(correction_[i]) <= resolution(i, negligible_share);
    }
    return all;
  }

  bool linearize() {
    const Dynamics<Scalar> flow = solution_.dynamics_at(t_, point_.x.data(), nullptr);
    Buffer<double> errors(padded(n_));
    Buffer<double> sizes(n_);
    point_.disturbed = point_.x;
    for (std::size_t i = 0; i < n_; ++i) {
      errors[i] = resolution(i, epsilon<double>);
      point_.disturbed[i] += margin * margin * generic_weight(i) * errors[i];
      sizes[i] = history_.size(i, point_.x[i]);
    }
    const double usual_size = largest_magnitude(sizes.data(), n_);
    std::replace(sizes.begin(), sizes.end(), 0.0, usual_size > 0 ? usual_size : 1);
    flow.evaluate(t_, point_.x.data(), nullptr, rates_.data());
    flow.rounding_error(t_, point_.x.data(), nullptr, errors.data(), noise_.data());
    for (double& noise : noise_) {
      noise = std::isfinite(noise) ? margin * noise : 0;
    }
    return read_jacobian(flow) && first_not_finite(rates_.data(), n_) == n_ &&
           point_.equations.factor(conservation_.totals, sizes, Buffer<double>(noise_.begin(), noise_.begin() + n_));
  }

  // An entry that the uncertainty of x could make zero counts as zero. Returns false if one is not finite.
  bool read_jacobian(const Dynamics<Scalar>& flow) {
    SparseJacobian<Scalar>& jacobian = flow.path().required_jacobian();
    jacobian.evaluate(flow.at(t_, point_.disturbed.data()));
    const Buffer<double> disturbed = jacobian.by_state;
    jacobian.evaluate(flow.at(t_, point_.x.data()));
    List<NoisyRow>& rows = point_.equations.jacobian;
    rows.resize(n_);
    bool is_finite = true;
    for (std::size_t i = 0; i < n_; ++i) {
      rows[i].clear();
      for (std::size_t e = jacobian.pattern.starts[i]; e < jacobian.pattern.starts[i + 1]; ++e) {
        const std::size_t j = jacobian.pattern.columns[e];
        const double value = jacobian.by_state[e];
        const double noise = margin * std::abs(disturbed[e] - value);
        if (!conservation_.is_absent[i] && !conservation_.is_absent[j] && !(std::abs(value) <= noise)) {
          rows[i].push_back({j, -value, noise});  // The kernel differentiates  xdot - f.
          is_finite = is_finite && std::isfinite(noise);
        }
      }
    }
    return is_finite;
  }

  bool find_correction() {
    const RestEquations& equations = point_.equations;
    NoisyRow changes(equations.invariants.size());
    for (std::size_t k = 0; k < equations.totals; ++k) {
      for (const NoisyEntry& weight : equations.invariants[k]) {
        const double start = history_.start[weight.index];
        const double now = point_.x[weight.index];
        changes[k].value += weight.value * (start - now);
        changes[k].noise += weight.noise * (std::abs(start) + std::abs(now));
      }
    }
    const bool is_consistent = equations.solve(std::move(changes), rates_, noise_, correction_.data());
    for (std::size_t i = 0; i < n_; ++i) {
      correction_[i] = is_extinct_[i] ? 0 : correction_[i];
    }
    return is_consistent;
  }

  // A state stops at zero on its way through, since many rates are not defined beyond it. Rounding alone neither keeps
  // it from zero nor makes it negative.
  void correct() {
    constexpr double rounding_of_step = 1e-13;
    for (std::size_t i = 0; i < n_; ++i) {
      double& x = point_.x[i];
      const double next = x + correction_[i];
      const bool stops = (next < 0 && -next <= resolution(i, 0)) || (x != 0 && next / x <= rounding_of_step);
      slow_steps_[i] += next / x >= 1.0 / 4 && next / x <= 15.0 / 16 ? 1U : 0U;
      x = stops ? 0 : next;
    }
  }

  // Towards a root at zero of multiplicity k, each step shrinks a state by the share 1 / k.
  void pin_vanishing_states() {
    constexpr std::uint32_t fewest_steps = 3;
    Indices vanishing;
    for (std::uint32_t i = 0; i < n_; ++i) {
      if (slow_steps_[i] >= fewest_steps) {
        vanishing.push_back(i);
      }
    }
    if (!vanishing.empty() && point_.equations.depends_on_path()) {
      point_.equations.pin(vanishing);
    }
  }

  ForwardSolution<Scalar>& solution_;
  double t_;
  const Conservation& conservation_;
  const FlowHistory& history_;
  std::size_t n_;
  Buffer<double> rates_;
  Buffer<double> noise_;  // of the rates
  Buffer<double> correction_;
  Indices slow_steps_;  // that have shrunk each state by a fixed share
  List<bool> is_extinct_;
  RestPoint point_;
};

}  // namespace costate::detail
