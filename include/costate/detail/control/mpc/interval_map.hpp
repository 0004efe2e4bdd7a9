// Takes the state over all intervals of a horizon at once, one in each SIMD lane, in equal steps of a Runge-Kutta
// method. The kernels make one step, so the number of steps can change without a new trace and without allocation.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

#include "costate/detail/control/mpc/runge_kutta_formulas.hpp"
#include "costate/detail/control/mpc/stage_model.hpp"

namespace costate::detail::mpc {

// How each interval is integrated.
struct Resolution {
  bool is_implicit = false;
  std::size_t steps = 1;

  bool operator==(const Resolution&) const = default;
};

// The point at which the functions of the stages are evaluated.
struct StagePoint {
  const StageArray& z;  // the states, and below them the controls
  const StageArray& times;
};

class IntervalMap {
 public:
  IntervalMap(StageModel& model, const StageFunction& dynamics, const Horizon& horizon)
      : model_(model),
        horizon_(horizon),
        n_(dynamics.count()),
        size_(dynamics.size()),
        most_steps_(std::clamp(stage_bytes / (2 * step_rows() * horizon.stride * sizeof(double)), fewest_kept_steps,
                               most_kept_steps)),
        slots_of_matrices_(dynamics.slots_of_matrices()),
        stages_((most_steps_ + 1) * step_rows(), horizon),
        weights_(most_steps_ * step_rows(), horizon),
        zeros_(size_, horizon),
        spare_(n_ + 1, horizon),
        known_(n_, horizon),
        pulled_(2 * size_, horizon),
        held_constants_(model.constants().values) {
    find_patterns(dynamics);
    explicit_ = compile(dynamics, classical_tableau);
    implicit_ = compile(dynamics, stiff_tableau);
    correct_ = in_lanes([&](StageWriter& writer) {
      const StepFormulas step(dynamics, stiff_tableau, writer);
      const Reals y = writer.read(n_);
      writer.write(step.correction(y, writer.read(n_)));
    });
    rates_ = in_lanes([&](StageWriter& writer) {
      const Reals z = writer.read(size_);
      writer.write(dynamics.values(z, writer.read(1)[0]));
    });
  }

  // In a run that keeps its stages.
  [[nodiscard]] std::size_t most_steps() const { return most_steps_; }

  [[nodiscard]] const StageDerivatives& derivatives() const { return derivatives_; }

  // Writes f and L at the start of each interval.
  void rates(const StagePoint& at, StageArray& values) {
    rates_({nullptr, constants()}, {at.z.data(), at.times.data(), values.data()});
  }

  // Writes the state at the end of each interval, and below it the cost of the interval. `sizes` are those of the
  // states, or zero where none is known. Only a run that `keeps_stages` can be differentiated.
  void integrate(const StagePoint& at, const Resolution& resolution, const double* sizes, bool keeps_stages,
                 StageArray& ends) {
    const double* x = at.z.data();
    const double* cost = zeros_.data();
    for (std::size_t step = 0; step < resolution.steps; ++step) {
      const std::array<double, 2> numbers = numbers_of(resolution, step);
      double* const stages = stages_.row((keeps_stages ? step : most_steps_) * step_rows());
      StageArray& next = (resolution.steps - step) % 2 == 1 ? ends : spare_;
      if (resolution.is_implicit) {
        solve_stages(at, numbers, x, sizes, stages);
      }
      kernels(resolution)
          .advance({numbers.data(), constants()}, {at.z.row(n_), at.times.data(), x, cost, stages, next.data()});
      if (model_.has_branches(Role::dynamics) && !next.is_finite(horizon_.intervals)) {
        look_for_paths(at, resolution.is_implicit ? stiff_tableau : classical_tableau, numbers, stages);
      }
      x = next.data();
      cost = next.row(n_);
    }
  }

  // For the last run that kept its stages. `costates` are the multipliers of the ends.
  void differentiate(const StagePoint& at, const Resolution& resolution, const StageArray& costates) {
    Kernels& chosen = kernels(resolution);
    // The matrices of a linear model with a quadratic cost stay the same, and the gradient of the cost is far cheaper.
    const bool reads_constants = (slots_of_matrices_ & set_of(Slot::constants)) != 0;
    if (is_linear_quadratic() && resolution == held_ &&
        (!reads_constants || held_constants_ == model_.constants().values)) {
      const double* const gradient = reverse(at, resolution, zeros_.data());
      for (std::size_t j = 0; j < size_; ++j) {
        if (const std::uint32_t place = derivatives_.jacobian.place(n_, j); place != missing) {
          std::copy_n(gradient + j * horizon_.stride, horizon_.lanes, derivatives_.numbers.row(place));
        }
      }
      return;
    }
    held_ = resolution;
    held_constants_ = model_.constants().values;
    reverse(at, resolution, is_linear_quadratic() ? zeros_.data() : costates.data());
    const double* so_far = identity_.data();
    for (std::size_t step = 0; step < resolution.steps; ++step) {
      double* const next = ((resolution.steps - step) % 2 == 1 ? derivatives_.numbers : spare_derivatives_).data();
      chosen.differentiate({numbers_of(resolution, step).data(), constants()},
                           {at.z.row(n_), at.times.data(), stages_.row(step * step_rows()),
                            weights_.row(step * step_rows()), so_far, next});
      so_far = next;
    }
  }

 private:
  // The most steps allow some twenty radians of an oscillation in one interval. A large problem gets as many as fit
  // into this memory.
  static constexpr std::size_t most_kept_steps = 256;
  static constexpr std::size_t fewest_kept_steps = 16;
  static constexpr std::size_t stage_bytes = std::size_t{32} << 20U;
  // Newton's method converges quadratically, so after a relative correction of this size only rounding is left.
  static constexpr double small_correction = 1e-7;
  // Far from a root of a quadratic rate, each iteration only halves the distance. This allows for six decades.
  static constexpr int most_corrections = 24;

  struct Kernels {
    StageKernel advance;
    StageKernel reverse;
    StageKernel differentiate;
  };

  [[nodiscard]] std::size_t step_rows() const { return TriangularTableau::most_stages * n_; }
  [[nodiscard]] const double* constants() const { return model_.constants().values.data(); }
  Kernels& kernels(const Resolution& resolution) { return resolution.is_implicit ? implicit_ : explicit_; }

  [[nodiscard]] std::array<double, 2> numbers_of(const Resolution& resolution, std::size_t step) const {
    const double h = horizon_.h / static_cast<double>(resolution.steps);
    return {h, h * static_cast<double>(step)};
  }

  [[nodiscard]] bool is_linear_quadratic() const { return (slots_of_matrices_ & set_of(Slot::state, Slot::time)) == 0; }

  // Takes the multipliers of the ends back to the starts of the intervals, and leaves the weights of all stages.
  const double* reverse(const StagePoint& at, const Resolution& resolution, const double* w) {
    for (std::size_t step = resolution.steps; step-- > 0;) {
      double* const before = pulled_.row(step % 2 * size_);
      kernels(resolution)
          .reverse({numbers_of(resolution, step).data(), constants()},
                   {at.z.row(n_), at.times.data(), stages_.row(step * step_rows()), w, weights_.row(step * step_rows()),
                    before});
      w = before;
    }
    return w;
  }

  [[nodiscard]] StageKernel in_lanes(const std::function<void(StageWriter&)>& formula) const {
    return {horizon_, StageKernel::Reach::all_intervals, formula};
  }

  StageDerivatives::Formulas differentiate(const StageFunction& dynamics, const TriangularTableau& tableau,
                                           StageWriter& writer) const {
    const StepFormulas step(dynamics, tableau, writer);
    const Reals stages = writer.read(tableau.stages * n_);
    const Reals weights = writer.read(tableau.stages * n_);
    StageDerivatives::Formulas formulas = derivatives_.read(writer);
    step.differentiate(stages, weights, formulas);
    return formulas;
  }

  // The derivatives start as those of the identity, and fill in until a further step changes no other entry. An
  // implicit step fills in all that an explicit one does.
  void find_patterns(const StageFunction& dynamics) {
    const std::size_t size = dynamics.size();
    derivatives_.jacobian = StoredMatrix(FormulaMatrix::identity(n_, size).resized(n_ + 1, size));
    derivatives_.hessian = StoredMatrix(FormulaMatrix(size, size));
    for (bool has_grown = true; has_grown;) {
      StageWriter writer(horizon_);
      const StageDerivatives::Formulas formulas = differentiate(dynamics, stiff_tableau, writer);
      has_grown = derivatives_.jacobian.widen(formulas.jacobian);
      has_grown = derivatives_.hessian.widen(formulas.hessian) || has_grown;
    }
    identity_ = spare_derivatives_ = derivatives_.numbers = {derivatives_.size(), horizon_};
    for (std::size_t i = 0; i < n_; ++i) {
      if (const std::uint32_t place = derivatives_.jacobian.place(i, i); place != missing) {
        std::fill_n(identity_.row(place), horizon_.lanes, 1.0);
      }
    }
  }

  [[nodiscard]] Kernels compile(const StageFunction& dynamics, const TriangularTableau& tableau) const {
    const auto advance = [&](StageWriter& writer) {
      const StepFormulas step(dynamics, tableau, writer);
      Reals x = writer.read(n_);
      append(x, writer.read(1));
      Reals stages = tableau.diagonal == 0 ? Reals() : writer.read(tableau.stages * n_);
      const Reals next = step.advance(x, stages);
      if (tableau.diagonal == 0) {
        writer.write(stages);
      }
      writer.write(next);
    };
    const auto reverse = [&](StageWriter& writer) {
      const StepFormulas step(dynamics, tableau, writer);
      const Reals stages = writer.read(tableau.stages * n_);
      Reals w = writer.read(is_linear_quadratic() ? size_ : n_);
      writer.write(step.reverse(stages, w));
      writer.write(w);
    };
    return {in_lanes(advance), in_lanes(reverse), in_lanes([&](StageWriter& writer) {
              derivatives_.write(writer, differentiate(dynamics, tableau, writer));
            })};
  }

  // Finds the Y_i of an implicit step. The slopes are taken from the equations of the stages, because f would amplify
  // what is left of their errors. With A the matrix of the method, the known part of Y_i is then
  // x + sum_j (I - a_ii A^-1)_ij (Y_j - x).
  void solve_stages(const StagePoint& at, const std::array<double, 2>& numbers, const double* x, const double* sizes,
                    double* stages) {
    const std::size_t count = n_ * horizon_.stride;
    std::array<TriangularTableau::Row, TriangularTableau::most_stages> shares{};
    for (std::size_t i = 0; i < stiff_tableau.stages; ++i) {
      std::copy_n(x, count, known_.data());
      for (std::size_t j = 0; j < i; ++j) {
        shares[i][j] = stiff_tableau.a[i][j] / stiff_tableau.diagonal;
        for (std::size_t k = j + 1; k < i; ++k) {
          shares[i][j] -= stiff_tableau.a[i][k] / stiff_tableau.diagonal * shares[k][j];
        }
        add_scaled(known_.data(), shares[i][j], stages + j * count, count);
        add_scaled(known_.data(), -shares[i][j], x, count);
      }
      std::copy_n(i == 0 ? x : stages + (i - 1) * count, count, stages + i * count);
      solve_stage(at, {numbers[0], numbers[1] + stiff_tableau.time(i) * numbers[0]}, sizes, stages + i * count);
    }
  }

  // Where Newton's method fails, the stage becomes NaN.
  void solve_stage(const StagePoint& at, const std::array<double, 2>& numbers, const double* sizes, double* y) {
    double* const corrections = pulled_.data();
    bool is_settled = false;
    for (int iteration = 1; !is_settled; ++iteration) {
      correct_({numbers.data(), constants()}, {at.z.row(n_), at.times.data(), y, known_.data(), corrections});
      for (std::size_t k = 0; k < horizon_.intervals && model_.has_branches(Role::dynamics); ++k) {
        if (std::isnan(corrections[k])) {
          model_.look_for_path(Role::dynamics, y + k, at.z.row(n_) + k, at.times.data()[k] + numbers[1]);
        }
      }
      is_settled = true;
      for (std::size_t i = 0; i < n_; ++i) {
        const double size = sizes[i] > 0 || iteration == 1 ? sizes[i] : infinity;
        for (std::size_t k = i * horizon_.stride; k < i * horizon_.stride + horizon_.lanes; ++k) {
          const bool is_large = std::abs(corrections[k]) > small_correction * std::max(size, std::abs(y[k]));
          y[k] += is_large && iteration >= most_corrections ? not_a_number : corrections[k];
          is_settled = is_settled && !is_large;
        }
      }
    }
  }

  void look_for_paths(const StagePoint& at, const TriangularTableau& tableau, const std::array<double, 2>& numbers,
                      const double* stages) {
    for (std::size_t i = 0; i < tableau.stages; ++i) {
      for (std::size_t k = 0; k < horizon_.intervals; ++k) {
        model_.look_for_path(Role::dynamics, stages + i * n_ * horizon_.stride + k, at.z.row(n_) + k,
                             at.times.data()[k] + numbers[1] + numbers[0] * tableau.time(i));
      }
    }
  }

  StageModel& model_;
  Horizon horizon_;
  std::size_t n_;
  std::size_t size_;  // of z
  std::size_t most_steps_;
  SlotSet slots_of_matrices_;
  StageArray stages_;   // the Y_i of each step, and room for those of one that is not kept
  StageArray weights_;  // the k_i of each step
  StageArray zeros_;
  StageArray spare_;
  StageArray known_;
  StageArray pulled_;
  StageDerivatives derivatives_;
  Resolution held_{.steps = 0};  // with which they were computed, and at which constants
  Buffer<double> held_constants_;
  StageArray identity_;
  StageArray spare_derivatives_;
  Kernels explicit_;
  Kernels implicit_;
  StageKernel correct_;
  StageKernel rates_;
};

}  // namespace costate::detail::mpc
