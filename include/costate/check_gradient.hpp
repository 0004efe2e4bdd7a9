// Compares the adjoint gradient with finite differences of F. The differences are taken in double precision and at a
// tight tolerance, whatever the problem and the options, so that they judge the gradient and not the solver's noise.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <ostream>
#include <random>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sensitivity/checks/finite_difference.hpp"
#include "costate/solver.hpp"

namespace costate {

struct GradientCheck {
  // The derivative with respect to one parameter, or along a random direction.
  struct Row {
    std::string name;
    double adjoint;
    double finite_difference;
    double error;  // relative; a derivative near zero is measured against the terms that cancel in it
    bool passed;
  };

  bool passed = true;
  double max_error = 0;
  Eigen::VectorXd gradient{};
  Eigen::VectorXd finite_difference{};  // NaN for parameters that were checked only through random directions
  std::vector<Row> rows{};
  std::vector<std::uint32_t> unused{};  // the parameters that reach no cost
};

inline std::ostream& operator<<(std::ostream& out, const GradientCheck& check) {
  std::ostringstream table;
  table << std::left << std::setw(12) << "" << std::right << std::setw(20) << "adjoint" << std::setw(20)
        << "finite difference" << std::setw(10) << "error" << '\n';
  std::string failed;
  for (const GradientCheck::Row& row : check.rows) {
    table << std::left << std::setw(12) << row.name << std::right << std::defaultfloat << std::setprecision(12)
          << std::setw(20) << row.adjoint << std::setw(20) << row.finite_difference << std::scientific
          << std::setprecision(1) << std::setw(10) << row.error << (row.passed ? "\n" : "  FAILED\n");
    failed += row.passed ? "" : (failed.empty() ? "" : ", ") + row.name;
  }
  for (std::size_t k = 0; k < check.unused.size(); ++k) {
    table << (k == 0 ? "parameters that reach no cost: p[" : ", p[") << check.unused[k]
          << (k + 1 == check.unused.size() ? "]\n" : "]");
  }
  return out << table.str() << "gradient check " << (check.passed ? "passed" : "FAILED for " + failed) << '\n';
}

namespace detail {

template <std::same_as<double> Scalar>  // a template, so that only programs that use it compile it
class GradientChecker {
 public:
  static constexpr std::size_t most_checked_singly = 64;
  static constexpr int directions_in_band = 2;
  static constexpr int bands = 8;

  // `gradient` was computed with the relative tolerance `rtol`.
  GradientChecker(const Definition& definition, const Options& options, const Values& p, const Values& gradient,
                  double rtol)
      : solver_(Access::make<Solver<Scalar>>(definition, tightened(options))),
        p_(p.begin(), p.end()),
        rtol_(rtol),
        value_(solver_.value(p)),
        tight_gradient_(solver_.gradient(p).gradient) {
    Options looser = solver_.options();
    looser.rtol *= 10;
    noise_ = std::abs(Access::make<Solver<Scalar>>(definition, looser).value(p) - value_);
    check_.gradient = to_eigen(gradient.begin(), p.size());
    check_.finite_difference = to_eigen(Direction(p.size(), not_a_number).data(), p.size());
  }

  GradientCheck run() && {
    if (p_.size() <= most_checked_singly) {
      for (std::size_t i = 0; i < p_.size(); ++i) {
        check_parameter(i);
      }
    } else {
      check_directions();
    }
    list_unused();
    return std::move(check_);
  }

 private:
  using Direction = Buffer<double>;

  static constexpr double tight_rtol = 1e-13;

  static Options tightened(Options options) {
    if (options.steps == 0) {
      return {.rtol = tight_rtol,
              .max_step = options.max_step,
              .max_steps = 10 * std::min(options.max_steps, Options().max_steps),
              .backend = options.backend,
              .linear_solver = options.linear_solver,
              .preconditioner = options.preconditioner,
              .memory = options.memory};
    }
    options.rtol = tight_rtol;
    options.atol = {};
    options.keep_trajectory = false;
    options.method = GradientMethod::discrete_adjoint;
    return options;
  }

  // A derivative may be zero by chance, as that of a b at b = 0, but not also at a point nearby.
  void list_unused() {
    if (std::find(tight_gradient_.begin(), tight_gradient_.end(), 0.0) == tight_gradient_.end()) {
      return;
    }
    for (const double step : {1e-6, -1e-6}) {
      const Values p = detail::nearby(p_, step);
      if (Eigen::VectorXd nearby; succeeds([&] { nearby = solver_.gradient(p).gradient; })) {
        for (std::uint32_t i = 0; i < p.size(); ++i) {
          if (tight_gradient_[i] == 0 && nearby[i] == 0) {
            check_.unused.push_back(i);
          }
        }
        return;
      }
    }
  }

  void check_parameter(std::size_t i) {
    Direction unit(p_.size());
    unit[i] = 1;
    // A parameter that is nearly zero says nothing about its own scale, and one that is zero even less.
    add(compare(text("p[", i, "]"), unit, size_of(i), p_[i] == 0 ? 1e12 : std::max(size_of(i), 1.0)));
    check_.finite_difference.data()[i] = check_.rows.back().finite_difference;
  }

  [[nodiscard]] double size_of(std::size_t i) const {
    const double to_double_f = std::abs(value_ / tight_gradient_[i]);
    const double otherwise = to_double_f > 0 && to_double_f < 1 ? to_double_f : 1;
    return p_[i] == 0 ? otherwise : std::abs(p_[i]);
  }

  // A parameter with a weak effect on F would hide behind the others. So parameters are sorted into bands by their
  // effect, and within a direction each changes F about equally.
  void check_directions() {
    const auto effect = [&](std::size_t i) { return std::abs(tight_gradient_[i]) * size_of(i); };
    double strongest = 0;
    for (std::size_t i = 0; i < p_.size(); ++i) {
      strongest = std::max(strongest, effect(i));
    }
    std::minstd_rand random;
    for (int k = 0; k < bands * directions_in_band && check_.passed; ++k) {
      const int band = k / directions_in_band;
      const double top = strongest * std::pow(20, -band);
      const double bottom = band + 1 < bands ? strongest * std::pow(20, -band - 1) : -1;
      Direction direction(p_.size());
      for (std::size_t i = 0; i < p_.size(); ++i) {
        const double u = static_cast<double>(random()) / std::minstd_rand::max() - 0.5;
        if (effect(i) > bottom && effect(i) <= top) {
          direction[i] = (u + std::copysign(0.5, u)) * size_of(i) * (bottom > 0 ? bottom / effect(i) : 1);
        }
      }
      if (std::any_of(direction.begin(), direction.end(), [](double entry) { return entry != 0; })) {
        add(compare(text("direction ", check_.rows.size() + 1), direction, 1, 10));
      }
      if (!check_.passed) {
        check_parameter(find_culprit(direction));
      }
    }
  }

  // Halves the range of parameters, keeping the half that disagrees more.
  std::size_t find_culprit(const Direction& direction) {
    const auto disagreement = [&](std::size_t first, std::size_t count) {
      Direction part(p_.size());
      std::copy_n(direction.data() + first, count, part.data() + first);
      const GradientCheck::Row row = compare("", part, 1, 10);
      return std::isnan(row.finite_difference) ? infinity : std::abs(row.adjoint - row.finite_difference);
    };
    std::size_t first = 0;
    for (std::size_t count = p_.size(); count > 1;) {
      const std::size_t half = count / 2;
      const bool in_first_half = disagreement(first, half) >= disagreement(first + half, count - half);
      first += in_first_half ? 0 : half;
      count = in_first_half ? half : count - half;
    }
    return first;
  }

  // The function changes on a scale between `scale` and `largest_scale` along `direction`.
  GradientCheck::Row compare(std::string name, const Direction& direction, double scale, double largest_scale) {
    const auto along = [&](double step) {
      Direction p = p_;
      add_scaled(p.data(), step, direction.data(), p.size());
      double value = not_a_number;
      succeeds([&] { value = solver_.value(p); });
      return value;
    };
    const Slope slope = FiniteDifference(along, value_, noise_).slope(scale / 100, largest_scale / 100);
    double size = 0;
    for (std::size_t i = 0; i < p_.size(); ++i) {
      size = std::hypot(size, tight_gradient_[i] * direction[i]);
    }
    size = std::max(size, std::abs(slope.value));
    const auto agrees = [&](double derivative, double rtol) {
      const double allowed = 1e-6 * size + 3 * slope.error + 300 * rtol * (size + slope.terms);
      return std::abs(derivative - slope.value) <= allowed;
    };
    // The tight gradient shows a wrong derivative that the error of a loose one would hide.
    const double adjoint = dot(check_.gradient.data(), direction.data(), p_.size());
    const double tight = dot(tight_gradient_.begin(), direction.data(), p_.size());
    const bool conclusive = slope.converged || slope.error <= 1e-5 * (size + slope.terms);
    const bool passed = conclusive && agrees(tight, tight_rtol) && agrees(adjoint, rtol_);
    const double difference = std::abs(adjoint - slope.value);
    const double error =
        difference == 0 ? 0
                        : difference / std::max({size, 1e-4 * slope.terms, slope.converged ? 1e6 * slope.error : 0});
    return {std::move(name), adjoint, slope.value, std::fmin(error, infinity), passed};
  }

  void add(GradientCheck::Row row) {
    check_.passed = check_.passed && row.passed;
    check_.max_error = std::max(check_.max_error, row.error);
    check_.rows.push_back(std::move(row));
  }

  Solver<Scalar> solver_;
  Direction p_;
  double rtol_;
  double value_;
  double noise_ = 0;  // of F
  Values tight_gradient_;
  GradientCheck check_;
};

}  // namespace detail

template <int N, int M, Precision Scalar>
GradientCheck check_gradient(const Problem<N, M, Scalar>& problem, const Values& p, const Options& options = {}) {
  const detail::MaskedTraps traps;
  using Wide = std::common_type_t<Scalar, double>;
  const Values adjoint = gradient(problem, p, options).gradient;
  return detail::GradientChecker<Wide>(detail::Access::inside(problem), options, p, adjoint,
                                       detail::effective_rtol<Scalar>(options))
      .run();
}

}  // namespace costate
