// A graph without calls, ready to run on many points at once: as machine code for SIMD registers, or
// on an interpreter that loops over the points.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "costate/backend.hpp"
#include "costate/detail/compile/find_back_end.hpp"
#include "costate/detail/compile/interleave.hpp"
#include "costate/detail/compile/schedule.hpp"
#include "costate/detail/compile/vector_math.hpp"
#include "costate/detail/derive/last_bits.hpp"

namespace costate::detail {

// The number of lanes is a multiple of this.
template <Precision Scalar>
inline constexpr std::size_t fewest_lanes = narrowest_lane_bytes / sizeof(Scalar);

template <Precision Scalar>
class LaneKernel : public TakesArguments<Scalar, LaneKernel<Scalar>> {
 public:
  LaneKernel(const Graph& graph, Backend backend, Lanes lanes)
      : lanes_(lanes), slots_read_(slots_read(graph)), program_(schedule(graph)) {
    if (const BackEnd back_end = find_back_end(backend); back_end.has_vectors()) {
      compile(graph, back_end);
    }
  }

  [[nodiscard]] bool is_native() const { return entry_ != nullptr; }

#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  void
  run(AddressTable<Scalar>& addresses) {
    addresses.require(slots_read_);
    if (entry_ != nullptr) [[likely]] {
      addresses.set_workspace(registers_.data());
      addresses.set_output(largest_angle_output, angles_.data());
      entry_(addresses.bases(), &lanes_.count);
    }
    if (entry_ == nullptr || (!angles_.empty() && has_large_angle())) {
      interpret(addresses);
    }
  }

 private:
  static VectorMath math() { return VectorMath(std::same_as<Scalar, float>); }

  [[nodiscard, gnu::noinline]] bool has_large_angle() const {
    return *std::max_element(angles_.begin(), angles_.end()) > math().largest_angle();
  }

  static void spread(const Buffer<double>& values, std::size_t width, Buffer<Scalar>& workspace) {
    for (const double value : values) {
      workspace.resize(workspace.size() + width, static_cast<Scalar>(value));
    }
  }

  [[gnu::noinline]] void interpret(AddressTable<Scalar>& addresses) {
    const std::size_t count = lanes_.count;
    if (workspace_.empty()) {
      spread(program_.workspace, count, workspace_);
      broadcasts_.resize(3 * count);
    }
    addresses.set_workspace(workspace_.data());
    const auto address = [&](Place place) {
      return addresses.bases()[place.base] + place.index * (place.base == workspace_base ? count : lanes_.stride);
    };
    for (const Instruction& instruction : program_.instructions) {
      const auto at = [&](std::size_t k) -> const Scalar* {
        const Place place = instruction.in[k];
        return lanes_.shares(place)
                   ? std::fill_n(broadcasts_.data() + k * count, count, addresses.bases()[place.base][place.index]) -
                         count
                   : address(place);
      };
      const Scalar* const a = at(0);
      const Scalar* const b = at(1);
      const Scalar* const c = at(2);
      Scalar* const out = address(instruction.out);
      for (std::size_t i = 0; i < count; i += pack_size) {
        if (instruction.op == Op::multiply) {
          (load(a + i) * load(b + i)).store(out + i);
        } else if (instruction.op == Op::add || instruction.op == Op::subtract) {
          (instruction.op == Op::add ? load(a + i) + load(b + i) : load(a + i) - load(b + i)).store(out + i);
        } else {
          for (std::size_t k = i; k < i + pack_size; ++k) {
            out[k] = apply(instruction.op, a[k], b[k], c[k]);
          }
        }
      }
    }
  }

  static void apply_in_place(Op op, Scalar* a, const Scalar* b, std::uint32_t count) noexcept {
    for (std::uint32_t k = 0; k < count; ++k) {
      a[k] = apply<Scalar>(op, a[k], b[k], 0);
    }
  }

  void compile(const Graph& graph, const BackEnd& back_end) {
    const Graph expanded = math().expand(bar_fusion(graph));
    Program program = schedule(expanded, Arithmetics::fastest);
    interleave(program);
    const bool fills_widest = lanes_.count * sizeof(Scalar) % back_end.vector_bytes == 0;
    const std::size_t bytes = fills_widest ? back_end.vector_bytes : narrowest_lane_bytes;
    code_ = back_end.generate(back_end, program, {sizeof(Scalar), bytes, lanes_},
                              {reinterpret_cast<std::uintptr_t>(&apply_in_place)});
    if (code_) {
      entry_ = code_->entry<Scalar>();
      spread(program.workspace, bytes / sizeof(Scalar), registers_);
      angles_.resize(expanded.outputs.size() > largest_angle_output ? lanes_.count : 0);
    }
  }

  std::unique_ptr<MachineCode> code_;
  MachineCode::Entry<Scalar> entry_ = nullptr;
  Lanes lanes_;
  SlotSet slots_read_;
  Buffer<Scalar> registers_;  // the workspace of the machine code
  Buffer<Scalar> angles_;     // the largest angle in each lane; see vector_math.hpp
  Program program_;           // for the interpreter
  Buffer<Scalar> workspace_;
  Buffer<Scalar> broadcasts_;
};

}  // namespace costate::detail
