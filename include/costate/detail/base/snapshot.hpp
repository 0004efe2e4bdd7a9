// Holds the state of several objects as bytes. Each object names its fields once, in a function save_or_restore(), so
// that saving and restoring cannot disagree about their order.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

#include "costate/detail/base/list.hpp"

namespace costate::detail {

class Snapshot {
 public:
  void begin_saving() {
    bytes_.clear();
    restoring_ = false;
  }

  void begin_restoring() {
    position_ = 0;
    restoring_ = true;
  }

  [[nodiscard]] bool restoring() const { return restoring_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_.capacity(); }

  template <class... Fields>
  void operator()(Fields&... fields) {
    (pass(fields), ...);
  }

  [[gnu::noinline]] void pass_bytes(void* field, std::size_t size) {
    if (restoring_) {
      position_ += bytes_.copy(static_cast<char*>(field), size, position_);
    } else {
      bytes_.append(static_cast<const char*>(field), size);
    }
  }

 private:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  void pass(T& field) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a pointer is kept as it is
    pass_bytes(static_cast<void*>(&field), sizeof(T));
  }

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void pass(List<T>& field) {
    std::size_t size = field.size();
    pass(size);
    field.resize(size);
    pass_bytes(field.data(), size * sizeof(T));
  }

  std::string bytes_;
  std::size_t position_ = 0;
  bool restoring_ = false;
};

}  // namespace costate::detail
