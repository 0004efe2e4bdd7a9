// The part of std::vector that the engine uses, under the same names. The engine has some forty kinds of list, and is
// compiled into every header-only program. Each kind of std::vector brings about a hundred small functions with it, and
// each kind of List twenty; docs/performance.md has what that is worth.
#pragma once

#include <cassert>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "costate/detail/base/recycler.hpp"

namespace costate::detail {

inline constexpr std::size_t cache_line_bytes = 64;

// Indices are checked where those of libstdc++'s own containers are.
[[gnu::always_inline]] inline std::size_t checked(std::size_t index, [[maybe_unused]] std::size_t size) {
#ifdef _GLIBCXX_ASSERTIONS
  assert(index < size);
#endif
  return index;
}

// Touching fresh memory in small pages can take a third of the set-up of a large model. Linux gives huge ones on
// request.
inline void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef __linux__
  constexpr std::size_t huge_page = std::size_t{2} << 20U;
  if (std::align(huge_page, huge_page, block, bytes) != nullptr) {
    madvise(block, bytes, MADV_HUGEPAGE);
  }
#endif
}

template <class T>
class List {
 public:
  using value_type = T;

  List() = default;
  explicit List(std::size_t size) : List() { resize(size); }
  List(std::size_t size, const T& value) : List() { resize(size, value); }
  List(std::initializer_list<T> values) : List(values.begin(), values.end()) {}

  template <class Other>
  List(const Other* first, const Other* last) : List() {
    append(first, last);
  }

  List(const List& other) : List(other.begin(), other.end()) {}
  List(List&& other) noexcept { swap(other); }

  List& operator=(const List& other) {
    if (this != &other) {
      assign(other.begin(), other.end());
    }
    return *this;
  }

  List& operator=(List&& other) noexcept {
    List(static_cast<List&&>(other)).swap(*this);
    return *this;
  }

  [[gnu::noinline]] ~List() {
    clear();
    Recycler::deallocate(static_cast<void*>(data_), shape(capacity_));
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* data() { return data_; }
  [[nodiscard]] const T* data() const { return data_; }
  [[nodiscard]] T* begin() { return data_; }
  [[nodiscard]] const T* begin() const { return data_; }
  [[nodiscard]] T* end() { return data_ + size_; }
  [[nodiscard]] const T* end() const { return data_ + size_; }
  [[nodiscard]] T& back() { return (*this)[size_ - 1]; }
  [[nodiscard]] const T& back() const { return (*this)[size_ - 1]; }

  T& operator[](std::size_t i) { return data_[checked(i, size_)]; }
  const T& operator[](std::size_t i) const { return data_[checked(i, size_)]; }

  bool operator==(const List& other) const {
    if (size_ != other.size_) {
      return false;
    }
    if constexpr (std::has_unique_object_representations_v<T>) {
      return size_ == 0 || std::memcmp(data_, other.data_, bytes(size_)) == 0;
    } else {
      std::size_t same = 0;
      while (same < size_ && data_[same] == other.data_[same]) {
        ++same;
      }
      return same == size_;
    }
  }

  void swap(List& other) noexcept {
    T* const data = data_;
    data_ = other.data_;
    other.data_ = data;
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  // The value is taken before the list grows, so it may be one of the entries.
  T& push_back(T value) {
    make_room(size_ + 1);
    T* const entry = new (static_cast<void*>(data_ + size_)) T(static_cast<T&&>(value));
    ++size_;
    return *entry;
  }

  void pop_back() { data_[checked(--size_, capacity_)].~T(); }
  void clear() { truncate(0); }

  [[gnu::noinline]] void resize(std::size_t size) {
    truncate(size);
    make_room(size);
    for (T* entry = data_ + size_; entry != data_ + size; size_ = static_cast<std::size_t>(++entry - data_)) {
      new (static_cast<void*>(entry)) T();
    }
  }

  [[gnu::noinline]] void resize(std::size_t size, const T value) {
    truncate(size);
    make_room(size);
    // Clearing memory is far faster than a loop, which is not vectorised at -O2.
    if constexpr (std::is_arithmetic_v<T>) {
      if (size > size_ && value == T() && !std::signbit(static_cast<double>(value))) {
        std::memset(data_ + size_, 0, bytes(size - size_));
        size_ = size;
      }
    }
    for (T* entry = data_ + size_; entry != data_ + size; size_ = static_cast<std::size_t>(++entry - data_)) {
      new (static_cast<void*>(entry)) T(value);
    }
  }

  void assign(std::size_t size, const T value) {
    clear();
    resize(size, value);
  }

  // In these two the range must lie outside this list.
  template <class Other>
  void assign(const Other* first, const Other* last) {
    clear();
    append(first, last);
  }

  template <class Other>
  [[gnu::noinline]] void append(const Other* first, const Other* last) {
    const auto count = static_cast<std::size_t>(last - first);
    make_room(size_ + count);
    if constexpr (std::is_same_v<Other, T> && std::is_trivially_copyable_v<T>) {
      if (count > 0) {
        std::memcpy(static_cast<void*>(data_ + size_), static_cast<const void*>(first), bytes(count));
      }
      size_ += count;
    } else {
      for (; first != last; ++size_) {
        new (static_cast<void*>(data_ + size_)) T(*first++);
      }
    }
  }

  [[gnu::noinline]] void reserve(std::size_t capacity) {
    if (capacity <= capacity_) {
      return;
    }
    if (capacity > std::numeric_limits<std::size_t>::max() / bytes(2)) {
      throw std::bad_alloc();
    }
    T* const data = static_cast<T*>(Recycler::allocate(shape(capacity)));
    ask_for_huge_pages(static_cast<void*>(data), bytes(capacity));
    if constexpr (!std::is_trivially_copyable_v<T>) {
      for (std::size_t i = 0; i < size_; ++i) {
        new (static_cast<void*>(data + i)) T(static_cast<T&&>(data_[i]));
        data_[i].~T();
      }
    } else if (size_ > 0) {
      std::memcpy(static_cast<void*>(data), static_cast<const void*>(data_), bytes(size_));
    }
    Recycler::deallocate(static_cast<void*>(data_), shape(capacity_));
    data_ = data;
    capacity_ = capacity;
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
  static constexpr std::size_t bytes(std::size_t count) { return count * sizeof(T); }

  // Numbers start on a cache line, so that no SIMD load straddles two lines.
  static constexpr Recycler::Shape shape(std::size_t count) {
    return {bytes(count), std::is_floating_point_v<T> ? cache_line_bytes : alignof(T)};
  }

  void make_room(std::size_t size) {
    if (size > capacity_) {
      reserve(size > 2 * capacity_ ? size : 2 * capacity_);
    }
  }

  void truncate(std::size_t size) {
    if constexpr (std::is_trivially_destructible_v<T>) {
      size_ = size < size_ ? size : size_;
    } else {
      while (size_ > size) {
        pop_back();
      }
    }
  }

  T* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

// Adds the entries of a contiguous range to the end of a list.
template <class T, class Range>
void append(List<T>& list, const Range& range) {
  list.append(std::to_address(range.begin()), std::to_address(range.end()));
}

}  // namespace costate::detail
