// The arguments of a kernel. A call names all that the kernel reads and writes, and nothing lasts to the next call:
//
//   kernel(inputs, {{Slot::seed, w}}, {state_cotangent, parameter_cotangent});
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

// A point at which a callable is evaluated. What the callable does not read may be null.
template <Precision Scalar>
struct Inputs {
  const Scalar* parameters = nullptr;
  const Scalar* constants = nullptr;
  // This counts the changes to those two, so that a kernel can keep what it has computed from them alone.
  const std::uint64_t* revision = nullptr;
  double time = not_a_number;
  const Scalar* state = nullptr;
  const Scalar* rate = nullptr;
  const Scalar* data = nullptr;
  const Scalar* regions = nullptr;
  const Scalar* box_noise = nullptr;

  // The same inputs at another point of a solution.
  [[nodiscard]] Inputs at(double t, const Scalar* x, const Scalar* xdot = nullptr) const {
    return {parameters, constants, revision, t, x, xdot, data, regions, box_noise};
  }

  [[nodiscard]] Inputs with_data(const Scalar* row) const {
    return {parameters, constants, revision, time, state, rate, row, regions, box_noise};
  }

  [[nodiscard]] Inputs with_regions(const Scalar* frozen) const {
    return {parameters, constants, revision, time, state, rate, data, frozen, box_noise};
  }

  // Returns null for the time, which is a number, and for the slots that are no part of a point.
  [[nodiscard]] const Scalar* vector(Slot slot) const {
    const std::array<const Scalar*, index_of(Slot::box_noise) + 1> vectors{state, parameters, nullptr, constants, data,
                                                                           rate,  nullptr,    regions, box_noise};
    return index_of(slot) < vectors.size() ? vectors[index_of(slot)] : nullptr;
  }

  [[nodiscard]] Scalar value(Slot slot, std::size_t index) const {
    return slot == Slot::time ? static_cast<Scalar>(time) : vector(slot)[index];
  }
};

// A further vector that a derived graph reads, such as a seed.
template <Precision Scalar>
struct SlotValues {
  Slot slot;
  const Scalar* values;
};

template <Precision Scalar>
using FurtherInputs = std::initializer_list<SlotValues<Scalar>>;

// Says where to write each output of the graph. They must not overlap the inputs.
template <Precision Scalar>
using Outputs = std::array<Scalar*, 3>;

// The code of a kernel reaches memory through a table of pointers: the slots, then the outputs, then its workspace.
inline constexpr std::uint32_t first_output_base = slot_count;
// One more output follows those of the caller; see vector_math.hpp.
inline constexpr std::uint32_t largest_angle_output = 3;
inline constexpr std::uint32_t output_count = largest_angle_output + 1;
inline constexpr std::uint32_t workspace_base = first_output_base + output_count;

// That table. It lives for one call of a kernel.
template <Precision Scalar>
class AddressTable {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): clearing the table would cost more than a small kernel
  [[gnu::always_inline]] AddressTable(const Inputs<Scalar>& inputs, FurtherInputs<Scalar> further,
                                      const Outputs<Scalar>& outputs)
      : time_(static_cast<Scalar>(inputs.time)), revision_(inputs.revision) {
    set(Slot::state, inputs.state);
    set(Slot::parameters, inputs.parameters);
    set(Slot::time, &time_);
    set(Slot::constants, inputs.constants);
    set(Slot::data, inputs.data);
    set(Slot::rate, inputs.rate);
    set(Slot::regions, inputs.regions);
    set(Slot::box_noise, inputs.box_noise);
#pragma GCC unroll 8
    for (const SlotValues<Scalar>& input : further) {
      set(input.slot, input.values);
    }
    set_output(0, outputs[0]);
    set_output(1, outputs[1]);
    set_output(2, outputs[2]);
  }

  AddressTable(const AddressTable&) = delete;
  AddressTable& operator=(const AddressTable&) = delete;
  ~AddressTable() = default;

  void set(Slot slot, const Scalar* values) {
    bases_[index_of(slot)] = const_cast<Scalar*>(values);
    given_ |= set_of(slot);
  }

  void set_output(std::size_t k, Scalar* values) { bases_[first_output_base + k] = values; }

  // A slot that was not given holds no valid address.
  void require(SlotSet read) const {
    if ((read & ~given_) != 0) [[unlikely]] {
      fail_missing_input();
    }
  }

  [[nodiscard]] Scalar* output(std::size_t k) const { return bases_[first_output_base + k]; }
  [[nodiscard]] Scalar** bases() { return bases_.data(); }
  [[nodiscard]] const std::uint64_t* revision() const { return revision_; }

 private:
  [[noreturn, gnu::cold, gnu::noinline]] static void fail_missing_input() {
    throw std::logic_error("costate: a kernel was called without an input that it reads");
  }

  std::array<Scalar*, workspace_base + 1> bases_;
  SlotSet given_ = 0;
  Scalar time_;
  const std::uint64_t* revision_;
};

// The slots that a graph reads.
inline SlotSet slots_read(const Graph& graph) {
  const List<bool> live = feeds_output(graph);
  SlotSet slots = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    slots |= live[id] && graph.nodes[id].op == Op::input ? set_of(graph.nodes[id].slot()) : 0;
  }
  return slots;
}

// Gives the two forms of a call to a class that has the member run(AddressTable&).
template <Precision Scalar, class Code>
class TakesArguments {
 public:
  [[gnu::always_inline]] void operator()(const Inputs<Scalar>& inputs, FurtherInputs<Scalar> further,
                                         const Outputs<Scalar>& outputs) {
    AddressTable<Scalar> addresses(inputs, further, outputs);
    static_cast<Code&>(*this).run(addresses);
  }

  [[gnu::always_inline]] void operator()(const Inputs<Scalar>& inputs, const Outputs<Scalar>& outputs) {
    (*this)(inputs, {}, outputs);
  }

 private:
  friend Code;
  TakesArguments() = default;
};

}  // namespace costate::detail
