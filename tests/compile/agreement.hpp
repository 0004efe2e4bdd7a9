// Compares machine code with the interpreter, bit for bit, except that one NaN is as good as another. Programs that the
// interpreter does not run, such as those with fused products, are compared with their definition. This needs no test
// framework, so that it is quick to compile for another processor.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <costate/detail/compile/interleave.hpp>
#include <costate/detail/compile/kernel.hpp>
#include <costate/detail/compile/packed_divisions.hpp>
#include <costate/detail/compile/vector_math.hpp>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace agreement {

using namespace costate::detail;
using costate::Backend;

// Calls machine code, and returns whether it has preserved the registers that it must.
template <class Scalar>
using Enter = bool (*)(MachineCode::Entry<Scalar> code, Scalar* const* bases, void* context);

// Overwrites the registers that a called function need not preserve.
inline void scramble_registers() {
#ifdef __aarch64__
  asm volatile(
      ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17\n mov x\\r, -1\n .endr\n"
      ".irp r,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n dup v\\r\\().2d, x0\n .endr\n"
      ".irp r,8,9,10,11,12,13,14,15\n mov v\\r\\().d[1], x0\n .endr");
#endif
}

class SumAndDifference final : public Rule {
 public:
  SumAndDifference() : Rule({2}, 2) {}

  using Rule::evaluate;
  void evaluate(const double* const* arguments, double* results) const override {
    results[0] = arguments[0][0] + arguments[0][1];
    results[1] = arguments[0][0] - arguments[0][1];
  }
  [[nodiscard]] const char* name() const override { return "sum and difference"; }
  [[nodiscard]] Reals pull_back(std::size_t /*which*/, std::span<const Reals> /*arguments*/,
                                const Reals& /*cotangent*/) const override {
    std::abort();
  }
};

template <class Scalar>
class Comparison {
 public:
  explicit Comparison(Backend backend, Enter<Scalar> enter = &enter_plainly)
      : backend_(backend), back_end_(find_back_end(backend)), enter_(enter) {}

  // Returns a line for each case that disagrees.
  std::string run() && {
    for (auto op = static_cast<std::size_t>(Op::select); op < op_count; ++op) {
      check("operation " + std::to_string(op), at_special_values(static_cast<Op>(op)), specials());
    }
    check("fused products", fused_products(), specials());
    for (std::size_t alive = 1; alive <= 64; alive += 3) {
      const std::string number = std::to_string(alive);
      check("random graph " + number, random_graph(3 * alive, alive, alive % 4 == 0), ordinary());
      check("calls " + number, random_graph(alive, alive, true, true), ordinary());
    }
    check_program("many bases", with_many_bases(), ordinary(), {sizeof(Scalar)});
    check_lanes("many bases", with_many_bases(), ordinary(), {width() + 1});
    check_kernel("far places", far_places(), ordinary());
    check_lanes("far places", schedule(far_places()), ordinary(), {width() + 1, set_of(Slot::parameters), 1});
    return failures_;
  }

  // The code of this loop is longer than the megabyte that a conditional branch of AArch64 spans.
  std::string run_long_program() && {
    Graph graph = special_inputs();
    NodeId sum = 0;
    for (NodeId k = 0; k < 300'000; ++k) {
      sum = graph.append({Op::subtract, {k % special_count, sum}});
    }
    graph.outputs[0].push_back(sum);
    check_lanes("a long program", schedule(graph), ordinary(), {width() + 1});
    return failures_;
  }

 private:
  using Numbers = std::vector<Scalar>;
  using Limits = std::numeric_limits<Scalar>;

  static constexpr NodeId special_count = 14;
  static constexpr Scalar unwritten = 12345;

  static Numbers specials() {
    // The product of the last two is 1 only if it is rounded.
    const std::array<Scalar, special_count> values{0,
                                                   -Scalar{0},
                                                   1,
                                                   -1,
                                                   0.75,
                                                   -2.5,
                                                   Limits::denorm_min(),
                                                   -Limits::min(),
                                                   Limits::max(),
                                                   Limits::infinity(),
                                                   -Limits::infinity(),
                                                   Limits::quiet_NaN(),
                                                   1 + Limits::epsilon(),
                                                   1 - Limits::epsilon()};
    return {values.begin(), values.end()};
  }

  Numbers ordinary() {
    Numbers values(101);
    for (Scalar& value : values) {
      value = static_cast<Scalar>(static_cast<double>(random_()) / 0x1p30 - 2);
    }
    return values;
  }

  static Graph special_inputs() {
    Graph graph;
    for (std::size_t i = 0; i < special_count; ++i) {
      graph.append(Node::input(Slot::state, i));
    }
    graph.outputs.resize(1);
    return graph;
  }

  static Graph at_special_values(Op op) {
    constexpr NodeId n = special_count;
    Graph graph = special_inputs();
    for (NodeId k = 0; k < std::pow(n, operand_count(op)); ++k) {
      graph.outputs[0].push_back(graph.append({op, {k % n, k / n % n, k / n / n}}));
    }
    return graph;
  }

  // In the last ones the term is also a factor, and is not needed again.
  static Graph fused_products() {
    constexpr NodeId n = special_count;
    Graph graph = special_inputs();
    for (NodeId k = 0; k < 3 * n * n * (n + 1); ++k) {
      const NodeId third = k / 3 / n / n;
      const NodeId a = third < n ? k / 3 % n : graph.append({Op::negate, {k / 3 % n}});
      const NodeId product = graph.append({Op::multiply, {a, k / 3 / n % n}});
      const NodeId term = third < n ? third : a;
      const Node sum{k % 3 == 0 ? Op::add : Op::subtract, {k % 3 == 1 ? product : term, k % 3 == 1 ? term : product}};
      graph.outputs[0].push_back(graph.append(sum));
    }
    return graph;
  }

  // Each operation reads from the last `alive` values, and the inputs lie in more slots than there are pointers. Every
  // value is clamped or kept in its domain, so that no NaN hides a wrong one.
  Graph random_graph(std::size_t size, std::size_t alive, bool with_library, bool with_calls = false) {
    static constexpr std::array ops{
        Op::add, Op::subtract, Op::multiply, Op::divide,          Op::sqrt, Op::negate, Op::abs,
        Op::min, Op::max,      Op::select,   Op::masked_multiply, Op::less, Op::equal,  Op::less_equal,
        Op::sin, Op::atan2,    Op::tanh};
    Graph graph;
    graph.outputs.resize(3);
    const auto put = [&](Op op, NodeId a, NodeId b = 0, NodeId c = 0) { return graph.append({op, {a, b, c}}); };
    const auto input = [&] {
      const std::size_t slot = random_() % 23;
      return graph.append(
          Node::input(slot == index_of(Slot::time) ? Slot::state : static_cast<Slot>(slot), random_() % 70));
    };
    const NodeId low = graph.append(Node::constant(0.1));
    const NodeId high = graph.append(Node::constant(1000));
    NodeIds values{input()};
    const auto pick = [&] {
      return random_() % 4 == 0 ? input() : values[values.size() - 1 - random_() % std::min(alive, values.size())];
    };
    for (std::size_t k = 0; k <= size; ++k) {
      const Op op = ops[random_() % (with_library ? ops.size() : ops.size() - 3)];
      const std::array<NodeId, 4> in{pick(), pick(), pick(), pick()};
      NodeId value = 0;
      if (with_calls && k % 7 == 0) {
        value = graph.append(Call{std::make_shared<SumAndDifference>(), {NodeIds{in[0], in[1]}}}) + in[2] % 2;
      } else if (op == Op::sqrt || op == Op::divide) {
        value = put(op, put(Op::abs, in[0]), put(Op::add, put(Op::abs, in[1]), low));
      } else {
        value = put(op, op == Op::select ? put(Op::less, in[0], in[3]) : in[0], in[1], in[2]);
      }
      value = k % 2 == 0 ? put(k % 4 == 0 ? Op::add : Op::subtract, value, in[3]) : put(Op::subtract, in[3], value);
      values.push_back(put(Op::max, put(Op::min, value, high), put(Op::negate, high)));
      graph.outputs[k % 3].push_back(k % 5 == 0 ? value : values.back());
    }
    return graph;
  }

  // Each input has a base of its own, in a table so long that no load of AArch64 reaches its end.
  Program with_many_bases() {
    Program program = schedule(random_graph(200, 20, false));
    for (Instruction& instruction : program.instructions) {
      for (Place& place : instruction.in) {
        place = place.base < slot_count ? Place{workspace_base + 1 + 70 * place.index + place.base, 1} : place;
      }
    }
    return program;
  }

  // Reads on both sides of each power of two, up to offsets of more than 24 bits. The outputs lie far enough apart for
  // lanes with a stride of 1.
  static Graph far_places() {
    Graph graph;
    graph.outputs.resize(1);
    for (std::size_t index = 2; index * sizeof(Scalar) <= 1U << 24U; index *= 2) {
      for (const std::size_t near : {index - 1, index, index + 1}) {
        const NodeId a = graph.append(Node::input(Slot::state, near));
        const NodeId b = graph.append(Node::input(Slot::parameters, near % 100'000));
        graph.outputs[0].push_back(graph.append({Op::subtract, {a, b}}));
        graph.outputs[0].resize(graph.outputs[0].size() + 400, graph.append(Node::constant(untouched)));
      }
    }
    return graph;
  }

  [[nodiscard]] std::size_t width() const { return back_end_.vector_bytes / sizeof(Scalar); }

  void check(const std::string& name, const Graph& graph, const Numbers& values) {
    check_kernel(name + ", as written", graph, values);
    if (!back_end_.has_vectors() || !graph.calls.empty()) {
      return;
    }
    check_program(name + ", fastest", schedule(graph, Arithmetics::fastest, {}, pack_divisions(graph)), values,
                  {sizeof(Scalar)});
    Program program = schedule(graph, Arithmetics::fastest);
    interleave(program);
    const std::size_t count = width() + random_() % (2 * width() + 2);
    check_lanes(name, program, values, {count, set_of(Slot::parameters), count + count % 3});
    const auto is_library = [](const Node& node) { return has_kind(node.op, OpKind::library); };
    if (std::any_of(graph.nodes.begin(), graph.nodes.end(), is_library)) {
      const Graph expanded = VectorMath(std::same_as<Scalar, float>).expand(graph);
      check_lanes(name + ", expanded", schedule(expanded, Arithmetics::fastest), values, {count});
    }
  }

  void check_lanes(const std::string& name, const Program& program, const Numbers& values, Lanes lanes) {
    if (back_end_.has_vectors()) {
      check_program(name + ", in lanes", program, values, {sizeof(Scalar), back_end_.vector_bytes, lanes});
    }
  }

  void check_kernel(const std::string& name, const Graph& graph, const Numbers& values) {
    const auto run_on = [&](Backend backend) {
      Kernel<Scalar> kernel(graph, backend);
      require(kernel.backend() == backend, name, "no machine code");
      std::vector<Numbers> memory = memory_for(schedule(graph), values, {sizeof(Scalar)});
      const auto output = [&](std::size_t k) { return memory[first_output_base + k].data(); };
      AddressTable<Scalar> addresses({}, {}, {output(0), output(1), output(2)});
      for (std::size_t slot = 0; slot < slot_count; ++slot) {
        addresses.set(static_cast<Slot>(slot), memory[slot].data());
      }
      kernel.run(addresses);
      return memory;
    };
    compare(name, run_on(backend_), run_on(Backend::interpreter));
  }

  void check_program(const std::string& name, const Program& program, const Numbers& values, const DataLayout& layout) {
    const Callbacks callbacks{layout.has_lanes() ? reinterpret_cast<std::uintptr_t>(&apply_in_lanes)
                                                 : reinterpret_cast<std::uintptr_t>(&apply_once)};
    const std::unique_ptr<MachineCode> code = back_end_.generate(back_end_, program, layout, callbacks);
    require(code != nullptr, name, "no machine code");
    if (code == nullptr) {
      return;
    }
    std::vector<Numbers> memory = memory_for(program, values, layout);
    std::vector<Numbers> expected = memory;
    for (std::size_t lane = 0; lane < layout.lanes.count; ++lane) {
      follow_definition(program, layout, lane, expected);
    }
    std::vector<Scalar*> bases(memory.size());
    std::transform(memory.begin(), memory.end(), bases.begin(), [](Numbers& base) { return base.data(); });
    std::size_t count = layout.lanes.count;
    require(enter_(code->entry<Scalar>(), bases.data(), &count), name, "registers are not preserved");
    compare(name, memory, expected);
  }

#ifdef __clang__
  [[clang::no_sanitize("function")]]
#endif
  static bool
  enter_plainly(MachineCode::Entry<Scalar> code, Scalar* const* bases, void* context) {
    code(bases, context);
    return true;
  }

  static Scalar apply_once(Op op, Scalar a, Scalar b, Scalar /*c*/) {
    const volatile auto result = apply<Scalar>(op, a, b, 0);
    opaque_scramble();
    return result;
  }

  static void apply_in_lanes(Op op, Scalar* a, const Scalar* b, std::uint32_t count) {
    for (std::uint32_t k = 0; k < count; ++k) {
      a[k] = apply_once(op, a[k], b[k], 0);
    }
  }

  // The compiler must assume that a call through this pointer overwrites all that the convention allows.
  static inline void (*const volatile opaque_scramble)() = &scramble_registers;

  static std::size_t position(Place place, const DataLayout& layout, std::size_t lane) {
    if (place.base == workspace_base) {
      return place.index * layout.bytes / sizeof(Scalar);
    }
    return layout.lanes.shares(place) ? place.index : place.index * layout.lanes.stride + lane;
  }

  // The inputs repeat the values. Each base has room to spare, in which a stray store would show.
  static std::vector<Numbers> memory_for(const Program& program, const Numbers& values, const DataLayout& layout) {
    constexpr std::size_t room = 100;
    std::vector<std::size_t> sizes(workspace_base + 1, room);
    for (const Instruction& one : program.instructions) {
      for (const Place place : {one.out, one.in[0], one.in[1], one.in[2]}) {
        sizes.resize(std::max<std::size_t>(sizes.size(), place.base + 1), room);
        sizes[place.base] = std::max(sizes[place.base], position(place, layout, layout.lanes.count) + room);
      }
    }
    std::vector<Numbers> memory(sizes.size());
    for (std::size_t base = 0; base < memory.size(); ++base) {
      const bool is_output = base >= first_output_base && base < workspace_base;
      memory[base] = is_output ? Numbers{unwritten} : values;
      std::rotate(memory[base].begin(), memory[base].begin() + base % memory[base].size(), memory[base].end());
      while (memory[base].size() < sizes[base]) {
        const std::size_t size = memory[base].size();
        memory[base].resize(std::min(2 * size, sizes[base]));
        std::copy_n(memory[base].data(), memory[base].size() - size, memory[base].data() + size);
      }
    }
    memory[workspace_base].clear();
    for (const double value : program.workspace) {
      memory[workspace_base].insert(memory[workspace_base].end(), layout.bytes / sizeof(Scalar),
                                    static_cast<Scalar>(value));
    }
    return memory;
  }

  static void follow_definition(const Program& program, const DataLayout& layout, std::size_t lane,
                                std::vector<Numbers>& memory) {
    const auto at = [&](Place place) -> Scalar& { return memory[place.base][position(place, layout, lane)]; };
    for (const Instruction& one : program.instructions) {
      const Scalar a = at(one.in[0]);
      const Scalar b = at(one.in[1]);
      const Scalar c = at(one.in[2]);
      at(one.out) = one.fusion == Fusion::none ? apply(one.op, a, b, c)
                                               : std::fma(one.fusion == Fusion::minus_product ? -a : a, b,
                                                          one.fusion == Fusion::product_minus ? -c : c);
    }
  }

  void compare(const std::string& name, const std::vector<Numbers>& found, const std::vector<Numbers>& expected) {
    const auto is_same = [](Scalar a, Scalar b) {
      return std::bit_cast<BitsOf<Scalar>>(a) == std::bit_cast<BitsOf<Scalar>>(b) || (std::isnan(a) && std::isnan(b));
    };
    for (std::size_t base = first_output_base; base < workspace_base; ++base) {
      require(std::equal(found[base].begin(), found[base].end(), expected[base].begin(), is_same), name, "other bits");
    }
  }

  void require(bool holds, const std::string& name, const char* otherwise) {
    if (!holds) {
      failures_ += name + ": " + otherwise + "\n";
    }
  }

  Backend backend_;
  BackEnd back_end_;
  Enter<Scalar> enter_;
  std::mt19937 random_{1};
  std::string failures_;
};

}  // namespace agreement
