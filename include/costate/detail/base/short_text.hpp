// A sentence or two that are held without allocation.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <ostream>
#include <string>
#include <string_view>

namespace costate::detail {

// It reads as a std::string does, and converts to one.
class ShortText {
 public:
  [[nodiscard]] const char* c_str() const { return letters_.data(); }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::size_t find(std::string_view part) const { return std::string_view(*this).find(part); }

  operator std::string_view() const { return {c_str(), size_}; }
  operator std::string() const { return {c_str(), size_}; }

  friend bool operator==(const ShortText& a, std::string_view b) { return std::string_view(a) == b; }
  friend std::ostream& operator<<(std::ostream& out, const ShortText& text) { return out << text.c_str(); }

  // Appends texts and numbers. What does not fit is left out.
  template <class... Parts>
    requires((std::convertible_to<const Parts&, std::string_view> || std::is_arithmetic_v<Parts>) && ...)
  void add(const Parts&... parts) {
    (put(parts), ...);
  }

 private:
  static constexpr std::size_t capacity = 383;
  static constexpr int digits = 6;

  [[gnu::noinline]] void put(std::string_view part) { size_ += part.copy(letters_.data() + size_, capacity - size_); }

  template <class Number>
    requires std::is_arithmetic_v<Number>
  [[gnu::noinline]] void put(Number number) {
    std::array<char, 32> written{};
    const auto value = static_cast<double>(number);
    const char* const end = std::to_chars(written.data(), written.data() + written.size(),
                                          std::isnan(value) ? NAN : value, std::chars_format::general, digits)
                                .ptr;
    put(std::string_view(written.data(), end));
  }

  std::array<char, capacity + 1> letters_{};
  std::size_t size_ = 0;
};

}  // namespace costate::detail
