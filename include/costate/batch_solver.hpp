#pragma once

#include <Eigen/Core>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/batch/dispatcher.hpp"

namespace costate {
namespace detail {

// Of residuals r with the Jacobian J.
template <std::same_as<double> Number>
struct Squares {
  double value = 0;                   // r' r / 2
  Eigen::VectorX<Number> gradient{};  // J' r
  Eigen::MatrixX<Number> matrix{};    // J' J
};

}  // namespace detail

// Solves a batch many times. It copies the batch, and keeps kernels and memory between calls.
template <Precision Scalar = double>
class BatchSolver {
  using Number = std::common_type_t<Scalar, double>;  // dependent, so that only programs that use it compile it
  using Point = Eigen::VectorX<Number>;
  using Square = Eigen::MatrixX<Number>;
  using Task = detail::Task<Scalar>;

 public:
  explicit BatchSolver(const Batch<Scalar>& batch, const Options& options = {}) {
    detail::Dispatcher<Scalar>::together(detail::Access::inside(batch).ranks.get(), [&] {
      detail::Access::inside(batch).problem->require_cost();
      dispatcher_ = std::make_unique<detail::Dispatcher<Scalar>>(batch, options);
      return batch.size();
    });
  }

  // For gradients() alone.
  template <int N, int M>
  explicit BatchSolver(const Problem<N, M, Scalar>& problem, const Options& options = {})
      : BatchSolver(detail::Access::make<Batch<Scalar>>(detail::batch_of_one(detail::Access::inside(problem))),
                    options) {}

  BatchSolver(const BatchSolver& other) : BatchSolver(other.batch(), other.options()) {}
  BatchSolver(BatchSolver&&) noexcept = default;
  BatchSolver& operator=(BatchSolver other) noexcept {
    dispatcher_ = std::move(other.dispatcher_);
    return *this;
  }
  ~BatchSolver() = default;

  [[nodiscard]] const Batch<Scalar>& batch() const { return dispatcher_->batch(); }
  [[nodiscard]] const Options& options() const { return dispatcher_->options(); }

  double value(const Values& p) {
    return reduce(p, detail::InLanes::value, 1,
                  [](Solver<Scalar>& solver, std::size_t, const Values& own, double* out) {
                    *out = solver.value(own);
                    return Stats();
                  })[0];
  }

  BatchGradient gradient(const Values& p) { return gradient_over(p, nullptr); }

  // Of these members alone, which may repeat.
  BatchGradient gradient(const Values& p, Subset members) { return gradient_over(p, &members.indices); }

  // Returns F and writes dF/dp, as optimisers expect.
  double operator()(const Values& p, Eigen::VectorXd& gradient_out) {
    BatchGradient result = gradient(p);
    gradient_out = std::move(result.gradient);
    return result.value;
  }

  // Row k of the parameters is for member k, or for the only member.
  template <class Derived>
  Gradients gradients(const Eigen::DenseBase<Derived>& parameters) {
    const detail::DataTable rows = detail::to_table(parameters);
    const auto count = static_cast<std::size_t>(rows.rows());
    Gradients result{Point(rows.rows()), Square(rows.rows(), rows.cols())};
    const auto receive = [&](std::size_t k, const double* row) {
      result.values.data()[k] = row[0];
      result.gradients.row(static_cast<Eigen::Index>(k)) = Point::Map(row + 1, rows.cols());
    };
    const Task task{detail::InLanes::gradient,
                    1 + m(),
                    count,
                    [&](std::size_t k) { return batch().size() == 1 ? 0 : k; },
                    {rows.data(), static_cast<std::size_t>(rows.size())},
                    true,
                    write_gradient,
                    receive};
    result.stats = dispatcher_->run(task, [&] {
      if (std::cmp_not_equal(rows.cols(), m()) || (batch().size() > 1 && count != batch().size())) {
        detail::misuse("the parameters are ", count, " x ", rows.cols(), ", expected ", m(), " columns",
                       batch().size() > 1 ? detail::text(" and ", batch().size(), " rows, one for each member") : "");
      }
      for (std::size_t k = 0; k < count; ++k) {
        if (const auto row = rows.row(static_cast<Eigen::Index>(k)); !row.template cast<Scalar>().allFinite()) {
          detail::require_finite<Scalar>(row, detail::text("in row ", k, ", p"));
        }
      }
    });
    return result;
  }

  Square hessian(const Values& p) {
    const auto size = static_cast<Eigen::Index>(m());
    const auto write = [=](Solver<Scalar>& solver, std::size_t, const Values& own, double* out) {
      Square::Map(out, size, size) = solver.hessian(own).template cast<Number>();
      return Stats();
    };
    return Square::Map(reduce(p, detail::InLanes::nothing, std::max<std::size_t>(m() * m(), 1), write).data(), size,
                       size);
  }

  // Of the least-squares costs whose noise is to be estimated, and then of those with a known sigma.
  std::array<detail::Squares<Number>, 2> squares(const Values& p, Jacobian jacobian) {
    const auto size = static_cast<Eigen::Index>(jacobian == Jacobian::none ? 0 : m());
    const Eigen::Index half = 1 + size + size * size;
    const auto write = [&](Solver<Scalar>& solver, std::size_t member, const Values& own, double* out) {
      const Residuals<Scalar> all = solver.residuals(own, jacobian);
      Eigen::Index first = 0;
      for (const detail::ObservationCost& cost : detail::Access::inside(batch()).observation_costs(member)) {
        const Point r = all.values.segment(first, cost.count_residuals()).template cast<Number>();
        const Square slopes = all.jacobian.middleRows(first, r.size()).template cast<Number>();
        double* const sums = out + (detail::Access::inside(batch()).knows_sigma(cost) ? half : 0);
        sums[0] += r.squaredNorm() / 2;
        Point::Map(sums + 1, size) += Point(slopes.transpose() * r);
        Square::Map(sums + 1 + size, size, size) += Square(slopes.transpose() * slopes);
        first += r.size();
      }
      return Stats();
    };
    const detail::Buffer<double> sums = reduce(p, detail::InLanes::nothing, static_cast<std::size_t>(2 * half), write);
    const auto read = [&](const double* first) {
      return detail::Squares<Number>{*first, Point::Map(first + 1, size), Square::Map(first + 1 + size, size, size)};
    };
    return {read(sums.data()), read(sums.data() + half)};
  }

  // After this, no result depends on earlier calls even in its last bits.
  void forget_pivots() { dispatcher_->forget_pivots(); }

 private:
  using Members = const std::span<const std::size_t>*;  // null for all

  [[nodiscard]] std::size_t m() const { return detail::Access::inside(batch()).problem->parameters; }

  static Stats write_gradient(Solver<Scalar>& solver, std::size_t /*member*/, const Values& p, double* out) {
    Gradient<Scalar> result = solver.gradient(p);
    *out = result.value;
    std::copy_n(result.gradient.data(), p.size(), out + 1);
    return std::move(result.stats);
  }

  BatchGradient gradient_over(const Values& p, Members members) {
    BatchGradient result;
    const detail::Buffer<double> sums = reduce(p, detail::InLanes::gradient, 1 + m(), write_gradient, members, &result);
    result.value = sums[0];
    result.gradient = detail::to_eigen(sums.data() + 1, m());
    return result;
  }

  // The sum or the mean of what `solve` writes. `details` receives the first entry of each member, and the work.
  detail::Buffer<double> reduce(const Values& p, detail::InLanes in_lanes, std::size_t width,
                                decltype(Task::solve) solve, Members members = nullptr,
                                BatchGradient* details = nullptr) {
    const std::size_t count = members == nullptr ? batch().size() : members->size();
    const double weight = batch().reduction() == Reduction::mean ? 1 / static_cast<double>(count) : 1;
    detail::Buffer<double> sums(width);
    Eigen::VectorXd values(count);
    const auto receive = [&](std::size_t k, const double* row) {
      detail::add_scaled(sums.data(), weight, row, width);
      values.data()[k] = row[0];
    };
    const Task task{in_lanes,
                    width,
                    count,
                    [=](std::size_t k) { return members == nullptr ? k : (*members)[k]; },
                    {p.begin(), p.size()},
                    false,
                    std::move(solve),
                    receive};
    const BatchStats stats = dispatcher_->run(task, [&] {
      detail::require_size(p, m(), "p");
      detail::require_finite<Scalar>(p, "p");
      detail::require_members(members, batch().size());
    });
    if (!detail::all_finite(sums.data(), width)) {
      detail::fail(ErrorKind::not_finite, "the sum over the batch overflows; scale the costs down");
    }
    if (details != nullptr) {
      *details = {.values = std::move(values), .stats = stats};
    }
    return sums;
  }

  std::unique_ptr<detail::Dispatcher<Scalar>> dispatcher_;
};

template <Precision Scalar>
BatchGradient gradient(const Batch<Scalar>& batch, const Values& p, const Options& options = {}) {
  return BatchSolver(batch, options).gradient(p);
}

// F and its gradient for each row of the parameters.
template <int N, int M, Precision Scalar, class Derived>
Gradients gradients(const Problem<N, M, Scalar>& problem, const Eigen::DenseBase<Derived>& parameters,
                    const Options& options = {}) {
  return BatchSolver(problem, options).gradients(parameters);
}

}  // namespace costate
