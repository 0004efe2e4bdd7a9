// The point at which the equations of a step are evaluated, and the factors of Newton's method there. One step of the
// state and its probe share them, and so do all columns of the tangents.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "costate/detail/collocation/node_pack.hpp"
#include "costate/detail/collocation/path_kernels.hpp"

namespace costate::detail {

class StepPoint {
 public:
  // At the start of a pass. The kernels need these in double precision.
  template <Precision Scalar>
  void take_parameters(const Buffer<Scalar>& parameters, const Buffer<Scalar>& constants) {
    parameters_.assign(parameters.begin(), parameters.end());
    constants_.assign(constants.begin(), constants.end());
  }

  // At the start of an arc.
  template <Precision Scalar>
  void enter(const Mode<Scalar>& mode) {
    path_ = &PathKernels::of(*mode.path);
    regions_.assign(mode.regions, mode.regions + mode.path->switches().size());
    short_factors_.clear();
    solution_.resize(2 * path_->states() * node_count);
  }

  void begin_step(double t, double t_next) {
    h_ = t_next - t;
    inverse_h_ = 1 / h_;
    at_node_width([=, h = h_, times = times_.data()]<std::size_t Bytes>(Width<Bytes>) {
      using P = NodePack<Bytes>;
      // Each is counted from the end, so that the last is exact.
      (t_next - (1.0 - P::load(nodes.data())) * h).store(times);
    });
    has_factors_ = false;
  }

  [[nodiscard]] PathKernels& path() const { return *path_; }
  [[nodiscard]] Inputs<double> inputs() const {
    return {.parameters = parameters_.data(), .constants = constants_.data(), .regions = regions_.data()};
  }
  [[nodiscard]] double h() const { return h_; }
  [[nodiscard]] double inverse_h() const { return inverse_h_; }
  [[nodiscard]] const double* times() const { return times_.data(); }

  // The states at the nodes, followed for implicit dynamics by the rates.
  double* solution() { return solution_.data(); }

  // Takes them from the coefficients of a piece, given its basis at the nodes. Only a whole piece gives the rates.
  void read_piece(const double* r, const double* basis) {
    const std::size_t n = path_->states();
    read_at_nodes(r, n, padded(n), basis, solution());
    if (path_->is_implicit()) {
      at_node_width([=, slopes = schemes().dense_to_slopes.data(), factor = inverse_h_,
                     rates = solution() + n * node_count]<std::size_t Bytes>(Width<Bytes>) {
        for (std::size_t i = 0; i < n; ++i) {
          (factor * mix<Bytes>(slopes, r + padded(n) + i, padded(n))).store(rates + i * node_count);
        }
      });
    }
  }

  [[nodiscard]] bool has_factors() const { return has_factors_; }
  [[nodiscard]] const double* factors() const { return factors_.data(); }

  [[nodiscard]] NewtonKernels& newton() const {
    NewtonKernels* const kernels = path_->newton();
    if (kernels == nullptr) {
      abandon_collocation();
    }
    return *kernels;
  }

  // The largest change in the rate at which a state drives itself, for a relative change of one parameter. No units of
  // x or p enter it.
  double share_of_rates(std::size_t parameter) {
    constexpr double change = 0.01;
    const double value = std::exchange(parameters_[parameter], (1 + change) * parameters_[parameter]);
    Buffer<double> moved;
    write_jacobian(moved);
    parameters_[parameter] = value;
    write_jacobian(matrix_);
    double largest = 0;
    for (const std::uint32_t entry : newton().diagonal()) {
      largest = std::max(largest, std::abs(moved[entry] - matrix_[entry]));
    }
    return largest / change;
  }

  [[gnu::noinline]] void factor() {
    const NewtonKernels& kernels = newton();
    write_jacobian(matrix_);
    write_factors(inverse_h_, factors_);
    has_factors_ = true;
    is_constant_ = kernels.is_constant() && !path_->is_implicit();
    fastest_rate_ = 0;
    for (const std::uint32_t entry : kernels.diagonal()) {
      fastest_rate_ = std::max(fastest_rate_, std::abs(matrix_[entry]));
    }
  }

  // The calls below need factors.

  // Whether one correction solves the equations to rounding. The factors of a very stiff step lose digits.
  [[nodiscard]] bool is_exact() const {
    constexpr double most_stiffness = 1e3;
    return is_constant_ && fastest_rate_ * std::abs(h_) < most_stiffness;
  }

  // Lists the states that may have a mode which grows too fast for the step. It would be damped like one that decays,
  // but it gives a pivot another sign than a very short step does. Any single such mode shows so, and all of them if no
  // state inhibits another.
  void list_unstable_states(Indices& states) {
    const UnrolledLu& lu = newton().lu();
    const auto list = [&] {
      states.clear();
      for (std::size_t k = 0; k < lu.size(); ++k) {
        const bool usual = path_->is_implicit() ? lu.is_negative(short_factors_.data(), k) : h_ < 0;
        if (lu.is_negative(factors(), k) != usual) {
          states.push_back(lu.unknown(k));
        }
      }
    };
    if (path_->is_implicit() && short_factors_.empty()) {
      factor_short_step();
    }
    list();
    // Those signs seldom change along an arc.
    if (path_->is_implicit() && !states.empty()) {
      factor_short_step();
      list();
    }
  }

  // The rate at which a state of explicit dynamics drives itself.
  [[nodiscard]] double own_rate(std::size_t state) const { return std::abs(matrix_[newton().diagonal()[state]]); }

  // The largest of those.
  [[nodiscard]] double fastest_rate() const { return fastest_rate_; }

  // Multiplies the last two coefficients of each entry, so many `times`, by about (I - h J / 10)^-1. That leaves slow
  // modes alone, and shrinks stiff ones as a step does. Writes the sum of the magnitudes of the results.
  void damp(const double* legendre, int times, double* sizes) {
    const std::size_t numbers = path_->states() * node_count;
    if (zeros_.size() != numbers) {
      zeros_.assign(numbers, 0);
      damped_.assign(numbers, 0);
      turned_.resize(path_->states());
    }
    // They take the place of the real and the imaginary part for the first eigenvalue, which is nearly real.
    for (std::size_t k = 0; k < numbers; k += node_count) {
      Pack<double>(legendre[k + last_node]).store(&damped_[k]);
      Pack<double>(legendre[k + last_node - 1]).store(&damped_[k + shift_count]);
    }
    const double shift = eigenvalues[0] * std::abs(inverse_h_);
    double factor = 1;
    // A fast oscillation would be shrunk too, though it lasts. So no more is credited than the diagonal can explain,
    // and a second damping counts only if it has not turned the entry round, as it would turn an oscillation.
    double least_share = 1;
    for (int round = 1; round <= times; ++round) {
      newton().correction(false)({},
                                 {{Slot::unknowns, zeros_.data()},
                                  {Slot::seed, damped_.data()},
                                  {Slot::second_seed, zeros_.data()},
                                  {Slot::factors, factors()}},
                                 {damped_.data()});
      factor *= shift;
      least_share *= shift / (shift + fastest_rate_);
      for (std::size_t k = 0; k < numbers && (round == 1 || round % 2 == 0); k += node_count) {
        const double highest = legendre[k + last_node];
        const double next = legendre[k + last_node - 1];
        const bool has_turned = damped_[k] * highest + damped_[k + shift_count] * next < 0;
        double& size = sizes[k / node_count];
        turned_[k / node_count] = round > 1 && (has_turned || turned_[k / node_count]);
        if (!turned_[k / node_count]) {
          size = std::max(factor * (std::abs(damped_[k]) + std::abs(damped_[k + shift_count])),
                          least_share * (std::abs(highest) + std::abs(next)));
        }
      }
    }
  }

 private:
  // It is taken at the middle node, which is closest to all.
  void write_jacobian(Buffer<double>& matrix) {
    NewtonKernels& kernels = newton();
    point_.resize(2 * path_->states());
    matrix.resize(2 * kernels.entries());
    for (std::size_t i = 0; i < (path_->is_implicit() ? 2 : 1) * path_->states(); ++i) {
      point_[i] = solution_[i * node_count + middle_node];
    }
    kernels.jacobian()(inputs().at(times_[middle_node], point_.data(), point_.data() + path_->states()),
                       {matrix.data(), matrix.data() + kernels.entries()});
  }

  void write_factors(double inverse_h, Buffer<double>& factors) {
    factors.resize(newton().lu().numbers());
    newton().factor()(
        {}, {{Slot::of_step, matrix_.data()}, {Slot::factors, eigenvalues.data()}, {Slot::step_length, &inverse_h}},
        {factors.data()});
  }

  // A still shorter one would leave no digits in the pivots of algebraic equations.
  void factor_short_step() {
    constexpr double shorter = 1e6;
    double rate = shorter * std::abs(inverse_h_);
    for (std::size_t e = 0, entries = newton().entries(); e < entries; ++e) {
      rate = std::max(rate, matrix_[entries + e] == 0 ? 0 : std::abs(matrix_[e] / matrix_[entries + e]));
    }
    write_factors(std::copysign(rate, h_), short_factors_);
  }

  Buffer<double> parameters_;
  Buffer<double> constants_;
  Buffer<double> regions_;
  PathKernels* path_ = nullptr;

  double h_ = 0;
  double inverse_h_ = 0;
  Buffer<double> times_ = Buffer<double>(node_count);
  Buffer<double> solution_;

  bool has_factors_ = false;
  bool is_constant_ = false;
  double fastest_rate_ = 0;
  Buffer<double> point_;
  Buffer<double> matrix_;  // the entries of B, and then those of M
  Buffer<double> factors_;
  Buffer<double> short_factors_;  // of a very short step somewhere in this arc, or empty
  Buffer<double> damped_;
  Buffer<double> zeros_;
  List<bool> turned_;
};

}  // namespace costate::detail
