// The callables of a problem as graphs, with a cache of their kernels. The model has no current point, no current mode
// and no value of p: each evaluation is given its Inputs.
#pragma once

#include <Eigen/Core>
#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/integrate/system.hpp"
#include "costate/detail/model/definition.hpp"
#include "costate/detail/model/functions/traced_function.hpp"
#include "costate/detail/model/index_reduction.hpp"
#include "costate/detail/model/variation.hpp"

namespace costate::detail {

// The sum of scalar callables, as one.
inline Callable sum_of(List<Callable> terms, const char* name) {
  return {name, [terms = std::move(terms)](const Arguments& arguments) {
            Real sum;
            for (const Callable& term : terms) {
              sum += term.run(arguments)[0];
            }
            return Reals{sum};
          }};
}

template <Precision Scalar>
class CompiledModel {
 public:
  using Function = TracedFunction<Scalar>;

  // Each is null if the event has none.
  struct EventFunctions {
    Function* guard;
    Function* times;
    Function* jump;
  };

  // With `all_kinks`, every kink of the dynamics becomes a switch, at which steps are cut. For a group, the
  // definition is that of one member, except that its tables of data have a column for each lane.
  CompiledModel(Definition definition, Backend backend, bool all_kinks, const MemberLanes& lanes = {})
      : definition_(std::move(definition)),
        lanes_(lanes),
        backend_(backend),
        all_kinks_(all_kinks),
        is_implicit_(definition_.implicit),
        shape_{written_states(), definition_.running_costs.empty() ? 0U : lanes.count, 0, lanes.count},
        dynamics_name_(definition_.dynamics.name + (shape_.integrals == 0 ? "" : " or running_cost")),
        shared_(definition_.events.empty() ? 0 : parameters()) {
    for (const Constants& block : definition_.constants) {
      append(constants_, block.initial_values());
    }
    constants_.resize(constants_.size() * lanes.count);
    add_functions();
  }

  CompiledModel(const CompiledModel&) = delete;
  CompiledModel& operator=(const CompiledModel&) = delete;
  ~CompiledModel() = default;

  // Its data, its initial values and the constants may be replaced between solves. Its callables may not.
  [[nodiscard]] Definition& definition() { return definition_; }
  [[nodiscard]] const Definition& definition() const { return definition_; }
  [[nodiscard]] Buffer<Scalar>& constants() { return constants_; }
  [[nodiscard]] const Buffer<Scalar>& constants() const { return constants_; }

  // Makes this the model of the reduced problem, and keeps the definition as written. Whatever holds a function or a
  // size of the model must then be made anew.
  void reduce(std::unique_ptr<IndexReduction<Scalar>> reduction) {
    reduction_ = std::move(reduction);
    is_implicit_ = !reduction_->is_explicit();
    shape_.states = reduction_->states();
    functions_.clear();
    observation_costs_.clear();
    events_.clear();
    guards_ = nullptr;
    add_functions();
  }

  // Has implicit dynamics traced from `equations` from the next solve on, or as they were written if that is empty.
  void stand_in(Callable equations) { stand_in_ = std::move(equations); }
  [[nodiscard]] bool has_stand_in() const { return static_cast<bool>(stand_in_); }

  // Null unless the index has been reduced. The model may then have more states than its definition.
  [[nodiscard]] IndexReduction<Scalar>* reduction() const { return reduction_.get(); }

  // The sizes are those of all lanes together.
  [[nodiscard]] const MemberLanes& lanes() const { return lanes_; }
  [[nodiscard]] std::size_t states() const { return shape_.states; }
  [[nodiscard]] std::size_t written_states() const { return definition_.states * lanes_.count; }
  [[nodiscard]] std::size_t parameters() const { return definition_.parameters * lanes_.count_in(Slot::parameters); }
  [[nodiscard]] bool is_implicit() const { return is_implicit_; }
  [[nodiscard]] bool may_stop() const { return may_stop_; }  // by stop_when

  // Of the vector that is integrated: the state, and then the integral of the running cost if there is one.
  [[nodiscard]] Shape shape() const { return shape_; }

  // The dynamics and the running cost are one function, which messages call by this name.
  [[nodiscard]] Function& dynamics() const { return *dynamics_; }
  [[nodiscard]] const std::string& dynamics_name() const { return dynamics_name_; }

  // Each of these is null if the problem has none, or has plain numbers in its place.
  [[nodiscard]] Function* start() const { return start_; }
  [[nodiscard]] Function* end() const { return end_; }
  [[nodiscard]] Function* initial() const { return initial_; }
  [[nodiscard]] Function* terminal_cost() const { return terminal_cost_; }

  // The guards of all events as one function, or null if there are none.
  [[nodiscard]] Function* guards() const { return guards_; }

  [[nodiscard]] Function& observation_cost(std::size_t k) const { return *observation_costs_[k]; }
  [[nodiscard]] const EventFunctions& event(std::size_t k) const { return events_[k]; }

  [[nodiscard]] std::list<Function>& functions() { return functions_; }

  // The paths that have been compiled so far.
  [[nodiscard]] std::size_t traces() const {
    std::size_t count = 0;
    for (const Function& function : functions_) {
      count += function.compilations();
    }
    return count;
  }

  // To be called before each solve; see TracedFunction::expire.
  void expire() {
    shared_.expire();
    if (reduction_) {
      reduction_->expire();
    }
    for (Function& function : functions_) {
      function.expire();
    }
  }

  void forget_pivots() {
    for (Function& function : functions_) {
      function.forget_pivots();
    }
  }

 private:
  void add_functions() {
    const std::size_t initial_unknowns = definition_.initial.is_condition() ? written_states() : 0;
    List<Callable> outputs{equations(), reading(running_cost()), reading(all_guards())};
    if (reduction_) {
      outputs.push_back(reduction_->constraints());
    }
    dynamics_ = add({.outputs = std::move(outputs),
                     .states = states(),
                     .form = is_implicit() ? Form::implicit_dynamics : Form::explicit_dynamics});
    start_ = add_if_given(definition_.start.callable, 0);
    end_ = add_if_given(definition_.end.callable, 0);
    initial_ = add_if_given(definition_.initial.callable, initial_unknowns);
    if (!definition_.terminal_costs.empty()) {
      terminal_cost_ = add_if_given(reading(sum_of(definition_.terminal_costs, "terminal_cost")), states());
    }
    for (const ObservationCost& cost : definition_.observation_costs) {
      observation_costs_.push_back(add_if_given(reading(cost.callable), states(), cost.inputs().cols()));
    }
    for (const EventRule& event : definition_.events) {
      const Callable jump = reduction_ && event.jump ? reduction_->jump(event.jump) : event.jump;
      events_.push_back(
          {.guard = event.guard ? add({{reading(event.guard)}, states()}, true, Loops::as_written) : nullptr,
           .times = add_of_event(event.times_of_p, 0),
           .jump = add_of_event(jump, states(), event.data.cols())});
      may_stop_ = may_stop_ || !event.jump;
      if (event.guard && guards_ == nullptr) {
        guards_ = add({{reading(all_guards())}, states()}, false, Loops::as_written);
      }
    }
  }

  [[nodiscard]] Callable equations() const {
    if (!definition_.implicit) {
      return definition_.dynamics;
    }
    return reduction_ ? reduction_->dynamics()
                      : Callable{definition_.dynamics.name, [this](const Arguments& arguments) {
                                   return (stand_in_ ? stand_in_ : definition_.dynamics).run(arguments);
                                 }};
  }

  // A callable of the user's sees only the states that they wrote.
  [[nodiscard]] Callable reading(const Callable& written) const {
    return reduction_ ? reduction_->reading(written) : written;
  }

  // A group without a running cost has no output for it, since no caller has room for a zero from each lane.
  [[nodiscard]] Callable running_cost() const {
    if (lanes_.is_group() && shape_.integrals == 0) {
      return {"running_cost", [](const Arguments& /*arguments*/) { return Reals(); }};
    }
    return sum_of(definition_.running_costs, "running_cost");
  }

  // They are traced with the dynamics too, so that steps end at the switches inside them.
  [[nodiscard]] Callable all_guards() const {
    return {"a guard", [this](const Arguments& arguments) {
              Reals values;
              for (const EventRule& event : definition_.events) {
                if (event.guard) {
                  Recorder::active().rename(event.guard.name);
                  values.push_back(event.guard.run(arguments)[0]);
                }
              }
              return values;
            }};
  }

  // A guard must round alike by itself and among the others, whereas a loop may reorder its sums.
  enum class Loops { rolled, as_written };

  // There may be thousands of events, which each run a few times. So their callables share the parameters, and are
  // interpreted, which gives the same bits and takes no pages of machine code. In a group each run serves many members.
  Function* add(Signature signature, bool of_event = false, Loops loops = Loops::rolled) {
    of_event = of_event && !lanes_.is_group();
    signature.states /= lanes_.count;
    signature.data /= lanes_.count;
    signature.parameters = definition_.parameters;
    signature.lanes = lanes_;
    signature.all_kinks = all_kinks_;
    signature.constants = definition_.constants;
    signature.merges_paths = !of_event && !lanes_.is_group();
    SharedParameters* const shared = of_event && signature.outputs[0].is_adapted ? &shared_ : nullptr;
    return &functions_.emplace_back(std::move(signature), of_event ? Backend::interpreter : backend_,
                                    loops == Loops::rolled ? definition_.parts<Scalar>().loop_compiler : nullptr,
                                    shared);
  }

  Function* add_if_given(const Callable& callable, std::size_t states, Eigen::Index data = 0) {
    return callable ? add({{callable}, states, static_cast<std::size_t>(data)}) : nullptr;
  }

  Function* add_of_event(const Callable& callable, std::size_t states, Eigen::Index data = 0) {
    return callable ? add({{callable}, states, static_cast<std::size_t>(data)}, true) : nullptr;
  }

  Definition definition_;
  MemberLanes lanes_;
  Backend backend_;
  bool all_kinks_;
  bool is_implicit_;
  bool may_stop_ = false;
  Shape shape_;
  std::string dynamics_name_;
  Buffer<Scalar> constants_;
  SharedParameters shared_;
  std::unique_ptr<IndexReduction<Scalar>> reduction_;
  Callable stand_in_;
  std::list<Function> functions_;
  Function* dynamics_ = nullptr;
  Function* start_ = nullptr;
  Function* end_ = nullptr;
  Function* initial_ = nullptr;
  Function* terminal_cost_ = nullptr;
  Function* guards_ = nullptr;
  List<Function*> observation_costs_;
  List<EventFunctions> events_;
};

}  // namespace costate::detail
