// Forward sensitivities S = dx/dp on the nodes of the forward steps of collocation. All columns of a step share its
// linearisation and its factors. A small model would leave the processor waiting, so it takes several columns at once.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "costate/detail/collocation/step_error.hpp"
#include "costate/detail/sensitivity/methods/linear_stages.hpp"
#include "costate/detail/sensitivity/methods/tangent_rounding.hpp"

namespace costate::detail {

template <Precision Scalar>
class CollocationTangents {
 public:
  explicit CollocationTangents(ForwardSolution<Scalar>& solution)
      : solution_(solution),
        n_(solution.model().states()),
        m_(solution.model().parameters()),
        width_(padded(n_)),
        columns_(columns_at_once(n_, m_)),
        stages_(solution),
        solver_(stages_.solver()),
        rounding_(solution),
        directions_(columns_ * m_),
        state_sizes_(n_),
        legendre_(((m_ + columns_) * n_ + pack_size) * node_count),
        errors_(padded(columns_ * n_)) {
    solver_.set(Slot::parameter_tangent, directions_.data());
  }

  [[nodiscard]] Work work() const { return stages_.work(); }

  [[nodiscard]] double excused_error() const { return stages_.excused_error(); }
  bool keeps_budget() { return stages_.keeps_budget(); }
  [[nodiscard]] Buffer<double> shortfalls() const {
    return stages_.budget().shortfalls(solution_.parameters(), stages_.budget_rtol());
  }

  // After a pass that broke its budget. Returns whether to repeat it, because rounding may be the only cause. Measuring
  // that takes a kernel, so it begins only then. It changes no derivative, and so it can go on in all later passes.
  bool begins_to_excuse_rounding() { return is_explicit() && !std::exchange(excuses_rounding_, true); }

  void start(double rtol) {
    stages_.begin_pass(rtol);
    std::fill(directions_.begin(), directions_.end(), 0);
  }

  void enter(std::size_t arc) {
    stages_.enter(arc, [&](PathKernels& path) -> StageKernels& { return path.tangents(columns_, m_); });
    last_h_ = 0;
    rounding_.enter(arc);
  }

  // Takes y over the piece at this place of the window. It has the padded columns of S, and then the tangents of the
  // running cost if there is one. Unless `dense` is null, the polynomial of S is written there.
  void step(std::size_t place, Scalar* y, Scalar* dense) {
    const auto& piece = solution_.window().pieces()[place];
    h_ = piece.end - piece.begin;
    const Iteration iteration = stages_.load(place, {piece.begin, piece.end});
    for (std::size_t i = 0; i < n_; ++i) {
      const double* const x = stages_.point().solution() + i * node_count;
      state_sizes_[i] = std::abs(x[0]) + std::abs(x[last_node]);
    }
    // A column that starts at rest changes only by the errors of the iteration, so its start counts towards its size.
    for (std::size_t k = 0; k < m_ && stages_.work().steps == 1; ++k) {
      stages_.budget().add(k, 0, largest_magnitude(y + k * width_, n_));
    }
    if (dense != nullptr) {
      std::fill_n(std::copy_n(y, m_ * width_, dense), node_count * m_ * width_, 0);
    }
    for (std::size_t first = 0; first < m_; first += columns_) {
      const std::size_t count = std::min(columns_, m_ - first);
      aim(first, count, 1);
      stages_.solve(iteration, [&](Iteration kind, double floor) { prepare(kind, floor, first, count, y); });
      if (solution_.model().shape().integrals > 0) {
        collect_costs(first, count, y + m_ * width_);
      }
      aim(first, count, 0);
      collect(first, count, y, dense);
    }
    last_h_ = h_;
  }

 private:
  // So many unknowns keep a processor busy, and more would only make the kernels longer.
  static constexpr std::size_t enough_unknowns = 24;
  // An entry counts as this many times as large as its noise. At the default rtol the iteration then ends at a tenth of
  // that noise.
  static constexpr double size_for_rounding = 1e9;
  // Fast reactions that undo each other leave their rounding in a slow mode, which no rate damps. It is less than the
  // estimate by no more than the margin of rounding_at_nodes.
  static constexpr double damping_of_rounding = 1e3;

  // The groups of columns are as equal as they can be.
  static std::size_t columns_at_once(std::size_t states, std::size_t parameters) {
    const std::size_t most = std::max<std::size_t>(enough_unknowns / states, 1);
    const std::size_t groups = (parameters + most - 1) / most;
    return groups == 0 ? 1 : (parameters + groups - 1) / groups;
  }

  [[nodiscard]] bool is_explicit() const { return !solution_.model().is_implicit(); }

  // Of column k in the latest solve, which is that of this parameter.
  Buffer<double>& rounding_of(std::size_t k, std::size_t parameter, double most_damping) {
    return rounding_.of_column(stages_.point(), parameter, solver_.values() + k * n_ * node_count, most_damping);
  }

  double* legendre_of(std::size_t column) { return &legendre_[column * n_ * node_count]; }

  void aim(std::size_t first, std::size_t count, double entry) {
    for (std::size_t k = 0; k < count; ++k) {
      directions_[k * m_ + first + k] = entry;
    }
  }

  // The last group is filled up with columns of zeros.
  void prepare(Iteration iteration, double floor, std::size_t first, std::size_t count, const Scalar* y) {
    for (std::size_t k = 0; k < columns_; ++k) {
      double* const start = solver_.start() + k * n_;
      for (std::size_t i = 0; i < n_; ++i) {
        start[i] = k < count ? y[(first + k) * width_ + i] : 0;
      }
      std::transform(start, start + n_, solver_.sizes() + k * n_, [](double entry) { return std::abs(entry); });
      add_floors(floor, solver_.sizes() + k * n_);
    }
    solver_.continue_from(legendre_of(first), last_h_, iteration);
    if (iteration == Iteration::newton && stages_.has_met_rounding()) {
      size_by_first_sweep(floor, first, count);
    }
  }

  // A column that starts at zero has no size against which to judge its rounding, so one sweep estimates that size.
  void size_by_first_sweep(double floor, std::size_t first, std::size_t count) {
    solver_.solve(Iteration::newton, 0, {.most_sweeps = 1});
    for (std::size_t i = 0; i < columns_ * n_; ++i) {
      solver_.sizes()[i] =
          std::max(std::abs(solver_.start()[i]), std::abs(solver_.values()[i * node_count + last_node]));
    }
    for (std::size_t k = 0; k < columns_; ++k) {
      add_floors(floor, solver_.sizes() + k * n_);
    }
    // A whole column may be little more than rounding, which passes from each entry to the others.
    for (std::size_t k = 0; k < count && is_explicit(); ++k) {
      Buffer<double>& rounding = rounding_of(k, first + k, infinity);
      add_floors(1, rounding.data());
      add_scaled(solver_.sizes() + k * n_, size_for_rounding, rounding.data(), n_);
    }
  }

  // Adds a floor to the magnitude of each entry of one column. The tangent of a tiny state is tiny beside the others,
  // and still matters under a logarithm, so its floor is in proportion to that state.
  void add_floors(double floor, double* sizes) const {
    double largest = 0;
    double largest_relative = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      largest = std::max(largest, sizes[i]);
      largest_relative = std::max(largest_relative, state_sizes_[i] > 0 ? sizes[i] / state_sizes_[i] : 0);
    }
    for (std::size_t i = 0; i < n_; ++i) {
      const double in_proportion = largest_relative * state_sizes_[i];
      const double top = in_proportion > 0 ? std::min(largest, in_proportion) : largest;
      sizes[i] += floor * top + underflow<double>;
    }
  }

  void collect_costs(std::size_t first, std::size_t count, Scalar* tangents) {
    double* const costs = solver_.integrands();
    mix_all(schemes().forward.slopes.to_legendre.data(), h_, costs, count, costs);
    estimate_errors(costs, count, Reading::nowhere, nullptr, errors_.data());
    for (std::size_t k = 0; k < count; ++k) {
      tangents[first + k] += static_cast<Scalar>(costs[k * node_count]);
      stages_.budget().add(first + k, errors_[k], extent(costs + k * node_count));
    }
  }

  void add_to_budget(std::size_t k, std::size_t parameter) {
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < n_; ++i) {
      error += errors_[k * n_ + i];
      size += extent(legendre_of(parameter) + i * node_count);
    }
    if (excuses_rounding_ && error > stages_.budget_rtol() * size) {
      for (const double rounding : rounding_of(k, parameter, damping_of_rounding)) {
        error -= std::min(error, rounding);
      }
    }
    stages_.budget().add(parameter, error, size);
  }

  void collect(std::size_t first, std::size_t count, Scalar* y, Scalar* dense) {
    solver_.write_legendre(legendre_of(first));
    const double* const coefficients = dense != nullptr ? solver_.dense_coefficients() : nullptr;
    estimate_errors(legendre_of(first), count * n_, dense != nullptr ? Reading::everywhere : Reading::nowhere, nullptr,
                    errors_.data());
    for (std::size_t k = 0; k < count; ++k) {
      add_to_budget(k, first + k);
      for (std::size_t i = 0; i < n_; ++i) {
        const std::size_t entry = (first + k) * width_ + i;
        y[entry] = static_cast<Scalar>(y[entry] + legendre_of(first + k)[i * node_count]);
      }
      if (dense != nullptr) {
        write_as_rows(coefficients + k * n_ * node_count, n_, m_ * width_, dense + (m_ + first + k) * width_);
      }
    }
  }

  ForwardSolution<Scalar>& solution_;
  std::size_t n_;
  std::size_t m_;
  std::size_t width_;
  std::size_t columns_;  // in one solve
  LinearStages<Scalar> stages_;
  StageSolver& solver_;
  TangentRounding<Scalar> rounding_;
  bool excuses_rounding_ = false;
  Buffer<double> directions_;
  Buffer<double> state_sizes_;  // the magnitude of each state in the latest step
  Buffer<double> legendre_;     // of the latest step
  Buffer<double> errors_;
  double h_ = 0;
  double last_h_ = 0;  // zero at the start of an arc
};

}  // namespace costate::detail
