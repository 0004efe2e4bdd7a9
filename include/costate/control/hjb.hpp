// The Hamilton-Jacobi-Bellman equation  V_t + min_u (L + V_x f) = 0,  V(T) = Phi,  by the semi-Lagrangian scheme
//
//   V(t, x) = min_u  h L(x, u, t) + V(t + h, x + h f(x, u, t)),
//
// with V multilinear between the nodes of a grid and linear beyond it. Its error is O(h + dx^2 / h), so first order if
// h and dx shrink together (Falcone and Ferretti, Semi-Lagrangian Approximation Schemes for Linear and Hamilton-Jacobi
// Equations, chapter 8). The minimum is sought on a grid of controls and refined by golden sections. A valley that
// this grid steps over is sought by the search of control_search.hpp at some of the nodes, and then joins the grid.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numbers>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/control_problem.hpp"
#include "costate/detail/control/control_search.hpp"
#include "costate/detail/integrate/dense_output.hpp"

namespace costate {

struct HjbOptions {
  Values lower{};  // of the box of states, which the optimal paths of interest must not leave
  Values upper{};
  Eigen::Index nodes = 101;  // along each state
  Eigen::Index steps = 100;
  std::int64_t memory = std::int64_t{2} << 30;  // bytes
};

// The least cost from any time and state in a box. Each thread needs its own.
class ValueFunction {
 public:
  template <int N, int U, int M>
  ValueFunction(const ControlProblem<N, U, M>& problem, const HjbOptions& options)
      : problem_(std::make_shared<const detail::ControlDefinition>(detail::Access::inside(problem))),
        box_(detail::read_bounds<double>(options.lower, options.upper, static_cast<std::size_t>(problem_->n), "x")),
        bounds_(problem_->control_bounds()),
        nodes_(options.nodes),
        h_((problem_->end - problem_->start) / static_cast<double>(options.steps)),
        model_(model_of(problem_), problem_->controls, problem_->n + 1) {
    const detail::MaskedTraps traps;
    validate(options);
    solve(options.steps);
    if (find_valleys()) {
      solve(options.steps);
    }
  }

  // V(t, x)
  double value(double t, const Values& x) {
    const detail::MaskedTraps traps;
    return between_levels(t, inside(t, x));
  }

  // V_x, by differences over one cell. Along an optimal path it is the costate.
  Eigen::VectorXd gradient(double t, const Values& x) {
    const detail::MaskedTraps traps;
    const VectorXd at = inside(t, x);
    VectorXd slopes(at.size());
    for (Eigen::Index i = 0; i < at.size(); ++i) {
      const VectorXd shift = spacing_[i] * VectorXd::Unit(at.size(), i);
      slopes[i] = (between_levels(t, at + shift) - between_levels(t, at - shift)) / (2 * spacing_[i]);
    }
    return slopes;
  }

  // The feedback law.
  Eigen::VectorXd control(double t, const Values& x) {
    const detail::MaskedTraps traps;
    const VectorXd at = inside(t, x);
    least_cost(nearest_level(t), at);
    return u_;
  }

 private:
  using VectorXd = Eigen::VectorXd;

  // Each search takes about as long as one node does.
  static constexpr Eigen::Index valley_searches = 400;
  // Each valley costs one more control at every node.
  static constexpr std::size_t most_valleys = 16;
  // Of the range of the cost over the grid of controls. A smaller gain is the error of the golden sections.
  static constexpr double least_valley_depth = 1e-3;

  // Of u; the data are x and t. Gives L and f.
  static detail::PointFormula model_of(std::shared_ptr<const detail::ControlDefinition> problem) {
    return [problem = std::move(problem)](const detail::Reals& u, const detail::Reals& data) {
      const detail::Arguments at = detail::arguments_of(detail::Unstack(data).take(problem->n), u, {}, data.back());
      return detail::join({problem->running_cost(at)}, problem->rate(at));
    };
  }

  void validate(const HjbOptions& options) const {
    problem_->require_unconstrained("the HJB equation");
    if (problem_->n > 3 || problem_->controls > 3) {
      detail::misuse("the problem has ", problem_->n, " states and ", problem_->controls,
                     " controls, and a grid allows 3 of each; use optimal_control");
    }
    const VectorXd widths = box_.upper - box_.lower;
    if (!widths.allFinite() || widths.minCoeff() <= 0 || !(bounds_.upper - bounds_.lower).allFinite()) {
      detail::misuse("the HJB equation needs a finite box, in HjbOptions::lower and upper, and finite control_bounds");
    }
    if (options.nodes < 2 || options.steps < 1) {
      detail::misuse("nodes is ", options.nodes, " and steps ", options.steps, ", expected at least 2 and 1");
    }
    const double bytes = 8 * std::pow(options.nodes, problem_->n) * (static_cast<double>(options.steps) + 1);
    if (bytes > static_cast<double>(options.memory)) {
      detail::fail(ErrorKind::limit, "the grid would take ", bytes, " bytes, and HjbOptions::memory is ",
                   options.memory, "; use fewer nodes or steps");
    }
  }

  [[nodiscard]] Eigen::Index nearest_level(double t) const {
    return std::clamp<Eigen::Index>(std::lround((t - problem_->start) / h_), 0, levels_.cols() - 2);
  }

  // Beyond the box V is only extrapolated, so the whole optimal path from x must stay inside.
  VectorXd inside(double t, const Values& x) {
    detail::require_size(x, static_cast<std::size_t>(problem_->n), "x");
    VectorXd at = detail::to_eigen(x.begin(), x.size());
    if (!detail::Span{problem_->start, problem_->end}.contains<double>(t) || at != box_.project(at)) {
      detail::misuse("the time ", t, " or the state is outside the grid, which runs from t = ", problem_->start, " to ",
                     problem_->end, " over the box given");
    }
    VectorXd later = at;
    for (Eigen::Index level = nearest_level(t); level + 1 < levels_.cols(); ++level) {
      least_cost(level, later);
      cost_to_go(level);
      later = next_;
      if (((later - box_.project(later)).cwiseAbs().array() > spacing_.array()).any()) {
        detail::fail(ErrorKind::limit, "the optimal path from this state leaves the box at t = ", time(level + 1),
                     "; widen HjbOptions::lower and upper");
      }
    }
    return at;
  }

  [[nodiscard]] VectorXd node(Eigen::Index index) const {
    VectorXd x = box_.lower;
    for (Eigen::Index i = 0; i < x.size(); ++i, index /= nodes_) {
      x[i] += spacing_[i] * static_cast<double>(index % nodes_);
    }
    return x;
  }

  void solve(Eigen::Index steps) {
    spacing_ = (box_.upper - box_.lower) / (nodes_ - 1);
    levels_.resize(std::lround(std::pow(nodes_, problem_->n)), steps + 1);
    detail::PointFunction terminal(
        [&](const detail::Reals& x, const detail::Reals&) {
          return detail::Reals{problem_->terminal_cost(detail::arguments_of(x, {}, {}, problem_->end))};
        },
        problem_->n, 0);
    for (Eigen::Index level = steps; level >= 0; --level) {
      for (Eigen::Index index = 0; index < levels_.rows(); ++index) {
        levels_(index, level) = level == steps ? terminal(node(index), {})[0] : least_cost(level, node(index));
        if (!std::isfinite(levels_(index, level))) {
          detail::fail(ErrorKind::not_finite, "the model is not finite at t = ", time(level),
                       " at the node with x[0] = ", node(index)[0], "; choose a box inside its domain");
        }
      }
    }
  }

  // Returns whether any was found.
  bool find_valleys() {
    detail::ControlSearch search(bounds_, bounds_.upper - bounds_.lower);
    for (Eigen::Index k = 0; k < valley_searches && valleys_.size() < most_valleys; ++k) {
      // The levels in turn, and nodes that the golden ratio spreads evenly.
      const Eigen::Index level = k * (levels_.cols() - 1) / valley_searches;
      const double share = std::fmod(std::numbers::phi * static_cast<double>(k), 1);
      const double least =
          least_cost(level, node(static_cast<Eigen::Index>(share * static_cast<double>(levels_.rows()))));
      const auto cost = [&](const VectorXd& u) {
        u_ = u;
        return cost_to_go(level);
      };
      if (auto found = search.least(cost, {u_, least}); least - found.cost > least_valley_depth * (greatest_ - least)) {
        valleys_.push_back(std::move(found.u));
      }
    }
    return !valleys_.empty();
  }

  [[nodiscard]] double time(Eigen::Index level) const { return problem_->start + static_cast<double>(level) * h_; }

  [[nodiscard]] double interpolate(Eigen::Index level, const VectorXd& x) const {
    std::array<double, 3> fractions{};
    Eigen::Index first = 0;
    for (Eigen::Index i = 0, stride = 1; i < x.size(); ++i, stride *= nodes_) {
      const double position = (x[i] - box_.lower[i]) / spacing_[i];
      const auto cell = static_cast<Eigen::Index>(std::clamp(position, 0.0, static_cast<double>(nodes_ - 2)));
      fractions[i] = position - static_cast<double>(cell);
      first += cell * stride;
    }
    double sum = 0;
    for (unsigned corner = 0; corner < 1U << x.size(); ++corner) {
      double weight = 1;
      Eigen::Index index = first;
      for (Eigen::Index i = 0, stride = 1; i < x.size(); ++i, stride *= nodes_) {
        const bool far = (corner >> i & 1U) != 0;
        weight *= far ? fractions[i] : 1 - fractions[i];
        index += far ? stride : 0;
      }
      sum += weight * levels_(index, level);
    }
    return sum;
  }

  [[nodiscard]] double between_levels(double t, const VectorXd& x) const {
    const double position = (t - problem_->start) / h_;
    const auto level = std::clamp<Eigen::Index>(static_cast<Eigen::Index>(position), 0, levels_.cols() - 2);
    return std::lerp(interpolate(level, x), interpolate(level + 1, x), position - static_cast<double>(level));
  }

  // For the control u_ at the point in data_. A control at which the model fails is never chosen.
  double cost_to_go(Eigen::Index level) {
    const VectorXd& values = model_(u_, data_);
    next_ = data_.head(problem_->n) + h_ * values.tail(problem_->n);
    return values.allFinite() ? h_ * values[0] + interpolate(level + 1, next_) : detail::infinity;
  }

  // Leaves the best control in u_.
  double least_cost(Eigen::Index level, const VectorXd& x) {
    const Eigen::Index controls = problem_->controls;
    const int points = controls == 1 ? 17 : 7;
    const VectorXd cell = (bounds_.upper - bounds_.lower) / (points - 1);
    data_ = detail::stack(x, time(level));
    VectorXd best = u_ = bounds_.lower;
    double least = detail::infinity;
    greatest_ = -detail::infinity;
    const auto try_control = [&] {
      const double cost = cost_to_go(level);
      greatest_ = cost < detail::infinity ? std::max(greatest_, cost) : greatest_;
      if (cost < least) {
        least = cost;
        best = u_;
      }
    };
    for (int code = 0; code < std::pow(points, controls); ++code) {
      for (int j = 0, rest = code; j < controls; ++j, rest /= points) {
        u_[j] = std::lerp(bounds_.lower[j], bounds_.upper[j], rest % points / (points - 1.0));
      }
      try_control();
    }
    for (const VectorXd& valley : valleys_) {
      u_ = valley;
      try_control();
    }
    u_ = best;
    for (Eigen::Index k = 0; k < (controls == 1 ? 1 : 2 * controls); ++k) {
      least = refine(level, k % controls, cell[k % controls], least);
    }
    return least;
  }

  double refine(Eigen::Index level, Eigen::Index j, double reach, double least) {
    double best = u_[j];
    double a = std::max(best - reach, bounds_.lower[j]);
    double b = std::min(best + reach, bounds_.upper[j]);
    for (int iteration = 0; iteration < 16; ++iteration) {
      const bool upwards = b - best > best - a;
      u_[j] = best + 0.3819660112501051 * ((upwards ? b : a) - best);
      if (const double cost = cost_to_go(level); cost < least) {
        (upwards ? a : b) = std::exchange(best, u_[j]);
        least = cost;
      } else {
        (upwards ? b : a) = u_[j];
      }
    }
    u_[j] = best;
    return least;
  }

  std::shared_ptr<const detail::ControlDefinition> problem_;
  detail::Bounds<double> box_;
  detail::Bounds<double> bounds_;
  Eigen::Index nodes_;
  double h_;
  detail::PointFunction model_;
  VectorXd spacing_;
  Eigen::MatrixXd levels_;  // a column for each time
  std::vector<VectorXd> valleys_;
  double greatest_ = 0;  // of the finite costs that least_cost has just compared
  VectorXd u_;
  VectorXd data_;
  VectorXd next_;
};

}  // namespace costate
