// The forward pass: steps from the initial state to the end, adds up the costs, and keeps the solution within the
// memory allowed. Half of that is for the window, a quarter for checkpoints and a quarter for the arcs. A solution that
// outgrows the window is cut into blocks of its size, and later passes have each block computed again.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "costate/detail/forward/anchors.hpp"
#include "costate/detail/forward/hybrid_stepper.hpp"
#include "costate/detail/forward/observer.hpp"
#include "costate/detail/integrate/checkpoints.hpp"

namespace costate::detail {

template <Precision Scalar>
class ForwardPass final : private Recomputation {
 public:
  // `backward` is null unless the method is GradientMethod::backward_solve.
  ForwardPass(ForwardSolution<Scalar>& solution, std::unique_ptr<AnchoredRecomputation> backward)
      : solution_(solution),
        settings_(solution.settings()),
        stepper_(solution),
        floors_(solution),
        observer_(solution, floors_),
        x_(padded(solution.model().states())),
        backward_(std::move(backward)) {}

  [[nodiscard]] Work work() const { return backward_ ? stepper_.work() += backward_->work() : stepper_.work(); }
  [[nodiscard]] LinearSolver linear_solver() const { return stepper_.linear_solver(); }
  [[nodiscard]] std::size_t peak_bytes() const { return peak_bytes_; }
  [[nodiscard]] std::size_t peak_checkpoints() const { return peak_checkpoints_; }
  [[nodiscard]] const Purpose& purpose() const { return purpose_; }
  [[nodiscard]] bool solves_backwards() const { return backward_ && purpose_.storage == Storage::for_gradient; }

  // For a group: F of each member, or all the sums that MemberLanes asks for.
  [[nodiscard]] const Buffer<Scalar>& values_of_lanes() const { return observer_.sums_of_lanes(); }

  // How often the methods have been changed since solve().
  [[nodiscard]] int retreats() const { return retreats_; }

  void solve(const Values& p, const Purpose& purpose) {
    purpose_ = purpose;
    may_collocate_ = !solution_.model().lanes().is_group();
    retreats_ = 0;
    solution_.summary().has_floors = true;
    solve_again(p);
  }

  // Solves at p, for the purpose of the latest call of solve().
  void solve_again(const Values& p) {
    purpose_.share_of_rtol = 1;
    emphasis_.clear();
    solution_.begin(p);
    attempt();
  }

  // Solves again at the same p, when a derivative has found steps of collocation wanting. If they were only `too_long`,
  // collocation gets further chances, which cost far less than the other methods: first without slack and with a probe
  // throughout, then with shorter steps, and then with a probe that has this `emphasis`, unless that is empty.
  void retreat(bool too_long, const Buffer<double>& emphasis) {
    // A doubtful result is verified at a hundredth of rtol, and that must still be much tighter.
    constexpr double stricter = 0.1;
    // Steps that suit one faint parameter may fail another, which the next emphasis then adds.
    constexpr int most_retreats = 4;
    may_collocate_ = too_long;
    if (too_long && !was_lenient()) {
      if (purpose_.share_of_rtol == 1 && settings_.may_collocate(stricter)) {
        purpose_.share_of_rtol = stricter;
      } else {
        may_collocate_ = !emphasis.empty() && retreats_ < most_retreats;
        emphasis_.resize(emphasis.size());
        std::transform(emphasis.begin(), emphasis.end(), emphasis_.begin(), emphasis_.begin(),
                       [](double more, double earlier) { return std::max(more, earlier); });
      }
    }
    ++retreats_;
    attempt();
  }

  // Solves again at the same p, with steps that end at each time of `mesh`.
  void solve_on_mesh(std::span<const double> mesh, bool implicit_only = false) {
    stepper_.plan(mesh, implicit_only, std::nullopt);
    run();
  }

 private:
  [[nodiscard]] bool was_lenient() const {
    return retreats_ == 0 && (solution_.summary().first_probed > 0 || solution_.summary().slack.is_given());
  }

  // Whether it succeeds or fails, an attempt is repeated if its costs have read what lies below the floors.
  void attempt() {
    for (bool repeats = true; repeats;) {
      try {
        try_methods();
      } catch (const Error&) {
        if (floors_.drops_floors()) {
          continue;
        }
        throw;
      }
      repeats = floors_.drops_floors();
    }
  }

  // Whatever goes wrong in collocation, short of a pole, the other methods have the last word.
  void try_methods() {
    forget();
    solution_.summary().is_collocated = false;
    Purpose purpose = purpose_;
    purpose.emphasis = {emphasis_.data(), emphasis_.size()};
    purpose.changes =
        retreats_ > 0 && purpose.changes == Changes::by_adjoint ? Changes::of_parameters : purpose.changes;
    try {
      const bool collocates = may_collocate_ && settings_.may_collocate(purpose.share_of_rtol);
      stepper_.plan({}, false, collocates ? std::optional(purpose) : std::nullopt);
      run();
    } catch (const PoleError&) {
      throw;
    } catch (const Error& error) {
      // Each arc ends with a point. If most steps have ended an arc, no other method takes fewer.
      const bool is_cut_up =
          error.kind() == ErrorKind::too_many_steps && 3 * solution_.arcs().size() > solution_.end_piece();
      if (!solution_.summary().is_collocated || is_cut_up || floors_.is_in_doubt()) {
        throw;
      }
      ++retreats_;
      may_collocate_ = false;
      forget();
      solve_on_mesh({});
    }
  }

  void forget() {
    if (backward_) {
      backward_->forget();
    }
    stepper_.forget();
    peak_bytes_ = 0;
    peak_checkpoints_ = 0;
  }

  void run() {
    solution_.clear();
    size_blocks();
    checkpoints_.back_to(0);
    block_ = 0;
    floors_.start();
    observer_.start();
    stepper_.skip_unobserved(purpose_.storage == Storage::nothing);
    stepper_.start(false);
    while (fill_block()) {
      digest_window();
      if (purpose_.storage == Storage::everything) {
        fail(ErrorKind::limit, "the trajectory to be kept passes half of Options::memory at t = ", stepper_.time(),
             ", after ", solution_.end_piece(), " steps; raise it, or loosen rtol");
      }
      solution_.recompute_with(solves_backwards() ? static_cast<Recomputation&>(*backward_) : *this);
      leave_block();
    }
    last_block_ = block_;
    solution_.window().end_at(solution_.end_time());
    digest_window();
    summarize();
  }

  void summarize() {
    const CompiledModel<Scalar>& model = solution_.model();
    const Scalar* const y = stepper_.y();
    SolutionSummary<Scalar>& summary = solution_.summary();
    summary.excursion.measure();
    summary.final_state.assign(y, y + x_.size());
    summary.steps = solution_.end_piece();
    summary.excused_error = stepper_.excused_error();
    summary.value = observer_.sum();
    if (model.lanes().is_group()) {
      observer_.finish_lanes(y);
      return;
    }
    if (model.terminal_cost() != nullptr) {
      summary.value += floors_.measure(solution_.end_time(), y, [&](const Scalar* x) {
        return evaluate_finite(*model.terminal_cost(), solution_.fixed_inputs().at(solution_.end_time(), x));
      });
    }
    if (model.shape().integrals > 0) {
      summary.value += y[model.shape().state_width()];
      floors_.add_resolved(y[model.shape().state_width()]);
    }
    if (!std::isfinite(static_cast<Scalar>(summary.value))) {
      fail(ErrorKind::not_finite, "the sum of the costs overflows at t = ", solution_.end_time(), "; scale them down");
    }
  }

  void size_blocks() {
    const std::size_t piece = solution_.window().bytes_of_piece(
        std::max(settings_.methods.degree(), settings_.may_collocate() ? node_count : 0));
    // A step and a crossing may pass the end of the block and then of the overlap.
    const std::size_t spare = overlap + 2;
    const std::size_t fit = settings_.memory() / 2 / piece;
    if (fit <= spare) {
      fail(ErrorKind::limit, "Options::memory is ", settings_.memory(), " bytes, and this problem needs at least ",
           2 * (spare + 1) * piece, "; raise it");
    }
    block_size_ = settings_.options.checkpoints > 0 && purpose_.storage != Storage::everything ? 1 : fit - spare;
    block_size_ = solves_backwards() ? std::min(block_size_, AnchoredRecomputation::block_size) : block_size_;
    if (purpose_.storage == Storage::nothing) {
      constexpr std::size_t pieces_in_cache = 4;
      block_size_ = std::min(block_size_, pieces_in_cache);
    }
  }

  // Fills the window with one block, and returns whether another follows.
  bool fill_block() {
    while (!stepper_.has_finished() && solution_.window().pieces().size() < block_size_) {
      stepper_.step();
    }
    return !stepper_.has_finished();
  }

  void leave_block() {
    ++block_;
    if (!solves_backwards() && purpose_.storage != Storage::nothing) {
      save(block_);
    }
    solution_.move_window(solution_.end_piece());
  }

  void save(std::size_t block) {
    const auto count = static_cast<std::size_t>(settings_.options.checkpoints);
    const std::size_t fit = settings_.memory() / 4 / std::max<std::size_t>(checkpoints_.bytes_of_one(), 1);
    Snapshot& snapshot = checkpoints_.add(block, count > 0 ? std::min(count, fit) : fit);
    std::size_t piece = solution_.end_piece();
    snapshot.begin_saving();
    snapshot(piece);
    stepper_.save_or_restore(snapshot);
    measure_memory();
  }

  void measure_memory() {
    const std::size_t others =
        checkpoints_.size() * checkpoints_.bytes_of_one() + (solves_backwards() ? backward_->bytes() : 0);
    peak_bytes_ = std::max(peak_bytes_, solution_.window().bytes() + solution_.arcs().bytes() + others);
    peak_checkpoints_ = std::max(peak_checkpoints_, checkpoints_.size());
  }

  // Takes from the window what is needed only once: the observations, the extremes of the state, and the anchors of a
  // backward solve.
  void digest_window() {
    Excursion<Scalar>& excursion = solution_.summary().excursion;
    if (solution_.first_piece() == 0) {
      excursion.start(solution_.state(0), x_.size());
    }
    const std::size_t end = purpose_.storage == Storage::nothing ? 0 : solution_.end_piece();
    for (std::size_t piece = solution_.first_piece(); piece < end; ++piece) {
      excursion.add(solution_.state(piece));
    }
    observer_.read_window(stepper_.has_finished(), stepper_.time());
    if (solves_backwards()) {
      backward_->take_anchors();
    }
    measure_memory();
  }

  void rewind(bool backwards) override {
    backwards_ = backwards;
    if (!backwards || block_ != last_block_) {
      load(backwards ? last_block_ : 0);
    }
  }

  void visit(std::size_t arc, double t) override {
    while (backwards_ ? block_ > 0 && !solution_.has_reached(solution_.first_piece() + reach, arc, t)
                      : block_ < last_block_ && solution_.has_reached(next_block_piece_, arc, t)) {
      const std::size_t seam = backwards_ ? solution_.first_piece() : next_block_piece_;
      const double time = solution_.time(seam);
      std::copy_n(solution_.state(seam), x_.size(), x_.begin());
      load(backwards_ ? block_ - 1 : block_ + 1);
      if (seam != (backwards_ ? next_block_piece_ : solution_.first_piece()) || seam == solution_.end_piece() ||
          solution_.time(seam) != time || !std::equal(x_.begin(), x_.end(), solution_.state(seam))) {
        fail_to_repeat(time);
      }
    }
  }

  // Computes a block again from the latest checkpoint before it, together with the first pieces of the next.
  void load(std::size_t block) {
    Checkpoints::Checkpoint* const checkpoint = checkpoints_.back_to(block);
    std::size_t piece = 0;
    block_ = checkpoint == nullptr ? 0 : checkpoint->block;
    if (checkpoint == nullptr) {
      solution_.move_window(0);
      stepper_.start(true);
    } else {
      checkpoint->snapshot.begin_restoring();
      checkpoint->snapshot(piece);
      solution_.move_window(piece);
      stepper_.save_or_restore(checkpoint->snapshot);
    }
    while (fill_block() && block_ < block) {
      leave_block();
    }
    next_block_piece_ = solution_.end_piece();
    if (!backwards_ && block_ < last_block_) {
      save(block_ + 1);
    }
    while (!stepper_.has_finished() && solution_.end_piece() < next_block_piece_ + overlap) {
      stepper_.step();
    }
    measure_memory();
  }

  ForwardSolution<Scalar>& solution_;
  const Settings<Scalar>& settings_;
  HybridStepper<Scalar> stepper_;
  FloorWatch<Scalar> floors_;
  Observer<Scalar> observer_;
  Buffer<Scalar> x_;

  Purpose purpose_;
  Buffer<double> emphasis_;
  bool may_collocate_ = true;
  int retreats_ = 0;
  std::unique_ptr<AnchoredRecomputation> backward_;
  Checkpoints checkpoints_;
  std::size_t block_size_ = 0;  // in pieces
  std::size_t block_ = 0;       // in the window
  std::size_t last_block_ = 0;
  std::size_t next_block_piece_ = 0;
  bool backwards_ = true;
  std::size_t peak_bytes_ = 0;
  std::size_t peak_checkpoints_ = 0;
};

}  // namespace costate::detail
