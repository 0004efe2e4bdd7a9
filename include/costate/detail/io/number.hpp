// Reads one cell of a table as a number, a missing value or text, in the spellings that people and their programs use.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <system_error>

#include "costate/detail/io/digits.hpp"
#include "costate/detail/io/spelling.hpp"

namespace costate::detail::io {

struct Number {
  enum class Kind { number, missing, out_of_range, text };

  Kind kind = Kind::text;
  double value = std::numeric_limits<double>::quiet_NaN();
  char mark = 0;          // the point or comma, taken as the decimal mark
  bool doubtful = false;  // the mark could also separate thousands
};

inline bool all_digits(std::string_view cell) {
  return !cell.empty() && cell.find_first_not_of("0123456789") == std::string_view::npos;
}

inline bool means_missing(std::string_view cell) {
  constexpr std::array<std::string_view, 8> spellings = {"", ".", "na", "n/a", "n.a.", "#n/a", "null", "none"};
  return std::ranges::find(spellings, folded(cell)) != spellings.end();
}

// Whether the cell is what a spreadsheet saves for a failed formula, such as #DIV/0!, or for a number too wide for its
// column.
inline bool is_error_value(std::string_view cell) {
  if (cell.size() < 3 || !cell.starts_with('#') || cell.find(' ') != std::string_view::npos) return false;
  return cell.ends_with('!') || cell.ends_with('?') || cell.find_first_not_of('#') == std::string_view::npos;
}

inline Number parse_number(std::string_view cell) {
  std::string digits(trimmed(cell));
  // A Unicode minus may stand twice: before the number, and in its exponent.
  for (int sign = 0; sign < 2; ++sign) {
    if (const std::size_t at = digits.find("\xE2\x88\x92"); at != std::string::npos) digits.replace(at, 3, 1, '-');
  }
  const bool negative = digits.starts_with('-');
  if (negative || digits.starts_with('+')) digits.erase(0, 1);

  Number number;
  if (const std::size_t at = digits.find_first_of(".,"); at != std::string::npos) {
    number.mark = digits[at];
    // As in 1,234, a separator of thousands has one to three digits before it, the first not 0, and three after it.
    number.doubtful = at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4 &&
                      all_digits(std::string_view(digits).substr(at + 1));
    digits[at] = '.';
  }
  const auto [magnitude, error] = read_magnitude(digits);
  if (error == std::errc::invalid_argument) {
    return {.kind = means_missing(cell) ? Number::Kind::missing : Number::Kind::text};
  }
  number.kind = error == std::errc() ? Number::Kind::number : Number::Kind::out_of_range;
  number.value = std::copysign(magnitude, negative ? -1.0 : 1.0);
  return number;
}

// Takes out a separator that stands between groups of three digits, as in 1,234,567.5. Any other is left in.
inline std::string without_thousands(std::string cell, char separator) {
  const std::size_t first = cell.find_first_of("0123456789");
  if (first == std::string::npos || cell[first] == '0' || cell.find_first_of(".,") < first) return cell;
  const auto end_of_digits = [&](std::size_t from) {
    return std::min(cell.find_first_not_of("0123456789", from), cell.size());
  };
  std::size_t at = end_of_digits(first);
  if (at > first + 3) return cell;
  std::string joined = cell.substr(0, at);
  for (; cell[at] == separator && end_of_digits(at + 1) == at + 4; at += 4) joined.append(cell, at + 1, 3);
  const bool has_exponent = cell.find_first_of("eE") != std::string::npos;  // 1.525e3 has no thousands
  return has_exponent ? cell : joined.append(cell, at);
}

inline bool is_number(std::string_view cell) { return parse_number(cell).kind == Number::Kind::number; }

inline bool is_text(std::string_view cell) { return parse_number(cell).kind == Number::Kind::text; }

}  // namespace costate::detail::io
