// The back end of this processor. That for AArch64 is also tested under an emulator; see aarch64/.
#include <array>
#include <costate/detail/compile/kernel.hpp>
#include <cstddef>
#include <string>

#include "agreement.hpp"
#include "support/catch.hpp"

namespace {

using costate::Backend;
using costate::Real;
using costate::detail::Graph;
using costate::detail::Slot;

// With the three outputs, these are more bases than x86-64 has registers for pointers.
constexpr std::array slots{Slot::state,      Slot::parameters,   Slot::constants,   Slot::data,
                           Slot::rate,       Slot::seed,         Slot::second_seed, Slot::state_error,
                           Slot::seed_error, Slot::time_tangent, Slot::rate_tangent};
constexpr std::size_t rows = 40;

// Row i of output k is the sum over the slots s of (s + k + 1) times row i of slot s. All three outputs use the same
// products, so those outnumber the vector registers.
Graph weighted_sums() {
  Graph graph;
  costate::detail::Recorder recorder(graph);
  std::array<costate::detail::Reals, 3> outputs;
  for (std::size_t i = 0; i < rows; ++i) {
    Real weighted;
    Real plain;
    for (std::size_t s = 0; s < slots.size(); ++s) {
      const Real input = recorder.input(slots[s], i);
      weighted += (s + 1) * input;
      plain += input;
    }
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      outputs[k].push_back(weighted + k * plain);
    }
  }
  for (const auto& output : outputs) {
    recorder.output(output);
  }
  return costate::detail::simplify(graph);
}

// Entry j of slot s is s + j, so entry j of output k is the sum of (s + k + 1) (s + j) over s from 0 to 10.
template <std::size_t Lanes, class Kernel>
void check_weighted_sums(Kernel kernel) {
  constexpr std::size_t size = rows * Lanes;
  std::array<double, size + slots.size()> ramp{};
  for (std::size_t j = 0; j < ramp.size(); ++j) {
    ramp[j] = static_cast<double>(j);
  }
  const auto slot = [&](std::size_t s) { return costate::detail::SlotValues<double>{slots[s], &ramp[s]}; };
  std::array<std::array<double, size>, 3> outputs{};
  kernel({}, {slot(0), slot(1), slot(2), slot(3), slot(4), slot(5), slot(6), slot(7), slot(8), slot(9), slot(10)},
         {outputs[0].data(), outputs[1].data(), outputs[2].data()});
  int misses = 0;
  for (std::size_t k = 0; k < outputs.size(); ++k) {
    for (std::size_t j = 0; j < size; ++j) {
      misses += outputs[k][j] == static_cast<double>(385 + 55 * (j + k + 1) + 11 * j * (k + 1)) ? 0 : 1;
    }
  }
  CHECK(misses == 0);
}

}  // namespace

TEST_CASE("a kernel may use more vectors than there are registers") {
  using costate::detail::Arithmetics;
  const Backend backend = GENERATE(Backend::native, Backend::avx2, Backend::interpreter);
  const Graph graph = weighted_sums();
  check_weighted_sums<1>(costate::detail::Kernel<double>(graph, backend));
  check_weighted_sums<1>(costate::detail::Kernel<double>(graph, backend, Arithmetics::fastest));
  check_weighted_sums<16>(costate::detail::Kernel<double>(graph, backend, costate::detail::Lanes{16}));
}

TEMPLATE_TEST_CASE("machine code gives the bits of the interpreter", "", double, float) {
  if (costate::detail::find_back_end(Backend::native).generate == nullptr) {
    SKIP("there is no back end");
  }
  const std::string failures = agreement::Comparison<TestType>(GENERATE(Backend::native, Backend::avx2)).run();
  INFO(failures);
  CHECK(failures.empty());
}
