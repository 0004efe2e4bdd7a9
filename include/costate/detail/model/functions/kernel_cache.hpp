// The kernels that have been derived from one graph, each built when it is first needed.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "costate/detail/base/list.hpp"
#include "costate/detail/graph/graph.hpp"

namespace costate::detail {

enum class KernelKind {
  pullback,
  curvature,  // see collocation/equations.hpp
  // Several stages of an explicit step; see fused_stages.hpp.
  stages,
  stages_and_end,
  stages_and_dense_output,
  reversed_step,
};

struct KernelKey {
  KernelKind kind;
  // For stages:
  Slot unknown = Slot::state;
  std::size_t first = 0;
  std::size_t last = 0;

  bool operator==(const KernelKey&) const = default;
};

template <class Code>
class KernelCache {
 public:
  // Null if there is none yet.
  [[nodiscard]] Code* find(const KernelKey& key) const {
    for (const Entry& entry : entries_) {
      if (entry.key == key) {
        return entry.kernel.get();
      }
    }
    return nullptr;
  }

  Code& add(const KernelKey& key, std::unique_ptr<Code> kernel) {
    entries_.push_back({key, std::move(kernel)});
    return *entries_.back().kernel;
  }

  void clear() { entries_.clear(); }

 private:
  struct Entry {
    KernelKey key;
    std::unique_ptr<Code> kernel;
  };

  List<Entry> entries_;
};

}  // namespace costate::detail
