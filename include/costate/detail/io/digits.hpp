// Converts between doubles and decimal digits, exactly and whatever the locale.
//
// Reading uses strtod, because libc++ 16 has no std::from_chars for doubles. strtod expects the decimal mark of the
// locale, so it is never shown a mark: 12.5e3 is handed to it as 125e2. It also accepts spaces, signs and hexadecimal
// digits, so the form of the number is checked here first.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "costate/detail/io/spelling.hpp"

namespace costate::detail::io {

// The error is invalid_argument for text, and result_out_of_range for a number that rounds to infinity or to zero.
struct Magnitude {
  double value = std::numeric_limits<double>::quiet_NaN();
  std::errc error{};
};

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Removes the digits at the start of `text`, and returns them.
inline std::string_view take_digits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if(text, [](char c) { return !is_digit(c); }));
  text.remove_prefix(digits.size());
  return digits;
}

// Reads what follows the digits of a number, such as e-7. Returns 0 for empty text, and nothing for any other text.
inline std::optional<std::int64_t> read_exponent(std::string_view text) {
  // Larger exponents are cut to this one, which no file has enough digits to bring back into the range of a double.
  constexpr std::int64_t largest_exponent = 1'000'000'000'000;
  if (text.empty()) return 0;
  if (text[0] != 'e' && text[0] != 'E') return std::nullopt;
  text.remove_prefix(1);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  const std::string_view digits = take_digits(text);
  if (digits.empty() || !text.empty()) return std::nullopt;
  std::int64_t exponent = 0;
  for (const char digit : digits) exponent = std::min(10 * exponent + (digit - '0'), largest_exponent);
  return negative ? -exponent : exponent;
}

// Reads inf, infinity or nan in any case. As in C, nan may have a suffix in brackets: Windows prints nan(ind).
inline Magnitude read_special_value(std::string_view text) {
  std::string word(text);
  std::ranges::transform(word, word.begin(), lower_case);
  if (word == "inf" || word == "infinity") return {.value = std::numeric_limits<double>::infinity()};
  const bool has_suffix = word.starts_with("nan(") && word.ends_with(')') &&
                          word.find_first_not_of("abcdefghijklmnopqrstuvwxyz_0123456789", 4) == word.size() - 1;
  return {.error = word == "nan" || has_suffix ? std::errc() : std::errc::invalid_argument};
}

// Reads all of `text` as a number with a decimal point and no sign, and rounds it to the nearest double. The caller
// must hold MaskedTraps, since strtod signals overflow and underflow.
inline Magnitude read_magnitude(std::string_view text) {
  std::string_view rest = text;
  const std::string_view whole = take_digits(rest);
  std::string_view fraction;
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    fraction = take_digits(rest);
  }
  if (whole.empty() && fraction.empty()) return read_special_value(text);
  const std::optional<std::int64_t> exponent = read_exponent(rest);
  if (!exponent) return {.error = std::errc::invalid_argument};

  const std::string power = std::to_string(*exponent - std::ssize(fraction));
  std::string digits;
  digits.reserve(whole.size() + fraction.size() + 1 + power.size());
  digits.append(whole).append(fraction).append(1, 'e').append(power);
  const double value = std::strtod(digits.c_str(), nullptr);

  // errno is no guide, since it is also set for subnormal numbers. Zero is told by its bits, because a subnormal number
  // compares equal to it in a program that is linked with -ffast-math.
  const bool underflows = std::bit_cast<std::uint64_t>(value) == 0 && digits[digits.find_first_not_of('0')] != 'e';
  if (underflows || std::isinf(value)) return {.error = std::errc::result_out_of_range};
  return {.value = value};
}

// Appends the shortest digits that give the same double.
inline void append_number(std::string& content, double number) {
  constexpr std::size_t longest_number = std::string_view("-1.2345678901234567e-308").size();
  std::array<char, longest_number> digits{};
  content.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

}  // namespace costate::detail::io
