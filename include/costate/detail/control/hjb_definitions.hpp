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
#include <memory>
#include <numbers>
#include <utility>
#include <vector>

#include "costate/control/hjb.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/control/control_model.hpp"
#include "costate/detail/control/principle/control_search.hpp"
#include "costate/detail/integrate/dense_output.hpp"

namespace costate {
namespace detail {

// V at every node of the box and at every time. The values at one time are a level.
class HjbGrid {
 public:
  HjbGrid(const ControlDefinition& problem, const HjbOptions& options)
      : problem_(std::make_shared<const ControlModel>(problem)),
        box_(read_bounds<double>(options.lower, options.upper, static_cast<std::size_t>(problem_->n),
                                 problem_->names.states)),
        bounds_(problem_->control_bounds()),
        nodes_(options.nodes),
        h_((problem_->end - problem_->start) / static_cast<double>(options.steps)),
        model_(model_of(problem_), problem_->controls, problem_->n + 1, problem_->constants) {
    validate(options);
    solve(options.steps);
    if (find_valleys()) {
      solve(options.steps);
    }
  }

  double value(double t, const Values& x) { return between_levels(t, checked_state(t, x)); }

  VectorXd gradient(double t, const Values& x) {
    const VectorXd at = checked_state(t, x);
    VectorXd slopes(at.size());
    for (Index i = 0; i < at.size(); ++i) {
      const VectorXd shift = spacing_[i] * VectorXd::Unit(at.size(), i);
      slopes[i] = (between_levels(t, at + shift) - between_levels(t, at - shift)) / (2 * spacing_[i]);
    }
    return slopes;
  }

  VectorXd control(double t, const Values& x) {
    const VectorXd at = checked_state(t, x);
    least_cost(nearest_level(t), at);
    return u_;
  }

 private:
  // The work grows exponentially with the number of states and with that of controls. Neither may exceed this.
  static constexpr Index most_dimensions = 3;
  // The grid of controls has this many values for each. Several controls get fewer, since all combinations are tried.
  static constexpr int values_of_one_control = 17;
  static constexpr int values_of_several_controls = 7;
  // The golden sections that refine one control. They shrink its bracket about 2,000 times.
  static constexpr int golden_sections = 16;
  static constexpr double golden_share = 0.3819660112501051;  // (3 - sqrt(5)) / 2
  // Valleys are sought at this many nodes. Each search takes about as long as solving one node does.
  static constexpr Index valley_searches = 400;
  // Each valley costs one more control at every node.
  static constexpr std::size_t most_valleys = 16;
  // A valley must gain this share of the range of the cost over the grid of controls. A smaller gain is the error of
  // the golden sections.
  static constexpr double least_valley_depth = 1e-3;

  // L and f as a function of u, with x and t as data.
  static PointFormula model_of(std::shared_ptr<const ControlModel> problem) {
    return [problem = std::move(problem)](const Reals& u, const Reals& data) {
      const Arguments at = arguments_of(Unstack(data).take(problem->n), u, {}, data.back());
      return join({problem->running_cost(at)}, problem->rate(at));
    };
  }

  void validate(const HjbOptions& options) const {
    problem_->require_unconstrained("the HJB equation");
    if (problem_->n > most_dimensions || problem_->controls > most_dimensions) {
      misuse("the problem has ", problem_->n, " states and ", problem_->controls, " controls, and a grid allows ",
             most_dimensions, " of each; use optimal_control");
    }
    const VectorXd widths = box_.upper - box_.lower;
    if (!widths.allFinite() || widths.minCoeff() <= 0 || !(bounds_.upper - bounds_.lower).allFinite()) {
      misuse("the HJB equation needs a finite box, in HjbOptions::lower and upper, and finite control_bounds");
    }
    if (options.nodes < 2 || options.steps < 1) {
      misuse("nodes is ", options.nodes, " and steps ", options.steps, ", expected at least 2 and 1");
    }
    const double bytes =
        sizeof(double) * std::pow(options.nodes, problem_->n) * (static_cast<double>(options.steps) + 1);
    if (bytes > static_cast<double>(options.memory)) {
      fail(ErrorKind::limit, "the grid would take ", bytes, " bytes, and HjbOptions::memory is ", options.memory,
           "; use fewer nodes or steps");
    }
  }

  [[nodiscard]] Index nearest_level(double t) const {
    return std::clamp<Index>(std::lround((t - problem_->start) / h_), 0, levels_.cols() - 2);
  }

  // Returns x as a vector. Beyond the box V is only extrapolated, so this refuses x unless the whole optimal path from
  // it stays inside.
  VectorXd checked_state(double t, const Values& x) {
    require_size(x, static_cast<std::size_t>(problem_->n), "x");
    VectorXd at = to_eigen(x.begin(), x.size());
    if (!Span{problem_->start, problem_->end}.contains<double>(t) || at != box_.project(at)) {
      misuse("the time ", t, " or the state is outside the grid, which runs from t = ", problem_->start, " to ",
             problem_->end, " over the box given");
    }
    VectorXd later = at;
    for (Index level = nearest_level(t); level + 1 < levels_.cols(); ++level) {
      least_cost(level, later);
      cost_to_go(level);
      later = next_;
      if (((later - box_.project(later)).cwiseAbs().array() > spacing_.array()).any()) {
        fail(ErrorKind::limit, "the optimal path from this state leaves the box at t = ", time(level + 1),
             "; widen HjbOptions::lower and upper");
      }
    }
    return at;
  }

  [[nodiscard]] VectorXd node(Index index) const {
    VectorXd x = box_.lower;
    for (Index i = 0; i < x.size(); ++i, index /= nodes_) {
      x[i] += spacing_[i] * static_cast<double>(index % nodes_);
    }
    return x;
  }

  void solve(Index steps) {
    spacing_ = (box_.upper - box_.lower) / (nodes_ - 1);
    levels_.resize(std::lround(std::pow(nodes_, problem_->n)), steps + 1);
    PointFunction terminal(
        [&](const Reals& x, const Reals&) {
          return Reals{problem_->terminal_cost(arguments_of(x, {}, {}, problem_->end))};
        },
        problem_->n, 0, problem_->constants);
    for (Index level = steps; level >= 0; --level) {
      for (Index index = 0; index < levels_.rows(); ++index) {
        levels_(index, level) = level == steps ? terminal(node(index), {})[0] : least_cost(level, node(index));
        if (!std::isfinite(levels_(index, level))) {
          fail(ErrorKind::not_finite, "the model is not finite at t = ", time(level), " at the node with ",
               problem_->names.states[0], " = ", node(index)[0], "; choose a box inside its domain");
        }
      }
    }
  }

  // Looks for good controls that the grid of controls steps over, and returns whether it found any.
  bool find_valleys() {
    ControlSearch search(bounds_, bounds_.upper - bounds_.lower);
    for (Index k = 0; k < valley_searches && valleys_.size() < most_valleys; ++k) {
      // The searches visit the levels in turn, at nodes that the golden ratio spreads evenly.
      const Index level = k * (levels_.cols() - 1) / valley_searches;
      const double share = std::fmod(std::numbers::phi * static_cast<double>(k), 1);
      const double least = least_cost(level, node(static_cast<Index>(share * static_cast<double>(levels_.rows()))));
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

  [[nodiscard]] double time(Index level) const { return problem_->start + static_cast<double>(level) * h_; }

  [[nodiscard]] double interpolate(Index level, const VectorXd& x) const {
    std::array<double, most_dimensions> fractions{};
    Index first = 0;
    for (Index i = 0, stride = 1; i < x.size(); ++i, stride *= nodes_) {
      const double position = (x[i] - box_.lower[i]) / spacing_[i];
      const auto cell = static_cast<Index>(std::clamp(position, 0.0, static_cast<double>(nodes_ - 2)));
      fractions[i] = position - static_cast<double>(cell);
      first += cell * stride;
    }
    double sum = 0;
    for (unsigned corner = 0; corner < 1U << x.size(); ++corner) {
      double weight = 1;
      Index index = first;
      for (Index i = 0, stride = 1; i < x.size(); ++i, stride *= nodes_) {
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
    const auto level = std::clamp<Index>(static_cast<Index>(position), 0, levels_.cols() - 2);
    return std::lerp(interpolate(level, x), interpolate(level + 1, x), position - static_cast<double>(level));
  }

  // The cost from the point in data_ on, if the first step takes the control u_. A control at which the model fails is
  // never chosen.
  double cost_to_go(Index level) {
    const VectorXd& values = model_(u_, data_);
    next_ = data_.head(problem_->n) + h_ * values.tail(problem_->n);
    return values.allFinite() ? h_ * values[0] + interpolate(level + 1, next_) : infinity;
  }

  // Minimises cost_to_go over the controls, and leaves the best one in u_.
  double least_cost(Index level, const VectorXd& x) {
    const Index controls = problem_->controls;
    const int points = controls == 1 ? values_of_one_control : values_of_several_controls;
    const VectorXd cell = (bounds_.upper - bounds_.lower) / (points - 1);
    data_ = stack(x, time(level));
    VectorXd best = u_ = bounds_.lower;
    double least = infinity;
    greatest_ = -infinity;
    const auto try_control = [&] {
      const double cost = cost_to_go(level);
      greatest_ = cost < infinity ? std::max(greatest_, cost) : greatest_;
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
    for (Index k = 0; k < (controls == 1 ? 1 : 2 * controls); ++k) {
      least = refine(level, k % controls, cell[k % controls], least);
    }
    return least;
  }

  // Improves u_[j] by golden sections within `reach`, and returns the new least cost.
  double refine(Index level, Index j, double reach, double least) {
    double best = u_[j];
    double a = std::max(best - reach, bounds_.lower[j]);
    double b = std::min(best + reach, bounds_.upper[j]);
    for (int iteration = 0; iteration < golden_sections; ++iteration) {
      const bool upwards = b - best > best - a;
      double& far_end = upwards ? b : a;
      double& near_end = upwards ? a : b;
      u_[j] = best + golden_share * (far_end - best);
      if (const double cost = cost_to_go(level); cost < least) {
        near_end = std::exchange(best, u_[j]);
        least = cost;
      } else {
        far_end = u_[j];
      }
    }
    u_[j] = best;
    return least;
  }

  std::shared_ptr<const ControlModel> problem_;
  Bounds<double> box_;
  Bounds<double> bounds_;
  Index nodes_;
  double h_;
  PointFunction model_;
  VectorXd spacing_;
  MatrixXd levels_;  // a column for each time
  std::vector<VectorXd> valleys_;
  double greatest_ = 0;  // the greatest of the finite costs that least_cost has just compared
  VectorXd u_;
  VectorXd data_;  // x and t
  VectorXd next_;  // the state after the step of the last cost_to_go
};

}  // namespace detail

COSTATE_INLINE ValueFunction::ValueFunction(const detail::ControlDefinition& problem, const HjbOptions& options) {
  const detail::MaskedTraps traps;
  grid_ = std::make_unique<detail::HjbGrid>(problem, options);
}

COSTATE_INLINE ValueFunction::ValueFunction(ValueFunction&& other) noexcept = default;
COSTATE_INLINE ValueFunction& ValueFunction::operator=(ValueFunction&& other) noexcept = default;
COSTATE_INLINE ValueFunction::~ValueFunction() = default;

COSTATE_INLINE double ValueFunction::value(double t, const Values& x) {
  const detail::MaskedTraps traps;
  return grid_->value(t, x);
}

COSTATE_INLINE Eigen::VectorXd ValueFunction::gradient(double t, const Values& x) {
  const detail::MaskedTraps traps;
  return grid_->gradient(t, x);
}

COSTATE_INLINE Eigen::VectorXd ValueFunction::control(double t, const Values& x) {
  const detail::MaskedTraps traps;
  return grid_->control(t, x);
}

}  // namespace costate
