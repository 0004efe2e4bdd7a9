// What the adjoint and the tangents of collocation share. Both solve linear equations on the nodes of each forward
// step, by the kind of iteration that the step itself used.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <utility>

#include "costate/detail/collocation/stage_solver.hpp"
#include "costate/detail/forward/observation_lanes.hpp"
#include "costate/detail/sensitivity/trust/conditioning.hpp"
#include "costate/detail/sensitivity/trust/error_budget.hpp"

namespace costate::detail {

template <Precision Scalar>
class LinearStages {
 public:
  explicit LinearStages(ForwardSolution<Scalar>& solution) : solution_(solution) {}

  StepPoint& point() { return point_; }
  StageSolver& solver() { return solver_; }
  ErrorBudget& budget() { return budget_; }
  [[nodiscard]] const ErrorBudget& budget() const { return budget_; }
  [[nodiscard]] const Work& work() const { return work_; }
  [[nodiscard]] bool has_met_rounding() const { return floor_ == floor_of_rounding; }
  // The largest relative error that rounding has left in a step of this pass, beyond the tolerance.
  [[nodiscard]] double excused_error() const { return excused_error_; }

  void begin_pass(double rtol) {
    point_.take_parameters(solution_.parameters(), solution_.model().constants());
    rtol_ = rtol;
    floor_ = usual_floor;
    work_ = {};
    excused_error_ = 0;
    budget_.start(solution_.parameters().size());
  }

  // `choose` gives the kernels of the equations.
  template <std::invocable<PathKernels&> Choose>
  void enter(std::size_t arc, Choose choose) {
    point_.enter(solution_.arcs().mode(arc));
    solver_.enter(choose(point_.path()));
  }

  // Linearises the model at the nodes of a `part` of the piece at this place of the window. Returns the iteration that
  // suits it.
  Iteration load(std::size_t place, const Span& part) {
    const auto& piece = solution_.window().pieces()[place];
    const bool is_whole = part == Span{piece.begin, piece.end};
    point_.begin_step(part.start, part.end);
    if (!is_whole) {
      at_node_width([&]<std::size_t Bytes>(Width<Bytes>) {
        const NodePack<Bytes> offsets = (part.start - piece.begin) + point_.h() * NodePack<Bytes>::load(nodes.data());
        write_dense_basis<Bytes>(offsets * piece.inverse_length, 1, basis_.data());
      });
    }
    point_.read_piece(wide_piece(solution_.window(), place, wide_),
                      is_whole ? schemes().dense_to_nodes.data() : basis_.data());
    solver_.begin_step();
    ++work_.steps;
    work_.implicit_steps += piece.implicit ? 1U : 0U;
    if (piece.implicit && std::has_single_bit(work_.implicit_steps)) {
      find_fast_rates();
    }
    return piece.implicit ? Iteration::newton : Iteration::fixed_point;
  }

  // A verification tightens rtol against errors that are amplified. A faint derivative still needs only what was asked.
  [[nodiscard]] double budget_rtol() const { return std::max(rtol_, solution_.settings().options.rtol); }

  // At the end of a pass.
  bool keeps_budget() {
    if (work_.implicit_steps > 0) {
      find_fast_rates();
    }
    return budget_.is_kept(solution_.parameters(), budget_rtol());
  }

  // The latest step was not used.
  void count_rejection() {
    --work_.steps;
    ++work_.rejected_steps;
  }

  // `prepare(iteration, floor)` gives the solver its start, its guess, and sizes of at least `floor` times the largest.
  template <std::invocable<Iteration, double> Prepare>
  void solve(Iteration iteration, Prepare prepare) {
    prepare(iteration, floor_);
    while (!solver_.solve(iteration, share_of_rtol * rtol_, patience_for(iteration))) {
      if (iteration == Iteration::newton && std::exchange(floor_, floor_of_rounding) == floor_of_rounding) {
        abandon_collocation();
      }
      iteration = Iteration::newton;
      prepare(iteration, floor_);
    }
    work_ += solver_.take_work();
    excused_error_ = std::max(excused_error_, solver_.stalled_at());
  }

 private:
  // Errors of this iteration are not amplified as those of the state are.
  static constexpr double share_of_rtol = 0.05;
  // The step is given, so Newton's method goes on for as long as it makes headway.
  static constexpr Patience last_resort{.most_sweeps = 100, .first_sweeps = 16, .largest_ratio = 0.97};
  // Each unknown converges relative to itself, down to this share of the largest. One that is all rounding never does,
  // and raises the floor for the rest of the pass.
  static constexpr double usual_floor = 1e-30;
  static constexpr double floor_of_rounding = 1e-4;

  // In a very stiff step the slopes are small differences of large terms, and their rounding keeps the iteration from
  // its goal. The other methods meet the same rounding, so it is accepted up to this share of the accuracy required.
  static constexpr double share_for_rounding = 0.1;

  [[nodiscard]] Patience patience_for(Iteration iteration) const {
    Patience patience = iteration == Iteration::newton ? last_resort : Patience();
    if (iteration == Iteration::newton && has_met_rounding()) {
      patience.rounding = share_for_rounding * required_accuracy(0);
    }
    return patience;
  }

  // A rate may be fast in only a part of the run, so this is done now and then.
  [[gnu::noinline]] void find_fast_rates() {
    budget_.find_fast_rates(budget_rtol(),
                            [&](std::size_t k) { return point_.share_of_rates(k) * solution_.span().length(); });
  }

  ForwardSolution<Scalar>& solution_;
  StepPoint point_;
  StageSolver solver_{point_, true};
  Buffer<double> wide_;
  NodeMatrix basis_ = NodeMatrix(node_count * node_count);
  double rtol_ = 0;
  double floor_ = usual_floor;
  Work work_;
  double excused_error_ = 0;
  ErrorBudget budget_;
};

}  // namespace costate::detail
