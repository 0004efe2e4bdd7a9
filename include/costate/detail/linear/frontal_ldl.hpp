// Factors a symmetric indefinite matrix as L D L', where D has blocks of one or two rows, by the frontal method with
// threshold pivoting (Duff and Reid, The multifrontal solution of indefinite sparse symmetric linear equations, ACM
// TOMS 9, 1983).
//
// The caller gives each unknown a stage. A stage gathers its own unknowns and those that they touch in one dense front,
// eliminates its own, and hands the rest to the next stage. An unknown without a stable pivot is handed on too. If the
// stages form a chain, as the intervals of a mesh do, the work is in proportion to their number.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "costate/detail/base/list.hpp"
#include "costate/detail/base/pack.hpp"

namespace costate::detail {

struct MatrixEntry {
  // A vector constructs an entry in place. Copying one that was just written field by field stalls the processor.
  MatrixEntry(int i, int j, double entry) : row(i), column(j), value(entry) {}

  int row;
  int column;
  double value;
};

class FrontalLdl {
  using Index = Eigen::Index;
  using Column = Eigen::Map<const Eigen::VectorXd>;

 public:
  // An unknown with this stage is left out of the matrix, and its solution is zero.
  static constexpr int absent = -1;

  explicit FrontalLdl(std::vector<int> stages) : stage_of_(std::move(stages)), place_(stage_of_.size(), absent) {
    stages_.resize(static_cast<std::size_t>(std::ranges::max(stage_of_)) + 1);
    for (int i = 0; i < std::ssize(stage_of_); ++i) {
      if (stage_of_[i] != absent) {
        stages_[stage_of_[i]].own.push_back(i);
      }
    }
  }

  void clear() {
    for (Stage& stage : stages_) {
      stage.entries.clear();
    }
  }

  // Adds to an entry, and to its mirror image if it has one.
  void add(int row, int column, double value) {
    if (const int stage = std::min(stage_of_[row], stage_of_[column]); stage != absent) {
      stages_[stage].entries.emplace_back(row, column, value);
    }
  }

  // Factors the entries plus `diagonal`. It succeeds only if the matrix has a negative eigenvalue for each unknown from
  // `first_negative` on, and a positive one for each of the others.
  bool factor(const Eigen::VectorXd& diagonal, Index first_negative) {
    diagonal_ = diagonal;
    unknowns_.clear();
    done_ = 0;
    Index surplus = 0;  // of negative pivots over the unknowns that should have one
    const auto is_negative = [&](int i) { return i >= first_negative; };
    for (Stage& stage : stages_) {
      gather(stage);
      surplus += eliminate(stage) - std::count_if(unknowns_.begin(), unknowns_.begin() + done_, is_negative);
      // Later unknowns do not touch those that are gone, so only the ones in this front can make up for a surplus.
      if (surplus > std::count_if(unknowns_.begin() + done_, unknowns_.end(), is_negative)) {
        return false;
      }
      keep(stage);
    }
    return surplus == 0 && done_ == std::ssize(unknowns_);
  }

  // Solves, with iterative refinement where the pivots have cost digits.
  [[nodiscard]] Eigen::VectorXd solve(const Eigen::VectorXd& right) const {
    Eigen::VectorXd solution = substitute(right);
    double last = right.lpNorm<1>();
    const double goal = refinement_goal * last;
    for (int round = 0; round < most_refinements; ++round) {
      const Eigen::VectorXd rest = residual(right, solution);
      const double size = rest.lpNorm<1>();
      if (size <= goal || (round > 0 && !(2 * size < last))) {
        break;
      }
      last = size;
      solution += substitute(rest);
    }
    return solution;
  }

 private:
  // A pivot is stable if no entry of L exceeds the inverse of this.
  static constexpr double first_threshold = 1e-3;
  static constexpr double least_threshold = 1e-16;
  // A Newton step that is right to this share does not slow the iteration.
  static constexpr double refinement_goal = 1e-8;
  static constexpr int most_refinements = 4;
  // The columns of a front are padded to whole registers of the widest kind.
  static constexpr Index lanes = avx512_bytes / sizeof(double);

  // The inverse of a block of D.
  struct Pivot {
    Index size;
    double first;
    double mixed;
    double second;
  };

  struct Stage {
    std::vector<int> own;
    std::vector<MatrixEntry> entries;
    std::vector<int> unknowns;  // of the front, in the order of elimination
    std::vector<Pivot> pivots;
    std::vector<double> columns;  // of L D, each from below its pivot
  };

  double& at(Index row, Index column) { return front_.data()[column * stride_ + row]; }
  double& lower(Index i, Index j) { return at(std::max(i, j), std::min(i, j)); }
  Column below(Index column, Index first_row) {
    return {&at(0, column) + first_row, std::ssize(unknowns_) - first_row};
  }

  // Builds the lower triangle of the front. The unknowns that may be eliminated come first.
  void gather(const Stage& stage) {
    std::swap(front_, last_front_);
    const std::vector<int> last = std::exchange(unknowns_, {});
    const auto enter = [&](int i) {
      if (place_[i] == absent) {
        place_[i] = static_cast<int>(unknowns_.size());
        unknowns_.push_back(i);
      }
    };
    std::ranges::for_each(stage.own, enter);
    std::for_each(last.begin() + done_, last.begin() + (last.empty() ? 0 : ready_), enter);
    ready_ = std::ssize(unknowns_);
    std::for_each(last.begin() + done_, last.end(), enter);
    for (const MatrixEntry& entry : stage.entries) {
      enter(entry.row);
      enter(entry.column);
    }
    const Index last_stride = std::exchange(stride_, (std::ssize(unknowns_) + lanes - 1) / lanes * lanes);
    front_.resize(static_cast<std::size_t>(stride_) * unknowns_.size());
    std::fill(front_.begin(), front_.end(), 0.0);
    for (const int i : stage.own) {
      at(place_[i], place_[i]) = diagonal_[i];
    }
    for (const MatrixEntry& entry : stage.entries) {
      lower(place_[entry.row], place_[entry.column]) += entry.value;
    }
    for (Index j = done_; j < std::ssize(last); ++j) {
      for (Index i = j; i < std::ssize(last); ++i) {
        lower(place_[last[i]], place_[last[j]]) += last_front_.data()[j * last_stride + i];
      }
    }
    for (const int i : unknowns_) {
      place_[i] = absent;
    }
    done_ = 0;
  }

  // Tries each unknown in turn until none has a stable pivot. Returns the number of negative eigenvalues found.
  Index eliminate(Stage& stage) {
    stage.pivots.clear();
    Index negatives = 0;
    threshold_ = first_threshold;
    for (Index before = -1; before < done_ || relax();) {
      before = done_;
      for (Index untried = ready_; done_ < untried;) {
        const Pivot pivot = choose_pivot();
        if (pivot.size == 0) {
          exchange(done_, --untried);
          continue;
        }
        const bool is_definite = pivot.size == 1 || pivot.first * pivot.second > pivot.mixed * pivot.mixed;
        negatives += is_definite ? (pivot.first < 0 ? pivot.size : 0) : 1;
        update(pivot);
        done_ += pivot.size;
        stage.pivots.push_back(pivot);
      }
    }
    return negatives;
  }

  // One large entry in a later unknown can spoil all pivots. Handing them all on would make every further front larger,
  // so the threshold gives way once they outnumber the later unknowns.
  bool relax() {
    threshold_ *= first_threshold;
    return ready_ - done_ > std::ssize(unknowns_) - ready_ && threshold_ > least_threshold;
  }

  double largest_below(Index column, Index first_row) {
    return first_row < std::ssize(unknowns_) ? below(column, first_row).cwiseAbs().maxCoeff() : 0;
  }

  // Takes the next unknown alone, or else with the one that it is tied to most strongly.
  Pivot choose_pivot() {
    const Index k = done_;
    const double a = at(k, k);
    if (std::abs(a) > threshold_ * largest_below(k, k + 1)) {
      return {1, 1 / a, 0, 0};
    }
    if (k + 1 == ready_) {
      return {};
    }
    const double* const column = &at(0, k);
    exchange(k + 1, std::ranges::max_element(column + k + 1, column + ready_, {}, [](double x) {
                      return std::abs(x);
                    }) - column);
    const double b = at(k + 1, k);
    const double c = at(k + 1, k + 1);
    const double determinant = a * c - b * b;
    const double first = largest_below(k, k + 2);
    const double second = largest_below(k + 1, k + 2);
    const double growth =
        std::max({std::abs(c) * first + std::abs(b) * second, std::abs(b) * first + std::abs(a) * second, b * b});
    if (std::abs(determinant) > threshold_ * growth) {
      return {2, c / determinant, -b / determinant, a / determinant};
    }
    return {};
  }

  // Exchanges two unknowns of the front, with i <= j.
  void exchange(Index i, Index j) {
    if (i == j) {
      return;
    }
    std::swap(unknowns_[i], unknowns_[j]);
    std::swap(at(i, i), at(j, j));
    for (Index k = 0; k < i; ++k) {
      std::swap(at(i, k), at(j, k));
    }
    for (Index k = i + 1; k < j; ++k) {
      std::swap(at(k, i), at(j, k));
    }
    std::swap_ranges(&at(j, i) + 1, &at(0, i) + unknowns_.size(), &at(j, j) + 1);
  }

  // Subtracts the pivot's share from the rest of the front. It works on whole registers, and so also writes just above
  // the diagonal, where nothing is read.
  void update(const Pivot& pivot) {
    at_processor_width(
        [ pivot, front = front_.data(), stride = stride_, k = done_,
          size = std::ssize(unknowns_) ]<std::size_t Bytes>(Width<Bytes>) __attribute__((always_inline)) {
          constexpr Index count = Bytes / sizeof(double);
          using Register = Pack<double, count, Bytes>;
          const double* const first = front + k * stride;
          const double* const second = first + (pivot.size - 1) * stride;
          for (Index j = k + pivot.size; j < size; ++j) {
            if (first[j] == 0 && second[j] == 0) {
              continue;
            }
            const Register a = pivot.first * first[j] + pivot.mixed * second[j];
            const Register b = pivot.mixed * first[j] + pivot.second * second[j];
            double* const column = front + j * stride;
            for (Index i = j & -count; i < size; i += count) {
              (Register::load(column + i) - a * Register::load(first + i) - b * Register::load(second + i))
                  .store(column + i);
            }
          }
        },
        bytes_);
  }

  void keep(Stage& stage) {
    stage.unknowns = unknowns_;
    stage.columns.clear();
    Index k = 0;
    for (const Pivot& pivot : stage.pivots) {
      for (const Index end = k + pivot.size; k < end; ++k) {
        stage.columns.insert(stage.columns.end(), &at(0, k) + end, &at(0, k) + unknowns_.size());
      }
    }
  }

  [[nodiscard]] Eigen::VectorXd substitute(Eigen::VectorXd x) const {
    for (Index i = 0; i < x.size(); ++i) {
      x[i] = stage_of_[i] == absent ? 0 : x[i];
    }
    Eigen::VectorXd local(x.size());
    const auto on_front = [&](const Stage& stage, auto sweep) {
      const Index size = std::ssize(stage.unknowns);
      std::ranges::transform(stage.unknowns, local.data(), [&](int i) { return x[i]; });
      sweep(stage, local.head(size));
      for (Index i = 0; i < size; ++i) {
        x[stage.unknowns[i]] = local[i];
      }
    };
    for (const Stage& stage : stages_) {
      on_front(stage, sweep_down);
    }
    std::for_each(stages_.rbegin(), stages_.rend(), [&](const Stage& stage) { on_front(stage, sweep_up); });
    return x;
  }

  // Applies the inverses of L and D.
  static void sweep_down(const Stage& stage, Eigen::VectorBlock<Eigen::VectorXd> x) {
    const double* column = stage.columns.data();
    Index k = 0;
    for (const Pivot& pivot : stage.pivots) {
      const Index last = k + pivot.size - 1;
      const Index rest = x.size() - last - 1;
      const double a = pivot.first * x[k] + pivot.mixed * x[last];
      const double b = pivot.mixed * x[k] + pivot.second * x[last];
      x.tail(rest) -= a * Column(column, rest) + b * Column(column + (last - k) * rest, rest);
      x[last] = b;
      x[k] = a;
      column += pivot.size * rest;
      k += pivot.size;
    }
  }

  // Applies the inverse of L'.
  static void sweep_up(const Stage& stage, Eigen::VectorBlock<Eigen::VectorXd> x) {
    const double* column = stage.columns.data() + stage.columns.size();
    Index k = 0;
    for (const Pivot& pivot : stage.pivots) {
      k += pivot.size;
    }
    std::for_each(stage.pivots.rbegin(), stage.pivots.rend(), [&](const Pivot& pivot) {
      const Index rest = x.size() - k;
      k -= pivot.size;
      column -= pivot.size * rest;
      const double a = x.tail(rest).dot(Column(column, rest));
      const double b = pivot.size == 2 ? x.tail(rest).dot(Column(column + rest, rest)) : 0;
      x[k] -= pivot.first * a + pivot.mixed * b;
      x[k + pivot.size - 1] -= pivot.mixed * a + pivot.second * b;
    });
  }

  [[nodiscard]] Eigen::VectorXd residual(const Eigen::VectorXd& right, const Eigen::VectorXd& x) const {
    Eigen::VectorXd rest = Eigen::VectorXd::Zero(x.size());
    for (const Stage& stage : stages_) {
      for (const int i : stage.own) {
        rest[i] += right[i] - diagonal_[i] * x[i];
      }
      for (const auto& [row, column, value] : stage.entries) {
        rest[row] -= value * x[column];
        rest[column] -= row == column ? 0 : value * x[row];
      }
    }
    return rest;
  }

  std::vector<int> stage_of_;
  std::vector<int> place_;  // of each unknown in the front that is being gathered
  std::vector<Stage> stages_;
  Eigen::VectorXd diagonal_;
  std::vector<int> unknowns_;  // of the front
  Buffer<double> front_;
  Buffer<double> last_front_;
  double threshold_ = first_threshold;
  Index stride_ = 0;
  Index done_ = 0;   // the unknowns before this place are eliminated
  Index ready_ = 0;  // those before this place may be
  std::size_t bytes_ = processor_bytes();
};

}  // namespace costate::detail
