// What the stepper asks about the events of a problem. It is implemented in event_queue.hpp, which only a program that
// declares an event compiles.
#pragma once

#include <cstddef>
#include <optional>

#include "costate/detail/base/snapshot.hpp"
#include "costate/detail/forward/arc.hpp"
#include "costate/detail/integrate/flip_locator.hpp"
#include "costate/detail/model/dynamics.hpp"

namespace costate::detail {

// What the search along the latest step has found.
struct GuardSearch {
  std::optional<Flip> crossing{};  // the first that fires
  bool is_too_long = false;        // the step takes too much of a soft landing at once
  bool may_land = false;           // it ends so near a zero that a soft landing may be due
};

template <Precision Scalar>
class EventSource {
 public:
  virtual ~EventSource() = default;

  virtual void start(double t, const Scalar* x) = 0;
  virtual void save_or_restore(Snapshot& snapshot) = 0;

  // Of the next timed event.
  [[nodiscard]] virtual std::optional<double> next_time() const = 0;

  // Searches the last piece of the solution, a step of these dynamics, from its start to `until`.
  virtual GuardSearch search(const Dynamics<Scalar>& dynamics, const Span& step, double until) = 0;

  // The step that was searched has been dropped.
  virtual void undo_search() = 0;

  [[nodiscard]] virtual bool has_guards() const = 0;

  // Begins an instant: lists the events that fire at this point, and returns whether there are any. With
  // `in_black_box`, a black box jumps here.
  virtual bool begin_instant(const Dynamics<Scalar>& dynamics, double t, const Scalar* x, const Scalar* rate,
                             bool in_black_box) = 0;

  // Algebraic variables jump with the model. Lists the events whose guards they have carried across zero, when the
  // switch `flipped` of the mode `before` flipped or, without one, a black box jumped.
  virtual void add_switched(double t, const Scalar* x, const Mode<Scalar>& before,
                            std::optional<std::size_t> flipped) = 0;

  // Takes the next event of this instant from the list.
  virtual std::optional<Firing<Scalar>> take_next() = 0;

  // Lists the events that this jump has set off. `origin` is the arc whose event decides the time of them all.
  virtual void add_consequences(const Firing<Scalar>& firing, std::size_t origin, double t, const Scalar* x) = 0;

  virtual void end_instant(double t, const Scalar* x, bool after_event) = 0;
};

}  // namespace costate::detail
