// Finds the mode in which an arc begins. That is the mode of its first point, unless algebraic variables must first be
// made consistent, or a switch drives the state back and it may slide; see sliding/sliding.hpp.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "costate/detail/forward/sliding/sliding.hpp"
#include "costate/detail/integrate/integrator.hpp"

namespace costate::detail {

// Why an arc begins.
enum class Turn : std::uint8_t {
  flip,
  quick_flip,  // one of several in quick succession
  placement,   // the start of the span, or the jump of an event
  stop,        // The arc is the single point at which stop_when has ended the run.
};

// Switch k of the path has flipped without end, so the state cannot slide on it.
template <Precision Scalar>
[[noreturn]] void report_chatter(const CompiledModel<Scalar>& model, const Path<Scalar>& path, std::size_t k,
                                 double t) {
  const char* cause = "ever faster, or together with others, and the state does not slide on it alone;";
  if (model.is_implicit()) {
    cause =
        "because each side drives the state to the other, and these equations cannot slide: they are too many, or not "
        "linear in xdot and the algebraic variables, or have an `if` on one of those or a singular mass matrix; write "
        "them as dynamics, or";
  } else if (path.switches()[k].kind == SwitchKind::interval) {
    cause =
        "because each side drives the state to the other, and only a comparison can slide; write that step as one, or";
  }
  fail(ErrorKind::chattering, "chattering at t = ", t, ": ", path.describe_switch(k), " in ", model.dynamics_name(),
       " flips back and forth without end, ", cause, " smooth the switch, with tanh for example");
}

template <Precision Scalar>
class ModeFinder {
 public:
  ModeFinder(ForwardSolution<Scalar>& solution, Integrator<Scalar>& integrator)
      : solution_(solution), model_(solution.model()), integrator_(integrator) {}

  // The mode of the integrator's state, which may have to move. `rate` is that of the arc before, and for implicit
  // dynamics becomes that of this one. For `before` and `flipped` see Sliding::begin.
  Mode<Scalar> find(double t, Turn turn, const Mode<Scalar>& before, Scalar* rate, Indices& flipped) {
    model_.dynamics().foresee({model_.may_stop() ? not_a_number : solution_.span().end, solution_.end_piece()});
    is_entering_ = false;
    if (model_.is_implicit()) {
      return find_consistent(t, rate);
    }
    if (model_.reduction() != nullptr) {
      model_.reduction()->require_constraints(solution_.fixed_inputs().at(t, integrator_.y()));
    }
    if (!holds_surfaces(before)) {
      const Dynamics<Scalar> found = solution_.dynamics_at(t, integrator_.y(), rate);
      // A member of a group that reaches a surface is solved alone; see watches/side_watch.hpp.
      if (turn == Turn::stop || model_.lanes().is_group() ||
          !(turn == Turn::placement ? may_be_stranded(found, t) : may_slide(turn, before, found, t, flipped))) {
        return found.mode();
      }
    } else if (turn == Turn::stop) {
      regions_.assign(before.regions, before.regions + before.path->switches().size());
      return {before.path, regions_.data()};
    }
    const std::optional<Mode<Scalar>> held =
        sliding().begin(before, turn == Turn::placement ? jump_ : nullptr, t, integrator_.y(), flipped);
    is_entering_ = held.has_value();
    return held ? *held : solution_.dynamics_at(t, integrator_.y(), rate).mode();
  }

  // Comes before find() for an event.
  void note_jump(const Mode<Scalar>& before, TracedFunction<Scalar>& jump, const Inputs<Scalar>& inputs) {
    jump_ = holds_surfaces(before) ? &jump.select(inputs).path->graph() : nullptr;
  }

  // See Sliding for these two.
  [[nodiscard]] bool is_entering() const { return is_entering_ && sliding_->is_entering(); }
  Mode<Scalar> next(Indices& flipped) { return sliding_->next(flipped); }

  // Takes away the drift of a step in explicit dynamics, and returns whether the state has changed.
  bool correct(const Mode<Scalar>& mode) {
    const double t = integrator_.time();
    Scalar* const x = integrator_.y();
    const bool has_moved =
        model_.reduction() != nullptr && !model_.is_implicit() && solution_.settings().adaptive &&
        model_.reduction()->remove_drift(solution_.fixed_inputs().at(t, x), solution_.settings().rtol, x);
    return (holds_surfaces(mode) && sliding().correct(mode, t, x)) || has_moved;
  }

 private:
  // Algebraic variables that jump may flip further switches. If that goes on so long, it goes round in a circle.
  static constexpr int most_rounds_to_consistency = 20;

  Sliding<Scalar>& sliding() {
    if (!sliding_) {
      sliding_ = std::make_unique<Sliding<Scalar>>(solution_);
    }
    return *sliding_;
  }

  // The two tests below use only kernels that every solve has, so a model that does not slide compiles nothing for it.

  // Whether the new slope drives the state back across a switch that has flipped, or leaves it exactly there.
  bool may_slide(Turn turn, const Mode<Scalar>& before, const Dynamics<Scalar>& found, double t,
                 const Indices& flipped) {
    const List<Switch>& switches = before.path->switches();
    const auto can_hold = [&](std::uint32_t k) { return switches[k].may_jump && is_border(switches[k]); };
    if (std::none_of(flipped.begin(), flipped.end(), can_hold)) {
      return false;
    }
    if (has_own_case(*before.path) || (&found.path() != before.path && has_own_case(found.path()))) {
      return true;
    }
    read_arguments(solution_.dynamics(before), t, integrator_.y(), arguments_);
    // A crossing that lands exactly on u = 0 flips only one comparison of sign(u), and would leave it without a side.
    for (std::uint32_t k = 0; k < switches.size(); ++k) {
      if (arguments_[k] == 0 && can_hold(k) && std::ranges::count(flipped, k) == 0) {
        return true;
      }
    }
    look_along(found, solution_.dynamics(before), t);
    return std::any_of(flipped.begin(), flipped.end(), [&](std::uint32_t k) {
      const bool recedes = before.regions[k] == 0 ? later_[k] < arguments_[k] : later_[k] > arguments_[k];
      const bool rests = later_[k] == arguments_[k] && arguments_[k] != 0;
      return can_hold(k) && (turn == Turn::quick_flip || !(recedes || rests));
    });
  }

  // Whether the path has a case for a surface itself, beside those for its sides: by an ==, or by a second `if`.
  bool has_own_case(const Path<Scalar>& path) {
    const List<Switch>& switches = path.switches();
    const List<NodeIds>& probed = path.graphs().probe.outputs;
    const auto is_equality = [](const Switch& one) { return one.kind == SwitchKind::equality; };
    if (probed[1].size() < 2 && std::none_of(switches.begin(), switches.end(), is_equality)) {
      return false;
    }
    const auto is_branch = [&](std::size_t k) { return std::ranges::count(probed[1], probed[0][k]) > 0; };
    firsts_.clear();
    for (std::uint32_t k = 0; k < switches.size(); ++k) {
      const std::uint32_t first =
          is_border(switches[k]) ? firsts_.add(Digest().add(root_of(path.graphs().watch, k).name, 0).high, k) : k;
      if (first != k &&
          (is_equality(switches[first]) || is_equality(switches[k]) || (is_branch(first) && is_branch(k)))) {
        return true;
      }
    }
    return false;
  }

  // Whether the state is exactly on a surface where the model takes neither side, as with sign(0). If it leaves one
  // such surface at once, the flip that follows is enough.
  bool may_be_stranded(const Dynamics<Scalar>& found, double t) {
    const List<Switch>& switches = found.path().switches();
    if (std::none_of(switches.begin(), switches.end(), is_border)) {
      return false;
    }
    read_arguments(found, t, integrator_.y(), arguments_);
    const Graph& watch = found.path().graphs().watch;
    firsts_.clear();
    std::uint32_t sideless = missing;
    for (std::uint32_t k = 0; k < switches.size(); ++k) {
      if (arguments_[k] == 0 && is_border(switches[k])) {
        const std::uint32_t first = firsts_.add(Digest().add(root_of(watch, k).name, 0).high, k);
        if (first != k || switches[k].kind != SwitchKind::sign) {
          if (sideless != missing && sideless != first) {
            return true;
          }
          sideless = first;
        }
      }
    }
    if (sideless != missing) {
      look_along(found, found, t);
    }
    return sideless != missing && !(std::islessgreater(later_[sideless], Scalar{0}) && is_finite_);
  }

  void read_arguments(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, Buffer<Scalar>& arguments) {
    arguments.resize(dynamics.path().switches().size());
    regions_.resize(arguments.size());
    dynamics.path().kernel(Derived::switches)(dynamics.at(t, x), {arguments.data(), regions_.data()});
  }

  // Reads the arguments of the switches of `watched` a little way along the slope of `moving`.
  void look_along(const Dynamics<Scalar>& moving, const Dynamics<Scalar>& watched, double t) {
    const Span& span = solution_.span();
    const double way = std::sqrt(epsilon<Scalar>) * (span.end - span.start);
    x_.resize(model_.shape().width());
    moving.slope(t, integrator_.y(), nullptr, x_.data());
    is_finite_ = all_finite(x_.data(), x_.size());
    for (std::size_t i = 0; i < model_.states(); ++i) {
      x_[i] = integrator_.y()[i] + static_cast<Scalar>(way) * x_[i];
    }
    read_arguments(watched, span.clamp(t + way), x_.data(), later_);
  }

  Mode<Scalar> find_consistent(double t, Scalar* rate) {
    for (int round = 0; round <= most_rounds_to_consistency; ++round) {
      const Dynamics<Scalar> found = solution_.dynamics_at(t, integrator_.y(), rate);
      if (!make_consistent(found, t, rate)) {
        return found.mode();
      }
    }
    fail(ErrorKind::chattering, "no branch of implicit_dynamics has a consistent solution at t = ", t,
         "; check that its algebraic equations can be met on one side of each comparison");
  }

  // Returns whether the state has moved by more than the error of the steps, so that a switch may have flipped.
  bool make_consistent(const Dynamics<Scalar>& dynamics, double t, Scalar* rate) {
    Scalar* const x = integrator_.y();
    x_.assign(x, x + model_.states());
    const auto dynamics_at = [&](const Scalar* state) { return solution_.dynamics_at(t, state, rate); };
    const bool has_left_mode = solution_.algebraic_part()->make_consistent(dynamics, dynamics_at, t, x, rate);
    integrator_.set_rate(rate);
    const auto is_close = [&](Scalar a, Scalar b) {
      return std::abs(a - b) <= std::sqrt(solution_.settings().rtol) * (std::abs(a) + std::abs(b));
    };
    return has_left_mode || (!dynamics.path().switches().empty() && !std::equal(x_.begin(), x_.end(), x, is_close));
  }

  ForwardSolution<Scalar>& solution_;
  const CompiledModel<Scalar>& model_;
  Integrator<Scalar>& integrator_;
  std::unique_ptr<Sliding<Scalar>> sliding_;  // null until a solution may slide
  bool is_entering_ = false;                  // A pass that has failed may have left entries behind.
  const Graph* jump_ = nullptr;               // of the latest event
  Buffer<Scalar> x_;
  bool is_finite_ = true;  // the slope that was last looked along
  Buffer<Scalar> arguments_;
  Buffer<Scalar> later_;  // the arguments along that slope
  Buffer<Scalar> regions_;
  NameTable firsts_;  // the first switch with each root
};

}  // namespace costate::detail
