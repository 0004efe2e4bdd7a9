// Decides which states of a pass to keep when its length is not known in advance. Each checkpoint has a level. When
// there is no room, the latest one with a higher level after it gives way. If there is none, the latest of all does,
// and the new one takes its level plus one. With s checkpoints, binomial(s + r, r) blocks are then reversed with each
// computed at most r + 1 times, which no plan can better (Wang, Moin and Iaccarino, Minimal repetition dynamic
// checkpointing algorithm for unsteady adjoint calculation, SIAM Journal on Scientific Computing 31, 2009).
#pragma once

#include <cstddef>
#include <iterator>
#include <list>

#include "costate/detail/base/snapshot.hpp"

namespace costate::detail {

// Block 0, the start of the pass, needs no checkpoint.
class Checkpoints {
 public:
  struct Checkpoint {
    std::size_t block;
    std::size_t level;
    Snapshot snapshot;
  };

  [[nodiscard]] std::size_t size() const { return kept_.size(); }
  [[nodiscard]] std::size_t bytes_of_one() const {
    return kept_.empty() ? 0 : sizeof(Checkpoint) + kept_.back().snapshot.bytes();
  }

  // Returns where to save the start of a block that is later than all others. At most `room` checkpoints are kept.
  Snapshot& add(std::size_t block, std::size_t room) {
    std::size_t level = 0;
    while (!kept_.empty() && kept_.size() >= room) {
      auto victim = std::prev(kept_.end());
      while (victim != kept_.begin() && std::prev(victim)->level >= victim->level) {
        --victim;
      }
      level = victim == kept_.begin() ? kept_.back().level + 1 : 0;
      kept_.erase(std::prev(victim == kept_.begin() ? kept_.end() : victim));
    }
    kept_.push_back({block, level, {}});
    return kept_.back().snapshot;
  }

  // Drops the checkpoints after `block`, and returns the latest that is left, or null.
  Checkpoint* back_to(std::size_t block) {
    while (!kept_.empty() && kept_.back().block > block) {
      kept_.pop_back();
    }
    return kept_.empty() ? nullptr : &kept_.back();
  }

 private:
  std::list<Checkpoint> kept_;
};

}  // namespace costate::detail
