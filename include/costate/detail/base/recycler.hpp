// Keeps the blocks of memory that a piece of work frees, and hands them out again when it is repeated. A callable that
// is traced again can thus do without the heap, for the library's lists and for Eigen's vectors of Real alike.
//
// Neither has an argument through which to reach a recycler, so the active one is thread_local, as the recorder is.
// Each block comes from the heap, and may outlive the recycler.
#pragma once

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace costate::detail {

class Recycler {
 public:
  // Only blocks of the same shape can stand in for each other. An alignment of zero means Eigen's own allocator.
  struct Shape {
    std::size_t bytes;
    std::size_t alignment;

    bool operator==(const Shape&) const = default;
  };

  // Returns a block to the heap.
  using Release = void (*)(void* block, std::size_t alignment);

  // While it lives, the recycler serves this thread.
  class Scope {
   public:
    explicit Scope(Recycler& recycler) : outer_(std::exchange(active(), &recycler)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { active() = outer_; }

   private:
    Recycler* outer_;
  };

  Recycler() = default;
  Recycler(const Recycler&) = delete;
  Recycler& operator=(const Recycler&) = delete;

  ~Recycler() {
    for (const Block& block : blocks_) {
      block.release(block.start, block.shape.alignment);
    }
  }

  // Returns null if the caller has to ask the heap.
  static void* reuse(const Shape& shape) { return active() == nullptr ? nullptr : active()->take(shape); }

  static void discard(void* start, const Shape& shape, Release release) noexcept {
    Recycler* const self = start == nullptr ? nullptr : active();
    if (self != nullptr && self->blocks_.size() < self->blocks_.capacity()) {
      self->blocks_.push_back({start, shape, release});
    } else {
      release(start, shape.alignment);
    }
  }

  // These two stand in for the operators new and delete.
  [[gnu::noinline]] static void* allocate(const Shape& shape) {
    void* const start = reuse(shape);
    return start != nullptr ? start : ::operator new(shape.bytes, std::align_val_t{shape.alignment});
  }

  [[gnu::noinline]] static void deallocate(void* start, const Shape& shape) noexcept {
    discard(start, shape,
            [](void* block, std::size_t alignment) { ::operator delete(block, std::align_val_t{alignment}); });
  }

 private:
  struct Block {
    void* start;
    Shape shape;
    Release release;
  };

  // The state is visible across shared libraries, so that a model compiled in one can be traced from another.
  [[gnu::visibility("default")]] static Recycler*& active() {
    thread_local Recycler* recycler = nullptr;
    return recycler;
  }

  // Each miss makes room to keep one more block, so that discard() never allocates.
  [[gnu::noinline]] void* take(const Shape& shape) {
    for (std::size_t k = blocks_.size(); k-- > 0;) {
      if (blocks_[k].shape == shape) {
        void* const start = std::exchange(blocks_[k], blocks_.back()).start;
        blocks_.pop_back();
        return start;
      }
    }
    if (++misses_ > blocks_.capacity()) {
      blocks_.reserve(2 * misses_);
    }
    return nullptr;
  }

  std::vector<Block> blocks_;
  std::size_t misses_ = 0;
};

// For std::allocate_shared.
template <class T>
struct RecyclingAllocator {
  using value_type = T;

  RecyclingAllocator() = default;
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(Recycler::allocate({count * sizeof(T), alignof(T)})); }
  void deallocate(T* start, std::size_t count) { Recycler::deallocate(start, {count * sizeof(T), alignof(T)}); }

  bool operator==(const RecyclingAllocator&) const = default;
};

}  // namespace costate::detail
