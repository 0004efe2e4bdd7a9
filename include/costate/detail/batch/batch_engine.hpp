// What a BatchSolver does. Each call becomes a task that writes a row of numbers for each member. The dispatcher runs
// the task, and the rows are summed here in the order of the members, so the sum does not depend on who solved them.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <span>
#include <utility>

#include "costate/batch_results.hpp"
#include "costate/detail/base/pack.hpp"
#include "costate/detail/base/value_checks.hpp"
#include "costate/detail/batch/dispatcher.hpp"
#include "costate/detail/batch/squares.hpp"

namespace costate::detail {

template <Precision Scalar>
class BatchEngine {
 public:
  // The places of some members. A null pointer stands for all of them.
  using Members = const std::span<const std::size_t>*;

  BatchEngine(const BatchDefinition& batch, const Options& options) : dispatcher_(batch, options) {}

  [[nodiscard]] const Batch<Scalar>& batch() const { return dispatcher_.batch(); }
  [[nodiscard]] const Options& options() const { return dispatcher_.options(); }
  void forget_pivots() { dispatcher_.forget_pivots(); }

  double value(const Values& p) {
    const auto write = [](Solver<Scalar>& solver, std::size_t /*member*/, const Values& at, double* row) {
      *row = solver.value(at);
      return Stats();
    };
    return reduce(p, InLanes::value, 1, write).sums[0];
  }

  BatchGradient gradient(const Values& p, Members members) {
    Reduced reduced = reduce(p, InLanes::gradient, 1 + parameters(), write_gradient, members);
    return {reduced.sums[0], to_eigen(reduced.sums.data() + 1, parameters()), std::move(reduced.values), reduced.stats};
  }

  Gradients gradients(const DataTable& rows) {
    const auto count = static_cast<std::size_t>(rows.rows());
    Gradients result{Eigen::VectorXd(rows.rows()), Eigen::MatrixXd(rows.rows(), rows.cols())};
    const auto receive = [&](std::size_t k, const double* row) {
      result.values.data()[k] = row[0];
      for (std::size_t j = 0; j < parameters(); ++j) {
        result.gradients.data()[j * count + k] = row[1 + j];
      }
    };
    const Task<Scalar> task{.in_lanes = InLanes::gradient,
                            .width = 1 + parameters(),
                            .count = count,
                            .member = [&](std::size_t k) { return batch().size() == 1 ? 0 : k; },
                            .p = {rows.data(), static_cast<std::size_t>(rows.size())},
                            .p_for_each = true,
                            .solve = write_gradient,
                            .receive = receive};
    result.stats = dispatcher_.run(task, [&] { require_rows_of_parameters(rows); });
    return result;
  }

  Eigen::MatrixXd hessian(const Values& p) {
    const std::size_t entries = parameters() * parameters();
    const auto write = [=](Solver<Scalar>& solver, std::size_t /*member*/, const Values& at, double* row) {
      std::copy_n(solver.hessian(at).data(), entries, row);
      return Stats();
    };
    // A row is never empty, even for a problem without parameters.
    const Reduced reduced = reduce(p, InLanes::nothing, std::max<std::size_t>(entries, 1), write);
    const auto size = static_cast<Eigen::Index>(parameters());
    Eigen::MatrixXd matrix(size, size);
    std::copy_n(reduced.sums.data(), entries, matrix.data());
    return matrix;
  }

  // See sum_squares. A member's row holds each part as a value, a gradient and a matrix. It has only one part if
  // all costs of the batch belong to that.
  template <Precision Working>
  QuadraticPair<Working> squares(const Values& p, Jacobian jacobian) {
    using VectorX = Eigen::VectorX<Working>;
    using MatrixX = Eigen::MatrixX<Working>;
    const auto size = static_cast<Eigen::Index>(jacobian == Jacobian::none ? 0 : parameters());
    const Eigen::Index half = 1 + size + size * size;
    const bool has_known = definition().has_sigma(true);
    const bool has_both = has_known && definition().has_sigma(false);
    const auto write = [&](Solver<Scalar>& solver, std::size_t member, const Values& at, Working* row) {
      const Residuals<Scalar> all = solver.residuals(at, jacobian);
      Eigen::Index first = 0;
      for (const ObservationCost& cost : definition().observation_costs(member)) {
        const VectorX r = all.values.segment(first, cost.count_residuals()).template cast<Working>();
        const MatrixX slopes = all.jacobian.middleRows(first, r.size()).template cast<Working>();
        Working* const sums = row + (has_both && definition().knows_sigma(cost) ? half : 0);
        sums[0] += r.squaredNorm() / 2;
        VectorX::Map(sums + 1, size) += VectorX(slopes.transpose() * r);
        MatrixX::Map(sums + 1 + size, size, size) += MatrixX(slopes.transpose() * slopes);
        first += r.size();
      }
      return Stats();
    };
    const Reduced reduced = reduce(p, has_both ? InLanes::nothing : squares_in_lanes(jacobian),
                                   static_cast<std::size_t>(has_both ? 2 * half : half), write);
    const auto read = [&](const Working* part) {
      return Quadratic<Working>{*part, VectorX::Map(part + 1, size), MatrixX::Map(part + 1 + size, size, size)};
    };
    const Buffer<double> zeros(static_cast<std::size_t>(half));
    const double* const first = reduced.sums.data();
    if (has_both) {
      return {read(first), read(first + half)};
    }
    return {read(has_known ? zeros.data() : first), read(has_known ? first : zeros.data())};
  }

 private:
  struct Reduced {
    Buffer<double> sums;     // the sum or the mean of the rows
    Eigen::VectorXd values;  // the first entry of each row
    BatchStats stats{};
  };

  [[nodiscard]] const BatchDefinition& definition() const { return Access::inside(batch()); }
  [[nodiscard]] std::size_t parameters() const { return definition().problem->parameters; }

  // The answer is the same with and without a Jacobian, because a fit compares the values of both. A group sums J' J in
  // its own precision, for which float is too coarse.
  [[nodiscard]] InLanes squares_in_lanes(Jacobian jacobian) const {
    // A fit to fewer members is over before the kernels of a group have paid for themselves.
    constexpr std::size_t fewest_members = 32;
    // With more entries in dx/dp, the collocation of one member is as fast.
    constexpr std::size_t most_sensitivities = 32;
    const Definition& problem = *definition().problem;
    if (!std::same_as<Scalar, double> || jacobian == Jacobian::accurate || !problem.is_least_squares() ||
        batch().size() < fewest_members || problem.states * parameters() > most_sensitivities) {
      return InLanes::nothing;
    }
    return jacobian == Jacobian::none || parameters() == 0 ? InLanes::value : InLanes::normal_matrix;
  }

  static Stats write_gradient(Solver<Scalar>& solver, std::size_t /*member*/, const Values& p, double* row) {
    Gradient<Scalar> result = solver.gradient(p);
    *row = result.value;
    std::copy_n(result.gradient.data(), p.size(), row + 1);
    return std::move(result.stats);
  }

  void require_rows_of_parameters(const DataTable& rows) const {
    const auto count = static_cast<std::size_t>(rows.rows());
    const std::size_t members = batch().size();
    if (std::cmp_not_equal(rows.cols(), parameters()) || (members > 1 && count != members)) {
      misuse("the parameters are ", count, " x ", rows.cols(), ", expected ", parameters(), " columns",
             members > 1 ? text(" and ", members, " rows, one for each member") : "");
    }
    const auto is_finite = [](double entry) { return std::isfinite(static_cast<Scalar>(entry)); };
    for (std::size_t k = 0; k < count; ++k) {
      const double* const row = rows.data() + k * parameters();
      // The name of a row is put together only if a message needs it, since there may be very many rows.
      if (!std::all_of(row, row + parameters(), is_finite)) {
        require_finite<Scalar>(Buffer<double>(row, row + parameters()), text("in row ", k, ", p"));
      }
    }
  }

  // Lets `solve` write a row of `width` numbers for each of the members, all at the same p, and adds the rows up.
  Reduced reduce(const Values& p, InLanes in_lanes, std::size_t width, typename Task<Scalar>::Solve solve,
                 Members members = nullptr) {
    const std::size_t count = members == nullptr ? batch().size() : members->size();
    const double weight = definition().is_mean ? 1 / static_cast<double>(count) : 1;
    Reduced reduced{Buffer<double>(width), Eigen::VectorXd(static_cast<Eigen::Index>(count))};
    const auto receive = [&](std::size_t k, const double* row) {
      add_scaled(reduced.sums.data(), weight, row, width);
      reduced.values.data()[k] = row[0];
    };
    const Task<Scalar> task{.in_lanes = in_lanes,
                            .width = width,
                            .count = count,
                            .member = [=](std::size_t k) { return members == nullptr ? k : (*members)[k]; },
                            .p = {p.begin(), p.size()},
                            .p_for_each = false,
                            .solve = std::move(solve),
                            .receive = receive};
    reduced.stats = dispatcher_.run(task, [&] {
      require_size(p, parameters(), "p");
      require_finite<Scalar>(p, "p");
      require_members(members, batch().size());
    });
    if (!all_finite(reduced.sums.data(), width)) {
      fail(ErrorKind::not_finite, "the sum over the batch overflows; scale the costs down");
    }
    return reduced;
  }

  Dispatcher<Scalar> dispatcher_;
};

}  // namespace costate::detail
