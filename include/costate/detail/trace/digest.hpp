// 128 bits that stand for a sequence of words, so that two long sequences can be compared without keeping either. It
// guards against chance, and not against malice.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

struct Digest {
  std::uint64_t low = 1;
  std::uint64_t high = 2;

  // Each line is a bijection, so a difference is lost only if a later word undoes it in all 128 bits.
  Digest& add(std::uint64_t first, std::uint64_t second = 0) {
    low = stir(low ^ first);
    high = stir((high ^ second) + low);
    low = stir(low + high);
    high = stir(high + low);
    return *this;
  }

  Digest& add(const Node& node) {
    return add(std::uint64_t{node.in[0]} << 32U | node.in[1],
               std::uint64_t{node.in[2]} << 32U | static_cast<std::uint32_t>(node.op));
  }

  Digest& add(std::span<const std::byte> bytes) {
    for (std::size_t first = 0; first < bytes.size(); first += sizeof(Digest)) {
      std::array<std::uint64_t, 2> words{};
      std::memcpy(words.data(), bytes.data() + first, std::min(sizeof(Digest), bytes.size() - first));
      add(words[0], words[1]);
    }
    return add(bytes.size());
  }

  Digest& add(const NodeIds& ids) { return add(std::as_bytes(std::span(ids))); }

  bool operator==(const Digest&) const = default;

 private:
  static std::uint64_t stir(std::uint64_t word) {
    word *= 0x9E3779B97F4A7C15;
    return word ^ word >> 32U;
  }
};

}  // namespace costate::detail
