// Records the tangents of what a callable has just computed, in the trace that is running. A problem that is made from
// another gets the equations of its sensitivities in this way.
#pragma once

#include <cstddef>
#include <tuple>

#include "costate/detail/derive/forward_mode.hpp"
#include "costate/detail/trace/callable.hpp"

namespace costate::detail {

class TracedTangents {
 public:
  // The `results` were computed from the `arguments`, which must outlive this object.
  TracedTangents(const Arguments& arguments, const Reals& results) : arguments_(arguments) {
    std::tie(graph_, values_) = Recorder::active().so_far(results);
    is_live_ = feeds_output(graph_);
  }

  [[nodiscard]] const Graph& graph() const { return graph_; }

  // The tangents of the results, if the arguments have these.
  [[nodiscard]] Reals along(const Arguments& dots, Products products) const {
    Reals all(graph_.size());
    for (const Slot slot : {Slot::state, Slot::parameters, Slot::time, Slot::rate}) {
      for (std::size_t i = 0; i < dots[slot].size(); ++i) {
        // The reduction of a DAE passes constants for what its equations do not read.
        if (!Recorder::is_constant(arguments_[slot][i])) {
          all[Recorder::node(arguments_[slot][i])] = dots[slot][i];
        }
      }
    }
    record_tangents(graph_, is_live_, values_, products, all);
    return gather(all, graph_.outputs[0]);
  }

 private:
  const Arguments& arguments_;
  Graph graph_;
  Reals values_;
  List<bool> is_live_;
};

}  // namespace costate::detail
