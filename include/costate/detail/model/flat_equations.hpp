// Gives a slope to algebraic equations that lose theirs for an instant, as  k q |q| = d  does where the flow q turns
// round. Newton's method fails there, and dq/dd is infinite, though its integral over time is not. So h is replaced by
//
//   (h(x + w) + h(x - w)) / 2,
//
// where the widths w are zero except for the variables in which an equation is flat. That makes q |q| a straight line
// between -w and w, and adds only w^2 outside. Each width is so small that the equations change by a fixed number of
// their roundings. The solution and its derivatives then change by about as much.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "costate/detail/integrate/dense_output.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/functions/evaluation.hpp"

namespace costate::detail {

// Implicit dynamics by themselves, to be evaluated at a few points.
inline Signature signature_of_equations(const Callable& equations, const Definition& problem) {
  const Callable no_cost{equations.name, [](const Arguments& /*arguments*/) { return Reals(1); }};
  return {.outputs = {equations, no_cost},
          .states = problem.states,
          .form = Form::implicit_dynamics,
          .parameters = problem.parameters,
          .constants = problem.constants,
          .merges_paths = true};
}

template <Precision Scalar>
class FlatEquations {
 public:
  // `problem` must outlive this object.
  explicit FlatEquations(const Definition& problem)
      : problem_(problem),
        n_(problem.states),
        written_(signature_of_equations(problem.dynamics, problem), Backend::interpreter),
        rounding_(n_),
        widths_(n_),
        x_(n_),
        no_rate_(n_),
        roundings_(n_),
        floors_(n_) {}

  // Starts a new solve.
  void forget() {
    written_.expire();
    doublings_ = 0;
    std::fill(widths_.begin(), widths_.end(), 0);
  }

  // Looks for flat equations along a `solution` that has failed, which may have no more than its `start`. Returns
  // whether a width has grown.
  bool widen(const Inputs<Scalar>& start, const DenseOutput<Scalar>& solution) {
    const std::size_t count = solution.pieces().size();
    const auto point = [&](std::size_t piece) {
      return count == 0 ? start : start.at(solution.pieces()[piece].begin, solution.start_of(piece));
    };
    const Inputs<Scalar> last = point(count - 1);
    std::fill(floors_.begin(), floors_.end(), 0);
    for (std::size_t piece = 0; piece < count; piece += 1 + count / most_samples) {
      values(point(piece));
      std::transform(floors_.begin(), floors_.end(), roundings_.begin(), floors_.begin(),
                     [](Scalar floor, Scalar rounding) { return std::max(floor, floor_share * rounding); });
    }
    const Indices candidates = algebraic_variables(last);
    bool has_grown = false;
    for (std::size_t k = 0; k < candidates.size() && candidates.size() * n_ <= most_work; ++k) {
      const std::size_t j = candidates[k];
      Inputs<Scalar> nearest = last;  // to a zero of this variable
      Scalar size = 1;
      for (std::size_t piece = 0; piece < count; ++piece) {
        const Scalar value = std::abs(solution.start_of(piece)[j]);
        nearest = value < std::abs(nearest.state[j]) ? point(piece) : nearest;
        size = std::max(size, value);
      }
      const Scalar width = static_cast<Scalar>(generic_weight(j)) *
                           std::max({width_at({last, j, last.state[j]}, size), width_at({last, j, 0}, size),
                                     width_at({nearest, j, 0}, size)});
      if (width > 2 * widths_[j]) {
        widths_[j] = width;
        has_grown = true;
      }
    }
    // Where a variable passes its flat point fast, the straight part may be too short a time for the steps.
    if (!has_grown && largest_magnitude(widths_.data(), n_) > 0 && doublings_++ < most_doublings) {
      std::transform(widths_.begin(), widths_.end(), widths_.begin(), [](Scalar width) { return 2 * width; });
      return true;
    }
    return has_grown;
  }

  [[nodiscard]] Callable with_slopes() const {
    return {problem_.dynamics.name, [run = problem_.dynamics.run, widths = widths_](const Arguments& arguments) {
              Reals mean(widths.size());
              for (const double side : {1.0, -1.0}) {
                Arguments moved = arguments;
                Reals& x = moved[Slot::state];
                for (std::size_t j = 0; j < x.size(); ++j) {
                  x[j] = widths[j] > 0 ? x[j] + side * widths[j] : x[j];
                }
                const Reals values = run(moved);
                for (std::size_t i = 0; i < mean.size(); ++i) {
                  mean[i] = side > 0 ? values[i] : 0.5 * (mean[i] + values[i]);
                }
              }
              return mean;
            }};
  }

  // Whether the widths change each equation by little along a whole `solution`, and not only where they were found.
  bool are_harmless(const Inputs<Scalar>& fixed, const DenseOutput<Scalar>& solution) {
    Buffer<Scalar> changes(n_);
    Buffer<Scalar> largest_roundings(n_);
    for (std::size_t piece = 0; piece < solution.pieces().size(); ++piece) {
      const auto moved_by = [&](Scalar side) {
        std::copy_n(solution.start_of(piece), n_, x_.begin());
        add_scaled(x_.data(), side, widths_.data(), n_);
        return values(fixed.at(solution.pieces()[piece].begin, x_.data()));
      };
      const Buffer<Scalar> below = moved_by(-1);
      const Buffer<Scalar> above = moved_by(1);
      const Buffer<Scalar> middle = moved_by(0);
      for (std::size_t i = 0; i < n_; ++i) {
        changes[i] = std::max(changes[i], std::abs((above[i] + below[i]) / 2 - middle[i]));
        largest_roundings[i] = std::max(largest_roundings[i], roundings_[i]);
      }
    }
    return std::equal(changes.begin(), changes.end(), largest_roundings.begin(),
                      [](Scalar change, Scalar rounding) { return change <= harmless_roundings * rounding; });
  }

 private:
  static constexpr bool is_single = std::same_as<Scalar, float>;
  // Over its width a variable bends an equation by so many roundings. With fewer, the straight part is lost in noise.
  static constexpr double bend_roundings = is_single ? 64 : 1e6;
  // A cube changes by more than that away from zero. This bound is a relative change of about 1e-7, or 1e-3 in float.
  static constexpr double harmless_roundings = is_single ? 1e4 : 5e8;
  // An equation is flat if it changes over the width by at most so many times its bend.
  static constexpr double most_change_per_bend = 4;
  // It must also bend like a power of at most the fifth degree. Over so many widths an exponential bends far more.
  static constexpr Scalar far_widths = 64;
  static constexpr double highest_degree = 5.1;
  // All terms of an equation may vanish together. Its rounding counts as at least this share of the largest that it has
  // at so many samples of the solution.
  static constexpr Scalar floor_share = 0.01F;
  static constexpr std::size_t most_samples = 64;
  // Widths are sought over so many halvings of the size of a variable. The least serves a start at which all is zero.
  static constexpr int most_halvings = 40;
  static constexpr double least_halvings = 0.25;
  // The change that a width makes to a cube grows away from zero, so such a power gets a narrower one.
  static constexpr double least_steep_degree = 2.5;
  static constexpr Scalar steep_narrowing = 3;
  // After a failure that shows no new flat point, all widths are doubled, up to so many times.
  static constexpr int most_doublings = 3;
  // The search evaluates all equations for each algebraic variable, and is left out above this product of the two.
  static constexpr std::size_t most_work = 20'000'000;

  // A point in which one variable has been given another value.
  struct Place {
    Inputs<Scalar> point;
    std::size_t variable;
    Scalar value;
  };

  // The first and the second difference of one equation, and its rounding.
  struct Bend {
    std::size_t equation = 0;
    double first = 0;
    double second = 0;
    double roundings = 0;
  };

  Indices algebraic_variables(const Inputs<Scalar>& point) {
    List<bool> has_rate(n_, false);
    for (const Node& node : written_.select(point.at(point.time, point.state, no_rate_.data())).path->graph().nodes) {
      if (node.op == Op::input && node.slot() == Slot::rate) {
        has_rate[node.index()] = true;
      }
    }
    Indices variables;
    for (std::uint32_t j = 0; j < n_; ++j) {
      if (!has_rate[j]) {
        variables.push_back(j);
      }
    }
    return variables;
  }

  // Also leaves their rounding in roundings_.
  Buffer<Scalar> values(const Inputs<Scalar>& point) {
    const Inputs<Scalar> inputs = point.at(point.time, point.state, no_rate_.data());
    const Mode<Scalar> mode = written_.select(inputs);
    Buffer<Scalar> h(n_);
    Scalar no_cost = 0;
    mode.path->value()(inputs.with_regions(mode.regions), {h.data(), &no_cost});
    rounding_.estimate(mode, inputs, point.state, roundings_.data());
    return h;
  }

  // Of the equation that bends most against its rounding, over two steps of this width.
  Bend bend(const Place& place, Scalar width) {
    std::copy_n(place.point.state, n_, x_.begin());
    const auto after = [&](Scalar steps) {
      x_[place.variable] = place.value + steps * width;
      return values(place.point.at(place.point.time, x_.data()));
    };
    const Buffer<Scalar> here = after(0);
    const Buffer<Scalar> next = after(1);
    const Buffer<Scalar> last = after(2);
    Bend most;
    for (std::size_t i = 0; i < n_; ++i) {
      const double second = std::abs((last[i] - next[i]) - (next[i] - here[i]));
      if (const double roundings = second / std::max(roundings_[i], floors_[i]); roundings > most.roundings) {
        most = {i, std::abs(next[i] - here[i]), second, roundings};
      }
    }
    return most;
  }

  // Zero unless an equation is flat at this place.
  Scalar width_at(const Place& place, Scalar size) {
    if (bend(place, size).roundings <= bend_roundings) {
      return 0;
    }
    Scalar width = size;
    for (double halvings = most_halvings / 2.0; halvings > least_halvings; halvings /= 2) {
      const auto narrower = static_cast<Scalar>(width * std::exp2(-halvings));
      width = bend(place, narrower).roundings > bend_roundings ? narrower : width;
    }
    const Bend near = bend(place, width);
    const Bend far = bend(place, far_widths * width);
    const double degree = std::log(far.second / near.second) / std::log(far_widths);
    if (far.equation != near.equation || !(degree > 1 && degree <= highest_degree) ||
        near.first > most_change_per_bend * near.second) {
      return 0;
    }
    return degree > least_steep_degree ? width / steep_narrowing : width;
  }

  const Definition& problem_;
  std::size_t n_;
  TracedFunction<Scalar> written_;
  ValueRounding<Scalar> rounding_;
  Buffer<Scalar> widths_;
  int doublings_ = 0;
  Buffer<Scalar> x_;
  Buffer<Scalar> no_rate_;
  Buffer<Scalar> roundings_;
  Buffer<Scalar> floors_;  // for the rounding of each equation
};

}  // namespace costate::detail
