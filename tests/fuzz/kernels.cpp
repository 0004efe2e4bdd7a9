// The bytes are a formula, which is traced at each cell of a grid. Every kind of kernel for it and for its derivative
// must agree with the interpreter: as written bit for bit, and otherwise wherever all arithmetic is exact.
#include <algorithm>
#include <array>
#include <cmath>
#include <costate/detail/compile/array_kernel.hpp>
#include <costate/detail/compile/kernel.hpp>
#include <costate/detail/derive/reverse_mode.hpp>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <span>
#include <vector>

namespace {

using costate::Backend;
using namespace costate::detail;

constexpr std::size_t cells = 37;
constexpr std::size_t lanes = 16;

// Three bytes make an operation. Those from `less` on are rare, so that most formulas are exact.
Graph trace(std::span<const std::uint8_t> bytes) {
  Graph graph;
  Recorder recorder(graph);
  const std::vector<double> anywhere(cells, 1);
  const Reals x = recorder.inputs(Slot::state, anywhere.data(), cells);
  Reals out;
  for (std::size_t i = 0; i < cells; ++i) {
    Reals values{
        x[i], x[(i + 1) % cells], x[(i + cells - 5) % cells], x[0], x[i / 2], static_cast<double>(i % 3), 0, -1, 2};
    for (std::size_t k = 0; k + 2 < bytes.size(); k += 3) {
      constexpr auto first = static_cast<std::size_t>(Op::select);
      const auto op = static_cast<Op>(first + bytes[k] % (bytes[k] < 200 ? 9 : op_count - first - 1));
      const auto pick = [&](std::size_t byte) { return values[values.size() - 1 - byte % values.size()]; };
      const bool internal = op == Op::shift_up || op == Op::shift_down;
      values.push_back(
          Recorder::record(internal ? Op::negate : op, pick(bytes[k + 1]), pick(bytes[k + 2]), pick(bytes[k])));
    }
    out.push_back(values.back() + values[values.size() / 2]);
  }
  recorder.output(out);
  return simplify(graph);
}

// Whether every value is a small whole number, which no order of operations can round.
template <class Scalar>
bool is_exact(const Graph& graph, const std::vector<Scalar>& x) {
  Reals values(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.nodes[id];
    node.op == Op::input ? void(values[id] = x[node.index()]) : compute(graph, id, values);
    const double value = Recorder::value(values[id]);
    if (!(std::abs(value) < 1e6 && value == std::floor(value)) || (node.op >= Op::exp && node.op <= Op::tanh) ||
        node.op == Op::atan2) {
      return false;
    }
  }
  return true;
}

template <class Scalar, class Code>
std::vector<Scalar> run(Code kernel, const std::vector<Scalar>& x) {
  std::vector<Scalar> y(x.size());
  kernel({.state = x.data()}, {{Slot::seed, x.data()}}, {y.data()});
  return y;
}

template <class Scalar>
void require_same(const std::vector<Scalar>& a, const std::vector<Scalar>& b) {
  if (!std::ranges::equal(a, b, [](Scalar u, Scalar v) { return u == v || (std::isnan(u) && std::isnan(v)); })) {
    std::abort();
  }
}

template <class Scalar>
void check(const Graph& graph, unsigned seed, Backend backend) {
  std::vector<Scalar> x(cells);
  for (std::size_t i = 0; i < cells; ++i) {
    x[i] = static_cast<Scalar>((i * i * seed + i) % 7) - 3;
  }
  const auto spread = [](const std::vector<Scalar>& values) {
    std::vector<Scalar> wide;
    for (const Scalar value : values) {
      wide.insert(wide.end(), lanes, value);
    }
    return wide;
  };
  const std::vector<Scalar> expected = run(Kernel<Scalar>(graph, Backend::interpreter), x);
  require_same(run(Kernel<Scalar>(graph, backend), x), expected);
  require_same(run(Kernel<Scalar>(graph, Backend::interpreter, Lanes{lanes}), spread(x)), spread(expected));
  const std::vector<Scalar> fastest = run(Kernel<Scalar>(graph, backend, Arithmetics::fastest), x);
  const std::vector<Scalar> in_loops =
      run(Kernel<Scalar>(Roller(graph, Grouping(graph)).run(), backend, &loop_tools<Scalar>), x);
  const std::vector<Scalar> in_lanes = run(Kernel<Scalar>(graph, backend, Lanes{lanes}), spread(x));
  if (is_exact(graph, x)) {
    require_same(fastest, expected);
    require_same(in_loops, expected);
    require_same(in_lanes, spread(expected));
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) {
    return 0;
  }
  Graph graph = trace({data + 1, size - 1});
  if ((data[0] & 1U) != 0) {
    Indices all(cells);
    std::iota(all.begin(), all.end(), 0U);
    graph = pull_back(graph, {{Slot::state, all}}, (data[0] & 2U) != 0 ? Products::masked : Products::plain);
  }
  const Backend backend = (data[0] & 4U) != 0 ? Backend::avx2 : Backend::native;
  (data[0] & 8U) != 0 ? check<float>(graph, data[0] >> 4U, backend) : check<double>(graph, data[0] >> 4U, backend);
  return 0;
}
