// Solves the equations of one step for its unknowns U at all nodes at once; see scheme.hpp. The state, the adjoint and
// the tangents each have such a solver. With K the slopes at the latest U, a sweep is
//
//   U = start + h A K                                              in fixed-point iteration, and
//   W += ((l / h) M + B)^-1 (T^-1 K - (l / h) W),  U = start + T W   in Newton's method.
//
// If the relative change d of U shrinks by the ratio q in each sweep, the error that is left is about  d q / (1 - q).
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/detail/collocation/step_point.hpp"
#include "costate/work.hpp"

namespace costate::detail {

enum class Iteration { fixed_point, newton };

// When an iteration gives up. By default that is soon, since the step can be shortened.
struct Patience {
  std::size_t most_sweeps = 24;
  // The first sweeps say little about convergence, since each may move unknowns that were still zero.
  std::size_t first_sweeps = 5;
  double largest_ratio = 0.6;  // of two changes after those
  // A relative change below this that has stopped falling is rounding, and counts as convergence.
  double rounding = 0;

  // `change` and `last` are the squares of the latest two changes. A change that is NaN ends the iteration.
  [[nodiscard]] bool gives_up(std::size_t sweeps, double change, double last) const {
    const double hopeful = sweeps <= first_sweeps ? infinity : largest_ratio * largest_ratio * last;
    return !(change <= hopeful) || sweeps == most_sweeps;
  }

  // `change` and `last` are the mean squares of the latest two relative changes.
  [[nodiscard]] bool is_rounding(double change, double last) const {
    return change > largest_ratio * largest_ratio * last && change <= rounding * rounding;
  }
};

class StageSolver {
 public:
  // Linear equations read the solution at `point`. The others write it.
  StageSolver(StepPoint& point, bool is_linear) : point_(point), is_linear_(is_linear) {}

  // The caller gives the kernels the further slots that its equations read.
  void set(Slot slot, const double* values) { table_.set(slot, values); }

  // At the start of each arc, after the point has entered it.
  void enter(StageKernels& kernels) {
    kernels_ = &kernels;
    scheme_ = kernels.is_adjoint() ? &schemes().adjoint : &schemes().forward;
    count_ = kernels.unknowns();
    for (Buffer<double>* buffer : {&coordinates_, &slopes_, &own_values_, &spare_}) {
      buffer->resize(2 * padded(count_) * node_count);
    }
    values_ = is_linear_ ? own_values_.data() : point_.solution();
    start_.resize(padded(count_));
    sizes_.resize(padded(count_));
    of_arc_.resize(kernels.arc_values());
    of_step_.resize(kernels.step_values() * node_count);
    integrands_.resize((std::max(kernels.outputs(1), kernels.outputs(2)) + pack_size) * node_count);
    const Inputs<double> fixed = point_.inputs();
    set(Slot::parameters, fixed.parameters);
    set(Slot::constants, fixed.constants);
    set(Slot::regions, fixed.regions);
    set(Slot::time, point_.times());
    set(Slot::state, point_.solution());
    set(Slot::rate, point_.solution() + point_.path().states() * node_count);
    set(Slot::unknowns, values_);
    set(Slot::of_arc, of_arc_.data());
    set(Slot::of_step, of_step_.data());
    table_.set_output(0, of_arc_.data());
    table_.set_output(1, integrands_.data());
    kernels.of_arc().run(table_);
  }

  // The values at the start of the step, and the sizes below which an unknown need not be accurate to itself.
  double* start() { return start_.data(); }
  double* sizes() { return sizes_.data(); }

  // After the point has begun the step.
  void begin_step() {
    if (NodeKernel* const kernel = kernels_->of_step()) {
      table_.set_output(0, of_step_.data());
      kernel->run(table_);
    }
  }

  // Guesses that nothing changes, or for fixed-point iteration that the slopes are these.
  void guess_zero() { std::fill_n(coordinates_.begin(), count_ * node_count, 0); }
  void guess_slopes(const double* slopes) { std::copy_n(slopes, count_ * node_count, coordinates_.begin()); }

  // Guesses from the coefficients of Legendre of the neighbouring step. Its length `old_h` is zero if there is none.
  void continue_from(const double* legendre, double old_h, Iteration iteration) {
    const bool is_newton = iteration == Iteration::newton;
    const double growth = point_.h() / old_h;
    if (old_h == 0 || (is_newton && point_.newton().is_constant())) {
      guess_zero();
    } else if (growth <= (is_newton ? farthest_in_newton : farthest_prediction)) {
      extrapolate(legendre, 1 / old_h, growth, iteration);
    } else {
      extrapolate(legendre, (is_newton ? std::min(1.0, 2 / growth) : 1) / old_h, 0, iteration);
    }
  }

  // Iterates from the guess until the relative error is below `goal`, and returns whether it got there.
  [[gnu::noinline]] bool solve(Iteration iteration, double goal, const Patience& patience = {}) {
    const bool is_newton = iteration == Iteration::newton;
    iteration_ = iteration;
    stalled_at_ = 0;
    goal = is_newton ? std::max(newton_margin * goal, rounding_of_newton) : goal;
    factor_ = is_newton ? 1 : point_.h();
    groups_ = is_newton ? kernels_->together() : kernels_->in_turn();
    correction_ = is_newton ? &point_.newton().correction(kernels_->is_adjoint()) : nullptr;
    table_.set_output(0, is_newton ? slopes_.data() : coordinates_.data());
    bool solved = false;
    if (!is_newton && groups_.size() == 1) {
      at_node_width([&]<std::size_t Bytes>(Width<Bytes>) { solved = iterate<Bytes, true>(goal, patience); });
    } else {
      at_node_width([&]<std::size_t Bytes>(Width<Bytes>) { solved = iterate<Bytes, false>(goal, patience); });
    }
    work_.evaluations += node_count * sweeps_;
    return solved;
  }

  // The calls below are for the latest solve.
  [[nodiscard]] Iteration iteration() const { return iteration_; }
  [[nodiscard]] std::size_t sweeps() const { return sweeps_; }
  // The relative change at which rounding has stopped the iteration short of its goal, or zero.
  [[nodiscard]] double stalled_at() const { return stalled_at_; }
  // A sweep in two turns counts twice.
  [[nodiscard]] std::size_t effort() const { return sweeps_ * groups_.size(); }

  // Eight numbers for each unknown; see StageBasis.
  void write_legendre(double* out) { mix_all(basis().to_legendre.data(), factor_, coordinates_.data(), count_, out); }
  const double* dense_coefficients() {
    mix_all(basis().to_dense.data(), factor_, coordinates_.data(), count_, spare_.data());
    return spare_.data();
  }

  // The second output of the equations, from the last sweep.
  double* integrands() { return integrands_.data(); }

  // The third, at the solution.
  double* conclude() {
    table_.set_output(0, integrands_.data());
    kernels_->conclusion().run(table_);
    return integrands_.data();
  }

  // The unknowns at the nodes, which conclude() and slopes() read.
  double* values() { return values_; }

  double* slopes() {
    table_.set_output(0, spare_.data());
    for (const StageGroup& group : groups_) {
      group.slopes->run(table_);
    }
    return spare_.data();
  }

  // The work since the last call.
  Work take_work() { return std::exchange(work_, {}); }

 private:
  // The ratio of two changes is not believed below this, and predicts nothing above that.
  static constexpr double least_ratio = 0.05;
  static constexpr double largest_ratio = 0.6;
  // Newton's method ends at this multiple of the goal. Most of what it leaves is in stiff modes, which later steps
  // damp.
  static constexpr double newton_margin = 10;
  // Its matrix T magnifies rounding, so it cannot reach a smaller goal than this.
  static constexpr double rounding_of_newton = 2e-13;
  // The slopes of a step are continued if the next is at most this many times as long. Beyond that they are held, and
  // in Newton's method they are also scaled down so as to move no further than in twice the old step.
  static constexpr double farthest_prediction = 2.5;
  static constexpr double farthest_in_newton = 1.5;
  // The matrix of nonlinear equations is made again when a sweep has moved the unknowns by more than this share.
  static constexpr double far_from_matrix = 0.3;

  [[nodiscard]] const StageBasis& basis() const {
    return iteration_ == Iteration::newton ? scheme_->shifted : scheme_->slopes;
  }

  // Guesses `weight` times the polynomial of the old slopes, on a step that is `growth` times as long as the old one.
  void extrapolate(const double* legendre, double weight, double growth, Iteration iteration) {
    // On this scale the old step runs from -1 to 1.
    const double begin = kernels_->is_adjoint() ? -1 - 2 * growth : 1;
    at_node_width([=, matrix = extrapolation_.data(), slopes = coordinates_.data(),
                   end = count_ * node_count]<std::size_t Bytes>(Width<Bytes>) {
      using P = NodePack<Bytes>;
      const std::array<P, node_count> basis = legendre_at(begin + 2 * growth * P::load(nodes.data()));
#pragma GCC unroll 8
      for (std::size_t k = 0; k < node_count; ++k) {
        (weight * basis[k]).store(matrix + k * node_count);
      }
      for (std::size_t k = 0; k < end; k += node_count) {
        mix<Bytes>(matrix, legendre + k).store(slopes + k);
      }
    });
    if (iteration == Iteration::newton) {
      mix_all(scheme_->slopes_to_shifted.data(), point_.h(), coordinates_.data(), count_, coordinates_.data());
    }
  }

  // Changes and their ratios are squared here, which spares a root in each sweep. The loop is short, and is compiled by
  // itself for the plainest case.
  template <std::size_t Bytes, bool IsPlain>
  [[gnu::always_inline]] bool iterate(double goal, const Patience& patience) {
    const std::span<const StageGroup> groups = IsPlain ? groups_.first(1) : groups_;
    const auto terms = static_cast<double>(node_count * count_);
    const double enough = goal * goal * terms;
    const double most = enough / (least_ratio * least_ratio);
    for (const StageGroup& group : groups) {
      update<Bytes, IsPlain, false>(group.unknowns);
    }
    double last = 0;
    for (std::size_t sweeps = 1;; ++sweeps) {
      NodePack<Bytes> squares;
      for (const StageGroup& group : groups) {
        group.slopes->run(table_);
        if (!IsPlain && correction_ != nullptr) {
          correct<Bytes>(!is_linear_ && last > far_from_matrix * far_from_matrix * terms);
        }
        squares = update<Bytes, IsPlain, true>(group.unknowns, squares);
      }
      // An unknown that has just left zero has changed by all of itself, and no more.
      const double change = std::min(squares.sum(), terms);
      const double limit =
          std::max(enough, std::min({std::sqrt(enough * last), most, largest_ratio * largest_ratio * last}));
      const bool is_exact = !IsPlain && correction_ != nullptr && point_.is_exact();
      if (!IsPlain && sweeps > 1 && change > limit && patience.is_rounding(change / terms, last / terms)) {
        sweeps_ = sweeps;
        stalled_at_ = std::sqrt(change / terms);
        return true;
      }
      if (is_exact || change <= limit || patience.gives_up(sweeps, change, last)) {
        sweeps_ = sweeps;
        if (is_exact && kernels_->has_integrands()) {
          groups[0].slopes->run(table_);  // since so far they are those of the guess
        }
        return change <= (is_exact ? terms : limit);
      }
      last = change;
    }
  }

  // Computes these unknowns from their coordinates, and adds the squares of their relative changes.
  template <std::size_t Bytes, bool IsPlain, bool Measures>
  [[gnu::always_inline]] NodePack<Bytes> update(const Indices& unknowns, NodePack<Bytes> squares = {}) {
    using P = NodePack<Bytes>;
    const double* const matrix = basis().to_nodes.data();
    const double* const coordinates = coordinates_.data();
    const double* const start = start_.data();
    const double* const sizes = sizes_.data();
    double* const values = values_;
    const P factor = factor_;
    for (std::size_t k = 0, count = unknowns.size(); k < count; ++k) {
      const std::size_t i = IsPlain ? k : unknowns[k];
      double* const place = values + i * node_count;
      const P value = start[i] + factor * mix<Bytes>(matrix, coordinates + i * node_count);
      if constexpr (Measures) {
        // The old values give the size, so that the division need not wait for the new ones.
        const P relative =
            (value - P::load(place)) * (1 / (sizes[i] + std::abs(place[0]) + std::abs(place[last_node])));
        squares += relative * relative;
      }
      value.store(place);
    }
    if (!IsPlain && kernels_->form() == StageForm::residuals) {
      mix_all(basis().to_slopes.data(), point_.inverse_h(), coordinates, count_, values + count_ * node_count);
    }
    return squares;
  }

  template <std::size_t Bytes>
  [[gnu::always_inline]] void correct(bool has_moved) {
    if (has_moved || !point_.has_factors()) {
      point_.factor();
      ++work_.factorizations;
    }
    const double* const matrix = scheme_->to_shifted.data();
    double* const residuals = slopes_.data();
    for (std::size_t k = 0, end = kernels_->outputs(0) * node_count; k < end; k += node_count) {
      mix<Bytes>(matrix, residuals + k).store(residuals + k);
    }
    // The residuals of implicit dynamics hold the rates already, and leave the second half of their slopes at zero.
    const double* const shifted =
        kernels_->form() == StageForm::slopes ? coordinates_.data() : residuals + count_ * node_count;
    // Each column of a tangent has the same matrix.
    for (std::size_t k = 0; k < count_ * node_count; k += point_.path().states() * node_count) {
      corrections_.set(Slot::unknowns, coordinates_.data() + k);
      corrections_.set(Slot::seed, residuals + k);
      corrections_.set(Slot::second_seed, shifted + k);
      corrections_.set(Slot::factors, point_.factors());
      corrections_.set_output(0, coordinates_.data() + k);
      correction_->run(corrections_);
    }
  }

  StepPoint& point_;
  bool is_linear_;
  AddressTable<double> table_{{}, {}, {}};
  AddressTable<double> corrections_{{}, {}, {}};
  StageKernels* kernels_ = nullptr;
  const Scheme* scheme_ = nullptr;
  std::size_t count_ = 0;  // of the unknowns

  // These are of the latest solve.
  Iteration iteration_ = Iteration::fixed_point;
  double factor_ = 0;  // of the coordinates
  std::span<StageGroup> groups_;
  NodeKernel* correction_ = nullptr;
  std::size_t sweeps_ = 0;
  double stalled_at_ = 0;
  Work work_;

  Buffer<double> start_;
  Buffer<double> sizes_;
  Buffer<double> of_arc_;
  Buffer<double> of_step_;
  Buffer<double> coordinates_;  // K or W
  Buffer<double> slopes_;       // K in Newton's method
  double* values_ = nullptr;    // U, and for implicit dynamics then its rates
  Buffer<double> own_values_;
  Buffer<double> integrands_;
  Buffer<double> spare_;
  NodeMatrix extrapolation_ = NodeMatrix(node_count * node_count);
};

}  // namespace costate::detail
