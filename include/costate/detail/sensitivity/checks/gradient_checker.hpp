// Compares a gradient with finite differences of F: for each parameter if there are few, and otherwise along random
// directions. See check_gradient.hpp.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iomanip>
#include <memory>
#include <ostream>
#include <random>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "costate/check_gradient.hpp"
#include "costate/detail/base/masked_traps.hpp"
#include "costate/detail/sensitivity/checks/finite_difference.hpp"
#include "costate/detail/sensitivity/optional_parts.hpp"

namespace costate {

COSTATE_INLINE std::ostream& operator<<(std::ostream& out, const GradientCheck& check) {
  int name_width = 12;
  for (const GradientCheck::Row& row : check.rows) {
    name_width = std::max(name_width, static_cast<int>(row.name.size()));
  }
  constexpr int number_width = 20;
  constexpr int error_width = 10;
  constexpr int digits = 12;
  std::ostringstream table;
  table << std::left << std::setw(name_width) << "" << std::right << std::setw(number_width) << "adjoint"
        << std::setw(number_width) << "finite difference" << std::setw(error_width) << "error" << '\n';
  std::string failed;
  for (const GradientCheck::Row& row : check.rows) {
    table << std::left << std::setw(name_width) << row.name << std::right << std::defaultfloat
          << std::setprecision(digits) << std::setw(number_width) << row.adjoint << std::setw(number_width)
          << row.finite_difference << std::scientific << std::setprecision(1) << std::setw(error_width) << row.error
          << (row.passed ? "\n" : "  FAILED\n");
    failed += row.passed ? "" : (failed.empty() ? "" : ", ") + row.name;
  }
  for (std::size_t k = 0; k < check.unused.size(); ++k) {
    table << (k == 0 ? "parameters that reach no cost: " : ", ") << check.names.at(check.unused[k])
          << (k + 1 == check.unused.size() ? "\n" : "");
  }
  return out << table.str() << "gradient check " << (check.passed ? "passed" : "FAILED for " + failed) << '\n';
}

namespace detail {

// This is a template so that only a program that checks a gradient compiles it.
template <Precision Scalar>
class GradientChecker {
 public:
  // Each row takes some tens of solves, so beyond this many parameters directions are cheaper.
  static constexpr std::size_t most_checked_singly = 64;
  static constexpr int directions_in_band = 2;
  static constexpr int bands = 8;

  // `gradient` was computed with the relative tolerance `rtol`. The differences are taken at `tight_rtol`.
  GradientChecker(const MakeDifferentiable& make, std::vector<std::string> names, const Options& options,
                  const Values& p, const Values& gradient, double rtol, double tight_rtol)
      : tight_rtol_(tight_rtol),
        solver_(make(tightened(options))),
        p_(p.begin(), p.end()),
        rtol_(rtol),
        value_(solver_.value(p)),
        tight_gradient_(solver_.gradient(p)) {
    Options looser = tightened(options);
    looser.rtol *= looser_factor;
    noise_ = std::abs(make(looser).value(p) - value_);
    check_.names = std::move(names);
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

  // The tight tolerance takes fewer than this many times the steps.
  static constexpr std::int64_t more_steps = 10;
  // The noise of F is its change under a tolerance this many times as loose.
  static constexpr double looser_factor = 10;
  // A derivative that is zero by chance is no longer zero this far away.
  static constexpr double nearby_distance = 1e-6;
  // The effects of the parameters in one band differ by up to this factor, so that none hides behind another.
  static constexpr double band_ratio = 20;
  // The first step of the differences is the scale of F over this. That scale is sought up to these two limits: for a
  // parameter that is zero, and along a direction.
  static constexpr double steps_in_scale = 100;
  static constexpr double any_scale = 1e12;
  static constexpr double widest_direction = 10;
  // A derivative passes within this relative distance, plus some times the error of the differences, plus what the
  // solve may have made of its tolerance.
  static constexpr double agreement = 1e-6;
  static constexpr double inverse_agreement = 1e6;
  static constexpr double error_bars = 3;
  static constexpr double amplification = 300;
  // Differences that have not settled still count if their relative error is below this.
  static constexpr double conclusive_error = 1e-5;
  // A derivative near zero is measured against this share of the terms that cancel in it.
  static constexpr double share_of_terms = 1e-4;

  [[nodiscard]] Options tightened(Options options) const {
    if (options.steps == 0) {
      return {.rtol = tight_rtol_,
              .max_step = options.max_step,
              .max_steps = more_steps * std::min(options.max_steps, Options().max_steps),
              .backend = options.backend,
              .linear_solver = options.linear_solver,
              .preconditioner = options.preconditioner,
              .memory = options.memory};
    }
    options.rtol = tight_rtol_;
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
    for (const double step : {nearby_distance, -nearby_distance}) {
      const Values p = detail::nearby(p_, step);
      if (Eigen::VectorXd nearby; succeeds([&] { nearby = solver_.gradient(p); })) {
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
    add(compare(check_.names[i], unit, size_of(i), p_[i] == 0 ? any_scale : std::max(size_of(i), 1.0)));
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
      const double top = strongest * std::pow(band_ratio, -band);
      const double bottom = band + 1 < bands ? strongest * std::pow(band_ratio, -band - 1) : -1;
      Direction direction(p_.size());
      for (std::size_t i = 0; i < p_.size(); ++i) {
        const double u = static_cast<double>(random()) / std::minstd_rand::max() - 0.5;
        if (effect(i) > bottom && effect(i) <= top) {
          direction[i] = (u + std::copysign(0.5, u)) * size_of(i) * (bottom > 0 ? bottom / effect(i) : 1);
        }
      }
      if (std::any_of(direction.begin(), direction.end(), [](double entry) { return entry != 0; })) {
        add(compare(text("direction ", check_.rows.size() + 1), direction, 1, widest_direction));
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
      const GradientCheck::Row row = compare("", part, 1, widest_direction);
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
    const Slope slope =
        FiniteDifference(along, value_, noise_).slope(scale / steps_in_scale, largest_scale / steps_in_scale);
    double size = 0;
    for (std::size_t i = 0; i < p_.size(); ++i) {
      size = std::hypot(size, tight_gradient_[i] * direction[i]);
    }
    size = std::max(size, std::abs(slope.value));
    const auto agrees = [&](double derivative, double rtol) {
      const double allowed = agreement * size + error_bars * slope.error + amplification * rtol * (size + slope.terms);
      return std::abs(derivative - slope.value) <= allowed;
    };
    // The tight gradient shows a wrong derivative that the error of a loose one would hide.
    const double adjoint = dot(check_.gradient.data(), direction.data(), p_.size());
    const double tight = dot(tight_gradient_.begin(), direction.data(), p_.size());
    const bool conclusive = slope.converged || slope.error <= conclusive_error * (size + slope.terms);
    const bool passed = conclusive && agrees(tight, tight_rtol_) && agrees(adjoint, rtol_);
    const double difference = std::abs(adjoint - slope.value);
    const double error = difference == 0
                             ? 0
                             : difference / std::max({size, share_of_terms * slope.terms,
                                                      slope.converged ? inverse_agreement * slope.error : 0});
    return {std::move(name), adjoint, slope.value, std::fmin(error, infinity), passed};
  }

  void add(GradientCheck::Row row) {
    check_.passed = check_.passed && row.passed;
    check_.max_error = std::max(check_.max_error, row.error);
    check_.rows.push_back(std::move(row));
  }

  double tight_rtol_;
  Differentiable solver_;
  Direction p_;
  double rtol_;
  double value_;
  double noise_ = 0;  // of F
  Values tight_gradient_;
  GradientCheck check_;
};

template <Precision Scalar>
GradientCheck check_against_differences(const Definition& definition, const Values& p, const Options& options,
                                        const Values& gradient) {
  using Double = std::common_type_t<Scalar, double>;
  const auto make = [&](const Options& tight) {
    const auto solver =
        std::make_shared<Solver<Double>>(Access::make<Solver<Double>>(in_precision<double, Scalar>(definition), tight));
    return Differentiable{[solver](const Values& at) { return solver->value(at); },
                          [solver](const Values& at) { return solver->gradient(at).gradient; }};
  };
  // Near the least tolerance at which the error still falls.
  constexpr double tight_rtol = 1e-13;
  return check_against_differences<Scalar>(make, definition.names.parameters.list(p.size()), p, options, gradient,
                                           tight_rtol);
}

template <Precision Scalar>
GradientCheck check_against_differences(const MakeDifferentiable& make, std::vector<std::string> names, const Values& p,
                                        const Options& options, const Values& gradient, double tight_rtol) {
  const MaskedTraps traps;
  return GradientChecker<std::common_type_t<Scalar, double>>(make, std::move(names), options, p, gradient,
                                                             effective_rtol<Scalar>(options), tight_rtol)
      .run();
}

}  // namespace detail

}  // namespace costate
