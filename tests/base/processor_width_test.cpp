// Loops give the same numbers in registers of every width, and never get wider registers than they ask for.
#include <algorithm>
#include <costate/detail/base/pack.hpp>
#include <numeric>
#include <vector>

#include "support/checks.hpp"

namespace {

namespace detail = costate::detail;

// Without the instructions for a width the compiler splits its registers, so each width can be tested on any processor.
template <costate::Precision Scalar, std::size_t Bytes>
void check_every_entry_is_visited_once() {
  for (std::size_t size = 0; size <= 3 * detail::longest_short_vector; size += detail::pack_size) {
    // The vector starts at the second entry, so that it is not aligned and has a neighbour on each side.
    std::vector<Scalar> values(size + 2);
    std::iota(values.begin(), values.end(), Scalar{1});
    std::vector<Scalar> expected = values;
    std::transform(&expected[1], &expected[size + 1], &expected[1], [](Scalar value) { return 3 * value; });
    Scalar sum = 0;
    detail::for_each_pack<Scalar, Bytes>(size, [&, first = &values[1]]<class P>(P, std::size_t i) {
      (Scalar{3} * P::load(first + i)).store(first + i);
      sum += P::load(first + i).sum();
    });
    CHECK(values == expected);
    CHECK(sum == std::accumulate(&expected[1], &expected[size + 1], Scalar{0}));
  }
}

}  // namespace

TEMPLATE_TEST_CASE("packs of every width cover a vector exactly", "", double, float) {
  check_every_entry_is_visited_once<TestType, detail::narrowest_bytes>();
  check_every_entry_is_visited_once<TestType, detail::avx2_bytes>();
  check_every_entry_is_visited_once<TestType, detail::avx512_bytes>();
}

TEST_CASE("a pack may fill four registers") {
  using P = detail::Pack<double, 8, detail::narrowest_bytes>;
  const std::vector<double> x{1, -2, 3, -4, 5, -6, 7, -8};
  const P pack = P::load(x.data());
  std::vector<double> y(x.size());
  (larger(pack, 0.0) * 3.0 - smaller(pack, 0.0) / 2.0 + 1.0).store(y.data());
  CHECK(y == std::vector<double>{4, 2, 10, 3, 16, 4, 22, 5});
  CHECK(pack.sum() == -4);
  CHECK(pack.largest() == 7);
  CHECK(magnitude(pack).largest() == 8);
}

TEST_CASE("a loop runs once, with the widest registers that are allowed") {
  std::vector<std::size_t> used;
  const auto loop = [&]<std::size_t Bytes>(detail::Width<Bytes>) { used.push_back(Bytes); };
  detail::at_processor_width(loop);
  detail::at_processor_width<detail::avx2_bytes>(loop);
  detail::at_processor_width(loop, std::min(detail::processor_bytes(), detail::avx512_bytes - 1));
  detail::at_processor_width(loop, detail::narrowest_bytes);
  const std::size_t middle = std::min(detail::processor_bytes(), detail::avx2_bytes);
  CHECK(used == std::vector{detail::processor_bytes(), middle, middle, detail::narrowest_bytes});
}
