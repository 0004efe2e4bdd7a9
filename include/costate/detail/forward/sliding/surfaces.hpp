// The surfaces on which the field of a path may jump, measured at one point: how far each is, and which way it faces.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "costate/detail/derive/merge/named_trace.hpp"
#include "costate/detail/derive/sliding/normals.hpp"
#include "costate/detail/derive/sliding/thaw.hpp"
#include "costate/detail/model/functions/traced_function.hpp"

namespace costate::detail {

// Whether a solution can slide on the surface of this switch, or it tests for that surface with an ==.
inline bool is_border(const Switch& one) {
  return one.kind != SwitchKind::interval && one.kind != SwitchKind::edge && one.depends_on(set_of(Slot::state)) &&
         (one.may_jump || one.kind == SwitchKind::equality);
}

// The direction of a normal in (x, t, p). Two comparisons that are both at their level flip on the same surface if
// their normals are parallel, however each is written. That is told from their products with two generic vectors.
struct Bearing {
  Name states = 0;  // stands for the set of those that it has; zero if there are none
  double first = 0;
  double second = 0;

  // 1 if the normals are parallel, -1 if they are opposite, and otherwise 0.
  [[nodiscard]] int relative_to(const Bearing& other, double tolerance) const {
    const double a = first * other.second;
    const double b = second * other.first;
    if (states != other.states || !(std::abs(a - b) <= tolerance * (std::abs(a) + std::abs(b)))) {
      return 0;
    }
    return first * other.first + second * other.second > 0 ? 1 : -1;
  }
};

// The normal of a surface at one point.
struct Normal {
  Bearing bearing{};
  Indices states{};
  Buffer<double> by_state{};
  double by_time = 0;
};

template <Precision Scalar>
class Surfaces {
 public:
  [[gnu::cold]] Surfaces(Path<Scalar>& path, int serial_number)
      : path_(path),
        serial_number_(serial_number),
        states_(path.graph().outputs[0].size()),
        kernel_(derive(), Backend::interpreter),
        errors_(states_),
        arguments_(path.switches().size()),
        regions_(arguments_.size()),
        roundings_(arguments_.size()),
        conditions_(path.graphs().probe.outputs[1].size()),
        partials_(columns_.size()) {}

  // Those of a path of `dynamics`, which keeps them.
  static Surfaces& of(Path<Scalar>& path, TracedFunction<Scalar>& dynamics) {
    if (!path.surfaces()) {
      path.surfaces() = std::make_shared<Surfaces>(path, dynamics.new_serial_number());
    }
    return *path.surfaces();
  }

  [[nodiscard]] int serial_number() const { return serial_number_; }
  [[nodiscard]] const Indices& borders() const { return borders_; }
  const Graph& thawed() { return thawed_ ? *thawed_ : thawed_.emplace(thaw(path_.graphs())); }

  // If the path is one that can slide, the gate of each of its surfaces; see derive/sliding/sides.hpp.
  Indices& gates() { return gates_; }

  // The inputs include the regions. The calls below tell what was found.
  [[gnu::cold]] void measure(const Inputs<Scalar>& inputs) {
    for (std::size_t i = 0; i < states_; ++i) {
      errors_[i] = epsilon<Scalar> * std::abs(inputs.state[i]);
    }
    path_.kernel(Derived::switches)(inputs, {arguments_.data(), regions_.data()});
    path_.kernel(Derived::switch_rounding)(inputs, {{Slot::state_error, errors_.data()}}, {roundings_.data()});
    kernel_(inputs, {conditions_.data(), partials_.data()});
  }

  [[nodiscard]] double argument(std::size_t k) const { return arguments_[k]; }
  [[nodiscard]] double rounding(std::size_t k) const { return std::isfinite(roundings_[k]) ? roundings_[k] : 0; }
  [[nodiscard]] Scalar region(std::size_t k) const { return regions_[k]; }
  [[nodiscard]] const Buffer<Scalar>& conditions() const { return conditions_; }

  // Of a border.
  [[gnu::cold]] void read_normal(std::size_t k, Normal& normal) const {
    normal.bearing = {};
    normal.states.clear();
    normal.by_state.clear();
    normal.by_time = 0;
    for (std::size_t place = starts_[k]; place < starts_[k + 1]; ++place) {
      const std::uint32_t column = columns_[place];
      const double partial = partials_[place];
      normal.bearing.first += generic_weight(std::size_t{2} * column) * partial;
      normal.bearing.second += generic_weight(std::size_t{2} * column + 1) * partial;
      if (column == states_) {
        normal.by_time = partial;
      } else if (column < states_ && partial != 0) {
        normal.bearing.states += Digest().add(column, 1).high;
        normal.states.push_back(column);
        normal.by_state.push_back(partial);
      }
    }
  }

 private:
  // The outputs are the conditions of the branches and the normals of the borders, both in the frozen regions.
  [[gnu::cold]] Graph derive() {
    const Graph& probe = path_.graphs().probe;
    Indices switch_at(probe.size(), missing);
    for (std::uint32_t k = 0; k < probe.outputs[0].size(); ++k) {
      switch_at[probe.outputs[0][k]] = k;
    }
    Replay replay(probe);
    replay.run([&](NodeId id, const Real& copy) {
      return switch_at[id] == missing ? copy : replay.input(Slot::regions, switch_at[id]);
    });
    Normals normals(probe, replay.values(), states_, true);
    Reals partials;
    starts_.push_back(0);
    for (std::uint32_t k = 0; k < probe.outputs[0].size(); ++k) {
      if (const Node& comparison = probe.nodes[probe.outputs[0][k]]; is_border(path_.switches()[k])) {
        borders_.push_back(k);
        for (const auto& [column, partial] : normals.of(comparison.in[0], comparison.in[1])) {
          columns_.push_back(column);
          partials.push_back(partial);
        }
      }
      starts_.push_back(static_cast<std::uint32_t>(columns_.size()));
    }
    replay.output(replay[probe.outputs[1]]);
    replay.output(partials);
    return simplify(replay.graph());
  }

  Path<Scalar>& path_;
  int serial_number_;
  std::size_t states_;
  Indices borders_;
  Indices starts_;   // where the normal of each switch begins
  Indices columns_;  // of the entries of all normals
  Kernel<Scalar> kernel_;
  std::optional<Graph> thawed_;
  Indices gates_;
  Buffer<Scalar> errors_;
  Buffer<Scalar> arguments_;
  Buffer<Scalar> regions_;
  Buffer<Scalar> roundings_;
  Buffer<Scalar> conditions_;
  Buffer<Scalar> partials_;
};

}  // namespace costate::detail
